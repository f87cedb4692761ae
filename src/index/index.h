/* The search index: shards of nodes, each with its graph, and what is known of how to search them. */
#ifndef NF_INDEX_INDEX_H
#define NF_INDEX_INDEX_H

#include "index/arrays.h"
#include "index/steps/ids.h"
#include "index/tuning.h"
#include "ops/beam_search.h"

enum { NF_MAX_SHARDS = 64, NF_MAX_SEARCH_K = 1024, NF_GHOST_ENTRIES = 32, NF_GHOST_DEGREE = 32 };

/* Identical rows are one node, as far as adding finds them. A node whose rows were all removed is a
 * tombstone, through which searches still pass. */
typedef struct nf_shard {
    int64_t nodes, tombstones;
    nf_array *rows;          /* [nodes] of the type given */
    nf_array *inverse_norms; /* [nodes] under cosine */
    nf_array *records;       /* [nodes] as in ops/codes.h */
    nf_array *edges;         /* [nodes][degree]; every node can be reached from the ghosts */
    nf_array *links; /* [nodes] a near node in the next shard of the ring, or -1; NULL with one shard */
    nf_array *signs; /* as in nf_guidance; NULL unless guidance was forced */
    nf_array *ids;   /* [nodes] nf_node_ids */
    nf_array *live;  /* a bit for each node that is neither a tombstone nor held out, in words of 32 */

    /* A small sample of the nodes, searched first to find where to enter the graph. Every ghost can be
     * reached from the first NF_GHOST_ENTRIES. */
    int64_t ghosts, islands; /* the first `islands` ghosts each stand for one */
    nf_array *ghost_nodes, *ghost_records, *ghost_edges;
    /* [centres][NF_PORTALS] ghosts of each cell, which spare that search. NULL where an island would have
     * none. */
    nf_array *portals;

    int64_t ordered;  /* so many first nodes ascend by their least ids; -1 once that is not known */
    int64_t reviewed; /* the nodes from here on were added since the last review */
    int64_t tuned;    /* and since the last tuning */
    int64_t held_out; /* by the tuner, while it measures */
} nf_shard;

/* Each id has a slot, which it keeps until the index is compacted. The arrays are on the host. */
typedef struct nf_id_table {
    nf_array *slots;       /* [count] nf_id_slot */
    int64_t count, sorted; /* the first `sorted` ascend */
    nf_array *hashed;      /* [hashed_size] the other slots, or -1 */
    int64_t hashed_size;
    nf_array *removals; /* [removed] slots, in the order in which their ids went */
    int64_t removed;
    int64_t greatest; /* id ever added, or -1 */
    int64_t epoch;    /* how often slots and nodes were numbered afresh */
} nf_id_table;

typedef struct nf_quantiser {
    nf_codebook book; /* without its centres */
    nf_array *centres, *origin;
    double scale;
} nf_quantiser;

/* One version of an index. A change drafts the next from a copy of this struct. */
typedef struct nf_contents {
    nf_storage *store;
    nf_metric metric;
    nf_type type;
    int64_t width, degree, shard_count;
    int64_t bits; /* asked for; 0 lets the tuner choose */
    uint64_t seed;
    nf_array *box;          /* an nf_bounding_box of every node, on the host, for the scaling of scans */
    nf_array *tune_queries; /* the user's, on the host, for tuning again; may be NULL */
    nf_rows tune_rows;      /* those */
    nf_quantiser quantiser;
    nf_id_table ids;
    int64_t linked;              /* the nodes that it had when its graphs were last made afresh */
    int64_t unreviewed, untuned; /* nodes added and ids removed since the last review, and tuning */
    int64_t hubs;                /* the places in a beam that new hubs may fill, or 0; see hubs.c */
    nf_shard shards[NF_MAX_SHARDS];
    nf_tuning tuning;
} nf_contents;

/* A change or a save holds `changing` throughout. Searches hold `lock` for reading, and a change takes it for
 * writing only to put its result in place. */
struct nf_index {
    pthread_mutex_t changing;
    pthread_rwlock_t lock;
    nf_storage store;
    int64_t serial;            /* no other index or filter has it */
    nf_file *file;             /* that it was loaded from; may be NULL */
    const char **column_names; /* [width] followed by their text; NULL where there are none */
    uint8_t *lost_texts;       /* see texts.c; NULL unless the file holds text */
    nf_contents contents;
};

/* ---- index.c ---- */

int64_t nf_next_serial(void);

/* An index with no settings yet, which the caller frees even after a failure. */
NF_CHECKED nf_status nf_new_index(nf_call *call, nf_index **index);

/* Copies a name for each column. NULL `names` are none. */
NF_CHECKED nf_status nf_keep_names(nf_call *call, nf_index *index, const char *const *names);

/* Frees the arrays that the index's contents do not use. The caller holds `changing`. */
void nf_free_unused(nf_index *index);

/* Gives the caller an index that was made with `status`, or frees it and gives NULL. */
NF_CHECKED nf_status nf_hand_over(nf_index *made, nf_status status, nf_index **index);

int64_t nf_index_nodes(const nf_contents *index);

static inline int64_t nf_index_rows(const nf_contents *index) {
    return index->ids.count - index->ids.removed;
}

/* Whether some node has several ids. */
bool nf_has_copies(const nf_contents *index);

static inline nf_bounding_box nf_box_of(const nf_contents *index) {
    return nf_box_over((double *)nf_host_items(index->box), index->width);
}

static inline nf_scoring nf_scoring_of(const nf_contents *index) {
    return nf_is_product(index->metric) ? NF_BY_PRODUCT : NF_BY_DISTANCE;
}

/* ---- placement.c ---- */

/* Counts against the limit what the call's GPU holds of the shards that the rank serves, and puts their rows
 * there too if that leaves room to work. */
NF_CHECKED nf_status nf_place_index(nf_call *call, const nf_contents *index);

/* Moves to the host what an earlier call left on the GPU and this one has no room for. A change that
 * `rewrites` arrays needs room for two versions. The caller holds `changing`, and not the lock. */
NF_CHECKED nf_status nf_make_way(nf_call *call, nf_index *index, bool rewrites);

/* Whether nf_make_way would move anything for a search. The caller holds either lock. */
bool nf_exceeds_limit(const nf_call *call, const nf_contents *index);

/* `count` of a shard's rows from `first` on, where they lie: on the call's device if they are there. */
NF_CHECKED nf_status nf_rows_of(nf_call *call, const nf_contents *index, const nf_shard *shard, int64_t first,
                                int64_t count, nf_source *rows);

/* The call's device if an array is there and `bytes` more leave room to work, and otherwise the host. */
nf_device *nf_home_beside(nf_call *call, nf_array *array, int64_t bytes);

/* ---- quantiser.c ---- */

/* Chooses the origin, scale and centres for the rows that the shards have. */
NF_CHECKED nf_status nf_fit_quantiser(nf_call *call, nf_contents *index);

/* A job that codes rows of the index, or its queries, less its rows and results. */
NF_CHECKED nf_status nf_encoder_on(nf_device *device, const nf_contents *index, bool for_queries,
                                   nf_encode_job *job);

/* Appends the records of a shard's nodes from `first` up to `end`. */
NF_CHECKED nf_status nf_encode_nodes(nf_call *call, const nf_contents *index, nf_shard *shard, int64_t first,
                                     int64_t end);

/* Gives every node and ghost a new record, of so many bits a value. */
NF_CHECKED nf_status nf_encode_index(nf_call *call, nf_contents *index, int64_t bits);

/* Gives a shard's ghosts the records of their nodes, and then does nf_choose_portals. */
NF_CHECKED nf_status nf_copy_ghost_records(nf_call *call, const nf_contents *index, nf_shard *shard);
NF_CHECKED nf_status nf_choose_portals(nf_call *call, const nf_contents *index, nf_shard *shard);

/* ---- link.c ---- */

/* Gives a shard new edges and ghosts. `precomputed` ([nodes][precomputed_k], on the host, nearest first, -1
 * for none, self allowed) are neighbours found earlier, or NULL. */
NF_CHECKED nf_status nf_link_shard(nf_call *call, const nf_contents *index, nf_shard *shard,
                                   const int32_t *precomputed, int64_t precomputed_k);

/* Gives a shard new ghosts, and changes a few of its edges, which no other version may share, so that they
 * lead to every node. */
NF_CHECKED nf_status nf_renew_ghosts(nf_call *call, const nf_contents *index, nf_shard *shard);

/* These give every shard new links, and new signs if guidance is forced. */
NF_CHECKED nf_status nf_link_ring(nf_call *call, nf_contents *index);
NF_CHECKED nf_status nf_sign_edges(nf_call *call, nf_contents *index);

/* ---- tune.c ---- */

/* Makes new codes and ring links for the graphs as they are, and measures how to search them. */
NF_CHECKED nf_status nf_tune(nf_call *call, nf_contents *index);

#endif
