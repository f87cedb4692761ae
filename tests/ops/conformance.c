/* One suite for every back end: each operation of the device table, held to ops/jobs.h. */
#include "ops/samples.h"

int main(int argc, char **argv) {
    start_tests(argc, argv);
    conform_memory();
    conform_rows();
    conform_differences();
    conform_sums();
    conform_gram();
    conform_linalg();
    conform_communities();
    conform_sddmm();
    conform_coarse();
    conform_assign();
    conform_nearest();
    conform_merge();
    conform_descent();
    conform_join();
    conform_link();
    conform_spmm();
    conform_plan();
    conform_tiles();
    conform_umap_graph();
    conform_umap_layout();
    conform_codes();
    conform_beam_search();
    return finish_tests();
}
