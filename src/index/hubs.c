/* Noticing hubs among new nodes. A hub is among the nearest of far more queries than its own neighbours are:
 * a zero row among unit rows, or a long row under dot. Searches find it only if very many nodes lead to it,
 * and insertion gives it a few. Hubs show when new nodes take more of the witnesses' nearest places than
 * their number explains. Every search then enters at all of those nodes, with a beam that has room for them,
 * until the next review, which is brought forward. If a larger sample then agrees, the index is linked
 * afresh. */
#include "index/change.h"

#include "index/search.h"

/* The share of the places that hubs may take unnoticed, beside so many deviations of chance. */
static const double SPARE_SHARE = 0.005, DEVIATIONS = 2.5;

/* A beam reaches farther than a witness, and so meets more hubs than any of those does. */
enum { ROOM_PER_PLACE = 2 };

enum { SAMPLED_NODES = 1024, SAMPLE_EFFORT = 48 };

static bool exceeds_chance(double taken, double expected) {
    return taken > expected + DEVIATIONS * sqrt(expected);
}

/* ---- The witnesses ---- */

typedef struct counting {
    nf_call *call;
    nf_witnesses *witnesses;
    nf_points points; /* theirs */
} counting;

static nf_status count_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    (void)first;
    const counting *self = argument;
    nf_call *call = self->call;
    int64_t each = self->witnesses->count, mark = nf_mark(call->host);
    nf_points rows;
    float *distances;
    NF_TRY(nf_measure(call, chunk, &self->points.scaling, &rows));
    NF_NEW(call->device, distances, chunk->count * each);
    NF_DO(call->device, distances,
          (&(nf_distances_job){&rows, &self->points, NULL, each, NF_FLOAT32, distances}));
    NF_BRING(call, call->device, call->host, distances, chunk->count * each, &distances);
    for (int64_t i = 0; i < chunk->count; i++)
        for (int64_t w = 0; w < each; w++) {
            nf_witness *own = &self->witnesses->all[w];
            own->taken += distances[i * each + w] < own->reach && own->taken < NF_MAX_EFFORT;
        }
    if (call->device != call->host) nf_release(call->host, mark);
    return NF_OK;
}

static nf_status count_places(const nf_change *self) {
    nf_call *call = self->call;
    nf_contents *index = self->draft;
    counting job = {call, .witnesses = &index->tuning.witnesses};
    const nf_shard *home = &index->shards[job.witnesses->shard];
    nf_source all, rows;
    int32_t *nodes;
    NF_NEW(call->host, nodes, job.witnesses->count);
    for (int64_t w = 0; w < job.witnesses->count; w++)
        nodes[w] = job.witnesses->all[w].node;
    NF_TRY(nf_rows_of(call, index, home, 0, home->nodes, &all));
    NF_TRY(nf_pick_held(call, &all, call->host, nodes, job.witnesses->count, &rows));
    NF_TRY(nf_fetch(call, &rows));
    NF_TRY(nf_measure(call, &rows.rows, &(nf_scaling){.metric = index->metric}, &job.points));
    for (int64_t s = 0; s < index->shard_count; s++) {
        if (!self->fresh[s]) continue;
        NF_TRY(nf_rows_of(call, index, &index->shards[s], index->shards[s].nodes, self->fresh[s], &rows));
        NF_TRY(nf_stream(call, &rows, (int64_t)(sizeof(double) + NF_WITNESSES * sizeof(float)), count_chunk,
                         &job));
    }
    return NF_OK;
}

/* Of how many nodes a reach holds NF_BASE_K: those at the tuning, less the held out. */
static int64_t nodes_measured(const nf_contents *index) {
    int64_t nodes = -index->tuning.ladders[NF_ROW_LADDER].queries;
    for (int64_t s = 0; s < index->shard_count; s++)
        nodes += index->shards[s].tuned - index->shards[s].tombstones;
    return nf_max(nodes, 1);
}

nf_status nf_look_for_hubs(const nf_change *self) {
    nf_contents *index = self->draft;
    const nf_witnesses *witnesses = &index->tuning.witnesses;
    int64_t fresh = 0, recent = 0, taken = 0, most = 0, mark = nf_mark(self->call->device);
    for (int64_t s = 0; s < index->shard_count; s++) {
        fresh += self->fresh[s];
        recent += index->shards[s].nodes + self->fresh[s] - index->shards[s].reviewed;
    }
    if (!fresh || !witnesses->count || self->relinks) return NF_OK;
    NF_TRY(count_places(self));
    nf_release(self->call->device, mark);
    for (int64_t w = 0; w < witnesses->count; w++) {
        taken += nf_min(witnesses->all[w].taken, NF_BASE_K);
        most = nf_max(most, witnesses->all[w].taken);
    }
    double places = (double)(NF_BASE_K * witnesses->count);
    double expected = places * (double)recent / (double)nodes_measured(index);
    if (index->hubs || exceeds_chance((double)taken - SPARE_SHARE * places, expected))
        index->hubs = nf_min(nf_min(ROOM_PER_PLACE * most, recent), NF_MAX_EFFORT);
    return NF_OK;
}

/* ---- The larger sample ---- */

nf_status nf_confirm_hubs(nf_call *call, nf_contents *index) {
    if (nf_is_product(index->metric)) return NF_OK; /* nf_find_nodes would go by another measure */
    int64_t k = NF_BASE_K + 1, mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    double taken = 0, expected = 0;
    NF_TRY(nf_place_index(call, index));
    for (int64_t s = 0; s < index->shard_count; s++) {
        const nf_shard *shard = &index->shards[s];
        int64_t count = nf_min(shard->reviewed, SAMPLED_NODES), recent = shard->nodes - shard->reviewed;
        if (!recent) continue;
        if (!count) return NF_OK;
        nf_source old, sample;
        nf_neighbor *found;
        NF_NEW(call->host, found, count * k);
        NF_TRY(nf_rows_of(call, index, shard, 0, shard->reviewed, &old));
        NF_TRY(nf_sample(call, &old, count, nf_random(index->seed, (uint64_t)shard->nodes), &sample));
        NF_TRY(nf_find_nodes(call, index, s, &sample, k, SAMPLE_EFFORT, found));
        for (int64_t i = 0; i < count * k; i++)
            taken += nf_neighbor_id(found[i]) >= shard->reviewed;
        expected += (double)(count * NF_BASE_K * recent) / (double)shard->nodes;
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
    }
    if (!exceeds_chance(taken, expected)) index->hubs = 0;
    return NF_OK;
}
