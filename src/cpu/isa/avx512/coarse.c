/* AVX-512's coarse kernels. VNNI's vpdpbusd multiplies 64 bytes, and adds them to 32-bit sums. */
#include "cpu/isa/coarse.h"

#include <immintrin.h>

enum { STRIP_ROWS = 8, PANEL_COLUMNS = 32, MAX_BYTE = 127, OFFSET = MAX_BYTE };

NF_INLINE double greatest_factor(const int16_t *codes, int64_t padded, double factor) {
    (void)codes, (void)padded;
    return factor;
}

#include "cpu/isa/coarse_x86.h"

/* sum += quad . columns. Given the intrinsic, GCC copies each sum to another register and back. */
NF_INLINE void add_products(__m512i *sum, __m512i quad, __m512i columns) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(*sum) : "v"(quad), "v"(columns));
}

static void interleave(const nf_coded *const *rows, int64_t width, void *panel) {
    interleave_quads(rows, width, panel);
    __m512i *quads = panel, *starts = quads + nf_round_up(width, NF_RUN) / 2, sums[2] = {0};
    for (int64_t j = 0; j < width; j += 4)
        for (int v = 0; v < 2; v++)
            add_products(&sums[v], _mm512_set1_epi8(OFFSET), *quads++);
    for (int v = 0; v < 2; v++)
        starts[v] = _mm512_sub_epi32(_mm512_setzero_si512(), sums[v]);
}

NF_INLINE void multiply_tile(const nf_strip *strip, const void *panel, int64_t column) {
    const __m512i *quads = panel, *starts = quads + nf_round_up(strip->width, NF_RUN) / 2;
    __m512i sums[STRIP_ROWS][2];
    for (int r = 0; r < STRIP_ROWS; r++)
        for (int v = 0; v < 2; v++)
            sums[r][v] = starts[v];
    for (int64_t j = 0; j < strip->width; j += 4, quads += 2) {
        __m512i left = quads[0], right = quads[1];
        for (int r = 0; r < STRIP_ROWS; r++) {
            __m512i quad = _mm512_set1_epi32(quad_at(strip->coarse_rows[r], j));
            add_products(&sums[r][0], quad, left);
            add_products(&sums[r][1], quad, right);
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < STRIP_ROWS; r++) {
        nf_coarsening row = strip->coarse_rows[r]->coarsening;
        for (int64_t v = 0, c = column; v < 2; v++, c += 16) {
            __m512 margin = _mm512_fmadd_ps(_mm512_load_ps(strip->errors + c), _mm512_set1_ps(row.norm),
                                            _mm512_load_ps(strip->norms + c) * row.error);
            __m512 steps = _mm512_load_ps(strip->steps + c) * row.step;
            _mm512_store_ps(strip->products + r * strip->pitch + c,
                            _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums[r][v]), steps, margin));
        }
    }
}

#include "cpu/isa/coarse_loops.h"

const nf_coarse_kernels nf_avx512_coarse = COARSE_KERNELS;
