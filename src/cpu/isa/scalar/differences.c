/* Manhattan, Hamming and Jaccard distances, compiled for the processor's baseline. */
#include "cpu/isa/difference_loops.h"

double nf_scalar_differ(nf_metric metric, const double *x, const double *y, int64_t width) {
    return differ(metric, x, y, width);
}
