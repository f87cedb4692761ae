/* k-means on a batch of problems whose rows need not fit the device, and may be divided between the ranks
 * of a group. */
#ifndef NF_KMEANS_KMEANS_H
#define NF_KMEANS_KMEANS_H

#include "comm/group.h"
#include "kmeans/steps/parts.h"
#include "kmeans/steps/sparse.h"
#include "ops/points.h"

/* ---- dataset.c: the rows, and passes over them ---- */

/* A stretch of rows that is ready on the device. */
typedef struct nf_part {
    nf_points points;
    int64_t first;         /* in the whole set */
    const int64_t *starts; /* [problems + 1] within the part */
    const float *weights;
    int32_t *labels;
    bool resident; /* it stays on the device between passes, and so do its labels */
} nf_part;

typedef struct nf_dataset {
    /* Given by the caller. */
    nf_source source;
    const nf_bounding_box *box; /* of these rows or of a set that holds them, like the scaling */
    nf_scaling scaling;
    const float *weights; /* [rows] on the device, within [0, 1]; may be NULL */
    int64_t problems;
    const int64_t *starts; /* [problems + 1] on the device; NULL stands for problems of equal size */
    /* Passes visit only this rank's share of the rows, and every rank must make the same calls on the set
     * and on its samples. All of the above still describe the whole. */
    bool divided;
    nf_sparse_set sparse; /* all zero for dense rows; otherwise see sparse.h */

    nf_source fetched; /* the rank's share, once it is all on the device; until then it has no home */

    /* Set by nf_load_dataset. As many of the share's first rows as fit are resident; or, where they come from
     * the host and not all fit, kept on the device unpacked. The rest are streamed in every pass. */
    bool loaded;
    nf_part resident;
    nf_source unpacked;

    /* Set by nf_keep_elkan_bounds: what assigning the resident rows to that many centres has learnt. */
    void *elkan_bounds;
} nf_dataset;

typedef struct nf_centres {
    nf_points points;         /* dense; float64 for float64 rows, else float32 */
    const int64_t *starts;    /* [problems + 1] on the device */
    nf_sparse_centres sparse; /* for sparse rows, where `points` has only the shape and type */
} nf_centres;

static inline bool nf_has_sparse_rows(const nf_dataset *set) {
    return set->sparse.rows.offsets != NULL;
}

static inline bool nf_is_divided(const nf_call *call, const nf_dataset *set) {
    return set->divided && call->ranks > 1;
}

static inline nf_share nf_dataset_share(const nf_call *call, const nf_dataset *set) {
    int64_t count = set->source.rows.count;
    return set->divided ? nf_own_share(call, count, NF_BLOCK_ROWS) : (nf_share){0, count};
}

/* The rows of that share. */
nf_source nf_own_rows(const nf_call *call, const nf_dataset *set);

/* These complete what a pass has found in the rank's share: values to all-reduce, or an array on the device
 * with an item for each row of the set. */
NF_CHECKED static inline nf_status nf_all_reduce_pass(nf_call *call, const nf_dataset *set, nf_device *home,
                                                      nf_reduction how, int64_t *values, int64_t count) {
    return set->divided ? nf_all_reduce(call, home, how, values, count) : NF_OK;
}

NF_CHECKED static inline nf_status nf_all_gather_pass(nf_call *call, const nf_dataset *set, void *items,
                                                      int64_t item_bytes) {
    if (!set->divided) return NF_OK;
    return nf_all_gather(call, call->device, items, item_bytes, set->source.rows.count, NF_BLOCK_ROWS);
}

/* Fetches the rank's share if the set could then keep it resident. */
NF_CHECKED nf_status nf_fetch_if_room(nf_call *call, nf_dataset *set, int64_t centres);

/* Leaves room for fitting that many centres. Does nothing to a set that is loaded. */
NF_CHECKED nf_status nf_load_dataset(nf_call *call, nf_dataset *set, int64_t centres);

/* Lets later assignments of a loaded set to this many centres, shared equally between its problems, build on
 * earlier ones, where the back end can and there is room. No other number may be assigned until the drop. */
NF_CHECKED nf_status nf_keep_elkan_bounds(nf_call *call, nf_dataset *set, int64_t centres);
NF_CHECKED nf_status nf_drop_elkan_bounds(nf_call *call, nf_dataset *set);

/* Data sets, not yet loaded, of the rows named and of `each` random rows from every problem. A sample of all
 * the rows is the set itself. */
NF_CHECKED nf_status nf_pick_dataset(nf_call *call, const nf_dataset *set, const int32_t *picks,
                                     int64_t count, nf_dataset *picked);
NF_CHECKED nf_status nf_sample_dataset(nf_call *call, const nf_dataset *set, int64_t each, uint64_t seed,
                                       nf_dataset *sample);

NF_CHECKED nf_status nf_make_even_starts(nf_device *device, int64_t segments, int64_t length,
                                         const int64_t **starts);

typedef nf_status (*nf_part_visitor)(void *argument, const nf_part *part);
NF_CHECKED nf_status nf_each_part(nf_call *call, const nf_dataset *set, nf_part_visitor visit,
                                  void *argument);

/* The same, from the first row to the last, which is slower where some are kept unpacked. */
NF_CHECKED nf_status nf_each_part_in_order(nf_call *call, const nf_dataset *set, nf_part_visitor visit,
                                           void *argument);

/* Sets the part's labels, except in problems that are `halted`, which may be NULL. */
NF_CHECKED nf_status nf_assign_part(nf_call *call, const nf_dataset *set, const nf_part *part,
                                    const nf_centres *centres, const int64_t *halted);

/* The distances from the part's rows to the centres that they are labelled with; none if `centres` is
 * NULL. */
NF_CHECKED nf_status nf_cost_part(nf_call *call, const nf_dataset *set, const nf_part *part,
                                  const nf_centres *centres, nf_costs *costs);

/* The partial sums of the block_inertia step, and their totals ([problems], on the host). For problems of
 * equal size. */
static inline int64_t nf_partial_count(const nf_dataset *set) {
    return nf_div_up(set->source.rows.count, NF_BLOCK_ROWS) + set->problems;
}

NF_CHECKED nf_status nf_add_partials(nf_call *call, const nf_dataset *set, const double *partials,
                                     double *totals);

/* ---- importance.c ---- */

/* A data set, not yet loaded, of `each` rows from every problem; a row may come more than once.
 * Half the odds go by weight and half by cost at `centres`, and the sample's weights make up for that. If
 * `centres` is NULL, all go by weight, and the sample has none. `picks` names its rows in `set`. */
NF_CHECKED nf_status nf_sample_by_importance(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                                             int64_t each, uint64_t seed, nf_dataset *sample,
                                             const int32_t **picks);

/* ---- centres.c ---- */

static inline nf_type nf_centre_type(nf_type row_type) {
    return row_type == NF_FLOAT64 ? NF_FLOAT64 : NF_FLOAT32;
}

/* Room for `count` centres, shared equally between the problems. */
NF_CHECKED nf_status nf_new_centres(nf_call *call, const nf_dataset *set, int64_t count, nf_type type,
                                    nf_centres *centres);

/* For sparse rows: refuses centres that are not finite, or too far from the origin to be measured. */
NF_CHECKED nf_status nf_check_given_centres(nf_call *call, const nf_source *source, nf_metric metric);

/* Moves the centres to the rows of `source`, or to the rows of the set that `picks` names. */
NF_CHECKED nf_status nf_set_centres(nf_call *call, const nf_source *source, const nf_centres *centres);
NF_CHECKED nf_status nf_pick_centres(nf_call *call, const nf_dataset *set, const int32_t *picks,
                                     const nf_centres *centres);

/* Copies one problem's `count` centres. nf_refresh_centres must follow the last. */
NF_CHECKED nf_status nf_copy_centres(nf_device *device, const nf_centres *to, const nf_centres *from,
                                     int64_t problem, int64_t count);
NF_CHECKED nf_status nf_refresh_centres(nf_device *device, const nf_centres *centres);

NF_CHECKED nf_status nf_deliver_centres(nf_call *call, const nf_centres *centres, const nf_matrix *result);

/* The `each` least keys of every segment, as lists. A key's id is its position in `keys`, which get
 * sorted. */
NF_CHECKED nf_status nf_least_per_segment(nf_device *device, nf_neighbor *keys, int64_t count,
                                          const int64_t *starts, int64_t segments, int64_t each,
                                          nf_neighbor *least);

/* ---- lloyd.c ---- */

typedef struct nf_lloyd_plan {
    int64_t max_iter;
    const double *allowed_shifts; /* [problems] on the host; NULL runs until nothing moves */
    double share;                 /* of the current stage */
    int64_t *iterations;          /* [problems] on the host, filled in; may be NULL */
    /* [centres] on the device, or NULL: a weight that each centre has where it is. Empty clusters then stay.
     */
    const double *priors;
} nf_lloyd_plan;

NF_CHECKED nf_status nf_lloyd(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                              const nf_lloyd_plan *plan);

/* Euclidean distances below this are too near the rounding of the set's sums to be trusted. */
double nf_sums_resolution(const nf_dataset *set);

/* ---- relocate.c ---- */

/* In `job->sums`, moves the farthest rows of each NF_HAS_EMPTY problem to its empty clusters. `states` is on
 * the host. */
NF_CHECKED nf_status nf_relocate_empty(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                                       const int64_t *states, const nf_sums_job *job);

/* ---- seeding.c, balanced.c: for problems of equal size ---- */

NF_CHECKED nf_status nf_init_random(nf_call *call, const nf_dataset *set, uint64_t seed,
                                    const nf_centres *centres);
NF_CHECKED nf_status nf_init_plus_plus(nf_call *call, const nf_dataset *set, uint64_t seed,
                                       const nf_centres *centres);

/* A few cheap iterations towards clusters of similar weight, on `per_centre` sampled rows each. `set` is one
 * problem, and need not be loaded. */
NF_CHECKED nf_status nf_fit_balanced(nf_call *call, const nf_dataset *set, int64_t per_centre, uint64_t seed,
                                     const nf_centres *centres);

/* Goes on from such centres until the clusters are as even as `options` ask, or get no more so. */
NF_CHECKED nf_status nf_equalise_clusters(nf_call *call, const nf_dataset *set,
                                          const nf_kmeans_options *options, const nf_centres *centres,
                                          int64_t *iterations);

#endif
