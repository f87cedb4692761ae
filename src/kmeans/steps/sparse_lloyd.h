/* The steps of Lloyd's update on sparse rows. */
#ifndef NF_KMEANS_STEPS_SPARSE_LLOYD_H
#define NF_KMEANS_STEPS_SPARSE_LLOYD_H

#include "kmeans/steps/sparse.h"

#define NF_SPARSE_LLOYD_STEPS(X)                                                                             \
    X(column_reaches, 1024)                                                                                  \
    X(column_units, 16384)                                                                                   \
    X(sum_sparse_rows, 1024)                                                                                 \
    X(weigh_sparse_centres, 16)                                                                              \
    X(sweep_centres, 32)
NF_SPARSE_LLOYD_STEPS(NF_DECLARE_STEP)

/* What a sweep over the centres does. It finds their totals in any case. */
typedef enum nf_sweep {
    NF_MEASURE_CENTRES,
    NF_MEASURE_SUMS, /* the totals are those of the sums */
    NF_MOVE_CENTRES
} nf_sweep;

/* Sums are in fixed point, in two limbs, as in nf_sums_job. */
typedef struct nf_sparse_update {
    nf_sparse_centres centres;
    nf_sweep sweep;
    nf_centre_totals *partials; /* [blocks][pitch] */

    nf_sparse_set set;
    const float *weights;
    const int32_t *labels;
    int32_t *summed;
    int64_t *reaches;     /* [width] nf_double_key of each column's greatest magnitude */
    double *units;        /* [width + 1]; the last is for weights, and is also the limbs' ratio */
    int64_t *sums;        /* [width + 1][pitch][2] */
    const double *priors; /* [count] the weight that each centre has where it is; may be NULL */
    double *divisors;     /* [count] a centre's weight, or its sum's length; 0 leaves it where it is */
} nf_sparse_update;

typedef nf_sparse_update nf_column_reaches_args, nf_column_units_args, nf_sum_sparse_rows_args,
    nf_weigh_sparse_centres_args, nf_sweep_centres_args;

NF_SCALAR void nf_column_reaches(const nf_sparse_update *a, int64_t row) {
    const nf_sparse_rows *rows = &a->set.rows;
    for (int64_t entry = rows->offsets[row]; entry < rows->offsets[row + 1]; entry++)
        nf_atomic_max(&a->reaches[rows->columns[entry]],
                      nf_double_key(fabs(nf_entry_value(rows, entry)) * nf_row_factor(&a->set, row)));
}

NF_SCALAR void nf_column_units(const nf_sparse_update *a, int64_t column) {
    int bits = 62 - nf_bits_for(a->set.rows.count);
    if (column < a->centres.width) bits -= 1 + ilogb(fmax(nf_key_double(a->reaches[column]), 0x1p-900));
    a->units[column] = ldexp(1.0, bits);
}

/* ---- Sums ---- */

NF_SCALAR void nf_move_term(const nf_sparse_update *a, int64_t column, double term, int32_t from,
                            int32_t to) {
    int64_t *sums = a->sums + 2 * column * a->centres.pitch;
    for (int64_t limb = 0; limb < 2; limb++) {
        int64_t fixed = nf_fixed_point(term * a->units[column], (int)limb, a->units[a->centres.width]);
        if (fixed) nf_atomic_add(&sums[2 * (int64_t)to + limb], fixed);
        if (fixed && from >= 0) nf_atomic_add(&sums[2 * (int64_t)from + limb], -fixed);
    }
}

NF_SCALAR void nf_sum_sparse_rows(const nf_sparse_update *a, int64_t row) {
    const nf_sparse_rows *rows = &a->set.rows;
    int32_t from = a->summed[row], to = a->labels[row];
    if (from == to) return;
    double weight = a->weights ? a->weights[row] : 1, factor = nf_row_factor(&a->set, row);
    for (int64_t entry = rows->offsets[row]; entry < rows->offsets[row + 1]; entry++) {
        NF_PREFETCH(a->sums +
                    2 * (rows->columns[nf_min(entry + 8, rows->entries - 1)] * a->centres.pitch + to));
        nf_move_term(a, rows->columns[entry], nf_entry_value(rows, entry) * factor * weight, from, to);
        nf_atomic_store_byte(&a->centres.marks[rows->columns[entry] * a->centres.pitch + to], 1);
    }
    nf_move_term(a, a->centres.width, weight, from, to);
    a->summed[row] = to;
}

NF_SCALAR double nf_sparse_sum(const nf_sparse_update *a, int64_t column, int64_t centre) {
    const int64_t *sum = a->sums + 2 * (column * a->centres.pitch + centre);
    return ((double)sum[0] + (double)sum[1] / a->units[a->centres.width]) / a->units[column];
}

/* Under cosine, it follows a sweep of NF_MEASURE_SUMS. */
NF_SCALAR void nf_weigh_sparse_centres(const nf_sparse_update *a, int64_t centre) {
    if (a->centres.normalised)
        a->divisors[centre] = sqrt(nf_add_blocks(&a->centres, a->partials, centre).squares.high);
    else
        a->divisors[centre] =
            nf_sparse_sum(a, a->centres.width, centre) + (a->priors ? a->priors[centre] : 0);
}

/* ---- Sweeps ---- */

NF_SCALAR void nf_sweep_value(const nf_sparse_update *a, int64_t column, int64_t centre,
                              nf_centre_totals *totals) {
    const nf_sparse_centres *c = &a->centres;
    int64_t at = column * c->pitch + centre;
    double old = nf_centre_value(c, at), value = old;
    if (a->sweep != NF_MEASURE_CENTRES)
        value = nf_sparse_sum(a, column, centre) + (a->priors ? a->priors[centre] * old : 0);
    if (a->sweep == NF_MOVE_CENTRES && a->divisors[centre] > 0) {
        const int64_t *sum = a->sums + 2 * at;
        value = nf_set_centre_value(c, at, value / a->divisors[centre]);
        totals->shift += (value - old) * (value - old);
        c->marks[at] = value != 0 || sum[0] || sum[1];
    } else if (a->sweep == NF_MOVE_CENTRES) {
        /* Under cosine, a centre that its rows give no direction keeps its own, or else takes the first axis.
         */
        double inverse = c->normalised ? c->inverse_norms[centre] : 1;
        value = nf_set_centre_value(c, at, inverse > 0 ? old * inverse : column == 0);
        if (inverse == 0) totals->shift += value;
        c->marks[at] = 1;
    }
    nf_add_wide(&totals->squares, nf_rounded_square(value));
}

/* i counts the strips of each block of columns. */
NF_SCALAR void nf_sweep_centres(const nf_sparse_update *a, int64_t i) {
    const nf_sparse_centres *c = &a->centres;
    int64_t strips = c->pitch / NF_CENTRE_STRIP, block = i / strips, first = i % strips * NF_CENTRE_STRIP;
    int64_t lanes = nf_min(NF_CENTRE_STRIP, c->count - first),
            end = nf_min((block + 1) * NF_COLUMN_BLOCK, c->width);
    nf_centre_totals totals[NF_CENTRE_STRIP] = {{{0, 0}, 0}};
    /* The marked values are listed without a branch, so that they can be fetched ahead of their use. */
    uint16_t marked[NF_COLUMN_BLOCK * NF_CENTRE_STRIP];
    int64_t count = 0;
    for (int64_t column = block * NF_COLUMN_BLOCK; column < end; column++) {
        int64_t at = column * c->pitch + first;
        if (column > 0 && !nf_strip_is_marked(c, at)) continue;
        for (int64_t lane = 0; lane < lanes; lane++) {
            marked[count] = (uint16_t)(column % NF_COLUMN_BLOCK * NF_CENTRE_STRIP + lane);
            count += c->marks[at + lane] | (column == 0);
        }
    }
    // NOLINTBEGIN(clang-analyzer-core.*): it cannot tell that a mark is 0 or 1
    for (int64_t n = 0; n < count; n++) {
        int64_t later = marked[nf_min(n + 12, count - 1)];
        later =
            (block * NF_COLUMN_BLOCK + later / NF_CENTRE_STRIP) * c->pitch + first + later % NF_CENTRE_STRIP;
        NF_PREFETCH(c->rounded + later);
        NF_PREFETCH((const char *)c->values + later * nf_type_size(c->type));
        if (a->sums) NF_PREFETCH(a->sums + 2 * later);
        int64_t lane = marked[n] % NF_CENTRE_STRIP;
        nf_sweep_value(a, block * NF_COLUMN_BLOCK + marked[n] / NF_CENTRE_STRIP, first + lane, &totals[lane]);
    }
    // NOLINTEND(clang-analyzer-core.*)
    for (int64_t lane = 0; lane < NF_CENTRE_STRIP; lane++)
        a->partials[block * c->pitch + first + lane] = totals[lane];
}

#endif
