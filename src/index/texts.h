/* The text that an index's file may hold for its rows. The library does not use it, but saves it again. */
#ifndef NF_INDEX_TEXTS_H
#define NF_INDEX_TEXTS_H

#include "index/ids.h"

enum { NF_TEXT_FIELDS = 7 };

/* Checks the text in the file that the index is being loaded from. */
NF_CHECKED nf_status nf_open_texts(nf_call *call, nf_index *index, const char *path);

/* The rows in these slots are about to go. One that `is_replaced` keeps its string id. The caller holds
 * `changing`. */
void nf_forget_texts(nf_index *index, const int32_t *slots, int64_t count, bool is_replaced);

/* Appends the arrays of text for a file that has these ascending ids. They are in the host's arena. */
NF_CHECKED nf_status nf_list_texts(nf_call *call, const nf_index *index, const nf_id_list *ids,
                                   nf_named_matrix *arrays, int64_t *count);

#endif
