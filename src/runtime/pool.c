/* The thread pool. The thread that starts a round of tasks works on it too, as worker 0. */
#include "runtime/threads.h"

#include <errno.h>
#include <stdlib.h>

#include "runtime/scalar.h"

/* Rounds often follow within microseconds, so a thread spins this long before it sleeps. It never yields: on
 * a busy machine that gives another program a whole time slice, whereas a sleeper that is woken runs at once.
 */
static const double SPIN_SECONDS = 50e-6;

/* A thread that waits looks this often for a failure, and processes exchange a heartbeat at least as often.
 */
enum { POLL_NANOSECONDS = 40000000 };

typedef struct worker {
    nf_pool *pool;
    pthread_t thread;
    int number;
} worker;

struct nf_pool {
    nf_call *call;
    pthread_mutex_t lock;
    pthread_cond_t opened, drained;
    int64_t round, busy; /* written under the lock, and peeked at without it */
    bool open, stopping;
    double spin_seconds; /* none where a thread would keep one of the others from its core */

    nf_task task;
    void *argument;
    int64_t count, next;

    int started;
    worker workers[];
};

static void take_tasks(nf_pool *pool, int number) {
    for (int64_t task; nf_poll(pool->call) == NF_OK && (task = nf_atomic_add(&pool->next, 1)) < pool->count;)
        pool->task(pool->argument, task, number);
}

static void pause_core(void) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Takes the lock, but first spins for a while until `*counter` is within [least, most]. */
static void lock_when(nf_pool *pool, const int64_t *counter, int64_t least, int64_t most) {
    for (double end = nf_seconds() + pool->spin_seconds; nf_seconds() < end; pause_core()) {
        int64_t value = nf_atomic_load(counter);
        if (value >= least && value <= most && pthread_mutex_trylock(&pool->lock) == 0) return;
    }
    pthread_mutex_lock(&pool->lock);
}

/* A worker joins a round only while it is open, so a round never waits for a thread that is slow to wake. */
static void *work(void *argument) {
    const worker *self = argument;
    nf_pool *pool = self->pool;
    for (int64_t seen = 0;;) {
        lock_when(pool, &pool->round, seen + 1, INT64_MAX);
        while (pool->round == seen)
            pthread_cond_wait(&pool->opened, &pool->lock);
        seen = pool->round;
        bool joined = pool->open, stopping = pool->stopping;
        if (joined) nf_atomic_add(&pool->busy, 1);
        pthread_mutex_unlock(&pool->lock);
        if (stopping) return NULL;
        if (!joined) continue;

        take_tasks(pool, self->number);
        pthread_mutex_lock(&pool->lock);
        bool last = nf_atomic_add(&pool->busy, -1) == 1;
        pthread_mutex_unlock(&pool->lock);
        if (last) pthread_cond_signal(&pool->drained);
    }
}

static nf_pool *new_pool(nf_device *device) {
    nf_pool *pool = calloc(1, sizeof *pool + (size_t)device->threads * sizeof(worker));
    if (!pool) return NULL;
    pool->call = device->call;
    pool->spin_seconds = device->threads <= nf_system_cores() ? SPIN_SECONDS : 0;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->opened, NULL);
    pthread_cond_init(&pool->drained, NULL);
    return pool;
}

/* Threads that the system refuses are done without: results do not depend on their number. */
static void start_workers(nf_pool *pool, int64_t wanted) {
    int64_t most = nf_atomic_load(&pool->call->budget.most_threads);
    if (most) wanted = nf_min(wanted, most - 1);
    if (pool->started >= wanted) return;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, NF_STACK_BYTES);
    for (; pool->started < wanted; pool->started++) {
        worker *next = &pool->workers[pool->started];
        *next = (worker){.pool = pool, .number = pool->started + 1};
        int refusal = pthread_create(&next->thread, &attributes, work, next);
        /* The stack also holds the program's thread-local data, which may be larger. */
        if (refusal == EINVAL) refusal = pthread_create(&next->thread, NULL, work, next);
        if (refusal) break;
    }
    pthread_attr_destroy(&attributes);
}

static void announce(nf_pool *pool, bool *flag) {
    pthread_mutex_lock(&pool->lock);
    *flag = true;
    nf_atomic_add(&pool->round, 1);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->opened);
}

static void close_round(nf_pool *pool) {
    lock_when(pool, &pool->busy, 0, 0);
    pool->open = false;
    while (pool->busy > 0)
        pthread_cond_wait(&pool->drained, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

nf_status nf_parallel(nf_device *device, int64_t count, nf_task task, void *argument) {
    int64_t helpers = nf_min(device->threads, count) - 1;
    if (helpers > 0 && !device->pool) device->pool = new_pool(device);
    nf_pool *pool = device->pool;
    if (helpers <= 0 || !pool) {
        for (int64_t i = 0; i < count; i++) {
            NF_TRY(nf_poll(device->call));
            task(argument, i, 0);
        }
        return nf_poll(device->call);
    }
    start_workers(pool, helpers);
    pool->task = task;
    pool->argument = argument;
    pool->count = count;
    pool->next = 0;
    announce(pool, &pool->open);
    take_tasks(pool, 0);
    close_round(pool);
    return nf_poll(device->call);
}

void nf_pool_stop(nf_pool *pool) {
    if (!pool) return;
    announce(pool, &pool->stopping);
    for (int i = 0; i < pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->drained);
    pthread_cond_destroy(&pool->opened);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

/* ---- Waiting ---- */

bool nf_await_condition(pthread_cond_t *condition, pthread_mutex_t *lock) {
    return nf_system_timed_wait(condition, lock, POLL_NANOSECONDS);
}

/* Only the caller's thread can learn of a cancellation, which the others then see when they poll. */
nf_status nf_await_flag(nf_call *call, pthread_cond_t *condition, pthread_mutex_t *lock, const bool *busy) {
    for (;;) {
        pthread_mutex_lock(lock);
        if (*busy) (void)nf_await_condition(condition, lock);
        bool done = !*busy;
        pthread_mutex_unlock(lock);
        nf_status status = nf_poll(call);
        if (done) return status;
    }
}

/* ---- Two tasks at once ---- */

typedef struct helper {
    nf_side_task side_task;
    void *argument;
    pthread_mutex_t lock;
    pthread_cond_t finished;
    bool busy;
    nf_status status;
} helper;

static void *help(void *argument) {
    helper *self = argument;
    self->status = self->side_task(self->argument);
    pthread_mutex_lock(&self->lock);
    self->busy = false;
    pthread_cond_signal(&self->finished);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

nf_status nf_side_by_side(nf_call *call, nf_side_task own, nf_side_task aside, void *argument) {
    helper other = {aside, argument, PTHREAD_MUTEX_INITIALIZER, .busy = true};
    nf_system_open_condition(&other.finished);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, help, &other) == 0;
    nf_status status = own(argument);
    if (started) {
        nf_status polled = nf_await_flag(call, &other.finished, &other.lock, &other.busy);
        pthread_join(thread, NULL);
        if (status == NF_OK) status = other.status != NF_OK ? other.status : polled;
    } else if (status == NF_OK) {
        status = aside(argument);
    }
    pthread_cond_destroy(&other.finished);
    return status;
}
