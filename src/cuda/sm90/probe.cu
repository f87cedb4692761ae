/* Whether the current GPU can load this folder's kernels, which exist only as machine code for sm_90a. */
#include "cuda/cuda.cuh"

static __global__ void probe(void) {
}

bool nf_hopper_loads(void) {
    cudaFuncAttributes attributes;
    bool loads = cudaFuncGetAttributes(&attributes, probe) == cudaSuccess;
    (void)cudaGetLastError();
    return loads;
}
