/* One table of kernels for each instruction set. The operations are written once, over these tables. */
#ifndef NF_CPU_ISA_ISA_H
#define NF_CPU_ISA_ISA_H

#include "cpu/isa/coarse.h"
#include "cpu/isa/codes.h"
#include "cpu/isa/linalg.h"
#include "ops/layout.h"
#include "ops/sparse.h"

typedef struct nf_spmm_kernels {
    void (*multiply)(const nf_spmm_job *job, int64_t first_row, int64_t end_row);
    void (*sddmm)(const nf_sddmm_job *job, int64_t first_entry, int64_t end_entry);
} nf_spmm_kernels;

extern const nf_spmm_kernels nf_scalar_spmm, nf_avx2_spmm, nf_avx512_spmm;

/* Moves one block of rows, counted from the job's first. `scratch` has NF_LAYOUT_SCRATCH floats per
 * component. */
typedef void nf_layout_kernel(const nf_layout_job *job, int64_t number, float *scratch);
enum { NF_LAYOUT_SCRATCH = 5 * NF_LAYOUT_BLOCK + 256 + 5 * 16 };

nf_layout_kernel nf_scalar_layout, nf_avx2_layout, nf_avx512_layout;

/* The distance of ops/differences.h. Zeros pad both rows to a multiple of NF_PARTIAL_SUMS. */
typedef double nf_difference_kernel(nf_metric metric, const double *x, const double *y, int64_t width);

nf_difference_kernel nf_scalar_differ, nf_avx2_differ, nf_avx512_differ;

/* Each folder's table.c fills one in, with another instruction set's kernels where it has none of its own. */
typedef struct nf_isa {
    const nf_dense_kernels *dense;
    const nf_code_kernels *codes;
    const nf_spmm_kernels *spmm;
    const nf_spmm_kernels *narrow_spmm; /* for operands of a few columns; its products have the same bits */
    nf_layout_kernel *layout;
    const nf_linalg_kernels *linalg;
    nf_difference_kernel *differ;
} nf_isa;

extern const nf_isa nf_scalar_isa, nf_avx2_isa, nf_avx512_isa, nf_neon_isa, nf_dotprod_isa;

/* Gives the device the instruction set that NEARFIELD_ISA names, or else the fastest that the processor has.
 */
NF_CHECKED nf_status nf_choose_isa(nf_device *device);

const nf_isa *nf_cpu_isa(const nf_device *device);
const char *nf_cpu_isa_name(const nf_device *device);

#endif
