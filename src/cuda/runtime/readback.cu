/* Reading a few words back from a GPU. A copy engine and a wait for the stream would take 10 us longer than
 * this: a kernel writes the words into a tray of pinned memory, which the host watches. Each goes in one
 * store with a sign that it has come, so no fence is needed. */
#include "cuda/runtime/state.cuh"

enum { TRAYS = 32, THREADS = 256 };

/* After this long the host leaves the waiting to the driver, which also learns of a kernel's failure. */
static const double WATCHED_SECONDS = 1e-3;

static const int64_t ARRIVED = INT64_C(1) << 32;

typedef struct tray {
    int64_t taken;                    /* atomic */
    int64_t words[NF_READBACK_WORDS]; /* all 0 unless it is taken */
} tray;

/* They last as long as the process, and every card reaches them. NULL if they cannot be had. */
static tray *pin_trays(void) {
    tray *trays;
    if (cudaHostAlloc(&trays, TRAYS * sizeof *trays, cudaHostAllocPortable) == cudaSuccess)
        return (tray *)memset(trays, 0, TRAYS * sizeof *trays);
    (void)cudaGetLastError();
    return NULL;
}

static tray *take_tray(void) {
    static tray *const trays = pin_trays();
    for (int i = 0; trays && i < TRAYS; i++)
        if (!__atomic_exchange_n(&trays[i].taken, 1, __ATOMIC_ACQUIRE)) return &trays[i];
    return NULL;
}

static __global__ void __launch_bounds__(THREADS)
    fill_tray(int64_t *to, const uint32_t *from, int64_t count) {
    if (global_thread() < count) nf_atomic_store(&to[global_thread()], ARRIVED | from[global_thread()]);
}

static nf_status empty_tray(nf_device *device, tray *own, char *to, int64_t count) {
    double deadline = nf_seconds() + WATCHED_SECONDS;
    for (int64_t i = 0; i < count; i++) {
        while (!nf_atomic_load(&own->words[i]))
            if (nf_seconds() > deadline) NF_TRY(nf_cuda_wait(device));
        uint32_t word = (uint32_t)nf_atomic_load(&own->words[i]);
        memcpy(to + i * sizeof word, &word, sizeof word);
        own->words[i] = 0;
    }
    return NF_OK;
}

/* A tray that failed stays taken, since its kernel may yet write to it. */
nf_status nf_read_back(nf_device *device, void *to, const uint32_t *from, int64_t count) {
    tray *own = take_tray();
    if (!own) {
        NF_CUDA(device,
                cudaMemcpyAsync(to, from, count * sizeof *from, cudaMemcpyDefault, nf_stream_of(device)));
        return nf_cuda_wait(device);
    }
    NF_LAUNCH(device, fill_tray, nf_div_up(count, THREADS), THREADS, 0, own->words, from, count);
    (void)cudaStreamQuery(nf_stream_of(device)); /* some drivers hold a launch back until they are asked */
    (void)cudaGetLastError();
    NF_TRY(empty_tray(device, own, (char *)to, count));
    __atomic_store_n(&own->taken, 0, __ATOMIC_RELEASE);
    nf_state_of(device)->idle = true;
    return NF_OK;
}
