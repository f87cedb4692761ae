/* Adding candidates to shortlists, pruning them, and reranking what is left. */
#include "cpu/ops/shortlist.h"

#include <sched.h>

enum { OPEN_TASK_QUERIES = 1024 };

typedef struct shortlist {
    int64_t query;
    nf_shortlist_head *head;
    float *scores;
    int32_t *ids; /* beyond the count: -1, or a candidate that has been dealt with */
} shortlist;

static shortlist shortlist_of(const nf_shortlists *s, int64_t query) {
    float *scores = (float *)s->entries + (query - s->first) * 2 * s->capacity;
    return (shortlist){query, &s->heads[query - s->first], scores, (int32_t *)(scores + s->capacity)};
}

static int64_t most_neighbors(const nf_nearest_job *job) {
    return nf_min(job->k, job->candidates->rows.count);
}

nf_shortlists nf_plan_shortlists(const nf_device *device, const nf_nearest_job *job) {
    return (nf_shortlists){.job = job,
                           .kernels = nf_cpu_isa(device)->dense,
                           .bound = nf_packed_bound(job->candidates),
                           .capacity = nf_round_up(most_neighbors(job) * 3 / 2 + 8, NF_RUN),
                           .may_repeat = job->buckets > 0 && job->probe_count > 1};
}

int64_t nf_shortlist_bytes(const nf_shortlists *s) {
    return (int64_t)sizeof *s->heads + s->capacity * (int64_t)(sizeof(float) + sizeof(int32_t));
}

nf_reranker nf_make_reranker(const nf_shortlists *s, nf_scratch *scratch) {
    nf_reranker reranker = {
        .computer = nf_make_distance_computer(s->kernels, s->job->queries, s->job->candidates, scratch)};
    NF_CARVE(scratch, reranker.fresh, s->capacity);
    NF_CARVE(scratch, reranker.held, most_neighbors(s->job));
    return reranker;
}

/* ---- Limits ---- */

static float limit_within(const nf_shortlists *s, int64_t query, float distance) {
    if (distance == INFINITY) return -INFINITY;
    const nf_scaling *scaling = &s->job->queries->scaling;
    const nf_coded *coded = nf_coded_row(s->job->queries, query);
    return nf_score_within(&s->bound, coded->square, coded->residual,
                           nf_scaled_distance(scaling->metric, nf_packed_scale(scaling), distance));
}

static void raise_limit(nf_shortlist_head *head, float limit) {
    if (limit > head->limit) __atomic_store(&head->limit, &limit, __ATOMIC_RELAXED);
}

static void open_task(void *argument, int64_t task, int worker) {
    (void)worker;
    const nf_shortlists *s = argument;
    const nf_nearest_job *job = s->job;
    for (int64_t i = task * OPEN_TASK_QUERIES; i < nf_min((task + 1) * OPEN_TASK_QUERIES, s->count); i++) {
        shortlist list = shortlist_of(s, s->first + i);
        float reach = job->reach ? job->reach[list.query] : INFINITY;
        *list.head = (nf_shortlist_head){.limit = limit_within(s, list.query, reach)};
        memset(list.ids, 0xff, (size_t)s->capacity * sizeof *list.ids);
        for (int64_t j = 0, k = job->k; j < k; j++)
            job->lists[list.query * k + j] = NF_NO_NEIGHBOR;
    }
}

nf_status nf_open_shortlists(nf_device *device, nf_shortlists *s, int64_t first, int64_t count) {
    float *entries;
    NF_NEW(device, s->heads, count);
    NF_NEW(device, entries, count * 2 * s->capacity);
    s->entries = entries;
    s->first = first;
    s->count = count;
    return nf_parallel(device, nf_div_up(count, OPEN_TASK_QUERIES), open_task, s);
}

static void prune(const nf_shortlists *s, shortlist list) {
    int64_t count = list.head->count, padded = nf_round_up(count, NF_RUN);
    if (count > s->job->k) {
        for (int64_t i = count; i < padded; i++)
            list.scores[i] = -INFINITY;
        const nf_coded *coded = nf_coded_row(s->job->queries, list.query);
        float kth = s->kernels->kth_largest(list.scores, padded, s->job->k);
        raise_limit(list.head, nf_score_limit(&s->bound, coded->square, coded->residual, kth));
    }
    float limit = list.head->limit;
    int32_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        float score = list.scores[i];
        list.scores[kept] = score;
        list.ids[kept] = list.ids[i];
        kept += score >= limit;
    }
    list.head->count = kept;
}

/* ---- Reranking ---- */

/* A candidate met twice is at the same distance both times, so repeats meet in the merge. */
static void merge(nf_neighbor *list, int64_t length, nf_reranker *reranker, int64_t count) {
    const nf_neighbor *fresh = reranker->fresh, *held = reranker->held;
    memcpy(reranker->held, list, (size_t)length * sizeof *list);
    for (int64_t i = 0, f = 0, h = 0; i < length; i++) {
        nf_neighbor a = held[h], b = f < count ? fresh[f] : NF_NO_NEIGHBOR;
        list[i] = a < b ? a : b;
        h += a <= b;
        f += b <= a;
    }
}

/* Below this share of a query's square, rounding could be 1% of a squared distance. */
static const float LEAST_ROUNDED_SQUARE = 0x1p-12f;

/* A candidate's distance by its score, or -1 if that will not do. */
static double rounded_distance(const nf_shortlists *s, int64_t query, float score) {
    const nf_scaling *scaling = &s->job->queries->scaling;
    float own = nf_coded_row(s->job->queries, query)->square, square = own - 2 * score;
    double scale = nf_packed_scale(scaling);
    return square > LEAST_ROUNDED_SQUARE * own ? nf_distance_of_sum(scaling->metric, square / (scale * scale))
                                               : -1;
}

/* Reranks at most `capacity` distinct candidates into the query's list. Only a `rounded` job needs their
 * scores. */
static void rerank(const nf_shortlists *s, nf_reranker *reranker, int64_t query, const int32_t *ids,
                   const float *scores, int64_t count) {
    int64_t k = s->job->k, found = 0;
    nf_neighbor *list = s->job->lists + query * k, last = list[k - 1];
    float least = nf_is_product(s->bound.metric) ? -INFINITY : 0;
    const nf_points *candidates = s->job->candidates;
    for (int64_t i = 0; i < count; i++) {
        if (candidates->rows.picks) __builtin_prefetch(candidates->rows.picks + ids[i]);
        if (candidates->inverse_norms) __builtin_prefetch(candidates->inverse_norms + ids[i]);
    }
    for (int64_t i = 0; i < count; i++) {
        if (nf_neighbor_at(least, ids[i]) >= last) continue; /* k copies of the query have lower ids */
        double distance = s->job->rounded ? rounded_distance(s, query, scores[i]) : -1;
        if (distance < 0)
            distance = nf_direct_distance(&reranker->computer, query, ids[i], ids[nf_min(i + 1, count - 1)]);
        reranker->fresh[found] = nf_neighbor_at((float)distance, ids[i]);
        found += reranker->fresh[found] < last;
    }
    if (found == 0) return;
    nf_sort_neighbors(reranker->fresh, found);
    merge(list, most_neighbors(s->job), reranker, found);
}

static void make_room(const nf_shortlists *s, nf_reranker *reranker, shortlist list) {
    prune(s, list);
    int64_t k = s->job->k;
    if (list.head->count <= (most_neighbors(s->job) + s->capacity) / 2) return;
    rerank(s, reranker, list.query, list.ids, list.scores, list.head->count);
    list.head->count = 0;
    float kth = nf_neighbor_distance(s->job->lists[list.query * k + k - 1]);
    raise_limit(list.head, limit_within(s, list.query, kth));
}

/* ---- Offers ---- */

static void lock(nf_shortlist_head *head) {
    while (__atomic_test_and_set(&head->locked, __ATOMIC_ACQUIRE))
        sched_yield();
}

static void unlock(nf_shortlist_head *head) {
    __atomic_clear(&head->locked, __ATOMIC_RELEASE);
}

/* A repeat would count twice towards the k best scores. */
static int64_t drop_repeats(const nf_shortlists *s, shortlist list, int32_t *ids, float *scores,
                            int64_t count) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t id = ids[kept] = ids[i];
        scores[kept] = scores[i];
        kept += !s->kernels->holds(list.ids, s->capacity, id);
    }
    return kept;
}

void nf_prefetch_shortlist(const nf_shortlists *s, int64_t query) {
    shortlist list = shortlist_of(s, query);
    __builtin_prefetch(list.head, 1);
    if (!s->job->buckets) return; /* most visits then offer nothing */
    for (int64_t i = 0; i < nf_min(2 * s->capacity, 8 * (int64_t)NF_RUN); i += NF_RUN)
        __builtin_prefetch(list.scores + i, 1);
}

void nf_prefetch_for_closing(const nf_shortlists *s, int64_t query) {
    nf_prefetch_shortlist(s, query);
    __builtin_prefetch(nf_coded_row(s->job->queries, query));
    __builtin_prefetch(s->job->lists + query * s->job->k, 1);
    __builtin_prefetch(s->job->lists + (query + 1) * s->job->k - 1, 1);
}

float nf_offer_scores(const nf_shortlists *s, nf_reranker *reranker, int64_t query, int32_t *ids,
                      float *scores, int64_t count, float floor) {
    shortlist list = shortlist_of(s, query);
    nf_shortlist_head *head = list.head;
    lock(head);
    raise_limit(head, floor);
    if (s->may_repeat) count = drop_repeats(s, list, ids, scores, count);
    for (int64_t i = 0; i < count; i++) {
        if (scores[i] < head->limit) continue;
        list.scores[head->count] = scores[i];
        list.ids[head->count] = ids[i];
        if (++head->count == s->capacity) make_room(s, reranker, list);
    }
    float limit = head->limit;
    unlock(head);
    return limit;
}

void nf_offer_direct(const nf_shortlists *s, nf_reranker *reranker, int64_t query, const int32_t *ids,
                     int64_t count) {
    nf_shortlist_head *head = shortlist_of(s, query).head;
    lock(head);
    for (int64_t first = 0; first < count; first += s->capacity)
        rerank(s, reranker, query, ids + first, NULL, nf_min(s->capacity, count - first));
    unlock(head);
}

void nf_close_shortlist(const nf_shortlists *s, nf_reranker *reranker, int64_t query) {
    shortlist list = shortlist_of(s, query);
    prune(s, list);
    rerank(s, reranker, query, list.ids, list.scores, list.head->count);
}
