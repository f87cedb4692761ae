/* The error bound that makes a rounded shortlist exact. All lengths are in the scaling's units.
 *
 * A back end rounds row x to x', keeps the residual |x - x'|, and ranks candidates c by
 *     score = x'.c' - |c'|^2 / 2 = (|x'|^2 - |x' - c'|^2) / 2,
 * computed to within gamma (|x'| |c'| + |c'|^2 / 2). By the triangle inequality the true distance is within
 * the two residuals of |x' - c'|, so the margin shrinks with the distance, and near neighbours are told apart
 * best. A candidate within distance d has |c'| <= |x'| + d, so a far outlier widens nobody else's margin.
 *
 * Cosine is the Euclidean case on unit rows. A zero row acts as a unit row along an axis of its own: it
 * normalises to zero, is centred like any row, and the squared length of a unit row is added to its squared
 * norm. Dot scores are x'.c' alone. */
#ifndef NF_OPS_BOUND_H
#define NF_OPS_BOUND_H

#include "ops/jobs.h"

/* What is known of all the candidates. Residuals and norms are rounded up. */
typedef struct nf_bound {
    nf_metric metric;
    float gamma;              /* below 1/3 */
    float norm, residual;     /* the greatest |c'| and |c - c'| */
    float relative, absolute; /* each residual is also at most relative |c'| + absolute; relative < 1/2 */
} nf_bound;

/* Covers this file's own float32 arithmetic, a few more roundings of a score on the way here, and direct
 * distances that tie once rounded to float32. */
#define NF_BOUND_SLACK 0x1p-18f

/* These give `a` if `b` is NaN. On x86, fminf and fmaxf are library calls. */
NF_SCALAR float nf_smaller(float a, float b) {
    return b < a ? b : a;
}

NF_SCALAR float nf_larger(float a, float b) {
    return b > a ? b : a;
}

/* The largest error of the score of a candidate that is within `distance` of the query, both rounded. */
NF_SCALAR float nf_score_error(const nf_bound *bound, float norm, float distance) {
    float other = nf_smaller(bound->norm, norm + distance);
    return (bound->gamma + NF_BOUND_SLACK) * (norm * other + other * other / 2) +
           NF_BOUND_SLACK * norm * norm / 2 + 0x1p-120f;
}

/* The largest residual of a candidate that is within `distance` of the query, either of them rounded or
 * not. */
NF_SCALAR float nf_candidate_residual(const nf_bound *bound, float norm, float residual, float distance) {
    float other = (norm + residual + distance + bound->absolute) * (1 + 2 * bound->relative);
    return nf_smaller(bound->residual, bound->relative * other + bound->absolute);
}

NF_SCALAR float nf_dot_error(const nf_bound *bound, float norm, float residual) {
    float rounding = residual * (bound->norm + bound->residual) + norm * bound->residual;
    return rounding * (1 + NF_BOUND_SLACK) + (bound->gamma + NF_BOUND_SLACK) * norm * bound->norm + 0x1p-120f;
}

/* The least score that a candidate within the true `distance` can have. The query has |x'|^2 = `square`. */
NF_SCALAR float nf_score_within(const nf_bound *bound, float square, float residual, float distance) {
    float norm = sqrtf(square);
    if (nf_is_product(bound->metric)) return -distance - nf_dot_error(bound, norm, residual);
    float rounded =
        (distance + residual + nf_candidate_residual(bound, norm, residual, distance)) * (1 + NF_BOUND_SLACK);
    return (square - rounded * rounded) / 2 - nf_score_error(bound, norm, rounded);
}

/* The greatest true distance that a candidate with at least this score can have. */
NF_SCALAR float nf_distance_scoring(const nf_bound *bound, float square, float residual, float score) {
    float norm = sqrtf(square);
    if (nf_is_product(bound->metric)) return nf_dot_error(bound, norm, residual) - score;
    /* The error depends on the rounded distance r. Twice it is at most g (6 |x'|^2 + 3 r^2), which gives a
     * first r that no outlier among the candidates can inflate; then tighten once. */
    float apparent = nf_larger(0, square - 2 * score);
    float g = bound->gamma + 2 * NF_BOUND_SLACK;
    float rounded = sqrtf((apparent + 6 * g * square + 0x1p-119f) / (1 - 3 * g));
    rounded = sqrtf(apparent + 2 * nf_score_error(bound, norm, rounded));
    return (rounded + residual + nf_candidate_residual(bound, norm, residual, rounded)) *
           (1 + NF_BOUND_SLACK);
}

/* The least true distance that a candidate with at most this score can have. Not for dot. */
NF_SCALAR float nf_least_distance(const nf_bound *bound, float square, float residual, float score) {
    float error = nf_score_error(bound, sqrtf(square), bound->norm);
    float rounded = sqrtf(nf_larger(0, square - 2 * (score + error)));
    return rounded * (1 - NF_BOUND_SLACK) - (residual + bound->residual) * (1 + NF_BOUND_SLACK);
}

/* Given the k-th best score, the least score that one of the true k nearest can have. */
NF_SCALAR float nf_score_limit(const nf_bound *bound, float square, float residual, float kth_score) {
    return nf_score_within(bound, square, residual, nf_distance_scoring(bound, square, residual, kth_score));
}

/* A direct distance in the units of a scaling, whose rows were multiplied by `scale` in all; rounded up. */
NF_SCALAR float nf_scaled_distance(nf_metric metric, double scale, float distance) {
    double above = (double)distance + fabs((double)distance) * 0x1p-22 + 0x1p-149;
    if (nf_is_product(metric)) return (float)(above * scale * scale);
    return (float)(nf_length_of_distance(metric, above) * scale);
}

#endif
