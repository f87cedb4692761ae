/* Reading the ids and offsets of a sparse matrix as the caller holds it. */
#ifndef NF_SPARSE_GIVEN_H
#define NF_SPARSE_GIVEN_H

#include "ops/entry.h"

/* Every byte of a word that a step lowers atomically starts as this, which is above any entry's number. */
enum { NF_UNTOUCHED = 0x7f };

/* One column of int32 or int64, which may be empty. */
NF_CHECKED nf_status nf_open_ids(nf_call *call, const char *name, const nf_matrix *given, nf_source *source);

/* Copies id i to the host, for a message. */
NF_CHECKED nf_status nf_peek_id(const nf_source *source, int64_t i, long long *id);

/* Refuses offsets, which `device` can read, unless they ascend from 0 to `entries`. `*offsets` gets a copy in
 * its arena. */
NF_CHECKED nf_status nf_check_offsets(nf_device *device, const nf_source *given, int64_t entries,
                                      int64_t **offsets);

#endif
