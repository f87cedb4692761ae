/* The Leiden algorithm (Traag, Waltman and van Eck, 2019): move nodes between communities, refine each
 * community into connected parts, merge the parts into nodes, and repeat on that smaller graph.
 *
 * Nodes decide in rounds, from labels that are frozen meanwhile. A round takes a random eighth of them, so
 * that neighbours seldom decide at once, and cannot swap for ever. Weights are integers, and ties go to the
 * lower label, so the result depends on the seed alone. */
#include "cluster/leiden.h"

#include "cluster/steps/leiden.h"
#include "ops/buckets.h"
#include "ops/steps/basic.h"

/* Moving ends once a sweep moves only one node in SETTLED. Further sweeps than these gain less than 0.001 in
 * modularity, since later levels and iterations make their moves. */
enum { MAX_SWEEPS = 5, BRISK_SWEEPS = 3, SETTLED = 100 };

/* Two merged graphs live at once. The rest is labels, volumes, the sort of the members, and one hash table.
 */
enum { ENTRY_BYTES = 16, NODE_BYTES = 200, FIXED_BYTES = 1 << 16 };

/* ---- Levels ---- */

nf_device *nf_leiden_worker(nf_call *call, int64_t nodes, int64_t entries, int64_t entry_bytes) {
    int64_t bytes = entries * (ENTRY_BYTES + entry_bytes) + nodes * NODE_BYTES + FIXED_BYTES;
    return bytes <= nf_spare(call->device) ? call->device : call->host;
}

static nf_status measure_rows(nf_device *worker, nf_adjacency *graph) {
    int64_t mark = nf_mark(worker), *longest;
    NF_NEW_FILLED(worker, longest, 1, 0);
    NF_EACH(worker, find_longest_row, graph->nodes, .longest = longest, .begins = graph->begins,
            .ends = graph->ends);
    NF_COPY(worker, &graph->longest, longest, 1);
    nf_release(worker, mark);
    return NF_OK;
}

nf_status nf_weights_within(const nf_level *level, const int32_t *labels, bool cut, int64_t *weights) {
    const nf_adjacency *graph = &level->graph;
    int64_t entries = 0;
    NF_COPY(level->worker, &entries, graph->ends + graph->nodes - 1, 1);
    NF_DO(level->worker, fill, weights, 0, graph->nodes * (int64_t)sizeof *weights);
    NF_EACH(level->worker, sum_rows, nf_div_up(entries, NF_ENTRIES_PER_STEP), .sums = weights,
            .graph = *graph, .labels = labels, .entries = entries,
            .cut = cut ? (float *)graph->values : NULL);
    return NF_OK;
}

nf_status nf_level_of_matrix(nf_device *worker, const nf_sparse *matrix, int64_t entries, float heaviest,
                             nf_level *level) {
    int64_t nodes = matrix->rows, *degrees, *sums;
    NF_REQUIRE(worker->call, nodes <= NF_MAX_ROWS / 2, "the graph has %lld rows, but the limit is %lld",
               (long long)nodes, (long long)NF_MAX_ROWS / 2);
    NF_NEW(worker, degrees, nodes);
    double units = heaviest > 0 ? ldexp(1, 59 - nf_bits_for(entries) - ilogbf(heaviest)) : 1;
    NF_EACH(worker, round_weights, entries, .values = (float *)matrix->values, .units = units);
    *level =
        (nf_level){worker,
                   {nodes, 0, matrix->offsets, matrix->offsets + 1, matrix->columns, matrix->values, degrees},
                   0};
    NF_TRY(nf_weights_within(level, NULL, false, degrees));
    int64_t mark = nf_mark(worker);
    NF_NEW(worker, sums, nodes + 1);
    NF_COPY(worker, sums, degrees, nodes);
    NF_DO(worker, scan, sums, nodes);
    NF_COPY(worker, &level->total, sums + nodes, 1);
    nf_release(worker, mark);
    return measure_rows(worker, &level->graph);
}

nf_status nf_level_of_neighbors(nf_call *call, const nf_graph *graph, int64_t nodes, nf_level *level) {
    nf_fuzzy_options options = {.local_connectivity = 1, .set_op_mix_ratio = 1};
    nf_fuzzy_graph fuzzy;
    NF_TRY(nf_build_fuzzy_graph(call->device, graph, nodes, &options, NULL, 0, &fuzzy));
    nf_sparse *matrix = &fuzzy.matrix;
    nf_device *worker = nf_leiden_worker(call, nodes, fuzzy.entries, fuzzy.home == call->device ? 0 : 8);
    NF_BRING(call, fuzzy.home, worker, matrix->offsets, nodes + 1, &matrix->offsets);
    NF_BRING(call, fuzzy.home, worker, matrix->columns, fuzzy.entries, &matrix->columns);
    NF_BRING(call, fuzzy.home, worker, matrix->values, fuzzy.entries, &matrix->values);
    return nf_level_of_matrix(worker, matrix, fuzzy.entries, fuzzy.heaviest, level);
}

/* Frees what the worker has allocated since `mark`, but for the level and `also`, which may be NULL. */
static void keep_level(const nf_level *level, int64_t mark, const void *also) {
    const nf_adjacency *g = &level->graph;
    const void *kept[] = {g->begins, g->ends, g->columns, g->values, g->degrees, also};
    nf_release_except(level->worker, mark, kept, sizeof kept / sizeof *kept);
}

nf_status nf_contract(const nf_level *level, const int32_t *labels, int64_t count, nf_level *merged) {
    nf_device *worker = level->worker;
    nf_contract_job job = {level->graph, labels, count, .longest = 0};
    int64_t mark = nf_mark(worker), nodes = job.graph.nodes, *places, *begins, *degrees, totals[2];
    nf_buckets buckets;
    NF_TRY(nf_bucket_rows(worker, labels, nodes, 1, 1, count, &buckets));
    NF_NEW(worker, places, nodes + 2); /* the longest row comes last, to reach the host with the total */
    NF_NEW(worker, begins, count);
    NF_DO(worker, fill, places + nodes, 0, sizeof totals);
    NF_EACH(worker, member_lengths, nodes, .lengths = places, .begins = job.graph.begins,
            .ends = job.graph.ends, .members = buckets.members);
    NF_DO(worker, scan, places, nodes);
    NF_EACH(worker, begin_merged_rows, count, .begins = begins, .longest = places + nodes + 1,
            .starts = buckets.starts, .places = places);
    NF_COPY(worker, totals, places + nodes, 2);

    job.starts = buckets.starts;
    job.members = buckets.members;
    job.places = places;
    job.longest = totals[1];
    NF_NEW(worker, job.ends, count);
    NF_NEW(worker, job.columns, totals[0]);
    NF_NEW(worker, job.values, totals[0]);
    NF_DO(worker, contract, &job);
    NF_NEW_FILLED(worker, degrees, count, 0);
    NF_EACH(worker, add_volumes, nodes, .volumes = degrees, .amounts = job.graph.degrees, .labels = labels);
    *merged =
        (nf_level){worker, {count, 0, begins, job.ends, job.columns, job.values, degrees}, level->total};
    keep_level(merged, mark, NULL);
    return measure_rows(worker, &merged->graph);
}

/* ---- Sweeps ---- */

typedef struct leiden {
    nf_level level;
    double scale; /* as in nf_moves_job */
    uint64_t seed;
    int64_t most_sweeps; /* of one level's moves */
    int64_t sweeps;      /* so far */
} leiden;

/* Every node is active, and the volumes are 0. */
static nf_status open_rounds(const leiden *self, int32_t *labels, int64_t label_count, nf_sweep_round *round,
                             nf_moves_job *job) {
    nf_device *worker = self->level.worker;
    const nf_adjacency *graph = &self->level.graph;
    *round = (nf_sweep_round){.nodes = graph->nodes, .labels = labels, .degrees = graph->degrees};
    *job = (nf_moves_job){.graph = *graph,
                          .labels = labels,
                          .label_count = label_count,
                          .scale = self->scale,
                          .count = nf_div_up(graph->nodes, NF_ROUNDS)};
    NF_NEW_FILLED(worker, round->volumes, label_count, 0);
    NF_NEW_FILLED(worker, round->active, graph->nodes, 1);
    NF_NEW(worker, round->chosen, job->count);
    NF_NEW(worker, job->targets, job->count);
    job->volumes = round->volumes;
    job->chosen = round->chosen;
    round->targets = job->targets;
    return NF_OK;
}

/* The labels are below `nodes` before, and below twice that after. */
static nf_status move_nodes(leiden *self, int32_t *labels) {
    nf_device *worker = self->level.worker;
    int64_t mark = nf_mark(worker), nodes = self->level.graph.nodes, moved = nodes, *moves;
    nf_sweep_round round;
    nf_moves_job job;
    NF_TRY(open_rounds(self, labels, 2 * nodes, &round, &job));
    job.active = round.active;
    NF_NEW(worker, moves, job.count + 1);
    NF_EACH(worker, add_volumes, nodes, .volumes = round.volumes, .amounts = round.degrees, .labels = labels);
    for (int sweep = 0; sweep < self->most_sweeps && moved > nodes / SETTLED; sweep++) {
        round.seed = nf_random(self->seed, self->sweeps++);
        NF_DO(worker, fill, moves, 0, (job.count + 1) * (int64_t)sizeof *moves);
        for (round.number = 0; round.number <= NF_ROUNDS; round.number++) {
            NF_EACH(worker, advance_moves, job.count, .round = round, .moves = moves);
            if (round.number < NF_ROUNDS) NF_DO(worker, best_moves, &job);
        }
        NF_DO(worker, scan, moves, job.count);
        NF_COPY(worker, &moved, moves + job.count, 1);
        NF_TRY(nf_poll(worker->call));
    }
    nf_release(worker, mark);
    return NF_OK;
}

/* Singletons join parts of their own community. `numbers` ([nodes + 1]) gets the scan of the parts' flags.
 *
 * Two singletons that are chosen together miss each other, so a sweep that joins none is no proof that none
 * can. Several are, and such a graph is seldom large. */
static nf_status refine(leiden *self, const int32_t *labels, int32_t *parts, int64_t *numbers,
                        int64_t *count) {
    enum { ATTEMPTS = 4 };
    nf_device *worker = self->level.worker;
    int64_t mark = nf_mark(worker), nodes = self->level.graph.nodes;
    nf_sweep_round round;
    nf_moves_job job;
    NF_TRY(open_rounds(self, parts, nodes, &round, &job));
    job.bounds = labels;
    NF_EACH(worker, iota, nodes, .values = parts);
    NF_COPY(worker, round.volumes, round.degrees, nodes);
    *count = nodes;
    for (int attempt = 0; attempt < ATTEMPTS && *count == nodes; attempt++) {
        round.seed = nf_random(self->seed, self->sweeps++);
        for (round.number = 0; round.number < NF_ROUNDS; round.number++) {
            NF_EACH(worker, choose_singletons, job.count, .round = round);
            NF_DO(worker, best_moves, &job);
            NF_EACH(worker, join_parts, job.count, .round = round);
        }
        NF_EACH(worker, flag_parts, nodes, .flags = numbers, .parts = parts);
        NF_DO(worker, scan, numbers, nodes);
        NF_COPY(worker, count, numbers + nodes, 1);
    }
    nf_release(worker, mark);
    return NF_OK;
}

/* ---- Iterations ---- */

/* Numbers the `count` parts from 0, and makes them the nodes, which keep their communities. */
static nf_status aggregate(leiden *self, int32_t *parts, const int64_t *numbers, int64_t count,
                           int32_t **labels) {
    nf_device *worker = self->level.worker;
    int64_t nodes = self->level.graph.nodes, *firsts;
    int32_t *carried;
    NF_NEW(worker, carried, count);
    NF_NEW_FILLED(worker, firsts, 2 * nodes, 0x7f);
    NF_EACH(worker, number_parts, nodes, .parts = parts, .firsts = firsts, .numbers = numbers,
            .labels = *labels);
    NF_EACH(worker, carry_labels, nodes, .to = carried, .firsts = firsts, .numbers = numbers,
            .labels = *labels);
    *labels = carried;
    return nf_contract(&self->level, parts, count, &self->level);
}

/* Starts from the communities in `node_of`, and ends with each in one node of the level. */
static nf_status iterate(leiden *self, int32_t *node_of) {
    nf_device *worker = self->level.worker;
    int64_t mark = nf_mark(worker), finest = self->level.graph.nodes;
    int32_t *labels;
    NF_NEW(worker, labels, finest);
    NF_COPY(worker, labels, node_of, finest);
    NF_EACH(worker, iota, finest, .values = node_of);
    while (self->level.graph.longest > 0) {
        int64_t nodes = self->level.graph.nodes, count, *numbers;
        int32_t *parts;
        NF_TRY(move_nodes(self, labels));
        NF_NEW(worker, parts, nodes);
        NF_NEW(worker, numbers, nodes + 1);
        NF_TRY(refine(self, labels, parts, numbers, &count));
        if (count == nodes) break;
        NF_TRY(aggregate(self, parts, numbers, count, &labels));
        NF_EACH(worker, gather_ids, finest, .to = node_of, .from = parts, .picks = node_of);
        keep_level(&self->level, mark, labels);
    }
    keep_level(&self->level, mark, NULL);
    return NF_OK;
}

nf_status nf_find_communities(const nf_level *level, const nf_leiden_plan *plan, int32_t *labels,
                              nf_level *merged) {
    nf_device *worker = level->worker;
    int64_t mark = nf_mark(worker);
    leiden self = {*level, plan->resolution / (double)nf_max(level->total, 1), plan->seed,
                   .most_sweeps = plan->brisk ? BRISK_SWEEPS : MAX_SWEEPS};
    NF_EACH(worker, iota, level->graph.nodes, .values = labels);
    for (int64_t iteration = 0; iteration < plan->iterations; iteration++) {
        nf_release(worker, mark);
        self.level = *level;
        NF_TRY(iterate(&self, labels));
        nf_advance(worker->call, plan->share / (double)plan->iterations);
    }
    *merged = self.level;
    return NF_OK;
}
