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

/* The members of a set, and the slots of a row: a power of two. */
typedef struct nf_join_shape {
    int64_t size, slots;
} nf_join_shape;

/* A GPU takes just the greatest shape. A CPU pays for every pair, and on text gains nearly as much from sets
 * with two fifths of the pairs, whose round also fits in the memory that searching the cells took. */
static inline nf_join_shape nf_join_shape_on(int device_number) {
    const nf_join_shape cpu = {40, 16}, gpu = {NF_JOIN_SIZE, NF_OFFER_SLOTS};
    return device_number == NF_HOST ? cpu : gpu;
}

/* What a row has no use for. */
typedef struct nf_join_filter {
    uint32_t known[NF_FILTER_WORDS]; /* a Bloom filter of one hash, nf_known_bit */
    float reach;                     /* the distance from which offers are too far */
} nf_join_filter;

/* The pairs that have met in a cell, and so have nothing new to offer. None have, if `overlap` is 0. */
typedef struct nf_met {
    const int32_t *probes; /* [ids][overlap] each one's cells; then -1 */
    int64_t overlap, cells;
} nf_met;

/* Scores every pair within each set from the packed codes, and offers it to both its ends. A score depends on
 * the pair alone, and is the same both ways round: |x' - y'|^2 / 2, or -x'.y' under dot. */
typedef struct nf_join_job {
    const nf_points *points;
    nf_join_shape shape; /* the device's */
    const int32_t *ids;  /* [rows] what filters and offers call each row; NULL for its number */
    int64_t count;
    const int32_t *sets; /* [count][size] rows, and -1 anywhere for none */
    uint64_t seed;
    const nf_join_filter *filters; /* [rows] aligned to 16 bytes */
    int64_t *offers;               /* [rows][slots] each is lowered to its least nf_offer_of */
    nf_met met;                    /* on a CPU alone, where leaving those pairs out saves their products */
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

NF_SCALAR uint32_t nf_offer_slot(uint32_t hash, int64_t slots) {
    return hash & (uint32_t)(slots - 1);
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
