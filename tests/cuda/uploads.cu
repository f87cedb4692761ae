/* The plug-in's uploads, without a GPU: under ThreadSanitizer, and with each thing that they ask for refused
 * in turn. This is compiled as host code, over a runtime whose streams do their work as late as CUDA allows.
 */
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

static std::atomic<int> asked, refused, held;

static bool refuses(void) {
    return ++asked == refused;
}

#define __cvta_generic_to_shared (size_t)
#define calloc(...) (refuses() ? NULL : calloc(__VA_ARGS__))
#define pthread_create(...) (refuses() ? EAGAIN : pthread_create(__VA_ARGS__))
#include "cuda/runtime/staging.cu"
#include "cuda/runtime/upload.cu"

/* ---- The runtime ---- */

struct CUstream_st {
    std::vector<std::function<void()>> work;
    size_t done = 0;
};

struct CUevent_st {
    cudaStream_t stream;
    size_t mark;
};

static std::mutex driver;
static CUstream_st main_stream;

static void run_to(CUevent_st event) {
    while (event.stream && event.stream->done < event.mark)
        event.stream->work[event.stream->done++]();
}

static cudaError_t locked(const std::function<void()> &action) {
    std::lock_guard<std::mutex> guard(driver);
    action();
    return cudaSuccess;
}

static cudaError_t unless_refused(const std::function<void()> &action) {
    return refuses() ? cudaErrorMemoryAllocation : locked(action);
}

cudaError_t cudaSetDevice(int) {
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) {
    return unless_refused([&] { *memory = malloc(bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    return unless_refused([&] { *stream = new CUstream_st, held++; });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    return unless_refused([&] { *event = new CUevent_st{}, held++; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return locked([&] { run_to({&main_stream, main_stream.work.size()}), delete stream, held--; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return locked([&] { delete event, held--; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return locked([&] { *event = {stream, stream->work.size()}; });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    return locked([&] { stream->work.push_back([then = *event] { run_to(then); }); });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    return unless_refused([&] { stream->work.push_back([=] { memcpy(to, from, bytes); }); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return locked([&] { run_to(*event); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return locked([&] { run_to({stream, stream->work.size()}); });
}

/* ---- The rest of the plug-in ---- */

nf_status nf_cuda_check(nf_device *device, cudaError_t error, const char *what) {
    return error == cudaSuccess ? NF_OK : NF_FAIL(device->call, NF_NO_MEMORY, "%s", what);
}

cudaStream_t nf_stream_of(const nf_device *) {
    return &main_stream;
}

cudaMemoryType nf_memory_kind(const void *) {
    return cudaMemoryTypeUnregistered;
}

cudaError_t nf_copy_rows(void *to, int64_t, const nf_rows *from, cudaStream_t stream) {
    return cudaMemcpyAsync(to, from->data, from->count * from->pitch, cudaMemcpyDefault, stream);
}

/* ---- The test ---- */

enum { WIDTH = 1001 };

/* As nf_stream does it. */
static nf_status pass(nf_device *device, const nf_rows *rows, int chunks, char *slots, char *all) {
    int64_t count = rows->count / chunks, bytes = count * WIDTH;
    for (int chunk = 0; chunk <= chunks; chunk++) {
        int slot = chunk % NF_UPLOAD_SLOTS, last = (chunk + NF_UPLOAD_SLOTS - 1) % NF_UPLOAD_SLOTS;
        if (chunk < chunks) {
            nf_rows part = nf_slice(rows, chunk * count, count);
            NF_TRY(nf_cuda_vacate(device, slot));
            NF_TRY(nf_cuda_upload(device, slot, slots + slot * bytes, &part));
        }
        if (chunk == 0) continue;
        NF_TRY(nf_cuda_arrive(device, last));
        NF_CUDA(device, cudaMemcpyAsync(all + (chunk - 1) * bytes, slots + last * bytes, bytes,
                                        cudaMemcpyDefault, &main_stream));
    }
    return NF_OK;
}

/* Whether the rows came through, or else a refusal was reported; and nothing is left either way. */
static bool sends(int chunks, int64_t count, bool picked, int threads) {
    std::vector<uint64_t> words(chunks * count * WIDTH / 8 + 1);
    std::vector<int32_t> picks(chunks * count);
    std::vector<char> slots(NF_UPLOAD_SLOTS * count * WIDTH), all(chunks * count * WIDTH);
    for (size_t i = 0; i < words.size(); i++)
        words[i] = (i + 1) * 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < picks.size(); i++)
        picks[i] = (int32_t)(i * 7919 % picks.size());
    nf_rows rows = {words.data(), NF_UINT8, chunks * count, WIDTH, WIDTH, picked ? picks.data() : NULL};
    nf_call call = {};
    nf_device device = {};
    device.call = &call, device.threads = threads;

    asked = 0;
    nf_status status = pass(&device, &rows, chunks, slots.data(), all.data());
    nf_close_uploads(&nf_state_of(&device)->uploads);
    bool right =
        held == 0 && status == call.status && (status == NF_OK || (status == NF_NO_MEMORY && refused));
    for (int64_t row = 0; status == NF_OK && row < rows.count; row++)
        right &= memcmp(&all[row * WIDTH], nf_row(&rows, row), WIDTH) == 0;
    if (!right)
        printf("FAIL with %lld rows, picked %d, %d threads, refusal %d: %s\n", (long long)count, picked,
               threads, refused.load(), call.error.message);
    return right;
}

int main(void) {
    bool right = true;
    do {
        refused++;
        free(std::exchange(idle_rings.first, nullptr)); /* so that pinning is asked for again */
        right &= sends(3, 1100, false, 3);
    } while (refused <= asked);
    printf("%d refusals\n", refused.exchange(0) - 1);
    right &= sends(6, 40, false, 4) && sends(6, 40, true, 1) && sends(6, 2000, true, 4);
    right &= sends(2, 2 * BUFFER_BYTES / WIDTH + 600, false, 5); /* more than the ring holds */
    return !right;
}
