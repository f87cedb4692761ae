/* The public C interface: what a caller in C can do, or do wrong, that Python cannot. */
#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROWS = 600, WIDTH = 64, CLUSTERS = 16, K = 6, MOST_ALLOCATIONS = 100000 };

static float values[ROWS][WIDTH];
static const nf_matrix DATA = {values, NF_FLOAT32, NF_HOST, ROWS, WIDTH, 0};

typedef struct results {
    float centers[CLUSTERS][WIDTH], distances[ROWS][K], embedding[ROWS][2];
    int64_t labels[ROWS], indices[ROWS][K];
} results;

static results got, wanted;

static nf_matrix floats(void *data, int64_t rows, int64_t columns) {
    return (nf_matrix){data, NF_FLOAT32, NF_HOST, rows, columns, 0};
}

static nf_matrix ids(void *data, int64_t columns) {
    return (nf_matrix){data, NF_INT64, NF_HOST, ROWS, columns, 0};
}

/* ---- One call of each kind ---- */

static nf_status kmeans_with(const nf_context *context, const nf_matrix *data,
                             const nf_kmeans_options *options, nf_error *error) {
    nf_matrix centers = floats(got.centers, CLUSTERS, WIDTH), labels = ids(got.labels, 1);
    return nf_kmeans(context, data, options, &centers, &labels, NULL, NULL, error);
}

static nf_status graph_with(const nf_context *context, const nf_graph_options *options,
                            nf_graph_report *report, nf_error *error) {
    nf_matrix distances = floats(got.distances, ROWS, K), indices = ids(got.indices, K);
    return nf_knn_graph(context, &DATA, options, &distances, &indices, report, error);
}

static nf_status kmeans(const nf_context *context, nf_error *error) {
    nf_kmeans_options options = NF_KMEANS_OPTIONS_INIT;
    options.max_iter = 4;
    return kmeans_with(context, &DATA, &options, error);
}

static nf_status knn(const nf_context *context, nf_error *error) {
    nf_matrix distances = floats(got.distances, ROWS, K), indices = ids(got.indices, K);
    return nf_knn(context, &DATA, &DATA, NF_COSINE, &distances, &indices, error);
}

static nf_status knn_graph(const nf_context *context, nf_error *error) {
    nf_graph_options options = NF_GRAPH_OPTIONS_INIT;
    options.n_cells = 6;
    return graph_with(context, &options, NULL, error);
}

static nf_status umap(const nf_context *context, nf_error *error) {
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    options.n_epochs = 3;
    nf_matrix data = floats(values, ROWS / 4, WIDTH), embedding = floats(got.embedding, ROWS / 4, 2);
    return nf_umap(context, &data, &options, &embedding, NULL, error);
}

/* A supervised fit of a few rows in cells, its fuzzy graph, and then every row placed in its map. */
static nf_status umap_model(const nf_context *context, nf_error *error) {
    enum { FITTED = ROWS / 4 };
    float layout[FITTED][2];
    int64_t classes[FITTED];
    for (int64_t i = 0; i < FITTED; i++)
        classes[i] = i % 4 - 1;
    nf_matrix data = floats(values, FITTED, WIDTH), embedding = floats(layout, FITTED, 2);
    nf_matrix labels = {classes, NF_INT64, NF_HOST, FITTED, 1, 0}, positions = floats(got.embedding, ROWS, 2);
    nf_arrays *model = NULL, *graph = NULL;
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    options.metric = NF_COSINE;
    options.init = NF_UMAP_RANDOM;
    options.n_epochs = 3;
    options.n_cells = 4;
    options.labels = &labels;
    options.model = &model;
    nf_status status = nf_umap(context, &data, &options, &embedding, NULL, error);
    EXPECT((status == NF_OK) == (model != NULL), "a model must come of success alone");
    if (status == NF_OK) status = nf_umap_graph(context, &data, &options, &graph, error);
    if (status == NF_OK)
        status = nf_umap_transform(context, &data, &options, &embedding, model, &DATA, &positions, error);
    nf_arrays_free(model);
    nf_arrays_free(graph);
    return status;
}

/* ---- Indexes, of the first INDEXED rows, in two shards ---- */

enum { INDEXED = 200, PROBES = 20 };

static char index_path[] = "/tmp/nearfield-index-XXXXXX";

static nf_status search(const nf_context *context, nf_index *index, results *into, nf_error *error) {
    nf_search_options options = NF_SEARCH_OPTIONS_INIT;
    options.effort = K;
    nf_matrix queries = floats(values[INDEXED - PROBES / 2], PROBES, WIDTH);
    nf_matrix distances = floats(into->distances, PROBES, K), indices = ids(into->indices, K);
    indices.rows = PROBES;
    return nf_index_search(context, index, &queries, &options, &distances, &indices, error);
}

static void search_plainly(nf_index *index, results *into) {
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    EXPECT(search(&context, index, into, NULL) == NF_OK, "the index cannot be searched");
}

static nf_status build_index(const nf_context *context, nf_index **index, nf_error *error) {
    nf_matrix data = floats(values, INDEXED, WIDTH);
    nf_index_options options = NF_INDEX_OPTIONS_INIT;
    options.metric = NF_COSINE;
    options.degree = 8;
    options.shards = 2;
    return nf_index_build(context, &data, &options, index, error);
}

static void save_index(void) {
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    nf_index *index = NULL;
    EXPECT(close(mkstemp(index_path)) == 0 && build_index(&context, &index, NULL) == NF_OK &&
               nf_index_save(&context, index, index_path, NULL) == NF_OK,
           "cannot save an index in %s", index_path);
    nf_index_free(index);
}

static nf_status index_build(const nf_context *context, nf_error *error) {
    nf_index *index;
    nf_status status = build_index(context, &index, error);
    EXPECT((status == NF_OK) == (index != NULL), "an index must come of success alone");
    if (index) search_plainly(index, &got);
    nf_index_free(index);
    return status;
}

static nf_status index_file(const nf_context *context, nf_error *error) {
    nf_index *index;
    nf_status status = nf_index_load(context, index_path, &index, error);
    EXPECT((status == NF_OK) == (index != NULL), "an index must come of success alone");
    if (status == NF_OK) status = search(context, index, &got, error);
    if (status == NF_OK) status = nf_index_save(context, index, index_path, error);
    nf_index_free(index);
    return status;
}

/* Adds rows, some of which it has already, or removes enough to be linked afresh. */
static nf_status change_index(const nf_context *context, bool adding, nf_error *error) {
    static results before, after;
    int64_t numbers[INDEXED / 4];
    for (int64_t i = 0; i < COUNT(numbers); i++)
        numbers[i] = adding ? ROWS - i : INDEXED - 1 - 2 * i;
    nf_matrix data = floats(values[INDEXED - 5], PROBES, WIDTH), named = ids(numbers, 1);
    named.rows = adding ? PROBES : COUNT(numbers);
    nf_index *index;
    NF_TRY(nf_index_load(NULL, index_path, &index, error));
    search_plainly(index, &before);
    nf_status status = adding ? nf_index_add(context, index, &data, &named, error)
                              : nf_index_remove(context, index, &named, error);
    search_plainly(index, status == NF_OK ? &got : &after);
    nf_index_info info = NF_INDEX_INFO_INIT;
    nf_index_describe(index, &info);
    EXPECT(status == NF_OK ||
               (info.rows == INDEXED && !memcmp((char *)&before, (char *)&after, sizeof after)),
           "a failure changed the index");
    nf_index_free(index);
    return status;
}

static nf_status index_add(const nf_context *context, nf_error *error) {
    return change_index(context, true, error);
}

static nf_status index_remove(const nf_context *context, nf_error *error) {
    return change_index(context, false, error);
}

typedef nf_status (*entry_point)(const nf_context *context, nf_error *error);

/* ---- Expectations ---- */

static void expect_status(nf_status status, const nf_error *error, nf_status right, const char *words) {
    EXPECT(status == right && strstr(error->message, words), "status %d and \"%s\", wanted %d and \"%s\"",
           status, error->message, right, words);
}

static void keep_results(void) {
    wanted = got;
    memset(&got, 0, sizeof got);
}

static void expect_same_results(const char *when) {
    EXPECT(memcmp((char *)&got, (char *)&wanted, sizeof got) == 0, "the results differ %s", when);
}

static void run_plainly(entry_point call) {
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    nf_error error = {"left over"};
    memset(&got, 0, sizeof got);
    nf_status status = call(&context, &error);
    EXPECT(status == NF_OK && !error.message[0], "status %d and \"%s\"", status, error.message);
}

/* ---- Cases for each entry point ---- */

/* The first allocation that does not exist ends the loop. A GPU, where a call takes longer, gets a sample. */
static void fail_allocations(entry_point call) {
    run_plainly(call);
    keep_results();
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    bool all = strcmp(context.device, "cpu") == 0 && !quick_run();
    nf_error error;
    nf_status status;
    int64_t number = 1;
    for (;; number += all ? 1 : 1 + number / 2) {
        fail_allocation(&internal, number);
        status = call(&context, &error);
        if (status == NF_OK || number >= MOST_ALLOCATIONS) break;
        expect_status(status, &error, NF_NO_MEMORY, "out of memory");
    }
    EXPECT(status == NF_OK && number > 1, "status %d at allocation %lld", status, (long long)number);
    expect_same_results("after failed allocations");
}

typedef struct listener {
    pthread_t thread;
    int events, cancel_at;
} listener;

static int on_event(void *user, nf_event_kind kind, const char *text, double fraction) {
    listener *self = user;
    EXPECT(pthread_equal(self->thread, pthread_self()), "the callback ran on another thread");
    EXPECT(text && *text && fraction >= 0 && fraction <= 1, "event %d has fraction %g", kind, fraction);
    EXPECT(self->events < self->cancel_at, "the callback ran again after it had cancelled");
    return ++self->events == self->cancel_at;
}

static void cancel_at_each_event(entry_point call) {
    run_plainly(call);
    keep_results();
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    context.callback = on_event;
    for (int at = 1;; at++) {
        listener self = {pthread_self(), 0, at};
        nf_error error;
        context.user = &self;
        nf_status status = call(&context, &error);
        bool cancelled = self.events == at;
        expect_status(status, &error, cancelled ? NF_CANCELLED : NF_OK, cancelled ? "cancelled" : "");
        if (cancelled) continue;
        EXPECT(at > 2, "no stage was reported to begin and end");
        break;
    }
    expect_same_results("after cancelled calls");
}

static void vary_threads(entry_point call) {
    run_plainly(call);
    keep_results();
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    for (context.threads = 1; context.threads < 20; context.threads *= 4) {
        EXPECT(call(&context, NULL) == NF_OK, "failed on %lld threads", (long long)context.threads);
        expect_same_results("with other threads");
    }
}

static void run_out_of_memory(entry_point call) {
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    context.memory_limit = 100;
    nf_error error;
    expect_status(call(&context, &error), &error, NF_NO_MEMORY, "memory_limit");
}

/* ---- Structs from other releases, and mistakes ---- */

/* Fields beyond an older struct's size are not read: they take their defaults. */
static void older_structs(const nf_context *context) {
    nf_error error;
    nf_kmeans_options options = NF_KMEANS_OPTIONS_INIT;
    expect_status(kmeans_with(context, &DATA, NULL, &error), &error, NF_OK, "");
    keep_results();
    options.size = offsetof(nf_kmeans_options, max_iter);
    options.max_iter = -1;
    options.seed = 7;
    expect_status(kmeans_with(context, &DATA, &options, &error), &error, NF_OK, "");
    expect_same_results("from the defaults");
    options.size = 0;
    expect_status(kmeans_with(context, &DATA, &options, &error), &error, NF_INVALID, "size");

    nf_graph_report report = {offsetof(nf_graph_report, n_cells), 0, -7, -7};
    expect_status(graph_with(context, NULL, &report, &error), &error, NF_OK, "");
    EXPECT(report.recall > 0.9 && report.n_cells == -7 && report.size == offsetof(nf_graph_report, n_cells),
           "an older report got recall %g, n_cells %lld", report.recall, (long long)report.n_cells);
}

/* Options that this release does not know are refused; a report's unknown fields are left alone. */
static void newer_structs(const nf_context *context) {
    struct {
        nf_graph_options known;
        int64_t added;
    } options = {NF_GRAPH_OPTIONS_INIT, 1};
    struct {
        nf_graph_report known;
        int64_t added;
    } report = {NF_GRAPH_REPORT_INIT, -7};
    options.known.size = sizeof options;
    report.known.size = sizeof report;
    nf_error error;
    expect_status(graph_with(context, NULL, &report.known, &error), &error, NF_OK, "");
    EXPECT(report.known.n_cells >= 1 && report.added == -7, "a newer report was misfilled");
    expect_status(graph_with(context, &options.known, NULL, &error), &error, NF_INVALID, "options.size");
}

static void integer_rows(const nf_context *context) {
    nf_matrix data = ids(got.indices, K), embedding = floats(got.embedding, ROWS, 2);
    nf_index *index;
    nf_error error;
    expect_status(kmeans_with(context, &data, NULL, &error), &error, NF_INVALID, "data is int64");
    expect_status(nf_umap(context, &data, NULL, &embedding, NULL, &error), &error, NF_INVALID,
                  "data is int64");
    expect_status(nf_umap_transform(context, &DATA, NULL, &embedding, NULL, &data, &embedding, &error),
                  &error, NF_INVALID, "queries is int64");
    expect_status(nf_index_build(context, &data, NULL, &index, &error), &error, NF_INVALID, "data is int64");
    nf_matrix distances = floats(got.distances, ROWS, K), labels = ids(got.labels, 1);
    nf_arrays *found;
    expect_status(nf_knn(context, &DATA, &data, NF_COSINE, &distances, &data, &error), &error, NF_INVALID,
                  "queries is int64");
    expect_status(nf_within(context, &data, &DATA, 1, NF_COSINE, &found, &error), &error, NF_INVALID,
                  "data is int64");
    expect_status(nf_duplicates(context, &data, 1, NULL, &labels, NULL, &error), &error, NF_INVALID,
                  "data is int64");
    expect_status(nf_pca(context, &data, NULL, NULL, &found, &error), &error, NF_INVALID, "data is int64");
    expect_status(nf_hdbscan(context, &data, NULL, &labels, NULL, NULL, &error), &error, NF_INVALID,
                  "data is int64");
}

static void bad_matrices(const nf_context *context) {
    const struct {
        nf_matrix data;
        const char *words;
    } cases[] = {{{NULL, NF_FLOAT32, NF_HOST, ROWS, WIDTH, 0}, "NULL"},
                 {{values, (nf_type)99, NF_HOST, ROWS, WIDTH, 0}, "type"},
                 {{values, NF_INT32, NF_HOST, ROWS, WIDTH, 0}, "data is int32"},
                 {{values, NF_FLOAT32, NF_HOST, 0, WIDTH, 0}, "data"},
                 {{values, NF_FLOAT32, NF_HOST, -1, WIDTH, 0}, "data"},
                 {{values, NF_FLOAT32, NF_HOST, ROWS, WIDTH, WIDTH - 1}, "stride"},
                 {{values, NF_FLOAT32, NF_HOST, ROWS, WIDTH - 1, WIDTH}, "centers"},
                 {{values, NF_FLOAT32, NF_HOST, ROWS - 1, WIDTH, 0}, "labels has shape (600, 1)"}};
    nf_error error;
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect_status(kmeans_with(context, &cases[i].data, NULL, &error), &error, NF_INVALID, cases[i].words);
    expect_status(kmeans_with(context, NULL, NULL, &error), &error, NF_INVALID, "data");
    float kept = values[77][3];
    values[77][3] = NAN;
    expect_status(kmeans(context, &error), &error, NF_INVALID, "77");
    EXPECT(kmeans(context, NULL) == NF_INVALID, "the status needs no nf_error");
    values[77][3] = kept;
}

/* A fit's options, such as a loaded model's, must label rows that no fit with them would take. */
static void predict_with_options_of_a_fit(const nf_context *context) {
    int64_t offsets[] = {0, 1, 2, 3}, columns[] = {1, 0, 1}, found[3];
    float entries[] = {2, 3, 1}, axes[2][2] = {{1, 0}, {0, 1}};
    nf_csr rows = {
        {offsets, NF_INT64, NF_HOST, 4, 1, 0}, {columns, NF_INT64, NF_HOST, 3, 1, 0}, floats(entries, 3, 1)};
    nf_matrix data = {&rows, NF_CSR, NF_HOST, 3, 2, 0}, centers = floats(axes, 2, 2);
    nf_matrix labels = {found, NF_INT64, NF_HOST, 3, 1, 0};
    nf_kmeans_options cases[] = {NF_KMEANS_OPTIONS_INIT, NF_KMEANS_OPTIONS_INIT, NF_KMEANS_OPTIONS_INIT};
    cases[0].balanced = 1;
    cases[1].partial = 1;
    cases[2].n_init = cases[2].max_iter = 0;
    nf_error error;
    for (int64_t i = 0; i < COUNT(cases); i++) {
        memset(found, 0xff, sizeof found);
        expect_status(nf_kmeans_predict(context, &data, &cases[i], &centers, &labels, NULL, &error), &error,
                      NF_OK, "");
        EXPECT(memcmp(found, columns, sizeof found) == 0, "wrong labels in case %lld", (long long)i);
    }
}

static void incomplete_models(const nf_context *context) {
    const nf_named_matrix nameless = {NULL, DATA};
    const nf_arrays models[] = {{&nameless, 1}, {NULL, 1}};
    nf_matrix labels = ids(got.labels, 1), pairs = floats(got.embedding, ROWS, 2);
    nf_error error;
    for (const nf_arrays *model = models; model < models + COUNT(models); model++) {
        expect_status(nf_hdbscan_predict(context, &DATA, NULL, model, &DATA, &labels, &error), &error,
                      NF_INVALID, "model");
        expect_status(nf_pca_transform(context, &DATA, NULL, model, &pairs, &error), &error, NF_INVALID,
                      "model");
        expect_status(nf_umap_transform(context, &DATA, NULL, &pairs, model, &DATA, &pairs, &error), &error,
                      NF_INVALID, "model");
    }
}

static void bad_contexts(const nf_context *context) {
    nf_error error;
    nf_context bad = *context;
    bad.device = "gpu";
    expect_status(knn(&bad, &error), &error, NF_INVALID, "\"gpu\"");
    bad = *context;
    bad.threads = -2;
    expect_status(knn(&bad, &error), &error, NF_INVALID, "threads is -2");
    bad = *context;
    bad.reserved = &(nf_internal_options){.isa = "mmx"};
    expect_status(knn(&bad, &error), &error, NF_INVALID, "NEARFIELD_ISA is \"mmx\"");
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (uint64_t i = 0; i < ROWS; i++)
        for (uint64_t j = 0; j < WIDTH; j++)
            values[i][j] = (float)(nf_uniform(i, j) + nf_uniform(ROWS + i % 9, j) / 2);
    save_index();

    const struct {
        const char *name;
        entry_point call;
    } entries[] = {{"kmeans", kmeans},         {"knn", knn},
                   {"knn_graph", knn_graph},   {"umap", umap},
                   {"umap_model", umap_model}, {"index_build", index_build},
                   {"index_add", index_add},   {"index_remove", index_remove},
                   {"index_file", index_file}};
    const struct {
        const char *name;
        void (*run)(entry_point call);
    } checks[] = {{"allocations", fail_allocations},
                  {"cancel", cancel_at_each_event},
                  {"threads", vary_threads},
                  {"limit", run_out_of_memory}};
    for (int64_t e = 0; e < COUNT(entries); e++)
        for (int64_t o = 0; o < COUNT(checks); o++) {
            char name[64];
            (void)snprintf(name, sizeof name, "%s/%s/", entries[e].name, checks[o].name);
            if (begin_case(name)) checks[o].run(entries[e].call);
        }

    nf_internal_options internal;
    nf_context context = test_context(&internal);
    memset(&got, 0, sizeof got);
    if (begin_case("older-structs")) older_structs(&context);
    if (begin_case("newer-structs")) newer_structs(&context);
    if (begin_case("bad-matrices")) bad_matrices(&context);
    if (begin_case("integer-rows")) integer_rows(&context);
    if (begin_case("predict-options")) predict_with_options_of_a_fit(&context);
    if (begin_case("incomplete-models")) incomplete_models(&context);
    if (begin_case("bad-contexts")) bad_contexts(&context);
    (void)unlink(index_path);
    return finish_tests();
}
