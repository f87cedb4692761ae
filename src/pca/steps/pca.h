/* The steps of PCA and its eigensolvers. */
#ifndef NF_PCA_STEPS_PCA_H
#define NF_PCA_STEPS_PCA_H

#include "data/sparse_rows.h"
#include "ops/step.h"

#define NF_PCA_STEPS(X)                                                                                      \
    X(arrange_rows, 16384)                                                                                   \
    X(subtract_outer, 4096)                                                                                  \
    X(finish_gram, 16384)                                                                                    \
    X(narrow_brackets, 4)                                                                                    \
    X(redraw_columns, 16384)                                                                                 \
    X(entry_deviations, 64)                                                                                  \
    X(densify_rows, 2048)                                                                                    \
    X(find_overflow, 65536)
NF_PCA_STEPS(NF_DECLARE_STEP)

/* Copies rows into dense float32 or float64, perhaps transposed; i counts the values written. */
typedef struct nf_arrange_rows_args {
    void *to;
    nf_type type;
    nf_rows from;
    const double *factors; /* [from.count] or NULL */
    bool transposed;
} nf_arrange_rows_args;

NF_SCALAR void nf_arrange_rows(const nf_arrange_rows_args *a, int64_t i) {
    int64_t row = a->transposed ? i % a->from.count : i / a->from.width;
    int64_t column = a->transposed ? i / a->from.count : i % a->from.width;
    double value = nf_value(nf_row(&a->from, row), a->from.type, column);
    nf_store(a->to, a->type, i, a->factors ? value * a->factors[row] : value);
}

/* to = scale * (from - left right'), where a NULL `left` is all 1 and `to` may be `from`. i counts stretches
 * of NF_STRETCH values. */
enum { NF_STRETCH = 8 };

typedef struct nf_subtract_outer_args {
    void *to;
    const void *from;
    nf_type to_type, from_type;
    int64_t rows, width;
    const double *left, *right;
    double scale;
} nf_subtract_outer_args;

NF_SCALAR void nf_subtract_outer(const nf_subtract_outer_args *a, int64_t i) {
    int64_t at = i * NF_STRETCH, row = at / a->width, column = at % a->width;
    for (int64_t end = nf_min(at + NF_STRETCH, a->rows * a->width); at < end; at++) {
        double outer = a->left ? a->left[row] * a->right[column] : a->right[column];
        nf_store(a->to, a->to_type, at, a->scale * (nf_value(a->from, a->from_type, at) - outer));
        if (++column == a->width) column = 0, row++;
    }
}

/* From its lower triangle, all of R G R + a b' + b a', where R is the diagonal matrix of `ratios`. The three
 * vectors are given together, or not at all. */
typedef struct nf_finish_gram_args {
    double *gram;
    int64_t side;
    const double *ratios, *a, *b;
} nf_finish_gram_args;

NF_SCALAR void nf_finish_gram(const nf_finish_gram_args *a, int64_t i) {
    int64_t row = i / a->side, column = i % a->side;
    if (column > row) return;
    double value = a->gram[i];
    if (a->ratios)
        value = value * a->ratios[row] * a->ratios[column] +
                (a->a[row] * a->b[column] + a->b[row] * a->a[column]);
    a->gram[i] = a->gram[column * a->side + row] = value;
}

/* A round of multisection for the leading values of a symmetric tridiagonal T, which lie within (-1, 1).
 * Value j is at least low[j] steps of 2^-NF_BRACKET_BITS above -1. It has `probes` points above that,
 * `spacing` steps apart, and next[j] is raised to the last that it is above. An index takes `lanes` probes
 * side by side, since each waits for its divisions. */
enum { NF_BRACKET_BITS = 59, NF_MOST_LANES = 4 };

typedef struct nf_narrow_brackets_args {
    int64_t *next;
    const int64_t *low;
    const double *diagonal, *above;
    int64_t side, count, probes, spacing, lanes;
} nf_narrow_brackets_args;

NF_SCALAR double nf_bracket_value(int64_t steps) {
    return ldexp((double)(steps - (INT64_C(1) << NF_BRACKET_BITS)), -NF_BRACKET_BITS);
}

/* The positive pivots of T - x count the values above x. A zero pivot makes the next one infinite, which
 * counts rightly as long as no entry beside the diagonal is zero. */
NF_SCALAR void nf_narrow_brackets(const nf_narrow_brackets_args *a, int64_t i) {
    int64_t value[NF_MOST_LANES], steps[NF_MOST_LANES], greater[NF_MOST_LANES] = {0};
    double x[NF_MOST_LANES], pivot[NF_MOST_LANES], square = 0;
    for (int lane = 0; lane < NF_MOST_LANES; lane++) {
        int64_t probe = nf_min(i * a->lanes + lane, a->count * a->probes - 1);
        value[lane] = probe / a->probes;
        steps[lane] = a->low[value[lane]] + (probe % a->probes + 1) * a->spacing;
        x[lane] = nf_bracket_value(steps[lane]);
        pivot[lane] = 1;
    }
    for (int64_t row = 0; row < a->side; row++) {
        double diagonal = a->diagonal[row], above = a->above[row];
        for (int lane = 0; lane < NF_MOST_LANES && lane < a->lanes; lane++) {
            pivot[lane] = diagonal - x[lane] - square / pivot[lane];
            greater[lane] += !signbit(pivot[lane]);
        }
        square = above * above + 1e-60;
    }
    for (int lane = 0; lane < NF_MOST_LANES && lane < a->lanes; lane++)
        nf_atomic_max(&a->next[value[lane]], greater[lane] > value[lane] ? steps[lane] : a->low[value[lane]]);
}

/* Fills with random values each column that `chosen` marks, or all if it is NULL. */
typedef struct nf_redraw_columns_args {
    double *block;
    const uint8_t *chosen;
    int64_t width;
    uint64_t seed;
} nf_redraw_columns_args;

NF_SCALAR void nf_redraw_columns(const nf_redraw_columns_args *a, int64_t i) {
    if (!a->chosen || a->chosen[i % a->width]) a->block[i] = nf_uniform(a->seed, (uint64_t)i) - 0.5;
}

/* Of block i of the entries: the sum of their squared distances from their columns' means, and the greatest
 * magnitude. */
typedef struct nf_entry_deviations_args {
    double *found; /* [blocks][2] */
    nf_sparse_rows rows;
    const double *mean;
} nf_entry_deviations_args;

NF_SCALAR void nf_entry_deviations(const nf_entry_deviations_args *a, int64_t i) {
    double squares = 0, greatest = 0;
    for (int64_t entry = i * NF_BLOCK_ROWS; entry < nf_min((i + 1) * NF_BLOCK_ROWS, a->rows.entries);
         entry++) {
        double value = nf_entry_value(&a->rows, entry), deviation = value - a->mean[a->rows.columns[entry]];
        squares += deviation * deviation;
        if (fabs(value) > greatest) greatest = fabs(value);
    }
    a->found[2 * i] = squares;
    a->found[2 * i + 1] = greatest;
}

/* Scatters the rows from `first` into a zeroed tile; i counts NF_SCATTER_TURNS for each row. */
enum { NF_SCATTER_TURNS = 8 };

typedef struct nf_densify_rows_args {
    double *tile;
    nf_sparse_rows rows;
    int64_t first;
} nf_densify_rows_args;

NF_SCALAR void nf_densify_rows(const nf_densify_rows_args *a, int64_t i) {
    int64_t row = i / NF_SCATTER_TURNS;
    const int64_t *bounds = a->rows.offsets + a->first + row;
    for (int64_t entry = bounds[0] + i % NF_SCATTER_TURNS; entry < bounds[1]; entry += NF_SCATTER_TURNS)
        a->tile[row * a->rows.width + a->rows.columns[entry]] = nf_entry_value(&a->rows, entry);
}

/* Lowers `row` to that of any value that is not finite. */
typedef struct nf_find_overflow_args {
    int64_t *row;
    const void *values;
    nf_type type;
    int64_t first_row, width;
} nf_find_overflow_args;

NF_SCALAR void nf_find_overflow(const nf_find_overflow_args *a, int64_t i) {
    bool finite = a->type == NF_FLOAT64 ? isfinite(((const double *)a->values)[i])
                                        : isfinite(((const float *)a->values)[i]);
    if (!finite) nf_atomic_min(a->row, a->first_row + i / a->width);
}

#endif
