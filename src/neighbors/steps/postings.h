/* Steps that build an inverted index of sparse points, and search it.
 *
 * Each column that two rows share adds to their *gain*, and the sum of their terms is their two sizes less
 * twice the gain. Under dot it is the gain itself. So only shared columns need be visited. A gain only picks
 * the pairs that are then measured directly.
 *
 * The searches need scratch memory. Each index of such a step has its own, and takes every `stride`-th item.
 */
#ifndef NF_NEIGHBORS_STEPS_POSTINGS_H
#define NF_NEIGHBORS_STEPS_POSTINGS_H

#include "neighbors/steps/select.h"
#include "ops/steps/basic.h"

#define NF_POSTING_STEPS(X)                                                                                  \
    X(describe_posted_rows, 16384)                                                                           \
    X(impact_keys, 8192)                                                                                     \
    X(posting_keys, 8192)                                                                                    \
    X(posting_starts, 1024)                                                                                  \
    X(posting_values, 8192)                                                                                  \
    X(count_meetings, 16384)                                                                                 \
    X(scan_postings, 1)                                                                                      \
    X(probe_postings, 1)
NF_POSTING_STEPS(NF_DECLARE_STEP)

/* For each column, the rows that have it: ascending, or with the heaviest first. Where there are far more
 * columns than entries, as with hashed features, 2^shift columns share a bucket. */
typedef struct nf_postings {
    nf_sparse_points points;
    int64_t entries, buckets;
    int shift;
    int64_t *starts;  /* [buckets + 1] */
    int32_t *columns; /* of each posting; NULL where the shift is 0 */
    int32_t *rows;
    double *values;
    double *halves, *shifts; /* [rows] nf_low_half, and the shift, of each */
} nf_postings;

typedef struct nf_posting_run {
    int64_t first, count;
} nf_posting_run;

NF_SCALAR nf_posting_run nf_postings_of(const nf_postings *postings, int64_t column) {
    const int64_t *bounds = postings->starts + (column >> postings->shift);
    nf_posting_run run = {bounds[0], bounds[1] - bounds[0]};
    if (!postings->shift) return run;
    int64_t before = nf_labels_below(postings->columns + run.first, true, run.count, column);
    run.count = nf_labels_below(postings->columns + run.first, true, run.count, column + 1) - before;
    run.first += before;
    return run;
}

/* ---- Building ---- */

/* Half a row's size, less its share of all that rounding could do to a gain and to the two sizes. */
NF_SCALAR double nf_low_half(nf_sparse_head head, int64_t width) {
    double uncentred = head.size + nf_times((double)width, nf_times(head.shift, head.shift));
    return nf_times(0.5, head.size - nf_times((double)(head.count + 8) / 0x1p50, uncentred));
}

typedef struct nf_describe_posted_rows_args {
    nf_postings postings;
    int64_t *counts;
} nf_describe_posted_rows_args;

NF_SCALAR void nf_describe_posted_rows(const nf_describe_posted_rows_args *a, int64_t i) {
    nf_sparse_head head = nf_head_of(&a->postings.points, i);
    a->postings.halves[i] = nf_low_half(head, a->postings.points.width);
    a->postings.shifts[i] = head.shift;
    a->counts[i] = head.count;
}

/* Entries are numbered by `offsets`, the prefix sums of the rows' counts. */
typedef struct nf_numbered_entries {
    uint64_t *keys;
    const int64_t *offsets;
    nf_sparse_points points;
    bool by_impact;
} nf_impact_keys_args, nf_posting_keys_args;

NF_SCALAR int64_t nf_find_entry(const struct nf_numbered_entries *a, int64_t number, int64_t *row) {
    *row = nf_segment_of(a->offsets, a->points.heads.count, number);
    return nf_head_of(&a->points, *row).start + number - a->offsets[*row];
}

enum { NF_IMPACT_SHIFT = 48 };

/* Keys of (impact, entry), where an entry's impact is its share of its row, and the greatest sorts first. */
NF_SCALAR void nf_impact_keys(const nf_impact_keys_args *a, int64_t i) {
    int64_t row, entry = nf_find_entry(a, i, &row);
    nf_terms terms = nf_terms_of(a->points.metric);
    double value = a->points.values[entry], size = nf_head_of(&a->points, row).size;
    double impact = terms == NF_PRODUCTS ? fabs(value) : size > 0 ? nf_term(terms, value, 0) / size : 0;
    a->keys[i] = (uint64_t)(~nf_float_key((float)impact) >> 16) << NF_IMPACT_SHIFT | (uint64_t)i;
}

/* Keys of (column, row), in the order of the keys before, or else of the entries. */
NF_SCALAR void nf_posting_keys(const nf_posting_keys_args *a, int64_t i) {
    int64_t number = a->by_impact ? (int64_t)(a->keys[i] & ((UINT64_C(1) << NF_IMPACT_SHIFT) - 1)) : i;
    int64_t row, entry = nf_find_entry(a, number, &row);
    a->keys[i] = nf_pair((uint32_t)a->points.columns[entry], (uint32_t)row);
}

/* These two read the keys once they are sorted. */
typedef struct nf_sorted_postings {
    nf_postings postings;
    const uint64_t *keys;
    int64_t count;
} nf_posting_starts_args, nf_posting_values_args;

NF_SCALAR void nf_posting_starts(const nf_posting_starts_args *a, int64_t i) {
    a->postings.starts[i] = nf_labels_below(a->keys, false, a->count, i << a->postings.shift);
}

NF_SCALAR void nf_posting_values(const nf_posting_values_args *a, int64_t i) {
    const nf_sparse_points *points = &a->postings.points;
    int32_t row = a->postings.rows[i] = (int32_t)(uint32_t)a->keys[i];
    nf_sparse_head head = nf_head_of(points, row);
    int64_t place =
        nf_labels_below(points->columns + head.start, true, head.count, (int64_t)(a->keys[i] >> 32));
    if (a->postings.shift) a->postings.columns[i] = (int32_t)(a->keys[i] >> 32);
    a->postings.values[i] = points->values[head.start + place];
}

/* Adds the square of bucket i's length: in all, the postings that searching for every row would visit. */
typedef struct nf_count_meetings_args {
    int64_t *total;
    const int64_t *starts;
} nf_count_meetings_args;

NF_SCALAR void nf_count_meetings(const nf_count_meetings_args *a, int64_t i) {
    int64_t length = a->starts[i + 1] - a->starts[i];
    if (length) nf_atomic_add(a->total, length * length);
}

/* ---- Exact search ---- */

/* Under jaccard the values are all 1, so a product counts a match. */
NF_SCALAR nf_terms nf_gain_terms(nf_metric metric) {
    nf_terms terms = nf_terms_of(metric);
    return terms == NF_SQUARES || metric == NF_JACCARD ? NF_PRODUCTS : terms;
}

NF_SCALAR double nf_shared_gain(nf_terms terms, double x, double y) {
    switch (terms) {
    case NF_SQUARES:
    case NF_PRODUCTS: break;
    case NF_MAGNITUDES: return (x < 0) != (y < 0) ? 0 : fabs(x) < fabs(y) ? fabs(x) : fabs(y);
    case NF_MISMATCHES: return x == y ? 1 : 0.5;
    }
    return nf_times(x, y);
}

/* A row can be nearer than some distance only if its gain exceeds slope * its low half + floor. */
typedef struct nf_gain_limit {
    double slope, floor;
} nf_gain_limit;

/* Rows come in ascending order, so one that ties with `reach` loses. Whatever lies within a quarter of a
 * float32's step below it rounds to such a tie. */
NF_SCALAR nf_gain_limit nf_limit_of(const nf_sparse_points *points, nf_sparse_head query, float reach) {
    nf_metric metric = points->metric;
    double below = reach - fabs((double)reach) * 0x1p-26, half = nf_low_half(query, points->width);
    bool equals_blanks =
        !query.count && (metric == NF_CORRELATION || metric == NF_HELLINGER || metric == NF_JACCARD);
    nf_gain_limit limit = {0, -INFINITY};
    if (reach == 0 && !nf_is_product(metric)) {
        limit.floor = INFINITY;
    } else if (reach < INFINITY && !equals_blanks) {
        limit.slope = nf_is_product(metric) ? 0 : metric == NF_JACCARD ? 2 * (1 - below) / (2 - below) : 1;
        limit.floor = nf_is_product(metric)  ? -below
                      : metric == NF_JACCARD ? limit.slope * half
                                             : half - nf_terms_of_distance(metric, below, points->width) / 2;
    }
    return limit;
}

/* Fills heaps [first, end) of the queries' from ascending postings. Each has a span of the rows, whose gains
 * are added up a tile at a time. */
typedef struct nf_scan_postings_args {
    nf_heaps heaps;
    nf_sparse_points queries;
    nf_postings postings;
    int64_t first, end, stride, span, tile;
    double *gains; /* [stride][tile] */
} nf_scan_postings_args;

NF_SCALAR void nf_gather_gains(nf_terms terms, const nf_scan_postings_args *a, nf_sparse_head query,
                               int64_t low, int64_t high, double *gains) {
    const int32_t *rows = a->postings.rows;
    const double *values = a->postings.values;
    for (int64_t e = query.start; e < query.start + query.count; e++) {
        nf_posting_run run = nf_postings_of(&a->postings, a->queries.columns[e]);
        int64_t end = run.first + run.count,
                p = run.first + nf_labels_below(rows + run.first, true, run.count, low);
        for (double value = a->queries.values[e]; p < end && rows[p] < high; p++)
            gains[rows[p] - low] += nf_shared_gain(terms, value, values[p]);
    }
}

enum { NF_GAIN_RUN = 32 };

/* Collects the signs of limit - gain, which a CPU does in vectors. */
NF_SCALAR bool nf_all_fall_short(const double *gains, const double *halves, nf_gain_limit limit) {
    int64_t signs = 0;
    for (int j = 0; j < NF_GAIN_RUN; j++) {
        double margin = limit.slope * halves[j] + limit.floor - gains[j];
        int64_t bits;
        memcpy(&bits, &margin, sizeof bits);
        signs |= bits;
    }
    return signs >= 0;
}

NF_SCALAR void nf_scan_tile(const nf_scan_postings_args *a, nf_sparse_head query, int64_t low, int64_t count,
                            double *gains, nf_neighbor *heap) {
    const nf_sparse_points *points = &a->postings.points;
    const double *halves = a->postings.halves + low, *shifts = a->postings.shifts + low;
    double centring = -(double)points->width * query.shift;
    nf_terms terms = nf_gain_terms(points->metric);
    for (int64_t j = 0; j < count; j++)
        gains[j] = 0;
    for (int64_t j = 0; centring != 0 && j < count; j++)
        gains[j] = centring * shifts[j];
    if (terms == NF_PRODUCTS)
        nf_gather_gains(NF_PRODUCTS, a, query, low, low + count, gains);
    else
        nf_gather_gains(terms, a, query, low, low + count, gains);

    nf_gain_limit limit = nf_limit_of(points, query, nf_neighbor_distance(heap[0]));
    for (int64_t run = 0; run < count; run += NF_GAIN_RUN) {
        if (run + NF_GAIN_RUN <= count && nf_all_fall_short(gains + run, halves + run, limit)) continue;
        for (int64_t j = run; j < nf_min(run + NF_GAIN_RUN, count); j++) {
            if (!(gains[j] > limit.slope * halves[j] + limit.floor)) continue;
            float distance = nf_sparse_distance(&a->queries, query, points, nf_head_of(points, low + j));
            nf_offer_to_heap(heap, a->heaps.k, distance, low + j);
            limit = nf_limit_of(points, query, nf_neighbor_distance(heap[0]));
        }
    }
}

NF_SCALAR void nf_scan_postings(const nf_scan_postings_args *a, int64_t i) {
    for (int64_t item = a->first + i; item < a->end; item += a->stride) {
        nf_sparse_head query = nf_head_of(&a->queries, item / a->heaps.parts);
        int64_t low = item % a->heaps.parts * a->span;
        for (int64_t end = nf_min(low + a->span, a->postings.points.heads.count); low < end; low += a->tile)
            nf_scan_tile(a, query, low, nf_min(a->tile, end - low), a->gains + i * a->tile,
                         a->heaps.entries + item * a->heaps.k);
    }
}

/* ---- Approximate search ---- */

typedef struct nf_probe_shape {
    int64_t budget;    /* postings that a row visits */
    int64_t shortlist; /* rows that it then measures */
    int64_t capacity;  /* places in its nf_met_rows */
    int bits;          /* of a slot's number there */
} nf_probe_shape;

NF_SCALAR int64_t nf_probe_bytes(nf_probe_shape shape) {
    return nf_round_up(20 * shape.capacity + (INT64_C(4) << shape.bits), 64);
}

/* Makes the lists of the indexed rows [first, end), or of those that these items of `picks` name, from the
 * heaviest postings of their columns. */
typedef struct nf_probe_postings_args {
    nf_neighbor *lists; /* [rows][k] */
    int64_t k;
    nf_postings postings;
    const nf_neighbor *smallest; /* [k] the rows of least size, which may be nearest and share no column */
    const int32_t *picks;
    int64_t first, end, stride;
    nf_probe_shape shape;
    char *scratch; /* [stride][nf_probe_bytes] */
} nf_probe_postings_args;

/* A hash table of the rows that one search has met, with the part of each one's gain that it has seen. */
typedef struct nf_met_rows {
    double *gains;
    int32_t *rows, *slots; /* a slot holds a place in the other two, which count from 1, or 0 */
    int32_t count;
    int bits;
} nf_met_rows;

/* Whether a row is new is a coin's toss, so that takes no branch: place 0 matches any row. */
NF_SCALAR void nf_meet_row(nf_met_rows *met, int32_t row, double gain) {
    uint32_t slot = (uint32_t)row * 0x9e3779b1u >> (32 - met->bits);
    met->rows[0] = row;
    while (met->rows[met->slots[slot]] != row)
        slot = (slot + 1) & ((1u << met->bits) - 1);
    int32_t fresh = met->slots[slot] == 0, place = met->slots[slot] + (-fresh & met->count);
    met->gains[met->count] = 0;
    met->gains[place] += gain;
    met->rows[place] = row;
    met->slots[slot] = place;
    met->count += fresh;
}

/* Moves the `wanted` least of some distinct keys to the front, by quickselect without branches. */
NF_SCALAR void nf_select_least(nf_neighbor *keys, int64_t count, int64_t wanted) {
    for (int64_t low = 0, high = count; low < wanted && wanted < high;) {
        int64_t chosen = low + nf_random_below((uint64_t)low, (uint64_t)high, high - low), less = low;
        nf_neighbor pivot = keys[chosen];
        keys[chosen] = keys[high - 1];
        for (int64_t j = low; j < high - 1; j++) {
            nf_neighbor key = keys[j];
            keys[j] = keys[less];
            keys[less] = key;
            less += key < pivot;
        }
        keys[high - 1] = keys[less];
        keys[less] = pivot;
        if (less < wanted)
            low = less + 1;
        else
            high = less;
    }
}

NF_SCALAR double nf_weight_of(nf_terms terms, double value) {
    return nf_shared_gain(terms, value, value);
}

/* Each column may visit a level times its weight in postings. Short columns leave their share to the rest. */
NF_SCALAR double nf_probe_level(const nf_postings *postings, nf_sparse_head head, int64_t budget) {
    const int passes = 6;
    nf_terms terms = nf_terms_of(postings->points.metric);
    double level = 0;
    for (int pass = 0; pass < passes; pass++) {
        double left = (double)budget, unfilled = 0;
        for (int64_t e = head.start; e < head.start + head.count; e++) {
            double length = (double)nf_postings_of(postings, postings->points.columns[e]).count;
            double weight = nf_weight_of(terms, postings->points.values[e]);
            if (length <= level * weight)
                left -= length;
            else
                unfilled += weight;
        }
        if (!(unfilled > 0x1p-900 && left / unfilled > level)) break;
        level = left / unfilled;
    }
    return level;
}

NF_SCALAR void nf_visit_postings(nf_terms terms, const nf_probe_postings_args *a, nf_sparse_head head,
                                 nf_met_rows *met) {
    const nf_postings *postings = &a->postings;
    int64_t left = a->shape.budget;
    double level = nf_probe_level(postings, head, left), owed = 0.5;
    for (int64_t e = head.start; e < head.start + head.count; e++) {
        nf_posting_run run = nf_postings_of(postings, postings->points.columns[e]);
        double value = postings->points.values[e], most = (double)nf_min(run.count, left);
        double share = owed + nf_times(level, nf_weight_of(terms, value));
        int64_t count = (int64_t)(share < most ? share : most);
        if (share < most) owed = share - (double)count;
        left -= count;
        for (int64_t p = run.first, end = p + count; p < end; p++)
            nf_meet_row(met, postings->rows[p], nf_shared_gain(terms, value, postings->values[p]));
    }
}

/* Ranks rows as their distances would, if this were all their gain. */
NF_SCALAR float nf_estimate_of(const nf_postings *postings, nf_sparse_head query, int32_t row, double gain) {
    nf_metric metric = postings->points.metric;
    if (query.shift != 0)
        gain -= nf_times((double)postings->points.width * query.shift, postings->shifts[row]);
    if (metric == NF_COSINE || metric == NF_CORRELATION || metric == NF_HELLINGER || metric == NF_DOT)
        return (float)-gain;
    double half = postings->halves[row], scale = query.size > 0 ? query.size : 1;
    return (float)(metric == NF_JACCARD ? -gain / (scale + half + half) : (half - gain) / scale);
}

/* Returns how many `candidates` it leaves, at the start of the scratch, besides the row itself. */
NF_SCALAR int64_t nf_find_candidates(const nf_probe_postings_args *a, int32_t row, nf_sparse_head head,
                                     nf_neighbor *candidates) {
    nf_terms terms = nf_gain_terms(a->postings.points.metric);
    nf_met_rows met = {(double *)(candidates + a->shape.capacity), NULL, NULL, 1, a->shape.bits};
    met.rows = (int32_t *)(met.gains + a->shape.capacity);
    met.slots = met.rows + a->shape.capacity;
    for (int64_t slot = 0; slot < INT64_C(1) << met.bits; slot++)
        met.slots[slot] = 0;
    nf_meet_row(&met, row, 0);
    for (int64_t j = 0; j < a->k && a->smallest[j] != NF_NO_NEIGHBOR; j++)
        nf_meet_row(&met, nf_neighbor_id(a->smallest[j]), 0);
    if (terms == NF_PRODUCTS)
        nf_visit_postings(NF_PRODUCTS, a, head, &met);
    else
        nf_visit_postings(terms, a, head, &met);
    for (int32_t m = 2; m < met.count; m++)
        candidates[m - 2] =
            nf_neighbor_at(nf_estimate_of(&a->postings, head, met.rows[m], met.gains[m]), met.rows[m]);
    nf_select_least(candidates, met.count - 2, a->shape.shortlist);
    return nf_min(met.count - 2, a->shape.shortlist);
}

NF_SCALAR void nf_probe_for_row(const nf_probe_postings_args *a, int32_t row, nf_neighbor *candidates) {
    const nf_sparse_points *points = &a->postings.points;
    nf_sparse_head head = nf_head_of(points, row);
    nf_neighbor *list = a->lists + row * a->k;
    int64_t count = nf_find_candidates(a, row, head, candidates);
    for (int64_t j = 0; j < count; j++) {
        nf_sparse_head other = nf_head_of(points, nf_neighbor_id(candidates[j]));
        NF_PREFETCH(points->columns + other.start);
        NF_PREFETCH(points->values + other.start);
        NF_PREFETCH(points->values + other.start + other.count);
    }
    for (int64_t j = 0; j < a->k; j++)
        list[j] = NF_NO_NEIGHBOR;
    nf_offer_to_heap(list, a->k, nf_sparse_distance(points, head, points, head), row);
    for (int64_t j = 0; j < count; j++) {
        int32_t other = nf_neighbor_id(candidates[j]);
        nf_offer_to_heap(list, a->k, nf_sparse_distance(points, head, points, nf_head_of(points, other)),
                         other);
    }
    nf_sort_heap(list, a->k, list);
}

NF_SCALAR void nf_probe_postings(const nf_probe_postings_args *a, int64_t i) {
    for (int64_t item = a->first + i; item < a->end; item += a->stride)
        nf_probe_for_row(a, a->picks ? a->picks[item] : (int32_t)item,
                         (nf_neighbor *)(a->scratch + i * nf_probe_bytes(a->shape)));
}

#endif
