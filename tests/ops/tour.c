/* Small calls of the public interface that between them reach the steps that no conformance case does, so
 * that tests/cuda/sanitize.py can show every kernel to a sanitizer. Other tests judge the results. */
#include "support/harness.h"

enum { ROWS = 300, WIDTH = 8, QUERIES = 20, K = 5 };

/* One case's context, and host rows with room for results. */
typedef struct fixture {
    trial *t;
    nf_internal_options internal;
    nf_context context;
    nf_error error;
    float *values;
    int64_t *numbers; /* 0, 1, 2, ... */
    nf_matrix data, queries, distances, indices;
} fixture;

#define CALL(s, function, ...)                                                                               \
    do {                                                                                                     \
        nf_status status_ = function(&(s)->context, __VA_ARGS__, &(s)->error);                               \
        if (status_ != NF_OK) return NF_FAIL(&(s)->t->call, status_, #function ": %s", (s)->error.message);  \
    } while (0)

static nf_matrix matrix(void *data, nf_type type, int64_t rows, int64_t columns) {
    return (nf_matrix){data, type, NF_HOST, rows, columns, 0};
}

static nf_matrix rows_of(nf_matrix whole, int64_t first, int64_t rows) {
    return matrix((char *)whole.data + first * whole.columns * nf_type_size(whole.type), whole.type, rows,
                  whole.columns);
}

static nf_status blank(fixture *s, nf_type type, int64_t rows, int64_t columns, nf_matrix *made) {
    char *memory;
    ON_HOST(s->t, memory, rows * columns * nf_type_size(type));
    *made = matrix(memory, type, rows, columns);
    return NF_OK;
}

/* Three clusters that lie far apart. With `copies`, every tenth row repeats the one before. */
static nf_status draw(fixture *s, int64_t rows, bool copies) {
    ON_HOST(s->t, s->values, (rows + QUERIES) * WIDTH);
    ON_HOST(s->t, s->numbers, rows);
    for (int64_t i = 0; i < (rows + QUERIES) * WIDTH; i++)
        s->values[i] = copies && i / WIDTH % 10 == 9 ? s->values[i - WIDTH]
                                                     : (float)draw_normal(s->t) + (float)(i / WIDTH % 3 * 30);
    for (int64_t i = 0; i < rows; i++)
        s->numbers[i] = i;
    s->data = matrix(s->values, NF_FLOAT32, rows, WIDTH);
    s->queries = rows_of(s->data, rows, QUERIES);
    NF_TRY(blank(s, NF_FLOAT32, rows, K, &s->distances));
    return blank(s, NF_INT64, rows, K, &s->indices);
}

/* The rows' values, as entries in columns that are unsorted and repeat. */
static nf_status scatter(fixture *s, int64_t width, nf_csr *arrays, nf_matrix *rows) {
    int64_t entries = s->data.rows * WIDTH;
    NF_TRY(blank(s, NF_INT64, s->data.rows + 1, 1, &arrays->offsets));
    NF_TRY(blank(s, NF_INT64, entries, 1, &arrays->column_ids));
    arrays->values = matrix(s->values, NF_FLOAT32, entries, 1);
    for (int64_t i = 0; i < entries; i++) {
        ((int64_t *)arrays->offsets.data)[i / WIDTH + 1] = i + 1;
        ((int64_t *)arrays->column_ids.data)[i] = i % WIDTH == 1 ? 0 : draw_below(s->t, width);
    }
    *rows = matrix(arrays, NF_CSR, s->data.rows, width);
    return NF_OK;
}

/* ---- PCA ---- */

static nf_status principal_components(fixture *s) {
    nf_pca_options options = {sizeof options, .n_components = 2, .center = 1};
    nf_csr arrays[2];
    nf_matrix scores, inputs[3] = {s->data};
    NF_TRY(blank(s, NF_FLOAT32, s->data.rows, 2, &scores));
    NF_TRY(scatter(s, 20, &arrays[0], &inputs[1]));
    NF_TRY(scatter(s, 500, &arrays[1], &inputs[2]));
    for (int64_t i = 0; i < COUNT(inputs); i++)
        CALL(s, nf_pca, &inputs[i], &options, &scores, NULL);
    return NF_OK;
}

/* ---- k-means ---- */

static nf_status cluster(fixture *s, int64_t clusters, nf_kmeans_options options) {
    nf_matrix centres, labels;
    double inertia[2];
    options.size = sizeof options;
    options.n_init = 1;
    options.n_problems = nf_max(options.n_problems, 1);
    options.max_iter = nf_max(options.max_iter, 3);
    NF_TRY(blank(s, NF_FLOAT32, options.n_problems * clusters, WIDTH, &centres));
    NF_TRY(blank(s, NF_INT64, s->data.rows, 1, &labels));
    CALL(s, nf_kmeans, &s->data, &options, &centres, &labels, inertia, NULL);
    EXPECT(inertia[0] >= 0, "the inertia is %g", inertia[0]);
    return NF_OK;
}

static nf_status kmeans_seeded(fixture *s) {
    return cluster(s, 4, (nf_kmeans_options){0});
}

/* All but one centre of each problem start empty. */
static nf_status kmeans_refilled(fixture *s) {
    nf_matrix init;
    NF_TRY(blank(s, NF_FLOAT32, 8, WIDTH, &init));
    return cluster(s, 4, (nf_kmeans_options){.start = &init, .n_problems = 2});
}

static nf_status kmeans_balanced(fixture *s) {
    return cluster(s, 12, (nf_kmeans_options){.balanced = 1, .init = NF_KMEANS_RANDOM, .max_iter = 10});
}

/* The rows are so many that seeding takes a sample. A second call takes them in again. */
static nf_status kmeans_sparse(fixture *s) {
    nf_csr arrays;
    nf_matrix rows, first, moved;
    nf_kmeans_options options = {sizeof options, .n_problems = 1, .n_init = 1, .max_iter = 2,
                                 .counts = (double[16]){0}};
    NF_TRY(scatter(s, 100, &arrays, &rows));
    NF_TRY(blank(s, NF_FLOAT32, 16, rows.columns, &first));
    NF_TRY(blank(s, NF_FLOAT32, 16, rows.columns, &moved));
    CALL(s, nf_kmeans, &rows, &options, &first, NULL, NULL, NULL);
    options.start = &first;
    options.partial = 1;
    CALL(s, nf_kmeans, &rows, &options, &moved, NULL, NULL, NULL);
    return NF_OK;
}

/* Beside so great a value, the sums lose the other rows. */
static nf_status kmeans_lost(fixture *s) {
    nf_matrix centres;
    NF_TRY(blank(s, NF_FLOAT32, 4, WIDTH, &centres));
    s->values[0] = 1e30f;
    nf_status status = nf_kmeans(&s->context, &s->data, NULL, &centres, NULL, NULL, NULL, &s->error);
    EXPECT(status == NF_INVALID, "status %d", status);
    return NF_OK;
}

static nf_status kmeans_in_a_group(fixture *s) {
    nf_matrix weights = matrix(s->numbers, NF_INT64, s->data.rows, 1);
    s->context.device = s->t->device->number == NF_HOST ? "cpu,cpu" : "cuda:0,cuda:0";
    return cluster(s, 4, (nf_kmeans_options){.weights = &weights});
}

/* ---- Neighbours ---- */

static nf_status link_rows(fixture *s, int64_t cells, int64_t overlap, nf_local local) {
    nf_graph_options options = {sizeof options, .recall = 0.9, .n_cells = cells, .overlap = overlap,
                                .local = local};
    CALL(s, nf_knn_graph, &s->data, &options, &s->distances, &s->indices, NULL);
    EXPECT(((int64_t *)s->indices.data)[8 * K] == 9, "row 8 did not find its copy");
    return NF_OK;
}

static nf_status small_cells(fixture *s) {
    return link_rows(s, 60, 1, NF_LOCAL_EXACT);
}

/* One of the two cells is too small to descend. */
static nf_status descent(fixture *s) {
    return link_rows(s, 2, 1, NF_LOCAL_NN_DESCENT);
}

static nf_status refinement(fixture *s) {
    s->internal.graph_rounds = 1;
    return link_rows(s, 0, 0, NF_LOCAL_EXACT);
}

static nf_status streamed_corpus(fixture *s) {
    nf_matrix distances = rows_of(s->distances, 0, QUERIES), indices = rows_of(s->indices, 0, QUERIES);
    s->context.memory_limit = ENOUGH_SPARE;
    CALL(s, nf_knn, &s->data, &s->queries, NF_EUCLIDEAN, &distances, &indices);
    return NF_OK;
}

/* ---- UMAP ---- */

static nf_status lay_out(fixture *s, nf_umap_options options) {
    nf_matrix map;
    nf_arrays *model = NULL;
    options.n_neighbors = K + 1;
    options.n_epochs = 2;
    options.model = &model;
    NF_TRY(blank(s, NF_FLOAT32, s->data.rows + QUERIES, 2, &map));
    nf_matrix embedding = rows_of(map, 0, s->data.rows),
              positions = rows_of(map, s->data.rows, s->queries.rows);
    CALL(s, nf_umap, &s->data, &options, &embedding, NULL);
    nf_status status = nf_umap_transform(&s->context, &s->data, &options, &embedding, model, &s->queries,
                                         &positions, &s->error);
    nf_arrays_free(model);
    EXPECT(status == NF_OK, "nf_umap_transform: %s", s->error.message);
    return NF_OK;
}

static nf_status default_map(fixture *s) {
    return lay_out(s, (nf_umap_options)NF_UMAP_OPTIONS_INIT);
}

static nf_status spectral_map(fixture *s) {
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    options.init = NF_UMAP_SPECTRAL;
    return lay_out(s, options);
}

static nf_status supervised_map(fixture *s) {
    nf_matrix labels;
    NF_TRY(blank(s, NF_INT64, s->data.rows, 1, &labels));
    NF_TRY(link_rows(s, 1, 1, NF_LOCAL_EXACT));
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    options.init = NF_UMAP_PCA;
    options.labels = &labels;
    options.knn_distances = &s->distances;
    options.knn_indices = &s->indices;
    return lay_out(s, options);
}

static nf_status dense_map_of_targets(fixture *s) {
    nf_matrix targets = s->data, radii;
    NF_TRY(blank(s, NF_FLOAT32, s->data.rows, 2, &radii));
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    options.labels = &targets;
    options.target_metric = NF_COSINE;
    options.target_weight = 0.7;
    options.disconnection_distance = 1e9;
    options.densmap = 1;
    options.radii = &radii;
    return lay_out(s, options);
}

static nf_status propagation(fixture *s) {
    nf_matrix known = matrix(s->numbers, NF_INT64, s->data.rows, 1), labels, confidence;
    for (int64_t i = 6; i < known.rows; i++)
        s->numbers[i] = -1;
    NF_TRY(blank(s, NF_INT64, known.rows, 1, &labels));
    NF_TRY(blank(s, NF_FLOAT32, known.rows, 1, &confidence));
    NF_TRY(link_rows(s, 1, 1, NF_LOCAL_EXACT));
    nf_matrix indices = s->indices; /* on the device, where they are then read */
    int64_t *placed;
    NF_NEW(s->t->device, placed, indices.rows * K);
    NF_COPY(s->t->device, placed, indices.data, indices.rows * K);
    indices.data = placed;
    indices.device = s->t->device->number;
    s->internal.reorder = 1;
    nf_propagate_options options = {sizeof options, 0.5, 0.1, 0, &indices, &s->distances};
    CALL(s, nf_propagate, NULL, &known, &options, &labels, &confidence);

    nf_matrix nearest = s->indices, rows;
    nearest.columns = 1;
    nearest.stride = K;
    NF_TRY(blank(s, NF_INT64, known.rows, 1, &rows));
    nf_sparse_matrix *star;
    nf_entries entries = {sizeof entries, known.rows, known.rows, .row_ids = &nearest, .column_ids = &rows};
    CALL(s, nf_sparse_plan, &entries, NULL, &star);
    nf_status status = nf_sparse_entries(&s->context, star, NULL, NULL, &confidence, &s->error);
    if (status == NF_OK)
        status = nf_propagate(&s->context, star, &known, NULL, &labels, &confidence, &s->error);
    nf_sparse_free(star);
    EXPECT(status == NF_OK, "%s", s->error.message);
    return NF_OK;
}

/* ---- Search ---- */

static nf_status search(fixture *s, nf_index *index, nf_search_options options) {
    nf_matrix distances = rows_of(s->distances, 0, QUERIES), indices = rows_of(s->indices, 0, QUERIES);
    options.size = sizeof options;
    CALL(s, nf_index_search, index, &s->queries, &options, &distances, &indices);
    EXPECT(((int64_t *)indices.data)[K - 1] >= 0, "a list is short");
    return NF_OK;
}

/* The second addition edits edges that a GPU mirrors, and the third brings copies. */
static nf_status use_index(fixture *s, nf_index *index) {
    nf_matrix most = matrix(s->numbers, NF_INT64, s->data.rows * 3 / 4, 1), some = rows_of(most, 0, 60);
    nf_matrix added[] = {rows_of(s->queries, 1, 3), rows_of(s->queries, 4, 1), rows_of(s->data, 1, 2)};
    nf_search_options by_beam = {.recall = 0.9, .effort = 8};
    NF_TRY(search(s, index, by_beam));
    NF_TRY(search(s, index, (nf_search_options){.recall = 0.9, .effort = 8, .allow = &most}));
    NF_TRY(search(s, index, (nf_search_options){.recall = 1, .allow = &some}));
    s->internal.guidance = 0;
    for (int64_t i = 0; i < COUNT(added); i++) {
        CALL(s, nf_index_add, index, &added[i], NULL);
        NF_TRY(search(s, index, by_beam));
    }
    NF_TRY(search(s, index, (nf_search_options){.recall = 1, .allow = &most}));
    CALL(s, nf_index_add, index, &s->queries, NULL);
    CALL(s, nf_index_remove, index, &some);
    return search(s, index, by_beam);
}

static nf_status build_and_use(fixture *s, nf_index_options options) {
    nf_index *index;
    options.size = sizeof options;
    CALL(s, nf_index_build, &s->data, &options, &index);
    nf_status status = use_index(s, index);
    nf_index_free(index);
    return status;
}

/* A query beside an outlier is scanned for. */
static nf_status ring_index(fixture *s) {
    nf_matrix ids = matrix(s->numbers, NF_INT64, s->data.rows, 1);
    s->values[0] = *(float *)s->queries.data = 1e6f;
    s->internal.ghosts = 40;
    s->internal.guidance = 16;
    return build_and_use(s, (nf_index_options){.degree = 4, .shards = 2, .ids = &ids});
}

static nf_status dot_index(fixture *s) {
    return build_and_use(s, (nf_index_options){.degree = 8, .shards = 1, .metric = NF_DOT});
}

static nf_status index_of_a_graph(fixture *s) {
    NF_TRY(link_rows(s, 1, 1, NF_LOCAL_EXACT));
    return build_and_use(
        s, (nf_index_options){.degree = 8, .shards = 1, .metric = NF_COSINE, .graph = &s->indices});
}

static nf_status tuned_index(fixture *s) {
    return build_and_use(s, (nf_index_options){.degree = 8, .shards = 1});
}

static nf_status rows_on_host(fixture *s) {
    s->internal.rows_on_host = 1;
    return build_and_use(s, (nf_index_options){.degree = 8, .shards = 1, .metric = NF_COSINE, .bits = 1});
}

static nf_status scanned_cells(fixture *s) {
    nf_index *index;
    CALL(s, nf_index_build, &s->data, NULL, &index);
    s->internal.scan_cells = 1;
    nf_status status = search(s, index, (nf_search_options){.recall = 0.9});
    nf_index_free(index);
    return status;
}

/* Some shards lose a tenth of their nodes and are linked afresh. The others are repaired. */
static nf_status compacted_index(fixture *s) {
    nf_matrix gone = matrix(s->numbers, NF_INT64, s->data.rows / 14, 1);
    nf_index_options options = {sizeof options, 8, 12, .tune_queries = &s->queries};
    nf_index *index;
    CALL(s, nf_index_build, &s->data, &options, &index);
    nf_status status = nf_index_remove(&s->context, index, &gone, &s->error);
    nf_index_free(index);
    EXPECT(status == NF_OK, "nf_index_remove: %s", s->error.message);
    return NF_OK;
}

/* A query far from the rows is searched for again, and its answers go back among the device's. */
static nf_status retried_search(fixture *s) {
    nf_matrix distances = rows_of(s->distances, 0, QUERIES), indices = rows_of(s->indices, 0, QUERIES);
    nf_search_options options = {sizeof options, 0.9, .effort = 8};
    int64_t tally[3] = {0};
    float *placed;
    nf_index *index;
    NF_NEW(s->t->device, placed, (int64_t)QUERIES * K);
    distances.data = placed;
    distances.device = s->t->device->number;
    *(float *)s->queries.data = 1e6f;
    CALL(s, nf_index_build, &s->data, NULL, &index);
    s->internal.search_tally = tally; /* or so few rows would be scanned at once */
    nf_status status =
        nf_index_search(&s->context, index, &s->queries, &options, &distances, &indices, &s->error);
    s->internal.search_tally = NULL;
    nf_index_free(index);
    EXPECT(status == NF_OK, "nf_index_search: %s", s->error.message);
    return NF_OK;
}

/* One row of a map with cells. */
static nf_status placed_alone(fixture *s) {
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    options.n_cells = 12;
    options.overlap = 2;
    s->queries.rows = 1;
    return lay_out(s, options);
}

/* ---- HDBSCAN ---- */

/* By neighbour lists, and then, on three of the columns, by a k-d tree. */
static nf_status dense_clusters(fixture *s) {
    nf_hdbscan_options options = NF_HDBSCAN_OPTIONS_INIT;
    nf_matrix labels;
    nf_arrays *model;
    NF_TRY(blank(s, NF_INT64, s->data.rows, 1, &labels));
    CALL(s, nf_hdbscan, &s->data, NULL, &labels, NULL, NULL);
    s->data.columns = 3;
    s->data.stride = WIDTH;
    options.min_cluster_size = 40;
    options.centroids = options.medoids = 1;
    CALL(s, nf_hdbscan, &s->data, &options, &labels, NULL, &model);
    nf_arrays_free(model);
    const int64_t *found = labels.data;
    EXPECT(found[0] != found[1] && found[0] == found[3], "rows 0, 1 and 3 are in the wrong clusters");
    return NF_OK;
}

/* ---- Duplicates and outliers ---- */

static nf_status duplicates(fixture *s) {
    nf_duplicates_options options = {sizeof options, .recall = 0.9};
    nf_matrix first;
    NF_TRY(blank(s, NF_INT64, s->data.rows, 1, &first));
    CALL(s, nf_duplicates, &s->data, 1, &options, &first, NULL);
    EXPECT(((int64_t *)first.data)[9] <= 8, "row 9 is not a duplicate");
    return NF_OK;
}

static nf_status odd_rows(fixture *s) {
    nf_matrix first, scores;
    NF_TRY(blank(s, NF_INT64, s->data.rows, 1, &first));
    NF_TRY(blank(s, NF_FLOAT32, s->data.rows, 1, &scores));
    NF_TRY(link_rows(s, 1, 1, NF_LOCAL_EXACT));
    CALL(s, nf_graph_duplicates, &s->distances, &s->indices, NF_EUCLIDEAN, &(double){-1}, &first);
    CALL(s, nf_outliers, &s->distances, &s->indices, &scores);
    return NF_OK;
}

/* A star's weights are not symmetric, and its centre has a long row. */
static nf_status communities(fixture *s) {
    nf_matrix labels, centre, leaves = matrix(s->numbers, NF_INT64, s->data.rows, 1);
    NF_TRY(blank(s, NF_INT64, leaves.rows, 1, &labels));
    NF_TRY(blank(s, NF_INT64, leaves.rows, 1, &centre));
    nf_sparse_matrix *star;
    nf_entries entries = {sizeof entries, leaves.rows, leaves.rows, .row_ids = &centre,
                          .column_ids = &leaves};
    double modularity;
    CALL(s, nf_sparse_plan, &entries, NULL, &star);
    nf_status status = nf_leiden(&s->context, star, NULL, &labels, &modularity, &s->error);
    nf_sparse_free(star);
    EXPECT(status == NF_OK, "%s", s->error.message);
    return NF_OK;
}

static nf_status topic_layers(fixture *s) {
    nf_arrays *topics;
    CALL(s, nf_topics, &s->data, NULL, &topics);
    nf_arrays_free(topics);
    return NF_OK;
}

/* ---- Other metrics, and sparse rows ---- */

/* Every value of the fixture's rows as an entry, so that they need no other array than ids. */
static nf_status as_sparse(fixture *s, nf_matrix *rows) {
    nf_csr *csr;
    ON_HOST(s->t, csr, 1);
    int64_t entries = rows->rows * rows->columns;
    csr->values = matrix(rows->data, rows->type, entries, 1);
    NF_TRY(blank(s, NF_INT64, rows->rows + 1, 1, &csr->offsets));
    NF_TRY(blank(s, NF_INT64, entries, 1, &csr->column_ids));
    for (int64_t i = 0; i < entries; i++)
        ((int64_t *)csr->column_ids.data)[i] = i % rows->columns;
    for (int64_t i = 0; i <= rows->rows; i++)
        ((int64_t *)csr->offsets.data)[i] = i * rows->columns;
    *rows = matrix(csr, NF_CSR, rows->rows, rows->columns);
    return NF_OK;
}

static nf_status map_by(fixture *s, nf_metric metric) {
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    options.metric = metric;
    s->internal.graph_rounds = 1;
    return lay_out(s, options);
}

static nf_status proxy_maps(fixture *s) {
    NF_TRY(map_by(s, NF_MANHATTAN));
    for (int64_t i = 0; i < (s->data.rows + QUERIES) * WIDTH; i++)
        s->values[i] = (float)draw_below(s->t, 2);
    NF_TRY(as_sparse(s, &s->queries));
    NF_TRY(map_by(s, NF_HAMMING));
    CALL(s, nf_knn, &s->data, &s->data, NF_JACCARD, &s->distances, &s->indices);
    return NF_OK;
}

static nf_status sparse_map(fixture *s) {
    nf_graph_options options = NF_GRAPH_OPTIONS_INIT;
    options.metric = NF_DOT;
    options.include_self = 1;
    NF_TRY(as_sparse(s, &s->data));
    CALL(s, nf_knn_graph, &s->data, &options, &s->distances, &s->indices, NULL);
    return map_by(s, NF_COSINE);
}

static nf_status precomputed_map(fixture *s) {
    nf_matrix all;
    int64_t rows = s->data.rows;
    NF_TRY(blank(s, NF_FLOAT32, rows + QUERIES, rows, &all));
    CALL(s, nf_distances, &s->data, &(nf_matrix){s->values, NF_FLOAT32, NF_HOST, rows + QUERIES, WIDTH, 0},
         NF_MANHATTAN, &all);
    float *there;
    TO_DEVICE(s->t, there, (float *)all.data, rows * rows);
    s->data = (nf_matrix){there, NF_FLOAT32, s->t->call.device->number, rows, rows, 0};
    s->queries = rows_of(all, rows, QUERIES);
    NF_TRY(as_sparse(s, &s->queries));
    return map_by(s, NF_PRECOMPUTED);
}

static const struct tour_case {
    const char *name;
    nf_status (*run)(fixture *s);
    int64_t rows;
    bool distinct;
} CASES[] = {
    {"pca", principal_components, 400, false},
    {"kmeans/seeded", kmeans_seeded, ROWS, false},
    {"kmeans/refilled", kmeans_refilled, ROWS, false},
    {"kmeans/balanced", kmeans_balanced, ROWS, false},
    {"kmeans/sparse", kmeans_sparse, 17000, false},
    {"kmeans/lost", kmeans_lost, ROWS, false},
    {"kmeans/group", kmeans_in_a_group, 17000, false},
    {"knn/streamed", streamed_corpus, 40000, false},
    {"graph/small-cells", small_cells, ROWS, false},
    {"graph/descent", descent, 1200, false},
    {"umap/auto", default_map, ROWS, false},
    {"umap/spectral", spectral_map, ROWS, false},
    {"umap/supervised", supervised_map, ROWS, false},
    {"umap/densmap", dense_map_of_targets, ROWS, false},
    {"umap/proxies", proxy_maps, 500, false},
    {"umap/sparse", sparse_map, 500, false},
    {"umap/precomputed", precomputed_map, 100, false},
    {"propagate", propagation, ROWS, false},
    {"index/ring", ring_index, ROWS, false},
    {"index/dot", dot_index, ROWS, true},
    {"index/tuned", tuned_index, 2500, true},
    {"index/graph", index_of_a_graph, ROWS, false},
    {"index/rows-on-host", rows_on_host, ROWS, false},
    {"index/cells", scanned_cells, ROWS, true},
    {"index/compacted", compacted_index, ROWS, true},
    {"index/retried", retried_search, ROWS, true},
    {"umap/alone", placed_alone, 1200, true},
    {"graph/refined", refinement, 9200, false},
    {"hdbscan", dense_clusters, ROWS, false},
    {"duplicates", duplicates, 6000, false},
    {"outliers", odd_rows, ROWS, false},
    {"leiden", communities, ROWS, false},
    {"topics", topic_layers, 1200, false},
};

static nf_status run_case(trial *t, const void *argument) {
    const struct tour_case *c = argument;
    fixture s = {.t = t};
    s.context = test_context(&s.internal);
    NF_TRY(draw(&s, c->rows, !c->distinct));
    return c->run(&s);
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (int64_t i = 0; i < COUNT(CASES); i++)
        run_trial(CASES[i].name, run_case, &CASES[i]);
    return finish_tests();
}
