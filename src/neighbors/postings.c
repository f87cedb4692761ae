/* Building an inverted index, and cutting its searches into launches. */
#include "neighbors/postings.h"

int64_t nf_postings_bytes(const nf_space *space) {
    return 32 * space->entries + 24 * space->rows.rows.count + 8 * nf_min(space->width, 2 * space->entries);
}

nf_status nf_build_postings(const nf_space *space, bool by_impact, nf_postings *postings) {
    nf_device *home = space->rows.home;
    int64_t count = space->rows.rows.count, *offsets, entries;
    *postings = (nf_postings){nf_sparse_points_of(space), .entries = space->entries};
    postings->shift = nf_bits_for(nf_div_up(space->width, 2 * space->entries + 1));
    postings->buckets = ((space->width - 1) >> postings->shift) + 1;
    NF_NEW(home, postings->starts, postings->buckets + 1);
    if (postings->shift) NF_NEW(home, postings->columns, space->entries);
    NF_NEW(home, postings->rows, space->entries);
    NF_NEW(home, postings->values, space->entries);
    NF_NEW(home, postings->halves, count);
    NF_NEW(home, postings->shifts, count);

    int64_t mark = nf_mark(home);
    uint64_t *keys;
    NF_NEW(home, offsets, count + 1);
    NF_EACH(home, describe_posted_rows, count, *postings, offsets);
    NF_DO(home, scan, offsets, count);
    NF_COPY(home, &entries, offsets + count, 1);
    NF_NEW(home, keys, entries);
    if (by_impact) {
        NF_EACH(home, impact_keys, entries, keys, offsets, postings->points, by_impact);
        NF_DO(home, sort, keys, entries, NF_IMPACT_SHIFT, 64);
    }
    NF_EACH(home, posting_keys, entries, keys, offsets, postings->points, by_impact);
    NF_DO(home, sort, keys, entries, 32, 32 + nf_bits_for(space->width));
    NF_EACH(home, posting_starts, postings->buckets + 1, *postings, keys, entries);
    NF_EACH(home, posting_values, entries, *postings, keys, entries);
    nf_release(home, mark);
    return NF_OK;
}

nf_status nf_mean_visits(nf_device *home, const nf_postings *postings, double *visits) {
    int64_t mark = nf_mark(home), *total, found;
    NF_NEW_FILLED(home, total, 1, 0);
    NF_EACH(home, count_meetings, postings->buckets, total, postings->starts);
    NF_COPY(home, &found, total, 1);
    *visits = (double)found / (double)postings->points.heads.count;
    nf_release(home, mark);
    return NF_OK;
}

/* ---- Launches ---- */

/* A CPU thread's gains stay in L1. A GPU thread is slow, so it gets a short span of the rows. */
enum { CPU_TILE = 4096, GPU_TILE = 512, CPU_SPAN = 1 << 20, GPU_SPAN = 1 << 14 };

/* The indices that occupy a CPU thread evenly, and a whole GPU. */
enum { INDICES_PER_THREAD = 8, GPU_INDICES = 1 << 17 };

/* On a CPU, an index of one launch passes about this many rows or postings. An exact search is taken to
 * visit an eighth of the postings. */
enum { INDEX_WORK = 1 << 19, ENTRIES_PER_VISIT = 8 };

static const int64_t MOST_SCRATCH_BYTES = INT64_C(2) << 30;

static int64_t most_indices(const nf_device *home) {
    return home->number == NF_HOST ? (int64_t)home->threads * INDICES_PER_THREAD : GPU_INDICES;
}

static int64_t stride_for(const nf_device *home, int64_t items, int64_t scratch_bytes) {
    return nf_clamp(nf_min(nf_spare(home) / 2, MOST_SCRATCH_BYTES) / scratch_bytes, 1,
                    nf_min(most_indices(home), items));
}

static int64_t items_per_launch(const nf_device *home, int64_t stride, int64_t item_work) {
    return stride * (home->number == NF_HOST ? nf_div_up(INDEX_WORK, item_work) : 1);
}

static nf_status end_launch(nf_device *home, double share) {
    NF_TRY(home->table->wait(home));
    nf_advance(home->call, share);
    return nf_poll(home->call);
}

int64_t nf_posting_parts(const nf_device *home, const nf_postings *postings, int64_t queries, int64_t k) {
    bool cpu = home->number == NF_HOST;
    int64_t rows = postings->points.heads.count, wanted = (cpu ? home->threads : GPU_INDICES) / queries;
    int64_t most = nf_div_up(rows, nf_max(cpu ? CPU_TILE : GPU_TILE, 8 * k));
    return nf_min(nf_max(wanted, nf_div_up(rows, cpu ? CPU_SPAN : GPU_SPAN)), most);
}

nf_status nf_search_postings(nf_device *home, const nf_postings *postings, const nf_space *queries,
                             nf_heaps heaps, double share) {
    int64_t mark = nf_mark(home), items = queries->rows.rows.count * heaps.parts;
    nf_scan_postings_args job = {heaps, nf_sparse_points_of(queries), *postings,
                                 .span = nf_div_up(postings->points.heads.count, heaps.parts)};
    job.tile = nf_min(job.span, home->number == NF_HOST ? CPU_TILE : GPU_TILE);
    job.stride = stride_for(home, items, job.tile * (int64_t)sizeof *job.gains);
    NF_NEW(home, job.gains, job.stride * job.tile);
    int64_t work = job.span + postings->entries / heaps.parts / ENTRIES_PER_VISIT;
    for (int64_t step = items_per_launch(home, job.stride, work); job.first < items; job.first += step) {
        job.end = nf_min(job.first + step, items);
        NF_DO(home, each, nf_step_scan_postings, job.stride, &job);
        NF_TRY(end_launch(home, share * (double)(job.end - job.first) / (double)items));
    }
    nf_release(home, mark);
    return NF_OK;
}

/* On short tf-idf rows, anything from 12 to 40 reaches a recall of 0.95 for about the same work. Longer rows
 * cost more to measure. */
enum { POSTINGS_PER_MEASURED = 24 };

nf_probe_shape nf_probe_shape_for(int64_t budget, int64_t k, int64_t row_entries) {
    int64_t capacity = budget + k + 3;
    return (nf_probe_shape){budget, k + budget / nf_max(POSTINGS_PER_MEASURED, row_entries), capacity,
                            nf_bits_for(3 * capacity)};
}

nf_status nf_run_probes(nf_device *home, nf_probe_postings_args job, double share) {
    int64_t mark = nf_mark(home), end = job.end, items = end - job.first;
    if (!items) return NF_OK;
    job.stride = stride_for(home, items, nf_probe_bytes(job.shape));
    NF_NEW(home, job.scratch, job.stride * nf_probe_bytes(job.shape));
    for (int64_t step = items_per_launch(home, job.stride, job.shape.capacity); job.first < end;
         job.first += step) {
        job.end = nf_min(job.first + step, end);
        NF_DO(home, each, nf_step_probe_postings, job.stride, &job);
        NF_TRY(end_launch(home, share * (double)(job.end - job.first) / (double)items));
    }
    nf_release(home, mark);
    return NF_OK;
}
