/* A small change costs in proportion to itself, whatever the size of the index: in the bytes that it
 * allocates, and in the pages that it touches. */
#include "index/index_tests.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

/* Both have ghosts enough to need a beam search of their own. */
enum { FEW = 8500, MANY = 17000, WIDTH = 32, DEGREE = 4, TURNS = 4, K = 5 };

/* A turn reads about 30 rows, and writes to the edges of about 10 nodes. */
enum { MOST_PAGES = 100 };

static float values[MANY + 2 * TURNS + 2][WIDTH];
static int64_t page_bytes, touched_pages;

/* ---- Counting pages ---- */

static void on_touch(int number, siginfo_t *info, void *unused) {
    (void)number, (void)unused;
    char *address = info->si_addr;
    if (mprotect(address - (uintptr_t)address % page_bytes, (size_t)page_bytes, PROT_READ | PROT_WRITE))
        _exit(1);
    nf_atomic_add(&touched_pages, 1);
}

/* Of the pages that lie wholly within the array. */
static void protect(const nf_array *array, int protection) {
    char *items = (char *)nf_host_items(array);
    int64_t skipped = (int64_t)(-(uintptr_t)items % page_bytes);
    size_t bytes = (size_t)((nf_array_bytes(array) - skipped) / page_bytes * page_bytes);
    EXPECT(mprotect(items + skipped, bytes, protection) == 0, "cannot protect an array");
}

/* A beam search reads records and edges all over, so there only writing counts. */
static void watch(const nf_contents *index, bool watching) {
    const nf_shard *shard = index->shards;
    int unread = watching ? PROT_NONE : PROT_READ | PROT_WRITE, unwritten = unread | PROT_READ;
    protect(shard->rows, unread);
    protect(shard->ids, unread);
    protect(index->ids.slots, unread);
    protect(shard->records, unwritten);
    protect(shard->edges, unwritten);
}

/* Every addition reads the same few rows too, which are left out of the count. */
static void open_witnesses(const nf_contents *index) {
    const volatile float *rows = nf_host_items(index->shards->rows);
    const nf_witnesses *witnesses = &index->tuning.witnesses[NF_ROW_LADDER];
    for (int64_t w = 0; w < witnesses->count; w++)
        for (int64_t j = 0; j < WIDTH; j++)
            (void)rows[witnesses->all[w].row * (int64_t)WIDTH + j];
    touched_pages = 0;
}

/* ---- Changes ---- */

/* Adds a row, replaces one, removes one, and searches through a filter that must then catch up. */
static void take_turn(nf_index *index, nf_filter *filter, int64_t turn) {
    float distances[K];
    int64_t found[K], replaced = 100 + turn, removed = 200 + turn;
    nf_matrix row = floats(values[MANY + 2 * turn], 1, WIDTH),
              other = floats(values[MANY + 2 * turn + 1], 1, WIDTH);
    nf_matrix replacing = integers(&replaced, 1, 1), removing = integers(&removed, 1, 1);
    nf_matrix d = floats(distances, 1, K), i = integers(found, 1, K);
    nf_insert_options replace = {sizeof replace, &replacing, .replace = 1};
    nf_search_options options = {sizeof options, 0.9, .effort = 16, .filters = &filter, .filter_count = 1};
    MUST(nf_index_add(&context, index, &row, NULL, &error));
    MUST(nf_index_insert(&context, index, &other, &replace, &error));
    MUST(nf_index_remove(&context, index, &removing, &error));
    MUST(nf_index_search(&context, index, &row, &options, &d, &i, &error));
}

static void count_pages(nf_index *index, nf_filter *filter) {
    struct sigaction counting = {.sa_sigaction = on_touch, .sa_flags = SA_SIGINFO}, before;
    const nf_contents arrays = index->contents;
    page_bytes = sysconf(_SC_PAGESIZE);
    sigaction(SIGSEGV, &counting, &before);
    watch(&arrays, true);
    open_witnesses(&arrays);
    take_turn(index, filter, TURNS);
    watch(&arrays, false);
    sigaction(SIGSEGV, &before, NULL);
    EXPECT(touched_pages > 0 && touched_pages <= MOST_PAGES, "%lld pages were touched",
           (long long)touched_pages);
}

/* The first turn is left out: in it, what a GPU built comes to the host. */
static int64_t bytes_of_turns(int64_t rows) {
    int64_t denied = 7, before = 0;
    nf_matrix data = floats(values, rows, WIDTH), deny = integers(&denied, 1, 1);
    nf_index_options options = {sizeof options, DEGREE, 1, .bits = 8};
    nf_index *index;
    nf_filter *filter;
    MUST(nf_index_build(&context, &data, &options, &index, &error));
    MUST(nf_index_filter(&context, index, NULL, &deny, &filter, &error));
    for (int64_t turn = 0; turn < TURNS; turn++) {
        take_turn(index, filter, turn);
        if (!turn) before = allocated_bytes();
    }
    int64_t bytes = allocated_bytes() - before;
    if (index && rows == MANY && !on_gpu()) count_pages(index, filter);
    nf_filter_free(filter);
    nf_index_free(index);
    return bytes;
}

void check_costs(void) {
    if (!begin_case("costs")) return;
    for (uint64_t i = 0; i < COUNT(values); i++)
        for (uint64_t j = 0; j < WIDTH; j++)
            values[i][j] = j < 4 ? (float)nf_uniform(i, j) : 0;
    int64_t few = bytes_of_turns(FEW), many = bytes_of_turns(MANY);
    /* So a turn cannot have taken a byte for each row. */
    EXPECT(many - few < (TURNS - 1) * (MANY - FEW), "changes took %lld bytes, but %lld in a small index",
           (long long)many, (long long)few);
}
