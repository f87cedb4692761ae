/* A GPU's memory: from a pool of the process's own, in the order of the call's stream. Some virtual GPUs have
 * no pools. There every block comes from cudaMalloc, and freeing one waits for the GPU. */
#include "cuda/runtime/state.cuh"

/* Freed memory stays mapped, up to this share of the GPU, because mapping it again costs more than a small
 * job. The driver takes it back when another allocation in the process needs it. */
enum { CACHED_SHARE = 8 };

/* Kept clear of the free memory, for the driver's own needs and the pool's rounding. */
static const int64_t HEADROOM_BYTES = INT64_C(256) << 20;

/* Kept for the life of the process. */
typedef struct heap {
    cudaMemPool_t pool;
    int64_t cache;                     /* that share, in bytes */
    int64_t lasting;                   /* atomic; what the pool's threshold allows for beside it */
    int64_t cached_limit;              /* atomic; 0 unless the GPU was found to have plenty free */
    signed char admitted[NF_MAX_GPUS]; /* to the pool: 1, -1, or 0 if not yet asked */
} heap;

static heap heaps[NF_MAX_GPUS];
static pthread_mutex_t heaps_lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- Opening and closing ---- */

static cudaError_t create_pool(cudaMemPool_t *pool, int number) {
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, number};
    return cudaMemPoolCreate(pool, &properties);
}

static nf_status find_pool(nf_device *device, int64_t total_bytes) {
    heap *own = &heaps[device->number];
    if (!own->pool) {
        uint64_t threshold = own->cache = total_bytes / CACHED_SHARE;
        NF_CUDA(device, create_pool(&own->pool, device->number));
        NF_CUDA(device, cudaMemPoolSetAttribute(own->pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    }
    nf_state_of(device)->pool = own->pool;
    return NF_OK;
}

nf_status nf_cuda_free_bytes(nf_device *device, int64_t *bytes) {
    size_t unused, total;
    uint64_t reserved = 0, used = 0;
    NF_CUDA(device, cudaMemGetInfo(&unused, &total));
    if (cudaMemPool_t pool = nf_state_of(device)->pool) {
        NF_CUDA(device, cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
        NF_CUDA(device, cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    }
    int64_t available = (int64_t)(unused + reserved - used);
    *bytes = nf_max(available - nf_min(HEADROOM_BYTES, available / 2), 0);
    nf_atomic_store(&heaps[device->number].cached_limit,
                    available > (int64_t)total / 4 ? (int64_t)total / CACHED_SHARE : 0);
    return NF_OK;
}

nf_status nf_open_memory(nf_device *device, int64_t total_bytes, bool has_pools) {
    if (has_pools && !device->call->internal.no_memory_pools) {
        pthread_mutex_lock(&heaps_lock);
        nf_status status = find_pool(device, total_bytes);
        pthread_mutex_unlock(&heaps_lock);
        NF_TRY(status);
    }
    /* Asking for the free memory takes 80 us or more, so a brief call trusts what a GPU with plenty free had
     * last time. */
    device->limit = nf_atomic_load(&heaps[device->number].cached_limit);
    return device->call->brief && device->limit ? NF_OK : nf_cuda_free_bytes(device, &device->limit);
}

/* A pool's threshold counts memory in use too, so large indexes would leave no cache. */
static void allow_for_lasting(nf_device *device) {
    heap *own = &heaps[device->number];
    uint64_t used;
    if (cudaMemPoolGetAttribute(own->pool, cudaMemPoolAttrUsedMemCurrent, &used) != cudaSuccess) return;
    int64_t lasting = (int64_t)used / HEADROOM_BYTES * HEADROOM_BYTES;
    if (lasting == nf_atomic_load(&own->lasting)) return;
    uint64_t threshold = lasting + own->cache;
    pthread_mutex_lock(&heaps_lock);
    nf_atomic_store(&own->lasting, lasting);
    (void)cudaMemPoolSetAttribute(own->pool, cudaMemPoolAttrReleaseThreshold, &threshold);
    pthread_mutex_unlock(&heaps_lock);
    (void)cudaStreamSynchronize(nf_stream_of(device));
    (void)cudaMemPoolTrimTo(own->pool, threshold);
}

void nf_close_memory(nf_device *device) {
    if (!nf_state_of(device)->pool || device->call->queued) return;
    /* The pool gives back what it holds above its threshold at a synchronisation. */
    if (device->peak - device->lasting > HEADROOM_BYTES) (void)cudaStreamSynchronize(nf_stream_of(device));
    allow_for_lasting(device);
}

/* ---- Blocks ---- */

void *nf_cuda_allocate(nf_device *device, int64_t bytes) {
    void *memory;
    cudaMemPool_t pool = nf_state_of(device)->pool;
    cudaError_t error = pool ? cudaMallocFromPoolAsync(&memory, bytes, pool, nf_stream_of(device))
                             : cudaMalloc(&memory, bytes);
    if (error == cudaSuccess) return memory;
    (void)cudaGetLastError();
    return NULL;
}

void nf_cuda_release(nf_device *device, void *memory) {
    nf_cuda_state *state = nf_state_of(device);
    if (state->pool) {
        bool idle = state->idle;
        (void)cudaFreeAsync(memory, nf_stream_of(device));
        state->idle = idle;
    } else {
        (void)cudaStreamSynchronize(nf_stream_of(device)); /* cudaFree is allowed not to wait */
        (void)cudaFree(memory);
    }
}

/* ---- Peer access ---- */

enum { TRIAL_WORDS = 512, TRIAL_BYTES = TRIAL_WORDS * sizeof(uint64_t) };

static bool set_access(cudaMemPool_t pool, int peer, cudaMemAccessFlags flags) {
    cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, peer}, flags};
    return cudaMemPoolSetAccess(pool, &access, 1) == cudaSuccess;
}

/* The peer reads `from` and writes it to `to`, as a rank there would. */
static bool relay(int owner, int peer, void *to, const void *from) {
    void *between = NULL;
    cudaStream_t stream = cudaStreamPerThread;
    bool done = cudaSetDevice(peer) == cudaSuccess && cudaMalloc(&between, TRIAL_BYTES) == cudaSuccess &&
                cudaMemcpyPeerAsync(between, peer, from, owner, TRIAL_BYTES, stream) == cudaSuccess &&
                cudaMemcpyPeerAsync(to, owner, between, peer, TRIAL_BYTES, stream) == cudaSuccess &&
                cudaStreamSynchronize(stream) == cudaSuccess;
    (void)cudaFree(between);
    return cudaSetDevice(owner) == cudaSuccess && done;
}

static bool survives_relay(nf_device *device, int peer, uint64_t *block) {
    uint64_t sent[2][TRIAL_WORDS] = {}, back[TRIAL_WORDS];
    for (int i = 0; i < TRIAL_WORDS; i++)
        sent[0][i] = nf_random(device->number * NF_MAX_GPUS + peer, i);
    cudaStream_t stream = nf_stream_of(device);
    return cudaMemcpyAsync(block, sent, sizeof sent, cudaMemcpyDefault, stream) == cudaSuccess &&
           cudaStreamSynchronize(stream) == cudaSuccess &&
           relay(device->number, peer, block + TRIAL_WORDS, block) &&
           cudaMemcpyAsync(back, block + TRIAL_WORDS, sizeof back, cudaMemcpyDefault, stream) ==
               cudaSuccess &&
           cudaStreamSynchronize(stream) == cudaSuccess && memcmp(back, sent[0], sizeof back) == 0;
}

/* Behind an IOMMU, two cards may claim to reach each other and then lose every direct copy without an error.
 * So access is first tried on a pool that no other thread is using. */
static bool passes_trial(nf_device *device, int peer) {
    cudaMemPool_t pool;
    cudaStream_t stream = nf_stream_of(device);
    void *block = NULL;
    if (create_pool(&pool, device->number) != cudaSuccess) return false;
    bool passes = set_access(pool, peer, cudaMemAccessFlagsProtReadWrite) &&
                  cudaMallocFromPoolAsync(&block, 2 * TRIAL_BYTES, pool, stream) == cudaSuccess &&
                  survives_relay(device, peer, (uint64_t *)block);
    if (block) (void)cudaFreeAsync(block, stream);
    (void)cudaStreamSynchronize(stream);
    (void)set_access(pool, peer, cudaMemAccessFlagsProtNone); /* some drivers pass it on to the next pool */
    (void)cudaMemPoolDestroy(pool);
    return passes;
}

bool nf_cuda_admit(nf_device *device, int32_t number) {
    cudaMemPool_t pool = nf_state_of(device)->pool;
    if (number == device->number) return true;
    if (!pool) return false;
    pthread_mutex_lock(&heaps_lock);
    signed char *admitted = &heaps[device->number].admitted[number];
    if (!*admitted) {
        int reaches = 0;
        bool opened = cudaDeviceCanAccessPeer(&reaches, number, device->number) == cudaSuccess && reaches &&
                      passes_trial(device, number) &&
                      set_access(pool, number, cudaMemAccessFlagsProtReadWrite);
        (void)cudaGetLastError();
        *admitted = opened ? 1 : -1;
    }
    bool answer = *admitted > 0;
    pthread_mutex_unlock(&heaps_lock);
    return answer;
}
