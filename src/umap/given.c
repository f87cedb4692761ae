/* Neighbours that the caller found earlier, checked and carried over from rows to nodes. */
#include "steps/steps.h"
#include "umap/umap.h"

nf_status nf_first_rows(nf_call *call, const nf_nodes *nodes, int32_t **firsts) {
    *firsts = NULL;
    if (!nodes->node_of) return NF_OK;
    NF_NEW(call->device, *firsts, nodes->copies.count);
    NF_EACH(call->device, first_copies, nodes->copies.count, .firsts = *firsts,
            .starts = nodes->copies.starts, .members = nodes->copies.members);
    return NF_OK;
}

/* Reads value number `place` of rows on the device. */
static nf_status read_value(nf_device *device, const nf_rows *rows, int64_t place, void *value) {
    int64_t size = nf_type_size(rows->type);
    const char *row = nf_row(rows, place / rows->width);
    return nf_copy_bytes(device, value, row + place % rows->width * size, size);
}

static nf_status refuse_faults(nf_call *call, const nf_rows *distances, const nf_rows *indices,
                               const int64_t *faults) {
    int64_t places[2], values = indices->count * indices->width;
    NF_COPY(call->device, places, faults, 2);
    if (places[0] < values) {
        int64_t id = 0;
        NF_TRY(read_value(call->device, indices, places[0], &id));
        return NF_FAIL(call, NF_INVALID, "knn_indices has %lld in row %lld, but ids must be from -1 to %lld",
                       (long long)id, (long long)(places[0] / indices->width), (long long)indices->count - 1);
    }
    if (places[1] < values) {
        union {
            double wide;
            float narrow;
            uint16_t half;
        } room = {0};
        NF_TRY(read_value(call->device, distances, places[1], &room));
        return NF_FAIL(call, NF_INVALID,
                       "knn_distances has %g in row %lld, but distances must not be negative or NaN",
                       nf_value(&room, distances->type, 0), (long long)(places[1] / indices->width));
    }
    return NF_OK;
}

nf_status nf_adopt_graph(nf_call *call, const nf_nodes *nodes, nf_source distances, nf_source indices,
                         int64_t k, nf_graph *graph) {
    nf_device *device = call->device;
    *graph = (nf_graph){.k = k, .home = call->device, .report = NF_GRAPH_REPORT_INIT};
    NF_NEW(device, graph->lists, nodes->source.rows.count * (k + 1));

    int64_t mark = nf_mark(device), *faults;
    int32_t *firsts;
    NF_TRY(nf_fetch(call, &distances));
    NF_TRY(nf_fetch(call, &indices));
    NF_TRY(nf_first_rows(call, nodes, &firsts));
    NF_NEW_FILLED(device, faults, 2, 0x7f);
    NF_EACH(device, adopt_neighbors, nodes->rows, .lists = graph->lists, .k = k, .distances = distances.rows,
            .indices = indices.rows, .node_of = nodes->node_of, .firsts = firsts, .faults = faults);
    NF_TRY(refuse_faults(call, &distances.rows, &indices.rows, faults));
    nf_release(device, mark);
    return NF_OK;
}
