/* The bounding box of a set of rows, and the scaling in which they are rounded. */
#include "ops/points.h"

#include <float.h>

#include "ops/steps/basic.h"

/* ---- The bounding box ---- */

typedef struct statistics_pass {
    nf_device *device;
    nf_statistics_job job; /* `first` is that of the rows being streamed */
} statistics_pass;

static nf_status statistics_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const statistics_pass *self = argument;
    nf_statistics_job job = self->job;
    job.rows = *chunk;
    job.first += first;
    if (job.hashes) job.hashes += job.first;
    return self->device->table->statistics(self->device, &job);
}

/* Moved to a grid of 1/32 to 1/64 of the spread, a middle leaves whole numbers whole, and so rounded
 * exactly. */
static double on_coarse_grid(double middle, double spread) {
    if (!(spread > 0 && isfinite(spread))) return middle;
    double grid = ldexp(1, ilogb(spread) - 5);
    return grid > 0 ? rint(middle / grid) * grid : middle;
}

nf_status nf_scan_extremes(nf_call *call, const nf_source *source, const nf_source *part, int64_t first,
                           uint64_t *hashes, nf_extremes *extremes, nf_bounding_box *box) {
    nf_device *device = call->device;
    int64_t width = source->rows.width, words = NF_BOX_ARRAYS * width + 1;
    double *values;
    NF_NEW(call->host, values, words);
    *box = nf_box_over(values, width);

    /* One buffer, laid out like `values` but for the bad row after `high`, makes one copy each way. */
    int64_t host_mark = nf_mark(call->host), mark = nf_mark(device), *keys, *found;
    NF_NEW(call->host, keys, words);
    NF_NEW(device, found, words);
    for (int64_t i = 0; i < words; i++)
        keys[i] = i / width == 1 ? INT64_MIN : INT64_MAX;
    NF_COPY(device, found, keys, words);
    statistics_pass self = {
        device, {.first = first, .low = found, .high = found + width, .bad_row = found + 2 * width}};
    self.job.hashes = hashes;
    /* Extremes may be cut anywhere, and a whole block of very wide rows might not fit. */
    int64_t granule = nf_clamp((1 << 18) / width, 1, NF_BLOCK_ROWS);
    NF_TRY(nf_stream_in_multiples(call, part, granule, 0, statistics_chunk, &self));
    double *bulk = source->home == device ? (double *)(found + 2 * width + 1) : box->middle;
    NF_EACH(source->home, column_bulk, width, .middle = bulk, .spread = bulk + width,
            .grain = bulk + 2 * width, .rows = source->rows);
    NF_COPY(device, keys, found, words);
    if (source->home == device) memcpy(box->middle, keys + 2 * width + 1, 3 * (size_t)width * sizeof *keys);
    *extremes = (nf_extremes){keys, mark, host_mark};
    return NF_OK;
}

nf_status nf_check_extremes(nf_call *call, const nf_source *source, const nf_extremes *extremes) {
    int64_t bad_row = extremes->keys[2 * source->rows.width];
    NF_REQUIRE(call, bad_row == INT64_MAX, "row %lld of %s holds NaN or infinity", (long long)bad_row,
               source->name);
    return NF_OK;
}

void nf_finish_box(nf_call *call, const nf_extremes *extremes, nf_bounding_box *box) {
    for (int64_t j = 0; j < box->width; j++) {
        box->low[j] = nf_key_double(extremes->keys[j]);
        box->high[j] = nf_key_double(extremes->keys[box->width + j]);
        box->middle[j] = on_coarse_grid(box->middle[j], box->spread[j]);
    }
    nf_release(call->device, extremes->mark);
    nf_release(call->host, extremes->host_mark);
}

nf_status nf_gather_statistics(nf_call *call, const nf_source *source, uint64_t *hashes,
                               nf_bounding_box *box) {
    nf_extremes extremes;
    NF_TRY(nf_scan_extremes(call, source, source, 0, hashes, &extremes, box));
    NF_TRY(nf_check_extremes(call, source, &extremes));
    nf_finish_box(call, &extremes, box);
    return NF_OK;
}

nf_status nf_hash_rows(nf_call *call, const nf_source *source, const uint64_t **hashes) {
    nf_bounding_box box;
    uint64_t *room;
    NF_NEW(call->device, room, source->rows.count);
    *hashes = room;
    return nf_gather_statistics(call, source, room, &box);
}

void nf_box_cover(nf_bounding_box *box, const nf_bounding_box *other) {
    for (int64_t j = 0; j < box->width; j++) {
        box->low[j] = fmin(box->low[j], other->low[j]);
        box->high[j] = fmax(box->high[j], other->high[j]);
    }
}

/* ---- The scaling ---- */

static double magnitude(const nf_bounding_box *box, int64_t column) {
    return fmax(fabs(box->low[column]), fabs(box->high[column]));
}

typedef struct magnitudes {
    double largest;  /* of any column */
    double farthest; /* of any distance */
} magnitudes;

static magnitudes magnitudes_of(const nf_bounding_box *box, nf_metric metric) {
    double largest = 0, squares = 0;
    for (int64_t j = 0; j < box->width; j++) {
        double size = nf_is_shift_invariant(metric) ? box->high[j] - box->low[j] : magnitude(box, j);
        largest = size > largest ? size : largest;
        squares += size * size;
    }
    return (magnitudes){largest, nf_is_shift_invariant(metric) ? sqrt(squares) : squares};
}

/* Cosine only has to square the values in float64. The others must return float32, with digits to spare. */
bool nf_is_too_small(const nf_bounding_box *box, nf_metric metric) {
    magnitudes found = magnitudes_of(box, metric);
    return found.largest > 0 && found.farthest < (nf_normalises(metric) ? 1e-250 : 1e-30);
}

bool nf_is_in_range(const nf_bounding_box *box, nf_metric metric) {
    double most = nf_normalises(metric) ? 1e300 : FLT_MAX;
    return magnitudes_of(box, metric).farthest <= most && !nf_is_too_small(box, metric);
}

static nf_status check_magnitudes(nf_call *call, const nf_bounding_box *box, nf_metric metric) {
    magnitudes found = magnitudes_of(box, metric);
    NF_REQUIRE(call, nf_is_in_range(box, metric),
               "the values %s %.3g, too %s for their distances to be computed: rescale them",
               nf_is_shift_invariant(metric) ? "span" : "reach", found.largest,
               found.largest > 1 ? "much" : "little");
    return NF_OK;
}

/* From a greatest distance d, a column spans at most 4 d, so `farthest` is from d to 4 d sqrt(width). From a
 * greatest norm n, it is from n^2 to n^2 width. */
bool nf_is_safe_magnitude(double magnitude) {
    _Static_assert(NF_MAX_WIDTH < 100000000, "1e30 times the width is a float32");
    return magnitude >= 1e-14 && magnitude <= 1e15;
}

/* Roughly the length of a typical row: a normal sample's bulk spans about 3.3 deviations. */
static double typical_length(const nf_bounding_box *box) {
    double squares = 0;
    for (int64_t j = 0; j < box->width; j++)
        squares += pow(box->middle[j], 2) + pow(box->spread[j] / 3.3, 2);
    return sqrt(squares);
}

nf_status nf_choose_scaling(nf_call *call, const nf_bounding_box *box, nf_metric metric,
                            nf_scaling *scaling) {
    NF_TRY(nf_check_metric(call, metric, true));
    NF_TRY(check_magnitudes(call, box, metric));
    double *origin, *on_device, reach = 0;
    NF_NEW(call->host, origin, box->width);
    NF_NEW(call->device, on_device, box->width);
    double length = nf_normalises(metric) ? typical_length(box) : 1;
    for (int64_t j = 0; j < box->width; j++) {
        origin[j] = nf_is_product(metric) || length == 0 ? 0 : box->middle[j] / length;
        reach = fmax(reach, nf_is_shift_invariant(metric) ? nf_box_reach(box, j)
                            : nf_is_product(metric)       ? magnitude(box, j)
                                                          : 1 + fabs(origin[j]));
    }
    NF_COPY(call->device, on_device, origin, box->width);
    *scaling = (nf_scaling){metric, on_device, reach > 0 ? ldexp(1, -ilogb(reach) - 1) : 1};
    return NF_OK;
}
