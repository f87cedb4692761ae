/* nearfield: cluster, link, map and search large sets of vectors, on CPUs and GPUs.
 *
 * Every function may be called from several threads at once. None prints, exits, or changes its input. The
 * caller owns every matrix, results included; results are complete when a call returns NF_OK and unspecified
 * otherwise.
 *
 * A program built with this header works with every later library. Structs that begin with `size` may grow at
 * the end, so start them from their NF_*_INIT macro; the others never change. Enums may gain values, so treat
 * a status that you do not know as a failure, and ignore such an event.
 */
#ifndef NEARFIELD_H
#define NEARFIELD_H

#include <stddef.h>
#include <stdint.h>

#define NF_VERSION "2.0.0"

#if defined(__GNUC__)
#define NF_API __attribute__((visibility("default")))
#define NF_CHECKED __attribute__((warn_unused_result))
#else
#define NF_API
#define NF_CHECKED
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum nf_status {
    NF_OK = 0,
    NF_INVALID = 1,      /* a bad argument or bad data */
    NF_NO_MEMORY = 2,    /* the device or `memory_limit` is too small */
    NF_IO_ERROR = 3,     /* a file is damaged, or cannot be read or written */
    NF_DEVICE_ERROR = 4, /* the device asked for is absent, or failed */
    NF_CANCELLED = 5     /* the callback asked to stop */
} nf_status;

/* Names the argument, its value and the rule that it broke. Pass NULL to go without. */
typedef struct nf_error {
    char message[512];
} nf_error;

/* ---- Matrices ---- */

typedef enum nf_type {
    NF_FLOAT32 = 0,
    NF_FLOAT16 = 1,
    NF_BFLOAT16 = 2,
    NF_UINT8 = 3,
    NF_INT8 = 4,
    NF_FLOAT64 = 5,
    NF_INT64 = 6, /* ids and labels only */
    NF_INT32 = 7, /* stored ids, and a sparse matrix's */
    NF_CSR = 8    /* sparse rows: see nf_csr */
} nf_type;

#define NF_HOST (-1)

/* A view of row-major values in native byte order. A vector is a matrix of one column. */
typedef struct nf_matrix {
    void *data;
    nf_type type;
    int32_t device; /* where `data` lives: NF_HOST, or a CUDA device's number */
    int64_t rows, columns;
    int64_t stride; /* values from one row to the next; 0 means `columns` */
} nf_matrix;

/* Sparse rows are an nf_matrix of type NF_CSR, whose `data` points to this struct, which is on the host. Its
 * `device` is that of the values, and its `stride` is not read. A function that does not say that it takes
 * sparse rows refuses them.
 *
 * Each array is one column. Row i has the entries from offsets[i] up to offsets[i + 1], in any order.
 * Repeated ones add up, and any may be zero. */
typedef struct nf_csr {
    nf_matrix offsets;    /* one more than the rows, from 0 to the number of entries: int32 or int64 */
    nf_matrix column_ids; /* one for each entry: int32 or int64 */
    nf_matrix values;     /* one for each entry, of any dense type */
} nf_csr;

/* A name is 1 to 27 characters from a-z, 0-9, _ and the full stop. The matrix may be empty. */
typedef struct nf_named_matrix {
    const char *name;
    nf_matrix matrix;
} nf_named_matrix;

/* Results whose shapes the library chooses. It makes them dense and on the host, and later releases may add
 * more, so find them by name. */
typedef struct nf_arrays {
    const nf_named_matrix *items;
    int64_t count;
} nf_arrays;

/* Frees arrays that the library made. `arrays` may be NULL. */
NF_API void nf_arrays_free(nf_arrays *arrays);

/* Smaller is always nearer, and ties go to the lower id. The metrics after NF_DOT are for nf_knn,
 * nf_distances, nf_within, nf_knn_graph, nf_graph_distances, UMAP, nf_topics and nf_graph_duplicates; other
 * functions refuse them. Under correlation a constant row, and under Hellinger and Jaccard a zero row, is at
 * 0 from its like and at 1 from any other. */
typedef enum nf_metric {
    NF_EUCLIDEAN = 0, /* not squared */
    NF_COSINE = 1,    /* 1 - cos; a zero row is at 1 from everything */
    NF_DOT = 2,       /* -x.y; for neighbours only */
    NF_MANHATTAN = 3,
    NF_CORRELATION = 4, /* 1 - Pearson's r */
    NF_HELLINGER = 5,   /* of the rows over their sums; no value may be negative */
    NF_HAMMING = 6,     /* the share of the columns that differ */
    NF_JACCARD = 7,     /* of the sets of columns that are not zero */
    /* A row holds its distance to each row of `data`, which is square. Infinity, or an entry that a sparse
     * matrix does not store, is no neighbour. */
    NF_PRECOMPUTED = 8
} nf_metric;

/* ---- Where and how a call runs ---- */

typedef enum nf_event_kind {
    NF_PROGRESS = 0, /* `text` names the stage; `fraction` is 0 as it starts and 1 as it ends */
    NF_NOTE = 1,     /* `text` tells of a choice that the library made */
    NF_WARNING = 2   /* `text` tells how the result falls short of the request */
} nf_event_kind;

/* Runs on the calling thread only, about ten times a second. Returning non-zero cancels the call. */
typedef int (*nf_callback)(void *user, nf_event_kind kind, const char *text, double fraction);

typedef struct nf_message {
    void *data; /* on the host */
    int64_t bytes;
} nf_message;

/* Processes that make a call together, such as those of an MPI communicator. Every rank passes the whole
 * input, reads only the rows that its work needs, and gets the whole result. A failure on one rank, or a
 * cancellation, is returned by all. examples/ranks.c shows `exchange` over MPI. */
typedef struct nf_communicator {
    size_t size;
    int64_t rank, ranks;
    int64_t local_rank; /* among those on this machine; it picks the GPU where `device` names none */
    /* A collective, called on the calling thread only. It sends sent[r] to each rank r, fills received[r]
     * from it, and returns 0. The two ends agree on each size, which may be 0 or exceed 2 GiB. A rank sends
     * itself nothing. */
    int (*exchange)(void *user, const nf_message *sent, const nf_message *received);
    void *user;
} nf_communicator;

#define NF_COMMUNICATOR_INIT                                                                                 \
    { sizeof(nf_communicator), 0, 1, 0, NULL, NULL }

/* NULL stands for the defaults. Only the kind of device can change a result's bits. */
typedef struct nf_context {
    size_t size;
    /* "cpu", "cuda", "cuda:1", "auto" (also NULL): a GPU if one can be used; "all", or a list of one kind
     * such as "cuda:0,cuda:1", in which a name may repeat. nf_kmeans, nf_kmeans_predict, nf_knn,
     * nf_within, nf_knn_graph, nf_umap, nf_umap_transform, nf_topics, nf_hdbscan, nf_hdbscan_predict,
     * nf_duplicates and nf_index_search divide their work between the devices. The rest use the first, as
     * k-means does for sparse rows. */
    const char *device;
    int64_t memory_limit; /* bytes of working memory per device; 0 means what is free */
    int64_t threads;      /* for all its devices; 0 follows affinity, CPU quota and OMP_NUM_THREADS */
    void *stream;         /* the cudaStream_t that orders work on matrices in GPU memory */
    nf_callback callback;
    void *user;
    const void *reserved; /* leave NULL */
    /* NULL, or the ranks that share the call, with one device each. The functions named above divide their
     * work between them, except nf_index_search. In the rest, each rank works alone. */
    const nf_communicator *communicator;
} nf_context;

#define NF_CONTEXT_INIT                                                                                      \
    { sizeof(nf_context), NULL, 0, 0, NULL, NULL, NULL, NULL, NULL }

typedef struct nf_device_info {
    size_t size;
    char device[16];     /* as nf_context spells it: "cpu", "cuda:0" */
    char model[256];     /* the GPU's name, or the CPU's instruction set */
    int64_t memory;      /* bytes in all */
    int64_t processors;  /* usable cores, or multiprocessors */
    int64_t free_memory; /* bytes that the process could take now, within its cgroups and rlimits */
} nf_device_info;

#define NF_DEVICE_INFO_INIT                                                                                  \
    { sizeof(nf_device_info), "", "", 0, 0, 0 }

/* The version of the library that is loaded. */
NF_API const char *nf_version(void);

/* Describes the device that a call given this name would use. For a GPU that cannot be used, says why. */
NF_API NF_CHECKED nf_status nf_describe_device(const char *device, nf_device_info *info, nf_error *error);

/* ---- PCA ---- */

typedef struct nf_pca_options {
    size_t size;
    int64_t n_components; /* at most the lesser of the rows and the columns, which 0 stands for */
    double variance; /* unless 0, only the fewest components that explain more than this share are kept */
    int64_t center;  /* 0 leaves the mean in, which makes it a truncated SVD */
    int64_t whiten;  /* non-zero scales each column of scores to a variance of 1 */
} nf_pca_options;

#define NF_PCA_OPTIONS_INIT                                                                                  \
    { sizeof(nf_pca_options), 0, 0, 1, 0 }

/* The principal components of dense or sparse rows. The caller frees `*model`, which is NULL after a failure.
 * Its arrays are float64 for values of float64, int32 or int64, and otherwise float32:
 *   "components"                k x columns, orthonormal; the entry of greatest magnitude in each is positive
 *   "mean"                      1 x columns; zero without `center`
 *   "singular_values"           k x 1, the greatest first
 *   "explained_variance"        k x 1
 *   "explained_variance_ratio"  k x 1
 *   "noise_variance"            1 x 1: the mean variance along the components left out
 *   "n_samples"                 1 x 1, and int64
 * `scores` gets what nf_pca_transform would give for `data`. It may be NULL, and must be with `variance`.
 * `options` may be NULL. */
NF_API NF_CHECKED nf_status nf_pca(const nf_context *context, const nf_matrix *data,
                                   const nf_pca_options *options, const nf_matrix *scores, nf_arrays **model,
                                   nf_error *error);

/* From dense or sparse rows to their `scores`, which are rows x k, and back to dense rows. A result's type
 * follows its input's, as a model's does. Of `options` only `whiten` counts, and of `model` only
 * "components", "mean" and "explained_variance", which may be on a GPU. */
NF_API NF_CHECKED nf_status nf_pca_transform(const nf_context *context, const nf_matrix *data,
                                             const nf_pca_options *options, const nf_arrays *model,
                                             const nf_matrix *scores, nf_error *error);
NF_API NF_CHECKED nf_status nf_pca_inverse_transform(const nf_context *context, const nf_matrix *scores,
                                                     const nf_pca_options *options, const nf_arrays *model,
                                                     const nf_matrix *data, nf_error *error);

/* A fit as it is saved, which Python opens as a PCA. */
typedef struct nf_pca_model {
    size_t size;
    const nf_pca_options *options;   /* or NULL */
    const nf_arrays *arrays;         /* what nf_pca made */
    const char *const *column_names; /* a UTF-8 name for each column, or NULL */
} nf_pca_model;

#define NF_PCA_MODEL_INIT                                                                                    \
    { sizeof(nf_pca_model), NULL, NULL, NULL }

/* These write and read as nf_file_save and nf_file_open do. A loaded model owns all that it points to, which
 * is on the host. The caller frees `*model`, which is NULL after a failure. */
NF_API NF_CHECKED nf_status nf_pca_save(const nf_context *context, const nf_pca_model *model,
                                        const char *path, nf_error *error);
NF_API NF_CHECKED nf_status nf_pca_load(const nf_context *context, const char *path, nf_pca_model **model,
                                        nf_error *error);

/* `model` is a loaded one, or NULL. */
NF_API void nf_pca_free(nf_pca_model *model);

/* ---- k-means ---- */

typedef enum nf_kmeans_init { NF_KMEANS_PLUS_PLUS = 0, NF_KMEANS_RANDOM = 1 } nf_kmeans_init;

#define NF_AUTO_N_INIT INT32_MIN /* ten seedings if they are random, and otherwise one */

typedef struct nf_kmeans_options {
    size_t size;
    nf_metric metric; /* cosine normalises rows and centres */
    nf_kmeans_init init;
    const nf_matrix *start;   /* the first centres, shaped like `centers`; overrides `init` */
    const nf_matrix *weights; /* rows x 1, none negative */
    int64_t n_problems;       /* `data` and `centers` hold this many problems of equal size, end to end */
    int64_t n_init;           /* the best of this many seedings is kept; NF_AUTO_N_INIT chooses */
    int64_t max_iter;
    double tol; /* stop when the centres' squared shifts sum to at most tol x the mean variance */
    uint64_t seed;
    /* Non-zero places the centres for clusters of similar weight, as far as nearest-centre labels allow.
     * `tol` then bounds the sizes' variance over their squared mean, and the most even of `n_init` runs is
     * kept. */
    int64_t balanced;
    double *counts; /* NULL, or a host array that gets the weight of each cluster of one problem */
    /* Non-zero makes `data` the next batch of a stream. The centres of `start` have the weights in `counts`.
     * Each takes in the rows that are nearest to it, and moves once, to the mean of all that it has had. */
    int64_t partial;
} nf_kmeans_options;

#define NF_KMEANS_OPTIONS_INIT                                                                               \
    {                                                                                                        \
        sizeof(nf_kmeans_options), NF_EUCLIDEAN, NF_KMEANS_PLUS_PLUS, NULL, NULL, 1, 1, 300, 1e-4, 0, 0,     \
            NULL, 0                                                                                          \
    }

/* Lloyd's algorithm with exact assignments, on dense rows or one problem of sparse ones. `centers` has a row
 * per cluster: float64 for float64 data, float32 otherwise. `labels` is rows x 1, int64. `inertia` (the
 * weighted sum of squared Euclidean distances, or of cosine distances) and `n_iter` are host arrays with an
 * entry per problem. All but `centers` may be NULL. */
NF_API NF_CHECKED nf_status nf_kmeans(const nf_context *context, const nf_matrix *data,
                                      const nf_kmeans_options *options, const nf_matrix *centers,
                                      const nf_matrix *labels, double *inertia, int64_t *n_iter,
                                      nf_error *error);

/* Labels dense or sparse rows with their nearest centres. Of `options`, only metric, weights and n_problems
 * count. */
NF_API NF_CHECKED nf_status nf_kmeans_predict(const nf_context *context, const nf_matrix *data,
                                              const nf_kmeans_options *options, const nf_matrix *centers,
                                              const nf_matrix *labels, double *inertia, nf_error *error);

/* A fit as it is saved, which Python opens as a KMeans. */
typedef struct nf_kmeans_model {
    size_t size;
    const nf_kmeans_options *options; /* of one problem, or NULL; `counts` is saved, but not `weights` */
    const nf_matrix *centers, *labels;
    double inertia;
    int64_t n_iter;
    const char *const *column_names; /* a UTF-8 name for each column, or NULL */
    /* What fitting again would ask for: this many clusters, where 0 is as many as now; and if `fresh_seed` is
     * non-zero, a random seed. */
    int64_t n_clusters, fresh_seed;
} nf_kmeans_model;

#define NF_KMEANS_MODEL_INIT                                                                                 \
    { sizeof(nf_kmeans_model), NULL, NULL, NULL, 0, 0, NULL, 0, 0 }

/* These write and read as nf_file_save and nf_file_open do. A loaded model owns all that it points to, which
 * is on the host. The caller frees `*model`, which is NULL after a failure. */
NF_API NF_CHECKED nf_status nf_kmeans_save(const nf_context *context, const nf_kmeans_model *model,
                                           const char *path, nf_error *error);
NF_API NF_CHECKED nf_status nf_kmeans_load(const nf_context *context, const char *path,
                                           nf_kmeans_model **model, nf_error *error);

/* `model` is a loaded one, or NULL. */
NF_API void nf_kmeans_free(nf_kmeans_model *model);

/* ---- Neighbours ----
 *
 * `distances` (float32) and `indices` (int64) have a row per query and k columns, nearest first. A missing
 * neighbour is id -1 at distance infinity.
 *
 * `data` and `queries` may be sparse, here and for UMAP and nf_topics. Queries are converted to the form of
 * the data. */

/* The exact k nearest rows of `data` to each query. */
NF_API NF_CHECKED nf_status nf_knn(const nf_context *context, const nf_matrix *data, const nf_matrix *queries,
                                   nf_metric metric, const nf_matrix *distances, const nf_matrix *indices,
                                   nf_error *error);

/* The distance from each query to every row of `data`, in order: queries x rows, float32. The metric is not
 * NF_PRECOMPUTED. */
NF_API NF_CHECKED nf_status nf_distances(const nf_context *context, const nf_matrix *data,
                                         const nf_matrix *queries, nf_metric metric,
                                         const nf_matrix *distances, nf_error *error);

/* Every row of `data` at most `radius` from each query, exactly, as a CSR matrix whose rows are nearest
 * first: "offsets" (int64), "columns" (int32) and "distances" (float32). Fails with NF_NO_MEMORY if they
 * would not fit the host. The caller frees `*pairs`, which is NULL after a failure. */
NF_API NF_CHECKED nf_status nf_within(const nf_context *context, const nf_matrix *data,
                                      const nf_matrix *queries, double radius, nf_metric metric,
                                      nf_arrays **pairs, nf_error *error);

/* How a cell is searched. Auto takes NN-descent only for cells so large that it is the quicker. */
typedef enum nf_local { NF_LOCAL_AUTO = 0, NF_LOCAL_EXACT = 1, NF_LOCAL_NN_DESCENT = 2 } nf_local;

typedef struct nf_graph_options {
    size_t size;
    nf_metric metric;
    int32_t include_self; /* non-zero: each row is its own first neighbour, and counts towards k */
    double recall;        /* the share of true neighbours to find; 1 is exact */
    int64_t n_cells;      /* 0 lets the library choose */
    int64_t overlap;      /* cells per row; 0 lets the library choose */
    uint64_t seed;
    /* A file in which progress is kept, or NULL. If it exists the build resumes from it, by the plan that it
     * holds; one from other data or settings is refused. It is left in place at the end. Further ranks keep
     * files beside it, named like FILE.rank1, and as many ranks must resume. */
    const char *checkpoint;
    nf_local local;
} nf_graph_options;

#define NF_GRAPH_OPTIONS_INIT                                                                                \
    { sizeof(nf_graph_options), NF_EUCLIDEAN, 0, 0.98, 0, 0, 0, NULL, NF_LOCAL_AUTO }

typedef struct nf_graph_report {
    size_t size;
    double recall;            /* measured on rows that played no part in choosing the settings */
    int64_t n_cells, overlap; /* both 1 where the search was exact */
} nf_graph_report;

#define NF_GRAPH_REPORT_INIT                                                                                 \
    { sizeof(nf_graph_report), 0, 0, 0 }

/* Each row's k nearest other rows. `options` and `report` may be NULL. There are no cells for sparse rows or
 * precomputed distances, nor under Manhattan, Jaccard, or Hamming unless all values are 0 or 1, or all -1
 * or 1. n_cells, overlap, checkpoint and local are then refused. */
NF_API NF_CHECKED nf_status nf_knn_graph(const nf_context *context, const nf_matrix *data,
                                         const nf_graph_options *options, const nf_matrix *distances,
                                         const nf_matrix *indices, nf_graph_report *report, nf_error *error);

/* The distance from each dense or sparse row of `data` to the rows that its `indices` name, in their order.
 * So a graph that was found in a projection can be measured on the rows themselves. Dense rows must fit the
 * device. The metric is not NF_PRECOMPUTED. */
NF_API NF_CHECKED nf_status nf_graph_distances(const nf_context *context, const nf_matrix *data,
                                               const nf_matrix *indices, nf_metric metric,
                                               const nf_matrix *distances, nf_error *error);

/* ---- UMAP ---- */

/* NF_UMAP_AUTO starts from the principal axes in proportion, and brings the repulsion in gradually. Where
 * those axes would fold the data, or say nothing of its neighbours, it is NF_UMAP_SPECTRAL. */
typedef enum nf_umap_init {
    NF_UMAP_SPECTRAL = 0,
    NF_UMAP_PCA = 1,
    NF_UMAP_RANDOM = 2,
    NF_UMAP_AUTO = 3
} nf_umap_init;

/* A target_metric, beside those of nf_metric. */
#define NF_CATEGORICAL (-1)

/* Fields named as in umap-learn mean what they mean there. */
typedef struct nf_umap_options {
    size_t size;
    nf_metric metric;
    nf_umap_init init;
    const nf_matrix *start; /* shaped like `embedding`, and scaled to [0, 10]; overrides `init` */
    int64_t n_neighbors;    /* counts the row itself */
    int64_t n_epochs; /* -1 means 200 from 10,001 to 100,000 rows, and otherwise 500; densmap adds 200 */
    int64_t negative_sample_rate;
    double min_dist, spread;
    double a, b; /* both 0 fits them to min_dist and spread */
    double learning_rate, repulsion_strength, set_op_mix_ratio, local_connectivity;
    uint64_t seed;
    double recall; /* these three as in nf_graph_options */
    int64_t n_cells, overlap;
    /* Neighbours found earlier, with or without each row itself: at least n_neighbors - 1 others a row,
     * in any order. Indices are int64, and -1 is none. */
    const nf_matrix *knn_distances, *knn_indices;
    const char *checkpoint; /* as in nf_graph_options */
    /* For a supervised fit. Categorical labels are rows x 1, int64, and -1 is unknown. With another
     * target_metric, these are rows of any width, as `data` is. */
    const nf_matrix *labels;
    double target_weight;
    /* If not NULL, a fit that succeeds puts here what nf_umap_transform needs, for the caller to free. */
    nf_arrays **model;
    int64_t target_metric;      /* NF_CATEGORICAL, or an nf_metric */
    int64_t target_n_neighbors; /* -1 means n_neighbors */
    /* Neighbours this far or farther are dropped, and a row that is left without any is placed at NaN. 0 is
     * umap-learn's None: it is 1 under Hellinger and Jaccard, and otherwise infinity, but gives no NaN. */
    double disconnection_distance;
    int64_t densmap;
    double dens_lambda, dens_frac, dens_var_shift;
    /* NULL, or rows x 2, float32, for a fit to fill with each row's local radius in the data and in the map:
     * the logarithm of its edges' weighted mean squared length, or NaN if it has none. */
    const nf_matrix *radii;
} nf_umap_options;

#define NF_UMAP_OPTIONS_INIT                                                                                 \
    {                                                                                                        \
        sizeof(nf_umap_options), NF_EUCLIDEAN, NF_UMAP_AUTO, NULL, 15, -1, 5, 0.1, 1, 0, 0, 1, 1, 1, 1, 0,   \
            0.98, 0, 0, NULL, NULL, NULL, NULL, 0.5, NULL, NF_CATEGORICAL, -1, 0, 0, 2, 0.3, 0.1, NULL       \
    }

typedef struct nf_umap_report {
    size_t size;
    double recall; /* these three as in nf_graph_report; 0 where the neighbours were given */
    int64_t n_cells, overlap;
    int64_t n_epochs;
    double a, b;
    nf_umap_init init; /* as asked or chosen; NF_UMAP_PCA where a spectral init failed, and a note says why */
} nf_umap_report;

#define NF_UMAP_REPORT_INIT                                                                                  \
    { sizeof(nf_umap_report), 0, 0, 0, 0, 0, 0, NF_UMAP_SPECTRAL }

/* Lays the rows out in `embedding`: float32, with a column per component. Identical rows share a position.
 * `options` and `report` may be NULL. */
NF_API NF_CHECKED nf_status nf_umap(const nf_context *context, const nf_matrix *data,
                                    const nf_umap_options *options, const nf_matrix *embedding,
                                    nf_umap_report *report, nf_error *error);

/* Places `queries` in a finished map, which stays as it is. `data`, `options` and `embedding` are as in the
 * fit, and a changed row is refused if it is needed. `model` is the fit's, or the arrays of a file that holds
 * them among others. A row's position depends on no other query, and a row of `data` gets its own. */
NF_API NF_CHECKED nf_status nf_umap_transform(const nf_context *context, const nf_matrix *data,
                                              const nf_umap_options *options, const nf_matrix *embedding,
                                              const nf_arrays *model, const nf_matrix *queries,
                                              const nf_matrix *positions, nf_error *error);

/* The fuzzy graph that nf_umap would lay out, as a symmetric CSR matrix with unsorted columns: "offsets"
 * (int64), "columns" (int32) and "weights" (float32), with the data's "fingerprint" as in a model. Of
 * identical rows, the first has the edges and is joined to each other with weight 1. `data` may be NULL where
 * `options` holds neighbours. The caller frees `*graph`, which is NULL after a failure. */
NF_API NF_CHECKED nf_status nf_umap_graph(const nf_context *context, const nf_matrix *data,
                                          const nf_umap_options *options, nf_arrays **graph, nf_error *error);

/* A fit as it is saved, which Python opens as a UMAP. Its first fields are nf_umap_transform's arguments. */
typedef struct nf_umap_model {
    size_t size;
    const nf_umap_options *options; /* the fit's, or NULL; of its pointers, only `start` is saved */
    const nf_matrix *embedding;
    const nf_matrix *data;           /* NULL leaves out the training rows, and the means to transform */
    const nf_arrays *arrays;         /* what the fit put in options->model; needed with `data` */
    int64_t columns;                 /* of the training rows; may be 0 where `data` is given */
    double recall;                   /* as in nf_umap_report */
    const char *const *column_names; /* a UTF-8 name for each column, or NULL */
    /* What fitting again would ask for: these options, where NULL is `options`; this many components, where 0
     * is as many as now; and if `fresh_seed` is non-zero, a random seed. */
    const nf_umap_options *parameters;
    int64_t n_components, fresh_seed;
    int64_t output_dens;    /* and if this is non-zero, the radii */
    const nf_matrix *radii; /* the fit's, or NULL */
} nf_umap_model;

#define NF_UMAP_MODEL_INIT                                                                                   \
    { sizeof(nf_umap_model), NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, 0, 0, 0, NULL }

/* These write, read and map as nf_file_save, nf_file_open and nf_file_mmap do. A loaded model owns all that
 * it points to, which is on the host and read-only, and its `options` have the a, b and n_epochs that the fit
 * chose. The caller frees `*model`, which is NULL after a failure. */
NF_API NF_CHECKED nf_status nf_umap_save(const nf_context *context, const nf_umap_model *model,
                                         const char *path, nf_error *error);
NF_API NF_CHECKED nf_status nf_umap_load(const nf_context *context, const char *path, nf_umap_model **model,
                                         nf_error *error);
NF_API NF_CHECKED nf_status nf_umap_mmap(const nf_context *context, const char *path, nf_umap_model **model,
                                         nf_error *error);

/* `model` is a loaded one, or NULL. */
NF_API void nf_umap_free(nf_umap_model *model);

/* ---- HDBSCAN ---- */

typedef enum nf_selection { NF_EXCESS_OF_MASS = 0, NF_LEAVES = 1 } nf_selection;

/* Fields named as in scikit-learn mean what they mean there. */
typedef struct nf_hdbscan_options {
    size_t size;
    nf_metric metric;
    nf_selection selection;
    int64_t min_cluster_size;
    int64_t min_samples;      /* counts the row itself; 0 means min_cluster_size */
    int64_t max_cluster_size; /* 0 for no limit */
    double cluster_selection_epsilon, alpha;
    int32_t allow_single_cluster;
    int32_t brute_force;        /* non-zero uses no k-d tree, however few the columns */
    int32_t centroids, medoids; /* non-zero puts them in the model */
} nf_hdbscan_options;

#define NF_HDBSCAN_OPTIONS_INIT                                                                              \
    { sizeof(nf_hdbscan_options), NF_EUCLIDEAN, NF_EXCESS_OF_MASS, 5, 0, 0, 0, 1, 0, 0, 0, 0 }

/* `labels` (int64) and `probabilities` (float64) are rows x 1, and noise has -1 and 0. `*model` gets what
 * nf_hdbscan_predict needs, and in float64 the "core_distances", the "linkage" in SciPy's form, and the
 * "centroids" and "medoids", which have no rows unless asked for. The caller frees it, and it is NULL after a
 * failure. `options`, `probabilities` and `model` may be NULL. */
NF_API NF_CHECKED nf_status nf_hdbscan(const nf_context *context, const nf_matrix *data,
                                       const nf_hdbscan_options *options, const nf_matrix *labels,
                                       const nf_matrix *probabilities, nf_arrays **model, nf_error *error);

/* Labels each query with the cluster that it would join, or -1. `data` and `options` are as in the fit, and
 * changed rows are refused. A row of `data` gets its own label. */
NF_API NF_CHECKED nf_status nf_hdbscan_predict(const nf_context *context, const nf_matrix *data,
                                               const nf_hdbscan_options *options, const nf_arrays *model,
                                               const nf_matrix *queries, const nf_matrix *labels,
                                               nf_error *error);

/* The clusters of DBSCAN, less their border rows, from a model's "linkage" on the host. */
NF_API NF_CHECKED nf_status nf_hdbscan_cut(const nf_context *context, const nf_matrix *linkage,
                                           double cut_distance, int64_t min_cluster_size,
                                           const nf_matrix *labels, nf_error *error);

/* ---- Duplicates and outliers ---- */

typedef struct nf_duplicates_options {
    size_t size;
    nf_metric metric;
    const nf_matrix *against; /* the rows to match with; NULL matches `data` with itself */
    double recall;            /* the share to find of the rows that have a match; 1 is exact */
    uint64_t seed;
} nf_duplicates_options;

#define NF_DUPLICATES_OPTIONS_INIT                                                                           \
    { sizeof(nf_duplicates_options), NF_EUCLIDEAN, NULL, 0.99, 0 }

/* `first` (rows x 1, int64) gets the lowest row that each is linked to by steps of at most `distance`, which
 * may be itself. With `against`, it gets the nearest of those rows within `distance`, or -1. `recall` gets
 * the recall that was measured. It and `options` may be NULL. */
NF_API NF_CHECKED nf_status nf_duplicates(const nf_context *context, const nf_matrix *data, double distance,
                                          const nf_duplicates_options *options, const nf_matrix *first,
                                          double *recall, nf_error *error);

/* These two take a graph as nf_knn_graph gives it, with or without each row itself, and search no further.
 *
 * `first` is as above, by the graph's edges alone. A negative `*distance` is replaced by one that is far less
 * than neighbours' usually are. */
NF_API NF_CHECKED nf_status nf_graph_duplicates(const nf_context *context, const nf_matrix *distances,
                                                const nf_matrix *indices, nf_metric metric, double *distance,
                                                const nf_matrix *first, nf_error *error);

/* Each row's local outlier factor, in `scores` (rows x 1, float32). A row whose neighbours are all duplicates
 * of it scores 1, and counts for other rows as having the usual density. */
NF_API NF_CHECKED nf_status nf_outliers(const nf_context *context, const nf_matrix *distances,
                                        const nf_matrix *indices, const nf_matrix *scores, nf_error *error);

/* ---- Communities and topics ---- */

typedef struct nf_sparse_matrix nf_sparse_matrix; /* see nf_sparse_plan */

typedef struct nf_leiden_options {
    size_t size;
    double resolution; /* not negative; a greater one gives smaller communities */
    uint64_t seed;
    /* A neighbour graph, int64 and float32, with or without each row itself first. It gets UMAP's weights. */
    const nf_matrix *knn_indices, *knn_distances;
} nf_leiden_options;

#define NF_LEIDEN_OPTIONS_INIT                                                                               \
    { sizeof(nf_leiden_options), 1, 0, NULL, NULL }

/* Divides a graph into connected communities of high modularity, by the Leiden algorithm. `weights` is square
 * and not negative, and counts as its sum with its transpose; the call runs on its device. It is NULL if
 * `options` holds neighbours instead. `labels` is one column of int64, from 0 for the largest community.
 * `modularity`, which may be NULL, is at the resolution given. */
NF_API NF_CHECKED nf_status nf_leiden(const nf_context *context, const nf_sparse_matrix *weights,
                                      const nf_leiden_options *options, const nf_matrix *labels,
                                      double *modularity, nf_error *error);

typedef struct nf_topics_options {
    size_t size;
    nf_metric metric;
    uint64_t seed;
    const nf_matrix *knn_indices, *knn_distances; /* as in nf_leiden_options; NULL finds them */
} nf_topics_options;

#define NF_TOPICS_OPTIONS_INIT                                                                               \
    { sizeof(nf_topics_options), NF_EUCLIDEAN, 0, NULL, NULL }

/* Nested layers of topics, the coarsest first. Each layer holds every row, and numbers its topics from 0 for
 * the largest. The caller frees `*topics`, which is NULL after a failure. Its arrays are int64:
 *   "labels"    layers x rows
 *   "layer"     1 x 1: the default layer
 *   "offsets"   (layers + 1) x 1: where each layer's topics begin in the next three
 *   "parents"   topics x 1: in the layer before, or -1 in the first
 *   "sizes"     topics x 1
 *   "examples"  topics x 5: distinct rows, the most central first, and then -1 */
NF_API NF_CHECKED nf_status nf_topics(const nf_context *context, const nf_matrix *data,
                                      const nf_topics_options *options, nf_arrays **topics, nf_error *error);

/* ---- Search ----
 *
 * An index holds its own copy of the rows. Any device searches it, whichever built it. A GPU gets its codes
 * and graph at their first use there, and its rows too if they leave room to work; all count against
 * `memory_limit`. Searches may run at once, and beside one change at a time. A callback must not use the
 * index that its call is working on. */

typedef struct nf_index nf_index;
typedef struct nf_filter nf_filter;

typedef struct nf_index_options {
    size_t size;
    int64_t degree;         /* edges a row, from 2 to 128 */
    int64_t shards;         /* parts that are searched in a ring, on as many devices as are listed */
    const nf_matrix *ids;   /* rows x 1, int64, distinct and not negative; NULL numbers the rows from 0 */
    const nf_matrix *graph; /* each row's nearest rows, as nf_knn_graph's indices; NULL finds them */
    const nf_matrix *tune_queries; /* typical queries, to measure recall on; NULL uses rows of the data */
    uint64_t seed;
    nf_metric metric;
    /* A UTF-8 name for each column, or NULL. The index keeps a copy, for callers to match queries by. */
    const char *const *column_names;
    int64_t bits; /* of a value's code: 1, 2, 4 or 8; 0 takes those at which searches cost least */
} nf_index_options;

#define NF_INDEX_OPTIONS_INIT                                                                                \
    { sizeof(nf_index_options), 32, 1, NULL, NULL, NULL, 0, NF_EUCLIDEAN, NULL, 0 }

typedef struct nf_search_options {
    size_t size;
    double recall;  /* the share of true neighbours to find; 1 is exact */
    int64_t effort; /* the width of the beam search, up to 4,096; overrides `recall` unless 0 */
    /* One column of the ids that may be returned, which may be empty. NULL allows all. */
    const nf_matrix *allow;
    /* Unless NULL, receives the recall reached, from an exact search for up to 400 of the queries. */
    double *measured_recall;
    /* Instead of `allow`: one prepared filter, or one for each query. A NULL filter allows all. */
    nf_filter *const *filters;
    int64_t filter_count;
} nf_search_options;

#define NF_SEARCH_OPTIONS_INIT                                                                               \
    { sizeof(nf_search_options), 0.95, 0, NULL, NULL, NULL, 0 }

typedef struct nf_insert_options {
    size_t size;
    const nf_matrix *ids;   /* as for nf_index_add */
    int64_t replace;        /* non-zero: an id that is in the index gets the new row, and is not refused */
    const nf_matrix *added; /* unless NULL, receives the rows' ids: rows x 1, int64 */
} nf_insert_options;

#define NF_INSERT_OPTIONS_INIT                                                                               \
    { sizeof(nf_insert_options), NULL, 0, NULL }

typedef struct nf_index_info {
    size_t size;
    int64_t rows, columns, degree, shards;
    nf_metric metric;
    nf_type type;
    const char *const *column_names; /* NULL if it has none; they last until the index is freed */
    int64_t bits;                    /* that the codes have now */
    int64_t greatest_id;             /* ever added, even if since removed; -1 before the first rows */
} nf_index_info;

#define NF_INDEX_INFO_INIT                                                                                   \
    { sizeof(nf_index_info), 0, 0, 0, 0, NF_EUCLIDEAN, NF_FLOAT32, NULL, 0, 0 }

/* `data` may have no rows. The caller frees `*index`, which is NULL after a failure. `options` may be NULL.
 */
NF_API NF_CHECKED nf_status nf_index_build(const nf_context *context, const nf_matrix *data,
                                           const nf_index_options *options, nf_index **index,
                                           nf_error *error);

/* Results are as for nf_knn, with k up to 1,024, and `indices` holds ids. `options` may be NULL. */
NF_API NF_CHECKED nf_status nf_index_search(const nf_context *context, nf_index *index,
                                            const nf_matrix *queries, const nf_search_options *options,
                                            const nf_matrix *distances, const nf_matrix *indices,
                                            nf_error *error);

/* `data` is of the index's type. NULL `ids` go on from the greatest so far. After a failure the index is as
 * it was. */
NF_API NF_CHECKED nf_status nf_index_add(const nf_context *context, nf_index *index, const nf_matrix *data,
                                         const nf_matrix *ids, nf_error *error);

/* The same, with `options`, which may be NULL. */
NF_API NF_CHECKED nf_status nf_index_insert(const nf_context *context, nf_index *index, const nf_matrix *data,
                                            const nf_insert_options *options, nf_error *error);

/* `ids` is one column. An id that is not in the index is refused, and nothing is then removed. */
NF_API NF_CHECKED nf_status nf_index_remove(const nf_context *context, nf_index *index, const nf_matrix *ids,
                                            nf_error *error);

/* The ids, ascending, as the one column "ids". The caller frees `*ids`, which is NULL after a failure. */
NF_API NF_CHECKED nf_status nf_index_ids(const nf_context *context, nf_index *index, nf_arrays **ids,
                                         nf_error *error);

/* `found` is one column of uint8, which gets 1 for each id that is in the index, and otherwise 0. */
NF_API NF_CHECKED nf_status nf_index_contains(const nf_context *context, nf_index *index,
                                              const nf_matrix *ids, const nf_matrix *found, nf_error *error);

/* `rows` is of the index's type, and gets the row of each id. An id that is not in the index is refused. */
NF_API NF_CHECKED nf_status nf_index_get(const nf_context *context, nf_index *index, const nf_matrix *ids,
                                         const nf_matrix *rows, nf_error *error);

/* A filter that passes the ids in `allow`, or all if that is NULL, but for those in `deny`, which may be
 * NULL. Each is one column of int64, and may name ids that the index lacks. The filter serves this index
 * alone, through all its changes, and threads may share it. The caller frees `*filter`, before or after the
 * index. It is NULL after a failure. */
NF_API NF_CHECKED nf_status nf_index_filter(const nf_context *context, nf_index *index,
                                            const nf_matrix *allow, const nf_matrix *deny, nf_filter **filter,
                                            nf_error *error);

/* `filter` may be NULL. */
NF_API void nf_filter_free(nf_filter *filter);

/* Removed rows are left out of the file, and the edges that led to them are repaired there. The index itself
 * stays as it is, and may be searched meanwhile. */
NF_API NF_CHECKED nf_status nf_index_save(const nf_context *context, nf_index *index, const char *path,
                                          nf_error *error);

/* These read the file as nf_file_open does, and map it as nf_file_mmap does. */
NF_API NF_CHECKED nf_status nf_index_load(const nf_context *context, const char *path, nf_index **index,
                                          nf_error *error);
NF_API NF_CHECKED nf_status nf_index_mmap(const nf_context *context, const char *path, nf_index **index,
                                          nf_error *error);

NF_API void nf_index_describe(nf_index *index, nf_index_info *info);

/* `index` may be NULL. */
NF_API void nf_index_free(nf_index *index);

/* ---- Sparse times dense ----
 *
 * A sparse matrix is planned once, on the context's device, where it then stays, outside `memory_limit`, and
 * does all its work; later contexts' devices are ignored. It never changes, so threads may share it. */

/* A sparse matrix as the caller holds it. Give two of the first three matrices, each one column of int32 or
 * int64: `offsets` with `column_ids` is CSR, `offsets` with `row_ids` is CSC, and both ids are coordinates.
 * Entries are numbered in the order given, which may be any, and repeated ones add up. */
typedef struct nf_entries {
    size_t size;
    int64_t rows, columns;
    const nf_matrix *offsets, *row_ids, *column_ids;
    const nf_matrix *values; /* one column, rounded to float32 and finite; NULL means that all are 1 */
} nf_entries;

#define NF_ENTRIES_INIT                                                                                      \
    { sizeof(nf_entries), 0, 0, NULL, NULL, NULL, NULL }

/* Sums are always float32. NF_TF32 lets a GPU round the factors to 11 bits where that is quicker. */
typedef enum nf_precision { NF_FP32 = 0, NF_TF32 = 1 } nf_precision;

typedef struct nf_sparse_options {
    size_t size;
    nf_precision precision;
} nf_sparse_options;

#define NF_SPARSE_OPTIONS_INIT                                                                               \
    { sizeof(nf_sparse_options), NF_FP32 }

typedef struct nf_sparse_info {
    size_t size;
    int64_t rows, columns, entries;
    int32_t device; /* as in nf_matrix */
    nf_precision precision;
} nf_sparse_info;

#define NF_SPARSE_INFO_INIT                                                                                  \
    { sizeof(nf_sparse_info), 0, 0, 0, NF_HOST, NF_FP32 }

/* These three make a matrix that the caller frees, in any order, and that is NULL after a failure. `options`
 * may be NULL. A transpose keeps the entries' numbers. New `values` come in that order, and share the plan.
 */
NF_API NF_CHECKED nf_status nf_sparse_plan(const nf_context *context, const nf_entries *entries,
                                           const nf_sparse_options *options, nf_sparse_matrix **matrix,
                                           nf_error *error);
NF_API NF_CHECKED nf_status nf_sparse_transpose(const nf_context *context, const nf_sparse_matrix *matrix,
                                                nf_sparse_matrix **transpose, nf_error *error);
NF_API NF_CHECKED nf_status nf_sparse_with_values(const nf_context *context, const nf_sparse_matrix *matrix,
                                                  const nf_matrix *values, nf_sparse_matrix **changed,
                                                  nf_error *error);

/* product = matrix x dense. `product` is float32, or of the half-precision type of `dense`, and does not
 * overlap it. `values`, unless NULL, stand in for the matrix's own. Neither they nor `dense` need be finite:
 * only the rows that touch an infinity or NaN are affected.
 *
 * Where every nf_matrix is on the matrix's GPU, this function and the next only queue their work on the
 * context's stream, and the results are complete for later work on that stream. */
NF_API NF_CHECKED nf_status nf_sparse_multiply(const nf_context *context, const nf_sparse_matrix *matrix,
                                               const nf_matrix *values, const nf_matrix *dense,
                                               const nf_matrix *product, nf_error *error);

/* For each entry (i, j), the dot product of row i of `left` with row j of `right`, which is the gradient of a
 * product for the entry's value. `dots` is one column of float32. */
NF_API NF_CHECKED nf_status nf_sparse_dots(const nf_context *context, const nf_sparse_matrix *matrix,
                                           const nf_matrix *left, const nf_matrix *right,
                                           const nf_matrix *dots, nf_error *error);

/* Copies the entries out, each into one column: ids as int64, and values as float32. Any may be NULL. */
NF_API NF_CHECKED nf_status nf_sparse_entries(const nf_context *context, const nf_sparse_matrix *matrix,
                                              const nf_matrix *row_ids, const nf_matrix *column_ids,
                                              const nf_matrix *values, nf_error *error);

NF_API void nf_sparse_describe(const nf_sparse_matrix *matrix, nf_sparse_info *info);

/* Waits for work that is still queued on the matrix's GPU. `matrix` may be NULL. */
NF_API void nf_sparse_free(nf_sparse_matrix *matrix);

/* ---- Label propagation ---- */

typedef struct nf_propagate_options {
    size_t size;
    double alpha;     /* how much of a score survives each hop: above 0 and below 1 */
    double tol;       /* passes go on until each row's scores lack only about this share */
    int64_t max_iter; /* or for this many, with a warning; 0 sets no limit */
    /* A neighbour graph, int64 and float32, with or without each row itself first. It gets UMAP's weights. */
    const nf_matrix *knn_indices, *knn_distances;
} nf_propagate_options;

#define NF_PROPAGATE_OPTIONS_INIT                                                                            \
    { sizeof(nf_propagate_options), 0.9, 1e-3, 0, NULL, NULL }

/* Spreads the `known` labels, one column of int64 from 0, to the rows that have -1. Row i takes scores from
 * the rows j in its own row of `weights`, which is square, is not negative, and has its diagonal ignored; the
 * call runs on its device. It is NULL if `options` holds neighbours instead.
 *
 * `labels` (int64) and `confidence` (float32) are one column each: the label with the greatest score, and its
 * share of the row's scores. A known label stays, with 1, and a row that none reaches gets -1, with 0. */
NF_API NF_CHECKED nf_status nf_propagate(const nf_context *context, const nf_sparse_matrix *weights,
                                         const nf_matrix *known, const nf_propagate_options *options,
                                         const nf_matrix *labels, const nf_matrix *confidence,
                                         nf_error *error);

/* ---- Files ----
 *
 * Models share one container of named matrices, which docs/file-format.md specifies. A file saved by this
 * release opens in every later one. Of `context`, only threads, stream and callback count. */

typedef struct nf_file nf_file;

/* Saves up to 4,096 arrays, from the host or a GPU. `kind` says what they make up, and is spelled like a
 * name, in up to 31 characters. An older file at `path` is replaced in one step, and only on success. */
NF_API NF_CHECKED nf_status nf_file_save(const nf_context *context, const char *path, const char *kind,
                                         const nf_named_matrix *arrays, int64_t count, nf_error *error);

/* Reads a file into memory and checks all of it. The caller closes `*file`, which is NULL after a failure. */
NF_API NF_CHECKED nf_status nf_file_open(const nf_context *context, const char *path, nf_file **file,
                                         nf_error *error);

/* The same, but the file is mapped, so it may exceed memory and processes share its pages. While it is open,
 * a save or a rename may replace it, but nothing may write into it or truncate it. */
NF_API NF_CHECKED nf_status nf_file_mmap(const nf_context *context, const char *path, nf_file **file,
                                         nf_error *error);

/* These point into the file, and last until it is closed. The arrays come in the order saved: on the host,
 * dense, aligned to 64 bytes and read-only. */
NF_API const char *nf_file_kind(const nf_file *file);
NF_API const nf_named_matrix *nf_file_arrays(const nf_file *file, int64_t *count);

/* `file` may be NULL. */
NF_API void nf_file_close(nf_file *file);

#ifdef __cplusplus
}
#endif
#endif
