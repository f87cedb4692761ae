/* The CUDA runtime of that machine, compiled as host code. It does all work at once, and holds the plug-in to
 * the rules that one card cannot show:
 *
 * - Whatever needs a context opens card 0, if the thread has none.
 * - A stream takes work only while its card is current, and memory is freed only there.
 * - A plain copy reaches a pool only from the pool's card, or from one that was given access.
 * - A peer copy reaches any card, if it names the right ones. */
#include "cuda/mock_cards.h"

#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <stdlib.h>

#include <list>
#include <map>
#include <mutex>

#define __cvta_generic_to_shared (size_t)
#include "cuda/runtime/copy.cu"
#include "cuda/runtime/device.cu"
#include "cuda/runtime/memory.cu"

struct CUmemPoolHandle_st {
    int card;
    unsigned peers; /* a bit for each that has access */
};

struct CUstream_st {
    int card;
};

typedef struct block {
    size_t bytes;
    int card;
    cudaMemPool_t pool;
} block;

static const size_t CARD_BYTES = size_t(4) << 30;

static std::recursive_mutex driver;
static mock_machine machine;
static unsigned opened;
static int64_t direct, callers_blocks;
static std::map<const char *, block> blocks;
static std::list<CUmemPoolHandle_st> pools;
static thread_local int current = NF_HOST;

#define LOCKED std::lock_guard<std::recursive_mutex> guard(driver)

/* ---- Cards and contexts ---- */

cudaError_t cudaDriverGetVersion(int *version) {
    *version = machine.driver > 0 ? CUDART_VERSION : machine.driver < 0 ? 11040 : 0;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = machine.cards;
    return machine.driver <= 0 ? cudaErrorInsufficientDriver
           : machine.cards     ? cudaSuccess
                               : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *gpu, int) {
    *gpu = {};
    strcpy(gpu->name, "Mock");
    gpu->major = machine.capability / 10, gpu->minor = machine.capability % 10;
    gpu->totalGlobalMem = CARD_BYTES;
    gpu->memoryPoolsSupported = !machine.lacks_pools;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int card) {
    LOCKED;
    opened |= 1u << (current = card);
    return cudaSuccess;
}

static int needed_card(void) {
    if (current == NF_HOST) (void)cudaSetDevice(0);
    return current;
}

static CUresult get_context(CUcontext *context) {
    *context = (CUcontext)(intptr_t)(current + 1);
    return CUDA_SUCCESS;
}

static CUresult set_context(CUcontext context) {
    current = (int)(intptr_t)context - 1;
    return CUDA_SUCCESS;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *kernel, const void *) {
    needed_card();
    kernel->ptxVersion = machine.code;
    return machine.code ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaGetLastError(void) {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorNoKernelImageForDevice ? "no kernel image" : "refused by the mock";
}

/* ---- Streams ---- */

static cudaError_t check_stream(cudaStream_t stream) {
    int card = needed_card();
    return !stream || stream == cudaStreamPerThread || stream->card == card ? cudaSuccess
                                                                            : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    *stream = new CUstream_st{needed_card()};
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return check_stream(stream);
}

/* ---- Memory ---- */

static block block_at(const void *memory) {
    LOCKED;
    auto found = blocks.upper_bound((const char *)memory);
    if (found == blocks.begin()) return {0, NF_HOST, NULL};
    --found;
    return (const char *)memory < found->first + found->second.bytes ? found->second
                                                                     : block{0, NF_HOST, NULL};
}

static cudaError_t add_block(void **memory, block made) {
    LOCKED;
    *memory = aligned_alloc(64, nf_round_up(made.bytes, 64));
    blocks[(const char *)*memory] = made;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    return add_block(memory, {bytes, needed_card(), NULL});
}

cudaError_t cudaFree(void *memory) {
    LOCKED;
    if (block_at(memory).card != needed_card()) return cudaErrorInvalidValue;
    blocks.erase((const char *)memory);
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *unused, size_t *total) {
    needed_card();
    *unused = *total = CARD_BYTES;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *memory) {
    needed_card();
    *attributes = {};
    attributes->device = block_at(memory).card;
    attributes->type = attributes->device == NF_HOST ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice;
    return cudaSuccess;
}

/* ---- Pools ---- */

static cudaError_t check_pool(cudaMemPool_t pool) {
    needed_card();
    return machine.lacks_pools ? cudaErrorNotSupported : pool ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *properties) {
    LOCKED;
    *pool = &pools.emplace_back(CUmemPoolHandle_st{properties->location.id, 0});
    return check_pool(*pool);
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
    return check_pool(pool);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr, void *) {
    return check_pool(pool);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr, void *value) {
    *(uint64_t *)value = 0;
    return check_pool(pool);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t) {
    return check_pool(pool);
}

cudaError_t cudaMallocFromPoolAsync(void **memory, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
    if (check_pool(pool) || check_stream(stream)) return cudaErrorInvalidValue;
    return add_block(memory, {bytes, pool->card, pool});
}

cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) {
    return machine.lacks_pools || check_stream(stream) ? cudaErrorNotSupported : cudaFree(memory);
}

cudaError_t cudaDeviceCanAccessPeer(int *reaches, int, int) {
    *reaches = machine.links != APART;
    return cudaSuccess;
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc *access, size_t) {
    LOCKED;
    if (check_pool(pool) || machine.links == APART) return cudaErrorInvalidDevice;
    unsigned bit = 1u << access->location.id;
    pool->peers = access->flags == cudaMemAccessFlagsProtNone ? pool->peers & ~bit : pool->peers | bit;
    return cudaSuccess;
}

/* ---- Copies ---- */

static bool has_access(int card, block other) {
    return other.pool && card != NF_HOST && other.pool->peers >> card & 1;
}

static bool is_in_reach(block end) {
    return !end.pool || end.card == current || has_access(current, end);
}

/* `named` is NULL for a plain copy. */
static cudaError_t move(cudaPitchedPtr to, cudaPitchedPtr from, const route *named, cudaStream_t stream) {
    LOCKED;
    block target = block_at(to.ptr), source = block_at(from.ptr);
    if (check_stream(stream) || (named ? named->to != target.card || named->from != source.card
                                       : !is_in_reach(target) || !is_in_reach(source)))
        return cudaErrorInvalidValue;
    bool is_direct = has_access(target.card, source) || has_access(source.card, target);
    direct += is_direct;
    for (size_t row = 0; row < from.ysize && !(is_direct && machine.links == LOSSY); row++)
        memmove((char *)to.ptr + row * to.pitch, (char *)from.ptr + row * from.pitch, from.xsize);
    return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t pitch, size_t bytes,
                              size_t rows, cudaMemcpyKind, cudaStream_t stream) {
    return move({to, to_pitch, bytes, rows}, {(void *)from, pitch, bytes, rows}, NULL, stream);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms *copy, cudaStream_t stream) {
    route named = {copy->dstDevice, copy->srcDevice};
    cudaPitchedPtr from = {copy->srcPtr.ptr, copy->srcPtr.pitch, copy->extent.width, copy->extent.height};
    return move(copy->dstPtr, from, &named, stream);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_card, const void *from, int from_card, size_t bytes,
                                cudaStream_t stream) {
    route named = {to_card, from_card};
    return move({to, bytes, bytes, 1}, {(void *)from, bytes, bytes, 1}, &named, stream);
}

/* ---- The rest of the plug-in ---- */

extern "C" const nf_device_table nf_cpu_table;
extern "C" void add_uploads(nf_device_table *table);

/* Its kernel reads only the memory of the card that it runs on. */
nf_status nf_read_back(nf_device *device, void *to, const uint32_t *from, int64_t count) {
    NF_CUDA(device, check_stream(nf_stream_of(device)));
    NF_CUDA(device, block_at(from).card == current ? cudaSuccess : cudaErrorIllegalAddress);
    memcpy(to, from, count * sizeof *from);
    return NF_OK;
}

bool nf_hopper_loads(void) {
    return machine.loads_hopper;
}

void nf_close_uploads(nf_uploads *) {
}

static nf_status open_card(nf_device *device) {
    NF_TRY(nf_cpu_table.open(device));
    return nf_cuda_open(device);
}

/* The null stream is that of whichever card is current. */
static nf_status wait_for_card(nf_device *device) {
    NF_CUDA(device, current == device->number ? cudaSuccess : cudaErrorInvalidDevice);
    return nf_cuda_wait(device);
}

static nf_device_table make_table(void) {
    nf_device_table table = nf_cpu_table;
    table.open = open_card;
    table.close = nf_cuda_close;
    table.describe = nf_cuda_describe;
    table.free_bytes = nf_cuda_free_bytes;
    table.allocate = nf_cuda_allocate;
    table.release = nf_cuda_release;
    table.copy = nf_cuda_copy;
    table.wait = table.drain = wait_for_card;
    table.admit = nf_cuda_admit;
    table.elkan_bytes = NULL;
    add_uploads(&table);
    return table;
}

/* ---- What the tests see ---- */

const void *mock_symbol(const char *name) {
    static const nf_device_table table = make_table();
    if (strcmp(name, "nf_cuda_table") == 0) return &table;
    return strcmp(name, "cuCtxGetCurrent") == 0 ? (void *)get_context : (void *)set_context;
}

void start_machine(mock_machine given) {
    for (auto &held : blocks)
        free((void *)held.first);
    blocks.clear();
    pools.clear();
    machine = given;
    direct = callers_blocks = opened = 0;
    memset(known.cards, 0, sizeof known.cards);
    memset(heaps, 0, sizeof heaps);
}

unsigned opened_cards(void) {
    return opened;
}

int64_t direct_copies(void) {
    return direct;
}

int64_t blocks_held(void) {
    return (int64_t)blocks.size() - callers_blocks;
}

void *callers_array(int card, const void *contents, int64_t bytes) {
    void *memory;
    cudaMemPool_t pool = machine.lacks_pools ? NULL : &pools.emplace_back(CUmemPoolHandle_st{card, 0});
    (void)add_block(&memory, {(size_t)bytes, card, pool});
    callers_blocks++;
    return memcpy(memory, contents, bytes);
}

int current_card(void) {
    return current;
}

bool chooses_hopper(const nf_device *device) {
    return nf_gpu_of(device)->hopper;
}
