/* Where Elkan's bounds lie in memory, how the centres are grouped, and how the bounds age. */
#include "cpu/ops/elkan.h"

#include "cpu/heuristics.h"

static nf_elkan_bounds lay_out(const nf_device *device, nf_scratch *memory, int64_t rows, int64_t centres,
                               int64_t problems, int64_t width) {
    int64_t each = nf_div_up(centres, problems);
    nf_elkan_bounds bounds = {.columns = nf_round_up(each, NF_MAX_PANEL_COLUMNS),
                              .group_count = nf_elkan_groups(device, rows, each, width),
                              .panels.width = width,
                              .pitch = nf_round_up(rows, NF_RUN) | NF_RUN /* an odd number of cache lines */};
    int64_t columns = problems * bounds.columns;
    NF_CARVE(memory, bounds.header, 1);
    NF_CARVE(memory, bounds.groups, problems * bounds.group_count);
    NF_CARVE(memory, bounds.centres, centres);
    NF_CARVE(memory, bounds.previous, centres * nf_coded_bytes(width));
    NF_CARVE(memory, bounds.panels.codes, columns * nf_round_up(width, NF_RUN));
    NF_CARVE(memory, bounds.panels.ids, columns);
    NF_CARVE(memory, bounds.panels.steps, columns);
    NF_CARVE(memory, bounds.panels.halves, columns);
    NF_CARVE(memory, bounds.panels.errors, columns);
    NF_CARVE(memory, bounds.panels.norms, columns);
    NF_CARVE(memory, bounds.panels.marks, columns / NF_RUN);
    NF_CARVE(memory, bounds.rows, rows);
    NF_CARVE(memory, bounds.lowers, bounds.group_count * bounds.pitch);
    return bounds;
}

int64_t nf_cpu_elkan_bytes(const nf_device *device, int64_t rows, int64_t centres, int64_t problems,
                           int64_t width) {
    if (!nf_elkan_pays(rows / problems, centres / problems, width)) return 0;
    nf_scratch size = {0};
    lay_out(device, &size, rows, centres, problems, width);
    return size.used;
}

nf_panels nf_elkan_panels(const nf_elkan_bounds *bounds, const nf_panels *own, int64_t problem, int64_t first,
                          int64_t count) {
    const nf_panels *all = &bounds->panels;
    const nf_elkan_group *group = &bounds->groups[problem * bounds->group_count + first / bounds->group_size];
    int64_t column = problem * bounds->columns + first;
    nf_panels part = *own;
    part.count = count;
    part.padded = nf_round_up(count, all->kernels->panel_columns);
    part.codes = all->codes + column * nf_round_up(all->width, NF_RUN);
    part.ids = all->ids + column;
    part.steps = all->steps + column;
    part.halves = all->halves + column;
    part.marks = all->marks + column / NF_RUN;
    part.coarse = all->coarse;
    part.errors = all->errors + column;
    part.norms = all->norms + column;
    part.worst_error = group->worst_error;
    part.worst_norm = group->worst_norm;
    return part;
}

typedef struct opening {
    const nf_assign_job *job;
    const nf_elkan_bounds *bounds;
    bool stale; /* even the panels of centres that have not moved */
} opening;

/* 0 for a problem that goes without bounds. */
static int64_t bounded_centres(const opening *o, int64_t problem) {
    int64_t count = o->job->centre_starts[problem + 1] - o->job->centre_starts[problem];
    return count <= o->bounds->columns ? count : 0;
}

/* ---- Grouping ---- */

enum { SPLIT_ROUNDS = 3 };

typedef struct splitter {
    const nf_points *centres;
    const nf_dense_kernels *kernels;
    int64_t group_size;
    float *sums;    /* [width] */
    int16_t *codes; /* [width] in whole runs: the sums, rounded */
} splitter;

/* Points `codes` from the mean of the first `half` centres to that of the others. */
static void aim(const splitter *s, const nf_neighbor *keys, int64_t half, int64_t count) {
    int64_t padded = nf_round_up(s->centres->rows.width, NF_RUN);
    float *restrict sums = s->sums;
    memset(sums, 0, (size_t)padded * sizeof *sums);
    for (int64_t i = 0; i < count; i++) {
        const nf_coded *centre = nf_coded_row(s->centres, nf_neighbor_id(keys[i]));
        float weight = centre->step / (float)(i < half ? -half : count - half);
        for (int64_t j = 0; j < padded; j++)
            sums[j] += weight * (float)centre->codes[j];
    }
    double square = s->kernels->square(sums, NF_FLOAT32, padded, sums);
    double factor = square > 0 ? (INT16_MAX - 1) / sqrt(square) : 0;
    for (int64_t j = 0; j < padded; j++)
        s->codes[j] = (int16_t)(sums[j] * factor);
}

/* Orders the keys' centres into groups by bisection, each time with a few rounds of balanced 2-means. */
static void split(const splitter *s, nf_neighbor *keys, int64_t count) { // NOLINT(misc-no-recursion)
    int64_t half = nf_div_up(count, s->group_size) / 2 * s->group_size;
    if (half == 0) return;
    for (int round = 0; round < SPLIT_ROUNDS; round++) {
        aim(s, keys, round ? half : 1, count);
        for (int64_t i = 0; i < count; i++) {
            int32_t id = nf_neighbor_id(keys[i]);
            const nf_coded *centre = nf_coded_row(s->centres, id);
            int32_t product = s->kernels->dot(centre->codes, s->codes, s->centres->rows.width);
            keys[i] = nf_neighbor_at((float)product * centre->step, id);
        }
        nf_sort_neighbors(keys, count);
    }
    split(s, keys, half);
    split(s, keys + half, count - half);
}

static nf_neighbor *make_splitter(const opening *o, splitter *s, nf_scratch *scratch) {
    nf_neighbor *keys;
    *s = (splitter){o->job->centres, o->bounds->panels.kernels, o->bounds->group_size, NULL, NULL};
    NF_CARVE(scratch, s->sums, nf_round_up(s->centres->rows.width, NF_RUN));
    NF_CARVE(scratch, s->codes, nf_round_up(s->centres->rows.width, NF_RUN));
    return NF_CARVE(scratch, keys, o->bounds->columns);
}

static void group_task(void *argument, int64_t problem, nf_scratch scratch) {
    const opening *o = argument;
    const nf_elkan_bounds *bounds = o->bounds;
    int64_t count = bounded_centres(o, problem);
    splitter s;
    nf_neighbor *keys = make_splitter(o, &s, &scratch);
    for (int64_t c = 0; c < count; c++)
        keys[c] = nf_neighbor_at(0, (int32_t)(o->job->centre_starts[problem] + c));
    split(&s, keys, count);
    for (int64_t c = 0; c < count; c++) {
        int32_t id = bounds->panels.ids[problem * bounds->columns + c] = nf_neighbor_id(keys[c]);
        bounds->centres[id].group = (int32_t)(c / bounds->group_size);
    }
}

static nf_status group_centres(nf_device *device, opening *o) {
    int64_t mark = nf_mark(device);
    nf_scratch size = {0};
    nf_workers workers;
    make_splitter(o, &(splitter){0}, &size);
    NF_TRY(nf_make_workers(device, size.used, &workers));
    NF_TRY(nf_run_workers(&workers, o->job->problems, group_task, o));
    nf_release(device, mark);
    return NF_OK;
}

/* ---- Aging ---- */

/* Rounded up. What a squared norm holds beyond its codes is the own axis of a zero row under cosine. */
static double move_length(const nf_dense_kernels *kernels, const nf_coded *from, const nf_coded *to,
                          int64_t width) {
    double a = nf_precise_product(kernels, from, from, width), b = nf_precise_product(kernels, to, to, width);
    double axes = fabs((from->square - a) - (to->square - b));
    return sqrt((a + b) * (1 + 0x1p-40) - 2 * nf_precise_product(kernels, from, to, width) + axes) *
           (1 + 0x1p-20);
}

static float drift_after(float drift, double move) {
    return nextafterf((float)(drift + move), INFINITY);
}

/* Returns how far the centre has moved since the last call, or -1 if it is the same. */
static double follow(const opening *o, int32_t id) {
    int64_t width = o->bounds->panels.width;
    nf_coded *previous = (nf_coded *)(o->bounds->previous + id * nf_coded_bytes(width));
    const nf_coded *now = nf_coded_row(o->job->centres, id);
    size_t bytes = (size_t)nf_round_up(width, NF_RUN) * sizeof *now->codes;
    if (previous->step == now->step && previous->square == now->square &&
        memcmp(previous->codes, now->codes, bytes) == 0)
        return -1;
    double move = move_length(o->bounds->panels.kernels, previous, now, width);
    memcpy(previous, now, sizeof *now + bytes);
    o->bounds->centres[id].drift = drift_after(o->bounds->centres[id].drift, move);
    return move;
}

static void age_task(void *argument, int64_t task, int worker) {
    (void)worker;
    const opening *o = argument;
    const nf_elkan_bounds *bounds = o->bounds;
    int64_t problem = task / bounds->group_count, first = task % bounds->group_count * bounds->group_size;
    int64_t count = nf_min(bounded_centres(o, problem) - first, bounds->group_size);
    if (count <= 0) return;
    nf_elkan_group *group = &bounds->groups[task];
    nf_panels panels = nf_elkan_panels(bounds, &bounds->panels, problem, first, count);
    double longest = -1;
    for (int64_t c = 0; c < count; c++)
        longest = fmax(longest, follow(o, panels.ids[c]));
    if (longest >= 0) group->drift = drift_after(group->drift, longest);
    if (longest < 0 && !o->stale) return;
    nf_load_panels(&panels, o->job->centres, (nf_span){panels.ids, 0, count, NULL});
    group->worst_error = panels.worst_error;
    group->worst_norm = panels.worst_norm;
}

nf_status nf_open_elkan_bounds(nf_device *device, const nf_assign_job *job, bool coarse,
                               nf_elkan_bounds *bounds) {
    *bounds = (nf_elkan_bounds){0};
    if (!job->elkan_bounds || device->call->internal.direct) return NF_OK;
    *bounds = lay_out(device, &(nf_scratch){job->elkan_bounds, 0}, job->rows->rows.count,
                      job->centres->rows.count, job->problems, job->rows->rows.width);
    nf_elkan_header *header = bounds->header;
    const nf_dense_kernels *kernels = bounds->panels.kernels = nf_cpu_isa(device)->dense;
    bounds->group_size = nf_round_up(nf_div_up(bounds->columns, bounds->group_count), kernels->panel_columns);
    bounds->panels.coarse = coarse && nf_estimates_pay(header->refined, header->estimated, NF_RUN);

    opening o = {job, bounds, !header->grouped || header->coarse != bounds->panels.coarse};
    if (!header->grouped) NF_TRY(group_centres(device, &o));
    NF_TRY(nf_parallel(device, job->problems * bounds->group_count, age_task, &o));
    header->grouped = true;
    header->coarse = bounds->panels.coarse;
    if (header->coarse) header->estimated = header->refined = 0;
    return NF_OK;
}
