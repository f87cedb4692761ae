/* The kernels for AVX2 with FMA and F16C. */
#include "cpu/isa/isa.h"

const nf_isa nf_avx2_isa = {
    .dense = &nf_avx2_dense,
    .codes = &nf_avx2_codes,
    .spmm = &nf_avx2_spmm,
    .narrow_spmm = &nf_avx2_spmm,
    .layout = nf_avx2_layout,
    .linalg = &nf_avx2_linalg,
    .differ = nf_avx2_differ,
};
