/* Choosing the bits of the codes. Fewer make a node cheaper to score, but then more must be scored and
 * reranked for the same recall. */
#include "index/tune.h"

enum { LEAST_EFFORT = 12, MOST_EFFORT = 512 };

static const double AIM = 0.97;

/* Costs are measured to about a twentieth, so other bits must cost at most this share. */
static const double CLEAR_GAIN = 0.93;

/* Where more than this many nodes are reranked for each neighbour, only more bits can pay, and otherwise only
 * fewer. */
static const double BALANCED_RERANKING = 1.6;

/* A trial codes every node again, so bits that were chosen before stand until reranking shows them to be too
 * few. */
static const double KEPT_RERANKING = 3;

int64_t nf_likely_bits(int64_t width) {
    return width <= 64 ? 8 : width <= 192 ? 4 : 2;
}

/* Between two efforts, the share that is missed is taken to fall as a power of the cost. An aim that is out
 * of reach costs more the farther it is. */
static nf_status measure_cost(const nf_tuner *self, const nf_ground_truth *truth, double *cost,
                              double *reranked) {
    double missed_before = 0, cost_before = 0;
    for (int64_t effort = LEAST_EFFORT;; effort = effort * 3 / 2) {
        nf_trial trial = {{NF_BASE_K, .effort = effort}, .count = truth->queries.rows.count};
        int64_t hits = 0;
        NF_TRY(nf_run_trial(self, truth, &trial));
        for (int64_t i = 0; i < trial.count; i++)
            hits += trial.hits[i];
        double missed = 1 - (double)hits / (double)(NF_BASE_K * trial.count + 1);
        *cost = trial.setting.cost;
        *reranked = trial.reranked / (double)(NF_BASE_K * self->index->shard_count);
        if (missed <= 1 - AIM) {
            if (cost_before > 0)
                *cost = cost_before * pow(*cost / cost_before,
                                          log(missed_before / (1 - AIM)) / log(missed_before / missed));
            return NF_OK;
        }
        if (effort > MOST_EFFORT || *cost > nf_cost_ceiling(self)) {
            *cost *= missed / (1 - AIM);
            return NF_OK;
        }
        missed_before = missed;
        cost_before = *cost;
    }
}

static nf_status drop_records(const nf_tuner *self, nf_shard *shards) {
    for (int64_t s = 0; s < self->index->shard_count; s++)
        NF_TRY(nf_drop_array(self->call, &shards[s].records));
    return NF_OK;
}

/* Keeps the new codes if they clearly cost less than the least so far. The old ones are kept meanwhile only
 * where there is room, so that the choice needs no more memory than its dearest candidate. */
static nf_status try_bits(const nf_tuner *self, const nf_ground_truth *truth, int64_t bits, double *least) {
    nf_contents *index = self->index;
    int64_t old_bits = index->quantiser.book.bits;
    bool has_room =
        4 * self->nodes * nf_record_bytes(&index->quantiser.book) <= nf_spare(self->call->device) / 2;
    nf_shard before[NF_MAX_SHARDS];
    double cost, unused;
    memcpy(before, index->shards, sizeof before);
    if (!has_room) NF_TRY(drop_records(self, index->shards));
    NF_TRY(nf_encode_index(self->call, index, bits));
    NF_TRY(measure_cost(self, truth, &cost, &unused));
    if (cost < CLEAR_GAIN * *least) {
        *least = cost;
        return has_room ? drop_records(self, before) : NF_OK;
    }
    NF_TRY(drop_records(self, index->shards));
    if (!has_room) return nf_encode_index(self->call, index, old_bits);
    memcpy(index->shards, before, sizeof before);
    index->quantiser.book.bits = old_bits;
    return NF_OK;
}

/* It goes on one way for as long as that pays. */
nf_status nf_choose_bits(const nf_tuner *self, const nf_ground_truth *truth) {
    const nf_codebook *book = &self->index->quantiser.book;
    nf_ground_truth some = *truth;
    double least, reranked;
    some.queries.rows.count = nf_min(some.queries.rows.count, 2 * NF_TUNING_QUERIES);
    NF_TRY(measure_cost(self, &some, &least, &reranked));
    if (self->kept_bits && reranked <= KEPT_RERANKING) return NF_OK;
    bool more = reranked > BALANCED_RERANKING;
    for (int64_t tried = book->bits; tried == book->bits && tried != (more ? 8 : 1);) {
        tried = more ? 2 * tried : tried / 2;
        NF_TRY(try_bits(self, &some, tried, &least));
    }
    return NF_OK;
}
