/* The table of ids. They mostly come in ascending order, and are then found by a search that needs no further
 * memory. Those that come out of order are hashed. */
#include "index/ids.h"

nf_status nf_read_ids(nf_call *call, const char *name, const nf_matrix *given, nf_id_list *list) {
    nf_device *copier;
    nf_rows rows;
    NF_REQUIRE(call, given, "%s is NULL", name);
    NF_REQUIRE(call, given->rows <= NF_MAX_ROWS, "%s has %lld rows, but the limit is %lld", name,
               (long long)given->rows, (long long)NF_MAX_ROWS);
    NF_TRY(nf_check_any_result(call, name, given, NF_INT64, given->rows, 1));
    NF_TRY(nf_view(call, name, given, &rows));
    list->count = rows.count;
    NF_NEW(call->host, list->ids, rows.count);
    if (!rows.count) return NF_OK;
    NF_TRY(nf_device_reaching(call, given->device, &copier));
    if (given->device == NF_HOST) copier = call->host;
    return copier->table->copy(copier, list->ids, sizeof *list->ids, &rows);
}

nf_status nf_sort_ids(nf_call *call, const nf_id_list *list, nf_id_list *sorted, int32_t **order) {
    nf_device *host = call->host;
    const int64_t *ids = list->ids;
    int64_t count = list->count, descents = 0;
    for (int64_t i = 1; i < count; i++)
        descents += ids[i] < ids[i - 1];
    *sorted = *list;
    *order = NULL;
    if (!descents) return NF_OK;

    /* (Half of an id, its row), by the low half and then by the high one. */
    uint64_t *keys;
    NF_NEW(host, keys, count);
    NF_NEW(host, *order, count);
    for (int64_t i = 0; i < count; i++)
        keys[i] = nf_pair((uint32_t)ids[i], (uint32_t)i);
    NF_DO(host, sort, keys, count, 32, 64);
    for (int64_t i = 0; i < count; i++)
        keys[i] =
            nf_pair((uint32_t)((uint64_t)ids[(uint32_t)keys[i]] >> 32) ^ 0x80000000u, (uint32_t)keys[i]);
    NF_DO(host, sort, keys, count, 32, 64);
    sorted->ids = (int64_t *)keys;
    for (int64_t i = 0; i < count; i++) {
        (*order)[i] = (int32_t)(uint32_t)keys[i];
        sorted->ids[i] = ids[(*order)[i]];
    }
    return NF_OK;
}

/* ---- Looking up ---- */

/* The place in `hashed` that holds the id's latest slot, or else is free. */
static int64_t hash_place(const nf_id_table *table, int64_t id) {
    const nf_id_slot *slots = nf_host_items(table->slots);
    const int32_t *hashed = nf_host_items(table->hashed);
    int64_t mask = table->hashed_size - 1, place = (int64_t)(nf_random(0, (uint64_t)id) & (uint64_t)mask);
    while (hashed[place] >= 0 && slots[hashed[place]].id != id)
        place = (place + 1) & mask;
    return place;
}

static int32_t find_sorted(const nf_id_slot *slots, int64_t count, int64_t id) {
    if (!count || id < slots[0].id || id > slots[count - 1].id) return -1;
    /* Ids are distinct, so this bounds the place from both ends; where they are consecutive, exactly. */
    int64_t low = nf_max(count - 1 - (slots[count - 1].id - id), 0);
    for (count = nf_min(count - 1, id - slots[0].id) + 1 - low; count > 1; count -= count / 2)
        if (slots[low + count / 2].id <= id) low += count / 2;
    return slots[low].id == id ? (int32_t)low : -1;
}

int32_t nf_find_slot(const nf_contents *index, int64_t id) {
    const nf_id_table *table = &index->ids;
    const nf_id_slot *slots = nf_slots_of(index);
    int32_t slot = -1;
    if (table->count > table->sorted)
        slot = ((const int32_t *)nf_host_items(table->hashed))[hash_place(table, id)];
    if (slot < 0) slot = find_sorted(slots, table->sorted, id);
    return slot >= 0 && slots[slot].next != NF_REMOVED ? slot : -1;
}

nf_status nf_require_slot(nf_call *call, const nf_contents *index, int64_t id, int64_t row, int32_t *slot) {
    *slot = nf_find_slot(index, id);
    NF_REQUIRE(call, *slot >= 0, "ids has %lld in row %lld, which is not in the index", (long long)id,
               (long long)row);
    return NF_OK;
}

nf_status nf_gather_live_ids(nf_call *call, const nf_contents *index, nf_id_list *list, nf_place **places) {
    const nf_id_slot *slots = nf_slots_of(index);
    nf_id_list live = {0};
    int32_t *order;
    NF_NEW(call->host, live.ids, nf_index_rows(index));
    for (int64_t slot = 0; slot < index->ids.count; slot++)
        if (slots[slot].next != NF_REMOVED) live.ids[live.count++] = slots[slot].id;
    NF_TRY(nf_sort_ids(call, &live, list, &order));
    if (!places) return NF_OK;
    NF_NEW(call->host, *places, list->count);
    for (int64_t i = 0, slot = 0; i < list->count; i++, slot++) {
        while (!order && slots[slot].next == NF_REMOVED)
            slot++;
        const nf_id_slot *own = &slots[order ? nf_find_slot(index, list->ids[i]) : slot];
        (*places)[i] = (nf_place){own->shard, own->node};
    }
    return NF_OK;
}

/* ---- Making room ---- */

static nf_status new_table(nf_call *call, nf_storage *store, int64_t item_bytes, nf_array **array) {
    void *unused;
    return nf_new_array(call->host, store, nf_roomy(item_bytes, 0), array, (void *)&unused);
}

nf_status nf_clear_ids(nf_call *call, nf_contents *index) {
    nf_id_table *table = &index->ids;
    *table = (nf_id_table){.greatest = table->greatest, .epoch = table->epoch + 1};
    NF_TRY(new_table(call, index->store, sizeof(nf_id_slot), &table->slots));
    NF_TRY(new_table(call, index->store, sizeof(int32_t), &table->removals));
    for (nf_shard *shard = index->shards; shard < index->shards + index->shard_count; shard++) {
        int64_t nodes = shard->nodes;
        NF_TRY(new_table(call, index->store, sizeof(nf_node_ids), &shard->ids));
        NF_TRY(new_table(call, index->store, sizeof(uint32_t), &shard->live));
        NF_TRY(nf_prepare_edits(call, &shard->ids, 0, nodes, false));
        NF_TRY(nf_prepare_edits(call, &shard->live, 0, nf_div_up(nodes, 32), false));
        shard->nodes = shard->tombstones = shard->ordered = 0;
        nf_add_nodes(shard, nodes);
    }
    return NF_OK;
}

static bool ascends_to(const nf_id_table *table, int64_t id) {
    const nf_id_slot *slots = nf_host_items(table->slots);
    return table->sorted == table->count && (!table->count || id > slots[table->count - 1].id);
}

static void hash_slot(const nf_id_table *table, int64_t slot) {
    const nf_id_slot *slots = nf_host_items(table->slots);
    *(int32_t *)nf_edit(table->hashed, hash_place(table, slots[slot].id)) = (int32_t)slot;
}

/* The table is at most half full. */
static nf_status prepare_hashes(nf_call *call, nf_contents *index, int64_t added, bool apart) {
    nf_id_table *table = &index->ids;
    int64_t size = table->hashed_size, needed = 2 * (table->count - table->sorted + added);
    int32_t *hashed;
    if (needed <= size) return nf_prepare_edits(call, &table->hashed, size, size, apart);
    size = table->hashed_size = (int64_t)1 << nf_bits_for(needed + needed / 2);
    NF_TRY(nf_new_array(call->host, index->store, (nf_extent){sizeof *hashed, size, size}, &table->hashed,
                        (void *)&hashed));
    NF_DO(call->host, fill, hashed, 0xff, size * (int64_t)sizeof *hashed);
    for (int64_t slot = table->sorted; slot < table->count; slot++)
        hash_slot(table, slot);
    return NF_OK;
}

nf_status nf_prepare_ids(nf_call *call, nf_contents *index, const nf_id_list *added, const int64_t *fresh,
                         int64_t removed, bool apart) {
    nf_id_table *table = &index->ids;
    NF_TRY(nf_prepare_edits(call, &table->slots, table->count, table->count + added->count, apart));
    NF_TRY(nf_prepare_edits(call, &table->removals, table->removed, table->removed + removed, apart));
    if (added->count && !ascends_to(table, added->ids[0]))
        NF_TRY(prepare_hashes(call, index, added->count, apart));
    for (int64_t s = 0; s < index->shard_count; s++) {
        nf_shard *shard = &index->shards[s];
        int64_t needed = shard->nodes + (fresh ? fresh[s] : 0);
        NF_TRY(nf_prepare_edits(call, &shard->ids, shard->nodes, needed, apart));
        NF_TRY(
            nf_prepare_edits(call, &shard->live, nf_div_up(shard->nodes, 32), nf_div_up(needed, 32), apart));
    }
    return NF_OK;
}

/* ---- Editing ---- */

void nf_add_nodes(nf_shard *shard, int64_t count) {
    for (int64_t node = shard->nodes; node < shard->nodes + count; node++) {
        *(nf_node_ids *)nf_edit(shard->ids, node) = (nf_node_ids){-1, -1, 0};
        if (node % 32 == 0) *(uint32_t *)nf_edit(shard->live, node / 32) = 0;
    }
    shard->nodes += count;
    shard->tombstones += count;
}

static void toggle_tombstone(nf_shard *shard, int32_t node, bool live) {
    *(uint32_t *)nf_edit(shard->live, node / 32) ^= UINT32_C(1) << node % 32;
    shard->tombstones += live ? -1 : 1;
}

static nf_id_slot *edit_slot(const nf_id_table *table, int32_t slot) {
    return nf_edit(table->slots, slot);
}

/* Puts a slot into its node's ring. It walks back from the greatest id, or on from `hint`: a slot that
 * this change has put there, or -1. */
static void join_ring(const nf_id_table *table, nf_node_ids *node, int32_t slot, int32_t hint) {
    const nf_id_slot *slots = nf_host_items(table->slots);
    nf_id_slot *own = edit_slot(table, slot);
    int32_t before = slots[node->slot].previous;
    if (own->id < node->least) {
        node->least = own->id;
        node->slot = slot;
    } else if (hint >= 0 && slots[before].id > own->id) {
        for (before = hint; slots[slots[before].next].id < own->id;)
            before = slots[before].next;
    } else {
        while (slots[before].id > own->id)
            before = slots[before].previous;
    }
    own->previous = before;
    own->next = slots[before].next;
    edit_slot(table, own->next)->previous = slot;
    edit_slot(table, before)->next = slot;
}

void nf_attach_ids(nf_contents *index, const nf_id_list *added, const nf_place *places) {
    enum { HINTS = 1024 };
    nf_id_table *table = &index->ids;
    int32_t hints[HINTS]; /* by node: the slot that last joined a ring */
    memset(hints, 0xff, sizeof hints);
    for (int64_t i = 0; i < added->count; i++) {
        nf_place place = places[i];
        nf_shard *shard = &index->shards[place.shard];
        nf_node_ids *node = nf_edit(shard->ids, place.node);
        int64_t id = added->ids[i];
        bool ascends = ascends_to(table, id);
        int32_t slot = (int32_t)table->count++;
        *edit_slot(table, slot) = (nf_id_slot){id, place.shard, place.node, slot, slot};
        table->greatest = nf_max(table->greatest, id);
        table->sorted += ascends;
        if (!ascends) hash_slot(table, slot);
        if (node->count++) {
            int32_t *hint = &hints[nf_random((uint64_t)place.shard, (uint64_t)place.node) % HINTS];
            const nf_id_slot *last = &nf_slots_of(index)[nf_max(*hint, 0)];
            if (id < node->least) shard->ordered = -1;
            join_ring(table, node, slot, last->shard == place.shard && last->node == place.node ? *hint : -1);
            *hint = slot;
        } else {
            *node = (nf_node_ids){id, slot, 1};
            shard->ordered = ascends && place.node == shard->ordered ? shard->ordered + 1 : -1;
            toggle_tombstone(shard, place.node, true);
        }
    }
}

void nf_detach_id(nf_contents *index, int32_t slot) {
    nf_id_table *table = &index->ids;
    nf_id_slot *own = edit_slot(table, slot);
    if (own->next == NF_REMOVED) return;
    nf_shard *shard = &index->shards[own->shard];
    nf_node_ids *node = nf_edit(shard->ids, own->node);
    edit_slot(table, own->next)->previous = own->previous;
    edit_slot(table, own->previous)->next = own->next;
    if (--node->count == 0) {
        *node = (nf_node_ids){-1, -1, 0};
        toggle_tombstone(shard, own->node, false);
    } else if (node->slot == slot) {
        *node = (nf_node_ids){nf_slots_of(index)[own->next].id, own->next, node->count};
        shard->ordered = -1;
    }
    own->next = own->previous = NF_REMOVED;
    *(int32_t *)nf_edit(table->removals, table->removed++) = slot;
}

nf_status nf_set_ids(nf_call *call, nf_contents *index, const nf_id_list *list, const nf_place *places) {
    NF_TRY(nf_clear_ids(call, index));
    NF_TRY(nf_prepare_ids(call, index, list, NULL, 0, false));
    nf_attach_ids(index, list, places);
    return NF_OK;
}
