/* The neighbour graphs that a fit may need besides that of its rows: of continuous targets, and of the
 * finished map, for its radii. */
#include "umap/model.h"
#include "umap/steps/densmap.h"
#include "umap/steps/ties.h"

static nf_status draw_among_ties(nf_call *call, const nf_dedup *dedup, const nf_graph *distinct,
                                 uint64_t seed, const nf_graph *graph) {
    nf_draw_among_ties_args job = {graph->lists, .k = graph->k, .node_k = distinct->k, .seed = seed};
    int64_t nodes = dedup->source.rows.count;
    NF_BRING(call, distinct->home, call->host, distinct->lists, nodes * (distinct->k + 1), &job.node_lists);
    NF_BRING(call, call->device, call->host, dedup->node_of, dedup->rows, &job.node_of);
    NF_BRING(call, call->device, call->host, dedup->copies.members, dedup->rows, &job.members);
    NF_BRING(call, call->device, call->host, dedup->copies.starts, nodes + 1, &job.starts);
    return call->host->table->each(call->host, nf_step_draw_among_ties, dedup->rows, &job);
}

/* Gives rank 0, on its host, a list for every row, identical ones included. `n_neighbors` counts the row. */
static nf_status link_rows(nf_call *call, const char *name, const nf_matrix *rows, nf_metric metric,
                           int64_t n_neighbors, const nf_umap_options *options, nf_graph *graph) {
    nf_graph_options how = NF_GRAPH_OPTIONS_INIT;
    how.metric = metric;
    how.recall = options->recall;
    how.seed = options->seed;
    *graph = (nf_graph){.k = nf_max(nf_min(n_neighbors, rows->rows) - 1, 1), .home = call->host};
    if (call->rank == 0) NF_NEW(call->host, graph->lists, rows->rows * (graph->k + 1));

    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_space space;
    nf_dedup dedup;
    nf_graph distinct;
    NF_TRY(nf_open_space(call, name, rows, metric, &space));
    NF_TRY(nf_prepare_spaces(call, &space, NULL));
    NF_TRY(nf_deduplicate_space(call, &space, &dedup));
    NF_TRY(nf_build_graph(call, &dedup, nf_clamp(dedup.source.rows.count - 1, 1, graph->k), &how, &distinct));
    NF_TRY(nf_gather_graph(call, &dedup, &distinct));
    if (call->rank == 0)
        NF_TRY(draw_among_ties(call, &dedup, &distinct, nf_random(options->seed, NF_SEED_TIES), graph));
    NF_TRY(nf_barrier(call));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

nf_status nf_link_targets(nf_call *call, const nf_dedup *dedup, const nf_source *given,
                          const nf_umap_options *options, nf_graph *graph) {
    const nf_rows *rows = &given->rows;
    int64_t nodes = dedup->source.rows.count, bytes = nf_row_bytes(rows), mark = nf_mark(call->device);
    nf_bounding_box box;
    int32_t *firsts;
    char *values;
    NF_TRY(nf_stage(call, "target neighbors"));
    NF_TRY(nf_gather_statistics(call, given, NULL, &box));
    NF_NEW(call->host, values, rows->count * bytes);
    NF_DO(given->home, copy, values, bytes, rows);
    NF_TRY(nf_first_rows(call, dedup, &firsts));
    NF_BRING(call, call->device, call->host, firsts, nodes, &firsts);
    for (int64_t i = 0; firsts && i < nodes; i++)
        memmove(values + i * bytes, values + firsts[i] * bytes, (size_t)bytes);
    nf_release(call->device, mark);
    return link_rows(call, given->name, &(nf_matrix){values, rows->type, NF_HOST, nodes, rows->width, 0},
                     (nf_metric)options->target_metric,
                     options->target_n_neighbors < 0 ? options->n_neighbors : options->target_n_neighbors,
                     options, graph);
}

/* The radii of a fuzzy graph of `map`, on every rank's host. */
static nf_status find_radii(nf_call *call, const nf_matrix *map, const nf_umap_options *options,
                            float *radii) {
    const nf_fuzzy_options plain = {.local_connectivity = 1, .set_op_mix_ratio = 1, .radii = true};
    nf_graph graph;
    nf_fuzzy_graph fuzzy;
    NF_TRY(link_rows(call, "embedding", map, NF_EUCLIDEAN, options->n_neighbors, options, &graph));
    if (call->rank == 0) {
        NF_TRY(nf_build_fuzzy_graph(call->device, &graph, map->rows, &plain, NULL, 0, &fuzzy));
        NF_COPY(call->device, radii, fuzzy.radii, map->rows);
    }
    return nf_broadcast(call, call->host, radii, map->rows * (int64_t)sizeof *radii);
}

/* The radii of the nodes in the map, on the host. Those that are not in it get -1. */
static nf_status measure_map(nf_call *call, const float *positions, int64_t nodes, int64_t components,
                             const nf_umap_options *options, float *radii) {
    int32_t *placed;
    float *map, *found;
    int64_t count = 0;
    NF_NEW(call->host, placed, nodes);
    NF_NEW(call->host, found, nodes);
    NF_NEW(call->host, map, nodes * components);
    NF_COPY(call->device, map, positions, nodes * components);
    for (int64_t i = 0; i < nodes; i++) {
        radii[i] = -1;
        if (isnan(map[i * components])) continue;
        memmove(map + count * components, map + i * components, (size_t)components * sizeof *map);
        placed[count++] = (int32_t)i;
    }
    if (count)
        NF_TRY(
            find_radii(call, &(nf_matrix){map, NF_FLOAT32, NF_HOST, count, components, 0}, options, found));
    for (int64_t i = 0; i < count; i++)
        radii[placed[i]] = found[i];
    return NF_OK;
}

nf_status nf_deliver_radii(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy,
                           const float *positions, int64_t components, const nf_umap_options *options) {
    float *in_data, *in_map, (*pairs)[2];
    int32_t *node_of;
    NF_TRY(nf_stage(call, "radii"));
    NF_NEW(call->host, in_map, fuzzy->nodes);
    NF_TRY(measure_map(call, positions, fuzzy->nodes, components, options, in_map));
    if (!nf_is_first(call)) return NF_OK;
    NF_NEW(call->host, pairs, dedup->rows);
    NF_BRING(call, call->device, call->host, fuzzy->radii, fuzzy->nodes, &in_data);
    NF_BRING(call, call->device, call->host, dedup->node_of, dedup->rows, &node_of);
    for (int64_t i = 0; i < dedup->rows; i++)
        for (int side = 0; side < 2; side++) {
            double radius = (side ? in_map : in_data)[node_of ? node_of[i] : i];
            pairs[i][side] = radius < 0 ? NAN : nf_log_radius(radius * radius);
        }
    return nf_deliver(call, options->radii, 0, dedup->rows, pairs);
}
