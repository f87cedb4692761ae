/* Making data that is hard to search, storing it in every type and layout, and measuring it plainly. */
#include "ops/samples.h"

#include <stdio.h>
#include <stdlib.h>

static const double BRUTE_FORCE_TERMS = 6e7, QUICK_TERMS = 1.5e7;

/* ---- Cases ---- */

static const char *const KINDS[] = {"normal",    "blobs",   "far-blobs",  "offset",    "outlier",
                                    "tiny",      "vast",    "log-normal", "zero-rows", "duplicates",
                                    "all-equal", "lattice", "shells",     "aligned",   "sorted"};
static const char *const TYPES[] = {"f32", "f16", "bf16", "u8", "i8", "f64"};
static const char *const METRICS[] = {"euclidean", "cosine", "dot"};
static const char *const LAYOUTS[] = {"dense", "ragged", "picked"};

void run_spec(const char *operation, nf_status (*check)(trial *t, const void *s), spec s) {
    double others = (double)(s.others ? s.others : s.k ? s.rows : 1);
    if (s.coarse && !on_gpu()) return;
    if (quick_run() && (double)s.rows * others * (double)nf_max(s.width, 64) > QUICK_TERMS) return;
    const struct {
        const char *name;
        int64_t value;
        bool numbered;
    } fields[] = {{"n", s.rows, true},
                  {"m", s.others, true},
                  {"d", s.width, true},
                  {"k", s.k, true},
                  {"buckets", s.buckets, true},
                  {"probes", s.probes, true},
                  {"mutual", s.mutual, false},
                  {"reach", s.reach, false},
                  {"close", s.close, false},
                  {"coarse", s.coarse, false},
                  {"problems", s.problems, true},
                  {"halted", s.halted, false},
                  {"limbs", s.limbs, true},
                  {"weights", s.weights, false},
                  {"ids", s.ids, false},
                  {"mixed", s.mixed, false},
                  {"uncentred", s.uncentred, false},
                  {"spare", s.spare, true}};
    char name[256];
    int at = snprintf(name, sizeof name, "%s/%s/%s/%s/%s/", operation, KINDS[s.kind], TYPES[s.type],
                      METRICS[s.metric], LAYOUTS[s.layout]);
    for (int64_t i = 0; i < COUNT(fields); i++)
        if (fields[i].value) /* with no precision, zero prints as nothing */
            at += snprintf(name + at, sizeof name - (size_t)at, "%s%.0lld/", fields[i].name,
                           (long long)(fields[i].numbered ? fields[i].value : 0));
    run_trial(name, check, &s);
}

void sweep_data(const char *operation, nf_status (*check)(trial *t, const void *s), spec base, int metrics) {
    static const int64_t widths[] = {1, 3, 17, 64, 65, 128, 200, 784, 4097};
    for (int i = 0; i < (int)COUNT(TYPES) * metrics; i++) {
        spec s = base;
        s.type = (nf_type)(i / metrics);
        s.metric = (nf_metric)(i % metrics);
        s.layout = (row_layout)(((int)s.type + (int)s.metric) % ROW_LAYOUTS);
        s.mixed = s.others && s.type != NF_FLOAT32 && i % 4 == 2;
        run_spec(operation, check, s);
    }
    for (int i = 0; i < COUNT(widths); i++) {
        spec s = base;
        s.kind = BLOBS;
        s.width = widths[i];
        s.type = i % 3 == 2 ? NF_FLOAT16 : NF_FLOAT32;
        s.metric = (nf_metric)(i % 4 == 3 ? metrics - 1 : 0);
        s.layout = (row_layout)(i % 2);
        s.rows = s.width > 1000 ? nf_min(s.rows, 70) : s.rows;
        run_spec(operation, check, s);
    }
    for (int i = FAR_BLOBS * metrics; i < DATA_KINDS * metrics; i++) {
        spec s = base;
        s.kind = (data_kind)(i / metrics);
        s.metric = (nf_metric)(i % metrics);
        run_spec(operation, check, s);
    }
    base.kind = OFFSET;
    base.uncentred = true;
    run_spec(operation, check, base);
    base.type = NF_FLOAT64;
    base.uncentred = false;
    run_spec(operation, check, base);
}

/* ---- Values ---- */

/* A fixed point in [-1, 1]^width, the same for both sets of a case. */
static double landmark(const trial *t, int64_t which, int64_t column) {
    return 2 * nf_uniform(nf_random(t->seed + 1, (uint64_t)which), (uint64_t)column) - 1;
}

static double norm_of(const double *row, int64_t width) {
    double square = 0;
    for (int64_t j = 0; j < width; j++)
        square += row[j] * row[j];
    return sqrt(square);
}

/* A row is noise * (a normal draw) + pull * (a landmark) + level. */
typedef struct recipe {
    double noise, pull, level;
    int64_t landmark;
} recipe;

static recipe choose_recipe(trial *t, const spec *s, int64_t i, bool query, const double *draws) {
    bool dot = s->metric == NF_DOT; /* products must fit float32 */
    switch (s->kind) {
    case BLOBS: return (recipe){0.5, 3, 0, draw_below(t, 12)};
    case FAR_BLOBS: return (recipe){1, 1e4, 0, draw_below(t, 4)};
    case OFFSET: return (recipe){1, 0, s->type == NF_FLOAT64 ? 1e9 : 1e4, 0};
    case TINY: return (recipe){dot ? 1e-12 : 1e-25, 0, 0, 0};
    case VAST: return (recipe){dot ? 1e15 : 1e20, 0, 0, 0};
    case LOG_NORMAL: return (recipe){exp(2 * draw_normal(t)), 0, 0, 0};
    case ZERO_ROWS: return draw_below(t, 3) ? (recipe){1, 0, 0.5, 0} : (recipe){0};
    case DUPLICATES: return (recipe){(double)draw_below(t, 2), 1, 0, draw_below(t, 5)};
    case ALL_EQUAL: return (recipe){0, 1, 0, 0};
    case SHELLS: {
        double radius = query || i % 16 < 3 ? 1e-7 : 1 + 2e-6 * draw_uniform(t);
        return (recipe){radius / norm_of(draws, s->width), 0.5, 0, i % 3};
    }
    case SORTED: return (recipe){1e-3, 1, 0.01 * (double)(query ? s->others - i : i), 0};
    default: return (recipe){1, 0, 0, 0};
    }
}

/* Each half of a row holds one value, so its rounding errors all point along the line to a query. The halves
 * round apart from each other, and the first value varies the scale, so rounding reorders the candidates.
 * Signs alternate, so that centring cannot help. */
static void draw_aligned(trial *t, int64_t width, int64_t i, bool query, double *row) {
    double sign = i % 2 ? 1 : -1, split = 0.005 * draw_uniform(t);
    double level = query || i % 100 > 97 ? 0.1 * draw_uniform(t) : 1 + 1e-3 * draw_uniform(t);
    row[0] = sign * sqrt((double)width) * (2 + 0.002 * draw_uniform(t));
    for (int64_t j = 1; j < width; j++)
        row[j] = sign * (level + (j % 2 ? split : -split));
}

static void draw_row(trial *t, const spec *s, int64_t i, bool query, double *row) {
    if (s->kind == ALIGNED) {
        draw_aligned(t, s->width, i, query, row);
        return;
    }
    for (int64_t j = 0; j < s->width; j++)
        row[j] = draw_normal(t);
    recipe r = choose_recipe(t, s, i, query, row);
    for (int64_t j = 0; j < s->width; j++) {
        row[j] = r.noise * row[j] + (r.pull != 0 ? r.pull * landmark(t, r.landmark, j) : 0) + r.level;
        if (s->kind == LATTICE) row[j] = j < 4 ? rint(row[j]) : 1;
        if (s->type == NF_UINT8) row[j] = fmin(fmax(rint(40 * row[j] + 128), 0), 255);
        if (s->type == NF_INT8) row[j] = fmin(fmax(rint(40 * row[j]), -128), 127);
    }
    if (s->kind == OUTLIER && i == 5) row[s->width / 2] = s->metric == NF_DOT ? 1e15 : 1e20;
}

/* Stores a value, cut to the type, and returns what was stored. */
static double put(void *row, nf_type type, int64_t j, double value) {
    switch (type) {
    case NF_FLOAT32: return ((float *)row)[j] = (float)value;
    case NF_UINT8: return ((uint8_t *)row)[j] = (uint8_t)value;
    case NF_INT8: return ((int8_t *)row)[j] = (int8_t)value;
    case NF_BFLOAT16:
        ((uint16_t *)row)[j] = (uint16_t)(nf_float_bits((float)value) >> 16);
        return nf_bits_float(nf_float_bits((float)value) & 0xffff0000u);
    case NF_FLOAT16: {
        int exponent = fabs(value) < 0x1p-14 ? -14 : ilogb(value),
            steps = (int)ldexp(fabs(value), 10 - exponent);
        ((uint16_t *)row)[j] = (uint16_t)((value < 0) << 15 | (((exponent + 14) << 10) + steps));
        return copysign(ldexp(steps, exponent - 10), value);
    }
    default: return ((double *)row)[j] = value;
    }
}

/* Whatever is not a row is filled with NaN, where the type has one. */
static nf_status store_rows(trial *t, const spec *s, nf_type type, int64_t count, bool query, sample *set) {
    int64_t size = nf_type_size(type), width = s->width, stored = s->layout == PICKED ? 2 * count : count;
    int64_t lead = s->layout == RAGGED ? size : 0,
            pitch = (s->layout == RAGGED ? (width + 2) | 1 : width) * size;
    int64_t bytes = lead + (stored - 1) * pitch + width * size;
    char *image, *data;
    int32_t *picks;
    NF_NEW_FILLED(t->call.host, image, bytes, 0xff);
    ON_HOST(t, picks, count);
    ON_HOST(t, set->values, count * width);
    for (int64_t i = 0; i < count; i++) {
        picks[i] = (int32_t)(s->layout == PICKED ? nf_shuffled(t->seed, i, stored) : i);
        double *row = set->values + i * width;
        draw_row(t, s, i, query, row);
        for (int64_t j = 0; j < width; j++)
            row[j] = put(image + lead + picks[i] * pitch, type, j, row[j]);
    }
    TO_DEVICE(t, data, image, bytes);
    set->points.rows = (nf_rows){data + lead, type, count, width, pitch, NULL};
    if (s->layout == PICKED) TO_DEVICE(t, set->points.rows.picks, picks, count);
    return NF_OK;
}

static nf_status normalise(trial *t, nf_metric metric, sample *set) {
    int64_t count = set->points.rows.count, width = set->points.rows.width;
    ON_HOST(t, set->norms, count);
    for (int64_t i = 0; i < count; i++)
        set->norms[i] = norm_of(set->values + i * width, width);
    set->compared = set->values;
    if (metric != NF_COSINE) return NF_OK;
    double *units;
    ON_HOST(t, units, count * width);
    for (int64_t i = 0; i < count * width; i++)
        units[i] = set->values[i] == 0 ? 0 : set->values[i] / set->norms[i / width];
    set->compared = units;
    return NF_OK;
}

/* ---- Scaling ---- */

/* The origin is the mean of the first four rows, which hold no outlier. */
static nf_status choose_scaling(trial *t, samples *made, nf_scaling *scaling) {
    const spec *s = &made->spec;
    int64_t first = nf_min(made->others->points.rows.count, 4);
    ON_HOST(t, made->origin, s->width);
    for (int64_t i = 0; s->metric != NF_DOT && !s->uncentred && i < first * s->width; i++)
        made->origin[i % s->width] += made->others->compared[i] / (double)first;
    double peak = 0;
    for (const sample *set = made->rows; set <= made->others; set++)
        for (int64_t i = 0; i < set->points.rows.count; i++)
            for (int64_t j = 0; j < s->width; j++)
                peak = fmax(peak, fabs(set->compared[i * s->width + j] - made->origin[j]));
    for (int64_t j = 0; s->metric == NF_COSINE && j < s->width; j++)
        peak = fmax(peak, 1 + fabs(made->origin[j]));
    *scaling = (nf_scaling){s->metric, NULL, peak > 0 ? ldexp(1, -ilogb(peak) - 1) : 1};
    TO_DEVICE(t, scaling->origin, made->origin, s->width);
    return NF_OK;
}

static nf_status pack(trial *t, const nf_scaling *scaling, bool packed, sample *set) {
    nf_points *points = &set->points;
    points->scaling = *scaling;
    if (scaling->metric == NF_COSINE) POISONED(t, points->inverse_norms, points->rows.count);
    if (packed)
        NF_TRY(guarded(t, NULL, t->device->table->packed_bytes(points->rows.count, points->rows.width),
                       &points->packed));
    OPERATE(t, 0, pack, points);
    if (!points->inverse_norms) return NF_OK;
    double *got;
    TO_HOST(t, got, points->inverse_norms, points->rows.count);
    for (int64_t i = 0; i < points->rows.count; i++) {
        double wanted = set->norms[i] > 0 ? 1 / set->norms[i] : 0;
        EXPECT(fabs(got[i] - wanted) <= 1e-13 * wanted, "pack: row %lld has inverse norm %.17g, wanted %.17g",
               (long long)i, got[i], wanted);
    }
    return NF_OK;
}

nf_status make_samples(trial *t, const spec *s, bool packed, samples *made) {
    *made = (samples){.spec = *s, .rows = made->sets, .others = made->sets + (s->others > 0)};
    NF_TRY(store_rows(t, s, s->type, s->rows, s->others > 0, made->rows));
    if (s->others) NF_TRY(store_rows(t, s, s->mixed ? NF_FLOAT32 : s->type, s->others, false, made->others));
    for (sample *set = made->rows; set <= made->others; set++)
        NF_TRY(normalise(t, s->metric, set));
    nf_scaling scaling;
    NF_TRY(choose_scaling(t, made, &scaling));
    for (sample *set = made->rows; set <= made->others; set++)
        NF_TRY(pack(t, &scaling, packed, set));
    return NF_OK;
}

nf_status update_others(trial *t, samples *s) {
    sample *set = s->others;
    int64_t count = set->points.rows.count * s->spec.width;
    float *stored;
    ON_HOST(t, stored, count);
    for (int64_t i = 0; i < count; i++)
        set->values[i] = put(stored, NF_FLOAT32, i, set->values[i]);
    const nf_rows *rows = &set->points.rows;
    int32_t *picks = NULL;
    if (rows->picks) TO_HOST(t, picks, rows->picks, rows->count);
    for (int64_t i = 0; picks && i < rows->count; i++)
        NF_COPY(t->device, (float *)rows->data + picks[i] * rows->width, stored + i * rows->width,
                rows->width);
    if (!picks) NF_COPY(t->device, (float *)rows->data, stored, count);
    NF_TRY(normalise(t, s->spec.metric, set));
    OPERATE(t, 0, pack, &set->points);
    return NF_OK;
}

/* ---- The reference ---- */

interval true_distance(const samples *s, int64_t row, int64_t other) {
    int64_t width = s->spec.width;
    const double *x = s->rows->compared + row * width, *y = s->others->compared + other * width;
    double norms = s->rows->norms[row] * s->others->norms[other], sum = 0;
    if (s->spec.metric == NF_DOT) {
        for (int64_t j = 0; j < width; j++)
            sum -= x[j] * y[j];
        double error = s->spec.kind == LATTICE ? 0 : 1e-13 * norms;
        return (interval){sum - error, sum + error};
    }
    for (int64_t j = 0; j < width; j++)
        sum += (x[j] - y[j]) * (x[j] - y[j]);
    if (s->spec.metric == NF_EUCLIDEAN) {
        double error = s->spec.kind == LATTICE ? 0 : 1e-13;
        return (interval){sqrt(sum) * (1 - error), sqrt(sum) * (1 + error)};
    }
    if (norms == 0) return (interval){1, 1};
    /* Normalising moves a row by a few steps of float64, but moves equal rows alike. */
    if (memcmp(s->rows->values + row * width, s->others->values + other * width, (size_t)width * sizeof *x) ==
        0)
        return (interval){0, 0};
    double low = fmax(sqrt(sum) - 1e-13, 0), high = sqrt(sum) + 1e-13;
    return (interval){low * low / 2, high * high / 2};
}

typedef struct row_checks {
    int64_t rows;
    void (*check)(const void *argument, int64_t row);
    const void *argument;
} row_checks;

static void check_rows(void *argument, int64_t task, int worker) {
    (void)worker;
    const row_checks *r = argument;
    for (int64_t row = task * 64; row < nf_min(task * 64 + 64, r->rows); row++)
        r->check(r->argument, row);
}

nf_status for_rows(trial *t, int64_t rows, void (*check)(const void *argument, int64_t row),
                   const void *argument) {
    return nf_parallel(t->call.host, nf_div_up(rows, 64), check_rows, &(row_checks){rows, check, argument});
}

bool worth_brute_force(const spec *s, int64_t row, int64_t candidates) {
    double terms = (double)s->rows * (double)candidates * (double)(s->width + 16);
    return row == s->rows - 1 || nf_uniform(0, (uint64_t)row) * terms < BRUTE_FORCE_TERMS;
}
