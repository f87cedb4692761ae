/* Stands between the library and what it allocates from. A GPU's table is caught as dlsym hands it over. */
#include "support/faults_allocations.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_ALLOCATIONS = 1 << 16 };

static struct {
    failure_mode failure_mode;
    allocation chosen, seen[MOST_ALLOCATIONS];
    int64_t seen_count, refusals, outstanding, bytes; /* atomic */
    bool mocking;
} world;

static _Thread_local allocation latest;

void set_failure_mode(failure_mode what, allocation which) {
    world.failure_mode = what;
    world.chosen = which;
    world.refusals = 0;
    if (what == RECORD) world.seen_count = 0;
}

const allocation *recorded_allocations(int64_t *count) {
    EXPECT(world.seen_count <= MOST_ALLOCATIONS, "the job makes too many allocations");
    *count = nf_min(world.seen_count, MOST_ALLOCATIONS);
    return world.seen;
}

int64_t refusals(void) {
    return world.refusals;
}

void expose(uint64_t name) {
    latest = (allocation){.thread = name};
}

int64_t outstanding(void) {
    return nf_atomic_load(&world.outstanding);
}

int64_t allocated_bytes(void) {
    return nf_atomic_load(&world.bytes);
}

static bool refused(size_t bytes) {
    nf_atomic_add(&world.bytes, (int64_t)bytes);
    if (!latest.thread) return false;
    latest.number++;
    if (world.failure_mode == RECORD)
        world.seen[nf_atomic_add(&world.seen_count, 1) % MOST_ALLOCATIONS] = latest;
    bool chosen = latest.thread == world.chosen.thread && latest.number == world.chosen.number;
    bool spent = world.failure_mode == FAIL_ALL ||
                 (world.failure_mode == FAIL_FROM_ONE && nf_atomic_load(&world.refusals));
    if (world.failure_mode == RECORD || !(chosen || spent)) return false;
    nf_atomic_add(&world.refusals, 1);
    errno = ENOMEM;
    return true;
}

static void tally(int64_t change) {
    nf_atomic_add(&world.outstanding, change);
}

static void *counted(void *memory) {
    tally(memory != NULL);
    return memory;
}

/* ---- The host ---- */

WRAP(void *, malloc, size_t bytes) {
    return refused(bytes) ? NULL : counted(REAL(malloc)(bytes));
}

WRAP(void *, calloc, size_t count, size_t bytes) {
    return refused(count * bytes) ? NULL : counted(REAL(calloc)(count, bytes));
}

WRAP(void *, realloc, void *memory, size_t bytes) {
    tally(-(memory != NULL));
    void *moved = refused(bytes) ? NULL : REAL(realloc)(memory, bytes);
    tally(moved || memory);
    return moved;
}

WRAP(void *, aligned_alloc, size_t alignment, size_t bytes) {
    return refused(bytes) ? NULL : counted(REAL(aligned_alloc)(alignment, bytes));
}

WRAP(int, posix_memalign, void **memory, size_t alignment, size_t bytes) {
    int code = refused(bytes) ? ENOMEM : REAL(posix_memalign)(memory, alignment, bytes);
    tally(code == 0);
    return code;
}

WRAP(void, free, void *memory) {
    tally(-(memory != NULL));
    REAL(free)(memory);
}

WRAP(void *, mmap, void *at, size_t bytes, int protection, int flags, int descriptor, off_t offset) {
    void *mapping =
        refused(bytes) ? MAP_FAILED : REAL(mmap)(at, bytes, protection, flags, descriptor, offset);
    tally(mapping != MAP_FAILED);
    return mapping;
}

WRAP(int, munmap, void *mapping, size_t bytes) {
    tally(-1);
    return REAL(munmap)(mapping, bytes);
}

typedef struct thread_start {
    void *(*run)(void *);
    void *argument;
    uint64_t name;
} thread_start;

static void *run_thread(void *argument) {
    thread_start self = *(thread_start *)argument;
    REAL(free)(argument);
    expose(self.name);
    void *result = self.run(self.argument);
    tally(-1);
    return result;
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *argument) {
    if (refused(0)) return EAGAIN;
    thread_start *child = REAL(malloc)(sizeof *child);
    *child = (thread_start){run, argument, latest.thread ? nf_random(latest.thread, latest.number) : 0};
    tally(1);
    int code = REAL(pthread_create)(thread, attributes, run_thread, child);
    EXPECT(code == 0, "the system has no more threads");
    return code;
}

/* ---- A mock GPU ---- */

extern const nf_device_table nf_cpu_table;

static nf_status open_mock(nf_device *device) {
    device->cards = 3;
    if (device->call->any_card) device->number = 0;
    return nf_cpu_table.open(device);
}

static nf_status describe_mock(nf_device *device, nf_device_info *info) {
    (void)snprintf(info->model, sizeof info->model, "Mock %c", device->number == 2 ? 'B' : 'A');
    return NF_OK;
}

static nf_status measure_mock(nf_device *device, int64_t *bytes) {
    (void)device;
    *bytes = INT64_C(1) << 32;
    return NF_OK;
}

static void *allocate_mock(nf_device *device, int64_t bytes) {
    (void)device;
    void *memory;
    return REAL(posix_memalign)(&memory, 64, (size_t)bytes) == 0 ? counted(memory) : NULL;
}

static nf_device_table mock_table(void) {
    nf_device_table table = nf_cpu_table;
    table.open = open_mock;
    table.describe = describe_mock;
    table.free_bytes = measure_mock;
    table.allocate = allocate_mock;
    add_uploads(&table);
    table.elkan_bytes = NULL;
    return table;
}

bool mocking(void) {
    return world.mocking;
}

void start_tests_or_mock(int argc, char **argv) {
    static char cuda[] = "cuda";
    world.mocking = argc > 1 && strcmp(argv[1], "mock") == 0;
    if (world.mocking) argv[1] = cuda;
    start_tests(argc, argv);
}

/* ---- The GPU ---- */

static nf_device_table card, wrapped_card;

static nf_status open_card(nf_device *device) {
    nf_status status = card.open(device);
    tally(status == NF_OK);
    return status;
}

static void close_card(nf_device *device) {
    tally(-1);
    card.close(device);
}

static void *allocate_on_card(nf_device *device, int64_t bytes) {
    return refused((size_t)bytes) ? NULL : counted(card.allocate(device, bytes));
}

static void release_on_card(nf_device *device, void *memory) {
    tally(-(memory != NULL));
    card.release(device, memory);
}

/* These two may make a stream, events and pinned buffers. */
static nf_status vacate_on_card(nf_device *device, int slot) {
    return refused(0) ? NF_FAIL(device->call, NF_NO_MEMORY, "no memory for a stream")
                      : card.vacate(device, slot);
}

static nf_status upload_to_card(nf_device *device, int slot, void *to, const nf_rows *from) {
    return refused(0) ? NF_FAIL(device->call, NF_NO_MEMORY, "no memory can be pinned")
                      : card.upload(device, slot, to, from);
}

WRAP(void *, dlopen, const char *path, int flags) {
    return world.mocking ? &card : REAL(dlopen)(path, flags);
}

WRAP(void *, dlsym, void *library, const char *name) {
    const nf_device_table *found = world.mocking ? NULL : REAL(dlsym)(library, name);
    if (!found && !world.mocking) return NULL;
    wrapped_card = card = found ? *found : mock_table();
    wrapped_card.open = open_card;
    wrapped_card.close = close_card;
    wrapped_card.allocate = allocate_on_card;
    wrapped_card.release = release_on_card;
    wrapped_card.vacate = vacate_on_card;
    wrapped_card.upload = upload_to_card;
    return &wrapped_card;
}
