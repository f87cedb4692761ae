/* Cutting buckets into items, and launching a shortlist kernel on them. */
#include "cuda/nearest/heuristics.cuh"
#include "cuda/nearest/shortlist.cuh"

enum { THREADS = 128 };

/* Relative to the first query taken. */
NF_DEVICE int64_t query_start(const nf_bucketing *bucketing, int64_t bucket) {
    if (!bucketing->query_starts) return bucket * bucketing->queries;
    return nf_clamp(bucketing->query_starts[bucket] - bucketing->first_query, 0, bucketing->queries);
}

NF_DEVICE int64_t candidate_start(const nf_bucketing *bucketing, int64_t bucket, int stride) {
    return nf_div_up(bucketing->candidate_starts ? bucketing->candidate_starts[bucket]
                                                 : bucket * bucketing->candidates,
                     stride);
}

/* Bucket b owns the tiles of queries from start / 128 + b on. That leaves a few empty, but needs no prefix
 * sum. */
NF_DEVICE int64_t first_tile(const nf_bucketing *bucketing, int64_t bucket) {
    return query_start(bucketing, bucket) / ITEM_QUERIES + bucket;
}

static __global__ void __launch_bounds__(THREADS)
    plan_items(const __grid_constant__ nf_bucketing bucketing, int stride, bool whole_tiles, int64_t first,
               int64_t count, nf_item *items) {
    if (global_thread() >= count) return;
    /* Blocks that run together share a tile's pieces, to keep few queries in L2. In a triangular self-join,
     * tiles begin at different candidates, so they share a piece that L2 can hold. */
    int64_t index = first + global_thread(), tiles = count_items(&bucketing) / bucketing.pieces;
    int64_t tile = bucketing.triangular ? index % tiles : index / bucketing.pieces;
    int64_t piece = bucketing.triangular ? index / tiles : index % bucketing.pieces;
    int64_t bucket = 0;
    for (int64_t span = bucketing.buckets; span > 1; span -= span / 2)
        if (first_tile(&bucketing, bucket + span / 2) <= tile) bucket += span / 2;

    int64_t query = query_start(&bucketing, bucket) + (tile - first_tile(&bucketing, bucket)) * ITEM_QUERIES;
    int64_t queries = nf_clamp(query_start(&bucketing, bucket + 1) - query, 0, ITEM_QUERIES);
    int64_t begin = candidate_start(&bucketing, bucket, stride),
            end = candidate_start(&bucketing, bucket + 1, stride);
    /* Pieces are whole tiles where they are long or must be, and never less than a set of
     * classes. */
    int64_t length = nf_div_up(end - begin, bucketing.pieces);
    length = nf_round_up(length, length > 1024 || whole_tiles ? 256 : MAXIMA_CLASSES);
    begin += piece * length;
    end = nf_min(end, begin + length);
    if (bucketing.triangular) begin = nf_max(begin, query);
    if (queries == 0 || (bucketing.halted && bucketing.halted[bucket])) end = begin;
    items[global_thread()] = {(uint32_t)(bucketing.first_query + query), (uint32_t)begin,
                              (int32_t)nf_max(end - begin, 0), (uint16_t)queries, (uint16_t)piece};
}

nf_status nf_plan_items(nf_device *device, nf_shortlist *job, int64_t first, int64_t count, nf_item *room) {
    const nf_bucketing *bucketing = &job->bucketing;
    bool simple = !bucketing->query_starts && bucketing->pieces == 1 && job->stride == 1 && first == 0 &&
                  !bucketing->triangular;
    /* Neither a diagonal nor a block of biases may be cut. */
    bool whole_tiles = bucketing->triangular || job->biases;
    job->items = simple ? NULL : room;
    job->item_count = count;
    if (!simple)
        NF_LAUNCH(device, plan_items, nf_div_up(count, THREADS), THREADS, 0, *bucketing, job->stride,
                  whole_tiles, first, count, room);
    return NF_OK;
}

nf_status nf_run_shortlist(nf_device *device, const nf_shortlist *job) {
    const nf_internal_options *internal = &device->call->internal;
    const nf_gpu *gpu = nf_gpu_of(device);
    int slices = (int)nf_div_up(job->queries.packed.pitch, SLICE);
    long long forced = internal->portable ? (int64_t)NF_PORTABLE : internal->tile_variant;
    NF_REQUIRE(device->call,
               !forced || (forced > 0 && forced <= NF_PORTABLE && can_run(gpu, (nf_variant)forced, slices)),
               "tile_variant is %lld, which this GPU does not have for rows of this width", forced);
    nf_variant variant = forced ? (nf_variant)forced : tile_rule(gpu, slices);
    return variant == NF_PORTABLE ? nf_launch_portable(device, job) : nf_launch_hopper(device, job, variant);
}
