/* The PCA of sparse rows, which are centred implicitly. Let T be the rows or their transpose, whichever is
 * the taller. Centred, it is M = T - a b', where one of the two vectors is the mean and the other is all 1.
 * Lanczos finds the leading eigenvectors of M' M from products with T and its transpose. */
#include "ops/steps/basic.h"
#include "pca/pca.h"
#include "pca/steps/pca.h"
#include "sparse/precise.h"

/* M, or its transpose. */
typedef struct centred {
    nf_sparse_rows rows;
    const double *a, *b; /* [rows.count], [rows.width]; the mean is zero without centring */
} centred;

typedef struct fit {
    nf_device *device;
    nf_decomposition *found;
    centred tall, flat;
} fit;

/* ---- The mean and the scatter ---- */

/* `mean` is on the device. */
static nf_status measure(nf_call *call, const nf_pca_rows *data, const nf_sparse_rows *transpose,
                         double *mean, nf_decomposition *found) {
    nf_device *device = call->device;
    const nf_sparse_rows *rows = &data->sparse;
    int64_t mark = nf_mark(device), blocks = nf_div_up(rows->entries, NF_BLOCK_ROWS), *starts;
    double *partials, *on_host, squares = 0, reach = 0;
    NF_COPY(device, found->mean, mean, rows->width);
    for (int64_t j = 0; j < rows->width; j++)
        found->mean[j] /= (double)rows->count;
    NF_COPY(device, mean, found->mean, rows->width);
    NF_NEW(device, partials, 2 * blocks);
    NF_NEW(call->host, on_host, 2 * blocks);
    NF_NEW(call->host, starts, rows->width + 1);
    NF_EACH(device, entry_deviations, blocks, .found = partials, .rows = *rows, .mean = mean);
    NF_COPY(device, on_host, partials, 2 * blocks);
    NF_COPY(device, starts, transpose->offsets, rows->width + 1);
    for (int64_t block = 0; block < blocks; block++) {
        squares += on_host[2 * block];
        reach = fmax(reach, on_host[2 * block + 1]);
    }
    for (int64_t j = 0; j < rows->width; j++)
        squares += (double)(rows->count - (starts[j + 1] - starts[j])) * found->mean[j] * found->mean[j];
    NF_TRY(nf_choose_unit(call, data, reach, found));
    found->scatter = squares / (found->unit * found->unit);
    for (int64_t j = 0; j < rows->width; j++)
        found->of_mean += (double)rows->count * pow(found->mean[j] / found->unit, 2);
    nf_release(device, mark);
    return NF_OK;
}

static nf_status set_up(fit *self, const nf_pca_rows *data) {
    nf_device *device = self->device;
    nf_call *call = device->call;
    nf_sparse_rows transpose;
    double *ones, *mean, *on_host;
    NF_TRY(nf_transpose_sparse_rows(device, &data->sparse, &transpose));
    NF_NEW(device, ones, data->count);
    NF_NEW(device, mean, data->width);
    NF_NEW(call->host, on_host, data->count);
    for (int64_t i = 0; i < data->count; i++)
        on_host[i] = 1;
    NF_COPY(device, ones, on_host, data->count);
    NF_TRY(nf_multiply_precisely(device, &transpose, ones, 1, mean));
    NF_TRY(measure(call, data, &transpose, mean, self->found));
    if (!self->found->center) NF_DO(device, fill, mean, 0, data->width * (int64_t)sizeof *mean);
    centred given = {data->sparse, ones, mean}, transposed = {transpose, mean, ones};
    self->tall = data->width > data->count ? transposed : given;
    self->flat = data->width > data->count ? given : transposed;
    return NF_OK;
}

/* ---- Products ---- */

/* out = M block / unit. `block` is of `type`, and so is `product`, which may be `out`. Any other `out` is
 * float64. */
static nf_status multiply(const fit *self, const centred *m, nf_type type, const void *block, int64_t width,
                          void *product, void *out) {
    nf_device *device = self->device;
    int64_t mark = nf_mark(device), rows = m->rows.count;
    nf_factor dense = {.rows = nf_dense_rows(block, type, m->rows.width, width)};
    double *along;
    NF_NEW_FILLED(device, along, width, 0);
    if (type == NF_FLOAT64)
        NF_TRY(nf_multiply_precisely(device, &m->rows, block, width, product));
    else
        NF_DO(device, spmm,
              &(nf_spmm_job){nf_as_sparse(&m->rows), dense.rows, width, .out = product, .out_type = type,
                             .out_pitch = width, .scale = 1, .entries = m->rows.entries});
    if (self->found->center)
        NF_TRY(nf_multiply(device, dense, NF_OVER_ROWS, nf_doubles(m->b, m->rows.width, 1), along));
    NF_EACH(device, subtract_outer, nf_div_up(rows * width, NF_STRETCH), .to = out, .from = product,
            .to_type = product == out ? type : NF_FLOAT64, .from_type = type, .rows = rows, .width = width,
            .left = m->a, .right = along, .scale = 1 / self->found->unit);
    nf_release(device, mark);
    return NF_OK;
}

/* The scratch has room for a block of the tall side in float64, or for one of each side in float32. */
static nf_status apply(void *argument, const double *block, int64_t width, double *image, char *scratch) {
    const fit *self = argument;
    int64_t side = self->tall.rows.width;
    if (self->found->precise || width * (int64_t)sizeof(float) % NF_DENSE_ALIGNMENT) {
        NF_TRY(multiply(self, &self->tall, NF_FLOAT64, block, width, scratch, scratch));
        return multiply(self, &self->flat, NF_FLOAT64, scratch, width, image, image);
    }
    float *rounded = (float *)scratch, *between = rounded + side * width;
    NF_EACH(self->device, convert, side * width, .to = rounded, .type = NF_FLOAT32,
            .from = nf_doubles(block, 1, side * width).rows);
    NF_TRY(multiply(self, &self->tall, NF_FLOAT32, rounded, width, between, between));
    return multiply(self, &self->flat, NF_FLOAT32, between, width, rounded, image);
}

static nf_status multiply_tall(void *argument, const double *vectors, int64_t count, double *product) {
    const fit *self = argument;
    return multiply(self, &self->tall, NF_FLOAT64, vectors, count, product, product);
}

/* ---- Solving ---- */

/* Where the components are many for the side, M' M is summed from a tile of M at a time. */
static nf_status solve_by_gram(const fit *self, const nf_eigenpairs *pairs) {
    nf_device *device = self->device;
    const centred *m = &self->tall;
    int64_t mark = nf_mark(device), side = pairs->side, step = nf_min(NF_BLOCK_ROWS, m->rows.count);
    double *gram, *tile;
    NF_NEW_FILLED(device, gram, side * side, 0);
    NF_NEW(device, tile, step * side);
    for (int64_t first = 0; first < m->rows.count; first += step) {
        int64_t count = nf_min(step, m->rows.count - first);
        NF_DO(device, fill, tile, 0, count * side * (int64_t)sizeof *tile);
        NF_EACH(device, densify_rows, count * NF_SCATTER_TURNS, .tile = tile, .rows = m->rows,
                .first = first);
        NF_EACH(device, subtract_outer, nf_div_up(count * side, NF_STRETCH), .to = tile, .from = tile,
                .to_type = NF_FLOAT64, .from_type = NF_FLOAT64, .rows = count, .width = side,
                .left = m->a + first, .right = m->b, .scale = 1 / self->found->unit);
        nf_factor rows = nf_doubles(tile, count, side);
        nf_matmul_job job = nf_precise_job(rows, NF_OVER_ROWS, rows, gram);
        job.lower = job.accumulate = true;
        NF_DO(device, matmul, &job);
        NF_TRY(nf_poll(device->call));
    }
    NF_EACH(device, finish_gram, side * side, .gram = gram, .side = side);
    NF_TRY(nf_solve_directly(device, gram, pairs));
    nf_release(device, mark);
    return NF_OK;
}

nf_status nf_decompose_sparse(nf_call *call, const nf_pca_rows *rows, nf_decomposition *found) {
    fit self = {call->device, .found = found};
    NF_TRY(set_up(&self, rows));
    bool wide = rows->width > rows->count;
    nf_eigenpairs pairs = found->axes;
    pairs.side = self.tall.rows.width;
    if (wide) NF_NEW(call->device, pairs.vectors, pairs.count * pairs.side);
    bool iterative = nf_lanczos_pays(pairs.side, pairs.count);
    nf_operator gram = {apply, &self, self.tall.rows.count * (int64_t)sizeof(double),
                        rows->type == NF_FLOAT64 ? 1e-10 : 1e-6, found->of_mean};
    found->precise |= !iterative || found->scatter < NF_FLOAT32_RANGE * found->of_mean;
    NF_TRY(iterative ? nf_lanczos(call->device, &gram, &pairs) : solve_by_gram(&self, &pairs));
    return wide ? nf_axes_from_scores(call->device, &pairs, multiply_tall, &self, &found->axes) : NF_OK;
}
