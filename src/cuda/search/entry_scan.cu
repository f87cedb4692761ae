/* The entry scan: a block scores one run of nodes for one query, a thread to a node, and keeps the best. */
#include "cuda/search/codes.cuh"

enum { THREADS = 128 };

static __global__ void __launch_bounds__(THREADS)
    scan_entry_runs(const __grid_constant__ nf_entry_scan_job job) {
    extern __shared__ __align__(16) char memory[];
    __shared__ unsigned long long best;
    if (threadIdx.x == 0) best = UINT64_MAX;
    shared_query query = share_query(&job.scorer, blockIdx.x / job.runs, memory);
    __syncthreads();
    int64_t run = blockIdx.x % job.runs, end = job.scorer.nodes * (run + 1) / job.runs;
    uint64_t own = UINT64_MAX;
    for (int64_t first = job.scorer.nodes * run / job.runs; first < end; first += THREADS) {
        int32_t node = (int32_t)nf_min(first + threadIdx.x, end - 1);
        own = min(own, nf_neighbor_at(score_nodes(&job.scorer, &query, node), node));
    }
    for (int step = 1; step < WARP; step *= 2)
        own = min(own, __shfl_xor_sync(ALL_LANES, own, step));
    if (lane() == 0) atomicMin(&best, own);
    __syncthreads();
    if (threadIdx.x == 0) job.winners[blockIdx.x] = best;
}

nf_status nf_cuda_entry_scan(nf_device *device, const nf_entry_scan_job *job) {
    NF_LAUNCH(device, scan_entry_runs, job->scorer.queries.count * job->runs, THREADS,
              shared_query_bytes(&job->scorer.book), *job);
    return NF_OK;
}
