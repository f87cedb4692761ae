/* Collapsing identical rows, which would otherwise fill cells that cannot be split and tie in every list. */
#include "neighbors/dedup.h"

#include "comm/group.h"
#include "neighbors/exact.h"
#include "neighbors/steps/dedup.h"
#include "neighbors/steps/lists.h"

/* Rows are fetched only if that leaves room for a typical graph of them. */
enum { GRAPH_BYTES_PER_ROW = 1024 };

/* Works where the rows are, since it compares them. Leaves `node_of` and `firsts` at the rows' home. */
static nf_status find_nodes(nf_call *call, const nf_source *data, const uint64_t *hashes, int32_t *node_of,
                            int32_t *firsts, int64_t *count) {
    nf_device *home = data->home;
    int64_t rows = data->rows.count, *places;
    int32_t *originals;
    nf_hash_table table = {.size = rows + rows / 2 + 1, .hashes = hashes};
    NF_BRING(call, call->device, home, hashes, rows, &table.hashes);
    NF_NEW_FILLED(home, table.slots, table.size, 0xff);
    NF_NEW(home, originals, rows);
    NF_NEW(home, places, rows + 1);
    NF_DO(home, each, nf_step_claim_hashes, rows, &table);
    nf_share own = nf_own_share(call, rows, 1);
    NF_EACH(home, find_originals, own.count, .originals = originals, .flags = places, .table = table,
            .rows = data->rows, .first = own.first);
    NF_TRY(nf_all_gather(call, home, originals, sizeof *originals, rows, 1));
    NF_TRY(nf_all_gather(call, home, places, sizeof *places, rows, 1));
    NF_DO(home, scan, places, rows);
    NF_COPY(home, count, places + rows, 1);
    if (*count == rows) return NF_OK;
    NF_EACH(home, number_nodes, rows, .node_of = node_of, .originals = originals, .places = places);
    NF_EACH(home, keep_flagged, rows, .rows = firsts, .places = places);
    return NF_OK;
}

nf_status nf_deduplicate(nf_call *call, const nf_source *data, nf_metric metric, nf_dedup *dedup) {
    nf_device *device = call->device;
    int64_t rows = data->rows.count, count;
    *dedup = (nf_dedup){.source = *data, .rows = rows};
    if (call->ranks == 1 && nf_corpus_fits(call, data, GRAPH_BYTES_PER_ROW))
        NF_TRY(nf_fetch(call, &dedup->source));
    nf_device *home = dedup->source.home;
    int32_t *node_of, *firsts;
    NF_NEW(home, node_of, rows);
    NF_NEW(home, firsts, rows);

    int64_t mark = nf_mark(device);
    uint64_t *hashes;
    NF_NEW(device, hashes, rows + 1); /* then the fingerprint */
    NF_DO(device, fill, hashes + rows, 0, sizeof *hashes);
    NF_TRY(nf_all_reduce_statistics(call, &dedup->source, NULL, hashes, &dedup->box));
    NF_EACH(device, fingerprint, nf_div_up(rows, NF_HASHES_PER_STEP), .sum = (int64_t *)hashes + rows,
            .hashes = hashes, .count = rows);
    NF_COPY(device, &dedup->fingerprint, hashes + rows, 1);
    int64_t host_mark = nf_mark(call->host);
    NF_TRY(find_nodes(call, &dedup->source, hashes, node_of, firsts, &count));
    nf_release(device, mark);
    nf_release(call->host, host_mark);
    NF_TRY(nf_choose_scaling(call, &dedup->box, metric, &dedup->scaling));
    if (count == rows) return NF_OK;

    dedup->source.rows.picks = firsts;
    dedup->source.rows.count = count;
    NF_BRING(call, home, device, node_of, rows, &dedup->node_of);
    return nf_bucket_rows(device, dedup->node_of, rows, 1, 1, count, &dedup->copies);
}

nf_status nf_deduplicate_space(nf_call *call, const nf_space *data, nf_dedup *dedup) {
    nf_source keys;
    NF_TRY(nf_identify_rows(call, data, true, &keys));
    NF_TRY(nf_deduplicate(call, &keys, nf_has_proxy(data) ? nf_proxy_metric(data->metric) : NF_EUCLIDEAN,
                          dedup));
    const nf_source *nodes = &dedup->source;
    dedup->space = *data;
    if (nf_has_proxy(data)) dedup->space.rows = *nodes;
    if (nf_has_proxy(data) || !nodes->rows.picks) return NF_OK;
    return nf_pick_held(call, &data->rows, nodes->home, nodes->rows.picks, nodes->rows.count,
                        &dedup->space.rows);
}

nf_status nf_sketch_nodes(nf_call *call, nf_dedup *dedup) {
    if (nf_has_proxy(&dedup->space)) return NF_OK;
    NF_TRY(nf_sketch_rows(call, &dedup->space, &dedup->source));
    NF_TRY(nf_gather_statistics(call, &dedup->source, NULL, &dedup->box));
    return nf_choose_scaling(call, &dedup->box, NF_EUCLIDEAN, &dedup->scaling);
}

nf_status nf_first_rows(nf_call *call, const nf_dedup *dedup, int32_t **firsts) {
    *firsts = NULL;
    if (!dedup->node_of) return NF_OK;
    NF_NEW(call->device, *firsts, dedup->copies.count);
    NF_EACH(call->device, first_copies, dedup->copies.count, .firsts = *firsts,
            .starts = dedup->copies.starts, .members = dedup->copies.members);
    return NF_OK;
}
