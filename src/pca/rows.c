/* What the PCA of dense rows shares with that of sparse ones. */
#include "pca/pca.h"
#include "pca/steps/pca.h"

nf_status nf_open_pca_rows(nf_call *call, const char *name, const nf_matrix *matrix, nf_pca_rows *rows) {
    *rows = (nf_pca_rows){.is_sparse = nf_is_sparse(matrix)};
    if (rows->is_sparse) {
        rows->type = nf_sparse_value_type(matrix);
        NF_TRY(nf_open_sparse_rows(call, call->device, name, matrix, rows->type, &rows->sparse));
    } else {
        NF_TRY(nf_open_vectors(call, name, matrix, &rows->dense));
        rows->type = nf_type_size(matrix->type) == 8 ? NF_FLOAT64 : NF_FLOAT32;
    }
    rows->count = matrix->rows;
    rows->width = matrix->columns;
    return NF_OK;
}

nf_status nf_choose_unit(nf_call *call, const nf_pca_rows *rows, double reach, nf_decomposition *found) {
    double limit = rows->type == NF_FLOAT64 ? 1e140 : 1e18;
    NF_REQUIRE(call, reach == 0 || (reach * sqrt((double)rows->width) <= limit && reach >= 1 / limit),
               "the values vary by %.3g, too %s for their variances to be %s: rescale them", reach,
               reach > 1 ? "much" : "little", nf_type_name(rows->type));
    found->unit = reach > 0 ? ldexp(1, ilogb(reach) + 1) : 1;
    return NF_OK;
}

bool nf_is_small(const nf_pca_rows *rows) {
    return (double)rows->count * (double)rows->width * (double)nf_min(rows->count, rows->width) <= 0x1p29;
}

nf_status nf_axes_from_scores(nf_device *device, const nf_eigenpairs *scores, nf_transposed_product multiply,
                              void *argument, const nf_eigenpairs *axes) {
    int64_t mark = nf_mark(device), count = axes->count;
    double *vectors, *product;
    NF_NEW(device, vectors, scores->side * count);
    NF_NEW(device, product, axes->side * count);
    NF_EACH(device, arrange_rows, scores->side * count, .to = vectors, .type = NF_FLOAT64,
            .from = nf_doubles(scores->vectors, count, scores->side).rows, .transposed = true);
    NF_TRY(multiply(argument, vectors, count, product));
    NF_TRY(nf_orthonormalise(device, nf_doubles(NULL, axes->side, 0), product, axes->vectors, count, 0));
    NF_EACH(device, arrange_rows, axes->side * count, .to = axes->vectors, .type = NF_FLOAT64,
            .from = nf_doubles(product, axes->side, count).rows, .transposed = true);
    nf_release(device, mark);
    return NF_OK;
}
