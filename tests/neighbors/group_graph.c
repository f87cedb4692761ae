/* The neighbour graph on ranks and devices: the same bits as alone, in less memory, and across failures. */
#include "support/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WIDTH = 8, K = 6 };

typedef struct variant {
    const char *name;
    int64_t rows;
    nf_graph_options options;
    bool copies; /* some rows repeat others */
    int64_t memory_limit;
    int64_t rounds; /* of refinement */
} variant;

typedef struct outcome {
    nf_status status;
    nf_error error;
    nf_graph_report report;
    float *distances;
    int64_t *indices;
    int64_t tally[MOST_RANKS][4];
    bool resumed;
} outcome;

typedef struct build {
    variant variant;
    float *data;
    int64_t fail_allocation; /* of the last rank, or of every device */
    bool cancels;            /* once there is a checkpoint */
    outcome alone, ranks[MOST_RANKS];
} build;

typedef struct listener {
    const build *build;
    outcome *outcome;
} listener;

static int on_event(void *user, nf_event_kind kind, const char *text, double fraction) {
    (void)kind, (void)fraction;
    const listener *self = user;
    self->outcome->resumed |= strstr(text, "resuming") && !strstr(text, "with 0 ");
    return self->build->cancels && access(self->build->variant.options.checkpoint, F_OK) == 0;
}

static void find_graph(const build *b, nf_context *context, nf_internal_options *internal, outcome *out) {
    int64_t rows = b->variant.rows;
    free(out->distances);
    free(out->indices);
    *out = (outcome){.report.size = sizeof out->report,
                     .distances = calloc(rows * K, sizeof(float)),
                     .indices = calloc(rows * K, sizeof(int64_t))};
    listener events = {b, out};
    context->callback = on_event;
    context->user = &events;
    internal->graph_rounds = b->variant.rounds ? b->variant.rounds : -1;
    internal->group_tally = *out->tally;
    out->status =
        nf_knn_graph(context, &(nf_matrix){b->data, NF_FLOAT32, NF_HOST, rows, WIDTH, 0}, &b->variant.options,
                     &(nf_matrix){out->distances, NF_FLOAT32, NF_HOST, rows, K, 0},
                     &(nf_matrix){out->indices, NF_INT64, NF_HOST, rows, K, 0}, &out->report, &out->error);
    context->user = NULL;
}

/* Only odd ranks are short of memory. */
static void as_rank(nf_context *context, nf_internal_options *internal, void *argument) {
    build *b = argument;
    int64_t rank = context->communicator->rank;
    if (rank % 2) context->memory_limit = b->variant.memory_limit;
    if (rank == context->communicator->ranks - 1) fail_allocation(internal, b->fail_allocation);
    find_graph(b, context, internal, &b->ranks[rank]);
}

static void on_devices(const build *b, int count, outcome *out) {
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    char list[64];
    int length = 0;
    for (int i = 0; i < count; i++)
        length += snprintf(list + length, sizeof list - length, "%s%s", i ? "," : "", context.device);
    context.device = list;
    fail_allocation(&internal, b->fail_allocation);
    find_graph(b, &context, &internal, out);
}

/* Rows on a curled sheet, and their graph as one device finds it. */
static build open_build(variant v) {
    build b = {v, .data = malloc(v.rows * WIDTH * sizeof(float))};
    for (int64_t i = 0; i < v.rows; i++) {
        uint64_t row = v.copies && i % 5 == 4 ? nf_random(2, i) % (i / 2) : (uint64_t)i;
        double u = (double)(nf_random(0, row) >> 40) * 0x1p-24,
               w = (double)(nf_random(1, row) >> 40) * 0x1p-24;
        for (int j = 0; j < WIDTH; j++)
            b.data[i * WIDTH + j] = (float)sin(u * (j + 1) + w * (WIDTH - j) + j);
    }
    on_devices(&b, 1, &b.alone);
    EXPECT(b.alone.status == NF_OK, "alone: %s", b.alone.error.message);
    return b;
}

static void close_build(build *b) {
    for (int64_t r = 0; r <= MOST_RANKS; r++) {
        outcome *out = r < MOST_RANKS ? &b->ranks[r] : &b->alone;
        free(out->distances);
        free(out->indices);
    }
    free(b->data);
}

static void expect_same(const build *b, int64_t ranks) {
    size_t entries = (size_t)b->variant.rows * K;
    for (const outcome *out = b->ranks; out < b->ranks + ranks; out++) {
        EXPECT(out->status == NF_OK, "%s", out->error.message);
        EXPECT(memcmp(out->indices, b->alone.indices, entries * sizeof(int64_t)) == 0 &&
                   memcmp((void *)out->distances, (void *)b->alone.distances, entries * sizeof(float)) == 0 &&
                   out->report.recall == b->alone.report.recall,
               "rank %d of %d has another graph", (int)(out - b->ranks), (int)ranks);
    }
}

static void check_bits(variant v) {
    build b = open_build(v);
    for (int64_t ranks = 2; ranks <= MOST_RANKS; ranks = ranks * ranks - 1) {
        run_ranks(ranks, as_rank, &b);
        expect_same(&b, ranks);
    }
    close_build(&b);
}

/* Every rank keeps some arrays with an entry for each row, so the fall is less than in proportion. */
static void check_memory(void) {
    build b = open_build((variant){.rows = 40000, .options = NF_GRAPH_OPTIONS_INIT});
    int64_t before = INT64_MAX;
    for (int64_t ranks = 2; ranks <= MOST_RANKS; ranks *= 2) {
        int64_t peak = 0;
        run_ranks(ranks, as_rank, &b);
        expect_same(&b, ranks);
        for (int64_t r = 0; r < ranks; r++)
            peak = nf_max(peak, b.ranks[r].tally[r][2]);
        EXPECT(peak > 0 && peak < before / 4 * 3, "%d ranks each took %lld bytes, and half as many %lld",
               (int)ranks, (long long)peak, (long long)before);
        before = peak;
    }
    close_build(&b);
}

static void differ(nf_context *context, nf_internal_options *internal, void *argument) {
    build own = {((build *)argument)->variant, .data = ((build *)argument)->data};
    own.variant.options.seed = (uint64_t)context->communicator->rank;
    find_graph(&own, context, internal, &own.alone);
    EXPECT(own.alone.status == NF_INVALID && strstr(own.alone.error.message, "options"), "got \"%s\"",
           own.alone.error.message);
    own.data = NULL;
    close_build(&own);
}

/* ---- Checkpoints ---- */

enum { CHECKPOINT_RANKS = 3 };

static void remove_file(const char *path, int rank) {
    char name[128];
    (void)snprintf(name, sizeof name, rank ? "%s.rank%d" : "%s", path, rank);
    (void)unlink(name);
}

/* The last rank fails later and later, each time in a fresh build, until it gets through. */
static void fail_and_resume(build *b, const char *path) {
    int64_t resumed = 0;
    for (int64_t allocation = 20, failed = true; failed; allocation += 7 + allocation / 5) {
        for (int r = 0; r < CHECKPOINT_RANKS; r++)
            remove_file(path, r);
        b->fail_allocation = allocation;
        run_ranks(CHECKPOINT_RANKS, as_rank, b);
        failed = b->ranks[0].status != NF_OK;
        b->fail_allocation = 0;
        if (access(path, F_OK) != 0) continue;
        run_ranks(CHECKPOINT_RANKS, as_rank, b);
        expect_same(b, CHECKPOINT_RANKS);
        resumed += b->ranks[0].resumed;
    }
    EXPECT(resumed > 0, "no build resumed");
}

static void fail_and_resume_devices(build *b, const char *path) {
    for (int64_t allocation = 20, failed = true; failed; allocation += 7 + allocation / 5) {
        remove_file(path, 0);
        b->fail_allocation = allocation;
        on_devices(b, 3, b->ranks);
        failed = b->ranks[0].status != NF_OK;
        b->fail_allocation = 0;
        if (access(path, F_OK) != 0) continue;
        on_devices(b, 2, b->ranks);
        expect_same(b, 1);
    }
}

static void check_checkpoints(variant v) {
    char folder[] = "graph-XXXXXX", path[64];
    build b = open_build(v);
    EXPECT(mkdtemp(folder), "cannot make a folder");
    (void)snprintf(path, sizeof path, "%s/kept", folder);
    b.variant.options.checkpoint = path;
    fail_and_resume(&b, path);
    for (int r = 0; r < CHECKPOINT_RANKS; r++) {
        remove_file(path, r);
        run_ranks(CHECKPOINT_RANKS, as_rank, &b);
        expect_same(&b, CHECKPOINT_RANKS);
    }
    for (int64_t ranks = 1; ranks < CHECKPOINT_RANKS; ranks++) {
        run_ranks(ranks, as_rank, &b);
        const outcome *last = &b.ranks[ranks - 1];
        EXPECT(last->status == NF_INVALID && strstr(last->error.message, "as many ranks"), "got \"%s\"",
               last->error.message);
    }
    remove_file(path, 0); /* the others' files are then stale */
    run_ranks(2, as_rank, &b);
    expect_same(&b, 2);

    fail_and_resume_devices(&b, path);
    remove_file(path, 0);
    b.cancels = true;
    on_devices(&b, 3, b.ranks);
    EXPECT(b.ranks[0].status == NF_CANCELLED, "the devices were not cancelled");
    b.cancels = false;
    on_devices(&b, 2, b.ranks);
    expect_same(&b, 1);
    for (int r = 0; r < CHECKPOINT_RANKS; r++)
        remove_file(path, r);
    EXPECT(rmdir(folder) == 0, "files were left in %s", folder);
    close_build(&b);
}

/* Ranks go on from a round that all have saved, and start again if one has missed it. */
static void check_checkpoints_of_rounds(variant v) {
    char folder[] = "graph-XXXXXX", path[64], last[80], behind[80];
    build b = open_build(v);
    EXPECT(mkdtemp(folder), "cannot make a folder");
    (void)snprintf(path, sizeof path, "%s/kept", folder);
    (void)snprintf(last, sizeof last, "%s.rank%d", path, CHECKPOINT_RANKS - 1);
    (void)snprintf(behind, sizeof behind, "%s/behind", folder);
    b.variant.options.checkpoint = path;
    b.variant.rounds = v.rounds - 1;
    run_ranks(CHECKPOINT_RANKS, as_rank, &b);
    EXPECT(link(last, behind) == 0, "the last rank saved nothing");
    b.variant.rounds = v.rounds;
    run_ranks(CHECKPOINT_RANKS, as_rank, &b);
    expect_same(&b, CHECKPOINT_RANKS);
    EXPECT(b.ranks[0].resumed, "the ranks started again");
    EXPECT(rename(behind, last) == 0, "cannot put the earlier file back");
    run_ranks(CHECKPOINT_RANKS, as_rank, &b);
    expect_same(&b, CHECKPOINT_RANKS);
    for (int r = 0; r < CHECKPOINT_RANKS; r++)
        remove_file(path, r);
    EXPECT(rmdir(folder) == 0, "files were left in %s", folder);
    close_build(&b);
}

#define OPTIONS(...)                                                                                         \
    { .size = sizeof(nf_graph_options), __VA_ARGS__ }

int main(int argc, char **argv) {
    static const variant variants[] = {
        {"exact", 1500, OPTIONS(.recall = 1), true, 0, 0},
        {"given cells", 3000, OPTIONS(.recall = 1, .n_cells = 40, .overlap = 3), true, 0, 0},
        {"planned", 12000, OPTIONS(.recall = 0.98), false, 0, 0},
        {"cosine with self", 12000, OPTIONS(.metric = NF_COSINE, .include_self = 1, .recall = 0.9), true, 0,
         0},
        {"dot", 3000, OPTIONS(.metric = NF_DOT, .recall = 1, .n_cells = 20, .overlap = 2), false, 0, 0},
        {"descent", 3000, OPTIONS(.recall = 1, .n_cells = 5, .overlap = 2, .local = NF_LOCAL_NN_DESCENT),
         true, 0, 0},
        {"cells too small for k", 1000, OPTIONS(.recall = 1, .n_cells = 300, .overlap = 1), false, 0, 0},
        {"little memory", 20000, OPTIONS(.recall = 0.98), true, 2000000, 0},
        {"cells beyond the memory", 10000, OPTIONS(.recall = 1, .n_cells = 3, .overlap = 1), false, 2000000,
         0},
        {"fewer rows than ranks", 7, OPTIONS(.recall = 1), true, 0, 0},
        {"fewer cells than ranks", 9, OPTIONS(.recall = 1, .n_cells = 2, .overlap = 1), true, 0, 0},
        {"refined", 8300, OPTIONS(.recall = 0.9), .rounds = 2},
        {"refined in little memory", 11000, OPTIONS(.metric = NF_COSINE, .recall = 0.9), true, 2000000, 2},
    };
    start_tests(argc, argv);
    for (const variant *v = variants; v < variants + COUNT(variants); v++)
        if (begin_case(v->name)) check_bits(*v);
    if (begin_case("memory falls with the ranks")) check_memory();
    if (begin_case("checkpoints of an exact graph")) check_checkpoints(variants[0]);
    if (begin_case("checkpoints of cells")) check_checkpoints(variants[1]);
    if (begin_case("checkpoints of rounds")) check_checkpoints_of_rounds(variants[COUNT(variants) - 2]);
    if (begin_case("options that differ")) {
        build b = open_build(variants[0]);
        run_ranks(2, differ, &b);
        close_build(&b);
    }
    return finish_tests();
}
