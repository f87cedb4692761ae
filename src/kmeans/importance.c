/* Importance sampling, in which a row's odds follow its weight and its cost. Two passes make one, with no
 * memory for each row of the set: the first finds the totals, and the second lays the odds end to end and
 * takes a row from each of equal strata. A divided set takes one more between them, to learn where each
 * rank's odds begin. */
#include "kmeans/steps/importance.h"
#include "kmeans/kmeans.h"
#include "kmeans/steps/parts.h"
#include "ops/steps/basic.h"

typedef struct sampler {
    nf_call *call;
    const nf_dataset *set;
    const nf_centres *centres;
    double *partials;
    nf_strata strata;
    bool counting; /* the pass only adds up the odds */
} sampler;

static nf_status total_part(void *argument, const nf_part *part) {
    const sampler *self = argument;
    nf_costs costs;
    if (self->centres) NF_TRY(nf_assign_part(self->call, self->set, part, self->centres, NULL));
    NF_TRY(nf_cost_part(self->call, self->set, part, self->centres, &costs));
    NF_EACH(self->call->device, block_inertia, nf_div_up(costs.count, NF_BLOCK_ROWS),
            .partials = self->partials, .costs = costs);
    return NF_OK;
}

/* Each problem's cost at `centres`, or its weight if they are NULL. `totals` is on the device. */
static nf_status find_totals(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                             const double **totals) {
    sampler self = {.call = call, .set = set, .centres = centres};
    double *on_host, *on_device;
    NF_NEW(call->host, on_host, set->problems);
    NF_NEW(call->device, on_device, set->problems);
    if (centres || set->weights) {
        NF_NEW_FILLED(call->device, self.partials, nf_partial_count(set), 0);
        NF_TRY(nf_each_part(call, set, total_part, &self));
        NF_TRY(nf_add_partials(call, set, self.partials, on_host));
    } else {
        for (int64_t p = 0; p < set->problems; p++)
            on_host[p] = (double)set->source.rows.count / (double)set->problems;
    }
    NF_COPY(call->device, on_device, on_host, set->problems);
    *totals = on_device;
    return NF_OK;
}

static nf_status draw_part(void *argument, const nf_part *part) {
    const sampler *self = argument;
    nf_device *device = self->call->device;
    nf_strata strata = self->strata;
    if (self->centres && !part->resident)
        NF_TRY(nf_assign_part(self->call, self->set, part, self->centres, NULL));
    NF_TRY(nf_cost_part(self->call, self->set, part, self->centres, &strata.costs));
    NF_NEW(device, strata.odds, strata.costs.count + 1);
    NF_DO(device, each, nf_step_importance_odds, strata.costs.count, &strata);
    NF_DO(device, scan, strata.odds, strata.costs.count);
    if (!self->counting) NF_DO(device, each, nf_step_draw_strata, self->set->problems * strata.each, &strata);
    return device->table->each(device, nf_step_advance_strata, self->set->problems, &strata);
}

/* Sets `passed`, which is zero, to the odds in the shares of the ranks before this one. */
static nf_status pass_earlier_shares(sampler self) {
    nf_call *call = self.call;
    int64_t problems = self.set->problems, *odds, *earlier;
    NF_NEW(call->host, odds, call->ranks * problems);
    NF_NEW_FILLED(call->host, earlier, problems, 0);
    self.counting = true;
    NF_TRY(nf_each_part(call, self.set, draw_part, &self));
    NF_COPY(call->device, odds + call->rank * problems, self.strata.passed, problems);
    NF_TRY(nf_all_gather(call, call->host, odds, problems * (int64_t)sizeof *odds, call->ranks, 1));
    for (int64_t i = 0; i < call->rank * problems; i++)
        earlier[i % problems] += odds[i];
    NF_COPY(call->device, self.strata.passed, earlier, problems);
    return NF_OK;
}

static nf_status draw(sampler self) {
    nf_call *call = self.call;
    if (!nf_is_divided(call, self.set)) return nf_each_part_in_order(call, self.set, draw_part, &self);
    int64_t count = self.strata.each * self.set->problems;
    NF_TRY(pass_earlier_shares(self));
    NF_NEW_FILLED(call->device, self.strata.drawn, count, 0);
    NF_TRY(nf_each_part_in_order(call, self.set, draw_part, &self));
    NF_TRY(nf_all_reduce(call, call->device, NF_SUM, (int64_t *)self.strata.drawn, count));
    return call->device->table->each(call->device, nf_step_take_drawn, count, &self.strata);
}

nf_status nf_sample_by_importance(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                                  int64_t each, uint64_t seed, nf_dataset *sample, const int32_t **picks) {
    nf_device *device = call->device;
    int64_t count = each * set->problems;
    sampler self = {.call = call, .set = set, .centres = centres, .strata = {.each = each, .seed = seed}};
    nf_strata *strata = &self.strata;
    NF_NEW_FILLED(device, strata->picks, count, 0);
    if (centres) NF_NEW_FILLED(device, strata->weights, count, 0);

    int64_t mark = nf_mark(device), host_mark = nf_mark(call->host);
    /* These rows stand where the odds are all equal, or all zero. */
    int64_t population = set->source.rows.count / set->problems;
    if (each <= population)
        NF_EACH(device, draw_distinct, count, .picks = strata->picks, .draws = each, .population = population,
                .seed = seed);
    if (centres || set->weights) {
        NF_NEW_FILLED(device, strata->passed, set->problems, 0);
        NF_TRY(find_totals(call, set, NULL, &strata->total_weights));
        if (centres) NF_TRY(find_totals(call, set, centres, &strata->total_costs));
        NF_TRY(draw(self));
    }
    nf_release(device, mark);
    nf_release(call->host, host_mark);

    *sample = (nf_dataset){.sparse = set->sparse,
                           .box = set->box,
                           .scaling = set->scaling,
                           .weights = strata->weights,
                           .problems = set->problems,
                           .divided = set->divided};
    *picks = strata->picks;
    return nf_pick(call, &set->source, strata->picks, count, &sample->source);
}
