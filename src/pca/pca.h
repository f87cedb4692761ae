/* PCA: the leading eigenvectors of the Gram matrix of the centred rows, taken along their shorter side. */
#ifndef NF_PCA_PCA_H
#define NF_PCA_PCA_H

#include "ops/points.h"
#include "pca/eigen.h"
#include "sparse/rows.h"

/* The arrays of a model, in order, and their names. */
enum {
    NF_COMPONENTS,
    NF_MEAN,
    NF_SINGULAR_VALUES,
    NF_EXPLAINED_VARIANCE,
    NF_EXPLAINED_RATIO,
    NF_NOISE_VARIANCE,
    NF_N_SAMPLES,
    NF_PCA_ARRAYS
};

/* ---- pca.c ---- */

/* Their names, types and shapes. */
void nf_pca_shapes(nf_type type, int64_t count, int64_t width, nf_named_matrix shapes[NF_PCA_ARRAYS]);

NF_CHECKED nf_status nf_read_pca_options(nf_call *call, const nf_pca_options *given, nf_pca_options *options);

/* ---- rows.c ---- */

/* Dense rows wherever they are, or sparse ones on the device. */
typedef struct nf_pca_rows {
    int64_t count, width;
    nf_type type; /* of results */
    bool is_sparse;
    nf_source dense;
    nf_sparse_rows sparse;
} nf_pca_rows;

NF_CHECKED nf_status nf_open_pca_rows(nf_call *call, const char *name, const nf_matrix *matrix,
                                      nf_pca_rows *rows);

/* What a fit finds. The caller provides the arrays. */
typedef struct nf_decomposition {
    bool center;
    bool precise;       /* products are in float64. A fit may also choose that, and then sets it */
    nf_eigenpairs axes; /* of X' X / unit^2, where X is the rows, less their mean if `center` */
    double *mean;       /* [width] on the host, whether or not it is subtracted */
    double unit;        /* a power of two */
    double scatter;     /* the sum of the rows' squared distances from their mean, over unit^2 */
    double of_mean;     /* the same of the mean from the origin, if the products hold it, as sparse ones do */
} nf_decomposition;

/* Products in float32 serve while the least eigenvalue kept is above this share of the greatest. */
#define NF_FLOAT32_RANGE 1e-5

/* Sets `unit` above `reach`, the greatest magnitude in X, and refuses one whose square the results cannot
 * hold. */
NF_CHECKED nf_status nf_choose_unit(nf_call *call, const nf_pca_rows *rows, double reach,
                                    nf_decomposition *found);

/* Whether a Gram matrix of these rows takes only some tens of milliseconds in float64. */
bool nf_is_small(const nf_pca_rows *rows);

/* For more columns than rows. Given U, the leading eigenvectors of X X', the axes are the columns of X' U,
 * which `multiply` sets ([width][count]) from U ([rows][count]). */
typedef nf_status (*nf_transposed_product)(void *argument, const double *vectors, int64_t count,
                                           double *product);
NF_CHECKED nf_status nf_axes_from_scores(nf_device *device, const nf_eigenpairs *scores,
                                         nf_transposed_product multiply, void *argument,
                                         const nf_eigenpairs *axes);

/* ---- dense.c, sparse.c ---- */

NF_CHECKED nf_status nf_decompose_dense(nf_call *call, const nf_pca_rows *rows, nf_decomposition *found);
NF_CHECKED nf_status nf_decompose_sparse(nf_call *call, const nf_pca_rows *rows, nf_decomposition *found);

/* ---- transform.c ---- */

/* The named array of a caller's model. */
NF_CHECKED nf_status nf_find_pca_array(nf_call *call, const nf_arrays *model, const char *name,
                                       const nf_matrix **array);

NF_CHECKED nf_status nf_project(nf_call *call, const nf_pca_rows *rows, const nf_arrays *model, bool whiten,
                                const nf_matrix *scores);

#endif
