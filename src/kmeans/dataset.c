/* The rows of a k-means job: resident as far as memory allows, streamed beyond, and seen as parts either
 * way. */
#include "kmeans/sparse.h"
#include "kmeans/steps/parts.h"
#include "ops/steps/basic.h"

/* A row's labels, and the most that a pass allocates for it: distances, sort keys and the operations'
 * queues. */
enum { WORKING_BYTES_PER_ROW = 64 };

/* What seeding holds for each row of its sample, which is all of a small set and a fraction of a large
 * one. */
enum { SEEDING_BYTES_PER_ROW = 32, MOST_SEEDING_BYTES = 64 << 20 };

static int64_t bytes_per_row(const nf_call *call, const nf_source *source) {
    return nf_packed_bytes(call, source) + WORKING_BYTES_PER_ROW;
}

nf_source nf_own_rows(const nf_call *call, const nf_dataset *set) {
    nf_share own = nf_dataset_share(call, set);
    return set->fetched.home ? set->fetched : nf_source_slice(&set->source, own.first, own.count);
}

/* Two sets of two-limb sums, and a third for what other ranks send. */
static int64_t sums_bytes(const nf_call *call, const nf_dataset *set, int64_t centres) {
    int64_t sets = nf_is_divided(call, set) ? 3 : 2;
    return sets * 2 * centres * (set->source.rows.width + 2) * (int64_t)sizeof(int64_t);
}

/* An eighth of the memory is kept for streaming and seeding, and never less than their smallest chunks
 * need. */
static int64_t rows_that_fit(const nf_call *call, const nf_dataset *set, int64_t centres, bool packed) {
    nf_source own = nf_own_rows(call, set);
    int64_t spare = nf_spare(call->device), each = nf_fetched_bytes(call, &own) + bytes_per_row(call, &own);
    int64_t seeding = nf_min(set->source.rows.count * SEEDING_BYTES_PER_ROW, MOST_SEEDING_BYTES);
    int64_t kept = nf_max(spare / 8, each * 2 * NF_UPLOAD_SLOTS * NF_BLOCK_ROWS + seeding);
    int64_t rows = nf_max(spare - kept - sums_bytes(call, set, centres), 0) /
                   (packed ? each : nf_fetched_bytes(call, &own));
    return rows >= own.rows.count ? own.rows.count : rows / NF_BLOCK_ROWS * NF_BLOCK_ROWS;
}

/* Fetches the first `count` rows of the share. Later passes read them there if they are all of it, and so do
 * picks if they are all of the set. */
static nf_status fetch_first(nf_call *call, nf_dataset *set, int64_t count, nf_source *rows) {
    nf_source own = nf_own_rows(call, set);
    *rows = nf_source_slice(&own, 0, count);
    if (count == 0) return NF_OK;
    NF_TRY(nf_fetch(call, rows));
    if (count == own.rows.count) set->fetched = *rows;
    if (count == set->source.rows.count) set->source = *rows;
    return NF_OK;
}

nf_status nf_fetch_if_room(nf_call *call, nf_dataset *set, int64_t centres) {
    int64_t count = nf_dataset_share(call, set).count;
    nf_source rows;
    return rows_that_fit(call, set, centres, true) == count ? fetch_first(call, set, count, &rows) : NF_OK;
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
    return nf_pack(call, rows, &set->scaling, &part->points);
}

nf_status nf_load_dataset(nf_call *call, nf_dataset *set, int64_t centres) {
    if (set->loaded) return NF_OK;
    set->loaded = true;
    if (!set->starts)
        NF_TRY(nf_make_even_starts(call->device, set->problems, set->source.rows.count / set->problems,
                                   &set->starts));
    if (nf_has_sparse_rows(set)) return nf_load_sparse_dataset(call, set);
    /* Packing a row again costs far less than sending it again, so rows that cross the bus get the room
     * first. */
    nf_source own = nf_own_rows(call, set), kept;
    int64_t fitting = rows_that_fit(call, set, centres, true);
    if (nf_fetched_bytes(call, &own) && fitting < own.rows.count)
        return fetch_first(call, set, rows_that_fit(call, set, centres, false), &set->unpacked);
    if (fitting == 0) return NF_OK;
    NF_TRY(fetch_first(call, set, fitting, &kept));
    NF_TRY(make_part(call, set, &kept.rows, nf_dataset_share(call, set).first, &set->resident));
    set->resident.resident = true;
    return NF_OK;
}

nf_status nf_keep_elkan_bounds(nf_call *call, nf_dataset *set, int64_t centres) {
    nf_device *device = call->device;
    const nf_rows *rows = &set->resident.points.rows;
    if (!device->table->elkan_bytes || nf_has_sparse_rows(set) || !set->resident.resident ||
        rows->count < nf_dataset_share(call, set).count)
        return NF_OK;
    int64_t bytes = device->table->elkan_bytes(device, rows->count, centres, set->problems, rows->width);
    int64_t needed = rows->count * WORKING_BYTES_PER_ROW + sums_bytes(call, set, centres);
    if (bytes == 0 || bytes + needed > nf_spare(device) / 4) return NF_OK;
    char *elkan_bounds;
    NF_NEW_FILLED(device, elkan_bounds, bytes, 0);
    set->elkan_bounds = elkan_bounds;
    return NF_OK;
}

nf_status nf_drop_elkan_bounds(nf_call *call, nf_dataset *set) {
    bool in_packed_rows = set->elkan_bounds && call->device->number != NF_HOST;
    set->elkan_bounds = NULL;
    return in_packed_rows ? call->device->table->pack(call->device, &set->resident.points) : NF_OK;
}

nf_status nf_pick_dataset(nf_call *call, const nf_dataset *set, const int32_t *picks, int64_t count,
                          nf_dataset *picked) {
    *picked = (nf_dataset){
        .box = set->box, .scaling = set->scaling, .problems = set->problems, .divided = set->divided};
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
    int64_t first; /* of the rows being streamed, within the rank's share */
} pass;

static nf_status visit_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const pass *self = argument;
    int64_t mark = nf_mark(self->call->device);
    nf_part part;
    first += nf_dataset_share(self->call, self->set).first + self->first;
    NF_TRY(make_part(self->call, self->set, chunk, first, &part));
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

/* Follows each chunk with its share of the unpacked rows, whose work then hides behind the next chunk's
 * copy. */
static nf_status visit_chunk_and_unpacked(void *argument, const nf_rows *chunk, int64_t first) {
    const pass *self = argument;
    const nf_source *unpacked = &self->set->unpacked;
    int64_t blocks = unpacked->rows.count / NF_BLOCK_ROWS;
    int64_t sent = nf_dataset_share(self->call, self->set).count - self->first;
    NF_TRY(visit_chunk(argument, chunk, first));
    return stream_rows(*self, unpacked, blocks * first / sent * NF_BLOCK_ROWS,
                       blocks * (first + chunk->count) / sent * NF_BLOCK_ROWS, visit_chunk);
}

static nf_status each_part(pass self, bool in_order) {
    const nf_dataset *set = self.set;
    nf_source own = nf_own_rows(self.call, set);
    int64_t kept = set->resident.points.rows.count, unpacked = set->unpacked.rows.count,
            count = own.rows.count, mark = nf_mark(self.call->device);
    if (kept) NF_TRY(self.visit(self.argument, &set->resident));
    nf_release(self.call->device, mark);
    if (unpacked == 0 || unpacked == count) return stream_rows(self, &own, kept, count, visit_chunk);
    if (in_order) NF_TRY(stream_rows(self, &set->unpacked, 0, unpacked, visit_chunk));
    return stream_rows(self, &own, unpacked, count, in_order ? visit_chunk : visit_chunk_and_unpacked);
}

nf_status nf_each_part(nf_call *call, const nf_dataset *set, nf_part_visitor visit, void *argument) {
    return each_part((pass){call, set, visit, argument, 0}, false);
}

nf_status nf_each_part_in_order(nf_call *call, const nf_dataset *set, nf_part_visitor visit, void *argument) {
    return each_part((pass){call, set, visit, argument, 0}, true);
}

nf_status nf_assign_part(nf_call *call, const nf_dataset *set, const nf_part *part, const nf_centres *centres,
                         const int64_t *halted) {
    if (nf_has_sparse_rows(set))
        return nf_assign_sparse(call->device, &set->sparse, &centres->sparse, part->labels);
    nf_assign_job job = {.rows = &part->points,
                         .centres = &centres->points,
                         .problems = set->problems,
                         .row_starts = part->starts,
                         .centre_starts = centres->starts,
                         .halted = halted,
                         .labels = part->labels};
    if (part->resident) job.elkan_bounds = set->elkan_bounds;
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
    if (nf_has_sparse_rows(set)) {
        NF_EACH(call->device, centre_distances, costs->count, .distances = distances, .type = NF_FLOAT64,
                .set = set->sparse, .centres = centres->sparse, .labels = part->labels);
        return NF_OK;
    }
    nf_distances_job job = {&part->points, &centres->points, part->labels, 1, NF_FLOAT64, distances};
    return call->device->table->distances(call->device, &job);
}

nf_status nf_add_partials(nf_call *call, const nf_dataset *set, const double *partials, double *totals) {
    int64_t mark = nf_mark(call->host), each = set->source.rows.count / set->problems;
    double *on_host;
    NF_NEW(call->host, on_host, nf_partial_count(set));
    NF_COPY(call->device, on_host, partials, nf_partial_count(set));
    /* One rank has made each, and the others have zero bits there. */
    NF_TRY(nf_all_reduce_pass(call, set, call->host, NF_SUM, (int64_t *)on_host, nf_partial_count(set)));
    for (int64_t p = 0; p < set->problems; p++) {
        totals[p] = 0;
        for (int64_t block = p * each / NF_BLOCK_ROWS; block * NF_BLOCK_ROWS < (p + 1) * each; block++)
            totals[p] += on_host[block + p];
    }
    nf_release(call->host, mark);
    return NF_OK;
}
