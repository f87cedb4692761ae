/* AVX2's coarse kernels. vpmaddubsw multiplies 32 bytes, but into 16-bit sums, and widening each of those at
 * once would cost all that it gains. So rows are rounded just coarsely enough that a 16-bit lane can add up
 * its half of a span of values: by Cauchy-Schwarz, if that half of each row is at most sqrt(2^15) long. */
#include "cpu/isa/coarse.h"

#include <immintrin.h>

enum { STRIP_ROWS = 6, PANEL_COLUMNS = 16, SPAN = 128 };

/* vpmaddubsw saturates, but 2 * (90 + 90) * 90 is below 2^15. The lanes wrap, so the offset cancels. */
enum { MAX_BYTE = 90, OFFSET = MAX_BYTE };

/* One lane takes the even pairs of a span, and another the odd. Rounding lengthens their values by at most
 * sqrt(SPAN / 2) / 2. */
NF_INLINE double greatest_factor(const int16_t *codes, int64_t padded, double factor) {
    __m128i most = _mm_set1_epi32(1);
    for (int64_t first = 0; first < padded; first += SPAN) {
        __m256i squares = _mm256_setzero_si256();
        for (int64_t j = first; j < nf_min(first + SPAN, padded); j += NF_RUN) {
            __m256i run = _mm256_load_si256((const __m256i *)(codes + j));
            squares = _mm256_add_epi32(squares, _mm256_madd_epi16(run, run));
        }
        __m128i four = _mm_add_epi32(_mm256_castsi256_si128(squares), _mm256_extracti128_si256(squares, 1));
        most = _mm_max_epi32(most, _mm_add_epi32(four, _mm_unpackhi_epi64(four, four)));
    }
    double longest = sqrt((double)nf_max(_mm_cvtsi128_si32(most), _mm_extract_epi32(most, 1)));
    double fitting = (181 - sqrt(SPAN / 2.0) / 2) / longest;
    return fitting < factor ? fitting : factor;
}

#include "cpu/isa/coarse_x86.h"

/* sum += quad . columns, in pairs. Given intrinsics, GCC starts all twelve products first, and spills. */
NF_INLINE void add_products(__m256i *sum, __m256i quad, __m256i columns) {
    __m256i products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+x"(*sum), "=&x"(products)
                     : "x"(quad), "x"(columns));
}

static void interleave(const nf_coded *const *rows, int64_t width, void *panel) {
    interleave_quads(rows, width, panel);
    int64_t padded = nf_round_up(width, NF_RUN);
    __m256i *quads = panel, *starts = quads + padded / 2;
    for (int64_t first = 0; first < width; first += SPAN, starts += 2) {
        __m256i sums[2] = {0};
        for (int64_t j = first; j < nf_min(first + SPAN, width); j += 4)
            for (int v = 0; v < 2; v++)
                add_products(&sums[v], _mm256_set1_epi8(OFFSET), *quads++);
        for (int v = 0; v < 2; v++)
            starts[v] = _mm256_sub_epi16(_mm256_setzero_si256(), sums[v]);
    }
}

NF_INLINE void multiply_tile(const nf_strip *strip, const void *panel, int64_t column) {
    const __m256i *quads = panel, *starts = quads + nf_round_up(strip->width, NF_RUN) / 2;
    __m256i totals[STRIP_ROWS][2];
    for (int r = 0; r < STRIP_ROWS; r++)
        totals[r][0] = totals[r][1] = _mm256_setzero_si256();
    for (int64_t j = 0; j < strip->width; starts += 2) {
        __m256i sums[STRIP_ROWS][2];
        for (int r = 0; r < STRIP_ROWS; r++)
            for (int v = 0; v < 2; v++)
                sums[r][v] = starts[v];
        for (int64_t end = nf_min(j + SPAN, strip->width); j < end; j += 4, quads += 2) {
            __m256i left = quads[0], right = quads[1];
            for (int r = 0; r < STRIP_ROWS; r++) {
                __m256i quad = _mm256_set1_epi32(quad_at(strip->coarse_rows[r], j));
                add_products(&sums[r][0], quad, left);
                add_products(&sums[r][1], quad, right);
            }
        }
        for (int r = 0; r < STRIP_ROWS; r++)
            for (int v = 0; v < 2; v++)
                totals[r][v] =
                    _mm256_add_epi32(totals[r][v], _mm256_madd_epi16(sums[r][v], _mm256_set1_epi16(1)));
    }
#pragma GCC unroll 8
    for (int r = 0; r < STRIP_ROWS; r++) {
        nf_coarsening row = strip->coarse_rows[r]->coarsening;
        for (int64_t v = 0, c = column; v < 2; v++, c += 8) {
            __m256 margin = _mm256_fmadd_ps(_mm256_load_ps(strip->errors + c), _mm256_set1_ps(row.norm),
                                            _mm256_load_ps(strip->norms + c) * row.error);
            __m256 steps = _mm256_load_ps(strip->steps + c) * row.step;
            _mm256_store_ps(strip->products + r * strip->pitch + c,
                            _mm256_fmadd_ps(_mm256_cvtepi32_ps(totals[r][v]), steps, margin));
        }
    }
}

#include "cpu/isa/coarse_loops.h"

const nf_coarse_kernels nf_avx2_coarse = COARSE_KERNELS;
