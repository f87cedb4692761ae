/* Community detection on the CPU. A thread adds up one row at a time in a hash table, which it uses only as
 * much of as the row needs, so that short rows stay in the first-level cache. */
#include "ops/communities.h"
#include "cpu/cpu.h"
#include "cpu/workers.h"

/* A table is 8 times as large as its row, which makes collisions rare enough to predict, until it has this
 * many slots. */
enum { SPARSE_SLOTS = 2048, TASK_NODES = 512, TASK_COMMUNITIES = 256, PREFETCHED = 4, EMPTY = INT32_MIN };

/* Between rows, each of the first `cleared` slots is EMPTY, with a sum of 0. */
typedef struct tally {
    int32_t *labels;
    int64_t *sums;
    uint32_t *used; /* the slots that the row has filled */
    int64_t count, cleared;
    uint32_t mask;
} tally;

/* Entries on their way to the table. Sifting them out first takes no branch. */
enum { BATCH = 256 };

typedef struct batch {
    int32_t labels[BATCH];
    int64_t weights[BATCH], count;
} batch;

static int64_t slots_for(int64_t labels) {
    int64_t least = nf_max(nf_min(8 * labels, SPARSE_SLOTS), 2 * labels) | 1;
    return nf_min(INT64_C(1) << (64 - __builtin_clzll((uint64_t)least)), INT64_C(1) << 32);
}

static tally carve_tally(nf_scratch *scratch, int64_t labels) {
    tally t = {0};
    NF_CARVE(scratch, t.labels, slots_for(labels));
    NF_CARVE(scratch, t.sums, slots_for(labels));
    NF_CARVE(scratch, t.used, labels + 1);
    return t;
}

static nf_status make_workers(nf_device *device, int64_t labels, nf_workers *workers) {
    nf_scratch measured = {0};
    carve_tally(&measured, labels);
    return nf_make_workers(device, measured.used, workers);
}

static inline void begin_row(tally *t, int64_t labels) {
    int64_t slots = slots_for(labels);
    for (; t->cleared < slots; t->cleared++) {
        t->labels[t->cleared] = EMPTY;
        t->sums[t->cleared] = 0;
    }
    t->mask = (uint32_t)(slots - 1);
    t->count = 0;
}

static inline void add(tally *t, int32_t label, int64_t weight) {
    uint32_t slot = (uint32_t)((uint64_t)label * UINT64_C(0x9e3779b97f4a7c15) >> 32) & t->mask;
    /* The product is 0 if the slot has this label or none: one branch, where two would be mispredicted. */
    while ((uint64_t)(uint32_t)(t->labels[slot] ^ label) * (uint32_t)(t->labels[slot] ^ EMPTY) != 0)
        slot = (slot + 1) & t->mask;
    t->used[t->count] = slot;
    t->count += t->labels[slot] == EMPTY;
    t->labels[slot] = label;
    t->sums[slot] += weight;
}

/* Empties the i-th slot that was filled. */
static inline int64_t take(const tally *t, int64_t i, int32_t *label) {
    uint32_t slot = t->used[i];
    int64_t sum = t->sums[slot];
    *label = t->labels[slot];
    t->labels[slot] = EMPTY;
    t->sums[slot] = 0;
    return sum;
}

static inline void prefetch_node(const nf_adjacency *graph, int32_t node) {
    __builtin_prefetch(graph->begins + node);
    __builtin_prefetch(graph->ends + node);
    __builtin_prefetch(graph->degrees + node);
}

static inline void prefetch_row(const nf_adjacency *graph, int32_t node) {
    int64_t begin = graph->begins[node];
    for (int64_t e = begin; e < begin + 48; e += 16) {
        __builtin_prefetch(graph->columns + nf_min(e, graph->ends[node]));
        __builtin_prefetch(graph->values + nf_min(e, graph->ends[node]));
    }
}

/* ---- Moves ---- */

static int64_t labels_met(const nf_moves_job *job, int64_t entries) {
    return nf_min(entries, job->label_count);
}

/* Sets aside the entries in [begin, end) whose label is not the node's own, and returns their weight. */
static inline int64_t sift(const nf_moves_job *job, int32_t node, int64_t begin, int64_t end, batch *others,
                           int64_t *own_weight) {
    int32_t own = job->labels[node];
    int64_t count = 0, all = 0, outside = 0;
    for (int64_t e = begin; e < end; e++) {
        /* Loops are rare, so this branch is cheaper than the mask that it spares nf_label_in_reach. */
        if (job->graph.columns[e] == node) continue;
        int32_t label = others->labels[count] = nf_label_in_reach(job, node, e);
        int64_t weight = others->weights[count] = nf_weight_at(&job->graph, e), is_other = label != own;
        count += is_other;
        all += weight;
        outside += weight * is_other;
    }
    others->count = count;
    *own_weight += all - outside;
    return outside;
}

static inline int32_t best_move(const nf_moves_job *job, int32_t node, tally *t, batch *others) {
    int64_t begin = job->graph.begins[node], end = job->graph.ends[node];
    nf_bid bid = nf_no_bid();
    begin_row(t, labels_met(job, end - begin));
    for (int64_t e = begin; e < end; e += BATCH) {
        int64_t outside = sift(job, node, e, nf_min(e + BATCH, end), others, &bid.own_weight);
        /* Most nodes would stay even if all their other weight were to one empty community. */
        if (end - begin <= BATCH && outside <= nf_gain_of_staying(job, node, bid.own_weight))
            return job->labels[node];
        for (int64_t i = 0; i < others->count; i++)
            add(t, others->labels[i], others->weights[i]);
    }
    for (int64_t i = 0; i < t->count; i++) {
        int32_t label;
        int64_t weight = take(t, i, &label);
        nf_consider(job, node, label, weight, &bid);
    }
    int32_t target = nf_target_of(job, node, &bid);
    if (job->active && target != job->labels[node])
        for (int64_t e = begin; e < end; e++)
            nf_activate(job, e, target);
    return target;
}

/* Long rows make small tasks, or a merged graph would be left to one thread. */
static int64_t nodes_per_task(const nf_moves_job *job) {
    return nf_clamp(job->count / 16, TASK_NODES / 16, TASK_NODES);
}

static void moves_task(void *argument, int64_t task, nf_scratch scratch) {
    const nf_moves_job job = *(const nf_moves_job *)argument;
    tally t = carve_tally(&scratch, labels_met(&job, job.graph.longest));
    batch others;
    int64_t first = task * nodes_per_task(&job), places[TASK_NODES + 1] = {0}, count = 0;
    for (int64_t i = first, end = nf_min(first + nodes_per_task(&job), job.count); i < end; i++) {
        places[count] = i;
        count += job.chosen[i] >= 0;
    }
    for (int64_t i = 0; i < count; i++) {
        if (i + 2 * PREFETCHED < count) prefetch_node(&job.graph, job.chosen[places[i + 2 * PREFETCHED]]);
        if (i + PREFETCHED < count) prefetch_row(&job.graph, job.chosen[places[i + PREFETCHED]]);
        job.targets[places[i]] = best_move(&job, job.chosen[places[i]], &t, &others);
    }
}

nf_status nf_cpu_best_moves(nf_device *device, const nf_moves_job *job) {
    int64_t mark = nf_mark(device);
    nf_workers workers;
    NF_TRY(make_workers(device, labels_met(job, job->graph.longest), &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(job->count, nodes_per_task(job)), moves_task, (void *)job));
    nf_release(device, mark);
    return NF_OK;
}

/* ---- Contraction ---- */

static inline void contract_row(const nf_contract_job *job, int64_t row, tally *t) {
    const nf_adjacency *graph = &job->graph;
    int64_t first = job->starts[row], last = job->starts[row + 1], place = job->places[first];
    begin_row(t, nf_min(job->places[last] - place, job->count));
    for (int64_t m = first; m < last; m++) {
        prefetch_node(graph, job->members[nf_min(m + 2 * PREFETCHED, graph->nodes - 1)]);
        prefetch_row(graph, job->members[nf_min(m + PREFETCHED, graph->nodes - 1)]);
        for (int64_t e = graph->begins[job->members[m]], end = graph->ends[job->members[m]]; e < end; e++)
            add(t, job->labels[graph->columns[e]], nf_weight_at(graph, e));
    }
    for (int64_t i = 0; i < t->count; i++) {
        int32_t label;
        int64_t weight = take(t, i, &label);
        job->columns[place] = label;
        job->values[place] = (float)weight;
        place += (label != row) & (weight > 0);
    }
    job->ends[row] = place;
}

static int64_t communities_per_task(const nf_contract_job *job) {
    return nf_clamp(job->count / 64, 1, TASK_COMMUNITIES);
}

static void contract_task(void *argument, int64_t task, nf_scratch scratch) {
    const nf_contract_job job = *(const nf_contract_job *)argument;
    tally t = carve_tally(&scratch, nf_min(job.longest, job.count));
    int64_t each = communities_per_task(&job);
    for (int64_t row = task * each; row < nf_min((task + 1) * each, job.count); row++)
        contract_row(&job, row, &t);
}

nf_status nf_cpu_contract(nf_device *device, const nf_contract_job *job) {
    int64_t mark = nf_mark(device), tasks = nf_div_up(job->count, communities_per_task(job));
    nf_workers workers;
    NF_TRY(make_workers(device, nf_min(job->longest, job->count), &workers));
    NF_TRY(nf_run_workers(&workers, tasks, contract_task, (void *)job));
    nf_release(device, mark);
    return NF_OK;
}
