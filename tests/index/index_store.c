/* What an index holds, through any run of changes, and what it makes of wrong arguments and files. */
#include "index/index_tests.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROWS = 3000, WIDTH = 9 };

nf_internal_options internal;
nf_context context;
nf_error error;
char path[] = "/tmp/nearfield-store-XXXXXX";

static float values[ROWS][WIDTH];

#define REFUSES(expression, status, words)                                                                   \
    EXPECT((expression) == (status) && strstr(error.message, words), "line %d: \"%s\"", __LINE__,            \
           error.message)

static void draw_values(void) {
    for (uint64_t i = 0; i < ROWS; i++)
        for (uint64_t j = 0; j < WIDTH; j++)
            values[i][j] = (float)nf_uniform(i, j);
}

static nf_index *build(int64_t rows, const nf_index_options *options) {
    nf_matrix data = floats(values, rows, WIDTH);
    nf_index *index;
    MUST(nf_index_build(&context, &data, options, &index, &error));
    if (!index) exit(finish_tests());
    return index;
}

/* ---- Wrong arguments ---- */

static void wrong_changes(void) {
    draw_values();
    int64_t ids[] = {7, 60, 60, -4, INT64_MAX}, graph[][2] = {{1, -1}, {0, 3}, {0, 1}};
    nf_index *index = build(50, NULL), *none;
    nf_matrix two = floats(values[50], 2, WIDTH), three = floats(values, 3, WIDTH),
              named = integers(ids, 2, 1);
    REFUSES(nf_index_add(&context, index, &two, &named, &error), NF_INVALID, "7 in row 0, which is already");
    REFUSES(nf_index_remove(&context, index, &named, &error), NF_INVALID, "60 in row 1, which is not");
    REFUSES(nf_index_add(&context, index, &three, &named, &error), NF_INVALID, "ids has shape");
    named.data = ids + 1;
    REFUSES(nf_index_add(&context, index, &two, &named, &error), NF_INVALID, "distinct");
    named.data = ids + 2;
    REFUSES(nf_index_add(&context, index, &two, &named, &error), NF_INVALID, "-4 in row 1");
    nf_insert_options replace = {sizeof replace, &named, .replace = 1};
    named.data = (int64_t[]){7, 7};
    REFUSES(nf_index_insert(&context, index, &two, &replace, &error), NF_INVALID, "distinct");
    named.data = ids;
    replace.added = &two;
    REFUSES(nf_index_insert(&context, index, &two, &replace, &error), NF_INVALID, "added");
    replace.added = NULL;
    values[51][2] = NAN;
    REFUSES(nf_index_insert(&context, index, &two, &replace, &error), NF_INVALID, "row 1 of data");
    REFUSES(nf_index_add(&context, index, &two, NULL, &error), NF_INVALID, "row 1 of data");
    EXPECT(nf_index_rows(&index->contents) == 50 && index->contents.ids.greatest == 49,
           "a refusal left a trace");
    two.rows = named.rows = 1;
    named.data = ids + 4;
    MUST(nf_index_add(&context, index, &two, &named, &error));
    REFUSES(nf_index_add(&context, index, &two, NULL, &error), NF_INVALID, "give ids");
    nf_index_free(index);

    nf_matrix lists = integers(graph, 3, 2);
    nf_index_options options = {sizeof options, .degree = 2, .shards = 1, .graph = &lists};
    REFUSES(nf_index_build(&context, &three, &options, &none, &error), NF_INVALID, "graph has 3 in row 1");
    options.bits = 3;
    REFUSES(nf_index_build(&context, &three, &options, &none, &error), NF_INVALID, "bits is 3");
    options.bits = 0;
    three = floats(values, 0, 0);
    REFUSES(nf_index_build(&context, &three, NULL, &none, &error), NF_INVALID, "at least one column");
    graph[1][1] = 1;
    memcpy(values[2], values[0], sizeof *values);
    nf_index_free(build(3, &options));
}

static void wrong_lookups(void) {
    draw_values();
    float rows[2][WIDTH];
    uint8_t found[2];
    nf_index *index = build(50, NULL);
    nf_matrix ids = integers((int64_t[]){7, -1}, 2, 1), wide = integers(ids.data, 1, 2),
              got = floats(rows, 2, WIDTH), flags = {found, NF_UINT8, NF_HOST, 2, 1, 0};
    nf_arrays unset, *listed = &unset;
    REFUSES(nf_index_get(&context, index, &ids, &got, &error), NF_INVALID, "-1 in row 1, which is not");
    REFUSES(nf_index_get(&context, index, &ids, &flags, &error), NF_INVALID, "rows");
    REFUSES(nf_index_get(&context, index, &ids, NULL, &error), NF_INVALID, "rows is NULL");
    REFUSES(nf_index_get(&context, index, NULL, &got, &error), NF_INVALID, "ids is NULL");
    REFUSES(nf_index_get(&context, NULL, &ids, &got, &error), NF_INVALID, "index is NULL");
    REFUSES(nf_index_contains(&context, index, &wide, &flags, &error), NF_INVALID, "ids has shape");
    REFUSES(nf_index_contains(&context, index, &got, &flags, &error), NF_INVALID, "ids");
    REFUSES(nf_index_contains(&context, index, &ids, &ids, &error), NF_INVALID, "found");
    REFUSES(nf_index_contains(&context, index, &ids, NULL, &error), NF_INVALID, "found is NULL");
    REFUSES(nf_index_contains(&context, NULL, &ids, &flags, &error), NF_INVALID, "index is NULL");
    MUST(nf_index_contains(&context, index, &ids, &flags, &error));
    EXPECT(found[0] == 1 && found[1] == 0, "contains gave %d and %d", found[0], found[1]);
    REFUSES(nf_index_ids(&context, index, NULL, &error), NF_INVALID, "ids is NULL");
    REFUSES(nf_index_ids(&context, NULL, &listed, &error), NF_INVALID, "index is NULL");
    EXPECT(!listed, "a refusal left ids");
    REFUSES(nf_index_insert(&context, NULL, &got, NULL, &error), NF_INVALID, "index is NULL");
    REFUSES(nf_index_insert(&context, index, NULL, NULL, &error), NF_INVALID, "data is NULL");
    REFUSES(nf_index_insert(&context, index, &got, &(nf_insert_options){0}, &error), NF_INVALID, "size");
    REFUSES(nf_index_remove(&context, index, NULL, &error), NF_INVALID, "ids is NULL");
    nf_index_free(index);
}

static void wrong_filters(void) {
    draw_values();
    float distances[3];
    int64_t found[3];
    nf_index *index = build(50, NULL), *other = build(50, NULL);
    nf_matrix allow = integers((int64_t[]){INT64_MAX, 7, INT64_MIN, 7}, 4, 1), none = integers(NULL, 0, 1),
              queries = floats(values, 3, WIDTH), d = floats(distances, 3, 1), i = integers(found, 3, 1);
    nf_filter *filters[3] = {NULL}, *refused;
    MUST(nf_index_filter(&context, index, &allow, &none, &filters[0], &error));
    MUST(nf_index_filter(&context, index, &none, NULL, &filters[2], &error));
    refused = filters[0];
    REFUSES(nf_index_filter(&context, index, &allow, &queries, &refused, &error), NF_INVALID, "deny");
    EXPECT(!refused, "a refusal left a filter");
    REFUSES(nf_index_filter(&context, NULL, &allow, NULL, &refused, &error), NF_INVALID, "index is NULL");
    REFUSES(nf_index_filter(&context, index, &allow, NULL, NULL, &error), NF_INVALID, "filter is NULL");

    nf_search_options options = {sizeof options, 0.9, .filters = filters, .filter_count = 3};
    MUST(nf_index_search(&context, index, &queries, &options, &d, &i, &error));
    EXPECT(found[0] == 7 && found[1] == 1 && found[2] == -1, "the queries did not get their own filters");
    REFUSES(nf_index_search(&context, other, &queries, &options, &d, &i, &error), NF_INVALID,
            "another index");
    values[2][0] = INFINITY;
    REFUSES(nf_index_search(&context, index, &queries, &options, &d, &i, &error), NF_INVALID,
            "row 2 of queries");
    options.allow = &allow;
    REFUSES(nf_index_search(&context, index, &queries, &options, &d, &i, &error), NF_INVALID, "both given");
    options.filters = NULL;
    REFUSES(nf_index_search(&context, index, &queries, &options, &d, &i, &error), NF_INVALID,
            "filters is NULL");
    for (options.filter_count = -1; options.filter_count <= 2; options.filter_count += 3)
        REFUSES(nf_index_search(&context, index, &queries, &options, &d, &i, &error), NF_INVALID,
                "one for each");
    nf_index_free(index);
    nf_index_free(other);
    for (int n = 0; n < 3; n++)
        nf_filter_free(filters[n]);
}

/* ---- Files whose checksums are right ---- */

static void expect_damaged(const nf_named_matrix *arrays, int64_t count, const char *name, const char *how) {
    nf_index *index;
    MUST(nf_file_save(&context, path, "index", arrays, count, &error));
    EXPECT(nf_index_load(&context, path, &index, &error) == NF_IO_ERROR && strstr(error.message, "damaged"),
           "%s %s gave \"%s\"", name, how, error.message);
    nf_index_free(index);
}

static void wrong_files(void) {
    static char copy[1 << 17];
    nf_named_matrix arrays[48];
    draw_values();
    nf_matrix queries = floats(values[2200], 20, WIDTH);
    nf_index_options options = {sizeof options, 8, 2, .tune_queries = &queries, .metric = NF_COSINE};
    nf_index *index = build(2200, &options);
    nf_file *file;
    int64_t count;
    MUST(nf_index_save(&context, index, path, &error));
    nf_index_free(index);
    MUST(nf_file_open(&context, path, &file, &error));
    if (!file) return;
    const nf_named_matrix *saved = nf_file_arrays(file, &count);
    for (int64_t i = 0; i < count; i++) {
        memcpy(arrays, saved, (size_t)count * sizeof *saved);
        nf_matrix *array = &arrays[i].matrix;
        array->columns--;
        expect_damaged(arrays, count, saved[i].name, "narrowed");
        array->columns++;
        if (array->rows == 0) continue;
        array->data =
            memcpy(copy, array->data, (size_t)(array->rows * array->columns * nf_type_size(array->type)));
        bool real = array->type == NF_FLOAT32 || array->type == NF_FLOAT64 || array->type == NF_UINT8;
        /* NaN, or far out of range. Any codes are sound, but not any record. */
        memset(copy, real ? 0xff : 0x7f,
               (size_t)(array->type == NF_UINT8 ? array->columns : nf_type_size(array->type)));
        expect_damaged(arrays, count, saved[i].name, "overwritten");
    }
    MUST(nf_file_save(&context, path, "kmeans", saved, count, &error));
    REFUSES(nf_index_load(&context, path, &index, &error), NF_INVALID, "kmeans, not an index");
    nf_file_close(file);
}

int main(int argc, char **argv) {
    start_tests_or_mock(argc, argv);
    context = test_context(&internal);
    EXPECT(close(mkstemp(path)) == 0, "cannot make %s", path);
    if (begin_case("wrong-changes")) wrong_changes();
    if (begin_case("wrong-lookups")) wrong_lookups();
    if (begin_case("wrong-filters")) wrong_filters();
    if (begin_case("wrong-files")) wrong_files();
    check_changes();
    check_costs();
    check_placement();
    (void)unlink(path);
    return finish_tests();
}
