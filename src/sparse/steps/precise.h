/* The steps of a sparse product in float64. */
#ifndef NF_SPARSE_STEPS_PRECISE_H
#define NF_SPARSE_STEPS_PRECISE_H

#include "data/sparse_rows.h"
#include "ops/step.h"

#define NF_SPARSE_PRECISE_STEPS(X)                                                                           \
    X(sum_pieces, 256)                                                                                       \
    X(multiply_rows, 2048)
NF_SPARSE_PRECISE_STEPS(NF_DECLARE_STEP)

/* An index takes a strip of columns. A row of more than NF_PIECE entries is long, and is cut at the multiples
 * of that among all the entries. So between two cuts lie pieces of at most two long rows. */
enum { NF_STRIP = 16, NF_PIECE = 256, NF_STRIP_AHEAD = 16 };

typedef struct nf_precise_product {
    nf_sparse_rows rows;
    int64_t first_row, width;
    const double *dense; /* [rows.width][width] */
    double *pieces;      /* [cuts][2][width] of the row that holds the cut's entry, and of a later one */
    double *out;         /* [rows from first_row][width] */
} nf_precise_product;

typedef nf_precise_product nf_sum_pieces_args, nf_multiply_rows_args;

/* A constant `count` lets the sums stay in registers. */
NF_SCALAR void nf_sum_strip(const nf_precise_product *a, int64_t first, int64_t end, int64_t column,
                            int64_t count, double *to) {
    double sums[NF_STRIP] = {0};
    for (int64_t entry = first; entry < end; entry++) {
        const double *from = a->dense + a->rows.columns[entry] * a->width + column;
        int64_t later = nf_min(entry + NF_STRIP_AHEAD, a->rows.entries - 1);
        const double *wanted = a->dense + a->rows.columns[later] * a->width + column;
        NF_PREFETCH(wanted);
        NF_PREFETCH(wanted + count / 2);
        double value = nf_entry_value(&a->rows, entry);
        for (int v = 0; v < NF_STRIP; v++)
            if (v < count) sums[v] += value * from[v];
    }
    for (int v = 0; v < NF_STRIP; v++)
        if (v < count) to[column + v] = sums[v];
}

NF_SCALAR void nf_sum_entries(const nf_precise_product *a, int64_t first, int64_t end, int64_t column,
                              double *to) {
    if (column + NF_STRIP <= a->width)
        nf_sum_strip(a, first, end, column, NF_STRIP, to);
    else
        nf_sum_strip(a, first, end, column, a->width - column, to);
}

/* i counts the strips of each of a cut's two pieces. */
NF_SCALAR void nf_sum_pieces(const nf_precise_product *a, int64_t i) {
    int64_t strips = nf_div_up(a->width, NF_STRIP), piece = i / strips, cut = piece / 2 * NF_PIECE;
    int64_t end = nf_min(cut + NF_PIECE, a->rows.entries),
            row = nf_row_of_entry(&a->rows, piece % 2 ? end - 1 : cut);
    const int64_t *bounds = a->rows.offsets + row;
    if (bounds[1] - bounds[0] > NF_PIECE && (bounds[0] > cut) == piece % 2)
        nf_sum_entries(a, nf_max(cut, bounds[0]), nf_min(end, bounds[1]), i % strips * NF_STRIP,
                       a->pieces + piece * a->width);
}

/* i counts the strips of each row. */
NF_SCALAR void nf_multiply_rows(const nf_precise_product *a, int64_t i) {
    int64_t strips = nf_div_up(a->width, NF_STRIP), column = i % strips * NF_STRIP;
    const int64_t *bounds = a->rows.offsets + a->first_row + i / strips;
    double *to = a->out + i / strips * a->width;
    if (bounds[1] - bounds[0] <= NF_PIECE) {
        nf_sum_entries(a, bounds[0], bounds[1], column, to);
        return;
    }
    for (int64_t end = nf_min(column + NF_STRIP, a->width); column < end; column++) {
        double sum = 0;
        for (int64_t cut = bounds[0] / NF_PIECE; cut * NF_PIECE < bounds[1]; cut++)
            sum += a->pieces[(2 * cut + (bounds[0] > cut * NF_PIECE)) * a->width + column];
        to[column] = sum;
    }
}

#endif
