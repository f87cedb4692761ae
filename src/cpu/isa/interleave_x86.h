/* The panel that vpmaddwd and vpdpwssd read: [pair of values][column][2], for the includer's
 * PANEL_COLUMNS. */
#include "cpu/isa/transpose_x86.h"

NF_INLINE int32_t pair_at(const nf_coded *row, int64_t j) {
    int32_t pair;
    memcpy(&pair, row->codes + j, sizeof pair);
    return pair;
}

/* Transposes 8 columns by 4 pairs at a time. */
static void interleave(const nf_coded *const *rows, int64_t width, int16_t *panel) {
    for (int64_t c = 0; c < PANEL_COLUMNS; c += 8)
        for (int64_t j = 0; j < width; j += 8) {
            __m256i in[4];
            for (int i = 0; i < 4; i++)
                in[i] = _mm256_set_m128i(_mm_loadu_si128((const void *)(rows[c + i + 4]->codes + j)),
                                         _mm_loadu_si128((const void *)(rows[c + i]->codes + j)));
            store_transposed(in, panel + j * PANEL_COLUMNS + 2 * c);
        }
}
