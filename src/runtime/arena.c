/* The arena. Each block is an allocation of its own, so that sanitizers see its edges. */
#include "runtime/arena.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/budget.h"

void nf_open_arena(nf_device *device, nf_allocator allocator) {
    device->allocator = allocator;
}

void nf_close_arena(nf_device *device) {
    nf_release(device, 0);
    free(device->blocks);
}

typedef struct amount {
    char text[32];
} amount;

/* What is needed rounds up and what there is rounds down, so that the two never read alike. */
static amount spelt(int64_t bytes, bool rounds_up) {
    long long kilobytes = rounds_up ? nf_div_up(bytes, 1000) : bytes / 1000;
    amount own;
    if (bytes < 1000)
        (void)snprintf(own.text, sizeof own.text, "%d byte%s", (int)bytes, bytes == 1 ? "" : "s");
    else if (kilobytes < 1000)
        (void)snprintf(own.text, sizeof own.text, "%lld kB", kilobytes);
    else
        (void)snprintf(own.text, sizeof own.text, "%lld.%03lld MB", kilobytes / 1000, kilobytes % 1000);
    return own;
}

nf_status nf_need(nf_device *device, int64_t bytes, const char *purpose) {
    if (bytes <= device->limit - device->used) return NF_OK;
    bool chosen = device->limit == device->call->context.memory_limit;
    return NF_FAIL(device->call, NF_NO_MEMORY,
                   "%s needs at least %s of working memory, but %s %s (its later steps may need more)",
                   purpose, spelt(device->used + bytes, true).text,
                   chosen ? "memory_limit is" : "the device has only", spelt(device->limit, false).text);
}

static bool make_room_for_block(nf_device *device) {
    if (device->depth < device->capacity) return true;
    int64_t capacity = nf_max(64, 2 * device->capacity);
    nf_block *blocks = realloc(device->blocks, (size_t)capacity * sizeof *blocks);
    if (!blocks) return false;
    device->blocks = blocks;
    device->capacity = capacity;
    return true;
}

static void *take(nf_device *device, int64_t bytes) {
    bool on_host = device->number == NF_HOST;
    if (on_host && !nf_budget_take(device->call, bytes)) return NULL;
    void *memory = device->allocator.allocate(device, nf_max(bytes, 1));
    if (on_host && !memory) nf_budget_give_back(device->call, bytes);
    return memory;
}

static void give_back(nf_device *device, void *memory, int64_t bytes) {
    device->allocator.release(device, memory);
    if (device->number == NF_HOST) nf_budget_give_back(device->call, bytes);
}

void *nf_allocate(nf_device *device, int64_t bytes) {
    nf_call *call = device->call;
    if (nf_need(device, bytes, "this call") != NF_OK) return NULL;
    void *memory = make_room_for_block(device) ? take(device, bytes) : NULL;
    if (!memory) {
        bool on_host = device->number == NF_HOST;
        nf_record_failure(call, NF_NO_MEMORY, "the %s is out of memory: this call needs at least %s",
                          on_host ? "host" : "GPU",
                          spelt((on_host ? call->budget.taken : device->used) + bytes, true).text);
        return NULL;
    }
    device->blocks[device->depth++] = (nf_block){memory, bytes};
    device->used += bytes;
    device->peak = nf_max(device->peak, device->used);
    return memory;
}

/* A limit that is the free memory, and not the user's choice or a brief call's allowance, follows what is
 * taken outside the arena. */
static void shift_limit(nf_device *device, int64_t bytes) {
    int64_t chosen = device == device->call->device ? device->call->context.memory_limit : 0;
    if (device->call->brief || (chosen && device->limit == chosen)) return;
    device->limit = nf_clamp(device->limit + bytes, device->used, chosen ? chosen : INT64_MAX);
}

void *nf_allocate_lasting(nf_device *device, int64_t bytes) {
    void *memory = take(device, bytes);
    if (memory)
        shift_limit(device, -bytes);
    else
        nf_record_failure(device->call, NF_NO_MEMORY, "the %s is out of memory: it has no room for %s more",
                          device->number == NF_HOST ? "host" : "GPU", spelt(bytes, true).text);
    return memory;
}

void nf_release_lasting(nf_device *device, void *memory, int64_t bytes) {
    give_back(device, memory, bytes);
    shift_limit(device, bytes);
}

/* A limit that is the free memory does not include those bytes, so it rises by as much. */
nf_status nf_count_lasting(nf_device *device, int64_t bytes, const char *purpose) {
    int64_t chosen = device->call->context.memory_limit, more = bytes - device->lasting;
    if (device->number == NF_HOST) return NF_OK;
    if (device->limit != chosen) device->limit = nf_min(device->limit + more, chosen ? chosen : INT64_MAX);
    NF_TRY(nf_need(device, more, purpose));
    device->lasting = bytes;
    device->used += more;
    device->peak = nf_max(device->peak, device->used);
    return NF_OK;
}

void nf_release_except(nf_device *device, int64_t mark, const void *const *kept, int count) {
    int64_t depth = device->depth;
    device->depth = nf_min(mark, depth);
    for (int64_t i = mark; i < depth; i++) {
        nf_block block = device->blocks[i];
        bool spared = false;
        for (int j = 0; j < count; j++)
            spared |= kept[j] == block.memory;
        if (spared) {
            device->blocks[device->depth++] = block;
        } else {
            give_back(device, block.memory, block.bytes);
            device->used -= block.bytes;
        }
    }
}

void nf_release(nf_device *device, int64_t mark) {
    nf_release_except(device, mark, NULL, 0);
}

void *nf_base_before(void *memory, int64_t bytes) {
    return (char *)memory - bytes;
}
