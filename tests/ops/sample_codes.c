/* Encoding the conformance suite's samples, and scoring them plainly. */
#include "ops/sample_codes.h"

/* Brings the last row about 1 from the origin. */
static double scale_for(const samples *data) {
    int64_t width = data->spec.width;
    const double *row = data->others->compared + (data->others->points.rows.count - 1) * width;
    double squares = 0;
    for (int64_t j = 0; j < width; j++)
        squares += (row[j] - data->origin[j]) * (row[j] - data->origin[j]);
    return squares > 0 && data->spec.metric != NF_COSINE ? ldexp(1, -ilogb(sqrt(squares))) : 2;
}

nf_status draw_encoder(trial *t, const samples *data, int64_t bits, int64_t centres, encoding *encoder) {
    int64_t dims = nf_round_up(data->spec.width, NF_ROTATION_BLOCK);
    uint8_t *values;
    ON_HOST(t, values, centres * dims);
    for (int64_t i = 0; i < centres * dims; i++) {
        int64_t value = centres == 1 ? 0 : i % 997 == 1 ? 99 * (1 - i % 4) : llrint(14 * draw_normal(t));
        bool repeats = i / dims % 5 == 4; /* so that products tie */
        values[i] = repeats ? values[i - 3 * dims] : (uint8_t)nf_clamp(NF_CENTRE_ZERO + value, 0, 127);
    }
    encoder->job = encoder->host = (nf_encode_job){.origin = data->origin,
                                                   .scale = scale_for(data),
                                                   .seed = t->seed,
                                                   .book = {dims, bits, centres, values},
                                                   .for_products = data->spec.metric == NF_DOT};
    encoder->job.origin = data->rows->points.scaling.origin;
    TO_DEVICE(t, encoder->job.book.centres, values, centres * dims);
    return NF_OK;
}

nf_status encode(trial *t, const encoding *encoder, const sample *set, bool as_records, int64_t spare,
                 encoding *made) {
    *made = *encoder;
    nf_encode_job *job = &made->job, *host = &made->host;
    const nf_codebook *book = &job->book;
    int64_t count = job->queries.count = host->queries.count = set->points.rows.count;
    job->rows = set->points.rows;
    POISONED(t, job->queries.codes, count * book->dims);
    POISONED(t, job->queries.fits, count);
    POISONED(t, job->queries.products, count * book->centre_count);
    if (set->points.inverse_norms) POISONED(t, job->inverse_norms, count);
    if (as_records) POISONED(t, job->records, count * nf_record_bytes(book));
    OPERATE(t, spare, encode, job);
    TO_HOST(t, host->queries.codes, job->queries.codes, count * book->dims);
    TO_HOST(t, host->queries.fits, job->queries.fits, count);
    TO_HOST(t, host->queries.products, job->queries.products, count * book->centre_count);
    if (job->inverse_norms) TO_HOST(t, host->inverse_norms, job->inverse_norms, count);
    if (as_records) TO_HOST(t, host->records, job->records, count * nf_record_bytes(book));
    return NF_OK;
}

nf_status make_scorer(trial *t, const samples *data, const encoding *encoder, nf_scoring scoring,
                      nf_scorer *scorer, nf_scorer *host) {
    encoding queries, nodes;
    NF_TRY(encode(t, encoder, data->rows, false, 0, &queries));
    NF_TRY(encode(t, encoder, data->others, true, 0, &nodes));
    int64_t count = nodes.job.rows.count;
    *scorer = (nf_scorer){scoring, encoder->job.book, queries.job.queries, nodes.job.records, count};
    *host = (nf_scorer){scoring, encoder->host.book, queries.host.queries, nodes.host.records, count};
    return NF_OK;
}

nf_status spoil(trial *t, sample *set) {
    static const float bad[] = {INFINITY, NAN, -INFINITY, -NAN};
    const nf_rows *rows = &set->points.rows;
    for (int64_t i = 7; i < rows->count; i += 7) {
        int64_t j = draw_below(t, rows->width);
        set->values[i * rows->width + j] = bad[i % 4];
        NF_COPY(t->device, (float *)nf_row(rows, i) + j, &bad[i % 4], 1);
    }
    return NF_OK;
}

nf_neighbor scored(const nf_scorer *host, int64_t query, int32_t node) {
    const nf_codebook *book = &host->book;
    const int8_t *codes = host->queries.codes + query * book->dims;
    const uint8_t *record = host->records + node * nf_record_bytes(book);
    int bits = (int)book->bits, bytes = (int)nf_code_bytes(book), dot = 0;
    for (int shift = 0; shift < 8; shift += bits, codes += bytes)
        for (int j = 0; j < bytes; j++)
            dot += codes[j] * (record[j] >> shift & ((1 << bits) - 1));
    return nf_neighbor_at(nf_score(host->scoring, bits, host->queries.fits[query],
                                   host->queries.products + query * book->centre_count,
                                   *nf_terms_at(book, record, 0), (uint32_t)dot),
                          node);
}
