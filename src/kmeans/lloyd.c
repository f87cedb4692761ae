/* Lloyd's iteration: assign, sum the rows that switched, move the centres, and test the shift on the device.
 *
 * Sums are integers, so they are the same however the rows were split, and can be corrected for ever without
 * drift. Resident rows keep theirs between iterations; streamed rows keep no state, and are summed afresh.
 * The ranks of a group add theirs together, and each moves all the centres. */
#include "kmeans/steps/lloyd.h"
#include "kmeans/sparse.h"

/* Up to this many iterations are queued between reads of their state. A finished problem skips the rest. */
enum { LONGEST_BURST = 10 };
static const double BURST_PRODUCTS = 0x1p43;

typedef struct lloyd {
    nf_call *call;
    const nf_dataset *set;
    const nf_centres *centres;
    nf_sums_job kept; /* of the resident rows */
    int64_t *totals;  /* `kept` plus streamed rows and those of other ranks, where there are any */
    int64_t sum_count;
    bool partial; /* not all of the set's rows are resident here, or not on every rank */
    nf_update update;
} lloyd;

/* ---- Fixed point ---- */

/* Whether one limb's steps are far finer than the differences within every column. A column whose sample
 * shows none is held to the finest of the others. */
static bool one_limb_is_enough(const nf_bounding_box *box, int bits) {
    double finest = INFINITY;
    for (int64_t j = 0; j < box->width; j++)
        finest = fmin(finest, box->grain[j]);
    for (int64_t j = 0; j < box->width; j++)
        if (ldexp(nf_box_reach(box, j), 14 - bits) > (isfinite(box->grain[j]) ? box->grain[j] : finest))
            return false;
    return isfinite(finest);
}

static int limb_bits(const nf_dataset *set) {
    return 62 - nf_bits_for(set->source.rows.count);
}

static int limb_count(const nf_dataset *set) {
    if (set->weights || set->source.rows.type == NF_FLOAT64) return 2;
    return nf_normalises(set->scaling.metric) || one_limb_is_enough(set->box, limb_bits(set)) ? 1 : 2;
}

/* 2^12 steps of the last limb, and 2^20 times the rounding of a short row less the origin. */
double nf_sums_resolution(const nf_dataset *set) {
    double step = ldexp(1, -limb_count(set) * limb_bits(set)), squares = 0;
    for (int64_t j = 0; j < set->box->width; j++) {
        double resolution = 0x1p12 * step * nf_box_reach(set->box, j) + 0x1p-33 * fabs(set->box->middle[j]);
        squares += resolution * resolution;
    }
    return sqrt(squares);
}

/* Chooses the finest steps at which no sum can overflow, and a second limb where one is coarser than the
 * data. */
static nf_status choose_fixed_point(nf_call *call, const nf_dataset *set, nf_sums_job *job) {
    const nf_bounding_box *box = set->box;
    int64_t width = box->width;
    int bits = limb_bits(set);
    bool normalises = nf_normalises(set->scaling.metric);
    double *values, *on_device, reach = 0, spread = 0;
    NF_NEW(call->host, values, 2 * width + 1);
    NF_NEW(call->device, on_device, 2 * width + 1);
    for (int64_t j = 0; j < width; j++) {
        double column_reach = normalises ? 1 : nf_box_reach(box, j);
        values[j] = normalises ? 0 : box->middle[j];
        values[width + j] = ldexp(1, bits - 1 - ilogb(fmax(column_reach, 0x1p-900)));
        reach = fmax(reach, column_reach);
        spread = fmax(spread, normalises ? 1 : box->spread[j]);
    }
    values[2 * width] = ldexp(1, bits);
    NF_COPY(call->device, on_device, values, 2 * width + 1);
    NF_REQUIRE(call, spread == 0 || ldexp(reach, -2 * bits) < 0x1p-12 * spread,
               "%s has values %.3g from the bulk, which spans only %.3g: remove the outliers",
               set->source.name, reach, spread);
    job->origin = on_device;
    job->units = on_device + width;
    job->limbs = limb_count(set);
    job->limb_unit = ldexp(1, bits);
    return NF_OK;
}

/* ---- One iteration ---- */

static nf_status forget_sums(const lloyd *self) {
    nf_device *device = self->call->device;
    NF_DO(device, fill, self->kept.sums, 0, self->sum_count * (int64_t)sizeof(int64_t));
    NF_DO(device, fill, self->kept.summed, 0xff,
          self->set->resident.points.rows.count * (int64_t)sizeof(int32_t));
    return NF_OK;
}

static nf_status assign_and_sum(void *argument, const nf_part *part) {
    const lloyd *self = argument;
    nf_device *device = self->call->device;
    NF_TRY(nf_assign_part(self->call, self->set, part, self->centres, self->update.states));
    nf_sums_job job = self->kept;
    job.rows = &part->points;
    job.weights = part->weights;
    job.labels = part->labels;
    if (!part->resident) {
        job.sums = self->totals;
        NF_NEW_FILLED(device, job.summed, part->points.rows.count, 0xff);
    }
    NF_DO(device, centre_sums, &job);
    if (part->resident && self->partial) NF_COPY(device, self->totals, job.sums, self->sum_count);
    return NF_OK;
}

static nf_status update_centres(const lloyd *self, const int64_t *sums, int64_t phase) {
    nf_device *device = self->call->device;
    const nf_rows *centres = &self->centres->points.rows;
    nf_update update = self->update;
    update.sums = sums;
    update.phase = phase;
    NF_DO(device, each, nf_step_weigh_centres, centres->count, &update);
    NF_DO(device, each, nf_step_move_centres, centres->count * nf_div_up(centres->width, NF_COLUMNS_PER_STEP),
          &update);
    NF_DO(device, each, nf_step_test_convergence, update.problems, &update);
    return device->table->pack(device, &self->centres->points);
}

static nf_status iterate(lloyd *self) {
    nf_device *device = self->call->device;
    if (self->call->internal.resum) NF_TRY(forget_sums(self));
    if (!self->set->resident.resident)
        NF_DO(device, fill, self->totals, 0, self->sum_count * (int64_t)sizeof(int64_t));
    NF_TRY(nf_each_part(self->call, self->set, assign_and_sum, self));
    NF_TRY(nf_all_reduce_pass(self->call, self->set, device, NF_SUM, self->totals, self->sum_count));
    return update_centres(self, self->partial ? self->totals : self->kept.sums, NF_RUNNING);
}

/* Completes the iteration of the problems that stopped at an empty cluster. */
static nf_status relocate_empty(const lloyd *self, const int64_t *states) {
    nf_device *device = self->call->device;
    int64_t mark = nf_mark(device);
    nf_sums_job job = self->kept;
    job.sums = self->totals;
    if (!self->partial) {
        NF_NEW(device, job.sums, self->sum_count);
        NF_COPY(device, job.sums, self->kept.sums, self->sum_count);
    }
    NF_TRY(nf_relocate_empty(self->call, self->set, self->centres, states, &job));
    NF_TRY(update_centres(self, job.sums, NF_HAS_EMPTY));
    nf_release(device, mark);
    return NF_OK;
}

/* ---- The loop ---- */

static nf_status set_up(lloyd *self, const nf_lloyd_plan *plan) {
    nf_device *device = self->call->device;
    const nf_dataset *set = self->set;
    const nf_rows *centres = &self->centres->points.rows;
    nf_sums_job *kept = &self->kept;
    NF_TRY(choose_fixed_point(self->call, set, kept));
    kept->centres = centres->count;
    self->sum_count = centres->count * kept->limbs * (centres->width + 1);
    self->partial =
        nf_is_divided(self->call, set) || set->resident.points.rows.count < set->source.rows.count;
    NF_NEW(device, kept->sums, self->sum_count);
    if (self->partial) NF_NEW(device, self->totals, self->sum_count);
    NF_NEW(device, kept->summed, set->resident.points.rows.count);
    NF_TRY(forget_sums(self));

    int64_t *counters;
    NF_NEW_FILLED(device, counters, 3 * set->problems, 0);
    double *allowed = (double *)(counters + 2 * set->problems);
    if (plan->allowed_shifts) NF_COPY(device, allowed, plan->allowed_shifts, set->problems);
    self->update = (nf_update){.problems = set->problems,
                               .width = centres->width,
                               .max_iter = plan->max_iter,
                               .states = counters,
                               .iterations = counters + set->problems,
                               .allowed_shifts = allowed,
                               .starts = self->centres->starts,
                               .origin = kept->origin,
                               .units = kept->units,
                               .limbs = kept->limbs,
                               .limb_unit = kept->limb_unit,
                               .priors = plan->priors,
                               .normalise = nf_normalises(set->scaling.metric),
                               .centres = (void *)centres->data,
                               .type = centres->type};
    NF_NEW(device, self->update.divisors, centres->count);
    NF_NEW(device, self->update.shifts, centres->count);
    return NF_OK;
}

static int64_t burst_length(const lloyd *self) {
    const nf_rows *centres = &self->centres->points.rows;
    double products = (double)self->set->source.rows.count * (double)(centres->count * centres->width);
    if (self->partial) return 1;
    return (int64_t)fmax(1, fmin(BURST_PRODUCTS * (double)self->set->problems / products, LONGEST_BURST));
}

static bool any_in_state(const int64_t *states, int64_t problems, int64_t state) {
    for (int64_t p = 0; p < problems; p++)
        if (states[p] == state) return true;
    return false;
}

nf_status nf_lloyd(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                   const nf_lloyd_plan *plan) {
    if (nf_has_sparse_rows(set)) return nf_sparse_lloyd(call, set, centres, plan);
    nf_device *device = call->device;
    int64_t mark = nf_mark(device), host_mark = nf_mark(call->host), problems = set->problems, *states;
    lloyd self = {.call = call, .set = set, .centres = centres};
    NF_TRY(set_up(&self, plan));
    NF_NEW(call->host, states, 2 * problems); /* then the iterations */

    int64_t queued = 0;
    do {
        int64_t burst = nf_clamp(plan->max_iter - queued, 1, burst_length(&self));
        for (int64_t i = 0; i < burst; i++) {
            NF_TRY(iterate(&self));
            if (queued++ < plan->max_iter) nf_advance(call, plan->share / (double)plan->max_iter);
        }
        NF_COPY(device, states, self.update.states, 2 * problems);
        if (any_in_state(states, problems, NF_HAS_EMPTY)) {
            NF_TRY(relocate_empty(&self, states));
            NF_COPY(device, states, self.update.states, 2 * problems);
        }
        NF_TRY(nf_poll(call));
    } while (any_in_state(states, problems, NF_RUNNING));

    if (plan->iterations) memcpy(plan->iterations, states + problems, (size_t)problems * sizeof *states);
    nf_release(device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
