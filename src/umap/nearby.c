/* The part of a model that a few new rows need. */
#include "umap/nearby.h"

#include "neighbors/builder.h"
#include "umap/steps/transform.h"

/* Lists the members, unless some query has no cell of `k`: its neighbours may then be any rows. */
static nf_status list_members(nf_call *call, const nf_kept_cells *kept, const int32_t *probes,
                              int64_t queries, int64_t k, const bool *probed, nf_nearby *self) {
    const nf_cells *cells = &kept->cells;
    int64_t overlap = cells->rule.overlap, cell_count = cells->centres.rows.count, count = 0, *sizes;
    NF_NEW(call->host, self->nodes, kept->nodes);
    NF_NEW_FILLED(call->host, sizes, cell_count, 0);
    for (int64_t i = 0; i < kept->nodes * overlap; i++) {
        uint32_t cell = (uint32_t)cells->probes[i];
        if (!probed[nf_min(cell, cell_count)]) continue;
        sizes[cell]++;
        if (!count || self->nodes[count - 1] != i / overlap) self->nodes[count++] = (int32_t)(i / overlap);
    }
    for (int64_t query = 0; query < queries; query++) {
        bool enough = false;
        for (int64_t i = query * overlap; i < (query + 1) * overlap; i++)
            enough |= probes[i] >= 0 && sizes[probes[i]] >= k;
        if (!enough) return NF_OK;
    }
    self->count = count;
    return NF_OK;
}

static nf_status take_members(nf_call *call, const nf_kept_cells *kept, const nf_source *data,
                              nf_nearby *self) {
    int64_t overlap = kept->cells.rule.overlap;
    int32_t *rows = self->nodes;
    self->cells = kept->cells;
    NF_NEW(call->host, self->cells.probes, self->count * overlap);
    if (kept->firsts) NF_NEW(call->host, rows, self->count);
    for (int64_t i = 0; i < self->count; i++) {
        memcpy(self->cells.probes + i * overlap, kept->cells.probes + self->nodes[i] * overlap,
               (size_t)overlap * sizeof *self->cells.probes);
        if (kept->firsts) rows[i] = kept->firsts[self->nodes[i]];
    }
    return nf_pick_held(call, data, call->host, rows, self->count, &self->rows);
}

/* Reads the members' rows, and compares the probed cells' fingerprints with the fit's. */
static nf_status check_members(nf_call *call, const nf_kept_cells *kept, const bool *probed, nf_nearby *self,
                               bool *intact) {
    int64_t cell_count = kept->cells.centres.rows.count, fault;
    NF_TRY(nf_find_bad_probe(call, &self->cells, self->count, &fault));
    if (fault >= 0) return NF_OK;
    nf_extremes extremes;
    uint64_t *hashes, *found;
    NF_NEW(call->device, self->hashes, self->count);
    NF_TRY(nf_scan_extremes(call, &self->rows, &self->rows, 0, self->hashes, &extremes, &self->box));
    if (extremes.keys[2 * self->box.width] != INT64_MAX) return NF_OK;
    nf_finish_box(call, &extremes, &self->box);
    NF_BRING(call, call->device, call->host, self->hashes, self->count, &hashes);
    NF_NEW_FILLED(call->host, found, cell_count, 0);
    NF_EACH(call->host, add_fingerprints, self->count, (int64_t *)found, self->cells.probes,
            self->cells.rule.overlap, hashes, self->nodes);
    *intact = true;
    for (int64_t cell = 0; cell < cell_count; cell++)
        *intact &= !probed[cell] || found[cell] == kept->fingerprints[cell];
    return NF_OK;
}

/* `box` gets that of the queries and the centres. The probes are on the host. */
static nf_status find_probes(nf_call *call, const nf_cells *cells, const nf_source *queries, nf_metric metric,
                             nf_bounding_box *box, int32_t **probes) {
    nf_bounding_box query_box;
    nf_corpus rows = {.source = *queries}, centres = {.source = cells->centres};
    NF_TRY(nf_gather_statistics(call, queries, NULL, &query_box));
    NF_TRY(nf_gather_statistics(call, &cells->centres, NULL, box));
    nf_box_cover(box, &query_box);
    if (!nf_is_in_range(box, metric)) return NF_OK;
    NF_NEW(call->host, *probes, queries->rows.count * cells->rule.overlap);
    int64_t mark = nf_mark(call->device);
    NF_TRY(nf_choose_scaling(call, box, metric, &centres.scaling));
    NF_TRY(nf_fetch(call, &centres.source));
    NF_TRY(nf_pack(call, &centres.source.rows, &centres.scaling, &centres.points));
    NF_TRY(nf_spill_rows(call, &rows, &centres, cells->rule, 0, call->host, *probes));
    nf_release(call->device, mark);
    return NF_OK;
}

static nf_status find_nearby(nf_call *call, const nf_kept_cells *kept, const nf_source *data,
                             const nf_source *queries, const nf_umap_options *options, nf_nearby *self,
                             bool *found) {
    nf_bounding_box box;
    int32_t *probes = NULL;
    bool *probed; /* [cells + 1] the last stands for any number that is no cell's */
    NF_TRY(find_probes(call, &kept->cells, queries, options->metric, &box, &probes));
    if (!probes) return NF_OK;
    NF_NEW_FILLED(call->host, probed, kept->cells.centres.rows.count + 1, 0);
    for (int64_t i = 0; i < queries->rows.count * kept->cells.rule.overlap; i++)
        if (probes[i] >= 0) probed[probes[i]] = true;
    NF_TRY(list_members(call, kept, probes, queries->rows.count, options->n_neighbors, probed, self));
    if (!self->count) return NF_OK;
    NF_TRY(take_members(call, kept, data, self));
    NF_TRY(check_members(call, kept, probed, self, found));
    if (*found) nf_box_cover(&self->box, &box);
    *found = *found && nf_is_in_range(&self->box, options->metric);
    return NF_OK;
}

nf_status nf_find_nearby(nf_call *call, const nf_kept_cells *kept, const nf_source *data,
                         const nf_source *queries, const nf_umap_options *options, nf_nearby *nearby) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    const nf_cells *cells = &kept->cells;
    bool found = false;
    *nearby = (nf_nearby){0};
    /* The members are then at most about half of the nodes. */
    int64_t overlap = cells->rule.overlap;
    if (kept->fingerprints && 2 * queries->rows.count * overlap <= cells->centres.rows.count &&
        kept->nodes <= nf_rows_at_a_time(call, 8 + 4 * overlap))
        NF_TRY(find_nearby(call, kept, data, queries, options, nearby, &found));
    if (found) return NF_OK;
    *nearby = (nf_nearby){0};
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
