/* The ownership check. Logical devices of one card, or of the CPU, can read each other's memory, which hides
 * a mistake that two cards would not forgive. So under the internal option `no_peer_access`, an operation on
 * a rank's device fails if it names memory that another rank allocated. Only the copies of an all-to-all may.
 *
 * The check is a device table in front of the real one. It takes every word of a job or a step's arguments
 * for an address, so a new field needs no change here. */
#include <stdlib.h>

#include "comm/group_state.h"
#include "ops/code_scan.h"
#include "ops/descent.h"
#include "ops/differences.h"
#include "ops/join.h"
#include "ops/layout.h"
#include "ops/linalg.h"
#include "ops/prune.h"
#include "ops/sparse.h"
#include "ops/spread.h"
#include "steps.h"
#include "support/wrap.h"

enum { BASES = 16, NOBODY = -1 };

/* One allocation of a checked device. */
typedef struct claim {
    struct claim *next;
    nf_block block;
    const nf_call *owner;
} claim;

static claim *claims;
static pthread_mutex_t claims_lock = PTHREAD_MUTEX_INITIALIZER;

/* Of the rank that this thread drives. */
static _Thread_local struct {
    nf_device_table table;
    const nf_device_table *real;
    nf_allocator real_allocator;
    uintptr_t bases[BASES]; /* the latest from nf_base_before */
    int64_t base_count;
    bool in_all_to_all, reading_peers;
} checker;

/* ---- Who holds what ---- */

static void *allocate(nf_device *device, int64_t bytes) {
    claim *made = malloc(sizeof *made);
    void *memory = made ? checker.real_allocator.allocate(device, bytes) : NULL;
    if (!memory) {
        free(made);
        return NULL;
    }
    pthread_mutex_lock(&claims_lock);
    *made = (claim){claims, {memory, bytes}, device->call};
    claims = made;
    pthread_mutex_unlock(&claims_lock);
    return memory;
}

static void forget(const void *memory) {
    pthread_mutex_lock(&claims_lock);
    claim **link = &claims;
    while (*link && (*link)->block.memory != memory)
        link = &(*link)->next;
    claim *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&claims_lock);
    free(found);
}

/* The other rank that holds `address`. The end of an allocation may be the start of another's, and is given
 * the benefit of the doubt. The arena of the user's call is on the first rank's device. */
static int64_t other_holder(const nf_device *device, uintptr_t address) {
    const nf_call *call = device->call;
    const nf_device *leads = call->lead->device;
    int64_t holder = NOBODY;
    for (int i = 0; i < BASES; i++)
        if (address == checker.bases[i]) return NOBODY;
    for (const claim *h = claims; h; h = h->next) {
        if (h->owner->group != call->group) continue;
        uintptr_t offset = address - (uintptr_t)h->block.memory;
        if (h->owner == call && offset <= (uintptr_t)h->block.bytes) return NOBODY;
        if (offset < (uintptr_t)h->block.bytes) holder = h->owner->rank;
    }
    for (int64_t i = 0; !nf_is_first(call) && i < leads->depth; i++)
        if (address - (uintptr_t)leads->blocks[i].memory < (uintptr_t)leads->blocks[i].bytes) holder = 0;
    return holder;
}

/* Words of 32 bits or fewer are counts. */
static nf_status check(nf_device *device, const char *operation, const void *words, size_t bytes) {
    nf_call *call = device->call;
    int64_t holder = NOBODY;
    pthread_mutex_lock(&claims_lock);
    for (size_t at = 0; holder == NOBODY && at + sizeof(uintptr_t) <= bytes; at += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, (const char *)words + at, sizeof word);
        if (word > UINT32_MAX) holder = other_holder(device, word);
    }
    pthread_mutex_unlock(&claims_lock);
    if (holder == NOBODY) return NF_OK;
    return NF_FAIL(call, NF_DEVICE_ERROR, "%s on device %lld was given memory of device %lld", operation,
                   (long long)call->rank, (long long)holder);
}

/* Padding holds whatever was on the stack, which may be an address. */
#if __has_builtin(__builtin_clear_padding)
#define CLEAR_PADDING __builtin_clear_padding
#else
#define CLEAR_PADDING (void)
#endif

#define CHECKER(name, type)                                                                                  \
    static nf_status check_##name(nf_device *device, const char *operation, const void *given) {             \
        type copy;                                                                                           \
        if (!given) return NF_OK;                                                                            \
        memcpy(&copy, given, sizeof copy);                                                                   \
        CLEAR_PADDING(&copy);                                                                                \
        return check(device, operation, &copy, sizeof copy);                                                 \
    }

CHECKER(rows, nf_rows)
CHECKER(points, nf_points)

/* ---- Memory ---- */

static nf_status check_pointer(nf_device *device, const char *operation, const void *pointer) {
    return check(device, operation, (const void *)&pointer, sizeof pointer);
}

static void release(nf_device *device, void *memory) {
    forget(memory);
    checker.real_allocator.release(device, memory);
}

static nf_status fill(nf_device *device, void *memory, int byte, int64_t bytes) {
    if (bytes) NF_TRY(check_pointer(device, "fill", memory));
    return checker.real->fill(device, memory, byte, bytes);
}

static nf_status copy(nf_device *device, void *to, int64_t to_pitch, const nf_rows *from) {
    NF_TRY(check_pointer(device, "copy", to));
    if (!checker.reading_peers) NF_TRY(check_rows(device, "copy", from));
    return checker.real->copy(device, to, to_pitch, from);
}

static nf_status upload(nf_device *device, int slot, void *to, const nf_rows *from) {
    NF_TRY(check_pointer(device, "upload", to));
    NF_TRY(check_rows(device, "upload", from));
    return checker.real->upload(device, slot, to, from);
}

/* ---- Operations ---- */

#define STEP_CHECKER(name, grain) CHECKER(step_##name, nf_##name##_args)
NF_STEPS(STEP_CHECKER)

static nf_status each(nf_device *device, int step, int64_t count, const void *arguments) {
#define STEP_ENTRY(name, grain) {#name, check_step_##name},
    static const struct {
        const char *name;
        nf_status (*check)(nf_device *device, const char *operation, const void *given);
    } steps[] = {NF_STEPS(STEP_ENTRY)};
    if (count) NF_TRY(steps[step].check(device, steps[step].name, arguments));
    return checker.real->each(device, step, count, arguments);
}

static nf_status sort(nf_device *device, uint64_t *keys, int64_t count, int first_bit, int end_bit) {
    NF_TRY(check_pointer(device, "sort", keys));
    return checker.real->sort(device, keys, count, first_bit, end_bit);
}

static nf_status scan(nf_device *device, int64_t *values, int64_t count) {
    NF_TRY(check_pointer(device, "scan", values));
    return checker.real->scan(device, values, count);
}

/* Each operation that takes a job, with the points that the job refers to. */
#define JOBS(X)                                                                                              \
    X(statistics, nf_statistics_job, NULL, NULL)                                                             \
    X(pack, nf_points, NULL, NULL)                                                                           \
    X(assign, nf_assign_job, job->rows, job->centres)                                                        \
    X(nearest, nf_nearest_job, job->queries, job->candidates)                                                \
    X(direct_search, nf_direct_job, NULL, NULL)                                                              \
    X(distances, nf_distances_job, job->rows, job->others)                                                   \
    X(differences, nf_differences_job, NULL, NULL)                                                           \
    X(centre_sums, nf_sums_job, job->rows, NULL)                                                             \
    X(spmm, nf_spmm_job, NULL, NULL)                                                                         \
    X(gram, nf_gram_job, NULL, NULL)                                                                         \
    X(matmul, nf_matmul_job, NULL, NULL)                                                                     \
    X(tridiagonalise, nf_tridiagonal_job, NULL, NULL)                                                        \
    X(reflect, nf_reflect_job, NULL, NULL)                                                                   \
    X(layout_epoch, nf_layout_job, NULL, NULL)                                                               \
    X(descent_round, nf_descent_job, job->points, NULL)                                                      \
    X(spread, nf_spread_job, job->rows, job->centres)                                                        \
    X(local_join, nf_join_job, job->points, NULL)                                                            \
    X(encode, nf_encode_job, NULL, NULL)                                                                     \
    X(beam_search, nf_beam_search_job, NULL, NULL)                                                           \
    X(rerank, nf_rerank_job, job->queries, job->nodes)                                                       \
    X(code_scan, nf_code_scan_job, NULL, NULL)                                                               \
    X(best_moves, nf_moves_job, NULL, NULL)                                                                  \
    X(contract, nf_contract_job, NULL, NULL)                                                                 \
    X(prune, nf_prune_job, NULL, NULL)                                                                       \
    X(spmm_tiles, nf_tiles_job, NULL, NULL)                                                                  \
    X(sddmm, nf_sddmm_job, NULL, NULL)

#define CHECKED(operation, type, points, more_points)                                                        \
    CHECKER(operation, type)                                                                                 \
    static nf_status checked_##operation(nf_device *device, const type *job) {                               \
        NF_TRY(check_##operation(device, #operation, job));                                                  \
        NF_TRY(check_points(device, #operation, points));                                                    \
        NF_TRY(check_points(device, #operation, more_points));                                               \
        return checker.real->operation(device, job);                                                         \
    }
JOBS(CHECKED)

/* ---- Where the linker puts the check ---- */

WRAP(nf_status, nf_open_rank, nf_call *call) {
    NF_TRY(REAL(nf_open_rank)(call));
    if (!call->internal.no_peer_access) return NF_OK;
    nf_device *device = call->device;
    checker.real = device->table;
    checker.real_allocator = device->allocator;
    nf_device_table *table = &checker.table;
    *table = *device->table;
    table->fill = fill;
    table->copy = copy;
    if (table->upload) table->upload = upload;
    table->each = each;
    table->sort = sort;
    table->scan = scan;
#define INSTALL(operation, ...)                                                                              \
    if (table->operation) table->operation = checked_##operation;
    JOBS(INSTALL)
    device->table = table;
    device->allocator.allocate = allocate;
    device->allocator.release = release;
    return NF_OK;
}

/* What outlives a call is the card's, for all its logical devices to use. */
WRAP(void *, nf_allocate_lasting, nf_device *device, int64_t bytes) {
    void *memory = REAL(nf_allocate_lasting)(device, bytes);
    if (checker.real) forget(memory);
    return memory;
}

WRAP(void *, nf_base_before, void *memory, int64_t bytes) {
    void *base = REAL(nf_base_before)(memory, bytes);
    checker.bases[checker.base_count++ % BASES] = (uintptr_t)base;
    return base;
}

WRAP(nf_status, nf_all_to_all, nf_call *call, const nf_device *home, const nf_message *sent,
     const nf_message *received) {
    checker.in_all_to_all = true;
    nf_status status = REAL(nf_all_to_all)(call, home, sent, received);
    checker.in_all_to_all = checker.reading_peers = false;
    return status;
}

/* An all-to-all reads the other ranks' memory between its two barriers. */
WRAP(nf_status, nf_local_barrier, nf_call *call) {
    if (checker.in_all_to_all) checker.reading_peers = !checker.reading_peers;
    return REAL(nf_local_barrier)(call);
}
