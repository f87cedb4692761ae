/* Dense linear algebra, compiled for any processor. */
#include "cpu/isa/linalg_loops.h"

const nf_linalg_kernels nf_scalar_linalg = LINALG_KERNELS;
