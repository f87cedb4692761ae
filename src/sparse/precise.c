/* Sparse rows times a dense matrix in float64. The long rows' pieces are summed first. */
#include "sparse/precise.h"

#include "sparse/steps/precise.h"

/* Enough for a chunk to fill a GPU. */
static const int64_t CHUNK_VALUES = INT64_C(1) << 21;

static nf_status sum_pieces(nf_device *device, nf_precise_product *product) {
    int64_t pieces = 2 * nf_div_up(product->rows.entries, NF_PIECE);
    NF_NEW(device, product->pieces, pieces * product->width);
    return device->table->each(device, nf_step_sum_pieces, pieces * nf_div_up(product->width, NF_STRIP),
                               product);
}

nf_status nf_multiply_precisely(nf_device *device, const nf_sparse_rows *rows, const double *dense,
                                int64_t width, double *out) {
    int64_t mark = nf_mark(device);
    nf_precise_product product = {*rows, .width = width, .dense = dense};
    product.out = out;
    NF_TRY(sum_pieces(device, &product));
    NF_DO(device, each, nf_step_multiply_rows, rows->count * nf_div_up(width, NF_STRIP), &product);
    nf_release(device, mark);
    return NF_OK;
}

nf_status nf_stream_product(nf_device *device, const nf_sparse_rows *rows, const double *dense, int64_t width,
                            nf_product_visitor visit, void *argument) {
    int64_t mark = nf_mark(device);
    nf_precise_product product = {*rows, .width = width, .dense = dense};
    NF_TRY(sum_pieces(device, &product));
    int64_t values = nf_min(nf_spare(device) / 4 / (int64_t)sizeof(double), CHUNK_VALUES);
    int64_t step = nf_clamp(values / width, 1, rows->count);
    NF_NEW(device, product.out, step * width);
    for (int64_t chunk_mark = nf_mark(device); product.first_row < rows->count; product.first_row += step) {
        int64_t count = nf_min(step, rows->count - product.first_row);
        NF_DO(device, each, nf_step_multiply_rows, count * nf_div_up(width, NF_STRIP), &product);
        NF_TRY(visit(argument, product.out, product.first_row, count));
        nf_release(device, chunk_mark);
        NF_TRY(nf_poll(device->call));
    }
    nf_release(device, mark);
    return NF_OK;
}
