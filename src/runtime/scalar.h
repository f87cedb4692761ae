/* Small maths that C and CUDA both compile: rounding, ordered keys, integer atomics and random numbers. */
#ifndef NF_RUNTIME_SCALAR_H
#define NF_RUNTIME_SCALAR_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define NF_SCALAR static __host__ __device__ __forceinline__
#else
#define NF_SCALAR static inline
#endif

NF_SCALAR int64_t nf_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

NF_SCALAR int64_t nf_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

NF_SCALAR int64_t nf_clamp(int64_t value, int64_t low, int64_t high) {
    return nf_min(nf_max(value, low), high);
}

NF_SCALAR int64_t nf_div_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

NF_SCALAR int64_t nf_round_up(int64_t a, int64_t b) {
    return nf_div_up(a, b) * b;
}

/* A product that is never fused into a sum, so that a GPU gets the host's bits. */
NF_SCALAR double nf_times(double a, double b) {
#ifdef __CUDA_ARCH__
    return __dmul_rn(a, b);
#else
    return a * b;
#endif
}

NF_SCALAR bool nf_has_bit(const uint32_t *bits, int64_t number) {
    return bits[number >> 5] >> (number & 31) & 1;
}

/* The bits needed to tell `count` things apart. */
NF_SCALAR int nf_bits_for(int64_t count) {
    int bits = 0;
    while (((int64_t)1 << bits) < count)
        bits++;
    return bits;
}

/* The last of `count` ascending starts that is at most `position`. */
NF_SCALAR int64_t nf_segment_of(const int64_t *starts, int64_t count, int64_t position) {
    int64_t low = 0;
    while (count > 1) {
        int64_t half = count / 2;
        if (starts[low + half] <= position) low += half;
        count -= half;
    }
    return low;
}

/* ---- Floating-point values as integers that sort the same way ---- */

NF_SCALAR uint32_t nf_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

NF_SCALAR float nf_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

NF_SCALAR uint32_t nf_float_key(float value) {
    uint32_t bits = nf_float_bits(value + 0.0f); /* -0 becomes 0 */
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

NF_SCALAR float nf_key_float(uint32_t key) {
    return nf_bits_float(key >> 31 ? key & 0x7fffffffu : ~key);
}

NF_SCALAR int64_t nf_double_key(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? bits ^ INT64_MAX : bits;
}

NF_SCALAR double nf_key_double(int64_t key) {
    int64_t bits = key < 0 ? key ^ INT64_MAX : key;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Two 32-bit halves in one sortable word. */
NF_SCALAR uint64_t nf_pair(uint32_t high, uint32_t low) {
    return (uint64_t)high << 32 | low;
}

/* A neighbour: comparing two as integers orders them by (distance, id). */
typedef uint64_t nf_neighbor;

#define NF_NO_NEIGHBOR UINT64_C(0xff800000ffffffff) /* id -1 at distance infinity */

NF_SCALAR nf_neighbor nf_neighbor_at(float distance, int32_t id) {
    return nf_pair(nf_float_key(distance), (uint32_t)id);
}

NF_SCALAR float nf_neighbor_distance(nf_neighbor neighbor) {
    return nf_key_float((uint32_t)(neighbor >> 32));
}

NF_SCALAR int32_t nf_neighbor_id(nf_neighbor neighbor) {
    return (int32_t)(uint32_t)neighbor;
}

/* Another id at the same distance. */
NF_SCALAR nf_neighbor nf_neighbor_as(nf_neighbor neighbor, int32_t id) {
    return nf_pair((uint32_t)(neighbor >> 32), (uint32_t)id);
}

/* ---- Atomics: integers only, so that order cannot change a sum. Each returns the value before. ---- */

// NOLINTBEGIN(readability-non-const-parameter): the check does not see writes by __atomic builtins
NF_SCALAR int64_t nf_atomic_add(int64_t *place, int64_t value) {
#ifdef __CUDA_ARCH__
    return (int64_t)atomicAdd((unsigned long long *)place, (unsigned long long)value);
#else
    return __atomic_fetch_add(place, value, __ATOMIC_RELAXED);
#endif
}

NF_SCALAR int64_t nf_atomic_swap_if(int64_t *place, int64_t expected, int64_t value) {
#ifdef __CUDA_ARCH__
    return (int64_t)atomicCAS((unsigned long long *)place, (unsigned long long)expected,
                              (unsigned long long)value);
#else
    __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
#endif
}

NF_SCALAR void nf_atomic_store(int64_t *place, int64_t value) {
#ifdef __CUDA_ARCH__
    *(volatile int64_t *)place = value;
#else
    __atomic_store_n(place, value, __ATOMIC_RELAXED);
#endif
}

NF_SCALAR void nf_atomic_store_byte(uint8_t *place, uint8_t value) {
#ifdef __CUDA_ARCH__
    *place = value;
#else
    __atomic_store_n(place, value, __ATOMIC_RELAXED);
#endif
}
// NOLINTEND(readability-non-const-parameter)

/* Reads a value that other threads may be changing. */
NF_SCALAR int64_t nf_atomic_load(const int64_t *place) {
#ifdef __CUDA_ARCH__
    return *(const volatile int64_t *)place;
#else
    return __atomic_load_n(place, __ATOMIC_RELAXED);
#endif
}

NF_SCALAR int64_t nf_atomic_min(int64_t *place, int64_t value) {
    int64_t seen = nf_atomic_load(place);
#ifdef __CUDA_ARCH__
    if (value < seen) seen = atomicMin((long long *)place, (long long)value);
#else
    while (value < seen && nf_atomic_swap_if(place, seen, value) != seen)
        seen = nf_atomic_load(place);
#endif
    return seen;
}

NF_SCALAR int64_t nf_atomic_max(int64_t *place, int64_t value) {
    int64_t seen = nf_atomic_load(place);
#ifdef __CUDA_ARCH__
    if (value > seen) seen = atomicMax((long long *)place, (long long)value);
#else
    while (value > seen && nf_atomic_swap_if(place, seen, value) != seen)
        seen = nf_atomic_load(place);
#endif
    return seen;
}

/* ---- Random numbers: pure functions of (seed, counter), so that no schedule can change a draw ---- */

/* Draw number `counter` of the SplitMix64 stream `seed`. A draw makes a good seed for a further stream. */
NF_SCALAR uint64_t nf_random(uint64_t seed, uint64_t counter) {
    uint64_t z = seed + (counter + 1) * UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* Uniform in [0, 1). */
NF_SCALAR double nf_uniform(uint64_t seed, uint64_t counter) {
    return (double)(nf_random(seed, counter) >> 11) * 0x1p-53;
}

/* Uniform below `count`, which fits 32 bits. */
NF_SCALAR int64_t nf_random_below(uint64_t seed, uint64_t counter, int64_t count) {
    return (int64_t)((nf_random(seed, counter) >> 32) * (uint64_t)count >> 32);
}

/* Entry `i` of a random permutation of [0, count): a Feistel network, repeated until it lands in range. */
NF_SCALAR int64_t nf_shuffled(uint64_t seed, int64_t i, int64_t count) {
    int half = (nf_bits_for(count) + 1) / 2;
    uint64_t mask = ((uint64_t)1 << half) - 1, value = (uint64_t)i;
    do {
        for (uint64_t round = 0; round < 4; round++) {
            uint64_t low = value & mask;
            value = low << half | ((value >> half) ^ (nf_random(seed, low * 4 + round) & mask));
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

#endif
