/* Between the caller's rows and the fit's nodes: labels on the way in, and disconnected rows and the fuzzy
 * graph on the way out. */
#include "umap/model.h"

/* ---- Labels ---- */

enum { UNKNOWN = -1, CONFLICTING = -2 };

nf_status nf_label_nodes(nf_call *call, const nf_dedup *dedup, const nf_source *given,
                         const int32_t **labels) {
    int64_t count = dedup->source.rows.count, mark = nf_mark(call->host), *of_rows;
    int32_t *node_of, *of_nodes, *on_device;
    NF_NEW(call->host, of_rows, dedup->rows);
    NF_NEW_FILLED(call->host, of_nodes, count, 0xff);
    NF_DO(given->home, copy, of_rows, sizeof *of_rows, &given->rows);
    NF_BRING(call, call->device, call->host, dedup->node_of, dedup->rows, &node_of);
    for (int64_t i = 0; i < dedup->rows; i++) {
        int64_t label = of_rows[i];
        int32_t *held = &of_nodes[node_of ? node_of[i] : i];
        NF_REQUIRE(call, label >= UNKNOWN && label <= INT32_MAX,
                   "labels has %lld in row %lld, but a label must be from -1 to %d", (long long)label,
                   (long long)i, INT32_MAX);
        if (label != UNKNOWN && label != *held) *held = *held == UNKNOWN ? (int32_t)label : CONFLICTING;
    }
    for (int64_t i = 0; i < count; i++)
        if (of_nodes[i] == CONFLICTING) of_nodes[i] = UNKNOWN;
    NF_NEW(call->device, on_device, count);
    NF_COPY(call->device, on_device, of_nodes, count);
    nf_release(call->host, mark);
    *labels = on_device;
    return NF_OK;
}

/* ---- Disconnected rows ---- */

nf_status nf_report_disconnected(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy,
                                 const nf_umap_options *options, int64_t components, float *positions) {
    int64_t nodes = fuzzy->nodes, count = 0, *starts;
    float *degrees, *map;
    NF_BRING(call, call->device, call->host, fuzzy->degrees, nodes, &degrees);
    NF_BRING(call, call->device, call->host, dedup->copies.starts, nodes + 1, &starts);
    NF_NEW(call->host, map, nodes * components);
    NF_COPY(call->device, map, positions, nodes * components);
    for (int64_t i = 0; i < nodes; i++) {
        if (degrees[i] > 0 || (starts && starts[i + 1] - starts[i] > 1)) continue;
        for (int64_t c = 0; c < components; c++)
            map[i * components + c] = NAN;
        count++;
    }
    if (!count) return NF_OK;
    if (!nf_may_disconnect(options))
        return nf_tell(
            call, NF_WARNING,
            "%lld of the %lld rows have nothing in common with any other, so their positions mean nothing",
            (long long)count, (long long)dedup->rows);
    NF_COPY(call->device, positions, map, nodes * components);
    return nf_tell(call, NF_WARNING,
                   "disconnection_distance is %g, which leaves %lld of the %lld rows without a neighbour, so "
                   "their positions are NaN",
                   options->disconnection_distance, (long long)count, (long long)dedup->rows);
}

/* ---- The fuzzy graph ---- */

typedef struct csr {
    int64_t *offsets;
    int32_t *columns;
    float *weights;
} csr;

static nf_status copy_matrix(nf_call *call, const nf_fuzzy_graph *fuzzy, csr to) {
    NF_COPY(call->device, to.offsets, fuzzy->matrix.offsets, fuzzy->matrix.rows + 1);
    NF_COPY(call->device, to.columns, fuzzy->matrix.columns, fuzzy->entries);
    NF_COPY(call->device, to.weights, fuzzy->matrix.values, fuzzy->entries);
    return NF_OK;
}

static int64_t append(csr matrix, int64_t place, int32_t column, float weight) {
    matrix.columns[place] = column;
    matrix.weights[place] = weight;
    return place + 1;
}

/* A node's first row takes its edges, and is joined to each of its other rows with weight 1. */
static nf_status expand_to_rows(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy, csr to) {
    int64_t count = dedup->copies.count, *starts, place = 0;
    int32_t *node_of, *members;
    csr from;
    NF_NEW(call->host, from.offsets, count + 1);
    NF_NEW(call->host, from.columns, fuzzy->entries);
    NF_NEW(call->host, from.weights, fuzzy->entries);
    NF_NEW(call->host, starts, count + 1);
    NF_NEW(call->host, members, dedup->rows);
    NF_TRY(copy_matrix(call, fuzzy, from));
    NF_BRING(call, call->device, call->host, dedup->node_of, dedup->rows, &node_of);
    NF_COPY(call->device, starts, dedup->copies.starts, count + 1);
    NF_COPY(call->device, members, dedup->copies.members, dedup->rows);

    for (int64_t i = 0; node_of && i < dedup->rows; i++) {
        int32_t node = node_of[i], first = members[starts[node]];
        to.offsets[i] = place;
        if (first != i) {
            place = append(to, place, first, 1);
            continue;
        }
        for (int64_t e = from.offsets[node]; e < from.offsets[node + 1]; e++)
            place = append(to, place, members[starts[from.columns[e]]], from.weights[e]);
        for (int64_t m = starts[node] + 1; m < starts[node + 1]; m++)
            place = append(to, place, members[m], 1);
    }
    to.offsets[dedup->rows] = place;
    return NF_OK;
}

nf_status nf_export_fuzzy_graph(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy,
                                nf_arrays **graph) {
    int64_t entries = fuzzy->entries + 2 * (dedup->rows - dedup->source.rows.count);
    const nf_named_matrix shapes[] = {
        {"offsets", {.type = NF_INT64, .rows = dedup->rows + 1, .columns = 1}},
        {"columns", {.type = NF_INT32, .rows = entries, .columns = 1}},
        {"weights", {.type = NF_FLOAT32, .rows = entries, .columns = 1}},
        {"fingerprint", {.type = NF_INT64, .rows = 1, .columns = 1}},
    };
    NF_TRY(nf_new_arrays(call, shapes, sizeof shapes / sizeof *shapes, graph));
    const nf_named_matrix *items = (*graph)->items;
    csr to = {items[0].matrix.data, items[1].matrix.data, items[2].matrix.data};
    *(uint64_t *)items[3].matrix.data = dedup->fingerprint;
    return dedup->node_of ? expand_to_rows(call, dedup, fuzzy, to) : copy_matrix(call, fuzzy, to);
}
