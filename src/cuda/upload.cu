/* Host rows to the GPU, on a stream of their own. Pinned rows go straight. The driver moves pageable ones at
 * a seventh of that speed, so they, and picked rows, are gathered by the host's threads into a ring of pinned
 * buffers. */
#include "cuda/state.cuh"

/* Pinning costs 0.44 s a gigabyte, so the ring is small and outlives the call. A buffer holds the longest
 * row. */
static const int64_t BUFFER_BYTES = NF_MAX_WIDTH * 8;
static const int64_t TASK_BYTES = 256 << 10;

/* Rings that no call is using, linked through their first word. */
static struct {
    pthread_mutex_t lock;
    char *first;
} idle_rings = {PTHREAD_MUTEX_INITIALIZER, NULL};

static nf_status borrow_ring(nf_device *device, nf_uploads *uploads) {
    pthread_mutex_lock(&idle_rings.lock);
    uploads->staging = idle_rings.first;
    if (uploads->staging) idle_rings.first = *(char **)uploads->staging;
    pthread_mutex_unlock(&idle_rings.lock);
    if (!uploads->staging)
        NF_CUDA(device,
                cudaHostAlloc(&uploads->staging, STAGING_BUFFERS * BUFFER_BYTES, cudaHostAllocPortable));
    for (int i = 0; i < STAGING_BUFFERS; i++)
        NF_CUDA(device, cudaEventCreateWithFlags(&uploads->drained[i], cudaEventDisableTiming));
    return NF_OK;
}

static nf_status open_uploads(nf_device *device, nf_uploads *uploads) {
    NF_CUDA(device, cudaStreamCreateWithFlags(&uploads->stream, cudaStreamNonBlocking));
    for (int slot = 0; slot < NF_UPLOAD_SLOTS; slot++) {
        NF_CUDA(device, cudaEventCreateWithFlags(&uploads->vacated[slot], cudaEventDisableTiming));
        NF_CUDA(device, cudaEventCreateWithFlags(&uploads->arrived[slot], cudaEventDisableTiming));
    }
    return NF_OK;
}

static void destroy_events(const cudaEvent_t *events, int count) {
    for (int i = 0; i < count; i++)
        if (events[i]) (void)cudaEventDestroy(events[i]);
}

void nf_close_uploads(nf_uploads *uploads) {
    if (!uploads->stream) return;
    (void)cudaStreamSynchronize(uploads->stream);
    (void)cudaStreamDestroy(uploads->stream);
    destroy_events(uploads->vacated, NF_UPLOAD_SLOTS);
    destroy_events(uploads->arrived, NF_UPLOAD_SLOTS);
    destroy_events(uploads->drained, STAGING_BUFFERS);
    if (!uploads->staging) return;
    pthread_mutex_lock(&idle_rings.lock);
    *(char **)uploads->staging = idle_rings.first;
    idle_rings.first = uploads->staging;
    pthread_mutex_unlock(&idle_rings.lock);
}

nf_status nf_cuda_vacate(nf_device *device, int slot) {
    nf_uploads *uploads = &nf_state_of(device)->uploads;
    if (!uploads->stream) NF_TRY(open_uploads(device, uploads));
    NF_CUDA(device, cudaEventRecord(uploads->vacated[slot], nf_stream_of(device)));
    return NF_OK;
}

nf_status nf_cuda_arrive(nf_device *device, int slot) {
    NF_CUDA(device, cudaStreamWaitEvent(nf_stream_of(device), nf_state_of(device)->uploads.arrived[slot]));
    return NF_OK;
}

typedef struct gathering {
    char *to;
    nf_rows from;
    int64_t task_rows;
} gathering;

static void gather_task(void *argument, int64_t task, int) {
    const gathering *self = (const gathering *)argument;
    int64_t bytes = nf_row_bytes(&self->from), first = task * self->task_rows;
    int64_t end = nf_min(first + self->task_rows, self->from.count);
    int64_t run = self->from.picks || self->from.pitch != bytes ? 1 : end - first;
    for (int64_t row = first; row < end; row += run)
        memcpy(self->to + row * bytes, nf_row(&self->from, row), run * bytes);
}

static nf_status stage_rows(nf_device *device, nf_uploads *uploads, char *to, const nf_rows *from) {
    int64_t bytes = nf_row_bytes(from), step = BUFFER_BYTES / bytes;
    if (!uploads->staging) NF_TRY(borrow_ring(device, uploads));
    for (int64_t first = 0; first < from->count; first += step) {
        int buffer = uploads->next_buffer;
        uploads->next_buffer = (buffer + 1) % STAGING_BUFFERS;
        gathering job = {uploads->staging + buffer * BUFFER_BYTES,
                         nf_slice(from, first, nf_min(step, from->count - first)),
                         nf_div_up(TASK_BYTES, bytes)};
        NF_CUDA(device, cudaEventSynchronize(uploads->drained[buffer]));
        NF_TRY(nf_parallel(device, nf_div_up(job.from.count, job.task_rows), gather_task, &job));
        NF_CUDA(device, cudaMemcpyAsync(to + first * bytes, job.to, job.from.count * bytes,
                                        cudaMemcpyHostToDevice, uploads->stream));
        NF_CUDA(device, cudaEventRecord(uploads->drained[buffer], uploads->stream));
    }
    return NF_OK;
}

nf_status nf_cuda_upload(nf_device *device, int slot, void *to, const nf_rows *from) {
    nf_uploads *uploads = &nf_state_of(device)->uploads;
    NF_CUDA(device, cudaSetDevice(device->number)); /* this may be a thread of its own */
    /* Waiting for this slot's last upload keeps the host from running far ahead, where it could not be
     * cancelled. */
    NF_CUDA(device, cudaEventSynchronize(uploads->arrived[slot]));
    NF_CUDA(device, cudaStreamWaitEvent(uploads->stream, uploads->vacated[slot]));
    bool straight = !from->picks && (from->count * nf_row_bytes(from) <= TASK_BYTES ||
                                     nf_memory_kind(from->data) == cudaMemoryTypeHost);
    nf_status status =
        straight
            ? nf_cuda_check(device, nf_copy_rows(to, nf_row_bytes(from), from, uploads->stream), "upload")
            : stage_rows(device, uploads, (char *)to, from);
    /* The arena is about to free `to`, in the order of another stream. */
    if (status != NF_OK) (void)cudaStreamSynchronize(uploads->stream);
    NF_TRY(status);
    NF_CUDA(device, cudaEventRecord(uploads->arrived[slot], uploads->stream));
    return NF_OK;
}
