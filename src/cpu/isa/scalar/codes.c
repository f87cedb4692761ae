/* The reference kernels over codes, in plain C. */
#include "cpu/isa/codes.h"

typedef int32_t sums;

NF_INLINE sums add_half(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    for (int field = 0; field < 8 / bits; field++)
#pragma GCC unroll 1 /* left as a loop, it is vectorised */
        for (int j = 0; j < 32; j++)
            sum += (int16_t)(record[j] >> field * bits & ((1 << bits) - 1)) * planes[field * pitch + j];
    return sum;
}

NF_INLINE sums add_line(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    return add_half(bits, record + 32, planes + 32, pitch, add_half(bits, record, planes, pitch, sum));
}

NF_INLINE void totals(const sums *sum, uint32_t *dots) {
    memcpy(dots, sum, 4 * sizeof *dots);
}

#include "cpu/isa/code_loops.h"

const nf_code_kernels nf_scalar_codes = CODE_KERNELS;
