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
typedef enum nf_status {
    NF_OK = 0,
    NF_INVALID = 1,
    NF_NO_MEMORY = 2,
    NF_IO_ERROR = 3,
    NF_DEVICE_ERROR = 4,
    NF_CANCELLED = 5
} nf_status;
typedef struct nf_error {
    char message[512];
} nf_error;
typedef enum nf_type {
    NF_FLOAT32 = 0,
    NF_FLOAT16 = 1,
    NF_BFLOAT16 = 2,
    NF_UINT8 = 3,
    NF_INT8 = 4,
    NF_FLOAT64 = 5,
    NF_INT64 = 6,
    NF_INT32 = 7,
    NF_CSR = 8
} nf_type;
#define NF_HOST (-1)
typedef struct nf_matrix {
    void *data;
    nf_type type;
    int32_t device;
    int64_t rows, columns;
    int64_t stride;
} nf_matrix;
typedef struct nf_csr {
    nf_matrix offsets;
    nf_matrix column_ids;
    nf_matrix values;
} nf_csr;
typedef struct nf_named_matrix {
    const char *name;
    nf_matrix matrix;
} nf_named_matrix;
typedef struct nf_arrays {
    const nf_named_matrix *items;
    int64_t count;
} nf_arrays;
NF_API void nf_arrays_free(nf_arrays *arrays);
typedef enum nf_metric {
    NF_EUCLIDEAN = 0,
    NF_COSINE = 1,
    NF_DOT = 2,
    NF_MANHATTAN = 3,
    NF_CORRELATION = 4,
    NF_HELLINGER = 5,
    NF_HAMMING = 6,
    NF_JACCARD = 7,
    NF_PRECOMPUTED = 8
} nf_metric;
typedef enum nf_event_kind {
    NF_PROGRESS = 0,
    NF_NOTE = 1,
    NF_WARNING = 2
} nf_event_kind;
typedef int (*nf_callback)(void *user, nf_event_kind kind, const char *text, double fraction);
typedef struct nf_message {
    void *data;
    int64_t bytes;
} nf_message;
typedef struct nf_communicator {
    size_t size;
    int64_t rank, ranks;
    int64_t local_rank;
    int (*exchange)(void *user, const nf_message *sent, const nf_message *received);
    void *user;
} nf_communicator;
#define NF_COMMUNICATOR_INIT { sizeof(nf_communicator), 0, 1, 0, NULL, NULL }
typedef struct nf_context {
    size_t size;
    const char *device;
    int64_t memory_limit;
    int64_t threads;
    void *stream;
    nf_callback callback;
    void *user;
    const void *reserved;
    const nf_communicator *communicator;
} nf_context;
#define NF_CONTEXT_INIT { sizeof(nf_context), NULL, 0, 0, NULL, NULL, NULL, NULL, NULL }
typedef struct nf_device_info {
    size_t size;
    char device[16];
    char model[256];
    int64_t memory;
    int64_t processors;
    int64_t free_memory;
} nf_device_info;
#define NF_DEVICE_INFO_INIT { sizeof(nf_device_info), "", "", 0, 0, 0 }
NF_API const char *nf_version(void);
NF_API NF_CHECKED nf_status nf_describe_device(const char *device, nf_device_info *info, nf_error *error);
typedef struct nf_pca_options {
    size_t size;
    int64_t n_components;
    double variance;
    int64_t center;
    int64_t whiten;
} nf_pca_options;
#define NF_PCA_OPTIONS_INIT { sizeof(nf_pca_options), 0, 0, 1, 0 }
NF_API NF_CHECKED nf_status nf_pca(const nf_context *context, const nf_matrix *data,
                                   const nf_pca_options *options, const nf_matrix *scores, nf_arrays **model,
                                   nf_error *error);
NF_API NF_CHECKED nf_status nf_pca_transform(const nf_context *context, const nf_matrix *data,
                                             const nf_pca_options *options, const nf_arrays *model,
                                             const nf_matrix *scores, nf_error *error);
NF_API NF_CHECKED nf_status nf_pca_inverse_transform(const nf_context *context, const nf_matrix *scores,
                                                     const nf_pca_options *options, const nf_arrays *model,
                                                     const nf_matrix *data, nf_error *error);
typedef struct nf_pca_model {
    size_t size;
    const nf_pca_options *options;
    const nf_arrays *arrays;
    const char *const *column_names;
} nf_pca_model;
#define NF_PCA_MODEL_INIT { sizeof(nf_pca_model), NULL, NULL, NULL }
NF_API NF_CHECKED nf_status nf_pca_save(const nf_context *context, const nf_pca_model *model,
                                        const char *path, nf_error *error);
NF_API NF_CHECKED nf_status nf_pca_load(const nf_context *context, const char *path, nf_pca_model **model,
                                        nf_error *error);
NF_API void nf_pca_free(nf_pca_model *model);
typedef enum nf_kmeans_init { NF_KMEANS_PLUS_PLUS = 0, NF_KMEANS_RANDOM = 1 } nf_kmeans_init;
#define NF_AUTO_N_INIT INT32_MIN
typedef struct nf_kmeans_options {
    size_t size;
    nf_metric metric;
    nf_kmeans_init init;
    const nf_matrix *start;
    const nf_matrix *weights;
    int64_t n_problems;
    int64_t n_init;
    int64_t max_iter;
    double tol;
    uint64_t seed;
    int64_t balanced;
    double *counts;
    int64_t partial;
} nf_kmeans_options;
#define NF_KMEANS_OPTIONS_INIT { sizeof(nf_kmeans_options), NF_EUCLIDEAN, NF_KMEANS_PLUS_PLUS, NULL, NULL, 1, 1, 300, 1e-4, 0, 0, NULL, 0 }
NF_API NF_CHECKED nf_status nf_kmeans(const nf_context *context, const nf_matrix *data,
                                      const nf_kmeans_options *options, const nf_matrix *centers,
                                      const nf_matrix *labels, double *inertia, int64_t *n_iter,
                                      nf_error *error);
NF_API NF_CHECKED nf_status nf_kmeans_predict(const nf_context *context, const nf_matrix *data,
                                              const nf_kmeans_options *options, const nf_matrix *centers,
                                              const nf_matrix *labels, double *inertia, nf_error *error);
typedef struct nf_kmeans_model {
    size_t size;
    const nf_kmeans_options *options;
    const nf_matrix *centers, *labels;
    double inertia;
    int64_t n_iter;
    const char *const *column_names;
    int64_t n_clusters, fresh_seed;
} nf_kmeans_model;
#define NF_KMEANS_MODEL_INIT { sizeof(nf_kmeans_model), NULL, NULL, NULL, 0, 0, NULL, 0, 0 }
NF_API NF_CHECKED nf_status nf_kmeans_save(const nf_context *context, const nf_kmeans_model *model,
                                           const char *path, nf_error *error);
NF_API NF_CHECKED nf_status nf_kmeans_load(const nf_context *context, const char *path,
                                           nf_kmeans_model **model, nf_error *error);
NF_API void nf_kmeans_free(nf_kmeans_model *model);
NF_API NF_CHECKED nf_status nf_knn(const nf_context *context, const nf_matrix *data, const nf_matrix *queries,
                                   nf_metric metric, const nf_matrix *distances, const nf_matrix *indices,
                                   nf_error *error);
NF_API NF_CHECKED nf_status nf_distances(const nf_context *context, const nf_matrix *data,
                                         const nf_matrix *queries, nf_metric metric,
                                         const nf_matrix *distances, nf_error *error);
NF_API NF_CHECKED nf_status nf_within(const nf_context *context, const nf_matrix *data,
                                      const nf_matrix *queries, double radius, nf_metric metric,
                                      nf_arrays **pairs, nf_error *error);
typedef enum nf_local { NF_LOCAL_AUTO = 0, NF_LOCAL_EXACT = 1, NF_LOCAL_NN_DESCENT = 2 } nf_local;
typedef struct nf_graph_options {
    size_t size;
    nf_metric metric;
    int32_t include_self;
    double recall;
    int64_t n_cells;
    int64_t overlap;
    uint64_t seed;
    const char *checkpoint;
    nf_local local;
} nf_graph_options;
#define NF_GRAPH_OPTIONS_INIT { sizeof(nf_graph_options), NF_EUCLIDEAN, 0, 0.98, 0, 0, 0, NULL, NF_LOCAL_AUTO }
typedef struct nf_graph_report {
    size_t size;
    double recall;
    int64_t n_cells, overlap;
} nf_graph_report;
#define NF_GRAPH_REPORT_INIT { sizeof(nf_graph_report), 0, 0, 0 }
NF_API NF_CHECKED nf_status nf_knn_graph(const nf_context *context, const nf_matrix *data,
                                         const nf_graph_options *options, const nf_matrix *distances,
                                         const nf_matrix *indices, nf_graph_report *report, nf_error *error);
NF_API NF_CHECKED nf_status nf_graph_distances(const nf_context *context, const nf_matrix *data,
                                               const nf_matrix *indices, nf_metric metric,
                                               const nf_matrix *distances, nf_error *error);
typedef enum nf_umap_init {
    NF_UMAP_SPECTRAL = 0,
    NF_UMAP_PCA = 1,
    NF_UMAP_RANDOM = 2,
    NF_UMAP_AUTO = 3
} nf_umap_init;
#define NF_CATEGORICAL (-1)
typedef struct nf_umap_options {
    size_t size;
    nf_metric metric;
    nf_umap_init init;
    const nf_matrix *start;
    int64_t n_neighbors;
    int64_t n_epochs;
    int64_t negative_sample_rate;
    double min_dist, spread;
    double a, b;
    double learning_rate, repulsion_strength, set_op_mix_ratio, local_connectivity;
    uint64_t seed;
    double recall;
    int64_t n_cells, overlap;
    const nf_matrix *knn_distances, *knn_indices;
    const char *checkpoint;
    const nf_matrix *labels;
    double target_weight;
    nf_arrays **model;
    int64_t target_metric;
    int64_t target_n_neighbors;
    double disconnection_distance;
    int64_t densmap;
    double dens_lambda, dens_frac, dens_var_shift;
    const nf_matrix *radii;
} nf_umap_options;
#define NF_UMAP_OPTIONS_INIT { sizeof(nf_umap_options), NF_EUCLIDEAN, NF_UMAP_AUTO, NULL, 15, -1, 5, 0.1, 1, 0, 0, 1, 1, 1, 1, 0, 0.98, 0, 0, NULL, NULL, NULL, NULL, 0.5, NULL, NF_CATEGORICAL, -1, 0, 0, 2, 0.3, 0.1, NULL }
typedef struct nf_umap_report {
    size_t size;
    double recall;
    int64_t n_cells, overlap;
    int64_t n_epochs;
    double a, b;
    nf_umap_init init;
} nf_umap_report;
#define NF_UMAP_REPORT_INIT { sizeof(nf_umap_report), 0, 0, 0, 0, 0, 0, NF_UMAP_SPECTRAL }
NF_API NF_CHECKED nf_status nf_umap(const nf_context *context, const nf_matrix *data,
                                    const nf_umap_options *options, const nf_matrix *embedding,
                                    nf_umap_report *report, nf_error *error);
NF_API NF_CHECKED nf_status nf_umap_transform(const nf_context *context, const nf_matrix *data,
                                              const nf_umap_options *options, const nf_matrix *embedding,
                                              const nf_arrays *model, const nf_matrix *queries,
                                              const nf_matrix *positions, nf_error *error);
NF_API NF_CHECKED nf_status nf_umap_graph(const nf_context *context, const nf_matrix *data,
                                          const nf_umap_options *options, nf_arrays **graph, nf_error *error);
typedef struct nf_umap_model {
    size_t size;
    const nf_umap_options *options;
    const nf_matrix *embedding;
    const nf_matrix *data;
    const nf_arrays *arrays;
    int64_t columns;
    double recall;
    const char *const *column_names;
    const nf_umap_options *parameters;
    int64_t n_components, fresh_seed;
    int64_t output_dens;
    const nf_matrix *radii;
} nf_umap_model;
#define NF_UMAP_MODEL_INIT { sizeof(nf_umap_model), NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, 0, 0, 0, NULL }
NF_API NF_CHECKED nf_status nf_umap_save(const nf_context *context, const nf_umap_model *model,
                                         const char *path, nf_error *error);
NF_API NF_CHECKED nf_status nf_umap_load(const nf_context *context, const char *path, nf_umap_model **model,
                                         nf_error *error);
NF_API NF_CHECKED nf_status nf_umap_mmap(const nf_context *context, const char *path, nf_umap_model **model,
                                         nf_error *error);
NF_API void nf_umap_free(nf_umap_model *model);
typedef enum nf_selection { NF_EXCESS_OF_MASS = 0, NF_LEAVES = 1 } nf_selection;
typedef struct nf_hdbscan_options {
    size_t size;
    nf_metric metric;
    nf_selection selection;
    int64_t min_cluster_size;
    int64_t min_samples;
    int64_t max_cluster_size;
    double cluster_selection_epsilon, alpha;
    int32_t allow_single_cluster;
    int32_t brute_force;
    int32_t centroids, medoids;
} nf_hdbscan_options;
#define NF_HDBSCAN_OPTIONS_INIT { sizeof(nf_hdbscan_options), NF_EUCLIDEAN, NF_EXCESS_OF_MASS, 5, 0, 0, 0, 1, 0, 0, 0, 0 }
NF_API NF_CHECKED nf_status nf_hdbscan(const nf_context *context, const nf_matrix *data,
                                       const nf_hdbscan_options *options, const nf_matrix *labels,
                                       const nf_matrix *probabilities, nf_arrays **model, nf_error *error);
NF_API NF_CHECKED nf_status nf_hdbscan_predict(const nf_context *context, const nf_matrix *data,
                                               const nf_hdbscan_options *options, const nf_arrays *model,
                                               const nf_matrix *queries, const nf_matrix *labels,
                                               nf_error *error);
NF_API NF_CHECKED nf_status nf_hdbscan_cut(const nf_context *context, const nf_matrix *linkage,
                                           double cut_distance, int64_t min_cluster_size,
                                           const nf_matrix *labels, nf_error *error);
typedef struct nf_duplicates_options {
    size_t size;
    nf_metric metric;
    const nf_matrix *against;
    double recall;
    uint64_t seed;
} nf_duplicates_options;
#define NF_DUPLICATES_OPTIONS_INIT { sizeof(nf_duplicates_options), NF_EUCLIDEAN, NULL, 0.99, 0 }
NF_API NF_CHECKED nf_status nf_duplicates(const nf_context *context, const nf_matrix *data, double distance,
                                          const nf_duplicates_options *options, const nf_matrix *first,
                                          double *recall, nf_error *error);
NF_API NF_CHECKED nf_status nf_graph_duplicates(const nf_context *context, const nf_matrix *distances,
                                                const nf_matrix *indices, nf_metric metric, double *distance,
                                                const nf_matrix *first, nf_error *error);
NF_API NF_CHECKED nf_status nf_outliers(const nf_context *context, const nf_matrix *distances,
                                        const nf_matrix *indices, const nf_matrix *scores, nf_error *error);
typedef struct nf_sparse_matrix nf_sparse_matrix;
typedef struct nf_leiden_options {
    size_t size;
    double resolution;
    uint64_t seed;
    const nf_matrix *knn_indices, *knn_distances;
} nf_leiden_options;
#define NF_LEIDEN_OPTIONS_INIT { sizeof(nf_leiden_options), 1, 0, NULL, NULL }
NF_API NF_CHECKED nf_status nf_leiden(const nf_context *context, const nf_sparse_matrix *weights,
                                      const nf_leiden_options *options, const nf_matrix *labels,
                                      double *modularity, nf_error *error);
typedef struct nf_topics_options {
    size_t size;
    nf_metric metric;
    uint64_t seed;
    const nf_matrix *knn_indices, *knn_distances;
} nf_topics_options;
#define NF_TOPICS_OPTIONS_INIT { sizeof(nf_topics_options), NF_EUCLIDEAN, 0, NULL, NULL }
NF_API NF_CHECKED nf_status nf_topics(const nf_context *context, const nf_matrix *data,
                                      const nf_topics_options *options, nf_arrays **topics, nf_error *error);
typedef struct nf_index nf_index;
typedef struct nf_filter nf_filter;
typedef struct nf_index_options {
    size_t size;
    int64_t degree;
    int64_t shards;
    const nf_matrix *ids;
    const nf_matrix *graph;
    const nf_matrix *tune_queries;
    uint64_t seed;
    nf_metric metric;
    const char *const *column_names;
    int64_t bits;
} nf_index_options;
#define NF_INDEX_OPTIONS_INIT { sizeof(nf_index_options), 32, 1, NULL, NULL, NULL, 0, NF_EUCLIDEAN, NULL, 0 }
typedef struct nf_search_options {
    size_t size;
    double recall;
    int64_t effort;
    const nf_matrix *allow;
    double *measured_recall;
    nf_filter *const *filters;
    int64_t filter_count;
} nf_search_options;
#define NF_SEARCH_OPTIONS_INIT { sizeof(nf_search_options), 0.95, 0, NULL, NULL, NULL, 0 }
typedef struct nf_insert_options {
    size_t size;
    const nf_matrix *ids;
    int64_t replace;
    const nf_matrix *added;
} nf_insert_options;
#define NF_INSERT_OPTIONS_INIT { sizeof(nf_insert_options), NULL, 0, NULL }
typedef struct nf_index_info {
    size_t size;
    int64_t rows, columns, degree, shards;
    nf_metric metric;
    nf_type type;
    const char *const *column_names;
    int64_t bits;
    int64_t greatest_id;
} nf_index_info;
#define NF_INDEX_INFO_INIT { sizeof(nf_index_info), 0, 0, 0, 0, NF_EUCLIDEAN, NF_FLOAT32, NULL, 0, 0 }
NF_API NF_CHECKED nf_status nf_index_build(const nf_context *context, const nf_matrix *data,
                                           const nf_index_options *options, nf_index **index,
                                           nf_error *error);
NF_API NF_CHECKED nf_status nf_index_search(const nf_context *context, nf_index *index,
                                            const nf_matrix *queries, const nf_search_options *options,
                                            const nf_matrix *distances, const nf_matrix *indices,
                                            nf_error *error);
NF_API NF_CHECKED nf_status nf_index_add(const nf_context *context, nf_index *index, const nf_matrix *data,
                                         const nf_matrix *ids, nf_error *error);
NF_API NF_CHECKED nf_status nf_index_insert(const nf_context *context, nf_index *index, const nf_matrix *data,
                                            const nf_insert_options *options, nf_error *error);
NF_API NF_CHECKED nf_status nf_index_remove(const nf_context *context, nf_index *index, const nf_matrix *ids,
                                            nf_error *error);
NF_API NF_CHECKED nf_status nf_index_ids(const nf_context *context, nf_index *index, nf_arrays **ids,
                                         nf_error *error);
NF_API NF_CHECKED nf_status nf_index_contains(const nf_context *context, nf_index *index,
                                              const nf_matrix *ids, const nf_matrix *found, nf_error *error);
NF_API NF_CHECKED nf_status nf_index_get(const nf_context *context, nf_index *index, const nf_matrix *ids,
                                         const nf_matrix *rows, nf_error *error);
NF_API NF_CHECKED nf_status nf_index_filter(const nf_context *context, nf_index *index,
                                            const nf_matrix *allow, const nf_matrix *deny, nf_filter **filter,
                                            nf_error *error);
NF_API void nf_filter_free(nf_filter *filter);
NF_API NF_CHECKED nf_status nf_index_save(const nf_context *context, nf_index *index, const char *path,
                                          nf_error *error);
NF_API NF_CHECKED nf_status nf_index_load(const nf_context *context, const char *path, nf_index **index,
                                          nf_error *error);
NF_API NF_CHECKED nf_status nf_index_mmap(const nf_context *context, const char *path, nf_index **index,
                                          nf_error *error);
NF_API void nf_index_describe(nf_index *index, nf_index_info *info);
NF_API void nf_index_free(nf_index *index);
typedef struct nf_entries {
    size_t size;
    int64_t rows, columns;
    const nf_matrix *offsets, *row_ids, *column_ids;
    const nf_matrix *values;
} nf_entries;
#define NF_ENTRIES_INIT { sizeof(nf_entries), 0, 0, NULL, NULL, NULL, NULL }
typedef enum nf_precision { NF_FP32 = 0, NF_TF32 = 1 } nf_precision;
typedef struct nf_sparse_options {
    size_t size;
    nf_precision precision;
} nf_sparse_options;
#define NF_SPARSE_OPTIONS_INIT { sizeof(nf_sparse_options), NF_FP32 }
typedef struct nf_sparse_info {
    size_t size;
    int64_t rows, columns, entries;
    int32_t device;
    nf_precision precision;
} nf_sparse_info;
#define NF_SPARSE_INFO_INIT { sizeof(nf_sparse_info), 0, 0, 0, NF_HOST, NF_FP32 }
NF_API NF_CHECKED nf_status nf_sparse_plan(const nf_context *context, const nf_entries *entries,
                                           const nf_sparse_options *options, nf_sparse_matrix **matrix,
                                           nf_error *error);
NF_API NF_CHECKED nf_status nf_sparse_transpose(const nf_context *context, const nf_sparse_matrix *matrix,
                                                nf_sparse_matrix **transpose, nf_error *error);
NF_API NF_CHECKED nf_status nf_sparse_with_values(const nf_context *context, const nf_sparse_matrix *matrix,
                                                  const nf_matrix *values, nf_sparse_matrix **changed,
                                                  nf_error *error);
NF_API NF_CHECKED nf_status nf_sparse_multiply(const nf_context *context, const nf_sparse_matrix *matrix,
                                               const nf_matrix *values, const nf_matrix *dense,
                                               const nf_matrix *product, nf_error *error);
NF_API NF_CHECKED nf_status nf_sparse_dots(const nf_context *context, const nf_sparse_matrix *matrix,
                                           const nf_matrix *left, const nf_matrix *right,
                                           const nf_matrix *dots, nf_error *error);
NF_API NF_CHECKED nf_status nf_sparse_entries(const nf_context *context, const nf_sparse_matrix *matrix,
                                              const nf_matrix *row_ids, const nf_matrix *column_ids,
                                              const nf_matrix *values, nf_error *error);
NF_API void nf_sparse_describe(const nf_sparse_matrix *matrix, nf_sparse_info *info);
NF_API void nf_sparse_free(nf_sparse_matrix *matrix);
typedef struct nf_propagate_options {
    size_t size;
    double alpha;
    double tol;
    int64_t max_iter;
    const nf_matrix *knn_indices, *knn_distances;
} nf_propagate_options;
#define NF_PROPAGATE_OPTIONS_INIT { sizeof(nf_propagate_options), 0.9, 1e-3, 0, NULL, NULL }
NF_API NF_CHECKED nf_status nf_propagate(const nf_context *context, const nf_sparse_matrix *weights,
                                         const nf_matrix *known, const nf_propagate_options *options,
                                         const nf_matrix *labels, const nf_matrix *confidence,
                                         nf_error *error);
typedef struct nf_file nf_file;
NF_API NF_CHECKED nf_status nf_file_save(const nf_context *context, const char *path, const char *kind,
                                         const nf_named_matrix *arrays, int64_t count, nf_error *error);
NF_API NF_CHECKED nf_status nf_file_open(const nf_context *context, const char *path, nf_file **file,
                                         nf_error *error);
NF_API NF_CHECKED nf_status nf_file_mmap(const nf_context *context, const char *path, nf_file **file,
                                         nf_error *error);
NF_API const char *nf_file_kind(const nf_file *file);
NF_API const nf_named_matrix *nf_file_arrays(const nf_file *file, int64_t *count);
NF_API void nf_file_close(nf_file *file);
#ifdef __cplusplus
}
#endif
#endif
