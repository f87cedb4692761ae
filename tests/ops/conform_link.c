/* Pruning against its definition, and what every linked shard promises. */
#include "index/change.h"
#include "index/invariants.h"
#include "ops/beam_search_reference.h"
#include "ops/prune.h"

#include <stdio.h>

static bool listed(const int32_t *ids, int64_t count, int32_t id) {
    for (int64_t j = 0; j < count; j++)
        if (ids[j] == id) return true;
    return false;
}

/* ---- Pruning ---- */

/* Drawn from a window, so that lists overlap. Every fifth is short. */
static void draw_list(trial *t, const nf_prune_job *job, int64_t node, int32_t *list) {
    int64_t window = nf_min(3 * job->k, job->nodes - 1), length = nf_min(job->k, window);
    if (node % 5 == 1) length = draw_below(t, length + 1);
    for (int64_t j = 0; j < job->k; j++)
        list[j] =
            j < length ? (int32_t)((node + 1 + nf_shuffled(t->seed + node, j, window)) % job->nodes) : -1;
}

static bool is_spared(int64_t node) {
    return node % 7 == 3;
}

static void judge_pruned(const nf_prune_job *job, const int32_t *lists, int64_t node, const int32_t *edges) {
    const int32_t *list = lists + node * job->k;
    int64_t detours[NF_MAX_PRUNED_K], rank = 0;
    for (int64_t j = 0; j < job->k; j++) {
        detours[j] = list[j] < 0 ? job->k : 0;
        for (int64_t before = 0; before < j && list[j] >= 0; before++)
            detours[j] += !(job->spared && is_spared(list[before])) &&
                          listed(lists + list[before] * job->k, job->k, list[j]);
    }
    for (int64_t count = 0; count <= job->k; count++)
        for (int64_t j = 0; j < job->k && rank < job->degree; j++) {
            if (detours[j] != count) continue;
            EXPECT(edges[rank] == list[j], "edge %lld of node %lld is %d, not %d", (long long)rank,
                   (long long)node, edges[rank], list[j]);
            rank++;
        }
}

static nf_status check_prune(trial *t, const void *argument) {
    nf_prune_job job = *(const nf_prune_job *)argument;
    int32_t *lists, *edges;
    ON_HOST(t, lists, job.nodes * job.k);
    for (int64_t node = 0; node < job.nodes; node++)
        draw_list(t, &job, node, lists + node * job.k);
    TO_DEVICE(t, job.lists, lists, job.nodes * job.k);
    uint8_t *spared;
    ON_HOST(t, spared, job.nodes);
    for (int64_t node = 0; node < job.nodes; node++)
        spared[node] = is_spared(node);
    if (job.k > job.degree) TO_DEVICE(t, job.spared, spared, job.nodes);
    POISONED(t, job.edges, job.nodes * job.degree);
    OPERATE(t, 0, prune, &job);
    TO_HOST(t, edges, job.edges, job.nodes * job.degree);
    for (int64_t node = 0; node < job.nodes; node++)
        judge_pruned(&job, lists, node, edges + node * job.degree);
    return NF_OK;
}

/* ---- Whole shards ---- */

typedef struct shard_case {
    int64_t nodes, clusters, degree;
    nf_metric metric;
    int64_t precomputed; /* random neighbours for each, with repeats, gaps and itself */
    int64_t ghosts;      /* as in nf_internal_options */
} shard_case;

enum { WIDTH = 40 };

/* Tight clusters, and a zero row. Each node's id is its number. */
static nf_status draw_shard(trial *t, const shard_case *c, nf_contents *index) {
    nf_id_list ids = {.count = c->nodes};
    nf_place *places;
    float *values;
    ON_HOST(t, values, c->nodes * WIDTH);
    ON_HOST(t, ids.ids, c->nodes);
    ON_HOST(t, places, c->nodes);
    for (int64_t i = WIDTH; i < c->nodes * WIDTH; i++)
        values[i] = (float)(100 * nf_uniform(t->seed, i % (c->clusters * WIDTH)) + draw_normal(t));
    for (int32_t node = 0; node < c->nodes; node++)
        ids.ids[node] = places[node].node = node;
    *index = (nf_contents){index->store, c->metric, NF_FLOAT32, WIDTH, c->degree, 1, .seed = t->seed};
    nf_source rows = {"data", nf_dense_rows(values, NF_FLOAT32, c->nodes, WIDTH), t->call.host};
    NF_TRY(nf_append_rows(&t->call, index, index->shards, 0, &rows));
    index->shards->nodes = c->nodes;
    NF_TRY(nf_set_ids(&t->call, index, &ids, places));
    return nf_measure_box(&t->call, index);
}

static nf_status judge_signs(trial *t, nf_contents *index) {
    const nf_shard *shard = index->shards;
    const uint8_t *records;
    const int32_t *edges;
    const uint32_t *signs;
    nf_encode_job encoder;
    t->call.internal.guidance = 16;
    NF_TRY(nf_fit_quantiser(&t->call, index));
    NF_TRY(nf_encode_index(&t->call, index, 1 << draw_below(t, 4)));
    NF_TRY(nf_sign_edges(&t->call, index));
    NF_TRY(t->device->table->wait(t->device));
    NF_TRY(nf_encoder_on(t->call.host, index, false, &encoder));
    NF_TRY(nf_array_on(t->call.host, shard->records, (void *)&records));
    NF_TRY(nf_array_on(t->call.host, shard->edges, (void *)&edges));
    NF_TRY(nf_array_on(t->call.host, shard->signs, (void *)&signs));
    nf_scorer scorer = {.book = encoder.book, .records = records};
    int64_t degree = index->degree, words = encoder.book.dims / 32;
    for (int64_t i = 0; i < shard->nodes * words * degree; i++) {
        int64_t node = i / degree / words, far = edges[node * degree + i % degree];
        EXPECT(far < 0 || signs[i] == edge_direction(&scorer, node, far, i / degree % words),
               "edge %lld of node %lld has the wrong signs", (long long)(i % degree), (long long)node);
    }
    return NF_OK;
}

static nf_status link_shard(trial *t, const shard_case *c, nf_contents *index) {
    int32_t *precomputed = NULL;
    t->call.internal.ghosts = c->ghosts;
    NF_TRY(draw_shard(t, c, index));
    if (c->precomputed) ON_HOST(t, precomputed, c->nodes * c->precomputed);
    for (int64_t i = 0; i < c->nodes * c->precomputed; i++)
        precomputed[i] = (int32_t)nf_max(i / c->precomputed - draw_below(t, 20), -1);
    NF_TRY(nf_link_shard(&t->call, index, index->shards, precomputed, c->precomputed));
    NF_TRY(judge_graphs(t, index));
    return c->nodes <= 300 ? judge_signs(t, index) : NF_OK;
}

static nf_status check_shard(trial *t, const void *argument) {
    nf_index *index;
    nf_status status = nf_new_index(&t->call, &index);
    if (status == NF_OK) status = link_shard(t, argument, &index->contents);
    nf_index_free(index);
    return status;
}

void conform_link(void) {
    static const int64_t prunes[][3] = {{1, 1, 1},    {2, 16, 2},     {333, 33, 33},  {1001, 48, 32},
                                        {500, 48, 7}, {70, 256, 128}, {270, 160, 128}};
    static const shard_case shards[] = {
        {1, 1, 64, .metric = NF_DOT},
        {2, 1, 64, .metric = NF_COSINE},
        {101, 1, 64, .metric = NF_EUCLIDEAN},
        {300, 3, 128, .metric = NF_DOT},
        {3000, 600, 2, .metric = NF_EUCLIDEAN},
        {3000, 150, 5, .metric = NF_COSINE, .ghosts = -1},
        {3000, 50, 16, .metric = NF_EUCLIDEAN, .ghosts = 1},
        {2000, 50, 32, .metric = NF_EUCLIDEAN, .ghosts = 1500},
        {2000, 70, 8, .metric = NF_DOT},
        {1000, 1, 32, .metric = NF_COSINE, .precomputed = 14},
        {1000, 1, 4, .metric = NF_EUCLIDEAN, .precomputed = 1},
    };
    char name[100];
    for (int64_t i = 0; i < COUNT(prunes); i++) {
        nf_prune_job job = {.nodes = prunes[i][0], .k = prunes[i][1], .degree = prunes[i][2]};
        (void)snprintf(name, sizeof name, "link prune nodes=%lld k=%lld", (long long)job.nodes,
                       (long long)job.k);
        run_trial(name, check_prune, &job);
    }
    for (const shard_case *c = shards; c < shards + COUNT(shards); c++) {
        (void)snprintf(name, sizeof name, "link shard nodes=%lld clusters=%lld degree=%lld",
                       (long long)c->nodes, (long long)c->clusters, (long long)c->degree);
        run_trial(name, check_shard, c);
    }
}
