/* The first centres: distinct random rows, or greedy k-means++ in rounds.
 *
 * Greedy k-means++ draws a few candidates for each new centre, with odds in proportion to their potentials,
 * and keeps the one that removes most potential. Here a round does that for many centres at once, so that K
 * centres take about 5 ln K passes over a sample instead of K, each a matrix product. Rounds are small at the
 * start, where every centre changes the odds, and at the end, where the last uncovered clusters need exactly
 * one centre each.
 *
 * The sample is drawn by the potentials of the whole set, and again whenever most of its potential is gone,
 * so that a few far rows are in it by the time that they matter. */
#include "kmeans/steps/seeding.h"
#include "kmeans/sparse.h"
#include "kmeans/steps/parts.h"
#include "ops/steps/basic.h"

/* Against 32 rows a centre, 12 seed 4,096 centres a third faster, for 0.3% more inertia. */
enum { SAMPLE_PER_CENTRE = 12, LEAST_SAMPLE = 16384, RIVALS = 12 };

/* A sample is stale once a problem has less than this share of the potential that it was drawn with. */
static const double STALE = 0.125;

nf_status nf_init_random(nf_call *call, const nf_dataset *set, uint64_t seed, const nf_centres *centres) {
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
    const int32_t *origins; /* the sample's rows in the set; NULL where it is the set */
    double *drawn_with;     /* [problems] on the host: the sample's potential when it was drawn */
    nf_seeding seeding;
    int32_t *chosen;          /* [problems][clusters] rows of the set */
    int64_t clusters, so_far; /* per problem */

    /* For the pass under way. */
    const nf_centres *against;
    bool replace;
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
            .replace = self->replace);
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

/* Takes new centres into the potentials and the odds, or replaces them; with none, by the weights. */
static nf_status update_odds(seeder *self, const nf_centres *fresh, bool replace) {
    nf_device *device = self->call->device;
    int64_t rows = self->sample.source.rows.count;
    self->replace = replace;
    NF_DO(device, fill, self->seeding.greatest, 0, self->sample.problems * (int64_t)sizeof(int64_t));
    self->against = fresh;
    nf_status lowered = nf_each_part(self->call, &self->sample, lower_part, self);
    self->against = NULL;
    NF_TRY(lowered);
    NF_TRY(nf_all_gather_pass(self->call, &self->sample, self->seeding.potentials, sizeof(double)));
    NF_TRY(nf_all_reduce_pass(self->call, &self->sample, device, NF_MAX, self->seeding.greatest,
                              self->sample.problems));
    NF_DO(device, each, nf_step_draw_odds, rows, &self->seeding);
    return device->table->scan(device, self->seeding.odds, rows);
}

static nf_status centres_at(const seeder *self, const int32_t *picks, int64_t count, nf_centres *centres) {
    NF_TRY(nf_new_centres(self->call, &self->sample, count, nf_centre_type(self->sample.source.rows.type),
                          centres));
    return nf_pick_centres(self->call, &self->sample, picks, centres);
}

/* Finds the `each` best of every problem's candidates. */
static nf_status score_candidates(seeder *self, const int32_t *picks, const int32_t *problem_of,
                                  int64_t count, int64_t each, nf_neighbor *least) {
    nf_device *device = self->call->device;
    nf_centres candidates;
    NF_TRY(centres_at(self, picks, count, &candidates));
    NF_NEW_FILLED(device, self->gains, count, 0);
    self->against = &candidates;
    NF_TRY(nf_each_part(self->call, &self->sample, credit_part, self));
    self->against = NULL;
    NF_TRY(nf_all_reduce_pass(self->call, &self->sample, device, NF_SUM, self->gains, count));

    nf_nearest_job rivals = {.queries = &candidates.points, .candidates = &candidates.points};
    if (each > 1) {
        int32_t *members;
        rivals.k = RIVALS;
        NF_NEW(device, rivals.lists, count * RIVALS);
        if (self->sample.problems > 1) {
            NF_NEW(device, members, count);
            NF_EACH(device, iota, count, .values = members);
            rivals.buckets = self->sample.problems;
            rivals.starts = candidates.starts;
            rivals.members = members;
            rivals.probes = problem_of;
            rivals.probe_count = 1;
            rivals.mutual = true;
        }
        NF_TRY(nf_has_sparse_rows(&self->sample) ? nf_sparse_rivals(device, &self->sample.sparse, picks,
                                                                    &candidates.sparse, RIVALS, rivals.lists)
                                                 : device->table->nearest(device, &rivals));
    }
    nf_neighbor *keys;
    NF_NEW(device, keys, count);
    NF_EACH(device, score_candidates, count, .keys = keys, .gains = self->gains, .rivals = rivals.lists,
            .rival_count = rivals.k, .picks = picks, .potentials = self->seeding.potentials,
            .weights = self->sample.weights, .squared = nf_normalises(self->sample.scaling.metric));
    return nf_least_per_segment(device, keys, count, candidates.starts, self->sample.problems, each, least);
}

static nf_status add_centres(seeder *self, int64_t each, int64_t trials, uint64_t seed) {
    nf_device *device = self->call->device;
    int64_t count = self->sample.problems * each, drawn = count * trials;
    int32_t *picks, *problem_of, *taken;
    nf_neighbor *least = NULL;
    NF_NEW(device, picks, drawn);
    NF_NEW(device, problem_of, drawn);
    NF_NEW(device, taken, count);
    NF_EACH(device, draw_candidates, drawn, .picks = picks, .problem_of = problem_of,
            .seeding = self->seeding, .each = each * trials, .seed = seed);
    if (trials > 1) {
        NF_NEW(device, least, count);
        NF_TRY(score_candidates(self, picks, problem_of, drawn, each, least));
    }
    NF_EACH(device, take_candidates, count, .taken = taken, .chosen = self->chosen, .least = least,
            .picks = picks, .origins = self->origins, .each = each, .clusters = self->clusters,
            .so_far = self->so_far);
    if (self->so_far + each == self->clusters) return NF_OK;
    nf_centres fresh;
    NF_TRY(centres_at(self, taken, count, &fresh));
    NF_TRY(update_odds(self, &fresh, self->so_far == 0));
    return NF_OK;
}

/* Each problem's potential in the sample. `totals` is on the host. */
static nf_status total_potentials(const seeder *self, double *totals) {
    nf_call *call = self->call;
    int64_t problems = self->sample.problems, *ends, *greatest;
    NF_NEW(call->host, ends, problems + 1);
    NF_NEW(call->host, greatest, problems);
    nf_rows column = {self->seeding.odds, NF_INT64, problems + 1, 1, self->seeding.rows_each * 8, NULL};
    NF_DO(call->device, copy, ends, sizeof *ends, &column);
    NF_COPY(call->device, greatest, self->seeding.greatest, problems);
    for (int64_t p = 0; p < problems; p++)
        totals[p] = (double)(ends[p + 1] - ends[p]) * nf_key_double(greatest[p]);
    return NF_OK;
}

/* The first sample, drawn by weight alone, serves for one centre. */
static nf_status check_stale(const seeder *self, bool *stale) {
    *stale = self->origins && self->so_far == 1;
    if (!self->origins || *stale) return NF_OK;
    double *totals;
    NF_NEW(self->call->host, totals, self->sample.problems);
    NF_TRY(total_potentials(self, totals));
    for (int64_t p = 0; p < self->sample.problems; p++)
        *stale |= totals[p] < STALE * self->drawn_with[p];
    return NF_OK;
}

static nf_status centres_so_far(const seeder *self, const nf_dataset *set, nf_centres *centres) {
    int64_t count = set->problems * self->so_far;
    int32_t *picks;
    NF_NEW(self->call->device, picks, count);
    nf_rows chosen = {self->chosen, NF_UINT8, set->problems, self->so_far * 4, self->clusters * 4, NULL};
    NF_DO(self->call->device, copy, picks, chosen.width, &chosen);
    NF_TRY(nf_new_centres(self->call, set, count, nf_centre_type(set->source.rows.type), centres));
    return nf_pick_centres(self->call, set, picks, centres);
}

static nf_status draw_sample(seeder *self, const nf_dataset *set, uint64_t seed) {
    nf_centres centres;
    const nf_centres *against = self->so_far ? &centres : NULL;
    if (against) NF_TRY(centres_so_far(self, set, &centres));
    self->sample = *set;
    if (self->seeding.rows_each * set->problems < set->source.rows.count)
        NF_TRY(nf_sample_by_importance(self->call, set, against, self->seeding.rows_each, seed, &self->sample,
                                       &self->origins));
    NF_TRY(nf_load_dataset(self->call, &self->sample, set->problems * self->clusters));
    NF_TRY(update_odds(self, against, true));
    return against ? total_potentials(self, self->drawn_with) : NF_OK;
}

/* Adds centres until there are enough or the sample is stale. */
static nf_status use_sample(seeder *self, uint64_t seed) {
    nf_call *call = self->call;
    int64_t trials = 2 + (int64_t)log((double)self->clusters);
    for (bool stale = false; !stale && self->so_far < self->clusters;) {
        int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
        int64_t each = nf_max(nf_min(self->so_far, self->clusters - self->so_far) / 3, 1);
        NF_TRY(add_centres(self, each, self->so_far ? trials : 1, nf_random(seed, (uint64_t)self->so_far)));
        self->so_far += each;
        NF_TRY(check_stale(self, &stale));
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
        NF_TRY(nf_poll(call));
    }
    return NF_OK;
}

nf_status nf_init_plus_plus(nf_call *call, const nf_dataset *set, uint64_t seed, const nf_centres *centres) {
    nf_device *device = call->device;
    int64_t mark = nf_mark(device), host_mark = nf_mark(call->host), count = centres->points.rows.count;
    seeder self = {.call = call, .clusters = count / set->problems};
    self.seeding.rows_each = nf_min(nf_max(SAMPLE_PER_CENTRE * self.clusters, LEAST_SAMPLE),
                                    set->source.rows.count / set->problems);
    int64_t rows = self.seeding.rows_each * set->problems;
    NF_NEW(device, self.chosen, count);
    NF_NEW(device, self.seeding.potentials, rows);
    NF_NEW(device, self.seeding.odds, rows + 1);
    NF_NEW(device, self.seeding.greatest, set->problems);
    NF_NEW(call->host, self.drawn_with, set->problems);
    while (self.so_far < self.clusters) {
        int64_t sample_mark = nf_mark(device), sample_host_mark = nf_mark(call->host);
        NF_TRY(draw_sample(&self, set, nf_random(seed, (uint64_t)(self.clusters + self.so_far))));
        NF_TRY(use_sample(&self, seed));
        nf_release(device, sample_mark);
        nf_release(call->host, sample_host_mark);
    }
    NF_TRY(nf_pick_centres(call, set, self.chosen, centres));
    nf_release(device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
