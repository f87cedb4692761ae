/* Elkan's bounds, which `assign` keeps from one call to the next. As in Yinyang k-means, a row has one lower
 * bound for each group of nearby centres, leaving out its own centre. A group is a run of panels, so the rows
 * that need it pass by at the full speed of a tile. All bounds are on distances between rounded rows.
 *
 * A centre's drift is the length of the path that it has taken so far, and a group's drift is the sum of its
 * longest move in each call. A bound is stored together with the drift at the time, so it ages without being
 * written: a group once at least L away, at drift d, is at least L + d - d' away at drift d'. */
#ifndef NF_CPU_OPS_ELKAN_H
#define NF_CPU_OPS_ELKAN_H

#include "cpu/ops/panels.h"

typedef struct nf_elkan_row {
    int32_t leader;       /* the row's last label plus 1; 0 before it has one */
    float upper;          /* a bound on the distance to it, less its drift */
    float norm, residual; /* copied, so that a row without rivals need not have its codes fetched */
} nf_elkan_row;

typedef struct nf_elkan_centre {
    int32_t group; /* within its problem */
    float drift;
} nf_elkan_centre;

typedef struct nf_elkan_group {
    float drift;
    float worst_error, worst_norm; /* as in nf_panels */
} nf_elkan_group;

typedef struct nf_elkan_header {
    bool grouped, coarse;
    int64_t estimated, refined; /* pairs, in the last call with coarse panels */
} nf_elkan_header;

/* A view of nf_assign_job.elkan_bounds. */
typedef struct nf_elkan_bounds {
    int64_t columns;                 /* a problem with more centres than this goes without bounds */
    int64_t group_count, group_size; /* for each problem */
    nf_elkan_header *header;
    nf_elkan_group *groups;   /* [problems][group_count] */
    nf_elkan_centre *centres; /* [centres] */
    char *previous;           /* [centres] the nf_coded of the last call */
    nf_panels panels;         /* of [problems][columns] centres, group after group; without products */
    nf_elkan_row *rows;
    float *lowers; /* [group_count][pitch] L + d for each row */
    int64_t pitch;
} nf_elkan_bounds;

/* Groups the centres in the first call. Adds their moves since the last to the drifts, and brings the panels
 * up to date, as `coarse` ones if those have paid so far. Without bounds, `columns` is 0. */
NF_CHECKED nf_status nf_open_elkan_bounds(nf_device *device, const nf_assign_job *job, bool coarse,
                                          nf_elkan_bounds *bounds);

/* `count` of a problem's grouped centres, from the start of a panel, with the products and hits of `own`. */
nf_panels nf_elkan_panels(const nf_elkan_bounds *bounds, const nf_panels *own, int64_t problem, int64_t first,
                          int64_t count);

/* The least and greatest rounded distance d of a centre with this score. The slack is more than the score's
 * rounding, which changes d^2 by at most gamma (6 |x'|^2 + 3 d^2). */
static inline float nf_elkan_lower(float square, float score) {
    return sqrtf(nf_larger(0, (1 - NF_BOUND_SLACK) * square - 2 * score)) * (1 - NF_BOUND_SLACK);
}

static inline float nf_elkan_upper(float square, float score) {
    return sqrtf(nf_larger(0, (1 + NF_BOUND_SLACK) * square - 2 * score)) * (1 + NF_BOUND_SLACK);
}

/* The greatest rounded distance of a centre that is truly as near as one at rounded distance `upper`. */
static inline float nf_elkan_reach(const nf_bound *bound, float norm, float residual, float upper) {
    float distance = upper + residual + nf_candidate_residual(bound, norm, residual, upper);
    return (distance + residual + nf_candidate_residual(bound, norm, residual, distance)) *
           (1 + NF_BOUND_SLACK);
}

/* A drift, with room for the rounding of the bounds that it was added to. */
static inline float nf_elkan_aging(float drift) {
    return drift * (1 + NF_BOUND_SLACK);
}

#endif
