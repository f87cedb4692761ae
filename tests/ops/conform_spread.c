/* spread: each of a row's cells is the best that was left, at the right excess, whatever the memory or the
 * margin. */
#include "ops/samples.h"

#include "ops/spread.h"

#include <stdlib.h>

typedef struct spread {
    samples data;
    nf_neighbor *cells, *within_margin;
} spread;

static const float MARGIN = 0.1f;

static double square_between(const spread *s, const sample *set, int64_t i, int64_t centre) {
    int64_t width = s->data.spec.width;
    const double *x = set->compared + i * width, *y = s->data.others->compared + centre * width;
    double sum = 0;
    for (int64_t j = 0; j < width; j++)
        sum += (x[j] - y[j]) * (x[j] - y[j]);
    return sum;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

enum { MOST_CENTRES = 700 };

/* Rounding moves a squared distance by less than this share. */
static const double ERROR = 2e-3;

static void check_row(const void *argument, int64_t row) {
    const spread *s = argument;
    int64_t k = s->data.spec.k, centres = s->data.spec.others, choices = nf_min(NF_SPREAD_CHOICES, centres);
    const nf_neighbor *cells = s->cells + row * k;
    double squares[MOST_CENTRES], sorted[MOST_CENTRES], apart[MOST_CENTRES] = {0}, distance = 1;
    bool taken[MOST_CENTRES] = {false};
    for (int64_t c = 0; c < centres; c++)
        sorted[c] = squares[c] = square_between(s, s->data.rows, row, c);
    qsort(sorted, (size_t)centres, sizeof *sorted, ascending);
    for (int64_t n = 0; n < k; n++) {
        int32_t id = nf_neighbor_id(cells[n]);
        double reach = sorted[n ? nf_max(choices - 1, n) : 0], weight = n < choices ? NF_SPREAD_WEIGHT : 0;
        bool right = id >= 0 && id < centres && !taken[id] && squares[id] <= reach * (1 + ERROR);
        double v = right ? squares[id] - weight * apart[id] : NAN;
        for (int64_t c = 0; c < centres; c++)
            right &= taken[c] || squares[c] >= reach * (1 - ERROR) ||
                     squares[c] - weight * apart[c] >= v - ERROR * reach;
        if (n) distance = fmax(distance, (1 + v / sorted[0]) / 2 + NF_SPREAD_STEP * (double)(n - 1));
        if (!right || fabs(nf_neighbor_distance(cells[n]) - distance) > ERROR * reach / sorted[0]) {
            fail("row %lld has cell %d at %.9g in place %lld, not at %.9g", (long long)row, id,
                 nf_neighbor_distance(cells[n]), (long long)n, distance);
            return;
        }
        taken[id] = true;
        for (int64_t c = 0; c < centres; c++)
            apart[c] = fmin(n ? apart[c] : INFINITY, square_between(s, s->data.others, id, c));
    }
    for (int64_t n = 0, last = 0; n < k; n++) {
        EXPECT(s->within_margin[row * k + n] == cells[last], "a margin changes place %lld of row %lld",
               (long long)n, (long long)row);
        last += nf_neighbor_distance(cells[last]) - 1 <= MARGIN;
    }
}

static nf_status check_spread(trial *t, const void *argument) {
    const spec *s = argument;
    spread found;
    NF_TRY(make_samples(t, s, true, &found.data));
    nf_spread_job job = {&found.data.rows->points, &found.data.others->points, s->k, .margin = INFINITY};
    POISONED(t, job.cells, s->rows * s->k);
    OPERATE(t, 0, spread, &job);
    TO_HOST(t, found.cells, job.cells, s->rows * s->k);
    job.margin = MARGIN;
    OPERATE(t, s->spare, spread, &job);
    TO_HOST(t, found.within_margin, job.cells, s->rows * s->k);
    return for_rows(t, s->rows, check_row, &found);
}

void conform_spread(void) {
    static const spec cases[] = {
        {.rows = 5, .others = 1, .width = 3, .k = 1},
        {.rows = 200, .others = 9, .width = 17, .k = 9, .type = NF_FLOAT16},
        {.rows = 300, .others = 100, .width = 40, .k = 24, .metric = NF_COSINE, .layout = PICKED},
        {.rows = 100, .others = MOST_CENTRES, .width = 130, .k = 6},
        /* Codes cannot tell which centre in a blob is the nearest. */
        {.rows = 300, .others = 200, .width = 20, .k = 1, .kind = FAR_BLOBS},
        /* The table of distances between centres pays, but fits only the first time. */
        {.rows = 2600, .others = 400, .width = 8, .k = 4, .spare = 1 << 20},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        run_spec("spread", check_spread, cases[i]);
}
