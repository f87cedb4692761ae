/* What the tests of sparse matrices share: samples, and arrays laid out in the ways that callers have them.
 */
#ifndef NF_TESTS_SPARSE_SPARSE_H
#define NF_TESTS_SPARSE_SPARSE_H

#include "support/harness.h"

/* A sample's entries come in the order of its format. */
typedef enum format { CSR, CSC, SORTED, SHUFFLED } format;

/* Rows have fewer than `longest` entries, among the `reach` columns of their block of rows; `hubs` rows have
 * thousands. Without a reach, row i has column i alone. */
typedef struct recipe {
    const char *name;
    int64_t rows, columns, longest, reach, hubs;
    format format;
    bool weighted;
} recipe;

/* On the host. */
typedef struct sample {
    const recipe *recipe;
    int64_t rows, columns, entries;
    int64_t *row_ids, *column_ids;
    float *values;
} sample;

NF_CHECKED nf_status draw_sample(trial *t, const recipe *from, sample *made);

/* An array starts `shift` values into its buffer, and has `gap` values between rows. */
typedef struct placement {
    bool on_device;
    int64_t shift, gap;
} placement;

/* `image` is a copy on the host, laid out like `view`. */
typedef struct array {
    nf_matrix view;
    nf_rows image;
    void *buffer, *image_buffer;
    int64_t bytes;
} array;

/* Its bytes are all POISON until they are set. */
NF_CHECKED nf_status new_array(trial *t, nf_type type, int64_t rows, int64_t columns, placement where,
                               array *made);
NF_CHECKED nf_status random_array(trial *t, nf_type type, int64_t rows, int64_t columns, placement where,
                                  array *made);
void set_value(const array *a, int64_t row, int64_t column, double value);
double value_of(const array *a, int64_t row, int64_t column);

/* From the image to the view, and back. A fetch checks that nothing between the rows was written. */
NF_CHECKED nf_status send_array(trial *t, const array *a);
NF_CHECKED nf_status fetch_array(trial *t, const array *a);

NF_CHECKED nf_status plan_sample(trial *t, const nf_context *context, const sample *s, nf_type id_type,
                                 placement where, nf_sparse_matrix **matrix);

/* Each fetches the results that it judges. */
NF_CHECKED nf_status check_product(trial *t, const sample *s, const array *dense, const array *product);
NF_CHECKED nf_status check_sddmm(trial *t, const sample *s, const array *left, const array *right,
                                 const array *dots);
NF_CHECKED nf_status expect_same_bits(trial *t, const array *got, const array *wanted, const char *when);

/* Makes a public function's failure the trial's own. The call's last argument is `&error`. */
#define PUBLIC(t, call_)                                                                                     \
    do {                                                                                                     \
        nf_error error;                                                                                      \
        nf_status status_ = (call_);                                                                         \
        if (status_ != NF_OK) return NF_FAIL(&(t)->call, status_, "%s", error.message);                      \
    } while (0)

void test_layouts(const recipe *recipes, int64_t count);
void test_mistakes(void);
void test_sparse_rows(void);

#endif
