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

#if defined(NF_SIXTEEN_LANES) /* only what the sparse products need */

NF_LANEWISE nf_lanes nf_multiply_add(nf_lanes a, nf_lanes b, nf_lanes c) {
    return _mm512_fmadd_ps(a, b, c);
}

#elif defined(__AVX2__)

NF_LANEWISE nf_lanes nf_multiply_add(nf_lanes a, nf_lanes b, nf_lanes c) {
    return _mm256_fmadd_ps(a, b, c);
}

NF_LANEWISE nf_lanes nf_clipped(nf_lanes value, float limit) {
    return _mm256_min_ps(_mm256_max_ps(value, nf_splat(-limit)), nf_splat(limit));
}

/* A bit for each lane of a comparison. */
NF_LANEWISE uint64_t nf_true_lanes(nf_int_lanes comparison) {
    return (uint64_t)_mm256_movemask_ps((nf_lanes)comparison);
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

#endif

/* Splits off the exponent, leaving 1 + t within [sqrt(1/2), sqrt(2)). Minimax, to within 1.1e-4. */
NF_LANEWISE nf_lanes nf_fast_log2(nf_lanes value) {
    nf_bit_lanes exponent = ((nf_bit_lanes)value - 0x3f3504f3u) & 0xff800000u;
    nf_lanes t = (nf_lanes)((nf_bit_lanes)value - exponent) - 1.0f;
    nf_lanes series = nf_multiply_add(nf_splat(-0.32963457f), t, nf_splat(0.51751859f));
    series = nf_multiply_add(series, t, nf_splat(-0.7249049f));
    series = nf_multiply_add(series, t, nf_splat(1.4417602f));
    return nf_multiply_add(series, t, __builtin_convertvector((nf_int_lanes)exponent >> 23, nf_lanes));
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
