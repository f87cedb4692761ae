/* The sort-inverse update. Each row that switched makes a move out of one centre and a move into another. A counting
 * sort orders the moves by centre, leaving the rows in place; a team then takes a run of them, sums each stretch of
 * one centre in registers, and touches memory once per stretch. */
#include "cuda/teams.cuh"

enum { THREADS = 256, SHORTEST_RUN = 8 };

/* Up to this many values, three more launches would cost more than the sort saves. */
static const int64_t UNSORTED_VALUES = INT64_C(1) << 22;

typedef struct move {
    int32_t centre;
    int32_t row; /* ~row for a row that leaves */
} move;

typedef struct update {
    nf_sums_job job;
    nf_points rows;
    int64_t first, count; /* the rows under way */
} update;

NF_DEVICE int64_t *record_of(const update *u, int32_t centre) {
    return u->job.sums + centre * u->job.limbs * (u->rows.rows.width + 1);
}

/* Negative for a row that leaves: rounding is symmetric, so it takes away exactly what it brought. */
NF_DEVICE double weight_of(const update *u, int64_t row, bool leaves) {
    double weight = u->job.weights ? u->job.weights[row] : 1;
    return leaves ? -weight : weight;
}

/* Every product is rounded, so that both kernels make the same integers. */
NF_DEVICE double term(const update *u, double value, int column, double inverse_norm, double weight) {
    double centred = __dmul_rn(value, inverse_norm) - __ldg(&u->job.origin[column]);
    return __dmul_rn(weight, __dmul_rn(centred, __ldg(&u->job.units[column])));
}

NF_DEVICE double inverse_norm_of(const update *u, int64_t row) {
    return u->rows.frame.metric == NF_COSINE ? u->rows.inverse_norms[row] : 1;
}

/* ---- Sorting the moves ---- */

/* Adds one to the centre's counter for each lane that has one, with an atomic for all that agree. */
NF_DEVICE int64_t take_place(int64_t *counters, int32_t centre) {
    if (!__any_sync(ALL_LANES, centre >= 0)) return 0;
    unsigned peers = __match_any_sync(ALL_LANES, centre);
    int leader = __ffs(peers) - 1;
    int64_t first = centre >= 0 && lane() == leader ? nf_atomic_add(&counters[centre], __popc(peers)) : 0;
    return __shfl_sync(ALL_LANES, first, leader) + __popc(peers & ((1u << lane()) - 1));
}

/* Counts the moves where `moves` is NULL. Otherwise places them, the counters being prefix sums. */
static __global__ void __launch_bounds__(THREADS)
    sums_sort(const __grid_constant__ update u, int64_t *counters, move *moves) {
    int64_t row = u.first + global_thread();
    int32_t from = -1, to = -1;
    if (global_thread() < u.count) from = u.job.summed[row], to = u.job.labels[row];
    if (from == to) from = to = -1;
    int64_t leaving = take_place(counters, from), joining = take_place(counters, to);
    if (!moves || to < 0) return;
    if (from >= 0) moves[leaving] = {from, ~(int32_t)row};
    moves[joining] = {to, (int32_t)row};
    u.job.summed[row] = to;
}

/* ---- Summing them: blockIdx.y picks the span ---- */

template <typename T, int LIMBS>
NF_DEVICE void sum_stretch(const update *u, const move *moves, int64_t *next, int64_t end) {
    const nf_rows *rows = &u->rows.rows;
    int span = blockIdx.y * SPAN, width = (int)rows->width;
    int64_t sums[LIMBS][SPAN_VALUES] = {}, weights[LIMBS] = {};
    move current = moves[*next];
    int32_t centre = current.centre;
    do {
        int64_t row = current.row < 0 ? ~current.row : current.row;
        double weight = weight_of(u, row, current.row < 0), inverse_norm = inverse_norm_of(u, row);
        T values[SPAN_VALUES];
        load_span(nf_row(rows, row), rows->type, span, width, values);
        current = ++*next < end ? moves[*next] : move{-1, 0};
#pragma unroll
        for (int limb = 0; limb < LIMBS; limb++) {
#pragma unroll
            for (int v = 0; v < SPAN_VALUES; v++) {
                double value = term(u, values[v], min(span_column(span, v), width - 1), inverse_norm, weight);
                sums[limb][v] += nf_fixed_point(value, limb, u->job.limb_unit);
            }
            weights[limb] += nf_fixed_point(__dmul_rn(weight, u->job.units[width]), limb, u->job.limb_unit);
        }
    } while (current.centre == centre);
#pragma unroll
    for (int limb = 0; limb < LIMBS; limb++) {
        int64_t *record = record_of(u, centre) + limb * (width + 1);
#pragma unroll
        for (int v = 0; v < SPAN_VALUES; v++)
            if (span_column(span, v) < width) nf_atomic_add(&record[span_column(span, v)], sums[limb][v]);
        if (span == 0 && member() == 0) nf_atomic_add(&record[width], weights[limb]);
    }
}

template <typename T, int LIMBS>
static __global__ void __launch_bounds__(THREADS)
    sums_stretches(const __grid_constant__ update u, const move *moves, const int64_t *count) {
    int64_t run = nf_max(nf_div_up(*count, grid_threads() / TEAM), SHORTEST_RUN);
    int64_t next = global_thread() / TEAM * run, end = nf_min(next + run, *count);
    while (next < end)
        sum_stretch<T, LIMBS>(&u, moves, &next, end);
}

static nf_status sort_and_sum(nf_device *device, const update *u, int64_t *counters, move *moves) {
    int64_t centres = u->job.centres, blocks = nf_div_up(u->count, THREADS);
    NF_DO(device, fill, counters, 0, (centres + 1) * (int64_t)sizeof *counters);
    NF_LAUNCH(device, sums_sort, blocks, THREADS, 0, *u, counters, NULL);
    NF_TRY(nf_cuda_scan(device, counters, centres));
    NF_LAUNCH(device, sums_sort, blocks, THREADS, 0, *u, counters, moves);

    bool plain = is_plain(&u->rows.rows);
    auto kernel = u->job.limbs == 1 ? (plain ? sums_stretches<float, 1> : sums_stretches<double, 1>)
                                    : (plain ? sums_stretches<float, 2> : sums_stretches<double, 2>);
    int64_t spans = nf_div_up(u->rows.rows.width, SPAN);
    dim3 grid((unsigned)nf_div_up(2 * nf_card_of(device)->multiprocessors, spans), (unsigned)spans);
    kernel<<<grid, THREADS, 0, nf_stream_of(device)>>>(*u, moves, counters + centres);
    return nf_cuda_check(device, cudaGetLastError(), "sums_stretches");
}

/* ---- Small problems: a warp moves one row ---- */

static __global__ void __launch_bounds__(THREADS) sums_unsorted(const __grid_constant__ update u) {
    const nf_rows *rows = &u.rows.rows;
    int64_t row = global_thread() / WARP;
    if (row >= rows->count) return;
    int32_t from = u.job.summed[row], to = u.job.labels[row];
    if (from == to) return;
    int width = (int)rows->width;
    double weight = weight_of(&u, row, false), inverse_norm = inverse_norm_of(&u, row);
    for (int column = lane(); column <= width; column += WARP) {
        double value = column == width ? __dmul_rn(weight, u.job.units[width])
                                       : term(&u, nf_value(nf_row(rows, row), rows->type, column), column, inverse_norm, weight);
        for (int limb = 0; limb < u.job.limbs; limb++) {
            int64_t fixed = nf_fixed_point(value, limb, u.job.limb_unit), place = limb * (width + 1) + column;
            nf_atomic_add(record_of(&u, to) + place, fixed);
            if (from >= 0) nf_atomic_add(record_of(&u, from) + place, -fixed);
        }
    }
    __syncwarp();
    if (lane() == 0) u.job.summed[row] = to;
}

nf_status nf_cuda_centre_sums(nf_device *device, const nf_sums_job *job) {
    update u = {*job, *job->rows, 0, 0};
    int64_t total = u.rows.rows.count;
    if (total * nf_max(u.rows.rows.width, WARP) <= UNSORTED_VALUES && !device->call->internal.resum) {
        NF_LAUNCH(device, sums_unsorted, nf_div_up(total * WARP, THREADS), THREADS, 0, u);
        return NF_OK;
    }
    int64_t mark = nf_mark(device), *counters;
    move *moves;
    NF_NEW(device, counters, job->centres + 1);
    int64_t step = nf_min(total, nf_max(nf_spare(device) / 2 / (2 * (int64_t)sizeof *moves), THREADS));
    NF_NEW(device, moves, 2 * step);
    for (; u.first < total; u.first += step) {
        u.count = nf_min(step, total - u.first);
        NF_TRY(sort_and_sum(device, &u, counters, moves));
    }
    nf_release(device, mark);
    return NF_OK;
}
