/* Noticing hubs among new nodes. A hub is among the nearest of far more queries than its own neighbours are:
 * a zero row among unit rows, or a long row under dot. Searches find it only if very many nodes lead to it,
 * and insertion gives it a few. Hubs show when new nodes take more of the witnesses' nearest places than
 * their number explains. Every search then enters at all of those nodes, with a beam that has room for them,
 * until the next review, which is brought forward. If searches then miss new nodes without that help, the
 * index is linked afresh. */
#include "index/change.h"

#include "index/search.h"

/* The share of the places that hubs may take unnoticed, beside so many deviations of chance. */
static const double SPARE_SHARE = 0.005, DEVIATIONS = 2.5;

/* A beam reaches farther than a witness, and so meets more hubs than any of those does. */
enum { ROOM_PER_PLACE = 2 };

enum { SAMPLED_QUERIES = 512 };

static bool exceeds_share(int64_t count, int64_t places, double share) {
    double expected = share * (double)places;
    return (double)count > expected + ceil(SPARE_SHARE * (double)places) + DEVIATIONS * sqrt(expected);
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
        for (int64_t w = 0; w < each; w++)
            for (int r = 0; r < 2; r++) {
                nf_reach *own = &self->witnesses->all[w].reaches[r];
                own->taken += distances[i * each + w] < own->distance && own->taken < NF_MAX_EFFORT;
            }
    if (call->device != call->host) nf_release(call->host, mark);
    return NF_OK;
}

/* The rows that the witnesses were drawn from. */
static nf_status open_population(nf_call *call, const nf_contents *index, const nf_witnesses *witnesses,
                                 nf_source *rows) {
    *rows = (nf_source){"tune_queries", index->tune_rows, call->host};
    if (witnesses->shard == NF_NO_SHARD) return NF_OK;
    const nf_shard *home = &index->shards[witnesses->shard];
    return nf_rows_of(call, index, home, 0, home->nodes, rows);
}

/* Some nodes of each shard. */
typedef struct stretches {
    int64_t first[NF_MAX_SHARDS], count[NF_MAX_SHARDS];
} stretches;

static nf_status count_places(nf_call *call, const nf_contents *index, const stretches *nodes,
                              nf_witnesses *witnesses) {
    counting job = {call, .witnesses = witnesses};
    int64_t mark = nf_mark(call->device);
    nf_source all, rows;
    int32_t *picks;
    NF_NEW(call->host, picks, witnesses->count);
    for (int64_t w = 0; w < witnesses->count; w++)
        picks[w] = witnesses->all[w].row;
    NF_TRY(open_population(call, index, witnesses, &all));
    NF_TRY(nf_pick_held(call, &all, call->host, picks, witnesses->count, &rows));
    NF_TRY(nf_fetch(call, &rows));
    NF_TRY(nf_measure(call, &rows.rows, &(nf_scaling){.metric = index->metric}, &job.points));
    for (int64_t s = 0; s < index->shard_count; s++) {
        if (!nodes->count[s]) continue;
        NF_TRY(nf_rows_of(call, index, &index->shards[s], nodes->first[s], nodes->count[s], &rows));
        NF_TRY(nf_stream(call, &rows, (int64_t)(sizeof(double) + NF_WITNESSES * sizeof(float)), count_chunk,
                         &job));
    }
    nf_release(call->device, mark);
    return NF_OK;
}

/* Of how many nodes a reach holds k: those at the tuning, less the held out. */
static int64_t nodes_measured(const nf_contents *index) {
    int64_t nodes = -index->tuning.ladders[NF_ROW_LADDER].queries;
    for (int64_t s = 0; s < index->shard_count; s++)
        nodes += index->shards[s].tuned - index->shards[s].tombstones;
    return nf_max(nodes, 1);
}

static void judge_places(nf_contents *index, const nf_witnesses *witnesses, int64_t recent) {
    double share = (double)recent / (double)nodes_measured(index);
    int64_t first_places = 0, places = 0, most = 0, count = witnesses->count;
    for (const nf_witness *own = witnesses->all; own < witnesses->all + count; own++) {
        first_places += own->reaches[0].taken > 0;
        places += nf_min(own->reaches[1].taken, NF_BASE_K);
        most = nf_max(most, own->reaches[1].taken);
    }
    if (index->hubs || exceeds_share(first_places, count, share) ||
        exceeds_share(places, NF_BASE_K * count, share))
        index->hubs = nf_max(index->hubs, nf_min(nf_min(ROOM_PER_PLACE * most, recent), NF_MAX_EFFORT));
}

/* With these nodes, the witnesses will have counted `recent` in all. */
static nf_status ask_witnesses(nf_call *call, nf_contents *index, const stretches *nodes, int64_t recent) {
    for (int ladder = 0; ladder < NF_WITNESSED_LADDERS; ladder++) {
        nf_witnesses *witnesses = &index->tuning.witnesses[ladder];
        if (!witnesses->count) continue;
        NF_TRY(count_places(call, index, nodes, witnesses));
        judge_places(index, witnesses, recent);
    }
    return NF_OK;
}

nf_status nf_look_for_hubs(const nf_change *self) {
    nf_contents *index = self->draft;
    int64_t fresh = 0, recent = 0;
    stretches nodes = {.first = {0}};
    for (int64_t s = 0; s < index->shard_count; s++) {
        nodes.first[s] = index->shards[s].nodes;
        fresh += nodes.count[s] = self->fresh[s];
        recent += index->shards[s].nodes + self->fresh[s] - index->shards[s].reviewed;
    }
    return fresh && !self->relinks ? ask_witnesses(self->call, index, &nodes, recent) : NF_OK;
}

static void clear_counts(nf_contents *index) {
    for (int ladder = 0; ladder < NF_WITNESSED_LADDERS; ladder++)
        for (int64_t w = 0; w < NF_WITNESSES; w++)
            for (int r = 0; r < 2; r++)
                index->tuning.witnesses[ladder].all[w].reaches[r].taken = 0;
}

/* Hubs that are too few to show between two reviews add up. */
static nf_status recount_since_tuning(nf_call *call, nf_contents *index) {
    int64_t untuned = 0;
    stretches nodes = {.first = {0}};
    for (int64_t s = 0; s < index->shard_count; s++) {
        nodes.first[s] = index->shards[s].tuned;
        untuned += nodes.count[s] = index->shards[s].nodes - index->shards[s].tuned;
    }
    clear_counts(index);
    return ask_witnesses(call, index, &nodes, untuned);
}

/* ---- Whether searches miss them ---- */

/* Some queries of a ladder. A row of the index finds itself, which takes a further place. */
typedef struct sample {
    int ladder;
    nf_source queries;
    int64_t itself;
} sample;

/* The nodes added since the tuning that are among the first k of a true list, but not in the one found. */
static int64_t count_misses(const nf_shard *shard, const nf_neighbor *found, const nf_neighbor *truth,
                            int64_t k) {
    int64_t misses = 0;
    for (int64_t n = 0; n < k && nf_neighbor_distance(truth[n]) < nf_neighbor_distance(found[k - 1]); n++) {
        bool listed = false;
        for (int64_t j = 0; j < k; j++)
            listed |= nf_neighbor_id(found[j]) == nf_neighbor_id(truth[n]);
        misses += !listed && nf_neighbor_id(truth[n]) >= shard->tuned;
    }
    return misses;
}

/* It goes by nodes, since copies of a query would fill a list of ids. */
static nf_status try_shard(nf_call *call, const nf_contents *index, const sample *own, int64_t shard,
                           bool *missed) {
    static const nf_setting TRIED[] = {
        {1, .recall = 0.95}, {1, .recall = 0.99}, {NF_BASE_K, .recall = 0.95}, {NF_BASE_K, .recall = 0.99}};
    int64_t count = own->queries.rows.count, longest = NF_BASE_K + own->itself;
    nf_request request = {index, own->queries, .setting.k = longest};
    nf_neighbor *truth, *found;
    NF_NEW(call->host, truth, count * longest);
    NF_NEW(call->host, found, count * longest);
    NF_TRY(nf_list_nodes(call, request, shard, truth));
    for (const nf_setting *way = TRIED; way < TRIED + sizeof TRIED / sizeof *TRIED && !*missed; way++) {
        int64_t effort = nf_setting_for_recall(&index->tuning, own->ladder, way->k, way->recall).effort;
        int64_t k = way->k + own->itself, misses = 0;
        if (!effort) continue;
        request.setting = (nf_setting){k, .effort = nf_max(effort, k)};
        NF_TRY(nf_list_nodes(call, request, shard, found));
        for (int64_t i = 0; i < count; i++)
            misses += count_misses(&index->shards[shard], found + i * k, truth + i * longest, k);
        *missed = exceeds_share(misses, count * way->k,
                                NF_INSERTED_MISSES * nf_untuned_share(index) * (1 - way->recall));
    }
    return NF_OK;
}

static nf_status try_ladder(nf_call *call, const nf_contents *index, int ladder, bool *missed) {
    sample own = {ladder, .itself = ladder == NF_ROW_LADDER};
    nf_source all;
    NF_TRY(open_population(call, index, &index->tuning.witnesses[ladder], &all));
    NF_TRY(nf_sample(call, &all, nf_min(all.rows.count, SAMPLED_QUERIES),
                     nf_random(index->seed, (uint64_t)index->untuned), &own.queries));
    for (int64_t s = 0; s < index->shard_count && !*missed; s++)
        if (index->shards[s].nodes > index->shards[s].tuned) NF_TRY(try_shard(call, index, &own, s, missed));
    return NF_OK;
}

static nf_status confirm_hubs(nf_call *call, nf_contents *index) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    bool missed = false;
    nf_contents *unaided; /* its searches enter at no new node */
    NF_NEW(call->host, unaided, 1);
    *unaided = *index;
    for (int64_t s = 0; s < index->shard_count; s++)
        unaided->shards[s].reviewed = index->shards[s].nodes;
    for (int ladder = 0; ladder < NF_WITNESSED_LADDERS && !missed; ladder++)
        if (index->tuning.witnesses[ladder].count) NF_TRY(try_ladder(call, unaided, ladder, &missed));
    if (!missed) index->hubs = 0;
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

nf_status nf_review_hubs(nf_call *call, nf_contents *index) {
    NF_TRY(nf_place_index(call, index));
    if (!index->hubs) NF_TRY(recount_since_tuning(call, index));
    clear_counts(index);
    return index->hubs ? confirm_hubs(call, index) : NF_OK;
}
