/* What the hot operations of the device table take and promise. Every pointer is to the device's memory,
 * except those to the structs of this file.
 *
 * The direct distance of two rows is computed in float64 from the rows as stored, in one fixed order per back
 * end, so it depends on nothing but the pair and is the same both ways round. data/metric.h has the formulas.
 */
#ifndef NF_OPS_JOBS_H
#define NF_OPS_JOBS_H

#include "data/rows.h"

/* Folds rows into running extremes, so that a set may be read in chunks. */
typedef struct nf_statistics_job {
    nf_rows rows;
    int64_t first;       /* the number of the first of these rows in the whole set */
    int64_t *low, *high; /* [width] nf_double_key of each column's least and greatest value */
    int64_t *bad_row;    /* lowered to the number of any row with a NaN or infinity; the rest is then void */
    uint64_t *hashes;    /* [rows.count] the sum of each row's nf_hash_term; may be NULL */
} nf_statistics_job;

/* Rows are rounded as (x - origin) * scale, after normalising under cosine. The scaling bears on speed
 * alone. */
typedef struct nf_scaling {
    nf_metric metric;
    const double *origin; /* [width]; all zero under dot */
    double scale;         /* a power of two that brings every value of every row within [-1, 1] */
} nf_scaling;

/* Rows together with the rounded copy that shortlists them. The two sides of a job share one scaling. */
typedef struct nf_points {
    nf_rows rows;
    nf_scaling scaling;
    double *inverse_norms; /* [rows.count] under cosine, else NULL; 0 for a zero row */
    void *packed;          /* packed_bytes(rows.count, rows.width), laid out as the back end likes */
} nf_points;

/* FlashAssign: labels each row with the centre at the least direct distance, the lower id on a tie. Problem p
 * has rows [row_starts[p], row_starts[p + 1]), and centres likewise; a problem with rows has a centre. */
typedef struct nf_assign_job {
    const nf_points *rows, *centres; /* euclidean or cosine */
    int64_t problems;
    const int64_t *row_starts, *centre_starts; /* [problems + 1] */
    const int64_t *halted;                     /* [problems] non-zero leaves the labels alone; may be NULL */
    int32_t *labels;                           /* [rows] numbered across all problems */
    /* May be NULL. elkan_bytes, zero at first, in which the back end notes what spares it work in later
     * calls. Between those, only the centres' values and `halted` may change: not `labels`. A GPU also keeps
     * notes in the rows' `packed`, so they must be packed again before any other use. */
    void *elkan_bounds;
} nf_assign_job;

/* Each query's k nearest candidates by (direct distance rounded to float32, id), padded with NF_NO_NEIGHBOR.
 * With buckets, a query sees the union of the buckets that it probes; a candidate met twice is listed once.
 * A GPU may work in both sides' `packed`, which it leaves as it was unless it fails. */
typedef struct nf_nearest_job {
    const nf_points *queries, *candidates; /* the same pointer for a self-join */
    int64_t k;
    nf_neighbor *lists; /* [queries][k] */

    int64_t buckets;        /* 0: every query sees every candidate */
    const int64_t *starts;  /* [buckets + 1] into members */
    const int32_t *members; /* distinct within a bucket */
    /* [queries][probe_count] distinct buckets, the likeliest first; then -1 for none. */
    const int32_t *probes;
    int64_t probe_count;
    bool mutual; /* a self-join in which each row probes just the buckets that it is a member of */

    const float *reach;   /* [queries] candidates beyond this distance may be left out; may be NULL */
    double share;         /* of the current stage, for nf_advance */
    const int32_t *order; /* a hint: all the queries, with like ones together; may be NULL */
    bool close;           /* a hint: most queries have few more than k candidates within their reach */
    /* A distance may be that of the two rows' codes, unless they are very close. Not under dot. */
    bool rounded;
} nf_nearest_job;

/* The lists of an nf_nearest_job without buckets, from one pass over rows that need no packing. Their values
 * need not have been checked either, but the lists are void unless they would pass. */
typedef struct nf_direct_job {
    nf_rows queries, candidates;
    nf_metric metric;
    int64_t k;
    nf_neighbor *lists; /* [queries][k] */
    /* On the host; may be NULL. Gets the greatest distance under a shift-invariant metric, and otherwise the
     * greatest norm on either side; or infinity, if a value is not finite or a norm is out of range. */
    double *magnitude;
} nf_direct_job;

/* Direct distances from row i to others[ids[i][j]], or to others[j] where `ids` is NULL. Id -1 is at
 * infinity. Neither side need be packed, but under cosine both have their inverse norms. */
typedef struct nf_distances_job {
    const nf_points *rows, *others;
    const int32_t *ids; /* [rows][per_row] */
    int64_t per_row;
    nf_type type;    /* of `distances`: float32 or float64 */
    void *distances; /* [rows][per_row] */
} nf_distances_job;

/* Centre sums in fixed point, where no order of adding and subtracting can change a bit. Each row whose label
 * differs from `summed` is subtracted from that centre (unless it is -1) and added to its own; `summed` then
 * equals `labels`. A centre's record is [limbs][width + 1], by nf_fixed_point of:
 *   column j < width   weight * ((x[j] * inverse_norm - origin[j]) * units[j])
 *   column width       weight * units[width]
 * where inverse_norm is 1 except under cosine. */
typedef struct nf_sums_job {
    const nf_points *rows;
    const float *weights; /* [rows] within [0, 1]; NULL for all 1 */
    const int32_t *labels;
    int32_t *summed;
    const double *origin; /* [width] */
    const double *units;  /* [width + 1] powers of two that keep every sum within 63 bits */
    int limbs;            /* 1 or 2 */
    double limb_unit;     /* steps of the second limb in one step of the first */
    int64_t centres;
    int64_t *sums; /* [centres][limbs][width + 1] */
} nf_sums_job;

/* Limb 0 is the nearest integer to `value`, and limb 1 holds what that leaves over. */
NF_SCALAR int64_t nf_fixed_point(double value, int limb, double limb_unit) {
    return llrint(limb == 0 ? value : (value - rint(value)) * limb_unit);
}

#endif
