/* The measured rules by which the CPU's operations choose a kernel, a block size or a shortcut. None of them
 * changes a result. */
#ifndef NF_CPU_HEURISTICS_H
#define NF_CPU_HEURISTICS_H

#include "cpu/isa/isa.h"

/* The most columns that a block of panels should have, given the cache and the memory that is spare. */
int64_t nf_block_capacity(const nf_device *device, int64_t width, int64_t candidates);

/* Narrower rows spend less time on products than on selecting from them. */
enum { NF_LEAST_COARSE_WIDTH = 96 };

static inline bool nf_has_coarse_codes(const nf_dense_kernels *kernels, int64_t width) {
    return kernels->coarse && width >= NF_LEAST_COARSE_WIDTH;
}

/* Whether that many columns repay coarsening a row that passes by them, and there is room for it. */
bool nf_coarse_panels_pay(const nf_device *device, int64_t width, int64_t columns);

/* Whether a typical query sees enough candidates for few of their estimates to need refining. */
bool nf_has_many_candidates(const nf_nearest_job *job);

/* Whether to go on with coarse panels, once so many of their products have had to be refined. A lone product
 * costs about as much as six estimates save. A few strips by a block of `columns` are allowed for a poor
 * beginning. */
static inline bool nf_estimates_pay(int64_t refined, int64_t estimated, int64_t columns) {
    return 6 * refined <= estimated + 48 * columns;
}

/* Whether Elkan's bounds pay, for each problem's rows and centres. */
bool nf_elkan_pays(int64_t rows, int64_t centres, int64_t width);

/* The most groups that each problem's centres should form, given the rows of all problems. */
int64_t nf_elkan_groups(const nf_device *device, int64_t rows, int64_t centres, int64_t width);

/* Whether sorting a mutual search's buckets by their overlaps is worth it, and fits. */
bool nf_overlaps_pay(const nf_device *device, const nf_nearest_job *job);

/* Whether spreading so many rows' cells repays a table of the distances between centres, and that fits. */
bool nf_centre_table_pays(const nf_device *device, int64_t rows, int64_t centres);

enum { NF_MAX_SKETCH_WIDTH = 128 };

/* How many directions the job's sketches should have; 0 if they are not worth trying, or do not fit. */
int64_t nf_sketch_width(const nf_device *device, const nf_nearest_job *job);

/* Whether sketches that keep this share of a typical row's square rule out too few pairs. */
static inline bool nf_sketches_fall_short(double share) {
    return share < 0.7;
}

/* Whether to go on screening by sketches, once so many pairs have passed. A lone product costs about twice as
 * much as one in a tile. Twelve rows by a block of `columns` are allowed for a poor beginning. */
static inline bool nf_screening_pays(int64_t passed, int64_t screened, int64_t columns) {
    return 3 * passed <= screened + 12 * columns;
}

/* Whether a beam search should take its queries in the order of their centres. */
bool nf_query_order_pays(const nf_device *device, const nf_beam_search_job *job);

const nf_spmm_kernels *nf_spmm_kernels_for(const nf_device *device, int64_t width);

#endif
