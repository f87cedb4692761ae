/* AVX2 kernels. vpmaddwd multiplies 16 codes where an FMA multiplies 8 floats. */
#include "cpu/isa/coarse.h"

#include <immintrin.h>

typedef __m256d doubles;
typedef __m256 floats;

/* 12 sums, 2 vectors of the panel, a broadcast pair and a product fill the 16 registers. */
enum { DOUBLES = 4, FLOATS = 8, STRIP_ROWS = 6, PANEL_COLUMNS = 16 };

NF_INLINE __m128i load_four_bytes(const void *from) {
    int32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return _mm_cvtsi32_si128(bytes);
}

NF_INLINE doubles load_doubles(const void *from, nf_type type) {
    switch (type) {
    case NF_FLOAT32: return _mm256_cvtps_pd(_mm_loadu_ps(from));
    case NF_FLOAT16: return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_loadl_epi64(from)));
    case NF_BFLOAT16:
        return _mm256_cvtps_pd(
            _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(from))));
    case NF_UINT8: return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(load_four_bytes(from)));
    case NF_INT8: return _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(load_four_bytes(from)));
    default: return _mm256_loadu_pd(from);
    }
}

NF_INLINE doubles multiply_add(doubles a, doubles b, doubles sum) {
    return _mm256_fmadd_pd(a, b, sum);
}

NF_INLINE doubles larger(doubles a, doubles b) {
    return _mm256_max_pd(a, b);
}

NF_INLINE void store_codes(int16_t *to, doubles codes) {
    __m128i words = _mm256_cvtpd_epi32(codes);
    _mm_storel_epi64((void *)to, _mm_packs_epi32(words, words));
}

NF_INLINE floats larger_floats(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

NF_INLINE float largest_lane(floats a) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

NF_INLINE unsigned at_least(floats a, floats b) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

#include "cpu/isa/interleave_x86.h"

/* sum += pair . columns. Given intrinsics, GCC starts all twelve products first, and spills the sums. */
NF_INLINE void add_products(__m256i *sum, __m256i pair, __m256i columns) {
    __m256i products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(*sum), "=&x"(products)
                     : "x"(pair), "x"(columns));
}

NF_INLINE void multiply_tile(const nf_strip *strip, const int16_t *panel, int64_t column) {
    __m256i sums[STRIP_ROWS][2] = {0};
    for (int64_t j = 0; j < strip->width; j += 2) {
        const __m256i *pairs = (const __m256i *)(panel + j * PANEL_COLUMNS);
        __m256i left = pairs[0], right = pairs[1];
        for (int r = 0; r < STRIP_ROWS; r++) {
            __m256i pair = _mm256_set1_epi32(pair_at(strip->rows[r], j));
            add_products(&sums[r][0], pair, left);
            add_products(&sums[r][1], pair, right);
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < STRIP_ROWS; r++)
        for (int64_t v = 0; v < 2; v++) {
            floats steps = _mm256_load_ps(strip->steps + column + v * FLOATS) * strip->rows[r]->step;
            _mm256_store_ps(strip->products + r * strip->pitch + column + v * FLOATS,
                            _mm256_cvtepi32_ps(sums[r][v]) * steps);
        }
}

#include "cpu/isa/dense_loops.h"

const nf_dense_kernels nf_avx2_dense = DENSE_KERNELS(&nf_avx2_coarse);
