/* Scoring records, as ops/codes.h defines it. A warp scores 32 at a time on the tensor cores: four lanes
 * read each, 16 bytes to a lane, and one field of all their bytes is a matrix that multiplies the query. */
#ifndef NF_CUDA_SEARCH_CODES_CUH
#define NF_CUDA_SEARCH_CODES_CUH

#include "cuda/portable.cuh"
#include "cuda/rows/subwarp.cuh"
#include "ops/beam_search.h"

/* A query in shared memory. */
typedef struct shared_query {
    /* [8 / bits][plane_chunks] the codes that each field of a record's bytes meets, padded with zeros. */
    const uint4 *planes;
    const float *products;
    nf_query_fit fit;
} shared_query;

/* Of 16 bytes, in fours. */
NF_SCALAR int plane_chunks(const nf_codebook *book) {
    return (int)((uint32_t)book->dims * (uint32_t)book->bits + 511) / 512 * 4;
}

NF_SCALAR int plane_bytes(const nf_codebook *book) {
    return 8 / (int)book->bits * 16 * plane_chunks(book);
}

/* A multiple of 16. */
NF_SCALAR int shared_query_bytes(const nf_codebook *book) {
    return plane_bytes(book) + ((int)book->centre_count + 3) / 4 * 16;
}

/* The block's threads along x share the work, and must synchronise after it. */
NF_DEVICE shared_query share_query(const nf_scorer *scorer, int64_t query, char *memory) {
    const nf_codebook *book = &scorer->book;
    const uint2 *codes = (const uint2 *)(scorer->queries.codes + query * book->dims);
    int pitch = 2 * plane_chunks(book), length = (int)nf_code_bytes(book) / 8;
    float *products = (float *)(memory + plane_bytes(book));
    for (int i = threadIdx.x; i < plane_bytes(book) / 8; i += blockDim.x)
        ((uint2 *)memory)[i] = i % pitch < length ? __ldg(codes + i / pitch * length + i % pitch) : uint2{};
#pragma unroll 8
    for (int i = threadIdx.x; i < book->centre_count; i += blockDim.x)
        products[i] = __ldg(scorer->queries.products + query * book->centre_count + i);
    return {(const uint4 *)memory, products, scorer->queries.fits[query]};
}

/* Adds the products of one field of 16 records' 64 bytes with the query's. Four lanes hold each of the two
 * records, and get their sums in sums[0] and sums[2]. */
NF_DEVICE void multiply_field(int (&sums)[4], uint4 first, uint4 second, uint32_t mask, uint4 plane) {
    mma_u8_s8(sums, {first.x & mask, second.x & mask, first.y & mask, second.y & mask}, plane.x, plane.y);
    mma_u8_s8(sums, {first.z & mask, second.z & mask, first.w & mask, second.w & mask}, plane.z, plane.w);
}

/* A scan reads each record ONCE. It leaves the L2 cache to the kernels around it, whose code is there too. */
template <bool ONCE>
NF_DEVICE uint4 load_chunk(const void *chunk) {
    return ONCE ? __ldcs((const uint4 *)chunk) : __ldg((const uint4 *)chunk);
}

/* STRETCHES times 64 bytes of the four `nodes` of a lane and its neighbours, from the lane's `chunk` on. A
 * field is masked where it lies, and its sum shifted instead. */
template <bool ONCE, int STRETCHES>
NF_DEVICE void multiply_records(const nf_scorer *scorer, const shared_query *query, const int32_t (&nodes)[4],
                                uint32_t chunk, int (&dots)[4]) {
    uint32_t bits = (uint32_t)scorer->book.bits, pitch = (uint32_t)nf_record_bytes(&scorer->book);
    uint4 codes[STRETCHES][4];
#pragma unroll
    for (int s = 0; s < STRETCHES; s++) {
        const uint8_t *first = scorer->records + min(16 * (chunk + 4 * s), pitch - 16);
#pragma unroll
        for (int n = 0; n < 4; n++)
            codes[s][n] = load_chunk<ONCE>(first + (uint64_t)(uint32_t)nodes[n] * pitch);
    }
    const uint4 *plane = query->planes + chunk;
#pragma unroll 1
    for (uint32_t shift = 0, mask = 0x01010101u * ((1u << bits) - 1); shift < 8;
         shift += bits, mask <<= bits) {
        int sums[2][4] = {};
#pragma unroll
        for (int s = 0; s < STRETCHES; s++) {
            multiply_field(sums[0], codes[s][0], codes[s][1], mask, plane[4 * s]);
            multiply_field(sums[1], codes[s][2], codes[s][3], mask, plane[4 * s]);
        }
#pragma unroll
        for (int n = 0; n < 4; n++)
            dots[n] += sums[n / 2][n % 2 * 2] >> shift;
        plane += plane_chunks(&scorer->book);
    }
}

/* The score and the terms of each lane's node. A lane without one gives node 0, which stays in the cache. */
template <bool ONCE = false>
NF_DEVICE float score_nodes(const nf_scorer *scorer, const shared_query *query, int32_t node,
                            nf_record_terms *terms) {
    uint32_t chunks = plane_chunks(&scorer->book), pitch = (uint32_t)nf_record_bytes(&scorer->book),
             chunk = 0;
    const uint8_t *record = scorer->records + (uint64_t)(uint32_t)node * pitch;
    int32_t nodes[4];
    int dots[4] = {};
#pragma unroll
    for (int n = 0; n < 4; n++)
        nodes[n] = __shfl_sync(ALL_LANES, node, n, 4);
    uint4 tail = load_chunk<ONCE>(record + pitch - 16);
#pragma unroll 1
    for (; chunk + 8 <= chunks; chunk += 8)
        multiply_records<ONCE, 2>(scorer, query, nodes, chunk + threadIdx.x % 4, dots);
    if (chunk < chunks) multiply_records<ONCE, 1>(scorer, query, nodes, chunk + threadIdx.x % 4, dots);
    memcpy(terms, &tail, sizeof *terms);
    int dot = threadIdx.x & 2 ? (threadIdx.x & 1 ? dots[3] : dots[2]) : threadIdx.x & 1 ? dots[1] : dots[0];
    return nf_score(scorer->scoring, (int)scorer->book.bits, query->fit, query->products, *terms,
                    (uint32_t)dot);
}

NF_DEVICE float score_nodes(const nf_scorer *scorer, const shared_query *query, int32_t node) {
    nf_record_terms unused;
    return score_nodes(scorer, query, node, &unused);
}

#endif
