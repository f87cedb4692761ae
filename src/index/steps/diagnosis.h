/* What a query's own list says about how far it can be trusted. */
#ifndef NF_INDEX_STEPS_DIAGNOSIS_H
#define NF_INDEX_STEPS_DIAGNOSIS_H

#include "ops/beam_search.h"
#include "ops/step.h"

#define NF_DIAGNOSIS_STEPS(X) X(diagnose, 1024)
NF_DIAGNOSIS_STEPS(NF_DECLARE_STEP)

/* A query's difficulty, as nf_float_key gives it, with the flags below in its lowest bits.
 *
 * The difficulty is the inverse of the relative contrast: the distance to the query's NF_BASE_K-th neighbour
 * over the root mean square distance to all rows. Under dot it is the distance to that neighbour for a query
 * of unit length, which is great for any query that points away from the rows. */
typedef uint32_t nf_diagnosis;

enum {
    NF_APPROXIMATE = 1, /* the list is not from a scan. The other flags matter only with this */
    NF_UNFILLED = 2,    /* it has too few nodes */
    NF_FLAT = 4, /* its later distances hardly differ: the codes' rounding, or a short beam, may have chosen
                    among many */
    NF_CLUMPED = 8,  /* its nodes are so near that many may have the very same codes */
    NF_CLIPPED = 16, /* the query lies far enough outside the codes' range to change the ranking */
    NF_OUTSIDE = 32, /* so far outside that the ranking means nothing */
    /* Its distances rise more slowly than most rows' do, as where rows spread in more dimensions: the slowest
     * of all, or the next.  */
    NF_SLOWEST = 64,
    NF_SLOW = 128,
    NF_FLAG_BITS = 255
};

/* The k at which difficulty is read, and at which the tuner makes its choices. */
enum { NF_BASE_K = 10 };

/* Rounding moves a code distance by 0.4 steps in the root mean square, whatever the width. */
#define NF_FLAT_STEPS 1.5

/* Clipping a query by this share of its neighbours' distance moves them by about the gap between two. */
#define NF_CLIPPED_SHARE 0.05
#define NF_OUTSIDE_SHARE 0.5

NF_SCALAR uint32_t nf_difficulty_of(nf_diagnosis diagnosis) {
    return diagnosis & ~(uint32_t)NF_FLAG_BITS;
}

/* The flags for which a query is searched for again even in a typical batch. Under dot, a clump shows only as
 * a flat list. */
NF_SCALAR uint32_t nf_grave_flags(nf_metric metric) {
    return NF_CLUMPED | NF_OUTSIDE | (nf_is_product(metric) ? NF_FLAT : 0);
}

/* Of two shards, the one with the nearer neighbours gives the difficulty, and either may raise a flag. */
NF_SCALAR nf_diagnosis nf_merge_diagnoses(nf_diagnosis a, nf_diagnosis b) {
    return nf_difficulty_of(a < b ? a : b) | ((a | b) & NF_FLAG_BITS);
}

typedef struct nf_diagnose_args {
    nf_diagnosis *diagnoses;
    const nf_neighbor *lists; /* [queries][listed] */
    int64_t listed, due;      /* a list must have `due` nodes */
    int64_t rank;             /* among the allowed nodes, of what is the NF_BASE_K-th among all */
    int64_t flat_from;        /* the rank that the list's last is compared with */
    const uint8_t *codes;     /* the queries' */
    const nf_code_fit *fits;
    int64_t width;
    nf_metric metric;
    double scale;              /* of the nodes' codes */
    const uint8_t *mean;       /* the codes of the mean row; NULL if the index was not tuned */
    double variance;           /* the mean code distance of the rows from it */
    double flat_steps;         /* a list is flat where those two differ by less */
    double slopes[2];          /* below which it is NF_SLOWEST, and NF_SLOW */
    bool approximate, rounded; /* `rounded` unless the codes hold the queries and the rows exactly */
} nf_diagnose_args;

/* A list's distance in steps of the codes. Under dot, `length` is the query's. */
NF_SCALAR double nf_in_steps(const nf_diagnose_args *a, nf_neighbor neighbor, double length) {
    double steps = a->scale * nf_length_of_distance(a->metric, nf_neighbor_distance(neighbor));
    return !nf_is_product(a->metric) ? steps : length > 0 ? steps / length : 0;
}

/* The share of a list's last distance that is gained in its later half: about ln 2 over the intrinsic
 * dimension. */
NF_SCALAR double nf_slope_of(nf_metric metric, double middle, double last) {
    double end = nf_length_of_distance(metric, last);
    return end != 0 ? (end - nf_length_of_distance(metric, middle)) / fabs(end) : 0;
}

/* The squared distance of some codes from others, or where those are NULL from NF_CODE_ZERO. */
NF_SCALAR int32_t nf_code_distance(const uint8_t *codes, const uint8_t *others, int64_t bytes) {
    int32_t sum = 0;
#ifdef __CUDA_ARCH__
    codes = (const uint8_t *)__builtin_assume_aligned(codes, 32);
    others = (const uint8_t *)__builtin_assume_aligned(others, 32);
#endif
    for (int64_t first = 0; first < bytes; first += 32) {
        for (int64_t j = first; j < first + 32; j++) {
            int16_t difference = (int16_t)(codes[j] - (others ? others[j] : (uint8_t)NF_CODE_ZERO));
            sum += difference * difference;
        }
    }
    return sum;
}

NF_SCALAR void nf_diagnose(const nf_diagnose_args *a, int64_t i) {
    const nf_neighbor *list = a->lists + i * a->listed;
    int64_t bytes = nf_code_bytes(a->width), found = a->listed;
    while (found > 0 && list[found - 1] == NF_NO_NEIGHBOR)
        found--;
    uint32_t flags = !a->approximate ? 0 : found < a->due ? NF_APPROXIMATE | NF_UNFILLED : NF_APPROXIMATE;
    a->diagnoses[i] = nf_difficulty_of(nf_float_key(INFINITY)) | flags;
    if (found == 0 || a->due == 0) return;

    const uint8_t *codes = a->codes + i * bytes;
    bool dot = nf_is_product(a->metric);
    double squares = nf_code_distance(codes, dot ? NULL : a->mean, bytes);
    double length = dot && squares > 0 ? sqrt(squares) / a->fits[i].scale : 0;
    double radius = nf_in_steps(a, list[nf_min(a->rank, found) - 1], length);
    double difficulty = dot ? radius : radius / sqrt(fmax(squares + a->variance, 1.0));
    double base = nf_in_steps(a, list[nf_min(NF_BASE_K, found) - 1], length);
    if (a->rounded && !dot && found >= NF_BASE_K && base * base < 4 * (double)a->width) flags |= NF_CLUMPED;
    if (a->approximate && !dot) {
        double clipped = sqrt((double)a->fits[i].clipping) - NF_FLAT_STEPS;
        double scale = fmin(base, (double)NF_MOST_CLIPPING); /* or the farthest queries would pass */
        if (clipped > NF_CLIPPED_SHARE * scale) flags |= NF_CLIPPED;
        if (clipped > NF_OUTSIDE_SHARE * scale) flags |= NF_OUTSIDE;
    }
    if (a->approximate && found > a->flat_from) {
        double spread =
            nf_in_steps(a, list[found - 1], length) - nf_in_steps(a, list[a->flat_from - 1], length);
        if (spread < fmax(a->flat_steps, a->rounded ? NF_FLAT_STEPS : 0)) flags |= NF_FLAT;
        double slope = nf_slope_of(a->metric, nf_neighbor_distance(list[a->flat_from - 1]),
                                   nf_neighbor_distance(list[found - 1]));
        flags |= slope < a->slopes[0] ? NF_SLOWEST : slope < a->slopes[1] ? NF_SLOW : 0;
    }
    a->diagnoses[i] = nf_difficulty_of(nf_float_key((float)difficulty)) | flags;
}

#endif
