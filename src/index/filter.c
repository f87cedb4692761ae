/* Preparing a filter, and keeping it up to date at a cost in proportion to the index's changes. */
#include "index/filter.h"

#include <stdlib.h>

#include "io/container.h"

static bool lists(const nf_array *array, int64_t count, int64_t id) {
    const int64_t *ids = nf_host_items(array);
    return count && ids[nf_segment_of(ids, count, id)] == id;
}

/* Returns by how much that changes the number of bits that are set. */
static int set_bit(nf_array *bits, int64_t number, bool value) {
    if (nf_has_bit(nf_host_items(bits), number) == value) return 0;
    *(uint32_t *)nf_edit(bits, number / 32) ^= UINT32_C(1) << number % 32;
    return value ? 1 : -1;
}

static nf_status extend_bits(nf_call *call, nf_storage *store, nf_array **bits, int64_t had, int64_t count) {
    int64_t used = nf_div_up(had, 32), words = nf_div_up(count, 32);
    void *unused;
    if (!had)
        NF_TRY(nf_new_array(call->host, store, nf_roomy(sizeof(uint32_t), words), bits, (void *)&unused));
    NF_TRY(nf_prepare_edits(call, bits, used, words, false));
    for (int64_t word = used; word < words; word++)
        *(uint32_t *)nf_edit(*bits, word) = 0;
    return NF_OK;
}

static void allow_node(nf_filter *self, const nf_id_slot *slot, bool allowed) {
    self->allowed_counts[slot->shard] += set_bit(self->nodes[slot->shard], slot->node, allowed);
}

static void mark_listed(nf_filter *self, const nf_contents *index, const nf_array *array, int64_t count,
                        bool allowed) {
    const int64_t *ids = nf_host_items(array);
    for (int64_t i = 0; i < count; i++) {
        int32_t slot = nf_find_slot(index, ids[i]);
        if (slot >= 0) set_bit(self->slots, slot, allowed);
    }
}

static void mark_all(nf_filter *self, const nf_contents *index) {
    const nf_id_slot *slots = nf_slots_of(index);
    const uint32_t *bits = nf_host_items(self->slots);
    for (int64_t slot = 0; !self->allow && slot < index->ids.count; slot++)
        set_bit(self->slots, slot, slots[slot].next != NF_REMOVED);
    mark_listed(self, index, self->allow, self->allow_count, true);
    mark_listed(self, index, self->deny, self->deny_count, false);
    for (int64_t word = 0; word < nf_div_up(index->ids.count, 32); word++)
        for (uint32_t rest = bits[word]; rest; rest &= rest - 1)
            allow_node(self, &slots[32 * word + __builtin_ctz(rest)], true);
}

static nf_node_ids ring_of(const nf_contents *index, const nf_id_slot *slot) {
    return ((const nf_node_ids *)nf_host_items(index->shards[slot->shard].ids))[slot->node];
}

/* The most slots that following the removals visits: many, where many ids share a node. */
static int64_t cost_of_removals(const nf_filter *self, const nf_contents *index) {
    const int32_t *removals = nf_host_items(index->ids.removals);
    int64_t cost = 0;
    for (int64_t i = self->removed; i < index->ids.removed; i++)
        cost += ring_of(index, &nf_slots_of(index)[removals[i]]).count;
    return cost;
}

static bool has_allowed_id(const nf_filter *self, const nf_contents *index, const nf_id_slot *of) {
    for (nf_node_ids node = ring_of(index, of); node.count--; node.slot = nf_slots_of(index)[node.slot].next)
        if (nf_has_bit(nf_host_items(self->slots), node.slot)) return true;
    return false;
}

static void mark_changes(nf_filter *self, const nf_contents *index) {
    const nf_id_slot *slots = nf_slots_of(index);
    const int32_t *removals = nf_host_items(index->ids.removals);
    for (int64_t slot = self->slot_count; slot < index->ids.count; slot++) {
        int64_t id = slots[slot].id;
        if (slots[slot].next == NF_REMOVED || (self->allow && !lists(self->allow, self->allow_count, id)) ||
            lists(self->deny, self->deny_count, id))
            continue;
        set_bit(self->slots, slot, true);
        allow_node(self, &slots[slot], true);
    }
    for (int64_t i = self->removed; i < index->ids.removed; i++)
        if (set_bit(self->slots, removals[i], false))
            allow_node(self, &slots[removals[i]], has_allowed_id(self, index, &slots[removals[i]]));
}

static nf_status update(nf_call *call, const nf_contents *index, nf_filter *self) {
    const nf_id_table *table = &index->ids;
    bool afresh = self->epoch != table->epoch || cost_of_removals(self, index) > table->count;
    if (!afresh && self->slot_count == table->count && self->removed == table->removed) return NF_OK;
    self->epoch = -1; /* should it fail */
    NF_TRY(extend_bits(call, &self->store, &self->slots, afresh ? 0 : self->slot_count, table->count));
    for (int64_t s = 0; s < index->shard_count; s++) {
        if (afresh) self->node_counts[s] = self->allowed_counts[s] = 0;
        NF_TRY(
            extend_bits(call, &self->store, &self->nodes[s], self->node_counts[s], index->shards[s].nodes));
        self->node_counts[s] = index->shards[s].nodes;
    }
    (afresh ? mark_all : mark_changes)(self, index);
    self->epoch = table->epoch;
    self->slot_count = table->count;
    self->removed = table->removed;

    nf_mark_array(self->allow);
    nf_mark_array(self->deny);
    nf_mark_array(self->slots);
    for (int64_t s = 0; s < index->shard_count; s++)
        nf_mark_array(self->nodes[s]);
    nf_sweep_storage(&self->store);
    return NF_OK;
}

nf_status nf_update_filter(nf_call *call, const nf_index *index, nf_filter *filter) {
    NF_REQUIRE(call, filter->index_serial == index->serial, "a filter was prepared for another index");
    pthread_mutex_lock(&filter->mutex);
    nf_status status = update(call, &index->contents, filter);
    pthread_mutex_unlock(&filter->mutex);
    return status;
}

/* ---- Making and freeing ---- */

static nf_status keep_ids(nf_call *call, nf_storage *store, const char *name, const nf_matrix *given,
                          bool sorts, nf_array **array, int64_t *count) {
    int64_t mark = nf_mark(call->host), *kept;
    nf_id_list read, list;
    int32_t *order;
    if (!given) return NF_OK;
    NF_TRY(nf_read_ids(call, name, given, &read));
    list = read;
    if (sorts) NF_TRY(nf_sort_ids(call, &read, &list, &order));
    *count = list.count;
    NF_TRY(nf_new_array(call->host, store, (nf_extent){sizeof *kept, *count, *count}, array, (void *)&kept));
    NF_COPY(call->host, kept, list.ids, list.count);
    nf_release(call->host, mark);
    return NF_OK;
}

nf_status nf_new_filter(nf_call *call, const nf_index *index, const nf_matrix *allow, const nf_matrix *deny,
                        bool lasting, nf_filter **filter) {
    nf_filter *self = *filter = malloc(sizeof *self);
    if (!self) return NF_FAIL_ALLOCATION(call);
    *self = (nf_filter){nf_next_serial(), index->serial, .epoch = -1};
    nf_open_storage(&self->store);
    pthread_mutex_init(&self->mutex, NULL);
    NF_TRY(keep_ids(call, &self->store, "allow", allow, lasting, &self->allow, &self->allow_count));
    return keep_ids(call, &self->store, "deny", deny, lasting, &self->deny, &self->deny_count);
}

void nf_filter_free(nf_filter *filter) {
    if (!filter) return;
    nf_close_storage(&filter->store);
    pthread_mutex_destroy(&filter->mutex);
    free(filter);
}

static nf_status prepare(nf_call *call, nf_index *index, const nf_matrix *allow, const nf_matrix *deny,
                         nf_filter **made) {
    NF_REQUIRE(call, index, "index is NULL");
    NF_TRY(nf_new_filter(call, index, allow, deny, true, made));
    pthread_rwlock_rdlock(&index->lock);
    nf_status status = nf_update_filter(call, index, *made);
    pthread_rwlock_unlock(&index->lock);
    return status;
}

nf_status nf_index_filter(const nf_context *context, nf_index *index, const nf_matrix *allow,
                          const nf_matrix *deny, nf_filter **filter, nf_error *error) {
    nf_call call;
    nf_filter *made = NULL;
    nf_status status = nf_begin_on_host(&call, context);
    if (status == NF_OK && !filter) status = NF_FAIL(&call, NF_INVALID, "filter is NULL");
    if (status == NF_OK) status = prepare(&call, index, allow, deny, &made);
    status = nf_end(&call, status, error);
    if (status != NF_OK) nf_filter_free(made);
    if (filter) *filter = status == NF_OK ? made : NULL;
    return status;
}
