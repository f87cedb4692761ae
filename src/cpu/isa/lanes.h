/* Vectors of floats for the layout and the sparse products: sixteen lanes in an AVX-512 file that defines
 * NF_SIXTEEN_LANES, eight with AVX2, and elsewhere four, which the compiler maps to whatever the baseline
 * has. */
#ifndef NF_CPU_ISA_LANES_H
#define NF_CPU_ISA_LANES_H

#include "runtime/scalar.h"

#define NF_LANEWISE static inline __attribute__((always_inline))

#if defined(NF_SIXTEEN_LANES)
#include <immintrin.h>
enum { NF_LANES = 16 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { NF_LANES = 8 };
#else
enum { NF_LANES = 4 };
#endif

typedef float nf_lanes __attribute__((vector_size(4 * NF_LANES)));
typedef int32_t nf_int_lanes __attribute__((vector_size(4 * NF_LANES)));
typedef uint32_t nf_bit_lanes __attribute__((vector_size(4 * NF_LANES)));

/* Converts each lane's value, where a cast would keep its bits. */
#if defined(__clang__) || __GNUC__ >= 9
#define NF_CONVERT __builtin_convertvector
#else
#define NF_CONVERT(lanes, type)                                                                              \
    ({                                                                                                       \
        type converted = {0};                                                                                \
        for (int lane = 0; lane < NF_LANES; lane++)                                                          \
            converted[lane] = (__typeof__(converted[0]))(lanes)[lane];                                       \
        converted;                                                                                           \
    })
#endif

NF_LANEWISE nf_lanes nf_splat(float value) {
    return value - (nf_lanes){0};
}

NF_LANEWISE nf_lanes nf_load_lanes(const void *from) {
    nf_lanes lanes;
    memcpy(&lanes, from, sizeof lanes);
    return lanes;
}

NF_LANEWISE void nf_store_lanes(float *to, nf_lanes lanes) {
    memcpy(to, &lanes, sizeof lanes);
}

NF_LANEWISE nf_lanes nf_quotient(nf_lanes above, nf_lanes below) {
    return above / below;
}

NF_LANEWISE nf_lanes nf_root(nf_lanes value) {
    for (int lane = 0; lane < NF_LANES; lane++)
        value[lane] = sqrtf(value[lane]);
    return value;
}

/* nf_true_lanes gives a bit for each lane of a comparison. nf_store_chosen stores the lanes that have a bit
 * in `chosen` next to each other, in order, and anything in the rest of a vector's room. */
#if defined(NF_SIXTEEN_LANES)

NF_LANEWISE nf_lanes nf_multiply_add(nf_lanes a, nf_lanes b, nf_lanes c) {
    return _mm512_fmadd_ps(a, b, c);
}

NF_LANEWISE nf_lanes nf_clipped(nf_lanes value, float limit) {
    return _mm512_min_ps(_mm512_max_ps(value, nf_splat(-limit)), nf_splat(limit));
}

NF_LANEWISE uint64_t nf_true_lanes(nf_int_lanes comparison) {
    return _mm512_movepi32_mask((__m512i)comparison);
}

NF_LANEWISE void nf_store_chosen(void *to, nf_lanes lanes, uint64_t chosen) {
    _mm512_storeu_ps(to, _mm512_mask_compress_ps(lanes, (__mmask16)chosen, lanes));
}

#elif defined(__AVX2__)

NF_LANEWISE nf_lanes nf_multiply_add(nf_lanes a, nf_lanes b, nf_lanes c) {
    return _mm256_fmadd_ps(a, b, c);
}

NF_LANEWISE nf_lanes nf_clipped(nf_lanes value, float limit) {
    return _mm256_min_ps(_mm256_max_ps(value, nf_splat(-limit)), nf_splat(limit));
}

NF_LANEWISE uint64_t nf_true_lanes(nf_int_lanes comparison) {
    return (uint64_t)_mm256_movemask_ps((nf_lanes)comparison);
}

/* The places of the bits of m, in hexadecimal digits from the lowest. */
#define NF_PLACE(m, i) (((m) >> (i)&1u) * (i) << 4 * __builtin_popcount((m) & ((1u << (i)) - 1)))
#define NF_PLACES_1(m)                                                                                       \
    NF_PLACE(m, 1) | NF_PLACE(m, 2) | NF_PLACE(m, 3) | NF_PLACE(m, 4) | NF_PLACE(m, 5) | NF_PLACE(m, 6) |    \
        NF_PLACE(m, 7)
#define NF_PLACES_4(m) NF_PLACES_1(m), NF_PLACES_1((m) + 1), NF_PLACES_1((m) + 2), NF_PLACES_1((m) + 3)
#define NF_PLACES_16(m) NF_PLACES_4(m), NF_PLACES_4((m) + 4), NF_PLACES_4((m) + 8), NF_PLACES_4((m) + 12)
#define NF_PLACES_64(m)                                                                                      \
    NF_PLACES_16(m), NF_PLACES_16((m) + 16), NF_PLACES_16((m) + 32), NF_PLACES_16((m) + 48)

NF_LANEWISE void nf_store_chosen(void *to, nf_lanes lanes, uint64_t chosen) {
    static const uint32_t PLACES[256] = {NF_PLACES_64(0), NF_PLACES_64(64), NF_PLACES_64(128),
                                         NF_PLACES_64(192)};
    nf_bit_lanes places = PLACES[chosen] >> (nf_bit_lanes){0, 4, 8, 12, 16, 20, 24, 28};
    _mm256_storeu_ps(to, _mm256_permutevar8x32_ps(lanes, (__m256i)places));
}

#else

NF_LANEWISE nf_lanes nf_multiply_add(nf_lanes a, nf_lanes b, nf_lanes c) {
    return a * b + c;
}

NF_LANEWISE nf_lanes nf_clipped(nf_lanes value, float limit) {
    nf_int_lanes bits = (nf_int_lanes)value, size = bits & INT32_MAX, most = (nf_int_lanes)nf_splat(limit);
    return (nf_lanes)(bits ^ ((size ^ most) & (size > most)));
}

NF_LANEWISE uint64_t nf_true_lanes(nf_int_lanes comparison) {
    comparison &= (nf_int_lanes){1, 2, 4, 8};
    return (uint64_t)(comparison[0] | comparison[1] | comparison[2] | comparison[3]);
}

NF_LANEWISE void nf_store_chosen(void *to, nf_lanes lanes, uint64_t chosen) {
    uint32_t *next = to;
    for (int lane = 0; lane < NF_LANES; lane++) {
        *next = ((nf_bit_lanes)lanes)[lane];
        next += chosen >> lane & 1;
    }
}

#endif

/* Splits off the exponent, leaving 1 + t within [sqrt(1/2), sqrt(2)). Minimax, to within 1.1e-4. */
NF_LANEWISE nf_lanes nf_fast_log2(nf_lanes value) {
    nf_bit_lanes exponent = ((nf_bit_lanes)value - 0x3f3504f3u) & 0xff800000u;
    nf_lanes t = (nf_lanes)((nf_bit_lanes)value - exponent) - 1.0f;
    nf_lanes series = nf_multiply_add(nf_splat(-0.32963457f), t, nf_splat(0.51751859f));
    series = nf_multiply_add(series, t, nf_splat(-0.7249049f));
    series = nf_multiply_add(series, t, nf_splat(1.4417602f));
    return nf_multiply_add(series, t, NF_CONVERT((nf_int_lanes)exponent >> 23, nf_lanes));
}

/* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. Minimax, to within 1.1e-4 of the result. */
NF_LANEWISE nf_lanes nf_fast_exp2(nf_lanes value) {
    nf_lanes shifted = value + 0x1.8p23f, t = value - (shifted - 0x1.8p23f);
    nf_lanes series = nf_multiply_add(nf_splat(0.055009226f), t, nf_splat(0.24221171f));
    series = nf_multiply_add(series, t, nf_splat(0.69328298f));
    series = nf_multiply_add(series, t, nf_splat(1));
    return (nf_lanes)((nf_bit_lanes)series + ((nf_bit_lanes)shifted << 23));
}

#endif
