/* The reference kernels, which any processor runs. */
#include "cpu/isa/isa.h"

const nf_isa nf_scalar_isa = {
    .dense = &nf_scalar_dense,
    .codes = &nf_scalar_codes,
    .spmm = &nf_scalar_spmm,
    .narrow_spmm = &nf_scalar_spmm,
    .layout = nf_scalar_layout,
    .linalg = &nf_scalar_linalg,
    .differ = nf_scalar_differ,
};
