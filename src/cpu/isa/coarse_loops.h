/* The coarse kernels' loops. Each coarse.c first defines
 *   MAX_BYTE           the greatest magnitude of a coarse code
 *   greatest_factor    any further limit on the factor that takes a row's 16-bit codes to bytes
 *   STRIP_ROWS, PANEL_COLUMNS   store_run  interleave  multiply_tile
 * then includes this file, and fills its table with COARSE_KERNELS. */
#include <stdlib.h>

#include "cpu/isa/strip_loop.h"

/* The squares of this many errors, in 256ths of a step, fit 32 bits. */
enum { ERRORS_PER_SUM = 1 << 16 };

/* The length of the rounding errors, in steps, rounded up. An error is the low 15 bits of its product. */
NF_INLINE double error_length(const int16_t *codes, int64_t count, int16_t factor) {
    double total = 0;
    for (int64_t first = 0; first < count; first += ERRORS_PER_SUM) {
        int32_t sum = 0;
        int64_t end = nf_min(first + ERRORS_PER_SUM, count);
#pragma GCC unroll 4
        for (int64_t j = first; j < end; j++) {
            int16_t error = (int16_t)((int16_t)(codes[j] * factor * 2) >> 8);
            sum += error * error;
        }
        total += sum;
    }
    return (sqrt(total) + sqrt((double)count)) / 256; /* each was cut short by less than 1 */
}

static nf_coarsening plan(const nf_coded *row, int64_t width) {
    int64_t padded = nf_round_up(width, NF_RUN);
    int16_t peak = 2 * MAX_BYTE; /* codes at least halve, so no product of the widest rows overflows */
#pragma GCC unroll 4
    for (int64_t j = 0; j < padded; j++) {
        int16_t size = (int16_t)abs(row->codes[j]);
        peak = (int16_t)(size > peak ? size : peak);
    }
    int16_t factor = (int16_t)(0x1p15 * greatest_factor(row->codes, padded, (double)MAX_BYTE / peak));
    double step = row->step * 0x1p15 / factor, norm = sqrt((double)row->square);
    /* The slack covers float32's rounding, here and in both kinds of product. */
    double error = step * error_length(row->codes, padded, factor) * (1 + 0x1p-16) + 0x1p-18 * norm;
    return (nf_coarsening){(float)step, (float)error, (float)(norm + error / 2), factor};
}

static void coarsen(const nf_coded *restrict row, int64_t width, nf_coarse_row *restrict coarse) {
    coarse->coarsening = row->coarsening;
#pragma GCC unroll 4
    for (int64_t j = 0; j < width; j += NF_RUN)
        store_run(row, j, coarse->codes + j);
}

#define COARSE_KERNELS                                                                                       \
    { plan, coarsen, interleave, multiply }
