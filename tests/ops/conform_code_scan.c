/* code_scan, against plain loops, and its brackets against float64 distances. */
#include "ops/code_scan.h"
#include "ops/sample_codes.h"

#include <stdlib.h>

/* The spec's limbs are the bits, its buckets the room, and its probes how many nodes in ten are forbidden. */

static int by_value(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static nf_bracket bracket_at(const nf_code_scan_job *host, int64_t query, int32_t node) {
    const nf_scorer *scorer = &host->scorer;
    if (host->allowed && !(host->allowed[node / 32] >> node % 32 & 1)) return (nf_bracket){NAN, INFINITY};
    return nf_bracket_of(host, scorer->queries.fits[query],
                         *nf_terms_at(&scorer->book, scorer->records, node),
                         nf_neighbor_distance(scored(scorer, query, node)));
}

static float limit_of(const nf_code_scan_job *host, int64_t query) {
    float ceilings[NF_SCAN_RUNS];
    for (int32_t run = 0; run < NF_SCAN_RUNS; run++) {
        ceilings[run] = INFINITY;
        for (int32_t node = run; node < host->scorer.nodes; node += NF_SCAN_RUNS)
            ceilings[run] = fminf(ceilings[run], bracket_at(host, query, node).ceiling);
    }
    qsort(ceilings, NF_SCAN_RUNS, sizeof *ceilings, by_value);
    return ceilings[host->k - 1];
}

/* `seen` is by node, and holds the last query to list it, from 1. */
static void judge(const nf_code_scan_job *host, int64_t query, int64_t *seen) {
    const nf_neighbor *list = host->shortlists + query * host->room;
    float limit = limit_of(host, query);
    int64_t within = 0;
    for (int32_t node = 0; node < host->scorer.nodes; node++)
        within += bracket_at(host, query, node).floor <= limit;
    EXPECT(host->crowded[query] == (within > host->room), "query %lld has %d for crowded, with %lld within",
           (long long)query, host->crowded[query], (long long)within);
    for (int64_t i = 0; i < host->room; i++) {
        int32_t node = nf_neighbor_id(list[i]);
        bool right = i >= within ? list[i] == NF_NO_NEIGHBOR
                                 : node >= 0 && node < host->scorer.nodes && seen[node] <= query &&
                                       list[i] == nf_neighbor_at(bracket_at(host, query, node).floor, node) &&
                                       nf_neighbor_distance(list[i]) <= limit;
        EXPECT(right, "query %lld has node %d in place %lld of %lld", (long long)query, node, (long long)i,
               (long long)within);
        if (right && i < within) seen[node] = query + 1;
    }
}

static nf_status make_job(trial *t, const spec *s, samples *data, nf_code_scan_job *job,
                          nf_code_scan_job *host) {
    encoding encoder;
    *host = *job = (nf_code_scan_job){.k = s->k, .room = s->buckets, .slack = 2.2f};
    NF_TRY(make_samples(t, s, false, data));
    NF_TRY(draw_encoder(t, data, s->limbs, 7, &encoder));
    NF_TRY(make_scorer(t, data, &encoder, s->metric == NF_DOT ? NF_BY_PRODUCT : NF_BY_DISTANCE, &job->scorer,
                       &host->scorer));
    if (!s->probes) return NF_OK;
    uint32_t *allowed;
    ON_HOST(t, allowed, nf_div_up(s->others, 32));
    for (int64_t node = 0; node < s->others; node++)
        allowed[node / 32] |= (uint32_t)(draw_below(t, 10) >= s->probes) << node % 32;
    host->allowed = allowed;
    TO_DEVICE(t, job->allowed, allowed, nf_div_up(s->others, 32));
    return NF_OK;
}

static nf_status scan_codes(trial *t, const spec *s, samples *data, nf_code_scan_job *host) {
    nf_code_scan_job job;
    NF_TRY(make_job(t, s, data, &job, host));
    POISONED(t, job.shortlists, s->rows * job.room);
    POISONED(t, job.crowded, s->rows);
    OPERATE(t, s->spare, code_scan, &job);
    TO_HOST(t, host->shortlists, job.shortlists, s->rows * job.room);
    TO_HOST(t, host->crowded, job.crowded, s->rows);
    return NF_OK;
}

static nf_status check_code_scan(trial *t, const void *argument) {
    const spec *s = argument;
    samples data;
    nf_code_scan_job host;
    int64_t *seen;
    NF_TRY(scan_codes(t, s, &data, &host));
    ON_HOST(t, seen, s->others);
    for (int64_t query = 0; query < s->rows; query++)
        judge(&host, query, seen);
    return NF_OK;
}

static nf_status check_nearest_is_listed(trial *t, const void *argument) {
    const spec *s = argument;
    samples data;
    nf_code_scan_job host;
    int64_t hits = 0;
    NF_TRY(scan_codes(t, s, &data, &host));
    for (int64_t query = 0; query < s->rows; query++) {
        int32_t nearest = 0;
        for (int32_t node = 1; node < s->others; node++)
            if (true_distance(&data, query, node).high < true_distance(&data, query, nearest).high)
                nearest = node;
        for (int64_t i = 0; i < host.room; i++)
            hits += nf_neighbor_id(host.shortlists[query * host.room + i]) == nearest;
    }
    EXPECT(hits >= s->rows - 1, "only %lld queries list their nearest node", (long long)hits);
    return NF_OK;
}

void conform_code_scan(void) {
    static const spec cases[] = {
        {.rows = 1, .others = 1, .width = 5, .k = 1, .limbs = 1, .buckets = 1},
        {.rows = 2, .others = 33, .width = 5, .k = 40, .limbs = 2, .buckets = 64},
        {.rows = 3, .others = 4099, .width = 128, .k = 10, .limbs = 4, .buckets = 50, .metric = NF_DOT},
        {.rows = 7, .others = 700, .width = 770, .k = 3, .limbs = 1, .buckets = 700, .metric = NF_COSINE},
        {.rows = 2,
         .others = 900,
         .width = 3,
         .k = NF_SCAN_RUNS,
         .limbs = 8,
         .buckets = 2048,
         .kind = LATTICE},
        {.rows = 2, .others = 600, .width = 9, .k = 5, .limbs = 4, .buckets = 599, .kind = ALL_EQUAL},
        {.rows = 300, .others = 300, .width = 20, .k = 5, .limbs = 4, .buckets = 9, .probes = 5},
        {.rows = 2, .others = 300, .width = 20, .k = 5, .limbs = 2, .buckets = 9, .probes = 10},
        {.rows = 5, .others = 3000, .width = 20, .k = 5, .limbs = 2, .buckets = 300, .spare = 30000},
        {.rows = 9,
         .others = 3000,
         .width = 20,
         .k = 5,
         .limbs = 2,
         .buckets = 99,
         .probes = 1,
         .spare = 5000},
        {.rows = 1, .others = 140000, .width = 8, .k = 10, .limbs = 4, .buckets = 2048},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        run_spec("code_scan", check_code_scan, cases[i]);
    for (nf_metric metric = NF_EUCLIDEAN; metric <= NF_DOT; metric++)
        run_spec("code_scan-nearest", check_nearest_is_listed,
                 (spec){.metric = metric,
                        .rows = 50,
                        .others = 600,
                        .width = 64,
                        .k = 1,
                        .limbs = 1,
                        .buckets = 600});
}
