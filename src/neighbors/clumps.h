/* Clumps: many rows that lie far closer to each other than to the origin around which they are rounded. Their
 * codes cannot tell them apart, so an exact search would measure every pair in a clump directly, at some
 * forty times the cost. Rounded around one of their own, they are rows like any others. */
#ifndef NF_NEIGHBORS_CLUMPS_H
#define NF_NEIGHBORS_CLUMPS_H

#include "ops/points.h"

enum { NF_CLUMP_SAMPLE = 64 };

/* A row of each large clump, and one of the rest. */
typedef struct nf_clumps {
    int64_t count; /* 0 where they hold too few pairs to matter */
    double share;  /* of the rows that are in them */
    int32_t seeds[NF_CLUMP_SAMPLE];
    double *origins; /* [count][width] the seeds, normalised as the metric asks */
} nf_clumps;

/* From a sample of at least NF_CLUMP_SAMPLE rows. It finds none on a GPU, or under dot, which has no
 * origin. `origins` is in the host's arena. */
NF_CHECKED nf_status nf_find_clumps(nf_call *call, const nf_source *rows, const nf_scaling *scaling,
                                    nf_clumps *clumps);

#endif
