/* Reranking: a block takes a query, and a subwarp measures each node of its shortlist. */
#include "cuda/rows/subwarp.cuh"
#include "cuda/search/heuristics.cuh"

enum { MOST_THREADS = 512 };

template <typename T>
static __global__ void __launch_bounds__(MOST_THREADS)
    rerank_shortlists(const __grid_constant__ nf_rerank_job job, const __grid_constant__ nf_points queries,
                      const __grid_constant__ nf_points nodes) {
    extern __shared__ nf_neighbor found[];
    int64_t query = blockIdx.x;
    const nf_neighbor *shortlist = job.shortlists + query * job.room;
    int count = 0, k = (int)job.k;
    for (int first = 0; first == count && first < job.room; first += blockDim.x)
        count += __syncthreads_count(first + threadIdx.x < job.room &&
                                     shortlist[first + threadIdx.x] != NF_NO_NEIGHBOR);
    for (int j = threadIdx.x / SUBWARP; j < count; j += blockDim.x / SUBWARP) {
        nf_points node = nf_shortlisted(&job, &nodes, query, j);
        prefetch_row(&node.rows, 0);
        float distance = (float)direct_distance<T>(&queries, query, &node, 0);
        if (subwarp_lane() == 0) found[j] = nf_neighbor_at(distance, nf_neighbor_id(shortlist[j]));
    }
    __syncthreads();
    for (int i = threadIdx.x; i < max(count, k); i += blockDim.x) {
        int rank = i < count ? 0 : i;
        for (int other = 0; i < count && other < count; other++)
            rank += found[other] < found[i];
        if (rank < k) job.lists[query * k + rank] = i < count ? found[i] : NF_NO_NEIGHBOR;
    }
}

nf_status nf_cuda_rerank(nf_device *device, const nf_rerank_job *job) {
    int64_t count = job->queries->rows.count;
    NF_LAUNCH_FOR(is_plain(&job->queries->rows) && is_plain(&job->nodes->rows), device, rerank_shortlists,
                  count, choose_rerank_threads(device, count, MOST_THREADS), job->room * sizeof(nf_neighbor),
                  *job, *job->queries, *job->nodes);
    return NF_OK;
}
