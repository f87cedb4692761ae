/* The arithmetic that ops/forces.h is written over: one float a thread, on the special-function units. */
#ifndef NF_CUDA_LAYOUT_LANES_CUH
#define NF_CUDA_LAYOUT_LANES_CUH

#include "cuda/cuda.cuh"

#define NF_LANEWISE NF_DEVICE

typedef float nf_lanes;

NF_LANEWISE float nf_splat(float value) {
    return value;
}

NF_LANEWISE float nf_clipped(float value, float limit) {
    return fminf(fmaxf(value, -limit), limit);
}

NF_LANEWISE float nf_multiply_add(float a, float b, float c) {
    return fmaf(a, b, c);
}

NF_LANEWISE float nf_quotient(float above, float below) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(below));
    return above * inverse;
}

NF_LANEWISE float nf_root(float value) {
    float result;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

NF_LANEWISE float nf_fast_log2(float value) {
    float result;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

NF_LANEWISE float nf_fast_exp2(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

#endif
