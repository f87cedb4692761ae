/* Every public function that can fail, at a size that takes about a millisecond. */
#include "support/faults.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { QUERIES = 40, INDEXED = 240, TUNABLE = 1100, CLUSTERS = 4, ENTRIES = ROWS * K };

static struct {
    char folder[PATH_BYTES - 32], index[PATH_BYTES];
    float rows[ROWS][WIDTH], more[TUNABLE][WIDTH], values[ENTRIES], distances[ENTRIES];
    int64_t numbers[ROWS], labels[ROWS], row_ids[ENTRIES], neighbors[ENTRIES], offsets[ROWS + 1];
    int64_t least_limit; /* about the least memory_limit in which this back end builds the graph */
} fixture;

#define MATRIX(data, type, rows, columns) (&(nf_matrix){data, type, NF_HOST, rows, columns, 0})
#define ROWS_FROM(first, count) MATRIX(fixture.rows[first], NF_FLOAT32, count, WIDTH)
#define DATA ROWS_FROM(0, ROWS)
#define REALS(rows, columns) MATRIX(c->out.reals, NF_FLOAT32, rows, columns)
#define IDS(rows, columns) MATRIX(c->out.ids, NF_INT64, rows, columns)
#define VALUES MATRIX(fixture.values, NF_FLOAT32, ENTRIES, 1)
#define LABELS MATRIX(fixture.labels, NF_INT64, ROWS, 1)
#define CALL(function, ...) function(&c->context, __VA_ARGS__, &c->error)

/* Defines an action that calls `function` with options of `type`, which the last arguments adjust. */
#define VARIANT(name, function, type, initial, ...)                                                          \
    static nf_status name(client *c) {                                                                       \
        type o = initial;                                                                                    \
        __VA_ARGS__;                                                                                         \
        return function(c, o);                                                                               \
    }

static nf_status describe(client *c) {
    nf_device_info info = NF_DEVICE_INFO_INIT;
    return nf_describe_device(c->context.device, &info, &c->error);
}

/* ---- PCA ---- */

static nf_status components(client *c, const nf_matrix *data) {
    nf_pca_options o = NF_PCA_OPTIONS_INIT;
    o.n_components = 2;
    o.whiten = 1;
    return CALL(nf_pca, data, &o, REALS(data->rows, 2), &c->arrays);
}

/* K unsorted entries in each of the first `rows` rows. */
#define SPARSE(rows)                                                                                         \
    MATRIX((&(nf_csr){*MATRIX(fixture.offsets, NF_INT64, (rows) + 1, 1),                                     \
                      *MATRIX(fixture.neighbors, NF_INT64, (int64_t)(rows)*K, 1),                            \
                      *MATRIX(fixture.values, NF_FLOAT32, (int64_t)(rows)*K, 1)}),                           \
           NF_CSR, rows, ROWS)

static nf_status pca_tall(client *c) {
    return components(c, DATA);
}

static nf_status pca_wide(client *c) {
    return components(c, ROWS_FROM(0, K));
}

static nf_status pca_sparse(client *c) {
    return components(c, SPARSE(QUERIES));
}

static nf_status pca_inverse(client *c) {
    return CALL(nf_pca_inverse_transform, MATRIX(fixture.values, NF_FLOAT32, ROWS, 2), NULL, c->arrays,
                REALS(ROWS, WIDTH));
}

/* ---- k-means and neighbours ---- */

static nf_status means(client *c, nf_kmeans_options o) {
    o.max_iter = 2;
    return CALL(nf_kmeans, DATA, &o, REALS(CLUSTERS * o.n_problems, WIDTH), IDS(ROWS, 1), NULL, NULL);
}

#define MEANS(name, ...) VARIANT(name, means, nf_kmeans_options, NF_KMEANS_OPTIONS_INIT, __VA_ARGS__)
MEANS(plus_plus, o.init = NF_KMEANS_PLUS_PLUS)
MEANS(random_twice, o.init = NF_KMEANS_RANDOM, o.n_init = 2, o.metric = NF_COSINE)
MEANS(balanced, o.balanced = 1)
MEANS(batched, o.n_problems = 3)

static nf_status weighted(client *c) {
    nf_kmeans_options o = NF_KMEANS_OPTIONS_INIT;
    o.start = ROWS_FROM(0, CLUSTERS); /* two are the same, so a cluster must be refilled */
    o.weights = MATRIX(fixture.values, NF_FLOAT32, ROWS, 1);
    return means(c, o);
}

static nf_status sparse_means(client *c) {
    nf_kmeans_options o = NF_KMEANS_OPTIONS_INIT;
    o.max_iter = o.n_init = 2;
    return CALL(nf_kmeans, SPARSE(QUERIES), &o, REALS(CLUSTERS, ROWS), IDS(QUERIES, 1), NULL, NULL);
}

static nf_status to_centres(client *c) {
    return CALL(nf_distances, MATRIX(fixture.values, NF_FLOAT32, K, ROWS), SPARSE(QUERIES), NF_COSINE,
                REALS(QUERIES, K));
}

static nf_status next_batch(client *c) {
    nf_kmeans_options o = NF_KMEANS_OPTIONS_INIT;
    o.start = ROWS_FROM(0, CLUSTERS);
    o.counts = (double[CLUSTERS]){1, 2, 3};
    o.partial = 1;
    return means(c, o);
}

static nf_status predict(client *c) {
    double inertia;
    return CALL(nf_kmeans_predict, DATA, NULL, ROWS_FROM(2, CLUSTERS), IDS(ROWS, 1), &inertia);
}

static nf_status knn(client *c) {
    return CALL(nf_knn, DATA, ROWS_FROM(0, QUERIES), NF_COSINE, REALS(QUERIES, K), IDS(QUERIES, K));
}

static nf_status distances(client *c) {
    return CALL(nf_distances, DATA, ROWS_FROM(0, 2), NF_EUCLIDEAN, REALS(2, ROWS));
}

static nf_status graph(client *c, nf_graph_options o) {
    return CALL(nf_knn_graph, DATA, &o, REALS(ROWS, K), IDS(ROWS, K), NULL);
}

#define GRAPH(name, ...) VARIANT(name, graph, nf_graph_options, NF_GRAPH_OPTIONS_INIT, __VA_ARGS__)
GRAPH(exact_graph, o.include_self = 1, o.metric = NF_DOT)
GRAPH(cells, o.n_cells = 4)
GRAPH(descent, o.n_cells = 2, o.overlap = 1, o.local = NF_LOCAL_NN_DESCENT)
GRAPH(batches, o.n_cells = 6, o.overlap = 2)
GRAPH(graph_in_little_memory, o.n_cells = 3, o.overlap = 1, c->context.memory_limit = fixture.least_limit)
GRAPH(checkpointed, o.n_cells = 4, o.overlap = 2, o.checkpoint = c->path)

static nf_status within(client *c) {
    return CALL(nf_within, DATA, ROWS_FROM(0, QUERIES), 0.7, NF_EUCLIDEAN, &c->arrays);
}

/* ---- Other metrics, and sparse rows ---- */

GRAPH(correlation_graph, o.metric = NF_CORRELATION)
GRAPH(jaccard_graph, o.metric = NF_JACCARD)

/* Enough rows for an approximate graph. Their values are also distances. */
enum { FEW = 360 };

static nf_status approximate_graph(client *c, const nf_matrix *data, nf_metric metric) {
    nf_graph_options o = NF_GRAPH_OPTIONS_INIT;
    o.metric = metric;
    o.recall = 0.5;
    c->internal.graph_rounds = 1;
    return CALL(nf_knn_graph, data, &o, REALS(data->rows, K), IDS(data->rows, K), NULL);
}

static nf_status manhattan_graph(client *c) {
    return approximate_graph(c, ROWS_FROM(0, FEW), NF_MANHATTAN);
}

static nf_status sparse_graph(client *c) {
    return approximate_graph(c, SPARSE(FEW), NF_COSINE);
}

static nf_status sparse_within(client *c) {
    return CALL(nf_within, SPARSE(QUERIES), SPARSE(2), 2, NF_MANHATTAN, &c->arrays);
}

static nf_status precomputed_knn(client *c) {
    return CALL(nf_knn, SPARSE(ROWS), SPARSE(QUERIES), NF_PRECOMPUTED, REALS(QUERIES, K), IDS(QUERIES, K));
}

/* ---- HDBSCAN ---- */

#define NARROW (&(nf_matrix){fixture.rows, NF_FLOAT32, NF_HOST, INDEXED, 2, WIDTH})

static nf_status hdbscan(client *c, nf_hdbscan_options o) {
    return CALL(nf_hdbscan, NARROW, &o, IDS(INDEXED, 1), NULL, &c->arrays);
}

#define HDBSCAN(name, ...) VARIANT(name, hdbscan, nf_hdbscan_options, NF_HDBSCAN_OPTIONS_INIT, __VA_ARGS__)
HDBSCAN(by_tree, o.min_cluster_size = 40, o.allow_single_cluster = o.centroids = o.medoids = 1)
HDBSCAN(by_lists, o.brute_force = 1, o.metric = NF_COSINE)

static nf_status hdbscan_predict(client *c) {
    return CALL(nf_hdbscan_predict, NARROW, NULL, c->arrays, NARROW, IDS(INDEXED, 1));
}

static nf_status hdbscan_cut(client *c) {
    const nf_named_matrix *part = c->arrays->items;
    while (strcmp(part->name, "linkage") != 0)
        part++;
    return CALL(nf_hdbscan_cut, &part->matrix, 0.2, 5, IDS(INDEXED, 1));
}

/* ---- Duplicates and outliers ---- */

#define NEIGHBORS MATRIX(fixture.distances, NF_FLOAT32, ROWS, K), MATRIX(fixture.neighbors, NF_INT64, ROWS, K)

/* At this distance some rows are in clumps. */
static nf_status duplicates(client *c, nf_duplicates_options o) {
    return CALL(nf_duplicates, ROWS_FROM(0, INDEXED), 0.7, &o, IDS(INDEXED, 1), NULL);
}

#define DUPLICATES(name, ...)                                                                                \
    VARIANT(name, duplicates, nf_duplicates_options, NF_DUPLICATES_OPTIONS_INIT, __VA_ARGS__)
DUPLICATES(groups, o.recall = 1)
DUPLICATES(leaks, o.against = ROWS_FROM(INDEXED, INDEXED))

static nf_status graph_distances(client *c) {
    return CALL(nf_graph_distances, DATA, MATRIX(fixture.neighbors, NF_INT64, ROWS, K), NF_COSINE,
                REALS(ROWS, K));
}

static nf_status graph_duplicates(client *c) {
    return CALL(nf_graph_duplicates, NEIGHBORS, NF_EUCLIDEAN, &(double){-1}, IDS(ROWS, 1));
}

static nf_status outliers(client *c) {
    return CALL(nf_outliers, NEIGHBORS, REALS(ROWS, 1));
}

/* ---- UMAP ---- */

static nf_umap_options brief_map(nf_umap_options o) {
    o.n_neighbors = K + 1;
    o.n_epochs = 2;
    o.a = o.b = 1;
    return o;
}

static nf_status map(client *c, nf_umap_options o) {
    o = brief_map(o);
    return CALL(nf_umap, DATA, &o, REALS(ROWS, 2), NULL);
}

#define MAP(name, ...) VARIANT(name, map, nf_umap_options, NF_UMAP_OPTIONS_INIT, __VA_ARGS__)
MAP(spectral_map, o.init = NF_UMAP_SPECTRAL, o.model = &c->arrays)
MAP(map_of_cells, o.n_cells = 4, o.overlap = 2, o.model = &c->arrays)

static nf_status supervised_map(client *c) {
    nf_umap_options o = NF_UMAP_OPTIONS_INIT;
    o.init = NF_UMAP_RANDOM;
    o.labels = LABELS;
    o.knn_indices = MATRIX(fixture.neighbors, NF_INT64, ROWS, K);
    o.knn_distances = MATRIX(fixture.distances, NF_FLOAT32, ROWS, K);
    return map(c, o);
}

static nf_status dense_map_of_targets(client *c) {
    nf_umap_options o = NF_UMAP_OPTIONS_INIT;
    nf_matrix radii = *REALS(ROWS, 2);
    radii.data = (float *)radii.data + 2 * (int64_t)ROWS; /* after the map */
    o.init = NF_UMAP_RANDOM;
    o.labels = DATA;
    o.target_metric = NF_COSINE;
    o.target_weight = 0.7;
    o.disconnection_distance = 1e9;
    o.densmap = 1;
    o.radii = &radii;
    return map(c, o);
}

static nf_status fuzzy_graph(client *c) {
    nf_umap_options o = brief_map((nf_umap_options)NF_UMAP_OPTIONS_INIT);
    NF_TRY(CALL(nf_umap_graph, DATA, &o, &c->arrays));
    memcpy(c->out.ids, c->arrays->items[0].matrix.data, ROWS * sizeof(int64_t));
    return NF_OK;
}

static nf_status fit(client *c) {
    NF_TRY(map_of_cells(c));
    memcpy(c->map, c->out.reals, sizeof c->map);
    return NF_OK;
}

static nf_status transform(client *c) {
    nf_umap_options o = brief_map((nf_umap_options)NF_UMAP_OPTIONS_INIT);
    nf_matrix queries = *MATRIX(fixture.values, NF_FLOAT32, QUERIES, WIDTH);
    return CALL(nf_umap_transform, DATA, &o, MATRIX(c->map, NF_FLOAT32, ROWS, 2), c->arrays, &queries,
                REALS(QUERIES, 2));
}

static nf_status sparse_map(client *c) {
    nf_umap_options o = brief_map((nf_umap_options)NF_UMAP_OPTIONS_INIT);
    o.model = &c->arrays;
    return CALL(nf_umap, SPARSE(QUERIES), &o, MATRIX(c->map, NF_FLOAT32, QUERIES, 2), NULL);
}

static nf_status sparse_transform(client *c) {
    nf_umap_options o = brief_map((nf_umap_options)NF_UMAP_OPTIONS_INIT);
    return CALL(nf_umap_transform, SPARSE(QUERIES), &o, MATRIX(c->map, NF_FLOAT32, QUERIES, 2), c->arrays,
                SPARSE(QUERIES + 5), REALS(QUERIES + 5, 2));
}

/* ---- Files ---- */

static nf_status save_file(client *c) {
    nf_named_matrix arrays[] = {{"rows", *DATA}, {"labels", *LABELS}};
    return CALL(nf_file_save, c->path, "test", arrays, COUNT(arrays));
}

static nf_status show_file(client *c) {
    c->out.ids[0] = (int64_t)hash_of_file(c->path);
    return NF_OK;
}

static nf_status open_file(client *c) {
    return CALL(nf_file_open, c->path, &c->file);
}

static const char *const *column_names(const char **names) {
    for (int j = 0; j < WIDTH; j++)
        names[j] = "a name";
    return names;
}

static nf_status save_pca(client *c) {
    const char *names[WIDTH];
    nf_pca_model model = {sizeof model, NULL, c->arrays, column_names(names)};
    return CALL(nf_pca_save, &model, c->path);
}

static nf_status fit_and_save_pca(client *c) {
    NF_TRY(pca_tall(c));
    return save_pca(c);
}

static nf_status load_pca(client *c) {
    return CALL(nf_pca_load, c->path, &c->pca);
}

static nf_status save_kmeans(client *c) {
    const char *names[WIDTH];
    nf_kmeans_options o = NF_KMEANS_OPTIONS_INIT;
    o.start = DATA;
    nf_kmeans_model model = {sizeof model, &o, DATA, MATRIX((int64_t[1]){0}, NF_INT64, 1, 1),
                             .column_names = column_names(names)};
    return CALL(nf_kmeans_save, &model, c->path);
}

static nf_status load_kmeans(client *c) {
    return CALL(nf_kmeans_load, c->path, &c->kmeans);
}

static nf_status save_umap(client *c) {
    const char *names[WIDTH];
    nf_umap_model model = {sizeof model, .embedding = MATRIX(c->map, NF_FLOAT32, ROWS, 2), .data = DATA,
                           .arrays = c->arrays, .column_names = column_names(names)};
    return CALL(nf_umap_save, &model, c->path);
}

static nf_status fit_and_save_umap(client *c) {
    NF_TRY(fit(c));
    return save_umap(c);
}

static nf_status load_umap(client *c) {
    return CALL(nf_umap_load, c->path, &c->umap);
}

/* ---- The index ---- */

static nf_status build(client *c) {
    nf_index_options o = NF_INDEX_OPTIONS_INIT;
    const char *names[WIDTH];
    o.column_names = column_names(names);
    o.degree = 6;
    o.shards = 2;
    o.ids = MATRIX(fixture.numbers, NF_INT64, INDEXED, 1);
    o.tune_queries = MATRIX(fixture.more, NF_FLOAT32, 10, WIDTH);
    return CALL(nf_index_build, ROWS_FROM(0, INDEXED), &o, &c->index);
}

/* Large enough to be tuned on rows of its own. */
static nf_status build_guided(client *c) {
    nf_index_options o = NF_INDEX_OPTIONS_INIT;
    o.degree = 6;
    c->internal.guidance = 24;
    return CALL(nf_index_build, MATRIX(fixture.more, NF_FLOAT32, TUNABLE, WIDTH), &o, &c->index);
}

static nf_status build_from_graph(client *c) {
    nf_index_options o = NF_INDEX_OPTIONS_INIT;
    o.degree = K;
    o.metric = NF_COSINE;
    o.graph = MATRIX(fixture.neighbors, NF_INT64, ROWS, K);
    return CALL(nf_index_build, DATA, &o, &c->index);
}

static nf_status load(client *c) {
    return CALL(nf_index_load, fixture.index, &c->index);
}

static nf_status build_empty(client *c) {
    return CALL(nf_index_build, ROWS_FROM(0, 0), NULL, &c->index);
}

/* The arrays of format 1 that are still read. */
static nf_status save_format_1(client *c) {
    int64_t settings[] = {NF_EUCLIDEAN, NF_FLOAT32, WIDTH, 6, 1, 0, QUERIES, 0};
    nf_named_matrix arrays[] = {{"settings", *MATRIX(settings, NF_INT64, 1, COUNT(settings))},
                                {"shard0.rows", *MATRIX(fixture.more, NF_FLOAT32, QUERIES, WIDTH)},
                                {"shard0.ids", *MATRIX(fixture.numbers, NF_INT64, QUERIES, 1)},
                                {"shard0.id_starts", *MATRIX(fixture.numbers, NF_INT64, QUERIES + 1, 1)}};
    return CALL(nf_file_save, c->path, "index", arrays, COUNT(arrays));
}

static nf_status convert(client *c) {
    return CALL(nf_index_mmap, c->path, &c->index);
}

static nf_status make_filter(client *c) {
    return CALL(nf_index_filter, c->index, MATRIX(fixture.numbers, NF_INT64, ROWS, 1),
                MATRIX(fixture.numbers + 30, NF_INT64, 30, 1), &c->filter);
}

static nf_status load_with_filter(client *c) {
    NF_TRY(load(c));
    return make_filter(c);
}

static nf_status save(client *c) {
    return CALL(nf_index_save, c->index, c->path);
}

static nf_status search(client *c, nf_search_options o) {
    return CALL(nf_index_search, c->index, ROWS_FROM(INDEXED, QUERIES), &o, REALS(QUERIES, K),
                IDS(QUERIES, K));
}

#define SEARCH(name, ...) VARIANT(name, search, nf_search_options, NF_SEARCH_OPTIONS_INIT, __VA_ARGS__)
SEARCH(beam_search, o.effort = 8, c->internal.guidance = -1)
SEARCH(scan, o.recall = 1, o.allow = MATRIX(fixture.numbers, NF_INT64, 50, 1))
SEARCH(filtered, o.effort = 8, o.filters = &c->filter, o.filter_count = 1)
SEARCH(scan_cells, c->internal.scan_cells = 1)
SEARCH(scan_codes, c->internal.scan_codes = 1)
SEARCH(gathering, o.effort = 8, c->internal.rows_on_host = 1)

static nf_status filter_each(client *c) {
    nf_filter *filters[QUERIES];
    for (int i = 0; i < QUERIES; i++)
        filters[i] = i % 3 ? c->filter : NULL;
    return search(
        c, (nf_search_options){sizeof(nf_search_options), 0.9, .filters = filters, .filter_count = QUERIES});
}

static nf_status get(client *c) {
    return CALL(nf_index_get, c->index, MATRIX(fixture.numbers + 150, NF_INT64, 50, 1), REALS(50, WIDTH));
}

static nf_status contains(client *c) {
    return CALL(nf_index_contains, c->index, MATRIX(fixture.numbers, NF_INT64, ROWS, 1),
                MATRIX(c->out.ids, NF_UINT8, ROWS, 1));
}

static nf_status list_ids(client *c) {
    nf_arrays *ids;
    NF_TRY(CALL(nf_index_ids, c->index, &ids));
    memcpy(c->out.ids, ids->items[0].matrix.data, (size_t)ids->items[0].matrix.rows * sizeof(int64_t));
    nf_arrays_free(ids);
    return NF_OK;
}

/* The saved file holds all of an index. */
static nf_status show_index(client *c) {
    if (!c->index) return NF_OK;
    NF_TRY(c->filter ? filtered(c) : beam_search(c));
    c->internal.guidance = 0;
    NF_TRY(save(c));
    return show_file(c);
}

static nf_status add_few(client *c) {
    return CALL(nf_index_add, c->index, ROWS_FROM(INDEXED - 2, 6), NULL);
}

static nf_status replace_few(client *c) {
    nf_insert_options o = {sizeof o, MATRIX(((int64_t[]){40, 500, 3}), NF_INT64, 3, 1), 1, IDS(3, 1)};
    return CALL(nf_index_insert, c->index, ROWS_FROM(INDEXED + 2, 3), &o);
}

/* So few that even a GPU patches the graphs. The seventh time, a review is due. */
static nf_status add_eight(client *c) {
    nf_index_info info = NF_INDEX_INFO_INIT;
    nf_index_describe(c->index, &info);
    return CALL(nf_index_add, c->index, MATRIX(fixture.more[info.rows], NF_FLOAT32, 8, WIDTH), NULL);
}

static nf_status load_and_grow(client *c) {
    NF_TRY(load_with_filter(c));
    for (int turn = 0; turn < 6; turn++)
        NF_TRY(add_eight(c));
    return NF_OK;
}

/* These two change enough for the index to be linked and tuned afresh. */
static nf_status add_many(client *c) {
    return CALL(nf_index_add, c->index, MATRIX(fixture.distances, NF_FLOAT32, 80, WIDTH), NULL);
}

static nf_status remove_many(client *c) {
    return CALL(nf_index_remove, c->index, MATRIX(fixture.numbers, NF_INT64, 80, 1));
}

static nf_status remove_few(client *c) {
    return CALL(nf_index_remove, c->index, MATRIX(fixture.numbers + 100, NF_INT64, 3, 1));
}

static nf_status load_and_remove(client *c) {
    NF_TRY(load(c));
    return remove_few(c);
}

/* The filter, and a GPU's mirrors, are left to catch up. */
static nf_status search_and_replace(client *c) {
    NF_TRY(load_with_filter(c));
    NF_TRY(filtered(c));
    return replace_few(c);
}

/* ---- Sparse matrices ---- */

static nf_status plan(client *c) {
    nf_entries e = {sizeof e,
                    ROWS,
                    ROWS,
                    .row_ids = MATRIX(fixture.row_ids, NF_INT64, ENTRIES, 1),
                    .column_ids = MATRIX(fixture.neighbors, NF_INT64, ENTRIES, 1),
                    .values = VALUES};
    c->internal.reorder = 1;
    c->internal.tile_sharing = 2;
    return CALL(nf_sparse_plan, &e, NULL, &c->matrix);
}

static nf_status transpose(client *c) {
    return CALL(nf_sparse_transpose, c->matrix, &c->derived);
}

static nf_status with_values(client *c) {
    return CALL(nf_sparse_with_values, c->matrix, MATRIX(fixture.distances, NF_FLOAT32, ENTRIES, 1),
                &c->derived);
}

static nf_status multiply(client *c) {
    return CALL(nf_sparse_multiply, c->matrix, VALUES, DATA, REALS(ROWS, WIDTH));
}

static nf_status show_matrix(client *c) {
    const nf_sparse_matrix *newest = c->derived ? c->derived : c->matrix;
    return newest ? CALL(nf_sparse_multiply, newest, NULL, DATA, REALS(ROWS, WIDTH)) : NF_OK;
}

static nf_status sddmm(client *c) {
    return CALL(nf_sparse_dots, c->matrix, DATA, DATA, REALS(ENTRIES, 1));
}

static nf_status entries(client *c) {
    return CALL(nf_sparse_entries, c->matrix, IDS(ENTRIES, 1), NULL, REALS(ENTRIES, 1));
}

static nf_status propagate(client *c) {
    nf_propagate_options o = NF_PROPAGATE_OPTIONS_INIT;
    nf_matrix indices = *MATRIX(fixture.neighbors, NF_INT64, ROWS, K),
              lengths = *MATRIX(fixture.distances, NF_FLOAT32, ROWS, K);
    o.max_iter = 3;
    o.knn_indices = c->matrix ? NULL : &indices;
    o.knn_distances = c->matrix ? NULL : &lengths;
    return CALL(nf_propagate, c->matrix, LABELS, &o, IDS(ROWS, 1), REALS(ROWS, 1));
}

/* ---- Communities and topics ---- */

static nf_status leiden(client *c) {
    nf_leiden_options o = NF_LEIDEN_OPTIONS_INIT;
    double modularity;
    o.resolution = 100; /* which leaves few levels */
    return CALL(nf_leiden, c->matrix, &o, IDS(ROWS, 1), &modularity);
}

static nf_status topics(client *c) {
    nf_arrays *found;
    NF_TRY(CALL(nf_topics, ROWS_FROM(0, 40), NULL, &found));
    memcpy(c->out.ids, found->items[0].matrix.data, 40 * sizeof(int64_t));
    nf_arrays_free(found);
    return NF_OK;
}

const job JOBS[] = {
    {"describe", NULL, describe, NULL, ONE_DEVICE},
    {"pca", NULL, pca_tall, NULL, ONE_DEVICE},
    {"pca, wide", NULL, pca_wide, NULL, ONE_DEVICE},
    {"pca, sparse", NULL, pca_sparse, NULL, ONE_DEVICE},
    {"pca, inverse", pca_tall, pca_inverse, NULL, ONE_DEVICE},
    {"kmeans++", NULL, plus_plus, NULL, DEVICES_AND_RANKS},
    {"kmeans, random", NULL, random_twice, NULL, ONE_DEVICE},
    {"kmeans, weighted", NULL, weighted, NULL, DEVICES_AND_RANKS},
    {"kmeans, balanced", NULL, balanced, NULL, ONE_DEVICE},
    {"kmeans, batched", NULL, batched, NULL, ONE_DEVICE},
    {"kmeans, sparse", NULL, sparse_means, NULL, ONE_DEVICE},
    {"kmeans, sparse distances", NULL, to_centres, NULL, ONE_DEVICE},
    {"kmeans, partial", NULL, next_batch, NULL, DEVICES},
    {"predict", NULL, predict, NULL, DEVICES_AND_RANKS},
    {"knn", NULL, knn, NULL, DEVICES_AND_RANKS},
    {"distances", NULL, distances, NULL, ONE_DEVICE},
    {"graph, exact", NULL, exact_graph, NULL, DEVICES_AND_RANKS},
    {"graph, cells", NULL, cells, NULL, ONE_DEVICE},
    {"graph, descent", NULL, descent, NULL, ONE_DEVICE},
    {"graph, batches", NULL, batches, NULL, DEVICES_AND_RANKS},
    {"graph, little memory", NULL, graph_in_little_memory, NULL, ONE_DEVICE},
    {"graph, checkpoint", NULL, checkpointed, NULL, ONE_DEVICE},
    {"graph, resumed", checkpointed, checkpointed, NULL, ONE_DEVICE},
    {"within", NULL, within, NULL, DEVICES_AND_RANKS},
    {"graph, correlation", NULL, correlation_graph, NULL, ONE_DEVICE},
    {"graph, jaccard", NULL, jaccard_graph, NULL, ONE_DEVICE},
    {"graph, manhattan", NULL, manhattan_graph, NULL, DEVICES_AND_RANKS},
    {"graph, sparse", NULL, sparse_graph, NULL, DEVICES_AND_RANKS},
    {"within, sparse", NULL, sparse_within, NULL, DEVICES_AND_RANKS},
    {"knn, precomputed", NULL, precomputed_knn, NULL, DEVICES_AND_RANKS},
    {"hdbscan, tree", NULL, by_tree, NULL, DEVICES_AND_RANKS},
    {"hdbscan, lists", NULL, by_lists, NULL, DEVICES_AND_RANKS},
    {"hdbscan, predict", by_tree, hdbscan_predict, NULL, ONE_DEVICE},
    {"hdbscan, cut", by_tree, hdbscan_cut, NULL, ONE_DEVICE},
    {"duplicates", NULL, groups, NULL, DEVICES_AND_RANKS},
    {"duplicates, against", NULL, leaks, NULL, ONE_DEVICE},
    {"distances, of a graph", NULL, graph_distances, NULL, ONE_DEVICE},
    {"duplicates, of a graph", NULL, graph_duplicates, NULL, ONE_DEVICE},
    {"outliers", NULL, outliers, NULL, ONE_DEVICE},
    {"map, spectral", NULL, spectral_map, NULL, ONE_DEVICE},
    {"map, cells", NULL, map_of_cells, NULL, ONE_DEVICE},
    {"map, supervised", NULL, supervised_map, NULL, DEVICES_AND_RANKS},
    {"map, densMAP of targets", NULL, dense_map_of_targets, NULL, DEVICES_AND_RANKS},
    {"fuzzy graph", NULL, fuzzy_graph, NULL, ONE_DEVICE},
    {"transform", fit, transform, NULL, DEVICES_AND_RANKS},
    {"map, sparse", NULL, sparse_map, NULL, DEVICES_AND_RANKS},
    {"transform, sparse", sparse_map, sparse_transform, NULL, DEVICES_AND_RANKS},
    {"file, save", NULL, save_file, show_file, ONE_DEVICE},
    {"file, open", save_file, open_file, NULL, ONE_DEVICE},
    {"pca, save", pca_tall, save_pca, show_file, ONE_DEVICE},
    {"pca, load", fit_and_save_pca, load_pca, NULL, ONE_DEVICE},
    {"kmeans, save", NULL, save_kmeans, show_file, ONE_DEVICE},
    {"kmeans, load", save_kmeans, load_kmeans, NULL, ONE_DEVICE},
    {"map, save", fit, save_umap, show_file, ONE_DEVICE},
    {"map, load", fit_and_save_umap, load_umap, NULL, ONE_DEVICE},
    {"index, build", NULL, build, show_index, ONE_DEVICE},
    {"index, guided", NULL, build_guided, show_index, ONE_DEVICE},
    {"index, from a graph", NULL, build_from_graph, show_index, ONE_DEVICE},
    {"index, empty", NULL, build_empty, show_index, ONE_DEVICE},
    {"index, format 1", save_format_1, convert, show_index, ONE_DEVICE},
    {"index, load", NULL, load, show_index, ONE_DEVICE},
    {"index, save", load, save, show_file, ONE_DEVICE},
    {"index, save after removing", load_and_remove, save, show_file, ONE_DEVICE},
    {"index, beam search", load, beam_search, NULL, DEVICES},
    {"index, scan", load, scan, NULL, DEVICES},
    {"index, cells", load, scan_cells, NULL, DEVICES},
    {"index, codes", load, scan_codes, NULL, DEVICES},
    {"index, rows on the host", load, gathering, NULL, DEVICES},
    {"index, filter", load, make_filter, show_index, ONE_DEVICE},
    {"index, filtered search", load_with_filter, filtered, NULL, DEVICES},
    {"index, a filter for each", load_with_filter, filter_each, NULL, DEVICES},
    {"index, catching up", search_and_replace, filtered, show_index, DEVICES},
    {"index, get", load, get, NULL, ONE_DEVICE},
    {"index, contains", load, contains, NULL, ONE_DEVICE},
    {"index, ids", search_and_replace, list_ids, NULL, ONE_DEVICE},
    {"index, add the first", build_empty, add_few, show_index, ONE_DEVICE},
    {"index, add few", load_with_filter, add_few, show_index, ONE_DEVICE},
    {"index, add and review", load_and_grow, add_eight, show_index, ONE_DEVICE},
    {"index, add many", load_with_filter, add_many, show_index, ONE_DEVICE},
    {"index, replace", load_with_filter, replace_few, show_index, ONE_DEVICE},
    {"index, remove few", load_with_filter, remove_few, show_index, ONE_DEVICE},
    {"index, remove many", load_with_filter, remove_many, show_index, ONE_DEVICE},
    {"sparse, plan", NULL, plan, show_matrix, ONE_DEVICE},
    {"sparse, transpose", plan, transpose, show_matrix, ONE_DEVICE},
    {"sparse, values", plan, with_values, show_matrix, ONE_DEVICE},
    {"sparse, multiply", plan, multiply, NULL, ONE_DEVICE},
    {"sparse, sddmm", plan, sddmm, NULL, ONE_DEVICE},
    {"sparse, entries", plan, entries, NULL, ONE_DEVICE},
    {"leiden", plan, leiden, NULL, ONE_DEVICE},
    {"topics", NULL, topics, NULL, DEVICES_AND_RANKS},
    {"propagate, weights", plan, propagate, NULL, ONE_DEVICE},
    {"propagate, neighbours", NULL, propagate, NULL, ONE_DEVICE},
};
const int64_t JOB_COUNT = COUNT(JOBS);

const job *job_named(const char *name) {
    const job *j = JOBS;
    while (strcmp(j->name, name) != 0)
        j++;
    return j;
}

/* ---- The fixture ---- */

static void make_data(void) {
    for (int64_t i = 0; i < ROWS; i++) {
        fixture.numbers[i] = i;
        fixture.offsets[i + 1] = (i + 1) * K;
        fixture.labels[i] = i % 10 ? -1 : i % 3;
        for (int64_t j = 0; j < WIDTH; j++) /* every ninth row is there twice */
            fixture.rows[i][j] = (float)nf_uniform(0, (uint64_t)((i - (i % 9 == 1)) * WIDTH + j));
    }
    for (int64_t i = 0; i < TUNABLE * WIDTH; i++)
        fixture.more[i / WIDTH][i % WIDTH] = (float)nf_uniform(2, (uint64_t)i);
    for (int64_t i = 0; i < ENTRIES; i++) {
        fixture.row_ids[i] = i / K;
        fixture.neighbors[i] = (i / K + 1 + i % K) % ROWS;
        fixture.values[i] = (float)nf_uniform(1, (uint64_t)i);
        fixture.distances[i] = (float)(i % K) + fixture.values[i];
    }
}

void open_fixture(void) {
    const char *parent = getenv("TMPDIR");
    (void)snprintf(fixture.folder, sizeof fixture.folder, "%s/nearfield-XXXXXX", parent ? parent : "/tmp");
    EXPECT(mkdtemp(fixture.folder), "cannot make %s", fixture.folder);
    (void)snprintf(fixture.index, sizeof fixture.index, "%s/index.nf", fixture.folder);
    make_data();
    client c;
    open_client(&c, 0, 1);
    must(build, &c);
    must(save, &c);
    for (fixture.least_limit = 20000;
         graph_in_little_memory(&c) == NF_NO_MEMORY && fixture.least_limit < INT32_MAX;)
        fixture.least_limit += fixture.least_limit / 4;
    EXPECT(rename(c.path, fixture.index) == 0, "cannot make %s", fixture.index);
    clear_client(&c);
}

const char *fixture_folder(void) {
    return fixture.folder;
}

void close_fixture(void) {
    (void)unlink(fixture.index);
    EXPECT(rmdir(fixture.folder) == 0, "files were left in %s", fixture.folder);
}
