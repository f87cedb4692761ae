/* The GPU's device table, with its memory and copies. */
#include "cuda/runtime/state.cuh"

/* cudaMemcpy2D refuses rows that lie further apart, as those of a sparse sample of a large array do. */
static const int64_t GREATEST_PITCH = INT32_MAX;

/* A copy to or from the host can be cancelled after this much, which pageable memory moves in about 20 ms. */
static const int64_t PIECE_BYTES = INT64_C(64) << 20;

static void *allocate(nf_device *device, int64_t bytes) {
    void *memory;
    if (cudaMallocFromPoolAsync(&memory, bytes, nf_memory_pool_of(device), nf_stream_of(device)) ==
        cudaSuccess)
        return memory;
    (void)cudaGetLastError();
    return NULL;
}

static void release(nf_device *device, void *memory) {
    (void)cudaFreeAsync(memory, nf_stream_of(device));
}

static nf_status fill(nf_device *device, void *memory, int byte, int64_t bytes) {
    if (bytes) NF_CUDA(device, cudaMemsetAsync(memory, byte, bytes, nf_stream_of(device)));
    return NF_OK;
}

cudaMemoryType nf_memory_kind(const void *memory) {
    cudaPointerAttributes attributes;
    return cudaPointerGetAttributes(&attributes, memory) == cudaSuccess ? attributes.type
                                                                        : cudaMemoryTypeUnregistered;
}

cudaError_t nf_copy_rows(void *to, int64_t to_pitch, const nf_rows *from, cudaStream_t stream) {
    int64_t bytes = nf_row_bytes(from);
    if (from->count == 1 || (to_pitch == bytes && from->pitch == bytes))
        return cudaMemcpyAsync(to, from->data, from->count * bytes, cudaMemcpyDefault, stream);
    if (nf_max(to_pitch, from->pitch) <= GREATEST_PITCH)
        return cudaMemcpy2DAsync(to, to_pitch, from->data, from->pitch, bytes, from->count, cudaMemcpyDefault,
                                 stream);
    cudaError_t error = cudaSuccess;
    for (int64_t row = 0; row < from->count && error == cudaSuccess; row++)
        error = cudaMemcpyAsync((char *)to + row * to_pitch, (const char *)from->data + row * from->pitch,
                                bytes, cudaMemcpyDefault, stream);
    return error;
}

/* Whole rows where they are short, and parts of one where not. */
static nf_status copy_in_pieces(nf_device *device, char *to, int64_t to_pitch, const nf_rows *from) {
    int64_t bytes = nf_row_bytes(from), step = nf_max(PIECE_BYTES / bytes, 1);
    for (int64_t row = 0; row < from->count; row += step)
        for (int64_t byte = 0; byte < bytes; byte += PIECE_BYTES) {
            nf_rows piece = {
                (const char *)nf_row(from, row) + byte, NF_UINT8,    nf_min(step, from->count - row),
                nf_min(PIECE_BYTES, bytes - byte),      from->pitch, NULL};
            NF_TRY(nf_poll(device->call));
            NF_CUDA(device, nf_copy_rows(to + row * to_pitch + byte, to_pitch, &piece, nf_stream_of(device)));
            NF_TRY(nf_cuda_wait(device));
        }
    return NF_OK;
}

static nf_status copy(nf_device *device, void *to, int64_t to_pitch, const nf_rows *from) {
    if (from->count == 0) return NF_OK;
    bool to_gpu = nf_memory_kind(to) == cudaMemoryTypeDevice;
    cudaMemoryType source = nf_memory_kind(from->data);
    if (from->count * nf_row_bytes(from) > PIECE_BYTES && !(to_gpu && source == cudaMemoryTypeDevice))
        return copy_in_pieces(device, (char *)to, to_pitch, from);
    NF_CUDA(device, nf_copy_rows(to, to_pitch, from, nf_stream_of(device)));
    /* A pageable source has been staged by now, but a pinned one is read later. */
    return to_gpu && source != cudaMemoryTypeHost ? NF_OK : nf_cuda_wait(device);
}

nf_status nf_cuda_wait(nf_device *device) {
    NF_CUDA(device, cudaStreamSynchronize(nf_stream_of(device)));
    return NF_OK;
}

/* After a failure, an upload that nothing waited for may still be writing to the arena. */
static nf_status wait_for_all(nf_device *device) {
    nf_finish_uploads(&nf_state_of(device)->uploads);
    return nf_cuda_wait(device);
}

static nf_status drain(nf_device *device) {
    NF_CUDA(device, cudaDeviceSynchronize());
    return NF_OK;
}

/* C++17 has no designated initialisers. */
static constexpr nf_device_table make_table(void) {
    nf_device_table table = {};
    table.version = NF_VERSION;
    table.size = NF_SHARED_BYTES;
    table.open = nf_cuda_open;
    table.close = nf_cuda_close;
    table.describe = nf_cuda_describe;
    table.free_bytes = nf_cuda_free_bytes;
    table.allocate = allocate;
    table.release = release;
    table.fill = fill;
    table.copy = copy;
    table.vacate = nf_cuda_vacate;
    table.upload = nf_cuda_upload;
    table.arrive = nf_cuda_arrive;
    table.wait = wait_for_all;
    table.each = nf_cuda_each;
    table.sort = nf_cuda_sort;
    table.scan = nf_cuda_scan;
    table.statistics = nf_cuda_statistics;
    table.packed_bytes = nf_cuda_packed_bytes;
    table.pack = nf_cuda_pack;
    table.assign = nf_cuda_assign;
    table.nearest = nf_cuda_nearest;
    table.distances = nf_cuda_distances;
    table.differences = nf_cuda_differences;
    table.centre_sums = nf_cuda_centre_sums;
    table.spmm = nf_cuda_spmm;
    table.gram = nf_cuda_gram;
    table.matmul = nf_cuda_matmul;
    table.tridiagonalise = nf_cuda_tridiagonalise;
    table.reflect = nf_cuda_reflect;
    table.layout_epoch = nf_cuda_layout_epoch;
    table.elkan_bytes = nf_cuda_elkan_bytes;
    table.descent_round = nf_cuda_descent_round;
    table.local_join = nf_cuda_local_join;
    table.encode = nf_cuda_encode;
    table.beam_search = nf_cuda_beam_search;
    table.entry_scan = nf_cuda_entry_scan;
    table.rerank = nf_cuda_rerank;
    table.prune = nf_cuda_prune;
    table.best_moves = nf_cuda_best_moves;
    table.contract = nf_cuda_contract;
    table.tile_stretches = nf_cuda_tile_stretches;
    table.spmm_tiles = nf_cuda_spmm_tiles;
    table.sddmm = nf_cuda_sddmm;
    table.drain = drain;
    table.admit = nf_cuda_admit;
    return table;
}

/* The plug-in's one export. */
extern "C" NF_API const nf_device_table nf_cuda_table = make_table();
