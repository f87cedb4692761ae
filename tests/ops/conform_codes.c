/* encode. Queries are held to plain loops bit for bit, and records and scores to float64. */
#include "ops/sample_codes.h"

/* ---- Queries ---- */

/* Of the 64 values that lie `step` apart. */
static void walsh_hadamard(float *x, int64_t step) {
    for (int64_t apart = 1; apart < NF_ROTATION_BLOCK; apart *= 2)
        for (int64_t m = 0; m < NF_ROTATION_BLOCK; m++) {
            if (m & apart) continue;
            float low = x[m * step], high = x[(m + apart) * step];
            x[m * step] = low + high;
            x[(m + apart) * step] = low - high;
        }
}

static void rotate(const nf_encode_job *job, const double *row, int64_t width, double factor, float *x) {
    int64_t dims = job->book.dims, groups = dims / NF_ROTATION_BLOCK;
    for (int64_t j = 0; j < dims; j++)
        x[j] = j < width ? nf_scaled(row[j] * factor, job->origin[j], job->scale) : 0;
    for (int round = 0; round < 3; round++) {
        for (int64_t j = 0; j < dims; j++)
            if (nf_flips(job->seed, round, j / NF_ROTATION_BLOCK) >> j % NF_ROTATION_BLOCK & 1) x[j] = -x[j];
        for (int64_t group = 0; group < groups; group++)
            walsh_hadamard(x + (round == 1 ? group : group * NF_ROTATION_BLOCK), round == 1 ? groups : 1);
    }
}

static void judge_query(const nf_encode_job *job, int64_t i, const float *x, bool finite) {
    const nf_codebook *book = &job->book;
    const int8_t *codes = job->queries.codes + i * book->dims;
    float peak = 0;
    int32_t sum = 0, squares = 0;
    for (int64_t j = 0; j < book->dims; j++)
        peak = fmaxf(peak, fabsf(x[j]));
    for (int64_t j = 0; j < book->dims; j++) {
        int32_t code = (int32_t)rintf(x[j] * nf_query_gain(peak));
        EXPECT(codes[j] == code, "row %lld has code %d at %lld, wanted %d", (long long)i, codes[j],
               (long long)j, code);
        sum += code;
        squares += code * code;
    }
    nf_query_fit got = job->queries.fits[i], fit = nf_fit_query(peak, sum, squares, finite);
    EXPECT(got.step == fit.step && got.squares == fit.squares && got.sum == sum && got.finite == finite,
           "row %lld has the fit (%a, %a, %d, %d), wanted (%a, %a, %d, %d)", (long long)i, got.step,
           got.squares, got.sum, got.finite, fit.step, fit.squares, sum, finite);
    for (int64_t c = 0; c < book->centre_count; c++) {
        float found = job->queries.products[i * book->centre_count + c];
        int32_t product = 0;
        for (int64_t j = 0; j < book->dims; j++)
            product += codes[j] * (book->centres[c * book->dims + j] - NF_CENTRE_ZERO);
        EXPECT(found == (float)product, "row %lld times centre %lld is %g, wanted %d", (long long)i,
               (long long)c, found, product);
    }
    const float *products = job->queries.products + i * book->centre_count;
    for (int rank = 0; rank < NF_NEAREST_CENTRES; rank++) {
        int own = got.nearest[rank], before = 0;
        for (int c = 0; c < book->centre_count && own < book->centre_count; c++)
            before += nf_centre_key(products[c], c) > nf_centre_key(products[own], own);
        EXPECT(own < book->centre_count && before == nf_min(rank, book->centre_count - 1),
               "row %lld has centre %d at rank %d, but %d are nearer", (long long)i, own, rank, before);
    }
}

/* ---- Records ---- */

/* Products among a row x, its centre c, its residual r and its error e. */
typedef struct products {
    double xx, xc, cc, rr, xe, re, ee;
} products;

static double centre_value(const nf_codebook *book, const nf_record_terms *terms, int64_t j) {
    return book->centres[terms->centre * book->dims + j] - NF_CENTRE_ZERO;
}

static products measure_record(const nf_encode_job *job, int64_t i, const float *x) {
    const nf_codebook *book = &job->book;
    const nf_record_terms *terms = nf_terms_at(book, job->records, i);
    products p = {0};
    for (int32_t j = 0; j < book->dims; j++) {
        double c = centre_value(book, terms, j), r = x[j] - terms->weight * c;
        double coded = (double)terms->scale * (2 * code_at(book, job->records, i, j) + 1 - (1 << book->bits));
        double e = coded - r, own = x[j], decoded = nf_decoded(book, job->records, i, j);
        EXPECT(fabs(decoded - (own + e)) <= 1e-6 * (fabs(coded) + fabs(own - r)) + 1e-37,
               "value %d of record %lld decodes to %g, wanted %g", j, (long long)i, decoded, own + e);
        p = (products){p.xx + own * own, p.xc + own * c, p.cc + c * c, p.rr + r * r,
                       p.xe + own * e,   p.re + r * e,   p.ee + e * e};
    }
    return p;
}

static void judge_levels(const nf_encode_job *job, int64_t i, const float *x, double residual_squares) {
    const nf_codebook *book = &job->book;
    const nf_record_terms *terms = nf_terms_at(book, job->records, i);
    double gain = nf_code_gain(book, (float)residual_squares), top = (1 << book->bits) - 1;
    for (int64_t j = 0; j < book->dims; j++) {
        double place = (x[j] - terms->weight * centre_value(book, terms, j)) * gain + (top + 1) / 2;
        int32_t code = code_at(book, job->records, i, j);
        EXPECT((code == 0 || code <= place + 0.01) && (code == top || code + 1 >= place - 0.01),
               "record %lld has code %d at %lld, wanted %g", (long long)i, code, (long long)j, place);
    }
}

static void judge_record(const nf_encode_job *job, int64_t i, const float *x) {
    const nf_codebook *book = &job->book;
    const nf_record_terms *terms = nf_terms_at(book, job->records, i);
    int nearest = job->queries.fits[i].nearest[0];
    EXPECT(terms->centre == nearest, "record %lld has centre %d, wanted %d", (long long)i, terms->centre,
           nearest);
    if (terms->centre != nearest) return;
    for (const uint8_t *byte = job->records + i * nf_record_bytes(book) + nf_code_bytes(book);
         byte < (const uint8_t *)terms; byte++)
        EXPECT(*byte == 0, "record %lld is padded with %d", (long long)i, *byte);

    products p = measure_record(job, i, x);
    double cc = fmax(p.cc, 1), noise = nf_bits_float((uint32_t)terms->noise << 16), unseen = 0x1p-80;
    double bias = p.xx / 2 + (job->for_products ? 0 : p.xe);
    if (job->inverse_norms && job->inverse_norms[i] == 0) bias += job->scale * job->scale / 2;
    EXPECT(fabs(terms->weight - p.xc / cc) <= 1e-4 * sqrt(p.xx / cc) + unseen,
           "record %lld has weight %g, wanted %g", (long long)i, terms->weight, p.xc / cc);
    EXPECT(fabs(terms->bias - bias) <= 1e-4 * (p.xx + fabs(bias)) + unseen,
           "record %lld has bias %g, wanted %g", (long long)i, terms->bias, bias);
    EXPECT(fabs(p.re) <= 1e-4 * p.rr + unseen, "record %lld has %g of its residual in its error",
           (long long)i, p.re / p.rr);
    EXPECT(fabs(noise * noise * (double)book->dims - p.ee) <= 0.02 * p.ee + 3e-5 * p.rr + unseen,
           "record %lld has noise %g, wanted %g", (long long)i, noise, sqrt(p.ee / (double)book->dims));
    if (p.rr > unseen) judge_levels(job, i, x, p.rr);
}

/* ---- Encoding. In these cases the spec's limbs are the bits, and its buckets the centres. ---- */

static nf_status judge_encoding(trial *t, const sample *set, const nf_encode_job *job) {
    int64_t count = set->points.rows.count, width = set->points.rows.width;
    double *packed_norms = NULL;
    float *x;
    ON_HOST(t, x, job->book.dims);
    if (job->inverse_norms) TO_HOST(t, packed_norms, set->points.inverse_norms, count);
    for (int64_t i = 0; i < count; i++) {
        const double *row = set->values + i * width;
        bool finite = true;
        for (int64_t j = 0; j < width; j++)
            finite = finite && isfinite(row[j]);
        if (packed_norms && finite)
            EXPECT(job->inverse_norms[i] == packed_norms[i], "row %lld has inverse norm %a, but %a from pack",
                   (long long)i, job->inverse_norms[i], packed_norms[i]);
        rotate(job, row, width, packed_norms ? job->inverse_norms[i] : 1, x);
        judge_query(job, i, x, finite);
        if (job->records && finite) judge_record(job, i, x);
    }
    return NF_OK;
}

static nf_status check_rows(trial *t, const spec *s, bool spoiled) {
    samples data;
    encoding encoder, made;
    NF_TRY(make_samples(t, s, false, &data));
    NF_TRY(draw_encoder(t, &data, s->limbs ? s->limbs : 1 << draw_below(t, 4), s->buckets, &encoder));
    if (spoiled) NF_TRY(spoil(t, data.rows));
    for (int as_records = 0; as_records < 2; as_records++) {
        NF_TRY(encode(t, &encoder, data.rows, as_records, s->spare, &made));
        NF_TRY(judge_encoding(t, data.rows, &made.host));
    }
    return NF_OK;
}

static nf_status check_encode(trial *t, const void *argument) {
    return check_rows(t, argument, false);
}

static nf_status check_spoiled(trial *t, const void *argument) {
    return check_rows(t, argument, true);
}

/* ---- Scores of normal rows, against their true distances and products ---- */

/* The error of a normal value's codes, as a share of its deviation: sqrt(D / (1 - D)) at Max's distortion. */
static double expected_noise(int64_t bits) {
    return bits == 1 ? 0.756 : bits == 2 ? 0.367 : bits == 4 ? 0.108 : 0.0094;
}

static void judge_noise(const nf_scorer *host) {
    double noise = 0, squares = 0;
    for (int64_t node = 0; node < host->nodes; node++) {
        const nf_record_terms *terms = nf_terms_at(&host->book, host->records, node);
        noise += pow(nf_bits_float((uint32_t)terms->noise << 16), 2) * (double)host->book.dims;
        squares += 2 * terms->bias;
    }
    double share = sqrt(noise / squares), wanted = expected_noise(host->book.bits);
    EXPECT(share > 0.8 * wanted && share < 1.15 * wanted, "the codes lose %g of the rows, wanted %g", share,
           wanted);
}

/* How far a score is off, in its stated deviations. */
static double deviations_off(const samples *data, const nf_scorer *host, double scale, int64_t query,
                             int32_t node) {
    nf_query_fit fit = host->queries.fits[query];
    nf_record_terms terms = *nf_terms_at(&host->book, host->records, node);
    float score = nf_neighbor_distance(scored(host, query, node));
    double truth = true_distance(data, query, node).high;
    nf_scoring scoring = host->scoring == NF_BY_DISTANCE ? NF_BY_DISTANCE : NF_BY_PRODUCT;
    if (host->scoring == NF_BY_INVERSION) score = score * terms.bias - fit.squares / 2;
    if (data->spec.metric == NF_EUCLIDEAN) truth *= truth / 2;
    truth = truth * scale * scale - (scoring == NF_BY_DISTANCE ? fit.squares / 2 : 0);
    return (score - truth) / nf_score_deviation(scoring, host->book.dims, fit, terms, (float)truth);
}

/* Node i meets query i % rows. A distance's deviation is stated for near pairs, so those are made near. It
 * errs high by the square of the error, which is a quarter more at one bit. */
static nf_status check_scores(trial *t, const void *argument) {
    const spec *s = argument;
    samples data;
    encoding encoder;
    nf_scorer scorer, host;
    NF_TRY(make_samples(t, s, false, &data));
    for (int64_t i = 0; s->metric != NF_DOT && i < s->others * s->width; i++)
        data.others->values[i] = data.rows->values[i % (s->rows * s->width)] + 0.3 * data.others->values[i];
    NF_TRY(update_others(t, &data));
    NF_TRY(draw_encoder(t, &data, s->limbs, s->buckets, &encoder));
    NF_TRY(make_scorer(t, &data, &encoder, NF_BY_DISTANCE, &scorer, &host));
    judge_noise(&host);
    for (int inverted = 0; inverted <= (s->metric == NF_DOT); inverted++) {
        if (s->metric == NF_DOT) host.scoring = inverted ? NF_BY_INVERSION : NF_BY_PRODUCT;
        double sum = 0, squares = 0, pairs = (double)s->others;
        for (int32_t node = 0; node < s->others; node++) {
            double off = deviations_off(&data, &host, encoder.host.scale, node % s->rows, node);
            sum += off;
            squares += off * off;
        }
        double mean = sum / pairs, spread = sqrt(squares / pairs);
        EXPECT(fabs(mean) < 0.2 && spread > 0.7 && spread < 1.15,
               "scores are off by %g of their deviations on average, with a spread of %g", mean, spread);
    }
    return NF_OK;
}

void conform_codes(void) {
    /* A GPU rotates up to 768 values in its default shared memory, and up to 1,024 in more. */
    static const int64_t widths[] = {1, 64, 130, 256, 448, 768, 1024, 1025};
    static const int64_t centres[] = {1, 2, 7, 16, 17, 100, 255, NF_MAX_CENTRES};
    static const spec others[] = {
        {.rows = 20001, .width = 9, .buckets = 3, .layout = PICKED, .metric = NF_COSINE},
        {.rows = 300, .width = 1500, .buckets = 9, .spare = ENOUGH_SPARE},
        {.rows = 2, .width = NF_MAX_CODE_WIDTH, .buckets = 2, .limbs = 8},
    };
    sweep_data("encode", check_encode, (spec){.rows = 35, .width = 45, .buckets = 11}, 3);
    for (int64_t i = 0; i < COUNT(others); i++)
        run_spec("encode", check_encode, others[i]);
    for (int64_t bits = 1, turn = 0; bits <= 8; bits *= 2, turn++) {
        for (int64_t i = 0; i < COUNT(widths); i++)
            run_spec("encode", check_encode,
                     (spec){.rows = 1 + 16 * (i % 3),
                            .width = widths[i],
                            .limbs = bits,
                            .buckets = centres[(i + 2 * turn) % COUNT(centres)]});
        for (nf_metric metric = NF_EUCLIDEAN; metric <= NF_DOT; metric++) {
            spec s = {.metric = metric, .rows = 64, .width = 100 + 90 * metric, .limbs = bits, .buckets = 8};
            run_spec("encode-nan", check_spoiled, s);
            s.others = 1024;
            s.uncentred = true;
            run_spec("encode-scores", check_scores, s);
        }
    }
}
