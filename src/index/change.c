/* Making a change, and the public functions that add and remove rows. */
#include "index/change.h"

#include "index/texts.h"

/* Up to this many rows, a change usually takes microseconds. */
enum { BRIEF_ROWS = 256 };

/* ---- Editing ---- */

static nf_status prepare_edits(nf_change *self, bool apart) {
    nf_call *call = self->call;
    nf_contents *index = self->draft;
    NF_TRY(nf_prepare_ids(call, index, &self->added, self->fresh, self->removed_count, apart));
    NF_TRY(nf_prepare_edits(call, &index->box, 1, 1, apart));
    for (int64_t s = 0; !self->relinks && s < index->shard_count; s++) {
        nf_shard *shard = &index->shards[s];
        int64_t needed = shard->nodes + self->fresh[s];
        if (!self->fresh[s] && !apart) continue;
        NF_TRY(nf_prepare_edits(call, &shard->edges, shard->nodes, needed, apart));
        if (shard->links) NF_TRY(nf_prepare_edits(call, &shard->links, shard->nodes, needed, apart));
    }
    return NF_OK;
}

static void apply_patch(nf_shard *shard, const nf_patch *patch, int64_t fresh, int64_t degree) {
    size_t bytes = (size_t)degree * sizeof *patch->edges;
    for (int64_t i = 0; i < patch->count; i++)
        memcpy(nf_edit(shard->edges, patch->nodes[i]), patch->edges + i * degree, bytes);
    for (int64_t i = 0; i < fresh; i++) {
        memcpy(nf_edit(shard->edges, shard->nodes + i), patch->new_edges + i * degree, bytes);
        if (shard->links) *(int32_t *)nf_edit(shard->links, shard->nodes + i) = patch->new_links[i];
    }
}

static void apply_edits(const nf_change *self) {
    nf_contents *index = self->draft;
    if (self->box)
        memcpy(nf_edit(index->box, 0), self->box, (size_t)(NF_BOX_ARRAYS * index->width) * sizeof(double));
    for (int64_t i = 0; i < self->removed_count; i++)
        nf_detach_id(index, self->removed[i]);
    for (int64_t s = 0; s < index->shard_count; s++) {
        nf_shard *shard = &index->shards[s];
        if (!self->relinks) apply_patch(shard, &self->patches[s], self->fresh[s], index->degree);
        if (self->fresh[s]) shard->signs = NULL;
        nf_add_nodes(shard, self->fresh[s]);
    }
    nf_attach_ids(index, &self->added, self->places);
}

nf_status nf_finish_draft(nf_change *self) {
    nf_contents *index = self->draft;
    NF_TRY(prepare_edits(self, true));
    apply_edits(self);
    bool reviews = nf_review_is_due(index);
    if (reviews && !self->relinks) NF_TRY(nf_review_hubs(self->call, index));
    if (self->relinks || index->hubs || nf_compaction_is_due(index, 0))
        return nf_rebuild(self->call, index, self->relinks, self->precomputed, self->precomputed_k);
    return reviews ? nf_review(self->call, index) : NF_OK;
}

static nf_status commit(nf_change *self, nf_index *index) {
    nf_call *call = self->call;
    nf_contents *draft = self->draft;
    int64_t changes = self->removed_count;
    for (int64_t s = 0; s < draft->shard_count; s++)
        changes += self->fresh[s];
    draft->unreviewed += changes;
    draft->untuned += changes;
    NF_TRY(nf_look_for_hubs(self));
    bool is_long = self->relinks || nf_review_is_due(draft) ||
                   (self->removed_count && nf_compaction_is_due(draft, self->removed_count));
    if (is_long) NF_TRY(nf_make_way(call, index, true));
    NF_TRY(is_long ? nf_finish_draft(self) : prepare_edits(self, false));
    NF_TRY(nf_stage(call, NULL)); /* the last chance to cancel */
    NF_TRY(call->device->table->wait(call->device));

    nf_forget_texts(index, self->removed, self->removed_count, self->added.count > 0);
    pthread_rwlock_wrlock(&index->lock);
    if (!is_long) apply_edits(self);
    index->contents = *draft;
    pthread_rwlock_unlock(&index->lock);
    return NF_OK;
}

/* ---- Planning ---- */

static nf_status plan_addition(nf_change *self, const nf_matrix *data, const nf_insert_options *given) {
    nf_call *call = self->call;
    const nf_contents *index = self->draft;
    nf_insert_options options = NF_INSERT_OPTIONS_INIT;
    nf_source source;
    NF_TRY(nf_read_options(call, "options", given, &options));
    NF_TRY(nf_open_any_source(call, "data", data, &source));
    NF_REQUIRE(call, source.rows.width == index->width, "data has %lld columns, but the index has %lld",
               (long long)source.rows.width, (long long)index->width);
    NF_TRY(nf_check_any_result(call, "data", data, index->type, source.rows.count, index->width));
    return nf_plan_addition(self, &source, &options, NULL);
}

static nf_status plan_removal(nf_change *self, const nf_matrix *ids, const nf_insert_options *unused) {
    nf_call *call = self->call;
    nf_id_list list;
    (void)unused;
    if (ids && ids->rows == 0) return NF_OK;
    NF_TRY(nf_stage(call, "removing"));
    NF_TRY(nf_read_ids(call, "ids", ids, &list));
    NF_NEW(call->host, self->removed, list.count);
    for (; self->removed_count < list.count; self->removed_count++)
        NF_TRY(nf_require_slot(call, self->draft, list.ids[self->removed_count], self->removed_count,
                               &self->removed[self->removed_count]));
    return NF_OK;
}

typedef nf_status (*planner)(nf_change *self, const nf_matrix *matrix, const nf_insert_options *options);

static nf_status make_change(nf_call *call, planner plan, nf_index *index, const nf_matrix *matrix,
                             const nf_insert_options *options) {
    nf_change self = {.call = call};
    NF_NEW(call->host, self.draft, 1);
    *self.draft = index->contents;
    NF_TRY(nf_make_way(call, index, false));
    NF_TRY(nf_place_index(call, self.draft));
    NF_TRY(plan(&self, matrix, options));
    return commit(&self, index);
}

static nf_status change(planner plan, const nf_context *context, nf_index *index, const nf_matrix *matrix,
                        const nf_insert_options *options, nf_error *error) {
    nf_call call;
    nf_status status =
        nf_begin_as(&call, context, matrix, matrix && matrix->rows <= BRIEF_ROWS ? NF_BRIEF : NF_PLAIN);
    if (status == NF_OK && !index) status = NF_FAIL(&call, NF_INVALID, "index is NULL");
    if (status != NF_OK) return nf_end(&call, status, error);
    pthread_mutex_lock(&index->changing);
    status = nf_end(&call, make_change(&call, plan, index, matrix, options), error);
    nf_free_unused(index);
    pthread_mutex_unlock(&index->changing);
    return status;
}

nf_status nf_index_insert(const nf_context *context, nf_index *index, const nf_matrix *data,
                          const nf_insert_options *options, nf_error *error) {
    return change(plan_addition, context, index, data, options, error);
}

nf_status nf_index_add(const nf_context *context, nf_index *index, const nf_matrix *data,
                       const nf_matrix *ids, nf_error *error) {
    return nf_index_insert(context, index, data, &(nf_insert_options){sizeof(nf_insert_options), .ids = ids},
                           error);
}

nf_status nf_index_remove(const nf_context *context, nf_index *index, const nf_matrix *ids, nf_error *error) {
    return change(plan_removal, context, index, ids, NULL, error);
}
