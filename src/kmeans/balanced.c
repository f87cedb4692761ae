/* Balanced hierarchical k-means, on a sample: make sqrt(K) coarse groups, split each in proportion to its
 * size, then let all the centres settle together while starved clusters are reseeded inside the largest. */
#include "core/groups.h"
#include "kmeans/kmeans.h"

enum { LEVEL_ITERATIONS = 6, SETTLING_ROUNDS = 2, SETTLING_ITERATIONS = 2 };

/* As shares of the mean size: a cluster below the first is moved into one above the second. */
static const double STARVED = 0.4, CROWDED = 1.5;

typedef struct grouping {
    nf_call *call;
    const nf_dataset *set;
    const nf_centres *centres;
    int32_t *labels;
    nf_groups groups;
    int64_t *starts; /* groups.starts, on the host */
} grouping;

static nf_status label_part(void *argument, const nf_part *part) {
    const grouping *self = argument;
    NF_TRY(nf_assign_part(self->call, self->set, part, self->centres, NULL));
    NF_COPY(self->call->device, self->labels + part->first, part->labels, part->points.rows.count);
    return NF_OK;
}

static nf_status group_rows(nf_call *call, const nf_dataset *set, const nf_centres *centres, grouping *self) {
    int64_t rows = set->source.rows.count, count = centres->points.rows.count;
    *self = (grouping){.call = call, .set = set, .centres = centres};
    NF_NEW(call->device, self->labels, rows);
    NF_TRY(nf_each_part(call, set, label_part, self));
    NF_TRY(nf_group(call->device, self->labels, rows, 1, 1, count, &self->groups));
    NF_NEW(call->host, self->starts, count + 1);
    NF_COPY(call->device, self->starts, self->groups.starts, count + 1);
    return NF_OK;
}

/* The rows at these host `positions` among the groups' members. */
static nf_status members_at(nf_device *device, const grouping *grouped, const int32_t *positions,
                            int64_t count, int32_t **rows) {
    int32_t *picks;
    NF_NEW(device, picks, count);
    NF_NEW(device, *rows, count);
    NF_COPY(device, picks, positions, count);
    NF_EACH(device, gather_ids, count, .to = *rows, .from = grouped->groups.members, .picks = picks);
    return NF_OK;
}

/* Every group with rows gets one centre, and the rest go by size; so no group gets more centres than rows. */
static void share_centres(const int64_t *row_starts, int64_t groups, int64_t count, int64_t *starts) {
    int64_t filled = 0;
    for (int64_t g = 0; g < groups; g++)
        filled += row_starts[g + 1] > row_starts[g];
    int64_t further_rows = nf_max(row_starts[groups] - filled, 1);
    starts[0] = 0;
    for (int64_t g = 0, seen = 0; g < groups; g++) {
        seen += row_starts[g + 1] > row_starts[g];
        starts[g + 1] = seen + (row_starts[g + 1] - seen) * (count - filled) / further_rows;
    }
}

/* Clusters each coarse group on its own, all as one batch of problems. */
static nf_status split_groups(nf_call *call, const grouping *coarse, uint64_t seed,
                              const nf_centres *centres) {
    nf_device *device = call->device;
    int64_t groups = coarse->groups.count, count = centres->points.rows.count, *starts, *starts_on_device;
    int32_t *positions, *first_rows;
    NF_NEW(call->host, starts, groups + 1);
    NF_NEW(call->host, positions, count);
    share_centres(coarse->starts, groups, count, starts);
    for (int64_t g = 0; g < groups; g++)
        for (int64_t c = starts[g], size = coarse->starts[g + 1] - coarse->starts[g]; c < starts[g + 1]; c++)
            positions[c] = (int32_t)(coarse->starts[g] + nf_shuffled(seed, c - starts[g], size));
    NF_TRY(members_at(device, coarse, positions, count, &first_rows));
    NF_TRY(nf_pick_centres(call, coarse->set, first_rows, centres));
    NF_NEW(device, starts_on_device, groups + 1);
    NF_COPY(device, starts_on_device, starts, groups + 1);

    nf_dataset batch;
    NF_TRY(
        nf_pick_dataset(call, coarse->set, coarse->groups.members, coarse->set->source.rows.count, &batch));
    batch.problems = groups;
    batch.starts = coarse->groups.starts;
    NF_TRY(nf_load_dataset(call, &batch, count));
    nf_centres by_group = {centres->points, starts_on_device};
    return nf_lloyd(call, &batch, &by_group, &(nf_lloyd_plan){.max_iter = LEVEL_ITERATIONS});
}

/* Moves the smallest clusters' centres next to the largest ones', which the following iterations then split.
 */
static nf_status reseed_starved(nf_call *call, const nf_dataset *set, uint64_t seed,
                                const nf_centres *centres) {
    nf_device *device = call->device, *host = call->host;
    const nf_rows *values = &centres->points.rows;
    grouping fine;
    uint64_t *by_size;
    int32_t *positions, *pairs, *pairs_on_device, *rows;
    NF_TRY(group_rows(call, set, centres, &fine));
    NF_NEW(host, by_size, values->count);
    NF_NEW(host, positions, values->count);
    NF_NEW(host, pairs, values->count);
    for (int64_t c = 0; c < values->count; c++)
        by_size[c] = nf_pair((uint32_t)(fine.starts[c + 1] - fine.starts[c]), (uint32_t)c);
    NF_DO(host, sort, by_size, values->count, 32, 32 + nf_bits_for(set->source.rows.count + 1));

    double mean = (double)set->source.rows.count / (double)values->count;
    int64_t moves = 0;
    for (; moves < values->count / 2; moves++) {
        uint64_t small = by_size[moves], large = by_size[values->count - 1 - moves];
        if ((double)(small >> 32) >= STARVED * mean || (double)(large >> 32) <= CROWDED * mean) break;
        pairs[2 * moves] = (int32_t)(uint32_t)small;
        pairs[2 * moves + 1] = (int32_t)(uint32_t)large;
        positions[moves] =
            (int32_t)(fine.starts[(uint32_t)large] + (int64_t)(nf_random(seed, large) % (large >> 32)));
    }
    if (moves == 0) return NF_OK;
    nf_source members;
    NF_TRY(members_at(device, &fine, positions, moves, &rows));
    NF_TRY(nf_pick(call, &set->source, rows, moves, &members));
    NF_TRY(nf_fetch(call, &members));
    NF_NEW(device, pairs_on_device, 2 * moves);
    NF_COPY(device, pairs_on_device, pairs, 2 * moves);
    nf_points measured;
    NF_TRY(nf_measure(call, &members.rows, &set->frame, &measured));
    NF_EACH(device, split_centres, moves * values->width, .centres = (void *)values->data,
            .type = values->type, .pairs = pairs_on_device, .members = members.rows,
            .inverse_norms = measured.inverse_norms);
    return device->table->pack(device, &centres->points);
}

nf_status nf_fit_balanced(nf_call *call, const nf_dataset *set, int64_t per_centre, uint64_t seed,
                          const nf_centres *centres, int64_t *iterations) {
    nf_device *device = call->device;
    int64_t mark = nf_mark(device), count = centres->points.rows.count;
    nf_dataset sample;
    nf_centres coarse;
    grouping grouped;
    NF_TRY(nf_sample_dataset(call, set, per_centre * count, nf_random(seed, 0), &sample));
    NF_TRY(nf_load_dataset(call, &sample, count));

    int64_t loaded = nf_mark(device);
    NF_TRY(nf_new_centres(call, &sample, llround(sqrt((double)count)), centres->points.rows.type, &coarse));
    NF_TRY(nf_seed_at_random(call, &sample, nf_random(seed, 1), &coarse));
    NF_TRY(nf_lloyd(call, &sample, &coarse, &(nf_lloyd_plan){.max_iter = LEVEL_ITERATIONS}));
    NF_TRY(group_rows(call, &sample, &coarse, &grouped));
    NF_TRY(split_groups(call, &grouped, nf_random(seed, 2), centres));
    for (uint64_t round = 0; round < SETTLING_ROUNDS; round++) {
        nf_release(device, loaded);
        NF_TRY(reseed_starved(call, &sample, nf_random(seed, 3 + round), centres));
        NF_TRY(nf_lloyd(call, &sample, centres,
                        &(nf_lloyd_plan){.max_iter = SETTLING_ITERATIONS, .iterations = iterations}));
    }
    nf_release(device, mark);
    return NF_OK;
}
