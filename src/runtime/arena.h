/* A device's working memory in one call: a stack of allocations, which the end of the call frees. */
#ifndef NF_RUNTIME_ARENA_H
#define NF_RUNTIME_ARENA_H

#include "runtime/call.h"
#include "runtime/scalar.h"

#ifdef __cplusplus
extern "C" {
#endif

void nf_open_arena(nf_device *device, nf_allocator allocator);
void nf_close_arena(nf_device *device);

/* Points `pointer` at `count` uninitialised values, which last until a release or the end of the call. */
#define NF_NEW(device, pointer, count)                                                                       \
    do {                                                                                                     \
        (pointer) = (__typeof__(pointer))nf_allocate(device, (count) * (int64_t)sizeof *(pointer));          \
        if (!(pointer)) return NF_NO_MEMORY;                                                                 \
    } while (0)

/* Returns NULL after recording the failure. */
void *nf_allocate(nf_device *device, int64_t bytes);

/* Memory that outlives the call, and so is outside the arena and `memory_limit`. NULL as above. */
void *nf_allocate_lasting(nf_device *device, int64_t bytes);
void nf_release_lasting(nf_device *device, void *memory, int64_t bytes);

/* Lets so many bytes of such memory, in all, count against a GPU's `memory_limit`. */
NF_CHECKED nf_status nf_count_lasting(nf_device *device, int64_t bytes, const char *purpose);

/* Fails, naming `purpose` and the bytes, unless that many are within the device's limit. */
NF_CHECKED nf_status nf_need(nf_device *device, int64_t bytes, const char *purpose);

/* What a step may plan to allocate. On the host more may be free, so it is no ground for refusing a call. */
static inline int64_t nf_spare(const nf_device *device) {
    int64_t spare = device->limit - device->used;
    return device->number == NF_HOST ? nf_min(spare, device->call->budget.spare) : spare;
}

/* nf_release frees everything allocated since nf_mark. */
static inline int64_t nf_mark(const nf_device *device) {
    return device->depth;
}

void nf_release(nf_device *device, int64_t mark);

/* Spares the allocations that begin at one of the `count` addresses in `kept`. */
void nf_release_except(nf_device *device, int64_t mark, const void *const *kept, int count);

/* `memory` less `bytes`: the base address of an array of which only a later part is allocated. It is a
 * function so that the tests' ownership check can tell the result from a pointer to whatever lies there. */
void *nf_base_before(void *memory, int64_t bytes);

#ifdef __cplusplus
}
#endif
#endif
