/* Instructions of sm_80, each with a form for sm_75 that gives the same layout of results. */
#ifndef NF_CUDA_PORTABLE_CUH
#define NF_CUDA_PORTABLE_CUH

#include "cuda/cuda.cuh"

/* In device code only. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define NF_TURING 1
#else
#define NF_TURING 0
#endif

/* What a block may have on every card, which is all of a multiprocessor's on sm_75. */
enum { LEAST_SHARED_BYTES = 64 << 10 };

/* ---- Reductions of 32-bit integers. Every lane of the warp takes part, and gets the result. ---- */

#if NF_TURING
template <typename T, typename Combine>
NF_DEVICE T butterfly(T value, Combine combine) {
#pragma unroll
    for (int apart = WARP / 2; apart > 0; apart /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, apart));
    return value;
}
#define NF_REDUCE(name, value, combined) butterfly(value, [](auto a, auto b) { return combined; })
#else
#define NF_REDUCE(name, value, combined) __reduce_##name##_sync(ALL_LANES, value)
#endif

template <typename T>
NF_DEVICE T warp_add(T value) {
    return NF_REDUCE(add, value, a + b);
}

template <typename T>
NF_DEVICE T warp_min(T value) {
    return NF_REDUCE(min, value, min(a, b));
}

template <typename T>
NF_DEVICE T warp_max(T value) {
    return NF_REDUCE(max, value, max(a, b));
}

template <typename T>
NF_DEVICE T warp_or(T value) {
    return NF_REDUCE(or, value, a | b);
}

/* ---- Copies from global to shared memory. On sm_75 they pass through registers, and do not overlap. ---- */

/* 16 aligned bytes, or zeros unless `present`, in which case nothing is read. `to` is a shared_address. */
NF_DEVICE void start_copy(uint32_t to, const void *from, bool present = true) {
#if NF_TURING
    uint4 value = present ? __ldg((const uint4 *)from) : uint4{};
    *(uint4 *)__cvta_shared_to_generic(to) = value;
#else
    asm volatile("{\n"
                 ".reg .pred absent;\n"
                 "setp.eq.s32 absent, %2, 0;\n"
                 "cp.async.cg.shared.global [%0], [%1], 16, absent;\n"
                 "}" ::"r"(to),
                 "l"(from), "r"((int)present)
                 : "memory");
#endif
}

/* Makes a group of the copies that this thread has started since the last. */
NF_DEVICE void commit_copies(void) {
#if !NF_TURING
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all of this thread's groups but the latest PENDING. Other threads need a barrier after it. */
template <int PENDING>
NF_DEVICE void await_copies(void) {
#if !NF_TURING
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

/* ---- Matrix products: sums (16 x 8) += a (16 x 32 bytes) b (32 bytes x 8) ----
 *
 * Lane 4 g + t holds four bytes of the inner index in each register, from the byte given:
 *   a     (g, 4t)  (g + 8, 4t)  (g, 4t + 16)  (g + 8, 4t + 16)
 *   b     (4t, g)  (4t + 16, g)
 *   sums  (g, 2t)  (g, 2t + 1)  (g + 8, 2t)   (g + 8, 2t + 1) */

/* m16n8k8 of fp16: the first half of that inner index. Every card has it. */
NF_DEVICE void mma_f16_k8(float *sums, uint32_t a0, uint32_t a1, uint32_t b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(b));
}

/* m16n8k16 of fp16. */
NF_DEVICE void mma_f16(float *sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if NF_TURING
    mma_f16_k8(sums, a[0], a[1], b0);
    mma_f16_k8(sums, a[2], a[3], b1);
#else
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

#if NF_TURING
#define NF_MMA_BYTES(types, sums, a, b0, b1)                                                                 \
    _Pragma("unroll") for (int i = 0; i < 4; i++) asm(                                                       \
        "mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" :               \
        "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i < 2 ? b0 : b1))
#else
#define NF_MMA_BYTES(types, sums, a, b0, b1)                                                                 \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
        "{%0, %1, %2, %3};"                                                                                  \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                                         \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#endif

/* m16n8k32 of int8. */
NF_DEVICE void mma_s8(int32_t *sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    NF_MMA_BYTES("s8.s8", sums, a, b0, b1);
}

/* The same, with `a` unsigned. */
NF_DEVICE void mma_u8_s8(int32_t *sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    NF_MMA_BYTES("u8.s8", sums, a, b0, b1);
}

#endif
