/* The neighbour graph of a space that is not plain. Candidates come from the proxy's graph, or from the
 * heaviest postings, and are measured by the true metric. Rounds of NN-descent follow while they are the
 * cheapest way to the recall, and the nodes that miss most are then searched for exactly.
 *
 * Each rank of a group holds all the lists, and works on its own share of them. */
#include "neighbors/builder.h"
#include "neighbors/searcher.h"
#include "neighbors/steps/lists.h"
#include "neighbors/steps/space_descent.h"

typedef struct builder {
    nf_call *call;
    const nf_dedup *dedup;
    const nf_graph_options *options;
    nf_searcher searcher;
    nf_device *home; /* of the nodes and the lists */
    int64_t count, k, length;
    nf_share own;
    nf_neighbor *lists; /* [count][length], of which the graph keeps the first k */
    nf_exact_sample truth;
    double pair_cost, exact_cost; /* of one distance, and of one node's search */
} builder;

/* Shares of the stage. */
static const double SAMPLE_SHARE = 0.1, SEED_SHARE = 0.5, ROUND_SHARE = 0.2, EXACT_SHARE = 0.2;

/* ---- Costs ---- */

/* A round measures about this many pairs for each node, and poor candidates take about this many rounds. */
enum { PAIRS_PER_ROUND = 300, USUAL_ROUNDS = 4, MOST_ROUNDS = 16 };

/* With fewer nodes, the sample alone would be a large part of an exact search, or a list a large part of
 * the nodes. */
enum { FEWEST_NODES = 4096, NODES_PER_ENTRY = 16 };

static const double POSTING_COST = 16, PAIR_COST = 100;

/* Costs are nanoseconds of a core with AVX-512. They only choose the way, and every device uses them. */
static nf_status estimate_costs(builder *self) {
    const nf_space *nodes = &self->searcher.data;
    double count = (double)self->count, width = (double)nodes->width, visits;
    if (!nodes->sparse) {
        self->pair_cost = 40 + width / 3;
        self->exact_cost =
            count * (self->searcher.route == NF_BY_SHORTLIST ? 0.5 + width / 150 : 8 + width / 8);
        return NF_OK;
    }
    NF_TRY(nf_mean_visits(self->home, &self->searcher.postings, &visits));
    self->pair_cost = PAIR_COST + 12 * (double)nodes->entries / (double)self->dedup->rows;
    self->exact_cost = visits + count + 8 * (double)self->k * self->pair_cost;
    return NF_OK;
}

/* Sparse rows up to this wide are spread out for a round, which leaves a long row about a quarter of its
 * cost. */
enum { WIDEST_SPREAD = 1 << 20, SPREAD_GAIN = 4 };

static bool may_spread(const builder *self) {
    return self->searcher.data.sparse && self->searcher.data.width <= WIDEST_SPREAD;
}

static double round_cost(const builder *self) {
    return PAIRS_PER_ROUND * (may_spread(self) ? PAIR_COST + self->pair_cost / SPREAD_GAIN : self->pair_cost);
}

static double probe_cost(const builder *self, nf_probe_shape shape) {
    return POSTING_COST * (double)shape.budget + self->pair_cost * (double)shape.shortlist;
}

static nf_status measure_shortfall(const builder *self, nf_shortfall *shortfall) {
    return nf_measure_shortfall(self->call, &self->truth, self->home, self->lists, self->length,
                                self->options->recall, shortfall);
}

static nf_status share_lists(const builder *self) {
    return nf_all_gather(self->call, self->home, self->lists, self->length * (int64_t)sizeof *self->lists,
                         self->count, 1);
}

/* ---- The sample ---- */

static nf_status take_sample(builder *self) {
    nf_call *call = self->call;
    nf_exact_sample *truth = &self->truth;
    NF_TRY(nf_draw_sample(call, self->count, self->k, nf_random(self->options->seed, 1), truth));
    nf_share own = nf_own_share(call, 2 * truth->half, 1);
    nf_space sample = self->searcher.data;
    NF_TRY(nf_pick_held(call, &self->searcher.data.rows, call->host, truth->rows + own.first, own.count,
                        &sample.rows));
    NF_TRY(nf_search_space(&self->searcher, &sample, self->k, SAMPLE_SHARE, call->host,
                           truth->lists + own.first * self->k));
    return nf_all_gather(call, call->host, truth->lists, self->k * (int64_t)sizeof *truth->lists,
                         2 * truth->half, 1);
}

/* ---- Candidates ---- */

/* Nodes [first, first + count) measure their `ids`, and admit them. */
static nf_status admit(const builder *self, int64_t first, int64_t count, const int32_t *ids,
                       int64_t per_row) {
    nf_space rows = nf_space_slice(&self->searcher.data, first, count);
    float *distances;
    NF_NEW(self->home, distances, count * per_row);
    NF_TRY(nf_measure_pairs(&rows, &self->searcher.data, ids, per_row, distances));
    NF_EACH(self->home, admit_measured, count, self->lists + first * self->length, self->length, per_row, ids,
            distances);
    NF_TRY(self->home->table->wait(self->home));
    return nf_poll(self->call);
}

/* Of one launch: for each of a CPU's threads, and for a GPU. */
enum { HOST_PAIRS = 1 << 16, GPU_PAIRS = 1 << 26 };

static int64_t nodes_at_a_time(const builder *self, int64_t per_row) {
    int64_t pairs = self->home->number == NF_HOST ? (int64_t)self->home->threads * HOST_PAIRS : GPU_PAIRS;
    return nf_block_for(self->home, 16 * per_row, nf_div_up(pairs, per_row));
}

/* The proxy's lists are this many times as long as the graph's, and need be no more exact than this. */
enum { PROXY_GROWTH = 2 };
static const double PROXY_RECALL = 0.9;

static nf_status seed_from_proxy(const builder *self) {
    nf_call *call = self->call;
    nf_device *home = self->home;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host),
            per_row = PROXY_GROWTH * self->length;
    nf_graph_options options = *self->options;
    nf_graph graph;
    double withheld = call->withheld;
    options.recall = PROXY_RECALL;
    call->withheld = 1 - (1 - withheld) * SEED_SHARE;
    NF_TRY(nf_build_plain_graph(call, self->dedup, per_row - 1, &options, true, &graph));
    call->withheld = withheld;

    NF_EACH(home, clear_lists, self->count * self->length, .lists = self->lists);
    int64_t step = nodes_at_a_time(self, per_row), end = self->own.first + self->own.count;
    for (int64_t first = self->own.first, block_mark = nf_mark(home); first < end; first += step) {
        int64_t count = nf_min(step, end - first);
        const nf_neighbor *found;
        int32_t *ids;
        NF_BRING(call, graph.home, home, graph.lists + (first - graph.held.first) * per_row, count * per_row,
                 &found);
        NF_NEW(home, ids, count * per_row);
        NF_EACH(home, list_ids, count * per_row, .ids = ids, .lists = found);
        NF_TRY(admit(self, first, count, ids, per_row));
        nf_release(home, block_mark);
    }
    NF_TRY(nf_local_barrier(call));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

static nf_status find_smallest_rows(const builder *self, nf_probe_postings_args *job) {
    const nf_heaps heaps = {NULL, self->home->number == NF_HOST ? 1 : 256, self->length};
    nf_select_distances_args selection = {heaps,
                                          nf_dense_rows(job->postings.halves, NF_FLOAT64, 1, self->count), 0};
    NF_NEW(self->home, selection.heaps.entries, heaps.parts * heaps.k);
    NF_EACH(self->home, clear_lists, heaps.parts * heaps.k, .lists = selection.heaps.entries);
    NF_DO(self->home, each, nf_step_select_distances, heaps.parts, &selection);
    NF_EACH(self->home, sort_heaps, 1, selection.heaps.entries, selection.heaps);
    job->smallest = selection.heaps.entries;
    return NF_OK;
}

/* The first budget is this many postings for each entry of a list or of a row. Each next is half as much
 * again, or an eighth once the misses are within twice those allowed. */
enum { FIRST_POSTINGS = 8, GREATEST_BUDGET = 1 << 24 };

/* Tries ever greater budgets on the sample, for the one that leaves the least to pay in all. The budget is 0
 * if exact search is cheaper than any. */
static nf_status choose_budget(const builder *self, nf_probe_postings_args job, nf_probe_shape *chosen) {
    int64_t row_entries = self->searcher.data.entries / self->dedup->rows;
    int64_t budget = FIRST_POSTINGS * nf_max(self->length, row_entries);
    double least = self->exact_cost;
    *chosen = nf_probe_shape_for(self->call->internal.graph_rounds ? budget : 0, self->length, row_entries);
    if (chosen->budget) return NF_OK;
    NF_BRING(self->call, self->call->host, self->home, self->truth.rows, self->truth.half, &job.picks);
    job.end = self->truth.half;
    while (budget <= GREATEST_BUDGET) {
        nf_shortfall shortfall;
        job.shape = nf_probe_shape_for(budget, self->length, row_entries);
        double cost = probe_cost(self, job.shape);
        if (cost >= least) break;
        NF_TRY(nf_run_probes(self->home, job, 0));
        NF_TRY(measure_shortfall(self, &shortfall));
        cost += fmin(shortfall.share * self->exact_cost, USUAL_ROUNDS * round_cost(self));
        if (cost < least) {
            least = cost;
            *chosen = job.shape;
        }
        budget += budget / (1 - shortfall.recall > 2 * (1 - self->options->recall) ? 2 : 8);
    }
    return NF_OK;
}

static nf_status seed_from_postings(const builder *self, bool *seeded) {
    int64_t mark = nf_mark(self->home);
    nf_probe_postings_args job = {self->lists, .k = self->length};
    NF_TRY(nf_build_postings(&self->searcher.data, true, &job.postings));
    NF_TRY(find_smallest_rows(self, &job));
    NF_TRY(choose_budget(self, job, &job.shape));
    job.first = self->own.first;
    job.end = job.first + self->own.count;
    *seeded = job.shape.budget > 0;
    if (*seeded) {
        NF_TRY(nf_tell(self->call, NF_NOTE, "candidates from the %lld heaviest postings of each row",
                       (long long)job.shape.budget));
        NF_TRY(nf_run_probes(self->home, job, SEED_SHARE));
    }
    nf_release(self->home, mark);
    return NF_OK;
}

/* ---- NN-descent ---- */

static nf_status run_round(const builder *self, int round, nf_member_set *sets, double share) {
    nf_device *home = self->home;
    int64_t mark = nf_mark(home), end = self->own.first + self->own.count;
    nf_gather_members_args members = {self->lists, self->length, nf_random(self->options->seed, 2 + round),
                                      .sets = sets};
    NF_NEW_FILLED(home, members.reverse, self->count * NF_REVERSE_MEMBERS, 0xff);
    NF_DO(home, each, nf_step_offer_reverse, self->count, &members);
    NF_DO(home, each, nf_step_gather_members, self->count, &members);
    nf_release(home, mark);

    nf_admit_by_gains_args quick = {self->lists, .points = nf_sparse_points_of(&self->searcher.data),
                                    .k = self->length};
    if (may_spread(self) && home->number == NF_HOST)
        quick.stride =
            nf_min(home->threads, nf_spare(home) / 4 / (quick.points.width * (int64_t)sizeof(double)));
    NF_NEW_FILLED(home, quick.spread, quick.stride * quick.points.width, 0);
    int64_t block_mark = nf_mark(home);
    for (int64_t first = self->own.first, step = nodes_at_a_time(self, NF_PROPOSALS); first < end;
         first += step) {
        int64_t count = nf_min(step, end - first);
        int32_t *ids;
        NF_NEW(home, ids, count * NF_PROPOSALS);
        NF_EACH(home, propose_members, count, ids, sets, self->lists, self->length, first);
        quick.ids = ids;
        quick.first = first;
        quick.count = count;
        NF_TRY(quick.stride ? home->table->each(home, nf_step_admit_by_gains, quick.stride, &quick)
                            : admit(self, first, count, ids, NF_PROPOSALS));
        nf_release(home, block_mark);
        nf_advance(self->call, share * (double)count / (double)self->own.count);
        NF_TRY(nf_poll(self->call));
    }
    nf_release(home, mark);
    return share_lists(self);
}

/* A round that finds less than this share of what is still wanted shows that the rounds have stalled. */
static const double LEAST_PROGRESS = 0.1;

static nf_status descend(const builder *self, nf_shortfall *shortfall) {
    int64_t mark = nf_mark(self->home);
    nf_member_set *sets = NULL;
    NF_TRY(measure_shortfall(self, shortfall));
    for (int round = 0; round < MOST_ROUNDS; round++) {
        double before = shortfall->recall;
        bool pays = shortfall->share * self->exact_cost > round_cost(self);
        if (!pays && round >= self->call->internal.graph_rounds) break;
        if (!sets) NF_NEW_FILLED(self->home, sets, self->count, 0);
        NF_TRY(run_round(self, round, sets, ldexp(ROUND_SHARE, -1 - round)));
        NF_TRY(measure_shortfall(self, shortfall));
        if (shortfall->recall - before <= LEAST_PROGRESS * fmax(self->options->recall - before, 0)) break;
    }
    nf_release(self->home, mark);
    return NF_OK;
}

/* ---- The graph ---- */

/* Gives the graph the rank's share of the lists, after an exact search for those that end at `reach` or
 * farther. */
static nf_status complete_lists(const builder *self, float reach, nf_graph *graph) {
    nf_device *home = self->home;
    int64_t k = self->k, count = self->own.count, *flags;
    nf_space own = nf_space_slice(&self->searcher.data, self->own.first, count), far;
    nf_rows heads =
        nf_dense_rows(self->lists + self->own.first * self->length, NF_INT64, count, self->length);
    nf_neighbor *lists, *found;
    int32_t *picks;
    heads.width = k;
    NF_NEW(home, lists, count * k);
    NF_NEW(home, flags, count + 1);
    NF_TRY(nf_gather_rows(home, lists, &heads));
    NF_EACH(home, flag_far_lists, count, .flags = flags, .lists = lists, .k = k, .reach = reach);
    NF_TRY(nf_pick_flagged(self->call, &own, home, flags, &picks, &far));
    NF_NEW(home, found, far.rows.rows.count * k);
    NF_TRY(nf_search_space(&self->searcher, &far, k, EXACT_SHARE, home, found));
    NF_EACH(home, copy_lists, far.rows.rows.count * k, .to = lists, .from = found, .to_rows = picks, .k = k);
    NF_COPY(self->call->device, graph->lists + self->own.first * k, lists, count * k);
    return NF_OK;
}

/* Leaves `*found` false where exact search is the cheaper. */
static nf_status find_approximately(builder *self, nf_graph *graph, bool *found) {
    nf_shortfall shortfall;
    *found = false;
    if (self->searcher.route == NF_BY_LOOKUP) return NF_OK;
    if (self->options->recall == 1 || self->k == 1 || self->count < NODES_PER_ENTRY * self->length)
        return NF_OK;
    NF_TRY(estimate_costs(self));
    bool sparse = self->searcher.route == NF_BY_POSTINGS;
    bool pays = self->count >= FEWEST_NODES && (sparse || self->exact_cost > 2 * round_cost(self));
    if (!pays && !self->call->internal.graph_rounds) return NF_OK;
    NF_TRY(take_sample(self));
    NF_NEW(self->home, self->lists, self->count * self->length);
    *found = !sparse;
    NF_TRY(sparse ? seed_from_postings(self, found) : seed_from_proxy(self));
    if (!*found) return NF_OK;
    NF_TRY(share_lists(self));
    NF_TRY(descend(self, &shortfall));
    return complete_lists(self, shortfall.reach, graph);
}

static nf_status build_by_proxy(nf_call *call, const nf_dedup *dedup, int64_t k,
                                const nf_graph_options *options, nf_graph *graph) {
    NF_TRY(nf_build_plain_graph(call, dedup, k, options, false, graph));
    nf_share own = nf_own_share(call, dedup->source.rows.count, 1);
    graph->cells = (nf_cells){0};
    NF_TRY(nf_local_barrier(call));
    NF_TRY(nf_convert_proxy_lists(&dedup->space, NULL, graph->home,
                                  graph->lists + (own.first - graph->held.first) * (k + 1),
                                  own.count * (k + 1)));
    return nf_local_barrier(call);
}

static nf_status refuse_cell_options(nf_call *call, const nf_space *space, const nf_graph_options *options) {
    const char *given = options->checkpoint ? "checkpoint"
                        : options->n_cells  ? "n_cells"
                        : options->overlap  ? "overlap"
                        : options->local    ? "local"
                                            : NULL;
    NF_REQUIRE(call, !given,
               "%s is given, but the graph of %s rows under metric \"%s\" has no cells: leave it out", given,
               space->sparse ? "sparse" : "these", nf_metric_names[space->metric]);
    return NF_OK;
}

nf_status nf_build_space_graph(nf_call *call, const nf_dedup *dedup, int64_t k,
                               const nf_graph_options *options, nf_graph *graph) {
    const nf_space *nodes = &dedup->space;
    if (nf_route_for(nodes, NULL) == NF_BY_PROXY) return build_by_proxy(call, dedup, k, options, graph);
    NF_TRY(refuse_cell_options(call, nodes, options));
    int64_t count = nodes->rows.rows.count, list_bytes = (k + 1) * (int64_t)sizeof(nf_neighbor);
    builder self = {call,
                    dedup,
                    options,
                    .count = count,
                    .k = k + 1,
                    .length = nf_max(k + 1, NF_FORWARD_MEMBERS),
                    .own = nf_own_share(call, count, 1)};
    *graph = (nf_graph){.k = k,
                        .held = {0, count},
                        .home = call->ranks == 1 ? nf_home_for(call, 2 * count * list_bytes) : call->host,
                        .report = {sizeof(nf_graph_report), 1, 1, 1}};
    NF_NEW(graph->home, graph->lists, count * self.k);

    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    int64_t node_bytes = 24 * self.length + (int64_t)sizeof(nf_member_set) + 8 * (int64_t)NF_REVERSE_MEMBERS;
    int64_t further_bytes = count * node_bytes + (nodes->sparse ? nf_postings_bytes(nodes) : 0);
    bool approximate;
    NF_TRY(nf_open_searcher(call, nodes, NULL, options->recall < 1 ? further_bytes : 0, &self.searcher));
    self.home = self.searcher.data.rows.home;
    NF_TRY(find_approximately(&self, graph, &approximate));
    if (!approximate) {
        nf_space own = nf_space_slice(&self.searcher.data, self.own.first, self.own.count);
        NF_TRY(nf_tell(call, NF_NOTE, "exact search"));
        NF_TRY(nf_search_space(&self.searcher, &own, self.k, self.lists ? 1 - SAMPLE_SHARE : 1, graph->home,
                               graph->lists + self.own.first * self.k));
    }
    if (nf_across_processes(call)) {
        graph->held = self.own;
        graph->lists += self.own.first * self.k;
    } else {
        NF_TRY(nf_all_gather(call, graph->home, graph->lists, list_bytes, count, 1));
    }
    if (approximate) NF_TRY(nf_report_recall(call, &self.truth, count, options->recall, graph));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
