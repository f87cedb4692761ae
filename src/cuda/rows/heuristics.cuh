/* The measured rules that choose among the kernels over whole rows. */
#ifndef NF_CUDA_ROWS_HEURISTICS_CUH
#define NF_CUDA_ROWS_HEURISTICS_CUH

#include "cuda/rows/subwarp.cuh"

/* Launches of direct distances are cut to under 0.1 s, for cancelling. */
static inline int64_t pairs_per_launch(int64_t width) {
    return (INT64_C(1) << 35) / nf_round_up(width, SPAN);
}

/* Up to this many values, three more launches would cost more than sorting the moves of centre_sums saves. */
static const int64_t UNSORTED_VALUES = INT64_C(1) << 22;

static inline bool sorting_moves_pays(const nf_rows *rows) {
    return rows->count * nf_max(rows->width, WARP) > UNSORTED_VALUES;
}

/* Centres have several counters each, up to about this many in all, so that the atomics spread over L2. */
enum { COUNTERS = 32768 };

/* A power of two. */
static inline int choose_counters_each(const nf_device *device, int64_t centres) {
    int each = 1;
    while (centres * each * 2 <= nf_min(COUNTERS, nf_spare(device) / 64))
        each *= 2;
    return each;
}

#endif
