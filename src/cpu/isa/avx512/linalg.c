/* Dense linear algebra, compiled for AVX-512. */
#define NF_SIXTEEN_LANES
#include "cpu/isa/linalg_loops.h"

const nf_linalg_kernels nf_avx512_linalg = LINALG_KERNELS;
