/* Householder's reduction on the GPU, in one launch a column. Each step's rank-two update waits for the next
 * step's product, and every block works out the step's two sums for itself. */
#include "cuda/cuda.cuh"
#include "ops/linalg.h"

enum { THREADS = 256, WARPS = THREADS / WARP, IN_FLIGHT = 8, SHARED_BYTES = 47 << 10 };

NF_DEVICE double warp_total(double value) {
#pragma unroll
    for (int apart = WARP / 2; apart > 0; apart /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, apart);
    return value;
}

/* The whole block takes part. Two calls in a row use different `totals`. */
NF_DEVICE double block_total(double value, double (&totals)[WARPS]) {
    value = warp_total(value);
    if (threadIdx.x % WARP == 0) totals[threadIdx.x / WARP] = value;
    __syncthreads();
    double total = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++)
        total += totals[warp];
    return total;
}

/* What a step leaves to the next, by column: its reflector, and the matrix times that. */
typedef struct handover {
    double *reflector, *product;
} handover;

/* The two vectors of the update, at one index. */
typedef struct update_pair {
    double v, w;
} update_pair;

NF_DEVICE update_pair pair_at(const handover &last, double half_along, int j) {
    double v = __ldg(last.reflector + j);
    return {v, fma(-half_along, v, __ldg(last.product + j))};
}

/* Every product is rounded, so that the matrix stays symmetric to the bit. */
NF_DEVICE double updated(double value, update_pair row, update_pair column) {
    return value - __dadd_rn(__dmul_rn(row.v, column.w), __dmul_rn(row.w, column.v));
}

/* Warp r takes row k + r. Row k is only read, so its own warp stores the last reflector in the row above. */
static __global__ void __launch_bounds__(THREADS)
    reduce_column(nf_tridiagonal_job job, int k, handover last, handover next) {
    __shared__ double totals[2][WARPS];
    int side = (int)job.side, i = k + (int)(global_thread() / WARP), lane = threadIdx.x % WARP;
    const double *top = job.matrix + k * job.side;
    double along = 0, squares = 0;
#pragma unroll 4
    for (int j = k + threadIdx.x; j < side; j += THREADS)
        along = fma(__ldg(last.reflector + j), __ldg(last.product + j), along);
    double half_along = block_total(along, totals[0]) / 2;
    update_pair top_pair = pair_at(last, half_along, k);
    auto top_at = [&](int j) { return updated(__ldg(top + j), top_pair, pair_at(last, half_along, j)); };
#pragma unroll 4
    for (int j = k + 1 + threadIdx.x; j < side; j += THREADS)
        squares = fma(top_at(j), top_at(j), squares);
    nf_reflector reflector =
        nf_reflector_for(k + 1 < side ? top_at(k + 1) : 0, block_total(squares, totals[1]));
    auto reflector_at = [&](int j) {
        return (top_at(j) - (j == k + 1 ? reflector.above : 0)) * reflector.scale;
    };
    if (i >= side) return;

    if (i == k) {
        if (lane == 0) job.diagonal[k] = top_at(k), job.above[k] = reflector.above;
#pragma unroll 4
        for (int j = k + lane; k > 0 && j < side; j += WARP)
            job.matrix[(k - 1) * job.side + j] = __ldg(last.reflector + j);
        return;
    }
    double *row = job.matrix + i * job.side, sum = 0;
    update_pair own = pair_at(last, half_along, i);
    for (int first = k + 1 + lane; first < side; first += IN_FLIGHT * WARP) {
        double values[IN_FLIGHT];
#pragma unroll
        for (int n = 0; n < IN_FLIGHT; n++)
            values[n] = first + n * WARP < side ? row[first + n * WARP] : 0;
#pragma unroll
        for (int n = 0; n < IN_FLIGHT; n++) {
            int j = min(first + n * WARP, side - 1);
            double value = updated(values[n], own, pair_at(last, half_along, j)), along_row = reflector_at(j);
            if (j != first + n * WARP) continue;
            row[j] = value;
            sum = fma(value, along_row, sum);
        }
    }
    sum = warp_total(sum);
    if (lane == 0) next.reflector[i] = reflector_at(i), next.product[i] = sum;
}

nf_status nf_cuda_tridiagonalise(nf_device *device, const nf_tridiagonal_job *job) {
    int64_t mark = nf_mark(device), side = job->side;
    double *room;
    NF_NEW_FILLED(device, room, 4 * side, 0);
    handover turns[2] = {{room, room + side}, {room + 2 * side, room + 3 * side}};
    for (int k = 0; k < side; k++) {
        NF_LAUNCH(device, reduce_column, nf_div_up(side - k, WARPS), THREADS, 0, *job, k, turns[k % 2],
                  turns[1 - k % 2]);
        NF_TRY(nf_poll(device->call));
    }
    nf_release(device, mark);
    return NF_OK;
}

/* A block takes a vector, in shared memory if it fits, and each thread keeps to its own values of it. */
static __global__ void __launch_bounds__(THREADS) reflect_vector(nf_reflect_job job, bool fits) {
    extern __shared__ double copy[];
    __shared__ double totals[2][WARPS];
    int side = (int)job.side;
    double *vector = job.vectors + blockIdx.x * job.side, *z = fits ? copy : vector;
    for (int j = threadIdx.x; j < side; j += THREADS)
        z[j] = vector[j];
    for (int k = side - 2; k >= 0; k--) {
        const double *u = job.reflectors + k * job.side;
        int first = k + 1 + (threadIdx.x - (k + 1)) % THREADS; /* unsigned, so it wraps */
        double along = 0;
#pragma unroll 4
        for (int j = first; j < side; j += THREADS)
            along = fma(__ldg(u + j), z[j], along);
        along = block_total(along, totals[k % 2]);
#pragma unroll 4
        for (int j = first; j < side; j += THREADS)
            z[j] = fma(-along, __ldg(u + j), z[j]);
    }
    for (int j = threadIdx.x; j < side; j += THREADS)
        vector[j] = z[j];
}

nf_status nf_cuda_reflect(nf_device *device, const nf_reflect_job *job) {
    int64_t bytes = job->side * (int64_t)sizeof(double);
    bool fits = bytes <= SHARED_BYTES;
    NF_LAUNCH(device, reflect_vector, job->count, THREADS, fits ? bytes : 0, *job, fits);
    return NF_OK;
}
