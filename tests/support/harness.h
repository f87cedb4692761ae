/* What the C tests share: back ends by name, running a case, reporting, and guarded device memory. */
#ifndef NF_TESTS_SUPPORT_HARNESS_H
#define NF_TESTS_SUPPORT_HARNESS_H

#include "ops/entry.h"
#include "support/instruments.h"

#define COUNT(array) ((int64_t)(sizeof(array) / sizeof *(array)))

/* Reads the command line and opens the back end once. Exits if there is nothing to run. */
void start_tests(int argc, char **argv);
/* Prints the totals, and returns the exit status. */
int finish_tests(void);

/* A context for the back end under test. `internal` gets its options, and must outlive it. */
nf_context test_context(nf_internal_options *internal);
bool quick_run(void);
bool direct_run(void);
bool only_differences(void);

bool on_gpu(void);

/* Returns false if the filter leaves the case out. Failures are counted against it until the next begins. */
bool begin_case(const char *name);

/* Prints the first few failures of a case. Any thread may call it. */
NF_PRINTF(1) void fail(const char *format, ...);

#define EXPECT(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* ---- Cases that drive the device table ---- */

enum { MAX_BUFFERS = 64, POISON = 0xcd };

typedef struct trial {
    nf_call call;
    nf_device *device;
    uint64_t seed, draws; /* the seed comes from the case's name, so a case repeats when run alone */
    nf_block buffers[MAX_BUFFERS];
    int buffer_count;
    int64_t used, limit; /* of the device, before the operation */
    bool may_refuse;     /* NF_NO_MEMORY is a right answer too */
} trial;

/* Runs `check` in a call of its own, and then looks at the guards of its buffers. */
void run_trial(const char *name, nf_status (*check)(trial *t, const void *argument), const void *argument);

int64_t draw_below(trial *t, int64_t count);
double draw_uniform(trial *t);
double draw_normal(trial *t);

/* Device memory between guards, holding a copy of `from`, or POISON if that is NULL. */
NF_CHECKED nf_status guarded(trial *t, const void *from, int64_t bytes, void **memory);

#define TO_DEVICE(t, pointer, from, count)                                                                   \
    do {                                                                                                     \
        void *buffer_;                                                                                       \
        NF_TRY(guarded(t, from, (count) * (int64_t)sizeof *(pointer), &buffer_));                            \
        (pointer) = buffer_;                                                                                 \
    } while (0)

#define POISONED(t, pointer, count) TO_DEVICE(t, pointer, NULL, count)
#define ON_HOST(t, pointer, count) NF_NEW_FILLED((t)->call.host, pointer, count, 0)

#define TO_HOST(t, pointer, from, count)                                                                     \
    do {                                                                                                     \
        ON_HOST(t, pointer, count);                                                                          \
        NF_COPY((t)->device, pointer, from, count);                                                          \
    } while (0)

/* Runs an operation with only `spare` bytes to spare (0 for no limit), which it must give back. */
#define OPERATE(t, spare, operation, ...)                                                                    \
    do {                                                                                                     \
        before_operation(t, spare);                                                                          \
        NF_DO((t)->device, operation, __VA_ARGS__);                                                          \
        NF_TRY(after_operation(t, #operation));                                                              \
    } while (0)

/* No back end may need more than this for a case that limits its memory; with less, it may refuse. */
enum { ENOUGH_SPARE = 1 << 20 };

void before_operation(trial *t, int64_t spare);
NF_CHECKED nf_status after_operation(trial *t, const char *operation);

#endif
