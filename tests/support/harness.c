/* The C tests' command line, reports and guards. */
#include "support/harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { SKIPPED = 77, SHOWN_FAILURES = 4, GUARD_BYTES = 256, GUARD = 0xff /* NaN, or id -1 */ };

static const char USAGE[] =
    "usage: %s BACK_END [FILTER] [--quick] [--differing] [--verbose] [--variant=N] [--cases=N,N,...]\n"
    "          [--shared-kb=N] [--no-pools]\n"
    "  BACK_END     cpu, scalar, avx2, avx512, neon or cuda; add -direct or -portable to force those "
    "kernels\n"
    "  FILTER       runs only the cases whose names contain it\n"
    "  --quick      leaves out the large cases, and the guards that would hide stray reads from a sanitizer\n"
    "  --differing  leaves out the cases that run the same code as under any other CPU back end\n"
    "  --verbose    names each case before it runs\n"
    "  --variant=N  forces a variant of the GPU's tile kernel\n"
    "  --cases=...  runs only these, counted from 1 in the order of --verbose\n"
    "  --shared-kb=N  holds a GPU's multiprocessors to so much shared memory: 64 on a T4, 100 on an L4\n"
    "  --no-pools   allocates as on a GPU without memory pools\n";

static struct {
    char kind[16];
    const char *back_end, *filter, *chosen;
    nf_internal_options internal;
    bool quick, differing, verbose;
    char name[256];
    int64_t met, cases, failed_cases, failures; /* the last is atomic, and of the case under way */
    double started;
} run;

bool on_gpu(void) {
    return strcmp(run.kind, "cuda") == 0;
}

nf_context test_context(nf_internal_options *internal) {
    nf_context context = NF_CONTEXT_INIT;
    *internal = run.internal;
    fail_allocation(internal, 0); /* earlier options may have had its address */
    context.device = on_gpu() ? "cuda" : "cpu";
    context.threads = on_gpu() ? 0 : 3;
    context.reserved = internal;
    return context;
}

bool quick_run(void) {
    return run.quick;
}

bool direct_run(void) {
    return run.internal.direct;
}

bool only_differences(void) {
    return run.differing;
}

static bool choose_back_end(const char *name) {
    size_t length = strcspn(name, "-");
    (void)snprintf(run.kind, sizeof run.kind, "%.*s", (int)length, name);
    run.internal.direct = strcmp(name + length, "-direct") == 0;
    run.internal.portable = strcmp(name + length, "-portable") == 0;
    if (name[length] && !run.internal.direct && !run.internal.portable) return false;
    if (on_gpu() || strcmp(run.kind, "cpu") == 0) return true;
    run.internal.isa = run.kind;
    const char *isas[] = {"scalar", "avx2", "avx512", "neon"};
    for (int64_t i = 0; i < COUNT(isas); i++)
        if (strcmp(run.kind, isas[i]) == 0) return true;
    return false;
}

static bool read_arguments(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--quick") == 0)
            run.quick = true;
        else if (strcmp(argv[i], "--differing") == 0)
            run.differing = true;
        else if (strcmp(argv[i], "--verbose") == 0)
            run.verbose = true;
        else if (strncmp(argv[i], "--variant=", 10) == 0)
            run.internal.tile_variant = strtol(argv[i] + 10, NULL, 10);
        else if (strncmp(argv[i], "--shared-kb=", 12) == 0)
            run.internal.shared_kb = strtol(argv[i] + 12, NULL, 10);
        else if (strcmp(argv[i], "--no-pools") == 0)
            run.internal.no_memory_pools = 1;
        else if (strncmp(argv[i], "--cases=", 8) == 0)
            run.chosen = argv[i] + 7;
        else if (argv[i][0] == '-' || run.filter)
            return false;
        else
            *(run.back_end ? &run.filter : &run.back_end) = argv[i];
    }
    return run.back_end && choose_back_end(run.back_end);
}

void start_tests(int argc, char **argv) {
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    if (!read_arguments(argc, argv)) {
        (void)fprintf(stderr, USAGE, argv[0]);
        exit(2);
    }
    run.started = nf_seconds();
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    nf_call call;
    nf_error error;
    if (nf_end(&call, nf_begin(&call, &context, NULL), &error) == NF_OK) return;
    const char *required = getenv("NEARFIELD_REQUIRE_GPU");
    bool fatal = on_gpu() && required && strcmp(required, "1") == 0;
    printf("%s %s: %s\n", fatal ? "FAIL" : "skipped", run.back_end, error.message);
    exit(fatal ? 1 : SKIPPED);
}

int finish_tests(void) {
    printf("%s: %lld cases, %lld failed, %.1f s\n", run.back_end, (long long)run.cases,
           (long long)run.failed_cases, nf_seconds() - run.started);
    return run.cases == 0 || run.failed_cases > 0;
}

/* `list` has one character before each number. */
static bool is_listed(const char *list, int64_t number) {
    for (char *end; *list; list = end)
        if (strtoll(list + 1, &end, 10) == number) return true;
    return false;
}

bool begin_case(const char *name) {
    if (run.filter && !strstr(name, run.filter)) return false;
    if (run.chosen && !is_listed(run.chosen, ++run.met)) return false;
    (void)snprintf(run.name, sizeof run.name, "%s", name);
    run.cases++;
    run.failures = 0;
    if (run.verbose) printf("%7.3f s  %s\n", nf_seconds() - run.started, name);
    return true;
}

void fail(const char *format, ...) {
    int64_t earlier = nf_atomic_add(&run.failures, 1);
    if (earlier >= SHOWN_FAILURES) return;
    char text[700];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (earlier == 0) run.failed_cases++;
    printf("FAIL %s: %s\n", run.name, text);
}

/* ---- Trials ---- */

static int64_t guard_bytes(void) {
#ifdef __SANITIZE_ADDRESS__
    return 0;
#else
    return run.quick ? 0 : GUARD_BYTES;
#endif
}

nf_status guarded(trial *t, const void *from, int64_t bytes, void **memory) {
    NF_REQUIRE(&t->call, t->buffer_count < MAX_BUFFERS, "the case has too many buffers");
    int64_t guard = guard_bytes();
    char *image, *buffer;
    NF_NEW_FILLED(t->call.host, image, bytes + 2 * guard, GUARD);
    if (from)
        memcpy(image + guard, from, (size_t)bytes);
    else
        memset(image + guard, POISON, (size_t)bytes);
    NF_NEW(t->device, buffer, bytes + 2 * guard);
    NF_COPY(t->device, buffer, image, bytes + 2 * guard);
    t->buffers[t->buffer_count++] = (nf_block){buffer + guard, bytes};
    *memory = buffer + guard;
    return NF_OK;
}

static nf_status check_guards(trial *t) {
    int64_t guard = guard_bytes();
    for (int b = 0; b < t->buffer_count; b++)
        for (int side = 0; side < 2; side++) {
            unsigned char seen[GUARD_BYTES];
            int64_t offset = side ? t->buffers[b].bytes : -guard;
            NF_COPY(t->device, seen, (char *)t->buffers[b].memory + offset, guard);
            for (int64_t i = 0; i < guard; i++)
                EXPECT(seen[i] == GUARD, "buffer %d, of %lld bytes, was overwritten at byte %lld", b,
                       (long long)t->buffers[b].bytes, (long long)(offset + i));
        }
    return NF_OK;
}

void before_operation(trial *t, int64_t spare) {
    t->used = t->device->used;
    t->limit = t->device->limit;
    t->may_refuse = spare > 0 && spare < ENOUGH_SPARE;
    if (spare) t->device->limit = t->used + spare;
}

nf_status after_operation(trial *t, const char *operation) {
    EXPECT(t->device->used == t->used, "%s kept %lld bytes of the arena", operation,
           (long long)(t->device->used - t->used));
    t->device->limit = t->limit;
    t->may_refuse = false;
    return t->device->table->wait(t->device);
}

void run_trial(const char *name, nf_status (*check)(trial *t, const void *argument), const void *argument) {
    if (!begin_case(name)) return;
    trial t = {0};
    for (const char *letter = name; *letter; letter++)
        t.seed = nf_random(t.seed, (uint64_t)*letter);
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    nf_status status = nf_begin(&t.call, &context, NULL);
    t.device = t.call.device;
    if (status == NF_OK) status = check(&t, argument);
    if (status == NF_OK) status = check_guards(&t);
    nf_error error;
    status = nf_end(&t.call, status, &error);
    EXPECT(status == NF_OK || (status == NF_NO_MEMORY && t.may_refuse), "status %d: %s", status,
           error.message);
    if (run.failures > SHOWN_FAILURES)
        printf("     and %lld more\n", (long long)run.failures - SHOWN_FAILURES);
}

double draw_uniform(trial *t) {
    return nf_uniform(t->seed, t->draws++);
}

int64_t draw_below(trial *t, int64_t count) {
    return (int64_t)(draw_uniform(t) * (double)count);
}

/* The sum of four 16-bit draws is normal enough. */
double draw_normal(trial *t) {
    uint64_t bits = nf_random(t->seed, t->draws++), sum = 0;
    for (int i = 0; i < 4; i++)
        sum += bits >> 16 * i & 0xffff;
    return ((double)sum / 65536 - 2) * sqrt(3);
}
