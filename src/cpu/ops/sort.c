/* Stable radix sort, least significant digit first, and prefix sums. Both work on fixed chunks of the
 * input: count each chunk, add the counts up in order, then let each chunk write its own part. */
#include "cpu/cpu.h"

#include <stdlib.h>

/* A digit's 2^11 write positions stay in the first-level cache. */
enum { MAX_DIGIT_BITS = 11, CHUNK = 1 << 16 };

typedef struct radix_pass {
    uint64_t *from, *to;
    int64_t count, digits;
    int shift;
    int64_t *places; /* [chunks][digits] first the counts, then where each digit goes next */
} radix_pass;

static void count_digits(void *argument, int64_t task, int worker) {
    (void)worker;
    const radix_pass p = *(const radix_pass *)argument;
    int64_t *counts = p.places + task * p.digits, end = nf_min((task + 1) * CHUNK, p.count);
    memset(counts, 0, (size_t)p.digits * sizeof *counts);
    for (int64_t i = task * CHUNK; i < end; i++)
        counts[p.from[i] >> p.shift & (p.digits - 1)]++;
}

static void place_digits(const radix_pass *p, int64_t chunks) {
    int64_t next = 0;
    for (int64_t digit = 0; digit < p->digits; digit++)
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            int64_t *place = &p->places[chunk * p->digits + digit], count = *place;
            *place = next;
            next += count;
        }
}

static void move_keys(void *argument, int64_t task, int worker) {
    (void)worker;
    const radix_pass p = *(const radix_pass *)argument;
    int64_t *places = p.places + task * p.digits, end = nf_min((task + 1) * CHUNK, p.count);
    for (int64_t i = task * CHUNK; i < end; i++) {
        uint64_t key = p.from[i];
        p.to[places[key >> p.shift & (p.digits - 1)]++] = key;
    }
}

nf_status nf_cpu_sort(nf_device *device, uint64_t *keys, int64_t count, int first_bit, int end_bit) {
    if (count < 2 || end_bit <= first_bit) return NF_OK;
    int64_t mark = nf_mark(device), chunks = nf_div_up(count, CHUNK);
    int64_t passes = nf_div_up(end_bit - first_bit, nf_clamp(nf_bits_for(count) - 2, 4, MAX_DIGIT_BITS));
    int bits = (int)nf_div_up(end_bit - first_bit, passes);
    radix_pass p = {.from = keys, .count = count};
    NF_NEW(device, p.to, count);
    NF_NEW(device, p.places, chunks << bits);
    for (p.shift = first_bit; p.shift < end_bit; p.shift += bits) {
        p.digits = (int64_t)1 << nf_min(bits, end_bit - p.shift);
        NF_TRY(nf_parallel(device, chunks, count_digits, &p));
        place_digits(&p, chunks);
        NF_TRY(nf_parallel(device, chunks, move_keys, &p));
        uint64_t *sorted = p.to;
        p.to = p.from;
        p.from = sorted;
    }
    if (p.from != keys) NF_COPY(device, keys, p.from, count);
    nf_release(device, mark);
    return NF_OK;
}

typedef struct prefix_sums {
    int64_t *values, count;
    int64_t *before; /* [chunks] first each chunk's total, then the total before it */
} prefix_sums;

static int64_t scan_from(int64_t total, int64_t *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t value = values[i];
        values[i] = total;
        total += value;
    }
    return total;
}

static void total_chunk(void *argument, int64_t task, int worker) {
    (void)worker;
    const prefix_sums *s = argument;
    int64_t total = 0, end = nf_min((task + 1) * CHUNK, s->count);
    for (int64_t i = task * CHUNK; i < end; i++)
        total += s->values[i];
    s->before[task] = total;
}

static void scan_chunk(void *argument, int64_t task, int worker) {
    (void)worker;
    const prefix_sums *s = argument;
    scan_from(s->before[task], s->values + task * CHUNK, nf_min(CHUNK, s->count - task * CHUNK));
}

nf_status nf_cpu_scan(nf_device *device, int64_t *values, int64_t count) {
    int64_t mark = nf_mark(device), chunks = nf_div_up(count, CHUNK);
    if (chunks <= 2) {
        values[count] = scan_from(0, values, count);
        return NF_OK;
    }
    prefix_sums s = {values, count, NULL};
    NF_NEW(device, s.before, chunks);
    NF_TRY(nf_parallel(device, chunks, total_chunk, &s));
    values[count] = scan_from(0, s.before, chunks);
    NF_TRY(nf_parallel(device, chunks, scan_chunk, &s));
    nf_release(device, mark);
    return NF_OK;
}

/* ---- A few neighbours, on one thread ---- */

enum { MAX_INSERTION_SORT = 24, MAX_MERGE_SORT = 1024 };

static int compare_neighbors(const void *a, const void *b) {
    nf_neighbor x = *(const nf_neighbor *)a, y = *(const nf_neighbor *)b;
    return (x > y) - (x < y);
}

/* Each newcomer passes the whole way down, so that no branch depends on a distance. */
static void insertion_sort(nf_neighbor *neighbors, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        nf_neighbor carried = neighbors[i];
        for (int64_t j = i; j > 0; j--) {
            nf_neighbor other = neighbors[j - 1];
            neighbors[j] = other > carried ? other : carried;
            carried = other > carried ? carried : other;
        }
        neighbors[0] = carried;
    }
}

/* Merges from both ends at once, without a branch. Neither end can pass a half before the two meet. */
static void merge_sort(nf_neighbor *neighbors, int64_t count, nf_neighbor *room) {
    if (count <= MAX_INSERTION_SORT) {
        insertion_sort(neighbors, count);
        return;
    }
    int64_t half = count / 2, a = 0, b = half, last_a = half - 1, last_b = count - 1;
    merge_sort(neighbors, half, room);
    merge_sort(neighbors + half, count - half, room);
    memcpy(room, neighbors, (size_t)count * sizeof *room);
    for (int64_t i = 0; i < half; i++) {
        bool a_first = room[a] <= room[b], a_last = room[last_a] > room[last_b];
        neighbors[i] = a_first ? room[a] : room[b];
        neighbors[count - 1 - i] = a_last ? room[last_a] : room[last_b];
        a += a_first;
        b += !a_first;
        last_a -= a_last;
        last_b -= !a_last;
    }
    if (count % 2) neighbors[half] = room[a <= last_a ? a : b];
}

void nf_sort_neighbors(nf_neighbor *neighbors, int64_t count) {
    nf_neighbor room[MAX_MERGE_SORT];
    if (count <= MAX_MERGE_SORT)
        merge_sort(neighbors, count, room);
    else
        qsort(neighbors, (size_t)count, sizeof *neighbors, compare_neighbors);
}
