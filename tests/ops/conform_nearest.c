/* nearest: each list is in order, holds direct distances, and leaves out nothing that comes before its end.
 */
#include "ops/samples.h"

#include <stdlib.h>

/* The job's arrays, on the host. */
typedef struct search {
    samples data;
    int64_t candidates;
    bool *belongs; /* [buckets][candidates] */
    int32_t *probes;
    float *reach;
    nf_neighbor *lists;
    float *remeasured; /* by `distances`, for each entry of the lists */
} search;

/* ---- Buckets ---- */

/* Distinct buckets, then -1; now and then, none at all. Low buckets are likelier, and bucket 1 is never
 * drawn.
 */
static void draw_buckets(trial *t, const spec *s, int32_t *drawn) {
    int64_t wanted = draw_below(t, 8) ? s->probes : draw_below(t, s->probes), count = 0;
    for (int64_t attempt = 0; attempt < 4 * wanted && count < wanted; attempt++) {
        int32_t bucket = (int32_t)(pow(draw_uniform(t), 3) * (double)s->buckets);
        bool taken = bucket == 1;
        for (int64_t i = 0; i < count; i++)
            taken |= drawn[i] == bucket;
        if (!taken) drawn[count++] = bucket;
    }
    while (count < s->probes)
        drawn[count++] = -1;
}

static nf_status make_buckets(trial *t, search *found, nf_nearest_job *job) {
    const spec *s = &found->data.spec;
    int64_t candidates = found->candidates, *starts;
    int32_t *joined, *members;
    ON_HOST(t, joined, candidates * s->probes);
    ON_HOST(t, found->belongs, s->buckets * candidates);
    for (int64_t c = 0; c < candidates; c++) {
        draw_buckets(t, s, joined + c * s->probes);
        for (int64_t i = c * s->probes; i < (c + 1) * s->probes && joined[i] >= 0; i++)
            found->belongs[joined[i] * candidates + c] = true;
    }
    found->probes = joined;
    if (!s->mutual) ON_HOST(t, found->probes, s->rows * s->probes);
    for (int64_t q = 0; !s->mutual && q < s->rows; q++) {
        draw_buckets(t, s, found->probes + q * s->probes);
        if (q % 10 == 0 && s->buckets > 1) found->probes[q * s->probes] = 1; /* which is empty */
    }
    ON_HOST(t, starts, s->buckets + 1);
    ON_HOST(t, members, candidates * s->probes);
    for (int64_t b = 0; b < s->buckets; b++) {
        starts[b + 1] = starts[b];
        for (int64_t i = 0; i < candidates; i++) {
            int64_t c = b % 2 ? candidates - 1 - i : i; /* members need not ascend */
            if (found->belongs[b * candidates + c]) members[starts[b + 1]++] = (int32_t)c;
        }
    }
    TO_DEVICE(t, job->starts, starts, s->buckets + 1);
    TO_DEVICE(t, job->members, members, starts[s->buckets]);
    TO_DEVICE(t, job->probes, found->probes, s->rows * s->probes);
    return NF_OK;
}

static bool sees(const search *found, int64_t query, int64_t candidate) {
    const spec *s = &found->data.spec;
    for (int64_t i = query * s->probes; i < (query + 1) * s->probes && found->probes[i] >= 0; i++)
        if (found->belongs[found->probes[i] * found->candidates + candidate]) return true;
    return s->buckets == 0;
}

/* A reach is exactly the distance of some near candidate, which must then be found; or it is infinite. */
static nf_status make_reach(trial *t, search *found, nf_nearest_job *job) {
    const spec *s = &found->data.spec;
    ON_HOST(t, found->reach, s->rows);
    for (int64_t q = 0; q < s->rows; q++) {
        found->reach[q] = INFINITY;
        for (int64_t i = 0; q % 7 && i <= found->candidates / s->k; i++) {
            float distance = (float)true_distance(&found->data, q, draw_below(t, found->candidates)).high;
            found->reach[q] = fminf(found->reach[q], distance);
        }
    }
    TO_DEVICE(t, job->reach, found->reach, s->rows);
    return NF_OK;
}

/* ---- Checks ---- */

static bool entry_is_right(const search *found, int64_t query, int64_t rank, bool *listed) {
    int64_t at = query * found->data.spec.k + rank;
    nf_neighbor entry = found->lists[at], before = rank ? found->lists[at - 1] : 0;
    int32_t id = nf_neighbor_id(entry);
    float distance = nf_neighbor_distance(entry);
    if (entry == NF_NO_NEIGHBOR) return true;
    bool known = id >= 0 && id < found->candidates;
    interval wanted = known ? true_distance(&found->data, query, id) : (interval){NAN, NAN};
    const char *fault = !known                    ? "no such candidate"
                        : !sees(found, query, id) ? "not in a bucket that it probes"
                        : listed[id]              ? "listed twice"
                        : entry <= before         ? "out of order"
                        : !(distance >= (float)wanted.low && distance <= (float)wanted.high)
                            ? "wrong distance"
                        : distance != found->remeasured[at] ? "`distances` gives other bits"
                                                            : NULL;
    EXPECT(!fault, "query %lld rank %lld is %d at %.9g (truly at %.9g), after %d at %.9g: %s",
           (long long)query, (long long)rank, id, distance, wanted.low, nf_neighbor_id(before),
           nf_neighbor_distance(before), fault);
    if (!fault) listed[id] = true;
    return !fault;
}

static void expect_none_missing(const search *found, int64_t query, const bool *listed) {
    nf_neighbor last = found->lists[(query + 1) * found->data.spec.k - 1];
    for (int32_t c = 0; c < found->candidates; c++) {
        if (listed[c] || !sees(found, query, c)) continue;
        float distance = (float)true_distance(&found->data, query, c).high;
        if (nf_neighbor_at(distance, c) > last || (found->reach && distance > found->reach[query])) continue;
        fail("query %lld misses %d at %.9g; its list ends with %d at %.9g", (long long)query, c, distance,
             nf_neighbor_id(last), nf_neighbor_distance(last));
        return;
    }
}

static void check_list(const void *argument, int64_t query) {
    const search *found = argument;
    bool *listed = calloc((size_t)found->candidates, sizeof *listed), right = listed != NULL;
    EXPECT(listed, "out of memory");
    for (int64_t rank = 0; right && rank < found->data.spec.k; rank++)
        right = entry_is_right(found, query, rank, listed);
    if (right && worth_brute_force(&found->data.spec, query, found->candidates))
        expect_none_missing(found, query, listed);
    free(listed);
}

static nf_status remeasure(trial *t, search *found, const nf_nearest_job *job) {
    int64_t entries = found->data.spec.rows * job->k;
    int32_t *ids;
    float *distances;
    ON_HOST(t, ids, entries);
    for (int64_t i = 0; i < entries; i++)
        ids[i] = (int32_t)nf_clamp(nf_neighbor_id(found->lists[i]), -1, found->candidates - 1);
    POISONED(t, distances, entries);
    nf_distances_job again = {job->queries, job->candidates, NULL, job->k, NF_FLOAT32, distances};
    TO_DEVICE(t, again.ids, ids, entries);
    OPERATE(t, 0, distances, &again);
    TO_HOST(t, found->remeasured, distances, entries);
    return NF_OK;
}

static nf_status search_leaving_codes(trial *t, const spec *s, const nf_nearest_job *job) {
    const nf_points *sides[] = {job->queries, job->candidates};
    int64_t bytes[2], checked = s->coarse ? 2 : 0;
    char *before[2], *after;
    for (int64_t i = 0; i < checked; i++) {
        bytes[i] = t->device->table->packed_bytes(sides[i]->rows.count, s->width);
        TO_HOST(t, before[i], sides[i]->packed, bytes[i]);
    }
    OPERATE(t, s->spare, nearest, job);
    for (int64_t i = 0; i < checked; i++) {
        TO_HOST(t, after, sides[i]->packed, bytes[i]);
        EXPECT(!memcmp(before[i], after, (size_t)bytes[i]), "side %lld is not packed as it was",
               (long long)i);
    }
    return NF_OK;
}

static nf_status check_nearest(trial *t, const void *argument) {
    const spec *s = argument;
    search found = {.candidates = s->others ? s->others : s->rows};
    NF_TRY(make_samples(t, s, true, &found.data));
    nf_nearest_job job = {.queries = &found.data.rows->points,
                          .candidates = &found.data.others->points,
                          .k = s->k,
                          .buckets = s->buckets,
                          .probe_count = s->probes,
                          .mutual = s->mutual,
                          .share = 0.5,
                          .close = s->close};
    t->call.internal.coarse = s->coarse;
    if (s->buckets) NF_TRY(make_buckets(t, &found, &job));
    if (s->reach) NF_TRY(make_reach(t, &found, &job));
    POISONED(t, job.lists, s->rows * s->k);
    NF_TRY(search_leaving_codes(t, s, &job));
    double progress = (double)t->call.progress * 0x1p-40;
    EXPECT(fabs(progress - job.share) < 0.01, "progress came to %.3f, wanted %.3f", progress, job.share);
    TO_HOST(t, found.lists, job.lists, s->rows * s->k);
    NF_TRY(remeasure(t, &found, &job));
    return for_rows(t, s->rows, check_list, &found);
}

/* ---- Cases ---- */

static void run(spec s) {
    run_spec(s.buckets ? "nearest-buckets" : s.others ? "nearest" : "nearest-self", check_nearest, s);
}

static const spec CASES[] = {
    /* Many tiles each way; few queries; few candidates. */
    {.rows = 20011, .others = 300, .width = 32, .k = 8, .kind = BLOBS},
    {.rows = 5003, .width = 48, .k = 16, .kind = BLOBS},
    {.rows = 1300, .width = 768, .k = 16, .kind = BLOBS, .metric = NF_COSINE},
    {.rows = 1, .others = 50021, .width = 24, .k = 10},
    {.rows = 7, .others = 30011, .width = 16, .k = 100, .kind = SORTED},
    {.rows = 3, .others = 9001, .width = 16, .k = 5, .kind = DUPLICATES},
    {.rows = 500, .others = 3, .width = 128, .k = 5, .metric = NF_DOT},
    {.rows = 9, .width = 100003, .k = 3, .kind = BLOBS},
    /* Five and six slices, which fill the GPU's long ring of queries. */
    {.rows = 60, .others = 700, .width = 300, .k = 4},
    {.rows = 900, .width = 384, .k = 8, .buckets = 2, .probes = 2, .mutual = true, .kind = BLOBS},
    /* More near-ties than any shortlist holds. */
    {.rows = 150, .others = 3000, .width = 128, .k = 10, .kind = SHELLS},
    {.rows = 100, .others = 900, .width = 784, .k = 1, .kind = SHELLS},
    {.rows = 200, .others = 900, .width = 784, .k = 16, .kind = ALIGNED},
    {.rows = 40, .others = 400, .width = 4097, .k = 3, .kind = ALIGNED},
    {.rows = 2500, .width = 10, .k = 16, .kind = FAR_BLOBS},
    {.rows = 2500, .width = 6, .k = 40, .kind = LATTICE},
    {.rows = 2100, .width = 6, .k = 16, .kind = ALL_EQUAL},
    {.rows = 1500, .width = 20, .k = 16, .kind = ZERO_ROWS, .metric = NF_COSINE},
    /* Wide and many enough for the CPU's sketches, which tell some of these apart and others not. */
    {.rows = 900, .others = 4200, .width = 259, .k = 8, .kind = BLOBS, .reach = true},
    {.rows = 900, .others = 4200, .width = 256, .k = 8, .kind = FAR_BLOBS},
    {.rows = 900, .others = 4200, .width = 256, .k = 8, .kind = ALIGNED},
    {.rows = 900, .others = 4200, .width = 256, .k = 1, .kind = SORTED, .metric = NF_COSINE},
    {.rows = 2100, .width = 256, .k = 4, .kind = SORTED},
    /* int8, over several tiles and slices, and with a reach in place of a sample. */
    {.rows = 300, .others = 3000, .width = 200, .k = 10, .coarse = true},
    {.rows = 2000, .others = 900, .width = 70, .k = 3, .layout = PICKED, .coarse = true},
    {.rows = 40, .others = 600, .width = 520, .k = 4, .coarse = true},
    {.rows = 1300, .width = 768, .k = 8, .kind = BLOBS, .coarse = true},
    {.rows = 2700, .width = 33, .k = 16, .kind = BLOBS, .coarse = true},
    {.rows = 900, .width = 784, .k = 8, .metric = NF_DOT, .coarse = true},
    {.rows = 1000, .width = 130, .k = 8, .kind = ZERO_ROWS, .metric = NF_COSINE, .coarse = true},
    {.rows = 1300, .width = 40, .k = 8, .reach = true, .close = true},
    {.rows = 1300, .width = 40, .k = 8, .reach = true, .close = true, .coarse = true},
    /* Buckets. */
    {.rows = 200, .others = 300, .width = 16, .k = 4, .buckets = 1, .probes = 1},
    {.rows = 300, .others = 400, .width = 64, .k = 30, .buckets = 150, .probes = 2},
    {.rows = 400, .width = 33, .k = 16, .buckets = 9, .probes = 3},
    {.rows = 400, .width = 33, .k = 1, .buckets = 9, .probes = 1, .mutual = true},
    {.rows = 700, .others = 3000, .width = 128, .k = 16, .buckets = 20, .probes = 8, .layout = PICKED},
    {.rows = 6000, .width = 32, .k = 16, .buckets = 40, .probes = 4, .mutual = true, .kind = BLOBS},
    {.rows = 1500, .width = 784, .k = 16, .buckets = 8, .probes = 3, .mutual = true, .kind = BLOBS},
    {.rows = 3000, .width = 8, .k = 16, .buckets = 900, .probes = 6, .mutual = true},
    {.rows = 1200, .width = 8, .k = 150, .buckets = 12, .probes = 4, .mutual = true, .kind = LATTICE},
    {.rows = 60, .others = 2500, .width = 20, .k = 1100, .buckets = 6, .probes = 3},
    {.rows = 1500, .width = 12, .k = 16, .buckets = 6, .probes = 3, .mutual = true, .kind = FAR_BLOBS},
    {.rows = 450, .width = 8, .k = 1, .buckets = 1, .probes = 1, .mutual = true, .kind = ALL_EQUAL},
    /* Little memory. */
    {.rows = 9000, .width = 16, .k = 16, .spare = ENOUGH_SPARE},
    {.rows = 9000, .width = 16, .k = 16, .buckets = 30, .probes = 3, .mutual = true, .spare = ENOUGH_SPARE},
    {.rows = 2000, .others = 2000, .width = 10, .k = 16, .kind = FAR_BLOBS, .spare = ENOUGH_SPARE},
    {.rows = 300, .others = 500, .width = 64, .k = 10, .spare = 20000},
    {.rows = 300, .width = 64, .k = 10, .buckets = 5, .probes = 2, .mutual = true, .spare = 20000},
    {.rows = 300, .others = 500, .width = 64, .k = 10, .spare = 100},
    {.rows = 30, .others = 50, .width = 63, .k = 10, .spare = 100},
};

void conform_nearest(void) {
    sweep_data("nearest", check_nearest, (spec){.rows = 130, .others = 420, .width = 40, .k = 10}, 3);
    sweep_data("nearest", check_nearest,
               (spec){.rows = 40, .others = 300, .width = 40, .k = 5, .coarse = true}, 3);
    sweep_data("nearest-buckets", check_nearest,
               (spec){.rows = 350, .width = 24, .k = 16, .buckets = 7, .probes = 3, .mutual = true}, 3);
    static const int64_t edges[] = {1, 2, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513};
    for (int64_t i = 0; i < COUNT(edges); i++) {
        run((spec){.rows = edges[i], .width = 24, .k = 16, .metric = (nf_metric)(i % 3)});
        run((spec){.rows = edges[i], .others = edges[COUNT(edges) - 1 - i], .width = 128, .k = 3});
    }
    static const int64_t ks[] = {1,   2,   8,   15,   17,   32,   33,   64,  65,
                                 128, 129, 300, 1024, 1025, 1499, 1500, 1700};
    for (int64_t i = 0; i < COUNT(ks); i++)
        run((spec){.rows = 67, .others = 1500, .width = 20, .k = ks[i], .metric = (nf_metric)(i % 3)});
    for (nf_metric metric = NF_EUCLIDEAN; metric <= NF_DOT; metric++) {
        run((spec){.rows = 200, .others = 700, .width = 30, .k = 8, .reach = true, .metric = metric});
        run((spec){.rows = 400, .width = 30, .k = 8, .reach = true, .metric = metric, .kind = ALIGNED});
        run((spec){.rows = 400,
                   .width = 9,
                   .k = 8,
                   .buckets = 5,
                   .probes = 2,
                   .mutual = metric != NF_COSINE,
                   .reach = true,
                   .metric = metric,
                   .kind = LATTICE});
    }
    /* Wide enough, and with enough candidates, for the CPU's coarse panels. */
    for (int i = 0; i < 3 * DATA_KINDS; i++) {
        spec wide = {
            .kind = (data_kind)(i / 3), .metric = (nf_metric)(i % 3), .rows = 300, .width = 99, .k = 3};
        int variant = (i / 3 + i) % 3;
        if (variant == 1) wide.rows = 40, wide.others = 600;
        if (variant == 2) wide.buckets = 3, wide.probes = 2, wide.mutual = true;
        run(wide);
    }
    for (int64_t i = 0; i < COUNT(CASES); i++)
        run(CASES[i]);
}
