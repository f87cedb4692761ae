/* Cache blocking around the register tile, as in BLIS. A thread interleaves a block of candidates into
 * panels, which stay in its second-level cache; strips of queries pass by, and leave their products in the
 * first-level cache.
 *
 * Coarse panels hold bytes, and give only ceilings on the products. Those that matter are then refined, one
 * at a time. */
#ifndef NF_CPU_OPS_PANELS_H
#define NF_CPU_OPS_PANELS_H

#include "cpu/ops/packed.h"
#include "cpu/workers.h"

/* Rows ids[first], ids[first + 1], ...; or first, first + 1, ... where `ids` is NULL. */
typedef struct nf_span {
    const int32_t *ids;
    int64_t first, count;
    const uint32_t *marks; /* beside the ids, or NULL. Two rows with a bit in common need no product. */
} nf_span;

static inline int32_t nf_span_id(nf_span span, int64_t i) {
    return span.ids ? span.ids[span.first + i] : (int32_t)(span.first + i);
}

static inline uint32_t nf_span_mark(nf_span span, int64_t i) {
    return span.marks ? span.marks[span.first + i] : 0;
}

/* Part `i` of a span cut into parts of `length`. */
static inline nf_span nf_span_part(nf_span span, int64_t i, int64_t length) {
    return (nf_span){span.ids, span.first + i * length, nf_min(length, span.count - i * length), span.marks};
}

typedef struct nf_panels {
    const nf_dense_kernels *kernels;
    int64_t width, capacity;
    int64_t count, padded; /* columns, and the same in whole panels */
    int16_t *codes;
    int32_t *ids;          /* [count] */
    float *steps, *halves; /* [padded] a padding column scores minus infinity */
    uint32_t *marks;       /* [padded / panel_columns] the bits that all of a panel's columns have */
    float *products;       /* [strip_rows][capacity] of the last strip */
    int32_t *hits;         /* [capacity] room for what `passing` finds */

    bool coarse;
    float *errors, *norms;         /* [padded] of the columns' coarsening */
    float worst_error, worst_norm; /* the greatest of those */
    char *strip;                   /* [strip_rows] nf_coarse_row */
} nf_panels;

/* The length of equal blocks, in whole panels, that hold `candidates`. */
int64_t nf_block_length(const nf_dense_kernels *kernels, int64_t capacity, int64_t candidates);

nf_panels nf_make_panels(const nf_dense_kernels *kernels, int64_t width, int64_t capacity,
                         nf_scratch *scratch);

/* Makes the panels coarse. The caller may clear `coarse` again before any filling. */
void nf_make_coarse(nf_panels *panels, nf_scratch *scratch);

/* Loading is listing the columns, and then filling in their codes. */
void nf_load_panels(nf_panels *panels, const nf_points *candidates, nf_span block);
void nf_list_columns(nf_panels *panels, const nf_points *candidates, nf_span block);
void nf_fill_panels(nf_panels *panels, const nf_points *candidates);

/* Multiplies the strip that begins at rows[first] by the columns from `column`, the first of a panel, on.
 * The strip at rows[next] is fetched into the cache meanwhile. */
void nf_multiply_strip(const nf_panels *panels, const nf_points *queries, nf_span rows, int64_t first,
                       int64_t next, int64_t column);

/* The same for rows that are coarse already, and in the cache. */
void nf_estimate_strip(const nf_panels *panels, const nf_coarse_row *const *rows);

/* The product of `row` and column c, given what the strip has there. */
static inline float nf_refine(const nf_panels *panels, const nf_coded *row, const nf_points *candidates,
                              int64_t c, float product) {
    if (!panels->coarse || product == -INFINITY) return product;
    return nf_coded_product(panels->kernels, row, nf_coded_row(candidates, panels->ids[c]), panels->width);
}

/* The most by which the strip's products of `row` may be too high. */
static inline float nf_excess(const nf_panels *panels, const nf_coded *row) {
    if (!panels->coarse) return 0;
    return 2 * (row->coarsening.error * panels->worst_norm + row->coarsening.norm * panels->worst_error);
}

#endif
