/* The gather for a planned matrix, in which a warp streams through runs of rows without stopping at their
 * ends.
 *
 * The operand is cut into slices of LANES vectors. Where that is less than a warp, its WARP / LANES lane sets
 * take turns at the entries, and it takes as many runs at a time. Either way every lane has BATCH loads under
 * way, whether rows are short or long, and no branch divides the warp.
 *
 * A unit of work is one slice of a warp's runs. The units lie in a line: by bands of rows, within a band by
 * slices, and within a slice by rows. The line is cut into equal stretches, which go in turn to one
 * persistent block on each multiprocessor. So a stretch is what shares an L1 cache, and a round of them
 * L2. */
#include "cuda/portable.cuh"
#include "cuda/sparse/heuristics.cuh"
#include "cuda/sparse/operand.cuh"

enum { THREADS = 1024, BATCH = 8 };

typedef struct launch {
    nf_spmm_job job;
    int64_t units;
    uint32_t slices, band;     /* units in one slice of a band */
    uint32_t stretch, tickets; /* units in a stretch, and in all of a block's */
    uint32_t pitch;            /* the operand's, so that an address is one instruction */
    bool plain;                /* the bare sums are stored, as whole vectors */
} launch;

/* Adds up the lane sets. Each exchange halves the values that a lane keeps: lane set s ends with the s-th
 * share. */
template <int VALUES, int LANES>
NF_DEVICE void add_lane_sets(float (&sums)[VALUES], int lane) {
#pragma unroll
    for (int apart = WARP / 2, kept = VALUES / 2; apart >= LANES; apart /= 2, kept /= 2)
#pragma unroll
        for (int v = 0; v < kept; v++) {
            bool upper = lane & apart;
            float mine = upper ? sums[v + kept] : sums[v], other = upper ? sums[v] : sums[v + kept];
            sums[v] = mine + __shfl_xor_sync(ALL_LANES, other, apart);
        }
}

/* The product is written once, so it streams past the caches that hold the operand. */
template <int WORDS>
NF_DEVICE void stream_out(void *to, const uint32_t *words) {
    if (WORDS == 1) __stcs((uint32_t *)to, words[0]);
    if (WORDS == 2) __stcs((uint2 *)to, make_uint2(words[0], words[1]));
#pragma unroll
    for (int w = 0; w + 4 <= WORDS; w += 4)
        __stcs((uint4 *)to + w / 4, make_uint4(words[w], words[w + 1], words[w + 2], words[w + 3]));
}

template <nf_type TYPE, int KEPT>
NF_DEVICE void store_row(const launch &l, int32_t target, int column, const float *sums) {
    const nf_spmm_job &job = l.job;
    uint32_t words[KEPT];
    int64_t at = target * job.out_pitch + column;
    if (!l.plain || target < 0 || column + KEPT > (int)job.dense.width) {
#pragma unroll
        for (int v = 0; v < KEPT; v++)
            if (column + v < (int)job.dense.width) nf_spmm_store(&job, target, column + v, sums[v]);
    } else if (TYPE == NF_FLOAT32 || job.out_type == NF_FLOAT32) {
#pragma unroll
        for (int v = 0; v < KEPT; v++)
            words[v] = __float_as_uint(sums[v]);
        stream_out<KEPT>((float *)job.out + at, words);
    } else {
        uint16_t halves[KEPT];
#pragma unroll
        for (int v = 0; v < KEPT; v++)
            nf_store_float(halves, TYPE, v, sums[v]);
#pragma unroll
        for (int w = 0; w < KEPT / 2; w++)
            words[w] = halves[2 * w] | (uint32_t)halves[2 * w + 1] << 16;
        stream_out<KEPT / 2>((uint16_t *)job.out + at, words);
    }
}

typedef struct entry {
    int32_t source;
    float value;
} entry;

template <bool ONES>
NF_DEVICE entry read_entry(const nf_sparse &matrix, int64_t e, bool present) {
    return {present ? __ldcs(matrix.columns + e) : -1, present && !ONES ? __ldcs(matrix.values + e) : 0};
}

/* A warp has WARP entries in hand, and thread i of a lane set puts that lane set's i-th here. Reading them
 * back four at a time takes less of L1's bandwidth than shuffles, which is worth 5% on long rows. */
static __shared__ four<int32_t> held_sources[THREADS / 4];
static __shared__ four<float> held_values[THREADS / 4];

template <bool ONES>
NF_DEVICE void hold(entry held) {
    __syncwarp();
    held_sources[threadIdx.x / 4].at[threadIdx.x % 4] = held.source;
    if (!ONES) held_values[threadIdx.x / 4].at[threadIdx.x % 4] = held.value;
    __syncwarp();
}

/* What a lane knows of the run under way. */
template <int VALUES>
struct cursor {
    const char *dense; /* its vector of the operand's first row */
    int32_t target;    /* lane i has row i's */
    int stored;        /* rows so far */
    int column;        /* the first that it stores */
    float sums[VALUES];
};

/* Steps [first, first + BATCH) of the entries in hand. Bit q of `ends` says that the batch's quad q ends a
 * row. Only there can it be padded, so a batch without ENDS needs no tests. */
template <nf_type TYPE, int LANES, bool ONES, bool ENDS>
NF_DEVICE void multiply_batch(const launch &l, cursor<PER_VECTOR(TYPE)> &c, int first, uint32_t ends) {
    const int VALUES = PER_VECTOR(TYPE), TURNS = WARP / LANES, QUAD_STEPS = NF_QUAD / TURNS;
    int held = (threadIdx.x / LANES * LANES + first) / 4;
    const four<int32_t> sources[BATCH / 4] = {held_sources[held], held_sources[held + 1]};
    four<float> values = {{1, 1, 1, 1}};
    uint4 fetched[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
        int32_t source = sources[i / 4].at[i % 4];
        const char *from = c.dense + (uint64_t)(uint32_t)source * l.pitch;
        fetched[i] = !ENDS || source >= 0 ? __ldg((const uint4 *)from) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
        if (!ONES && i % 4 == 0) values = held_values[held + i / 4];
#pragma unroll
        for (int v = 0; v < VALUES; v++)
            c.sums[v] = fmaf(values.at[i % 4], value_in<TYPE>(fetched[i], v), c.sums[v]);
        if (!ENDS || (i + 1) % QUAD_STEPS != 0 || !(ends >> i / QUAD_STEPS & 1)) continue;
        add_lane_sets<VALUES, LANES>(c.sums, threadIdx.x % WARP);
        store_row<TYPE, VALUES / TURNS>(l, __shfl_sync(ALL_LANES, c.target, c.stored++), c.column, c.sums);
#pragma unroll
        for (int v = 0; v < VALUES; v++)
            c.sums[v] = 0;
    }
}

template <nf_type TYPE, int LANES, bool ONES>
NF_DEVICE void multiply_run(const launch &l, nf_run run, int slice) {
    const int VALUES = PER_VECTOR(TYPE), TURNS = WARP / LANES, BATCH_QUADS = BATCH * TURNS / NF_QUAD;
    const nf_spmm_job &job = l.job;
    int lane = threadIdx.x % WARP, turn = lane / LANES, vector = slice * LANES + lane % LANES;
    int place = lane % LANES * TURNS + turn;
    int64_t e = run.first_entry + place;
    entry next = read_entry<ONES>(job.matrix, e, e < job.entries); /* before the run's length is known */
    int32_t row = run.first_row + min(lane, run.rows - 1);
    uint32_t last_quad = (uint32_t)((__ldcs(job.matrix.offsets + row + 1) - run.first_entry) / NF_QUAD) - 1;

    cursor<VALUES> c = {};
    c.target = job.targets ? __ldcs(job.targets + row) : row;
    c.column = vector * VALUES + turn * (VALUES / TURNS);
    c.dense = (const char *)((const uint4 *)job.dense.data +
                             (vector * VALUES < (int)job.dense.width ? vector : slice * LANES));
    asm volatile("" : "+l"(c.dense)); /* or it is put together again for every load */

    for (int quads = __shfl_sync(ALL_LANES, last_quad, WARP - 1) + 1; quads > 0;) {
        hold<ONES>(place / NF_QUAD < quads ? next : entry{-1, 0});
        e += WARP;
        next = read_entry<ONES>(job.matrix, e, (place + WARP) / NF_QUAD < quads);
        uint32_t ends = warp_or(last_quad < WARP / NF_QUAD ? 1u << last_quad : 0);
        last_quad -= WARP / NF_QUAD;
#pragma unroll 1
        for (int first = 0; first < LANES && quads > 0;
             first += BATCH, quads -= BATCH_QUADS, ends >>= BATCH_QUADS) {
            if (ends % (1 << BATCH_QUADS))
                multiply_batch<TYPE, LANES, ONES, true>(l, c, first, ends);
            else
                multiply_batch<TYPE, LANES, ONES, false>(l, c, first, 0);
        }
    }
}

template <nf_type TYPE, int LANES, bool ONES>
NF_DEVICE void multiply_unit(const launch &l, uint64_t unit) {
    const int RUNS = WARP / LANES;
    static_assert(RUNS * NF_RUN_ROWS <= WARP, "each row has a lane");
    uint32_t piece = (uint32_t)(unit / l.band);
    int64_t run = (int64_t)(unit - (uint64_t)(piece - piece / l.slices) * l.band) * RUNS;
    if (run >= l.job.run_count) return;
    nf_run joined = join_runs(l.job, run, RUNS);
    if (joined.rows) multiply_run<TYPE, LANES, ONES>(l, joined, (int)(piece % l.slices));
}

/* A block's warps take its units in order, so they stay side by side and finish together. */
template <nf_type TYPE, int LANES, bool ONES>
static __global__ void __launch_bounds__(THREADS, 1) gather_runs(const __grid_constant__ launch l) {
    __shared__ uint32_t taken;
    if (threadIdx.x == 0) taken = THREADS / WARP;
    __syncthreads();
    for (uint32_t ticket = threadIdx.x / WARP;; ticket = threadIdx.x % WARP == 0 ? atomicAdd(&taken, 1) : 0) {
        ticket = __shfl_sync(ALL_LANES, ticket, 0);
        int64_t unit =
            (int64_t)(ticket / l.stretch * gridDim.x + blockIdx.x) * l.stretch + ticket % l.stretch;
        if (ticket >= l.tickets || unit >= l.units) return;
        multiply_unit<TYPE, LANES, ONES>(l, unit);
    }
}

/* ---- Launching ---- */

typedef void gather_kernel(launch);

template <nf_type TYPE>
static gather_kernel *kernel_for(int lanes, bool ones) {
    if (lanes == 8) return ones ? gather_runs<TYPE, 8, true> : gather_runs<TYPE, 8, false>;
    if (lanes == 16) return ones ? gather_runs<TYPE, 16, true> : gather_runs<TYPE, 16, false>;
    return ones ? gather_runs<TYPE, 32, true> : gather_runs<TYPE, 32, false>;
}

/* Returns the number of blocks. */
static int64_t schedule_units(const nf_device *device, int lanes, launch *l) {
    const nf_spmm_job *job = &l->job;
    int64_t slices = nf_div_up(job->dense.width, lanes * PER_VECTOR(job->dense.type));
    int64_t each = nf_div_up(job->run_count, WARP / lanes), blocks = nf_gpu_of(device)->multiprocessors;
    run_schedule schedule = choose_schedule(device, job, lanes, slices, each);
    l->units = nf_round_up(each, schedule.band) * slices;
    l->slices = (uint32_t)slices;
    l->band = (uint32_t)schedule.band;
    l->stretch = (uint32_t)schedule.stretch;
    l->tickets = (uint32_t)(nf_div_up(l->units, blocks * l->stretch) * l->stretch);
    return nf_min(blocks, nf_div_up(l->units, l->stretch));
}

nf_status nf_gather_runs(nf_device *device, const nf_spmm_job *job) {
    if (job->run_count == 0 || job->dense.width == 0) return NF_OK;
    NF_REQUIRE(device->call, job->dense.pitch <= UINT32_MAX,
               "dense has rows %lld bytes apart, but a GPU needs them within 4 GiB",
               (long long)job->dense.pitch);
    launch l = {};
    l.job = *job;
    l.pitch = (uint32_t)job->dense.pitch;
    l.plain = ((uintptr_t)job->out | job->out_pitch * nf_type_size(job->out_type)) % sizeof(uint4) == 0 &&
              job->scale == 1 && job->own_scale == 0 && job->out_scale == 0;
    int lanes = choose_lanes(job);
    int64_t blocks = schedule_units(device, lanes, &l);
    gather_kernel *kernel = FOR_TYPE(job->dense.type, kernel_for)(lanes, !job->matrix.values);
    NF_LAUNCH(device, kernel, blocks, THREADS, 0, l);
    return NF_OK;
}
