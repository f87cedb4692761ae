/* FlashAssign: the tensor cores label the rows whose nearest centre is beyond doubt, and direct distances the rest. */
#include "cuda/shortlist.cuh"
#include "cuda/teams.cuh"

enum { THREADS = 128 };

/* The classes in which contenders may be in any run. */
NF_DEVICE uint32_t scattered_classes(const nf_doubt *doubt) {
    uint32_t classes = 0;
    for (int seer = 0; seer < 4; seer++)
        if (doubt->runs[seer] < 0) classes |= 0x03030303u << 2 * seer;
    return classes & doubt->classes;
}

/* A warp takes a doubt, and each of its teams every fourth contender. */
template <typename T>
static __global__ void __launch_bounds__(THREADS)
    resolve_doubts(const __grid_constant__ nf_points rows, const __grid_constant__ nf_points centres,
                   const nf_doubt *doubts, const uint32_t *count, int32_t *labels) {
    for (int64_t i = global_thread() / WARP; i < *count; i += grid_threads() / WARP) {
        const nf_doubt *doubt = doubts + i;
        uint32_t scattered = scattered_classes(doubt), placed = doubt->classes & ~scattered;
        int singles = __popc(placed), sweeps = __popc(scattered), row = doubt->row, candidates = doubt->candidates;
        int64_t contenders = singles + sweeps * nf_div_up(candidates, DOUBT_CLASSES);
        double nearest = INFINITY;
        int32_t label = INT32_MAX;
        for (int64_t n = lane() / TEAM; n < contenders; n += TEAMS_PER_WARP) {
            uint32_t swept = (uint32_t)(n - singles);
            int kind = n < singles ? __fns(placed, 0, (int)n + 1) : __fns(scattered, 0, swept % sweeps + 1);
            int64_t candidate = (int64_t)(n < singles ? doubt->runs[kind / 2 % 4] : swept / sweeps) * DOUBT_CLASSES + kind;
            if (candidate >= candidates) continue;
            int32_t centre = doubt->first_candidate + (int32_t)candidate;
            double distance = direct_distance<T>(&rows, row, &centres, centre);
            if (distance < nearest || (distance == nearest && centre < label)) nearest = distance, label = centre;
        }
        for (int step = TEAM; step < WARP; step *= 2) {
            double distance = __shfl_xor_sync(ALL_LANES, nearest, step);
            int32_t centre = __shfl_xor_sync(ALL_LANES, label, step);
            if (distance < nearest || (distance == nearest && centre < label)) nearest = distance, label = centre;
        }
        if (lane() == 0) labels[row] = label;
    }
}

nf_status nf_cuda_assign(nf_device *device, const nf_assign_job *job) {
    const nf_points *rows = job->rows, *centres = job->centres;
    if (rows->rows.count == 0) return NF_OK;
    nf_grouping grouping = {job->problems, job->row_starts, job->centre_starts, rows->rows.count, centres->rows.count, job->halted, 1};
    nf_shortlist shortlist = {};
    shortlist.mode = NF_BEST;
    shortlist.queries = {packed_of(rows), rows->rows.count, NULL, NULL, 0};
    shortlist.candidates = {packed_of(centres), centres->rows.count, NULL, NULL, 0};
    shortlist.stride = 1;
    shortlist.labels = job->labels;
    shortlist.doubt_all = device->call->internal.direct;

    /* Every row of a launch may be in doubt. */
    int64_t item_bytes = sizeof(nf_item) + ITEM_QUERIES * sizeof(nf_doubt), total = count_items(&grouping);
    int64_t timely = nf_items_per_launch(device, centres->rows.count / job->problems, shortlist.queries.packed.pitch);
    int64_t step = nf_clamp(nf_spare(device) / item_bytes - 1, 1, nf_min(total, timely)), mark = nf_mark(device);
    char *scratch;
    NF_NEW(device, scratch, step * item_bytes + (int64_t)sizeof(uint32_t));
    nf_item *items = (nf_item *)scratch;
    shortlist.items = items;
    shortlist.doubts = (nf_doubt *)(items + step);
    shortlist.doubt_count = (uint32_t *)(scratch + step * item_bytes);

    for (int64_t first = 0; first < total; first += step) {
        shortlist.item_count = nf_min(step, total - first);
        NF_TRY(nf_plan_items(device, &grouping, 1, first, shortlist.item_count, items, shortlist.doubt_count));
        NF_TRY(nf_run_shortlist(device, &shortlist));
        NF_LAUNCH_FOR(is_plain(&rows->rows) && is_plain(&centres->rows), device, resolve_doubts,
                      striding_blocks(device, shortlist.item_count * THREADS, THREADS), THREADS, 0, *rows, *centres,
                      shortlist.doubts, shortlist.doubt_count, job->labels);
        if (total - first > 2 * step) NF_TRY(nf_cuda_wait(device));
        NF_TRY(nf_poll(device->call));
    }
    nf_release(device, mark);
    return NF_OK;
}
