/* Turning rows into the codes that a beam search ranks by. A block takes 16 rows. Its warps share their
 * rotation and each round one, the tensor cores multiply all by the centres, and the warps write the records.
 */
#include "cuda/portable.cuh"
#include "cuda/rows/subwarp.cuh"
#include "ops/codes.h"

enum { ROWS = 16, THREADS = ROWS * WARP, TILE = 8, WARP_CENTRES = NF_MAX_CENTRES / ROWS };

/* Wider rows are rotated in global memory. */
enum { MOST_SHARED_BYTES = 64 << 10, DEFAULT_DYNAMIC_BYTES = 30 << 10 };

typedef struct workspace {
    double inverse_norms[ROWS];
    int products[ROWS][NF_MAX_CENTRES + 8]; /* padded, so that a tile's rows fall in different banks */
    int infinite[ROWS];
} workspace;

template <typename T>
NF_DEVICE T warp_sum(T value) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

/* ---- Rotating ---- */

/* Lane m has values m and m + 32 of a group. */
NF_DEVICE void flip(float (&pair)[2], uint64_t flips) {
    pair[0] = __uint_as_float(__float_as_uint(pair[0]) ^ (uint32_t)flips >> lane() << 31);
    pair[1] = __uint_as_float(__float_as_uint(pair[1]) ^ (uint32_t)(flips >> 32) >> lane() << 31);
}

NF_DEVICE void transform(float (&pair)[2]) {
#pragma unroll
    for (int apart = 1; apart < WARP; apart *= 2) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            float other = __shfl_xor_sync(ALL_LANES, pair[i], apart);
            pair[i] = lane() & apart ? other - pair[i] : pair[i] + other;
        }
    }
    float sum = pair[0] + pair[1];
    pair[1] = pair[0] - pair[1];
    pair[0] = sum;
}

NF_DEVICE void begin_row(const nf_encode_job *job, int64_t i, bool plain, workspace *shared) {
    const void *row = nf_row(&job->rows, i);
    for (int64_t byte = 128 * lane(); byte < nf_row_bytes(&job->rows); byte += 128 * WARP)
        prefetch((const char *)row + byte);
    double inverse = !job->inverse_norms ? 1
                     : plain             ? inverse_norm<float>(&job->rows, row)
                                         : inverse_norm<double>(&job->rows, row);
    if (lane() != 0) return;
    if (job->inverse_norms) job->inverse_norms[i] = inverse;
    shared->inverse_norms[i % ROWS] = inverse;
    shared->infinite[i % ROWS] = 0;
}

/* A warp takes a group of 64 values at a time, of any of the `count` rows. */
NF_DEVICE void rotate(const nf_encode_job *job, int64_t first, int count, workspace *shared, float *all) {
    int width = (int)job->rows.width, groups = (int)job->book.dims / NF_ROTATION_BLOCK;
#pragma unroll 2
    for (int task = threadIdx.x / WARP; task < count * groups; task += ROWS) {
        int row = task / groups, group = task - row * groups;
        float pair[2], *x = all + task * NF_ROTATION_BLOCK + lane();
#pragma unroll
        for (int i = 0, j = group * NF_ROTATION_BLOCK + lane(); i < 2; i++, j += WARP) {
            double value = j < width ? nf_value(nf_row(&job->rows, first + row), job->rows.type, j) : 0;
            if (!isfinite(value)) atomicOr(&shared->infinite[row], 1);
            pair[i] = nf_scaled(__dmul_rn(value, shared->inverse_norms[row]),
                                j < width ? __ldg(job->origin + j) : 0, job->scale);
        }
        flip(pair, nf_flips(job->seed, 0, group));
        transform(pair);
        flip(pair, nf_flips(job->seed, 1, group));
        x[0] = pair[0];
        x[WARP] = pair[1];
    }
    __syncthreads();
#pragma unroll 2
    for (int task = threadIdx.x / WARP; task < count * groups; task += ROWS) {
        float *x = all + task / groups * groups * NF_ROTATION_BLOCK + task % groups + groups * lane();
        float pair[2] = {x[0], x[groups * WARP]};
        transform(pair);
        x[0] = pair[0];
        x[groups * WARP] = pair[1];
    }
    __syncthreads();
#pragma unroll 2
    for (int task = threadIdx.x / WARP; task < count * groups; task += ROWS) {
        float *x = all + task * NF_ROTATION_BLOCK + lane(), pair[2] = {x[0], x[WARP]};
        flip(pair, nf_flips(job->seed, 2, task % groups));
        transform(pair);
        x[0] = pair[0];
        x[WARP] = pair[1];
    }
    __syncthreads();
}

/* ---- Queries ---- */

NF_DEVICE nf_query_fit round_query(const nf_encode_job *job, int64_t i, const float *x, bool finite) {
    int dims = (int)job->book.dims, sum = 0, squares = 0;
    float peak = 0;
    for (int j = lane(); j < dims; j += WARP)
        peak = fmaxf(peak, fabsf(x[j]));
    peak = __uint_as_float(warp_max(__float_as_uint(peak)));
    float gain = nf_query_gain(peak);
    for (int j = lane(); j < dims; j += WARP) {
        int code = __float2int_rn(nf_unfused(x[j], gain));
        job->queries.codes[i * dims + j] = (int8_t)code;
        sum += code;
        squares += code * code;
    }
    return nf_fit_query(peak, warp_add(sum), warp_add(squares), finite);
}

NF_DEVICE void multiply_tile(int (&sums)[2], uint32_t rows, uint32_t centres) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(sums[0]), "+r"(sums[1])
                 : "r"(rows), "r"(centres));
}

/* The block's rows times the warp's centres. Both sides take their columns in the same order, in which a lane
 * has 16 consecutive ones. */
NF_DEVICE void multiply_centres(const nf_encode_job *job, int64_t first_row, workspace *shared) {
    int count = (int)job->book.centre_count, first = threadIdx.x / WARP * WARP_CENTRES,
        chunks = job->book.dims / 16;
    int sums[2][2][2] = {};
    if (first >= count) return;
#pragma unroll 3
    for (int chunk = lane() % 4; chunk < chunks; chunk += 4) {
        uint4 rows[2], centres[2];
#pragma unroll
        for (int t = 0; t < 2; t++) {
            int64_t row = nf_min(first_row + t * TILE + lane() / 4, job->rows.count - 1);
            int centre = min(first + t * TILE + lane() / 4, count - 1);
            rows[t] = ((const uint4 *)job->queries.codes)[row * chunks + chunk];
            centres[t] = __ldg((const uint4 *)job->book.centres + centre * chunks + chunk);
        }
#pragma unroll
        for (int t = 0; t < 4; t++) {
            multiply_tile(sums[t / 2][t % 2], rows[t / 2].x, centres[t % 2].x);
            multiply_tile(sums[t / 2][t % 2], rows[t / 2].y, centres[t % 2].y);
            multiply_tile(sums[t / 2][t % 2], rows[t / 2].z, centres[t % 2].z);
            multiply_tile(sums[t / 2][t % 2], rows[t / 2].w, centres[t % 2].w);
        }
    }
#pragma unroll
    for (int t = 0; t < 8; t++)
        shared->products[t / 4 * TILE + lane() / 4][first + t / 2 % 2 * TILE + lane() % 4 * 2 + t % 2] =
            sums[t / 4][t / 2 % 2][t % 2];
}

/* Writes the products, and completes the fit. */
NF_DEVICE void rank_centres(const nf_encode_job *job, int64_t i, const workspace *shared, nf_query_fit *fit) {
    int count = (int)job->book.centre_count;
    uint32_t keys[NF_MAX_CENTRES / WARP] = {}, last = UINT32_MAX;
#pragma unroll
    for (int n = 0, centre = lane(); n < NF_MAX_CENTRES / WARP; n++, centre += WARP) {
        if (centre >= count) continue;
        float product = (float)(shared->products[i % ROWS][centre] - NF_CENTRE_ZERO * fit->sum);
        job->queries.products[i * count + centre] = product;
        keys[n] = nf_centre_key(product, centre);
    }
#pragma unroll
    for (int rank = 0; rank < NF_NEAREST_CENTRES; rank++) {
        uint32_t best = 0;
#pragma unroll
        for (int n = 0; n < NF_MAX_CENTRES / WARP; n++)
            best = max(best, keys[n] < last ? keys[n] : 0);
        best = warp_max(best);
        last = best ? best : last;
        fit->nearest[rank] = nf_centre_of_key(last);
    }
    if (lane() == 0) job->queries.fits[i] = *fit;
}

/* ---- Records ---- */

NF_DEVICE void write_record(const nf_encode_job *job, int64_t i, float *x, int nearest) {
    const nf_codebook *book = &job->book;
    int dims = (int)book->dims, bits = (int)book->bits, bytes = (int)nf_code_bytes(book);
    const uint8_t *centre = book->centres + (int64_t)nearest * dims;
    nf_code_sums sums = {};
    float xc = 0, cc = 0;
    for (int j = lane(); j < dims; j += WARP) {
        float c = (float)(__ldg(centre + j) - NF_CENTRE_ZERO);
        sums.xx += x[j] * x[j], xc += x[j] * c, cc += c * c;
    }
    float weight = warp_sum(xc) / fmaxf(warp_sum(cc), 1);
    for (int j = lane(); j < dims; j += WARP) {
        x[j] -= weight * (float)(__ldg(centre + j) - NF_CENTRE_ZERO);
        sums.rr += x[j] * x[j];
    }
    __syncwarp();
    sums.rr = warp_sum(sums.rr);

    uint8_t *record = job->records + i * nf_record_bytes(book);
    nf_record_terms *terms = (nf_record_terms *)nf_terms_at(book, record, 0);
    float gain = nf_code_gain(book, sums.rr);
    for (int byte = lane(); byte < (uint8_t *)terms - record; byte += WARP) {
        int codes = 0;
        for (int shift = 0, j = byte; byte < bytes && shift < 8; shift += bits, j += bytes) {
            int code = nf_code_of(x[j], gain, bits);
            float level = (float)(2 * code + 1 - (1 << bits));
            codes |= code << shift;
            sums.rv += x[j] * level, sums.vv += level * level;
            sums.cv += (float)(__ldg(centre + j) - NF_CENTRE_ZERO) * level;
        }
        record[byte] = (uint8_t)codes;
    }
    sums = {warp_sum(sums.xx), sums.rr, warp_sum(sums.rv), warp_sum(sums.vv), warp_sum(sums.cv)};
    if (lane() == 0) *terms = nf_make_terms(job, i, sums, weight, nearest);
    __syncwarp();
}

static __global__ void __launch_bounds__(THREADS, 2)
    encode_rows(const __grid_constant__ nf_encode_job job, bool plain, float *scratch) {
    extern __shared__ float rotated[];
    __shared__ workspace shared;
    int warp = threadIdx.x / WARP;
    float *all = scratch ? scratch + blockIdx.x * ROWS * job.book.dims : rotated,
          *x = all + warp * job.book.dims;
    for (int64_t first = (int64_t)blockIdx.x * ROWS; first < job.rows.count;
         first += (int64_t)gridDim.x * ROWS) {
        int count = (int)nf_min(job.rows.count - first, ROWS);
        nf_query_fit fit;
        if (warp < count) begin_row(&job, first + warp, plain, &shared);
        __syncthreads();
        rotate(&job, first, count, &shared, all);
        if (warp < count) fit = round_query(&job, first + warp, x, !shared.infinite[warp]);
        __syncthreads();
        multiply_centres(&job, first, &shared);
        __syncthreads();
        if (warp < count) rank_centres(&job, first + warp, &shared, &fit);
        if (warp < count && job.records) write_record(&job, first + warp, x, fit.nearest[0]);
    }
}

nf_status nf_cuda_encode(nf_device *device, const nf_encode_job *job) {
    int64_t mark = nf_mark(device), blocks = nf_div_up(job->rows.count, ROWS);
    int64_t bytes = ROWS * job->book.dims * (int64_t)sizeof(float);
    float *scratch = NULL;
    int most = (int)nf_min(MOST_SHARED_BYTES, nf_gpu_of(device)->shared_bytes - (int)sizeof(workspace));
    if (bytes > most) {
        blocks =
            nf_min(blocks, nf_clamp(nf_spare(device) / 2 / bytes, 1, 2 * nf_gpu_of(device)->multiprocessors));
        NF_NEW(device, scratch, blocks * ROWS * job->book.dims);
    } else if (bytes > DEFAULT_DYNAMIC_BYTES) {
        NF_CUDA(device, cudaFuncSetAttribute(encode_rows, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    }
    NF_LAUNCH(device, encode_rows, blocks, THREADS, scratch ? 0 : bytes, *job, is_plain(&job->rows), scratch);
    nf_release(device, mark);
    return NF_OK;
}
