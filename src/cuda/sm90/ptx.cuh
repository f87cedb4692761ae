/* Hopper's instructions behind names: mbarriers, the tensor copy engine (TMA) and warpgroup multiplies. */
#ifndef NF_CUDA_SM90_PTX_CUH
#define NF_CUDA_SM90_PTX_CUH

#include <cuda.h>

#include "cuda/cuda.cuh"

enum { WARPGROUP = 4 * WARP };

/* ---- mbarriers, by their shared-memory addresses ---- */

NF_DEVICE void barrier_init(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

NF_DEVICE void barrier_arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Arrives, and holds the phase open until TMA has written that many bytes. */
NF_DEVICE void barrier_arrive_expecting(uint32_t barrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* Arrives once this thread's cp.async copies so far have landed. */
NF_DEVICE void barrier_arrive_after_copies(uint32_t barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/* Waits for the phase of that parity to end. On a new barrier, parity 1 has ended. */
NF_DEVICE void barrier_wait(uint32_t barrier, uint32_t parity) {
    asm volatile("{\n"
                 ".reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n"
                 "}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

/* Orders ordinary accesses to shared memory, cp.async included, before those of TMA and wgmma. */
NF_DEVICE void fence_for_async_proxy(void) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* ---- Named barriers between two warpgroups ---- */

NF_DEVICE void wait_for_turn(int name) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(2 * WARPGROUP) : "memory");
}

NF_DEVICE void give_turn(int name) {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "n"(2 * WARPGROUP) : "memory");
}

template <int REGISTERS>
NF_DEVICE void shrink_registers(void) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
NF_DEVICE void grow_registers(void) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

/* ---- TMA ---- */

/* Copies the map's box whose corner is (row, column). What lies outside the tensor arrives as zeros. */
NF_DEVICE void copy_box_async(uint32_t to, const CUtensorMap *map, int row, int column, uint32_t barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
                 "{%2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(column), "r"(row), "r"(barrier)
                 : "memory");
}

NF_DEVICE void copy_bytes_async(uint32_t to, const void *from, uint32_t bytes, uint32_t barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

/* ---- One warp's multiply ---- */

NF_DEVICE uint32_t round_to_tf32(float value) {
    uint32_t rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
    return rounded;
}

/* sums += a b. The low 13 bits of each factor are ignored. */
NF_DEVICE void multiply_16x8x8_tf32(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/* ---- wgmma ---- */

/* Describes rows of 128 swizzled bytes, in groups of eight that are 1,024 bytes apart. */
NF_DEVICE uint64_t swizzled_operand(uint32_t address) {
    return (address & 0x3ffff) >> 4 | UINT64_C(1) << 16 | UINT64_C(1024) / 16 << 32 | UINT64_C(1) << 62;
}

/* Describes consecutive rows of 16 bytes, each of which is read twice over to make 16 values. */
NF_DEVICE uint64_t narrow_operand(uint32_t address) {
    return (address & 0x3ffff) >> 4 | UINT64_C(128) / 16 << 32;
}

NF_DEVICE void multiplies_begin(void) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

NF_DEVICE void multiplies_commit(void) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until at most PENDING committed groups are unfinished. */
template <int PENDING>
NF_DEVICE void multiplies_wait(void) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keeps an operand's registers untouched up to this point. */
NF_DEVICE void pin_operand(uint32_t (&operand)[4]) {
    asm volatile("" : "+r"(operand[0]), "+r"(operand[1]), "+r"(operand[2]), "+r"(operand[3])::"memory");
}

/* Keeps the compiler from moving a use of the sums to before this point. */
NF_DEVICE void pin_sums(float (&sums)[128]) {
#pragma unroll
    for (int i = 0; i < 128; i++)
        asm volatile("" : "+f"(sums[i])::"memory");
}

NF_DEVICE void pin_sums(int32_t (&sums)[128]) {
#pragma unroll
    for (int i = 0; i < 128; i++)
        asm volatile("" : "+r"(sums[i])::"memory");
}

#define NF_SUMS_4(as, i) as(sums[i]), as(sums[i + 1]), as(sums[i + 2]), as(sums[i + 3])
#define NF_SUMS_16(as, i) NF_SUMS_4(as, i), NF_SUMS_4(as, i + 4), NF_SUMS_4(as, i + 8), NF_SUMS_4(as, i + 12)
#define NF_SUMS_64(as, i)                                                                                    \
    NF_SUMS_16(as, i), NF_SUMS_16(as, i + 16), NF_SUMS_16(as, i + 32), NF_SUMS_16(as, i + 48)
#define NF_SUMS(as) NF_SUMS_64(as, 0), NF_SUMS_64(as, 64)

#define NF_SUMS_TEXT                                                                                         \
    "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "       \
    "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "        \
    "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "        \
    "%59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, "        \
    "%78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, "        \
    "%97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, "          \
    "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}"

/* sums = a b' + (accumulate ? sums : 0), for fp16 a of 64 x 16 and b of 256 x 16. */
NF_DEVICE void multiply_64x256(float (&sums)[128], uint64_t a, uint64_t b, bool accumulate) {
    asm volatile("{\n"
                 ".reg .pred accumulate;\n"
                 "setp.ne.b32 accumulate, %130, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 " NF_SUMS_TEXT
                 ", %128, %129, accumulate, 1, 1, 0, 0;\n"
                 "}"
                 : NF_SUMS("+f")
                 : "l"(a), "l"(b), "r"((int)accumulate));
}

/* The same for int8 a of 64 x 32 and b of 256 x 32, which are as many bytes. */
NF_DEVICE void multiply_64x256(int32_t (&sums)[128], uint64_t a, uint64_t b, bool accumulate) {
    asm volatile("{\n"
                 ".reg .pred accumulate;\n"
                 "setp.ne.b32 accumulate, %130, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 " NF_SUMS_TEXT
                 ", %128, %129, accumulate;\n"
                 "}"
                 : NF_SUMS("+r")
                 : "l"(a), "l"(b), "r"((int)accumulate));
}

/* sums += a b', for bfloat16 a of 64 x 16 in registers, laid out as for mma.sync, and b of 256 x 16. */
NF_DEVICE void multiply_64x256x16_bf16(float (&sums)[128], const uint32_t (&a)[4], uint64_t b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 " NF_SUMS_TEXT
                 ", {%128, %129, %130, %131}, %132, 1, 1, 1, 0;"
                 : NF_SUMS("+f")
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

#endif
