/* Exact search in blocks of queries and chunks of candidates, and handing lists to the caller. */
#include "neighbors/exact.h"

#include "comm/lists.h"
#include "neighbors/clumps.h"
#include "neighbors/steps/lists.h"
#include "ops/buckets.h"
#include "ops/steps/lists.h"
#include "runtime/budget.h"

bool nf_corpus_fits(const nf_call *call, const nf_source *source, int64_t further_bytes) {
    int64_t bytes =
        source->rows.count * (nf_fetched_bytes(call, source) + nf_packed_bytes(call, source) + further_bytes);
    return bytes <= nf_spare(call->device) / 4 * 3;
}

nf_status nf_open_corpus(nf_call *call, const nf_source *source, const nf_scaling *scaling,
                         nf_corpus *corpus) {
    *corpus = (nf_corpus){.source = *source, .scaling = *scaling};
    nf_budget_note_input(call, source->rows.count * nf_row_bytes(&source->rows)); /* it may be an index's */
    if (!nf_corpus_fits(call, source, 0)) return NF_OK;
    NF_TRY(nf_fetch(call, &corpus->source));
    return nf_pack(call, &corpus->source.rows, scaling, &corpus->points);
}

/* Packing a row costs about as much as measuring it against this many queries. */
enum { MAX_DIRECT_QUERIES = 4 };

bool nf_searches_directly(const nf_call *call, const nf_source *source, int64_t queries, int64_t k) {
    const nf_device *device = call->device;
    if (!device->table->direct_search || nf_fetched_bytes(call, source) || queries > MAX_DIRECT_QUERIES)
        return false;
    int64_t words = (device->threads + queries) * (source->rows.width + queries * k);
    return words * (int64_t)sizeof(double) <= nf_spare(device) / 4;
}

nf_status nf_open_corpus_for(nf_call *call, const nf_source *source, const nf_scaling *scaling,
                             int64_t queries, int64_t k, nf_corpus *corpus) {
    if (!nf_searches_directly(call, source, queries, k)) return nf_open_corpus(call, source, scaling, corpus);
    *corpus = (nf_corpus){.source = *source, .scaling = *scaling};
    return NF_OK;
}

int64_t nf_rows_at_a_time(const nf_call *call, int64_t bytes) {
    return nf_clamp(nf_spare(call->device) / 4 / bytes, 1, NF_MAX_ROWS);
}

/* ---- Searching ---- */

typedef struct search {
    nf_call *call;
    const nf_corpus *corpus;
    nf_nearest_job job; /* its lists hold the best so far */
} search;

nf_status nf_search_next_chunk(nf_device *device, nf_nearest_job job, int64_t first) {
    if (first == 0) return device->table->nearest(device, &job);
    int64_t queries = job.queries->rows.count;
    nf_neighbor *lists = job.lists;
    float *reach;
    NF_NEW(device, reach, queries);
    NF_NEW(device, job.lists, queries * job.k);
    NF_EACH(device, list_reach, queries, .reach = reach, .lists = lists, .k = job.k);
    job.reach = reach;
    NF_DO(device, nearest, &job);
    NF_EACH(device, merge, queries, .lists = lists, .found = job.lists, .k = job.k, .first_id = first);
    return NF_OK;
}

static nf_status search_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const search *self = argument;
    nf_nearest_job job = self->job;
    nf_points candidates;
    NF_TRY(nf_pack(self->call, chunk, &self->corpus->scaling, &candidates));
    job.candidates = &candidates;
    job.share *= (double)chunk->count / (double)self->corpus->source.rows.count;
    return nf_search_next_chunk(self->call->device, job, first);
}

static nf_status search_points(nf_call *call, const nf_corpus *corpus, nf_nearest_job job) {
    job.candidates = &corpus->points;
    if (corpus->points.packed) return call->device->table->nearest(call->device, &job);
    return nf_stream(call, &corpus->source, nf_packed_bytes(call, &corpus->source), search_chunk,
                     &(search){call, corpus, job});
}

typedef struct query_stream {
    nf_call *call;
    const nf_corpus *corpus;
    int64_t total, k;
    double share;
    nf_device *home;
    nf_neighbor *lists;
} query_stream;

static nf_status search_directly(const query_stream *self, const nf_rows *block, nf_neighbor *lists,
                                 double share) {
    const nf_corpus *corpus = self->corpus;
    NF_DO(self->call->device, direct_search,
          &(nf_direct_job){*block, corpus->source.rows, corpus->scaling.metric, self->k, lists, NULL});
    nf_advance(self->call, share);
    return NF_OK;
}

static nf_status search_block(void *argument, const nf_rows *block, int64_t first) {
    const query_stream *self = argument;
    nf_device *device = self->call->device;
    nf_neighbor *lists = self->lists + first * self->k;
    nf_points points;
    nf_nearest_job job = {&points, .k = self->k, .lists = lists,
                          .share = self->share * (double)block->count / (double)self->total};
    if (self->home->number != device->number) NF_NEW(device, job.lists, block->count * self->k);
    if (!self->corpus->points.packed &&
        nf_searches_directly(self->call, &self->corpus->source, block->count, self->k)) {
        NF_TRY(search_directly(self, block, job.lists, job.share));
    } else {
        NF_TRY(nf_pack(self->call, block, &self->corpus->scaling, &points));
        NF_TRY(search_points(self->call, self->corpus, job));
    }
    if (job.lists != lists) NF_COPY(device, lists, job.lists, block->count * self->k);
    return NF_OK;
}

static nf_status search_all(nf_call *call, const nf_corpus *corpus, const nf_source *queries, int64_t k,
                            double share, nf_device *home, nf_neighbor *lists) {
    bool packed = corpus->points.packed;
    if (!queries && packed && home->number == call->device->number)
        return search_points(call, corpus,
                             (nf_nearest_job){&corpus->points, .k = k, .lists = lists, .share = share});
    if (!queries) queries = &corpus->source;
    query_stream self = {call, corpus, queries->rows.count, k, share, home, lists};
    int64_t bytes = nf_packed_bytes(call, queries) + (2 * k + 1) * (int64_t)sizeof *lists;
    if (packed) return nf_stream(call, queries, bytes, search_block, &self);

    /* Each block of queries costs a pass over the corpus, so blocks are large and the corpus is what
     * streams. */
    int64_t step = nf_rows_at_a_time(call, nf_fetched_bytes(call, queries) + bytes),
            mark = nf_mark(call->device);
    for (int64_t first = 0; first < self.total; first += step) {
        nf_source block = nf_source_slice(queries, first, nf_min(step, self.total - first));
        NF_TRY(nf_fetch(call, &block));
        NF_TRY(search_block(&self, &block.rows, first));
        nf_release(call->device, mark);
    }
    return NF_OK;
}

/* Each query goes with its nearest seed, and the corpus is rounded around that seed as it streams by. A row
 * may be twice as far from there as from the usual origin. */
static nf_status search_by_clumps(nf_call *call, const nf_corpus *corpus, const nf_source *queries,
                                  const nf_clumps *clumps, int64_t k, double share, nf_neighbor *lists) {
    nf_device *host = call->host;
    int64_t total = queries->rows.count;
    nf_corpus seeds = {.scaling = corpus->scaling}, centred = {corpus->source, .scaling = corpus->scaling};
    nf_neighbor *nearest;
    int32_t *labels;
    nf_buckets groups;
    NF_NEW(host, nearest, total);
    NF_NEW(host, labels, total);
    NF_TRY(nf_pick_held(call, queries, host, clumps->seeds, clumps->count, &seeds.source));
    NF_TRY(search_all(call, &seeds, queries, 1, 0, host, nearest));
    NF_EACH(host, list_ids, total, .ids = labels, .lists = nearest);
    NF_TRY(nf_bucket_rows(host, labels, total, 1, 1, clumps->count, &groups));
    centred.scaling.scale /= 2;
    for (int64_t c = 0, mark = nf_mark(call->device), host_mark = nf_mark(host); c < clumps->count; c++) {
        const int32_t *members = groups.members + groups.starts[c];
        int64_t count = groups.starts[c + 1] - groups.starts[c];
        nf_source group;
        nf_neighbor *found;
        if (!count) continue;
        centred.scaling.origin = clumps->origins + c * queries->rows.width;
        NF_NEW(host, found, count * k);
        NF_TRY(nf_pick_held(call, queries, host, members, count, &group));
        NF_TRY(search_all(call, &centred, &group, k, share * (double)count / (double)total, host, found));
        NF_EACH(host, copy_lists, count * k, .to = lists, .from = found, .to_rows = members, .k = k);
        nf_release(call->device, mark);
        nf_release(host, host_mark);
    }
    return NF_OK;
}

/* Smaller searches would not repay rounding the corpus again, or even the sample. */
enum { LEAST_CLUMPED_QUERIES = 512, LEAST_CLUMPED_ROWS = 4096 };

static bool may_search_by_clumps(const nf_call *call, const nf_corpus *corpus, const nf_source *queries) {
    int64_t sample_bytes =
        NF_CLUMP_SAMPLE * (nf_fetched_bytes(call, queries) + nf_packed_bytes(call, queries));
    return queries->rows.count >= LEAST_CLUMPED_QUERIES && corpus->source.rows.count >= LEAST_CLUMPED_ROWS &&
           sample_bytes <= nf_spare(call->device) / 4;
}

nf_status nf_search_into(nf_call *call, const nf_corpus *corpus, const nf_source *queries, int64_t k,
                         double share, nf_device *home, nf_neighbor *lists) {
    const nf_source *asked = queries ? queries : &corpus->source;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_clumps clumps = {0};
    if (may_search_by_clumps(call, corpus, asked))
        NF_TRY(nf_find_clumps(call, asked, &corpus->scaling, &clumps));
    NF_TRY(clumps.count ? search_by_clumps(call, corpus, asked, &clumps, k, share, lists)
                        : search_all(call, corpus, queries, k, share, home, lists));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

nf_status nf_search_exactly(nf_call *call, const nf_corpus *corpus, const nf_source *queries, int64_t k,
                            double share, nf_neighbor *lists) {
    return nf_search_into(call, corpus, queries, k, share, call->device, lists);
}

nf_status nf_search_shares(nf_call *call, const nf_corpus *own, int64_t rows, const nf_source *queries,
                           int64_t k, double share, nf_neighbor *lists) {
    if (own->source.rows.count) {
        NF_TRY(nf_search_exactly(call, own, queries, k, share, lists));
    } else {
        NF_EACH(call->device, clear_lists, queries->rows.count * k, .lists = lists);
        nf_advance(call, share);
    }
    return nf_merge_shares(call, lists, queries->rows.count, k, rows);
}

nf_status nf_search_in_group(nf_call *call, const nf_corpus *corpus, const nf_source *queries, int64_t k,
                             double share, nf_neighbor *lists) {
    if (call->ranks == 1) return nf_search_exactly(call, corpus, queries, k, share, lists);
    int64_t rows = corpus->source.rows.count;
    nf_share own = nf_own_share(call, rows, NF_BLOCK_ROWS);
    nf_corpus part = {.source = nf_source_slice(&corpus->source, own.first, own.count),
                      .scaling = corpus->scaling};
    return nf_search_shares(call, &part, rows, queries, k, share, lists);
}

/* ---- Results ---- */

nf_status nf_check_lists(nf_call *call, const nf_matrix *distances, const nf_matrix *indices, int64_t rows) {
    NF_REQUIRE(call, distances && indices, "%s is NULL", distances ? "indices" : "distances");
    NF_REQUIRE(call, indices->columns >= 1, "k is %lld, but must be at least 1", (long long)indices->columns);
    NF_REQUIRE(call, indices->columns <= NF_MAX_K, "k is %lld, but the limit is %lld",
               (long long)indices->columns, (long long)NF_MAX_K);
    NF_TRY(nf_check_result(call, "indices", indices, NF_INT64, rows, indices->columns));
    return nf_check_result(call, "distances", distances, NF_FLOAT32, rows, indices->columns);
}

nf_status nf_deliver_lists(nf_call *call, nf_device *home, const nf_neighbor *lists, int64_t k, int64_t first,
                           int64_t count, const nf_matrix *distances, const nf_matrix *indices) {
    void *distance_room, *id_room;
    NF_TRY(nf_result_room(home, distances, first, count, &distance_room));
    NF_TRY(nf_result_room(home, indices, first, count, &id_room));
    NF_EACH(home, split_lists, count * indices->columns, .distances = distance_room, .ids = id_room,
            .lists = lists, .k = k, .columns = indices->columns);
    NF_TRY(nf_deliver(call, distances, first, count, distance_room));
    return nf_deliver(call, indices, first, count, id_room);
}
