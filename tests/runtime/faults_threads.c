/* Work for ThreadSanitizer: every kind of thread that the library starts, and callers that share an object.
 * It also checks the bits, so it is a test without the sanitizer too. */
#include "support/faults.h"
#include "support/ranks.h"

enum { CALLERS = 3, TURNS = 6 };

typedef struct caller {
    client client;
    const job *job;
    uint64_t right, or_else; /* hashes of its results */
    bool changes;
} caller;

static uint64_t alone(const job *j) {
    client c;
    open_client(&c, CALLERS, 1);
    c.context.threads = 1;
    must(j->prepare, &c);
    uint64_t hash = must(j->act, &c);
    clear_client(&c);
    return hash;
}

static void at_once(void *(*work)(void *), caller *callers) {
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        pthread_create(&threads[i], NULL, work, &callers[i]);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(threads[i], NULL);
}

/* ---- Callers that share nothing ---- */

/* It cancels when `user` has counted down. */
static int on_event(void *user, nf_event_kind kind, const char *text, double fraction) {
    (void)kind, (void)fraction;
    EXPECT(text[0], "an event has no text");
    return user && --*(int *)user < 0;
}

static void *work_apart(void *argument) {
    caller *self = argument;
    must(self->job->prepare, &self->client);
    self->client.context.callback = on_event;
    EXPECT(must(self->job->act, &self->client) == self->right, "the result is wrong");
    clear_client(&self->client);
    return NULL;
}

static void work_as_rank(nf_context *context, nf_internal_options *internal, void *argument) {
    (void)internal;
    caller *self = (caller *)argument + context->communicator->rank;
    self->client.context.communicator = context->communicator;
    work_apart(self);
}

static void open_caller(caller *self, const job *j, uint64_t right, int64_t number, int devices) {
    *self = (caller){.job = j, .right = right};
    open_client(&self->client, number, devices);
}

/* One caller has one device, one has two, and one has two under the ownership check. */
static void run_apart(const job *j) {
    caller callers[CALLERS];
    uint64_t right = alone(j);
    for (int i = 0; i < CALLERS; i++)
        open_caller(&callers[i], j, right, i, i > 0 && j->reach != ONE_DEVICE ? 2 : 1);
    callers[2].client.internal.no_peer_access = j->reach != ONE_DEVICE;
    at_once(work_apart, callers);
    if (j->reach != DEVICES_AND_RANKS) return;
    for (int i = 0; i < CALLERS; i++)
        open_caller(&callers[i], j, right, i, 1);
    run_ranks(CALLERS, work_as_rank, callers);
}

/* A failure or a cancellation has to cross from one thread to the others. */
static void stop_early(const job *j) {
    for (int turn = 0; turn < TURNS; turn++) {
        client c;
        int events = turn / 2;
        open_client(&c, 0, 2);
        must(j->prepare, &c);
        c.context.callback = on_event;
        c.context.user = turn % 2 ? &events : NULL;
        fail_allocation(&c.internal, turn % 2 ? 0 : 3 + turn * turn * 8);
        nf_status status = j->act(&c);
        EXPECT(status == NF_OK || status == (turn % 2 ? NF_CANCELLED : NF_NO_MEMORY), "status %d: %s", status,
               c.error.message);
        clear_client(&c);
    }
}

/* ---- Callers that share an index or a sparse matrix ---- */

static void *work_shared(void *argument) {
    caller *self = argument;
    client *c = &self->client;
    for (int turn = 0; turn < TURNS; turn++) {
        uint64_t hash = must(self->job->act, c);
        EXPECT(hash == self->right || hash == self->or_else, "%s gave a wrong result", self->job->name);
        nf_sparse_free(c->derived);
        c->derived = NULL;
    }
    return NULL;
}

static void *work_or_change(void *argument) {
    caller *self = argument;
    if (!self->changes) return work_shared(self);
    must(self->job->act, &self->client);
    nf_index_info info = NF_INDEX_INFO_INIT;
    nf_index_describe(self->client.index, &info);
    EXPECT(info.rows > 0, "the index is empty");
    return NULL;
}

/* The first job may change the index. The others must see it as it was before or after, never between. */
static void share(const char *const names[CALLERS], bool changes) {
    caller callers[CALLERS];
    client owner, changed;
    open_client(&owner, CALLERS + 1, 1);
    open_client(&changed, CALLERS + 2, 1);
    const job *first = job_named(names[0]);
    must(first->prepare, &owner);
    must(first->prepare, &changed);
    if (changes) must(first->act, &changed);
    for (int i = 0; i < CALLERS; i++) {
        const job *j = job_named(names[i]);
        open_caller(&callers[i], j, alone(j), i, i == 1 && j->reach != ONE_DEVICE ? 2 : 1);
        callers[i].changes = changes && i == 0;
        callers[i].or_else = changes && i > 0 ? must(j->act, &changed) : callers[i].right;
        callers[i].client.internal = owner.internal;
        callers[i].client.index = owner.index;
        callers[i].client.filter = owner.filter;
        callers[i].client.matrix = owner.matrix;
    }
    at_once(work_or_change, callers);
    for (int i = 0; i < CALLERS; i++) {
        callers[i].client.index = NULL;
        callers[i].client.filter = NULL;
        callers[i].client.matrix = NULL;
        clear_client(&callers[i].client);
    }
    clear_client(&owner);
    clear_client(&changed);
}

/* ---- Readers beside a long run of small changes, with the reviews and compactions that those bring ---- */

enum { CHANGES = 150, FIRST_CHANGED = ROWS, LIFETIME = 40 };

static int64_t changing; /* atomic */

/* The readers ask about none of these ids. Some rows repeat the one before. */
static void keep_changing(client *c) {
    float row[WIDTH];
    int64_t id;
    nf_matrix data = {row, NF_FLOAT32, NF_HOST, 1, WIDTH, 0}, ids = {&id, NF_INT64, NF_HOST, 1, 1, 0};
    nf_insert_options options = {sizeof options, &ids, .replace = 1};
    for (uint64_t turn = 0; turn < CHANGES; turn++) {
        id = FIRST_CHANGED + (int64_t)turn % LIFETIME;
        for (uint64_t j = 0; j < WIDTH; j++)
            row[j] = 3 + (float)nf_uniform(turn - turn % 5 / 4, j);
        nf_status status = nf_index_insert(&c->context, c->index, &data, &options, &c->error);
        if (status == NF_OK && turn % 4 == 3)
            status = nf_index_remove(&c->context, c->index, &ids, &c->error);
        if (status == NF_OK && turn % 50 == 9)
            status = nf_index_save(&c->context, c->index, c->path, &c->error);
        EXPECT(status == NF_OK, "change %d failed: %s", (int)turn, c->error.message);
    }
    nf_atomic_store(&changing, 0);
}

static void *read_or_change(void *argument) {
    caller *self = argument;
    if (self->changes) keep_changing(&self->client);
    while (nf_atomic_load(&changing)) {
        EXPECT(must(self->job->act, &self->client) == self->right, "%s gave a wrong result", self->job->name);
        must(job_named("index, filtered search")->act, &self->client);
    }
    return NULL;
}

static void read_beside_changes(void) {
    static const char *const names[CALLERS] = {"index, filtered search", "index, scan", "index, get"};
    caller callers[CALLERS];
    client *owner = &callers[0].client;
    for (int i = 0; i < CALLERS; i++) {
        const job *j = job_named(names[i]);
        open_caller(&callers[i], j, alone(j), i, i == 1 ? 2 : 1);
        callers[i].changes = i == 0;
        if (i == 0) must(j->prepare, owner);
        callers[i].client.index = owner->index;
        callers[i].client.filter = owner->filter;
    }
    changing = 1;
    at_once(read_or_change, callers);
    clear_client(owner);
}

static void mix_models(void) {
    const job *j = job_named("kmeans++");
    client c;
    open_client(&c, 0, 1);
    c.context.device = "cuda:0,cuda:1";
    EXPECT(must(j->act, &c) == alone(j), "two cards of one model gave other bits");
    c.context.device = "all";
    EXPECT(j->act(&c) == NF_INVALID && strstr(c.error.message, "cuda:2 (Mock B)"), "got \"%s\"",
           c.error.message);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name, *jobs[CALLERS];
        bool changes;
    } shared[] = {
        {"shared: searches", {"index, beam search", "index, beam search", "index, scan"}, false},
        {"shared: adding", {"index, add many", "index, beam search", "index, scan"}, true},
        {"shared: removing", {"index, remove many", "index, beam search", "index, save"}, true},
        {"shared: a filter", {"index, replace", "index, filtered search", "index, a filter for each"}, true},
        {"shared: lookups", {"index, remove few", "index, contains", "index, get"}, true},
        {"shared: products", {"sparse, multiply", "sparse, multiply", "sparse, sddmm"}, false},
        {"shared: deriving", {"sparse, values", "sparse, transpose", "sparse, values"}, false}};
    start_tests_or_mock(argc, argv);
    open_fixture();
    for (const job *j = JOBS; j < JOBS + JOB_COUNT; j++) {
        if (!begin_case(j->name)) continue;
        run_apart(j);
        if (j->reach != ONE_DEVICE) stop_early(j);
    }
    for (int64_t i = 0; i < COUNT(shared); i++)
        if (begin_case(shared[i].name)) share(shared[i].jobs, shared[i].changes);
    if (begin_case("shared: many changes")) read_beside_changes();
    if (mocking() && begin_case("cards of two models")) mix_models();
    close_fixture();
    return finish_tests();
}
