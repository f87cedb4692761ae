/* A program built with a released header, and so with that release's struct sizes, run on today's library.
 * It uses the files that the release saved. Arguments: a device, and the folder of those files. */
#include <nearfield.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROWS = 120, WIDTH = 5, K = 5, SKIPPED = 77 };

static nf_context context = NF_CONTEXT_INIT;
static nf_error error;
static const char *folder;

static float near[ROWS][K];
static int64_t ids[ROWS][K];
static const nf_matrix distances = {near, NF_FLOAT32, NF_HOST, ROWS, K, 0};
static const nf_matrix indices = {ids, NF_INT64, NF_HOST, ROWS, K, 0};

static void insist(int holds, int line) {
    if (holds) return;
    printf("line %d failed. %s\n", line, error.message);
    exit(1);
}

#define CHECK(condition) insist(condition, __LINE__)
#define CALL(function, ...) CHECK(function(&context, __VA_ARGS__, &error) == NF_OK)

static const char *path_of(const char *name) {
    static char path[4096];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static nf_file *open_saved(const char *name, nf_arrays *arrays) {
    nf_file *file;
    CALL(nf_file_open, path_of(name), &file);
    arrays->items = nf_file_arrays(file, &arrays->count);
    return file;
}

static const nf_matrix *find(const nf_arrays *arrays, const char *name) {
    int64_t i = 0;
    while (strcmp(arrays->items[i].name, name) != 0)
        CHECK(++i < arrays->count);
    return &arrays->items[i].matrix;
}

static double distance(const nf_matrix *data, int64_t a, int64_t b) {
    const float *values = data->data;
    double sum = 0;
    for (int j = 0; j < WIDTH; j++)
        sum += pow((double)values[a * WIDTH + j] - values[b * WIDTH + j], 2);
    return sqrt(sum);
}

/* Checks the distances, and returns the share of neighbours that fewer than `k` rows are nearer than. */
static double recall_of(const nf_matrix *data, int k) {
    int right = 0;
    for (int i = 0; i < ROWS * K; i++) {
        int64_t row = i / K, id = ids[row][i % K], nearer = 0;
        CHECK(id >= 0 && id < ROWS && fabs(near[row][i % K] - distance(data, row, id)) < 1e-5);
        for (int other = 0; other < ROWS; other++)
            nearer += distance(data, row, other) < distance(data, row, id);
        right += nearer < k;
    }
    return (double)right / (ROWS * K);
}

static void use_kmeans(const nf_matrix *data) {
    nf_arrays model;
    nf_file *file = open_saved("kmeans.nf", &model);
    nf_kmeans_options options = NF_KMEANS_OPTIONS_INIT;
    int64_t labels[ROWS];
    nf_matrix result = {labels, NF_INT64, NF_HOST, ROWS, 1, 0};
    CALL(nf_kmeans_predict, data, &options, find(&model, "centers"), &result, NULL);
    CHECK(memcmp(labels, find(&model, "labels")->data, sizeof labels) == 0);
    nf_file_close(file);
}

static void use_umap(const nf_matrix *data, const nf_arrays *model) {
    const nf_matrix *embedding = find(model, "embedding");
    float places[ROWS * 2];
    nf_matrix positions = {places, NF_FLOAT32, NF_HOST, ROWS, 2, 0};
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    nf_umap_report report = NF_UMAP_REPORT_INIT;
    options.n_neighbors = 8;
    options.n_epochs = 20;
    CALL(nf_umap_transform, data, &options, embedding, model, data, &positions);
    for (int i = 0; i < ROWS * 2; i++)
        CHECK(places[i] == ((const float *)embedding->data)[i]);
    CALL(nf_umap, data, &options, &positions, &report);
    CHECK(report.n_epochs == 20 && report.recall == 1);
}

static void use_index(const nf_matrix *data) {
    nf_index *index;
    nf_index_info info = NF_INDEX_INFO_INIT;
    nf_search_options options = NF_SEARCH_OPTIONS_INIT;
    CALL(nf_index_load, path_of("index.nf"), &index);
    nf_index_describe(index, &info);
    CHECK(info.rows == ROWS && info.columns == WIDTH && info.degree == 8 && info.type == NF_FLOAT32);
    options.recall = 1;
    CALL(nf_index_search, index, data, &options, &distances, &indices);
    CHECK(recall_of(data, K) == 1);
    nf_index_free(index);

    nf_index_options building = NF_INDEX_OPTIONS_INIT;
    nf_matrix most = *data, last = *data;
    last.data = (float *)data->data + (ptrdiff_t)--most.rows * WIDTH;
    last.rows = 1;
    CALL(nf_index_build, &most, &building, &index);
    CALL(nf_index_add, index, &last, NULL);
    options.effort = 32;
    CALL(nf_index_search, index, data, &options, &distances, &indices);
    CHECK(recall_of(data, K) > 0.95);
    nf_index_free(index);
}

static int note_resuming(void *resumed, nf_event_kind kind, const char *text, double fraction) {
    (void)fraction;
    *(int *)resumed |= kind == NF_NOTE && strstr(text, "resuming");
    return 0;
}

static void use_checkpoint(const nf_matrix *data) {
    char copy[64];
    int resumed = 0;
    nf_arrays arrays;
    nf_file *file = open_saved("cells.checkpoint", &arrays);
    (void)snprintf(copy, sizeof copy, "released-%d.checkpoint", (int)getpid());
    CALL(nf_file_save, copy, nf_file_kind(file), arrays.items, arrays.count);
    nf_file_close(file);

    nf_graph_options options = NF_GRAPH_OPTIONS_INIT;
    nf_graph_report report = NF_GRAPH_REPORT_INIT;
    options.n_cells = 8;
    options.overlap = 2;
    options.seed = 3;
    options.checkpoint = copy;
    context.callback = note_resuming;
    context.user = &resumed;
    CALL(nf_knn_graph, data, &options, &distances, &indices, &report);
    context.callback = NULL;
    context.user = NULL;
    CHECK(remove(copy) == 0 && resumed && report.n_cells == 8 && report.overlap == 2);
    CHECK(recall_of(data, K + 1) > 0.95);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    context.device = argv[1];
    folder = argv[2];
    nf_device_info info = NF_DEVICE_INFO_INIT;
    nf_status status = nf_describe_device(context.device, &info, &error);
    const char *required = getenv("NEARFIELD_REQUIRE_GPU");
    if (status == NF_DEVICE_ERROR && !(required && strcmp(required, "1") == 0)) return SKIPPED;
    CHECK(status == NF_OK);

    nf_arrays model;
    nf_file *file = open_saved("umap.nf", &model);
    const nf_matrix *data = find(&model, "data");
    use_kmeans(data);
    use_umap(data, &model);
    use_index(data);
    use_checkpoint(data);
    nf_file_close(file);
    return 0;
}
