/* NEON kernels, for any 64-bit Arm processor. smlal multiplies four codes by one lane of a row. */
#include "cpu/isa/coarse.h"

#include <arm_neon.h>

typedef float64x2_t doubles;
typedef float32x4_t floats;

enum { DOUBLES = 2, FLOATS = 4, STRIP_ROWS = 4, PANEL_COLUMNS = 16 };

NF_INLINE uint16x4_t load_two_halves(const void *from) {
    uint32_t both;
    memcpy(&both, from, sizeof both);
    return vreinterpret_u16_u32(vdup_n_u32(both));
}

NF_INLINE doubles load_doubles(const void *from, nf_type type) {
    switch (type) {
    case NF_FLOAT32: return vcvt_f64_f32(vld1_f32(from));
    case NF_FLOAT16:
        return vcvt_f64_f32(vget_low_f32(vcvt_f32_f16(vreinterpret_f16_u16(load_two_halves(from)))));
    case NF_BFLOAT16:
        return vcvt_f64_f32(vget_low_f32(vreinterpretq_f32_u32(vshll_n_u16(load_two_halves(from), 16))));
    case NF_UINT8:
    case NF_INT8: return (doubles){nf_value(from, type, 0), nf_value(from, type, 1)};
    default: return vld1q_f64(from);
    }
}

NF_INLINE doubles multiply_add(doubles a, doubles b, doubles sum) {
    return vfmaq_f64(sum, a, b);
}

NF_INLINE doubles larger(doubles a, doubles b) {
    return vmaxq_f64(a, b);
}

NF_INLINE void store_codes(int16_t *to, doubles codes) {
    int16x8_t words = vreinterpretq_s16_s64(vcvtnq_s64_f64(codes));
    vst1q_lane_s16(to, words, 0);
    vst1q_lane_s16(to + 1, words, 4);
}

NF_INLINE floats larger_floats(floats a, floats b) {
    return vmaxq_f32(a, b);
}

NF_INLINE float largest_lane(floats a) {
    return vmaxvq_f32(a);
}

NF_INLINE unsigned at_least(floats a, floats b) {
    return vaddvq_u32(vcgeq_f32(a, b) & (uint32x4_t){1, 2, 4, 8});
}

/* A panel is [value][column]. Three perfect shuffles transpose 8 columns by 8 values. */
static void interleave(const nf_coded *const *rows, int64_t width, int16_t *panel) {
    for (int64_t c = 0; c < PANEL_COLUMNS; c += 8)
        for (int64_t j = 0; j < width; j += 8) {
            int16x8_t stages[4][8];
            for (int i = 0; i < 8; i++)
                stages[0][i] = vld1q_s16(rows[c + i]->codes + j);
            for (int s = 0; s < 3; s++)
                for (int64_t i = 0; i < 4; i++) {
                    stages[s + 1][2 * i] = vzip1q_s16(stages[s][i], stages[s][i + 4]);
                    stages[s + 1][2 * i + 1] = vzip2q_s16(stages[s][i], stages[s][i + 4]);
                }
            for (int i = 0; i < 8; i++)
                vst1q_s16(panel + (j + i) * PANEL_COLUMNS + c, stages[3][i]);
        }
}

/* A macro, because the lane must be a constant. */
#define ADD_PRODUCTS(sums, values, columns, lane)                                                            \
    for (int64_t half = 0; half < 2; half++) {                                                               \
        int16x8_t eight = vld1q_s16((columns) + (int64_t)(lane)*PANEL_COLUMNS + 8 * half);                   \
        for (int r = 0; r < STRIP_ROWS; r++) {                                                               \
            (sums)[r][2 * half] =                                                                            \
                vmlal_lane_s16((sums)[r][2 * half], vget_low_s16(eight), (values)[r], lane);                 \
            (sums)[r][2 * half + 1] =                                                                        \
                vmlal_high_lane_s16((sums)[r][2 * half + 1], eight, (values)[r], lane);                      \
        }                                                                                                    \
    }

NF_INLINE void multiply_tile(const nf_strip *strip, const int16_t *panel, int64_t column) {
    int32x4_t sums[STRIP_ROWS][4] = {0};
    for (int64_t j = 0; j < strip->width; j += 4, panel += 4 * (int64_t)PANEL_COLUMNS) {
        int16x4_t values[STRIP_ROWS];
        for (int r = 0; r < STRIP_ROWS; r++)
            values[r] = vld1_s16(strip->rows[r]->codes + j);
        ADD_PRODUCTS(sums, values, panel, 0)
        ADD_PRODUCTS(sums, values, panel, 1)
        ADD_PRODUCTS(sums, values, panel, 2)
        ADD_PRODUCTS(sums, values, panel, 3)
    }
#pragma GCC unroll 4
    for (int r = 0; r < STRIP_ROWS; r++)
#pragma GCC unroll 4
        for (int64_t v = 0; v < 4; v++) {
            floats steps = vld1q_f32(strip->steps + column + v * FLOATS) * strip->rows[r]->step;
            vst1q_f32(strip->products + r * strip->pitch + column + v * FLOATS,
                      vcvtq_f32_s32(sums[r][v]) * steps);
        }
}

#include "cpu/isa/dense_loops.h"

const nf_dense_kernels nf_neon_dense = DENSE_KERNELS(NULL);
const nf_dense_kernels nf_dotprod_dense = DENSE_KERNELS(&nf_neon_coarse);
