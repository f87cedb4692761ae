/* The bands: the effort that a query needs, by its difficulty, if it is of the hardest kind that has it. */
#include "index/tune.h"
#include "ops/steps/basic.h"

enum { BANDS = NF_LADDERS - NF_DENSE_BAND };

/* Where each band begins and ends among the held-out rows or the hard queries, by rising difficulty or slope.
 * The easiest hard queries are like the rows. The next bands are narrow, since many rows fall in them. */
static const double QUANTILES[BANDS][2] = {{0, 0.03},  {0.03, 0.08}, {0, 0.06},   {0.06, 0.22}, {0.04, 0.1},
                                           {0.1, 0.2}, {0.2, 0.4},   {0.4, 0.62}, {0.62, 0.85}, {0.85, 1}};

/* A query's recall varies less the larger k is, so fewer are needed. */
enum { LEAST_MEMBERS = 16, MEMBERS_AT_LARGER_K = 32 };

/* From NF_LONG_EFFORT on the rungs are further apart, since they are most of the tuner's time. */
enum { MOST_EFFORT = 2048 };

/* A band that hardly any rows fall in ends sooner, and leaves the highest recalls to scans. */
static const double RARE_SHARE = 0.02, RARE_MISSED = 0.009;

/* A band is too small a sample to tell any higher recall from this. */
static const double MOST_RECALL = 0.998;

/* The queries that are still measured. One that found all its neighbours counts as doing so at any more
 * effort. */
typedef struct members {
    int32_t *queries;
    uint8_t *bands;
    int64_t count, sizes[BANDS];
} members;

nf_status nf_order_by_difficulty(const nf_tuner *self, const nf_ground_truth *truth, int64_t first,
                                 int64_t *count, uint64_t **order) {
    nf_device *host = self->call->host;
    int64_t end = first + *count;
    NF_NEW(host, *order, *count);
    *count = 0;
    for (int64_t i = first; i < end; i++)
        if (!(truth->diagnoses[i] & NF_CLUMPED))
            (*order)[(*count)++] = nf_pair(nf_difficulty_of(truth->diagnoses[i]), (uint32_t)i);
    return host->table->sort(host, *order, *count, 32, 64);
}

/* The same for the held-out rows, by slope. */
static nf_status order_by_slope(const nf_tuner *self, const nf_ground_truth *truth, uint64_t **order) {
    nf_device *host = self->call->host;
    int64_t count = 0;
    NF_NEW(host, *order, self->held_out_count);
    for (int64_t i = 0; i < self->held_out_count; i++) {
        const float *list = truth->distances + i * NF_BASE_K;
        float slope = nf_slope_of(
            nf_scaled_length(self->index->metric, self->index->quantiser.scale, list[NF_BASE_K / 2 - 1]),
            nf_scaled_length(self->index->metric, self->index->quantiser.scale, list[NF_BASE_K - 1]));
        if (!(truth->diagnoses[i] & NF_CLUMPED))
            (*order)[count++] = nf_pair(nf_float_key(slope), (uint32_t)i);
    }
    return host->table->sort(host, *order, count, 32, 64);
}

static nf_status new_members(nf_device *host, int64_t most, members *self) {
    *self = (members){0};
    NF_NEW(host, self->queries, most);
    NF_NEW(host, self->bands, most);
    return NF_OK;
}

static void add_member(members *self, int band, int32_t query) {
    self->queries[self->count] = query;
    self->bands[self->count++] = (uint8_t)band;
    self->sizes[band]++;
}

/* Sets the bands' ranges. Gives all their members, and an even sample of them. */
static nf_status cut_bands(const nf_tuner *self, const nf_ground_truth *truth, members *all,
                           members *sample) {
    nf_tuning *tuning = &self->index->tuning;
    uint64_t *rows, *slopes, *hard;
    int64_t row_count = self->held_out_count, hard_count = NF_HARD_QUERIES;
    NF_TRY(nf_order_by_difficulty(self, truth, 0, &row_count, &rows));
    NF_TRY(nf_order_by_difficulty(self, truth, self->held_out_count, &hard_count, &hard));
    NF_TRY(order_by_slope(self, truth, &slopes));
    NF_TRY(new_members(self->call->host, truth->queries.rows.count, all));
    NF_TRY(new_members(self->call->host, truth->queries.rows.count, sample));
    for (int64_t i = 0; i < truth->queries.rows.count; i++)
        tuning->hardest = (uint32_t)nf_max(tuning->hardest, nf_difficulty_of(truth->diagnoses[i]));
    for (int band = 0; band < BANDS; band++) {
        int number = NF_DENSE_BAND + band;
        nf_ladder *ladder = &tuning->ladders[number];
        bool dense = number < NF_SLOW_BAND, slow = !dense && number < NF_HARD_BAND;
        const uint64_t *order = dense ? rows : slow ? slopes : hard;
        double count = (double)(dense || slow ? row_count : hard_count);
        int64_t first = (int64_t)(QUANTILES[band][0] * count),
                size = (int64_t)(QUANTILES[band][1] * count) - first;
        if (size < LEAST_MEMBERS) continue;
        ladder->queries = size;
        uint32_t last = (uint32_t)(order[first + size - 1] >> 32);
        ladder->from = first && !slow ? (uint32_t)(order[first] >> 32) : 0;
        ladder->to = dense ? last : UINT32_MAX;
        if (slow) tuning->usual.slopes[number - NF_SLOW_BAND] = nf_key_float(last);
        int64_t rows_within = slow ? size : 0;
        for (int64_t i = 0; !slow && i < self->held_out_count; i++)
            rows_within += nf_speaks_for(tuning, number, truth->diagnoses[i]);
        ladder->share = (double)rows_within / (double)self->held_out_count;
        for (int64_t i = 0; i < size; i++)
            add_member(all, band, (int32_t)(uint32_t)order[first + i]);
        for (int64_t i = 0, taken = nf_min(size, MEMBERS_AT_LARGER_K); i < taken; i++)
            add_member(sample, band, (int32_t)(uint32_t)order[first + (2 * i + 1) * size / (2 * taken)]);
    }
    return NF_OK;
}

/* Adds a rung to each band that has members left, and drops those that need no more. A query that a search
 * would take to a wide beam or a scan in any case is no evidence, and leaves its band. */
static void record(const nf_tuner *self, const nf_trial *trial, members *left) {
    int64_t k = trial->setting.k, missed[BANDS] = {0}, first_missed[BANDS] = {0}, kept = 0;
    bool tried[BANDS] = {false}, finished[BANDS] = {false};
    for (int64_t i = 0; i < left->count; i++) {
        int band = left->bands[i];
        tried[band] = true;
        if (trial->diagnoses[i] & (NF_CLUMPED | NF_FAR)) {
            left->sizes[band]--;
            trial->hits[i] = (int16_t)k;
            continue;
        }
        missed[band] += k - trial->hits[i];
        first_missed[band] += k == NF_BASE_K && !trial->first_hits[i];
    }
    for (int band = 0; band < BANDS; band++) {
        if (!tried[band]) continue;
        /* The rung serves every smaller k too. */
        double share = fmax((double)missed[band] / (double)k, (double)first_missed[band]) /
                       (double)nf_max(left->sizes[band], 1);
        nf_setting rung = trial->setting;
        rung.recall = fmin(1 - share, MOST_RECALL);
        nf_ladder *ladder = &self->index->tuning.ladders[NF_DENSE_BAND + band];
        nf_add_rung(ladder, rung);
        finished[band] = share <= (ladder->share < RARE_SHARE ? RARE_MISSED : NF_LEAST_MISSED);
    }
    for (int64_t i = 0; i < left->count; i++) {
        if (finished[left->bands[i]] || trial->hits[i] == k) continue;
        left->queries[kept] = left->queries[i];
        left->bands[kept++] = left->bands[i];
    }
    left->count = kept;
}

static nf_status climb(const nf_tuner *self, const nf_ground_truth *truth, members *left) {
    double ceiling = nf_cost_ceiling(self);
    int64_t k = truth->k;
    for (int64_t effort = k; left->count && effort <= MOST_EFFORT;
         effort = effort < NF_LONG_EFFORT ? effort * 3 / 2 : 2 * effort) {
        nf_trial trial = {{k, .effort = effort}, left->queries, .count = left->count};
        NF_TRY(nf_run_trial(self, truth, &trial));
        record(self, &trial, left);
        if (trial.setting.cost > ceiling) break;
    }
    return NF_OK;
}

nf_status nf_measure_bands(const nf_tuner *self, const nf_ground_truth *truth, int64_t larger_k) {
    nf_call *call = self->call;
    members all, sample;
    NF_TRY(cut_bands(self, truth, &all, &sample));
    NF_TRY(climb(self, truth, &all));
    if (!larger_k) return NF_OK;

    nf_source picked;
    nf_ground_truth larger;
    int32_t *numbers;
    NF_TRY(nf_pick_held(call, &truth->queries, call->host, sample.queries, sample.count, &picked));
    NF_TRY(nf_find_ground_truth(self, &picked, larger_k, NULL, &larger));
    NF_NEW(call->host, numbers, sample.count);
    NF_EACH(call->host, iota, sample.count, .values = numbers);
    sample.queries = numbers;
    return climb(self, &larger, &sample);
}
