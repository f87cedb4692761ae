/* The loops over codes, written once. Each codes.c first defines
 *   sums                 a vector of 32-bit integers, of which `totals` adds up four
 *   add_line, add_half   add the products of 64 or 32 bytes' fields with a query's planes, which lie `pitch`
 *                        apart. With 7 `bits`, a byte is one field, below 128
 * then includes this file, and fills its table with CODE_KERNELS. */
#include "cpu/isa/lanes.h"

enum { TOGETHER = 4, CENTRE_BITS = 7 };

NF_INLINE void multiply(int bits, const uint8_t *const rows[TOGETHER], const int8_t *planes, int64_t pitch,
                        int64_t bytes, uint32_t *dots) {
    sums sum[TOGETHER];
    int64_t j = 0;
    for (int r = 0; r < TOGETHER; r++)
        sum[r] = (sums){0};
    for (; j + 32 < bytes; j += NF_CACHE_LINE)
        for (int r = 0; r < TOGETHER; r++)
            sum[r] = add_line(bits, rows[r] + j, planes + j, pitch, sum[r]);
    for (int r = 0; j < bytes && r < TOGETHER; r++)
        sum[r] = add_half(bits, rows[r] + j, planes + j, pitch, sum[r]);
    totals(sum, dots);
}

/* ---- Scoring ---- */

NF_INLINE void score_at(int bits, const nf_scorer *scorer, int64_t query, const int8_t *planes,
                        const int32_t *nodes, int64_t count, float *restrict scores) {
    const nf_codebook book = {scorer->book.dims, bits, 0, NULL};
    const uint8_t *records = scorer->records;
    uint32_t dots[NF_MAX_DEGREE];
    for (int64_t i = 0; i < count; i += TOGETHER) {
        const uint8_t *rows[TOGETHER];
        for (int r = 0; r < TOGETHER; r++)
            rows[r] = records + nodes[nf_min(i + r, count - 1)] * nf_record_bytes(&book);
        multiply(bits, rows, planes, nf_plane_bytes(&book), nf_code_bytes(&book), dots + i);
    }
    nf_query_fit fit = scorer->queries.fits[query];
    const float *products = scorer->queries.products + query * scorer->book.centre_count;
    for (int64_t i = 0; i < count; i++)
        scores[i] =
            nf_score(scorer->scoring, bits, fit, products, *nf_terms_at(&book, records, nodes[i]), dots[i]);
}

static void score(const nf_scorer *scorer, int64_t query, const int8_t *planes, const int32_t *nodes,
                  int64_t count, float *scores) {
    switch (scorer->book.bits) {
    case 1: score_at(1, scorer, query, planes, nodes, count, scores); break;
    case 2: score_at(2, scorer, query, planes, nodes, count, scores); break;
    case 4: score_at(4, scorer, query, planes, nodes, count, scores); break;
    default: score_at(8, scorer, query, planes, nodes, count, scores);
    }
}

/* ---- Rotating ---- */

static void flip_signs(float *x, int64_t dims, uint64_t seed, int round) {
    for (int64_t block = 0; block < dims / NF_ROTATION_BLOCK; block++) {
        uint64_t flips = nf_flips(seed, round, block);
        for (int half = 0; half < 2; half++, x += 32, flips >>= 32)
#pragma GCC unroll 1 /* left as a loop, it is vectorised */
            for (int j = 0; j < 32; j++)
                x[j] = nf_bits_float(nf_float_bits(x[j]) ^ (uint32_t)flips >> j << 31);
    }
}

/* Two stages of the transform: between values `apart`, and twice that. */
NF_INLINE void butterflies(float *x, int64_t dims, int64_t apart) {
    for (int64_t first = 0; first < dims; first += 4 * apart) {
        float *a = x + first, *b = a + apart, *c = b + apart, *d = c + apart;
#ifndef __clang__
#pragma GCC ivdep
#endif
        for (int64_t j = 0; j < apart; j++) {
            float sum = a[j] + b[j], gap = a[j] - b[j], next_sum = c[j] + d[j], next_gap = c[j] - d[j];
            a[j] = sum + next_sum;
            b[j] = gap + next_gap;
            c[j] = sum - next_sum;
            d[j] = gap - next_gap;
        }
    }
}

static void mix_blocks(float *x, int64_t dims, uint64_t seed, int round) {
    flip_signs(x, dims, seed, round);
    butterflies(x, dims, 1);
    butterflies(x, dims, 4);
    butterflies(x, dims, 16);
}

static void rotate(float *x, int64_t dims, uint64_t seed) {
    mix_blocks(x, dims, seed, 0);
    flip_signs(x, dims, seed, 1);
    for (int64_t apart = dims / NF_ROTATION_BLOCK; apart < dims; apart *= 4)
        butterflies(x, dims, apart);
    mix_blocks(x, dims, seed, 2);
}

/* ---- Encoding ---- */

static nf_query_fit round_query(const float *restrict x, int64_t dims, bool finite, int8_t *restrict codes) {
    uint32_t peak = 0;
    int32_t sum = 0, squares = 0;
    for (int64_t j = 0; j < dims; j++) {
        uint32_t magnitude = nf_float_bits(fabsf(x[j]));
        peak = magnitude > peak ? magnitude : peak;
    }
    float gain = nf_query_gain(nf_bits_float(peak));
    for (int64_t j = 0; j < dims; j++) {
        /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
        int32_t code = (int32_t)(nf_float_bits(x[j] * gain + 0x1.8p23f) - nf_float_bits(0x1.8p23f));
        codes[j] = (int8_t)code;
        sum += code;
        squares += code * code;
    }
    return nf_fit_query(nf_bits_float(peak), sum, squares, finite);
}

/* Centres times two consecutive rows of codes, whose eight sums hide the latency of a product. */
NF_INLINE void multiply_two(const uint8_t *const centres[TOGETHER], const int8_t *codes, int64_t dims,
                            uint32_t *dots, uint32_t *next_dots) {
    sums sum[2][TOGETHER];
    for (int r = 0; r < TOGETHER; r++)
        sum[0][r] = sum[1][r] = (sums){0};
    for (int64_t j = 0; j < dims; j += NF_CACHE_LINE)
        for (int r = 0; r < TOGETHER; r++)
            for (int i = 0; i < 2; i++)
                sum[i][r] = add_line(CENTRE_BITS, centres[r] + j, codes + i * dims + j, 0, sum[i][r]);
    totals(sum[0], dots);
    totals(sum[1], next_dots);
}

/* A few centres stay in the first-level cache while all the rows pass them. */
static void multiply_centres(const nf_encode_job *job, int64_t first, int64_t count) {
    const nf_codebook *book = &job->book;
    int64_t centres = book->centre_count, dims = book->dims;
    uint32_t dots[NF_ENCODED_TOGETHER][NF_MAX_CENTRES];
    for (int64_t c = 0; c < centres; c += TOGETHER) {
        const uint8_t *rows[TOGETHER];
        for (int r = 0; r < TOGETHER; r++)
            rows[r] = book->centres + nf_min(c + r, centres - 1) * dims;
        const int8_t *codes = job->queries.codes + first * dims;
        int64_t i = 0;
        for (; i + 2 <= count; i += 2)
            multiply_two(rows, codes + i * dims, dims, dots[i] + c, dots[i + 1] + c);
        if (i < count) multiply(CENTRE_BITS, rows, codes + i * dims, 0, dims, dots[i] + c);
    }
    for (int64_t i = 0; i < count; i++) {
        float *products = job->queries.products + (first + i) * centres;
        int32_t zero = NF_CENTRE_ZERO * job->queries.fits[first + i].sum;
        for (int64_t c = 0; c < centres; c++)
            products[c] = (float)((int32_t)dots[i][c] - zero);
    }
}

static void find_nearest_centres(const float *products, int count, uint8_t *nearest) {
    uint32_t keys[NF_MAX_CENTRES], last = UINT32_MAX;
    for (int c = 0; c < count; c++)
        keys[c] = nf_centre_key(products[c], c);
    for (int rank = 0; rank < NF_NEAREST_CENTRES; rank++) {
        uint32_t best = 0;
        for (int c = 0; c < count; c++)
            best = keys[c] > best ? keys[c] : best;
        last = best ? best : last;
        nearest[rank] = nf_centre_of_key(last);
        keys[nearest[rank]] = 0;
    }
}

static float dot_of(const float *a, const float *b, int64_t dims) {
    nf_lanes lanes[2] = {{0}};
    double total = 0;
    for (int64_t j = 0; j < dims; j += 2 * (int64_t)NF_LANES)
        for (int64_t i = 0; i < 2; i++)
            lanes[i] += nf_load_lanes(a + j + i * NF_LANES) * nf_load_lanes(b + j + i * NF_LANES);
    for (int lane = 0; lane < NF_LANES; lane++)
        total += lanes[0][lane] + lanes[1][lane];
    return (float)total;
}

/* `x` is left holding the residual. `room` is for the centre and the levels. */
static void write_record(const nf_encode_job *job, int64_t i, float *restrict x, float *restrict room) {
    const nf_codebook *book = &job->book;
    int64_t dims = book->dims, bytes = nf_code_bytes(book);
    int nearest = job->queries.fits[i].nearest[0], bits = (int)book->bits;
    float *centre = room, *levels = centre + dims;
    const uint8_t *stored = book->centres + nearest * dims;
    for (int64_t j = 0; j < dims; j++)
        centre[j] = (float)(stored[j] - NF_CENTRE_ZERO);
    nf_code_sums all = {.xx = dot_of(x, x, dims)};
    float weight = dot_of(x, centre, dims) / fmaxf(dot_of(centre, centre, dims), 1);
    for (int64_t j = 0; j < dims; j++)
        x[j] -= weight * centre[j];
    all.rr = dot_of(x, x, dims);

    uint8_t *restrict record = job->records + i * nf_record_bytes(book);
    float gain = nf_code_gain(book, all.rr);
    memset(record, 0, (size_t)nf_record_bytes(book));
    for (int field = 0; field < 8 / bits; field++) {
        for (int64_t j = 0; j < bytes; j++) {
            int32_t code = nf_code_of(x[field * bytes + j], gain, bits);
            record[j] |= (uint8_t)(code << field * bits);
            levels[field * bytes + j] = (float)(2 * code + 1 - (1 << bits));
        }
    }
    all.rv = dot_of(x, levels, dims);
    all.vv = dot_of(levels, levels, dims);
    all.cv = dot_of(centre, levels, dims);
    *(nf_record_terms *)nf_terms_at(book, record, 0) = nf_make_terms(job, i, all, weight, nearest);
}

static void code_row(const nf_encode_job *job, int64_t i, const double *restrict values, float *restrict x) {
    int64_t width = job->rows.width, dims = job->book.dims, infinities = 0;
    const double *origin = job->origin, scale = job->scale;
    for (int64_t j = 0; j < width; j++) {
        x[j] = nf_scaled(values[j], origin[j], scale);
        infinities += nf_double_key(fabs(values[j])) >= nf_double_key(INFINITY);
    }
    memset(x + width, 0, (size_t)(dims - width) * sizeof *x);
    rotate(x, dims, job->seed);
    job->queries.fits[i] = round_query(x, dims, !infinities, job->queries.codes + i * dims);
}

static void finish_rows(const nf_encode_job *job, int64_t first, int64_t count, float *rotated) {
    int64_t dims = job->book.dims, centres = job->book.centre_count;
    multiply_centres(job, first, count);
    for (int64_t i = first; i < first + count; i++) {
        find_nearest_centres(job->queries.products + i * centres, (int)centres, job->queries.fits[i].nearest);
        if (job->records) write_record(job, i, rotated + (i - first) * dims, rotated + count * dims);
    }
}

#define CODE_KERNELS                                                                                         \
    { code_row, finish_rows, score }
