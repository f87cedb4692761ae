/* Radius search by `nearest`: ask for a few neighbours, and for many more where all of those are within the
 * radius. */
#include "neighbors/radius.h"

#include "comm/group.h"
#include "neighbors/exact.h"
#include "ops/steps/basic.h"

enum { FIRST_K = 16, FIRST_BUCKET_K = 6, K_GROWTH = 8 };

/* The first block of queries is small, and tells the later ones what k to start from. */
enum { FIRST_BLOCK = 1024, BLOCK_GROWTH = 8 };

/* A block's lists have at most this many entries, and a batch of buckets this many rows. */
enum { MOST_ENTRIES = 1 << 26, MOST_SLOTS = 1 << 23 };

/* Beside a row's list and its pairs: its reach, its tally, and what searching again takes. */
enum { BYTES_PER_QUERY = 32, BYTES_PER_ENTRY = sizeof(nf_neighbor) + sizeof(nf_close_pair) };

/* Rows on the device. */
typedef struct side {
    nf_rows rows;
    nf_row_numbers numbers;
    const int32_t *probes; /* each one's bucket, or NULL */
} side;

typedef struct target {
    nf_radius_search *search;
    nf_points points;
    nf_row_numbers numbers;
    int64_t most;       /* candidates that one query can see */
    nf_nearest_job job; /* its buckets alone */
} target;

static bool has_enough(const nf_radius_search *search) {
    return search->most && search->count >= search->most;
}

static nf_status hand_over(nf_radius_search *search, const nf_close_pair *pairs, int64_t count) {
    nf_call *call = search->call;
    int64_t mark = nf_mark(call->host);
    nf_pair_run *run;
    NF_NEW(call->host, run, 1);
    *run = (nf_pair_run){search->kept, NULL, count};
    NF_NEW(call->host, run->pairs, count);
    NF_COPY(call->device, run->pairs, pairs, count);
    search->count += count;
    if (!search->visit) {
        search->kept = run;
        return NF_OK;
    }
    search->visit(search->argument, run->pairs, count);
    nf_release(call->host, mark);
    return NF_OK;
}

/* Reports the pairs of the queries that have fewer than k, and leaves the others in `full`. */
static nf_status search_block(const target *self, const side *block, int64_t k, bool mutual, double share,
                              side *full) {
    nf_radius_search *search = self->search;
    nf_call *call = search->call;
    nf_device *device = call->device;
    int64_t count = block->rows.count, total;
    nf_collect_close_args found = {{.k = k,
                                    search->radius,
                                    search->nearest_only || k == self->most,
                                    search->skips_self,
                                    block->numbers,
                                    self->numbers},
                                   .probes = block->probes};
    NF_NEW(device, found.full_picks, count);
    NF_NEW(device, found.full_ids, count);
    if (block->probes) NF_NEW(device, found.full_probes, count);

    int64_t mark = nf_mark(device);
    nf_nearest_job job = self->job;
    nf_points points;
    float *reach;
    if (!mutual) NF_TRY(nf_pack(call, &block->rows, &search->scaling, &points));
    NF_NEW(device, reach, count);
    NF_NEW(device, job.lists, count * k);
    NF_EACH(device, fill_reach, count, .reach = reach, .radius = search->radius);
    job.queries = mutual ? &self->points : &points;
    job.candidates = &self->points;
    job.k = k;
    job.probes = block->probes;
    job.mutual = mutual && job.buckets;
    job.reach = reach;
    job.share = share;
    NF_DO(device, nearest, &job);

    found.found.lists = job.lists;
    NF_NEW(device, found.found.tallies, count + 1);
    NF_DO(device, each, nf_step_count_close, count, &found.found);
    NF_DO(device, scan, found.found.tallies, count);
    NF_COPY(device, &total, found.found.tallies + count, 1);
    int64_t pairs = total % NF_FULL_LIST;
    NF_NEW(device, found.pairs, pairs);
    if (total) NF_DO(device, each, nf_step_collect_close, count, &found);
    if (pairs) NF_TRY(hand_over(search, found.pairs, pairs));
    nf_release(device, mark);

    nf_source picked = {"queries", block->rows, device};
    NF_TRY(nf_pick(call, &picked, found.full_picks, total / NF_FULL_LIST, &picked));
    *full = (side){picked.rows, {found.full_ids, 0}, found.full_probes};
    return nf_poll(call);
}

static side slice_of(const side *all, int64_t first, int64_t count) {
    const nf_row_numbers *numbers = &all->numbers;
    return (side){nf_slice(&all->rows, first, count),
                  {numbers->ids ? numbers->ids + first : NULL, numbers->first + first},
                  all->probes ? all->probes + first : NULL};
}

/* `mutual` queries are the candidates themselves. */
static nf_status search_side(const target *self, const side *queries, int64_t k, bool mutual, double share) {
    nf_call *call = self->search->call;
    int64_t total = queries->rows.count, mark = nf_mark(call->device);
    int64_t packed = nf_packed_bytes(call, &(nf_source){.rows = queries->rows});
    bool learns = !mutual && !queries->probes && !self->search->nearest_only;
    for (int64_t first = 0, count; first < total && !has_enough(self->search); first += count) {
        k = nf_min(k, self->most);
        int64_t bytes = k * BYTES_PER_ENTRY + BYTES_PER_QUERY;
        mutual = mutual && total <= nf_min(nf_rows_at_a_time(call, bytes), MOST_ENTRIES / k);
        count = mutual ? total : nf_clamp(MOST_ENTRIES / k, 1, nf_rows_at_a_time(call, bytes + packed));
        count = nf_min(nf_min(count, total - first), learns ? FIRST_BLOCK + BLOCK_GROWTH * first : total);
        side block = slice_of(queries, first, count), full;
        NF_TRY(search_block(self, &block, k, mutual, share * (double)count / (double)total, &full));
        NF_TRY(search_side(self, &full, k * K_GROWTH, false, 0));
        if (learns && 2 * full.rows.count > count) k *= K_GROWTH;
        nf_release(call->device, mark);
    }
    return NF_OK;
}

static int64_t first_k(const nf_radius_search *search, int64_t usual) {
    return search->nearest_only ? 1 + search->skips_self : usual;
}

static nf_status fetch_side(nf_call *call, const nf_source *source, int64_t first, int64_t count,
                            side *made) {
    nf_source slice = nf_source_slice(source, first, count);
    *made = (side){.numbers.first = first};
    NF_BRING(call, slice.home, call->device, slice.rows.picks, count, &made->numbers.ids);
    NF_TRY(nf_fetch(call, &slice));
    made->rows = slice.rows;
    return NF_OK;
}

static int64_t held_bytes(const nf_call *call, const nf_source *source) {
    return nf_fetched_bytes(call, source) + nf_packed_bytes(call, source) + 4 * (int64_t)sizeof(int32_t);
}

nf_status nf_search_radius(nf_radius_search *search, const nf_source *queries, const nf_source *candidates,
                           double share) {
    nf_call *call = search->call;
    int64_t rows = candidates->rows.count, total = queries->rows.count, start = nf_mark(call->device);
    int64_t chunk = 2 * nf_rows_at_a_time(call, held_bytes(call, candidates)), k = first_k(search, FIRST_K);
    for (int64_t begin = 0; begin < rows && total && !has_enough(search); begin += chunk) {
        side held, block;
        NF_TRY(fetch_side(call, candidates, begin, nf_min(chunk, rows - begin), &held));
        target self = {search, .numbers = held.numbers, .most = held.rows.count};
        NF_TRY(nf_pack(call, &held.rows, &search->scaling, &self.points));
        double each = share * (double)self.most / (double)rows / (double)total;
        bool mutual = queries == candidates && self.most == rows;
        if (mutual) NF_TRY(search_side(&self, &held, k, true, share));
        int64_t step = nf_rows_at_a_time(call, nf_fetched_bytes(call, queries) + (int64_t)sizeof(int32_t));
        for (int64_t first = 0, mark = nf_mark(call->device); !mutual && first < total; first += step) {
            NF_TRY(fetch_side(call, queries, first, nf_min(step, total - first), &block));
            NF_TRY(search_side(&self, &block, k, false, each * (double)block.rows.count));
            nf_release(call->device, mark);
        }
        nf_release(call->device, start);
    }
    return NF_OK;
}

/* ---- Buckets. A batch of them lies end to end on the device, with a row once for each that it is in. ----
 */

static int64_t slots_in(const nf_bucketed_rows *rows, int64_t first, int64_t end) {
    return rows->starts[end] - rows->starts[first];
}

static nf_status pick_buckets(nf_call *call, const nf_bucketed_rows *rows, int64_t first, int64_t end,
                              nf_source *picked) {
    return nf_pick_held(call, &rows->source, rows->holder, rows->members + rows->starts[first],
                        slots_in(rows, first, end), picked);
}

static nf_status fetch_buckets(nf_call *call, const nf_bucketed_rows *rows, int64_t first, int64_t end,
                               side *made, const int64_t **starts) {
    nf_source picked;
    int64_t *shifted, buckets = end - first;
    int32_t *probes;
    NF_TRY(pick_buckets(call, rows, first, end, &picked));
    NF_TRY(fetch_side(call, &picked, 0, picked.rows.count, made));
    NF_NEW(call->host, shifted, buckets + 1);
    for (int64_t b = 0; b <= buckets; b++)
        shifted[b] = slots_in(rows, first, first + b);
    NF_BRING(call, call->host, call->device, shifted, buckets + 1, starts);
    NF_NEW(call->device, probes, picked.rows.count);
    NF_EACH(call->device, slot_buckets, picked.rows.count, .probes = probes, .starts = *starts,
            .buckets = buckets);
    made->probes = probes;
    return NF_OK;
}

static nf_status search_batch(nf_radius_search *search, const nf_bucketed_rows *queries,
                              const nf_bucketed_rows *candidates, int64_t first, int64_t end, double share) {
    nf_call *call = search->call;
    bool mutual = queries == candidates;
    if (end - first == 1) { /* which need not fit */
        nf_source rows, others;
        NF_TRY(pick_buckets(call, candidates, first, end, &rows));
        if (!mutual) NF_TRY(pick_buckets(call, queries, first, end, &others));
        return nf_search_radius(search, mutual ? &rows : &others, &rows, share);
    }
    target self = {search, .job = {.buckets = end - first, .probe_count = 1}};
    side held, asking;
    int32_t *slots;
    const int64_t *query_starts;
    NF_TRY(fetch_buckets(call, candidates, first, end, &held, &self.job.starts));
    NF_TRY(nf_pack(call, &held.rows, &search->scaling, &self.points));
    NF_NEW(call->device, slots, held.rows.count);
    NF_EACH(call->device, iota, held.rows.count, .values = slots);
    self.job.members = slots;
    self.numbers = held.numbers;
    for (int64_t b = first; b < end; b++)
        self.most = nf_max(self.most, slots_in(candidates, b, b + 1));
    if (!mutual) NF_TRY(fetch_buckets(call, queries, first, end, &asking, &query_starts));
    return search_side(&self, mutual ? &held : &asking, first_k(search, FIRST_BUCKET_K), mutual, share);
}

static double pairs_in(const nf_bucketed_rows *queries, const nf_bucketed_rows *candidates, int64_t bucket) {
    return (double)slots_in(queries, bucket, bucket + 1) * (double)slots_in(candidates, bucket, bucket + 1);
}

nf_status nf_search_radius_in_buckets(nf_radius_search *search, const nf_bucketed_rows *queries,
                                      const nf_bucketed_rows *candidates, int64_t buckets, double share) {
    nf_call *call = search->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    int64_t bytes = nf_max(held_bytes(call, &queries->source), held_bytes(call, &candidates->source));
    int64_t room = nf_min(nf_rows_at_a_time(call, bytes), MOST_SLOTS), first = 0, last = 0;
    double total = 0, before = 0, ranks = (double)call->ranks;
    for (int64_t b = 0; b < buckets; b++)
        total += pairs_in(queries, candidates, b);
    for (int64_t b = 0; b < buckets && before < total; b++) {
        int64_t rank = nf_min((int64_t)(before / total * ranks), call->ranks - 1);
        first += rank < call->rank;
        last += rank <= call->rank;
        before += pairs_in(queries, candidates, b);
    }
    for (int64_t end; first < last; first = end) {
        double pairs = pairs_in(queries, candidates, first);
        for (end = first + 1; pairs > 0 && end < last && slots_in(queries, first, end + 1) <= room &&
                              slots_in(candidates, first, end + 1) <= room;
             end++)
            pairs += pairs_in(queries, candidates, end);
        if (pairs > 0)
            NF_TRY(search_batch(search, queries, candidates, first, end, share * pairs / total * ranks));
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
    }
    return NF_OK;
}

/* ---- Arguments ---- */

nf_status nf_scale_sets(nf_call *call, nf_source *sources, int count, nf_metric metric, nf_bounding_box *box,
                        nf_scaling *scaling) {
    for (int i = 0; i < count; i++) {
        nf_bounding_box other_box;
        if (sources[i].rows.count <= nf_rows_at_a_time(call, nf_row_bytes(&sources[i].rows)) &&
            call->ranks == 1)
            NF_TRY(nf_fetch(call, &sources[i]));
        NF_TRY(nf_all_reduce_statistics(call, &sources[i], NULL, NULL, i ? &other_box : box));
        if (i) nf_box_cover(box, &other_box);
    }
    return nf_choose_scaling(call, box, metric, scaling);
}

nf_status nf_open_two_sets(nf_call *call, const char *const names[2], const nf_matrix *rows,
                           const nf_matrix *others, nf_metric metric, nf_source sources[2],
                           nf_bounding_box *box, nf_scaling *scaling) {
    NF_TRY(nf_open_vectors(call, names[0], rows, &sources[0]));
    if (others) NF_TRY(nf_open_vectors(call, names[1], others, &sources[1]));
    NF_REQUIRE(call, !others || others->columns == rows->columns,
               "%s has shape (%lld, %lld) and %s (%lld, %lld), but their widths must match", names[1],
               (long long)others->rows, (long long)others->columns, names[0], (long long)rows->rows,
               (long long)rows->columns);
    const int64_t shapes[] = {
        rows->rows, rows->columns, rows->type, others ? others->rows : 0, others ? others->type : 0, metric};
    NF_TRY(nf_agree(call, "metric, or the shape or type of the rows", shapes, sizeof shapes));
    NF_TRY(nf_scale_sets(call, sources, others ? 2 : 1, metric, box, scaling));
    if (!others) sources[1] = sources[0];
    return NF_OK;
}
