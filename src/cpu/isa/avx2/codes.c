/* AVX2 kernels over codes. */
#include "cpu/isa/codes.h"

#include <immintrin.h>

typedef __m256i sums;

NF_INLINE __m256i load(const void *bytes) {
    return _mm256_load_si256((const __m256i *)bytes);
}

/* The products of one field, summed in pairs. */
NF_INLINE __m256i pairs_of(__m256i codes, int shift, int bits, const int8_t *plane) {
    return _mm256_maddubs_epi16(_mm256_srli_epi16(codes, shift) & _mm256_set1_epi8((char)((1 << bits) - 1)),
                                load(plane));
}

NF_INLINE sums widen(__m256i pairs, int16_t factor) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi16(factor));
}

/* A pair of 8-bit codes' products could saturate, so those go a half at a time. */
NF_INLINE sums add_half(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    __m256i codes = load(record), pairs = _mm256_setzero_si256();
    if (bits == 7) return _mm256_add_epi32(sum, widen(_mm256_maddubs_epi16(codes, load(planes)), 1));
    if (bits == 8)
        return _mm256_add_epi32(sum, _mm256_add_epi32(widen(pairs_of(codes, 0, 4, planes), 1),
                                                      widen(pairs_of(codes, 4, 4, planes), 16)));
    for (int field = 0; field < 8 / bits; field++)
        pairs = _mm256_add_epi16(pairs, pairs_of(codes, field * bits, bits, planes + field * pitch));
    return _mm256_add_epi32(sum, widen(pairs, 1));
}

NF_INLINE sums add_line(int bits, const uint8_t *record, const int8_t *planes, int64_t pitch, sums sum) {
    return add_half(bits, record + 32, planes + 32, pitch, add_half(bits, record, planes, pitch, sum));
}

NF_INLINE void totals(const sums *sum, uint32_t *dots) {
    __m256i both = _mm256_hadd_epi32(_mm256_hadd_epi32(sum[0], sum[1]), _mm256_hadd_epi32(sum[2], sum[3]));
    _mm_storeu_si128((__m128i *)dots,
                     _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
}

#include "cpu/isa/code_loops.h"

const nf_code_kernels nf_avx2_codes = CODE_KERNELS;
