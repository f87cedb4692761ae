/* The local join over a whole graph. A set's rows become panels, and then pass by those in strips. */
#include "ops/join.h"

#include "cpu/ops/panels.h"

enum { TASK_SETS = 64 };

typedef struct joiner {
    const nf_join_job *job;
    const nf_dense_kernels *kernels;
} joiner;

typedef struct member_set {
    int64_t count;
    int32_t rows[NF_JOIN_SIZE], ids[NF_JOIN_SIZE];
    uint32_t hashes[NF_JOIN_SIZE];
    float limits[NF_JOIN_SIZE];
} member_set;

static void list_members(const nf_join_job *job, int64_t index, member_set *set) {
    const int32_t *rows = job->sets + index * NF_JOIN_SIZE;
    set->count = 0;
    for (int i = 0; i < NF_JOIN_SIZE; i++) {
        set->rows[set->count] = rows[i];
        set->count += rows[i] >= 0;
    }
}

static void prefetch_members(const nf_join_job *job, const member_set *set, int64_t first, int64_t end) {
    for (int64_t i = first; i < nf_min(end, set->count); i++) {
        nf_prefetch_coded(job->points, set->rows[i]);
        __builtin_prefetch(job->filters[set->rows[i]].known, 0, 2);
        __builtin_prefetch(&job->filters[set->rows[i]].reach, 0, 2);
    }
}

static void describe_members(const nf_join_job *job, member_set *set) {
    const nf_scaling *scaling = &job->points->scaling;
    for (int64_t i = 0; i < set->count; i++) {
        int32_t row = set->rows[i];
        set->ids[i] = job->ids ? job->ids[row] : row;
        set->hashes[i] = nf_join_hash(job->seed, set->ids[i]);
        set->limits[i] = nf_join_limit(scaling->metric, nf_packed_scale(scaling), job->filters[row].reach);
    }
}

static void offer(const nf_join_job *job, const member_set *set, int64_t to, int64_t from, float score) {
    int64_t row = set->rows[to];
    uint32_t hash = set->hashes[from];
    if ((score < set->limits[to]) & !nf_is_known(&job->filters[row], nf_known_bit(hash)))
        nf_atomic_min(&job->offers[row * NF_OFFER_SLOTS + nf_offer_slot(hash)],
                      nf_offer_of(score, set->ids[from]));
}

/* Offers member i's pairs with those before it. Few pass a limit, at random, so they are first listed
 * without a branch. */
static void offer_pairs(const nf_join_job *job, const member_set *set, const nf_panels *panels, int64_t i,
                        const float *products) {
    float scores[NF_JOIN_SIZE];
    int passed = 0;
    for (int32_t j = 0; j < i; j++) {
        scores[j] = (panels->halves[i] + panels->halves[j]) - products[j];
        panels->hits[passed] = j;
        passed += scores[j] < nf_larger(set->limits[i], set->limits[j]);
    }
    for (int n = 0; n < passed; n++) {
        int32_t j = panels->hits[n];
        offer(job, set, i, j, scores[j]);
        offer(job, set, j, i, scores[j]);
    }
}

/* The next set's rows are fetched meanwhile, a few with each strip. */
static void join_set(const joiner *self, member_set *set, const member_set *next, nf_panels *panels) {
    const nf_join_job *job = self->job;
    int64_t strip = self->kernels->strip_rows;
    nf_span members = {set->rows, 0, set->count, NULL};
    describe_members(job, set);
    nf_load_panels(panels, job->points, members);
    for (int64_t first = 1; first < set->count; first += strip) {
        nf_panels before = *panels; /* a strip needs only the columns before its end */
        before.padded = nf_min(before.padded, nf_round_up(first + strip - 1, self->kernels->panel_columns));
        prefetch_members(job, next, first - 1, first - 1 + strip);
        nf_multiply_strip(&before, job->points, members, first, first + strip, 0);
        for (int64_t i = first; i < nf_min(first + strip, set->count); i++)
            offer_pairs(job, set, panels, i, panels->products + (i - first) * panels->capacity);
    }
    prefetch_members(job, next, nf_max(set->count - 1, 0), next->count);
}

static nf_panels make_panels(const joiner *self, nf_scratch *scratch) {
    return nf_make_panels(self->kernels, self->job->points->rows.width,
                          nf_round_up(NF_JOIN_SIZE, self->kernels->panel_columns), scratch);
}

static void join_task(void *argument, int64_t task, nf_scratch scratch) {
    const joiner *self = argument;
    nf_panels panels = make_panels(self, &scratch);
    int64_t first = task * TASK_SETS, end = nf_min(first + TASK_SETS, self->job->count);
    member_set sets[2];
    list_members(self->job, first, &sets[first % 2]);
    for (int64_t i = first; i < end; i++) {
        list_members(self->job, nf_min(i + 1, end - 1), &sets[(i + 1) % 2]);
        join_set(self, &sets[i % 2], &sets[(i + 1) % 2], &panels);
    }
}

nf_status nf_cpu_local_join(nf_device *device, const nf_join_job *job) {
    int64_t mark = nf_mark(device);
    joiner self = {job, nf_cpu_isa(device)->dense};
    nf_scratch needed = {0};
    nf_workers workers;
    make_panels(&self, &needed);
    NF_TRY(nf_make_workers(device, needed.used, &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(job->count, TASK_SETS), join_task, &self));
    nf_release(device, mark);
    return NF_OK;
}
