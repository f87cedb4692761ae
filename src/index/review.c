/* The review that follows every so many changes. Its cost grows with the index, and so does the interval. */
#include "index/change.h"

#include "index/search.h"
#include "ops/steps/basic.h"

/* A review comes after changes to one node in this many. Fewer than LEAST_CHANGES fit in any long beam, and
 * count only in a small index. */
enum { NODES_PER_CHANGE = 50, LEAST_CHANGES = 200, NODES_PER_CHANGE_IF_SMALL = 5 };

/* With hubs it comes sooner, since every search then scores every new node. */
enum { NODES_PER_CHANGE_WITH_HUBS = 200, MOST_CHANGES_WITH_HUBS = 4096 };

/* Whatever the new rows are like, the index is tuned again after changes to one node in this many. Under
 * dot, most answers are a few long rows, and those that were inserted are missed far more often. */
enum { NODES_PER_UNTUNED = 8, NODES_PER_UNTUNED_UNDER_DOT = 20 };

enum { SAMPLED_NODES = 256, LEAST_SAMPLED = 16, SAMPLE_EFFORT = 32 };

/* New rows are unlike the old if this much more of them raise flags, or lie outside the old ones' middle four
 * fifths by difficulty. */
static const double UNLIKE_SHARE = 0.25;

bool nf_review_is_due(const nf_contents *index) {
    int64_t nodes = nf_index_nodes(index), least = nodes / NODES_PER_CHANGE;
    if (index->hubs) least = nf_min(nodes / NODES_PER_CHANGE_WITH_HUBS, MOST_CHANGES_WITH_HUBS);
    return index->unreviewed > 0 &&
           index->unreviewed >= nf_clamp(LEAST_CHANGES, least, nodes / NODES_PER_CHANGE_IF_SMALL);
}

/* Searches for a sample of a shard's nodes from `first` up to `end`, and gives their diagnoses in order. */
static nf_status diagnose_nodes(nf_call *call, const nf_contents *index, const nf_shard *shard, int64_t first,
                                int64_t end, int64_t count, uint64_t **diagnoses) {
    nf_request whole = {.index = index};
    nf_subrequest sample;
    int32_t *picks;
    NF_NEW(call->host, picks, count);
    NF_NEW(call->host, *diagnoses, count);
    NF_EACH(call->host, draw_distinct, count, picks, count, end - first, index->seed);
    NF_TRY(nf_rows_of(call, index, shard, first, end - first, &whole.queries));
    NF_TRY(nf_open_subrequest(call, &whole, picks, count, (nf_setting){NF_BASE_K, .effort = SAMPLE_EFFORT},
                              &sample));
    NF_TRY(nf_answer(call, &sample.request, 1));
    for (int64_t i = 0; i < count; i++)
        (*diagnoses)[i] = sample.request.diagnoses[i];
    return call->host->table->sort(call->host, *diagnoses, count, 0, 32);
}

static double flagged_share(const uint64_t *diagnoses, int64_t count) {
    int64_t flagged = 0;
    for (int64_t i = 0; i < count; i++)
        flagged += (diagnoses[i] & (NF_FLAT | NF_CLUMPED | NF_FAR | NF_SLOWEST | NF_SLOW)) != 0;
    return (double)flagged / (double)count;
}

/* Each of these queries finds itself, so the new are compared with the old, and not with the tuner's. */
static nf_status compare_new_nodes(nf_call *call, const nf_contents *index, const nf_shard *shard,
                                   int64_t reviewed, bool *unlike) {
    int64_t count = nf_min(shard->nodes - reviewed, SAMPLED_NODES), outside = 0;
    uint64_t *old, *fresh;
    if (count < LEAST_SAMPLED || reviewed < SAMPLED_NODES) return NF_OK;
    NF_TRY(diagnose_nodes(call, index, shard, 0, reviewed, SAMPLED_NODES, &old));
    NF_TRY(diagnose_nodes(call, index, shard, reviewed, shard->nodes, count, &fresh));
    for (int64_t i = 0; i < count; i++)
        outside += fresh[i] < old[SAMPLED_NODES / 10] || fresh[i] > old[SAMPLED_NODES * 9 / 10];
    *unlike = (double)outside / (double)count > 0.2 + UNLIKE_SHARE ||
              flagged_share(fresh, count) > flagged_share(old, SAMPLED_NODES) + UNLIKE_SHARE;
    return NF_OK;
}

nf_status nf_review(nf_call *call, nf_contents *index) {
    nf_shard *most = index->shards;
    for (nf_shard *shard = most; shard < index->shards + index->shard_count; shard++)
        if (shard->nodes - shard->reviewed > most->nodes - most->reviewed) most = shard;
    int64_t reviewed = most->reviewed;
    NF_TRY(nf_stage(call, "linking"));
    NF_TRY(nf_place_index(call, index));
    for (nf_shard *shard = index->shards; shard < index->shards + index->shard_count; shard++) {
        if (shard->nodes == shard->reviewed) continue;
        NF_TRY(nf_renew_ghosts(call, index, shard));
        NF_TRY(nf_copy_ghost_records(call, index, shard));
    }
    index->unreviewed = 0;
    bool due =
        index->untuned * (nf_is_product(index->metric) ? NODES_PER_UNTUNED_UNDER_DOT : NODES_PER_UNTUNED) >=
        nf_index_nodes(index);
    if (!due) NF_TRY(compare_new_nodes(call, index, most, reviewed, &due));
    return due ? nf_tune(call, index) : NF_OK;
}
