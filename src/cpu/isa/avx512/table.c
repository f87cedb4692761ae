/* The kernels for AVX-512 with BW, DQ, VL and VNNI. AVX2's sparse product fuses its multiply-adds too, so it
 * gives the same bits. */
#include "cpu/isa/isa.h"

const nf_isa nf_avx512_isa = {
    .dense = &nf_avx512_dense,
    .codes = &nf_avx512_codes,
    .spmm = &nf_avx512_spmm,
    .narrow_spmm = &nf_avx2_spmm,
    .layout = nf_avx512_layout,
    .linalg = &nf_avx512_linalg,
    .differ = nf_avx512_differ,
};
