/* A call's threads on the host: the pool, waits that can be cancelled, and two tasks at once. */
#ifndef NF_RUNTIME_THREADS_H
#define NF_RUNTIME_THREADS_H

#include "runtime/call.h"
#include "runtime/system.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Stacks count against rlimits, and the default of 8 MB would let 64 workers take half a gigabyte. */
enum { NF_STACK_BYTES = 1 << 20 };

/* `worker`, below the device's `threads`, is for indexing scratch memory. It must not affect a result. */
typedef void (*nf_task)(void *argument, int64_t task, int worker);

/* Runs tasks [0, count), started in order, on the device's host threads, and polls between them. Tasks
 * neither allocate nor nest. The threads start on first use and end with the call, so a forked child inherits
 * none. */
NF_CHECKED nf_status nf_parallel(nf_device *device, int64_t count, nf_task task, void *argument);

void nf_pool_stop(nf_pool *pool);

/* These wait on a condition from nf_system_open_condition. The first holds the lock, and returns false if no
 * signal came in time for the next poll. The second takes the lock, and polls until `*busy` is false, even
 * after a failure. */
bool nf_await_condition(pthread_cond_t *condition, pthread_mutex_t *lock);
nf_status nf_await_flag(nf_call *call, pthread_cond_t *condition, pthread_mutex_t *lock, const bool *busy);

/* Work on the host beside the caller's, to overlap the two. It may upload and use nf_parallel, but not
 * allocate. */
typedef nf_status (*nf_side_task)(void *argument);

/* Runs `aside` on another thread while this one runs `own`, and waits for both. */
NF_CHECKED nf_status nf_side_by_side(nf_call *call, nf_side_task own, nf_side_task aside, void *argument);

#ifdef __cplusplus
}
#endif
#endif
