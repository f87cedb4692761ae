/* Sparse times dense on the GPU, by gathering.
 *
 * A thread block owns some rows and one strip of columns. ACROSS threads span the strip, VECTOR columns each,
 * and TURNS such spans take turns at a row's entries. A long row waits until the short ones are done, and is
 * then shared by all the block's spans. Either way, the order of its sum follows from its length alone. */
#include "core/sparse.h"
#include "cuda/cuda.cuh"

enum { THREADS = 256, WARPS = THREADS / WARP, TURNS = 4, LONG_ROW = 128, IN_FLIGHT = 4 };

template <int VECTOR>
struct alignas(4 * VECTOR) values {
    float at[VECTOR];
};

/* Sums entries begin, begin + stride, ... before `end`, with IN_FLIGHT gathers under way at a time. The
 * matrix is read once, so it streams past the cache that holds the dense block. */
template <int VECTOR>
NF_DEVICE values<VECTOR> gather(const nf_spmm_job &job, int64_t column, int64_t begin, int64_t end,
                                int stride) {
    values<VECTOR> sum = {};
    for (int64_t e = begin; e < end; e += IN_FLIGHT * stride) {
        int32_t sources[IN_FLIGHT];
        float weights[IN_FLIGHT];
        values<VECTOR> fetched[IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            bool live = e + i * stride < end;
            sources[i] = live ? __ldcs(job.matrix.columns + e + i * stride) : -1;
            weights[i] = live ? __ldcs(job.matrix.values + e + i * stride) : 0;
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (sources[i] >= 0)
                fetched[i] = *(const values<VECTOR> *)(job.dense + sources[i] * job.width + column);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
#pragma unroll
            for (int v = 0; v < VECTOR; v++)
                sum.at[v] = fmaf(weights[i], fetched[i].at[v], sum.at[v]);
    }
    return sum;
}

/* Adds up the spans within each run of LANES lanes. The whole warp takes part. */
template <int VECTOR, int ACROSS, int LANES>
NF_DEVICE void add_spans(values<VECTOR> &sum) {
#pragma unroll
    for (int apart = ACROSS; apart < LANES; apart *= 2)
#pragma unroll
        for (int v = 0; v < VECTOR; v++)
            sum.at[v] += __shfl_xor_sync(ALL_LANES, sum.at[v], apart);
}

/* The whole block takes part. */
template <int VECTOR, int ACROSS>
NF_DEVICE void multiply_long_row(const nf_spmm_job &job, int64_t row, int64_t strip) {
    __shared__ float partials[WARPS][ACROSS * VECTOR];
    int across = threadIdx.x % ACROSS;
    int64_t column = strip + across * VECTOR, begin = job.matrix.offsets[row];
    int64_t end = column < job.width ? job.matrix.offsets[row + 1] : begin;
    values<VECTOR> sum = gather<VECTOR>(job, column, begin + threadIdx.x / ACROSS, end, THREADS / ACROSS);
    add_spans<VECTOR, ACROSS, WARP>(sum);
    if (threadIdx.x % WARP < ACROSS)
#pragma unroll
        for (int v = 0; v < VECTOR; v++)
            partials[threadIdx.x / WARP][across * VECTOR + v] = sum.at[v];
    __syncthreads();
    if (threadIdx.x < ACROSS * VECTOR && strip + threadIdx.x < job.width) {
        float total = 0;
        for (int warp = 0; warp < WARPS; warp++)
            total += partials[warp][threadIdx.x];
        nf_spmm_store(&job, row * job.width + strip + threadIdx.x, total);
    }
    __syncthreads();
}

/* Strips vary slowest, so that the part of the dense block in use is as small as can be. */
template <int VECTOR, int ACROSS>
static __global__ void __launch_bounds__(THREADS) multiply(nf_spmm_job job, unsigned row_blocks) {
    const int LANES = ACROSS * TURNS, ROWS = THREADS / LANES;
    __shared__ bool is_long[ROWS];
    int slot = threadIdx.x / LANES, turn = threadIdx.x % LANES / ACROSS;
    int64_t first = (int64_t)(blockIdx.x % row_blocks) * ROWS, row = first + slot;
    int64_t strip = (int64_t)(blockIdx.x / row_blocks) * ACROSS * VECTOR;
    int64_t column = strip + threadIdx.x % ACROSS * VECTOR, begin = 0, end = 0;
    if (row < job.matrix.rows) {
        begin = job.matrix.offsets[row];
        end = job.matrix.offsets[row + 1];
    }
    bool waits = end - begin > LONG_ROW, works = row < job.matrix.rows && column < job.width && !waits;
    if (threadIdx.x % LANES == 0) is_long[slot] = waits;

    values<VECTOR> sum = gather<VECTOR>(job, column, begin + turn, works ? end : begin, TURNS);
    add_spans<VECTOR, ACROSS, LANES>(sum);
    /* Every span now has the totals, so each stores one of its values, and the row's stores are contiguous.
     */
    float total = sum.at[0];
#pragma unroll
    for (int v = 1; v < VECTOR; v++)
        total = turn == v ? sum.at[v] : total;
    if (works && turn < VECTOR) nf_spmm_store(&job, row * job.width + column + turn, total);

    if (!__syncthreads_or(waits)) return;
    for (int other = 0; other < ROWS; other++)
        if (is_long[other]) multiply_long_row<VECTOR, ACROSS>(job, first + other, strip);
}

template <int VECTOR, int ACROSS>
static nf_status launch(nf_device *device, const nf_spmm_job *job) {
    static_assert(VECTOR <= TURNS && ACROSS * TURNS <= WARP,
                  "a row's spans share a warp and store its values");
    int64_t row_blocks = nf_div_up(job->matrix.rows, THREADS / (ACROSS * TURNS));
    NF_LAUNCH(device, (multiply<VECTOR, ACROSS>), row_blocks * nf_div_up(job->width, ACROSS * VECTOR),
              THREADS, 0, *job, (unsigned)row_blocks);
    return NF_OK;
}

nf_status nf_cuda_spmm(nf_device *device, const nf_spmm_job *job) {
    if (job->width % 4 != 0 || (uintptr_t)job->dense % 16 != 0) return launch<1, 8>(device, job);
    return job->width <= 8 ? launch<4, 2>(device, job) : launch<4, 8>(device, job);
}
