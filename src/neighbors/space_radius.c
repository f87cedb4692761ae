/* Radius search in a space that is not plain. A query whose list fills is searched for again with a longer
 * one. */
#include "neighbors/radius.h"
#include "neighbors/searcher.h"

enum { FIRST_K = 32, GROWTH = 8, BLOCK_ENTRIES = 1 << 21 };

typedef struct pass {
    nf_radius_search *search;
    int64_t k;
    bool last; /* the lists hold every row */
    nf_neighbor *lists;
    int32_t *pending; /* the queries of this pass, over which it writes those of the next */
    int64_t unfinished;
} pass;

static bool is_within(const pass *self, nf_neighbor entry) {
    return entry != NF_NO_NEIGHBOR && nf_neighbor_distance(entry) <= self->search->radius;
}

static bool is_finished(const pass *self, const nf_neighbor *list) {
    return self->last || !is_within(self, list[self->k - 1]);
}

/* Of the lists of the queries pending[first, first + count). */
static nf_status keep_pairs(pass *self, int64_t first, int64_t count) {
    nf_radius_search *search = self->search;
    const nf_neighbor *end = self->lists + count * self->k;
    int64_t pairs = 0;
    for (const nf_neighbor *list = self->lists; list < end; list += self->k)
        for (int64_t j = 0; j < self->k && is_finished(self, list) && is_within(self, list[j]); j++)
            pairs++;
    nf_pair_run *run;
    NF_NEW(search->call->host, run, 1);
    *run = (nf_pair_run){.next = search->kept};
    NF_NEW(search->call->host, run->pairs, pairs);
    search->kept = run;
    search->count += pairs;
    for (const nf_neighbor *list = self->lists; list < end; list += self->k) {
        int32_t query = self->pending[first++];
        if (!is_finished(self, list)) self->pending[self->unfinished++] = query;
        for (int64_t j = 0; j < self->k && is_finished(self, list) && is_within(self, list[j]); j++)
            run->pairs[run->count++] =
                (nf_close_pair){query, nf_neighbor_id(list[j]), nf_neighbor_distance(list[j])};
    }
    return NF_OK;
}

nf_status nf_search_space_radius(nf_radius_search *search, const nf_searcher *searcher,
                                 const nf_space *queries, double share) {
    nf_call *call = search->call;
    int64_t rows = searcher->data.rows.rows.count, total = queries->rows.rows.count;
    int64_t entries = nf_max(nf_min(BLOCK_ENTRIES, total * rows), rows);
    pass self = {search, .k = nf_min(FIRST_K, rows), .unfinished = total};
    NF_NEW(call->host, self.lists, entries);
    NF_NEW(call->host, self.pending, total);
    NF_EACH(call->host, iota, total, .values = self.pending);
    for (; self.unfinished; self.k = nf_min(GROWTH * self.k, rows)) {
        int64_t waiting = self.unfinished, step = entries / self.k;
        self.unfinished = 0;
        self.last = self.k == rows;
        for (int64_t first = 0; first < waiting; first += step) {
            int64_t count = nf_min(step, waiting - first), mark = nf_mark(call->device);
            nf_space block = *queries;
            NF_TRY(nf_pick_held(call, &queries->rows, call->host, self.pending + first, count, &block.rows));
            NF_TRY(nf_search_space(searcher, &block, self.k, share * (double)count / (double)waiting,
                                   call->host, self.lists));
            nf_release(call->device, mark);
            NF_TRY(keep_pairs(&self, first, count));
            if (search->most && search->count >= search->most) return NF_OK;
        }
        share = 0; /* the first pass counts for all */
    }
    return NF_OK;
}
