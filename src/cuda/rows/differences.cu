/* Manhattan, Hamming and Jaccard distances. A lane holds one partial sum of each of its warp's pairs. Where
 * all rows meet the same others, a warp takes a square of pairs, and so reads a value once for several. */
#include "cuda/rows/heuristics.cuh"
#include "cuda/rows/subwarp.cuh"
#include "ops/differences.h"

enum { THREADS = 256, SQUARE_SIDE = 4 };
static_assert((int)NF_PARTIAL_SUMS == (int)WARP, "a lane for each partial sum");

NF_DEVICE double warp_total(double sum) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, step);
    return sum;
}

/* Where both sides are float32, no switch stands between one load and the next. */
template <bool FLOATS>
NF_DEVICE double value_at(const void *row, nf_type type, int64_t column) {
    return nf_value(row, FLOATS ? NF_FLOAT32 : type, column);
}

/* A square that overhangs the edge repeats the last row or pair. With ids, SIDE is 1. */
template <nf_metric METRIC, int SIDE, bool FLOATS>
NF_DEVICE void measure_square(const nf_differences_job &job, int64_t row, int64_t place) {
    const void *xs[SIDE], *ys[SIDE];
    int64_t id = job.ids ? job.ids[row * job.per_row + place] : place;
    if (id < 0) {
        if (lane() == 0) job.distances[row * job.per_row + place] = INFINITY;
        return;
    }
#pragma unroll
    for (int s = 0; s < SIDE; s++) {
        xs[s] = nf_row(&job.rows, nf_min(row + s, job.rows.count - 1));
        ys[s] = nf_row(&job.others, s ? nf_min(place + s, job.per_row - 1) : id);
    }
    double sums[SIDE][SIDE] = {}, x_sizes[SIDE] = {}, y_sizes[SIDE] = {};
    for (int64_t column = lane(); column < job.rows.width; column += WARP) {
        double x[SIDE], y[SIDE];
#pragma unroll
        for (int s = 0; s < SIDE; s++) {
            x_sizes[s] += x[s] = value_at<FLOATS>(xs[s], job.rows.type, column);
            y_sizes[s] += y[s] = value_at<FLOATS>(ys[s], job.others.type, column);
        }
#pragma unroll
        for (int pair = 0; pair < SIDE * SIDE; pair++)
            sums[pair / SIDE][pair % SIDE] += nf_term(nf_terms_of(METRIC), x[pair / SIDE], y[pair % SIDE]);
    }
    double sum = 0, size = 0; /* of the pair that has the lane's number */
#pragma unroll
    for (int pair = 0; pair < SIDE * SIDE; pair++) {
        double total = warp_total(sums[pair / SIDE][pair % SIDE]);
        double both = METRIC == NF_JACCARD ? warp_total(x_sizes[pair / SIDE] + y_sizes[pair % SIDE]) : 0;
        if (lane() == pair) sum = total, size = both;
    }
    row += lane() / SIDE;
    place += lane() % SIDE;
    if (lane() < SIDE * SIDE && row < job.rows.count && place < job.per_row)
        job.distances[row * job.per_row + place] =
            (float)nf_distance_of_terms(METRIC, sum, job.rows.width, (size + sum) / 2);
}

template <int SIDE, bool FLOATS>
static __global__ void __launch_bounds__(THREADS)
    pair_differences(const __grid_constant__ nf_differences_job job, int64_t first, int64_t end) {
    int64_t across = nf_div_up(job.per_row, SIDE);
    for (int64_t square = first + global_thread() / WARP; square < end; square += grid_threads() / WARP) {
        int64_t row = square / across * SIDE, place = square % across * SIDE;
        if (job.metric == NF_HAMMING)
            measure_square<NF_HAMMING, SIDE, FLOATS>(job, row, place);
        else if (job.metric == NF_JACCARD)
            measure_square<NF_JACCARD, SIDE, FLOATS>(job, row, place);
        else
            measure_square<NF_MANHATTAN, SIDE, FLOATS>(job, row, place);
    }
}

template <int SIDE, bool FLOATS>
static nf_status launch(nf_device *device, const nf_differences_job *job) {
    int64_t squares = nf_div_up(job->rows.count, SIDE) * nf_div_up(job->per_row, SIDE);
    int64_t step = pairs_per_launch(job->rows.width) / (SIDE * SIDE);
    for (int64_t first = 0; first < squares; first += step) {
        int64_t count = nf_min(step, squares - first);
        if (first) NF_TRY(nf_cuda_wait(device));
        if (first) NF_TRY(nf_poll(device->call));
        NF_LAUNCH(device, (pair_differences<SIDE, FLOATS>), striding_blocks(device, count * WARP, THREADS),
                  THREADS, 0, *job, first, first + count);
    }
    return NF_OK;
}

nf_status nf_cuda_differences(nf_device *device, const nf_differences_job *job) {
    bool floats = job->rows.type == NF_FLOAT32 && job->others.type == NF_FLOAT32;
    if (job->ids) return floats ? launch<1, true>(device, job) : launch<1, false>(device, job);
    return floats ? launch<SQUARE_SIDE, true>(device, job) : launch<SQUARE_SIDE, false>(device, job);
}
