/* The kernels for NEON. The reference sparse product and layout use vectors of four floats, which compile
 * to NEON as they are. */
#include "cpu/isa/isa.h"

const nf_isa nf_neon_isa = {
    .dense = &nf_neon_dense,
    .codes = &nf_neon_codes,
    .spmm = &nf_scalar_spmm,
    .narrow_spmm = &nf_scalar_spmm,
    .layout = nf_scalar_layout,
    .linalg = &nf_scalar_linalg,
    .differ = nf_scalar_differ,
};

/* The same with the dot-product extension. */
const nf_isa nf_dotprod_isa = {
    .dense = &nf_dotprod_dense,
    .codes = &nf_neon_codes,
    .spmm = &nf_scalar_spmm,
    .narrow_spmm = &nf_scalar_spmm,
    .layout = nf_scalar_layout,
    .linalg = &nf_scalar_linalg,
    .differ = nf_scalar_differ,
};
