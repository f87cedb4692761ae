/* Exact search for a few queries. Each candidate is measured against all of them while it is in the cache,
 * and each thread keeps a max-heap of its k nearest for each query. */
#include "cpu/ops/packed.h"
#include "cpu/workers.h"

typedef struct search {
    const nf_direct_job *job;
    const nf_dense_kernels *kernels;
    int64_t task_rows;
    double *queries; /* [queries][pitch] normalised under cosine */
    double *factors; /* [queries] by which they were */
    int64_t pitch;
    char *slots; /* for each thread: a row in float64, then its heaps [queries][k] */
    int64_t slot_bytes;
    int64_t magnitude; /* nf_double_key of the job's */
} search;

static double *row_of(const search *s, int64_t worker) {
    return (double *)(s->slots + worker * s->slot_bytes);
}

static nf_neighbor *heap_of(const search *s, int64_t worker, int64_t query) {
    return (nf_neighbor *)(row_of(s, worker) + s->pitch) + query * s->job->k;
}

static void replace_top(nf_neighbor *heap, int64_t size, nf_neighbor entry) {
    int64_t place = 0;
    for (int64_t child = 1; child < size; place = child, child = 2 * child + 1) {
        child += child + 1 < size && heap[child + 1] > heap[child];
        if (heap[child] <= entry) break;
        heap[place] = heap[child];
    }
    heap[place] = entry;
}

static void raise_to(double *magnitude, double value) {
    if (!(value <= *magnitude)) *magnitude = isnan(value) ? INFINITY : value;
}

/* What a row's values are multiplied by. Where the metric goes by norms, `magnitude` rises to the row's. */
static double factor_of(const search *s, const nf_rows *rows, int64_t i, double *values, const void *next,
                        double *magnitude) {
    if (nf_is_shift_invariant(s->job->metric)) return 1;
    double inverse = nf_inverse_norm(s->kernels, rows, i, values, next);
    if (inverse > 0) {
        raise_to(magnitude, 1 / inverse);
    } else {
        s->kernels->widen(nf_row(rows, i), rows->type, rows->width, 1, values, next);
        for (int64_t j = 0; j < rows->width; j++)
            if (values[j] != 0) *magnitude = INFINITY; /* it is no zero row, and yet has no norm */
    }
    return nf_normalises(s->job->metric) ? inverse : 1;
}

static void offer(const search *s, int worker, int64_t query, int64_t i, double distance) {
    nf_neighbor found = nf_neighbor_at((float)distance, (int32_t)i), *heap = heap_of(s, worker, query);
    if (found < heap[0]) replace_top(heap, s->job->k, found);
}

static void measure_row(const search *s, int worker, int64_t i, const void *next, double *magnitude) {
    const nf_direct_job *job = s->job;
    const nf_rows *rows = &job->candidates;
    double factor = factor_of(s, rows, i, row_of(s, worker), next, magnitude);
    for (int64_t query = 0; query < job->queries.count; query++) {
        double sum = s->kernels->compare(s->queries + query * s->pitch, nf_row(rows, i), rows->type,
                                         rows->width, job->metric, factor, next);
        double distance = factor == 0 || s->factors[query] == 0 ? 1 : nf_distance_of_sum(job->metric, sum);
        if (nf_is_shift_invariant(job->metric)) raise_to(magnitude, distance);
        offer(s, worker, query, i, distance);
    }
}

/* Far more than a cosine distance from a product can differ from the direct one, even in float32. */
static const double COSINE_SLACK = 0x1p-20;

/* Where the metric goes by norms, a row's norm comes with its first product, and most rows need no more.
 * Returns whether it is certain that no list takes this one. */
static bool is_too_far(const search *s, int worker, int64_t i, const void *next, double *magnitude) {
    const nf_direct_job *job = s->job;
    const nf_rows *rows = &job->candidates;
    const void *row = nf_row(rows, i);
    double square,
        product = s->kernels->product_and_square(s->queries, row, rows->type, rows->width, &square, next);
    if (!nf_is_ordinary_square(square)) return false;
    double norm = sqrt(square);
    raise_to(magnitude, norm);
    for (int64_t query = 0; query < job->queries.count; query++) {
        if (query > 0)
            product = s->kernels->compare(s->queries + query * s->pitch, row, rows->type, rows->width, NF_DOT,
                                          1, next);
        double least = nf_normalises(job->metric) ? 1 - COSINE_SLACK - product / norm : -product;
        if (!((float)least > nf_neighbor_distance(heap_of(s, worker, query)[0]))) return false;
    }
    return true;
}

/* Rows are prefetched this many bytes early. */
enum { AHEAD_BYTES = 4096 };

static void search_task(void *argument, int64_t task, int worker) {
    search *s = argument;
    const nf_rows *rows = &s->job->candidates;
    int64_t first = task * s->task_rows, end = nf_min(first + s->task_rows, rows->count);
    int64_t ahead = nf_div_up(AHEAD_BYTES, nf_row_bytes(rows));
    bool by_norms = !nf_is_shift_invariant(s->job->metric);
    double magnitude = 0;
    for (int64_t i = first; i < end; i++) {
        const void *next = nf_row(rows, nf_min(i + ahead, rows->count - 1));
        if (!by_norms || !is_too_far(s, worker, i, next, &magnitude))
            measure_row(s, worker, i, next, &magnitude);
    }
    nf_atomic_max(&s->magnitude, nf_double_key(magnitude));
}

/* Folds the threads' heaps into the first's, and empties that into the list from the back. */
static void finish_list(const search *s, int64_t workers, int64_t query) {
    int64_t k = s->job->k;
    nf_neighbor *heap = heap_of(s, 0, query), *list = s->job->lists + query * k;
    for (int64_t worker = 1; worker < workers; worker++) {
        const nf_neighbor *other = heap_of(s, worker, query);
        for (int64_t j = 0; j < k; j++)
            if (other[j] < heap[0]) replace_top(heap, k, other[j]);
    }
    for (int64_t size = k - 1; size >= 0; size--) {
        list[size] = heap[0];
        replace_top(heap, size, heap[size]);
    }
}

nf_status nf_cpu_direct_search(nf_device *device, const nf_direct_job *job) {
    const nf_rows *queries = &job->queries;
    int64_t mark = nf_mark(device), entries = queries->count * job->k;
    search s = {job, nf_cpu_isa(device)->dense, 4 * nf_rows_per_task(queries->width),
                .pitch = nf_round_up(queries->width, NF_CACHE_LINE / sizeof(double))};
    s.slot_bytes = nf_round_up((s.pitch + entries) * (int64_t)sizeof(double), NF_CACHE_LINE);
    NF_NEW(device, s.queries, queries->count * s.pitch);
    NF_NEW(device, s.factors, queries->count);
    NF_NEW(device, s.slots, device->threads * s.slot_bytes);
    for (int64_t worker = 0; worker < device->threads; worker++)
        for (int64_t j = 0; j < entries; j++)
            heap_of(&s, worker, 0)[j] = NF_NO_NEIGHBOR;

    double magnitude = 0;
    for (int64_t query = 0; query < queries->count; query++) {
        const void *row = nf_row(queries, query);
        double *values = s.queries + query * s.pitch;
        s.factors[query] = factor_of(&s, queries, query, values, row, &magnitude);
        s.kernels->widen(row, queries->type, queries->width, s.factors[query], values, row);
    }
    s.magnitude = nf_double_key(magnitude);
    NF_TRY(nf_parallel(device, nf_div_up(job->candidates.count, s.task_rows), search_task, &s));
    for (int64_t query = 0; query < queries->count; query++)
        finish_list(&s, device->threads, query);
    if (job->magnitude) *job->magnitude = nf_key_double(s.magnitude);
    nf_release(device, mark);
    return NF_OK;
}
