/* The dense kernels' loops, written once over an instruction set's vectors. Each dense.c first defines
 *   doubles, DOUBLES   load_doubles  multiply_add  larger  store_codes
 *   floats, FLOATS     larger_floats  largest_lane  at_least
 *   STRIP_ROWS, PANEL_COLUMNS   interleave  multiply_tile
 * then includes this file, and fills its table with DENSE_KERNELS(). Vectors take C's arithmetic operators.
 */
#include <float.h>

#include "cpu/isa/strip_loop.h"

/* Adding this rounds a value below 2^51 to the nearest integer, which is then in the low bits. */
static const double ROUNDER = 0x1.8p52;

enum { CHAINS = 4, STRIDE = CHAINS * DOUBLES };

/* Calls an inlined function with the type as a constant, so that each type gets a loop of its own. */
#define FOR_TYPE(type, function, ...)                                                                        \
    ((type) == NF_FLOAT32    ? function(NF_FLOAT32, __VA_ARGS__)                                             \
     : (type) == NF_FLOAT16  ? function(NF_FLOAT16, __VA_ARGS__)                                             \
     : (type) == NF_BFLOAT16 ? function(NF_BFLOAT16, __VA_ARGS__)                                            \
     : (type) == NF_UINT8    ? function(NF_UINT8, __VA_ARGS__)                                               \
     : (type) == NF_INT8     ? function(NF_INT8, __VA_ARGS__)                                                \
                             : function(NF_FLOAT64, __VA_ARGS__))

NF_INLINE doubles load_at(const void *row, nf_type type, int64_t column) {
    return load_doubles((const char *)row + column * nf_type_size(type), type);
}

NF_INLINE doubles load(const double *values) {
    return load_doubles(values, NF_FLOAT64);
}

NF_INLINE void store(double *to, doubles values) {
    memcpy(to, &values, sizeof values);
}

NF_INLINE floats load_floats(const float *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

NF_INLINE double total(doubles values) {
    double lanes[DOUBLES];
    store(lanes, values);
    for (int half = DOUBLES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return lanes[0];
}

NF_INLINE void prefetch_stride(const void *row, nf_type type, int64_t column) {
    for (int64_t byte = 0; byte < STRIDE * nf_type_size(type); byte += NF_CACHE_LINE)
        __builtin_prefetch((const char *)row + column * nf_type_size(type) + byte);
}

/* ---- Rows in float64 ---- */

NF_INLINE void widen_as(nf_type type, const void *row, int64_t width, double factor, double *values,
                        const void *next) {
    int64_t j = 0;
    for (; j + STRIDE <= width; j += STRIDE) {
        prefetch_stride(next, type, j);
        for (int64_t c = 0; c < STRIDE; c += DOUBLES)
            store(values + j + c, load_at(row, type, j + c) * factor);
    }
    for (; j < width; j++)
        values[j] = nf_value(row, type, j) * factor;
}

static void widen(const void *row, nf_type type, int64_t width, double factor, double *values,
                  const void *next) {
    FOR_TYPE(type, widen_as, row, width, factor, values, next);
}

/* The product with `factor` is rounded, as in `widen`, so that the two rows may be swapped. */
NF_INLINE doubles add_terms(nf_metric metric, doubles x, doubles y, double factor, doubles sum) {
    if (nf_is_product(metric)) return multiply_add(x, y, sum);
    if (nf_normalises(metric)) y *= factor;
    doubles difference = x - y;
    return multiply_add(difference, difference, sum);
}

NF_INLINE double compare_as(nf_type type, nf_metric metric, const double *values, const void *row,
                            int64_t width, double factor, const void *next) {
    doubles sums[CHAINS] = {0};
    int64_t j = 0;
    for (; j + STRIDE <= width; j += STRIDE) {
        prefetch_stride(next, type, j);
        for (int64_t c = 0; c < CHAINS; c++)
            sums[c] = add_terms(metric, load(values + j + c * DOUBLES), load_at(row, type, j + c * DOUBLES),
                                factor, sums[c]);
    }
    for (; j + DOUBLES <= width; j += DOUBLES)
        sums[0] = add_terms(metric, load(values + j), load_at(row, type, j), factor, sums[0]);
    double sum = total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; j < width; j++) {
        double x = values[j], y = nf_value(row, type, j) * (nf_normalises(metric) ? factor : 1);
        sum += nf_is_product(metric) ? x * y : (x - y) * (x - y);
    }
    return sum;
}

static double compare(const double *values, const void *row, nf_type type, int64_t width, nf_metric metric,
                      double factor, const void *next) {
    switch (metric) {
        NF_ONLY_NATIVE;
    case NF_EUCLIDEAN: return FOR_TYPE(type, compare_as, NF_EUCLIDEAN, values, row, width, factor, next);
    case NF_COSINE: return FOR_TYPE(type, compare_as, NF_COSINE, values, row, width, factor, next);
    case NF_DOT: return FOR_TYPE(type, compare_as, NF_DOT, values, row, width, factor, next);
    }
    return NAN;
}

/* The sums are in the order of compare_as. `product` is a constant NULL where only the square is wanted. */
NF_INLINE double square_as(nf_type type, const void *row, int64_t width, const double *values,
                           double *product, const void *next) {
    doubles squares[CHAINS] = {0}, products[CHAINS] = {0};
    int64_t j = 0;
    for (; j + STRIDE <= width; j += STRIDE) {
        prefetch_stride(next, type, j);
        for (int64_t c = 0; c < CHAINS; c++) {
            doubles y = load_at(row, type, j + c * DOUBLES);
            squares[c] = multiply_add(y, y, squares[c]);
            if (product) products[c] = multiply_add(load(values + j + c * DOUBLES), y, products[c]);
        }
    }
    for (; j + DOUBLES <= width; j += DOUBLES) {
        doubles y = load_at(row, type, j);
        squares[0] = multiply_add(y, y, squares[0]);
        if (product) products[0] = multiply_add(load(values + j), y, products[0]);
    }
    double square = total((squares[0] + squares[1]) + (squares[2] + squares[3]));
    if (product) *product = total((products[0] + products[1]) + (products[2] + products[3]));
    for (; j < width; j++) {
        double y = nf_value(row, type, j);
        square += y * y;
        if (product) *product += values[j] * y;
    }
    return square;
}

static double sum_of_squares(const void *row, nf_type type, int64_t width, const void *next) {
    return FOR_TYPE(type, square_as, row, width, NULL, NULL, next);
}

static double product_and_square(const double *values, const void *row, nf_type type, int64_t width,
                                 double *square, const void *next) {
    double product;
    *square = FOR_TYPE(type, square_as, row, width, values, &product, next);
    return product;
}

static bool extend(const double *restrict values, int64_t width, double *restrict low,
                   double *restrict high) {
    int64_t bad = 0;
    for (int64_t j = 0; j < width; j++) {
        double value = values[j];
        low[j] = value < low[j] ? value : low[j];
        high[j] = value > high[j] ? value : high[j];
        bad |= !(fabs(value) <= DBL_MAX);
    }
    return !bad;
}

static uint64_t hash(const double *values, int64_t width) {
    uint64_t sum = 0;
    for (int64_t j = 0; j < width; j++)
        sum += nf_hash_term(values[j], j);
    return sum;
}

NF_INLINE uint64_t double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* llrint in two halves of 32 bits, which every instruction set can vectorise. `left` gets the error. */
NF_INLINE uint64_t nearest_integer(double value, double *left) {
    double high = value * 0x1p-32 + ROUNDER, rest = value - (high - ROUNDER) * 0x1p32, low = rest + ROUNDER;
    *left = rest - (low - ROUNDER);
    return (double_bits(high) << 32) + double_bits(low) - double_bits(ROUNDER);
}

NF_INLINE void add_limbs(nf_addend a, int limbs, uint64_t *restrict first, uint64_t *restrict second) {
    for (int64_t j = 0; j < a.width; j++) {
        double left;
        first[j] += nearest_integer(a.weight * ((a.values[j] - a.origin[j]) * a.units[j]), &left);
        if (limbs == 2) second[j] += nearest_integer(left * a.limb_unit, &left);
    }
}

static void add_fixed(const nf_addend *addend, int64_t *record) {
    uint64_t *first = (uint64_t *)record, *second = first + addend->width + 1;
    if (addend->limbs == 1)
        add_limbs(*addend, 1, first, NULL);
    else
        add_limbs(*addend, 2, first, second);
    double count = addend->weight * addend->units[addend->width];
    for (int limb = 0; limb < addend->limbs; limb++)
        (limb ? second : first)[addend->width] += (uint64_t)nf_fixed_point(count, limb, addend->limb_unit);
}

static double shift(double *values, const double *origin, double scale, int64_t width, double *peak) {
    doubles sums[CHAINS] = {0}, peaks[CHAINS] = {0};
    int64_t j = 0;
    for (; j + STRIDE <= width; j += STRIDE)
        for (int64_t c = 0; c < CHAINS; c++) {
            doubles x = (load(values + j + c * DOUBLES) - load(origin + j + c * DOUBLES)) * scale;
            store(values + j + c * DOUBLES, x);
            sums[c] += x * x;
            peaks[c] = larger(peaks[c], x * x);
        }
    double sum = total((sums[0] + sums[1]) + (sums[2] + sums[3])), lanes[DOUBLES], most = 0;
    store(lanes, larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3])));
    for (int i = 0; i < DOUBLES; i++)
        most = lanes[i] > most ? lanes[i] : most;
    for (; j < width; j++) {
        double x = values[j] = (values[j] - origin[j]) * scale;
        sum += x * x;
        most = x * x > most ? x * x : most;
    }
    *peak = sqrt(most);
    return sum;
}

static double encode(const double *values, double factor, int64_t width, int16_t *codes, double *square) {
    doubles errors[2] = {0}, squares[2] = {0};
    for (int64_t j = 0; j < width; j += 2 * (int64_t)DOUBLES)
        for (int64_t c = 0; c < 2; c++) {
            doubles x = load(values + j + c * DOUBLES) * factor, code = (x + ROUNDER) - ROUNDER;
            store_codes(codes + j + c * DOUBLES, code);
            errors[c] = multiply_add(x - code, x - code, errors[c]);
            squares[c] = multiply_add(code, code, squares[c]);
        }
    *square = total(squares[0] + squares[1]);
    return total(errors[0] + errors[1]);
}

/* ---- Products of codes ---- */

static int32_t dot(const int16_t *a, const int16_t *b, int64_t width) {
    int64_t padded = (width + NF_RUN - 1) & -NF_RUN, half = padded / 2 & -2 * NF_RUN;
    int32_t first = 0, second = 0; /* two chains, since each step waits for the last */
#pragma GCC unroll 2
    for (int64_t j = 0; j < half; j++) {
        first += a[j] * b[j];
        second += a[half + j] * b[half + j];
    }
    for (int64_t j = 2 * half; j < padded; j++)
        first += a[j] * b[j];
    return first + second;
}

/* ---- Selection ---- */

/* A product passes if it reaches its threshold plus the offset, in either pair of them. */
typedef struct hurdles {
    int count;
    const float *thresholds[2];
    float offsets[2];
} hurdles;

NF_INLINE uint64_t passing_bits(const float *products, hurdles h, int64_t first, int count) {
    uint64_t bits = 0;
    for (int j = 0; j < count; j += FLOATS)
        for (int i = 0; i < h.count; i++)
            bits |= (uint64_t)at_least(load_floats(products + first + j),
                                       load_floats(h.thresholds[i] + first + j) + h.offsets[i])
                    << j;
    return bits;
}

enum { WORDS = 16 };

/* Hits fall at random, so the words that have any are listed first, and then only the last hit is a branch.
 */
NF_INLINE int64_t list_passing(const float *products, hurdles h, int64_t count, int32_t *hits) {
    int64_t found = 0;
    for (int64_t j = 0; j < count;) {
        uint64_t words[WORDS];
        int32_t firsts[WORDS], listed = 0;
        for (int64_t end = nf_min(j + 64 * (int64_t)WORDS, count); j < end; j += 64) {
            words[listed] = j + 64 <= end ? passing_bits(products, h, j, 64)
                                          : passing_bits(products, h, j, (int)(end - j));
            firsts[listed] = (int32_t)j;
            listed += words[listed] != 0;
        }
        for (int32_t w = 0; w < listed;) {
            uint64_t bits = words[w], rest = words[w] = bits & (bits - 1);
            hits[found++] = firsts[w] + __builtin_ctzll(bits);
            w += rest == 0;
        }
    }
    return found;
}

static int64_t passing(const float *products, const float *thresholds, float offset, int64_t count,
                       int32_t *hits) {
    return list_passing(products, (hurdles){1, {thresholds}, {offset}}, count, hits);
}

static int64_t passing_either(const float *products, const float *thresholds, float offset,
                              const float *others, float other_offset, int64_t count, int32_t *hits) {
    return list_passing(products, (hurdles){2, {thresholds, others}, {offset, other_offset}}, count, hits);
}

static float best_score(const float *products, const float *halves, int64_t count) {
    floats best[NF_RUN / FLOATS];
    for (int64_t v = 0; v < NF_RUN / FLOATS; v++)
        best[v] = load_floats(products + v * FLOATS) - load_floats(halves + v * FLOATS);
    for (int64_t j = NF_RUN; j < count; j += NF_RUN)
        for (int64_t v = 0, at = j; v < NF_RUN / FLOATS; v++, at += FLOATS)
            best[v] = larger_floats(best[v], load_floats(products + at) - load_floats(halves + at));
    for (int64_t v = 1; v < NF_RUN / FLOATS; v++)
        best[0] = larger_floats(best[0], best[v]);
    return largest_lane(best[0]);
}

static void maxima(const float *products, const float *halves, int64_t count, int64_t classes, float *to) {
    for (int64_t c = 0; c < classes; c += FLOATS) {
        floats best = load_floats(products + c) - load_floats(halves + c);
        for (int64_t j = c + classes; j < count; j += classes)
            best = larger_floats(best, load_floats(products + j) - load_floats(halves + j));
        memcpy(to + c, &best, sizeof best);
    }
}

/* Floats as signed integers that sort the same way, and back. */
NF_INLINE int32_t flipped(int32_t bits) {
    return bits < 0 ? bits ^ INT32_MAX : bits;
}

NF_INLINE int32_t key_of(float score) {
    return flipped((int32_t)nf_float_bits(score));
}

enum { FEW_SCORES = 4 * FLOATS < NF_RUN ? NF_RUN : 4 * FLOATS };

/* The greatest score that k reach. Comparing every pair of a few takes less time than a bisection's chain. */
NF_INLINE float kth_of_few(const float *scores, int64_t count, int32_t k) {
    float penalties[FEW_SCORES] = {0};
    for (int64_t first = 0; first < count; first += NF_RUN) {
        int32_t reaching[NF_RUN] = {0};
        for (int64_t j = 0; j < count; j++) {
#pragma GCC unroll 1 /* left as loops, these are vectorised */
            for (int i = 0; i < NF_RUN; i++)
                reaching[i] += scores[j] >= scores[first + i];
        }
#pragma GCC unroll 1
        for (int i = 0; i < NF_RUN; i++)
            penalties[first + i] = reaching[i] < k ? INFINITY : 0;
    }
    return best_score(scores, penalties, count);
}

/* Bisects on the value, which is linear in `count` and has no branch per score, until just k remain above.
 * Padding is minus infinity. */
static float kth_largest(const float *scores, int64_t count, int64_t k) {
    count &= -NF_RUN;
    if (count <= FEW_SCORES) return kth_of_few(scores, count, (int32_t)k);
    uint32_t floor = (uint32_t)key_of(-FLT_MAX),
             lowest = UINT32_MAX; /* above the floor, where padding wraps */
    int32_t high = INT32_MIN;
    for (int64_t j = 0; j < count; j++) {
        int32_t key = key_of(scores[j]);
        lowest = (uint32_t)key - floor < lowest ? (uint32_t)key - floor : lowest;
        high = key > high ? key : high;
    }
    int32_t low = (int32_t)(floor + lowest);
    for (int32_t kept = INT32_MAX; low < high && kept != k;) {
        int32_t middle = (int32_t)(((int64_t)low + high + 1) >> 1), above = 0;
        for (int64_t j = 0; j < count; j++)
            above += key_of(scores[j]) >= middle;
        low = above >= k ? middle : low;
        high = above >= k ? high : middle - 1;
        kept = above;
    }
    int32_t least = INT32_MAX;
    for (int64_t j = 0; j < count; j++) {
        int32_t key = key_of(scores[j]), real = key < low ? INT32_MAX : key;
        least = real < least ? real : least;
    }
    return nf_bits_float((uint32_t)flipped(least));
}

static bool holds(const int32_t *ids, int64_t count, int32_t id) {
    int32_t found = 0;
    for (int64_t j = 0; j < (count & -NF_RUN); j++)
        found |= -(ids[j] == id);
    return found;
}

#define DENSE_KERNELS(coarse)                                                                                \
    {                                                                                                        \
        widen, compare, sum_of_squares, product_and_square, extend, hash, add_fixed, shift, encode,          \
            STRIP_ROWS, PANEL_COLUMNS, interleave, multiply, dot, coarse, passing, passing_either,           \
            best_score, maxima, kth_largest, holds                                                           \
    }
