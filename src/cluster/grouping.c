/* Topics as groups of Leiden's communities. No resolution joins what has no edges, so topics are also merged
 * by their centres: an island with the nearest, and the pieces of a graph that has fallen apart in pairs. */
#include "cluster/steps/topics.h"
#include "cluster/topics.h"
#include "kmeans/kmeans.h"
#include "neighbors/exact.h"

/* An island has fewer than LEAST_ROWS, or than both 1 / ISLAND_SHARE of a typical topic's and 1 / WHOLE_SHARE
 * of all. */
enum { LEAST_ROWS = 5, ISLAND_SHARE = 50, WHOLE_SHARE = 200 };

/* A centre is the mean of up to SAMPLED nodes. A topic may pair with one of its PARTNERS nearest. */
enum { SAMPLED = 16, PARTNERS = 8 };

typedef struct nf_topic {
    int64_t rows, nodes;
    int32_t parent;
    /* (random priority, node) keys. Each node competes for one place, so those of a union are the least of
     * its parts'. */
    uint64_t sample[SAMPLED];
} topic;

static topic empty_topic(void) {
    topic empty = {0};
    memset(empty.sample, 0xff, sizeof empty.sample);
    return empty;
}

int32_t nf_parent_of(const nf_grouping *g, int64_t t) {
    return g->topics[t].parent;
}

double nf_typical_size(const nf_grouping *g) {
    int64_t pairs = 0;
    for (int64_t t = 0; t < nf_topic_count(g); t++)
        pairs += g->topics[t].nodes * g->topics[t].nodes;
    return (double)pairs / (double)g->input->level.graph.nodes;
}

/* ---- Merging ---- */

/* Topic t becomes merges[t], of `count`, but for the graph. */
static nf_status merge_topics(nf_grouping *g, int64_t before, int64_t count) {
    int64_t mark = nf_mark(g->input->call->host);
    topic *merged;
    NF_NEW(g->input->call->host, merged, count);
    for (int64_t t = 0; t < count; t++)
        merged[t] = empty_topic();
    for (int64_t t = 0; t < before; t++) {
        const topic *part = &g->topics[t];
        topic *whole = &merged[g->merges[t]];
        whole->parent = part->parent;
        whole->rows += part->rows;
        whole->nodes += part->nodes;
        for (int j = 0; j < SAMPLED; j++)
            if (part->sample[j] < whole->sample[j]) whole->sample[j] = part->sample[j];
    }
    memcpy(g->topics, merged, (size_t)count * sizeof *merged);
    for (int64_t c = 0; c < g->communities; c++)
        g->topic_of[c] = g->merges[g->topic_of[c]];
    nf_release(g->input->call->host, mark);
    return NF_OK;
}

/* Topic t joins hosts[t], which joins none but itself, and takes its parent. */
static nf_status merge_into(nf_grouping *g, const int32_t *hosts) {
    nf_level before = g->level;
    int32_t count = 0;
    const int32_t *labels;
    for (int64_t t = 0; t < before.graph.nodes; t++)
        if (hosts[t] == t) g->merges[t] = count++;
    for (int64_t t = 0; t < before.graph.nodes; t++) {
        g->merges[t] = g->merges[hosts[t]];
        g->topics[t].parent = g->topics[hosts[t]].parent;
    }
    NF_BRING(g->input->call, g->input->call->host, before.worker, g->merges, before.graph.nodes, &labels);
    NF_TRY(nf_contract(&before, labels, count, &g->level));
    return merge_topics(g, before.graph.nodes, count);
}

/* ---- Centres ---- */

nf_status nf_mean_rows(nf_call *call, const nf_source *source, const int32_t *sets, int64_t size,
                       int64_t count, nf_type type, nf_source *means) {
    nf_device *home = source->home;
    int64_t width = source->rows.width, row_bytes = width * nf_type_size(type);
    int64_t step = nf_clamp(nf_spare(home) / 2 / (row_bytes + size * (int64_t)sizeof *sets), 1, count);
    char *values;
    NF_NEW(call->host, values, count * row_bytes);
    for (int64_t first = 0, mark = nf_mark(home); first < count; first += step) {
        int64_t part = nf_min(step, count - first);
        char *room = values + first * row_bytes;
        const int32_t *own;
        NF_BRING(call, call->host, home, sets + first * size, part * size, &own);
        if (home->number != NF_HOST) NF_NEW(home, room, part * row_bytes);
        NF_EACH(home, average_rows, part * width, .means = room, .type = type, .rows = source->rows,
                .sets = own, .size = size);
        if (home->number != NF_HOST) NF_COPY(home, values + first * row_bytes, room, part * row_bytes);
        nf_release(home, mark);
    }
    *means = (nf_source){source->name, nf_dense_rows(values, type, count, width), call->host};
    return NF_OK;
}

/* For each of the topics order[first..], its k nearest among order[..candidates), by their places there. */
static nf_status nearest_centres(const nf_grouping *g, const int32_t *order, int64_t candidates,
                                 int64_t first, int64_t k, nf_neighbor *lists) {
    nf_call *call = g->input->call;
    const nf_source *nodes = &g->input->dedup.source;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), count = nf_topic_count(g);
    int32_t *sets;
    nf_source centres;
    nf_corpus corpus;
    NF_NEW(call->host, sets, count * SAMPLED);
    for (int64_t i = 0; i < count * SAMPLED; i++)
        sets[i] = (int32_t)(uint32_t)g->topics[order[i / SAMPLED]].sample[i % SAMPLED];
    NF_TRY(nf_mean_rows(call, nodes, sets, SAMPLED, count, nf_centre_type(nodes->rows.type), &centres));
    nf_source among = nf_source_slice(&centres, 0, candidates);
    nf_source queries = nf_source_slice(&centres, first, count - first);
    NF_TRY(nf_open_corpus(call, &among, &g->input->dedup.scaling, &corpus));
    NF_TRY(nf_search_into(call, &corpus, &queries, k, 0, call->host, lists));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

/* A parent's largest topic is no island. */
static nf_status join_islands(nf_grouping *g, int64_t parent_count) {
    nf_device *host = g->input->call->host;
    int64_t count = nf_topic_count(g), mainlands = 0, islands = 0, *largest;
    double least = fmax(LEAST_ROWS, fmin(nf_typical_size(g) / ISLAND_SHARE,
                                         (double)g->input->level.graph.nodes / WHOLE_SHARE));
    int32_t *order, *hosts;
    nf_neighbor *nearest;
    NF_NEW_FILLED(host, largest, parent_count, 0);
    NF_NEW(host, order, count);
    for (const topic *t = g->topics; t < g->topics + count; t++)
        largest[t->parent] = nf_max(largest[t->parent], t->rows);
    for (int32_t t = 0; t < count; t++) {
        int64_t rows = g->topics[t].rows;
        bool island = (double)rows < least && rows < largest[g->topics[t].parent];
        order[island ? count - ++islands : mainlands++] = t;
    }
    if (!islands) return NF_OK;
    NF_NEW(host, hosts, count);
    NF_NEW(host, nearest, islands);
    NF_TRY(nearest_centres(g, order, mainlands, mainlands, 1, nearest));
    for (int64_t i = 0; i < count; i++)
        hosts[order[i]] = order[i < mainlands ? i : nf_neighbor_id(nearest[i - mainlands])];
    return merge_into(g, hosts);
}

/* Pairs are taken as far as NF_DISTANCE_GAP times the distance of one among the very nearest. */
nf_status nf_merge_by_centres(nf_grouping *g, double lengths[2]) {
    nf_device *host = g->input->call->host;
    int64_t count = nf_topic_count(g), k = nf_min(count, PARTNERS + 1), pairs = 0;
    int32_t *hosts;
    bool *paired;
    nf_neighbor *lists, *sorted;
    NF_NEW(host, hosts, count);
    NF_NEW_FILLED(host, paired, count, 0);
    NF_NEW(host, lists, count * k);
    NF_NEW(host, sorted, count * k);
    for (int64_t t = 0; t < count; t++)
        hosts[t] = (int32_t)t;
    NF_TRY(nearest_centres(g, hosts, count, 0, k, lists));
    for (int64_t i = 0; i < count * k; i++)
        if (nf_neighbor_id(lists[i]) != i / k) sorted[pairs++] = nf_neighbor_as(lists[i], (int32_t)i);
    NF_DO(host, sort, sorted, pairs, 32, 64);

    nf_metric metric = g->input->dedup.scaling.metric;
    double reach = NF_DISTANCE_GAP * nf_length_of_distance(metric, nf_neighbor_distance(sorted[count / 16]));
    for (int64_t i = 0; i < pairs; i++) {
        uint32_t place = (uint32_t)nf_neighbor_id(sorted[i]);
        int32_t one = (int32_t)(place / k), other = nf_neighbor_id(lists[place]);
        double length = nf_length_of_distance(metric, nf_neighbor_distance(sorted[i]));
        if (i == 0) lengths[0] = length;
        if (length > reach) break;
        if (paired[one] || paired[other]) continue;
        paired[one] = paired[other] = true;
        hosts[other] = one;
        lengths[1] = length;
    }
    return merge_into(g, hosts);
}

/* ---- Communities ---- */

static nf_status describe_communities(const nf_grouping *g, const int32_t *parents) {
    const nf_topic_input *input = g->input;
    for (int32_t c = 0; c < g->communities; c++) {
        g->topics[c] = empty_topic();
        g->topic_of[c] = c;
    }
    for (int32_t node = 0; node < input->level.graph.nodes; node++) {
        topic *own = &g->topics[g->community_of[node]];
        uint64_t random = nf_random(input->seed, node),
                 key = nf_pair((uint32_t)(random >> 33), (uint32_t)node);
        if (key < own->sample[random % SAMPLED]) own->sample[random % SAMPLED] = key;
        own->parent = parents ? parents[node] : 0;
        own->nodes++;
        own->rows += !input->node_of;
        if (node % (1 << 20) == 0) NF_TRY(nf_poll(input->call));
    }
    for (int64_t row = 0; input->node_of && row < input->dedup.rows; row++)
        g->topics[g->community_of[input->node_of[row]]].rows++;
    return NF_OK;
}

nf_status nf_group_nodes(const nf_topic_input *input, const nf_leiden_plan *plan, const int32_t *parents,
                         int64_t parent_count, nf_grouping *g) {
    nf_call *call = input->call;
    int64_t nodes = input->level.graph.nodes;
    int32_t *labels;
    *g = (nf_grouping){.input = input};
    NF_NEW(input->level.worker, labels, nodes);
    NF_TRY(nf_find_communities(&input->level, plan, labels, &g->level));
    NF_BRING(call, input->level.worker, call->host, labels, nodes, &g->community_of);
    g->communities = nf_topic_count(g);
    NF_NEW(call->host, g->topics, g->communities);
    NF_NEW(call->host, g->topic_of, g->communities);
    NF_NEW(call->host, g->merges, g->communities);
    NF_TRY(describe_communities(g, parents));
    return join_islands(g, parent_count);
}

nf_status nf_merge_by_edges(nf_grouping *g, const nf_leiden_plan *plan) {
    nf_level before = g->level;
    int32_t *labels;
    NF_NEW(before.worker, labels, before.graph.nodes);
    NF_TRY(nf_find_communities(&before, plan, labels, &g->level));
    NF_COPY(before.worker, g->merges, labels, before.graph.nodes);
    NF_TRY(merge_topics(g, before.graph.nodes, nf_topic_count(g)));
    return join_islands(g, 1);
}
