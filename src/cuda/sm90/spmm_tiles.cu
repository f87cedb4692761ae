/* Voltrix: BMat tiles times a dense operand, on Hopper's tensor cores.
 *
 * One persistent block on each multiprocessor owns a stretch of the partition. Its producer warps each fetch
 * one tile of a stage by TMA: the bitmap, the values, and eight rows of the operand. Its consumer warps each
 * multiply the whole stage by one strip of the width. A ring of buffers lies between them, and both follow
 * the same schedule, so nothing but the two barriers of a buffer passes from one to the other. */
#include "cuda/sm90/ptx.cuh"
#include "cuda/sparse/operand.cuh"

enum {
    STAGE_TILES = 4,
    BUFFERS = 6,
    CONSUMERS = NF_PASS_STRIPS,
    THREADS = (CONSUMERS + STAGE_TILES) * WARP,
    /* The padding sends the four rows that a quarter of a warp reads to different banks. */
    ROW_BYTES = NF_PASS_STRIPS * NF_TILE_STRIP * sizeof(float) + 16
};

typedef struct tile_slot {
    nf_bmat bmat;
    float values[NF_WINDOW * NF_TILE_COLUMNS];
    char rows[NF_TILE_COLUMNS][ROW_BYTES];
} tile_slot;

typedef struct workspace {
    tile_slot slots[BUFFERS][STAGE_TILES];
    uint64_t filled[BUFFERS], vacant[BUFFERS];
} workspace;

/* ---- The schedule ---- */

typedef struct ring {
    int buffers, stage_tiles;
    int buffer;
    uint32_t parity;
} ring;

NF_DEVICE void advance(ring *r) {
    if (++r->buffer < r->buffers) return;
    r->buffer = 0;
    r->parity ^= 1;
}

/* One pass over a window's tiles, for the columns from `column` to `end`. */
typedef struct pass {
    int64_t window, first_tile;
    int tiles, column, end;
} pass;

/* Takes the next pass from the block's stretch, of which `*unit` is the start of what remains. */
NF_DEVICE bool next_pass(const nf_tiles_job &job, int64_t *unit, pass *p) {
    int64_t left = job.partition.cuts[blockIdx.x + 1] - *unit;
    if (left == 0) return false;
    int width = (int)job.dense.width, all = (width + NF_TILE_STRIP - 1) / NF_TILE_STRIP;
    p->window = (int64_t)((uint64_t)*unit / (uint64_t)all);
    int strip = (int)(*unit - p->window * all), strips = (int)nf_min(min(NF_PASS_STRIPS, all - strip), left);
    p->first_tile = job.tiles.starts[p->window];
    p->tiles = (int)(job.tiles.starts[p->window + 1] - p->first_tile);
    p->column = strip * NF_TILE_STRIP;
    p->end = min(width, (strip + strips) * NF_TILE_STRIP);
    *unit += strips;
    return true;
}

/* ---- Producers ---- */

/* Each eight lanes look up the warp's tile of one of the next four stages, and later copy its eight rows. */
NF_DEVICE void produce(const nf_tiles_job &job, workspace *w, ring r, int slot) {
    const nf_tiles &tiles = job.tiles;
    int lane = threadIdx.x % WARP, row = lane % NF_TILE_COLUMNS, size = (int)nf_type_size(job.dense.type);
    pass p;
    for (int64_t unit = job.partition.cuts[blockIdx.x]; next_pass(job, &unit, &p);) {
        uint32_t row_bytes = (uint32_t)nf_round_up((p.end - p.column) * size, NF_DENSE_ALIGNMENT);
        for (int first = 0; first < p.tiles;) {
            int mine = first + lane / NF_TILE_COLUMNS * r.stage_tiles + slot;
            bool present = mine < p.tiles && slot < r.stage_tiles;
            int64_t tile = p.first_tile + (present ? mine : 0), values = 0;
            uint32_t value_bytes = 0;
            const char *from = (const char *)job.dense.data + p.column * size +
                               tiles.columns[tile * NF_TILE_COLUMNS + row] * job.dense.pitch;
            if (tiles.values) {
                values = tiles.value_starts[tile];
                value_bytes = (uint32_t)(tiles.value_starts[tile + 1] - values) * sizeof(float);
            }
            for (int turn = 0; turn < WARP / NF_TILE_COLUMNS && first < p.tiles;
                 turn++, first += r.stage_tiles) {
                tile_slot *to = &w->slots[r.buffer][slot];
                uint32_t filled = shared_address(&w->filled[r.buffer]);
                barrier_wait(shared_address(&w->vacant[r.buffer]), r.parity ^ 1);
                /* A stage that is owed no bytes could come round again while some lanes still waited. */
                __syncwarp();
                if (lane == turn * NF_TILE_COLUMNS) {
                    barrier_arrive_expecting(
                        filled, present ? NF_TILE_COLUMNS * row_bytes + sizeof(nf_bmat) + value_bytes : 0);
                    if (present)
                        copy_bytes_async(shared_address(&to->bmat), tiles.bmats + tile, sizeof(nf_bmat),
                                         filled);
                    if (present && value_bytes)
                        copy_bytes_async(shared_address(to->values), tiles.values + values, value_bytes,
                                         filled);
                }
                __syncwarp();
                if (present && lane / NF_TILE_COLUMNS == turn)
                    copy_bytes_async(shared_address(to->rows[row]), from, row_bytes, filled);
                __syncwarp();
                advance(&r);
            }
        }
    }
}

/* ---- Consumers ----
 *
 * A strip is eight quads of columns. Column n of the j-th multiply is column j of quad n / 2 + n % 2 *
 * 4, so a lane reads its factors, and writes its sums, four at a time. */

typedef float strip_sums[4][4]; /* [j][the multiply's own four] */

/* Takes the leading 11 bits off `value`, and returns them as TF32. Three such terms make up any float32.
 * Unless the operands are SPLIT there is only one, so it is rounded. */
template <bool SPLIT>
NF_DEVICE uint32_t take_term(float *value) {
    uint32_t term = SPLIT ? __float_as_uint(*value) & 0xffffe000u : round_to_tf32(*value);
    *value -= __uint_as_float(term);
    return term;
}

template <nf_type TYPE>
NF_DEVICE uint4 read_quad(const char *row, int quad) {
    if (TYPE == NF_FLOAT32) return ((const uint4 *)row)[quad];
    uint2 halves = ((const uint2 *)row)[quad];
    return make_uint4(halves.x, halves.y, 0, 0);
}

/* Tensor cores round their sums towards zero, so each tile's are added to the totals outside them. */
template <nf_type TYPE, bool ONES, bool SPLIT>
NF_DEVICE void multiply_tile(const tile_slot *slot, int strip, strip_sums totals) {
    int lane = threadIdx.x % WARP, n = lane / 4, quad = strip * 8 + n / 2 + n % 2 * 4;
    nf_bmat bmat = slot->bmat;
    uint32_t a[4], a_low[4];
#pragma unroll
    for (int w = 0, before = 0; w < 4; before += __popc(bmat.words[w++])) {
        float value = 0;
        if (bmat.words[w] >> lane & 1)
            value = ONES ? 1 : slot->values[before + __popc(bmat.words[w] & ((1u << lane) - 1))];
        a[w] = take_term<SPLIT>(&value);
        a_low[w] = __float_as_uint(value);
    }
    uint4 rows[2] = {read_quad<TYPE>(slot->rows[lane % 4], quad),
                     read_quad<TYPE>(slot->rows[lane % 4 + 4], quad)};
#pragma unroll
    for (int j = 0; j < 4; j++) {
        uint32_t b[2], b_low[2], b_last[2];
        float sums[4] = {};
#pragma unroll
        for (int k = 0; k < 2; k++) {
            float value = value_in<TYPE>(rows[k], j); /* a half is exact in TF32 */
            b[k] = TYPE == NF_FLOAT32 ? take_term<SPLIT>(&value) : __float_as_uint(value);
            b_low[k] = take_term<SPLIT>(&value);
            b_last[k] = __float_as_uint(value);
        }
        if (SPLIT && TYPE == NF_FLOAT32) multiply_16x8x8_tf32(sums, a, b_last);
        if (SPLIT && !ONES) multiply_16x8x8_tf32(sums, a_low, b);
        if (SPLIT && TYPE == NF_FLOAT32) multiply_16x8x8_tf32(sums, a, b_low);
        multiply_16x8x8_tf32(sums, a, b);
#pragma unroll
        for (int i = 0; i < 4; i++)
            totals[j][i] += sums[i];
    }
}

/* A tile's zeros turn an infinity into NaN for the whole window, so such a sum is redone from the entries
 * alone. */
static __device__ __noinline__ float sum_entries(const nf_tiles_job &job, int64_t window, int row,
                                                 int column) {
    const nf_tiles &tiles = job.tiles;
    float sum = 0;
    for (int64_t tile = tiles.starts[window]; tile < tiles.starts[window + 1]; tile++)
        for (int k = 0; k < NF_TILE_COLUMNS; k++) {
            const uint32_t *words = tiles.bmats[tile].words;
            int bit = nf_bmat_bit(row, k), before = __popc(words[bit / 32] & ((1u << bit % 32) - 1));
            if (!(words[bit / 32] >> bit % 32 & 1)) continue;
            for (int w = 0; w < bit / 32; w++)
                before += __popc(words[w]);
            const void *source = nf_row(&job.dense, tiles.columns[tile * NF_TILE_COLUMNS + k]);
            sum = fmaf(tiles.values ? tiles.values[tiles.value_starts[tile] + before] : 1,
                       (float)nf_value(source, job.dense.type, column), sum);
        }
    return sum;
}

NF_DEVICE void store_strip(const nf_tiles_job &job, const pass &p, int strip, const strip_sums totals) {
    int lane = threadIdx.x % WARP;
    bool aligned = ((uintptr_t)job.out | job.out_pitch * sizeof(float)) % sizeof(float4) == 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int row = lane / 4 + i / 2 * 8,
            column = p.column + strip * NF_TILE_STRIP + (lane % 4 + i % 2 * 4) * 4;
        int64_t place = p.window * NF_WINDOW + row;
        if (place >= job.tiles.rows) continue;
        float *out = job.out + (job.tiles.order ? job.tiles.order[place] : place) * job.out_pitch + column;
        float4 sums = {totals[0][i], totals[1][i], totals[2][i], totals[3][i]};
        if (aligned && column + 4 <= p.end && isfinite(sums.x + sums.y + sums.z + sums.w)) {
            __stcs((float4 *)out, sums);
            continue;
        }
#pragma unroll
        for (int j = 0; j < 4; j++)
            if (column + j < p.end)
                out[j] = isfinite(totals[j][i]) ? totals[j][i] : sum_entries(job, p.window, row, column + j);
    }
}

template <nf_type TYPE, bool ONES, bool SPLIT>
NF_DEVICE void consume(const nf_tiles_job &job, workspace *w, ring r, int strip) {
    pass p;
    for (int64_t unit = job.partition.cuts[blockIdx.x]; next_pass(job, &unit, &p);) {
        bool works = p.column + strip * NF_TILE_STRIP < p.end;
        strip_sums totals = {};
        for (int left = p.tiles; left > 0; left -= r.stage_tiles, advance(&r)) {
            const tile_slot *slots = w->slots[r.buffer];
            int count = works ? min(left, r.stage_tiles) : 0;
            barrier_wait(shared_address(&w->filled[r.buffer]), r.parity);
            if (count == STAGE_TILES) {
#pragma unroll
                for (int t = 0; t < STAGE_TILES; t++)
                    multiply_tile<TYPE, ONES, SPLIT>(slots + t, strip, totals);
            } else {
#pragma unroll 1
                for (int t = 0; t < count; t++)
                    multiply_tile<TYPE, ONES, SPLIT>(slots + t, strip, totals);
            }
            fence_for_async_proxy(); /* or the next copies could overtake these reads */
            barrier_arrive(shared_address(&w->vacant[r.buffer]));
        }
        if (works) store_strip(job, p, strip, totals);
    }
}

template <nf_type TYPE, bool ONES, bool SPLIT>
static __global__ void __launch_bounds__(THREADS, 1)
    multiply_tiles(const __grid_constant__ nf_tiles_job job, ring r) {
    extern __shared__ __align__(16) char tile_memory[];
    workspace *w = (workspace *)tile_memory;
    if (threadIdx.x < BUFFERS) {
        barrier_init(shared_address(&w->filled[threadIdx.x]), STAGE_TILES);
        barrier_init(shared_address(&w->vacant[threadIdx.x]), CONSUMERS * WARP);
        fence_for_async_proxy();
    }
    __syncthreads();
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); /* tells the compiler that it is uniform */
    if (warp < CONSUMERS)
        consume<TYPE, ONES, SPLIT>(job, w, r, warp);
    else
        produce(job, w, r, warp - CONSUMERS);
}

/* ---- Launching ---- */

typedef void tiles_kernel(nf_tiles_job, ring);

template <nf_type TYPE>
static tiles_kernel *kernel_for(bool ones, bool split) {
    if (ones)
        return split && TYPE == NF_FLOAT32 ? multiply_tiles<TYPE, true, TYPE == NF_FLOAT32>
                                           : multiply_tiles<TYPE, true, false>;
    return split ? multiply_tiles<TYPE, false, true> : multiply_tiles<TYPE, false, false>;
}

int64_t nf_cuda_tile_stretches(nf_device *device) {
    const nf_gpu *gpu = nf_gpu_of(device);
    bool runs =
        gpu->hopper && gpu->shared_bytes >= (int)sizeof(workspace) && !device->call->internal.portable;
    return runs ? nf_min(gpu->multiprocessors, NF_MAX_STRETCHES) : 0;
}

nf_status nf_cuda_spmm_tiles(nf_device *device, const nf_tiles_job *job) {
    ring r = device->call->internal.no_pipeline ? ring{1, 1, 0, 0} : ring{BUFFERS, STAGE_TILES, 0, 0};
    tiles_kernel *kernel =
        FOR_TYPE(job->dense.type, kernel_for)(!job->tiles.values, job->precision == NF_FP32);
    NF_CUDA(device,
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(workspace)));
    NF_LAUNCH(device, kernel, job->partition.count, THREADS, sizeof(workspace), *job, r);
    return NF_OK;
}
