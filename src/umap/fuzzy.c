/* The fuzzy graph. Node i holds its neighbour j with strength p = exp(-max(0, distance - rho_i) / sigma_i),
 * and with q the strength the other way, the edge weighs mix (p + q - p q) + (1 - mix) p q. */
#include "steps/steps.h"
#include "umap/umap.h"

/* The edges as their nodes list them. */
typedef struct directed {
    int64_t nodes, k;
    int32_t *ids;            /* [nodes][k] */
    float *weights;          /* [nodes][k] */
    uint64_t *keys;          /* (j, i) for the edges that i lists and j does not, sorted */
    int64_t *reverse_starts; /* [nodes + 1] into keys */
} directed;

static nf_status weigh(nf_device *device, const nf_graph *graph, const nf_umap_options *options,
                       float lightest, directed *edges) {
    int64_t nodes = edges->nodes, k = edges->k, count = nodes * k;
    NF_NEW(device, edges->ids, count);
    NF_NEW(device, edges->weights, count);
    NF_NEW(device, edges->keys, count);
    NF_NEW(device, edges->reverse_starts, nodes + 1);

    int64_t mark = nf_mark(device);
    float *strengths;
    NF_NEW(device, strengths, count);
    NF_EACH(device, memberships, nodes, .ids = edges->ids, .strengths = strengths, .lists = graph->lists,
            .k = k, .connectivity = (float)fmin(options->local_connectivity, (double)k),
            .target = (float)log2((double)k + 1));
    NF_EACH(device, fuzzy_union, count, .weights = edges->weights, .keys = edges->keys, .ids = edges->ids,
            .strengths = strengths, .nodes = nodes, .k = k, .mix = (float)options->set_op_mix_ratio,
            .lightest = lightest);
    nf_release(device, mark);

    NF_DO(device, sort, edges->keys, count, 32, 32 + nf_bits_for(nodes + 1));
    NF_EACH(device, key_starts, nodes + 1, .starts = edges->reverse_starts, .keys = edges->keys,
            .count = count);
    return NF_OK;
}

nf_status nf_build_fuzzy_graph(nf_device *device, const nf_graph *graph, int64_t nodes,
                               const nf_umap_options *options, float lightest, nf_fuzzy_graph *fuzzy) {
    int64_t k = graph->k, *offsets;
    int32_t *columns;
    float *values, *degrees;
    /* The greatest weight rides behind the offsets, to reach the host in one copy with their total. */
    NF_NEW_FILLED(device, offsets, nodes + 2, 0);
    NF_NEW(device, columns, 2 * nodes * k);
    NF_NEW(device, values, 2 * nodes * k);
    NF_NEW(device, degrees, nodes);
    nf_sparse matrix = {nodes, offsets, columns, values};

    int64_t mark = nf_mark(device), totals[2];
    directed edges = {.nodes = nodes, .k = k};
    NF_TRY(weigh(device, graph, options, lightest, &edges));
    NF_EACH(device, count_edges, nodes, .counts = offsets, .heaviest = offsets + nodes + 1,
            .weights = edges.weights, .reverse_starts = edges.reverse_starts, .k = k);
    NF_DO(device, scan, offsets, nodes);
    NF_EACH(device, place_own_edges, nodes, .columns = columns, .values = values, .offsets = offsets,
            .ids = edges.ids, .weights = edges.weights, .k = k);
    NF_EACH(device, place_reverse_edges, nodes * k, .columns = columns, .values = values, .offsets = offsets,
            .reverse_starts = edges.reverse_starts, .keys = edges.keys, .ids = edges.ids,
            .weights = edges.weights, .nodes = nodes, .k = k);
    NF_EACH(device, sum_weights, nodes, .degrees = degrees, .matrix = matrix);
    NF_COPY(device, totals, offsets + nodes, 2);
    nf_release(device, mark);
    *fuzzy = (nf_fuzzy_graph){matrix, totals[0], k, degrees, nf_bits_float((uint32_t)totals[1])};
    return NF_OK;
}
