/* The tuner: recall against effort, for held-out rows, the user's queries and the bands. */
#include "index/tune.h"

enum { PROBE_EFFORT = 48 };

/* A query's recall varies less the larger k is, so fewer are needed. */
static const struct { int64_t k, queries; } LARGER[] = {{100, 160}, {NF_MAX_SEARCH_K, 24}};

/* Larger k are left to scans once they are more than one in this many nodes. */
enum { NODES_PER_NEIGHBOR = 8 };

/* ---- Judging ---- */

typedef struct score {
    double mean, assured;
} score;

/* A search makes these good whatever the batch, so they are left out. */
static bool is_redone(const nf_tuner *self, nf_diagnosis diagnosis) {
    return diagnosis & nf_grave_flags(self->index->metric);
}

/* What is assured is lower than the mean by a standard error, or by as much as leaves three of them within
 * the 0.01 that a search may fall short. */
static score judge(const nf_tuner *self, const nf_trial *trial, const int16_t *hits, int64_t k) {
    int64_t count = 0, sum = 0, squares = 0;
    for (int64_t i = 0; i < trial->count; i++) {
        if (is_redone(self, trial->diagnoses[i])) continue;
        count++;
        sum += hits[i];
        squares += (int64_t)hits[i] * hits[i];
    }
    double n = (double)nf_max(count, 1), mean = (double)sum / (double)k / n;
    /* One more miss is assumed, so that a small sample without any is not taken for certainty. */
    double variance = (double)(squares + 1) / (double)(k * k) / n - mean * mean;
    double error = sqrt(fmax(variance, 1e-12) / n);
    return (score){mean, fmax(mean - fmax(error, 3 * error - 0.01), 0)};
}

/* Marks the queries that lie in clumps. A beam search does not pay if most are redone. */
static nf_status probe(const nf_tuner *self, const nf_ground_truth *truth, int64_t typical, bool *pays) {
    nf_trial trial = {{NF_BASE_K, .effort = PROBE_EFFORT}, .count = truth->queries.rows.count};
    int64_t redone = 0;
    NF_TRY(nf_run_trial(self, truth, &trial));
    for (int64_t i = 0; i < trial.count; i++) {
        truth->diagnoses[i] |= trial.diagnoses[i] & NF_CLUMPED;
        redone += i < typical && is_redone(self, trial.diagnoses[i]);
    }
    *pays = 2 * redone <= typical;
    return NF_OK;
}

/* ---- The ladders of rows and of the user's queries ---- */

/* Raises the effort until little is missed, or a scan would be cheaper even for a few queries. The beam
 * searches at NF_BASE_K measure k = 1 too. */
static nf_status climb(const nf_tuner *self, const nf_ground_truth *truth, nf_ladder *ladder) {
    double ceiling = nf_cost_ceiling(self);
    int64_t k = truth->k;
    for (int64_t effort = k;;) {
        nf_trial trial = {{k, .effort = effort}, .count = truth->queries.rows.count};
        NF_TRY(nf_run_trial(self, truth, &trial));
        nf_setting rung = trial.setting, first = rung;
        score recall = judge(self, &trial, trial.hits, k);
        rung.recall = recall.assured;
        if (k == NF_BASE_K)
            rung.risk = nf_batch_risk(&self->index->tuning, &rung, trial.diagnoses, trial.count);
        nf_add_rung(ladder, rung);
        first.k = 1;
        first.recall = judge(self, &trial, trial.first_hits, 1).assured;
        if (k == NF_BASE_K) nf_add_rung(ladder, first);
        bool dear = rung.cost > ceiling && effort >= nf_max(k, 128);
        if (1 - recall.mean <= NF_LEAST_MISSED || dear || effort == NF_MAX_EFFORT) return NF_OK;
        effort =
            nf_min(recall.mean < 0.8 || recall.mean > 0.993 || effort >= NF_MAX_SEARCH_K ? 2 * effort
                                                                                         : effort * 3 / 2,
                   NF_MAX_EFFORT);
    }
}

/* Where a beam search cannot find a few neighbours, more are left to scans. */
static nf_status measure_ladder(const nf_tuner *self, const nf_ground_truth *truth, int number) {
    nf_tuning *tuning = &self->index->tuning;
    tuning->ladders[number].queries = truth->queries.rows.count;
    NF_TRY(climb(self, truth, &tuning->ladders[number]));
    for (int64_t tier = 0, k = NF_BASE_K; tier < 2 && nf_setting_for_recall(tuning, number, k, 0.5).effort;
         tier++) {
        nf_source queries =
            nf_source_slice(&truth->queries, 0, nf_min(truth->queries.rows.count, LARGER[tier].queries));
        nf_ground_truth larger;
        k = LARGER[tier].k;
        if (NODES_PER_NEIGHBOR * k > self->nodes) break;
        NF_TRY(nf_find_ground_truth(self, &queries, k, NULL, &larger));
        NF_TRY(climb(self, &larger, &tuning->ladders[number]));
    }
    return NF_OK;
}

/* `rows` names the queries of `truth`. */
static void choose_witnesses(const nf_ground_truth *truth, int64_t shard, const int32_t *rows,
                             nf_witnesses *chosen) {
    *chosen = (nf_witnesses){shard, .count = nf_min(truth->queries.rows.count, NF_WITNESSES)};
    for (int64_t i = 0; i < chosen->count; i++) {
        const float *list = truth->distances + i * NF_BASE_K;
        chosen->all[i] = (nf_witness){rows[i], {{list[0], 0}, {list[NF_BASE_K - 1], 0}}};
    }
}

static nf_status measure_given(const nf_tuner *self) {
    nf_ladder *ladder = &self->index->tuning.ladders[NF_USER_LADDER];
    int64_t count = self->given.rows.count;
    nf_ground_truth truth;
    uint64_t *order;
    bool pays;
    NF_TRY(nf_find_ground_truth(self, &self->given, NF_BASE_K, NULL, &truth));
    NF_TRY(probe(self, &truth, count, &pays));
    NF_TRY(nf_order_by_difficulty(self, &truth, 0, &count, &order));
    if (!count || !pays) return NF_OK;
    choose_witnesses(&truth, NF_NO_SHARD, self->given_rows, &self->index->tuning.witnesses[NF_USER_LADDER]);
    ladder->from = (uint32_t)(order[count / 200] >> 32);
    ladder->to = (uint32_t)(order[count - 1 - count / 500] >> 32);
    return measure_ladder(self, &truth, NF_USER_LADDER);
}

/* ---- Tuning ---- */

/* A tight cluster among the rows takes more effort than they do, and shows in lists far flatter than theirs:
 * here a fifth as steep as the median, unless over 6% of theirs are. */
static nf_status measure_flatness(const nf_tuner *self, const nf_ground_truth *rows) {
    nf_device *host = self->call->host;
    nf_contents *index = self->index;
    int64_t count = rows->queries.rows.count;
    uint64_t *gaps, *radii;
    NF_NEW(host, gaps, count);
    NF_NEW(host, radii, count);
    for (int64_t i = 0; i < count; i++) {
        const float *list = rows->distances + i * NF_BASE_K;
        float last = nf_scaled_length(index->metric, index->quantiser.scale, list[NF_BASE_K - 1]),
              gap = last - nf_scaled_length(index->metric, index->quantiser.scale, list[NF_BASE_K / 2 - 1]);
        /* Under dot, the difficulty is that last distance for a query of unit length. */
        if (nf_is_product(index->metric))
            gap = last != 0 ? gap * fabsf(nf_key_float(nf_difficulty_of(rows->diagnoses[i])) / last) : 0;
        gaps[i] = nf_float_key(isfinite(gap) ? gap : 0);
        radii[i] = nf_float_key(isfinite(last) && !nf_is_product(index->metric) ? last : 0);
    }
    NF_DO(host, sort, radii, count, 0, 32);
    index->tuning.usual.radius = nf_key_float((uint32_t)radii[count / 2]);
    NF_DO(host, sort, gaps, count, 0, 32);
    index->tuning.usual.flat_gap =
        fminf(0.2f * nf_key_float((uint32_t)gaps[count / 2]), nf_key_float((uint32_t)gaps[count * 6 / 100]));
    return NF_OK;
}

/* The truth of the held-out rows, which also tells in how many cells their neighbours lie, and then that of
 * the hard queries. */
static nf_status find_truths(const nf_tuner *self, nf_ground_truth *all) {
    nf_device *host = self->call->host;
    int64_t count = self->queries.rows.count;
    nf_tally tally = {.nodes = {0}};
    *all = (nf_ground_truth){self->queries, .k = NF_BASE_K};
    NF_NEW(host, all->distances, count * NF_BASE_K);
    NF_NEW(host, all->diagnoses, count);
    for (int64_t first = 0, end = self->held_out_count; first < count; first = end, end = count) {
        nf_source queries = nf_source_slice(&self->queries, first, end - first);
        nf_ground_truth part;
        NF_TRY(nf_find_ground_truth(self, &queries, NF_BASE_K, first ? NULL : &tally, &part));
        NF_COPY(host, all->distances + first * NF_BASE_K, part.distances, (end - first) * NF_BASE_K);
        NF_COPY(host, all->diagnoses + first, part.diagnoses, end - first);
    }
    nf_shares_beyond(&tally, self->index->tuning.beyond_cells);
    return NF_OK;
}

/* The bands come first, since the other ladders' risks are read from them. */
static nf_status measure(const nf_tuner *self) {
    nf_ground_truth all, rows;
    bool pays;
    NF_TRY(nf_measure_records(self));
    NF_TRY(find_truths(self, &all));
    rows = all;
    rows.queries.rows.count = self->held_out_count;
    choose_witnesses(&rows, self->shard - self->index->shards, self->held_out,
                     &self->index->tuning.witnesses[NF_ROW_LADDER]);
    if (!self->index->bits) NF_TRY(nf_choose_bits(self, &rows));
    float squares = self->index->tuning.usual.squares; /* by which the difficulties were found */
    NF_TRY(nf_measure_records(self));
    self->index->tuning.usual.squares = squares;
    NF_TRY(nf_sign_edges(self->call, self->index));
    NF_TRY(measure_flatness(self, &rows));
    NF_TRY(probe(self, &all, self->held_out_count, &pays));
    if (!pays) return NF_OK;
    NF_TRY(nf_measure_bands(self, &all, NODES_PER_NEIGHBOR * LARGER[0].k > self->nodes ? 0 : LARGER[0].k));
    if (self->given.rows.count) NF_TRY(measure_given(self));
    return measure_ladder(self, &rows, NF_ROW_LADDER);
}

nf_status nf_tune(nf_call *call, nf_contents *index) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_tuner self = {.call = call, .index = index};
    if (index->shards[0].records && index->tuning.ladders[NF_ROW_LADDER].count)
        self.kept_bits = index->quantiser.book.bits;
    index->untuned = 0;
    memset(&index->tuning, 0, sizeof index->tuning);
    for (int ladder = 0; ladder < NF_LADDERS; ladder++)
        index->tuning.ladders[ladder].from = UINT32_MAX; /* so that it speaks for nothing */
    for (int64_t s = 0; s < index->shard_count; s++) {
        index->shards[s].records = index->shards[s].signs = NULL;
        index->shards[s].tuned = index->shards[s].nodes;
    }

    NF_TRY(nf_stage(call, "tuning"));
    NF_TRY(nf_place_index(call, index));
    nf_size_hold_out(&self);
    NF_TRY(nf_fit_quantiser(call, index));
    NF_TRY(nf_encode_index(call, index,
                           index->bits           ? index->bits
                           : self.kept_bits      ? self.kept_bits
                           : self.held_out_count ? nf_likely_bits(index->width)
                                                 : 8));
    NF_TRY(nf_link_ring(call, index));
    if (self.held_out_count) {
        NF_TRY(nf_begin_hold_out(&self));
        NF_TRY(measure(&self));
        NF_TRY(nf_end_hold_out(&self));
    }
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return nf_sign_edges(call, index);
}
