/* What a query's own list says about how far it can be trusted. */
#ifndef NF_INDEX_STEPS_DIAGNOSIS_H
#define NF_INDEX_STEPS_DIAGNOSIS_H

#include "ops/codes.h"

/* A query's difficulty, as nf_float_key gives it, with the flags below in its lowest bits.
 *
 * The difficulty is the inverse of the relative contrast: the distance to the query's NF_BASE_K-th neighbour
 * over the root mean square distance to all rows. Under dot it is the distance to that neighbour for a query
 * of unit length, which is great for any query that points away from the rows. */
typedef uint32_t nf_diagnosis;

enum {
    /* The list is not from an exact scan. The flags up to NF_SLOW matter only with this. */
    NF_APPROXIMATE = 1,
    NF_UNFILLED = 2, /* it has too few nodes */
    NF_CROWDED = 4,  /* as in nf_beam_search_job */
    /* Its later distances hardly differ: the codes' error, or a short beam, may have chosen among many. Or it
       is of nodes that are tighter, or newer, than any that were measured. */
    NF_FLAT = 8,
    /* It is crowded with nodes that are far closer together than usual, or so near that the codes cannot rank
     * them at all, or with nodes added since the tuning whose codes are coarse, as those of a topic that has
     * no centre are. */
    NF_CLUMPED = 16,
    NF_FAR = 32,     /* the query lies farther out than the rows do */
    NF_OUTSIDE = 64, /* so much farther that nothing measured says anything of it */
    /* Its distances rise more slowly than most rows' do, as where rows spread in more dimensions: the slowest
     * of all, or the next. A list that is crowded with coarse codes is as hard to rank as the slowest. */
    NF_SLOWEST = 128,
    NF_SLOW = 256,
    NF_NOT_FINITE = 512, /* the query holds NaN or infinity */
    NF_FLAG_BITS = 1023
};

/* The k at which difficulty is read, and at which the tuner makes its choices. */
enum { NF_BASE_K = 10 };

/* In standard errors of the codes: a gap that they surely see, and a distance within which they see none. */
#define NF_SURE_GAP 4.0f
#define NF_CLUMP_RADIUS 8.0f

/* A list is that of a clump, whatever the codes, if it is so many times flatter than NF_FLAT needs. */
#define NF_CLUMP_FLATNESS 4.0f

/* A node's code is coarse if its error is this many times the usual. */
#define NF_COARSE_ERROR 1.25f

/* A clump that is too rare to have a centre, or a band, has the usual error over a radius below this share of
 * the usual. */
#define NF_TIGHT_RADIUS 0.6f

/* No band speaks for a list that has so many nodes that were added since the tuning in its first NF_BASE_K.
 */
enum { NF_MOSTLY_UNTUNED = 7 };

/* How many times as far as NF_FAR a query is NF_OUTSIDE. */
#define NF_OUTSIDE_REACH 4.0f

/* What held-out rows are like as queries. Lengths are scaled as the codes' are. All are 0 until measured. */
typedef struct nf_usual {
    float squares;   /* of their distance from the origin, at the median */
    float farthest;  /* the squares beyond which a query is NF_FAR */
    float error;     /* nf_standard_error, at the median */
    float radius;    /* the distance to their NF_BASE_K-th neighbour, at the median; 0 under dot */
    float flat_gap;  /* by which the later distances of nearly every list differ */
    float slopes[2]; /* below which a list is NF_SLOWEST, and NF_SLOW */
} nf_usual;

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

typedef struct nf_symptoms {
    nf_metric metric;
    double scale; /* of the codes */
    nf_usual usual;
    nf_codebook book;
    const uint8_t *records;
    const nf_query_fit *fits;
    const double *inverse_norms; /* of the queries; read under dot */
    const uint8_t *crowded;      /* NULL unless the lists are from a beam search or a code scan */
    bool approximate;
    bool bracketed; /* they are from a code scan, which only a crowded shortlist misleads */
    int64_t tuned;  /* the nodes before this one were there when the index was tuned */
    int64_t due;    /* a list must have so many nodes */
    int64_t rank;   /* among the allowed nodes, of what is the NF_BASE_K-th among all */
} nf_symptoms;

/* The share of a list's last distance that is gained in its later half: about ln 2 over the intrinsic
 * dimension. */
NF_SCALAR float nf_slope_of(float middle, float last) {
    return last != 0 ? (last - middle) / fabsf(last) : 0;
}

/* `unit` is the codes' scale, and under dot also the query's inverse norm. */
NF_SCALAR float nf_scaled_length(nf_metric metric, double unit, float distance) {
    return (float)(unit * nf_length_of_distance(metric, distance));
}

/* The flags of a beam search's list, which has more than `listed / 2` nodes. */
NF_SCALAR uint32_t nf_judge_list(const nf_symptoms *a, int64_t query, const nf_neighbor *list, int64_t listed,
                                 int64_t found, double unit) {
    bool dot = nf_is_product(a->metric), crowded = a->crowded[query];
    nf_neighbor base = list[nf_min(NF_BASE_K, found) - 1];
    float error = nf_standard_error(dot ? NF_BY_PRODUCT : NF_BY_DISTANCE, a->fits[query],
                                    *nf_terms_at(&a->book, a->records, nf_neighbor_id(base)));
    float middle = nf_scaled_length(a->metric, unit, nf_neighbor_distance(list[listed / 2 - 1])),
          last = nf_scaled_length(a->metric, unit, nf_neighbor_distance(list[found - 1]));
    /* Where the codes' error is greater than usual, the gap must be too, until they surely see it. */
    float least_gap = NF_SURE_GAP * error, slope = nf_slope_of(middle, last);
    if (a->usual.error > 0) least_gap = fminf(least_gap, a->usual.flat_gap * error / a->usual.error);
    float radius = nf_scaled_length(a->metric, unit, nf_neighbor_distance(base));
    bool coarse = crowded && error > NF_COARSE_ERROR * a->usual.error;
    bool tight = crowded && !dot && radius * a->usual.error < NF_TIGHT_RADIUS * a->usual.radius * error;
    int untuned = 0;
    for (int64_t j = 0; j < nf_min(NF_BASE_K, found); j++)
        untuned += nf_neighbor_id(list[j]) >= a->tuned;
    uint32_t flags = crowded ? NF_CROWDED : 0;
    if (last - middle < fmaxf(crowded ? least_gap : 0, dot ? 0 : a->usual.flat_gap)) flags |= NF_FLAT;
    if (tight || untuned >= NF_MOSTLY_UNTUNED) flags |= NF_FLAT;
    if (crowded && !dot && radius < NF_CLUMP_RADIUS * error) flags |= NF_CLUMPED;
    if (crowded && !dot && NF_CLUMP_FLATNESS * (last - middle) < a->usual.flat_gap) flags |= NF_CLUMPED;
    if (coarse && nf_neighbor_id(base) >= a->tuned) flags |= NF_CLUMPED;
    return flags | (coarse || slope < a->usual.slopes[0] ? NF_SLOWEST
                    : slope < a->usual.slopes[1]         ? NF_SLOW
                                                         : 0);
}

NF_SCALAR nf_diagnosis nf_diagnose(const nf_symptoms *a, int64_t query, const nf_neighbor *list,
                                   int64_t listed) {
    nf_query_fit fit = a->fits[query];
    bool dot = nf_is_product(a->metric);
    int64_t found = listed;
    while (found > 0 && list[found - 1] == NF_NO_NEIGHBOR)
        found--;
    uint32_t flags = !a->approximate ? 0 : found < a->due ? NF_APPROXIMATE | NF_UNFILLED : NF_APPROXIMATE;
    if (!fit.finite) flags |= NF_NOT_FINITE;
    if (found == 0 || a->due == 0 || !fit.finite) return nf_difficulty_of(nf_float_key(INFINITY)) | flags;

    double unit = dot ? a->scale * a->inverse_norms[query] : a->scale;
    float radius = nf_scaled_length(a->metric, unit, nf_neighbor_distance(list[nf_min(a->rank, found) - 1]));
    float difficulty = dot ? radius : radius / sqrtf(fmaxf(fit.squares + a->usual.squares, 0x1p-40f));
    if (a->bracketed)
        flags |= a->crowded[query] ? NF_CROWDED : 0;
    else if (a->crowded && listed > 1 && found > listed / 2)
        flags |= nf_judge_list(a, query, list, listed, found, unit);
    if (a->crowded && a->usual.farthest > 0 && fit.squares > a->usual.farthest)
        flags |= fit.squares > NF_OUTSIDE_REACH * NF_OUTSIDE_REACH * a->usual.farthest ? NF_FAR | NF_OUTSIDE
                                                                                       : NF_FAR;
    return nf_difficulty_of(nf_float_key(difficulty)) | flags;
}

#endif
