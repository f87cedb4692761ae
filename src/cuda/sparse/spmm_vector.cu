/* A planned matrix times one vector, which is bound by reading the matrix.
 *
 * A warp takes RUNS runs, and each lane one quad of their entries at a time. A segmented scan adds up the
 * quads of each row, and lane i collects the total of row i. Before those blocks comes one for each long row
 * that is to be summed whole. */
#include "cuda/portable.cuh"
#include "cuda/sparse/operand.cuh"

enum { THREADS = 256, WARPS = THREADS / WARP, RUNS = WARP / NF_RUN_ROWS, IN_FLIGHT = 4 };

NF_DEVICE float sum_quad(const nf_spmm_job &job, int64_t quad) {
    int4 columns = __ldcs((const int4 *)job.matrix.columns + quad);
    float4 values = job.matrix.values ? __ldcs((const float4 *)job.matrix.values + quad) : float4{1, 1, 1, 1};
    const int32_t sources[NF_QUAD] = {columns.x, columns.y, columns.z, columns.w};
    float fetched[NF_QUAD];
#pragma unroll
    for (int i = 0; i < NF_QUAD; i++) {
        const float *from = (const float *)((const char *)job.dense.data + sources[i] * job.dense.pitch);
        fetched[i] = sources[i] >= 0 ? __ldg(from) : 0;
    }
    return fmaf(values.x, fetched[0], values.y * fetched[1]) +
           fmaf(values.z, fetched[2], values.w * fetched[3]);
}

/* The whole block takes part. */
NF_DEVICE void multiply_whole_row(const nf_spmm_job &job, nf_long_row whole) {
    __shared__ float totals[WARPS];
    const int64_t *offsets = job.matrix.offsets + whole.first_line;
    int64_t end = offsets[whole.pieces] / NF_QUAD;
    float total = 0;
    for (int64_t quad = offsets[0] / NF_QUAD + threadIdx.x; quad < end; quad += IN_FLIGHT * THREADS) {
        float sums[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            sums[i] = sum_quad(job, quad + i * THREADS < end ? quad + i * THREADS : quad);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (quad + i * THREADS < end) total += sums[i];
    }
#pragma unroll
    for (int apart = 1; apart < WARP; apart *= 2)
        total += __shfl_xor_sync(ALL_LANES, total, apart);
    if (threadIdx.x % WARP == 0) totals[threadIdx.x / WARP] = total;
    __syncthreads();
    if (threadIdx.x != 0) return;
    for (int warp = 1; warp < WARPS; warp++)
        total += totals[warp];
    nf_spmm_store(&job, whole.row, 0, total);
}

template <bool WHOLE>
static __global__ void __launch_bounds__(THREADS) multiply_vector(const __grid_constant__ nf_spmm_job job) {
    if (WHOLE && blockIdx.x < job.whole_count) return multiply_whole_row(job, job.whole_rows[blockIdx.x]);
    int64_t first_run = (global_thread() / WARP - (WHOLE ? job.whole_count * WARPS : 0)) * RUNS;
    if (first_run >= job.run_count) return;
    nf_run run = join_runs(job, first_run, RUNS);
    if (run.rows == 0) return;
    int lane = threadIdx.x % WARP;
    int64_t quad = run.first_entry / NF_QUAD + lane;
    float next =
        quad * NF_QUAD < job.entries ? sum_quad(job, quad) : 0; /* before the runs' length is known */
    int32_t row = run.first_row + min(lane, run.rows - 1),
            target = job.targets ? __ldcs(job.targets + row) : row;

    /* The row's quads are those after `before`, up to `last`, counted from the first in hand. */
    int last = (int)((__ldcs(job.matrix.offsets + row + 1) - run.first_entry) / NF_QUAD) - 1;
    int before = __shfl_up_sync(ALL_LANES, last, 1);
    if (lane == 0) before = -1;
    if (WHOLE && __all_sync(ALL_LANES, target < 0)) return;
    float total = 0;
    for (int left = __shfl_sync(ALL_LANES, last, WARP - 1) + 1; left > 0;
         left -= WARP, last -= WARP, before -= WARP) {
        float sum = next;
        quad += WARP;
        next = lane + WARP < left ? sum_quad(job, quad) : 0;
        uint32_t ends = warp_or((uint32_t)last < WARP ? 1u << last : 0);
        int start = WARP - __clz(ends & ((1u << lane) - 1)); /* of this quad's row */
#pragma unroll
        for (int apart = 1; apart < WARP; apart *= 2) {
            float other = __shfl_up_sync(ALL_LANES, sum, apart);
            if (lane - apart >= start) sum += other;
        }
        sum = __shfl_sync(ALL_LANES, sum, min(last, WARP - 1));
        if (last >= 0 && before < WARP - 1) total += sum;
    }
    if (lane < run.rows && !(WHOLE && target < 0)) nf_spmm_store(&job, target, 0, total);
}

nf_status nf_gather_vector(nf_device *device, const nf_spmm_job *job) {
    auto kernel = job->whole_count ? multiply_vector<true> : multiply_vector<false>;
    NF_LAUNCH(device, kernel, job->whole_count + nf_div_up(job->run_count, RUNS * WARPS), THREADS, 0, *job);
    return NF_OK;
}
