/* The GPUs: what is known of each, and opening and closing one for a call. */
#include "cuda/runtime/state.cuh"

#include <cuda.h>
#include <stdio.h>

enum { MAX_GPUS = 64 };

/* Freed memory stays mapped, up to this share of the GPU, because mapping it again costs more than a small
 * job. The driver takes it back when another allocation in the process needs it. */
enum { CACHED_SHARE = 8 };

/* Kept clear of the free memory, for the driver's own needs and the pool's rounding. */
static const int64_t HEADROOM_BYTES = INT64_C(256) << 20;

/* What is learnt about a GPU once, and kept for the life of the process. */
static struct {
    pthread_mutex_t lock;
    nf_gpu gpus[MAX_GPUS];
    cudaMemPool_t pools[MAX_GPUS];
    signed char admitted[MAX_GPUS][MAX_GPUS]; /* to the first's pool: 1, -1, or 0 if not yet asked */
    int64_t cached_limits[MAX_GPUS];          /* atomic; 0 unless the GPU was found to have plenty free */
    int64_t caches[MAX_GPUS];                 /* that share, in bytes */
    int64_t lasting[MAX_GPUS];                /* atomic; what the pool's threshold allows for beside it */
    decltype(&cuCtxGetCurrent) get_context;
    decltype(&cuCtxSetCurrent) set_context;
} known = {PTHREAD_MUTEX_INITIALIZER, {}, {}, {}, {}, {}, {}, NULL, NULL};

nf_status nf_cuda_check(nf_device *device, cudaError_t error, const char *what) {
    if (error == cudaSuccess) return NF_OK;
    (void)cudaGetLastError(); /* or the next call would report it again */
    if (error == cudaErrorMemoryAllocation)
        return NF_FAIL(device->call, NF_NO_MEMORY, "cuda:%d is out of memory (in %.100s)", device->number,
                       what);
    return NF_FAIL(device->call, NF_DEVICE_ERROR, "cuda:%d failed: %s (in %.100s)", device->number,
                   cudaGetErrorString(error), what);
}

nf_status nf_check_launch(nf_device *device, int64_t shared_bytes, const char *kernel) {
    bool fits = shared_bytes <= nf_gpu_of(device)->shared_bytes;
    return nf_cuda_check(device, fits ? cudaGetLastError() : cudaErrorLaunchOutOfResources, kernel);
}

const nf_gpu *nf_gpu_of(const nf_device *device) {
    return &nf_state_of(device)->gpu;
}

cudaMemPool_t nf_memory_pool_of(const nf_device *device) {
    return known.pools[device->number];
}

cudaStream_t nf_stream_of(const nf_device *device) {
    cudaStream_t own = nf_state_of(device)->own_stream;
    return own ? own : (cudaStream_t)device->call->context.stream;
}

void *nf_driver_function(const char *name) {
    void *function = NULL;
    (void)cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, NULL);
    return function;
}

/* ---- Opening and closing ---- */

static __global__ void probe(void) {
}

static nf_gpu within_forced_limit(nf_gpu gpu, int64_t kilobytes) {
    if (kilobytes == 0 || kilobytes << 10 >= gpu.multiprocessor_shared_bytes) return gpu;
    gpu.multiprocessor_shared_bytes = (int)kilobytes << 10;
    gpu.shared_bytes = (int)(kilobytes - (kilobytes > 64)) << 10; /* from sm_80 on, 1 KB is the driver's */
    return gpu;
}

static nf_status read_properties(nf_device *device) {
    int number = device->number;
    if (known.pools[number]) return NF_OK;
    cudaDeviceProp gpu;
    NF_CUDA(device, cudaGetDeviceProperties(&gpu, number));
    if (10 * gpu.major + gpu.minor < 75)
        return NF_FAIL(device->call, NF_DEVICE_ERROR,
                       "cuda:%d (%s) has compute capability %d.%d, but 7.5 is needed", number, gpu.name,
                       gpu.major, gpu.minor);
    if (!known.get_context) {
        known.get_context = (decltype(&cuCtxGetCurrent))nf_driver_function("cuCtxGetCurrent");
        known.set_context = (decltype(&cuCtxSetCurrent))nf_driver_function("cuCtxSetCurrent");
    }
    if (!known.get_context || !known.set_context)
        return nf_cuda_check(device, cudaErrorInsufficientDriver, "cuCtxGetCurrent");
    CUcontext callers;
    cudaFuncAttributes kernel = {};
    known.get_context(&callers);
    NF_CUDA(device, cudaSetDevice(number));
    cudaError_t loaded = cudaFuncGetAttributes(&kernel, probe);
    known.gpus[number] = {kernel.ptxVersion,
                          kernel.ptxVersion == 90 && nf_hopper_loads(),
                          gpu.multiProcessorCount,
                          (int)gpu.sharedMemPerBlockOptin,
                          (int)gpu.sharedMemPerMultiprocessor,
                          gpu.l2CacheSize};
    known.set_context(callers);
    NF_TRY(nf_cuda_check(device, loaded, "loading the kernels"));
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, number};
    uint64_t cached = known.caches[number] = (int64_t)gpu.totalGlobalMem / CACHED_SHARE;
    NF_CUDA(device, cudaMemPoolCreate(&known.pools[number], &properties));
    NF_CUDA(device, cudaMemPoolSetAttribute(known.pools[number], cudaMemPoolAttrReleaseThreshold, &cached));
    return NF_OK;
}

static nf_status find_gpu(nf_device *device) {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess)
        return NF_FAIL(device->call, NF_DEVICE_ERROR, "no GPU can be used: %s",
                       error == cudaErrorInsufficientDriver
                           ? "there is no NVIDIA driver, or one too old for this build"
                           : cudaGetErrorString(error));
    if (device->call->any_card && count > 0) device->number %= count;
    if (device->number >= nf_min(count, MAX_GPUS))
        return NF_FAIL(device->call, NF_DEVICE_ERROR, "there is no cuda:%d: this machine has %d GPU%s",
                       device->number, count, count == 1 ? "" : "s");
    device->cards = count;
    pthread_mutex_lock(&known.lock);
    nf_status status = read_properties(device);
    pthread_mutex_unlock(&known.lock);
    return status;
}

nf_status nf_cuda_free_bytes(nf_device *device, int64_t *bytes) {
    size_t unused, total;
    uint64_t reserved, used;
    cudaMemPool_t pool = known.pools[device->number];
    NF_CUDA(device, cudaMemGetInfo(&unused, &total));
    NF_CUDA(device, cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
    NF_CUDA(device, cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    int64_t available = (int64_t)(unused + reserved - used);
    *bytes = nf_max(available - nf_min(HEADROOM_BYTES, available / 2), 0);
    nf_atomic_store(&known.cached_limits[device->number],
                    available > (int64_t)total / 4 ? (int64_t)total / CACHED_SHARE : 0);
    return NF_OK;
}

static nf_status make_current(nf_device *device) {
    NF_CUDA(device, cudaSetDevice(device->number));
    (void)cudaGetLastError(); /* or a launch would report what an earlier call's clean-up ignored */
    const nf_call *lead = device->call->lead;
    if (lead && lead->device->number != NF_HOST)
        NF_CUDA(device, cudaStreamCreateWithFlags(&nf_state_of(device)->own_stream, cudaStreamNonBlocking));
    /* Asking for the free memory takes 80 us or more, so a brief call trusts what a GPU with plenty free had
     * last time. */
    device->limit = nf_atomic_load(&known.cached_limits[device->number]);
    return device->call->brief && device->limit ? NF_OK : nf_cuda_free_bytes(device, &device->limit);
}

/* A pool's threshold counts memory in use too, so large indexes would leave no cache. */
static void allow_for_lasting(int number) {
    cudaMemPool_t pool = known.pools[number];
    uint64_t used;
    if (cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used) != cudaSuccess) return;
    int64_t lasting = (int64_t)used / HEADROOM_BYTES * HEADROOM_BYTES;
    if (lasting == nf_atomic_load(&known.lasting[number])) return;
    uint64_t threshold = lasting + known.caches[number];
    pthread_mutex_lock(&known.lock);
    nf_atomic_store(&known.lasting[number], lasting);
    (void)cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold);
    pthread_mutex_unlock(&known.lock);
    (void)cudaMemPoolTrimTo(pool, threshold);
}

/* The calling thread gets back the context that it had. */
void nf_cuda_close(nf_device *device) {
    nf_cuda_state *state = nf_state_of(device);
    nf_close_uploads(&state->uploads);
    /* The pool gives back what it holds above its threshold at a synchronisation. */
    if (device->peak > HEADROOM_BYTES && !device->call->queued)
        (void)cudaStreamSynchronize(nf_stream_of(device));
    if (!device->call->queued) allow_for_lasting(device->number);
    if (state->own_stream) (void)cudaStreamDestroy(state->own_stream);
    known.set_context((CUcontext)state->callers_context);
}

nf_status nf_cuda_open(nf_device *device) {
    NF_TRY(find_gpu(device));
    static_assert(sizeof(nf_cuda_state) <= sizeof device->state_room, "the state must fit its room");
    device->state = memset(device->state_room, 0, sizeof device->state_room);
    nf_state_of(device)->gpu =
        within_forced_limit(known.gpus[device->number], device->call->internal.shared_kb);
    known.get_context((CUcontext *)&nf_state_of(device)->callers_context);
    nf_status status = make_current(device);
    if (status != NF_OK) nf_cuda_close(device);
    return status;
}

nf_status nf_cuda_describe(nf_device *device, nf_device_info *info) {
    cudaDeviceProp gpu;
    NF_CUDA(device, cudaGetDeviceProperties(&gpu, device->number));
    (void)snprintf(info->model, sizeof info->model, "%s", gpu.name);
    info->memory = (int64_t)gpu.totalGlobalMem;
    info->processors = gpu.multiProcessorCount;
    return NF_OK;
}

bool nf_cuda_admit(nf_device *device, int32_t number) {
    if (number == device->number) return true;
    pthread_mutex_lock(&known.lock);
    signed char *admitted = &known.admitted[device->number][number];
    if (!*admitted) {
        int reaches = 0;
        cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, number}, cudaMemAccessFlagsProtReadWrite};
        bool opened = cudaDeviceCanAccessPeer(&reaches, number, device->number) == cudaSuccess && reaches &&
                      cudaMemPoolSetAccess(known.pools[device->number], &access, 1) == cudaSuccess;
        (void)cudaGetLastError();
        *admitted = opened ? 1 : -1;
    }
    bool answer = *admitted > 0;
    pthread_mutex_unlock(&known.lock);
    return answer;
}
