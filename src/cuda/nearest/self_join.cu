/* A self-join over half its pairs.
 *
 * With both biases added, a score is the same from either end of a pair, and each row has a threshold on it:
 * its limit plus its bias. Ordered by threshold, the earlier row of a pair has the lower one, so a pair
 * that it rejects is of no use to the later one either. The kernel therefore tests only the earlier, as it
 * always does, and offers what passes to both. */
#include "cuda/nearest/heuristics.cuh"
#include "cuda/nearest/shortlist.cuh"
#include "ops/buckets.h"

enum { THREADS = 256 };

static __global__ void __launch_bounds__(THREADS)
    threshold_keys(const __grid_constant__ nf_shortlist job, uint64_t *keys) {
    int64_t row = global_thread();
    if (row < job.candidates.count)
        keys[row] = nf_neighbor_at(job.limits[row] + bias_of(&job, (int32_t)row), (int32_t)row);
}

static __global__ void __launch_bounds__(THREADS)
    order_probes(int32_t *to, const int32_t *probes, const uint64_t *order, int64_t count, int64_t each) {
    int64_t i = global_thread();
    if (i < count * each) to[i] = probes[nf_neighbor_id(order[i / each]) * each + i % each];
}

/* Without buckets, slot i has rank i. */
static __global__ void __launch_bounds__(THREADS)
    ranks_to_rows(int32_t *rows, const int32_t *ranks, const uint64_t *order, int64_t count) {
    int64_t slot = global_thread();
    if (slot < count) rows[slot] = nf_neighbor_id(order[ranks ? ranks[slot] : slot]);
}

static nf_status order_buckets(nf_device *device, const nf_nearest_job *job, const uint64_t *order,
                               int64_t slots, nf_side *side) {
    int32_t *probes;
    nf_buckets buckets;
    NF_NEW(device, probes, side->count * job->probe_count);
    NF_LAUNCH(device, order_probes, nf_div_up(side->count * job->probe_count, THREADS), THREADS, 0, probes,
              job->probes, order, side->count, job->probe_count);
    NF_TRY(nf_bucket_rows(device, probes, side->count, job->probe_count, job->probe_count, job->buckets,
                          &buckets));
    NF_LAUNCH(device, ranks_to_rows, nf_div_up(slots, THREADS), THREADS, 0, buckets.members, buckets.members,
              order, slots);
    side->local_ids = buckets.members;
    return NF_OK;
}

/* One bucket reads every row thousands of times, which repays a copy that TMA can take. */
static nf_status order_all(nf_device *device, const nf_points *points, const uint64_t *order, nf_side *side) {
    int32_t *rows;
    NF_NEW(device, rows, side->count);
    NF_LAUNCH(device, ranks_to_rows, nf_div_up(side->count, THREADS), THREADS, 0, rows, NULL, order,
              side->count);
    return nf_order_by_slot(device, points, rows, side);
}

nf_status nf_make_triangular(nf_device *device, const nf_nearest_job *job, int64_t slots,
                             nf_shortlist *shortlist, nf_bucketing *bucketing) {
    nf_side *side = &shortlist->candidates;
    uint64_t *order;
    NF_NEW(device, order, side->count);
    NF_LAUNCH(device, threshold_keys, nf_div_up(side->count, THREADS), THREADS, 0, *shortlist, order);
    NF_TRY(nf_cuda_sort(device, order, side->count, 32, 64));
    NF_TRY(job->buckets ? order_buckets(device, job, order, slots, side)
                        : order_all(device, job->candidates, order, side));
    shortlist->queries = *side;

    int64_t buckets = nf_max(job->buckets, 1);
    int pieces = choose_triangular_pieces(device, slots, buckets, side->packed.pitch);
    const int64_t *starts = job->buckets ? job->starts : NULL;
    *bucketing = {buckets, starts, starts, 0, slots, slots, NULL, pieces, true};
    return NF_OK;
}
