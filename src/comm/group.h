/* A group: the devices or processes that share one call, and the collectives between them.
 *
 * Each is a rank, with a thread, a call and arenas of its own, and all run the same function. Work that it
 * does not divide is repeated by every rank, to the same bits. Ranks exchange results only through the
 * collectives here, which all must call in the same order: so never from a loop whose length depends on
 * memory. Each does next to nothing in a call without a group. A failure anywhere ends every rank's wait and
 * poll.
 *
 * The caller's own thread does no work. It runs the callback, and talks to the other processes. */
#ifndef NF_COMM_GROUP_H
#define NF_COMM_GROUP_H

#include "ops/points.h"

/* ---- group.c ---- */

/* `argument` is shared, so each rank keeps its own state elsewhere. */
typedef nf_status (*nf_rank_main)(nf_call *call, void *argument);

/* A whole public call, on every device or process of `context`. `data` is as for nf_begin. */
NF_CHECKED nf_status nf_run_call_in_group(const nf_context *context, const nf_matrix *data,
                                          nf_rank_main rank_main, void *argument, nf_error *error);

/* Runs `rank_main` on the first `count` devices that the call lists, after all that the call has given its
 * own. */
NF_CHECKED nf_status nf_run_group(nf_call *call, int64_t count, nf_rank_main rank_main, void *argument);

/* Whether the ranks are processes. Otherwise they share the host's memory, and the caller's matrices. */
static inline bool nf_across_processes(const nf_call *call) {
    return call->ranks > 1 && call->context.communicator;
}

/* One rank in each process is its first. It alone hands over what all have computed, and touches files. */
static inline bool nf_is_first(const nf_call *call) {
    return call->rank == 0 || nf_across_processes(call);
}

/* Gives every rank the pointer of its process's first, which is to host memory. This is a barrier, and
 * another must come before the first releases the memory. */
NF_CHECKED nf_status nf_broadcast_pointer(nf_call *call, void *pointer);

/* One lock for the ranks of a process, for the memory that they share. It is let go even after a failure. */
void nf_lock_group(const nf_call *call);
void nf_unlock_group(const nf_call *call);

/* ---- all_to_all.c ---- */

/* Waits until every rank has come here, and its device has caught up. */
NF_CHECKED nf_status nf_barrier(nf_call *call);

/* Sends sent[r] to rank r, and fills received[r] from it, for every rank but this one. The memory is at
 * `home`, the call's device or its host, which ranks may choose differently. After a failure
 * another rank may go on reading it, so it must not be on the stack, nor be released then. */
NF_CHECKED nf_status nf_all_to_all(nf_call *call, const nf_device *home, const nf_message *sent,
                                   const nf_message *received);

/* ---- collectives.c ---- */

/* Where a rank's share of `count` things begins, if they are divided evenly in whole granules. A share may
 * be empty, and that of rank `call->ranks` begins at `count`. */
static inline int64_t nf_share_start(const nf_call *call, int64_t rank, int64_t count, int64_t granule) {
    return nf_min(nf_div_up(count, granule) * rank / call->ranks * granule, count);
}

typedef struct nf_share {
    int64_t first, count;
} nf_share;

static inline nf_share nf_own_share(const nf_call *call, int64_t count, int64_t granule) {
    int64_t first = nf_share_start(call, call->rank, count, granule);
    return (nf_share){first, nf_share_start(call, call->rank + 1, count, granule) - first};
}

/* Completes an array of items, of which rank r has made those from cuts[r] to cuts[r + 1]. */
NF_CHECKED nf_status nf_all_gather_v(nf_call *call, const nf_device *home, void *array, int64_t item_bytes,
                                     const int64_t *cuts);

/* The same, for even shares. */
NF_CHECKED nf_status nf_all_gather(nf_call *call, const nf_device *home, void *array, int64_t item_bytes,
                                   int64_t count, int64_t granule);

/* Gives every rank the bytes that rank 0 has in its own array. */
NF_CHECKED nf_status nf_broadcast(nf_call *call, const nf_device *home, void *array, int64_t bytes);

/* Completes a result of the caller's, to which each rank has delivered its even share of the rows. */
NF_CHECKED nf_status nf_complete_result(nf_call *call, const nf_matrix *result, int64_t granule);

/* The first half of a reduce-scatter. Each rank has a version of an array of `count` items. Fills `others`
 * ([ranks - 1][own even share]) with what the other ranks, in order, have in this one's share. */
NF_CHECKED nf_status nf_scatter_versions(nf_call *call, const nf_device *home, void *array,
                                         int64_t item_bytes, int64_t count, void *others);

typedef enum nf_reduction { NF_SUM, NF_MIN, NF_MAX } nf_reduction;

/* Replaces each value by its reduction over all ranks. Sums wrap, so where only one rank's value is not
 * zero, any 64 bits come through. */
NF_CHECKED nf_status nf_all_reduce(nf_call *call, nf_device *home, nf_reduction how, int64_t *values,
                                   int64_t count);

/* The same, for one value anywhere on the host. */
NF_CHECKED nf_status nf_all_reduce_one(nf_call *call, nf_reduction how, int64_t *value);

/* Refuses the call unless every process has the same `bytes` at `value`, which is the argument called `name`.
 */
NF_CHECKED nf_status nf_agree(nf_call *call, const char *name, const void *value, int64_t bytes);

/* The same, for the shape, type and presence of a matrix. */
NF_CHECKED static inline nf_status nf_agree_on_shape(nf_call *call, const char *name,
                                                     const nf_matrix *matrix) {
    const int64_t shape[] = {matrix ? matrix->type : 0, matrix ? matrix->rows : 0,
                             matrix ? matrix->columns : 0};
    return nf_agree(call, name, shape, sizeof shape);
}

/* ---- statistics.c ---- */

/* nf_gather_statistics for every rank, each of which reads only its share of the rows, in whole blocks. `own`
 * is that share where the rank has fetched it, and may be NULL. */
NF_CHECKED nf_status nf_all_reduce_statistics(nf_call *call, const nf_source *source, const nf_source *own,
                                              uint64_t *hashes, nf_bounding_box *box);

#endif
