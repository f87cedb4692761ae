/* Exact search over rows that need not fit the device. */
#ifndef NF_NEIGHBORS_EXACT_H
#define NF_NEIGHBORS_EXACT_H

#include "core/points.h"

/* The rows to be searched. They are packed once where they fit, and streamed in every search where not. */
typedef struct nf_corpus {
    nf_source source;
    nf_frame frame;
    nf_points points; /* `packed` is NULL where they are streamed */
} nf_corpus;

/* Fetches `source` if a corpus could then keep it on the device. */
NF_CHECKED nf_status nf_fetch_corpus(nf_call *call, nf_source *source);

NF_CHECKED nf_status nf_open_corpus(nf_call *call, const nf_source *source, const nf_frame *frame,
                                    nf_corpus *corpus);

/* Writes each query's k nearest rows to `lists`, on the call's device. NULL `queries` are the corpus itself.
 */
NF_CHECKED nf_status nf_search_exactly(nf_call *call, const nf_corpus *corpus, const nf_source *queries,
                                       int64_t k, double share, nf_neighbor *lists);

/* Checks a caller's pair of result matrices, whose columns say what k is. */
NF_CHECKED nf_status nf_check_lists(nf_call *call, const nf_matrix *distances, const nf_matrix *indices,
                                    int64_t rows);

/* How many rows of results to make at a time, at `bytes` each, within a quarter of the spare memory. */
int64_t nf_rows_at_a_time(const nf_call *call, int64_t bytes);

/* Hands `count` lists of k over as rows [first, first + count) of the caller's matrices. */
NF_CHECKED nf_status nf_deliver_lists(nf_call *call, const nf_neighbor *lists, int64_t k, int64_t first,
                                      int64_t count, const nf_matrix *distances, const nf_matrix *indices);

#endif
