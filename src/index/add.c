/* Taking rows in: their ids, the nodes that they make or join, and their shards. */
#include "index/change.h"

#include "index/link.h"
#include "index/search.h"
#include "index/steps/change.h"

/* The host looks over this many rows sooner than a GPU would answer. */
enum { FEW_ROWS = 64 };

/* Graphs are made afresh while shards have fewer nodes than this, once the nodes have doubled, and for an
 * addition of one node in so many, which would take as long to insert. */
enum { LEAST_PATCHED = 64, NODES_PER_NEW_NODE = 4, NODES_PER_NEW_NODE_ON_GPU = 32 };

/* A search that only looks for a copy of the row. */
enum { MATCHING_K = 4, MATCHING_EFFORT = 16 };

/* Under cosine, a copy is at this distance at most, whichever back end took its norm. */
static const float COPY_DISTANCE = 1e-20f;

/* ---- Ids ---- */

static nf_status number_on(nf_call *call, int64_t greatest, int64_t count, nf_id_list *list) {
    NF_REQUIRE(call, greatest <= INT64_MAX - count,
               "the index has had the id %lld, after which there are too few: give ids", (long long)greatest);
    list->count = count;
    NF_NEW(call->host, list->ids, count);
    for (int64_t i = 0; i < count; i++)
        list->ids[i] = greatest + 1 + i;
    return NF_OK;
}

/* `*order` is as nf_sort_ids gives it. */
static nf_status admit_ids(nf_change *self, const nf_insert_options *options, int64_t count,
                           int32_t **order) {
    nf_call *call = self->call;
    nf_id_list list;
    if (options->ids) NF_TRY(nf_check_any_result(call, "ids", options->ids, NF_INT64, count, 1));
    NF_TRY(options->ids ? nf_read_ids(call, "ids", options->ids, &list)
                        : number_on(call, self->draft->ids.greatest, count, &list));
    if (options->added) NF_TRY(nf_check_any_result(call, "added", options->added, NF_INT64, count, 1));
    if (options->added && count) NF_TRY(nf_deliver(call, options->added, 0, count, list.ids));
    NF_TRY(nf_sort_ids(call, &list, &self->added, order));
    NF_NEW(call->host, self->removed, options->replace ? count : 0);
    for (int64_t i = 0; options->ids && i < count; i++) {
        long long id = self->added.ids[i], row = *order ? (*order)[i] : i;
        NF_REQUIRE(call, id >= 0 && (!i || id != self->added.ids[i - 1]),
                   "ids has %lld in row %lld, but ids must be distinct and not negative", id, row);
        int32_t slot = nf_find_slot(self->draft, id);
        NF_REQUIRE(call, slot < 0 || options->replace,
                   "ids has %lld in row %lld, which is already in the index", id, row);
        if (slot >= 0) self->removed[self->removed_count++] = slot;
    }
    return NF_OK;
}

/* ---- Looking at the rows ---- */

/* The distinct rows of those being added, and each row's number among them. */
typedef struct intake {
    nf_source rows;
    const int32_t *node_of; /* on the host; NULL where no two are identical */
    nf_bounding_box box;
} intake;

/* Of the box, only the extremes are set. */
static nf_status take_few(nf_call *call, const nf_source *data, intake *own) {
    int64_t count = data->rows.count, width = data->rows.width, distinct = 0;
    int32_t *node_of;
    double *low, *high;
    char *copy;
    NF_NEW(call->host, node_of, count);
    NF_NEW(call->host, low, 2 * width);
    NF_NEW(call->host, copy, count * nf_row_bytes(&data->rows));
    NF_TRY(nf_move_rows(call, call->host, copy, data));
    nf_rows rows = nf_dense_rows(copy, data->rows.type, count, width);
    high = low + width;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t j = 0; j < width; j++) {
            double value = nf_value(nf_row(&rows, i), rows.type, j);
            NF_REQUIRE(call, isfinite(value), "row %lld of %s holds NaN or infinity", (long long)i,
                       data->name);
            if (!i || value < low[j]) low[j] = value;
            if (!i || value > high[j]) high[j] = value;
        }
        for (node_of[i] = 0; node_of[i] < distinct && !nf_rows_equal(&rows, i, &rows, node_of[i]);)
            node_of[i]++;
        if (node_of[i] == distinct)
            memmove(copy + distinct++ * rows.pitch, nf_row(&rows, i), (size_t)rows.pitch);
    }
    *own =
        (intake){{data->name, nf_slice(&rows, 0, distinct), call->host}, node_of, {width, low, .high = high}};
    return NF_OK;
}

static nf_status take_rows(const nf_change *self, const nf_source *data, intake *own) {
    nf_call *call = self->call;
    nf_dedup dedup;
    if (data->rows.count <= FEW_ROWS && nf_index_nodes(self->draft)) return take_few(call, data, own);
    NF_TRY(nf_deduplicate(call, data, self->draft->metric, &dedup));
    *own = (intake){dedup.source, .box = dedup.box};
    NF_BRING(call, call->device, call->host, dedup.node_of, dedup.rows, &own->node_of);
    return NF_OK;
}

/* Searches will need a scaling, so rows that leave none are refused now. */
static nf_status cover_rows(nf_change *self, const nf_bounding_box *rows) {
    nf_call *call = self->call;
    int64_t count = NF_BOX_ARRAYS * rows->width;
    nf_scaling unused;
    NF_NEW(call->host, self->box, count);
    memcpy(self->box, nf_index_nodes(self->draft) ? nf_box_of(self->draft).low : rows->low,
           (size_t)count * sizeof(double));
    nf_bounding_box box = nf_box_over(self->box, rows->width);
    nf_box_cover(&box, rows);
    return nf_is_in_range(&box, self->draft->metric)
               ? NF_OK
               : nf_choose_scaling(call, &box, self->draft->metric, &unused);
}

/* A node takes the list of its first row. */
static nf_status adopt_graph(nf_change *self, const nf_matrix *graph, int64_t rows, const int32_t *node_of) {
    nf_call *call = self->call;
    int64_t k = graph->columns, *named;
    nf_source source;
    NF_TRY(nf_check_result(call, "graph", graph, NF_INT64, rows, k));
    NF_TRY(nf_open_source(call, "graph", graph, &source));
    NF_NEW(call->host, self->precomputed, rows * k);
    int64_t mark = nf_mark(call->host), step = nf_div_up(1 << 20, k);
    NF_NEW(call->host, named, step * k);
    for (int64_t row = 0, nodes = 0; row < rows; row++) {
        nf_source part = nf_source_slice(&source, row, nf_min(step, rows - row));
        if (row % step == 0) NF_TRY(nf_move_rows(call, call->host, named, &part));
        bool is_first = !node_of || node_of[row] == nodes;
        for (int64_t j = 0; j < k; j++) {
            long long other = named[row % step * k + j];
            NF_REQUIRE(call, other >= -1 && other < rows,
                       "graph has %lld in row %lld, but must name rows, from -1 to %lld", other,
                       (long long)row, (long long)rows - 1);
            if (is_first)
                self->precomputed[nodes * k + j] = node_of && other >= 0 ? node_of[other] : (int32_t)other;
        }
        nodes += is_first;
    }
    nf_release(call->host, mark);
    self->precomputed_k = k;
    if (self->draft->shard_count == 1) return NF_OK;
    self->precomputed = NULL;
    self->precomputed_k = 0;
    return nf_tell(call, NF_NOTE, "graph is not used: each of several shards needs neighbours of its own");
}

/* ---- Growing a shard ---- */

typedef struct measuring {
    nf_call *call;
    double *inverse_norms; /* on the device */
} measuring;

static nf_status measure_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const measuring *self = argument;
    nf_points points = {*chunk, {.metric = NF_COSINE}, self->inverse_norms + first, NULL};
    return self->call->device->table->pack(self->call->device, &points);
}

nf_status nf_append_rows(nf_call *call, const nf_contents *index, nf_shard *shard, int64_t count,
                         const nf_source *rows) {
    int64_t added = rows->rows.count, mark = nf_mark(call->device);
    measuring norms = {call, NULL};
    nf_source own;
    NF_TRY(nf_append(call, index->store, &shard->rows, count, rows));
    if (!nf_normalises(index->metric)) return NF_OK;
    NF_NEW(call->device, norms.inverse_norms, added);
    NF_TRY(nf_rows_of(call, index, shard, count, added, &own));
    if (added) NF_TRY(nf_stream(call, &own, 0, measure_chunk, &norms));
    own = (nf_source){"data", nf_dense_rows(norms.inverse_norms, NF_FLOAT64, added, 1), call->device};
    NF_TRY(nf_append(call, index->store, &shard->inverse_norms, count, &own));
    nf_release(call->device, mark);
    return NF_OK;
}

/* Each new row's old node, if the nearest that was found is a copy of it, or -1. */
static nf_status match_rows(nf_call *call, const nf_contents *index, const nf_shard *shard,
                            const nf_neighbor *found, int64_t k, int64_t count, int32_t *matches) {
    bool may_match = false;
    for (int64_t i = 0; i < count; i++) {
        bool near = nf_is_product(index->metric) || nf_neighbor_distance(found[i * k]) <= COPY_DISTANCE;
        matches[i] = near ? nf_neighbor_id(found[i * k]) : -1;
        may_match |= near;
    }
    if (!may_match) return NF_OK;
    nf_source all;
    int32_t *there;
    NF_TRY(nf_rows_of(call, index, shard, 0, shard->nodes + count, &all));
    NF_BRING(call, call->host, all.home, matches, count, &there);
    NF_EACH(all.home, match_rows, count, there, all.rows, shard->nodes);
    if (there != matches) NF_COPY(call->device, matches, there, count);
    return NF_OK;
}

/* Gives each of some distinct rows its node in a shard. */
static nf_status grow_shard(nf_change *self, int64_t number, const nf_source *rows, int32_t *nodes) {
    nf_call *call = self->call;
    nf_contents *index = self->draft;
    nf_shard *shard = &index->shards[number];
    int64_t old = shard->nodes, count = rows->rows.count, fresh = 0;
    int64_t k = self->relinks ? MATCHING_K : nf_candidates_for(index->degree);
    NF_TRY(nf_append_rows(call, index, shard, old, rows));
    if (!old) {
        self->fresh[number] = count;
        NF_EACH(call->host, iota, count, .values = nodes);
        return NF_OK;
    }
    nf_source tail;
    nf_neighbor *found;
    int32_t *unmatched;
    NF_NEW(call->host, found, count * k);
    NF_NEW(call->host, unmatched, count);
    NF_TRY(nf_rows_of(call, index, shard, old, count, &tail));
    NF_TRY(nf_find_nodes(call, index, number, &tail, k, self->relinks ? MATCHING_EFFORT : k + k / 2, found));
    NF_TRY(match_rows(call, index, shard, found, k, count, nodes));
    for (int64_t i = 0; i < count; i++) {
        if (nodes[i] >= 0) continue;
        memmove(found + fresh * k, found + i * k, (size_t)k * sizeof *found);
        unmatched[fresh] = (int32_t)i;
        nodes[i] = (int32_t)(old + fresh++);
    }
    self->fresh[number] = fresh;
    if (fresh && fresh < count) {
        NF_TRY(nf_pick_held(call, rows, call->host, unmatched, fresh, &tail));
        NF_TRY(nf_append_rows(call, index, shard, old, &tail));
    }
    if (self->relinks || !fresh) return NF_OK;
    NF_TRY(nf_encode_nodes(call, index, shard, old, old + fresh));
    return nf_plan_edges(self, number, found);
}

/* The rows go, shuffled, to the shards that have less than an even share. */
static nf_status grow_shards(nf_change *self, const nf_source *rows, nf_place *places) {
    nf_call *call = self->call;
    const nf_contents *index = self->draft;
    int64_t shards = index->shard_count, all = rows->rows.count, total = nf_index_nodes(index) + all;
    int32_t *picks = NULL, *nodes;
    NF_NEW(call->host, nodes, all);
    if (shards > 1) {
        NF_NEW(call->host, picks, all);
        NF_EACH(call->host, draw_distinct, all, picks, all, all, nf_random(index->seed, NF_MAX_SHARDS));
    }
    for (int64_t s = 0, first = 0, mark = nf_mark(call->device); s < shards; s++) {
        int64_t count = nf_clamp((total + shards - 1 - s) / shards - index->shards[s].nodes, 0, all - first);
        nf_source own = *rows;
        if (!count) continue;
        if (picks) NF_TRY(nf_pick_held(call, rows, call->host, picks + first, count, &own));
        NF_TRY(grow_shard(self, s, &own, nodes));
        for (int64_t i = 0; i < count; i++)
            places[picks ? picks[first + i] : i] = (nf_place){(int32_t)s, nodes[i]};
        first += count;
        nf_release(call->device, mark);
    }
    return NF_OK;
}

static bool relinking_is_due(const nf_call *call, const nf_contents *index, int64_t added) {
    int64_t nodes = nf_index_nodes(index);
    bool due = nodes + added >= 2 * index->linked ||
               added * (call->device->number == NF_HOST ? NODES_PER_NEW_NODE : NODES_PER_NEW_NODE_ON_GPU) >
                   nodes + FEW_ROWS;
    for (int64_t s = 0; s < index->shard_count; s++)
        due |= index->shards[s].nodes < LEAST_PATCHED;
    return due;
}

nf_status nf_plan_addition(nf_change *self, const nf_source *data, const nf_insert_options *options,
                           const nf_matrix *graph) {
    nf_call *call = self->call;
    const nf_contents *index = self->draft;
    int64_t count = data->rows.count, mark = nf_mark(call->device);
    /* Removed rows may still have nodes and slots. */
    NF_REQUIRE(call, count <= NF_MAX_ROWS - index->ids.count,
               "data has %lld rows, which would take the index past its limit of %lld", (long long)count,
               (long long)NF_MAX_ROWS);
    NF_TRY(nf_stage(call, "reading"));
    intake own;
    int32_t *order;
    nf_place *places;
    NF_TRY(admit_ids(self, options, count, &order));
    if (!count) return NF_OK;
    NF_TRY(take_rows(self, data, &own));
    const int32_t *node_of = own.node_of;
    NF_TRY(cover_rows(self, &own.box));
    if (graph) NF_TRY(adopt_graph(self, graph, count, node_of));
    self->relinks = relinking_is_due(call, index, own.rows.rows.count);
    NF_NEW(call->host, places, own.rows.rows.count);
    NF_TRY(grow_shards(self, &own.rows, places));
    self->places = places;
    if (node_of || order) NF_NEW(call->host, self->places, count);
    for (int64_t i = 0; (node_of || order) && i < count; i++) {
        int64_t row = order ? order[i] : i;
        self->places[i] = places[node_of ? node_of[row] : row];
    }
    nf_release(call->device, mark);
    return NF_OK;
}
