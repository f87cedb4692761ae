/* Rows of any input type, as C and CUDA both read them. */
#ifndef NF_DATA_ROWS_H
#define NF_DATA_ROWS_H

#include "data/metric.h"
#include "nearfield.h"
#include "runtime/scalar.h"

#define NF_MAX_ROWS INT64_C(2147483647) /* ids are 32-bit inside the library; every offset is 64-bit */
#define NF_MAX_WIDTH INT64_C(1048576)

/* With these, the bytes of any array with a list for each row fit 64 bits. */
#define NF_MAX_K INT64_C(16777216)
#define NF_MAX_OVERLAP INT64_C(65536)

/* Floating-point sums over rows run over fixed blocks of this many, which no chunk or shard cuts. */
enum { NF_BLOCK_ROWS = 256 };

/* A view in one device's memory. Through `picks`, a sample or subset needs no copy. */
typedef struct nf_rows {
    const void *data;
    nf_type type;
    int64_t count, width;
    int64_t pitch;        /* bytes from one stored row to the next */
    const int32_t *picks; /* row i is stored row picks[i]; NULL for all, in order */
} nf_rows;

NF_SCALAR int64_t nf_type_size(nf_type type) {
    switch (type) {
    case NF_UINT8:
    case NF_INT8: return 1;
    case NF_FLOAT16:
    case NF_BFLOAT16: return 2;
    case NF_INT32:
    case NF_FLOAT32: return 4;
    case NF_INT64:
    case NF_FLOAT64:
    case NF_CSR: break;
    }
    return 8;
}

NF_SCALAR nf_rows nf_dense_rows(const void *data, nf_type type, int64_t count, int64_t width) {
    nf_rows rows = {data, type, count, width, width * nf_type_size(type), NULL};
    return rows;
}

NF_SCALAR int64_t nf_row_bytes(const nf_rows *rows) {
    return rows->width * nf_type_size(rows->type);
}

NF_SCALAR const void *nf_row(const nf_rows *rows, int64_t i) {
    return (const char *)rows->data + (rows->picks ? rows->picks[i] : i) * rows->pitch;
}

NF_SCALAR nf_rows nf_slice(const nf_rows *rows, int64_t first, int64_t count) {
    nf_rows slice = *rows;
    slice.count = count;
    if (slice.picks)
        slice.picks += first;
    else
        slice.data = (const char *)slice.data + first * slice.pitch;
    return slice;
}

NF_SCALAR float nf_half_to_float(uint16_t half) {
    /* Moved into a float's fields, the exponent is 112 too small, subnormals included. */
    uint32_t sign = (uint32_t)(half & 0x8000u) << 16, rest = (uint32_t)(half & 0x7fffu) << 13;
    if (rest >= 0x0f800000u) return nf_bits_float(sign | rest | 0x7f800000u);
    return nf_bits_float(sign | rest) * 0x1p112f;
}

/* These two round to the nearest, and ties to even. */
NF_SCALAR uint16_t nf_float_to_half(float value) {
#ifdef __CUDA_ARCH__
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
#else
    uint32_t sign = nf_float_bits(value) >> 16 & 0x8000u, rest = nf_float_bits(value) & 0x7fffffffu;
    if (rest >= 0x47800000u) return (uint16_t)(sign | (rest > 0x7f800000u ? 0x7e00u : 0x7c00u));
    /* A float's last bit at 0.5 is worth what a subnormal half's is. */
    if (rest < 0x38800000u) return (uint16_t)(sign | nf_float_bits(fabsf(value) + 0.5f));
    return (uint16_t)(sign | (rest - 0x38000000u + 0xfffu + (rest >> 13 & 1)) >> 13);
#endif
}

NF_SCALAR uint16_t nf_float_to_bfloat(float value) {
    uint32_t bits = nf_float_bits(value);
    return (uint16_t)(isnan(value) ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

/* One value, exactly. Hot loops have vector loads of their own. */
NF_SCALAR double nf_value(const void *row, nf_type type, int64_t column) {
    switch (type) {
    case NF_FLOAT32: return ((const float *)row)[column];
    case NF_FLOAT16: return nf_half_to_float(((const uint16_t *)row)[column]);
    case NF_BFLOAT16: return nf_bits_float((uint32_t)((const uint16_t *)row)[column] << 16);
    case NF_UINT8: return ((const uint8_t *)row)[column];
    case NF_INT8: return ((const int8_t *)row)[column];
    case NF_INT32: return ((const int32_t *)row)[column];
    case NF_INT64: return (double)((const int64_t *)row)[column];
    default: return ((const double *)row)[column];
    }
}

/* Stores into an array of float32 or float64. */
NF_SCALAR void nf_store(void *values, nf_type type, int64_t i, double value) {
    if (type == NF_FLOAT64)
        ((double *)values)[i] = value;
    else
        ((float *)values)[i] = (float)value;
}

/* Stores into an array of float32, float16 or bfloat16. */
NF_SCALAR void nf_store_float(void *values, nf_type type, int64_t i, float value) {
    if (type == NF_FLOAT32)
        ((float *)values)[i] = value;
    else
        ((uint16_t *)values)[i] = type == NF_FLOAT16 ? nf_float_to_half(value) : nf_float_to_bfloat(value);
}

/* A row's hash is the wrapping sum of these terms, so it can be added up in any order. */
NF_SCALAR uint64_t nf_hash_term(double value, int64_t column) {
    return nf_random((uint64_t)nf_double_key(value + 0.0), (uint64_t)column);
}

#endif
