/* What the files of the program index_store share. */
#ifndef NF_TESTS_INDEX_INDEX_TESTS_H
#define NF_TESTS_INDEX_INDEX_TESTS_H

#include "index/invariants.h"
#include "support/faults_allocations.h"

extern nf_internal_options internal;
extern nf_context context;
extern nf_error error;
extern char path[]; /* of a file that a case may overwrite */

#define MUST(expression) EXPECT((expression) == NF_OK, "line %d: %s", __LINE__, error.message)

static inline nf_matrix floats(void *data, int64_t rows, int64_t columns) {
    return (nf_matrix){data, NF_FLOAT32, NF_HOST, rows, columns, 0};
}

static inline nf_matrix integers(void *data, int64_t rows, int64_t columns) {
    return (nf_matrix){data, NF_INT64, NF_HOST, rows, columns, 0};
}

void check_changes(void);
void check_costs(void);
void check_placement(void);

#endif
