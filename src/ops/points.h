/* From the caller's rows to points that a device can search: sampling, fetching, statistics and packing.
 * Everything is allocated from the arenas of the call's device and host. */
#ifndef NF_OPS_POINTS_H
#define NF_OPS_POINTS_H

#include "ops/entry.h"

/* Rows picks[0..count) of a source, still at its home. `picks` is on the call's device and must outlive
 * them. */
NF_CHECKED nf_status nf_pick(nf_call *call, const nf_source *source, const int32_t *picks, int64_t count,
                             nf_source *picked);

/* The same, for picks that `holder` can read: the call's device or its host. */
NF_CHECKED nf_status nf_pick_held(nf_call *call, const nf_source *source, const nf_device *holder,
                                  const int32_t *picks, int64_t count, nf_source *picked);

/* Points `*brought` at `count` values that `home` can read: the holder's own, or a copy in home's arena. NULL
 * stays NULL. */
#define NF_BRING(call, holder, home, values, count, brought)                                                 \
    NF_TRY(nf_bring(call, holder, home, values, (count) * (int64_t)sizeof **(brought), (void *)(brought)))
NF_CHECKED nf_status nf_bring(nf_call *call, const nf_device *holder, nf_device *home, const void *values,
                              int64_t bytes, void *brought);

/* `count` distinct rows at random, in random order. */
NF_CHECKED nf_status nf_sample(nf_call *call, const nf_source *source, int64_t count, uint64_t seed,
                               nf_source *sample);

static inline nf_source nf_source_slice(const nf_source *source, int64_t first, int64_t count) {
    return (nf_source){source->name, nf_slice(&source->rows, first, count), source->home};
}

/* The bytes that a row of `source` takes on the call's device once it is fetched, and once it is also
 * packed. */
int64_t nf_fetched_bytes(const nf_call *call, const nf_source *source);
int64_t nf_packed_bytes(const nf_call *call, const nf_source *source);

/* Copies rows, which may be picked, to dense ones: from the same device, and from a host that it cannot
 * read. */
NF_CHECKED nf_status nf_gather_rows(nf_device *device, void *to, const nf_rows *from);
NF_CHECKED nf_status nf_upload_rows(nf_device *device, void *to, const nf_rows *from);

/* Makes the call's device the home of `source`, by a copy unless it is so already. */
NF_CHECKED nf_status nf_fetch(nf_call *call, nf_source *source);

/* The same for `home`, which is that device or its host. Rows that go to the host must have no picks. */
NF_CHECKED nf_status nf_fetch_to(nf_call *call, nf_device *home, nf_source *source);

/* Passes a source through the device in chunks, each of which is copied while the one before is in use.
 * Chunks start at multiples of NF_BLOCK_ROWS, and are sized for the visitor to allocate `visit_bytes` a row;
 * whatever it allocates is released after it. */
typedef nf_status (*nf_chunk_visitor)(void *argument, const nf_rows *chunk, int64_t first);
NF_CHECKED nf_status nf_stream(nf_call *call, const nf_source *source, int64_t visit_bytes,
                               nf_chunk_visitor visit, void *argument);

/* The same, in chunks that start at multiples of `granule` rows. */
NF_CHECKED nf_status nf_stream_in_multiples(nf_call *call, const nf_source *source, int64_t granule,
                                            int64_t visit_bytes, nf_chunk_visitor visit, void *argument);

/* The range of each column of a set of rows. The arrays are on the host. */
typedef struct nf_bounding_box {
    int64_t width;
    double *low, *high; /* [width] over all rows */
    double *middle;     /* [width] a central value that outliers do not move, from a sample */
    double *spread;     /* [width] the range of the bulk of that sample */
    double *grain;      /* [width] the finest difference seen in it; infinity if none */
} nf_bounding_box;

enum { NF_BOX_ARRAYS = 5 };

/* A bounding box's arrays lie end to end, from `low`. */
static inline nf_bounding_box nf_box_over(double *values, int64_t width) {
    return (nf_bounding_box){
        width, values, values + width, values + 2 * width, values + 3 * width, values + 4 * width};
}

/* Reads every row once, and refuses NaN and infinity. `hashes` ([rows], on the call's device) may be NULL. */
NF_CHECKED nf_status nf_gather_statistics(nf_call *call, const nf_source *source, uint64_t *hashes,
                                          nf_bounding_box *box);

/* Its three stages, between which a group reduces the extremes (comm/statistics.c). The first reads `part`,
 * the rows of `source` from `first`, and samples the whole source. The last frees the extremes. */
typedef struct nf_extremes {
    int64_t *keys; /* on the host, as in nf_statistics_job: [width] low, [width] high, and the bad row */
    int64_t mark, host_mark;
} nf_extremes;

NF_CHECKED nf_status nf_scan_extremes(nf_call *call, const nf_source *source, const nf_source *part,
                                      int64_t first, uint64_t *hashes, nf_extremes *extremes,
                                      nf_bounding_box *box);
NF_CHECKED nf_status nf_check_extremes(nf_call *call, const nf_source *source, const nf_extremes *extremes);
void nf_finish_box(nf_call *call, const nf_extremes *extremes, nf_bounding_box *box);

/* nf_gather_statistics for the hashes alone, which it allocates. */
NF_CHECKED nf_status nf_hash_rows(nf_call *call, const nf_source *source, const uint64_t **hashes);

/* The farthest that a value of `column` lies from its middle. */
static inline double nf_box_reach(const nf_bounding_box *box, int64_t column) {
    return fmax(box->high[column] - box->middle[column], box->middle[column] - box->low[column]);
}

/* Widens `box` to hold the rows of `other` too. */
void nf_box_cover(nf_bounding_box *box, const nf_bounding_box *other);

/* Whether the distances would be lost to underflow. */
bool nf_is_too_small(const nf_bounding_box *box, nf_metric metric);

/* Whether nf_choose_scaling takes the box. */
bool nf_is_in_range(const nf_bounding_box *box, nf_metric metric);

/* Whether the `magnitude` of an nf_direct_job proves that its rows are finite, and that nf_choose_scaling
 * would take their box. */
bool nf_is_safe_magnitude(double magnitude);

/* Refuses magnitudes whose distances float32 cannot hold. */
NF_CHECKED nf_status nf_choose_scaling(nf_call *call, const nf_bounding_box *box, nf_metric metric,
                                       nf_scaling *scaling);

/* Points over rows on the call's device. nf_measure leaves them unpacked, which is enough for `distances`. */
NF_CHECKED nf_status nf_pack(nf_call *call, const nf_rows *rows, const nf_scaling *scaling,
                             nf_points *points);
NF_CHECKED nf_status nf_measure(nf_call *call, const nf_rows *rows, const nf_scaling *scaling,
                                nf_points *points);

#endif
