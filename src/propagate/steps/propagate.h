/* Steps of label spreading. propagate/propagate.c has the mathematics. */
#ifndef NF_PROPAGATE_STEPS_PROPAGATE_H
#define NF_PROPAGATE_STEPS_PROPAGATE_H

#include "ops/sparse.h"
#include "ops/step.h"

#define NF_PROPAGATE_STEPS(X)                                                                                \
    X(copy_weights, 65536)                                                                                   \
    X(row_lengths, 16384)                                                                                    \
    X(renumber_rows, 2048)                                                                                   \
    X(row_degrees, 2048)                                                                                     \
    X(spread_mass, 1024)                                                                                     \
    X(share_mass, 1024)                                                                                      \
    X(inject_labels, 16384)                                                                                  \
    X(tally_votes, 2048)                                                                                     \
    X(pick_winners, 16384)
NF_PROPAGATE_STEPS(NF_DECLARE_STEP)

/* fraction * 2^exponent, which no number of hops can underflow. The fraction is from 0.5 to 1, or is 0 with
 * the exponent NF_NO_MASS. */
typedef struct __attribute__((aligned(8))) nf_mass {
    float fraction;
    int32_t exponent;
} nf_mass;

enum { NF_NO_MASS = INT32_MIN };

/* In units of 2^unit. What lies outside 2^-600 to 2^600 of those counts as that much. */
NF_SCALAR double nf_mass_in(nf_mass mass, int64_t unit) {
    return mass.fraction * nf_key_double((nf_clamp(mass.exponent - unit, -600, 600) + 1023) << 52);
}

typedef struct nf_spreading {
    nf_sparse weights;
    const double *degrees;  /* [rows] */
    const int32_t *classes; /* [rows] -1 where unknown */
    double alpha;
} nf_spreading;

/* What a row's own label adds to its mass. */
NF_SCALAR double nf_label_mass(const nf_spreading *s, int64_t row) {
    return s->classes[row] < 0 ? 0 : s->degrees[row] > 0 ? 1 / sqrt(s->degrees[row]) : 1;
}

/* The weights by rows, with 0 on the diagonal. `fault` is lowered to the number of a negative one. */
typedef struct nf_copy_weights_args {
    float *to;
    const float *from;       /* NULL for ones */
    const uint32_t *numbers; /* NULL for 0, 1, ... */
    const int32_t *row_ids, *column_ids;
    int64_t *fault;
} nf_copy_weights_args;

NF_SCALAR void nf_copy_weights(const nf_copy_weights_args *a, int64_t i) {
    int64_t entry = a->numbers ? (int64_t)a->numbers[i] : i;
    float weight = a->from ? a->from[entry] : 1;
    if (weight < 0) nf_atomic_min(a->fault, entry);
    a->to[i] = a->row_ids[entry] == a->column_ids[entry] ? 0 : weight;
}

/* The length of row order[i], or of row i where `order` is NULL, up to `most`. */
typedef struct nf_row_lengths_args {
    int64_t *lengths;
    const int64_t *offsets;
    const int32_t *order;
    int64_t most;
} nf_row_lengths_args;

NF_SCALAR void nf_row_lengths(const nf_row_lengths_args *a, int64_t i) {
    int64_t row = a->order ? a->order[i] : i;
    a->lengths[i] = nf_min(a->offsets[row + 1] - a->offsets[row], a->most);
}

/* Fills row i with the first entries of that row, which stay in their order. */
typedef struct nf_renumber_rows_args {
    const int64_t *offsets;
    int32_t *columns;
    float *values; /* may be NULL */
    nf_sparse from;
    const int32_t *order, *places; /* each other's inverse, or both NULL */
} nf_renumber_rows_args;

NF_SCALAR void nf_renumber_rows(const nf_renumber_rows_args *a, int64_t i) {
    int64_t source = a->from.offsets[a->order ? a->order[i] : i];
    for (int64_t e = a->offsets[i]; e < a->offsets[i + 1]; e++, source++) {
        int32_t column = a->from.columns[source];
        a->columns[e] = a->places ? a->places[column] : column;
        if (a->values) a->values[e] = a->from.values[source];
    }
}

/* Also starts each row without mass. */
typedef struct nf_row_degrees_args {
    double *degrees;
    nf_mass *masses;
    nf_sparse weights;
} nf_row_degrees_args;

NF_SCALAR void nf_row_degrees(const nf_row_degrees_args *a, int64_t i) {
    double sum = 0;
    for (int64_t e = a->weights.offsets[i]; e < a->weights.offsets[i + 1]; e++)
        sum += a->weights.values[e];
    a->degrees[i] = sum;
    a->masses[i].fraction = 0;
    a->masses[i].exponent = NF_NO_MASS;
}

/* One pass of t = alpha P t + the labels' mass. `unsettled` rises to `pass` if more than `growth` of a row's
 * mass is new. */
typedef struct nf_spread_mass_args {
    nf_mass *to;
    const nf_mass *from;
    nf_spreading spreading;
    double growth;
    int64_t pass, *unsettled;
} nf_spread_mass_args;

NF_SCALAR void nf_spread_mass(const nf_spread_mass_args *a, int64_t i) {
    const nf_sparse *weights = &a->spreading.weights;
    int64_t first = weights->offsets[i], end = weights->offsets[i + 1], unit = a->from[i].exponent;
    double sum = 0, own = nf_label_mass(&a->spreading, i);
    if (own > 0) unit = 0;
    if (unit == NF_NO_MASS) /* Mass only grows, so from here on the row's own is a good unit. */
        for (int64_t e = first; e < end; e++)
            if (weights->values[e] > 0) unit = nf_max(unit, a->from[weights->columns[e]].exponent);
    for (int64_t e = first; unit != NF_NO_MASS && e < end; e++)
        sum += weights->values[e] * nf_mass_in(a->from[weights->columns[e]], unit);
    sum = own + (sum > 0 ? a->spreading.alpha * sum / a->spreading.degrees[i] : 0);

    int exponent;
    nf_mass mass = {(float)frexp(sum, &exponent), NF_NO_MASS};
    if (sum > 0) mass.exponent = (int32_t)(unit + exponent);
    a->to[i] = mass;
    if (nf_mass_in(a->from[i], mass.exponent) < (1 - a->growth) * mass.fraction)
        nf_atomic_max(a->unsettled, a->pass);
}

/* Turns row i's weights, in place, into the shares of its mass that come from each neighbour. */
typedef struct nf_share_mass_args {
    float *shares;
    float *own_shares; /* [rows] those that come from the rows' own labels */
    const nf_mass *masses;
    nf_spreading spreading;
} nf_share_mass_args;

NF_SCALAR void nf_share_mass(const nf_share_mass_args *a, int64_t i) {
    const nf_spreading *s = &a->spreading;
    nf_mass own = a->masses[i];
    double factor = own.fraction > 0 && s->degrees[i] > 0 ? s->alpha / s->degrees[i] / own.fraction : 0;
    for (int64_t e = s->weights.offsets[i]; e < s->weights.offsets[i + 1]; e++) {
        double share = factor * a->shares[e] * nf_mass_in(a->masses[s->weights.columns[e]], own.exponent);
        a->shares[e] = (float)fmin(share, 0x1p100); /* it passes 1 only if the passes were cut short */
    }
    a->own_shares[i] = s->classes[i] < 0 ? 0 : (float)(nf_label_mass(s, i) / nf_mass_in(own, 0));
}

/* Each row's votes for some consecutive classes. */
typedef struct nf_votes {
    float *values; /* [rows][pitch] */
    int64_t first_class, width, pitch;
} nf_votes;

/* Row labelled[i] votes for its own class. */
typedef struct nf_inject_labels_args {
    nf_votes votes;
    const int32_t *labelled, *classes;
    const float *own_shares;
} nf_inject_labels_args;

NF_SCALAR void nf_inject_labels(const nf_inject_labels_args *a, int64_t i) {
    int64_t row = a->labelled[i], column = a->classes[row] - a->votes.first_class;
    if (column >= 0 && column < a->votes.width)
        a->votes.values[row * a->votes.pitch + column] += a->own_shares[row];
}

/* All zero before the first class. */
typedef struct nf_vote_count {
    double total;
    float most;
    int32_t winner;
} nf_vote_count;

typedef struct nf_tally_votes_args {
    nf_vote_count *tallies;
    nf_votes votes;
} nf_tally_votes_args;

NF_SCALAR void nf_tally_votes(const nf_tally_votes_args *a, int64_t i) {
    nf_vote_count tally = a->tallies[i];
    for (int64_t column = 0; column < a->votes.width; column++) {
        float vote = a->votes.values[i * a->votes.pitch + column];
        tally.total += vote;
        if (vote <= tally.most) continue;
        tally.most = vote;
        tally.winner = (int32_t)(a->votes.first_class + column);
    }
    a->tallies[i] = tally;
}

typedef struct nf_pick_winners_args {
    int64_t *labels;
    float *confidence;
    const nf_vote_count *tallies;
    const int32_t *classes;
    const int64_t *class_labels; /* each class's label */
    const int32_t *order;        /* each row's number in the results; NULL for its own */
} nf_pick_winners_args;

NF_SCALAR void nf_pick_winners(const nf_pick_winners_args *a, int64_t i) {
    nf_vote_count tally = a->tallies[i];
    bool known = a->classes[i] >= 0, reached = tally.most > 0;
    int64_t row = a->order ? a->order[i] : i;
    a->labels[row] = known ? a->class_labels[a->classes[i]] : reached ? a->class_labels[tally.winner] : -1;
    a->confidence[row] = known ? 1 : reached ? (float)(tally.most / tally.total) : 0;
}

#endif
