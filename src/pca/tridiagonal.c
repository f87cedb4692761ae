/* The direct eigensolver. The device reduces the matrix to a tridiagonal T. The host finds T's leading values
 * by bisection and its vectors by inverse iteration, and the device carries those back. */
#include <float.h>

#include "pca/eigen.h"

/* Bisections run side by side, since each waits for its divisions. */
enum { SIDE_BY_SIDE = 8, BISECTIONS = 60, ITERATIONS = 3 };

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
    lu_row *factors; /* [threads][side] */
} tridiagonal;

/* The negative pivots of T - x count the values below x. A zero pivot makes the next one infinite, which
 * counts rightly as long as no entry beside the diagonal is zero. */
static void bisect(void *argument, int64_t task, int worker) {
    (void)worker;
    const tridiagonal *t = argument;
    int64_t first = task * SIDE_BY_SIDE;
    double x[SIDE_BY_SIDE] = {0};
    for (int round = 0; round < BISECTIONS; round++) {
        double pivots[SIDE_BY_SIDE], balance[SIDE_BY_SIDE] = {0}, step = ldexp(0.5, -round);
        for (int lane = 0; lane < SIDE_BY_SIDE; lane++)
            pivots[lane] = 1;
        for (int64_t i = 0; i < t->side; i++) {
            double square = i ? t->above[i - 1] * t->above[i - 1] + 1e-60 : 0, diagonal = t->diagonal[i];
            for (int lane = 0; lane < SIDE_BY_SIDE; lane++) {
                pivots[lane] = diagonal - x[lane] - square / pivots[lane];
                balance[lane] += copysign(1, pivots[lane]);
            }
        }
        for (int lane = 0; lane < SIDE_BY_SIDE; lane++)
            x[lane] += (balance[lane] + (double)t->side) / 2 > (double)(first + lane) ? step : -step;
    }
    memcpy(t->values + first, x, (size_t)nf_min(SIDE_BY_SIDE, t->count - first) * sizeof *x);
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
    double sums[SIDE_BY_SIDE] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + SIDE_BY_SIDE <= count; i += SIDE_BY_SIDE)
        for (int lane = 0; lane < SIDE_BY_SIDE; lane++)
            sums[lane] += x[i + lane] * y[i + lane];
    for (; i < count; i++)
        sum += x[i] * y[i];
    for (int lane = 0; lane < SIDE_BY_SIDE; lane++)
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

/* The task of a cluster's first value takes the whole cluster. */
static void iterate_inversely(void *argument, int64_t first, int worker) {
    const tridiagonal *t = argument;
    lu_row *lu = t->factors + worker * t->side;
    for (int64_t j = first; joins_cluster(t, j) == (j > first) && nf_poll(t->call) == NF_OK; j++) {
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

    tridiagonal t = {device->call, side, count, on_host, on_host + side, .values = pairs->values};
    NF_NEW(host, t.vectors, count * side);
    NF_NEW(host, t.factors, threads->threads * side);
    NF_TRY(nf_parallel(threads, nf_div_up(count, SIDE_BY_SIDE), bisect, &t));
    NF_TRY(nf_parallel(threads, count, iterate_inversely, &t));
    for (int64_t j = 0; j < count; j++)
        pairs->values[j] *= norm;
    NF_COPY(device, pairs->vectors, t.vectors, count * side);
    NF_DO(device, reflect, &(nf_reflect_job){side, count, matrix, pairs->vectors});
    nf_release(host, host_mark);
    nf_release(device, mark);
    return NF_OK;
}
