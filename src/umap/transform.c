/* nf_umap_transform: finds each new row's neighbours in the fit's cells, and places it among them. A group
 * divides the new rows. */
#include "umap/steps/transform.h"
#include "neighbors/searcher.h"
#include "neighbors/steps/dedup.h"
#include "neighbors/steps/lists.h"
#include "ops/steps/basic.h"
#include "umap/nearby.h"

enum {
    SEED_TRANSFORM = 0x545200, /* names a stream of random numbers */
    EPOCH_DIVISOR = 7          /* 72 or 29 epochs after a default fit, where umap-learn takes 100 or 30 */
};

/* Rows are placed about this many forces at a time, so that a call can be cancelled. */
static const double FORCES_BETWEEN_WAITS = 0x1p31;

typedef struct request {
    const nf_matrix *data, *embedding, *queries, *positions;
    const nf_umap_options *options;
    const nf_arrays *model;
} request;

typedef struct transform {
    nf_umap_options options; /* with the metric of the prepared data */
    nf_space data, query_space;
    nf_searcher searcher; /* unless those are plain */
    nf_source embedding;
    nf_source queries; /* as nf_identify_rows gives them */
    int64_t first;     /* of the rank's share, which `own` is */
    nf_source own;
    int64_t nodes;
    const int32_t *firsts; /* [nodes] each one's first row, on the device; NULL where rows are nodes */
    nf_source candidates;  /* all the nodes' rows, or those of `nearby` */
    nf_nearby nearby;
    nf_cells cells; /* of the candidates */
    nf_scaling scaling;
    nf_place_rows_args placing;
} transform;

static nf_status read_arguments(nf_call *call, const nf_matrix *data, const nf_umap_options *options,
                                const nf_matrix *embedding, const nf_matrix *queries,
                                const nf_matrix *positions, transform *t) {
    NF_REQUIRE(call, data, "data is NULL");
    NF_TRY(nf_read_umap_options(call, options, data->rows, &t->options));
    NF_TRY(nf_open_space(call, "data", data, t->options.metric, &t->data));
    NF_TRY(nf_open_source(call, "embedding", embedding, &t->embedding));
    NF_TRY(nf_check_result(call, "embedding", embedding, NF_FLOAT32, data->rows, embedding->columns));
    NF_TRY(nf_open_queries(call, queries, &t->data, &t->query_space));
    return nf_check_result(call, "positions", positions, NF_FLOAT32, queries->rows, embedding->columns);
}

static nf_status agree(nf_call *call, const request *r, const nf_umap_options *options) {
    NF_TRY(nf_agree_on_shape(call, "the shape or type of data", r->data));
    NF_TRY(nf_agree_on_shape(call, "the shape of embedding", r->embedding));
    NF_TRY(nf_agree_on_shape(call, "the shape or type of queries", r->queries));
    return nf_agree_on_umap_options(call, options);
}

static nf_status open_queries(nf_call *call, transform *t, nf_bounding_box *whole) {
    nf_share share = nf_own_share(call, t->queries.rows.count, NF_BLOCK_ROWS);
    nf_bounding_box box;
    t->first = share.first;
    t->own = nf_source_slice(&t->queries, share.first, share.count);
    if (share.count > 0 && share.count <= nf_rows_at_a_time(call, nf_row_bytes(&t->own.rows)))
        NF_TRY(nf_fetch(call, &t->own));
    NF_TRY(nf_all_reduce_statistics(call, &t->queries, &t->own, NULL, &box));
    nf_box_cover(whole, &box);
    return NF_OK;
}

static nf_status open_all_rows(nf_call *call, const nf_arrays *model, transform *t) {
    nf_dedup dedup;
    int32_t *firsts;
    NF_TRY(nf_deduplicate_space(call, &t->data, &dedup));
    NF_TRY(nf_import_model(call, model, &dedup, &t->cells));
    NF_TRY(nf_first_rows(call, &dedup, &firsts));
    t->firsts = firsts;
    t->candidates = dedup.source;
    t->nodes = dedup.source.rows.count;
    NF_TRY(open_queries(call, t, &dedup.box));
    if (!nf_is_plain(&t->data)) return nf_open_searcher(call, &dedup.space, &t->query_space, 0, &t->searcher);
    if (t->cells.centres.rows.count) {
        nf_bounding_box box;
        NF_TRY(nf_gather_statistics(call, &t->cells.centres, NULL, &box));
        nf_box_cover(&dedup.box, &box);
    }
    return nf_choose_scaling(call, &dedup.box, t->options.metric, &t->scaling);
}

static nf_status open_training_rows(nf_call *call, const nf_arrays *model, transform *t) {
    nf_kept_cells kept;
    NF_TRY(nf_prepare_spaces(call, &t->data, &t->query_space));
    NF_TRY(nf_identify_rows(call, &t->query_space, false, &t->queries));
    t->options.metric = t->data.metric;
    t->nearby = (nf_nearby){0};
    if (!nf_is_plain(&t->data)) return open_all_rows(call, model, t);
    NF_TRY(nf_open_kept_cells(call, model, &t->data.rows.rows, &kept));
    NF_TRY(nf_find_nearby(call, &kept, &t->data.rows, &t->queries, &t->options, &t->nearby));
    int64_t count = t->nearby.count;
    NF_TRY(nf_all_reduce_one(call, NF_MIN, &count)); /* the ranks take one way together */
    if (!count) {
        t->nearby = (nf_nearby){0};
        return open_all_rows(call, model, t);
    }
    NF_BRING(call, call->host, call->device, kept.firsts, kept.nodes, &t->firsts);
    t->candidates = t->nearby.rows;
    t->cells = t->nearby.cells;
    t->nodes = kept.nodes;
    NF_TRY(open_queries(call, t, &t->nearby.box));
    return nf_choose_scaling(call, &t->nearby.box, t->options.metric, &t->scaling);
}

/* A NaN or infinity is found sooner in one long row than in many rows of two. */
static nf_status check_embedding(nf_call *call, const nf_source *embedding) {
    const nf_rows *rows = &embedding->rows;
    if (embedding->home->number == NF_HOST && rows->pitch == nf_row_bytes(rows)) {
        const float *values = rows->data;
        int finite = 1;
        for (int64_t i = 0; i < rows->count * rows->width; i++)
            finite &= fabsf(values[i]) < INFINITY;
        if (finite) return NF_OK;
    }
    nf_bounding_box box;
    return nf_gather_statistics(call, embedding, NULL, &box);
}

/* The nodes' positions, dense and on the device. */
static nf_status gather_map(nf_call *call, const transform *t, const float **map) {
    nf_source embedding = t->embedding;
    if (!nf_may_disconnect(&t->options)) NF_TRY(check_embedding(call, &embedding));
    if (t->firsts) NF_TRY(nf_pick(call, &embedding, t->firsts, t->nodes, &embedding));
    NF_TRY(nf_fetch(call, &embedding));
    const nf_rows *rows = &embedding.rows;
    *map = rows->data;
    if (!rows->picks && rows->pitch == nf_row_bytes(rows)) return NF_OK;
    float *dense;
    NF_NEW(call->device, dense, rows->count * rows->width);
    NF_EACH(call->device, convert, rows->count * rows->width, .to = dense, .type = NF_FLOAT32, .from = *rows);
    *map = dense;
    return NF_OK;
}

/* Under cosine a row is at distance 0 from its multiples, and a zero row is at 1 from itself, so the training
 * rows are recognised by their hashes. */
static nf_status hash_candidates(nf_call *call, const transform *t, nf_hash_table *table) {
    int64_t count = t->candidates.rows.count;
    uint64_t *hashes = t->nearby.hashes;
    if (!hashes) {
        nf_bounding_box box;
        NF_NEW(call->device, hashes, count);
        NF_TRY(nf_all_reduce_statistics(call, &t->candidates, NULL, hashes, &box));
    }
    table->size = count + count / 2 + 1;
    table->hashes = hashes;
    NF_NEW_FILLED(call->device, table->slots, table->size, 0xff);
    return call->device->table->each(call->device, nf_step_claim_hashes, count, table);
}

static nf_status prepare(nf_call *call, transform *t) {
    const nf_umap_options *o = &t->options;
    int64_t k = nf_min(o->n_neighbors, t->nodes);
    bool given = o->metric == NF_PRECOMPUTED; /* so a list may end early */
    t->placing = (nf_place_rows_args){
        .k = k,
        .nodes = t->nodes,
        .components = t->embedding.rows.width,
        .epochs = nf_div_up(o->n_epochs, EPOCH_DIVISOR),
        .draws = o->negative_sample_rate,
        /* A new row need not have a neighbour that it holds fully. */
        .connectivity = (float)fmax(o->local_connectivity - 1, 0),
        .a = (float)o->a,
        .b = (float)o->b,
        .repulsion_strength = (float)o->repulsion_strength,
        .learning_rate = (float)o->learning_rate / 4,
        .too_far = given && o->disconnection_distance == 0 ? INFINITY : o->disconnection_distance,
        .seed = nf_random(o->seed, SEED_TRANSFORM)};
    NF_TRY(gather_map(call, t, &t->placing.map));
    NF_BRING(call, call->host, call->device, t->nearby.nodes, t->nearby.count, &t->placing.known_nodes);
    bool by_hashes = nf_normalises(nf_proxy_metric(o->metric));
    return by_hashes ? hash_candidates(call, t, &t->placing.known) : NF_OK;
}

static nf_status place_in_batches(nf_device *device, nf_place_rows_args job, int64_t count, double share) {
    double forces = (double)job.epochs * log2((double)job.k) * (double)((job.draws + 1) * job.components);
    int64_t step = (int64_t)fmax(FORCES_BETWEEN_WAITS / (forces + 1), NF_BLOCK_ROWS);
    for (int64_t left = count; left > 0; left -= step) {
        int64_t rows = nf_min(step, left);
        NF_DO(device, each, nf_step_place_rows, rows, &job);
        NF_TRY(device->table->wait(device));
        nf_advance(device->call, share * (double)rows / (double)count);
        NF_TRY(nf_poll(device->call));
        job.positions += rows * job.components;
        job.lists += rows * job.k;
        job.hashes += rows;
    }
    return NF_OK;
}

static nf_status place_block(nf_call *call, const transform *t, int64_t first, int64_t count,
                             const nf_matrix *positions) {
    nf_device *device = call->device;
    nf_source block = nf_source_slice(&t->own, first, count);
    nf_place_rows_args job = t->placing;
    double half = (double)count / (double)t->own.rows.count / 2;
    nf_neighbor *lists;
    void *room;
    NF_NEW(device, lists, count * job.k);
    int64_t mark = nf_mark(device);
    nf_space queries = nf_space_slice(&t->query_space, t->first + first, count);
    NF_TRY(nf_is_plain(&t->data)
               ? nf_probe_cells(call, &t->candidates, &t->scaling, &t->cells, &block, job.k, half, lists)
               : nf_search_space(&t->searcher, &queries, job.k, half, device, lists));
    nf_release(device, mark);
    if (job.known_nodes)
        NF_EACH(device, renumber_neighbors, count * job.k, .lists = lists, .new_ids = job.known_nodes);

    NF_TRY(nf_hash_rows(call, &block, &job.hashes));
    NF_NEW(device, job.weights, count * job.k);
    NF_TRY(nf_result_room(device, positions, t->first + first, count, &room));
    job.lists = lists;
    job.positions = room;
    NF_TRY(place_in_batches(device, job, count, half));
    return nf_deliver(call, positions, t->first + first, count, room);
}

static nf_status run(nf_call *call, const nf_arrays *model, transform *t, const nf_matrix *positions) {
    NF_TRY(nf_stage(call, "transform"));
    NF_TRY(open_training_rows(call, model, t));
    NF_TRY(prepare(call, t));
    int64_t total = t->own.rows.count, mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    int64_t step = nf_rows_at_a_time(call, 12 * t->placing.k + 4 * positions->columns + 8);
    for (int64_t first = 0; first < total; first += step) {
        NF_TRY(place_block(call, t, first, nf_min(step, total - first), positions));
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
    }
    return nf_complete_result(call, positions, NF_BLOCK_ROWS);
}

static nf_status do_transform(nf_call *call, void *argument) {
    const request *r = argument;
    transform t;
    NF_TRY(read_arguments(call, r->data, r->options, r->embedding, r->queries, r->positions, &t));
    NF_TRY(agree(call, r, &t.options));
    return run(call, r->model, &t, r->positions);
}

nf_status nf_umap_transform(const nf_context *context, const nf_matrix *data, const nf_umap_options *options,
                            const nf_matrix *embedding, const nf_arrays *model, const nf_matrix *queries,
                            const nf_matrix *positions, nf_error *error) {
    request r = {data, embedding, queries, positions, options, model};
    return nf_run_call_in_group(context, data && data->device != NF_HOST ? data : queries, do_transform, &r,
                                error);
}
