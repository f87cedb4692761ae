/* in[i] holds four 32-bit items of column i, and then of column i + 4. Stores them as four lines of a panel
 * of the includer's PANEL_COLUMNS. */
NF_INLINE void store_transposed(const __m256i in[4], void *to) {
    __m256i low01 = _mm256_unpacklo_epi32(in[0], in[1]), high01 = _mm256_unpackhi_epi32(in[0], in[1]);
    __m256i low23 = _mm256_unpacklo_epi32(in[2], in[3]), high23 = _mm256_unpackhi_epi32(in[2], in[3]);
    __m256i out[4] = {_mm256_unpacklo_epi64(low01, low23), _mm256_unpackhi_epi64(low01, low23),
                      _mm256_unpacklo_epi64(high01, high23), _mm256_unpackhi_epi64(high01, high23)};
    for (int64_t i = 0; i < 4; i++)
        _mm256_store_si256((__m256i *)to + i * PANEL_COLUMNS / 8, out[i]);
}
