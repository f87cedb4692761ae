/* Reading the tuner's ladders: the effort that a recall takes, and whether it holds for a batch. */
#include "index/search.h"

static double between(double low, double high, double share) {
    return low * pow(high / low, share);
}

/* Rounds up, though not for an error of the last bits. */
static int64_t count_between(int64_t low, int64_t high, double share) {
    return (int64_t)ceil(between((double)nf_max(low, 1), (double)nf_max(high, 1), share) - 1e-6);
}

static nf_setting blend(const nf_setting *low, const nf_setting *high, double share) {
    return (nf_setting){.effort = count_between(low->effort, high->effort, share),
                        .cost = between(low->cost, high->cost, share)};
}

/* One rung takes the misses from above the first to below the second only by a leap, which may lie
 * anywhere. For a band's few members it may come by luck, so they get a rung's worth more. */
static const double LEAP_FROM = 0.2, LEAP_TO = 0.02;

/* Between two rungs, the share that is missed falls as a power of the effort. But recall grows no faster than
 * the effort, which decides where it is the share of a tight cluster that the beam can hold. A band's
 * recall rises in steps, as the beam outgrows each cluster, so it is not interpolated. */
static nf_setting climb(const nf_ladder *ladder, bool is_band, int64_t k, double recall) {
    const nf_setting *below = NULL;
    for (const nf_setting *rung = ladder->rungs; rung < ladder->rungs + ladder->count; rung++) {
        if (rung->k != k) continue;
        if (rung->recall < recall) {
            below = rung;
            continue;
        }
        if (!below) return *rung;
        double missed = 1 - below->recall;
        bool leaps = missed > LEAP_FROM && 1 - rung->recall < LEAP_TO;
        if (leaps && is_band) return blend(below, rung, 2);
        if (leaps || is_band) return *rung;
        double by_power = log((1 - recall) / missed) / log((1 - rung->recall) / missed);
        double in_proportion =
            log(recall / below->recall) / log((double)rung->effort / (double)below->effort);
        return blend(below, rung, fmin(fmax(by_power, in_proportion), 1));
    }
    return (nf_setting){0};
}

/* The measured k on either side of `k`; 0 where there is none. */
static void bracket(const nf_ladder *ladder, int64_t k, int64_t *low, int64_t *high) {
    *low = *high = 0;
    for (int64_t i = 0; i < ladder->count; i++) {
        int64_t measured = ladder->rungs[i].k;
        if (measured <= k && measured > *low) *low = measured;
        if (measured >= k && (measured < *high || !*high)) *high = measured;
    }
}

static nf_setting fitted(nf_setting setting, int64_t k) {
    setting.k = k;
    setting.effort = nf_clamp(setting.effort, k, NF_MAX_EFFORT);
    return setting;
}

static const double SLOW_DILUTION = 3, SLOW_RECALL = 0.995;

/* The effort needed grows about like a + b k. A power of k through two points does not fall below that, and
 * nor does a multiple of k through one. */
nf_setting nf_setting_for_recall(const nf_tuning *tuning, int ladder, int64_t k, double recall) {
    const nf_ladder *rungs = &tuning->ladders[ladder];
    bool is_band = ladder >= NF_DENSE_BAND;
    nf_setting exact = {.k = k};
    /* Ten distances give a slope only roughly, so most members of a slow band may be easy rows that dilute
     * it. */
    if (nf_flag_of(ladder) && recall < SLOW_RECALL)
        recall = fmin(1 - (1 - recall) / SLOW_DILUTION, SLOW_RECALL);
    int64_t low, high;
    bracket(rungs, is_band ? nf_max(k, NF_BASE_K) : k, &low, &high);
    if (recall >= 1 || !low || (!high && !is_band)) return exact;
    nf_setting below = climb(rungs, is_band, low, recall);
    if (!below.effort) return exact;
    if (low == high) return fitted(below, k);
    if (!high) {
        nf_setting scaled = {.effort = below.effort * k / low, .cost = below.cost * (double)k / (double)low};
        return scaled.effort > NF_MAX_EFFORT ? exact : fitted(scaled, k);
    }
    nf_setting above = climb(rungs, is_band, high, recall);
    if (!above.effort) return exact;
    return fitted(blend(&below, &above, log((double)k / (double)low) / log((double)high / (double)low)), k);
}

int nf_typical_ladder(const nf_tuning *tuning) {
    return tuning->ladders[NF_USER_LADDER].count ? NF_USER_LADDER : NF_ROW_LADDER;
}

/* ---- Batches ---- */

/* What a query with a flag, or harder than all that were measured, is taken to miss. */
static const double UNKNOWN_MISSES = 0.3;

/* A batch may always be the first much riskier than the queries measured, and the second where the comparison
 * is noisy. For more noise than that, the first pass aims higher. */
static const double LEAST_SPARE_RISK = 0.005, MOST_SPARE_RISK = 0.007, STANDARD_ERRORS = 2.5;

/* The user's ladder speaks for all but 1% of the user's queries, and those whose beam searches went astray.
 */
static const double MOST_OUT_OF_RANGE = 0.02;

/* What a band misses at NF_BASE_K: between two rungs, by a power of the effort. */
static double misses_at(const nf_ladder *band, int64_t effort) {
    const nf_setting *rung = band->rungs, *end = rung + band->count;
    while (rung + 1 < end && rung[1].k == NF_BASE_K && rung[1].effort <= effort)
        rung++;
    if (rung + 1 == end || rung[1].k != NF_BASE_K || effort <= rung->effort) return 1 - rung->recall;
    return between(1 - rung->recall, 1 - rung[1].recall,
                   log((double)effort / (double)rung->effort) /
                       log((double)rung[1].effort / (double)rung->effort));
}

static double share_within(const nf_diagnosis *diagnoses, int64_t count, uint32_t from, uint32_t to,
                           uint32_t flag) {
    uint32_t within = 0;
    if (from > to) return 0;
    for (int64_t i = 0; i < count; i++)
        within += (diagnoses[i] - from <= to - from) & ((diagnoses[i] & flag) == flag);
    return within / (double)count;
}

nf_risk nf_batch_risk(const nf_tuning *tuning, const nf_setting *rung, const nf_diagnosis *diagnoses,
                      int64_t count) {
    uint32_t unknown = 0, hardest = tuning->hardest | NF_FLAG_BITS;
    for (int64_t i = 0; i < count; i++)
        unknown += (diagnoses[i] > hardest) | ((diagnoses[i] & (NF_FLAT | NF_FAR)) != 0);
    /* By difficulty, and by slope. */
    double means[2] = {UNKNOWN_MISSES * unknown / (double)count, 0},
           squares[2] = {UNKNOWN_MISSES * means[0], 0}, among_rows = 0;
    for (int band = NF_DENSE_BAND; band < NF_LADDERS; band++) {
        const nf_ladder *ladder = &tuning->ladders[band];
        if (!ladder->count) continue;
        /* A hard band was measured up to where the next begins. */
        uint32_t to =
            band < NF_HARD_BAND || band == NF_LADDERS - 1 ? ladder->to | NF_FLAG_BITS : ladder[1].from - 1;
        double misses = fmax(misses_at(ladder, rung->effort) - (1 - rung->recall), 0);
        if (misses == 0) continue;
        double share = share_within(diagnoses, count, ladder->from, to, nf_flag_of(band));
        means[nf_flag_of(band) != 0] += share * misses;
        squares[nf_flag_of(band) != 0] += share * misses * misses;
        if (band < NF_HARD_BAND) among_rows += share * misses;
    }
    /* The two often agree, so their variance is taken at a correlation of a half. */
    double first = fmax(squares[0] - means[0] * means[0], 0),
           second = fmax(squares[1] - means[1] * means[1], 0);
    return (nf_risk){means[0] + means[1], first + second + sqrt(first * second), among_rows};
}

/* The last rung of NF_BASE_K that falls short of `recall`, or else the first. NULL if there is none. */
static const nf_setting *rung_below(const nf_ladder *ladder, double recall) {
    const nf_setting *below = NULL;
    for (const nf_setting *rung = ladder->rungs; rung < ladder->rungs + ladder->count; rung++)
        if (rung->k == NF_BASE_K && (!below || rung->recall < recall)) below = rung;
    return below;
}

nf_aim nf_aim_for(const nf_tuning *tuning, int ladder, double recall, int64_t count) {
    const nf_ladder *own = &tuning->ladders[ladder];
    const nf_setting *rung = rung_below(own, recall);
    if (!rung) return (nf_aim){recall, 0};
    double noise =
        STANDARD_ERRORS * sqrt(rung->risk.variance * (1 / (double)own->queries + 1 / (double)count));
    double margin = fmin(fmax(noise - MOST_SPARE_RISK, 0), (1 - recall) / 2);
    if (margin > 0 && !nf_setting_for_recall(tuning, ladder, NF_BASE_K, recall + margin).effort) margin = 0;
    return (nf_aim){recall + margin, fmin(fmax(noise, LEAST_SPARE_RISK), MOST_SPARE_RISK + margin)};
}

bool nf_batch_is_like(const nf_tuning *tuning, int ladder, nf_aim aim, const nf_diagnosis *diagnoses,
                      int64_t count) {
    const nf_ladder *own = &tuning->ladders[ladder];
    const nf_setting *rung = rung_below(own, aim.recall);
    if (!rung) return false;
    nf_risk risk = nf_batch_risk(tuning, rung, diagnoses, count);
    double excess = risk.mean - rung->risk.mean;
    /* Few rows are as hard as the hard bands, so less of that risk must not make up for more of the others'.
     */
    if (risk.among_rows - rung->risk.among_rows > aim.spare_risk) return false;
    if (ladder == NF_ROW_LADDER) return excess <= aim.spare_risk;
    /* The user's queries may be easy for their difficulty, which says nothing for others of less. */
    return fabs(excess) <= aim.spare_risk && share_within(diagnoses, count, own->from, own->to | NF_FLAG_BITS,
                                                          0) >= aim.recall - MOST_OUT_OF_RANGE;
}
