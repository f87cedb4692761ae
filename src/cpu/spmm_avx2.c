/* The gather product, compiled for AVX2. */
#include "cpu/spmm_kernel.h"

void nf_spmm_rows_avx2(const nf_spmm_job *job, int64_t first, int64_t end) {
    spmm_rows(job, first, end);
}
