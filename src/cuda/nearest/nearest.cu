/* The k nearest, exactly, for any k: bound, collect, rerank.
 *
 * Selecting inside a tensor-core kernel would stall it, so the kernel only compares. A first pass over a
 * sample of each query's candidates bounds its k-th best score from below. A second collects every candidate
 * that could beat that bound, rounding allowed for. A warp then sorts the hits and reranks those still in
 * contention. A query with more hits than room goes round again, with a tighter limit and more room, and in
 * the end is answered by brute force.
 *
 * A large search collects from int8 codes, if a pilot shows that they are fine enough. They take the place of
 * the fp16 codes meanwhile, so every sample comes before, and a query that overflows starts again after. */
#include "cuda/nearest/heuristics.cuh"
#include "cuda/nearest/passes.cuh"
#include "cuda/rows/coarse.cuh"
#include "ops/buckets.h"

enum { THREADS = 256, ROOM_GROWTH = 8, ATTEMPTS = 3 };

/* Queries waiting for their lists: rows[0..count), or `count` rows from `first` on. */
typedef struct pending {
    const int32_t *rows;
    int64_t first, count;
    const float *limits; /* NULL where they are yet to be found */
} pending;

typedef struct search {
    nf_device *device;
    nf_query_batch batch;
    search_shape shape;
    int64_t candidate_slots;
    int stride; /* of the sample */
} search;

/* ---- One attempt ---- */

static __global__ void __launch_bounds__(THREADS)
    gather_probes(int32_t *to, const int32_t *probes, const int32_t *rows, int64_t count, int64_t each) {
    int64_t i = global_thread();
    if (i < count * each) to[i] = probes[rows[i / each] * each + i % each];
}

/* Buckets the queries by the first `used` of their probes. */
static nf_status bucket_queries(search *self, const int32_t *probes, int64_t used, nf_bucketing *bucketing) {
    nf_query_batch *batch = &self->batch;
    const nf_nearest_job *job = &batch->job;
    *bucketing = {1, NULL, NULL, 0, batch->count, self->candidate_slots, NULL, 1, false};
    if (!job->buckets) return NF_OK;
    nf_buckets buckets;
    NF_TRY(
        nf_bucket_rows(self->device, probes, batch->count, used, job->probe_count, job->buckets, &buckets));
    *bucketing = {job->buckets,          buckets.starts, job->starts, 0,    batch->count * used,
                  self->candidate_slots, NULL,           1,           false};
    batch->shortlist.queries.local_ids = buckets.members;
    return NF_OK;
}

/* Runs the shortlist kernel over a bucketing, in launches short enough to be cancelled between. */
static nf_status run_pass(const search *self, nf_shortlist shortlist, const nf_bucketing *bucketing,
                          double share) {
    nf_device *device = self->device;
    int64_t total = count_items(bucketing), mark = nf_mark(device);
    int64_t step = items_per_launch(device, self->shape.bucket_size / shortlist.stride / bucketing->pieces,
                                    shortlist.queries.packed.pitch);
    nf_item *items;
    step = nf_clamp(nf_spare(device) / (int64_t)sizeof *items, 1, nf_min(step, total));
    NF_NEW(device, items, step);
    shortlist.bucketing = *bucketing;
    for (int64_t first = 0; first < total; first += step) {
        NF_TRY(nf_plan_items(device, &shortlist, first, nf_min(step, total - first), items));
        NF_TRY(nf_run_shortlist(device, &shortlist));
        if (total - first > 2 * step) NF_TRY(nf_cuda_wait(device));
        nf_advance(device->call, share * (double)shortlist.item_count / (double)total);
        NF_TRY(nf_poll(device->call));
    }
    nf_release(device, mark);
    return NF_OK;
}

/* Samples each query's first bucket, in whose order the queries are later reranked. The maxima last until
 * `conclude` has made its `results` of them. */
static nf_status sample_maxima(search *self, const int32_t *probes, decltype(nf_set_limits) *conclude,
                               float *results) {
    nf_device *device = self->device;
    nf_query_batch *batch = &self->batch;
    nf_bucketing bucketing;
    NF_TRY(bucket_queries(self, probes, 1, &bucketing));
    if (batch->job.buckets) batch->order = batch->shortlist.queries.local_ids;

    int64_t mark = nf_mark(device), least = least_pieces(self->shape.k);
    int64_t room = nf_spare(device) / 2 / (batch->count * MAXIMA_CLASSES * (int64_t)sizeof(uint32_t));
    bucketing.pieces = (int)nf_clamp(
        room, least, choose_pieces(device, &self->shape, bucketing.queries, self->stride, least));
    batch->shortlist.bucketing = bucketing;
    NF_NEW_FILLED(device, batch->shortlist.maxima, batch->count * bucketing.pieces * MAXIMA_CLASSES, 0);
    batch->shortlist.mode = NF_MAXIMA;
    batch->shortlist.stride = self->stride;
    NF_TRY(run_pass(self, batch->shortlist, &bucketing, 0));
    NF_TRY(conclude(device, batch, results));
    nf_release(device, mark);
    batch->shortlist.maxima = NULL;
    return NF_OK;
}

/* A close reach needs no sample, except for the queries that it has failed. */
static nf_status find_limits(search *self, const int32_t *probes) {
    nf_query_batch *batch = &self->batch;
    float *limits;
    NF_NEW(self->device, limits, batch->count);
    batch->shortlist.limits = limits;
    if (batch->radii || (batch->job.close && !batch->shortlist.queries.rows))
        return nf_set_limits(self->device, batch, limits);
    return sample_maxima(self, probes, nf_set_limits, limits);
}

/* Only the first attempt counts as progress. */
static double share_of(const search *self, pending queries) {
    return queries.rows
               ? 0
               : self->batch.job.share * (double)queries.count / (double)self->batch.queries.rows.count;
}

static void set_batch(search *self, pending queries) {
    nf_query_batch *batch = &self->batch;
    batch->count = queries.count;
    batch->shortlist.queries.local_ids = NULL;
    batch->order = !queries.rows && queries.count == batch->queries.rows.count ? batch->job.order : NULL;
    batch->shortlist.queries.rows = queries.rows;
    batch->shortlist.queries.first_row = (int32_t)queries.first;
    batch->shortlist.limits = queries.limits;
}

static nf_status new_retries(nf_device *device, int64_t queries, nf_retries *retries) {
    NF_NEW_FILLED(device, retries->count, 1, 0);
    NF_NEW(device, retries->rows, queries);
    NF_NEW(device, retries->limits, queries);
    return NF_OK;
}

static nf_status attempt(search *self, pending queries, int64_t capacity, bool triangular,
                         nf_retries retries) {
    nf_device *device = self->device;
    const nf_nearest_job *job = &self->batch.job;
    nf_shortlist *shortlist = &self->batch.shortlist;
    bool coarse = shortlist->candidates.packed.step;
    int64_t mark = nf_mark(device);
    const int32_t *probes = job->buckets ? job->probes + queries.first * job->probe_count : NULL;
    if (job->buckets && queries.rows) {
        int32_t *gathered;
        NF_NEW(device, gathered, queries.count * job->probe_count);
        NF_LAUNCH(device, gather_probes, nf_div_up(queries.count * job->probe_count, THREADS), THREADS, 0,
                  gathered, job->probes, queries.rows, queries.count, job->probe_count);
        probes = gathered;
    }
    set_batch(self, queries);
    if (!queries.limits) NF_TRY(find_limits(self, probes));

    shortlist->mode = NF_COLLECT;
    shortlist->stride = 1;
    shortlist->capacity = (int)capacity;
    NF_NEW(device, shortlist->found, queries.count * capacity);
    NF_NEW_FILLED(device, shortlist->counts, queries.count, 0);
    nf_bucketing bucketing = {};
    if (!triangular) {
        NF_TRY(bucket_queries(self, probes, self->shape.probes, &bucketing));
        bucketing.pieces = coarse ? pieces_to_fill(device, queries.count, self->candidate_slots)
                                  : choose_pieces(device, &self->shape, bucketing.queries, 1, 1);
    }
    nf_shortlist collecting = *shortlist;
    if (triangular) NF_TRY(nf_make_triangular(device, job, self->candidate_slots, &collecting, &bucketing));
    if (coarse) NF_TRY(nf_set_biases(device, &collecting));
    NF_TRY(run_pass(self, collecting, &bucketing, share_of(self, queries)));
    NF_TRY(nf_rerank(device, &self->batch, retries));
    nf_release(device, mark);
    return NF_OK;
}

/* ---- Attempts ---- */

static pending some_of(pending all, int64_t first, int64_t most) {
    return {all.rows ? all.rows + first : NULL, all.rows ? 0 : all.first + first,
            nf_min(most, all.count - first), all.limits ? all.limits + first : NULL};
}

static nf_status brute_force(search *self, pending queries) {
    int64_t step = queries_per_brute_force(self->device, &self->shape);
    for (int64_t first = 0; first < queries.count; first += step) {
        pending some = some_of(queries, first, step);
        set_batch(self, some);
        NF_TRY(nf_brute_force(self->device, &self->batch));
        NF_TRY(nf_cuda_wait(self->device));
        nf_advance(self->device->call, share_of(self, some));
        NF_TRY(nf_poll(self->device->call));
    }
    return NF_OK;
}

/* With room for every candidate nothing overflows, unless the buckets are uneven. */
static int64_t useful_capacity(const search *self, int64_t capacity) {
    return self->batch.job.buckets ? capacity : nf_min(capacity, self->shape.bucket_size + 1);
}

static int64_t query_bytes(const search *self, int64_t capacity) {
    return 8 * nf_max(capacity, least_pieces(self->shape.k) * MAXIMA_CLASSES / 2) + 32 * self->shape.probes +
           32;
}

static int64_t spare_for_hits(const search *self, int64_t capacity) {
    enum { TRIFLING_BYTES = 256 << 20 };
    int64_t spare = nf_spare(self->device) / 4 * 3;
    if (!self->batch.job.buckets || capacity <= MOST_HITS_AT_ONCE) return spare;
    return nf_min(spare,
                  TRIFLING_BYTES + self->batch.queries.rows.count * query_bytes(self, MOST_HITS_AT_ONCE / 2));
}

/* Scoring half the pairs needs room for every row's hits at once. */
static bool suits_triangular(const search *self, pending queries, int64_t capacity) {
    const nf_nearest_job *job = &self->batch.job;
    int64_t count = self->batch.queries.rows.count, width = self->batch.queries.rows.width;
    int64_t bytes = count * (query_bytes(self, capacity) + 32) +
                    (job->buckets ? 32 * job->buckets : nf_cuda_packed_bytes(count, width));
    bool self_join = job->buckets ? job->mutual : job->queries == job->candidates;
    return self_join && !queries.rows && queries.count == count && triangular_pays(&self->shape) &&
           bytes <= spare_for_hits(self, capacity);
}

/* Without buckets, nothing is lost by taking only a launch's worth. */
static int64_t queries_per_attempt(const search *self, int64_t capacity) {
    int64_t buckets = self->batch.job.buckets;
    int64_t room = (spare_for_hits(self, capacity) - 32 * buckets) / query_bytes(self, capacity);
    if (buckets) return room;
    return nf_min(room, ITEM_QUERIES * items_per_launch(self->device, self->shape.bucket_size,
                                                        code_pitch(self->shape.width)));
}

static nf_status search_queries(search *self, pending queries, int64_t capacity, int attempts) {
    nf_device *device = self->device;
    capacity = useful_capacity(self, capacity);
    int64_t step = queries_per_attempt(self, capacity);
    if (attempts == 0 || step < 1 || capacity > INT32_MAX / 4) return brute_force(self, queries);
    bool triangular = suits_triangular(self, queries, capacity);
    if (triangular) step = queries.count;

    for (int64_t first = 0, mark = nf_mark(device); first < queries.count; first += step) {
        pending some = some_of(queries, first, step);
        nf_retries retries;
        uint32_t left;
        NF_TRY(new_retries(device, some.count, &retries));
        NF_TRY(attempt(self, some, capacity, triangular, retries));
        NF_COPY(device, &left, retries.count, 1);
        /* Limits from a reach that was not close are far too low. */
        if (left && !some.rows && self->batch.job.close)
            NF_TRY(search_queries(self, {retries.rows, 0, left, NULL},
                                  first_capacity(&self->shape, self->stride), ATTEMPTS));
        else if (left)
            NF_TRY(search_queries(self, {retries.rows, 0, left, retries.limits}, capacity * ROOM_GROWTH,
                                  attempts - 1));
        nf_release(device, mark);
    }
    return NF_OK;
}

/* ---- The first attempt ---- */

enum { PILOT_RUN = PILOT_QUERIES / PILOT_RUNS };

static int64_t first_room(const search *self) {
    return first_capacity(&self->shape, self->batch.job.close ? CLOSE_HITS : self->stride);
}

/* Whether few queries overflow, in runs from all over a file that may be sorted. Their lists are found again
 * later. */
static nf_status run_pilot(search pilot, int64_t capacity, bool *passed) {
    nf_device *device = pilot.device;
    int64_t mark = nf_mark(device), apart = pilot.batch.queries.rows.count / PILOT_RUNS;
    nf_retries retries;
    uint32_t overflows;
    pilot.batch.job.share = 0;
    NF_TRY(new_retries(device, PILOT_QUERIES, &retries));
    for (int64_t run = 0; run < PILOT_RUNS; run++)
        NF_TRY(attempt(&pilot, {NULL, run * apart, PILOT_RUN, NULL}, capacity, false, retries));
    NF_COPY(device, &overflows, retries.count, 1);
    nf_release(device, mark);
    *passed = overflows * QUERIES_PER_OVERFLOW <= PILOT_QUERIES;
    return NF_OK;
}

/* Believes a close reach as far as a pilot bears it out. */
static nf_status search_finely(search *self, pending all) {
    bool *close = &self->batch.job.close;
    int64_t capacity = useful_capacity(self, first_room(self));
    if (*close && nf_min(all.count, queries_per_attempt(self, capacity)) >= PILOT_QUERIES)
        NF_TRY(run_pilot(*self, capacity, close));
    return search_queries(self, all, first_room(self), ATTEMPTS);
}

/* ---- A first attempt in int8 ---- */

typedef struct coarse_plan {
    int64_t capacity, step;
    bool triangular;
} coarse_plan;

/* Each query's radius, and its place among the retries. */
enum { COARSE_QUERY_BYTES = 12 };

/* It takes the memory that fp16 would, with fewer queries at a time. A triangular self-join must take them
 * all, but needs no copy of its codes. */
static coarse_plan plan_coarse(const search *self, pending all) {
    int64_t fine = useful_capacity(self, first_capacity(&self->shape, self->stride));
    int64_t capacity = useful_capacity(self, COARSE_ROOM * first_room(self));
    if (suits_triangular(self, all, fine))
        return {nf_min(capacity, fine + code_pitch(self->shape.width) / 4), all.count, true};
    int64_t bytes = nf_min(queries_per_attempt(self, fine), all.count) * query_bytes(self, fine);
    int64_t step = (bytes - all.count * COARSE_QUERY_BYTES) / query_bytes(self, capacity);
    return {capacity, in_whole_waves(self->device, nf_max(step, PILOT_RUN)), false};
}

static bool should_try_coarse(const search *self, pending all) {
    const nf_nearest_job *job = &self->batch.job;
    int64_t forced = self->device->call->internal.coarse;
    int64_t capacity = useful_capacity(self, COARSE_ROOM * first_room(self));
    int64_t least = PILOT_RUN * query_bytes(self, capacity) + all.count * COARSE_QUERY_BYTES +
                    self->candidate_slots * (int64_t)sizeof(int32_t);
    return !job->buckets && self->shape.width <= WIDEST_COARSE && least <= nf_spare(self->device) / 8 &&
           (forced ? forced > 0 : coarse_may_pay(&self->shape, all.count, job->close));
}

static nf_status sample_radii(search *self, pending all) {
    int64_t step = queries_per_attempt(self, useful_capacity(self, first_room(self)));
    float *radii;
    NF_NEW(self->device, radii, all.count);
    for (int64_t first = 0; first < all.count; first += step) {
        set_batch(self, some_of(all, first, step));
        if (first) NF_TRY(nf_cuda_wait(self->device));
        NF_TRY(sample_maxima(self, NULL, nf_set_radii, radii));
    }
    self->batch.radii = radii;
    return NF_OK;
}

static bool shares_codes(const nf_nearest_job *job) {
    return job->queries->packed == job->candidates->packed;
}

static nf_status coarsen_sides(search *self) {
    nf_device *device = self->device;
    const nf_nearest_job *job = &self->batch.job;
    nf_side *queries = &self->batch.shortlist.queries, *candidates = &self->batch.shortlist.candidates;
    nf_extremes fine, *extremes;
    NF_COPY(device, &fine, candidates->packed.extremes, 1);
    NF_NEW(device, extremes, 2);
    candidates->packed = coarse_in_place(job->candidates, extremes, coarse_step(fine.largest));
    queries->packed = coarse_in_place(job->queries, extremes + 1, coarse_step(fine.largest));
    NF_TRY(nf_coarsen(device, job->candidates, NULL, candidates->count, &candidates->packed));
    if (!shares_codes(job)) return nf_coarsen(device, job->queries, NULL, queries->count, &queries->packed);
    queries->packed = candidates->packed;
    return NF_OK;
}

static nf_status restore_sides(nf_device *device, const nf_nearest_job *job) {
    NF_TRY(nf_pack_first(device, job->candidates, job->candidates->rows.count));
    return shares_codes(job) ? NF_OK : nf_pack_first(device, job->queries, job->queries->rows.count);
}

static nf_status search_coarsely(search *self, pending all) {
    nf_device *device = self->device;
    coarse_plan plan = plan_coarse(self, all);
    bool passed = device->call->internal.coarse;
    if (!self->batch.job.close) NF_TRY(sample_radii(self, all));

    search coarse = *self;
    nf_retries retries;
    uint32_t left = 0;
    NF_TRY(coarsen_sides(&coarse));
    if (!passed) NF_TRY(run_pilot(coarse, plan.capacity, &passed));
    if (passed) NF_TRY(new_retries(device, all.count, &retries));
    for (int64_t first = 0; passed && first < all.count; first += plan.step) {
        NF_TRY(attempt(&coarse, some_of(all, first, plan.step), plan.capacity, plan.triangular, retries));
        NF_COPY(device, &left, retries.count, 1);
    }
    NF_TRY(restore_sides(device, &self->batch.job));
    if (!passed) return search_finely(self, all);
    /* Their limits from int8 would not hold in fp16. */
    return search_queries(self, {retries.rows, 0, left, NULL}, first_capacity(&self->shape, self->stride),
                          ATTEMPTS);
}

nf_status nf_cuda_nearest(nf_device *device, const nf_nearest_job *job) {
    int64_t queries = job->queries->rows.count, candidates = job->candidates->rows.count;
    if (queries == 0) return NF_OK;
    search self = {};
    self.device = device;
    self.batch.job = *job;
    self.batch.queries = *job->queries;
    self.batch.candidates = *job->candidates;
    self.batch.shortlist.metric = job->queries->scaling.metric;
    self.batch.shortlist.queries = {packed_of(job->queries), queries, NULL, NULL, 0, false};
    self.batch.shortlist.candidates = {
        packed_of(job->candidates), candidates, job->buckets ? job->members : NULL, NULL, 0, false};
    self.shape.probes = job->buckets ? job->probe_count : 1;
    self.shape.k = job->k;
    self.shape.width = job->queries->rows.width;
    self.candidate_slots = candidates;
    if (job->buckets) NF_COPY(device, &self.candidate_slots, job->starts + job->buckets, 1);
    NF_REQUIRE(device->call, nf_max(self.candidate_slots, queries * self.shape.probes) <= UINT32_MAX,
               "%lld rows in %lld cells each are too many for one GPU at a time", (long long)queries,
               (long long)self.shape.probes);
    self.shape.bucket_size = self.candidate_slots / nf_max(job->buckets, 1);
    self.stride = choose_stride(&self.shape);
    pending all = {NULL, 0, queries, NULL};
    if (device->call->internal.direct || self.candidate_slots == 0) return brute_force(&self, all);

    int64_t mark = nf_mark(device);
    NF_TRY(should_try_coarse(&self, all) ? search_coarsely(&self, all) : search_finely(&self, all));
    nf_release(device, mark);
    return NF_OK;
}
