/* An epoch of UMAP's layout, against the forces and Adam's step in float64. */
#include "ops/layout.h"
#include "ops/samples.h"

#include <stdio.h>

typedef struct layout_case {
    int64_t rows, components;
    int draws;
    int64_t hub; /* the length of row 1, whose edges all pull one way */
} layout_case;

enum { BLOCK = NF_LAYOUT_BLOCK, EPOCH = 77, MAX_COMPONENTS = 40 };
static const double A = 1.577, B = 0.895, GAMMA = 1.5;

static int64_t moment_count(const nf_layout_job *job) {
    return 2 * nf_round_up(job->rows, BLOCK) * job->components;
}

/* The second block has no edges. Rates are multiples of 1/64, which a tag holds exactly. */
static nf_status draw_edges(trial *t, const layout_case *c, nf_layout_job *job, float **rates) {
    int64_t *offsets;
    int32_t *columns;
    uint32_t *tags;
    ON_HOST(t, offsets, c->rows + 1);
    offsets[0] = 5;
    for (int64_t row = 0; row < c->rows; row++)
        offsets[row + 1] = offsets[row] + (row == 1 ? c->hub : row / BLOCK == 1 ? 0 : draw_below(t, 45));
    ON_HOST(t, columns, offsets[c->rows]);
    ON_HOST(t, tags, offsets[c->rows]);
    ON_HOST(t, *rates, offsets[c->rows]);
    for (int64_t row = 0; row < c->rows; row++)
        for (int64_t e = offsets[row]; e < offsets[row + 1]; e++) {
            columns[e] = row == 1 ? 0 : (int32_t)draw_below(t, c->rows);
            (*rates)[e] = row == 1 ? 1 : (float)draw_below(t, 65) / 64;
            tags[e] = nf_edge_tag((*rates)[e], row);
        }
    job->offsets = offsets;
    job->columns = columns;
    job->tags = tags;
    return NF_OK;
}

/* Rows lie at scales from 0.01, where forces are clipped, to 10, and every tenth is at the origin. */
static nf_status draw_state(trial *t, nf_layout_job *job) {
    float *from, *masses;
    ON_HOST(t, from, job->rows * job->components);
    ON_HOST(t, masses, job->rows);
    ON_HOST(t, job->moments, moment_count(job));
    for (int64_t row = 0; row < job->rows; row++) {
        double scale = row % 10 == 0 ? 0 : row == 1 ? 0.5 : pow(10, 3 * draw_uniform(t) - 2);
        for (int64_t c = 0; c < job->components; c++)
            from[row * job->components + c] = (float)(scale * (row == 1 ? 1 : draw_normal(t)));
        masses[row] = (float)(2 * draw_uniform(t));
    }
    for (int64_t i = 0; i < moment_count(job); i++)
        job->moments[i] = (float)(i / BLOCK % 2 ? 0.5 + draw_uniform(t) : draw_normal(t));
    job->from = from;
    job->masses = masses;
    job->further = job->draws % 2 ? from : NULL; /* any values will do */
    return NF_OK;
}

typedef struct net_force {
    double sums[MAX_COMPONENTS], sizes[MAX_COMPONENTS];
} net_force;

static void add_force(const nf_layout_job *job, int64_t row, int64_t other, bool attracts, net_force *net) {
    const float *x = job->from + row * job->components, *y = job->from + other * job->components;
    double z = 0;
    for (int64_t c = 0; c < job->components; c++)
        z += pow((double)x[c] - y[c], 2);
    if (z == 0) return;
    double factor =
        (attracts ? -2 * A * B * pow(z, B - 1) : 2 * GAMMA * B / (0.001 + z)) / (1 + A * pow(z, B));
    for (int64_t c = 0; c < job->components; c++) {
        double force = (attracts ? 1 : job->masses[row]) * fmin(fmax(factor * ((double)x[c] - y[c]), -4), 4);
        net->sums[c] += force;
        net->sizes[c] += fabs(force) + 0.05 * attracts; /* a GPU rounds each attraction to 2^-16 */
    }
}

static void judge_row(const nf_layout_job *job, const float *rates, int64_t row, const float *to,
                      const float *moments) {
    net_force net = {{0}, {0}};
    for (int64_t e = job->offsets[row]; e < job->offsets[row + 1]; e++)
        if (floorf(EPOCH * rates[e]) > floorf((EPOCH - 1) * rates[e]))
            add_force(job, row, job->columns[e], true, &net);
    for (int64_t c = 0; job->further && c < job->components; c++) {
        net.sums[c] += job->further[row * job->components + c];
        net.sizes[c] += fabsf(job->further[row * job->components + c]);
    }
    for (int draw = 0; draw < job->draws; draw++)
        add_force(job, row, nf_pool_row(job, row - row % BLOCK + (row + draw) % BLOCK), false, &net);
    for (int64_t c = 0; c < job->components; c++) {
        int64_t at = (row / BLOCK * job->components + c) * 2 * BLOCK + row % BLOCK;
        double force = 2.0 * moments[at] - job->moments[at];
        EXPECT(fabs(force - net.sums[c]) <= 5e-4 * net.sizes[c] + 2e-6, "row %lld has force %.7g, not %.7g",
               (long long)row, force, net.sums[c]);
        double square = 0.9 * job->moments[at + BLOCK] + 0.1 * force * force;
        EXPECT(fabs(moments[at + BLOCK] - square) <= 1e-5 * square, "row %lld has mean square %.7g, not %.7g",
               (long long)row, moments[at + BLOCK], square);
        int64_t place = row * job->components + c;
        double position = job->from[place] + (double)job->step * moments[at] / sqrt(square);
        EXPECT(fabs(to[place] - position) <= 2e-5, "row %lld moved to %.7g, not %.7g", (long long)row,
               to[place], position);
    }
}

/* Runs the job again in two ranges of rows with far offsets, which must give the same bits. */
static nf_status move_in_ranges(trial *t, nf_layout_job job, const float *moments, const float *expected) {
    int64_t cut = job.rows / 2 / BLOCK * BLOCK, count = job.rows * job.components;
    float *found;
    TO_DEVICE(t, job.moments, moments, moment_count(&job));
    POISONED(t, job.to, count);
    job.rows = cut;
    OPERATE(t, 0, layout_epoch, &job);
    job.first = cut;
    job.rows = job.all_rows - cut;
    job.offsets += cut;
    job.masses += cut;
    if (job.further) job.further += cut * job.components;
    job.moments += 2 * cut * job.components;
    OPERATE(t, 0, layout_epoch, &job);
    TO_HOST(t, found, job.to, count);
    EXPECT(memcmp(found, expected, (size_t)count * sizeof *found) == 0, "ranges of rows give other bits");
    return NF_OK;
}

static nf_status check_epoch(trial *t, const void *argument) {
    const layout_case *c = argument;
    nf_layout_job host = {.rows = c->rows,
                          .all_rows = c->rows,
                          .components = c->components,
                          .forces = {(float)log2(A), (float)B, (float)(2 * B * GAMMA)},
                          .epoch = EPOCH,
                          .seed = t->seed,
                          .draws = c->draws,
                          .step = 0.7f};
    float *rates, *to, *moments;
    NF_TRY(draw_edges(t, c, &host, &rates));
    NF_TRY(draw_state(t, &host));

    nf_layout_job job = host;
    int64_t count = c->rows * c->components;
    TO_DEVICE(t, job.from, host.from, count);
    TO_DEVICE(t, job.offsets, host.offsets, c->rows + 1);
    TO_DEVICE(t, job.columns, host.columns, host.offsets[c->rows]);
    TO_DEVICE(t, job.tags, host.tags, host.offsets[c->rows]);
    TO_DEVICE(t, job.masses, host.masses, c->rows);
    TO_DEVICE(t, job.moments, host.moments, moment_count(&host));
    if (host.further) job.further = job.from;
    POISONED(t, job.to, count);
    OPERATE(t, 0, layout_epoch, &job);
    TO_HOST(t, to, job.to, count);
    TO_HOST(t, moments, job.moments, moment_count(&host));
    for (int64_t row = 0; row < c->rows; row++)
        judge_row(&host, rates, row, to, moments);
    NF_TRY(raised_offsets(t, host.offsets, c->rows, &job.offsets));
    job.columns = LOWERED(job.columns);
    job.tags = LOWERED(job.tags);
    return move_in_ranges(t, job, host.moments, to);
}

void conform_umap_layout(void) {
    static const layout_case cases[] = {
        {1, 2, 5, 0},      {2, 2, 32, 1},     {127, 2, 32, 9},     {128, 2, 128, 9},
        {129, 2, 0, 9},    {3000, 2, 32, 70}, {700, 2, 31, 50000}, {400, 1, 32, 9},
        {400, 3, 7, 5000}, {400, 4, 32, 9},   {400, 5, 32, 9},     {400, 8, 32, 9},
        {400, 10, 32, 9},  {400, 16, 9, 9},   {400, 17, 9, 5000},  {300, 40, 9, 9},
    };
    for (const layout_case *c = cases; c < cases + COUNT(cases); c++) {
        char name[100];
        (void)snprintf(name, sizeof name, "layout rows=%lld components=%lld draws=%d hub=%lld",
                       (long long)c->rows, (long long)c->components, c->draws, (long long)c->hub);
        run_trial(name, check_epoch, c);
    }
}
