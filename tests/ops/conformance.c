/* One suite for every back end: each operation of the device table, held to ops/jobs.h. */
#include "ops/samples.h"

/* No instruction set has kernels of its own for these. */
static void conform_shared_code(void) {
    conform_memory();
    conform_gram();
    conform_communities();
    conform_merge();
    conform_plan();
    conform_tiles();
    conform_umap_graph();
}

/* These alone have shortlists, which the option `direct` leaves out. */
static void conform_searches(void) {
    conform_assign();
    conform_nearest();
    conform_descent();
    conform_link();
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    if (!only_differences()) conform_shared_code();
    conform_searches();
    if (only_differences() && direct_run()) return finish_tests();
    conform_rows();
    conform_differences();
    conform_sums();
    conform_linalg();
    conform_sddmm();
    conform_coarse();
    conform_join();
    conform_spread();
    conform_spmm();
    conform_umap_layout();
    conform_codes();
    conform_beam_search();
    conform_code_scan();
    conform_rerank();
    return finish_tests();
}
