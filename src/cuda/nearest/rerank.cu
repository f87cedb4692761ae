/* From hits to exact lists: a warp sorts a query's hits, and reranks those still in contention. */
#include "cuda/nearest/passes.cuh"

enum { THREADS = 128, WARPS = THREADS / WARP };

/* Up to this many hits are sorted in shared memory, and more where they lie. */
enum { SHARED_HITS = 512 };

/* A bitonic sort in which every exchange puts the less first, so that the count need not be a power of
 * two. */
NF_DEVICE void warp_sort(uint64_t *keys, int count) {
    __syncwarp();
    for (int size = 2; size / 2 < count; size *= 2) {
        for (int gap = size / 2; gap > 0; gap /= 2) {
            for (int pair = lane(), low; (low = 2 * pair - (pair & (gap - 1))) < count; pair += WARP) {
                int high = low ^ (gap == size / 2 ? size - 1 : gap);
                if (high >= count) continue;
                uint64_t a = keys[low], b = keys[high];
                if (a > b) keys[low] = b, keys[high] = a;
            }
            __syncwarp();
        }
    }
}

/* Packs the sorted keys that are distinct and at most `last` to the front, and returns their number. */
NF_DEVICE int keep_distinct(uint64_t *keys, int count, uint64_t last) {
    int kept = 0;
    uint64_t previous = 0; /* no key is 0 */
    for (int first = 0; first < count; first += WARP) {
        uint64_t key = first + lane() < count ? keys[first + lane()] : UINT64_MAX;
        uint64_t before = __shfl_up_sync(ALL_LANES, key, 1);
        bool keep = key <= last && key != (lane() ? before : previous);
        unsigned keepers = __ballot_sync(ALL_LANES, keep);
        previous = __shfl_sync(ALL_LANES, key, WARP - 1);
        __syncwarp();
        if (keep) keys[kept + __popc(keepers & ((1u << lane()) - 1))] = key;
        kept += __popc(keepers);
    }
    __syncwarp();
    return kept;
}

template <typename T>
static __global__ void __launch_bounds__(THREADS)
    rerank_hits(const __grid_constant__ nf_query_batch s, nf_retries retries) {
    __shared__ uint64_t sorting[WARPS][SHARED_HITS];
    int64_t place = global_thread() / WARP, k = s.job.k;
    if (place >= s.count) return;
    const nf_shortlist *shortlist = &s.shortlist;
    int64_t local_id = s.order ? s.order[place] : place;
    int32_t row = row_in(&shortlist->queries, (int32_t)local_id);
    uint32_t found = shortlist->counts[local_id];
    int count = (int)min(found, (uint32_t)shortlist->capacity);
    uint64_t *keys = shortlist->found + local_id * shortlist->capacity;
    if (count <= SHARED_HITS) {
        for (int i = lane(); i < count; i += WARP)
            sorting[threadIdx.x / WARP][i] = __ldcs(keys + i);
        keys = sorting[threadIdx.x / WARP];
    }

    /* A candidate met in several buckets has the same score in each. */
    warp_sort(keys, count);
    count = keep_distinct(keys, count, NF_NO_NEIGHBOR);
    float limit = shortlist->limits[local_id];
    if (count >= k) limit = fmaxf(limit, limit_for(&s, row, -nf_neighbor_distance(keys[k - 1])));
    if (found > (uint32_t)shortlist->capacity) {
        if (lane() != 0) return;
        uint32_t next = atomicAdd(retries.count, 1);
        retries.rows[next] = row;
        retries.limits[next] = limit;
        return;
    }
    count = keep_distinct(keys, count, nf_neighbor_at(-limit, -1));

    for (int first = 0; first < count; first += SUBWARPS_PER_WARP) {
        int i = min(first + lane() / SUBWARP, count - 1);
        int32_t id = nf_neighbor_id(keys[i]);
        if (i + SUBWARPS_PER_WARP < count)
            prefetch_row(&s.candidates.rows, nf_neighbor_id(keys[i + SUBWARPS_PER_WARP]));
        float distance = (float)direct_distance<T>(&s.queries, row, &s.candidates, id);
        __syncwarp();
        if (lane() == (i - first) * SUBWARP) keys[i] = nf_neighbor_at(distance, id);
    }
    warp_sort(keys, count);
    for (int64_t i = lane(); i < k; i += WARP)
        s.job.lists[row * k + i] = i < count ? keys[i] : NF_NO_NEIGHBOR;
}

nf_status nf_rerank(nf_device *device, const nf_query_batch *batch, nf_retries retries) {
    NF_LAUNCH_FOR(both_plain(batch), device, rerank_hits, nf_div_up(batch->count, WARPS), THREADS, 0, *batch,
                  retries);
    return NF_OK;
}
