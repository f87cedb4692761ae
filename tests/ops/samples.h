/* The conformance suite's cases, their data, and the float64 reference that judges them. */
#ifndef NF_TESTS_OPS_SAMPLES_H
#define NF_TESTS_OPS_SAMPLES_H

#include "support/harness.h"

typedef enum data_kind {
    NORMAL,
    BLOBS,
    FAR_BLOBS,  /* unit variance, 1e4 apart */
    OFFSET,     /* plus 1e4, or 1e9 in float64 */
    OUTLIER,    /* one value of 1e20 */
    TINY,       /* times 1e-25 */
    VAST,       /* times 1e20 */
    LOG_NORMAL, /* norms over four orders of magnitude */
    ZERO_ROWS,
    DUPLICATES, /* half the rows are one of five */
    ALL_EQUAL,
    LATTICE, /* small integers: masses of exact ties */
    SHELLS,  /* candidates round each query, their distances a few float32 steps apart */
    ALIGNED, /* rounding errors that add up instead of cancelling, and so come near the bound */
    SORTED,  /* along a line: every candidate beats the one before */
    DATA_KINDS
} data_kind;

typedef enum row_layout { DENSE, RAGGED /* an odd pitch, off alignment */, PICKED, ROW_LAYOUTS } row_layout;

/* A case. What is left out is zero: normal float32 rows, dense, Euclidean, with no limit on memory. */
typedef struct spec {
    data_kind kind;
    nf_type type;
    row_layout layout;
    nf_metric metric;
    int64_t rows, others, width; /* no others: the rows are their own */
    int64_t k, buckets, probes, problems, limbs, spare;
    bool mixed;     /* the others are float32, whatever the rows are */
    bool uncentred; /* the scaling's origin is zero */
    bool coarse;    /* a GPU's int8 shortlists are forced, and a CPU skips the case */
    bool close, mutual, reach, halted, weights, ids;
} spec;

/* Names the case after its spec, and runs it. */
void run_spec(const char *operation, nf_status (*check)(trial *t, const void *s), spec s);

/* Runs variations of `base`: every type with every metric, every width, and every kind of data. */
void sweep_data(const char *operation, nf_status (*check)(trial *t, const void *s), spec base, int metrics);

typedef struct sample {
    nf_points points;       /* on the device */
    double *values;         /* [count][width] what the stored values mean */
    double *norms;          /* [count] */
    const double *compared; /* the values, normalised under cosine */
} sample;

/* Two sets in one scaling. In a self-join, `others` points at `rows`. */
typedef struct samples {
    spec spec;
    sample *rows, *others;
    double *origin;
    sample sets[2];
} samples;

NF_CHECKED nf_status make_samples(trial *t, const spec *s, bool packed, samples *made);

/* Rounds, stores and packs the others again after their `values` have changed. They are float32, not ragged,
 * and must stay within the scaling. */
NF_CHECKED nf_status update_others(trial *t, samples *s);

/* The true direct distance lies within [low, high], whatever order a back end adds in. */
typedef struct interval {
    double low, high;
} interval;

interval true_distance(const samples *s, int64_t row, int64_t other);

/* Runs `check` for every row, on the host's threads. */
NF_CHECKED nf_status for_rows(trial *t, int64_t rows, void (*check)(const void *argument, int64_t row),
                              const void *argument);

/* Whether brute force is affordable for this row: for all in most cases, and for a sample in the largest. */
bool worth_brute_force(const spec *s, int64_t row, int64_t candidates);

/* Offsets are raised by this much, and the arrays that they index lowered to match, so that they cross 2^31.
 */
#define FAR_OFFSET ((INT64_C(1) << 31) - 100)
// NOLINTNEXTLINE(performance-no-int-to-ptr): C allows no pointer arithmetic outside an array
#define LOWERED(pointer) ((const void *)((uintptr_t)(pointer)-FAR_OFFSET * sizeof *(pointer)))

static inline nf_status raised_offsets(trial *t, const int64_t *offsets, int64_t rows,
                                       const int64_t **raised) {
    int64_t *copy;
    ON_HOST(t, copy, rows + 1);
    for (int64_t row = 0; row <= rows; row++)
        copy[row] = offsets[row] + FAR_OFFSET;
    TO_DEVICE(t, *raised, copy, rows + 1);
    return NF_OK;
}

void conform_memory(void);
void conform_rows(void);
void conform_differences(void);
void conform_coarse(void);
void conform_assign(void);
void conform_nearest(void);
void conform_merge(void);
void conform_descent(void);
void conform_join(void);
void conform_spread(void);
void conform_sums(void);
void conform_gram(void);
void conform_linalg(void);
void conform_communities(void);
void conform_sddmm(void);
void conform_link(void);
void conform_spmm(void);
void conform_plan(void);
void conform_tiles(void);
void conform_umap_graph(void);
void conform_umap_layout(void);
void conform_codes(void);
void conform_beam_search(void);
void conform_code_scan(void);
void conform_rerank(void);

#endif
