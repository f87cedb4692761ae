/* Spreading a row's cells out. Its nearest cells tend to lie to one side of it, and hold much the same rows,
 * so a cell is worth more the farther it is from those already chosen, much as in ScaNN's SOAR. */
#ifndef NF_OPS_SPREAD_H
#define NF_OPS_SPREAD_H

#include "ops/bound.h"
#include "ops/jobs.h"

/* Only so many of a row's nearest cells change places. Any more follow in their order. */
enum { NF_SPREAD_CHOICES = 16 };

/* For one recall, these left about the fewest pairs on text, images, blobs and noise alike. */
#define NF_SPREAD_WEIGHT 0.4f
#define NF_SPREAD_STEP 0.03f

/* Orders each row's cells, from the nearest. The nth after that, from 0, is the one left with the least
 *     v = |row - cell|^2 - NF_SPREAD_WEIGHT min |cell - chosen|^2,
 * and its excess is the greater of the last one's and
 *     (v / |row - nearest|^2 - 1) / 2 + NF_SPREAD_STEP n.
 * Distances may come from the packed codes, but a row's result depends on that row and the centres alone. */
typedef struct nf_spread_job {
    const nf_points *rows, *centres; /* euclidean or cosine */
    int64_t k;                       /* at most the centres */
    nf_neighbor *cells;              /* [rows][k] distinct, each at a "distance" of 1 + its excess */
    float margin;                    /* once an excess is greater, the rest repeat that entry */
    double share;                    /* of the current stage, for nf_advance */
} nf_spread_job;

/* |row - cell|^2, in the units of codes of that scale. */
NF_SCALAR float nf_square_to(nf_metric metric, double scale, nf_neighbor cell) {
    float length = nf_scaled_distance(metric, scale, nf_neighbor_distance(cell));
    return length * length;
}

/* 1 + the excess of the nth further cell. `last` is that of the one before, and `first` |row - nearest|^2. */
NF_SCALAR float nf_spread_distance(float last, float v, float first, int64_t n) {
    float own = (v == first ? 1 : (1 + v / first) / 2) + NF_SPREAD_STEP * (float)n;
    return own > last ? own : last;
}

/* The scratch that each row takes. */
static inline int64_t nf_spread_bytes(int64_t k) {
    return nf_max(k, NF_SPREAD_CHOICES) * (int64_t)sizeof(nf_neighbor);
}

#endif
