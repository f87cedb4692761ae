/* Linking a shard: find each node's neighbours, thin them into edges, and build the ghosts that lead in. */
#include "index/link.h"

#include "index/search.h"
#include "index/steps/link.h"
#include "index/steps/tune.h"
#include "neighbors/steps/lists.h"
#include "ops/steps/basic.h"
#include "ops/steps/lists.h"

/* The neighbours that a graph misses are mostly those of a few rows, which searches then lose altogether.
 * Among a million rows, a graph of recall 0.99 rather than 0.95 lets searches reach 0.99 with a third fewer
 * distances. On text, the last half per cent takes a fifth of the build, and speeds searches by 2%. */
static const double NEIGHBOR_RECALL = 0.985;

/* Of linking's progress, what finding the neighbours takes. */
static const double NEIGHBOR_SHARE = 0.85;

enum { RING_EFFORT = 8, RING_ROWS = 1 << 20 };

/* Inverted in the unit sphere, rows have the neighbours that a beam search by dot products needs (Zhou et
 * al., "Möbius transformation for fast inner product search on graph"). With log-normal lengths, recall 0.95
 * then takes a fifth of the distances that it does after appending a column to make all rows equally long. */
static nf_status invert(nf_call *call, nf_source *source, nf_bounding_box *box) {
    nf_device *home = source->home;
    nf_rows rows = source->rows;
    double *squares;
    int64_t *greatest;
    float *inverted;
    NF_NEW(home, squares, rows.count);
    NF_NEW_FILLED(home, greatest, 1, 0);
    NF_NEW(home, inverted, rows.count * rows.width);
    NF_EACH(home, measure_lengths, rows.count, .squares = squares, .greatest = greatest, .rows = rows);
    NF_EACH(home, invert_rows, rows.count * rows.width, .inverted = inverted, .squares = squares,
            .greatest = greatest, .rows = rows);
    source->rows = nf_dense_rows(inverted, NF_FLOAT32, rows.count, rows.width);
    return nf_gather_statistics(call, source, NULL, box);
}

nf_status nf_begin_linking(nf_call *call, const nf_contents *index, const nf_shard *shard, int64_t first,
                           int64_t count, const nf_bounding_box *box, nf_linking *self) {
    *self = (nf_linking){call, .box = *box, .degree = index->degree};
    NF_TRY(nf_rows_of(call, index, shard, first, count, &self->nodes));
    if (!nf_is_product(index->metric))
        return nf_choose_scaling(call, &self->box, index->metric, &self->scaling);
    if (count * (4 * index->width + 8) > nf_spare(call->device) / 2) {
        self->nodes.home = call->host;
        NF_TRY(nf_array_on(call->host, shard->rows, (void *)&self->nodes.rows.data));
        self->nodes = nf_source_slice(&self->nodes, first, count);
    }
    NF_TRY(invert(call, &self->nodes, &self->box));
    return nf_choose_scaling(call, &self->box, NF_EUCLIDEAN, &self->scaling);
}

/* ---- Neighbours ---- */

nf_status nf_find_neighbors(const nf_linking *self, uint64_t seed, nf_graph *graph) {
    nf_dedup dedup = {self->nodes, self->box, self->scaling, .rows = self->nodes.rows.count};
    nf_graph_options options = {sizeof options, self->scaling.metric, .recall = NEIGHBOR_RECALL,
                                .seed = seed};
    return nf_build_graph(self->call, &dedup, nf_candidates_for(self->degree), &options, graph);
}

static nf_status list_neighbors(const nf_linking *self, uint64_t seed, int32_t *lists) {
    int64_t count = self->nodes.rows.count, k = nf_candidates_for(self->degree);
    nf_graph graph;
    int32_t *others = lists;
    NF_TRY(nf_find_neighbors(self, seed, &graph));
    if (graph.home->number != self->home->number) NF_NEW(graph.home, others, count * k);
    NF_EACH(graph.home, list_others, count, .lists = others, .found = graph.lists, .k = k);
    if (others != lists) NF_COPY(self->call->device, lists, others, count * k);
    return NF_OK;
}

/* Candidates that are being put in order, at the graph's home. */
typedef struct ordering {
    const nf_linking *graph;
    nf_points nodes;
    const int32_t *candidates; /* [nodes][room] */
    int64_t room;
    int32_t *lists;
} ordering;

static nf_status order_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const ordering *self = argument;
    const nf_linking *graph = self->graph;
    nf_call *call = graph->call;
    nf_device *device = call->device;
    int64_t count = chunk->count, k = nf_candidates_for(graph->degree);
    const int32_t *candidates;
    nf_neighbor *shortlists, *ordered;
    int32_t *ids;
    nf_points queries;
    NF_NEW(device, shortlists, count * self->room);
    NF_NEW(device, ordered, count * k);
    NF_NEW(device, ids, count * k);
    NF_BRING(call, graph->home, device, self->candidates + first * self->room, count * self->room,
             &candidates);
    NF_EACH(device, shortlist_nodes, count * self->room, shortlists, candidates);
    NF_TRY(nf_measure(call, chunk, &graph->scaling, &queries));
    NF_TRY(nf_rerank(call, &graph->nodes,
                     (nf_rerank_job){&queries, &self->nodes, shortlists, self->room, k, NULL, ordered}));
    NF_EACH(device, key_payloads, count * k, .payloads = ids, .keys = ordered);
    NF_COPY(device, self->lists + first * k, ids, count * k);
    return NF_OK;
}

/* Precomputed lists that are too short are filled from the neighbours' own lists. */
static nf_status adopt_precomputed(const nf_linking *self, const nf_shard *shard, const int32_t *precomputed,
                                   int64_t precomputed_k, int32_t *lists) {
    nf_call *call = self->call;
    nf_device *home = self->home;
    int64_t count = self->nodes.rows.count, k = nf_candidates_for(self->degree),
            tidy_k = nf_min(precomputed_k, k);
    ordering order = {self,
                      {self->nodes.rows, .scaling = self->scaling},
                      .room = precomputed_k < k ? 2 * k : k,
                      .lists = lists};
    int32_t *tidy, *wide;
    NF_NEW(home, wide, count * order.room);
    int64_t mark = nf_mark(home);
    NF_NEW(home, tidy, count * tidy_k);
    NF_BRING(call, call->host, home, precomputed, count * precomputed_k, &precomputed);
    NF_EACH(home, tidy_precomputed, count, .lists = tidy, .precomputed = precomputed, .k = tidy_k,
            .precomputed_k = precomputed_k);
    NF_EACH(home, widen_lists, count, .lists = wide, .precomputed = tidy, .spared = self->spared,
            .k = order.room, .precomputed_k = tidy_k);
    nf_release(home, mark);
    order.candidates = wide;
    NF_TRY(nf_array_on(call->device, shard->inverse_norms, (void *)&order.nodes.inverse_norms));
    return nf_stream(call, &self->nodes, 12 * (order.room + k) + 8, order_chunk, &order);
}

/* ---- Linking ---- */

/* The most that linking takes for each node, once it has its neighbours. */
static int64_t linking_bytes(int64_t degree, int64_t precomputed_k) {
    return 4 * nf_candidates_for(degree) * (precomputed_k ? 4 : 1) + 4 * precomputed_k + 16 * degree + 32;
}

static nf_status link_nodes(nf_linking *self, const nf_contents *index, nf_shard *shard,
                            const int32_t *precomputed, int64_t precomputed_k) {
    nf_call *call = self->call;
    double share = (double)shard->nodes / (double)nf_index_nodes(index);
    int64_t start = nf_mark(self->home);
    nf_spare_nodes_args sparing = {.seed = index->seed};
    int32_t *lists;
    NF_NEW(self->home, lists, shard->nodes * nf_candidates_for(index->degree));
    NF_NEW(self->home, sparing.spared, shard->nodes);
    NF_TRY(nf_array_on(self->home, shard->ids, (void *)&sparing.nodes));
    NF_DO(self->home, each, nf_step_spare_nodes, shard->nodes, &sparing);
    self->spared = sparing.spared;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    call->withheld = 1 - NEIGHBOR_SHARE * share;
    NF_TRY(precomputed ? adopt_precomputed(self, shard, precomputed, precomputed_k, lists)
                       : list_neighbors(self, nf_random(index->seed, 0), lists));
    call->withheld = 0;
    if (precomputed) nf_advance(call, NEIGHBOR_SHARE * share);
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    NF_TRY(nf_new_array(self->home, index->store, nf_roomy(4 * index->degree, shard->nodes), &shard->edges,
                        (void *)&self->edges));
    NF_TRY(nf_link_lists(self, lists, NULL, 0));
    nf_advance(call, (1 - NEIGHBOR_SHARE) * share);
    nf_release(self->home, start);
    self->spared = NULL;
    return NF_OK;
}

nf_status nf_link_shard(nf_call *call, const nf_contents *index, nf_shard *shard, const int32_t *precomputed,
                        int64_t precomputed_k) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_linking self = {call, .home = call->host, .degree = index->degree};
    nf_bounding_box box = nf_box_of(index);
    if (shard->nodes) {
        NF_TRY(nf_begin_linking(call, index, shard, 0, shard->nodes, &box, &self));
        bool fits = shard->nodes * linking_bytes(index->degree, precomputed_k) <= nf_spare(call->device) / 2;
        self.home = fits ? call->device : call->host;
        NF_TRY(link_nodes(&self, index, shard, precomputed, precomputed_k));
    } else {
        NF_TRY(nf_new_array(self.home, index->store, nf_roomy(4 * index->degree, 0), &shard->edges,
                            (void *)&self.edges));
    }
    NF_TRY(nf_build_ghosts(&self, index, shard));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

nf_status nf_renew_ghosts(nf_call *call, const nf_contents *index, nf_shard *shard) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_bounding_box box = nf_box_of(index);
    nf_linking self;
    NF_TRY(nf_begin_linking(call, index, shard, 0, shard->nodes, &box, &self));
    NF_TRY(nf_evict(call, shard->edges));
    self.home = call->host;
    NF_TRY(nf_array_on(self.home, shard->edges, (void *)&self.edges));
    NF_TRY(nf_build_ghosts(&self, index, shard));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

/* Each node takes a short beam search through the next shard. */
static nf_status link_to_next(nf_call *call, const nf_contents *index, nf_shard *shard, int64_t next) {
    nf_device *host = call->host;
    int64_t mark = nf_mark(host);
    nf_neighbor *found;
    int32_t *links;
    NF_TRY(nf_new_array(host, index->store, nf_roomy(sizeof *links, shard->nodes), &shard->links,
                        (void *)&links));
    NF_DO(host, fill, links, 0xff, shard->nodes * (int64_t)sizeof *links);
    NF_NEW(host, found, nf_min(shard->nodes, RING_ROWS));
    for (int64_t first = 0; index->shards[next].nodes && first < shard->nodes; first += RING_ROWS) {
        nf_source rows;
        NF_TRY(nf_place_index(call, index));
        NF_TRY(nf_rows_of(call, index, shard, first, nf_min(RING_ROWS, shard->nodes - first), &rows));
        NF_TRY(nf_find_nodes(call, index, next, &rows, 1, RING_EFFORT, found));
        NF_EACH(host, list_ids, rows.rows.count, .ids = links + first, .lists = found);
    }
    nf_release(host, mark);
    return NF_OK;
}

nf_status nf_link_ring(nf_call *call, nf_contents *index) {
    for (int64_t s = 0; index->shard_count > 1 && s < index->shard_count; s++)
        NF_TRY(link_to_next(call, index, &index->shards[s], (s + 1) % index->shard_count));
    return NF_OK;
}

nf_status nf_sign_edges(nf_call *call, nf_contents *index) {
    nf_device *device = call->device;
    nf_encode_job encoder;
    if (call->internal.guidance <= 0) return NF_OK;
    NF_TRY(nf_encoder_on(device, index, false, &encoder));
    for (nf_shard *shard = index->shards; shard < index->shards + index->shard_count; shard++) {
        int64_t words = encoder.book.dims / 32 * index->degree;
        nf_edge_signs_args signing = {.book = encoder.book, .degree = index->degree};
        NF_TRY(nf_array_on(device, shard->records, (void *)&signing.records));
        NF_TRY(nf_array_on(device, shard->edges, (void *)&signing.edges));
        NF_TRY(nf_new_array(device, index->store, (nf_extent){4 * words, shard->nodes, shard->nodes},
                            &shard->signs, (void *)&signing.signs));
        NF_DO(device, each, nf_step_edge_signs, shard->nodes * words, &signing);
    }
    return NF_OK;
}
