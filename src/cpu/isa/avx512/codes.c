/* AVX-512 kernels over codes, by VNNI's vpdpbusd. */
#include "cpu/isa/codes.h"

#include <immintrin.h>

typedef __m512i sums;

/* Given the intrinsic, GCC copies each sum to another register and back. */
NF_INLINE sums add_products(sums sum, __m512i codes, __m512i plane) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(plane));
    return sum;
}

NF_INLINE sums add_fields(int bits, __m512i codes, const int8_t *planes, int64_t pitch, sums sum) {
    if (bits >= 7) return add_products(sum, codes, _mm512_load_si512(planes));
    for (int field = 0; field < 8 / bits; field++)
        sum = add_products(sum,
                           _mm512_srli_epi16(codes, field * bits) & _mm512_set1_epi8((char)((1 << bits) - 1)),
                           _mm512_load_si512(planes + field * pitch));
    return sum;
}

NF_INLINE sums add_half(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    __m256i half = _mm256_load_si256((const __m256i *)record);
    return add_fields(bits, _mm512_inserti64x4(_mm512_setzero_si512(), half, 0), planes, pitch, sum);
}

NF_INLINE sums add_line(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    return add_fields(bits, _mm512_loadu_si512(record), planes, pitch, sum);
}

NF_INLINE void totals(const sums *sum, uint32_t *dots) {
    __m512i low =
        _mm512_add_epi32(_mm512_unpacklo_epi32(sum[0], sum[1]), _mm512_unpackhi_epi32(sum[0], sum[1]));
    __m512i high =
        _mm512_add_epi32(_mm512_unpacklo_epi32(sum[2], sum[3]), _mm512_unpackhi_epi32(sum[2], sum[3]));
    __m512i all = _mm512_add_epi32(_mm512_unpacklo_epi64(low, high), _mm512_unpackhi_epi64(low, high));
    __m256i both = _mm256_add_epi32(_mm512_castsi512_si256(all), _mm512_extracti64x4_epi64(all, 1));
    _mm_storeu_si128((__m128i *)dots,
                     _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
}

#include "cpu/isa/code_loops.h"

const nf_code_kernels nf_avx512_codes = CODE_KERNELS;
