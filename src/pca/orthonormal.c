/* Orthonormal columns by shifted Cholesky QR, repeated until a pass finds them nearly so already. Each pass
 * brings out what was about a millionth of a column. */
#include "pca/eigen.h"
#include "pca/steps/pca.h"

/* A column that is still lost in this pass lies in the span of the others. */
enum { DOUBTFUL_PASS = 3, MAX_PASSES = 12 };
static const double SHIFT = 1e-13, LOST = 1e-9;

/* On the host, and all `width` square. */
typedef struct small_problem {
    int64_t width;
    double *gram;   /* of the columns; its upper triangle is worked on */
    double *mixing; /* row j has the shares of the old columns in new column j */
    uint8_t *lost;  /* [width] */
} small_problem;

/* Then the condition number of the Gram matrix is below 3. */
static bool is_near_identity(const small_problem *p) {
    for (int64_t i = 0; i < p->width; i++) {
        double off = 0;
        for (int64_t j = 0; j < p->width; j++)
            off += fabs(p->gram[i * p->width + j] - (i == j));
        if (!(off < 0.5)) return false;
    }
    return true;
}

static void subtract_scaled(double *restrict from, double scale, const double *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        from[i] -= scale * values[i];
}

/* Gaussian elimination of the Gram matrix, applied to the identity, gives its Cholesky factor's inverse. */
static nf_status find_mixing(nf_call *call, const small_problem *p, double shift, bool doubtful) {
    int64_t width = p->width;
    memset(p->mixing, 0, (size_t)(width * width) * sizeof *p->mixing);
    for (int64_t j = 0; j < width; j++)
        p->mixing[j * width + j] = p->gram[j * width + j]; /* kept here until its turn */
    for (int64_t j = 0; j < width; j++) {
        double *row = p->gram + j * width, *mixing = p->mixing + j * width, square = mixing[j];
        double pivot = fmax(row[j], 0) + shift * square;
        p->lost[j] = square < 1e-280 || (doubtful && pivot < LOST * fmax(square, 1));
        mixing[j] = 1;
        for (int64_t i = j + 1; i < width && !p->lost[j]; i++) {
            subtract_scaled(p->gram + i * width + i, row[i] / pivot, row + i, width - i);
            subtract_scaled(p->mixing + i * width, row[i] / pivot, mixing, j + 1);
        }
        double scale = p->lost[j] ? 0 : 1 / sqrt(pivot);
        for (int64_t i = 0; i <= j; i++)
            mixing[i] *= scale;
        NF_TRY(nf_poll(call));
    }
    return NF_OK;
}

static nf_status project_out(nf_device *device, nf_factor basis, double *block, int64_t width) {
    int64_t mark = nf_mark(device);
    double *overlaps;
    NF_NEW(device, overlaps, width * basis.rows.width);
    NF_TRY(nf_multiply(device, nf_doubles(block, basis.rows.count, width), NF_OVER_ROWS, basis, overlaps));
    nf_matmul_job job =
        nf_precise_job(basis, NF_OVER_COLUMNS, nf_doubles(overlaps, width, basis.rows.width), block);
    job.accumulate = job.subtract = true;
    NF_DO(device, matmul, &job);
    nf_release(device, mark);
    return NF_OK;
}

nf_status nf_orthonormalise(nf_device *device, nf_factor basis, double *block, double *spare, int64_t width,
                            uint64_t seed) {
    nf_device *host = device->call->host;
    int64_t mark = nf_mark(device), host_mark = nf_mark(host), rows = basis.rows.count;
    small_problem p = {.width = width};
    double *from = block, *to = spare, *small;
    uint8_t *lost;
    NF_NEW(device, small, width * width);
    NF_NEW(device, lost, width);
    NF_NEW(host, p.gram, width * width);
    NF_NEW(host, p.mixing, width * width);
    NF_NEW(host, p.lost, width);
    bool settled = false;
    for (int pass = 0; !settled; pass++) {
        NF_REQUIRE(device->call, pass < MAX_PASSES, "the components could not be made orthogonal");
        if (pass > 0 && basis.rows.width) NF_TRY(project_out(device, basis, from, width));
        nf_factor columns = nf_doubles(from, rows, width);
        NF_TRY(nf_multiply(device, columns, NF_OVER_ROWS, columns, small));
        NF_COPY(device, p.gram, small, width * width);
        settled = (pass > 0 || !basis.rows.width) && is_near_identity(&p);
        NF_TRY(find_mixing(device->call, &p, settled ? 0 : SHIFT * (double)width,
                           pass % (DOUBTFUL_PASS + 1) == DOUBTFUL_PASS));
        NF_COPY(device, small, p.mixing, width * width);
        NF_TRY(nf_multiply(device, columns, NF_OVER_COLUMNS, nf_doubles(small, width, width), to));
        if (memchr(p.lost, true, (size_t)width)) {
            NF_COPY(device, lost, p.lost, width);
            NF_EACH(device, redraw_columns, rows * width, .block = to, .chosen = lost, .width = width,
                    .seed = nf_random(seed, (uint64_t)pass));
        }
        double *mixed = to;
        to = from;
        from = mixed;
    }
    if (from != block) NF_COPY(device, block, from, rows * width);
    nf_release(host, host_mark);
    nf_release(device, mark);
    return NF_OK;
}
