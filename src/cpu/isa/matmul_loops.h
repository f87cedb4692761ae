/* The kernels of a product, for one type. linalg_loops.h includes this file once for each, and names the
 * type REAL, its vector VECTOR, their multiply-add MULTIPLY_ADD, and each function through TYPED. */

enum { TYPED(LANES) = sizeof(VECTOR) / sizeof(REAL), TYPED(PANEL) = NF_PANEL_VECTORS * TYPED(LANES) };

static void TYPED(pack_across)(const double *restrict values, int64_t count, int64_t pitch, void *to) {
    REAL *restrict panel = to;
    for (; count >= TYPED(PANEL); count -= TYPED(PANEL), values += TYPED(PANEL), panel += pitch)
        for (int c = 0; c < TYPED(PANEL); c++)
            panel[c] = (REAL)values[c];
    for (int c = 0; count > 0 && c < TYPED(PANEL); c++)
        panel[c] = c < count ? (REAL)values[c] : 0;
}

static void TYPED(pack_down)(const double *restrict values, int64_t depth, void *to) {
    for (int64_t k = 0; k < depth; k++)
        ((REAL *)to)[k * TYPED(PANEL)] = (REAL)values[k];
}

/* 12 sums, 3 vectors of a panel and a broadcast value fill the 16 registers of AVX2. */
static void TYPED(multiply)(const void *few, const void *whole, int64_t depth, void *sums) {
    VECTOR tile[NF_TILE_HEIGHT][NF_PANEL_VECTORS] = {0};
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; k++) {
        const VECTOR *across = (const VECTOR *)whole + k * NF_PANEL_VECTORS;
        for (int r = 0; r < NF_TILE_HEIGHT; r++) {
            VECTOR value = ((const REAL *)few)[k * TYPED(PANEL) + r] - (VECTOR){0};
            for (int v = 0; v < NF_PANEL_VECTORS; v++)
                tile[r][v] = MULTIPLY_ADD(value, across[v], tile[r][v]);
        }
    }
    for (int r = 0; r < NF_TILE_HEIGHT; r++)
        for (int v = 0; v < NF_PANEL_VECTORS; v++)
            ((VECTOR *)sums)[r * NF_PANEL_VECTORS + v] += tile[r][v];
}

#undef REAL
#undef VECTOR
#undef MULTIPLY_ADD
#undef TYPED
