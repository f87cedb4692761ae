/* Each allocation of each job fails in turn: on one device, on two, and on two ranks. The call must report it
 * or do without, change nothing, leak nothing, and then work again to the same bits. --quick takes only every
 * seventh. On one device, each job is also cancelled at each of its events. */
#include "support/faults.h"
#include "support/ranks.h"

#include <stdio.h>
#include <unistd.h>

enum { TIMEOUT_SECONDS = 120, RETRY_EVERY = 8, QUICK_STEP = 7 };

typedef enum group_kind { ALONE, TWO_DEVICES, TWO_RANKS, GROUP_KINDS } group_kind;
static const char *const GROUP_NAMES[GROUP_KINDS] = {"", ", two devices", ", two ranks"};

typedef struct hashes {
    uint64_t before, result, after;
} hashes;

typedef struct scenario {
    const job *job;
    group_kind group_kind;
    hashes right;
    bool exposed;
    client clients[2];
    nf_status statuses[2];
} scenario;

/* Nothing here needs to reach the disk. */
WRAP(int, fsync, int descriptor) {
    (void)descriptor;
    return 0;
}

static int callers(const scenario *s) {
    return s->group_kind == TWO_RANKS ? 2 : 1;
}

static void act_as(scenario *s, int64_t caller) {
    client *c = &s->clients[caller];
    memset(&c->out, 0, sizeof c->out);
    expose(s->exposed ? 1 + (uint64_t)caller : 0);
    s->statuses[caller] = s->job->act(c);
    expose(0);
}

static void act_as_rank(nf_context *context, nf_internal_options *internal, void *argument) {
    (void)internal;
    scenario *s = argument;
    nf_context *own = &s->clients[context->communicator->rank].context;
    own->communicator = context->communicator;
    act_as(s, context->communicator->rank);
    own->communicator = NULL;
}

static void act(scenario *s, bool exposed) {
    s->exposed = exposed;
    if (s->group_kind == TWO_RANKS)
        run_ranks(2, act_as_rank, s);
    else
        act_as(s, 0);
}

static void prepare(scenario *s) {
    (void)alarm(TIMEOUT_SECONDS);
    for (int i = 0; i < callers(s); i++) {
        open_client(&s->clients[i], i, s->group_kind == TWO_DEVICES ? 2 : 1);
        must(s->job->prepare, &s->clients[i]);
    }
}

/* Freeing must work with no memory to be had. */
static void clear(scenario *s) {
    set_failure_mode(FAIL_ALL, (allocation){0});
    expose(1);
    for (int i = 0; i < callers(s); i++)
        clear_client(&s->clients[i]);
    expose(0);
}

static void expect_success(scenario *s, const char *when) {
    for (int i = 0; i < callers(s); i++) {
        client *c = &s->clients[i];
        EXPECT(s->statuses[i] == NF_OK, "%s: status %d: %s", when, s->statuses[i], c->error.message);
        EXPECT(hash_of_results(c) == s->right.result, "%s: the result is wrong", when);
        EXPECT(must(s->job->inspect, c) == s->right.after, "%s: what was made is wrong", when);
    }
}

static void expect_failure(scenario *s, nf_status wanted, const char *when) {
    for (int i = 0; i < callers(s); i++) {
        client *c = &s->clients[i];
        EXPECT(s->statuses[i] == wanted && c->error.message[0], "%s: status %d: %s", when, s->statuses[i],
               c->error.message);
        EXPECT(must(s->job->inspect, c) == s->right.before, "%s: something changed", when);
    }
}

/* Returns whether the call got as far as that allocation. */
static bool run_with_failure(scenario *s, failure_mode what, allocation which, bool retry) {
    char when[96];
    (void)snprintf(when, sizeof when, "allocation %lld of thread %llx%s", (long long)which.number,
                   (unsigned long long)which.thread, what == FAIL_FROM_ONE ? " and all after it" : "");
    int64_t held = outstanding();
    prepare(s);
    set_failure_mode(what, which);
    act(s, true);
    bool reached = refusals() > 0, failed = s->statuses[0] != NF_OK;
    if (failed) expect_failure(s, NF_NO_MEMORY, when);
    if (failed && retry) act(s, false);
    if (!failed || retry) expect_success(s, when);
    clear(s);
    EXPECT(outstanding() == held, "%s: %lld things leaked", when, (long long)(outstanding() - held));
    return reached;
}

static int count_down(void *events, nf_event_kind kind, const char *text, double fraction) {
    (void)kind, (void)text, (void)fraction;
    return --*(int *)events < 0;
}

/* Returns whether the call had that many events. */
static bool run_with_cancel(scenario *s, int events) {
    char when[32];
    (void)snprintf(when, sizeof when, "cancelling at event %d", events);
    int64_t held = outstanding();
    nf_context *context = &s->clients[0].context;
    prepare(s);
    context->callback = count_down;
    context->user = &events;
    act(s, false);
    context->callback = NULL;
    bool cancelled = events < 0, retry = s->job->prepare && s->job->inspect;
    if (cancelled) expect_failure(s, NF_CANCELLED, when);
    if (cancelled && retry) act(s, false);
    if (!cancelled || retry) expect_success(s, when);
    clear(s);
    EXPECT(outstanding() == held, "%s: %lld things leaked", when, (long long)(outstanding() - held));
    return cancelled;
}

static hashes hashes_alone(const job *j) {
    client c;
    open_client(&c, 0, 1);
    must(j->prepare, &c);
    hashes right = {.before = must(j->inspect, &c)};
    right.result = must(j->act, &c);
    right.after = must(j->inspect, &c);
    clear_client(&c);
    return right;
}

static int64_t fail_each(const job *j, group_kind with) {
    scenario s = {j, with, .right = hashes_alone(j)};
    int64_t count, tried = 0, reached = 0;
    run_with_failure(&s, RECORD, (allocation){0}, false);
    const allocation *all = recorded_allocations(&count);
    for (int64_t i = 0; i < count; i += quick_run() ? QUICK_STEP : 1) {
        bool thorough = tried++ % RETRY_EVERY == 0 || (j->prepare && j->inspect);
        reached += run_with_failure(&s, FAIL_ONE, all[i], thorough);
        if (thorough) run_with_failure(&s, FAIL_FROM_ONE, all[i], false);
    }
    for (int events = 0; with == ALONE && run_with_cancel(&s, events);)
        events++;
    /* Checkpoints fall due by the clock, and devices take batches from a queue, so runs differ a little. */
    EXPECT(4 * reached >= 3 * tried, "only %lld of %lld allocations came again", (long long)reached,
           (long long)tried);
    return reached;
}

int main(int argc, char **argv) {
    start_tests_or_mock(argc, argv);
    open_fixture();
    int64_t failed = 0;
    for (group_kind with = ALONE; with < GROUP_KINDS; with++)
        for (const job *j = JOBS; j < JOBS + JOB_COUNT; j++) {
            char name[64];
            (void)snprintf(name, sizeof name, "%s%s", j->name, GROUP_NAMES[with]);
            if ((int)with <= (int)j->reach && begin_case(name)) failed += fail_each(j, with);
        }
    close_fixture();
    printf("%lld allocations were refused in turn\n", (long long)failed);
    return finish_tests();
}
