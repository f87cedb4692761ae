/* Dense linear algebra, which each instruction set compiles for itself. */
#ifndef NF_CPU_ISA_LINALG_LOOPS_H
#define NF_CPU_ISA_LINALG_LOOPS_H

#include "cpu/isa/lanes.h"
#include "cpu/isa/linalg.h"

/* At least four, so that a panel is whole tiles high. */
enum { DOUBLES = NF_LANES < 8 ? 4 : NF_LANES / 2 };
typedef double doubles __attribute__((vector_size(8 * DOUBLES), aligned(8)));

/* A macro, since a function could not take vectors that are wider than the baseline's. */
#if defined(NF_SIXTEEN_LANES)
#define MULTIPLY_ADD_DOUBLES _mm512_fmadd_pd
#elif defined(__AVX2__)
#define MULTIPLY_ADD_DOUBLES _mm256_fmadd_pd
#else
#define MULTIPLY_ADD_DOUBLES(a, b, c) ((a) * (b) + (c))
#endif

#define DOUBLES_AT(values) (*(doubles *)(values))

/* ---- Products ---- */

#define REAL float
#define VECTOR nf_lanes
#define MULTIPLY_ADD nf_multiply_add
#define TYPED(name) name##_32
#include "cpu/isa/matmul_loops.h"

#define REAL double
#define VECTOR doubles
#define MULTIPLY_ADD MULTIPLY_ADD_DOUBLES
#define TYPED(name) name##_64
#include "cpu/isa/matmul_loops.h"

static void centre(double *restrict values, const double *origin, const double *scales, int64_t count) {
    for (int64_t j = 0; origin && j < count; j++)
        values[j] -= origin[j];
    for (int64_t j = 0; scales && j < count; j++)
        values[j] *= scales[j];
}

/* ---- Householder's reflectors ---- */

static void householder_row(const nf_householder *step, int64_t i, int64_t side, double *row) {
    const double *v = step->v, *w = step->w, *u = step->u;
    double *product = step->product, v_i = v[i], w_i = w[i], u_i = u[i];
    doubles sums = {0}, zero = {0};
    int64_t j = i + 1;
    for (; j + DOUBLES <= side; j += DOUBLES) {
        doubles values = MULTIPLY_ADD_DOUBLES(-v_i - zero, DOUBLES_AT(w + j), DOUBLES_AT(row + j));
        DOUBLES_AT(row + j) = values = MULTIPLY_ADD_DOUBLES(-w_i - zero, DOUBLES_AT(v + j), values);
        DOUBLES_AT(product + j) = MULTIPLY_ADD_DOUBLES(u_i - zero, values, DOUBLES_AT(product + j));
        sums += values * DOUBLES_AT(u + j);
    }
    row[i] -= 2 * v_i * w_i;
    double sum = row[i] * u_i;
    for (; j < side; j++) {
        row[j] -= v_i * w[j] + w_i * v[j];
        product[j] += u_i * row[j];
        sum += row[j] * u[j];
    }
    for (int lane = 0; lane < DOUBLES; lane++)
        sum += sums[lane];
    product[i] += sum;
}

static void reflect(const double *restrict u, int64_t count, double *restrict z) {
    doubles sums = {0};
    double sum = 0;
    int64_t j = 0;
    for (; j + DOUBLES <= count; j += DOUBLES)
        sums += DOUBLES_AT(u + j) * DOUBLES_AT(z + j);
    for (; j < count; j++)
        sum += u[j] * z[j];
    for (int lane = 0; lane < DOUBLES; lane++)
        sum += sums[lane];
    for (j = 0; j < count; j++)
        z[j] -= sum * u[j];
}

#define LINALG_KERNELS                                                                                       \
    {                                                                                                        \
        {{PANEL_32, pack_across_32, pack_down_32, multiply_32},                                              \
         {PANEL_64, pack_across_64, pack_down_64, multiply_64}},                                             \
            centre, householder_row, reflect                                                                 \
    }

#endif
