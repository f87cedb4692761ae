/* Steps that make the caller's sparse rows canonical, and transpose them. */
#ifndef NF_SPARSE_STEPS_ROWS_H
#define NF_SPARSE_STEPS_ROWS_H

#include "data/sparse_rows.h"
#include "sparse/steps/entries.h"

#define NF_SPARSE_ROW_STEPS(X)                                                                               \
    X(check_row_entries, 16384)                                                                              \
    X(rekey_by_row, 8192)                                                                                    \
    X(merge_repeats, 16384)                                                                                  \
    X(merged_offsets, 32768)                                                                                 \
    X(transposed_entries, 8192)
NF_SPARSE_ROW_STEPS(NF_DECLARE_STEP)

/* Each word is lowered to the first entry of which it is true. */
typedef struct nf_row_faults {
    int64_t bad_id, bad_value;
    int64_t not_canonical; /* it is zero, or its column does not ascend; any such entry will do */
} nf_row_faults;

NF_SCALAR double nf_rounded_to(nf_type type, double value) {
    return type == NF_FLOAT64 ? value : (float)value;
}

/* Checks entry i, and copies its id and its value to those arrays that are not NULL. */
typedef struct nf_check_row_entries_args {
    nf_row_faults *faults;
    int32_t *columns;
    void *values;
    nf_rows given_ids, given_values;
    nf_sparse_rows rows; /* the shape, the offsets and the type */
} nf_check_row_entries_args;

NF_SCALAR void nf_check_row_entries(const nf_check_row_entries_args *a, int64_t i) {
    int64_t id = nf_id_at(&a->given_ids, i);
    double value =
        nf_rounded_to(a->rows.type, nf_value(nf_row(&a->given_values, i), a->given_values.type, 0));
    if (a->columns) a->columns[i] = (int32_t)id;
    if (a->values) nf_store(a->values, a->rows.type, i, value);
    if (id < 0 || id >= a->rows.width) nf_atomic_min(&a->faults->bad_id, i);
    if (!isfinite(value)) nf_atomic_min(&a->faults->bad_value, i);
    bool falls = i > 0 && id <= nf_id_at(&a->given_ids, i - 1);
    if ((value != 0 && !falls) || nf_atomic_load(&a->faults->not_canonical) < a->rows.entries) return;
    if (value == 0 || a->rows.offsets[nf_row_of_entry(&a->rows, i)] != i)
        nf_atomic_min(&a->faults->not_canonical, i);
}

/* Keys of (anything, entry) become keys of (row, entry). */
typedef struct nf_rekey_by_row_args {
    uint64_t *keys;
    nf_sparse_rows rows;
} nf_rekey_by_row_args;

NF_SCALAR void nf_rekey_by_row(const nf_rekey_by_row_args *a, int64_t i) {
    uint32_t entry = (uint32_t)a->keys[i];
    a->keys[i] = nf_pair((uint32_t)nf_row_of_entry(&a->rows, entry), entry);
}

/* The keys are (row, entry), in order of row and column. The first of each place adds up its repeats. While
 * `columns` is NULL it only marks, in `places`, whether anything is left; afterwards `places` is the scan of
 * those marks. `overflow` is lowered to an entry whose sum is not finite. */
typedef struct nf_merge_repeats_args {
    int64_t *places, *overflow;
    int32_t *columns;
    void *values;
    const uint64_t *keys;
    nf_rows given_values;
    nf_sparse_rows rows;
    bool keeps_zeros;
} nf_merge_repeats_args;

NF_SCALAR bool nf_is_repeat(const nf_merge_repeats_args *a, int64_t i) {
    if (i == 0 || i == a->rows.entries || a->keys[i] >> 32 != a->keys[i - 1] >> 32) return false;
    return a->rows.columns[(uint32_t)a->keys[i]] == a->rows.columns[(uint32_t)a->keys[i - 1]];
}

NF_SCALAR void nf_merge_repeats(const nf_merge_repeats_args *a, int64_t i) {
    uint32_t entry = (uint32_t)a->keys[i];
    double sum = 0;
    for (int64_t next = i; nf_is_repeat(a, next) == (next > i); next++)
        sum += nf_value(nf_row(&a->given_values, (uint32_t)a->keys[next]), a->given_values.type, 0);
    sum = nf_rounded_to(a->rows.type, sum);
    bool kept = a->keeps_zeros ? !nf_is_repeat(a, i) : sum != 0;
    if (!a->columns) {
        a->places[i] = kept;
        if (!isfinite(sum)) nf_atomic_min(a->overflow, entry);
    } else if (kept) {
        a->columns[a->places[i]] = a->rows.columns[entry];
        nf_store(a->values, a->rows.type, a->places[i], sum);
    }
}

typedef struct nf_merged_offsets_args {
    int64_t *offsets;
    const int64_t *places;
} nf_merged_offsets_args;

NF_SCALAR void nf_merged_offsets(const nf_merged_offsets_args *a, int64_t i) {
    a->offsets[i] = a->places[a->offsets[i]];
}

/* From keys of (column, entry), in order. */
typedef struct nf_transposed_entries_args {
    int32_t *columns;
    void *values;
    const uint64_t *keys;
    nf_sparse_rows rows;
} nf_transposed_entries_args;

NF_SCALAR void nf_transposed_entries(const nf_transposed_entries_args *a, int64_t i) {
    uint32_t entry = (uint32_t)a->keys[i];
    a->columns[i] = (int32_t)nf_row_of_entry(&a->rows, entry);
    nf_store(a->values, a->rows.type, i, nf_entry_value(&a->rows, entry));
}

#endif
