/* The codes that a beam search ranks by: a few bits for each value of a row's rotated residual, as in RaBitQ
 * (Gao and Long). Every pointer is to the device's memory.
 *
 * A row is centred, scaled and rotated into x, whose values are then close to normal. It is stored as
 *   x' = weight * centre + scale * levels
 * where weight * centre is its projection on the centre that is most nearly parallel to it, and the levels
 * are odd integers. The scale makes the error x' - x perpendicular to the residual. A query q is rotated
 * likewise, and rounded to bytes. The score bias - q.x'    with bias = |x|^2 / 2 + x.(x' - x) is then (|q -
 * x|^2 - |q|^2) / 2 but for (q - x).(x' - x): an error with no mean, which shrinks as the query nears the
 * row. */
#ifndef NF_OPS_CODES_H
#define NF_OPS_CODES_H

#include "ops/jobs.h"

enum {
    NF_MAX_CODE_WIDTH = 32768, /* so that a product of bytes fits 31 bits */
    NF_ROTATION_BLOCK = 64,
    NF_MAX_CENTRES = 256,
    NF_NEAREST_CENTRES = 4,
    NF_CENTRE_ZERO = 64
};

/* Values are clamped to this once they are scaled, so that no score overflows. */
#define NF_GREATEST_SCALED 0x1p30

/* A product that is rounded by itself. nvcc would otherwise fuse it into a sum. */
NF_SCALAR float nf_unfused(float a, float b) {
#ifdef __CUDA_ARCH__
    return __fmul_rn(a, b);
#else
    return a * b;
#endif
}

/* ---- Records ---- */

typedef struct nf_codebook {
    int64_t dims; /* the rows' width, rounded up to NF_ROTATION_BLOCK */
    int64_t bits; /* 1, 2, 4 or 8 */
    int64_t centre_count;
    const uint8_t *centres; /* [centre_count][dims] below 128, about NF_CENTRE_ZERO; of about equal length */
} nf_codebook;

/* A node's record is its codes, zeros up to 16 bytes short of a multiple of 32, and these. Field f of byte j,
 * counted from the lowest bits, is the code of value f * nf_code_bytes + j. So a mask turns a vector of bytes
 * into that of consecutive values. Code u stands for the level 2 u - (2^bits - 1). */
typedef struct nf_record_terms {
    float bias, scale, weight;
    uint16_t noise; /* the root mean square of x' - x, as bfloat16 */
    uint16_t centre;
} nf_record_terms;

NF_SCALAR bool nf_is_code_size(int64_t bits) {
    return bits == 1 || bits == 2 || bits == 4 || bits == 8;
}

NF_SCALAR int64_t nf_code_bytes(const nf_codebook *book) {
    return book->dims * book->bits / 8;
}

NF_SCALAR int64_t nf_record_bytes(const nf_codebook *book) {
    return (nf_code_bytes(book) + (int64_t)sizeof(nf_record_terms) + 31) & ~INT64_C(31);
}

NF_SCALAR const nf_record_terms *nf_terms_at(const nf_codebook *book, const uint8_t *records, int64_t node) {
    return (const nf_record_terms *)(records + (node + 1) * nf_record_bytes(book)) - 1;
}

/* Value j of a node's x'. */
NF_SCALAR float nf_decoded(const nf_codebook *book, const uint8_t *records, int64_t node, int32_t j) {
    const nf_record_terms *terms = nf_terms_at(book, records, node);
    int32_t bytes = (int32_t)nf_code_bytes(book), top = (1 << book->bits) - 1;
    int32_t code = records[node * nf_record_bytes(book) + j % bytes] >> j / bytes * book->bits & top;
    return nf_unfused(terms->weight,
                      (float)(book->centres[terms->centre * book->dims + j] - NF_CENTRE_ZERO)) +
           nf_unfused(terms->scale, (float)(2 * code - top));
}

/* ---- Queries and scores ---- */

/* A query is step * codes. */
typedef struct nf_query_fit {
    float step, squares;
    int32_t sum;    /* of the codes */
    int32_t finite; /* 0 if the row holds NaN or infinity, which gets codes too */
    uint8_t
        nearest[NF_NEAREST_CENTRES]; /* by nf_centre_key, descending; if there are fewer, the last repeats */
} nf_query_fit;

/* The greater, the more nearly parallel a centre is to the query. */
NF_SCALAR uint32_t nf_centre_key(float product, int centre) {
    return (nf_float_key(product) | (NF_MAX_CENTRES - 1)) - (uint32_t)centre;
}

NF_SCALAR uint8_t nf_centre_of_key(uint32_t key) {
    return (uint8_t)~key;
}

typedef struct nf_coded_queries {
    int64_t count;
    int8_t *codes;      /* [count][dims] within 127 of zero, aligned to 64 */
    nf_query_fit *fits; /* [count] */
    float *products;    /* [count][centre_count] of the codes with each centre */
} nf_coded_queries;

typedef enum nf_scoring {
    NF_BY_DISTANCE,
    NF_BY_PRODUCT,  /* -q.x' */
    NF_BY_INVERSION /* |q - x|^2 / |x|^2 - 1, which orders rows as their inversions' distances from q's do */
} nf_scoring;

/* `dot` is the sum of the query's codes times the record's. Every back end gets the same bits. */
NF_SCALAR float nf_score(nf_scoring scoring, int bits, nf_query_fit fit, const float *products,
                         nf_record_terms terms, uint32_t dot) {
    int32_t with_levels = (int32_t)(2 * dot - ((1u << bits) - 1) * (uint32_t)fit.sum);
    float product = nf_unfused(fit.step, nf_unfused(terms.weight, products[terms.centre]) +
                                             nf_unfused(terms.scale, (float)with_levels));
    if (scoring == NF_BY_INVERSION)
        return (nf_unfused(fit.squares, 0.5f) - product) / (terms.bias > 0x1p-40f ? terms.bias : 0x1p-40f);
    return (scoring == NF_BY_DISTANCE ? terms.bias : 0) - product;
}

/* The variance of a query's rounding, in each value. */
NF_SCALAR float nf_query_noise(nf_query_fit fit) {
    return nf_unfused(nf_unfused(fit.step, fit.step), 1.0f / 12);
}

/* The standard error of the distance, or the product, that a score stands for. */
NF_SCALAR float nf_standard_error(nf_scoring scoring, nf_query_fit fit, nf_record_terms terms) {
    float noise = nf_bits_float((uint32_t)terms.noise << 16), variance = nf_unfused(noise, noise);
    if (scoring != NF_BY_PRODUCT) return sqrtf(variance + nf_query_noise(fit));
    return sqrtf(nf_unfused(variance, fit.squares) +
                 nf_unfused(nf_query_noise(fit), fabsf(terms.bias + terms.bias)));
}

/* That of the score itself. */
NF_SCALAR float nf_score_deviation(nf_scoring scoring, int64_t dims, nf_query_fit fit, nf_record_terms terms,
                                   float score) {
    float error = nf_standard_error(scoring, fit, terms);
    if (scoring == NF_BY_PRODUCT) return error;
    float square = score + score + fit.squares, least = nf_unfused(nf_query_noise(fit), (float)dims);
    return nf_unfused(error, sqrtf(square > least ? square : least) + error);
}

/* ---- Encoding ---- */

/* Codes rows as queries, and also as records where `records` is not NULL.
 *
 * The rotation has three rounds. Each flips the signs of nf_flips, and then applies the Walsh-Hadamard
 * transform, from the nearest pairs up, to groups of 64 values: those dims / 64 apart in the second round,
 * and consecutive ones in the others. Without the third, rows that vary in only one group would get copies of
 * the same 64 values, whose errors add up. It only adds and subtracts floats, so every back end gets the same
 * bits from it. */
typedef struct nf_encode_job {
    nf_rows rows;
    double
        *inverse_norms; /* [rows] NULL, or they are filled as by `pack`, and the rows are normalised first */
    const double *origin; /* [width] */
    double scale;
    uint64_t seed;
    nf_codebook book;
    nf_coded_queries queries;
    uint8_t *records;  /* [rows][nf_record_bytes] */
    bool for_products; /* a record's bias is just |x|^2 / 2 */
} nf_encode_job;

/* Bit j is set if value 64 * block + j changes its sign before that round. */
NF_SCALAR uint64_t nf_flips(uint64_t seed, int round, int64_t block) {
    return nf_random(seed, (uint64_t)(3 * block + round));
}

/* A value as it enters the rotation, which lengthens a row 512 times. NaN is clamped too. */
NF_SCALAR float nf_scaled(double value, double origin, double scale) {
    uint32_t bits = nf_float_bits((float)((value - origin) * scale / 512)), magnitude = bits & 0x7fffffffu;
    uint32_t most = nf_float_bits((float)(NF_GREATEST_SCALED / 512));
    return nf_bits_float(magnitude <= most ? bits : magnitude > 0x7f800000u ? most : bits - magnitude + most);
}

/* What a query's values are multiplied by, given the greatest magnitude among them. */
NF_SCALAR float nf_query_gain(float peak) {
    return peak > 0x1p-50f ? 127 / peak : 0;
}

NF_SCALAR nf_query_fit nf_fit_query(float peak, int32_t sum, int32_t squares, bool finite) {
    float step = peak / 127;
    nf_query_fit fit = {step, nf_unfused(nf_unfused(step, step), (float)squares), sum, finite, {0}};
    return fit;
}

/* Codes to a unit of the residual, for the uniform steps that lose least of a normal value (Max, 1960). */
NF_SCALAR float nf_code_gain(const nf_codebook *book, float residual_squares) {
    float step = book->bits == 8 ? 0.0308f : book->bits == 4 ? 0.335f : 0.996f;
    return residual_squares > 0x1p-100f ? 1 / (step * sqrtf(residual_squares / (float)book->dims)) : 0;
}

NF_SCALAR int32_t nf_code_of(float residual, float gain, int bits) {
    float code = residual * gain + (float)(1 << (bits - 1)), top = (float)((1 << bits) - 1);
    code = code < top ? code : top;
    return (int32_t)(code > 0 ? code : 0);
}

/* Sums of products among a row x, its centre c, its residual r and its levels v. */
typedef struct nf_code_sums {
    float xx, rr, rv, vv, cv;
} nf_code_sums;

/* Under cosine a zero row is as far from a query as a perpendicular one, whose length it takes. */
NF_SCALAR nf_record_terms nf_make_terms(const nf_encode_job *job, int64_t row, nf_code_sums sums,
                                        float weight, int centre) {
    float scale = sums.rv > 0 ? sums.rr / sums.rv : 0, error = scale * scale * sums.vv - sums.rr;
    float bias = sums.xx / 2 + (job->for_products ? 0 : weight * scale * sums.cv);
    if (job->inverse_norms && job->inverse_norms[row] == 0) bias += (float)(job->scale * job->scale / 2);
    nf_record_terms terms = {bias, scale, weight,
                             nf_float_to_bfloat(error > 0 ? sqrtf(error / (float)job->book.dims) : 0),
                             (uint16_t)centre};
    return terms;
}

#endif
