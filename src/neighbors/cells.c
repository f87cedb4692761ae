/* Finding rows' cells, and through them the neighbours of rows that were not in the graph. */
#include "neighbors/steps/cells.h"
#include "neighbors/builder.h"
#include "neighbors/steps/lists.h"
#include "ops/spread.h"

static nf_status open_cells(nf_call *call, const nf_cells *cells, const nf_scaling *scaling,
                            nf_corpus *centres) {
    *centres = (nf_corpus){.source = cells->centres, .scaling = *scaling};
    NF_TRY(nf_fetch(call, &centres->source));
    return nf_pack(call, &centres->source.rows, scaling, &centres->points);
}

/* ---- The spill ---- */

typedef struct spill {
    nf_call *call;
    const nf_corpus *centres;
    nf_spill_rule rule;
    double share_each;
    bool on_device;
    int32_t *probes;
} spill;

static nf_status spill_points(const spill *self, const nf_points *points, int64_t first) {
    nf_device *device = self->call->device;
    int64_t overlap = self->rule.overlap, entries = points->rows.count * overlap, mark = nf_mark(device);
    int32_t *to = self->probes + first * overlap, *probes = to;
    const nf_points *centres = &self->centres->points;
    double share = self->share_each * (double)points->rows.count;
    nf_neighbor *cells;
    NF_NEW(device, cells, entries);
    if (!self->on_device) NF_NEW(device, probes, entries);
    if (self->rule.spread)
        NF_DO(device, spread, &(nf_spread_job){points, centres, overlap, cells, self->rule.margin, share});
    else
        NF_DO(device, nearest, &(nf_nearest_job){points, centres, overlap, cells, .share = share});
    NF_EACH(device, spill, entries, .probes = probes, .cells = cells, .overlap = overlap,
            .margin = self->rule.margin);
    if (probes != to) NF_COPY(device, to, probes, entries);
    nf_release(device, mark);
    return NF_OK;
}

static nf_status spill_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const spill *self = argument;
    nf_points points;
    NF_TRY(nf_pack(self->call, chunk, &self->centres->scaling, &points));
    return spill_points(self, &points, first);
}

nf_status nf_spill_rows(nf_call *call, const nf_corpus *rows, const nf_corpus *centres, nf_spill_rule rule,
                        double share, nf_device *home, int32_t *probes) {
    spill self = {call, centres, rule, share / (double)rows->source.rows.count,
                  .on_device = home->number == call->device->number};
    self.probes = probes;
    if (rows->points.packed && rows->scaling.metric == centres->scaling.metric)
        return spill_points(&self, &rows->points, 0);
    int64_t bytes = 12 * rule.overlap + (rule.spread ? nf_spread_bytes(rule.overlap) : 0);
    return nf_stream(call, &rows->source, nf_packed_bytes(call, &rows->source) + bytes, spill_chunk, &self);
}

/* ---- Rows that the cells did not serve ---- */

nf_status nf_complete_lists(nf_call *call, const nf_corpus *corpus, const nf_source *queries, int64_t k,
                            float reach, nf_device *home, nf_neighbor *lists) {
    int64_t total = queries->rows.count, mark = nf_mark(home), *places, count;
    NF_NEW(home, places, total + 1);
    NF_EACH(home, flag_far_lists, total, .flags = places, .lists = lists, .k = k, .reach = reach);
    NF_DO(home, scan, places, total);
    NF_COPY(home, &count, places + total, 1);
    if (count > 0) {
        int32_t *rows;
        nf_neighbor *found;
        nf_source picked;
        NF_NEW(home, rows, count);
        NF_NEW(home, found, count * k);
        NF_EACH(home, keep_flagged, total, .rows = rows, .places = places);
        NF_TRY(nf_pick_held(call, queries, home, rows, count, &picked));
        NF_TRY(nf_search_into(call, corpus, &picked, k, 0, home, found));
        NF_EACH(home, copy_lists, count * k, .to = lists, .from = found, .to_rows = rows, .k = k);
    }
    nf_release(home, mark);
    return NF_OK;
}

/* ---- New rows ----
 *
 * The graph's own rows pass through in order, a slice at a time, each slice with its members of every cell.
 */

typedef struct prober {
    nf_call *call;
    nf_corpus rows, centres;
    const nf_cells *cells;
    int64_t k;
} prober;

static nf_status probe_slice(const prober *self, nf_nearest_job job, int64_t first, int64_t count) {
    nf_call *call = self->call;
    nf_device *device = call->device;
    int64_t overlap = self->cells->rule.overlap;
    nf_source slice = nf_source_slice(&self->rows.source, first, count);
    nf_points candidates;
    const int32_t *probes;
    nf_buckets buckets;
    NF_TRY(nf_fetch(call, &slice));
    NF_TRY(nf_pack(call, &slice.rows, &self->rows.scaling, &candidates));
    NF_BRING(call, self->cells->home, device, self->cells->probes + first * overlap, count * overlap,
             &probes);
    NF_TRY(nf_bucket_rows(device, probes, count, overlap, overlap, job.buckets, &buckets));
    job.candidates = &candidates;
    job.starts = buckets.starts;
    job.members = buckets.members;
    return nf_search_next_chunk(device, job, first);
}

static nf_status probe_slices(const prober *self, nf_nearest_job job) {
    nf_call *call = self->call;
    const nf_source *rows = &self->rows.source;
    int64_t bytes = nf_fetched_bytes(call, rows) + nf_packed_bytes(call, rows) + 24 * job.probe_count;
    int64_t total = rows->rows.count, step = 2 * nf_rows_at_a_time(call, bytes), mark = nf_mark(call->device);
    double share = job.share;
    for (int64_t first = 0; first < total; first += step) {
        int64_t count = nf_min(step, total - first);
        job.share = share * (double)count / (double)total;
        NF_TRY(probe_slice(self, job, first, count));
        nf_release(call->device, mark);
    }
    return NF_OK;
}

/* Few queries probe few cells, and a CPU then packs only those cells' rows. The rows ascend, so ties
 * break as in a full pass. */
static nf_status probe_members(prober self, nf_nearest_job job) {
    nf_device *host = self.call->host;
    int64_t overlap = job.probe_count, total = self.rows.source.rows.count, count = 0, mark = nf_mark(host);
    nf_cells cells = *self.cells;
    bool *probed;
    int32_t *members;
    NF_NEW_FILLED(host, probed, job.buckets + 1, 0);
    NF_NEW(host, members, total);
    for (int64_t i = 0; i < job.queries->rows.count * overlap; i++)
        probed[job.probes[i] + 1] = job.probes[i] >= 0;
    for (int64_t row = 0; row < total; row++) {
        bool wanted = row == 0; /* so that there is one */
        for (int64_t i = row * overlap; i < (row + 1) * overlap; i++)
            wanted |= probed[cells.probes[i] + 1];
        members[count] = (int32_t)row;
        count += wanted;
    }
    NF_NEW(host, cells.probes, count * overlap);
    for (int64_t i = 0; i < count; i++)
        memcpy(cells.probes + i * overlap, self.cells->probes + members[i] * overlap,
               (size_t)overlap * sizeof *members);
    NF_TRY(nf_pick_held(self.call, &self.rows.source, host, members, count, &self.rows.source));
    self.cells = &cells;
    NF_TRY(probe_slices(&self, job));
    NF_EACH(host, renumber_neighbors, job.queries->rows.count * job.k, .lists = job.lists,
            .new_ids = members);
    nf_release(host, mark);
    return NF_OK;
}

static nf_status probe_block(const prober *self, nf_source block, double share, nf_neighbor *lists) {
    nf_call *call = self->call;
    nf_device *device = call->device;
    nf_spill_rule rule = self->cells->rule;
    nf_corpus queries = {.source = block, .scaling = self->rows.scaling};
    int32_t *probes;
    NF_TRY(nf_fetch(call, &queries.source));
    NF_TRY(nf_pack(call, &queries.source.rows, &queries.scaling, &queries.points));
    NF_NEW(device, probes, block.rows.count * rule.overlap);
    NF_TRY(nf_spill_rows(call, &queries, &self->centres, rule, 0, device, probes));

    nf_nearest_job job = {&queries.points,
                          .k = self->k,
                          .buckets = self->centres.source.rows.count,
                          .probes = probes,
                          .probe_count = rule.overlap,
                          .share = share};
    job.lists = lists;
    bool few = device->number == NF_HOST && block.rows.count * rule.overlap < job.buckets &&
               self->rows.source.rows.count <= nf_rows_at_a_time(call, 8 + 4 * rule.overlap);
    NF_TRY(few ? probe_members(*self, job) : probe_slices(self, job));
    return nf_complete_lists(call, &self->rows, &queries.source, self->k, INFINITY, device, lists);
}

nf_status nf_probe_cells(nf_call *call, const nf_source *rows, const nf_scaling *scaling,
                         const nf_cells *cells, const nf_source *queries, int64_t k, double share,
                         nf_neighbor *lists) {
    nf_device *device = call->device;
    int64_t start = nf_mark(device), total = queries->rows.count;
    prober self = {call, {.source = *rows, .scaling = *scaling}, .cells = cells, .k = k};
    if (cells->centres.rows.count == 0) {
        NF_TRY(nf_open_corpus_for(call, rows, scaling, total, k, &self.rows));
        NF_TRY(nf_search_exactly(call, &self.rows, queries, k, share, lists));
    } else {
        NF_TRY(open_cells(call, cells, scaling, &self.centres));
        int64_t bytes = nf_fetched_bytes(call, queries) + nf_packed_bytes(call, queries) + 8 * k +
                        16 * cells->rule.overlap;
        for (int64_t first = 0, step = nf_rows_at_a_time(call, bytes), mark = nf_mark(device); first < total;
             first += step) {
            int64_t count = nf_min(step, total - first);
            NF_TRY(probe_block(&self, nf_source_slice(queries, first, count),
                               share * (double)count / (double)total, lists + first * k));
            nf_release(device, mark);
        }
    }
    nf_release(device, start);
    return NF_OK;
}

nf_status nf_find_bad_probe(nf_call *call, const nf_cells *cells, int64_t nodes, int64_t *fault) {
    int64_t overlap = cells->rule.overlap, count = cells->centres.rows.count, mark = nf_mark(call->host);
    int32_t *last_member;
    NF_NEW_FILLED(call->host, last_member, count, 0xff);
    *fault = -1;
    for (int64_t i = 0; i < nodes && *fault < 0; i++) {
        const int32_t *probes = cells->probes + i * overlap;
        int64_t j = 0;
        for (; j < overlap && probes[j] >= 0 && probes[j] < count && last_member[probes[j]] != i; j++)
            last_member[probes[j]] = (int32_t)i;
        while (j > 0 && j < overlap && probes[j] == -1)
            j++;
        if (j < overlap) *fault = i * overlap + j;
        if (i % 65536 == 0) NF_TRY(nf_poll(call));
    }
    nf_release(call->host, mark);
    return NF_OK;
}
