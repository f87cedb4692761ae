/* Pruning by rank on the CPU. Each thread notes, in a byte for every node, its place in the list at hand. */
#include "ops/prune.h"

#include "cpu/cpu.h"

/* Entries that are no detour are counted too, to save a branch, in enough counters that none waits on
 * itself. */
enum { TASK_NODES = 64, IDLE_COUNTERS = 8 };

typedef struct pruner {
    const nf_prune_job *job;
    /* [threads][1 + nodes] by id + 1; 0 also for none, as nothing precedes the first entry. */
    uint8_t *places;
} pruner;

static void count_detours(const nf_prune_job *job, const int32_t *list, int64_t length, uint8_t *places,
                          int32_t *detours) {
    int64_t k = job->k;
    for (int64_t j = 0; j < length; j++) {
        places[list[j]] = (uint8_t)j;
        for (int64_t m = 0; m < k; m += 16)
            __builtin_prefetch(job->lists + list[j] * k + m);
    }
    for (int64_t j = 0; j + 1 < length; j++) {
        if (job->spared && job->spared[list[j]]) continue;
        const int32_t *onward = job->lists + list[j] * k;
        for (int64_t m = 0; m < k; m++) {
            int64_t place = places[onward[m]], idle = k + (m & (IDLE_COUNTERS - 1));
            detours[idle + ((place - idle) & -(int64_t)(place > j))]++;
        }
    }
    for (int64_t j = 0; j < length; j++)
        places[list[j]] = 0;
}

static void prune_node(const nf_prune_job *job, int64_t node, uint8_t *places) {
    const int32_t *list = job->lists + node * job->k;
    int32_t *edges = job->edges + node * job->degree;
    int32_t detours[NF_MAX_PRUNED_K + IDLE_COUNTERS] = {0}, starts[NF_MAX_PRUNED_K + 1] = {0};
    int64_t length = 0;
    while (length < job->k && list[length] >= 0)
        length++;
    count_detours(job, list, length, places, detours);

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

static void prune_task(void *argument, int64_t task, int worker) {
    const pruner *self = argument;
    const nf_prune_job *job = self->job;
    int64_t first = task * TASK_NODES;
    for (int64_t node = first; node < nf_min(first + TASK_NODES, job->nodes); node++)
        prune_node(job, node, self->places + worker * (1 + job->nodes) + 1);
}

nf_status nf_cpu_prune(nf_device *device, const nf_prune_job *job) {
    int64_t mark = nf_mark(device);
    pruner self = {.job = job};
    NF_NEW_FILLED(device, self.places, device->threads * (1 + job->nodes), 0);
    NF_TRY(nf_parallel(device, nf_div_up(job->nodes, TASK_NODES), prune_task, &self));
    nf_release(device, mark);
    return NF_OK;
}
