/* What an index holds under its ids: nf_index_ids, nf_index_contains and nf_index_get. */
#include "index/ids.h"
#include "io/container.h"
#include "ops/arrays.h"

static nf_status list_ids(nf_call *call, const nf_contents *index, nf_arrays **arrays) {
    nf_named_matrix shape = {"ids", {NULL, NF_INT64, NF_HOST, nf_index_rows(index), 1, 0}};
    nf_id_list list;
    NF_TRY(nf_gather_live_ids(call, index, &list, NULL));
    NF_TRY(nf_new_arrays(call, &shape, 1, arrays));
    NF_COPY(call->host, (int64_t *)(*arrays)->items[0].matrix.data, list.ids, list.count);
    return NF_OK;
}

static nf_status find_ids(nf_call *call, const nf_contents *index, const nf_matrix *ids,
                          const nf_matrix *found) {
    nf_id_list list;
    uint8_t *flags;
    NF_TRY(nf_read_ids(call, "ids", ids, &list));
    NF_TRY(nf_check_any_result(call, "found", found, NF_UINT8, list.count, 1));
    NF_NEW(call->host, flags, list.count);
    for (int64_t i = 0; i < list.count; i++)
        flags[i] = nf_find_slot(index, list.ids[i]) >= 0;
    return list.count ? nf_deliver(call, found, 0, list.count, flags) : NF_OK;
}

/* The rows of those `slots` that are in shard `number` go to their places in `all`. */
static nf_status get_from_shard(nf_call *call, const nf_contents *index, int64_t number, const int32_t *slots,
                                int64_t count, char *all) {
    const nf_shard *shard = &index->shards[number];
    const nf_id_slot *table = nf_slots_of(index);
    nf_source rows = {"data", nf_dense_rows(NULL, index->type, shard->nodes, index->width),
                      nf_is_on(shard->rows, NF_HOST) || !nf_is_on(shard->rows, call->device->number)
                          ? call->host
                          : call->device},
              picked;
    int64_t own = 0, bytes = nf_row_bytes(&rows.rows);
    int32_t *nodes;
    char *gathered = all;
    NF_NEW(call->host, nodes, count);
    for (int64_t i = 0; i < count; i++)
        if (table[slots[i]].shard == number) nodes[own++] = table[slots[i]].node;
    if (!own) return NF_OK;
    if (own < count) NF_NEW(call->host, gathered, own * bytes);
    NF_TRY(nf_array_on(rows.home, shard->rows, (void *)&rows.rows.data));
    NF_TRY(nf_pick_held(call, &rows, call->host, nodes, own, &picked));
    NF_TRY(nf_move_rows(call, call->host, gathered, &picked));
    for (int64_t i = 0, next = 0; own < count && i < count; i++)
        if (table[slots[i]].shard == number)
            memcpy(all + i * bytes, gathered + next++ * bytes, (size_t)bytes);
    return NF_OK;
}

static nf_status get_rows(nf_call *call, const nf_contents *index, const nf_matrix *ids,
                          const nf_matrix *rows) {
    nf_id_list list;
    int32_t *slots;
    void *all;
    NF_TRY(nf_read_ids(call, "ids", ids, &list));
    NF_TRY(nf_check_any_result(call, "rows", rows, index->type, list.count, index->width));
    if (!list.count) return NF_OK;
    NF_NEW(call->host, slots, list.count);
    for (int64_t i = 0; i < list.count; i++)
        NF_TRY(nf_require_slot(call, index, list.ids[i], i, &slots[i]));
    NF_TRY(nf_result_room(call->host, rows, 0, list.count, &all));
    for (int64_t s = 0, mark = nf_mark(call->host); s < index->shard_count; s++) {
        NF_TRY(get_from_shard(call, index, s, slots, list.count, all));
        nf_release(call->host, mark);
    }
    return nf_deliver(call, rows, 0, list.count, all);
}

/* ---- The calls ---- */

typedef nf_status (*lookup)(nf_call *call, const nf_contents *index, const nf_matrix *ids,
                            const nf_matrix *result);

static nf_status look_up(nf_call *call, lookup run, nf_index *index, const nf_matrix *ids,
                         const nf_matrix *result) {
    NF_REQUIRE(call, index, "index is NULL");
    pthread_rwlock_rdlock(&index->lock);
    nf_status status = run(call, &index->contents, ids, result);
    nf_status waited = call->device->table->wait(call->device);
    pthread_rwlock_unlock(&index->lock);
    return status == NF_OK ? waited : status;
}

nf_status nf_index_contains(const nf_context *context, nf_index *index, const nf_matrix *ids,
                            const nf_matrix *found, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin_on_host(&call, context);
    if (status == NF_OK) status = look_up(&call, find_ids, index, ids, found);
    return nf_end(&call, status, error);
}

nf_status nf_index_get(const nf_context *context, nf_index *index, const nf_matrix *ids,
                       const nf_matrix *rows, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin_as(&call, context, rows, NF_BRIEF);
    if (status == NF_OK) status = look_up(&call, get_rows, index, ids, rows);
    return nf_end(&call, status, error);
}

nf_status nf_index_ids(const nf_context *context, nf_index *index, nf_arrays **ids, nf_error *error) {
    nf_call call;
    nf_arrays *made = NULL;
    nf_status status = nf_begin_on_host(&call, context);
    if (status == NF_OK && !(index && ids))
        status = NF_FAIL(&call, NF_INVALID, "%s is NULL", index ? "ids" : "index");
    if (status == NF_OK) {
        pthread_rwlock_rdlock(&index->lock);
        status = list_ids(&call, &index->contents, &made);
        pthread_rwlock_unlock(&index->lock);
    }
    return nf_return_arrays(nf_end(&call, status, error), made, ids);
}
