/* AVX-512 kernels. VNNI's vpdpwssd multiplies and accumulates 32 codes in one instruction. */
#include "cpu/isa/coarse.h"

#include <immintrin.h>

typedef __m512d doubles;
typedef __m512 floats;

/* 16 sums hide the instruction's latency on two ports, at 10 loads a step. */
enum { DOUBLES = 8, FLOATS = 16, STRIP_ROWS = 8, PANEL_COLUMNS = 32 };

NF_INLINE doubles load_doubles(const void *from, nf_type type) {
    switch (type) {
    case NF_FLOAT32: return _mm512_cvtps_pd(_mm256_loadu_ps(from));
    case NF_FLOAT16: return _mm512_cvtps_pd(_mm256_cvtph_ps(_mm_loadu_si128(from)));
    case NF_BFLOAT16:
        return _mm512_cvtps_pd(
            _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16)));
    case NF_UINT8: return _mm512_cvtepi32_pd(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from)));
    case NF_INT8: return _mm512_cvtepi32_pd(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)));
    default: return _mm512_loadu_pd(from);
    }
}

NF_INLINE doubles multiply_add(doubles a, doubles b, doubles sum) {
    return _mm512_fmadd_pd(a, b, sum);
}

NF_INLINE doubles larger(doubles a, doubles b) {
    return _mm512_max_pd(a, b);
}

NF_INLINE void store_codes(int16_t *to, doubles codes) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtepi32_epi16(_mm512_cvtpd_epi32(codes)));
}

NF_INLINE floats larger_floats(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

NF_INLINE float largest_lane(floats a) {
    return _mm512_reduce_max_ps(a);
}

NF_INLINE unsigned at_least(floats a, floats b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
}

#include "cpu/isa/interleave_x86.h"

/* sum += pair . columns. Given the intrinsic, GCC copies each sum to another register and back. */
NF_INLINE void add_products(__m512i *sum, __m512i pair, __m512i columns) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(*sum) : "v"(pair), "v"(columns));
}

NF_INLINE void multiply_tile(const nf_strip *strip, const int16_t *panel, int64_t column) {
    __m512i sums[STRIP_ROWS][2] = {0};
    for (int64_t j = 0; j < strip->width; j += 2) {
        const __m512i *pairs = (const __m512i *)(panel + j * PANEL_COLUMNS);
        __m512i left = pairs[0], right = pairs[1];
        for (int r = 0; r < STRIP_ROWS; r++) {
            __m512i pair = _mm512_set1_epi32(pair_at(strip->rows[r], j));
            add_products(&sums[r][0], pair, left);
            add_products(&sums[r][1], pair, right);
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < STRIP_ROWS; r++)
        for (int64_t v = 0; v < 2; v++) {
            floats steps = _mm512_load_ps(strip->steps + column + v * FLOATS) * strip->rows[r]->step;
            _mm512_store_ps(strip->products + r * strip->pitch + column + v * FLOATS,
                            _mm512_cvtepi32_ps(sums[r][v]) * steps);
        }
}

#include "cpu/isa/dense_loops.h"

const nf_dense_kernels nf_avx512_dense = DENSE_KERNELS(&nf_avx512_coarse);
