/* What of an index lies on a GPU. A search needs the records, edges and ids there. The rows are there only if
 * there is room, and are otherwise gathered from the host to be reranked. No choice here changes a result. */
#include "index/index.h"

/* With its rows, an index takes at most this share of a GPU's room. The rest is to work in. */
static const double MOST_SHARE = 2.0 / 3;

enum { SEARCHED_ARRAYS = 11 };

typedef struct footprint {
    int64_t searched, rows;  /* the bytes of what a search needs, and of the rows */
    int64_t held, rows_held; /* of all that, and of the rows, what the device holds */
} footprint;

static void count_array(nf_array *array, int32_t device, int64_t *bytes, int64_t *held) {
    *bytes += nf_array_bytes(array);
    if (nf_is_on(array, device)) *held += nf_array_bytes(array);
}

static void list_searched(const nf_shard *s, nf_array *arrays[SEARCHED_ARRAYS]) {
    nf_array *all[SEARCHED_ARRAYS] = {s->inverse_norms, s->records,     s->edges,  s->links,
                                      s->signs,         s->ids,         s->live,   s->ghost_nodes,
                                      s->ghost_records, s->ghost_edges, s->portals};
    memcpy((void *)arrays, (void *)all, sizeof all);
}

/* Of every `stride`-th shard from `first`. */
static footprint footprint_of(const nf_contents *index, int32_t device, int64_t first, int64_t stride) {
    footprint own = {0};
    for (int64_t s = first % index->shard_count; s < index->shard_count; s += stride) {
        nf_array *arrays[SEARCHED_ARRAYS];
        list_searched(&index->shards[s], arrays);
        for (int i = 0; i < SEARCHED_ARRAYS; i++)
            count_array(arrays[i], device, &own.searched, &own.held);
        count_array(index->shards[s].rows, device, &own.rows, &own.rows_held);
    }
    if (nf_has_copies(index)) count_array(index->ids.slots, device, &own.searched, &own.held);
    own.held += own.rows_held;
    return own;
}

static bool rows_fit(footprint own, int64_t room) {
    return (double)(own.searched + own.rows) <= MOST_SHARE * (double)room;
}

/* What the index and the call's work may take in all. */
static nf_status measure_room(nf_call *call, footprint own, int64_t *room) {
    nf_device *device = call->device;
    int64_t chosen = call->context.memory_limit;
    NF_DO(device, free_bytes, room);
    *room += own.held;
    if (chosen) *room = nf_min(*room, chosen - (device->used - device->lasting));
    return NF_OK;
}

nf_status nf_place_index(nf_call *call, const nf_contents *index) {
    nf_device *device = call->device;
    if (device->number == NF_HOST) return NF_OK;
    footprint own = footprint_of(index, device->number, call->rank, call->ranks);
    int64_t room;
    NF_TRY(nf_count_lasting(device, own.held, "the index"));
    if (own.rows_held == own.rows || call->internal.rows_on_host) return NF_OK;
    NF_TRY(measure_room(call, own, &room));
    for (int64_t s = call->rank % index->shard_count; rows_fit(own, room) && s < index->shard_count;
         s += call->ranks) {
        void *unused;
        NF_TRY(nf_array_on(device, index->shards[s].rows, (void *)&unused));
    }
    return NF_OK;
}

bool nf_exceeds_limit(const nf_call *call, const nf_contents *index) {
    int64_t chosen = call->context.memory_limit;
    if (!chosen || call->device->number == NF_HOST) return false;
    footprint own = footprint_of(index, call->device->number, 0, call->listed_count);
    return own.rows_held && !rows_fit(own, chosen);
}

static nf_status evict(nf_call *call, const nf_contents *index, bool all) {
    for (const nf_shard *s = index->shards; s < index->shards + index->shard_count; s++) {
        nf_array *arrays[SEARCHED_ARRAYS];
        list_searched(s, arrays);
        NF_TRY(nf_evict(call, s->rows));
        for (int i = 0; all && i < SEARCHED_ARRAYS; i++)
            NF_TRY(nf_evict(call, arrays[i]));
    }
    return all ? nf_evict(call, index->ids.slots) : NF_OK;
}

nf_status nf_make_way(nf_call *call, nf_index *index, bool rewrites) {
    nf_device *device = call->device;
    const nf_contents *contents = &index->contents;
    if (rewrites) call->brief = false;
    if (device->number == NF_HOST) return NF_OK;
    footprint own = footprint_of(contents, device->number, 0, 1);
    int64_t room = INT64_MAX;
    if (rewrites) NF_TRY(measure_room(call, own, &room));
    bool all = own.held > room / 3, evicts = all || nf_exceeds_limit(call, contents);
    if (evicts) {
        pthread_rwlock_wrlock(&index->lock);
        nf_status status = evict(call, contents, all);
        pthread_rwlock_unlock(&index->lock);
        NF_TRY(status);
    }
    if (!evicts && !rewrites) return NF_OK;
    NF_TRY(nf_count_lasting(device, 0, "the index"));
    NF_DO(device, free_bytes, &room);
    device->limit =
        nf_min(room + device->used, call->context.memory_limit ? call->context.memory_limit : INT64_MAX);
    return NF_OK;
}

nf_status nf_rows_of(nf_call *call, const nf_contents *index, const nf_shard *shard, int64_t first,
                     int64_t count, nf_source *rows) {
    nf_device *device = call->device;
    bool is_there = device->number == NF_HOST || nf_is_on(shard->rows, device->number);
    *rows = (nf_source){"data", nf_dense_rows(NULL, index->type, count, index->width),
                        is_there && !call->internal.rows_on_host ? device : call->host};
    NF_TRY(nf_array_on(rows->home, shard->rows, (void *)&rows->rows.data));
    if (first) rows->rows = nf_slice(&rows->rows, first, count);
    return NF_OK;
}

nf_device *nf_home_beside(nf_call *call, nf_array *array, int64_t bytes) {
    nf_device *device = call->device;
    return nf_is_on(array, device->number) && bytes <= nf_spare(device) / 4 ? device : call->host;
}
