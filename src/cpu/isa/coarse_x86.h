/* The panel that vpmaddubsw and vpdpbusd read: [quad of values][column][4], for the includer's PANEL_COLUMNS.
 * Both take one side as unsigned, so a strip's rows carry an offset. What that adds to each sum follows the
 * panel's codes, negated, and is where the sum starts. */
#include "cpu/isa/transpose_x86.h"

NF_INLINE int32_t quad_at(const nf_coarse_row *row, int64_t j) {
    int32_t quad;
    memcpy(&quad, row->codes + j, sizeof quad);
    return quad;
}

NF_INLINE __m256i shrunk_run(const nf_coded *row, int64_t j) {
    return _mm256_mulhrs_epi16(_mm256_load_si256((const __m256i *)(row->codes + j)),
                               _mm256_set1_epi16(row->coarsening.factor));
}

NF_INLINE void store_run(const nf_coded *row, int64_t j, uint8_t *to) {
    __m256i run = shrunk_run(row, j);
    __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(run), _mm256_extracti128_si256(run, 1));
    _mm_storeu_si128((__m128i *)to, _mm_add_epi8(bytes, _mm_set1_epi8(OFFSET)));
}

/* Transposes 8 columns by 4 quads at a time. */
NF_INLINE void interleave_quads(const nf_coded *const *rows, int64_t width, int8_t *panel) {
    for (int64_t c = 0; c < PANEL_COLUMNS; c += 8)
        for (int64_t j = 0; j < width; j += NF_RUN) {
            __m256i in[4];
            for (int i = 0; i < 4; i++)
                in[i] = _mm256_permute4x64_epi64(
                    _mm256_packs_epi16(shrunk_run(rows[c + i], j), shrunk_run(rows[c + i + 4], j)), 0xd8);
            store_transposed(in, panel + j * PANEL_COLUMNS + 4 * c);
        }
}
