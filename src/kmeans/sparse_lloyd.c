/* Lloyd's iteration on sparse rows. As for dense ones, the sums are integers, and only the rows that switched
 * are summed. The centres then move wherever they are marked. */
#include "kmeans/steps/sparse_lloyd.h"
#include "kmeans/sparse.h"
#include "kmeans/steps/seeding.h"

typedef struct lloyd {
    nf_call *call;
    const nf_dataset *set;
    const nf_centres *centres;
    nf_sparse_update update;
    int64_t *weights;         /* on the host: [count][2] as in the sums */
    nf_centre_totals *totals; /* on the host */
} lloyd;

/* ---- Sweeps ---- */

static int64_t blocks_of(const nf_sparse_centres *centres) {
    return nf_div_up(centres->width, NF_COLUMN_BLOCK);
}

static nf_status sweep(nf_device *device, nf_sparse_update update, nf_sweep kind) {
    const nf_sparse_centres *centres = &update.centres;
    update.sweep = kind;
    NF_DO(device, each, nf_step_sweep_centres, blocks_of(centres) * centres->pitch / NF_CENTRE_STRIP,
          &update);
    if (kind == NF_MEASURE_SUMS) return NF_OK;
    NF_DO(device, fill, centres->greatest, 0, 2 * (int64_t)sizeof *centres->greatest);
    NF_EACH(device, total_centres, centres->pitch, .centres = *centres, .partials = update.partials);
    return NF_OK;
}

nf_status nf_measure_sparse_centres(nf_device *device, const nf_sparse_centres *centres) {
    int64_t mark = nf_mark(device);
    nf_sparse_update update = {.centres = *centres};
    NF_NEW(device, update.partials, blocks_of(centres) * centres->pitch);
    NF_TRY(sweep(device, update, NF_MEASURE_CENTRES));
    nf_release(device, mark);
    return NF_OK;
}

/* ---- One iteration ---- */

static nf_status sum_rows(const lloyd *self) {
    nf_device *device = self->call->device;
    return device->table->each(device, nf_step_sum_sparse_rows, self->update.set.rows.count, &self->update);
}

/* Each empty cluster takes one of the rows that lie farthest from their centres, unless it lies at its own.
 */
static nf_status relocate_empty(const lloyd *self) {
    nf_call *call = self->call;
    nf_device *device = call->device;
    const nf_sparse_centres *centres = &self->update.centres;
    const nf_part *part = &self->set->resident;
    int64_t mark = nf_mark(device), host_mark = nf_mark(call->host), empty = 0;
    NF_COPY(device, self->weights, self->update.sums + 2 * centres->width * centres->pitch,
            2 * centres->count);
    for (int64_t c = 0; c < centres->count; c++)
        empty += !self->weights[2 * c] && !self->weights[2 * c + 1];
    if (!empty) return NF_OK;

    nf_costs costs;
    nf_neighbor *keys, *least, *farthest;
    NF_TRY(nf_cost_part(call, self->set, part, self->centres, &costs));
    NF_NEW(device, keys, costs.count);
    NF_NEW(device, least, empty);
    NF_NEW(call->host, farthest, empty);
    NF_EACH(device, farthest_keys, costs.count, .keys = keys, .costs = costs);
    NF_TRY(nf_least_per_segment(device, keys, costs.count, part->starts, 1, empty, least));
    NF_COPY(device, farthest, least, empty);
    for (int32_t c = 0; c < centres->count; c++) {
        if (self->weights[2 * (int64_t)c] || self->weights[2 * (int64_t)c + 1]) continue;
        if (nf_neighbor_distance(*farthest) >= 0) break;
        NF_COPY(device, part->labels + nf_neighbor_id(*farthest++), &c, 1);
    }
    nf_release(call->host, host_mark);
    nf_release(device, mark);
    return sum_rows(self);
}

/* `*shift` gets the sum of the centres' squared shifts. */
static nf_status iterate(const lloyd *self, double *shift) {
    nf_device *device = self->call->device;
    const nf_sparse_update *update = &self->update;
    const nf_sparse_centres *centres = &update->centres;
    NF_TRY(nf_assign_sparse(device, &update->set, centres, self->set->resident.labels));
    NF_TRY(sum_rows(self));
    if (!update->priors) NF_TRY(relocate_empty(self));
    if (centres->normalised) NF_TRY(sweep(device, *update, NF_MEASURE_SUMS));
    NF_DO(device, each, nf_step_weigh_sparse_centres, centres->count, update);
    NF_TRY(sweep(device, *update, NF_MOVE_CENTRES));
    NF_COPY(device, self->totals, centres->totals, centres->count);
    *shift = 0;
    for (int64_t c = 0; c < centres->count; c++)
        *shift += self->totals[c].shift;
    return nf_poll(self->call);
}

/* ---- The loop ---- */

static nf_status set_up(lloyd *self) {
    nf_device *device = self->call->device;
    nf_sparse_update *update = &self->update;
    const nf_sparse_centres *centres = &update->centres;
    NF_NEW(self->call->host, self->weights, 2 * centres->count);
    NF_NEW(self->call->host, self->totals, centres->count);
    NF_NEW(device, update->partials, blocks_of(centres) * centres->pitch);
    NF_NEW(device, update->divisors, centres->count);
    NF_NEW(device, update->units, centres->width + 1);
    NF_NEW_FILLED(device, update->reaches, centres->width, 0);
    NF_NEW_FILLED(device, update->summed, update->set.rows.count, 0xff);
    NF_NEW_FILLED(device, update->sums, 2 * (centres->width + 1) * centres->pitch, 0);
    NF_DO(device, each, nf_step_column_reaches, update->set.rows.count, update);
    return device->table->each(device, nf_step_column_units, centres->width + 1, update);
}

nf_status nf_sparse_lloyd(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                          const nf_lloyd_plan *plan) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), iterations = 0;
    lloyd self = {call, set, centres,
                  .update = {.centres = centres->sparse,
                             .set = set->sparse,
                             .weights = set->weights,
                             .labels = set->resident.labels,
                             .priors = plan->priors}};
    NF_TRY(set_up(&self));
    double shift;
    do {
        NF_TRY(iterate(&self, &shift));
        nf_advance(call, plan->share / (double)plan->max_iter);
    } while (++iterations < plan->max_iter && shift > (plan->allowed_shifts ? plan->allowed_shifts[0] : 0));
    if (plan->iterations) plan->iterations[0] = iterations;
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
