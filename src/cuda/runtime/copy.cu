/* Copies to, from and between GPUs.
 *
 * A plain copy reaches a pool's memory only from the pool's own card, and the caller's arrays may lie in
 * pools too. So a copy between cards is a peer copy, which the driver takes through the host where it must,
 * and any other runs on the card that it concerns. */
#include "cuda/runtime/state.cuh"

/* cudaMemcpy2D refuses rows that lie further apart, as those of a sparse sample of a large array do. */
static const int64_t GREATEST_PITCH = INT32_MAX;

/* A copy to or from the host can be cancelled after this much, which pageable memory moves in about 20 ms. */
static const int64_t PIECE_BYTES = INT64_C(64) << 20;

/* The cards of a copy's two ends. Memory that is on none has NF_HOST. */
typedef struct route {
    int to, from;
} route;

static cudaPointerAttributes attributes_of(const void *memory) {
    cudaPointerAttributes attributes;
    return cudaPointerGetAttributes(&attributes, memory) == cudaSuccess ? attributes
                                                                        : cudaPointerAttributes{};
}

static int card_of(const cudaPointerAttributes &memory) {
    return memory.type == cudaMemoryTypeDevice ? memory.device : NF_HOST;
}

cudaMemoryType nf_memory_kind(const void *memory) {
    return attributes_of(memory).type;
}

static bool on_cards(route ends) {
    return ends.to != NF_HOST && ends.from != NF_HOST;
}

static bool crosses(route ends) {
    return on_cards(ends) && ends.to != ends.from;
}

static cudaError_t queue_bytes(route ends, void *to, const void *from, int64_t bytes, cudaStream_t stream) {
    return crosses(ends) ? cudaMemcpyPeerAsync(to, ends.to, from, ends.from, bytes, stream)
                         : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

static cudaError_t queue_pitched(route ends, void *to, size_t to_pitch, const nf_rows *from,
                                 cudaStream_t stream) {
    size_t bytes = nf_row_bytes(from), count = from->count;
    if (!crosses(ends))
        return cudaMemcpy2DAsync(to, to_pitch, from->data, from->pitch, bytes, count, cudaMemcpyDefault,
                                 stream);
    cudaMemcpy3DPeerParms copy = {};
    copy.dstPtr = {to, to_pitch, bytes, count};
    copy.dstDevice = ends.to;
    copy.srcPtr = {(void *)from->data, (size_t)from->pitch, bytes, count};
    copy.srcDevice = ends.from;
    copy.extent = {bytes, count, 1};
    return cudaMemcpy3DPeerAsync(&copy, stream);
}

static cudaError_t queue_rows(route ends, void *to, int64_t to_pitch, const nf_rows *from,
                              cudaStream_t stream) {
    int64_t bytes = nf_row_bytes(from);
    if (from->count == 1 || (to_pitch == bytes && from->pitch == bytes))
        return queue_bytes(ends, to, from->data, from->count * bytes, stream);
    if (nf_max(to_pitch, from->pitch) <= GREATEST_PITCH)
        return queue_pitched(ends, to, to_pitch, from, stream);
    cudaError_t error = cudaSuccess;
    for (int64_t row = 0; row < from->count && error == cudaSuccess; row++)
        error = queue_bytes(ends, (char *)to + row * to_pitch, nf_row(from, row), bytes, stream);
    return error;
}

cudaError_t nf_copy_rows(void *to, int64_t to_pitch, const nf_rows *from, cudaStream_t stream) {
    return queue_rows({NF_HOST, NF_HOST}, to, to_pitch, from, stream);
}

/* Whole rows where they are short, and parts of one where not. Each is waited for. */
static nf_status copy_in_pieces(nf_device *device, char *to, int64_t to_pitch, const nf_rows *from,
                                cudaStream_t stream) {
    int64_t bytes = nf_row_bytes(from), step = nf_max(PIECE_BYTES / bytes, 1);
    for (int64_t row = 0; row < from->count; row += step)
        for (int64_t byte = 0; byte < bytes; byte += PIECE_BYTES) {
            nf_rows piece = {
                (const char *)nf_row(from, row) + byte, NF_UINT8,    nf_min(step, from->count - row),
                nf_min(PIECE_BYTES, bytes - byte),      from->pitch, NULL};
            NF_TRY(nf_poll(device->call));
            NF_CUDA(device, nf_copy_rows(to + row * to_pitch + byte, to_pitch, &piece, stream));
            NF_CUDA(device, cudaStreamSynchronize(stream));
        }
    return NF_OK;
}

static nf_status copy_on_other_card(nf_device *device, int card, void *to, int64_t to_pitch,
                                    const nf_rows *from) {
    NF_TRY(nf_cuda_wait(device));
    NF_CUDA(device, cudaSetDevice(card));
    nf_status status = copy_in_pieces(device, (char *)to, to_pitch, from, cudaStreamPerThread);
    NF_CUDA(device, cudaSetDevice(device->number));
    return status;
}

static bool is_few_words(const nf_rows *from, int64_t to_pitch) {
    int64_t bytes = nf_row_bytes(from), word = sizeof(uint32_t);
    bool dense = from->count == 1 || (to_pitch == bytes && from->pitch == bytes);
    return dense && from->count * bytes <= NF_READBACK_WORDS * word && bytes % word == 0 &&
           (uintptr_t)from->data % word == 0;
}

nf_status nf_cuda_copy(nf_device *device, void *to, int64_t to_pitch, const nf_rows *from) {
    int64_t bytes = from->count * nf_row_bytes(from);
    if (bytes == 0) return NF_OK;
    cudaPointerAttributes source = attributes_of(from->data), target = attributes_of(to);
    route ends = {card_of(target), card_of(source)};
    if (ends.from == device->number && target.type == cudaMemoryTypeUnregistered &&
        is_few_words(from, to_pitch))
        return nf_read_back(device, to, (const uint32_t *)from->data, bytes / sizeof(uint32_t));
    int card = ends.to == NF_HOST ? ends.from : ends.to;
    if (!crosses(ends) && card != NF_HOST && card != device->number)
        return copy_on_other_card(device, card, to, to_pitch, from);
    if (bytes > PIECE_BYTES && !on_cards(ends))
        return copy_in_pieces(device, (char *)to, to_pitch, from, nf_stream_of(device));
    NF_CUDA(device, queue_rows(ends, to, to_pitch, from, nf_stream_of(device)));
    /* A pageable source has been staged by now, but a pinned one is read later. */
    return ends.to != NF_HOST && source.type != cudaMemoryTypeHost ? NF_OK : nf_cuda_wait(device);
}

nf_status nf_cuda_wait(nf_device *device) {
    if (!nf_state_of(device)->idle) NF_CUDA(device, cudaStreamSynchronize(nf_stream_of(device)));
    nf_state_of(device)->idle = true;
    return NF_OK;
}
