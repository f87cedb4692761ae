/* fill, copy, upload, each, sort and scan. */
#include "ops/samples.h"
#include "steps.h"

#include <stdio.h>

typedef struct sizes {
    int64_t count, a, b;
} sizes;

static void run_sizes(const char *operation, nf_status (*check)(trial *t, const void *s), sizes s) {
    char name[128];
    (void)snprintf(name, sizeof name, "%s/%lld/%lld/%lld/", operation, (long long)s.count, (long long)s.a,
                   (long long)s.b);
    if (!quick_run() || s.count < 100000) run_trial(name, check, &s);
}

static nf_status check_fill(trial *t, const void *argument) {
    int64_t count = ((const sizes *)argument)->count;
    uint8_t *bytes, *got;
    POISONED(t, bytes, count + 1);
    OPERATE(t, 0, fill, bytes + 1, 0x5a, count);
    TO_HOST(t, got, bytes, count + 1);
    for (int64_t i = 0; i <= count; i++)
        EXPECT(got[i] == (i ? 0x5a : POISON), "byte %lld is %#x", (long long)i, got[i]);
    return NF_OK;
}

static nf_status random_rows(trial *t, int64_t count, int64_t width, int64_t pitch, nf_rows *rows) {
    uint8_t *bytes;
    ON_HOST(t, bytes, count * pitch);
    for (int64_t i = 0; i < count * pitch; i++)
        bytes[i] = (uint8_t)draw_below(t, 256);
    *rows = (nf_rows){bytes, NF_UINT8, count, width, pitch, NULL};
    return NF_OK;
}

static void expect_rows(const uint8_t *got, int64_t pitch, const nf_rows *wanted) {
    for (int64_t i = 0; i < wanted->count; i++)
        for (int64_t j = 0; j < pitch; j++) {
            int byte = j < wanted->width ? ((const uint8_t *)nf_row(wanted, i))[j] : POISON;
            EXPECT(got[i * pitch + j] == byte, "row %lld byte %lld is %#x, wanted %#x", (long long)i,
                   (long long)j, got[i * pitch + j], byte);
        }
}

/* `count` rows of `a` bytes go to the device, across it and back, and gain `b` bytes of pitch each time. */
static nf_status check_copy(trial *t, const void *argument) {
    const sizes *s = argument;
    nf_rows source;
    NF_TRY(random_rows(t, s->count, s->a, s->a + s->b, &source));
    nf_rows from = source;
    for (int leg = 0; leg < 3; leg++) {
        uint8_t *to;
        int64_t pitch = from.pitch + s->b;
        if (leg < 2)
            POISONED(t, to, s->count * pitch);
        else
            NF_NEW_FILLED(t->call.host, to, s->count * pitch, POISON);
        NF_DO(t->device, copy, to, pitch, &from);
        from.data = to;
        from.pitch = pitch;
    }
    expect_rows(from.data, from.pitch, &source);
    return NF_OK;
}

/* A GPU cuts these into pieces, between which it can be cancelled. */
static nf_status check_long_copy(trial *t, const void *argument) {
    return t->device->number == NF_HOST || quick_run() ? NF_OK : check_copy(t, argument);
}

/* Five chunks of `count` rows of `a` bytes take turns in the slots, each sent before the last has arrived;
 * through picks if `b` is set. */
static nf_status check_upload(trial *t, const void *argument) {
    const sizes *s = argument;
    int64_t chunks = 5, rows = chunks * s->count, bytes = s->count * s->a;
    if (!t->device->table->upload) return NF_OK;
    nf_rows source;
    NF_TRY(random_rows(t, rows, s->a, s->a + s->b, &source));
    int32_t *picks;
    ON_HOST(t, picks, rows);
    for (int64_t i = 0; i < rows; i++)
        picks[i] = (int32_t)draw_below(t, rows);
    source.picks = s->b ? picks : NULL;
    uint8_t *slots, *all, *got;
    POISONED(t, slots, NF_UPLOAD_SLOTS * bytes);
    POISONED(t, all, chunks * bytes);
    for (int64_t c = 0; c <= chunks; c++) {
        int slot = (int)(c % NF_UPLOAD_SLOTS), last = (int)((c + NF_UPLOAD_SLOTS - 1) % NF_UPLOAD_SLOTS);
        if (c < chunks) {
            nf_rows chunk = nf_slice(&source, c * s->count, s->count);
            NF_DO(t->device, vacate, slot);
            NF_DO(t->device, upload, slot, slots + slot * bytes, &chunk);
        }
        if (c == 0) continue;
        NF_DO(t->device, arrive, last);
        NF_COPY(t->device, all + (c - 1) * bytes, slots + last * bytes, bytes);
    }
    TO_HOST(t, got, all, chunks * bytes);
    expect_rows(got, s->a, &source);
    return NF_OK;
}

static nf_status check_each(trial *t, const void *argument) {
    int64_t count = ((const sizes *)argument)->count;
    int32_t *values, *got;
    POISONED(t, values, count);
    NF_EACH(t->device, iota, count, .values = values);
    TO_HOST(t, got, values, count);
    for (int64_t i = 0; i < count; i++)
        EXPECT(got[i] == i, "value %lld is %d", (long long)i, got[i]);
    return NF_OK;
}

/* Sorts by bits [a, b). The reference is a stable partition by each bit in turn. */
static nf_status check_sort(trial *t, const void *argument) {
    const sizes *s = argument;
    uint64_t *wanted, *ones, *keys, *got;
    ON_HOST(t, wanted, s->count);
    ON_HOST(t, ones, s->count + 1);
    for (int64_t i = 0; i < s->count; i++)
        wanted[i] = nf_random(t->seed, (uint64_t)i);
    TO_DEVICE(t, keys, wanted, s->count);
    OPERATE(t, 0, sort, keys, s->count, (int)s->a, (int)s->b);
    TO_HOST(t, got, keys, s->count);
    for (int64_t bit = s->a; bit < s->b; bit++) {
        int64_t high = 0;
        for (int64_t i = 0; i < s->count; i++) {
            uint64_t key = wanted[i - high] = ones[high] = wanted[i];
            high += (int64_t)(key >> bit & 1);
        }
        memcpy(wanted + s->count - high, ones, (size_t)high * sizeof *ones);
    }
    for (int64_t i = 0; i < s->count; i++)
        EXPECT(got[i] == wanted[i], "key %lld is %016llx, wanted %016llx", (long long)i,
               (unsigned long long)got[i], (unsigned long long)wanted[i]);
    return NF_OK;
}

static nf_status check_scan(trial *t, const void *argument) {
    int64_t count = ((const sizes *)argument)->count, *inputs, *values, *got;
    ON_HOST(t, inputs, count + 1);
    for (int64_t i = 0; i <= count; i++)
        inputs[i] = draw_below(t, INT64_C(1) << 36) - 1000;
    TO_DEVICE(t, values, inputs, count + 1);
    OPERATE(t, 0, scan, values, count);
    TO_HOST(t, got, values, count + 1);
    for (int64_t i = 0, total = 0; i <= count; total += inputs[i++])
        EXPECT(got[i] == total, "sum %lld is %lld, wanted %lld", (long long)i, (long long)got[i],
               (long long)total);
    return NF_OK;
}

void conform_memory(void) {
    static const int64_t counts[] = {0, 1, 2, 255, 4097, 65537, 300001};
    for (int64_t i = 0; i < COUNT(counts); i++) {
        run_sizes("fill", check_fill, (sizes){7 * counts[i], 0, 0});
        run_sizes("each", check_each, (sizes){counts[i], 0, 0});
        run_sizes("scan", check_scan, (sizes){counts[i], 0, 0});
        run_sizes("sort", check_sort, (sizes){counts[i], 32, 45});
    }
    static const sizes sorts[] = {
        {5000, 0, 64}, {70000, 63, 64}, {70000, 7, 40}, {5000, 32, 32}, {300, 32, 64}};
    for (int64_t i = 0; i < COUNT(sorts); i++)
        run_sizes("sort", check_sort, sorts[i]);
    static const sizes copies[] = {{1, 1, 0},    {300, 17, 0}, {300, 17, 3}, {2, 1200001, 5}, {700, 3136, 8},
                                   {1, 4096, 0}, {1, 4100, 0}, {65, 20, 0},  {65, 20, 4}};
    for (int64_t i = 0; i < COUNT(copies); i++) {
        run_sizes("copy", check_copy, copies[i]);
        run_sizes("upload", check_upload, copies[i]);
    }
    run_sizes("copy", check_long_copy, (sizes){2, 67200001, 3});
    run_sizes("copy", check_long_copy, (sizes){70001, 1001, 3});
    run_sizes("upload", check_upload, (sizes){9001, 1001, 0}); /* a row lies across two pinned buffers */
    run_sizes("upload", check_upload, (sizes){9001, 1001, 1});
}
