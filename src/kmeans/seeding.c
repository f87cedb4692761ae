/* The first centres: distinct random rows, or greedy k-means++ in rounds.
 *
 * Greedy k-means++ draws a few candidates for each new centre, with odds in proportion to their potentials,
 * and keeps the one that removes most potential. Here a round does that for many centres at once, so that K
 * centres take about 5 ln K passes over a sample instead of K, each a matrix product. Rounds are small at the
 * start, where every centre changes the odds, and at the end, where the last uncovered groups need exactly
 * one centre each. */
#include "kmeans/kmeans.h"

enum { SAMPLE_PER_CENTRE = 32, LEAST_SAMPLE = 16384, RIVALS = 12 };

nf_status nf_seed_at_random(nf_call *call, const nf_dataset *set, uint64_t seed, const nf_centres *centres) {
    nf_device *device = call->device;
    int64_t mark = nf_mark(device), count = centres->points.rows.count;
    int32_t *picks;
    NF_NEW(device, picks, count);
    NF_EACH(device, draw_distinct, count, .picks = picks, .draws = count / set->problems,
            .population = set->source.rows.count / set->problems, .seed = seed);
    NF_TRY(nf_pick_centres(call, set, picks, centres));
    nf_release(device, mark);
    return NF_OK;
}

typedef struct seeder {
    nf_call *call;
    nf_dataset sample;
    nf_seeding seeding;
    int32_t *chosen;          /* [problems][clusters] rows of the sample */
    int64_t clusters, so_far; /* per problem */

    /* For the pass under way. */
    const nf_centres *against;
    int64_t *gains;
} seeder;

static nf_status cost_against(const seeder *self, const nf_part *part, nf_costs *costs) {
    if (self->against) NF_TRY(nf_assign_part(self->call, &self->sample, part, self->against, NULL));
    return nf_cost_part(self->call, &self->sample, part, self->against, costs);
}

static nf_status lower_part(void *argument, const nf_part *part) {
    const seeder *self = argument;
    nf_costs costs;
    NF_TRY(cost_against(self, part, &costs));
    NF_EACH(self->call->device, lower_potentials, costs.count, .seeding = self->seeding, .costs = costs,
            .replace = self->so_far == 0);
    return NF_OK;
}

static nf_status credit_part(void *argument, const nf_part *part) {
    const seeder *self = argument;
    nf_costs costs;
    NF_TRY(cost_against(self, part, &costs));
    NF_EACH(self->call->device, add_gains, costs.count, .gains = self->gains, .labels = part->labels,
            .seeding = self->seeding, .costs = costs);
    return NF_OK;
}

/* Takes new centres into the potentials and the odds; with none, starts them from the weights. */
static nf_status update_odds(seeder *self, const nf_centres *fresh) {
    nf_device *device = self->call->device;
    int64_t rows = self->sample.source.rows.count;
    self->against = fresh;
    NF_DO(device, fill, self->seeding.greatest, 0, self->sample.problems * (int64_t)sizeof(int64_t));
    NF_TRY(nf_each_part(self->call, &self->sample, lower_part, self));
    NF_DO(device, each, NF_STEP_draw_odds, rows, &self->seeding);
    return device->table->scan(device, self->seeding.odds, rows);
}

static nf_status centres_at(const seeder *self, const int32_t *picks, int64_t count, nf_centres *centres) {
    NF_TRY(nf_new_centres(self->call, &self->sample, count, nf_centre_type(self->sample.source.rows.type),
                          centres));
    return nf_pick_centres(self->call, &self->sample, picks, centres);
}

/* Finds the `each` best of every problem's candidates. */
static nf_status rank_candidates(seeder *self, const int32_t *picks, const int32_t *problem_of, int64_t count,
                                 int64_t each, nf_neighbor *leaders) {
    nf_device *device = self->call->device;
    nf_centres candidates;
    NF_TRY(centres_at(self, picks, count, &candidates));
    NF_NEW_FILLED(device, self->gains, count, 0);
    self->against = &candidates;
    NF_TRY(nf_each_part(self->call, &self->sample, credit_part, self));
    self->against = NULL;

    nf_nearest_job rivals = {.queries = &candidates.points, .candidates = &candidates.points};
    if (each > 1) {
        int32_t *members;
        rivals.k = RIVALS;
        NF_NEW(device, rivals.lists, count * RIVALS);
        if (self->sample.problems > 1) {
            NF_NEW(device, members, count);
            NF_EACH(device, iota, count, .values = members);
            rivals.groups = self->sample.problems;
            rivals.starts = candidates.starts;
            rivals.members = members;
            rivals.probes = problem_of;
            rivals.probe_count = 1;
            rivals.mutual = true;
        }
        NF_DO(device, nearest, &rivals);
    }
    nf_neighbor *keys;
    NF_NEW(device, keys, count);
    NF_EACH(device, rank_candidates, count, .keys = keys, .gains = self->gains, .rivals = rivals.lists,
            .rival_count = rivals.k, .picks = picks, .potentials = self->seeding.potentials,
            .weights = self->sample.weights, .cosine = self->sample.frame.metric == NF_COSINE);
    return nf_least_per_segment(device, keys, count, candidates.starts, self->sample.problems, each, leaders);
}

static nf_status add_centres(seeder *self, int64_t each, int64_t trials, uint64_t seed) {
    nf_device *device = self->call->device;
    int64_t count = self->sample.problems * each, drawn = count * trials;
    int32_t *picks, *problem_of, *taken;
    nf_neighbor *leaders = NULL;
    NF_NEW(device, picks, drawn);
    NF_NEW(device, problem_of, drawn);
    NF_NEW(device, taken, count);
    NF_EACH(device, draw_candidates, drawn, .picks = picks, .problem_of = problem_of,
            .seeding = self->seeding, .each = each * trials, .seed = seed);
    if (trials > 1) {
        NF_NEW(device, leaders, count);
        NF_TRY(rank_candidates(self, picks, problem_of, drawn, each, leaders));
    }
    NF_EACH(device, take_candidates, count, .taken = taken, .chosen = self->chosen, .leaders = leaders,
            .picks = picks, .each = each, .clusters = self->clusters, .so_far = self->so_far);
    if (self->so_far + each == self->clusters) return NF_OK;
    nf_centres fresh;
    NF_TRY(centres_at(self, taken, count, &fresh));
    NF_TRY(update_odds(self, &fresh));
    self->against = NULL;
    return NF_OK;
}

nf_status nf_seed_plus_plus(nf_call *call, const nf_dataset *set, uint64_t seed, const nf_centres *centres) {
    nf_device *device = call->device;
    int64_t mark = nf_mark(device), count = centres->points.rows.count, clusters = count / set->problems;
    seeder self = {.call = call, .clusters = clusters};
    NF_TRY(
        nf_sample_dataset(call, set, nf_max(SAMPLE_PER_CENTRE * clusters, LEAST_SAMPLE), seed, &self.sample));
    int64_t rows = self.sample.source.rows.count;
    self.seeding.rows_each = rows / set->problems;
    NF_NEW(device, self.chosen, count);
    NF_NEW(device, self.seeding.potentials, rows);
    NF_NEW(device, self.seeding.odds, rows + 1);
    NF_NEW(device, self.seeding.greatest, set->problems);
    NF_TRY(nf_load_dataset(call, &self.sample, count));
    NF_TRY(update_odds(&self, NULL));

    int64_t trials = 2 + (int64_t)log((double)clusters), round_mark = nf_mark(device);
    while (self.so_far < clusters) {
        int64_t each = nf_max(nf_min(self.so_far, clusters - self.so_far) / 3, 1);
        NF_TRY(add_centres(&self, each, self.so_far ? trials : 1, nf_random(seed, (uint64_t)self.so_far)));
        self.so_far += each;
        nf_release(device, round_mark);
        NF_TRY(nf_poll(call));
    }
    NF_TRY(nf_pick_centres(call, &self.sample, self.chosen, centres));
    nf_release(device, mark);
    return NF_OK;
}
