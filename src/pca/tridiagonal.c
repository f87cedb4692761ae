/* The direct eigensolver. The device reduces the matrix to a tridiagonal T, and finds T's leading values by
 * multisection. The host finds its vectors by inverse iteration, and the device carries those back. */
#include <float.h>

#include "ops/points.h"
#include "pca/eigen.h"
#include "pca/steps/pca.h"

enum { ITERATIONS = 3, CHAINS = 8 };

/* A GPU tries about this many points in a round, in the time of one. A CPU bisects. */
enum { PROBES_AT_ONCE = 32768 };

/* The vectors of one task have about this many values, and take a fifth of a millisecond. */
enum { TASK_VALUES = 1 << 12 };

/* With |T| = 1. Vectors whose values are closer than CLUSTER are made orthogonal; others are so to within
 * about epsilon / CLUSTER. A shift lies OFFSET above its value, so that it favours no one of several equal.
 */
static const double CLUSTER = 1e-5, OFFSET = 16 * DBL_EPSILON;

/* Row i of T - shift = P L U. */
typedef struct lu_row {
    double inverse_pivot, next, after_next, multiplier;
    bool swapped;
} lu_row;

typedef struct tridiagonal {
    nf_call *call;
    int64_t side, count;
    const double *diagonal, *above;
    double *values, *vectors;
    int64_t task_size;
    lu_row *factors; /* [threads][side] */
} tridiagonal;

/* `reduced` is T on the device, and the values go to the host. */
static nf_status find_values(nf_device *device, const double *reduced, const tridiagonal *t) {
    bool on_host = device->number == NF_HOST;
    int bits = on_host ? 1 : (int)nf_max(nf_bits_for(PROBES_AT_ONCE / t->count + 1) - 1, 1);
    nf_narrow_brackets_args round = {.diagonal = reduced,
                                     .above = reduced + t->side,
                                     t->side,
                                     t->count,
                                     .lanes = on_host ? NF_MOST_LANES : 1};
    int64_t *low, *found;
    NF_NEW_FILLED(device, low, t->count, 0);
    NF_NEW_FILLED(device, round.next, t->count, 0);
    for (int left = NF_BRACKET_BITS + 1; left > 0; left -= bits) {
        round.low = low;
        round.probes = (INT64_C(1) << nf_min(bits, left)) - 1;
        round.spacing = INT64_C(1) << nf_max(left - bits, 0);
        NF_DO(device, each, nf_step_narrow_brackets, nf_div_up(t->count * round.probes, round.lanes), &round);
        int64_t *narrowed = round.next;
        round.next = low;
        low = narrowed;
    }
    NF_BRING(t->call, device, t->call->host, low, t->count, &found);
    for (int64_t j = 0; j < t->count; j++)
        t->values[j] = nf_bracket_value(found[j]);
    return NF_OK;
}

static void factorise(const tridiagonal *t, double shift, lu_row *lu) {
    double pivot = t->diagonal[0] - shift, next = t->above[0];
    for (int64_t i = 0; i < t->side; i++) {
        bool last = i + 1 == t->side;
        double below = t->above[i], diagonal = last ? 0 : t->diagonal[i + 1] - shift,
               above = last ? 0 : t->above[i + 1];
        if (fabs(pivot) < DBL_EPSILON) pivot = copysign(DBL_EPSILON, pivot);
        if (fabs(below) > fabs(pivot)) {
            lu[i] = (lu_row){1 / below, diagonal, above, pivot / below, true};
            pivot = next - lu[i].multiplier * diagonal;
            next = -lu[i].multiplier * above;
        } else {
            lu[i] = (lu_row){1 / pivot, next, 0, below / pivot, false};
            pivot = diagonal - lu[i].multiplier * next;
            next = above;
        }
    }
}

static void solve(const lu_row *lu, int64_t side, double *x) {
    double carried = x[0], next = 0, after_next = 0;
    for (int64_t i = 0; i + 1 < side; i++) {
        x[i] = lu[i].swapped ? x[i + 1] : carried;
        carried = (lu[i].swapped ? carried : x[i + 1]) - lu[i].multiplier * x[i];
    }
    x[side - 1] = carried;
    for (int64_t i = side - 1; i >= 0; i--) {
        x[i] = (x[i] - lu[i].after_next * after_next - lu[i].next * next) * lu[i].inverse_pivot;
        after_next = next;
        next = x[i];
    }
}

static double dot(const double *x, const double *y, int64_t count) {
    double sums[CHAINS] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + CHAINS <= count; i += CHAINS)
        for (int lane = 0; lane < CHAINS; lane++)
            sums[lane] += x[i + lane] * y[i + lane];
    for (; i < count; i++)
        sum += x[i] * y[i];
    for (int lane = 0; lane < CHAINS; lane++)
        sum += sums[lane];
    return sum;
}

/* Makes vector j a unit vector that is orthogonal to the earlier ones of its cluster. */
static void orthonormalise(const tridiagonal *t, int64_t j) {
    double *x = t->vectors + j * t->side;
    for (int64_t other = j - 1; other >= 0 && t->values[other] - t->values[j] < CLUSTER; other--) {
        const double *y = t->vectors + other * t->side;
        double overlap = dot(x, y, t->side);
        for (int64_t i = 0; i < t->side; i++)
            x[i] -= overlap * y[i];
    }
    double scale = 1 / sqrt(dot(x, x, t->side));
    for (int64_t i = 0; i < t->side; i++)
        x[i] *= scale;
}

static bool joins_cluster(const tridiagonal *t, int64_t j) {
    return j > 0 && j < t->count && t->values[j - 1] - t->values[j] < CLUSTER;
}

/* A task takes the clusters that begin among its values. */
static void iterate_inversely(void *argument, int64_t task, int worker) {
    const tridiagonal *t = argument;
    lu_row *lu = t->factors + worker * t->side;
    int64_t j = task * t->task_size, end = nf_min(j + t->task_size, t->count);
    while (j < end && joins_cluster(t, j))
        j++;
    for (bool any = j < end; any && (j < end || joins_cluster(t, j)) && nf_poll(t->call) == NF_OK; j++) {
        double *x = t->vectors + j * t->side;
        factorise(t, t->values[j] + OFFSET, lu);
        for (int64_t i = 0; i < t->side; i++)
            x[i] = nf_uniform(0, (uint64_t)(j * t->side + i)) - 0.5;
        for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            solve(lu, t->side, x);
            orthonormalise(t, j);
        }
        orthonormalise(t, j);
    }
}

/* Brings the values within (-1, 1), and returns the power of two that it divided by. */
static double normalise(double *diagonal, double *above, int64_t side) {
    double norm = 0;
    for (int64_t i = 0; i < side; i++)
        norm = fmax(norm, fabs(diagonal[i]) + fabs(above[i]) + (i ? fabs(above[i - 1]) : 0));
    if (norm < 1e-280) return 0;
    norm = ldexp(1, ilogb(norm) + 1);
    for (int64_t i = 0; i < side; i++) {
        diagonal[i] /= norm;
        above[i] /= norm;
    }
    return norm;
}

nf_status nf_solve_directly(nf_device *device, double *matrix, const nf_eigenpairs *pairs) {
    nf_device *host = device->call->host, *threads = device->number == NF_HOST ? device : host;
    int64_t mark = nf_mark(device), host_mark = nf_mark(host), side = pairs->side, count = pairs->count;
    double *reduced, *on_host;
    NF_NEW(device, reduced, 2 * side);
    NF_NEW(host, on_host, 2 * side);
    NF_DO(device, tridiagonalise, &(nf_tridiagonal_job){side, matrix, reduced, reduced + side});
    NF_COPY(device, on_host, reduced, 2 * side);
    double norm = normalise(on_host, on_host + side, side);

    tridiagonal t = {device->call,
                     side,
                     count,
                     on_host,
                     on_host + side,
                     .values = pairs->values,
                     .task_size = nf_div_up(TASK_VALUES, side)};
    NF_NEW(host, t.vectors, count * side);
    NF_NEW(host, t.factors, threads->threads * side);
    NF_COPY(device, reduced, on_host, 2 * side);
    NF_TRY(find_values(device, reduced, &t));
    NF_TRY(nf_parallel(threads, nf_div_up(count, t.task_size), iterate_inversely, &t));
    for (int64_t j = 0; j < count; j++)
        pairs->values[j] *= norm;
    NF_COPY(device, pairs->vectors, t.vectors, count * side);
    NF_DO(device, reflect, &(nf_reflect_job){side, count, matrix, pairs->vectors});
    nf_release(host, host_mark);
    nf_release(device, mark);
    return NF_OK;
}
