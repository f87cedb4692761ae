/* The table of the user's ids, which the host keeps. */
#ifndef NF_INDEX_IDS_H
#define NF_INDEX_IDS_H

#include "index/index.h"

/* Where an id hangs. */
typedef struct nf_place {
    int32_t shard, node;
} nf_place;

/* Ids in the host's arena. */
typedef struct nf_id_list {
    int64_t count;
    int64_t *ids;
} nf_id_list;

/* Copies a column of int64, which may be empty. */
NF_CHECKED nf_status nf_read_ids(nf_call *call, const char *name, const nf_matrix *given, nf_id_list *list);

/* Points `*sorted` at the ids in ascending order, and `*order` at where each stood; or at NULL, if they
 * ascend as they are. */
NF_CHECKED nf_status nf_sort_ids(nf_call *call, const nf_id_list *list, nf_id_list *sorted, int32_t **order);

static inline const nf_id_slot *nf_slots_of(const nf_contents *index) {
    return nf_host_items(index->ids.slots);
}

/* -1 if the id is not in the index. */
int32_t nf_find_slot(const nf_contents *index, int64_t id);

/* The same, but an absent id is refused as row `row` of the argument `ids`. */
NF_CHECKED nf_status nf_require_slot(nf_call *call, const nf_contents *index, int64_t id, int64_t row,
                                     int32_t *slot);

/* The ids in the index, ascending, and the place of each. */
NF_CHECKED nf_status nf_gather_live_ids(nf_call *call, const nf_contents *index, nf_id_list *list,
                                        nf_place **places);

/* ---- Editing. Once there is room, nothing fails. ---- */

/* Empties the table, and makes every node a tombstone. */
NF_CHECKED nf_status nf_clear_ids(nf_call *call, nf_contents *index);

/* Makes room to add these ascending ids, `fresh[s]` nodes to each shard, and to remove so many ids. `apart`
 * is as for nf_prepare_edits. */
NF_CHECKED nf_status nf_prepare_ids(nf_call *call, nf_contents *index, const nf_id_list *added,
                                    const int64_t *fresh, int64_t removed, bool apart);

/* Appends so many tombstones. */
void nf_add_nodes(nf_shard *shard, int64_t count);

void nf_attach_ids(nf_contents *index, const nf_id_list *added, const nf_place *places);

/* Does nothing if its id is gone already. */
void nf_detach_id(nf_contents *index, int32_t slot);

/* nf_clear_ids, and then these ascending ones. */
NF_CHECKED nf_status nf_set_ids(nf_call *call, nf_contents *index, const nf_id_list *list,
                                const nf_place *places);

#endif
