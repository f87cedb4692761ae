/* One logical device in one call: its back end, its threads and its arena. */
#ifndef NF_RUNTIME_DEVICE_H
#define NF_RUNTIME_DEVICE_H

#include "nearfield.h"

typedef struct nf_device nf_device;
typedef struct nf_pool nf_pool;

/* All that the runtime needs of a back end. Each is as in the device table (ops/device.h). */
typedef struct nf_allocator {
    void *(*allocate)(nf_device *device, int64_t bytes);
    void (*release)(nf_device *device, void *memory);
    nf_status (*wait)(nf_device *device);
} nf_allocator;

typedef struct nf_block {
    void *memory;
    int64_t bytes;
} nf_block;

/* Only one thread drives a device. */
struct nf_device {
    const struct nf_device_table *table;
    struct nf_call *call;
    int32_t number; /* as in nf_matrix.device */
    int32_t cards;  /* the machine's GPUs, if this is one. A failed `open` leaves 0 only if there are none */
    void *state;    /* the back end's own */
    void *state_room[16]; /* for it to lie in, so that a device opens without allocating */
    int threads;
    nf_pool *pool;

    nf_allocator allocator;
    nf_block *blocks; /* the arena: a stack of allocations (runtime/arena.h) */
    int64_t depth, capacity;
    int64_t used, peak, limit;
    int64_t lasting; /* of `used`, what outlives the call: see nf_count_lasting */
};

#endif
