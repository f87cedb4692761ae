/* The kernels over the codes of ops/codes.h that each instruction set supplies. */
#ifndef NF_CPU_ISA_CODES_H
#define NF_CPU_ISA_CODES_H

#include "cpu/isa/dense.h"
#include "ops/beam_search.h"

/* A query's codes, cut into a plane for each field of a record's bytes. Each plane is padded with zeros to
 * this many bytes, so that whole vectors may run on into the record's terms. */
static inline int64_t nf_plane_bytes(const nf_codebook *book) {
    return nf_round_up(nf_code_bytes(book), NF_CACHE_LINE);
}

static inline int64_t nf_planes_bytes(const nf_codebook *book) {
    return 8 / book->bits * nf_plane_bytes(book);
}

static inline void nf_cut_planes(const nf_scorer *scorer, int64_t query, int8_t *planes) {
    int64_t bytes = nf_code_bytes(&scorer->book), pitch = nf_plane_bytes(&scorer->book);
    for (int64_t field = 0; field < 8 / scorer->book.bits; field++) {
        memcpy(planes + field * pitch, scorer->queries.codes + query * scorer->book.dims + field * bytes,
               (size_t)bytes);
        memset(planes + field * pitch + bytes, 0, (size_t)(pitch - bytes));
    }
}

enum { NF_ENCODED_TOGETHER = 8 };

typedef struct nf_code_kernels {
    /* Rotates and rounds row i of a job, whose `values` are normalised already if it asks for that. */
    void (*code_row)(const nf_encode_job *job, int64_t i, const double *values, float *rotated);
    /* Then does the rest for at most NF_ENCODED_TOGETHER rows. `rotated` is [count + 2][dims], with scratch
     * last. */
    void (*finish_rows)(const nf_encode_job *job, int64_t first, int64_t count, float *rotated);
    /* A query's score of each of at most NF_MAX_DEGREE nodes. */
    void (*score)(const nf_scorer *scorer, int64_t query, const int8_t *planes, const int32_t *nodes,
                  int64_t count, float *scores);
} nf_code_kernels;

extern const nf_code_kernels nf_scalar_codes, nf_avx2_codes, nf_avx512_codes, nf_neon_codes;

NF_INLINE void nf_prefetch(const void *memory, int64_t bytes) {
    const char *first = memory, *end = first + bytes;
    __builtin_prefetch(first);
    for (first += NF_CACHE_LINE - (uintptr_t)first % NF_CACHE_LINE; first < end; first += NF_CACHE_LINE)
        __builtin_prefetch(first);
}

#endif
