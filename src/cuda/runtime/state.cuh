/* What a GPU holds for the length of one call. */
#ifndef NF_CUDA_RUNTIME_STATE_CUH
#define NF_CUDA_RUNTIME_STATE_CUH

#include "cuda/cuda.cuh"

enum { NF_MAX_GPUS = 64 };

/* What one thread gathers at a time. An upload of no more is left to the driver. */
enum { NF_STAGED_TASK_BYTES = 512 << 10 };

typedef struct nf_staging nf_staging;

/* Made on the first upload. */
typedef struct nf_uploads {
    cudaStream_t stream;
    cudaEvent_t vacated[NF_UPLOAD_SLOTS], arrived[NF_UPLOAD_SLOTS];
    nf_staging *staging;
} nf_uploads;

typedef struct nf_cuda_state {
    nf_gpu gpu;
    cudaMemPool_t pool; /* NULL where the GPU has none */
    void *callers_context;
    cudaStream_t own_stream; /* of a rank that another GPU leads; any other call uses the caller's */
    bool idle;               /* nothing but frees has been queued since the stream was seen to be empty */
    nf_uploads uploads;
} nf_cuda_state;

static inline nf_cuda_state *nf_state_of(const nf_device *device) {
    return (nf_cuda_state *)(const void *)device->state_room;
}

/* ---- device.cu ---- */

nf_status nf_cuda_open(nf_device *device);
void nf_cuda_close(nf_device *device);
nf_status nf_cuda_describe(nf_device *device, nf_device_info *info);

/* ---- memory.cu ---- */

/* These two begin and end a call, on the current GPU. The first sets the device's pool and limit. */
nf_status nf_open_memory(nf_device *device, int64_t total_bytes, bool has_pools);
void nf_close_memory(nf_device *device);

nf_status nf_cuda_free_bytes(nf_device *device, int64_t *bytes);
void *nf_cuda_allocate(nf_device *device, int64_t bytes);
void nf_cuda_release(nf_device *device, void *memory);
bool nf_cuda_admit(nf_device *device, int32_t number);

/* ---- copy.cu ---- */

nf_status nf_cuda_copy(nf_device *device, void *to, int64_t to_pitch, const nf_rows *from);
cudaMemoryType nf_memory_kind(const void *memory);
/* Each end is on the host or on the current GPU. */
cudaError_t nf_copy_rows(void *to, int64_t to_pitch, const nf_rows *from, cudaStream_t stream);

/* ---- readback.cu ---- */

enum { NF_READBACK_WORDS = 1024 };

/* Copies up to so many words from the device to pageable memory, once the work before is done. */
nf_status nf_read_back(nf_device *device, void *to, const uint32_t *from, int64_t count);

/* ---- upload.cu ---- */

nf_status nf_cuda_vacate(nf_device *device, int slot);
nf_status nf_cuda_upload(nf_device *device, int slot, void *to, const nf_rows *from);
nf_status nf_cuda_arrive(nf_device *device, int slot);
void nf_finish_uploads(nf_uploads *uploads);
void nf_close_uploads(nf_uploads *uploads);

/* ---- staging.cu ---- */

nf_status nf_open_staging(nf_device *device, nf_staging **opened);
void nf_close_staging(nf_staging *staging);

/* Returns at once. The slot's `arrived` is recorded after the last of the rows, by the time that
 * nf_await_transfer returns. */
nf_status nf_start_transfer(nf_staging *staging, int slot, void *to, const nf_rows *from);
nf_status nf_await_transfer(nf_staging *staging, int slot);

#endif
