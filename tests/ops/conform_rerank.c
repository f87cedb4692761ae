/* rerank, against float64 distances. The spec's buckets are a shortlist's room. */
#include "ops/beam_search.h"
#include "ops/points.h"
#include "ops/samples.h"

#include <stdlib.h>

/* The first is full, the second empty, and the rest of any length. Their scores mean nothing. */
static nf_status draw_shortlists(trial *t, const spec *s, nf_neighbor **shortlists) {
    int64_t room = s->buckets, most = nf_min(room, s->others);
    ON_HOST(t, *shortlists, s->rows * room);
    for (int64_t i = 0; i < s->rows; i++) {
        int64_t length = i == 0 ? most : i == 1 ? 0 : draw_below(t, most + 1);
        for (int64_t j = 0; j < room; j++)
            (*shortlists)[i * room + j] =
                j < length ? nf_neighbor_at((float)j, (int32_t)nf_shuffled(t->seed + i, j, s->others))
                           : NF_NO_NEIGHBOR;
    }
    return NF_OK;
}

static nf_status gather(trial *t, const spec *s, const nf_neighbor *shortlists, nf_rows *rows,
                        const int64_t **placed_starts) {
    int32_t *stored = NULL, *picks;
    int64_t *starts, count = 0;
    char *gathered;
    ON_HOST(t, starts, s->rows);
    ON_HOST(t, picks, s->rows * s->buckets);
    if (rows->picks) TO_HOST(t, stored, rows->picks, rows->count);
    for (int64_t i = 0; i < s->rows * s->buckets; i++) {
        int32_t node = nf_neighbor_id(shortlists[i]);
        if (i % s->buckets == 0) starts[i / s->buckets] = count;
        if (node >= 0) picks[count++] = stored ? stored[node] : node;
    }
    rows->count = count;
    TO_DEVICE(t, rows->picks, picks, count);
    TO_DEVICE(t, *placed_starts, starts, s->rows);
    POISONED(t, gathered, count * nf_row_bytes(rows));
    NF_TRY(nf_gather_rows(t->device, gathered, rows));
    *rows = nf_dense_rows(gathered, rows->type, count, rows->width);
    return NF_OK;
}

/* Where a distance may round to either of two floats, the back end's choice in `got` stands. */
static nf_neighbor measured(const samples *data, int64_t query, int32_t node, const nf_neighbor *got) {
    interval truth = true_distance(data, query, node);
    float low = (float)truth.low, high = (float)truth.high;
    for (int64_t i = 0; low != high && i < data->spec.k; i++) {
        float distance = nf_neighbor_distance(got[i]);
        if (nf_neighbor_id(got[i]) == node && distance >= low && distance <= high) return got[i];
    }
    return nf_neighbor_at(high, node);
}

static int by_key(const void *a, const void *b) {
    nf_neighbor x = *(const nf_neighbor *)a, y = *(const nf_neighbor *)b;
    return (x > y) - (x < y);
}

static nf_status judge(trial *t, const samples *data, const nf_neighbor *shortlists,
                       const nf_neighbor *lists) {
    const spec *s = &data->spec;
    nf_neighbor *sorted;
    ON_HOST(t, sorted, s->buckets);
    for (int64_t i = 0; i < s->rows; i++, shortlists += s->buckets, lists += s->k) {
        int64_t count = 0;
        for (; count < s->buckets && shortlists[count] != NF_NO_NEIGHBOR; count++)
            sorted[count] = measured(data, i, nf_neighbor_id(shortlists[count]), lists);
        qsort(sorted, (size_t)count, sizeof *sorted, by_key);
        for (int64_t j = 0; j < s->k; j++) {
            nf_neighbor wanted = j < count ? sorted[j] : NF_NO_NEIGHBOR;
            EXPECT(lists[j] == wanted, "query %lld has %d at %.9g in place %lld, wanted %d at %.9g",
                   (long long)i, nf_neighbor_id(lists[j]), nf_neighbor_distance(lists[j]), (long long)j,
                   nf_neighbor_id(wanted), nf_neighbor_distance(wanted));
        }
    }
    return NF_OK;
}

/* Once from the nodes' own rows, and once from gathered ones. */
static nf_status check_rerank(trial *t, const void *argument) {
    const spec *s = argument;
    samples data;
    nf_neighbor *shortlists, *lists;
    NF_TRY(make_samples(t, s, false, &data));
    NF_TRY(draw_shortlists(t, s, &shortlists));
    nf_points queries = data.rows->points, nodes = data.others->points;
    queries.scaling = nodes.scaling = (nf_scaling){.metric = s->metric};
    nf_rerank_job job = {&queries, &nodes, .room = s->buckets, .k = s->k};
    TO_DEVICE(t, job.shortlists, shortlists, s->rows * job.room);
    for (int gathered = 0; gathered < 2; gathered++) {
        if (gathered) NF_TRY(gather(t, s, shortlists, &nodes.rows, &job.starts));
        POISONED(t, job.lists, s->rows * job.k);
        OPERATE(t, ENOUGH_SPARE, rerank, &job);
        TO_HOST(t, lists, job.lists, s->rows * job.k);
        NF_TRY(judge(t, &data, shortlists, lists));
    }
    return NF_OK;
}

void conform_rerank(void) {
    /* Room and k, on either side of a warp, and each above the other. */
    static const int64_t sizes[][2] = {{1, 1},
                                       {3, 9},
                                       {32, 32},
                                       {33, 5},
                                       {64, 100},
                                       {700, 600},
                                       {NF_MAX_EFFORT, 10},
                                       {NF_MAX_EFFORT, NF_MAX_EFFORT}};
    sweep_data("rerank", check_rerank, (spec){.rows = 9, .others = 60, .width = 44, .buckets = 21, .k = 7},
               3);
    for (int64_t i = 0; i < COUNT(sizes); i++)
        run_spec("rerank", check_rerank,
                 (spec){.rows = 4,
                        .others = sizes[i][0] + 9,
                        .width = 7 + i % 2,
                        .metric = (nf_metric)(i % 3),
                        .buckets = sizes[i][0],
                        .k = sizes[i][1]});
    /* So many queries that a GPU gives each a small block, and a CPU makes several tasks. */
    for (int64_t width = 11; width <= 12; width++)
        run_spec("rerank", check_rerank,
                 (spec){.rows = 700, .others = 200, .width = width, .buckets = 90, .k = 70});
}
