/* Distances between dense rows that are no sums of squares or products. */
#ifndef NF_OPS_DIFFERENCES_H
#define NF_OPS_DIFFERENCES_H

#include "data/rows.h"

/* Column j is added to partial sum j modulo this, in order. Then, for a step of 16, 8, 4, 2 and 1, each sum
 * takes in the one that step after it. All back ends keep to this, and so give the same bits. */
enum { NF_PARTIAL_SUMS = 32 };

/* The distances from row i to others[ids[i][j]], or to others[j] where `ids` is NULL, summed in float64.
 * Id -1 is at infinity. */
typedef struct nf_differences_job {
    nf_rows rows, others;
    nf_metric metric;   /* manhattan or hamming; or jaccard, on values of 0 and 1 */
    const int32_t *ids; /* [rows][per_row] */
    int64_t per_row;
    float *distances; /* [rows][per_row] */
} nf_differences_job;

#endif
