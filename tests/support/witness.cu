/* Linked into a second copy of the plug-in, between its objects and the CUDA runtime, to tell sanitize.py
 * which kernels there are and which of them run. It prints:
 *
 *   @kernel NAME          as the plug-in loads, for each kernel in it
 *   @launch SHARED NAME   for each launch, with its bytes of shared memory
 *   @bytes COUNT          for each allocation */
#include <cuda_runtime.h>
#include <cxxabi.h>
#include <stdio.h>
#include <stdlib.h>

#include <map>
#include <mutex>

/* The linker's --wrap sends calls of `name` here, and REAL(name) to the runtime. */
#define REAL(name) __real_##name
#define WRAP(result, name, ...)                                                                              \
    extern "C" result REAL(name)(__VA_ARGS__);                                                               \
    extern "C" result __wrap_##name(__VA_ARGS__)

typedef struct kernel {
    const void *function;
    const char *name;
} kernel;

/* By host function or by handle. Kernels register before this file's own constructors would have run. */
static kernel &known(const void *key) {
    static std::mutex lock;
    static auto *kernels = new std::map<const void *, kernel>;
    std::lock_guard<std::mutex> held(lock);
    return (*kernels)[key];
}

static cudaError_t witness(const void *key, size_t dynamic_bytes, cudaError_t outcome) {
    cudaFuncAttributes attributes;
    if (outcome == cudaSuccess) outcome = cudaFuncGetAttributes(&attributes, known(key).function);
    if (outcome == cudaSuccess)
        printf("@launch %zu %s\n", attributes.sharedSizeBytes + dynamic_bytes, known(key).name);
    return outcome;
}

WRAP(void, __cudaRegisterFunction, void **module, const char *function, char *entry, const char *symbol,
     int limit, uint3 *thread, uint3 *block, dim3 *threads, dim3 *blocks, int *warp) {
    const char *name = abi::__cxa_demangle(symbol, NULL, NULL, NULL);
    known(function) = {function, name ? name : symbol};
    printf("@kernel %s\n", known(function).name);
    REAL(__cudaRegisterFunction)
    (module, function, entry, symbol, limit, thread, block, threads, blocks, warp);
}

WRAP(cudaError_t, cudaLaunchKernel, const void *function, dim3 blocks, dim3 threads, void **arguments,
     size_t bytes, cudaStream_t stream) {
    return witness(function, bytes,
                   REAL(cudaLaunchKernel)(function, blocks, threads, arguments, bytes, stream));
}

/* From CUDA 13 on, <<< >>> launches through a handle. */
#if CUDART_VERSION >= 13000
WRAP(cudaError_t, __cudaGetKernel, cudaKernel_t *handle, const void *function) {
    cudaError_t outcome = REAL(__cudaGetKernel)(handle, function);
    if (outcome == cudaSuccess) known(*handle) = known(function);
    return outcome;
}

WRAP(cudaError_t, __cudaLaunchKernel, cudaKernel_t handle, dim3 blocks, dim3 threads, void **arguments,
     size_t bytes, cudaStream_t stream) {
    return witness(handle, bytes,
                   REAL(__cudaLaunchKernel)(handle, blocks, threads, arguments, bytes, stream));
}
#endif

WRAP(cudaError_t, cudaMallocFromPoolAsync, void **memory, size_t bytes, cudaMemPool_t pool,
     cudaStream_t stream) {
    printf("@bytes %zu\n", bytes);
    return REAL(cudaMallocFromPoolAsync)(memory, bytes, pool, stream);
}
