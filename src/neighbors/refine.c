/* Rounds of NN-descent over the merged graph. On text, a row's neighbours lie in too many cells for a spill
 * to reach them all, but most that it misses share a neighbour with the row.
 *
 * Each round reads the lists as the last one left them. Ranks divide its joins, merge their offers, and then
 * divide the nodes that take those. Every rank needs all the lists meanwhile: on its device where that can
 * hold them and the rows, and otherwise on the host, where the devices of a process share one copy. */
#include "neighbors/refine.h"

#include "neighbors/costs.h"
#include "neighbors/steps/lists.h"
#include "ops/buckets.h"

enum { MOST_ROUNDS = 12 };

/* The round's arrays, and what merging the offers of other ranks takes. */
static int64_t node_bytes(const nf_round *round) {
    return (int64_t)(sizeof(nf_join_filter) + (size_t)(round->shape.size + 1) * sizeof(int32_t)) +
           (round->length + 2 * round->shape.slots) * (int64_t)sizeof(nf_neighbor);
}

static bool is_shared(const nf_refinement *self) {
    return !self->corpus.points.packed && !nf_across_processes(self->call);
}

/* Whether this rank makes the round's arrays, and does the work on them that is not divided. */
static bool keeps_arrays(const nf_refinement *self) {
    return !is_shared(self) || nf_is_first(self->call);
}

static nf_status choose_home(const nf_builder *builder, nf_refinement *self) {
    nf_call *call = self->call;
    const nf_source *rows = &builder->corpus.source;
    int64_t fits = builder->corpus.points.packed || nf_corpus_fits(call, rows, node_bytes(&self->round));
    NF_TRY(nf_all_reduce_one(call, NF_MIN, &fits));
    self->home = fits ? call->device : call->host;
    self->corpus = builder->corpus;
    if (!fits || self->corpus.points.packed) return NF_OK;
    NF_TRY(nf_fetch(call, &self->corpus.source));
    return nf_pack(call, &self->corpus.source.rows, &self->corpus.scaling, &self->corpus.points);
}

/* Completes an array of which this rank has filled in the nodes that its graph holds. */
static nf_status gather_held(const nf_refinement *self, void *array, int64_t item_bytes) {
    if (!nf_across_processes(self->call)) return NF_OK;
    return nf_all_gather(self->call, self->home, array, item_bytes, self->corpus.source.rows.count, 1);
}

/* The sets go by their nodes' nearest cells, so that consecutive sets have many rows in common. */
static nf_status order_sets(const nf_builder *builder, nf_refinement *self) {
    const nf_graph *graph = builder->graph;
    int64_t mark = nf_mark(self->home);
    int32_t *cells;
    nf_buckets buckets;
    nf_rows nearest = nf_dense_rows(graph->cells.probes, NF_INT32, graph->held.count, 1);
    nearest.pitch *= graph->cells.rule.overlap;
    NF_NEW(self->home, cells, builder->count);
    if (nearest.count) NF_DO(self->home, copy, cells + graph->held.first, sizeof *cells, &nearest);
    NF_TRY(gather_held(self, cells, sizeof *cells));
    NF_TRY(nf_bucket_rows(self->home, cells, builder->count, 1, 1, builder->cell_count, &buckets));
    self->round.order = buckets.members;
    nf_release_except(self->home, mark, (const void *[]){buckets.members}, 1);
    return NF_OK;
}

static nf_status make_arrays(const nf_builder *builder, nf_refinement *self) {
    const nf_graph *graph = builder->graph;
    nf_device *home = self->home;
    nf_round *round = &self->round;
    round->lists = graph->lists;
    if (graph->home != home || nf_across_processes(self->call)) {
        NF_NEW(home, round->lists, builder->count * round->length);
        NF_COPY(home, round->lists + graph->held.first * round->length, graph->lists,
                graph->held.count * round->length);
        NF_TRY(gather_held(self, round->lists, round->length * (int64_t)sizeof(nf_neighbor)));
    }
    NF_TRY(order_sets(builder, self));
    NF_NEW(home, round->sets, builder->count * round->shape.size);
    NF_NEW(home, round->filters, builder->count);
    NF_NEW(home, round->offers, builder->count * round->shape.slots);
    return NF_OK;
}

static nf_status find_met(const nf_builder *builder, nf_met *met) {
    nf_call *call = builder->call;
    const nf_graph *graph = builder->graph;
    int64_t overlap = graph->cells.rule.overlap;
    *met = (nf_met){graph->cells.probes, overlap, builder->cell_count};
    if (!nf_across_processes(call)) return NF_OK;
    int32_t *all;
    NF_NEW(call->host, all, builder->count * overlap);
    NF_COPY(call->host, all + graph->held.first * overlap, met->probes, graph->held.count * overlap);
    met->probes = all;
    return nf_all_gather(call, call->host, all, overlap * (int64_t)sizeof *all, builder->count, 1);
}

static nf_status open_refinement(const nf_builder *builder, nf_refinement *self) {
    nf_call *call = builder->call;
    nf_round *round = &self->round;
    nf_join_shape shape = nf_join_shape_on(call->device->number);
    *self = (nf_refinement){call,
                            .round = {.shape = shape, .length = builder->k, .lists = builder->graph->lists}};
    round->forward = nf_min(shape.size - shape.slots, round->length); /* another device may have begun them */
    if (call->device->number == NF_HOST) NF_TRY(find_met(builder, &self->met));
    NF_TRY(choose_home(builder, self));
    if (keeps_arrays(self)) NF_TRY(make_arrays(builder, self));
    if (!is_shared(self)) return NF_OK;
    NF_TRY(nf_broadcast_pointer(call, (void *)&round->sets));
    NF_TRY(nf_broadcast_pointer(call, (void *)&round->filters));
    return nf_broadcast_pointer(call, (void *)&round->offers);
}

/* ---- One round ---- */

static nf_status draw_sets(const nf_refinement *self) {
    nf_device *home = self->home;
    const nf_round *round = &self->round;
    int64_t count = self->corpus.source.rows.count,
            bytes = count * round->shape.slots * (int64_t)sizeof(int64_t);
    NF_DO(home, fill, round->offers, NF_NO_OFFER_BYTE, bytes);
    NF_DO(home, each, nf_step_draw_reverse, count * NF_FORWARD, round);
    NF_DO(home, each, nf_step_list_members, count * NF_JOIN_SIZE, round);
    NF_DO(home, fill, round->filters, 0, count * (int64_t)sizeof *round->filters);
    NF_DO(home, each, nf_step_fill_filters, count * round->length, round);
    return home->table->fill(home, round->offers, NF_NO_OFFER_BYTE, bytes);
}

static nf_status run_round(const nf_refinement *self) {
    nf_call *call = self->call;
    const nf_round *round = &self->round;
    int64_t count = self->corpus.source.rows.count;
    nf_share own = nf_own_share(call, count, 1);
    bool shared = is_shared(self);
    if (keeps_arrays(self)) NF_TRY(draw_sets(self));
    if (shared) NF_TRY(nf_barrier(call));
    NF_TRY(nf_join_sets(self, own));
    NF_TRY(shared ? nf_barrier(call)
                  : nf_all_reduce(call, self->home, NF_MIN, round->offers, count * round->shape.slots));
    NF_TRY(nf_take_offers(self, own));
    if (shared) return nf_barrier(call);
    return nf_all_gather(call, self->home, round->lists, round->length * (int64_t)sizeof(nf_neighbor), count,
                         1);
}

/* Each rank gives the graph the lists that it has been updating. */
static nf_status store_lists(const nf_builder *builder, const nf_refinement *self) {
    const nf_graph *graph = builder->graph;
    const nf_round *round = &self->round;
    nf_share own = nf_own_share(self->call, builder->count, 1);
    if (round->lists != graph->lists)
        NF_COPY(self->home, graph->lists + (own.first - graph->held.first) * round->length,
                round->lists + own.first * round->length, own.count * round->length);
    return nf_local_barrier(self->call);
}

/* ---- The rounds ---- */

/* Gains dwindle, so the exact search may cost more the longer that the rounds have not done without it. This
 * looks at nothing but the lists and the count, so a run that resumes decides alike. */
static bool is_time_to_stop(const nf_builder *builder, const nf_shortfall *shortfall) {
    nf_graph_costs costs = nf_graph_costs_for(builder->call, &builder->corpus.source.rows);
    if (builder->rounds < builder->call->internal.graph_rounds) return false;
    return builder->rounds >= MOST_ROUNDS ||
           nf_cost_of_searching(&costs, shortfall->share) <=
               nf_cost_of_round(&costs, builder->k) * (double)nf_max(builder->rounds - 1, 1);
}

nf_status nf_refine(nf_builder *builder, const nf_exact_sample *truth, double share, float *reach) {
    nf_call *call = builder->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_refinement self;
    nf_shortfall shortfall;
    NF_TRY(open_refinement(builder, &self));
    while (true) {
        NF_TRY(nf_measure_shortfall(call, truth, self.home, self.round.lists, builder->k,
                                    builder->options->recall, &shortfall));
        if (is_time_to_stop(builder, &shortfall)) break;
        self.round.number = builder->rounds++;
        self.round.seed = nf_random(nf_random(builder->options->seed, 3), (uint64_t)self.round.number);
        NF_TRY(run_round(&self));
        if (builder->checkpoint.path) {
            NF_TRY(store_lists(builder, &self));
            NF_TRY(nf_save_progress(builder, true));
        }
        share /= 2; /* how many rounds remain is not known */
        nf_advance(call, share);
    }
    nf_advance(call, share);
    NF_TRY(store_lists(builder, &self));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    *reach = shortfall.reach;
    return nf_tell(call, NF_NOTE, "%lld rounds of NN-descent, then exact search for about %.1f%% of the rows",
                   (long long)builder->rounds, 100 * shortfall.share);
}
