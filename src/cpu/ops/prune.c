/* Pruning by rank on the CPU. The list at hand goes in a hash table without collisions, which stays in the
 * cache however many the nodes. */
#include "ops/prune.h"

#include "cpu/cpu.h"
#include "cpu/workers.h"

enum { TASK_NODES = 64, HITS_AT_A_TIME = 1024 };

/* A slot holds (node, its place in the list). An empty one is 0, and nothing precedes place 0. */
typedef struct table {
    uint64_t *slots;
    uint64_t mask; /* there are as many as the list's length squared, so that most factors serve */
    uint64_t factor;
} table;

static uint64_t *slot_of(table t, int32_t node) {
    return &t.slots[(uint32_t)node * t.factor >> 48 & t.mask];
}

/* Beyond any list, or 0, if the node is not in the table. */
static uint64_t place_of(table t, int32_t node) {
    return *slot_of(t, node) ^ nf_pair((uint32_t)node, 0);
}

static bool has_room(table t, int32_t node) {
    return !*slot_of(t, node) || place_of(t, node) < NF_MAX_PRUNED_K;
}

static void clear_table(table t, const int32_t *list, int64_t length) {
    for (int64_t j = 1; j < length; j++)
        *slot_of(t, list[j]) = 0;
}

static table fill_table(table t, const int32_t *list, int64_t length) {
    for (uint64_t attempt = 0;; attempt++) {
        int64_t j = 1;
        for (t.factor = nf_random(0, attempt); j < length && has_room(t, list[j]); j++)
            *slot_of(t, list[j]) = nf_pair((uint32_t)list[j], (uint32_t)j);
        if (j >= length) return t;
        clear_table(t, list, j);
    }
}

static void count_detours(const nf_prune_job *job, const int32_t *list, int64_t length, table t,
                          int32_t *detours) {
    int64_t k = job->k;
    for (int64_t j = 0; j < length; j++)
        for (int64_t m = 0; m < k; m += 16)
            __builtin_prefetch(job->lists + list[j] * k + m);
    t = fill_table(t, list, length);
    /* Hits are unpredictable, so they are listed without a branch, and counted together. */
    uint8_t hits[HITS_AT_A_TIME + NF_MAX_PRUNED_K];
    for (int64_t j = 0; j + 1 < length;) {
        int64_t count = 0;
        for (; j + 1 < length && count <= HITS_AT_A_TIME; j++) {
            if (job->spared && job->spared[list[j]]) continue;
            const int32_t *onward = job->lists + list[j] * k;
#pragma GCC unroll 4
            for (int64_t m = 0; m < k; m++) {
                uint64_t place = place_of(t, onward[m]);
                hits[count] = (uint8_t)place;
                count += place - (j + 1) < (uint64_t)(length - (j + 1));
            }
        }
        for (int64_t i = 0; i < count; i++)
            detours[hits[i]]++;
    }
    clear_table(t, list, length);
}

static void prune_node(const nf_prune_job *job, int64_t node, table t) {
    const int32_t *list = job->lists + node * job->k;
    int32_t *edges = job->edges + node * job->degree;
    int32_t detours[NF_MAX_PRUNED_K] = {0}, starts[NF_MAX_PRUNED_K + 1] = {0};
    int64_t length = 0;
    while (length < job->k && list[length] >= 0)
        length++;
    count_detours(job, list, length, t, detours);

    /* A counting sort: entry j has at most j detours. */
    for (int64_t j = 0; j < length; j++)
        starts[detours[j] + 1]++;
    for (int64_t j = 1; j < length; j++)
        starts[j] += starts[j - 1];
    for (int64_t j = 0; j < length; j++) {
        int32_t rank = starts[detours[j]]++;
        if (rank < job->degree) edges[rank] = list[j];
    }
    for (int64_t j = length; j < job->degree; j++)
        edges[j] = -1;
}

static table lay_out(const nf_prune_job *job, nf_scratch *scratch) {
    table t = {.mask = (UINT64_C(1) << 2 * nf_bits_for(job->k)) - 1};
    NF_CARVE(scratch, t.slots, t.mask + 1);
    return t;
}

static void prune_task(void *argument, int64_t task, nf_scratch scratch) {
    const nf_prune_job *job = argument;
    table own = lay_out(job, &scratch);
    memset(own.slots, 0, (own.mask + 1) * sizeof *own.slots);
    for (int64_t node = task * TASK_NODES; node < nf_min((task + 1) * TASK_NODES, job->nodes); node++)
        prune_node(job, node, own);
}

nf_status nf_cpu_prune(nf_device *device, const nf_prune_job *job) {
    int64_t mark = nf_mark(device);
    nf_scratch measured = {0};
    nf_workers workers;
    lay_out(job, &measured);
    NF_TRY(nf_make_workers(device, measured.used, &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(job->nodes, TASK_NODES), prune_task, (void *)job));
    nf_release(device, mark);
    return NF_OK;
}
