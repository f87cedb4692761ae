/* The weights of directed edges. Node i holds its neighbour j with strength p = exp(-max(0, distance - rho_i)
 * / sigma_i), and with q the strength the other way, the edge weighs mix (p + q - p q) + (1 - mix) p q.
 * Labels or targets then weaken the edges that they do not confirm. */
#include "graph/directed.h"

#include "graph/steps/supervision.h"

static nf_status allocate(nf_directed *e, bool lengths) {
    NF_NEW(e->worker, e->ids, e->nodes * e->k);
    NF_NEW(e->worker, e->weights, e->nodes * e->k);
    if (lengths) NF_NEW(e->worker, e->lengths, e->nodes * e->k);
    return NF_OK;
}

/* A row for each node, of an array at `home`. */
static nf_source source_of(const nf_directed *e, nf_device *home, const void *array, nf_type type,
                           int64_t width) {
    return (nf_source){"neighbors", nf_dense_rows(array, type, e->nodes, width),
                       e->device->table->upload ? home : e->device};
}

/* ---- Strengths ---- */

typedef struct strength_pass {
    const nf_directed *edges;
    const nf_fuzzy_options *options;
    float *strengths;
} strength_pass;

static nf_status strengths_of_chunk(void *argument, const nf_rows *lists, int64_t first) {
    const strength_pass *h = argument;
    const nf_directed *e = h->edges;
    int64_t count = lists->count * e->k, start = first * e->k;
    int32_t *ids = e->ids + start;
    float *strengths = h->strengths + start, *lengths = e->lengths ? e->lengths + start : NULL;
    if (e->worker != e->device) {
        NF_NEW(e->device, ids, count);
        NF_NEW(e->device, strengths, count);
        if (lengths) NF_NEW(e->device, lengths, count);
    }
    NF_EACH(e->device, membership_strengths, lists->count, .ids = ids, .strengths = strengths,
            .lengths = lengths, .lists = lists->data, .first = first, .k = e->k,
            .local_connectivity = (float)fmin(h->options->local_connectivity, (double)e->k),
            .target = (float)log2((double)e->k + 1), .too_far = h->options->disconnection_distance);
    if (e->worker == e->device) return NF_OK;
    NF_COPY(e->device, e->ids + start, ids, count);
    NF_COPY(e->device, h->strengths + start, strengths, count);
    if (lengths) NF_COPY(e->device, e->lengths + start, lengths, count);
    return NF_OK;
}

/* Fills the ids and the lengths too. */
static nf_status find_strengths(strength_pass pass, const nf_graph *graph) {
    const nf_directed *e = pass.edges;
    int64_t staged = e->worker == e->device ? 0 : (e->lengths ? 12 : 8) * e->k;
    nf_source lists = source_of(e, graph->home, graph->lists, NF_INT64, e->k + 1);
    return nf_stream(e->device->call, &lists, staged, strengths_of_chunk, &pass);
}

static nf_status unite_strengths(nf_directed *e, const nf_graph *graph, const nf_fuzzy_options *options) {
    NF_TRY(allocate(e, options->radii));
    int64_t mark = nf_mark(e->worker);
    float *strengths;
    NF_NEW(e->worker, strengths, e->nodes * e->k);
    NF_TRY(find_strengths((strength_pass){e, options, strengths}, graph));
    NF_EACH(e->worker, fuzzy_union, e->nodes * e->k, .weights = e->weights, .ids = e->ids,
            .strengths = strengths, .k = e->k, .edges = e->nodes * e->k,
            .mix = (float)options->set_op_mix_ratio);
    nf_release(e->worker, mark);
    return NF_OK;
}

/* ---- Labels ---- */

/* Gives every node an edge of weight 1 again. `returns` are the edges' weights as their other ends see them.
 */
static nf_status reset_local_connectivity(const nf_directed *e, const float *returns) {
    int64_t *heaviest;
    NF_NEW_FILLED(e->worker, heaviest, e->nodes, 0);
    NF_EACH(e->worker, greatest_weights, e->nodes, .heaviest = heaviest, .weights = e->weights,
            .returns = returns, .ids = e->ids, .k = e->k);
    NF_EACH(e->worker, reset_local_connectivity, e->nodes * e->k, .weights = e->weights, .returns = returns,
            .heaviest = heaviest, .ids = e->ids, .k = e->k);
    return NF_OK;
}

/* An edge shrinks by exp(-1) if a label is unknown, and by exp(-2.5 / (1 - target_weight)) if they differ. */
static nf_status weigh_labels(const nf_directed *e, const nf_supervision *supervision) {
    int64_t mark = nf_mark(e->worker);
    int32_t *labels;
    double trust = supervision->target_weight;
    NF_NEW(e->worker, labels, e->nodes);
    NF_COPY(e->device, labels, supervision->labels, e->nodes);
    NF_EACH(e->worker, weigh_labels, e->nodes, .weights = e->weights, .ids = e->ids, .labels = labels,
            .k = e->k, .unknown = (float)exp(-1),
            .different = trust < 1 ? (float)exp(-2.5 / (1 - trust)) : 0);
    NF_TRY(reset_local_connectivity(e, e->weights));
    nf_release(e->worker, mark);
    return NF_OK;
}

/* ---- Continuous targets ---- */

typedef struct power_pass {
    const nf_directed *edges;
    float power;
} power_pass;

static nf_status raise_chunk(void *argument, const nf_rows *weights, int64_t first) {
    const power_pass *h = argument;
    const nf_directed *e = h->edges;
    int64_t count = weights->count * e->k;
    float *raised;
    NF_NEW(e->device, raised, count);
    NF_EACH(e->device, raise_weights, count, .raised = raised, .weights = weights->data, .power = h->power);
    NF_COPY(e->device, e->weights + first * e->k, raised, count);
    return NF_OK;
}

/* Makes a factor of the intersection. An edge that is absent has half the least weight, up to `most`. */
static nf_status make_factor(const nf_directed *e, double power, double most, nf_edge_factor *factor) {
    int64_t *least, bits = nf_float_bits(1);
    NF_NEW(e->worker, least, 1);
    NF_COPY(e->worker, least, &bits, 1);
    NF_EACH(e->worker, lightest_weight, e->nodes, .least = least, .weights = e->weights, .k = e->k);
    NF_COPY(e->worker, &bits, least, 1);
    double absent = fmin(fmax(nf_bits_float((uint32_t)bits) / 2, 1e-8), most);
    *factor = (nf_edge_factor){e->k, e->ids, e->weights, (float)pow(absent, power)};
    if (power == 1) return NF_OK;
    nf_source weights = source_of(e, e->worker, e->weights, NF_FLOAT32, e->k);
    return nf_stream(e->device->call, &weights, 4 * e->k, raise_chunk, &(power_pass){e, (float)power});
}

/* umap-learn's general intersection: every edge of either graph weighs the product of its two weights, with
 * that of the less trusted graph raised to a power below 1. The weights of the targets are their strengths,
 * which differ each way. */
static nf_status intersect(nf_directed *e, const nf_graph *graph, const nf_fuzzy_options *options,
                           const nf_supervision *supervision) {
    nf_directed rows = {e->device, e->worker, e->nodes, .k = graph->k};
    nf_directed targets = {e->device, e->worker, e->nodes, .k = supervision->targets->k};
    nf_edge_factor left, right;
    double trust = supervision->target_weight;
    NF_TRY(allocate(e, options->radii));
    int64_t mark = nf_mark(e->worker);
    float *returns;
    NF_NEW(e->worker, returns, e->nodes * e->k);
    NF_TRY(unite_strengths(&rows, graph, options));
    NF_TRY(allocate(&targets, false));
    NF_TRY(find_strengths(
        (strength_pass){&targets, &(nf_fuzzy_options){.local_connectivity = 1}, targets.weights},
        supervision->targets));
    NF_TRY(make_factor(&rows, trust > 0.5 ? (1 - trust) / trust : 1, 1, &left));
    NF_TRY(make_factor(&targets, trust < 0.5 ? trust / (1 - trust) : 1, 1e-4, &right));
    NF_EACH(e->worker, intersect_edges, e->nodes, .ids = e->ids, .weights = e->weights, .returns = returns,
            .lengths = e->lengths, .left = left, .right = right, .left_lengths = rows.lengths);
    NF_TRY(reset_local_connectivity(e, returns));
    nf_release(e->worker, mark);
    return NF_OK;
}

nf_status nf_weigh_edges(nf_directed *edges, const nf_graph *graph, const nf_fuzzy_options *options,
                         const nf_supervision *supervision) {
    if (supervision && supervision->targets) return intersect(edges, graph, options, supervision);
    NF_TRY(unite_strengths(edges, graph, options));
    return supervision ? weigh_labels(edges, supervision) : NF_OK;
}
