/* Coarse codes: a row's 16-bit codes rounded again, to bytes, which multiply at least twice as fast. They are
 * made where they are used, and never stored. Their products give ceilings on those of the 16-bit codes:
 *     x'.c' <= x".c" + error(x) norm(c) + norm(x) error(c).
 * Each instruction set rounds as finely as its sums allow, so ceilings differ between them. Results do not.
 */
#ifndef NF_CPU_ISA_COARSE_H
#define NF_CPU_ISA_COARSE_H

#include "cpu/isa/dense.h"

typedef struct nf_coarse_row {
    nf_coarsening coarsening;
    uint8_t codes[]; /* in whole runs, plus the instruction set's offset */
} nf_coarse_row;

static inline int64_t nf_coarse_row_bytes(int64_t width) {
    return (int64_t)sizeof(nf_coarse_row) + nf_round_up(width, NF_RUN);
}

/* The register tile is that of the 16-bit kernels, and a panel fits in the room of one of theirs. */
typedef struct nf_coarse_kernels {
    nf_coarsening (*plan)(const nf_coded *row, int64_t width);
    void (*coarsen)(const nf_coded *row, int64_t width, nf_coarse_row *coarse);
    void (*interleave)(const nf_coded *const *rows, int64_t width, void *panel);
    /* `multiply` for the strip's coarse rows. Its products are ceilings. */
    void (*estimate)(const nf_strip *strip);
} nf_coarse_kernels;

extern const nf_coarse_kernels nf_avx2_coarse, nf_avx512_coarse, nf_neon_coarse;

#endif
