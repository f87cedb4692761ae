/* The steps of Lloyd's update, which turns sums into centres and tests how far they moved. */
#ifndef NF_KMEANS_STEPS_LLOYD_H
#define NF_KMEANS_STEPS_LLOYD_H

#include "ops/jobs.h"
#include "ops/step.h"

#define NF_LLOYD_STEPS(X)                                                                                    \
    X(weigh_centres, 256)                                                                                    \
    X(move_centres, 2048)                                                                                    \
    X(test_convergence, 256)
NF_LLOYD_STEPS(NF_DECLARE_STEP)

/* A problem with an empty cluster waits for the host to give that a row. */
enum { NF_RUNNING = 0, NF_HAS_EMPTY = 1, NF_FINISHED = 2 };

/* The whole of a problem's allowed shift, in fixed point. */
#define NF_SHIFT_LIMIT (INT64_C(1) << 40)

/* Shared by the three steps that turn sums into centres. They act on the problems whose state is `phase`. */
typedef struct nf_update {
    int64_t phase, problems, width, max_iter;
    int64_t *states, *iterations; /* [problems] */
    const double *allowed_shifts; /* [problems] */
    const int64_t *starts;        /* [problems + 1] of the centres */
    const int64_t *sums;          /* as in nf_sums_job, like the next four */
    const double *origin, *units;
    int limbs;
    double limb_unit;
    const double *priors; /* as in nf_lloyd_plan */
    bool normalise;
    double *divisors; /* [centres] a centre's weight, or its sum's length; 0 leaves it where it is */
    int64_t *shifts;  /* [centres] */
    void *centres;
    nf_type type;
} nf_update;

typedef nf_update nf_weigh_centres_args, nf_move_centres_args, nf_test_convergence_args;

NF_SCALAR double nf_prior_sum(const nf_update *a, int64_t centre, int64_t column) {
    if (!a->priors) return 0;
    if (column == a->width) return a->priors[centre];
    return a->priors[centre] *
           (nf_value(a->centres, a->type, centre * a->width + column) - a->origin[column]);
}

NF_SCALAR double nf_centre_sum(const nf_update *a, int64_t centre, int64_t column) {
    const int64_t *sum = a->sums + centre * a->limbs * (a->width + 1) + column;
    return ((double)sum[0] + (a->limbs > 1 ? (double)sum[a->width + 1] / a->limb_unit : 0)) /
               a->units[column] +
           nf_prior_sum(a, centre, column);
}

/* Unit rows have one unit for all columns. The loop has no division, for a GPU runs it on one thread. */
NF_SCALAR double nf_sum_length(const nf_update *a, int64_t centre) {
    const int64_t *high = a->sums + centre * a->limbs * (a->width + 1),
                  *low = high + (a->limbs - 1) * (a->width + 1);
    double squares = 0, step = 1 / a->units[0], low_step = a->limbs > 1 ? 1 / a->limb_unit : 0;
    for (int64_t j = 0; j < a->width; j++) {
        double sum = ((double)high[j] + (double)low[j] * low_step) * step + nf_prior_sum(a, centre, j);
        squares += sum * sum;
    }
    return sqrt(squares);
}

NF_SCALAR void nf_weigh_centres(const nf_update *a, int64_t centre) {
    int64_t *state = &a->states[nf_segment_of(a->starts, a->problems, centre)];
    double divisor = nf_centre_sum(a, centre, a->width);
    if (divisor == 0 && a->phase == NF_RUNNING && !a->priors)
        nf_atomic_swap_if(state, NF_RUNNING, NF_HAS_EMPTY);
    if (a->normalise) {
        divisor = nf_sum_length(a, centre);
    }
    a->divisors[centre] = divisor;
    a->shifts[centre] = 0;
}

/* Under cosine, a centre that its rows give no direction keeps its own, or else takes the first axis. */
NF_SCALAR void nf_keep_direction(const nf_update *a, int64_t centre) {
    int64_t first = centre * a->width, end = first + a->width;
    double squares = 0;
    for (int64_t i = first; i < end; i++)
        squares += nf_value(a->centres, a->type, i) * nf_value(a->centres, a->type, i);
    if (squares == 0) {
        nf_store(a->centres, a->type, first, 1);
        a->shifts[centre] = NF_SHIFT_LIMIT + 1;
    } else if (fabs(squares - 1) > (a->type == NF_FLOAT32 ? 0x1p-22 : 0x1p-40)) {
        for (int64_t i = first; i < end; i++)
            nf_store(a->centres, a->type, i, nf_value(a->centres, a->type, i) / sqrt(squares));
    }
}

enum { NF_COLUMNS_PER_STEP = 4 };

/* i counts fours of columns. Squared shifts add up as shares of what is allowed, rounded up, until they pass
 * it. */
NF_SCALAR void nf_move_centres(const nf_update *a, int64_t i) {
    int64_t fours = nf_div_up(a->width, NF_COLUMNS_PER_STEP), centre = i / fours,
            first = i % fours * NF_COLUMNS_PER_STEP;
    int64_t problem = nf_segment_of(a->starts, a->problems, centre);
    if (a->states[problem] != a->phase) return;
    if (a->divisors[centre] == 0) {
        if (a->normalise && first == 0) nf_keep_direction(a, centre);
        return;
    }
    double moved[NF_COLUMNS_PER_STEP], squares = 0;
    for (int v = 0; v < NF_COLUMNS_PER_STEP; v++) {
        int64_t column = nf_min(first + v, a->width - 1);
        moved[v] = a->origin[column] + nf_centre_sum(a, centre, column) / a->divisors[centre];
        if (a->type == NF_FLOAT32) moved[v] = (float)moved[v];
        double shift = moved[v] - nf_value(a->centres, a->type, centre * a->width + column);
        if (first + v < a->width) squares += shift * shift;
    }
    for (int v = 0; v < NF_COLUMNS_PER_STEP; v++)
        if (first + v < a->width) nf_store(a->centres, a->type, centre * a->width + first + v, moved[v]);
    if (squares > a->allowed_shifts[problem])
        nf_atomic_store(&a->shifts[centre], NF_SHIFT_LIMIT + 1);
    else if (squares > 0)
        nf_atomic_add(&a->shifts[centre],
                      (int64_t)ceil(squares / a->allowed_shifts[problem] * (double)NF_SHIFT_LIMIT));
}

NF_SCALAR void nf_test_convergence(const nf_update *a, int64_t problem) {
    if (a->states[problem] != a->phase) return;
    int64_t shift = 0;
    for (int64_t c = a->starts[problem]; c < a->starts[problem + 1] && shift <= NF_SHIFT_LIMIT; c++)
        shift += a->shifts[c];
    bool finished = ++a->iterations[problem] >= a->max_iter || shift <= NF_SHIFT_LIMIT;
    a->states[problem] = finished ? NF_FINISHED : NF_RUNNING;
}

#endif
