/* NEON kernels over codes, without the dot-product extension. */
#include "cpu/isa/codes.h"

#include <arm_neon.h>

typedef int32x4_t sums;

/* Adds the products of one field, which is below 128, in pairs. */
NF_INLINE int16x8_t add_pairs(int16x8_t pairs, uint8x16_t codes, int shift, int bits, const int8_t *plane) {
    int8x16_t field = vreinterpretq_s8_u8(codes >> shift & (uint8_t)((1 << bits) - 1)),
              query = vld1q_s8(plane);
    return vmlal_high_s8(vmlal_s8(pairs, vget_low_s8(field), vget_low_s8(query)), field, query);
}

/* Of 16 bytes. A pair of 8-bit codes' products could overflow, so those go a half at a time. */
NF_INLINE sums add_quarter(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    uint8x16_t codes = vld1q_u8(record);
    int16x8_t pairs = vdupq_n_s16(0);
    if (bits == 8)
        return vpadalq_s16(sum + 16 * vpaddlq_s16(add_pairs(pairs, codes, 4, 4, planes)),
                           add_pairs(pairs, codes, 0, 4, planes));
    for (int field = 0; field < 8 / bits; field++)
        pairs = add_pairs(pairs, codes, field * bits, bits, planes + field * pitch);
    return vpadalq_s16(sum, pairs);
}

NF_INLINE sums add_half(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    return add_quarter(bits, record + 16, planes + 16, pitch, add_quarter(bits, record, planes, pitch, sum));
}

NF_INLINE sums add_line(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    return add_half(bits, record + 32, planes + 32, pitch, add_half(bits, record, planes, pitch, sum));
}

NF_INLINE void totals(const sums *sum, uint32_t *dots) {
    vst1q_u32(dots,
              vreinterpretq_u32_s32(vpaddq_s32(vpaddq_s32(sum[0], sum[1]), vpaddq_s32(sum[2], sum[3]))));
}

#include "cpu/isa/code_loops.h"

const nf_code_kernels nf_neon_codes = CODE_KERNELS;
