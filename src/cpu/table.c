/* The CPU's device table, with its memory and copies. */
#include "cpu/isa/isa.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/system.h"

enum { HUGE_PAGE = 2 << 20, COPY_TASK_BYTES = 1 << 20 };

static nf_status open_cpu(nf_device *device) {
    device->limit = NF_UNLIMITED; /* the call's budget stands for what is free */
    return nf_choose_isa(device);
}

static void close_cpu(nf_device *device) {
    (void)device;
}

static nf_status describe(nf_device *device, nf_device_info *info) {
    (void)snprintf(info->model, sizeof info->model, "%s", nf_cpu_isa_name(device));
    info->memory = nf_system_installed_memory();
    info->processors = device->threads;
    return NF_OK;
}

/* ---- Memory ---- */

static void *allocate(nf_device *device, int64_t bytes) {
    (void)device;
    bool huge = bytes >= 2 * (int64_t)HUGE_PAGE;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : 64, (size_t)bytes) != 0) return NULL;
    if (huge) nf_system_advise_huge_pages(memory, bytes - bytes % HUGE_PAGE);
    return memory;
}

static void release(nf_device *device, void *memory) {
    (void)device;
    free(memory);
}

/* A fill, or a copy of rows, cut into tasks of COPY_TASK_BYTES whatever the length of a row. */
typedef struct transfer {
    char *to;
    int64_t bytes, to_pitch;
    const nf_rows *from;
    int byte;
} transfer;

static void fill_task(void *argument, int64_t task, int worker) {
    (void)worker;
    const transfer *t = argument;
    int64_t first = task * COPY_TASK_BYTES;
    memset(t->to + first, t->byte, (size_t)nf_min(COPY_TASK_BYTES, t->bytes - first));
}

static void copy_task(void *argument, int64_t task, int worker) {
    (void)worker;
    const transfer *t = argument;
    int64_t at = task * COPY_TASK_BYTES, end = nf_min(at + COPY_TASK_BYTES, t->bytes);
    int64_t row_bytes = nf_row_bytes(t->from);
    for (int64_t row = at / row_bytes, offset = at % row_bytes; at < end; row++, offset = 0) {
        int64_t bytes = nf_min(row_bytes - offset, end - at);
        memcpy(t->to + row * t->to_pitch + offset, (const char *)nf_row(t->from, row) + offset,
               (size_t)bytes);
        at += bytes;
    }
}

static nf_status fill(nf_device *device, void *memory, int byte, int64_t bytes) {
    transfer t = {.to = memory, .bytes = bytes, .byte = byte};
    return nf_parallel(device, nf_div_up(bytes, COPY_TASK_BYTES), fill_task, &t);
}

static nf_status copy(nf_device *device, void *to, int64_t to_pitch, const nf_rows *from) {
    transfer t = {.to = to, .bytes = from->count * nf_row_bytes(from), .to_pitch = to_pitch, .from = from};
    return nf_parallel(device, nf_div_up(t.bytes, COPY_TASK_BYTES), copy_task, &t);
}

/* Every operation has finished when it returns. */
static nf_status wait_for_cpu(nf_device *device) {
    (void)device;
    return NF_OK;
}

const nf_device_table nf_cpu_table = {
    .version = NF_VERSION,
    .size = NF_SHARED_BYTES,
    .open = open_cpu,
    .close = close_cpu,
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .fill = fill,
    .copy = copy,
    .wait = wait_for_cpu,
    .drain = wait_for_cpu,
    .each = nf_cpu_each,
    .sort = nf_cpu_sort,
    .scan = nf_cpu_scan,
    .statistics = nf_cpu_statistics,
    .packed_bytes = nf_cpu_packed_bytes,
    .pack = nf_cpu_pack,
    .elkan_bytes = nf_cpu_elkan_bytes,
    .assign = nf_cpu_assign,
    .nearest = nf_cpu_nearest,
    .direct_search = nf_cpu_direct_search,
    .distances = nf_cpu_distances,
    .differences = nf_cpu_differences,
    .centre_sums = nf_cpu_centre_sums,
    .spmm = nf_cpu_spmm,
    .sddmm = nf_cpu_sddmm,
    .gram = nf_cpu_gram,
    .matmul = nf_cpu_matmul,
    .tridiagonalise = nf_cpu_tridiagonalise,
    .reflect = nf_cpu_reflect,
    .tile_stretches = nf_cpu_tile_stretches,
    .spmm_tiles = nf_cpu_spmm_tiles,
    .layout_epoch = nf_cpu_layout_epoch,
    .descent_round = nf_cpu_descent_round,
    .spread = nf_cpu_spread,
    .local_join = nf_cpu_local_join,
    .encode = nf_cpu_encode,
    .beam_search = nf_cpu_beam_search,
    .code_scan = nf_cpu_code_scan,
    .rerank = nf_cpu_rerank,
    .prune = nf_cpu_prune,
    .best_moves = nf_cpu_best_moves,
    .contract = nf_cpu_contract,
};
