/* Manhattan, Hamming and Jaccard distances, compiled for AVX-512. */
#define NF_SIXTEEN_LANES
#include "cpu/isa/difference_loops.h"

double nf_avx512_differ(nf_metric metric, const double *x, const double *y, int64_t width) {
    return differ(metric, x, y, width);
}
