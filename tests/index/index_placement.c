/* A memory limit keeps an index's rows off a GPU, or takes them off it, and changes no answer. */
#include "index/index_tests.h"

enum { ROWS = 4000, ADDED = 5, WIDTH = 384, QUERIES = 12, K = 5, TURNS = 4 };

/* The rows alone are larger. */
static const int64_t LIMIT = 6000000;

static float values[ROWS + QUERIES + TURNS * ADDED][WIDTH];

typedef struct answers {
    float distances[TURNS][2][QUERIES * K];
    int64_t ids[TURNS][2][QUERIES * K];
} answers;

static void search(nf_index *index, int turn, answers *found) {
    for (int exact = 0; exact < 2; exact++) {
        nf_search_options options = {sizeof options, .recall = 1, .effort = exact ? 0 : 16};
        nf_matrix queries = floats(values[ROWS], QUERIES, WIDTH),
                  ids = integers(found->ids[turn][exact], QUERIES, K),
                  distances = floats(found->distances[turn][exact], QUERIES, K);
        MUST(nf_index_search(&context, index, &queries, &options, &distances, &ids, &error));
    }
    bool is_there = nf_is_on(index->contents.shards->rows, 0);
    EXPECT(is_there == !context.memory_limit, "in turn %d the rows are in the wrong place", turn);
}

/* Bit 0 of `limited` is for building, and each further one for a turn. */
static void use_index(int limited, answers *found) {
    nf_matrix data = floats(values, ROWS, WIDTH);
    nf_index_options options = {sizeof options, .degree = 8, .shards = 1, .metric = NF_COSINE, .bits = 1};
    nf_index *index;
    context.memory_limit = limited & 1 ? LIMIT : 0;
    MUST(nf_index_build(&context, &data, &options, &index, &error));
    for (int turn = 0; index && turn < TURNS; turn++) {
        context.memory_limit = limited >> (turn + 1) & 1 ? LIMIT : 0;
        data = floats(values[ROWS + QUERIES + turn * ADDED], ADDED, WIDTH);
        if (turn) MUST(nf_index_add(&context, index, &data, NULL, &error));
        search(index, turn, found);
    }
    nf_index_free(index);
    context.memory_limit = 0;
}

/* The limit is the GPU's, also once the host holds some of an index. */
static nf_status use_the_host(nf_call *call) {
    char *room;
    void *lasting = nf_allocate_lasting(call->host, 64);
    if (!lasting) return NF_NO_MEMORY;
    nf_release_lasting(call->host, lasting, 64);
    NF_NEW(call->host, room, 2 * LIMIT);
    return NF_OK;
}

void check_placement(void) {
    static answers wanted, found;
    if (!on_gpu() || !begin_case("placement")) return;
    for (uint64_t i = 0; i < COUNT(values); i++)
        for (uint64_t j = 0; j < WIDTH; j++)
            values[i][j] = (float)nf_uniform(i, j % 6) - (float)(j % 5) / 4;
    nf_call call;
    context.memory_limit = LIMIT;
    MUST(nf_begin(&call, &context, NULL));
    MUST(nf_end(&call, use_the_host(&call), &error));
    use_index(0, &wanted);
    use_index(0x17, &found);
    EXPECT(!memcmp((char *)&found, (char *)&wanted, sizeof found), "a limit changed the answers");
}
