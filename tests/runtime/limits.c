/* One past each limit is refused before anything is read, written or allocated: every matrix here lies in a
 * page that cannot be touched, and the first allocation would fail. */
#include "support/harness.h"

#include <sys/mman.h>
#include <unistd.h>

enum { ROWS = 100, WIDTH = 4, K = 3 };

static const int64_t TOO_LONG = INT64_C(2147483648), TOO_WIDE = 1048577;

static void *forbidden;
static nf_context context;
static nf_error error;

#define FLOATS(rows, columns) (&(nf_matrix){forbidden, NF_FLOAT32, NF_HOST, rows, columns, 0})
#define IDS(rows, columns) (&(nf_matrix){forbidden, NF_INT64, NF_HOST, rows, columns, 0})

static void refused(nf_status status, const char *words) {
    EXPECT(status == NF_INVALID && strstr(error.message, words), "status %d and \"%s\", wanted \"%s\"",
           status, error.message, words);
}

static nf_status knn(int64_t rows, int64_t queries, int64_t width, int64_t k) {
    return nf_knn(&context, FLOATS(rows, width), FLOATS(queries, width), NF_EUCLIDEAN, FLOATS(queries, k),
                  IDS(queries, k), &error);
}

static nf_status graph(int64_t rows, int64_t width, int64_t k, const nf_graph_options *options) {
    return nf_knn_graph(&context, FLOATS(rows, width), options, FLOATS(rows, k), IDS(rows, k), NULL, &error);
}

static nf_status kmeans(int64_t rows, int64_t width, int64_t clusters) {
    return nf_kmeans(&context, FLOATS(rows, width), NULL, FLOATS(clusters, width), IDS(rows, 1), NULL, NULL,
                     &error);
}

static nf_status umap(int64_t rows, int64_t width, int64_t components, const nf_umap_options *options) {
    return nf_umap(&context, FLOATS(rows, width), options, FLOATS(rows, components), NULL, &error);
}

static nf_status build(int64_t rows, int64_t width, const nf_index_options *options) {
    nf_index *index;
    return nf_index_build(&context, FLOATS(rows, width), options, &index, &error);
}

static nf_status search(nf_index *index, int64_t rows, int64_t k, const nf_search_options *options) {
    return nf_index_search(&context, index, FLOATS(rows, WIDTH), options, FLOATS(rows, k), IDS(rows, k),
                           &error);
}

static void shapes(int64_t rows, int64_t width, const char *words) {
    refused(knn(rows, 1, width, K), words);
    refused(knn(ROWS, rows, width, K), words);
    refused(nf_distances(&context, FLOATS(rows, width), FLOATS(1, width), NF_DOT, FLOATS(1, rows), &error),
            words);
    refused(graph(rows, width, K, NULL), words);
    refused(kmeans(rows, width, K), words);
    refused(
        nf_kmeans_predict(&context, FLOATS(rows, width), NULL, FLOATS(K, width), IDS(rows, 1), NULL, &error),
        words);
    refused(umap(rows, width, 2, NULL), words);
    refused(build(rows, width, NULL), words);
    nf_propagate_options options = NF_PROPAGATE_OPTIONS_INIT;
    options.knn_indices = IDS(rows, width);
    options.knn_distances = FLOATS(rows, width);
    refused(nf_propagate(&context, NULL, IDS(rows, 1), &options, IDS(rows, 1), FLOATS(rows, 1), &error),
            words);
}

static void counts(void) {
    refused(kmeans(ROWS, WIDTH, ROWS + 1), "101");
    refused(knn(ROWS, 1, WIDTH, 16777217), "the limit is 16777216");
    refused(graph(TOO_LONG - 1, WIDTH, 16777217, NULL), "the limit is 16777216");
    refused(graph(ROWS, WIDTH, ROWS, NULL), "at most 99");
    nf_graph_options cells = NF_GRAPH_OPTIONS_INIT;
    cells.n_cells = ROWS + 1;
    refused(graph(ROWS, WIDTH, K, &cells), "n_cells is 101");
    cells.n_cells = cells.overlap = 65537;
    refused(graph(TOO_LONG - 1, WIDTH, K, &cells), "the limit is 65536");

    refused(umap(ROWS, WIDTH, TOO_WIDE, NULL), "the limit is 1048576");
    nf_umap_options neighbors = NF_UMAP_OPTIONS_INIT, epochs = neighbors, samples = neighbors;
    neighbors.n_neighbors = 16777217;
    epochs.n_epochs = 1000000001;
    samples.negative_sample_rate = 1000001;
    refused(umap(ROWS, WIDTH, 2, &neighbors), "to 16777216");
    refused(umap(ROWS, WIDTH, 2, &epochs), "to 1000000000");
    refused(umap(ROWS, WIDTH, 2, &samples), "to 1000000");
}

static void metrics(void) {
    nf_kmeans_options means = NF_KMEANS_OPTIONS_INIT;
    nf_umap_options map = NF_UMAP_OPTIONS_INIT;
    means.metric = map.metric = NF_DOT;
    refused(
        nf_kmeans(&context, FLOATS(ROWS, WIDTH), &means, FLOATS(K, WIDTH), IDS(ROWS, 1), NULL, NULL, &error),
        "metric is \"dot\"");
    refused(umap(ROWS, WIDTH, 2, &map), "metric is \"dot\"");
}

/* Each size is within its limit, but the bytes would overflow. */
static void products(void) {
    int64_t most = TOO_LONG - 1;
    refused(nf_distances(&context, FLOATS(most, 1), FLOATS(most, 1), NF_DOT, FLOATS(most, most), &error),
            "2^60 bytes");
    nf_matrix far_apart = *FLOATS(ROWS, WIDTH);
    far_apart.stride = INT64_MAX;
    refused(nf_knn(&context, &far_apart, FLOATS(1, WIDTH), NF_DOT, FLOATS(1, K), IDS(1, K), &error),
            "2^60 bytes");
}

static void indexes(void) {
    refused(build(ROWS, 32769, NULL), "32768");
    refused(build(0, 32769, NULL), "32768");
    nf_index_options degree = NF_INDEX_OPTIONS_INIT, shards = degree;
    degree.degree = 129;
    shards.shards = 65;
    refused(build(ROWS, WIDTH, &degree), "to 128");
    refused(build(ROWS, WIDTH, &shards), "to 64");

    float row[WIDTH] = {0};
    nf_index *index = NULL;
    nf_internal_options internal;
    nf_context plain = test_context(&internal);
    EXPECT(nf_index_build(&plain, &(nf_matrix){row, NF_FLOAT32, NF_HOST, 1, WIDTH, 0}, NULL, &index,
                          &error) == NF_OK,
           "%s", error.message);
    nf_search_options effort = NF_SEARCH_OPTIONS_INIT;
    effort.effort = 4097;
    refused(search(index, TOO_LONG, K, NULL), "2147483647");
    refused(search(index, 1, 1025, NULL), "1024");
    refused(search(index, 1, K, &effort), "4096");
    fail_allocation(&internal, 2); /* a change first makes a draft of the index's table */
    refused(nf_index_add(&plain, index, FLOATS(TOO_LONG - 1, WIDTH), NULL, &error), "2147483647");
    refused(nf_index_remove(&plain, index, IDS(TOO_LONG, 1), &error), "2147483647");
    nf_filter *filter;
    nf_matrix flags = {forbidden, NF_UINT8, NF_HOST, TOO_LONG, 1, 0};
    refused(nf_index_filter(&plain, index, IDS(TOO_LONG, 1), NULL, &filter, &error), "2147483647");
    refused(nf_index_filter(&plain, index, NULL, IDS(TOO_LONG, 1), &filter, &error), "2147483647");
    refused(nf_index_contains(&plain, index, IDS(TOO_LONG, 1), &flags, &error), "2147483647");
    refused(nf_index_get(&plain, index, IDS(TOO_LONG, 1), FLOATS(TOO_LONG, WIDTH), &error), "2147483647");
    nf_index_free(index);
}

/* The handle itself is allocated first. */
static void sparse(nf_internal_options *internal) {
    nf_sparse_matrix *matrix;
    nf_entries entries = NF_ENTRIES_INIT;
    fail_allocation(internal, 2);
    entries.row_ids = entries.column_ids = IDS(INT64_C(4294967295), 1);
    entries.rows = entries.columns = ROWS;
    refused(nf_sparse_plan(&context, &entries, NULL, &matrix, &error), "4294967294");
    entries.row_ids = entries.column_ids = IDS(1, 1);
    entries.rows = TOO_LONG;
    refused(nf_sparse_plan(&context, &entries, NULL, &matrix, &error), "2147483647");
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    forbidden = mmap(NULL, (size_t)sysconf(_SC_PAGESIZE), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    nf_internal_options internal;
    context = test_context(&internal);
    fail_allocation(&internal, 1);
    if (begin_case("rows")) shapes(TOO_LONG, WIDTH, "the limit is 2147483647");
    if (begin_case("columns")) shapes(ROWS, TOO_WIDE, "the limit is 1048576");
    if (begin_case("counts")) counts();
    if (begin_case("metrics")) metrics();
    if (begin_case("products")) products();
    if (begin_case("indexes")) indexes();
    if (begin_case("sparse")) sparse(&internal);
    return finish_tests();
}
