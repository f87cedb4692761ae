/* Community detection on the GPU. A warp takes a short row, whose entries its lanes compare pairwise in
 * shared memory. A thread block takes a long one, which it adds up in a hash table in global memory. */
#include "cuda/cuda.cuh"
#include "ops/communities.h"

enum { THREADS = 256, WARPS = THREADS / WARP, SHORT_ROW = 128, BLOCKS_PER_MULTIPROCESSOR = 6 };

static const int64_t MOST_TABLE_BYTES = INT64_C(512) << 20;

/* ---- The rows of the two jobs ---- */

/* The entries to add up. `id` is the node or the community, and a negative one has no row. */
typedef struct row_span {
    int32_t id;
    int64_t begin, length;
} row_span;

/* A negative label counts for nothing. */
typedef struct labelled_weight {
    int32_t label;
    int64_t weight;
} labelled_weight;

NF_DEVICE row_span span_of(const nf_moves_job &job, int64_t i) {
    int32_t node = job.chosen[i];
    if (node < 0) return {-1, 0, 0};
    return {node, job.graph.begins[node], job.graph.ends[node] - job.graph.begins[node]};
}

NF_DEVICE row_span span_of(const nf_contract_job &job, int64_t i) {
    int64_t begin = job.places[job.starts[i]];
    return {(int32_t)i, begin, job.places[job.starts[i + 1]] - begin};
}

NF_DEVICE labelled_weight entry_of(const nf_moves_job &job, const row_span &row, int64_t j) {
    return {nf_label_in_reach(&job, row.id, row.begin + j), nf_weight_at(&job.graph, row.begin + j)};
}

NF_DEVICE labelled_weight entry_of(const nf_contract_job &job, const row_span &row, int64_t j) {
    int64_t first = job.starts[row.id], place = row.begin + j;
    int64_t member = first + nf_segment_of(job.places + first, job.starts[row.id + 1] - first, place);
    int64_t entry = job.graph.begins[job.members[member]] + place - job.places[member];
    int32_t label = job.labels[job.graph.columns[entry]];
    return {label == row.id ? -1 : label, nf_weight_at(&job.graph, entry)};
}

/* Every lane gets the best of the warp's bids. */
NF_DEVICE nf_bid best_in_warp(nf_bid bid) {
    for (int apart = WARP / 2; apart > 0; apart /= 2) {
        int64_t gain = __shfl_xor_sync(ALL_LANES, bid.gain, apart);
        int32_t label = __shfl_xor_sync(ALL_LANES, bid.label, apart);
        bid.own_weight += __shfl_xor_sync(ALL_LANES, bid.own_weight, apart);
        nf_keep_better(&bid, gain, label);
    }
    return bid;
}

/* Run by all the row's `threads`, which have the same bid. */
NF_DEVICE void settle_move(const nf_moves_job &job, int64_t i, const row_span &row, const nf_bid &bid,
                           int thread, int threads) {
    int32_t target = nf_target_of(&job, row.id, &bid);
    if (thread == 0) job.targets[i] = target;
    if (!job.active || target == job.labels[row.id]) return;
    for (int64_t j = thread; j < row.length; j += threads)
        nf_activate(&job, row.begin + j, target);
}

/* ---- Short rows ---- */

typedef struct short_row {
    int64_t weights[SHORT_ROW];
    int32_t labels[SHORT_ROW];
    int length;
} short_row;

/* The sum for the label of entry j, if that is the first with its label. */
NF_DEVICE labelled_weight sum_at(const short_row &entries, int j) {
    int32_t label = j < entries.length ? entries.labels[j] : -1;
    int64_t sum = 0;
    bool first = true;
#pragma unroll 4
    for (int other = 0; other < entries.length; other++) {
        bool same = entries.labels[other] == label;
        sum += same ? entries.weights[other] : 0;
        first &= !(same & (other < j));
    }
    return {first ? label : -1, sum};
}

NF_DEVICE void finish_short(const nf_moves_job &job, int64_t i, const row_span &row, const short_row &entries,
                            int lane) {
    nf_bid bid = nf_no_bid();
    for (int j = lane; j < entries.length; j += WARP) {
        labelled_weight sum = sum_at(entries, j);
        nf_consider(&job, row.id, sum.label, sum.weight, &bid);
    }
    settle_move(job, i, row, best_in_warp(bid), lane, WARP);
}

NF_DEVICE void finish_short(const nf_contract_job &job, int64_t i, const row_span &row,
                            const short_row &entries, int lane) {
    int64_t end = row.begin;
    for (int first = 0; first < entries.length; first += WARP) {
        labelled_weight sum = sum_at(entries, first + lane);
        bool kept = sum.label >= 0 && sum.weight > 0;
        unsigned keepers = __ballot_sync(ALL_LANES, kept);
        if (kept) {
            int64_t place = end + __popc(keepers & ((1u << lane) - 1));
            job.columns[place] = sum.label;
            job.values[place] = (float)sum.weight;
        }
        end += __popc(keepers);
    }
    if (lane == 0) job.ends[i] = end;
}

template <typename Job>
static __global__ void __launch_bounds__(THREADS) add_short_rows(const __grid_constant__ Job job) {
    __shared__ short_row rows[WARPS];
    int64_t i = global_thread() / WARP;
    if (i >= job.count) return;
    row_span row = span_of(job, i);
    if (row.id < 0 || row.length > SHORT_ROW) return;
    int lane = threadIdx.x % WARP;
    short_row &entries = rows[threadIdx.x / WARP];
    if (lane == 0) entries.length = (int)row.length;
    for (int j = lane; j < row.length; j += WARP) {
        labelled_weight entry = entry_of(job, row, j);
        entries.labels[j] = entry.label;
        entries.weights[j] = entry.weight;
    }
    __syncwarp();
    finish_short(job, i, row, entries, lane);
}

/* ---- Long rows ---- */

/* Open addressing, at most half full. An empty slot has the label -1. */
typedef struct hash_table {
    int32_t *labels;
    int64_t *sums;
    int64_t slots;
} hash_table;

NF_DEVICE void add(const hash_table &table, labelled_weight entry) {
    if (entry.label < 0) return;
    int64_t slot = (int64_t)((uint64_t)((uint32_t)entry.label * 0x9e3779b1u) * (uint64_t)table.slots >> 32);
    for (;; slot = slot + 1 == table.slots ? 0 : slot + 1) {
        int32_t found = atomicCAS(&table.labels[slot], -1, entry.label);
        if (found == -1 || found == entry.label) break;
    }
    nf_atomic_add(&table.sums[slot], entry.weight);
}

/* Atomics work in the second-level cache, so these loads pass by the first. */
NF_DEVICE labelled_weight sum_at(const hash_table &table, int64_t slot) {
    return {__ldcg(&table.labels[slot]), __ldcg(&table.sums[slot])};
}

NF_DEVICE void finish_long(const nf_moves_job &job, int64_t i, const row_span &row, const hash_table &table) {
    __shared__ nf_bid bids[WARPS];
    nf_bid bid = nf_no_bid();
    for (int64_t slot = threadIdx.x; slot < table.slots; slot += THREADS) {
        labelled_weight sum = sum_at(table, slot);
        nf_consider(&job, row.id, sum.label, sum.weight, &bid);
    }
    int lane = threadIdx.x % WARP;
    bid = best_in_warp(bid);
    if (lane == 0) bids[threadIdx.x / WARP] = bid;
    __syncthreads();
    settle_move(job, i, row, best_in_warp(lane < WARPS ? bids[lane] : nf_no_bid()), threadIdx.x, THREADS);
}

NF_DEVICE void finish_long(const nf_contract_job &job, int64_t i, const row_span &row,
                           const hash_table &table) {
    __shared__ int written;
    if (threadIdx.x == 0) written = 0;
    __syncthreads();
    for (int64_t slot = threadIdx.x; slot < table.slots; slot += THREADS) {
        labelled_weight sum = sum_at(table, slot);
        if (sum.weight == 0) continue;
        int64_t place = row.begin + atomicAdd(&written, 1);
        job.columns[place] = sum.label;
        job.values[place] = (float)sum.weight;
    }
    __syncthreads();
    if (threadIdx.x == 0) job.ends[i] = row.begin + written;
}

/* The blocks take turns at the rows, and each looks for the long ones among THREADS of its own at a time.
 * `tables` has `slots` for each block. */
template <typename Job>
static __global__ void __launch_bounds__(THREADS)
    add_long_rows(const __grid_constant__ Job job, hash_table tables) {
    __shared__ int queue[THREADS], queued;
    hash_table table = {tables.labels + blockIdx.x * tables.slots, tables.sums + blockIdx.x * tables.slots,
                        0};
    for (int64_t first = blockIdx.x; first < job.count; first += (int64_t)gridDim.x * THREADS) {
        if (threadIdx.x == 0) queued = 0;
        __syncthreads();
        int64_t own = first + (int64_t)threadIdx.x * gridDim.x;
        if (own < job.count && span_of(job, own).length > SHORT_ROW)
            queue[atomicAdd(&queued, 1)] = threadIdx.x;
        __syncthreads();
        for (int turn = 0, turns = queued; turn < turns; turn++) {
            int64_t i = first + (int64_t)queue[turn] * gridDim.x;
            row_span row = span_of(job, i);
            table.slots = nf_min(2 * row.length, tables.slots);
            for (int64_t slot = threadIdx.x; slot < table.slots; slot += THREADS) {
                table.labels[slot] = -1;
                table.sums[slot] = 0;
            }
            __syncthreads();
            for (int64_t j = threadIdx.x; j < row.length; j += THREADS)
                add(table, entry_of(job, row, j));
            __syncthreads();
            finish_long(job, i, row, table);
            __syncthreads();
        }
        __syncthreads();
    }
}

template <typename Job>
static nf_status add_rows(nf_device *device, const Job *job, int64_t longest, int64_t labels) {
    NF_LAUNCH(device, (add_short_rows<Job>), nf_div_up(job->count, WARPS), THREADS, 0, *job);
    if (longest <= SHORT_ROW || job->count == 0) return NF_OK;
    int64_t mark = nf_mark(device);
    hash_table tables = {NULL, NULL, 2 * nf_min(longest, labels)};
    int64_t bytes = tables.slots * (int64_t)(sizeof *tables.labels + sizeof *tables.sums);
    int64_t most = nf_min(job->count, nf_gpu_of(device)->multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
    int64_t blocks = nf_clamp(nf_min(nf_spare(device) / 2, MOST_TABLE_BYTES) / bytes, 1, most);
    NF_NEW(device, tables.labels, blocks * tables.slots);
    NF_NEW(device, tables.sums, blocks * tables.slots);
    NF_LAUNCH(device, (add_long_rows<Job>), blocks, THREADS, 0, *job, tables);
    nf_release(device, mark);
    return NF_OK;
}

nf_status nf_cuda_best_moves(nf_device *device, const nf_moves_job *job) {
    return add_rows(device, job, job->graph.longest, job->label_count);
}

nf_status nf_cuda_contract(nf_device *device, const nf_contract_job *job) {
    return add_rows(device, job, job->longest, job->count);
}
