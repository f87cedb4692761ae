/* Filters: the ids that a search may return, as bits for an index's slots and nodes. */
#ifndef NF_INDEX_FILTER_H
#define NF_INDEX_FILTER_H

#include "index/ids.h"

struct nf_filter {
    int64_t serial, index_serial;
    nf_storage store;
    nf_array *allow, *deny; /* ids, ascending unless the filter serves one search; each may be NULL */
    int64_t allow_count, deny_count;

    /* The bits are for the index as it was at this epoch, with so many slots and removals. The first search
     * after a change brings them up to date, under the mutex. */
    pthread_mutex_t mutex;
    int64_t epoch, slot_count, removed;
    nf_array *slots, *nodes[NF_MAX_SHARDS];
    int64_t node_counts[NF_MAX_SHARDS], allowed_counts[NF_MAX_SHARDS];
};

/* The caller frees `*filter`, even after a failure. One that is not `lasting` must not meet a change. */
NF_CHECKED nf_status nf_new_filter(nf_call *call, const nf_index *index, const nf_matrix *allow,
                                   const nf_matrix *deny, bool lasting, nf_filter **filter);

/* The caller holds the index's lock. */
NF_CHECKED nf_status nf_update_filter(nf_call *call, const nf_index *index, nf_filter *filter);

#endif
