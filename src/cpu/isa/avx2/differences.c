/* Manhattan, Hamming and Jaccard distances, compiled for AVX2. */
#include "cpu/isa/difference_loops.h"

double nf_avx2_differ(nf_metric metric, const double *x, const double *y, int64_t width) {
    return differ(metric, x, y, width);
}
