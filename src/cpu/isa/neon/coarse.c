/* NEON's coarse kernels, for processors with the dot-product extension. sdot multiplies 16 bytes. */
#include "cpu/isa/coarse.h"

#include <arm_neon.h>

enum { STRIP_ROWS = 4, PANEL_COLUMNS = 16, MAX_BYTE = 127 };

NF_INLINE double greatest_factor(const int16_t *codes, int64_t padded, double factor) {
    (void)codes, (void)padded;
    return factor;
}

NF_INLINE int32x4_t shrunk_run(const nf_coded *row, int64_t j) {
    int16x8_t low = vqrdmulhq_n_s16(vld1q_s16(row->codes + j), row->coarsening.factor);
    int16x8_t high = vqrdmulhq_n_s16(vld1q_s16(row->codes + j + 8), row->coarsening.factor);
    return vreinterpretq_s32_s8(vmovn_high_s16(vmovn_s16(low), high));
}

NF_INLINE void store_run(const nf_coded *row, int64_t j, uint8_t *to) {
    vst1q_u8(to, vreinterpretq_u8_s32(shrunk_run(row, j)));
}

/* A panel is [run][four columns][quad of values][column][4]. */
static void interleave(const nf_coded *const *rows, int64_t width, void *panel) {
    int32_t *quads = panel;
    for (int64_t j = 0; j < width; j += NF_RUN)
        for (int64_t c = 0; c < PANEL_COLUMNS; c += 4, quads += 16) {
            int32x4x4_t runs;
            for (int i = 0; i < 4; i++)
                runs.val[i] = shrunk_run(rows[c + i], j);
            vst4q_s32(quads, runs);
        }
}

/* A macro, because the lane must be a constant. */
#define ADD_PRODUCTS(sums, v, runs, columns, lane)                                                           \
    for (int r = 0; r < STRIP_ROWS; r++)                                                                     \
    (sums)[r][v] = vdotq_laneq_s32((sums)[r][v], vld1q_s8((columns) + (int64_t)16 * (lane)), (runs)[r], lane)

NF_INLINE void multiply_tile(const nf_strip *strip, const void *panel, int64_t column) {
    const int8_t *columns = panel;
    int32x4_t sums[STRIP_ROWS][4] = {0};
    for (int64_t j = 0; j < strip->width; j += NF_RUN) {
        int8x16_t runs[STRIP_ROWS];
        for (int r = 0; r < STRIP_ROWS; r++)
            runs[r] = vreinterpretq_s8_u8(vld1q_u8(strip->coarse_rows[r]->codes + j));
#pragma GCC unroll 4
        for (int v = 0; v < 4; v++, columns += 64) {
            ADD_PRODUCTS(sums, v, runs, columns, 0);
            ADD_PRODUCTS(sums, v, runs, columns, 1);
            ADD_PRODUCTS(sums, v, runs, columns, 2);
            ADD_PRODUCTS(sums, v, runs, columns, 3);
        }
    }
#pragma GCC unroll 4
    for (int r = 0; r < STRIP_ROWS; r++) {
        nf_coarsening row = strip->coarse_rows[r]->coarsening;
#pragma GCC unroll 4
        for (int64_t v = 0; v < 4; v++) {
            int64_t c = column + 4 * v;
            float32x4_t margin =
                vfmaq_n_f32(vld1q_f32(strip->norms + c) * row.error, vld1q_f32(strip->errors + c), row.norm);
            vst1q_f32(strip->products + r * strip->pitch + c,
                      vfmaq_f32(margin, vcvtq_f32_s32(sums[r][v]), vld1q_f32(strip->steps + c) * row.step));
        }
    }
}

#include "cpu/isa/coarse_loops.h"

const nf_coarse_kernels nf_neon_coarse = COARSE_KERNELS;
