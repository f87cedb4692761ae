/* The fuzzy graph. Node i holds its neighbour j with strength p = exp(-max(0, distance - rho_i) / sigma_i),
 * and with q the strength the other way, the edge weighs mix (p + q - p q) + (1 - mix) p q.
 *
 * Strengths always come from the call's device, whose exp and log are its own. All that follows rounds alike
 * everywhere, so it is done wherever the directed edges fit, and a range of rows at a time. */
#include "graph/fuzzy.h"

#include "graph/edges.h"
#include "graph/steps/fuzzy.h"
#include "graph/steps/symmetrise.h"

/* Bytes for each of a node's k neighbours, and for the node itself. While the directed edges are joined, they
 * have an id, a strength and a weight. An entry of a range has a column, a value, and at most a key that the
 * sort doubles. */
enum { DIRECTED_BYTES = 12, RANGE_BYTES = 24, NODE_BYTES = 32 };

typedef struct builder {
    nf_device *device, *worker; /* the worker, which holds the arrays below, is the device or its host */
    int64_t nodes, k;
    int32_t *ids;     /* [nodes][k] */
    float *weights;   /* [nodes][k] negative where only this end lists the edge */
    int64_t *offsets; /* [nodes + 2] the greatest weight comes last, to reach the host with the total */
    int64_t *reverse_starts; /* [nodes + 1] the same for reverse edges alone */
    float *degrees;
} builder;

/* ---- Directed edges ---- */

typedef struct strength_pass {
    const builder *builder;
    float *strengths;
    float local_connectivity;
} strength_pass;

static nf_status strengths_of_chunk(void *argument, const nf_rows *lists, int64_t first) {
    const strength_pass *h = argument;
    const builder *b = h->builder;
    int64_t count = lists->count * b->k;
    int32_t *ids = b->ids + first * b->k;
    float *strengths = h->strengths + first * b->k;
    if (b->worker != b->device) {
        NF_NEW(b->device, ids, count);
        NF_NEW(b->device, strengths, count);
    }
    NF_EACH(b->device, membership_strengths, lists->count, .ids = ids, .strengths = strengths,
            .lists = lists->data, .first = first, .k = b->k, .local_connectivity = h->local_connectivity,
            .target = (float)log2((double)b->k + 1));
    if (b->worker == b->device) return NF_OK;
    NF_COPY(b->device, b->ids + first * b->k, ids, count);
    NF_COPY(b->device, h->strengths + first * b->k, strengths, count);
    return NF_OK;
}

static nf_status weigh_edges(const builder *b, const nf_graph *graph, const nf_fuzzy_options *options) {
    int64_t mark = nf_mark(b->worker);
    strength_pass h = {b, .local_connectivity = (float)fmin(options->local_connectivity, (double)b->k)};
    nf_source lists = {"neighbors", nf_dense_rows(graph->lists, NF_INT64, b->nodes, b->k + 1),
                       b->device->table->upload ? graph->home : b->device};
    NF_NEW(b->worker, h.strengths, b->nodes * b->k);
    NF_TRY(nf_stream(b->device->call, &lists, b->worker == b->device ? 0 : 8 * b->k, strengths_of_chunk, &h));
    NF_EACH(b->worker, fuzzy_union, b->nodes * b->k, .weights = b->weights, .ids = b->ids,
            .strengths = h.strengths, .k = b->k, .edges = b->nodes * b->k,
            .mix = (float)options->set_op_mix_ratio);
    nf_release(b->worker, mark);
    return NF_OK;
}

/* An edge shrinks by exp(-1) if a label is unknown, and by exp(-2.5 / (1 - target_weight)) if they differ. */
static nf_status supervise(const builder *b, const nf_supervision *supervision) {
    int64_t mark = nf_mark(b->worker), *heaviest;
    int32_t *labels;
    double trust = supervision->target_weight;
    NF_NEW_FILLED(b->worker, heaviest, b->nodes, 0);
    NF_NEW(b->worker, labels, b->nodes);
    NF_COPY(b->device, labels, supervision->labels, b->nodes);
    NF_EACH(b->worker, weigh_labels, b->nodes, .weights = b->weights, .heaviest = heaviest, .ids = b->ids,
            .labels = labels, .k = b->k, .unknown = (float)exp(-1),
            .different = trust < 1 ? (float)exp(-2.5 / (1 - trust)) : 0);
    NF_EACH(b->worker, reset_local_connectivity, b->nodes * b->k, .weights = b->weights, .heaviest = heaviest,
            .ids = b->ids, .k = b->k);
    nf_release(b->worker, mark);
    return NF_OK;
}

/* ---- The symmetric matrix ---- */

static nf_status count_rows(builder *b, float lightest, nf_fuzzy_graph *fuzzy) {
    int64_t totals[2];
    NF_DO(b->worker, fill, b->offsets + b->nodes, 0, sizeof totals);
    NF_NEW_FILLED(b->worker, b->reverse_starts, b->nodes + 1, 0);
    NF_EACH(b->worker, count_edges, b->nodes, .forward = b->offsets, .reverse = b->reverse_starts,
            .heaviest = b->offsets + b->nodes + 1, .weights = b->weights, .ids = b->ids, .k = b->k,
            .lightest = lightest);
    NF_EACH(b->worker, add_reverse_counts, b->nodes, .forward = b->offsets, .reverse = b->reverse_starts);
    NF_DO(b->worker, scan, b->offsets, b->nodes);
    NF_DO(b->worker, scan, b->reverse_starts, b->nodes);
    NF_COPY(b->worker, totals, b->offsets + b->nodes, 2);
    fuzzy->entries = totals[0];
    fuzzy->heaviest = nf_bits_float((uint32_t)totals[1]);
    return NF_OK;
}

static nf_status fill_range(const builder *b, int64_t first, int64_t end, nf_edge_buffer out) {
    nf_device *worker = b->worker;
    nf_fuzzy_range range = {first,       end,       b->k, b->ids, b->weights, b->offsets, b->reverse_starts,
                            out.columns, out.values};
    int64_t mark = nf_mark(worker), *starts, reverse = 0;
    uint64_t *keys;
    NF_NEW(worker, starts, b->nodes + 1);
    NF_EACH(worker, count_reverse_edges, b->nodes, .counts = starts, .range = range);
    NF_DO(worker, scan, starts, b->nodes);
    NF_COPY(worker, &reverse, starts + b->nodes, 1);
    NF_NEW(worker, keys, reverse);
    NF_EACH(worker, reverse_edge_keys, b->nodes, .keys = keys, .starts = starts, .range = range);
    NF_DO(worker, sort, keys, reverse, 32, 32 + nf_bits_for(end - first));
    NF_EACH(worker, place_forward_edges, end - first, .range = range);
    NF_EACH(worker, place_reverse_edges, reverse, .keys = keys, .count = reverse, .range = range);
    NF_EACH(worker, sum_weights, end - first, .degrees = b->degrees, .range = range);
    nf_release(worker, mark);
    return nf_poll(worker->call);
}

/* The device makes the host's matrix. Ranges leave half of what is spare for the sort's own scratch. */
static nf_status fill_ranges(const builder *b, const nf_fuzzy_graph *fuzzy, nf_edge_buffer out) {
    const nf_sparse *matrix = &fuzzy->matrix;
    int64_t spare = nf_spare(b->device) - b->nodes * (int64_t)sizeof(int64_t);
    int64_t capacity = nf_piece_capacity(matrix, nf_min(spare / 2 / RANGE_BYTES, fuzzy->entries));
    nf_edge_buffer buffer;
    NF_NEW(b->device, buffer.columns, capacity);
    NF_NEW(b->device, buffer.values, capacity);
    for (int64_t first = 0, end; first < b->nodes; first = end) {
        end = nf_piece_end(matrix, first, capacity);
        int64_t base = matrix->offsets[first], count = matrix->offsets[end] - base;
        NF_TRY(fill_range(b, first, end, buffer));
        NF_COPY(b->device, out.columns + base, buffer.columns, count);
        NF_COPY(b->device, out.values + base, buffer.values, count);
    }
    return NF_OK;
}

/* The device keeps the matrix if that leaves the later stages ample room. It does the work if it can hold the
 * directed edges, with a margin for the smallest range and chunk. */
static void choose_homes(builder *b, nf_fuzzy_graph *fuzzy) {
    nf_device *host = b->device->call->host;
    int64_t spare = nf_spare(b->device), directed = b->nodes * (b->k * DIRECTED_BYTES + NODE_BYTES);
    int64_t margin = b->k * RANGE_BYTES * 64 * NF_BLOCK_ROWS;
    fuzzy->home = directed + 2 * b->nodes * b->k * RANGE_BYTES <= spare ? b->device : host;
    b->worker = fuzzy->home == b->device || directed + margin <= spare ? b->device : host;
}

nf_status nf_build_fuzzy_graph(nf_device *device, const nf_graph *graph, int64_t nodes,
                               const nf_fuzzy_options *options, const nf_supervision *supervision,
                               float lightest, nf_fuzzy_graph *fuzzy) {
    builder b = {.device = device, .nodes = nodes, .k = graph->k};
    int64_t *offsets;
    nf_edge_buffer out;
    *fuzzy = (nf_fuzzy_graph){.nodes = nodes, .k = b.k};
    choose_homes(&b, fuzzy);
    NF_NEW(device, fuzzy->degrees, nodes);
    NF_NEW(fuzzy->home, offsets, nodes + 2);
    NF_NEW(fuzzy->home, out.columns, 2 * nodes * b.k);
    NF_NEW(fuzzy->home, out.values, 2 * nodes * b.k);
    fuzzy->matrix = (nf_sparse){nodes, offsets, out.columns, out.values};

    int64_t mark = nf_mark(b.worker);
    b.offsets = offsets;
    b.degrees = fuzzy->degrees;
    if (b.worker != fuzzy->home) NF_NEW(b.worker, b.offsets, nodes + 2);
    if (b.worker != device) NF_NEW(b.worker, b.degrees, nodes);
    NF_NEW(b.worker, b.ids, nodes * b.k);
    NF_NEW(b.worker, b.weights, nodes * b.k);
    NF_TRY(weigh_edges(&b, graph, options));
    if (supervision) NF_TRY(supervise(&b, supervision));
    NF_TRY(count_rows(&b, lightest, fuzzy));
    if (b.worker == fuzzy->home) {
        NF_TRY(fill_range(&b, 0, nodes, out));
    } else {
        NF_COPY(device, offsets, b.offsets, nodes + 1);
        NF_TRY(fill_ranges(&b, fuzzy, out));
    }
    if (b.worker != device) NF_COPY(device, fuzzy->degrees, b.degrees, nodes);
    nf_release(b.worker, mark);
    return NF_OK;
}
