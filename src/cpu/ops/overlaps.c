/* Finding which earlier buckets each bucket's members are in, and sorting them by that. */
#include "cpu/ops/overlaps.h"

#include "cpu/heuristics.h"
#include "cpu/workers.h"

enum { BITS = 32, MEMBERS_AHEAD = 16 };

typedef struct marking {
    const nf_nearest_job *job;
    int32_t *members;
    uint32_t *earlier;
} marking;

/* Replaces the counts with bits: the highest for the largest count, and none beyond the BITS largest. */
static void assign_bits(uint32_t *counts, int64_t buckets) {
    uint64_t best[BITS + 1] = {0};
    for (int64_t b = 0; b < buckets; b++) {
        if (!counts[b]) continue;
        uint64_t entry = nf_pair(counts[b], (uint32_t)b);
        int place = BITS;
        for (; place > 0 && best[place - 1] < entry; place--)
            best[place] = best[place - 1];
        best[place] = entry;
        counts[b] = 0;
    }
    for (int place = 0; place < BITS && best[place]; place++)
        counts[(uint32_t)best[place]] = UINT32_C(1) << (BITS - 1 - place);
}

/* Those with `bit` come first, and so on down the lower bits. */
static void sort_by_bits(int32_t *members, uint32_t *bits, int64_t count, uint32_t bit) {
    for (; bit && count > 2; bit >>= 1) {
        int64_t with = 0;
        for (int64_t i = 0; i < count; i++) {
            int32_t member = members[i];
            uint32_t own = bits[i];
            members[i] = members[with];
            bits[i] = bits[with];
            members[with] = member;
            bits[with] = own;
            with += (own & bit) != 0;
        }
        sort_by_bits(members, bits, with, bit >> 1);
        members += with;
        bits += with;
        count -= with;
    }
}

/* Rows have met in their home before any bucket, so that stands for the buckets that are not earlier. */
static bool comes_earlier(const int32_t *probes, int64_t p, int64_t bucket) {
    return probes[p] < bucket || p == 0;
}

static void mark_bucket(void *argument, int64_t bucket, nf_scratch scratch) {
    const marking *m = argument;
    const nf_nearest_job *job = m->job;
    int64_t first = job->starts[bucket], end = job->starts[bucket + 1], depth = job->probe_count;
    uint32_t *of_bucket = nf_carve(&scratch, 0);
    memset(of_bucket, 0, (size_t)job->buckets * sizeof *of_bucket);
    for (int64_t i = first; i < end; i++) {
        const int32_t *probes = job->probes + job->members[i] * depth;
        __builtin_prefetch(job->probes + job->members[nf_min(i + MEMBERS_AHEAD, end - 1)] * depth);
        for (int64_t p = 0; p < depth && probes[p] >= 0; p++)
            if (comes_earlier(probes, p, bucket)) of_bucket[probes[p]]++;
    }
    assign_bits(of_bucket, job->buckets);
    for (int64_t i = first; i < end; i++) {
        const int32_t *probes = job->probes + job->members[i] * depth;
        m->members[i] = job->members[i];
        m->earlier[i] = 0;
        for (int64_t p = 0; p < depth && probes[p] >= 0; p++)
            if (comes_earlier(probes, p, bucket)) m->earlier[i] |= of_bucket[probes[p]];
    }
    sort_by_bits(m->members + first, m->earlier + first, end - first, UINT32_C(1) << (BITS - 1));
}

nf_status nf_find_overlaps(nf_device *device, const nf_nearest_job *job, nf_overlaps *overlaps) {
    int64_t total = job->starts[job->buckets];
    marking m = {.job = job};
    NF_NEW(device, m.members, total);
    NF_NEW(device, m.earlier, total);
    int64_t mark = nf_mark(device);
    nf_workers workers;
    NF_TRY(nf_make_workers(device, job->buckets * (int64_t)sizeof *m.earlier, &workers));
    NF_TRY(nf_run_workers(&workers, job->buckets, mark_bucket, &m));
    nf_release(device, mark);
    *overlaps = (nf_overlaps){job->starts, m.members, m.earlier};
    return NF_OK;
}
