/* The driver moves pageable rows at a seventh of the bus's speed. So threads of ours gather them, and picked
 * rows, into a ring of pinned buffers, and whichever fills a buffer sends it.
 *
 * Copying within the host is slower than the bus, so the threads must never wait for each other: they go from
 * buffer to buffer and from upload to upload. With a barrier after each buffer they moved as little as half
 * as much.
 *
 * Pinning the caller's rows where they lie would cost only 0.06 s a gigabyte, but meanwhile any other
 * thread's copy that began within them and ended beyond would fail. */
#include "cuda/runtime/state.cuh"

#include <sched.h>
#include <stdlib.h>

/* Pinning costs 0.44 s a gigabyte, so the ring is small and outlives the call. */
enum { BUFFERS = 4, BUFFER_BYTES = 16 << 20, MOST_THREADS = 32 };

/* Most waits are far shorter than a thread takes to wake, so it yields this many times before it sleeps. */
enum { SPINS = 1000 };

/* An upload's bytes, as they will lie on the device. A chunk is one buffer's share of them. */
typedef struct transfer {
    char *to;
    nf_rows from;
    int64_t bytes, chunked, sent;
    bool pending;
} transfer;

typedef struct chunk {
    int slot;
    int64_t first, bytes, taken, gathered;
    cudaEvent_t drained;
} chunk;

struct nf_staging {
    nf_device *device;
    char *ring;
    pthread_t threads[MOST_THREADS];
    int started;

    pthread_mutex_t lock; /* of all that follows */
    pthread_cond_t changed, finished;
    transfer transfers[NF_UPLOAD_SLOTS];
    chunk chunks[BUFFERS];
    int newest_slot, buffer;
    bool opening, closing;
    int64_t changes; /* also peeked at without the lock */
};

/* ---- The threads. Their failures stay in the call, and bytes are then counted but no longer moved. ---- */

static void take_lock(nf_staging *self) {
    for (int spin = 0; spin < SPINS; spin++, sched_yield())
        if (pthread_mutex_trylock(&self->lock) == 0) return;
    pthread_mutex_lock(&self->lock);
}

static void announce_change(nf_staging *self) {
    nf_atomic_add(&self->changes, 1);
    pthread_cond_broadcast(&self->changed);
}

static void await_change(nf_staging *self) {
    int64_t seen = self->changes;
    pthread_mutex_unlock(&self->lock);
    for (int spin = 0; spin < SPINS && nf_atomic_load(&self->changes) == seen; spin++)
        sched_yield();
    take_lock(self);
    if (self->changes == seen) pthread_cond_wait(&self->changed, &self->lock);
}

static bool has_failed(const nf_staging *self) {
    return nf_poll(self->device->call) != NF_OK;
}

static nf_status make_current(const nf_staging *self) {
    return nf_cuda_check(self->device, cudaSetDevice(self->device->number), "upload");
}

static nf_status await_draining(const nf_staging *self, const chunk *sent) {
    return nf_cuda_check(self->device, cudaEventSynchronize(sent->drained), "upload");
}

/* The bytes may begin and end within rows. */
static void gather(char *to, const nf_rows *from, int64_t first, int64_t bytes) {
    int64_t row_bytes = nf_row_bytes(from);
    if (!from->picks && from->pitch == row_bytes) row_bytes *= from->count;
    for (int64_t row = first / row_bytes, skipped = first % row_bytes; bytes > 0; row++, skipped = 0) {
        int64_t run = nf_min(row_bytes - skipped, bytes);
        memcpy(to, (const char *)nf_row(from, row) + skipped, run);
        to += run;
        bytes -= run;
    }
}

/* Begins the next chunk of the oldest transfer, unless there is none or its buffer is still being filled. */
static bool open_chunk(nf_staging *self) {
    int buffer = (self->buffer + 1) % BUFFERS, slot = -1;
    for (int age = 0; age < NF_UPLOAD_SLOTS; age++) {
        int older = (self->newest_slot + NF_UPLOAD_SLOTS - age) % NF_UPLOAD_SLOTS;
        if (self->transfers[older].chunked < self->transfers[older].bytes) slot = older;
    }
    chunk *next = &self->chunks[buffer];
    if (slot < 0 || self->opening || next->gathered < next->bytes) return false;

    self->opening = true;
    pthread_mutex_unlock(&self->lock);
    (void)await_draining(self, next);
    take_lock(self);
    self->opening = false;

    transfer *upload = &self->transfers[slot];
    *next = {slot, upload->chunked, nf_min(upload->bytes - upload->chunked, BUFFER_BYTES), 0,
             0,    next->drained};
    upload->chunked += next->bytes;
    self->buffer = buffer;
    announce_change(self);
    return true;
}

static nf_status queue_copy(const nf_staging *self, const chunk *full, const char *staged) {
    nf_device *device = self->device;
    const nf_uploads *uploads = &nf_state_of(device)->uploads;
    NF_CUDA(device, cudaStreamWaitEvent(uploads->stream, uploads->vacated[full->slot]));
    NF_CUDA(device, cudaMemcpyAsync(self->transfers[full->slot].to + full->first, staged, full->bytes,
                                    cudaMemcpyHostToDevice, uploads->stream));
    NF_CUDA(device, cudaEventRecord(full->drained, uploads->stream));
    const transfer *upload = &self->transfers[full->slot];
    if (!upload->pending) NF_CUDA(device, cudaEventRecord(uploads->arrived[full->slot], uploads->stream));
    return NF_OK;
}

static void do_task(nf_staging *self) {
    chunk *own = &self->chunks[self->buffer];
    transfer *upload = &self->transfers[own->slot];
    char *staged = self->ring + (int64_t)self->buffer * BUFFER_BYTES;
    int64_t first = own->taken, bytes = nf_min(own->bytes - first, NF_STAGED_TASK_BYTES);
    own->taken += bytes;
    pthread_mutex_unlock(&self->lock);
    if (!has_failed(self)) gather(staged + first, &upload->from, own->first + first, bytes);
    take_lock(self);
    if ((own->gathered += bytes) < own->bytes) return;

    upload->pending = (upload->sent += own->bytes) < upload->bytes;
    if (!has_failed(self)) (void)queue_copy(self, own, staged);
    if (!upload->pending) pthread_cond_broadcast(&self->finished);
}

static void *work(void *argument) {
    nf_staging *self = (nf_staging *)argument;
    (void)make_current(self);
    take_lock(self);
    while (!self->closing) {
        const chunk *current = &self->chunks[self->buffer];
        if (current->taken < current->bytes || open_chunk(self))
            do_task(self);
        else
            await_change(self);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* ---- Opening and closing ---- */

/* Rings that no call is using, linked through their first word. */
static struct {
    pthread_mutex_t lock;
    char *first;
} idle_rings = {PTHREAD_MUTEX_INITIALIZER, NULL};

static nf_status borrow_ring(nf_staging *self) {
    pthread_mutex_lock(&idle_rings.lock);
    char *ring = idle_rings.first;
    if (ring) idle_rings.first = *(char **)ring;
    pthread_mutex_unlock(&idle_rings.lock);
    if (!ring) NF_CUDA(self->device, cudaHostAlloc(&ring, BUFFERS * BUFFER_BYTES, cudaHostAllocPortable));
    self->ring = ring;
    return NF_OK;
}

nf_status nf_open_staging(nf_device *device, nf_staging **opened) {
    nf_staging *self = *opened = (nf_staging *)calloc(1, sizeof *self);
    if (!self) return NF_FAIL_ALLOCATION(device->call);
    self->device = device;
    self->lock = PTHREAD_MUTEX_INITIALIZER;
    self->changed = PTHREAD_COND_INITIALIZER;
    nf_system_open_condition(&self->finished);
    for (int i = 0; i < BUFFERS; i++)
        NF_CUDA(device, cudaEventCreateWithFlags(&self->chunks[i].drained, cudaEventDisableTiming));
    return NF_OK;
}

void nf_close_staging(nf_staging *self) {
    if (!self) return;
    take_lock(self);
    self->closing = true;
    announce_change(self);
    pthread_mutex_unlock(&self->lock);
    for (int i = 0; i < self->started; i++)
        pthread_join(self->threads[i], NULL);
    for (int i = 0; i < BUFFERS && self->chunks[i].drained; i++)
        (void)cudaEventDestroy(self->chunks[i].drained);
    if (self->ring) {
        pthread_mutex_lock(&idle_rings.lock);
        *(char **)self->ring = idle_rings.first;
        idle_rings.first = self->ring;
        pthread_mutex_unlock(&idle_rings.lock);
    }
    free(self);
}

/* ---- Transfers ---- */

/* Threads that the system refuses are done without. */
static void start_threads(nf_staging *self, int64_t wanted) {
    while (self->started < nf_min(wanted, MOST_THREADS) &&
           pthread_create(&self->threads[self->started], NULL, work, self) == 0)
        self->started++;
}

nf_status nf_start_transfer(nf_staging *self, int slot, void *to, const nf_rows *from) {
    nf_device *device = self->device;
    if (!self->ring) NF_TRY(borrow_ring(self));
    int64_t bytes = from->count * nf_row_bytes(from);
    start_threads(self, 1);
    if (!self->started) return NF_FAIL(device->call, NF_NO_MEMORY, "the host has no room for another thread");
    take_lock(self);
    self->transfers[slot] = {(char *)to, *from, bytes, 0, 0, bytes > 0};
    self->newest_slot = slot;
    announce_change(self);
    pthread_mutex_unlock(&self->lock);
    /* One core is left for the thread that drives the GPU. */
    start_threads(self, nf_min(device->threads - 1, bytes / NF_STAGED_TASK_BYTES));
    return NF_OK;
}

nf_status nf_await_transfer(nf_staging *self, int slot) {
    return self ? nf_await_flag(self->device->call, &self->finished, &self->lock,
                                &self->transfers[slot].pending)
                : NF_OK;
}
