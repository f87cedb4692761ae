/* In a mutual search, rows that share several buckets are compared in each. Only the first time is needed, so
 * a bucket's members are sorted by the earlier buckets that they are in, and whole tiles can then be left
 * out. The rows that share a home, which is their first probe, must have been compared before. */
#ifndef NF_CPU_OPS_OVERLAPS_H
#define NF_CPU_OPS_OVERLAPS_H

#include "cpu/cpu.h"

typedef struct nf_overlaps {
    const int64_t *starts;
    const int32_t *members; /* the job's, reordered within each bucket */
    /* For each member, a bit for each of the 32 earlier buckets or homes that overlap this one most. Two
     * members with a bit in common have been compared. May be NULL. */
    const uint32_t *earlier;
} nf_overlaps;

NF_CHECKED nf_status nf_find_overlaps(nf_device *device, const nf_nearest_job *job, nf_overlaps *overlaps);

#endif
