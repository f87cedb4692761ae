/* The rows of a k-means job: resident as far as memory allows, streamed beyond, and seen as parts either way.
 */
#include "kmeans/kmeans.h"

/* A row's labels, and the most that a pass allocates for it: distances, sort keys and the operations' queues.
 */
enum { WORKING_BYTES_PER_ROW = 64 };

/* What seeding holds for each row of its sample, which is all of a small set and a fraction of a large one.
 */
enum { SEEDING_BYTES_PER_ROW = 32, MOST_SEEDING_BYTES = 64 << 20 };

static int64_t bytes_per_row(const nf_call *call, const nf_source *source) {
    return nf_packed_bytes(call, source) + WORKING_BYTES_PER_ROW;
}

/* Two sets of two-limb sums. */
static int64_t sums_bytes(const nf_source *source, int64_t centres) {
    return 4 * centres * (source->rows.width + 2) * (int64_t)sizeof(int64_t);
}

/* An eighth of the memory is kept for streaming and seeding, and never less than their smallest chunks need.
 */
static int64_t rows_that_fit(const nf_call *call, const nf_source *source, int64_t centres, bool packed) {
    int64_t spare = nf_spare(call->device),
            each = nf_fetched_bytes(call, source) + bytes_per_row(call, source);
    int64_t seeding = nf_min(source->rows.count * SEEDING_BYTES_PER_ROW, MOST_SEEDING_BYTES);
    int64_t kept = nf_max(spare / 8, each * 2 * NF_UPLOAD_SLOTS * NF_BLOCK_ROWS + seeding);
    int64_t rows = nf_max(spare - kept - sums_bytes(source, centres), 0) /
                   (packed ? each : nf_fetched_bytes(call, source));
    return rows >= source->rows.count ? source->rows.count : rows / NF_BLOCK_ROWS * NF_BLOCK_ROWS;
}

nf_status nf_fetch_if_room(nf_call *call, nf_source *source, int64_t centres) {
    return rows_that_fit(call, source, centres, true) == source->rows.count ? nf_fetch(call, source) : NF_OK;
}

nf_status nf_make_even_starts(nf_device *device, int64_t segments, int64_t length, const int64_t **starts) {
    int64_t *even;
    NF_NEW(device, even, segments + 1);
    NF_EACH(device, even_starts, segments + 1, .starts = even, .length = length, .count = segments * length);
    *starts = even;
    return NF_OK;
}

static nf_status make_part(nf_call *call, const nf_dataset *set, const nf_rows *rows, int64_t first,
                           nf_part *part) {
    nf_device *device = call->device;
    *part = (nf_part){
        .first = first, .starts = set->starts, .weights = set->weights ? set->weights + first : NULL};
    if (rows->count < set->source.rows.count) {
        int64_t *starts;
        NF_NEW(device, starts, set->problems + 1);
        NF_EACH(device, clamp_starts, set->problems + 1, .to = starts, .from = set->starts, .first = first,
                .count = rows->count);
        part->starts = starts;
    }
    NF_NEW_FILLED(device, part->labels, rows->count, 0xff);
    return nf_pack(call, rows, &set->frame, &part->points);
}

nf_status nf_load_dataset(nf_call *call, nf_dataset *set, int64_t centres) {
    if (set->loaded) return NF_OK;
    set->loaded = true;
    if (!set->starts)
        NF_TRY(nf_make_even_starts(call->device, set->problems, set->source.rows.count / set->problems,
                                   &set->starts));
    /* Packing a row again costs far less than sending it again, so rows that cross the bus get the room
     * first. */
    int64_t count = set->source.rows.count;
    if (nf_fetched_bytes(call, &set->source) && rows_that_fit(call, &set->source, centres, true) < count) {
        set->parked = nf_source_slice(&set->source, 0, rows_that_fit(call, &set->source, centres, false));
        if (set->parked.rows.count) NF_TRY(nf_fetch(call, &set->parked));
        if (set->parked.rows.count == count) set->source = set->parked;
        return NF_OK;
    }
    nf_source kept = nf_source_slice(&set->source, 0, rows_that_fit(call, &set->source, centres, true));
    if (kept.rows.count == 0) return NF_OK;
    NF_TRY(nf_fetch(call, &kept));
    if (kept.rows.count == count) set->source = kept;
    NF_TRY(make_part(call, set, &kept.rows, 0, &set->resident));
    set->resident.resident = true;
    return NF_OK;
}

nf_status nf_keep_memo(nf_call *call, nf_dataset *set, int64_t centres) {
    nf_device *device = call->device;
    const nf_rows *rows = &set->resident.points.rows;
    if (!device->table->memo_bytes || rows->count < set->source.rows.count) return NF_OK;
    int64_t bytes = device->table->memo_bytes(rows->count, centres, set->problems, rows->width);
    int64_t needed = rows->count * WORKING_BYTES_PER_ROW + sums_bytes(&set->source, centres);
    if (bytes == 0 || bytes + needed > nf_spare(device) / 4) return NF_OK;
    char *memo;
    NF_NEW_FILLED(device, memo, bytes, 0);
    set->memo = memo;
    set->memo_centres = centres;
    return NF_OK;
}

nf_status nf_pick_dataset(nf_call *call, const nf_dataset *set, const int32_t *picks, int64_t count,
                          nf_dataset *picked) {
    *picked = (nf_dataset){.extent = set->extent, .frame = set->frame, .problems = set->problems};
    if (set->weights) {
        float *weights;
        nf_rows from = {set->weights, NF_FLOAT32, count, 1, sizeof(float), picks};
        NF_NEW(call->device, weights, count);
        NF_EACH(call->device, convert, count, .to = weights, .type = NF_FLOAT32, .from = from);
        picked->weights = weights;
    }
    return nf_pick(call, &set->source, picks, count, &picked->source);
}

nf_status nf_sample_dataset(nf_call *call, const nf_dataset *set, int64_t each, uint64_t seed,
                            nf_dataset *sample) {
    int64_t population = set->source.rows.count / set->problems, count = each * set->problems;
    if (each >= population) {
        *sample = *set;
        return NF_OK;
    }
    int32_t *picks;
    NF_NEW(call->device, picks, count);
    NF_EACH(call->device, draw_distinct, count, .picks = picks, .draws = each, .population = population,
            .seed = seed);
    return nf_pick_dataset(call, set, picks, count, sample);
}

typedef struct pass {
    nf_call *call;
    const nf_dataset *set;
    nf_part_visitor visit;
    void *argument;
    int64_t first; /* of the rows being streamed */
} pass;

static nf_status visit_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const pass *self = argument;
    int64_t mark = nf_mark(self->call->device);
    nf_part part;
    NF_TRY(make_part(self->call, self->set, chunk, self->first + first, &part));
    NF_TRY(self->visit(self->argument, &part));
    nf_release(self->call->device, mark);
    return NF_OK;
}

static nf_status stream_rows(pass self, const nf_source *source, int64_t first, int64_t end,
                             nf_chunk_visitor visit) {
    nf_source rows = nf_source_slice(source, first, end - first);
    self.first = first;
    return first < end ? nf_stream(self.call, &rows, bytes_per_row(self.call, &rows), visit, &self) : NF_OK;
}

/* Follows each chunk with its share of the parked rows, whose work then hides behind the next chunk's copy.
 */
static nf_status visit_chunk_and_parked(void *argument, const nf_rows *chunk, int64_t first) {
    const pass *self = argument;
    const nf_source *parked = &self->set->parked;
    int64_t blocks = parked->rows.count / NF_BLOCK_ROWS, sent = self->set->source.rows.count - self->first;
    NF_TRY(visit_chunk(argument, chunk, first));
    return stream_rows(*self, parked, blocks * first / sent * NF_BLOCK_ROWS,
                       blocks * (first + chunk->count) / sent * NF_BLOCK_ROWS, visit_chunk);
}

nf_status nf_each_part(nf_call *call, const nf_dataset *set, nf_part_visitor visit, void *argument) {
    int64_t kept = set->resident.points.rows.count, count = set->source.rows.count,
            mark = nf_mark(call->device);
    pass self = {call, set, visit, argument, 0};
    if (kept) NF_TRY(visit(argument, &set->resident));
    nf_release(call->device, mark);
    if (set->parked.rows.count == 0 || set->parked.rows.count == count)
        return stream_rows(self, &set->source, kept, count, visit_chunk);
    return stream_rows(self, &set->source, set->parked.rows.count, count, visit_chunk_and_parked);
}

nf_status nf_assign_part(nf_call *call, const nf_dataset *set, const nf_part *part, const nf_centres *centres,
                         const int64_t *halted) {
    nf_assign_job job = {.rows = &part->points,
                         .centres = &centres->points,
                         .problems = set->problems,
                         .row_starts = part->starts,
                         .centre_starts = centres->starts,
                         .halted = halted,
                         .labels = part->labels};
    if (part->resident && centres->points.rows.count == set->memo_centres) job.memo = set->memo;
    return call->device->table->assign(call->device, &job);
}

nf_status nf_cost_part(nf_call *call, const nf_dataset *set, const nf_part *part, const nf_centres *centres,
                       nf_costs *costs) {
    *costs = (nf_costs){.weights = part->weights,
                        .inverse_norms = part->points.inverse_norms,
                        .starts = part->starts,
                        .problems = set->problems,
                        .first = part->first,
                        .count = part->points.rows.count};
    if (!centres) return NF_OK;
    double *distances;
    NF_NEW(call->device, distances, costs->count);
    costs->distances = distances;
    nf_distances_job job = {&part->points, &centres->points, part->labels, 1, NF_FLOAT64, distances};
    return call->device->table->distances(call->device, &job);
}

nf_status nf_add_partials(nf_call *call, const nf_dataset *set, const double *partials, double *totals) {
    int64_t mark = nf_mark(call->host), each = set->source.rows.count / set->problems;
    double *on_host;
    NF_NEW(call->host, on_host, nf_partial_count(set));
    NF_COPY(call->device, on_host, partials, nf_partial_count(set));
    for (int64_t p = 0; p < set->problems; p++) {
        totals[p] = 0;
        for (int64_t block = p * each / NF_BLOCK_ROWS; block * NF_BLOCK_ROWS < (p + 1) * each; block++)
            totals[p] += on_host[block + p];
    }
    nf_release(call->host, mark);
    return NF_OK;
}
