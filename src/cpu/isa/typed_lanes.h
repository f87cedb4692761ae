/* Vectors of floats to and from arrays of float32, float16 or bfloat16. Only the first `count` lanes touch
 * memory, and the others load as 0. A `count` that is the constant NF_LANES costs nothing. */
#ifndef NF_CPU_ISA_TYPED_LANES_H
#define NF_CPU_ISA_TYPED_LANES_H

#include "cpu/isa/lanes.h"
#include "data/rows.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

typedef uint16_t nf_short_lanes __attribute__((vector_size(2 * NF_LANES)));

NF_LANEWISE nf_lanes nf_widen_halves(nf_short_lanes halves) {
#if defined(NF_SIXTEEN_LANES)
    return _mm512_cvtph_ps((__m256i)halves);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)halves);
#elif defined(__aarch64__)
    return (nf_lanes)vcvt_f32_f16((float16x4_t)halves);
#else
    nf_lanes values = {0};
    for (int lane = 0; lane < NF_LANES; lane++)
        values[lane] = nf_half_to_float(halves[lane]);
    return values;
#endif
}

NF_LANEWISE nf_short_lanes nf_narrow_to_halves(nf_lanes values) {
#if defined(NF_SIXTEEN_LANES)
    return (nf_short_lanes)_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (nf_short_lanes)_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__aarch64__)
    return (nf_short_lanes)vcvt_f16_f32((float32x4_t)values);
#else
    nf_short_lanes halves = {0};
    for (int lane = 0; lane < NF_LANES; lane++)
        halves[lane] = nf_float_to_half(values[lane]);
    return halves;
#endif
}

NF_LANEWISE nf_lanes nf_widen_bfloats(nf_short_lanes bfloats) {
#if defined(NF_SIXTEEN_LANES) /* gcc converts these a half at a time */
    return (nf_lanes)((nf_bit_lanes)_mm512_cvtepu16_epi32((__m256i)bfloats) << 16);
#elif defined(__AVX2__)
    return (nf_lanes)((nf_bit_lanes)_mm256_cvtepu16_epi32((__m128i)bfloats) << 16);
#else
    return (nf_lanes)(NF_CONVERT(bfloats, nf_bit_lanes) << 16);
#endif
}

/* As nf_float_to_bfloat. */
NF_LANEWISE nf_short_lanes nf_narrow_to_bfloats(nf_lanes values) {
    nf_bit_lanes bits = (nf_bit_lanes)values, rounded = (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
    nf_bit_lanes is_nan = (nf_bit_lanes)(((nf_int_lanes)bits & INT32_MAX) > 0x7f800000);
    return NF_CONVERT((rounded & ~is_nan) | (is_nan & 0x7fc0u), nf_short_lanes);
}

NF_LANEWISE nf_lanes nf_load_floats(const float *from, int64_t count) {
    if (count == NF_LANES) return nf_load_lanes(from);
#if defined(NF_SIXTEEN_LANES)
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(from, (__m256i)((nf_int_lanes){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count));
#else
    return (nf_lanes){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

NF_LANEWISE nf_short_lanes nf_load_shorts(const uint16_t *from, int64_t count) {
    nf_short_lanes shorts = {0};
    if (count == NF_LANES) {
        memcpy(&shorts, from, sizeof shorts);
        return shorts;
    }
#pragma GCC unroll 16
    for (int lane = 0; lane < NF_LANES - 1; lane++)
        if (lane < count) shorts[lane] = from[lane];
    return shorts;
}

NF_LANEWISE nf_lanes nf_load_typed(const void *values, nf_type type, int64_t at, int64_t count) {
    if (type == NF_FLOAT32) return nf_load_floats((const float *)values + at, count);
    nf_short_lanes shorts = nf_load_shorts((const uint16_t *)values + at, count);
    return type == NF_FLOAT16 ? nf_widen_halves(shorts) : nf_widen_bfloats(shorts);
}

NF_LANEWISE void nf_store_floats(float *to, nf_lanes lanes, int64_t count) {
    if (count == NF_LANES) {
        nf_store_lanes(to, lanes);
        return;
    }
#pragma GCC unroll 16
    for (int lane = 0; lane < NF_LANES - 1; lane++)
        if (lane < count) to[lane] = lanes[lane];
}

NF_LANEWISE void nf_store_typed(void *values, nf_type type, int64_t at, nf_lanes lanes, int64_t count) {
    if (type == NF_FLOAT32) {
        nf_store_floats((float *)values + at, lanes, count);
        return;
    }
    nf_short_lanes shorts = type == NF_FLOAT16 ? nf_narrow_to_halves(lanes) : nf_narrow_to_bfloats(lanes);
    memcpy((uint16_t *)values + at, &shorts, (size_t)count * sizeof(uint16_t));
}

#endif
