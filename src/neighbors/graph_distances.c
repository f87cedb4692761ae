/* nf_graph_distances: measures a given graph's edges between the caller's rows. */
#include "neighbors/searcher.h"

/* Edges are measured this many at a time, so that the call can be cancelled. */
enum { BLOCK_EDGES = 1 << 18 };

typedef struct measurer {
    nf_call *call;
    nf_space space;
    nf_points points; /* of a plain space */
    nf_source indices;
    const nf_matrix *distances;
} measurer;

static nf_status prepare(measurer *self) {
    nf_call *call = self->call;
    nf_space *space = &self->space;
    NF_TRY(nf_prepare_spaces(call, space, NULL));
    if (!nf_is_plain(space))
        return nf_move_space(call, nf_home_for(call, nf_moved_bytes(call, space)), space);
    nf_bounding_box box;
    nf_scaling scaling;
    NF_TRY(nf_fetch(call, &space->rows));
    NF_TRY(nf_gather_statistics(call, &space->rows, NULL, &box));
    NF_TRY(nf_choose_scaling(call, &box, space->metric, &scaling));
    return nf_measure(call, &space->rows.rows, &scaling, &self->points);
}

/* Checks some rows' indices, and gives them as int32 at the space's home. */
static nf_status read_ids(const measurer *self, int64_t first, int64_t count, int32_t **ids) {
    nf_call *call = self->call;
    nf_rows given = nf_slice(&self->indices.rows, first, count);
    int64_t edges = count * given.width, rows = self->indices.rows.count, *wide;
    int32_t *narrow;
    NF_NEW(call->host, wide, edges);
    NF_NEW(call->host, narrow, edges);
    NF_DO(self->indices.home, copy, wide, nf_row_bytes(&given), &given);
    for (int64_t i = 0; i < edges; i++) {
        NF_REQUIRE(call, wide[i] >= -1 && wide[i] < rows,
                   "indices has %lld in row %lld, but ids must be from -1 to %lld", (long long)wide[i],
                   (long long)(first + i / given.width), (long long)rows - 1);
        narrow[i] = (int32_t)wide[i];
    }
    NF_BRING(call, call->host, self->space.rows.home, narrow, edges, ids);
    return NF_OK;
}

static nf_status measure_block(const measurer *self, int64_t first, int64_t count) {
    nf_device *home = self->space.rows.home;
    nf_space block = nf_space_slice(&self->space, first, count);
    int64_t k = self->distances->columns;
    int32_t *ids;
    void *room;
    NF_TRY(read_ids(self, first, count, &ids));
    NF_TRY(nf_result_room(home, self->distances, first, count, &room));
    if (nf_is_plain(&block)) {
        nf_points own;
        NF_TRY(nf_measure(self->call, &block.rows.rows, &self->points.scaling, &own));
        NF_DO(home, distances,
              &(nf_distances_job){&own, &self->points, .ids = ids, .per_row = k, .distances = room,
                                  .type = NF_FLOAT32});
    } else {
        NF_TRY(nf_measure_pairs(&block, &self->space, ids, k, room));
    }
    return nf_deliver(self->call, self->distances, first, count, room);
}

static nf_status graph_distances(nf_call *call, const nf_matrix *data, const nf_matrix *indices,
                                 nf_metric metric, const nf_matrix *distances) {
    measurer self = {call, .distances = distances};
    NF_TRY(nf_check_any_metric(call, metric, true));
    NF_REQUIRE(call, metric != NF_PRECOMPUTED, "metric is \"precomputed\", so data holds the distances");
    NF_TRY(nf_open_space(call, "data", data, metric, &self.space));
    NF_TRY(nf_open_source(call, "indices", indices, &self.indices));
    NF_TRY(nf_check_result(call, "indices", indices, NF_INT64, data->rows, indices->columns));
    NF_TRY(nf_check_result(call, "distances", distances, NF_FLOAT32, data->rows, indices->columns));
    NF_TRY(nf_stage(call, "distances"));
    NF_TRY(prepare(&self));
    int64_t k = indices->columns, mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    int64_t step = nf_block_for(self.space.rows.home, 8 * k + 8, nf_div_up(BLOCK_EDGES, k));
    for (int64_t first = 0; first < data->rows; first += step) {
        int64_t count = nf_min(step, data->rows - first);
        NF_TRY(measure_block(&self, first, count));
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
        nf_advance(call, (double)count / (double)data->rows);
        NF_TRY(nf_poll(call));
    }
    return NF_OK;
}

nf_status nf_graph_distances(const nf_context *context, const nf_matrix *data, const nf_matrix *indices,
                             nf_metric metric, const nf_matrix *distances, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin(&call, context, data);
    if (status == NF_OK) status = graph_distances(&call, data, indices, metric, distances);
    return nf_end(&call, status, error);
}
