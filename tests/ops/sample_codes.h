/* The conformance suite's samples as queries and records, and their scores by a plain loop. */
#ifndef NF_TESTS_OPS_SAMPLE_CODES_H
#define NF_TESTS_OPS_SAMPLE_CODES_H

#include "ops/beam_search.h"
#include "ops/samples.h"

/* One job twice over: its arrays on the device, and copies of them on the host, where it has no rows. */
typedef struct encoding {
    nf_encode_job job, host;
} encoding;

/* Random centres, and a scale like an index's. A lone centre is zero. */
NF_CHECKED nf_status draw_encoder(trial *t, const samples *data, int64_t bits, int64_t centres,
                                  encoding *encoder);

NF_CHECKED nf_status encode(trial *t, const encoding *encoder, const sample *set, bool as_records,
                            int64_t spare, encoding *made);

/* The rows as queries and the others as nodes, for the device and for the host. */
NF_CHECKED nf_status make_scorer(trial *t, const samples *data, const encoding *encoder, nf_scoring scoring,
                                 nf_scorer *scorer, nf_scorer *host);

/* Puts NaN or an infinity in every seventh float32 row but the first. */
NF_CHECKED nf_status spoil(trial *t, sample *set);

static inline int32_t code_at(const nf_codebook *book, const uint8_t *records, int64_t node, int64_t j) {
    int64_t bytes = nf_code_bytes(book);
    return records[node * nf_record_bytes(book) + j % bytes] >> j / bytes * book->bits &
           ((1 << book->bits) - 1);
}

nf_neighbor scored(const nf_scorer *host, int64_t query, int32_t node);

#endif
