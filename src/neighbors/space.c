/* Opening, preparing and moving spaces. */
#include "neighbors/space.h"

#include "neighbors/steps/proxy.h"
#include "sparse/given.h"
#include "sparse/rows.h"

/* ---- Opening ---- */

static nf_status open_rows(nf_call *call, const char *name, const nf_matrix *matrix, nf_metric metric,
                           nf_space *space) {
    NF_REQUIRE(call, matrix, "%s is NULL", name);
    *space = (nf_space){metric, matrix->columns, .given = matrix, .sparse = nf_is_sparse(matrix)};
    if (!space->sparse) return nf_open_vectors(call, name, matrix, &space->rows);
    long long count = matrix->rows, width = matrix->columns;
    NF_REQUIRE(call, count >= 1 && width >= 1 && nf_max(count, width) <= NF_MAX_ROWS,
               "%s has shape (%lld, %lld), but must have from 1 to %lld rows and columns", name, count, width,
               (long long)NF_MAX_ROWS);
    space->rows = (nf_source){name, {.count = count}, call->host};
    return NF_OK;
}

nf_status nf_open_space(nf_call *call, const char *name, const nf_matrix *matrix, nf_metric metric,
                        nf_space *space) {
    NF_TRY(nf_check_any_metric(call, metric, true));
    NF_TRY(open_rows(call, name, matrix, metric, space));
    NF_REQUIRE(call, metric != NF_PRECOMPUTED || matrix->rows == matrix->columns,
               "%s has shape (%lld, %lld), but precomputed distances must be square", name,
               (long long)matrix->rows, (long long)matrix->columns);
    return NF_OK;
}

nf_status nf_open_queries(nf_call *call, const nf_matrix *matrix, const nf_space *data, nf_space *queries) {
    NF_TRY(open_rows(call, "queries", matrix, data->metric, queries));
    NF_REQUIRE(call, data->width == queries->width,
               "queries has shape (%lld, %lld) and data (%lld, %lld), but their widths must match",
               (long long)matrix->rows, (long long)matrix->columns, (long long)data->rows.rows.count,
               (long long)data->width);
    return NF_OK;
}

/* ---- Moving ---- */

nf_device *nf_home_for(const nf_call *call, int64_t bytes) {
    return bytes <= nf_spare(call->device) / 2 ? call->device : call->host;
}

int64_t nf_moved_bytes(const nf_call *call, const nf_space *space) {
    int64_t row_bytes = nf_fetched_bytes(call, &space->rows);
    int64_t entry_bytes = row_bytes ? sizeof *space->columns + sizeof *space->values : 0;
    return space->rows.rows.count * row_bytes + space->entries * entry_bytes;
}

static nf_status download(nf_call *call, nf_source *source) {
    nf_device *device = call->device;
    const nf_rows *rows = &source->rows;
    int64_t bytes = nf_row_bytes(rows), step = nf_max(nf_spare(device) / 2 / bytes, 1);
    char *copy, *gathered;
    NF_NEW(call->host, copy, rows->count * bytes);
    for (int64_t first = 0, mark = nf_mark(device); first < rows->count; first += step) {
        nf_rows part = nf_slice(rows, first, nf_min(step, rows->count - first));
        if (part.picks) {
            NF_NEW(device, gathered, part.count * bytes);
            NF_TRY(nf_gather_rows(device, gathered, &part));
            part = nf_dense_rows(gathered, part.type, part.count, part.width);
        }
        NF_DO(device, copy, copy + first * bytes, bytes, &part);
        nf_release(device, mark);
    }
    source->rows = nf_dense_rows(copy, rows->type, rows->count, rows->width);
    return NF_OK;
}

nf_status nf_move_space(nf_call *call, nf_device *home, nf_space *space) {
    const nf_device *holder = space->rows.home;
    if (holder->number != home->number) {
        NF_TRY(home == call->device ? nf_fetch(call, &space->rows) : download(call, &space->rows));
        NF_BRING(call, holder, home, space->columns, space->entries, &space->columns);
        NF_BRING(call, holder, home, space->values, space->entries, &space->values);
    }
    space->rows.home = home;
    return NF_OK;
}

/* ---- Checking values ---- */

/* As nf_choose_scaling does for dense rows. No distance is more than that of four times the greatest size. */
static nf_status check_greatest_size(nf_call *call, const nf_space *space, double size, bool searched) {
    nf_metric metric = space->metric;
    if (metric != NF_EUCLIDEAN && metric != NF_DOT && metric != NF_MANHATTAN) return NF_OK;
    double farthest = fabs(nf_distance_of_terms(metric, 4 * size, space->width, 0));
    NF_REQUIRE(call, farthest <= FLT_MAX && (!searched || size == 0 || farthest >= 1e-30),
               "the values of %s are too %s for their distances to be computed: rescale them",
               space->rows.name, farthest > 1 ? "great" : "small");
    return NF_OK;
}

/* The faults are at `home`. */
static nf_status refuse_faults(nf_device *home, const nf_space_faults *faults, nf_space *space,
                               nf_space_faults *found) {
    nf_call *call = home->call;
    const char *name = space->rows.name;
    int64_t count = space->rows.rows.count;
    NF_COPY(home, found, faults, 1);
    long long bad = found->not_finite, negative = found->negative;
    NF_REQUIRE(call, bad >= count, "row %lld of %s holds NaN or %s", bad, name,
               space->metric == NF_PRECOMPUTED ? "a distance too great for float32" : "infinity");
    NF_REQUIRE(call, negative >= count,
               "row %lld of %s holds a negative value, which metric \"%s\" cannot take", negative, name,
               nf_metric_names[space->metric]);
    space->of_bits = !space->sparse && found->not_bits >= count;
    space->of_signs = !space->sparse && found->not_signs >= count;
    return NF_OK;
}

/* ---- Dense rows ---- */

static bool has_own_proxy(nf_metric metric) {
    return metric == NF_CORRELATION || metric == NF_HELLINGER || metric == NF_JACCARD;
}

/* With a column for blank rows, rounded up for the sake of wide loads. */
int64_t nf_proxy_width(nf_metric metric, int64_t width) {
    return metric == NF_HELLINGER || metric == NF_JACCARD ? nf_round_up(width + 1, 4) : width;
}

typedef struct dense_pass {
    nf_device *worker;
    nf_metric metric;
    nf_space_faults *faults;
    nf_source proxy; /* without a home where none is made */
} dense_pass;

static nf_status prepare_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const dense_pass *self = argument;
    nf_device *worker = self->worker;
    const nf_rows *proxy = &self->proxy.rows;
    nf_row_scale *scales = NULL;
    if (self->proxy.home) NF_NEW(worker, scales, chunk->count);
    NF_EACH(worker, check_dense_rows, chunk->count, self->faults, scales, *chunk, first, self->metric);
    if (!self->proxy.home) return NF_OK;
    char *place = (char *)nf_row(proxy, first), *room = place;
    if (self->proxy.home->number != worker->number) NF_NEW(worker, room, chunk->count * proxy->pitch);
    NF_EACH(worker, proxy_values, chunk->count * proxy->width, room, proxy->width, *chunk, scales,
            self->metric);
    if (room != place) NF_COPY(worker, place, room, chunk->count * proxy->pitch);
    return NF_OK;
}

static nf_status prepare_dense(nf_call *call, nf_space *space) {
    nf_metric metric = space->metric;
    const nf_source *given = &space->rows;
    if (nf_is_native(metric)) return NF_OK;
    dense_pass self = {call->device, .metric = metric};
    if (has_own_proxy(metric)) {
        nf_type type = metric == NF_JACCARD ? NF_UINT8 : NF_FLOAT64;
        nf_rows rows = nf_dense_rows(NULL, type, given->rows.count, nf_proxy_width(metric, space->width));
        nf_device *home = nf_home_for(call, 2 * rows.count * rows.pitch);
        rows.data = nf_allocate(home, rows.count * rows.pitch);
        if (!rows.data) return NF_NO_MEMORY;
        self.proxy = (nf_source){given->name, rows, home};
    } else {
        self.worker = given->home; /* one look at each value does not repay an upload */
    }
    nf_space_faults found;
    NF_NEW_FILLED(self.worker, self.faults, 1, NF_UNTOUCHED);
    if (self.proxy.home) {
        int64_t bytes = (int64_t)sizeof(nf_row_scale) + nf_fetched_bytes(call, &self.proxy);
        NF_TRY(nf_stream(call, given, bytes, prepare_chunk, &self));
    } else {
        NF_TRY(prepare_chunk(&self, &given->rows, 0));
    }
    NF_TRY(refuse_faults(self.worker, self.faults, space, &found));
    if (self.proxy.home) space->rows = self.proxy;
    if (metric == NF_CORRELATION || metric == NF_HELLINGER) space->metric = nf_proxy_metric(metric);
    return NF_OK;
}

/* ---- Sparse rows ---- */

/* What opening and preparing may take for each entry and each row, if the entries have to be sorted. */
enum { ENTRY_BYTES = 64, ROW_BYTES = 64 };

static nf_status open_entries(nf_call *call, nf_space *space, nf_sparse_rows *rows) {
    const nf_matrix *matrix = space->given;
    const nf_csr *arrays = matrix->data;
    int64_t entries = arrays ? nf_clamp(arrays->values.rows, 0, UINT32_MAX) : 0;
    nf_device *home = space->rows.home = nf_home_for(call, entries * ENTRY_BYTES + matrix->rows * ROW_BYTES);
    if (space->metric == NF_PRECOMPUTED)
        return nf_open_sparse_distances(call, home, space->rows.name, matrix, rows);
    return nf_open_sparse_rows(call, home, space->rows.name, matrix, nf_sparse_value_type(matrix), rows);
}

static nf_status make_dense(nf_call *call, nf_space *space) {
    nf_sparse_rows rows;
    NF_TRY(open_entries(call, space, &rows));
    int64_t bytes = rows.count * rows.width * nf_type_size(rows.type);
    if (space->rows.home == call->device && nf_home_for(call, 2 * bytes) == call->host) {
        space->rows.home = call->host;
        NF_TRY(nf_open_sparse_rows(call, call->host, space->rows.name, space->given, rows.type, &rows));
    }
    char *dense;
    NF_NEW_FILLED(space->rows.home, dense, bytes, 0);
    NF_EACH(space->rows.home, scatter_entries, rows.entries, dense, rows);
    space->rows.rows = nf_dense_rows(dense, rows.type, rows.count, rows.width);
    space->sparse = false;
    return NF_OK;
}

static nf_status make_sparse(nf_call *call, nf_space *space, nf_sparse_rows *rows) {
    nf_bounding_box box;
    NF_TRY(nf_gather_statistics(call, &space->rows, NULL, &box));
    int64_t count = space->rows.rows.count, entries;
    NF_TRY(nf_move_space(call, nf_home_for(call, count * (space->width * ENTRY_BYTES + ROW_BYTES)), space));
    nf_device *home = space->rows.home;
    nf_list_nonzeros_args job = {.rows = space->rows.rows};
    NF_NEW(home, job.offsets, count + 1);
    NF_DO(home, each, nf_step_list_nonzeros, count, &job);
    NF_DO(home, scan, job.offsets, count);
    NF_COPY(home, &entries, job.offsets + count, 1);
    NF_NEW(home, job.columns, entries);
    NF_NEW(home, job.values, entries);
    NF_DO(home, each, nf_step_list_nonzeros, count, &job);
    *rows = (nf_sparse_rows){count, space->width, entries, job.offsets, job.columns, job.values, NF_FLOAT64};
    return NF_OK;
}

static nf_status prepare_sparse(nf_call *call, const nf_sparse_rows *rows, bool searched, nf_space *space) {
    nf_device *home = space->rows.home;
    nf_prepare_sparse_rows_args job = {.rows = *rows, .metric = space->metric};
    nf_space_faults found;
    NF_NEW(home, job.heads, rows->count);
    NF_NEW(home, job.values, rows->entries);
    NF_NEW_FILLED(home, job.faults, 1, NF_UNTOUCHED);
    NF_DO(home, each, nf_step_prepare_sparse_rows, rows->count, &job);
    space->rows.rows = nf_dense_rows(job.heads, NF_INT64, rows->count, sizeof *job.heads / sizeof(int64_t));
    space->entries = rows->entries;
    space->columns = rows->columns;
    space->values = job.values;
    NF_TRY(refuse_faults(home, job.faults, space, &found));
    return check_greatest_size(call, space, nf_key_double(-found.greatest_size), searched);
}

static nf_status prepare(nf_call *call, nf_space *space, bool searched) {
    nf_sparse_rows rows;
    if (!space->sparse) return prepare_dense(call, space);
    NF_TRY(open_entries(call, space, &rows));
    return prepare_sparse(call, &rows, searched, space);
}

nf_status nf_prepare_spaces(nf_call *call, nf_space *data, nf_space *queries) {
    NF_TRY(prepare(call, data, true));
    if (!queries) return NF_OK;
    if (data->metric == NF_PRECOMPUTED || data->sparse == queries->sparse)
        return prepare(call, queries, false);
    if (queries->sparse) {
        NF_TRY(make_dense(call, queries));
        return prepare_dense(call, queries);
    }
    nf_sparse_rows rows;
    NF_TRY(make_sparse(call, queries, &rows));
    queries->sparse = true;
    return prepare_sparse(call, &rows, false, queries);
}

/* ---- Dense stand-ins ---- */

nf_status nf_identify_rows(nf_call *call, const nf_space *space, bool apart, nf_source *keys) {
    *keys = space->rows;
    if (nf_has_proxy(space)) return NF_OK;
    int64_t count = space->rows.rows.count;
    double *values;
    apart = apart && space->metric == NF_PRECOMPUTED;
    nf_device *home = keys->home->number == NF_HOST ? call->host : keys->home;
    NF_NEW(home, values, 2 * count);
    if (space->sparse)
        NF_EACH(home, identify_sparse_rows, count, values, nf_sparse_points_of(space), apart);
    else
        NF_EACH(home, identify_distances, count, values, space->rows.rows, apart);
    keys->rows = nf_dense_rows(values, NF_FLOAT64, count, 2);
    return NF_OK;
}

nf_status nf_sketch_rows(nf_call *call, const nf_space *space, nf_source *sketch) {
    int64_t count = space->rows.rows.count;
    int64_t width = space->metric == NF_HAMMING ? NF_SKETCH_WIDTH : nf_min(space->width, NF_SKETCH_WIDTH);
    nf_device *worker = space->rows.home,
              *home = nf_home_for(call, 4 * count * width * (int64_t)sizeof(float));
    if (worker->number == NF_HOST && home->number != NF_HOST) home = worker;
    float *values;
    NF_NEW(home, values, count * width);
    int64_t step = nf_max(nf_spare(worker) / 2 / (width * (int64_t)sizeof *values), 1);
    for (int64_t first = 0, mark = nf_mark(worker); first < count; first += step) {
        nf_space part = nf_space_slice(space, first, nf_min(step, count - first));
        int64_t rows = part.rows.rows.count;
        float *room = values + first * width;
        if (home->number != worker->number) NF_NEW(worker, room, rows * width);
        NF_DO(worker, fill, room, 0, rows * width * (int64_t)sizeof *room);
        if (space->sparse)
            NF_EACH(worker, sketch_sparse_rows, rows, room, width, nf_sparse_points_of(&part));
        else
            NF_EACH(worker, landmark_distances, rows, room, width, part.rows.rows);
        if (home->number != worker->number) NF_COPY(worker, values + first * width, room, rows * width);
        nf_release(worker, mark);
    }
    *sketch = (nf_source){space->rows.name, nf_dense_rows(values, NF_FLOAT32, count, width), home};
    return NF_OK;
}
