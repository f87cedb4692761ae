/* A change to an index, which happens wholly or not at all.
 *
 * All that can fail comes first, on a draft: new rows and records go after the ends of arrays, where no
 * search looks, and edits are only noted. A small change then makes its edits in place, under the lock. One
 * that is followed by longer work makes them in copies, while searches go on in the version before. */
#ifndef NF_INDEX_CHANGE_H
#define NF_INDEX_CHANGE_H

#include "index/ids.h"

/* The edges of a shard's new nodes, and of the old ones that lead to them. */
typedef struct nf_patch {
    int32_t *new_edges, *new_links; /* the latter with several shards */
    int64_t count;
    int32_t *nodes, *edges; /* [count] and [count][degree] */
} nf_patch;

/* Its arrays are in the host's arena. */
typedef struct nf_change {
    nf_call *call;
    nf_contents *draft;
    nf_id_list added; /* ascending */
    nf_place *places; /* [added] */
    int32_t *removed; /* slots, which may repeat */
    int64_t removed_count;
    int64_t fresh[NF_MAX_SHARDS]; /* nodes */
    double *box;                  /* NULL if it stays */

    bool relinks; /* every graph is made afresh, and there are no patches */
    nf_patch patches[NF_MAX_SHARDS];
    int32_t *precomputed; /* as for nf_link_shard */
    int64_t precomputed_k;
} nf_change;

/* ---- add.c ---- */

/* `graph` may be NULL, and only an empty index takes one. */
NF_CHECKED nf_status nf_plan_addition(nf_change *self, const nf_source *data,
                                      const nf_insert_options *options, const nf_matrix *graph);

/* Appends rows after a shard's first `count`, and their inverse norms. */
NF_CHECKED nf_status nf_append_rows(nf_call *call, const nf_contents *index, nf_shard *shard, int64_t count,
                                    const nf_source *rows);

/* ---- insert.c ---- */

/* Fills a shard's patch, from the old nodes that were found for each of its new ones. */
NF_CHECKED nf_status nf_plan_edges(nf_change *self, int64_t shard, const nf_neighbor *found);

/* ---- hubs.c ---- */

/* Counts the places that a planned change's nodes take among the witnesses' nearest, and may set the draft's
 * `hubs`. */
NF_CHECKED nf_status nf_look_for_hubs(const nf_change *self);

/* Before a review. It leaves `hubs` set only if a sample of queries misses inserted nodes clearly more often
 * than NF_INSERTED_MISSES allows: chance sometimes misleads the witnesses, and a weak hub may have edges
 * enough. */
NF_CHECKED nf_status nf_review_hubs(nf_call *call, nf_contents *index);

/* ---- change.c ---- */

/* Makes the edits, to a draft that no search can see, and does the work that is then due. */
NF_CHECKED nf_status nf_finish_draft(nf_change *self);

/* ---- compact.c ---- */

/* Whether there are so many tombstones, or slots of removed ids, that they should go, were `more` removed. */
bool nf_compaction_is_due(const nf_contents *index, int64_t more);

/* Sets the box from the rows, and refuses values that no index can hold. */
NF_CHECKED nf_status nf_measure_box(nf_call *call, nf_contents *index);

/* Leaves nothing in the index that came from a removed row, and tunes it. Graphs are repaired where that will
 * do, unless it `relinks` all or the index has hubs. */
NF_CHECKED nf_status nf_rebuild(nf_call *call, nf_contents *index, bool relinks, const int32_t *precomputed,
                                int64_t precomputed_k);

/* ---- review.c ---- */

bool nf_review_is_due(const nf_contents *index);

/* Lets the ghosts lead to the new nodes too, and tunes the index again if they are many or unlike the old. */
NF_CHECKED nf_status nf_review(nf_call *call, nf_contents *index);

#endif
