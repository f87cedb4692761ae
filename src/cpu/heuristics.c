/* The CPU's selection rules, each with the measurement behind it. */
#include "cpu/heuristics.h"

#include "cpu/ops/packed.h"

/* A block fits the smallest second-level cache in common use, and a strip's products a third of the first. */
enum { BLOCK_BYTES = 416 << 10, MAX_BLOCK_COLUMNS = 512 };

int64_t nf_block_capacity(const nf_device *device, int64_t width, int64_t candidates) {
    int64_t panel = nf_cpu_isa(device)->dense->panel_columns;
    int64_t bytes = nf_min(BLOCK_BYTES, nf_spare(device) / 8 / device->threads);
    int64_t columns = nf_min(bytes / nf_coded_bytes(width), MAX_BLOCK_COLUMNS) / panel * panel;
    return nf_max(nf_min(columns, nf_round_up(candidates, panel)), panel);
}

/* Each thread needs room for about ROOM_ROWS coarse rows. */
enum { LEAST_COARSE_COLUMNS = 96, ROOM_ROWS = 128 };

bool nf_coarse_panels_pay(const nf_device *device, int64_t width, int64_t columns) {
    return nf_has_coarse_codes(nf_cpu_isa(device)->dense, width) && columns >= LEAST_COARSE_COLUMNS &&
           ROOM_ROWS * nf_coarse_row_bytes(width) <= nf_spare(device) / 8 / device->threads;
}

/* A query has about six products refined for each neighbour, most of them in its first block. */
enum { ESTIMATES_PER_NEIGHBOR = 96 };

bool nf_has_many_candidates(const nf_nearest_job *job) {
    int64_t seen = job->buckets ? job->starts[job->buckets] / job->buckets * job->probe_count
                                : job->candidates->rows.count;
    return seen / ESTIMATES_PER_NEIGHBOR >= job->k;
}

/* A product costs about as much as one of OVERHEAD more values would. Keeping a row's bounds costs as much as
 * LEAST_WORK values, and following a centre as much as its products with LEAST_ROWS. */
enum { OVERHEAD = 16, LEAST_WORK = 1280, LEAST_ROWS = 64 };

bool nf_elkan_pays(int64_t rows, int64_t centres, int64_t width) {
    return centres >= 2 && rows >= LEAST_ROWS && nf_max(centres, NF_RUN) * (width + OVERHEAD) >= LEAST_WORK;
}

/* A group with less work than this costs more to select from than to multiply. The bounds may take a fifth as
 * much memory as the codes, or ALWAYS_AFFORDABLE if that is more. */
enum { LEAST_GROUP_WORK = 2048, ALWAYS_AFFORDABLE = 16 << 20 };

int64_t nf_elkan_groups(const nf_device *device, int64_t rows, int64_t centres, int64_t width) {
    int64_t affordable = nf_max(nf_coded_bytes(width) / 5, ALWAYS_AFFORDABLE / rows) / (int64_t)sizeof(float);
    int64_t size = nf_max(nf_div_up(LEAST_GROUP_WORK, width + OVERHEAD), nf_div_up(centres, affordable));
    return nf_div_up(centres, nf_round_up(size, nf_cpu_isa(device)->dense->panel_columns));
}

/* Smaller buckets have few whole tiles to leave out. */
enum { LEAST_MEAN_MEMBERS = 64 };

bool nf_overlaps_pay(const nf_device *device, const nf_nearest_job *job) {
    int64_t total = job->starts[job->buckets];
    return job->probe_count >= 2 && total >= LEAST_MEAN_MEMBERS * job->buckets &&
           16 * total <= nf_spare(device);
}

/* A row looks up at least this many. Beside the products with more centres, the table would save little. */
enum { LOOKUPS_PER_ROW = 32, MOST_TABLE_BYTES = 64 << 20 };

bool nf_centre_table_pays(const nf_device *device, int64_t rows, int64_t centres) {
    int64_t entries = centres * centres;
    return entries / 2 <= LOOKUPS_PER_ROW * rows &&
           entries <= nf_min(MOST_TABLE_BYTES, nf_spare(device) / 2) / (int64_t)sizeof(float);
}

enum { LEAST_SKETCHED_WIDTH = 256, COLUMNS_PER_DIRECTION = 8 };

/* With fewer candidates for each neighbour, too many of them are near. For each direction, it takes so many
 * pairs to repay finding it, and so many to repay projecting a row on it: more with AVX-512's wide panels,
 * whose products leave less to save. */
enum { CANDIDATES_PER_NEIGHBOR = 512, SETUP_PAIRS = 32768, PAIRS_PER_ROW = 4, WIDE_PAIRS_PER_ROW = 16 };

int64_t nf_sketch_width(const nf_device *device, const nf_nearest_job *job) {
    int64_t width = job->queries->rows.width, candidates = job->candidates->rows.count;
    int64_t directions = nf_min(width / COLUMNS_PER_DIRECTION / NF_RUN * NF_RUN, NF_MAX_SKETCH_WIDTH);
    bool self = job->queries == job->candidates;
    bool wide = nf_cpu_isa(device)->dense->panel_columns == NF_MAX_PANEL_COLUMNS;
    int64_t rows = candidates + (self ? 0 : job->queries->rows.count);
    int64_t pairs = candidates * job->queries->rows.count / (self ? 2 : 1);
    int64_t bytes =
        nf_cpu_packed_bytes(rows, directions) + 6 * nf_cpu_packed_bytes(NF_MAX_SKETCH_WIDTH, width);
    bool pays = !job->buckets && !nf_is_product(job->queries->scaling.metric) &&
                width >= LEAST_SKETCHED_WIDTH && candidates / CANDIDATES_PER_NEIGHBOR >= job->k &&
                pairs >= directions * (SETUP_PAIRS + rows * (wide ? WIDE_PAIRS_PER_ROW : PAIRS_PER_ROW)) &&
                bytes <= nf_spare(device) / 2;
    return pays ? directions : 0;
}

enum { LEAST_ORDERED = 256, CACHE_BYTES = 1 << 20 };

/* Ordering pays where the codes overflow the cache, and the batch is large enough to meet nodes again and
 * again. */
bool nf_query_order_pays(const nf_device *device, const nf_beam_search_job *job) {
    const nf_scorer *scorer = &job->scorer;
    int64_t count = scorer->queries.count;
    return scorer->nodes * nf_record_bytes(&scorer->book) > CACHE_BYTES && count >= LEAST_ORDERED &&
           count * job->effort * job->degree > 4 * scorer->nodes &&
           count * (int64_t)sizeof(uint64_t) <= nf_spare(device) / 4;
}

/* A narrower operand would not fill one of AVX-512's vectors. */
enum { LEAST_WIDE_OPERAND = 16 };

const nf_spmm_kernels *nf_spmm_kernels_for(const nf_device *device, int64_t width) {
    const nf_isa *isa = nf_cpu_isa(device);
    return width >= LEAST_WIDE_OPERAND ? isa->spmm : isa->narrow_spmm;
}
