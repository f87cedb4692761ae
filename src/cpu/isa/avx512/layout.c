/* The layout's epoch, compiled for AVX-512. */
#define NF_SIXTEEN_LANES
#include "cpu/isa/layout_loops.h"

void nf_avx512_layout(const nf_layout_job *job, int64_t number, float *scratch) {
    layout_block(job, number, scratch);
}
