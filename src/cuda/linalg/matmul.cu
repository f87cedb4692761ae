/* Dense products on the GPU: batches of spans, their totals, and the kernel for float64. */
#include "cuda/linalg/matmul.cuh"

/* A thread has EACH x EACH values of the tile, SIDE apart. */
enum { SIDE = 16, THREADS = SIDE * SIDE, EACH = 4, TILE = SIDE * EACH, DEPTH = 16 };

/* Spans are summed at once until their partial sums take this much. */
static const int64_t PARTIAL_BYTES = INT64_C(256) << 20;

enum { ROUNDS = DEPTH * TILE / THREADS };

/* Where a thread's value lies in a slice, and in the factor. Consecutive threads read consecutive columns. */
typedef struct place {
    int k, i;
    int64_t row, column;
} place;

NF_DEVICE place place_of(const nf_matmul_job &job, int64_t outer, int64_t inner, int round) {
    int at = round * THREADS + threadIdx.x;
    if (job.inner == NF_OVER_ROWS) return {at / TILE, at % TILE, inner + at / TILE, outer + at % TILE};
    return {at % DEPTH, at / DEPTH, outer + at / DEPTH, inner + at % DEPTH};
}

/* Beyond the factor's edges it reads the last value again, so that all the loads can be under way at once. */
NF_DEVICE void fetch(const nf_matmul_job &job, const nf_rows &rows, int64_t outer, int64_t inner,
                     double (&values)[ROUNDS]) {
    const char *from[ROUNDS];
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        place at = place_of(job, outer, inner, round);
        from[round] = (const char *)rows.data + nf_min(at.row, rows.count - 1) * rows.pitch +
                      nf_min(at.column, rows.width - 1) * nf_type_size(rows.type);
    }
    if (rows.type == NF_FLOAT64) {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            values[round] = *(const double *)from[round];
    } else if (rows.type == NF_FLOAT32) {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            values[round] = *(const float *)from[round];
    } else {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            values[round] = nf_value(from[round], rows.type, 0);
    }
}

NF_DEVICE void stage(const nf_matmul_job &job, const nf_factor &factor, int64_t outer, int64_t inner,
                     const double (&values)[ROUNDS], double (&slice)[DEPTH][TILE + 1]) {
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        place at = place_of(job, outer, inner, round);
        bool inside = at.row < factor.rows.count && at.column < factor.rows.width;
        double value = inside ? values[round] : 0;
        if (inside && factor.origin) value -= factor.origin[at.column];
        if (inside && factor.scales) value *= factor.scales[at.column];
        slice[at.k][at.i] = value;
    }
}

static __global__ void __launch_bounds__(THREADS, 2)
    multiply_precisely(const __grid_constant__ nf_product p) {
    __shared__ double left[DEPTH][TILE + 1], right[DEPTH][TILE + 1];
    nf_tile tile = tile_of_block(p, TILE, TILE);
    if (p.job.lower && tile.left > tile.top) return;
    int down = threadIdx.x / SIDE, across = threadIdx.x % SIDE;
    double sums[EACH][EACH] = {}, next_left[ROUNDS], next_right[ROUNDS];
    fetch(p.job, p.job.left.rows, tile.top, tile.first, next_left);
    fetch(p.job, p.job.right.rows, tile.left, tile.first, next_right);
    for (int64_t inner = tile.first; inner < tile.end; inner += DEPTH) {
        stage(p.job, p.job.left, tile.top, inner, next_left, left);
        stage(p.job, p.job.right, tile.left, inner, next_right, right);
        __syncthreads();
        fetch(p.job, p.job.left.rows, tile.top, inner + DEPTH, next_left);
        fetch(p.job, p.job.right.rows, tile.left, inner + DEPTH, next_right);
#pragma unroll 4
        for (int k = 0; k < DEPTH; k++)
#pragma unroll
            for (int i = 0; i < EACH; i++)
#pragma unroll
                for (int j = 0; j < EACH; j++)
                    sums[i][j] = fma(left[k][down + i * SIDE], right[k][across + j * SIDE], sums[i][j]);
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < EACH; i++)
#pragma unroll
        for (int j = 0; j < EACH; j++)
            emit(p, tile.span, tile.top + down + i * SIDE, tile.left + across + j * SIDE, sums[i][j]);
}

/* nf_matmul_store for each span in turn, with the total in a register. */
template <typename T>
static __global__ void __launch_bounds__(THREADS) add_spans(const __grid_constant__ nf_product p) {
    int64_t i = global_thread() / p.width, j = global_thread() % p.width, at = i * p.job.out_pitch + j;
    if (i >= p.height || (p.job.lower && j > i)) return;
    const T *partials = (const T *)p.partials + global_thread();
    double total = p.first_span > 0 || p.job.accumulate ? nf_value(p.job.out, p.job.out_type, at) : 0;
#pragma unroll 8
    for (int64_t span = 0; span < p.spans; span++) {
        double sum = partials[span * p.height * p.width];
        total += p.job.subtract ? -sum : sum;
        if (p.job.out_type == NF_FLOAT32) total = (float)total;
    }
    nf_store(p.job.out, p.job.out_type, at, total);
}

static nf_status sum_spans(nf_device *device, const nf_product *p) {
    if (p->job.precise)
        NF_LAUNCH(device, multiply_precisely, blocks_for(p, TILE, TILE), THREADS, 0, *p);
    else
        NF_TRY((p->job.inner == NF_OVER_ROWS ? nf_launch_over_rows : nf_launch_over_columns)(device, p));
    int64_t blocks = p->partials ? nf_div_up(p->height * p->width, THREADS) : 0;
    if (p->job.precise)
        NF_LAUNCH(device, (add_spans<double>), blocks, THREADS, 0, *p);
    else
        NF_LAUNCH(device, (add_spans<float>), blocks, THREADS, 0, *p);
    return NF_OK;
}

nf_status nf_cuda_matmul(nf_device *device, const nf_matmul_job *job) {
    nf_product p = {*job, nf_outer_size(job, &job->left), nf_outer_size(job, &job->right), 0, 0, NULL};
    int64_t mark = nf_mark(device), spans = nf_div_up(nf_inner_size(job), NF_MATMUL_SPAN);
    int64_t span_bytes = p.height * p.width * (job->precise ? 8 : 4);
    int64_t batch = nf_clamp(nf_min(nf_spare(device) / 2, PARTIAL_BYTES) / span_bytes, 1, spans);
    char *partials = NULL;
    if (batch > 1) NF_NEW(device, partials, batch * span_bytes);
    p.partials = partials;
    for (; p.first_span < spans; p.first_span += batch) {
        p.spans = nf_min(batch, spans - p.first_span);
        NF_TRY(sum_spans(device, &p));
    }
    nf_release(device, mark);
    return NF_OK;
}
