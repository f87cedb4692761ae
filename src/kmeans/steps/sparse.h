/* The steps of k-means on sparse rows: their centres, distances and labels. */
#ifndef NF_KMEANS_STEPS_SPARSE_H
#define NF_KMEANS_STEPS_SPARSE_H

#include "data/sparse_rows.h"
#include "ops/step.h"

#define NF_SPARSE_KMEANS_STEPS(X)                                                                            \
    X(picked_lengths, 16384)                                                                                 \
    X(picked_entries, 1024)                                                                                  \
    X(measure_sparse_rows, 1024)                                                                             \
    X(scatter_centres, 16)                                                                                   \
    X(import_centres, 4096)                                                                                  \
    X(export_centres, 8192)                                                                                  \
    X(total_centres, 16)                                                                                     \
    X(centre_distances, 1024)                                                                                \
    X(label_sparse_rows, 256)                                                                                \
    X(least_of_rows, 64)
NF_SPARSE_KMEANS_STEPS(NF_DECLARE_STEP)

/* ---- Sums of 106 bits ---- */

typedef struct nf_wide_sum {
    double high, low;
} nf_wide_sum;

/* Knuth's two-sum. */
NF_SCALAR void nf_add_wide(nf_wide_sum *sum, double term) {
    double high = sum->high + term, taken = high - sum->high;
    sum->low += (sum->high - (high - taken)) + (term - taken);
    sum->high = high;
}

/* Rounded on its own, so that a square cancels exactly wherever it is computed. */
NF_SCALAR double nf_rounded_square(double value) {
#ifdef __CUDA_ARCH__
    return __dmul_rn(value, value);
#else
    return value * value;
#endif
}

/* ---- Rows ---- */

typedef struct nf_sparse_set {
    nf_sparse_rows rows;
    float *rounded;        /* [entries] the values, of unit rows under cosine */
    double *norms;         /* [count] of those */
    double *inverse_norms; /* [count] under cosine, else NULL; 0 for a zero row */
} nf_sparse_set;

NF_SCALAR double nf_row_factor(const nf_sparse_set *set, int64_t row) {
    return set->inverse_norms ? set->inverse_norms[row] : 1;
}

typedef struct nf_picked_rows {
    int64_t *offsets;
    int32_t *columns;
    void *values;
    nf_sparse_rows from;
    const int32_t *picks;
} nf_picked_rows;

typedef nf_picked_rows nf_picked_lengths_args, nf_picked_entries_args;

NF_SCALAR void nf_picked_lengths(const nf_picked_rows *a, int64_t i) {
    a->offsets[i] = a->from.offsets[a->picks[i] + 1] - a->from.offsets[a->picks[i]];
}

NF_SCALAR void nf_picked_entries(const nf_picked_rows *a, int64_t i) {
    for (int64_t at = a->offsets[i], entry = a->from.offsets[a->picks[i]]; at < a->offsets[i + 1];
         at++, entry++) {
        a->columns[at] = a->from.columns[entry];
        nf_store(a->values, a->from.type, at, nf_entry_value(&a->from, entry));
    }
}

/* Fills in the set, and raises `greatest` to the nf_double_key of any magnitude in row i. */
typedef struct nf_measure_sparse_rows_args {
    nf_sparse_set set;
    int64_t *greatest;
} nf_measure_sparse_rows_args;

NF_SCALAR void nf_measure_sparse_rows(const nf_measure_sparse_rows_args *a, int64_t i) {
    const nf_sparse_rows *rows = &a->set.rows;
    double squares = 0, greatest = 0;
    for (int64_t entry = rows->offsets[i]; entry < rows->offsets[i + 1]; entry++) {
        double magnitude = fabs(nf_entry_value(rows, entry));
        squares += magnitude * magnitude;
        if (magnitude > greatest) greatest = magnitude;
    }
    nf_atomic_max(a->greatest, nf_double_key(greatest));
    if (a->set.inverse_norms) a->set.inverse_norms[i] = squares > 0 ? 1 / sqrt(squares) : 0;
    double factor = nf_row_factor(&a->set, i);
    a->set.norms[i] = sqrt(squares) * factor;
    for (int64_t entry = rows->offsets[i]; entry < rows->offsets[i + 1]; entry++)
        a->set.rounded[entry] = (float)(nf_entry_value(rows, entry) * factor);
}

/* ---- Centres ----
 *
 * They are kept transposed, as the dense side of the sparse product. Most of their values are zero, so a pass
 * over them takes a strip of centres at a time, and skips the columns in which none is marked. */
enum { NF_CENTRE_STRIP = 8, NF_COLUMN_BLOCK = 64 };

typedef struct nf_centre_totals {
    nf_wide_sum squares; /* of the centre's values */
    double shift;        /* the squared distance that it last moved */
} nf_centre_totals;

typedef struct nf_sparse_centres {
    int64_t count, width;
    int64_t pitch; /* the count, in whole strips */
    nf_type type;
    bool normalised;          /* they are compared under cosine */
    void *values;             /* [width][pitch] */
    float *rounded;           /* the same array, or its copy in float32 */
    uint8_t *marks;           /* [width][pitch] set wherever a value, or a sum of rows, is not zero */
    nf_centre_totals *totals; /* [pitch] */
    double *inverse_norms;    /* [pitch] 0 for a zero centre */
    float *halves, *factors;  /* [pitch] a row's score is half - factor * product; the least is the nearest */
    int64_t *greatest;        /* [2] nf_double_key of the greatest norm, and of the greatest factor */
} nf_sparse_centres;

NF_SCALAR double nf_centre_value(const nf_sparse_centres *centres, int64_t at) {
    return centres->type == NF_FLOAT64 ? ((const double *)centres->values)[at] : centres->rounded[at];
}

/* Returns the value as it is stored. */
NF_SCALAR double nf_set_centre_value(const nf_sparse_centres *centres, int64_t at, double value) {
    centres->rounded[at] = (float)value;
    if (centres->type != NF_FLOAT64) return (float)value;
    return ((double *)centres->values)[at] = value;
}

NF_SCALAR bool nf_strip_is_marked(const nf_sparse_centres *centres, int64_t at) {
    uint64_t marks;
    memcpy(&marks, __builtin_assume_aligned(centres->marks + at, NF_CENTRE_STRIP), sizeof marks);
    return marks != 0;
}

/* Zeroed centre i becomes a row. */
typedef struct nf_scatter_centres_args {
    nf_sparse_centres centres;
    nf_sparse_rows rows;
    const int32_t *picks;
} nf_scatter_centres_args;

NF_SCALAR void nf_scatter_centres(const nf_scatter_centres_args *a, int64_t i) {
    for (int64_t entry = a->rows.offsets[a->picks[i]]; entry < a->rows.offsets[a->picks[i] + 1]; entry++) {
        int64_t at = a->rows.columns[entry] * a->centres.pitch + i;
        nf_set_centre_value(&a->centres, at, nf_entry_value(&a->rows, entry));
        a->centres.marks[at] = 1;
    }
}

/* From dense rows into zeroed centres, and into zeroed dense rows. i counts the columns of each strip. */
typedef struct nf_dense_exchange {
    nf_sparse_centres centres;
    nf_rows dense;
} nf_dense_exchange;

typedef nf_dense_exchange nf_import_centres_args, nf_export_centres_args;

NF_SCALAR void nf_import_centres(const nf_dense_exchange *a, int64_t i) {
    int64_t column = i % a->centres.width, first = i / a->centres.width * NF_CENTRE_STRIP;
    for (int64_t c = first; c < nf_min(first + NF_CENTRE_STRIP, a->centres.count); c++) {
        double value = nf_value(nf_row(&a->dense, c), a->dense.type, column);
        if (value == 0) continue;
        nf_set_centre_value(&a->centres, column * a->centres.pitch + c, value);
        a->centres.marks[column * a->centres.pitch + c] = 1;
    }
}

NF_SCALAR void nf_export_centres(const nf_dense_exchange *a, int64_t i) {
    int64_t column = i % a->centres.width, first = i / a->centres.width * NF_CENTRE_STRIP;
    if (!nf_strip_is_marked(&a->centres, column * a->centres.pitch + first)) return;
    for (int64_t c = first; c < nf_min(first + NF_CENTRE_STRIP, a->centres.count); c++)
        nf_store((void *)nf_row(&a->dense, c), a->dense.type, column,
                 nf_centre_value(&a->centres, column * a->centres.pitch + c));
}

/* Adds up what a pass found for centre i in each block of columns. */
typedef struct nf_total_centres_args {
    nf_sparse_centres centres;
    const nf_centre_totals *partials; /* [blocks][pitch] */
} nf_total_centres_args;

NF_SCALAR nf_centre_totals nf_add_blocks(const nf_sparse_centres *centres, const nf_centre_totals *partials,
                                         int64_t i) {
    nf_centre_totals total = {{0, 0}, 0};
    for (int64_t block = 0; block * NF_COLUMN_BLOCK < centres->width; block++) {
        const nf_centre_totals *part = partials + block * centres->pitch + i;
        nf_add_wide(&total.squares, part->squares.high);
        total.squares.low += part->squares.low;
        total.shift += part->shift;
    }
    return total;
}

NF_SCALAR void nf_total_centres(const nf_total_centres_args *a, int64_t i) {
    const nf_sparse_centres *c = &a->centres;
    c->totals[i] = nf_add_blocks(c, a->partials, i);
    double squares = c->totals[i].squares.high + c->totals[i].squares.low;
    double inverse = c->inverse_norms[i] = squares > 0 ? 1 / sqrt(squares) : 0,
           factor = c->normalised ? inverse : 1;
    c->halves[i] = i >= c->count ? INFINITY : c->normalised ? 0 : (float)(squares / 2);
    c->factors[i] = (float)factor;
    nf_atomic_max(&c->greatest[0], nf_double_key(sqrt(squares)));
    nf_atomic_max(&c->greatest[1], nf_double_key(factor));
}

/* ---- Distances ---- */

/* The differences in the row's columns, and the rest of the centre. That rest is a difference of two wide
 * sums of the same squares, so it is accurate even for a row that lies near its centre and far from the
 * origin. */
NF_SCALAR double nf_centre_distance(const nf_sparse_set *set, int64_t row, const nf_sparse_centres *centres,
                                    int64_t centre) {
    double row_factor = nf_row_factor(set, row),
           factor = centres->normalised ? centres->inverse_norms[centre] : 1;
    if (row_factor == 0 || factor == 0) return 1;
    nf_wide_sum rest = centres->totals[centre].squares;
    double sum = 0, whole = rest.high;
    for (int64_t entry = set->rows.offsets[row]; entry < set->rows.offsets[row + 1]; entry++) {
        double value = nf_centre_value(centres, set->rows.columns[entry] * centres->pitch + centre);
        double difference = nf_entry_value(&set->rows, entry) * row_factor - value * factor;
        sum += difference * difference;
        nf_add_wide(&rest, -nf_rounded_square(value));
    }
    if (rest.high + rest.low > 0x1p-96 * whole) sum += (rest.high + rest.low) * factor * factor;
    return centres->normalised ? sum / 2 : sqrt(sum);
}

/* From each row to the centre that it is labelled with, or without labels to every centre. */
typedef struct nf_centre_distances_args {
    void *distances;
    nf_type type;
    nf_sparse_set set;
    nf_sparse_centres centres;
    const int32_t *labels;
    const int32_t *picks; /* the rows, or NULL for those from `first` */
    int64_t first;
} nf_centre_distances_args;

NF_SCALAR void nf_centre_distances(const nf_centre_distances_args *a, int64_t i) {
    int64_t place = a->labels ? i : i / a->centres.count, row = a->picks ? a->picks[place] : a->first + place;
    int64_t centre = a->labels ? a->labels[i] : i - place * a->centres.count;
    nf_store(a->distances, a->type, i, nf_centre_distance(&a->set, row, &a->centres, centre));
}

/* ---- Labels ---- */

typedef struct nf_label_sparse_rows_args {
    int32_t *labels; /* of the whole set */
    float *products; /* [rows from `first`][pitch] of the rounded rows and centres; they become scores */
    nf_sparse_set set;
    nf_sparse_centres centres;
    int64_t first;
} nf_label_sparse_rows_args;

/* Twice the most that rounding and underflow can move a score, or infinity where one may overflow. */
NF_SCALAR float nf_score_margin(const nf_label_sparse_rows_args *a, int64_t row) {
    double norm = a->set.norms[row], reach = nf_key_double(a->centres.greatest[0]),
           factor = nf_key_double(a->centres.greatest[1]), size = (norm + reach + 1) * (reach + 1) + norm;
    if (size > 1e36 || factor > 1e30) return INFINITY;
    double terms = (double)(a->set.rows.offsets[row + 1] - a->set.rows.offsets[row] + 8);
    double score = a->centres.normalised ? 1 : (norm + reach / 2) * reach;
    return (float)(terms * (0x1p-22 * score + 0x1p-124 * size * (factor + 1)));
}

/* The centres whose scores are within the margin of the least are the shortlist. The first two loops have no
 * branches, so that a CPU takes them in vectors. */
NF_SCALAR void nf_label_sparse_rows(const nf_label_sparse_rows_args *a, int64_t i) {
    const nf_sparse_centres *c = &a->centres;
    int64_t row = a->first + i;
    float *__restrict__ scores = a->products + i * c->pitch;
    int32_t least_bits = INT32_MAX, listed = 0;
    uint32_t label = 0;
    for (int32_t j = 0; j < (int32_t)c->pitch; j++) {
        scores[j] = c->halves[j] - c->factors[j] * scores[j];
        int32_t bits = (int32_t)nf_float_bits(scores[j]), key = bits ^ (bits >> 31 & INT32_MAX);
        least_bits = key < least_bits ? key : least_bits;
    }
    float least = nf_bits_float((uint32_t)(least_bits ^ (least_bits >> 31 & INT32_MAX)));
    float limit = least + nf_score_margin(a, row);
    for (int32_t j = 0; j < (int32_t)c->pitch; j++) {
        int32_t beyond = scores[j] > limit;
        listed += 1 - beyond;
        label += (uint32_t)(j & (beyond - 1));
    }
    double nearest = INFINITY;
    for (int32_t j = 0; listed > 1 && j < c->count; j++) {
        double distance = scores[j] > limit ? INFINITY : nf_centre_distance(&a->set, row, c, j);
        if (distance < nearest) nearest = distance, label = (uint32_t)j;
    }
    a->labels[row] = (int32_t)label;
}

/* The k least of row i of a square matrix, as a list. */
typedef struct nf_least_of_rows_args {
    nf_neighbor *lists;
    const float *distances;
    int64_t side, k;
} nf_least_of_rows_args;

NF_SCALAR void nf_least_of_rows(const nf_least_of_rows_args *a, int64_t i) {
    nf_neighbor *list = a->lists + i * a->k;
    for (int64_t place = 0; place < a->k; place++)
        list[place] = NF_NO_NEIGHBOR;
    for (int64_t j = 0; j < a->side; j++) {
        nf_neighbor offered = nf_neighbor_at(a->distances[i * a->side + j], (int32_t)j);
        int64_t place = a->k - 1;
        if (offered >= list[place]) continue;
        for (; place > 0 && list[place - 1] > offered; place--)
            list[place] = list[place - 1];
        list[place] = offered;
    }
}

#endif
