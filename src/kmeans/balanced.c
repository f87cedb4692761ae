/* Balanced hierarchical k-means, on a sample: make sqrt(K) coarse buckets, split each in proportion to its
 * size, then let all the centres settle together while small clusters are reseeded inside the largest.
 *
 * Lloyd's iteration itself spends centres on sparse tails, so equalising goes further: each row has a pull,
 * its weight in the means, which grows for as long as its cluster is crowded and so draws centres to dense
 * places. */
#include "kmeans/steps/balanced.h"
#include "kmeans/kmeans.h"
#include "ops/buckets.h"
#include "ops/steps/basic.h"

enum { LEVEL_ITERATIONS = 6, SETTLING_ROUNDS = 2, SETTLING_ITERATIONS = 2 };

/* Equalising ends after PATIENCE rounds without a better state: reseeding takes dozens to pay off. */
enum { EVEN_SAMPLE_PER_CENTRE = 256, PATIENCE = 100, ROUNDS_PER_RESEEDING = 4 };

/* As shares of the mean size: a cluster below the first is moved into one above the second. */
static const double SMALL = 0.4, LARGE = 1.5;
/* Equalising keeps its best state, so it can afford to move more. */
static const double EQUALISING_SMALL = 0.6;

typedef struct clustering {
    nf_call *call;
    const nf_dataset *set;
    const nf_centres *centres;
    int32_t *labels;
    nf_buckets buckets;
    int64_t *starts; /* buckets.starts, on the host */
} clustering;

static nf_status label_part(void *argument, const nf_part *part) {
    const clustering *self = argument;
    NF_TRY(nf_assign_part(self->call, self->set, part, self->centres, NULL));
    NF_COPY(self->call->device, self->labels + part->first, part->labels, part->points.rows.count);
    return NF_OK;
}

static nf_status bucket_rows(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                             clustering *self) {
    int64_t rows = set->source.rows.count, count = centres->points.rows.count;
    *self = (clustering){.call = call, .set = set, .centres = centres};
    NF_NEW(call->device, self->labels, rows);
    NF_TRY(nf_each_part(call, set, label_part, self));
    NF_TRY(nf_all_gather_pass(call, set, self->labels, sizeof *self->labels));
    NF_TRY(nf_bucket_rows(call->device, self->labels, rows, 1, 1, count, &self->buckets));
    NF_NEW(call->host, self->starts, count + 1);
    NF_COPY(call->device, self->starts, self->buckets.starts, count + 1);
    return NF_OK;
}

/* The rows at these host `positions` among the buckets' members. */
static nf_status members_at(nf_device *device, const clustering *bucketed, const int32_t *positions,
                            int64_t count, int32_t **rows) {
    int32_t *picks;
    NF_NEW(device, picks, count);
    NF_NEW(device, *rows, count);
    NF_COPY(device, picks, positions, count);
    NF_EACH(device, gather_ids, count, .to = *rows, .from = bucketed->buckets.members, .picks = picks);
    return NF_OK;
}

/* Every bucket with rows gets one centre, and the rest go by size; so no bucket gets more centres than rows.
 */
static void allot_centres(const int64_t *row_starts, int64_t buckets, int64_t count, int64_t *starts) {
    int64_t filled = 0;
    for (int64_t bucket = 0; bucket < buckets; bucket++)
        filled += row_starts[bucket + 1] > row_starts[bucket];
    int64_t further_rows = nf_max(row_starts[buckets] - filled, 1);
    starts[0] = 0;
    for (int64_t bucket = 0, seen = 0; bucket < buckets; bucket++) {
        seen += row_starts[bucket + 1] > row_starts[bucket];
        starts[bucket + 1] = seen + (row_starts[bucket + 1] - seen) * (count - filled) / further_rows;
    }
}

/* Clusters each coarse bucket on its own, all as one batch of problems. */
static nf_status split_buckets(nf_call *call, const clustering *coarse, uint64_t seed,
                               const nf_centres *centres) {
    nf_device *device = call->device;
    int64_t buckets = coarse->buckets.count, count = centres->points.rows.count, *starts, *starts_on_device;
    int32_t *positions, *first_rows;
    NF_NEW(call->host, starts, buckets + 1);
    NF_NEW(call->host, positions, count);
    allot_centres(coarse->starts, buckets, count, starts);
    for (int64_t bucket = 0; bucket < buckets; bucket++)
        for (int64_t c = starts[bucket], size = coarse->starts[bucket + 1] - coarse->starts[bucket];
             c < starts[bucket + 1]; c++)
            positions[c] = (int32_t)(coarse->starts[bucket] + nf_shuffled(seed, c - starts[bucket], size));
    NF_TRY(members_at(device, coarse, positions, count, &first_rows));
    NF_TRY(nf_pick_centres(call, coarse->set, first_rows, centres));
    NF_NEW(device, starts_on_device, buckets + 1);
    NF_COPY(device, starts_on_device, starts, buckets + 1);

    nf_dataset batch;
    NF_TRY(
        nf_pick_dataset(call, coarse->set, coarse->buckets.members, coarse->set->source.rows.count, &batch));
    batch.problems = buckets;
    batch.starts = coarse->buckets.starts;
    NF_TRY(nf_load_dataset(call, &batch, count));
    nf_centres by_bucket = {centres->points, .starts = starts_on_device};
    return nf_lloyd(call, &batch, &by_bucket, &(nf_lloyd_plan){.max_iter = LEVEL_ITERATIONS});
}

/* Moves the smallest clusters' centres next to the largest ones', which the following iterations then
 * split. */
static nf_status reseed_small(const clustering *fine, double small_share, uint64_t seed) {
    nf_call *call = fine->call;
    const nf_dataset *set = fine->set;
    const nf_centres *centres = fine->centres;
    nf_device *device = call->device, *host = call->host;
    const nf_rows *values = &centres->points.rows;
    uint64_t *by_size;
    int32_t *positions, *pairs, *pairs_on_device, *rows;
    NF_NEW(host, by_size, values->count);
    NF_NEW(host, positions, values->count);
    NF_NEW(host, pairs, values->count);
    for (int64_t c = 0; c < values->count; c++)
        by_size[c] = nf_pair((uint32_t)(fine->starts[c + 1] - fine->starts[c]), (uint32_t)c);
    NF_DO(host, sort, by_size, values->count, 32, 32 + nf_bits_for(set->source.rows.count + 1));

    double mean = (double)set->source.rows.count / (double)values->count;
    int64_t moves = 0;
    for (; moves < values->count / 2; moves++) {
        uint64_t small = by_size[moves], large = by_size[values->count - 1 - moves];
        if ((double)(small >> 32) >= small_share * mean || (double)(large >> 32) <= LARGE * mean) break;
        pairs[2 * moves] = (int32_t)(uint32_t)small;
        pairs[2 * moves + 1] = (int32_t)(uint32_t)large;
        positions[moves] =
            (int32_t)(fine->starts[(uint32_t)large] + (int64_t)(nf_random(seed, large) % (large >> 32)));
    }
    if (moves == 0) return NF_OK;
    nf_source members;
    NF_TRY(members_at(device, fine, positions, moves, &rows));
    NF_TRY(nf_pick(call, &set->source, rows, moves, &members));
    NF_TRY(nf_fetch(call, &members));
    NF_NEW(device, pairs_on_device, 2 * moves);
    NF_COPY(device, pairs_on_device, pairs, 2 * moves);
    nf_points measured;
    NF_TRY(nf_measure(call, &members.rows, &set->scaling, &measured));
    NF_EACH(device, split_centres, moves * values->width, .centres = (void *)values->data,
            .type = values->type, .pairs = pairs_on_device, .members = members.rows,
            .inverse_norms = measured.inverse_norms);
    return device->table->pack(device, &centres->points);
}

/* A loaded sample without weights, in which a cluster's size stands for its weight in the set. */
static nf_status load_sample(nf_call *call, const nf_dataset *set, int64_t per_centre, int64_t count,
                             uint64_t seed, nf_dataset *sample) {
    /* Heavy rows must be able to come many times, even from a small set. */
    int64_t rows = nf_min(per_centre * count, nf_min(16 * set->source.rows.count, NF_MAX_ROWS));
    const int32_t *picks;
    NF_TRY(set->weights ? nf_sample_by_importance(call, set, NULL, rows, seed, sample, &picks)
                        : nf_sample_dataset(call, set, rows, seed, sample));
    return nf_load_dataset(call, sample, count);
}

static nf_status fit_levels(nf_call *call, const nf_dataset *sample, nf_kmeans_init init, uint64_t seed,
                            const nf_centres *centres) {
    nf_device *device = call->device;
    int64_t mark = nf_mark(device), host_mark = nf_mark(call->host), count = centres->points.rows.count;
    nf_centres coarse;
    clustering bucketed;
    NF_TRY(nf_new_centres(call, sample, llround(sqrt((double)count)), centres->points.rows.type, &coarse));
    NF_TRY((init == NF_KMEANS_RANDOM ? nf_init_random : nf_init_plus_plus)(call, sample, nf_random(seed, 1),
                                                                           &coarse));
    NF_TRY(nf_lloyd(call, sample, &coarse, &(nf_lloyd_plan){.max_iter = LEVEL_ITERATIONS}));
    NF_TRY(bucket_rows(call, sample, &coarse, &bucketed));
    NF_TRY(split_buckets(call, &bucketed, nf_random(seed, 2), centres));
    for (uint64_t round = 0; round < SETTLING_ROUNDS; round++) {
        nf_release(device, mark);
        NF_TRY(bucket_rows(call, sample, centres, &bucketed));
        NF_TRY(reseed_small(&bucketed, SMALL, nf_random(seed, 3 + round)));
        NF_TRY(nf_lloyd(call, sample, centres, &(nf_lloyd_plan){.max_iter = SETTLING_ITERATIONS}));
    }
    nf_release(device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

nf_status nf_fit_balanced(nf_call *call, const nf_dataset *set, int64_t per_centre, uint64_t seed,
                          const nf_centres *centres) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_dataset sample;
    NF_TRY(load_sample(call, set, per_centre, centres->points.rows.count, nf_random(seed, 0), &sample));
    NF_TRY(fit_levels(call, &sample, NF_KMEANS_RANDOM, seed, centres));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

/* ---- Equalising ---- */

typedef struct equaliser {
    nf_call *call;
    const nf_kmeans_options *options;
    nf_dataset sample;
    nf_centres trial;
    const nf_centres *best;
    double least;       /* the unevenness of `best` */
    int64_t iterations; /* of the run that found it */
    float *pulls;       /* [sample rows] */
    int64_t *greatest;  /* [2] of the pulls, in even and odd rounds */
} equaliser;

/* The variance of the sizes over their mean squared. */
static double unevenness(const clustering *bucketed) {
    int64_t count = bucketed->buckets.count;
    double mean = (double)bucketed->starts[count] / (double)count, squares = 0;
    for (int64_t c = 0; c < count; c++) {
        double excess = (double)(bucketed->starts[c + 1] - bucketed->starts[c]) / mean - 1;
        squares += excess * excess;
    }
    return squares / (double)count;
}

/* Pulls grow with the square root of their cluster's size, up to twice the mean. Higher powers overshoot. */
static nf_status pull_centres(const equaliser *self, const clustering *bucketed, int64_t round) {
    nf_call *call = self->call;
    int64_t count = bucketed->buckets.count, rows = self->sample.source.rows.count;
    double *factors, *on_device, mean = (double)rows / (double)count;
    NF_NEW(call->host, factors, count);
    NF_NEW(call->device, on_device, count);
    for (int64_t c = 0; c < count; c++)
        factors[c] = sqrt(fmin((double)(bucketed->starts[c + 1] - bucketed->starts[c]) / (2 * mean), 1));
    NF_COPY(call->device, on_device, factors, count);
    int64_t *greatest = self->greatest + round % 2;
    NF_DO(call->device, fill, greatest, 0, sizeof *greatest);
    NF_EACH(call->device, pull_rows, rows, .pulls = self->pulls, .labels = bucketed->labels,
            .factors = on_device, .greatest_before = self->greatest + (round + 1) % 2, .greatest = greatest);
    nf_dataset pulled = self->sample;
    pulled.weights = self->pulls;
    pulled.resident.weights = self->pulls + pulled.resident.first;
    return nf_lloyd(call, &pulled, &self->trial, &(nf_lloyd_plan){.max_iter = 1});
}

static nf_status equalise(equaliser *self, uint64_t seed) {
    nf_call *call = self->call;
    nf_device *device = call->device;
    const nf_kmeans_options *options = self->options;
    const nf_rows *values = &self->trial.points.rows;
    /* Any equal pulls will do, and bytes of 0x3f make a float of about 0.75. */
    int64_t one = nf_double_key(1), round = 1;
    NF_DO(device, fill, self->pulls, 0x3f, self->sample.source.rows.count * (int64_t)sizeof(float));
    NF_COPY(device, self->greatest, &one, 1);
    double before = self->least, least = INFINITY;
    for (int64_t improved = 0, mark = nf_mark(device), host_mark = nf_mark(call->host);; round++) {
        clustering bucketed;
        NF_TRY(bucket_rows(call, &self->sample, &self->trial, &bucketed));
        double now = unevenness(&bucketed);
        if (now < least) improved = round;
        least = fmin(least, now);
        if (now < self->least)
            NF_TRY(nf_copy_bytes(device, (void *)self->best->points.rows.data, values->data,
                                 values->count * values->pitch));
        self->least = fmin(self->least, now);
        bool done = now <= options->tol || round == options->max_iter || round - improved == PATIENCE;
        if (!done && round % ROUNDS_PER_RESEEDING == 0)
            NF_TRY(reseed_small(&bucketed, EQUALISING_SMALL, nf_random(seed, (uint64_t)round)));
        if (!done) NF_TRY(pull_centres(self, &bucketed, round));
        nf_release(device, mark);
        nf_release(call->host, host_mark);
        nf_advance(call, 1 / (double)options->max_iter / (double)options->n_init);
        if (done) break;
    }
    if (least < before) self->iterations = round;
    return NF_OK;
}

nf_status nf_equalise_clusters(nf_call *call, const nf_dataset *set, const nf_kmeans_options *options,
                               const nf_centres *centres, int64_t *iterations) {
    nf_device *device = call->device;
    int64_t mark = nf_mark(device), count = centres->points.rows.count;
    equaliser self = {.call = call, .options = options, .best = centres, .least = INFINITY};
    NF_TRY(nf_new_centres(call, set, count, centres->points.rows.type, &self.trial));
    NF_TRY(load_sample(call, set, EVEN_SAMPLE_PER_CENTRE, count, nf_random(options->seed, 0), &self.sample));
    NF_NEW(device, self.pulls, self.sample.source.rows.count);
    NF_NEW(device, self.greatest, 2);
    for (int64_t run = 0; run < options->n_init; run++) {
        uint64_t seed = nf_random(options->seed, 1 + (uint64_t)run);
        NF_TRY(fit_levels(call, &self.sample, options->init, seed, &self.trial));
        NF_TRY(equalise(&self, nf_random(seed, 0)));
    }
    if (iterations) *iterations = self.iterations;
    nf_release(device, mark);
    return device->table->pack(device, &centres->points);
}
