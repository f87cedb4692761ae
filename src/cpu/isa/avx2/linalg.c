/* Dense linear algebra, compiled for AVX2. */
#include "cpu/isa/linalg_loops.h"

const nf_linalg_kernels nf_avx2_linalg = LINALG_KERNELS;
