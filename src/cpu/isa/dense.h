/* The kernels over dense rows and their 16-bit codes, which each instruction set supplies. */
#ifndef NF_CPU_ISA_DENSE_H
#define NF_CPU_ISA_DENSE_H

#include "cpu/cpu.h"

#define NF_INLINE static inline __attribute__((always_inline))

/* Rows of codes are padded with zeros to a multiple of NF_RUN, and rows of scores come in such multiples. */
enum { NF_RUN = 16, NF_MAX_STRIP_ROWS = 8, NF_MAX_PANEL_COLUMNS = 32 };

/* How a row's codes are rounded again, to the bytes of cpu/isa/coarse.h. */
typedef struct nf_coarsening {
    float step;
    float error;    /* |x' - x"|, rounded up */
    float norm;     /* |x'| + error / 2 */
    int16_t factor; /* a byte is code * factor / 2^15 */
} nf_coarsening;

/* A row rounded to step * codes. The codes' squares sum to less than 2^31, so by Cauchy-Schwarz no partial
 * sum of a dot product overflows 32 bits, at any width. */
typedef struct nf_coded {
    float step;
    float square;             /* |x'|^2 */
    float half;               /* what a score subtracts: square / 2, or 0 under dot */
    float residual;           /* |x - x'|, rounded up */
    nf_coarsening coarsening; /* only where nf_has_coarse_codes */
    _Alignas(32) int16_t codes[];
} nf_coded;

/* A few rows, read where they lie, times panels of columns. */
typedef struct nf_strip {
    union {
        const nf_coded *rows[NF_MAX_STRIP_ROWS];
        const struct nf_coarse_row *coarse_rows[NF_MAX_STRIP_ROWS];
    };
    const nf_coded *next[NF_MAX_STRIP_ROWS]; /* fetched into the cache meanwhile, unless the first is NULL */
    const int16_t *panels;
    const float *steps;          /* [columns] */
    const float *errors, *norms; /* [columns] of coarse panels */
    int64_t columns, width;
    float *products; /* [strip_rows][pitch] x'.c' */
    int64_t pitch;
    /* A panel whose mark has a bit of `mark` is not multiplied: its products are minus infinity. */
    const uint32_t *marks; /* [columns / panel_columns] read only if `mark` is not 0 */
    uint32_t mark;
} nf_strip;

/* One row's part in a centre's record, as nf_sums_job defines it. A negative weight subtracts. */
typedef struct nf_addend {
    const double *values, *origin, *units;
    double weight, limb_unit;
    int64_t width;
    int limbs;
} nf_addend;

typedef struct nf_dense_kernels {
    /* ---- Rows in float64 ---- */

    /* values = row * factor. Here and below, `next` is a row to fetch into the cache meanwhile. */
    void (*widen)(const void *row, nf_type type, int64_t width, double factor, double *values,
                  const void *next);
    /* With y = row, or row * factor under cosine: the sum of (values - y)^2, or of values * y under dot. */
    double (*compare)(const double *values, const void *row, nf_type type, int64_t width, nf_metric metric,
                      double factor, const void *next);
    /* The row's sum of squares: what `compare` gives for it and itself under dot. */
    double (*square)(const void *row, nf_type type, int64_t width, const void *next);
    /* What `compare` gives under dot, and `square`, in one pass. */
    double (*product_and_square)(const double *values, const void *row, nf_type type, int64_t width,
                                 double *square, const void *next);
    /* Widens [low, high] to hold the values. Returns false if one is not finite. */
    bool (*extend)(const double *values, int64_t width, double *low, double *high);
    uint64_t (*hash)(const double *values, int64_t width);
    void (*add_fixed)(const nf_addend *addend, int64_t *record);
    /* values = (values - origin) * scale. Returns their sum of squares; `peak` gets the largest magnitude. */
    double (*shift)(double *values, const double *origin, double scale, int64_t width, double *peak);
    /* Rounds values * factor, in whole runs. Returns the errors' sum of squares; `square` gets the codes'. */
    double (*encode)(const double *values, double factor, int64_t width, int16_t *codes, double *square);

    /* ---- Products of codes ---- */

    int64_t strip_rows, panel_columns; /* the register tile */
    /* Lays `panel_columns` rows out as `multiply` reads them, in as many values as their padded codes. */
    void (*interleave)(const nf_coded *const *rows, int64_t width, int16_t *panel);
    void (*multiply)(const nf_strip *strip);
    int32_t (*dot)(const int16_t *a, const int16_t *b, int64_t width);
    const struct nf_coarse_kernels *coarse; /* NULL where bytes multiply no faster */

    /* ---- Selection; `count` is in whole runs ---- */

    /* Lists each j with products[j] >= thresholds[j] + offset, ascending, and returns how many there are. */
    int64_t (*passing)(const float *products, const float *thresholds, float offset, int64_t count,
                       int32_t *hits);
    /* The same, together with each j that reaches others[j] + other_offset. */
    int64_t (*passing_either)(const float *products, const float *thresholds, float offset,
                              const float *others, float other_offset, int64_t count, int32_t *hits);
    /* The greatest products[j] - halves[j]. */
    float (*best_score)(const float *products, const float *halves, int64_t count);
    /* maxima[c] = the same over each j = c modulo `classes`, also in whole runs. */
    void (*maxima)(const float *products, const float *halves, int64_t count, int64_t classes, float *maxima);
    /* At least k scores are finite, and the others are minus infinity. */
    float (*kth_largest)(const float *scores, int64_t count, int64_t k);
    bool (*holds)(const int32_t *ids, int64_t count, int32_t id);
} nf_dense_kernels;

extern const nf_dense_kernels nf_scalar_dense, nf_avx2_dense, nf_avx512_dense, nf_neon_dense,
    nf_dotprod_dense;

#endif
