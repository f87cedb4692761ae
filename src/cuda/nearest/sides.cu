/* Laying out a side of a shortlist in the order of its slots. */
#include "cuda/nearest/shortlist.cuh"
#include "cuda/rows/coarse.cuh"

enum { THREADS = 256 };

/* A warp copies a row. */
static __global__ void __launch_bounds__(THREADS)
    copy_codes(nf_packed to, nf_packed from, const int32_t *rows, int64_t count) {
    int64_t slot = global_thread() / WARP;
    if (slot >= count) return;
    const uint4 *codes = (const uint4 *)(from.codes + (int64_t)rows[slot] * from.pitch);
    for (int chunk = threadIdx.x % WARP; chunk < from.pitch / 8; chunk += WARP)
        ((uint4 *)(to.codes + slot * to.pitch))[chunk] = codes[chunk];
    if (threadIdx.x % WARP == 0) to.tails[slot] = from.tails[rows[slot]];
}

nf_status nf_order_by_slot(nf_device *device, const nf_points *points, const int32_t *rows, nf_side *side) {
    nf_packed from = side->packed;
    side->local_ids = rows;
    side->by_slot = true;
    if (from.step) return nf_coarsen(device, points, rows, side->count, &from);
    NF_NEW(device, side->packed.tails, side->count);
    NF_NEW(device, side->packed.codes, side->count * from.pitch);
    NF_LAUNCH(device, copy_codes, nf_div_up(side->count * WARP, THREADS), THREADS, 0, side->packed, from,
              rows, side->count);
    return NF_OK;
}

/* They are subtracted, so rounding them down loses no hit. */
static __global__ void __launch_bounds__(SELECT_CANDIDATES)
    round_biases(const __grid_constant__ nf_shortlist job, int32_t *biases) {
    int64_t slot = global_thread();
    int32_t bias = COARSE_PADDING;
    if (slot < job.candidates.count)
        bias = in_squared_steps(-bias_of(&job, local_id_at(&job.candidates, (uint32_t)slot)),
                                job.candidates.packed.step, GREATEST_COARSE_BIAS);
    biases[bias_place(slot)] = bias;
}

nf_status nf_set_biases(nf_device *device, nf_shortlist *job) {
    int64_t blocks = nf_div_up(job->candidates.count, SELECT_CANDIDATES);
    int32_t *biases;
    NF_NEW(device, biases, blocks * SELECT_CANDIDATES);
    NF_LAUNCH(device, round_biases, blocks, SELECT_CANDIDATES, 0, *job, biases);
    job->biases = biases;
    return NF_OK;
}
