/* Finding the directions, by one step of subspace iteration on a sample, and projecting rows on them. */
#include "cpu/ops/sketch.h"

#include "cpu/heuristics.h"
#include "cpu/ops/panels.h"

enum { SAMPLE_ROWS = 768, TRIAL_ROWS = 64, TASK_ROWS = 480 };

/* Of a product of codes: three roundings in float32. */
static const double PRODUCT_ERROR = 0x1p-22;

typedef struct sketcher {
    const nf_dense_kernels *kernels;
    const nf_points *from, *to;
    nf_points basis;
    double *directions; /* [basis.rows.count][pitch] padded with zeros */
    int64_t pitch;
} sketcher;

/* For values that are `scale` times too small, and centred already. */
static nf_status new_points(nf_device *device, int64_t count, int64_t width, const double *zeros,
                            double scale, nf_points *points) {
    *points = (nf_points){{.count = count, .width = width}, .scaling = {NF_EUCLIDEAN, zeros, 1}};
    points->scaling.scale = scale / nf_packed_scale(&points->scaling);
    points->packed = nf_allocate(device, nf_cpu_packed_bytes(count, width));
    if (!points->packed) return NF_NO_MEMORY;
    memset(points->packed, 0, sizeof(nf_packed));
    return NF_OK;
}

/* ---- The directions ---- */

/* Steps are left out of what follows, so that every row counts alike. */
static const nf_coded *sampled(const sketcher *s, int64_t i) {
    return nf_coded_row(s->from, (int64_t)(nf_random(0, i) % (uint64_t)s->from->rows.count));
}

static double product(const sketcher *s, const nf_coded *a, const nf_coded *b) {
    return nf_precise_product(s->kernels, a, b, s->pitch);
}

static double inner(const sketcher *s, const double *a, const double *b) {
    return s->kernels->compare(a, b, NF_FLOAT64, s->pitch, NF_DOT, 1, b);
}

/* Gram-Schmidt. A direction that adds nothing becomes zero. Then they are rounded into the basis. */
static void orthonormalise(const sketcher *s) {
    for (int64_t i = 0; i < s->basis.rows.count; i++) {
        double *own = s->directions + i * s->pitch, before = inner(s, own, own);
        for (const double *other = s->directions; other < own; other += s->pitch) {
            double part = inner(s, own, other);
            for (int64_t j = 0; j < s->pitch; j++)
                own[j] -= part * other[j];
        }
        double left = inner(s, own, own), factor = left > 1e-12 * before ? 1 / sqrt(left) : 0;
        for (int64_t j = 0; j < s->pitch; j++)
            own[j] *= factor;
        nf_pack_values(s->kernels, &s->basis, i, own, 0);
    }
}

/* Direction i becomes the sum of the sampled rows, each times its part along that direction. */
static void iterate_task(void *argument, int64_t i, nf_scratch scratch) {
    const sketcher *s = argument;
    int64_t pitch = s->pitch;
    float *sums = nf_carve(&scratch, 0);
    memset(sums, 0, (size_t)pitch * sizeof *sums);
    for (int64_t r = 0; r < SAMPLE_ROWS; r++) {
        const int16_t *codes = sampled(s, r)->codes;
        float part = (float)s->kernels->dot(codes, nf_coded_row(&s->basis, i)->codes, pitch);
        for (int64_t j = 0; j < pitch; j++)
            sums[j] += part * (float)codes[j];
    }
    s->kernels->widen(sums, NF_FLOAT32, pitch, 1, s->directions + i * pitch, sums);
}

static nf_status find_directions(nf_device *device, sketcher *s) {
    int64_t mark = nf_mark(device), count = s->basis.rows.count;
    nf_workers workers;
    NF_NEW(device, s->directions, count * s->pitch);
    NF_TRY(nf_make_workers(device, s->pitch * (int64_t)sizeof(float), &workers));
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < s->pitch; j++)
            s->directions[i * s->pitch + j] = sampled(s, i)->codes[j];
    orthonormalise(s);
    NF_TRY(nf_run_workers(&workers, count, iterate_task, s));
    orthonormalise(s);
    nf_release(device, mark);
    return NF_OK;
}

/* Judged on rows that had no say in the directions. */
static double share_kept(const sketcher *s) {
    double sum = 0;
    for (int64_t r = SAMPLE_ROWS; r < SAMPLE_ROWS + TRIAL_ROWS; r++) {
        const nf_coded *row = sampled(s, r);
        for (int64_t i = 0; row->step > 0 && i < s->basis.rows.count; i++)
            sum += pow(product(s, row, nf_coded_row(&s->basis, i)), 2) / row->square;
    }
    return sum / TRIAL_ROWS;
}

/* The most that the rounded basis can lengthen anything, by Gershgorin's theorem on its Gram matrix. */
static double greatest_gain(const sketcher *s) {
    double most = 1;
    for (int64_t i = 0; i < s->basis.rows.count; i++) {
        double sum = 0;
        for (int64_t j = 0; j < s->basis.rows.count; j++)
            sum += fabs(product(s, nf_coded_row(&s->basis, i), nf_coded_row(&s->basis, j)));
        most = fmax(most, sum);
    }
    return sqrt(most) * (1 + 0x1p-30);
}

/* ---- Projecting ---- */

static nf_panels make_panels(const sketcher *s, nf_scratch *scratch) {
    return nf_make_panels(s->kernels, s->basis.rows.width, NF_MAX_SKETCH_WIDTH, scratch);
}

static void project_task(void *argument, int64_t task, nf_scratch scratch) {
    const sketcher *s = argument;
    int64_t count = s->basis.rows.count, strip_rows = s->kernels->strip_rows;
    nf_span rows = nf_span_part((nf_span){NULL, 0, s->from->rows.count, NULL}, task, TASK_ROWS);
    nf_panels panels = make_panels(s, &scratch);
    nf_load_panels(&panels, &s->basis, (nf_span){NULL, 0, count, NULL});
    for (int64_t i = 0; i < rows.count; i++) {
        if (i % strip_rows == 0) nf_multiply_strip(&panels, s->from, rows, i, i + strip_rows, 0);
        const float *products = panels.products + i % strip_rows * panels.capacity;
        double values[NF_MAX_SKETCH_WIDTH];
        s->kernels->widen(products, NF_FLOAT32, count, 1, values, products);
        nf_pack_values(s->kernels, s->to, rows.first + i, values, PRODUCT_ERROR);
    }
    nf_summarise(s->kernels, s->to, rows.first, rows.first + rows.count);
}

static nf_status project(nf_device *device, sketcher s, const nf_points *from, double gain, nf_points *to) {
    NF_TRY(new_points(device, from->rows.count, s.basis.rows.count, s.basis.scaling.origin, 1 / gain, to));
    int64_t mark = nf_mark(device);
    nf_scratch size = {0};
    nf_workers workers;
    make_panels(&s, &size);
    NF_TRY(nf_make_workers(device, size.used, &workers));
    s.from = from;
    s.to = to;
    NF_TRY(nf_run_workers(&workers, nf_div_up(from->rows.count, TASK_ROWS), project_task, &s));
    nf_release(device, mark);
    return NF_OK;
}

nf_status nf_sketch(nf_device *device, const nf_nearest_job *job, nf_sketches *sketches) {
    int64_t width = job->queries->rows.width, mark = nf_mark(device);
    int64_t directions = nf_sketch_width(device, job);
    *sketches = (nf_sketches){0};
    if (directions == 0) return NF_OK;

    sketcher s = {nf_cpu_isa(device)->dense, job->candidates, .pitch = nf_round_up(width, NF_RUN)};
    double *zeros;
    NF_NEW_FILLED(device, zeros, width, 0);
    NF_TRY(new_points(device, directions, width, zeros, 1, &s.basis));
    NF_TRY(find_directions(device, &s));
    if (nf_sketches_fall_short(share_kept(&s))) {
        nf_release(device, mark);
        return NF_OK;
    }
    double gain = greatest_gain(&s);
    NF_TRY(project(device, s, job->candidates, gain, &sketches->candidates));
    sketches->queries = sketches->candidates;
    if (job->queries != job->candidates) NF_TRY(project(device, s, job->queries, gain, &sketches->queries));
    sketches->bound = nf_packed_bound(&sketches->candidates);
    return NF_OK;
}
