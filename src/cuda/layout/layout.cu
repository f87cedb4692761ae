/* One epoch of the layout on the GPU, with a thread block for each block of rows.
 *
 * For attraction the threads sweep the block's edges in order, whichever rows they belong to: reads coalesce,
 * and a long row is spread over all the threads. Forces reach their rows through shared memory, as integers,
 * so the order of the additions cannot change a sum. For repulsion and the step, each thread is one row.
 *
 * A thread block moves HELD components. A map with more has several thread blocks to each block of rows, and
 * they read the components that they do not hold only to measure distances. */
#include "cuda/layout/lanes.cuh"

#include "ops/forces.h"

enum { BLOCK = NF_LAYOUT_BLOCK, IN_FLIGHT = 4, MOST_HELD = 16 };

/* A force is at most 2^2, so in units of 2^-16 the sum of 2^12 of them fits 32 bits. */
enum { SWEEP = 4096 };
static const float FORCE_UNITS = 65536;

template <int HELD>
struct point {
    float at[HELD];
};

/* The components that a thread block holds. The rest of HELD stay 0. */
struct held_range {
    int64_t first, count;
};

template <int HELD>
NF_DEVICE point<HELD> load_point(const nf_layout_job &job, held_range held, int64_t row) {
    point<HELD> p;
    if constexpr (HELD == 2) {
        float2 pair = __ldg((const float2 *)job.from + row);
        p = {{pair.x, pair.y}};
    } else {
#pragma unroll
        for (int c = 0; c < HELD; c++)
            p.at[c] = c < held.count ? __ldg(job.from + row * job.components + held.first + c) : 0;
    }
    return p;
}

/* The squared distance of two rows, given their difference in the components held. */
template <int HELD>
NF_DEVICE float squared_distance(const nf_layout_job &job, const point<HELD> &gap, int64_t row,
                                 int64_t other) {
    float z = NF_LEAST_SQUARE;
    if (HELD == MOST_HELD && job.components > HELD) {
        for (int64_t c = 0; c < job.components; c++) {
            float apart =
                __ldg(job.from + row * job.components + c) - __ldg(job.from + other * job.components + c);
            z = fmaf(apart, apart, z);
        }
    } else {
#pragma unroll
        for (int c = 0; c < HELD; c++)
            z = fmaf(gap.at[c], gap.at[c], z);
    }
    return z;
}

/* Adds the attraction along edges [begin, begin + count) to their rows' sums. Edges are read once an epoch,
 * so they stream past the cache that holds the positions. */
template <int HELD>
NF_DEVICE void sweep_edges(const nf_layout_job &job, held_range held, int64_t first_row, int64_t begin,
                           int count, const float (*own)[BLOCK], int (*sums)[BLOCK]) {
    const int DEPTH = HELD <= 4 ? IN_FLIGHT : 1;
    for (int e = threadIdx.x; e < count; e += DEPTH * BLOCK) {
        uint32_t tags[DEPTH];
        int32_t others[DEPTH];
        point<HELD> gaps[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            bool live = e + i * BLOCK < count;
            tags[i] = live ? __ldcs(job.tags + begin + e + i * BLOCK) : 0; /* which never fires */
            others[i] = live ? __ldcs(job.columns + begin + e + i * BLOCK) : 0;
        }
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            gaps[i] =
                NF_EDGE_FIRES(tags[i], job.epoch) ? load_point<HELD>(job, held, others[i]) : point<HELD>{};
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            if (!NF_EDGE_FIRES(tags[i], job.epoch)) continue;
            uint32_t owner = nf_edge_owner(tags[i]);
#pragma unroll
            for (int c = 0; c < HELD; c++)
                gaps[i].at[c] = own[c][owner] - gaps[i].at[c];
            float z = squared_distance(job, gaps[i], first_row + owner, others[i]);
            float factor = nf_attraction(job.forces, z, nf_remoteness(job.forces, z));
#pragma unroll
            for (int c = 0; c < HELD; c++)
                if (HELD == 2 || c < held.count)
                    atomicAdd(&sums[c][owner], __float2int_rn(nf_force(factor, gaps[i].at[c]) * FORCE_UNITS));
        }
    }
}

/* The attraction on this thread's row. The whole block takes part. */
template <int HELD>
NF_DEVICE point<HELD> attract(const nf_layout_job &job, held_range held, int64_t block,
                              const point<HELD> &position) {
    __shared__ float own[HELD][BLOCK];
    __shared__ int sums[HELD][BLOCK];
    int64_t begin = job.offsets[block * BLOCK], end = job.offsets[nf_min((block + 1) * BLOCK, job.rows)];
    point<HELD> pull = {};
#pragma unroll
    for (int c = 0; c < HELD; c++)
        own[c][threadIdx.x] = position.at[c];
    for (; begin < end; begin += SWEEP) {
#pragma unroll
        for (int c = 0; c < HELD; c++)
            sums[c][threadIdx.x] = 0;
        __syncthreads();
        sweep_edges<HELD>(job, held, job.first + block * BLOCK, begin, (int)nf_min(SWEEP, end - begin), own,
                          sums);
        __syncthreads();
#pragma unroll
        for (int c = 0; c < HELD; c++)
            pull.at[c] += (float)sums[c][threadIdx.x] / FORCE_UNITS;
    }
    return pull;
}

/* The repulsion on this thread's row. `pool` lists its rows twice over, so that no row's draws wrap. */
template <int HELD>
NF_DEVICE point<HELD> repel(const nf_layout_job &job, int64_t row, const point<HELD> &position,
                            const float (*pool)[2 * BLOCK], const int32_t *pool_rows) {
    point<HELD> push = {};
#pragma unroll(HELD <= 4 ? 4 : 1)
    for (int draw = 0; draw < job.draws; draw++) {
        int slot = threadIdx.x + draw;
        point<HELD> gap;
#pragma unroll
        for (int c = 0; c < HELD; c++)
            gap.at[c] = position.at[c] - pool[c][slot];
        float z = squared_distance(job, gap, row, pool_rows[slot % BLOCK]);
        float factor = nf_repulsion(job.forces, z, nf_remoteness(job.forces, z));
#pragma unroll
        for (int c = 0; c < HELD; c++)
            push.at[c] += nf_force(factor, gap.at[c]);
    }
    return push;
}

template <int HELD>
static __global__ void __launch_bounds__(BLOCK) move_rows(nf_layout_job job, unsigned parts) {
    __shared__ float pool[HELD][2 * BLOCK];
    __shared__ int32_t pool_rows[BLOCK];
    if (HELD < MOST_HELD) parts = 1;
    int64_t block = blockIdx.x / parts, local = block * BLOCK + threadIdx.x, row = job.first + local;
    int64_t first_held = (int64_t)(blockIdx.x % parts) * HELD;
    held_range held = {first_held, nf_min(HELD, job.components - first_held)};
    bool live = local < job.rows;

    int64_t drawn_row = nf_pool_row(&job, row);
    point<HELD> drawn = load_point<HELD>(job, held, drawn_row);
    point<HELD> position = live ? load_point<HELD>(job, held, row) : point<HELD>{};
    pool_rows[threadIdx.x] = (int32_t)drawn_row;
#pragma unroll
    for (int c = 0; c < HELD; c++)
        pool[c][threadIdx.x] = pool[c][threadIdx.x + BLOCK] = drawn.at[c];
    point<HELD> pull = attract<HELD>(job, held, block, position);
    __syncthreads(); /* for the pool, in a block that has no edges */
    if (!live) return;

    float mass = __ldcs(job.masses + local);
    point<HELD> push = repel<HELD>(job, row, position, pool, pool_rows);
    float *moments = job.moments + (block * job.components + held.first) * 2 * BLOCK + threadIdx.x;
    float *to = job.to + row * job.components + held.first;
#pragma unroll
    for (int c = 0; c < HELD; c++) {
        if (c >= held.count) break;
        float *mean = moments + c * 2 * BLOCK, *square = mean + BLOCK;
        float new_mean = __ldcs(mean), new_square = __ldcs(square);
        if (job.further) pull.at[c] += job.further[local * job.components + held.first + c];
        float force = nf_net_force(pull.at[c], push.at[c], mass);
        to[c] = position.at[c] + nf_adam(force, job.step, &new_mean, &new_square);
        __stcs(mean, new_mean);
        __stcs(square, new_square);
    }
}

template <int HELD>
static nf_status launch(nf_device *device, const nf_layout_job *job) {
    int64_t parts = nf_div_up(job->components, HELD);
    NF_LAUNCH(device, (move_rows<HELD>), nf_div_up(job->rows, BLOCK) * parts, BLOCK, 0, *job,
              (unsigned)parts);
    return NF_OK;
}

nf_status nf_cuda_layout_epoch(nf_device *device, const nf_layout_job *job) {
    if (job->components == 2) return launch<2>(device, job);
    if (job->components <= 4) return launch<4>(device, job);
    return job->components <= 8 ? launch<8>(device, job) : launch<MOST_HELD>(device, job);
}
