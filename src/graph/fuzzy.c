/* The fuzzy graph: from weighted directed edges to a symmetric matrix. This rounds alike everywhere, so it is
 * done wherever the directed edges fit, and a range of rows at a time. */
#include "graph/fuzzy.h"

#include "graph/directed.h"
#include "graph/edges.h"
#include "graph/steps/symmetrise.h"

/* Bytes for each of a node's k neighbours, and for the node itself. While the directed edges are joined, they
 * have an id, a strength and a weight, and radii and targets each add up to as much. An entry of a range has
 * a column, a value, and at most a key that the sort doubles. */
enum { DIRECTED_BYTES = 12, RANGE_BYTES = 24, NODE_BYTES = 32 };

typedef struct builder {
    nf_directed edges; /* whose worker holds the arrays below too */
    int64_t *offsets;  /* [nodes + 2] the greatest weight comes last, to reach the host with the total */
    int64_t *reverse_starts; /* [nodes + 1] the same for reverse edges alone */
    float *degrees, *radii;
} builder;

static nf_status count_rows(builder *b, float lightest, nf_fuzzy_graph *fuzzy) {
    const nf_directed *e = &b->edges;
    int64_t totals[2];
    NF_DO(e->worker, fill, b->offsets + e->nodes, 0, sizeof totals);
    NF_NEW_FILLED(e->worker, b->reverse_starts, e->nodes + 1, 0);
    NF_EACH(e->worker, count_edges, e->nodes, .forward = b->offsets, .reverse = b->reverse_starts,
            .heaviest = b->offsets + e->nodes + 1, .weights = e->weights, .ids = e->ids, .k = e->k,
            .lightest = lightest);
    NF_EACH(e->worker, add_reverse_counts, e->nodes, .forward = b->offsets, .reverse = b->reverse_starts);
    NF_DO(e->worker, scan, b->offsets, e->nodes);
    NF_DO(e->worker, scan, b->reverse_starts, e->nodes);
    NF_COPY(e->worker, totals, b->offsets + e->nodes, 2);
    fuzzy->entries = totals[0];
    fuzzy->heaviest = nf_bits_float((uint32_t)totals[1]);
    return NF_OK;
}

static nf_status fill_range(const builder *b, int64_t first, int64_t end, nf_edge_buffer out) {
    const nf_directed *e = &b->edges;
    nf_device *worker = e->worker;
    nf_fuzzy_range range = {first,       end,       e->k, e->ids, e->weights, b->offsets, b->reverse_starts,
                            out.columns, out.values};
    int64_t mark = nf_mark(worker), *starts, reverse = 0;
    uint64_t *keys;
    NF_NEW(worker, starts, e->nodes + 1);
    NF_EACH(worker, count_reverse_edges, e->nodes, .counts = starts, .range = range);
    NF_DO(worker, scan, starts, e->nodes);
    NF_COPY(worker, &reverse, starts + e->nodes, 1);
    NF_NEW(worker, keys, reverse);
    NF_EACH(worker, reverse_edge_keys, e->nodes, .keys = keys, .starts = starts, .range = range);
    NF_DO(worker, sort, keys, reverse, 32, 32 + nf_bits_for(end - first));
    NF_EACH(worker, place_forward_edges, end - first, .range = range);
    NF_EACH(worker, place_reverse_edges, reverse, .keys = keys, .count = reverse, .range = range);
    NF_EACH(worker, sum_weights, end - first, .degrees = b->degrees, .range = range);
    if (b->radii)
        NF_EACH(worker, local_radii, end - first, .radii = b->radii, .lengths = e->lengths, .range = range);
    nf_release(worker, mark);
    return nf_poll(worker->call);
}

/* The device makes the host's matrix. Ranges leave half of what is spare for the sort's own scratch. */
static nf_status fill_ranges(const builder *b, const nf_fuzzy_graph *fuzzy, nf_edge_buffer out) {
    nf_device *device = b->edges.device;
    const nf_sparse *matrix = &fuzzy->matrix;
    int64_t spare = nf_spare(device) - fuzzy->nodes * (int64_t)sizeof(int64_t);
    int64_t capacity = nf_piece_capacity(matrix, nf_min(spare / 2 / RANGE_BYTES, fuzzy->entries));
    nf_edge_buffer buffer;
    NF_NEW(device, buffer.columns, capacity);
    NF_NEW(device, buffer.values, capacity);
    for (int64_t first = 0, end; first < fuzzy->nodes; first = end) {
        end = nf_piece_end(matrix, first, capacity);
        int64_t base = matrix->offsets[first], count = matrix->offsets[end] - base;
        NF_TRY(fill_range(b, first, end, buffer));
        NF_COPY(device, out.columns + base, buffer.columns, count);
        NF_COPY(device, out.values + base, buffer.values, count);
    }
    return NF_OK;
}

/* The device keeps the matrix if that leaves the later stages ample room. It does the work if it can hold the
 * directed edges, with a margin for the smallest range and chunk. */
static void choose_homes(nf_directed *e, int64_t edge_bytes, nf_fuzzy_graph *fuzzy) {
    nf_device *host = e->device->call->host;
    int64_t spare = nf_spare(e->device), directed = e->nodes * (e->k * edge_bytes + NODE_BYTES);
    int64_t margin = e->k * RANGE_BYTES * 64 * NF_BLOCK_ROWS;
    fuzzy->home = directed + 2 * e->nodes * e->k * RANGE_BYTES <= spare ? e->device : host;
    e->worker = fuzzy->home == e->device || directed + margin <= spare ? e->device : host;
}

static nf_status symmetrise(builder *b, float lightest, int64_t *offsets, nf_edge_buffer out,
                            nf_fuzzy_graph *fuzzy) {
    nf_device *device = b->edges.device, *worker = b->edges.worker;
    int64_t nodes = fuzzy->nodes;
    b->offsets = offsets;
    b->degrees = fuzzy->degrees;
    b->radii = fuzzy->radii;
    if (worker != fuzzy->home) NF_NEW(worker, b->offsets, nodes + 2);
    if (worker != device) NF_NEW(worker, b->degrees, nodes);
    if (worker != device && b->radii) NF_NEW(worker, b->radii, nodes);
    NF_TRY(count_rows(b, lightest, fuzzy));
    if (worker == fuzzy->home) {
        NF_TRY(fill_range(b, 0, nodes, out));
    } else {
        NF_COPY(device, offsets, b->offsets, nodes + 1);
        NF_TRY(fill_ranges(b, fuzzy, out));
    }
    if (worker != device) NF_COPY(device, fuzzy->degrees, b->degrees, nodes);
    if (worker != device && b->radii) NF_COPY(device, fuzzy->radii, b->radii, nodes);
    return NF_OK;
}

nf_status nf_build_fuzzy_graph(nf_device *device, const nf_graph *graph, int64_t nodes,
                               const nf_fuzzy_options *options, const nf_supervision *supervision,
                               float lightest, nf_fuzzy_graph *fuzzy) {
    const nf_graph *targets = supervision ? supervision->targets : NULL;
    int64_t k = graph->k + (targets ? targets->k : 0), *offsets;
    builder b = {.edges = {.device = device, .nodes = nodes, .k = k}};
    nf_edge_buffer out;
    *fuzzy = (nf_fuzzy_graph){.nodes = nodes, .k = k};
    choose_homes(&b.edges, (int64_t)DIRECTED_BYTES * (1 + options->radii + (targets != NULL)), fuzzy);
    NF_NEW(device, fuzzy->degrees, nodes);
    if (options->radii) NF_NEW(device, fuzzy->radii, nodes);
    NF_NEW(fuzzy->home, offsets, nodes + 2);
    NF_NEW(fuzzy->home, out.columns, 2 * nodes * k);
    NF_NEW(fuzzy->home, out.values, 2 * nodes * k);
    fuzzy->matrix = (nf_sparse){nodes, offsets, out.columns, out.values};

    int64_t mark = nf_mark(b.edges.worker);
    NF_TRY(nf_weigh_edges(&b.edges, graph, options, supervision));
    NF_TRY(symmetrise(&b, lightest, offsets, out, fuzzy));
    nf_release(b.edges.worker, mark);
    return NF_OK;
}
