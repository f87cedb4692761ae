/* The distance of ops/differences.h between two rows in float64, for any width of vector. */
#ifndef NF_CPU_ISA_DIFFERENCE_LOOPS_H
#define NF_CPU_ISA_DIFFERENCE_LOOPS_H

#include "cpu/isa/isa.h"
#include "cpu/isa/lanes.h"
#include "ops/differences.h"

enum { LANES = NF_LANES / 2, CHAINS = NF_PARTIAL_SUMS / LANES };

typedef double doubles __attribute__((vector_size(8 * LANES)));
typedef int64_t longs __attribute__((vector_size(8 * LANES)));

NF_LANEWISE doubles load(const double *from) {
    doubles lanes;
    memcpy(&lanes, from, sizeof lanes);
    return lanes;
}

NF_LANEWISE double total_of(doubles sums[CHAINS]) {
#pragma GCC unroll 8
    for (int step = CHAINS / 2; step > 0; step /= 2)
#pragma GCC unroll 8
        for (int chain = 0; chain < step; chain++)
            sums[chain] += sums[chain + step];
    doubles last = sums[0];
#pragma GCC unroll 8
    for (int step = LANES / 2; step > 0; step /= 2)
#pragma GCC unroll 8
        for (int lane = 0; lane < step; lane++)
            last[lane] += last[lane + step];
    return last[0];
}

NF_LANEWISE double differ_by(nf_metric metric, const double *x, const double *y, int64_t width) {
    const longs one = (longs)((doubles){0} + 1);
    doubles sums[CHAINS] = {0}, sizes = {0};
    for (int64_t j = 0; j < width; j += NF_PARTIAL_SUMS)
#pragma GCC unroll 16
        for (int64_t chain = 0; chain < CHAINS; chain++) {
            doubles a = load(x + j + chain * LANES), b = load(y + j + chain * LANES);
            sums[chain] += (doubles)(metric == NF_HAMMING ? (a != b) & one : (longs)(a - b) & INT64_MAX);
            if (metric == NF_JACCARD) sizes += a + b;
        }
    double sum = total_of(sums), size = 0;
    for (int lane = 0; metric == NF_JACCARD && lane < LANES; lane++)
        size += sizes[lane];
    return nf_distance_of_terms(metric, sum, width, (size + sum) / 2);
}

static double differ(nf_metric metric, const double *x, const double *y, int64_t width) {
    return metric == NF_HAMMING   ? differ_by(NF_HAMMING, x, y, width)
           : metric == NF_JACCARD ? differ_by(NF_JACCARD, x, y, width)
                                  : differ_by(NF_MANHATTAN, x, y, width);
}

#endif
