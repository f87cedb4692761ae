/* The reference kernels, in plain C: a vector is one value. */
#include "cpu/isa/dense.h"

typedef double doubles;
typedef float floats;
enum { DOUBLES = 1, FLOATS = 1, STRIP_ROWS = 4, PANEL_COLUMNS = 16 };

NF_INLINE doubles load_doubles(const void *from, nf_type type) {
    return nf_value(from, type, 0);
}

NF_INLINE doubles multiply_add(doubles a, doubles b, doubles sum) {
    return a * b + sum;
}

NF_INLINE doubles larger(doubles a, doubles b) {
    return a > b ? a : b;
}

NF_INLINE void store_codes(int16_t *to, doubles codes) {
    *to = (int16_t)codes;
}

NF_INLINE floats larger_floats(floats a, floats b) {
    return a > b ? a : b;
}

NF_INLINE float largest_lane(floats a) {
    return a;
}

NF_INLINE unsigned at_least(floats a, floats b) {
    return a >= b;
}

/* A panel is [column][value]. */
static void interleave(const nf_coded *const *rows, int64_t width, int16_t *panel) {
    int64_t padded = nf_round_up(width, NF_RUN);
    for (int64_t c = 0; c < PANEL_COLUMNS; c++)
        memcpy(panel + c * padded, rows[c]->codes, (size_t)padded * sizeof *panel);
}

NF_INLINE void multiply_tile(const nf_strip *strip, const int16_t *panel, int64_t column) {
    int64_t padded = nf_round_up(strip->width, NF_RUN);
    for (int64_t c = column; c < column + PANEL_COLUMNS; c++, panel += padded) {
        int32_t sums[STRIP_ROWS] = {0};
        for (int64_t j = 0; j < padded; j++)
            for (int r = 0; r < STRIP_ROWS; r++)
                sums[r] += strip->rows[r]->codes[j] * panel[j];
        for (int r = 0; r < STRIP_ROWS; r++)
            strip->products[r * strip->pitch + c] = (float)sums[r] * (strip->rows[r]->step * strip->steps[c]);
    }
}

#include "cpu/isa/dense_loops.h"

const nf_dense_kernels nf_scalar_dense = DENSE_KERNELS(NULL);
