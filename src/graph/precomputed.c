/* Neighbours that the caller found earlier, checked and carried over from rows to nodes. */
#include "graph/precomputed.h"

#include "graph/steps/precomputed.h"
#include "sparse/matrix.h"

/* Reads value number `place` of rows on the device. */
static nf_status read_value(nf_device *device, const nf_rows *rows, int64_t place, void *value) {
    int64_t size = nf_type_size(rows->type);
    const char *row = nf_row(rows, place / rows->width);
    return nf_copy_bytes(device, value, row + place % rows->width * size, size);
}

static nf_status refuse_faults(nf_device *device, const nf_rows *distances, const nf_rows *indices,
                               const int64_t *faults) {
    nf_call *call = device->call;
    int64_t places[2], values = indices->count * indices->width;
    NF_COPY(device, places, faults, 2);
    if (places[0] < values) {
        int64_t id = 0;
        NF_TRY(read_value(device, indices, places[0], &id));
        return NF_FAIL(call, NF_INVALID, "knn_indices has %lld in row %lld, but ids must be from -1 to %lld",
                       (long long)id, (long long)(places[0] / indices->width), (long long)indices->count - 1);
    }
    if (places[1] < values) {
        union {
            double wide;
            float narrow;
            uint16_t half;
        } room = {0};
        NF_TRY(read_value(device, distances, places[1], &room));
        return NF_FAIL(call, NF_INVALID,
                       "knn_distances has %g in row %lld, but distances must not be negative or NaN",
                       nf_value(&room, distances->type, 0), (long long)(places[1] / indices->width));
    }
    return NF_OK;
}

/* The lists last through all later stages, so the device takes them only if they use little of its room. */
nf_status nf_precomputed_graph(nf_call *call, const nf_dedup *dedup, nf_source distances, nf_source indices,
                               int64_t k, nf_graph *graph) {
    int64_t count = dedup->source.rows.count;
    int64_t bytes = count * (k + 1) * (int64_t)sizeof(nf_neighbor) +
                    dedup->rows * (nf_fetched_bytes(call, &distances) + nf_fetched_bytes(call, &indices));
    nf_device *home = 4 * bytes <= nf_spare(call->device) ? call->device : call->host;
    *graph = (nf_graph){.k = k, .home = home, .report = NF_GRAPH_REPORT_INIT};
    NF_NEW(home, graph->lists, count * (k + 1));

    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), *faults;
    int32_t *firsts, *node_of;
    NF_TRY(nf_fetch_to(call, home, &distances));
    NF_TRY(nf_fetch_to(call, home, &indices));
    NF_TRY(nf_first_rows(call, dedup, &firsts));
    NF_BRING(call, call->device, home, firsts, count, &firsts);
    NF_BRING(call, call->device, home, dedup->node_of, dedup->rows, &node_of);
    NF_NEW_FILLED(home, faults, 2, 0x7f);
    NF_EACH(home, read_precomputed, dedup->rows, .lists = graph->lists, .k = k, .distances = distances.rows,
            .indices = indices.rows, .node_of = node_of, .firsts = firsts, .faults = faults);
    NF_TRY(refuse_faults(home, &distances.rows, &indices.rows, faults));
    nf_release(call->host, host_mark);
    nf_release(call->device, mark);
    return NF_OK;
}

nf_status nf_open_given_graph(nf_call *call, const nf_sparse_matrix *weights, const nf_matrix *distances,
                              const nf_matrix *indices, nf_given_neighbors *neighbors, int64_t *rows) {
    NF_REQUIRE(call, weights ? !indices && !distances : indices != NULL,
               "give either weights, or options with knn_indices and knn_distances");
    *rows = weights ? weights->rows : indices->rows;
    if (weights) {
        NF_REQUIRE(call, weights->rows == weights->columns,
                   "the graph has shape (%lld, %lld), but must be square", (long long)weights->rows,
                   (long long)weights->columns);
        return NF_OK;
    }
    NF_TRY(nf_open_source(call, "knn_distances", distances, &neighbors->distances));
    NF_TRY(nf_open_source(call, "knn_indices", indices, &neighbors->indices));
    NF_TRY(nf_check_result(call, "knn_indices", indices, NF_INT64, *rows, indices->columns));
    return nf_check_result(call, "knn_distances", distances, NF_FLOAT32, *rows, indices->columns);
}

/* The graph includes each row itself if most rows list themselves. No one row can tell: its copies may crowd
 * it out of its own list, or leave it there when the first column is cut off. */
static nf_status count_others(const nf_source *indices, int64_t *others) {
    nf_device *home = indices->home;
    int64_t rows = indices->rows.count, *count, self_edges;
    NF_NEW_FILLED(home, count, 1, 0);
    NF_EACH(home, count_self_edges, nf_div_up(rows, NF_LISTS_PER_STEP), .count = count,
            .indices = indices->rows);
    NF_COPY(home, &self_edges, count, 1);
    *others = indices->rows.width - (2 * self_edges > rows);
    return NF_OK;
}

nf_status nf_graph_of_all_neighbors(nf_call *call, const nf_dedup *dedup, const nf_given_neighbors *neighbors,
                                    nf_graph *graph) {
    int64_t others = 0;
    NF_TRY(count_others(&neighbors->indices, &others));
    int64_t k = nf_max(nf_min(others, dedup->source.rows.count - 1), 1);
    return nf_precomputed_graph(call, dedup, neighbors->distances, neighbors->indices, k, graph);
}

nf_status nf_refuse_negative(nf_device *device, const nf_sparse_matrix *weights, int64_t entry) {
    int32_t row = 0, column = 0;
    float weight = 0;
    if (entry >= weights->entries) return NF_OK;
    NF_COPY(device, &row, weights->row_ids + entry, 1);
    NF_COPY(device, &column, weights->column_ids + entry, 1);
    NF_COPY(device, &weight, weights->values + entry, 1);
    return NF_FAIL(device->call, NF_INVALID,
                   "the graph has %g in row %d, column %d, but weights must not be negative", weight, row,
                   column);
}
