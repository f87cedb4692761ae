/* The local join over a whole graph: rows that share a neighbour are offered to each other.
 *
 * Most pairs that are near enough are neighbours already, and a row's filter turns those away. What passes
 * takes a slot by its hash, and a slot keeps its best offer. So an offer costs one atomic, a pair that is met
 * twice takes one slot, and the order does not matter. A pair that is lost to a collision, in the filter or
 * in the slots, has another chance under the next seed. */
#ifndef NF_OPS_JOIN_H
#define NF_OPS_JOIN_H

#include "ops/bound.h"

enum { NF_JOIN_SIZE = 64, NF_OFFER_SLOTS = 32, NF_FILTER_WORDS = 31 };

/* What a row has no use for. */
typedef struct nf_join_filter {
    uint32_t known[NF_FILTER_WORDS]; /* a Bloom filter of one hash, nf_known_bit */
    float reach;                     /* the distance from which offers are too far */
} nf_join_filter;

/* Scores every pair within each set from the packed codes, and offers it to both its ends. A score depends on
 * the pair alone, and is the same both ways round: |x' - y'|^2 / 2, or -x'.y' under dot. */
typedef struct nf_join_job {
    const nf_points *points;
    const int32_t *ids; /* [rows] what filters and offers call each row; NULL for its number */
    int64_t count;
    const int32_t *sets; /* [count][NF_JOIN_SIZE] rows, and -1 anywhere for none */
    uint64_t seed;
    const nf_join_filter *filters; /* [rows] aligned to 16 bytes */
    int64_t *offers;               /* [rows][NF_OFFER_SLOTS] each is lowered to its least nf_offer_of */
} nf_join_job;

/* Slots that are filled with this byte are empty. */
enum { NF_NO_OFFER_BYTE = 0x7f };
#define NF_NO_OFFER INT64_C(0x7f7f7f7f7f7f7f7f)

/* Offers are positive, so that nf_atomic_min and NF_MIN can merge them. */
NF_SCALAR int64_t nf_offer_of(float score, int32_t id) {
    return (int64_t)nf_pair(nf_float_key(score) >> 2, (uint32_t)id);
}

NF_SCALAR int32_t nf_offered_id(int64_t offer) {
    return offer == NF_NO_OFFER ? -1 : (int32_t)(uint32_t)offer;
}

NF_SCALAR uint32_t nf_join_hash(uint64_t seed, int32_t id) {
    return (uint32_t)nf_random(seed, (uint64_t)id);
}

NF_SCALAR uint32_t nf_offer_slot(uint32_t hash) {
    return hash % NF_OFFER_SLOTS;
}

NF_SCALAR uint32_t nf_known_bit(uint32_t hash) {
    return (hash >> 16) * (32 * NF_FILTER_WORDS) >> 16;
}

NF_SCALAR bool nf_is_known(const nf_join_filter *filter, uint32_t bit) {
    return filter->known[bit / 32] >> bit % 32 & 1;
}

/* The score of a pair at the filter's reach, for rows that were multiplied by `scale` in all. */
NF_SCALAR float nf_join_limit(nf_metric metric, double scale, float reach) {
    float scaled = nf_scaled_distance(metric, scale, reach);
    return nf_is_product(metric) ? scaled : scaled * scaled / 2;
}

#endif
