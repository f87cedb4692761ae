/* UMAP's fit and transform give every rank the bits that one process gets. */
#include "runtime/scalar.h"
#include "support/ranks.h"

enum { ROWS = 900, WIDTH = 6, QUERIES = 600, COMPONENTS = 2, STRIDE = 3 };

typedef struct variant {
    const char *name;
    int64_t rows, n_cells;
    nf_umap_init init;
    bool disconnected, copies, labelled, dense;
    const char *refusal; /* the last rank then has another seed */
} variant;

/* Rows of results are spaced, so that they cannot be exchanged in place. */
typedef struct outcome {
    float embedding[ROWS][STRIDE], positions[QUERIES][STRIDE], radii[ROWS][STRIDE];
    nf_umap_report report;
} outcome;

typedef struct problem {
    variant how;
    float rows[ROWS + QUERIES][WIDTH];
    int64_t labels[ROWS];
    outcome alone;
} problem;

static nf_matrix matrix_of(const void *data, nf_type type, int64_t rows, int64_t columns, int64_t stride) {
    return (nf_matrix){.data = (void *)data,
                       .type = type,
                       .rows = rows,
                       .columns = columns,
                       .stride = stride,
                       .device = NF_HOST};
}

static nf_status solve(const nf_context *context, const problem *p, uint64_t seed, outcome *out,
                       nf_error *error) {
    nf_matrix data = matrix_of(p->rows, NF_FLOAT32, p->how.rows, WIDTH, 0);
    nf_matrix queries = matrix_of(p->rows[ROWS], NF_FLOAT32, QUERIES, WIDTH, 0);
    nf_matrix labels = matrix_of(p->labels, NF_INT64, p->how.rows, 1, 0);
    nf_matrix embedding = matrix_of(out->embedding, NF_FLOAT32, p->how.rows, COMPONENTS, STRIDE);
    nf_matrix positions = matrix_of(out->positions, NF_FLOAT32, QUERIES, COMPONENTS, STRIDE);
    nf_arrays *model = NULL;
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    options.init = p->how.init;
    options.n_epochs = 10;
    options.n_cells = p->how.n_cells;
    options.labels = p->how.labelled ? &labels : NULL;
    options.seed = seed;
    options.model = &model;
    nf_matrix targets = matrix_of(p->rows, NF_FLOAT32, p->how.rows, 1, WIDTH);
    nf_matrix radii = matrix_of(out->radii, NF_FLOAT32, p->how.rows, 2, STRIDE);
    if (p->how.dense) {
        options.labels = &targets;
        options.target_metric = NF_EUCLIDEAN;
        options.disconnection_distance = 0.5;
        options.densmap = 1;
        options.radii = &radii;
    }
    *out = (outcome){.report = NF_UMAP_REPORT_INIT};
    NF_TRY(nf_umap(context, &data, &options, &embedding, &out->report, error));
    nf_status status =
        nf_umap_transform(context, &data, &options, &embedding, model, &queries, &positions, error);
    nf_arrays_free(model);
    return status;
}

static bool same_bits(const void *first, const void *second, size_t bytes) {
    return memcmp(first, second, bytes) == 0;
}

static void as_rank(nf_context *context, nf_internal_options *internal, void *argument) {
    const problem *p = argument;
    const nf_communicator *ranks = context->communicator;
    outcome out;
    nf_error error;
    internal->no_peer_access = ranks->ranks == 3;
    nf_status status = solve(context, p, p->how.refusal && ranks->rank == ranks->ranks - 1, &out, &error);
    if (p->how.refusal) {
        EXPECT(status == NF_INVALID && strstr(error.message, p->how.refusal), "status %d: %s", status,
               error.message);
        return;
    }
    EXPECT(status == NF_OK, "%s", error.message);
    EXPECT(same_bits(out.embedding, p->alone.embedding, sizeof out.embedding), "the map differs");
    EXPECT(same_bits(out.positions, p->alone.positions, sizeof out.positions), "the new rows' places differ");
    EXPECT(same_bits(out.radii, p->alone.radii, sizeof out.radii), "the radii differ");
    EXPECT(out.report.init == p->alone.report.init && out.report.recall == p->alone.report.recall,
           "the report differs");
}

static void try_variant(variant how) {
    static problem p;
    p.how = how;
    for (int64_t i = 0; i < ROWS + QUERIES; i++) {
        int64_t original = how.copies && i % 7 == 1 ? i - 1 : i;
        for (int64_t j = 0; j < WIDTH; j++)
            p.rows[i][j] = (float)nf_uniform(1, (uint64_t)(original * WIDTH + j)) +
                           (how.disconnected && i % 2 ? 99.f : 0);
    }
    for (int64_t i = 0; i < ROWS; i++)
        p.labels[i] = i % 4 - 1;
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    nf_error error;
    EXPECT(solve(&context, &p, 0, &p.alone, &error) == NF_OK, "%s", error.message);
    for (int64_t ranks = 2; ranks <= 3; ranks++)
        run_ranks(ranks, as_rank, &p);
}

/* Only the first rank makes the fuzzy graph, so no other needs all the neighbour lists. */
static void count_bytes(nf_context *context, nf_internal_options *internal, void *argument) {
    float embedding[ROWS][COMPONENTS];
    int64_t tally[MOST_RANKS][4] = {{0}}, rank = context->communicator->rank;
    nf_matrix data = matrix_of(argument, NF_FLOAT32, ROWS, WIDTH, 0);
    nf_matrix result = matrix_of(embedding, NF_FLOAT32, ROWS, COMPONENTS, 0);
    nf_umap_options options = NF_UMAP_OPTIONS_INIT;
    nf_error error;
    options.init = NF_UMAP_RANDOM;
    options.n_epochs = 1;
    internal->group_tally = *tally;
    EXPECT(nf_umap(context, &data, &options, &result, NULL, &error) == NF_OK, "%s", error.message);
    EXPECT(rank == 0 || tally[rank][3] < ROWS * options.n_neighbors * 8, "rank %lld received %lld bytes",
           (long long)rank, (long long)tally[rank][3]);
}

static void check_traffic(void) {
    static float rows[ROWS][WIDTH];
    for (int64_t i = 0; i < ROWS; i++)
        for (int64_t j = 0; j < WIDTH; j++)
            rows[i][j] = (float)nf_uniform(1, (uint64_t)(i * WIDTH + j));
    run_ranks(MOST_RANKS, count_bytes, rows);
}

int main(int argc, char **argv) {
    static const variant variants[] = {
        {"spectral", .rows = ROWS},
        {"auto", .rows = ROWS, .init = NF_UMAP_AUTO},
        {"two components", .rows = ROWS, .disconnected = true},
        {"cells and copies", .rows = ROWS, .n_cells = 8, .init = NF_UMAP_PCA, .copies = true},
        {"labels", .rows = ROWS, .init = NF_UMAP_RANDOM, .labelled = true},
        {"densMAP of targets", .rows = ROWS, .copies = true, .dense = true},
        {"densMAP with empty shares", .rows = 5, .dense = true},
        {"empty shares", .rows = 5},
        {"seeds that differ", .rows = ROWS, .refusal = "the seed"},
    };
    start_tests(argc, argv);
    for (int64_t i = 0; i < COUNT(variants); i++)
        if (begin_case(variants[i].name)) try_variant(variants[i]);
    if (begin_case("lists go to the first rank alone")) check_traffic();
    return finish_tests();
}
