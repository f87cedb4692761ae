/* The GPUs: what is known of each, and opening and closing one for a call. */
#include "cuda/runtime/state.cuh"

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

/* The oldest cards with the matrix products that the kernels are built on. */
enum { LEAST_CAPABILITY = 75 };

/* What is learnt about a GPU once, and kept for the life of the process. */
typedef struct card {
    nf_gpu gpu;
    int64_t total_bytes;
    bool examined, has_pools;
    char problem[300]; /* why it can never be used, or empty */
} card;

static struct {
    pthread_mutex_t lock;
    card cards[NF_MAX_GPUS];
    decltype(&cuCtxGetCurrent) get_context;
    decltype(&cuCtxSetCurrent) set_context;
} known = {PTHREAD_MUTEX_INITIALIZER, {}, NULL, NULL};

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

cudaStream_t nf_stream_of(const nf_device *device) {
    nf_cuda_state *state = nf_state_of(device);
    state->idle = false;
    return state->own_stream ? state->own_stream : (cudaStream_t)device->call->context.stream;
}

/* The runtime has loaded the driver by now. It is not asked, since it might first open GPU 0. */
void *nf_driver_function(const char *name) {
    static void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver ? dlsym(driver, name) : NULL;
}

/* ---- Finding a GPU. Nothing here opens one. ---- */

static nf_status explain_absence(nf_device *device, cudaError_t error) {
    nf_call *call = device->call;
    int driver = 0;
    (void)cudaDriverGetVersion(&driver);
    if (driver == 0 || error == cudaErrorStubLibrary)
        return NF_FAIL(call, NF_DEVICE_ERROR, "no GPU can be used: there is no NVIDIA driver");
    device->cards = error != cudaErrorNoDevice;
    if (error == cudaErrorInsufficientDriver)
        return NF_FAIL(
            call, NF_DEVICE_ERROR,
            "no GPU can be used: the NVIDIA driver is for CUDA %d.%d, but this build needs one for CUDA %d",
            driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    return NF_FAIL(call, NF_DEVICE_ERROR, "no GPU can be used: %s", cudaGetErrorString(error));
}

static nf_status find_gpu(nf_device *device) {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess) return explain_absence(device, error);
    device->cards = count;
    if (device->call->any_card && count > 0) device->number %= count;
    if (device->number >= nf_min(count, NF_MAX_GPUS))
        return NF_FAIL(device->call, NF_DEVICE_ERROR, "there is no cuda:%d: this machine has %d GPU%s",
                       device->number, count, count == 1 ? "" : "s");
    return NF_OK;
}

/* ---- Examining it, under the lock ---- */

static __global__ void probe(void) {
}

/* With lazy loading, the driver would otherwise refuse only the first launch. */
static nf_status load_kernels(nf_device *device, const cudaDeviceProp *gpu, card *own) {
    cudaFuncAttributes kernel = {};
    NF_CUDA(device, cudaSetDevice(device->number));
    cudaError_t error = cudaFuncGetAttributes(&kernel, (const void *)probe);
    if (error == cudaErrorMemoryAllocation) return nf_cuda_check(device, error, "loading the kernels");
    (void)cudaGetLastError();
    if (error != cudaSuccess)
        (void)snprintf(
            own->problem, sizeof own->problem,
            "cuda:%d (%.60s) cannot load this build's kernels: %.100s. Build with NF_CUDA_ARCHITECTURES=%d%d",
            device->number, gpu->name, cudaGetErrorString(error), gpu->major, gpu->minor);
    own->gpu = {kernel.ptxVersion == 90 && nf_hopper_loads(), gpu->multiProcessorCount,
                (int)gpu->sharedMemPerBlockOptin, gpu->l2CacheSize};
    return NF_OK;
}

static nf_status examine(nf_device *device, card *own) {
    cudaDeviceProp gpu;
    NF_CUDA(device, cudaGetDeviceProperties(&gpu, device->number));
    if (10 * gpu.major + gpu.minor < LEAST_CAPABILITY)
        (void)snprintf(own->problem, sizeof own->problem,
                       "cuda:%d (%.60s) has compute capability %d.%d, but %d.%d is needed", device->number,
                       gpu.name, gpu.major, gpu.minor, LEAST_CAPABILITY / 10, LEAST_CAPABILITY % 10);
    else
        NF_TRY(load_kernels(device, &gpu, own));
    own->total_bytes = (int64_t)gpu.totalGlobalMem;
    own->has_pools = gpu.memoryPoolsSupported;
    own->examined = true;
    return NF_OK;
}

/* ---- Opening and closing ---- */

static nf_status save_context(nf_device *device) {
    pthread_mutex_lock(&known.lock);
    if (!known.get_context) {
        known.get_context = (decltype(&cuCtxGetCurrent))nf_driver_function("cuCtxGetCurrent");
        known.set_context = (decltype(&cuCtxSetCurrent))nf_driver_function("cuCtxSetCurrent");
    }
    bool found = known.get_context && known.set_context;
    pthread_mutex_unlock(&known.lock);
    if (!found) return nf_cuda_check(device, cudaErrorInsufficientDriver, "cuCtxGetCurrent");
    known.get_context((CUcontext *)&nf_state_of(device)->callers_context);
    return NF_OK;
}

static nf_gpu within_forced_limit(nf_gpu gpu, int64_t kilobytes) {
    if (kilobytes == 0 || kilobytes << 10 > gpu.shared_bytes) return gpu;
    gpu.shared_bytes = (int)(kilobytes - (kilobytes > 64)) << 10; /* from sm_80 on, 1 KB is the driver's */
    return gpu;
}

/* Most of the runtime opens GPU 0 if none is current, so little may come before cudaSetDevice. */
static nf_status make_current(nf_device *device) {
    nf_cuda_state *state = nf_state_of(device);
    card *own = &known.cards[device->number];
    pthread_mutex_lock(&known.lock);
    nf_status status = own->examined ? NF_OK : examine(device, own);
    pthread_mutex_unlock(&known.lock);
    NF_TRY(status);
    if (*own->problem) return NF_FAIL(device->call, NF_DEVICE_ERROR, "%s", own->problem);
    state->gpu = within_forced_limit(own->gpu, device->call->internal.shared_kb);
    NF_CUDA(device, cudaSetDevice(device->number));
    (void)cudaGetLastError(); /* or a launch would report what an earlier call's clean-up ignored */
    NF_TRY(nf_open_memory(device, own->total_bytes, own->has_pools));
    const nf_call *lead = device->call->lead;
    if (lead && lead->device->number != NF_HOST)
        NF_CUDA(device, cudaStreamCreateWithFlags(&state->own_stream, cudaStreamNonBlocking));
    return NF_OK;
}

nf_status nf_cuda_open(nf_device *device) {
    static_assert(sizeof(nf_cuda_state) <= sizeof device->state_room, "the state must fit its room");
    memset(device->state_room, 0, sizeof device->state_room);
    NF_TRY(find_gpu(device));
    NF_TRY(save_context(device));
    nf_status status = make_current(device);
    if (status != NF_OK) known.set_context((CUcontext)nf_state_of(device)->callers_context);
    return status;
}

/* The calling thread gets back the context that it had. */
void nf_cuda_close(nf_device *device) {
    nf_cuda_state *state = nf_state_of(device);
    nf_close_uploads(&state->uploads);
    nf_close_memory(device);
    if (state->own_stream) (void)cudaStreamDestroy(state->own_stream);
    known.set_context((CUcontext)state->callers_context);
}

nf_status nf_cuda_describe(nf_device *device, nf_device_info *info) {
    cudaDeviceProp gpu;
    NF_CUDA(device, cudaGetDeviceProperties(&gpu, device->number));
    (void)snprintf(info->model, sizeof info->model, "%s", gpu.name);
    info->memory = (int64_t)gpu.totalGlobalMem;
    info->processors = gpu.multiProcessorCount;
    return NF_OK;
}
