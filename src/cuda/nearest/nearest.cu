/* The k nearest, exactly, for any k: bound, collect, rerank.
 *
 * Selecting inside a tensor-core kernel would stall it, so the kernel only compares. A first pass over a
 * sample of each query's candidates bounds its k-th best score from below. A second collects every candidate
 * that could beat that bound, rounding allowed for. A warp then sorts the hits and reranks those still in
 * contention. A query with more hits than room goes round again, with a tighter limit and more room, and in
 * the end is answered by brute force.
 *
 * A large search collects from int8 codes, if a pilot shows that they are fine enough. A query that overflows
 * there starts again in fp16. */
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

enum { QUERIES, CANDIDATES, SIDES };

typedef struct search {
    nf_device *device;
    nf_query_batch batch;
    search_shape shape;
    int64_t candidate_slots;
    int stride;                           /* of the sample */
    nf_packed fine[SIDES], coarse[SIDES]; /* the coarse have no codes unless the first attempt takes them */
    int64_t overflows;                    /* in first attempts */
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

/* Sets the limits from a sample of each query's first bucket, in whose order the queries are later reranked.
 */
static nf_status sample_maxima(search *self, const int32_t *probes, const nf_packed *codes, float *limits) {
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
    NF_TRY(nf_set_limits(device, batch, &codes[QUERIES], &codes[CANDIDATES], limits));
    nf_release(device, mark);
    batch->shortlist.maxima = NULL;
    return NF_OK;
}

/* A close reach needs no sample, except for the queries that it has failed. */
static nf_status find_limits(search *self, const int32_t *probes, const nf_packed *codes) {
    nf_query_batch *batch = &self->batch;
    float *limits;
    NF_NEW(self->device, limits, batch->count);
    batch->shortlist.limits = limits;
    if (batch->job.close && !batch->shortlist.queries.rows)
        return nf_set_limits(self->device, batch, &codes[QUERIES], &codes[CANDIDATES], limits);
    return sample_maxima(self, probes, codes, limits);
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

static void use_codes(nf_shortlist *shortlist, const nf_packed *codes) {
    shortlist->queries.packed = codes[QUERIES];
    shortlist->candidates.packed = codes[CANDIDATES];
}

static bool takes_coarse(const search *self, pending queries) {
    return self->coarse[QUERIES].codes && !queries.rows;
}

static nf_status attempt(search *self, pending queries, int64_t capacity, bool triangular,
                         nf_retries retries) {
    nf_device *device = self->device;
    const nf_nearest_job *job = &self->batch.job;
    nf_shortlist *shortlist = &self->batch.shortlist;
    const int32_t *probes = job->buckets ? job->probes + queries.first * job->probe_count : NULL;
    if (job->buckets && queries.rows) {
        int32_t *gathered;
        NF_NEW(device, gathered, queries.count * job->probe_count);
        NF_LAUNCH(device, gather_probes, nf_div_up(queries.count * job->probe_count, THREADS), THREADS, 0,
                  gathered, job->probes, queries.rows, queries.count, job->probe_count);
        probes = gathered;
    }
    set_batch(self, queries);
    const nf_packed *codes = takes_coarse(self, queries) ? self->coarse : self->fine;
    use_codes(shortlist, self->fine);
    if (!queries.limits) NF_TRY(find_limits(self, probes, codes));

    use_codes(shortlist, codes);
    shortlist->mode = NF_COLLECT;
    shortlist->stride = 1;
    shortlist->capacity = (int)capacity;
    NF_NEW(device, shortlist->found, queries.count * capacity);
    NF_NEW_FILLED(device, shortlist->counts, queries.count, 0);
    nf_bucketing bucketing = {};
    if (!triangular) {
        NF_TRY(bucket_queries(self, probes, self->shape.probes, &bucketing));
        bucketing.pieces = choose_pieces(device, &self->shape, bucketing.queries, 1, 1);
    }
    nf_shortlist collecting = *shortlist;
    if (triangular) NF_TRY(nf_make_triangular(device, job, self->candidate_slots, &collecting, &bucketing));
    if (takes_coarse(self, queries)) NF_TRY(nf_set_biases(device, &collecting));
    NF_TRY(run_pass(self, collecting, &bucketing, share_of(self, queries)));
    return nf_rerank(device, &self->batch, retries);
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

/* Scoring half the pairs needs room for every row's hits at once. */
static bool suits_triangular(const search *self, pending queries, int64_t query_bytes) {
    const nf_nearest_job *job = &self->batch.job;
    int64_t count = self->batch.queries.rows.count, width = self->batch.queries.rows.width;
    int64_t bytes =
        count * (query_bytes + 32) + (job->buckets ? 32 * job->buckets : nf_cuda_packed_bytes(count, width));
    bool self_join = job->buckets ? job->mutual : job->queries == job->candidates;
    return self_join && !queries.rows && queries.count == count && triangular_pays(&self->shape) &&
           bytes <= nf_spare(self->device) / 4 * 3;
}

static nf_status search_queries(search *self, pending queries, int64_t capacity, int attempts) {
    nf_device *device = self->device;
    const nf_nearest_job *job = &self->batch.job;
    /* With room for every candidate nothing overflows, unless the buckets are uneven. */
    if (!job->buckets) capacity = nf_min(capacity, self->shape.bucket_size + 1);
    int64_t query_bytes =
        8 * nf_max(capacity, least_pieces(job->k) * MAXIMA_CLASSES / 2) + 32 * self->shape.probes + 32;
    int64_t step = (nf_spare(device) / 4 * 3 - 32 * job->buckets) / query_bytes;
    if (attempts == 0 || step < 1 || capacity > INT32_MAX / 4) return brute_force(self, queries);
    bool triangular = suits_triangular(self, queries, query_bytes);
    /* Without buckets, nothing else is lost by taking a launch's worth of queries at a time. */
    if (!job->buckets && !triangular)
        step = nf_min(step, ITEM_QUERIES *
                                items_per_launch(device, self->shape.bucket_size, self->fine[QUERIES].pitch));

    for (int64_t first = 0, start = nf_mark(device); first < queries.count; first += step) {
        pending some = some_of(queries, first, step);
        nf_retries retries;
        uint32_t left;
        NF_NEW_FILLED(device, retries.count, 1, 0);
        NF_NEW(device, retries.rows, some.count);
        NF_NEW(device, retries.limits, some.count);
        int64_t mark = nf_mark(device);
        NF_TRY(attempt(self, some, capacity, triangular, retries));
        nf_release(device, mark);
        NF_COPY(device, &left, retries.count, 1);
        if (!some.rows) self->overflows += left;
        /* Limits from int8 would not hold in fp16, and those from a reach that was not close are far too low.
         */
        if (left && !some.rows && (takes_coarse(self, some) || job->close))
            NF_TRY(search_queries(self, {retries.rows, 0, left, NULL},
                                  first_capacity(&self->shape, self->stride), ATTEMPTS));
        else if (left)
            NF_TRY(search_queries(self, {retries.rows, 0, left, retries.limits}, capacity * ROOM_GROWTH,
                                  attempts - 1));
        nf_release(device, start);
    }
    return NF_OK;
}

/* ---- The first attempt ---- */

static nf_status make_coarse(search *self) {
    nf_device *device = self->device;
    const nf_points *points[SIDES] = {self->batch.job.queries, self->batch.job.candidates};
    nf_extremes extremes;
    NF_COPY(device, &extremes, self->fine[CANDIDATES].extremes, 1);
    for (int side = 0; side < SIDES; side++) {
        const nf_rows *rows = &points[side]->rows;
        char *room;
        self->coarse[side] = self->coarse[QUERIES];
        if (side == CANDIDATES && points[side] == points[QUERIES]) break;
        NF_NEW(device, room, coarse_bytes(rows->count, rows->width));
        self->coarse[side] = coarse_at(room, rows->count, rows->width, extremes.largest);
        NF_TRY(nf_coarsen(device, points[side], &self->coarse[side]));
    }
    return NF_OK;
}

static int64_t first_room(const search *self) {
    int64_t capacity = first_capacity(&self->shape, self->batch.job.close ? CLOSE_HITS : self->stride);
    return capacity * (self->coarse[QUERIES].codes ? COARSE_ROOM : 1);
}

/* Whether few queries overflow, in runs from all over a file that may be sorted. Their lists are found again
 * later. */
static nf_status run_pilot(search pilot, bool *passed) {
    pilot.batch.job.share = 0;
    for (int64_t run = 0; run < PILOT_RUNS; run++) {
        pending some = {NULL, run * (pilot.batch.queries.rows.count / PILOT_RUNS), PILOT_QUERIES / PILOT_RUNS,
                        NULL};
        NF_TRY(search_queries(&pilot, some, first_room(&pilot), ATTEMPTS));
    }
    *passed = pilot.overflows * QUERIES_PER_OVERFLOW <= PILOT_QUERIES;
    return NF_OK;
}

/* Takes int8 codes, and believes a close reach, as far as pilots bear them out. */
static nf_status plan_first_attempt(search *self) {
    nf_device *device = self->device;
    nf_nearest_job *job = &self->batch.job;
    int64_t queries = job->queries->rows.count, width = self->shape.width, mark = nf_mark(device);
    int64_t forced = device->call->internal.coarse;
    int64_t bytes = coarse_bytes(queries, width) + coarse_bytes(self->candidate_slots, width);
    if (!job->buckets && width <= WIDEST_COARSE && bytes <= nf_spare(device) / 4 &&
        (forced ? forced > 0 : coarse_may_pay(&self->shape, queries, job->close))) {
        bool passed = forced;
        NF_TRY(make_coarse(self));
        if (!forced) NF_TRY(run_pilot(*self, &passed));
        if (passed) return NF_OK;
        self->coarse[QUERIES].codes = NULL;
        nf_release(device, mark);
    }
    return job->close && queries >= PILOT_QUERIES ? run_pilot(*self, &job->close) : NF_OK;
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
    self.fine[QUERIES] = packed_of(job->queries);
    self.fine[CANDIDATES] = packed_of(job->candidates);
    self.batch.shortlist.queries = {self.fine[QUERIES], queries, NULL, NULL, 0, false};
    self.batch.shortlist.candidates = {
        self.fine[CANDIDATES], candidates, job->buckets ? job->members : NULL, NULL, 0, false};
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
    NF_TRY(plan_first_attempt(&self));
    NF_TRY(search_queries(&self, all, first_room(&self), ATTEMPTS));
    nf_release(device, mark);
    return NF_OK;
}
