/* Rebuilding: drops the tombstones and all that was worked out from their rows, and renews the rest. */
#include "index/change.h"

#include "index/steps/change.h"

/* A shard is linked afresh once one in this many of its nodes is a tombstone. Until then it is repaired. */
enum { NODES_PER_TOMBSTONE = 10 };

static bool are_many(int64_t gone, int64_t all) {
    return gone && gone * NODES_PER_TOMBSTONE >= all;
}

bool nf_compaction_is_due(const nf_contents *index, int64_t more) {
    bool due = are_many(index->ids.removed + more, index->ids.count);
    for (int64_t s = 0; s < index->shard_count; s++)
        due |= index->shards[s].nodes && are_many(index->shards[s].tombstones + more, index->shards[s].nodes);
    return due;
}

/* ---- Tuning queries, which users often take from the rows ---- */

static nf_status hash_on_host(nf_call *call, const nf_source *rows, uint64_t **hashes) {
    const uint64_t *there;
    NF_NEW(call->host, *hashes, rows->rows.count);
    NF_TRY(nf_hash_rows(call, rows, &there));
    NF_COPY(call->device, *hashes, there, rows->rows.count);
    return NF_OK;
}

static nf_status forget_queries(nf_call *call, nf_contents *index, const nf_source *gone) {
    nf_rows *queries = &index->tune_rows;
    int64_t count = gone->rows.count, kept = 0;
    uint64_t *hashes, *query_hashes;
    char *rest;
    NF_TRY(hash_on_host(call, gone, &hashes));
    NF_TRY(hash_on_host(call, &(nf_source){"tune_queries", *queries, call->host}, &query_hashes));
    for (int64_t i = 0; i < count; i++)
        hashes[i] >>= 1; /* so that they sort alike as signed numbers */
    NF_DO(call->host, sort, hashes, count, 0, 64);
    NF_TRY(nf_new_array(call->host, index->store, nf_roomy(queries->pitch, queries->count),
                        &index->tune_queries, (void *)&rest));
    for (int64_t i = 0; i < queries->count; i++)
        if (hashes[nf_segment_of((int64_t *)hashes, count, (int64_t)(query_hashes[i] >> 1))] !=
            query_hashes[i] >> 1)
            memcpy(rest + kept++ * queries->pitch, nf_row(queries, i), (size_t)queries->pitch);
    *queries = nf_dense_rows(rest, queries->type, kept, queries->width);
    return NF_OK;
}

/* ---- Nodes ---- */

/* Leads the edges round the tombstones, unless some node would lose most of its own. */
static nf_status repair_edges(nf_call *call, const nf_contents *index, nf_shard *shard, const int32_t *kept,
                              const int32_t *renumbered, bool *relinks) {
    int64_t live = shard->nodes - shard->tombstones, degree = index->degree;
    nf_bypass_tombstones_args bypass = {.kept = kept, .renumbered = renumbered, .degree = degree};
    NF_TRY(nf_array_on(call->host, shard->edges, (void *)&bypass.from));
    for (int64_t node = 0; node < live && !*relinks; node++) {
        int64_t balance = 0;
        for (int64_t e = kept[node] * degree; e < (kept[node] + 1) * degree && bypass.from[e] >= 0; e++)
            balance += renumbered[bypass.from[e]] < 0 ? -1 : 1;
        *relinks = balance < 0;
    }
    if (*relinks) return NF_OK;
    NF_TRY(nf_new_array(call->host, index->store, nf_roomy(4 * degree, live), &shard->edges,
                        (void *)&bypass.to));
    return call->host->table->each(call->host, nf_step_bypass_tombstones, live, &bypass);
}

/* The other nodes keep their order. `renumbered` gets the new number of each. */
static nf_status drop_tombstones(nf_call *call, nf_contents *index, nf_shard *shard, int32_t *renumbered,
                                 bool *relinks) {
    const nf_node_ids *ids = nf_host_items(shard->ids);
    int64_t live = shard->nodes - shard->tombstones;
    int32_t *nodes, kept = 0, gone = 0;
    nf_source all, picked;
    NF_NEW(call->host, nodes, shard->nodes);
    for (int32_t node = 0; node < shard->nodes; node++) {
        renumbered[node] = ids[node].count ? kept : -1;
        nodes[ids[node].count ? kept++ : live + gone++] = node;
    }
    if (!gone) return NF_OK;
    *relinks |= are_many(gone, shard->nodes);
    if (!*relinks) NF_TRY(repair_edges(call, index, shard, nodes, renumbered, relinks));
    NF_TRY(nf_rows_of(call, index, shard, 0, shard->nodes, &all));
    NF_TRY(nf_pick_held(call, &all, call->host, nodes + live, gone, &picked));
    if (index->tune_rows.count) NF_TRY(forget_queries(call, index, &picked));
    NF_TRY(nf_pick_held(call, &all, call->host, nodes, live, &picked));
    shard->rows = shard->inverse_norms = NULL;
    shard->nodes = live;
    return nf_append_rows(call, index, shard, 0, &picked);
}

static nf_status drop_removed(nf_call *call, nf_contents *index, bool *relinks) {
    int32_t *renumbered[NF_MAX_SHARDS];
    nf_id_list ids;
    nf_place *places;
    NF_TRY(nf_gather_live_ids(call, index, &ids, &places));
    for (int64_t s = 0, mark = nf_mark(call->device); s < index->shard_count; s++) {
        NF_NEW(call->host, renumbered[s], index->shards[s].nodes);
        NF_TRY(drop_tombstones(call, index, &index->shards[s], renumbered[s], &relinks[s]));
        nf_release(call->device, mark);
    }
    for (int64_t i = 0; i < ids.count; i++)
        places[i].node = renumbered[places[i].shard][places[i].node];
    NF_TRY(nf_set_ids(call, index, &ids, places));
    return nf_measure_box(call, index);
}

nf_status nf_measure_box(nf_call *call, nf_contents *index) {
    int64_t bytes = NF_BOX_ARRAYS * index->width * (int64_t)sizeof(double);
    nf_scaling unused;
    double *values;
    NF_TRY(nf_new_array(call->host, index->store, (nf_extent){bytes, 1, 1}, &index->box, (void *)&values));
    memset(values, 0, (size_t)bytes);
    nf_bounding_box box = nf_box_of(index);
    for (int64_t s = 0, seen = 0; s < index->shard_count; s++) {
        nf_source rows;
        nf_bounding_box own;
        if (!index->shards[s].nodes) continue;
        NF_TRY(nf_rows_of(call, index, &index->shards[s], 0, index->shards[s].nodes, &rows));
        NF_TRY(nf_gather_statistics(call, &rows, NULL, &own));
        if (!seen++) memcpy(values, own.low, (size_t)bytes);
        nf_box_cover(&box, &own);
    }
    /* The rows that remain after a removal may be too small for a scaling to be chosen from them alone. */
    for (int64_t j = nf_is_too_small(&box, index->metric) ? 0 : index->width; j < index->width; j++) {
        box.low[j] -= 1;
        box.high[j] += 1;
    }
    return nf_choose_scaling(call, &box, index->metric, &unused);
}

nf_status nf_rebuild(nf_call *call, nf_contents *index, bool relinks, const int32_t *precomputed,
                     int64_t precomputed_k) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), tombstones = 0, relinked = 0;
    bool afresh[NF_MAX_SHARDS] = {false};
    relinks |= index->hubs > 0;
    index->hubs = 0;
    for (int64_t s = 0; s < index->shard_count; s++) {
        nf_shard *shard = &index->shards[s];
        afresh[s] = relinks || !shard->nodes;
        tombstones += shard->tombstones;
        shard->records = shard->signs = shard->links = shard->ghost_records = NULL;
        if (relinks) shard->edges = NULL;
    }
    NF_TRY(nf_stage(call, "linking"));
    if (tombstones || index->ids.removed) NF_TRY(drop_removed(call, index, afresh));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    NF_TRY(nf_place_index(call, index));
    for (int64_t s = 0; s < index->shard_count; s++) {
        nf_shard *shard = &index->shards[s];
        relinked += afresh[s];
        if (!afresh[s]) NF_TRY(nf_prepare_edits(call, &shard->edges, shard->nodes, shard->nodes, true));
        NF_TRY(afresh[s] ? nf_link_shard(call, index, shard, precomputed, precomputed_k)
                         : nf_renew_ghosts(call, index, shard));
    }
    index->linked =
        relinked == index->shard_count ? nf_index_nodes(index) : nf_min(index->linked, nf_index_nodes(index));
    index->unreviewed = 0;
    return nf_tune(call, index);
}
