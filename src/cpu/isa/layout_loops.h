/* One block of the layout's epoch, which each instruction set compiles for itself. Scratch arrays hold a run
 * of values per component, so a vector spans rows or edges, whatever the number of components. */
#ifndef NF_CPU_ISA_LAYOUT_LOOPS_H
#define NF_CPU_ISA_LAYOUT_LOOPS_H

#include "cpu/isa/isa.h"
#include "cpu/isa/lanes.h"

#include "ops/forces.h"

/* Edges are tested a cache LINE at a time and fetched AHEAD. Those that fire are worked on a BATCH at a time.
 */
enum { BLOCK = NF_LAYOUT_BLOCK, LINE = NF_CACHE_LINE / sizeof(uint32_t), AHEAD = 512, BATCH = 256 };

/* A component's run is an odd number of cache lines long. At a power of two, one row's components would share
 * a few sets of the cache, and evict each other from about 30 components on. */
enum { PAD = NF_CACHE_LINE / sizeof(float) };
_Static_assert(NF_LAYOUT_SCRATCH == 5 * BLOCK + BATCH + 5 * PAD, "the scratch holds the arrays of a block");

/* Loops that go from edge to edge take this many components at a time, which the first cache holds. */
enum { TILE = 16 };

typedef struct block {
    int64_t number, count;
    float (*own)[BLOCK + PAD];      /* the rows' positions; 0 past `count` */
    float (*pool)[2 * BLOCK + PAD]; /* twice over, so that no row's draws wrap */
    float (*pulls)[BLOCK + PAD];    /* the sums of attraction */
    float (*pushes)[BLOCK + PAD];   /* the sums of repulsion */
    float (
        *gaps)[BATCH + PAD]; /* differences of positions along the edges that fire, and then their forces */
} block;

/* Everything below is inlined, so that a constant number of components unrolls the loops over them. */

NF_LANEWISE void draw_pool(const nf_layout_job *job, const block *b, const float **pool,
                           const int64_t components) {
    for (int64_t r = 0; r < BLOCK; r++) {
        pool[r] = job->from + nf_pool_row(job, job->first + b->number * BLOCK + r) * components;
        __builtin_prefetch(pool[r]);
    }
}

NF_LANEWISE void load_block(const nf_layout_job *job, const block *b, const float *const *pool,
                            const int64_t components) {
    const float *own = job->from + (job->first + b->number * BLOCK) * components;
    for (int64_t r = 0; r < BLOCK; r++)
        for (int64_t c = 0; c < components; c++) {
            b->own[c][r] = r < b->count ? own[r * components + c] : 0;
            b->pool[c][r] = b->pool[c][r + BLOCK] = pool[r][c];
        }
    memset(b->pulls, 0, (size_t)components * sizeof *b->pulls);
    memset(b->pushes, 0, (size_t)components * sizeof *b->pushes);
    for (int64_t r = 0; job->further && r < b->count; r++)
        for (int64_t c = 0; c < components; c++)
            b->pulls[c][r] = job->further[(b->number * BLOCK + r) * components + c];
}

/* ---- Attraction ---- */

typedef struct firing_edges {
    int count, fetched;
    uint32_t owners[BATCH];
    int32_t columns[BATCH];
} firing_edges;

/* Lists the edges from `next` on that fire, without a branch on any, until the batch is full. Returns where
 * it stopped. Edges are read once an epoch, so they are fetched past the outer caches, which the positions
 * need. */
NF_LANEWISE int64_t list_firing(const nf_layout_job *job, int64_t next, int64_t end, firing_edges *batch) {
    int64_t count = 0, last = job->offsets[job->rows] - 1;
    for (; next + LINE <= end && count < BATCH - 2 * LINE; next += LINE) {
        __builtin_prefetch(job->tags + nf_min(next + AHEAD, last), 0, 3);
        __builtin_prefetch(job->columns + nf_min(next + AHEAD, last), 0, 3);
        for (int64_t e = next; e < next + LINE; e += NF_LANES) {
            nf_bit_lanes tags = (nf_bit_lanes)nf_load_lanes(job->tags + e);
            uint64_t fire = nf_true_lanes(NF_EDGE_FIRES(tags, job->epoch));
            nf_store_chosen(batch->owners + count, (nf_lanes)(tags % BLOCK), fire);
            nf_store_chosen(batch->columns + count, nf_load_lanes(job->columns + e), fire);
            count += __builtin_popcountll(fire);
        }
    }
    for (; next < end && count < BATCH - 2 * LINE; next++) {
        batch->owners[count] = nf_edge_owner(job->tags[next]);
        batch->columns[count] = job->columns[next];
        count += NF_EDGE_FIRES(job->tags[next], job->epoch);
    }
    batch->count = (int)count;
    batch->fetched = 0;
    return next;
}

/* Requests the positions at the far ends of the next few edges. */
NF_LANEWISE void fetch_ends(const nf_layout_job *job, firing_edges *batch, const int count,
                            const int64_t components) {
    if (batch->fetched + count > batch->count) return;
    for (int e = 0; e < count; e++)
        __builtin_prefetch(job->from + batch->columns[batch->fetched++] * components);
}

/* Each loop is one short chain of dependent operations, so that the processor overlaps many rounds of it. */
NF_LANEWISE void pull_batch(nf_forces forces, const block *b, const uint32_t *owners, int count,
                            const int64_t components) {
    nf_lanes squares[BATCH / NF_LANES], remoteness[BATCH / NF_LANES];
    int vectors = (count + NF_LANES - 1) / NF_LANES;
    for (int64_t c = 0; c < components; c++)
        nf_store_lanes(b->gaps[c] + count, nf_splat(0));
    for (int64_t v = 0; v < vectors; v++) {
        nf_lanes z = nf_splat(NF_LEAST_SQUARE);
        for (int64_t c = 0; c < components; c++) {
            nf_lanes gap = nf_load_lanes(b->gaps[c] + v * NF_LANES);
            z = nf_multiply_add(gap, gap, z);
        }
        squares[v] = z;
        remoteness[v] = nf_remoteness(forces, z);
    }
    for (int64_t v = 0; v < vectors; v++) {
        nf_lanes factor = nf_attraction(forces, squares[v], remoteness[v]);
        for (int64_t c = 0; c < components; c++) {
            float *gaps = b->gaps[c] + v * NF_LANES;
            nf_store_lanes(gaps, nf_force(factor, nf_load_lanes(gaps)));
        }
    }
    /* A row's edges are adjacent. Taking four distant edges at a time keeps one sum from waiting on
     * itself. */
    for (int64_t first = 0; first < components; first += TILE)
        for (int f = 0, quarter = (count + 3) / 4; f < quarter; f++)
            for (int e = f; e < count; e += quarter)
                for (int64_t c = first; c < nf_min(first + TILE, components); c++)
                    b->pulls[c][owners[e]] += b->gaps[c][e];
}

NF_LANEWISE void attract(const nf_layout_job *job, const block *b, const firing_edges *batch,
                         const int64_t components) {
    for (int64_t first = 0; first < components; first += TILE)
        for (int e = 0; e < batch->count; e++) {
            const float *other = job->from + batch->columns[e] * components;
            for (int64_t c = first; c < nf_min(first + TILE, components); c++)
                b->gaps[c][e] = b->own[c][batch->owners[e]] - other[c];
        }
    pull_batch(job->forces, b, batch->owners, batch->count, components);
}

/* ---- Repulsion ---- */

NF_LANEWISE nf_lanes pool_gap(const block *b, int64_t c, int64_t r, int draw) {
    return nf_load_lanes(b->own[c] + r) - nf_load_lanes(b->pool[c] + r + draw);
}

/* With many components a block outgrows the first cache, so each pass over it serves several draws. */
enum { MAX_DRAWS = 4 };

/* About one edge fires for every five draws. */
enum { ROWS_PER_FETCH = 4 };

NF_LANEWISE void push_draws(const nf_layout_job *job, const block *b, firing_edges *batch, int first,
                            const int draws, const int64_t components) {
    nf_lanes squares[MAX_DRAWS][BLOCK / NF_LANES], factors[MAX_DRAWS][BLOCK / NF_LANES];
    nf_forces forces = job->forces;
    int64_t vectors = nf_div_up(b->count, NF_LANES);
    for (int64_t v = 0; v < vectors; v++) {
        fetch_ends(job, batch, draws * NF_LANES / ROWS_PER_FETCH, components);
        nf_lanes z[MAX_DRAWS];
        for (int d = 0; d < draws; d++)
            z[d] = nf_splat(NF_LEAST_SQUARE);
        for (int64_t c = 0; c < components; c++)
            for (int d = 0; d < draws; d++) {
                nf_lanes gap = pool_gap(b, c, v * NF_LANES, first + d);
                z[d] = nf_multiply_add(gap, gap, z[d]);
            }
        for (int d = 0; d < draws; d++) {
            squares[d][v] = z[d];
            factors[d][v] = nf_remoteness(forces, z[d]);
        }
    }
    for (int d = 0; d < draws; d++)
        for (int64_t v = 0; v < vectors; v++)
            factors[d][v] = nf_repulsion(forces, squares[d][v], factors[d][v]);
    for (int64_t c = 0; c < components; c++)
        for (int64_t v = 0; v < vectors; v++) {
            nf_lanes sum = nf_load_lanes(b->pushes[c] + v * NF_LANES);
            for (int d = 0; d < draws; d++)
                sum += nf_force(factors[d][v], pool_gap(b, c, v * NF_LANES, first + d));
            nf_store_lanes(b->pushes[c] + v * NF_LANES, sum);
        }
}

/* Takes the draws from `draw` up to `end`. */
NF_LANEWISE void repel(const nf_layout_job *job, const block *b, firing_edges *batch, int draw, int end,
                       const int64_t components) {
    for (; components > 2 && draw + MAX_DRAWS <= end; draw += MAX_DRAWS)
        push_draws(job, b, batch, draw, MAX_DRAWS, components);
    for (; draw < end; draw++)
        push_draws(job, b, batch, draw, 1, components);
}

/* Attraction mostly waits for memory, and repulsion only computes. So they take turns: each batch of edges
 * has its far ends fetched during a few of the draws. */
NF_LANEWISE void sum_forces(const nf_layout_job *job, const block *b, const int64_t components) {
    const float *pool[BLOCK];
    firing_edges batch;
    int64_t next = job->offsets[b->number * BLOCK], end = job->offsets[b->number * BLOCK + b->count];
    draw_pool(job, b, pool, components);
    next = list_firing(job, next, end, &batch);
    load_block(job, b, pool, components);
    for (int draw = 0; batch.count || draw < job->draws; next = list_firing(job, next, end, &batch)) {
        int until = (int)nf_min(draw + BATCH * ROWS_PER_FETCH / BLOCK, job->draws);
        repel(job, b, &batch, draw, until, components);
        attract(job, b, &batch, components);
        draw = until;
    }
}

/* ---- The step ---- */

NF_LANEWISE void move(const nf_layout_job *job, const block *b, const int64_t components) {
    float masses[BLOCK] = {0}, *to = job->to + (job->first + b->number * BLOCK) * components;
    memcpy(masses, job->masses + b->number * BLOCK, (size_t)b->count * sizeof *masses);
    for (int64_t c = 0; c < components; c++) {
        float *means = job->moments + (b->number * components + c) * 2 * BLOCK, *squares = means + BLOCK;
        for (int64_t r = 0; r < b->count; r += NF_LANES) {
            nf_lanes force = nf_net_force(nf_load_lanes(b->pulls[c] + r), nf_load_lanes(b->pushes[c] + r),
                                          nf_load_lanes(masses + r));
            nf_lanes mean = nf_load_lanes(means + r), square = nf_load_lanes(squares + r);
            nf_lanes shift = nf_adam(force, job->step, &mean, &square);
            nf_store_lanes(b->own[c] + r, nf_load_lanes(b->own[c] + r) + shift);
            nf_store_lanes(means + r, mean);
            nf_store_lanes(squares + r, square);
        }
    }
    for (int64_t r = 0; r < b->count; r++)
        for (int64_t c = 0; c < components; c++)
            to[r * components + c] = b->own[c][r];
}

NF_LANEWISE void move_block(const nf_layout_job *job, int64_t number, float *scratch,
                            const int64_t components) {
    block b = {.number = number, .count = nf_min(BLOCK, job->rows - number * BLOCK)};
    b.own = (float(*)[BLOCK + PAD]) scratch;
    b.pulls = b.own + components;
    b.pushes = b.pulls + components;
    b.pool = (float(*)[2 * BLOCK + PAD])(b.pushes + components);
    b.gaps = (float(*)[BATCH + PAD])(b.pool + components);
    sum_forces(job, &b, components);
    move(job, &b, components);
}

static inline void layout_block(const nf_layout_job *shared, int64_t number, float *scratch) {
    const nf_layout_job job = *shared; /* a copy that no store can alias */
    if (job.components == 2)
        move_block(&job, number, scratch, 2);
    else
        move_block(&job, number, scratch, job.components);
}

#endif
