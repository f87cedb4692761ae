/* The GPU's device table. */
#include "cuda/runtime/state.cuh"

static nf_status fill(nf_device *device, void *memory, int byte, int64_t bytes) {
    if (bytes) NF_CUDA(device, cudaMemsetAsync(memory, byte, bytes, nf_stream_of(device)));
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
    table.allocate = nf_cuda_allocate;
    table.release = nf_cuda_release;
    table.fill = fill;
    table.copy = nf_cuda_copy;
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
    table.spread = nf_cuda_spread;
    table.local_join = nf_cuda_local_join;
    table.encode = nf_cuda_encode;
    table.beam_search = nf_cuda_beam_search;
    table.code_scan = nf_cuda_code_scan;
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
