/* Manhattan, Hamming and Jaccard distances, against sums in the order that the contract gives. */
#include "ops/differences.h"
#include "ops/samples.h"

#include <stdio.h>

typedef struct difference_case {
    nf_metric metric;
    nf_type type, other_type; /* float32, float64 or uint8 */
    int64_t rows, others, width;
    int64_t listed; /* ids for each row, or 0 for all the others */
} difference_case;

/* The others are picked, in reverse. `values` are in the order in which a job sees them. */
static nf_status make_rows(trial *t, const difference_case *c, nf_type type, int64_t count, bool picked,
                           double **values, nf_rows *rows) {
    char *stored;
    int32_t *picks;
    *rows = nf_dense_rows(NULL, type, count, c->width);
    ON_HOST(t, *values, count * c->width);
    ON_HOST(t, stored, count * rows->pitch);
    ON_HOST(t, picks, count);
    for (int64_t i = 0; i < count; i++) {
        picks[i] = (int32_t)(picked ? count - 1 - i : i);
        char *row = stored + picks[i] * rows->pitch;
        for (int64_t j = 0; j < c->width; j++) {
            bool whole = c->metric != NF_MANHATTAN || type == NF_UINT8;
            double value = !i      ? 0
                           : whole ? (double)draw_below(t, c->metric == NF_JACCARD ? 2 : 4)
                                   : draw_normal(t);
            if (type == NF_UINT8)
                ((uint8_t *)row)[j] = (uint8_t)value;
            else
                nf_store(row, type, j, value);
            (*values)[i * c->width + j] = nf_value(row, type, j);
        }
    }
    const char *on_device;
    TO_DEVICE(t, on_device, stored, count * rows->pitch);
    rows->data = on_device;
    if (picked) TO_DEVICE(t, rows->picks, picks, count);
    return NF_OK;
}

static float wanted_distance(const difference_case *c, const double *x, const double *y) {
    double sums[NF_PARTIAL_SUMS] = {0}, occupied = 0;
    for (int64_t j = 0; j < c->width; j++) {
        sums[j % NF_PARTIAL_SUMS] += c->metric == NF_MANHATTAN ? fabs(x[j] - y[j]) : x[j] != y[j];
        occupied += x[j] != 0 || y[j] != 0;
    }
    for (int step = NF_PARTIAL_SUMS / 2; step > 0; step /= 2)
        for (int j = 0; j < step; j++)
            sums[j] += sums[j + step];
    return (float)(sums[0] / (c->metric == NF_MANHATTAN ? 1
                              : c->metric == NF_HAMMING ? (double)c->width
                                                        : fmax(occupied, 1)));
}

static nf_status check_differences(trial *t, const void *argument) {
    const difference_case *c = argument;
    nf_differences_job job = {.metric = c->metric, .per_row = c->listed ? c->listed : c->others};
    int64_t pairs = c->rows * job.per_row;
    double *xs, *ys;
    int32_t *ids;
    float *found;
    NF_TRY(make_rows(t, c, c->type, c->rows, false, &xs, &job.rows));
    NF_TRY(make_rows(t, c, c->other_type, c->others, true, &ys, &job.others));
    ON_HOST(t, ids, pairs);
    for (int64_t i = 0; i < pairs; i++)
        ids[i] = (int32_t)(!c->listed ? i % job.per_row : draw_below(t, 8) ? draw_below(t, c->others) : -1);
    if (c->listed) TO_DEVICE(t, job.ids, ids, pairs);
    POISONED(t, job.distances, pairs);
    OPERATE(t, 0, differences, &job);
    TO_HOST(t, found, job.distances, pairs);
    for (int64_t i = 0; i < pairs; i++) {
        int64_t row = i / job.per_row;
        float wanted =
            ids[i] < 0 ? INFINITY : wanted_distance(c, xs + row * c->width, ys + ids[i] * c->width);
        EXPECT(found[i] == wanted, "row %lld to %d is %.9g, not %.9g", (long long)row, ids[i], found[i],
               wanted);
    }
    return NF_OK;
}

void conform_differences(void) {
    static const nf_metric metrics[] = {NF_MANHATTAN, NF_HAMMING, NF_JACCARD};
    static const difference_case cases[] = {
        {0, NF_FLOAT32, NF_FLOAT32, 1, 1, 1, 0},     {0, NF_FLOAT32, NF_FLOAT64, 35, 19, 45, 0},
        {0, NF_UINT8, NF_UINT8, 18, 2501, 32, 0},    {0, NF_FLOAT64, NF_FLOAT32, 5, 41, 9001, 0},
        {0, NF_FLOAT32, NF_UINT8, 70, 300, 131, 13}, {0, NF_FLOAT32, NF_FLOAT32, 9, 14, 67, 0},
        {0, NF_FLOAT32, NF_FLOAT32, 9, 14, 67, 5},
    };
    char name[100];
    for (int64_t i = 0; i < COUNT(metrics) * COUNT(cases); i++) {
        difference_case c = cases[i / COUNT(metrics)];
        c.metric = metrics[i % COUNT(metrics)];
        (void)snprintf(name, sizeof name, "differences metric=%d rows=%lld width=%lld", (int)c.metric,
                       (long long)c.rows, (long long)c.width);
        run_trial(name, check_differences, &c);
    }
}
