/* Each query's limit: the least score that one of its k nearest can have, rounding allowed for. */
#include "cuda/nearest/passes.cuh"

enum { THREADS = 128, WARPS = THREADS / WARP };

/* The least of the warp's keys that are at least `floor`. */
NF_DEVICE uint32_t least_from(const uint32_t *keys, int count, uint32_t floor) {
    uint32_t least = UINT32_MAX;
    for (int i = lane(); i < count; i += WARP)
        if (keys[i] >= floor) least = min(least, keys[i]);
    return warp_min(least);
}

/* The k-th greatest key, a bit at a time until just k are left; 0 if there are fewer. The first two of a lane
 * stay in registers. */
NF_DEVICE uint32_t kth_greatest(const uint32_t *keys, int count, int64_t k) {
    uint32_t kth = 0, first = keys[lane()], second = keys[lane() + WARP];
    for (uint32_t bit = 0x80000000u; bit; bit >>= 1) {
        unsigned above = (first >= (kth | bit)) + (second >= (kth | bit));
        for (int i = lane() + 2 * WARP; i < count; i += WARP)
            above += keys[i] >= (kth | bit);
        above = warp_add(above);
        if (above == k) return least_from(keys, count, kth | bit);
        if (above > k) kth |= bit;
    }
    return kth;
}

/* A distance within which the query has k candidates, in the codes' units; or infinity. */
NF_DEVICE float radius_of(const nf_query_batch *s, int64_t local_id, int32_t row) {
    const nf_shortlist *sampled = &s->shortlist;
    float radius = INFINITY;
    if (s->job.reach)
        radius =
            nf_scaled_distance(sampled->metric, s->queries.scaling.scale * CODE_SCALE, s->job.reach[row]);
    if (!sampled->maxima) return radius;
    int count = sampled->bucketing.pieces * MAXIMA_CLASSES;
    uint32_t kth = kth_greatest(sampled->maxima + local_id * count, count, s->job.k);
    if (kth <= nf_float_key(PADDING_BIAS / 2)) return radius;
    const nf_packed *queries = &sampled->queries.packed;
    nf_bound bound = bound_of(&sampled->candidates.packed, sampled->metric);
    return fminf(radius, nf_distance_scoring(&bound, queries->squares[row], queries->residuals[row],
                                             nf_key_float(kth)));
}

static __global__ void __launch_bounds__(THREADS)
    set_radii(const __grid_constant__ nf_query_batch s, float *radii) {
    int64_t local_id = global_thread() / WARP;
    if (local_id >= s.count) return;
    int32_t row = row_in(&s.shortlist.queries, (int32_t)local_id);
    float radius = radius_of(&s, local_id, row);
    if (lane() == 0) radii[row] = radius;
}

static __global__ void __launch_bounds__(THREADS)
    set_limits(const __grid_constant__ nf_query_batch s, float *limits) {
    int64_t local_id = global_thread() / WARP;
    if (local_id >= s.count) return;
    const nf_packed *queries = &s.shortlist.queries.packed;
    int32_t row = row_in(&s.shortlist.queries, (int32_t)local_id);
    float radius = s.radii ? s.radii[row] : radius_of(&s, local_id, row), limit = PADDING_BIAS / 2;
    nf_bound bound = bound_of(&s.shortlist.candidates.packed, s.shortlist.metric);
    if (isfinite(radius))
        limit = fmaxf(limit, nf_score_within(&bound, queries->squares[row], queries->residuals[row], radius));
    if (lane() == 0) limits[local_id] = limit;
}

nf_status nf_set_radii(nf_device *device, const nf_query_batch *batch, float *radii) {
    NF_LAUNCH(device, set_radii, nf_div_up(batch->count, WARPS), THREADS, 0, *batch, radii);
    return NF_OK;
}

nf_status nf_set_limits(nf_device *device, const nf_query_batch *batch, float *limits) {
    NF_LAUNCH(device, set_limits, nf_div_up(batch->count, WARPS), THREADS, 0, *batch, limits);
    return NF_OK;
}
