/* What the CUDA plug-in's files share: the device's state, error checks, and the operations of its table. */
#ifndef NF_CUDA_CUDA_CUH
#define NF_CUDA_CUDA_CUH

#include <cuda_runtime.h>

#include "ops/device.h"

#define NF_DEVICE static __device__ __forceinline__

enum { WARP = 32 };
static const unsigned ALL_LANES = 0xffffffffu;

/* The GPU, as far as launches depend on it. The internal option `shared_kb` lowers its shared memory. */
typedef struct nf_gpu {
    bool hopper; /* it can run the kernels of sm90/ */
    int multiprocessors;
    int shared_bytes; /* the most that one block may have */
    int l2_bytes;
} nf_gpu;

const nf_gpu *nf_gpu_of(const nf_device *device);
bool nf_hopper_loads(void);

/* The stream that every operation is launched on. This marks it as busy, so do not keep the result across a
 * wait or a copy. */
cudaStream_t nf_stream_of(const nf_device *device);

/* A function of the driver, which the plug-in does not link. */
void *nf_driver_function(const char *name);

NF_CHECKED nf_status nf_cuda_check(nf_device *device, cudaError_t error, const char *what);

#define NF_CUDA(device, expression) NF_TRY(nf_cuda_check(device, expression, #expression))

/* Also fails a launch that only the option `shared_kb` forbids, as a card with that much would. */
NF_CHECKED nf_status nf_check_launch(nf_device *device, int64_t shared_bytes, const char *kernel);

/* Launches `kernel` on the device's stream, unless there are no blocks. Bracket a template's name. */
#define NF_LAUNCH(device, kernel, blocks, threads, shared_bytes, ...)                                        \
    do {                                                                                                     \
        if ((blocks) > 0)                                                                                    \
            kernel<<<(unsigned)(blocks), threads, shared_bytes, nf_stream_of(device)>>>(__VA_ARGS__);        \
        NF_TRY(nf_check_launch(device, shared_bytes, #kernel));                                              \
    } while (0)

NF_DEVICE int64_t global_thread(void) {
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

NF_DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

NF_DEVICE void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

nf_status nf_cuda_wait(nf_device *device);
nf_status nf_cuda_each(nf_device *device, int step, int64_t count, const void *arguments);
nf_status nf_cuda_sort(nf_device *device, uint64_t *keys, int64_t count, int first_bit, int end_bit);
nf_status nf_cuda_scan(nf_device *device, int64_t *values, int64_t count);

nf_status nf_cuda_statistics(nf_device *device, const nf_statistics_job *job);
int64_t nf_cuda_packed_bytes(int64_t count, int64_t width);
nf_status nf_cuda_pack(nf_device *device, const nf_points *points);
nf_status nf_cuda_assign(nf_device *device, const nf_assign_job *job);
int64_t nf_cuda_elkan_bytes(const nf_device *device, int64_t rows, int64_t centres, int64_t problems,
                            int64_t width);
nf_status nf_cuda_nearest(nf_device *device, const nf_nearest_job *job);
nf_status nf_cuda_distances(nf_device *device, const nf_distances_job *job);
nf_status nf_cuda_differences(nf_device *device, const struct nf_differences_job *job);
nf_status nf_cuda_centre_sums(nf_device *device, const nf_sums_job *job);

nf_status nf_cuda_encode(nf_device *device, const struct nf_encode_job *job);
nf_status nf_cuda_beam_search(nf_device *device, const struct nf_beam_search_job *job);
nf_status nf_cuda_code_scan(nf_device *device, const struct nf_code_scan_job *job);
nf_status nf_cuda_rerank(nf_device *device, const struct nf_rerank_job *job);

nf_status nf_cuda_spmm(nf_device *device, const struct nf_spmm_job *job);
int64_t nf_cuda_tile_stretches(nf_device *device);
nf_status nf_cuda_spmm_tiles(nf_device *device, const struct nf_tiles_job *job);
nf_status nf_cuda_sddmm(nf_device *device, const struct nf_sddmm_job *job);
nf_status nf_cuda_gram(nf_device *device, const struct nf_gram_job *job);
nf_status nf_cuda_matmul(nf_device *device, const struct nf_matmul_job *job);
nf_status nf_cuda_tridiagonalise(nf_device *device, const struct nf_tridiagonal_job *job);
nf_status nf_cuda_reflect(nf_device *device, const struct nf_reflect_job *job);
nf_status nf_cuda_layout_epoch(nf_device *device, const struct nf_layout_job *job);
nf_status nf_cuda_descent_round(nf_device *device, const struct nf_descent_job *job);
nf_status nf_cuda_spread(nf_device *device, const struct nf_spread_job *job);
nf_status nf_cuda_local_join(nf_device *device, const struct nf_join_job *job);
nf_status nf_cuda_prune(nf_device *device, const struct nf_prune_job *job);
nf_status nf_cuda_best_moves(nf_device *device, const struct nf_moves_job *job);
nf_status nf_cuda_contract(nf_device *device, const struct nf_contract_job *job);

#endif
