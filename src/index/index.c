/* An index's life, from its allocation to its end, and its sizes. */
#include "index/index.h"

#include <stdlib.h>

#include "io/container.h"
#include "runtime/system.h"

int64_t nf_next_serial(void) {
    static int64_t made;
    return nf_atomic_add(&made, 1) + 1;
}

nf_status nf_new_index(nf_call *call, nf_index **index) {
    nf_index *made = *index = calloc(1, sizeof *made);
    if (!made) return NF_FAIL_ALLOCATION(call);
    made->serial = nf_next_serial();
    made->contents.store = &made->store;
    made->contents.ids.greatest = -1;
    nf_open_storage(&made->store);
    pthread_mutex_init(&made->changing, NULL);
    nf_system_open_rwlock(&made->lock);
    return NF_OK;
}

nf_status nf_keep_names(nf_call *call, nf_index *index, const char *const *names) {
    int64_t width = index->contents.width;
    if (!names) return NF_OK;
    NF_TRY(nf_check_names(call, names, width));
    const char **room = (const char **)malloc((size_t)nf_names_bytes(names, width));
    if (!room) return NF_FAIL_ALLOCATION(call);
    index->column_names = nf_copy_names(room, names, width);
    return NF_OK;
}

static void mark_all(nf_array *const *arrays, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(void *); i++)
        nf_mark_array(arrays[i]);
}

void nf_free_unused(nf_index *index) {
    const nf_contents *own = &index->contents;
    nf_array *whole[] = {own->box,       own->tune_queries, own->quantiser.centres, own->quantiser.origin,
                         own->ids.slots, own->ids.hashed,   own->ids.removals};
    mark_all(whole, sizeof whole);
    for (const nf_shard *s = own->shards; s < own->shards + own->shard_count; s++) {
        nf_array *parts[] = {s->rows,        s->inverse_norms, s->records,     s->edges,
                             s->links,       s->signs,         s->ids,         s->live,
                             s->ghost_nodes, s->ghost_records, s->ghost_edges, s->portals};
        mark_all(parts, sizeof parts);
    }
    nf_sweep_storage(&index->store);
}

void nf_index_free(nf_index *index) {
    if (!index) return;
    nf_close_storage(&index->store);
    nf_file_close(index->file);
    free((void *)index->column_names);
    free(index->lost_texts);
    pthread_mutex_destroy(&index->changing);
    pthread_rwlock_destroy(&index->lock);
    free(index);
}

nf_status nf_hand_over(nf_index *made, nf_status status, nf_index **index) {
    if (status == NF_OK)
        nf_free_unused(made);
    else
        nf_index_free(made);
    if (index) *index = status == NF_OK ? made : NULL;
    return status;
}

/* ---- Sizes ---- */

int64_t nf_index_nodes(const nf_contents *index) {
    int64_t nodes = 0;
    for (int64_t s = 0; s < index->shard_count; s++)
        nodes += index->shards[s].nodes;
    return nodes;
}

bool nf_has_copies(const nf_contents *index) {
    int64_t named = 0;
    for (int64_t s = 0; s < index->shard_count; s++)
        named += index->shards[s].nodes - index->shards[s].tombstones;
    return nf_index_rows(index) > named;
}

void nf_index_describe(nf_index *index, nf_index_info *info) {
    if (!index) return;
    const nf_contents *own = &index->contents;
    pthread_rwlock_rdlock(&index->lock);
    nf_index_info known = {sizeof known,     nf_index_rows(own),  own->width,
                           own->degree,      own->shard_count,    own->metric,
                           own->type,        index->column_names, own->quantiser.book.bits,
                           own->ids.greatest};
    pthread_rwlock_unlock(&index->lock);
    nf_write_report(info, &known);
}
