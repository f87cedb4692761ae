/* Spreading rows' cells out, among their nearest. The distances between centres come from a table, where that
 * pays and fits. */
#include "ops/spread.h"

#include "cpu/heuristics.h"
#include "cpu/ops/packed.h"

enum { TASK_ROWS = 512 };

typedef struct spreader {
    const nf_spread_job *job;
    const nf_dense_kernels *kernels;
    nf_nearest_job nearest;
    float *table; /* [centres][centres] of `square_between`, or NULL */
} spreader;

static float square_between(const spreader *s, int64_t first, int64_t second) {
    const nf_points *centres = s->job->centres;
    const nf_coded *a = nf_coded_row(centres, first), *b = nf_coded_row(centres, second);
    return nf_larger(0, a->square + b->square - 2 * nf_coded_product(s->kernels, a, b, centres->rows.width));
}

static void table_task(void *argument, int64_t i, int worker) {
    (void)worker;
    const spreader *s = argument;
    int64_t count = s->job->centres->rows.count;
    for (int64_t j = 0; j <= i; j++)
        s->table[i * count + j] = s->table[j * count + i] = square_between(s, i, j);
}

/* The cells that a row has yet to choose among, nearest first. */
typedef struct choices {
    int64_t count;
    int32_t ids[NF_SPREAD_CHOICES];
    float squares[NF_SPREAD_CHOICES]; /* of the distance to the row; infinite once chosen */
    float apart[NF_SPREAD_CHOICES];   /* and to the nearest that has been chosen */
} choices;

/* Given the last choice, makes the next, and gives its v. A tie goes to the nearer. */
static int32_t choose(const spreader *s, choices *left, int32_t last, float *v) {
    const float *known = s->table ? s->table + last * s->job->centres->rows.count : NULL;
    nf_neighbor best = NF_NO_NEIGHBOR;
    for (int32_t i = 0; i < left->count; i++) {
        float square = known ? known[left->ids[i]] : square_between(s, last, left->ids[i]);
        left->apart[i] = nf_smaller(left->apart[i], square);
    }
    for (int32_t i = 0; i < left->count; i++) {
        nf_neighbor own = nf_neighbor_at(left->squares[i] - NF_SPREAD_WEIGHT * left->apart[i], i);
        best = own < best ? own : best;
    }
    left->squares[nf_neighbor_id(best)] = INFINITY;
    *v = nf_neighbor_distance(best);
    return left->ids[nf_neighbor_id(best)];
}

static void spread_row(const spreader *s, const nf_neighbor *nearest, nf_neighbor *cells) {
    const nf_spread_job *job = s->job;
    nf_metric metric = job->centres->scaling.metric;
    double scale = nf_packed_scale(&job->centres->scaling);
    choices left = {.count = nf_min(s->nearest.k, NF_SPREAD_CHOICES) - 1};
    for (int64_t i = 0; i < left.count; i++) {
        left.ids[i] = nf_neighbor_id(nearest[1 + i]);
        left.squares[i] = nf_square_to(metric, scale, nearest[1 + i]);
        left.apart[i] = INFINITY;
    }
    float first = nf_square_to(metric, scale, nearest[0]), distance = 1, v;
    int32_t id = nf_neighbor_id(nearest[0]);
    for (int64_t n = 0; n < job->k; n++) {
        cells[n] = nf_neighbor_at(distance, id);
        if (n + 1 == job->k || distance - 1 > job->margin) continue;
        if (n < left.count) {
            id = choose(s, &left, id, &v);
        } else {
            id = nf_neighbor_id(nearest[1 + n]);
            v = nf_square_to(metric, scale, nearest[1 + n]);
        }
        distance = nf_spread_distance(distance, v, first, n);
    }
}

static void spread_task(void *argument, int64_t task, int worker) {
    (void)worker;
    const spreader *s = argument;
    for (int64_t i = task * TASK_ROWS; i < nf_min((task + 1) * TASK_ROWS, s->job->rows->rows.count); i++)
        spread_row(s, s->nearest.lists + i * s->nearest.k, s->job->cells + i * s->job->k);
}

nf_status nf_cpu_spread(nf_device *device, const nf_spread_job *job) {
    int64_t mark = nf_mark(device), rows = job->rows->rows.count, centres = job->centres->rows.count;
    spreader s = {job, nf_cpu_isa(device)->dense,
                  .nearest = {job->rows, job->centres, nf_clamp(NF_SPREAD_CHOICES, job->k, centres),
                              .share = job->share, .rounded = true}};
    NF_NEW(device, s.nearest.lists, rows * s.nearest.k);
    NF_TRY(nf_cpu_nearest(device, &s.nearest));
    if (nf_centre_table_pays(device, rows, centres)) {
        NF_NEW(device, s.table, centres * centres);
        NF_TRY(nf_parallel(device, centres, table_task, &s));
    }
    NF_TRY(nf_parallel(device, nf_div_up(rows, TASK_ROWS), spread_task, &s));
    nf_release(device, mark);
    return NF_OK;
}
