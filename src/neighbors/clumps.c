/* Finding clumps in a sample. */
#include "neighbors/clumps.h"

#include "ops/steps/basic.h"

enum { SAMPLE = NF_CLUMP_SAMPLE };

/* The bound on a squared distance is about 2^-15 of a row's squared length. */
static const double CLOSE = 0x1p-7;

/* Searching clump by clump scores each pair twice, which this share of close pairs repays. */
static const double LEAST_CLOSE_SHARE = 1.0 / 32;

static double coordinate(const nf_points *points, int64_t row, int64_t column) {
    double factor = nf_normalises(points->scaling.metric) ? points->inverse_norms[row] : 1;
    return factor * nf_value(nf_row(&points->rows, row), points->rows.type, column);
}

/* The distance within which others are close to the row. */
static double close_radius(const nf_points *points, int64_t row) {
    const nf_scaling *scaling = &points->scaling;
    double square = 0;
    for (int64_t j = 0; j < points->rows.width; j++)
        square += pow((coordinate(points, row, j) - scaling->origin[j]) * scaling->scale, 2);
    return CLOSE * sqrt(square) / scaling->scale;
}

/* Gives the seeds' places in the sample. Each close pair is counted from both ends. */
static void choose_seeds(const nf_points *sample, const double *distances, nf_clumps *clumps) {
    bool covered[SAMPLE] = {0}, has_loner = false;
    int64_t close_pairs = 0;
    for (int32_t i = 0; i < SAMPLE; i++) {
        double radius = close_radius(sample, i);
        bool fresh = !covered[i], alone = true;
        for (int32_t j = 0; j < SAMPLE; j++) {
            if (j == i ||
                !(nf_length_of_distance(sample->scaling.metric, distances[i * SAMPLE + j]) < radius))
                continue;
            covered[j] = true;
            alone = false;
            close_pairs++;
        }
        if (fresh && !(alone && has_loner)) clumps->seeds[clumps->count++] = i;
        has_loner |= fresh && alone;
        clumps->share += alone ? 0 : 1.0 / SAMPLE;
    }
    if ((double)close_pairs < LEAST_CLOSE_SHARE * SAMPLE * (SAMPLE - 1)) *clumps = (nf_clumps){0};
}

nf_status nf_find_clumps(nf_call *call, const nf_source *rows, const nf_scaling *scaling, nf_clumps *clumps) {
    nf_device *device = call->device, *host = call->host;
    int64_t mark = nf_mark(device), width = rows->rows.width;
    int32_t picks[SAMPLE];
    double distances[SAMPLE * SAMPLE];
    nf_source picked;
    nf_points sample;
    *clumps = (nf_clumps){0};
    if (device->number != NF_HOST || nf_is_product(scaling->metric)) return NF_OK;
    NF_EACH(host, draw_distinct, SAMPLE, .picks = picks, .draws = SAMPLE, .population = rows->rows.count);
    NF_TRY(nf_pick_held(call, rows, host, picks, SAMPLE, &picked));
    NF_TRY(nf_fetch(call, &picked));
    NF_TRY(nf_measure(call, &picked.rows, scaling, &sample));
    NF_DO(device, distances, (&(nf_distances_job){&sample, &sample, NULL, SAMPLE, NF_FLOAT64, distances}));
    choose_seeds(&sample, distances, clumps);
    if (clumps->count) NF_NEW(host, clumps->origins, clumps->count * width);
    for (int64_t c = 0; c < clumps->count; c++) {
        for (int64_t j = 0; j < width; j++)
            clumps->origins[c * width + j] = coordinate(&sample, clumps->seeds[c], j);
        clumps->seeds[c] = picks[clumps->seeds[c]];
    }
    nf_release(device, mark);
    return NF_OK;
}
