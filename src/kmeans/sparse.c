/* Sparse rows and their centres, and the assignment of one to the other. A sparse product in float32
 * shortlists each row's centres, and where it leaves several, they are measured in float64. */
#include "kmeans/sparse.h"

#include "sparse/rows.h"

/* The products of a chunk of rows stay in a CPU's caches, or fill a GPU. */
static const int64_t PRODUCTS_PER_THREAD = INT64_C(1) << 18, PRODUCTS_PER_GPU = INT64_C(1) << 25;

/* ---- Rows ---- */

/* `*greatest` gets the greatest magnitude. */
static nf_status measure_rows(nf_device *device, nf_dataset *set, double *greatest) {
    nf_sparse_set *sparse = &set->sparse;
    const nf_sparse_rows *rows = &sparse->rows;
    int64_t *key, found;
    NF_NEW(device, sparse->rounded, rows->entries);
    NF_NEW(device, sparse->norms, rows->count);
    if (nf_normalises(set->scaling.metric)) NF_NEW(device, sparse->inverse_norms, rows->count);
    NF_NEW_FILLED(device, key, 1, 0);
    NF_EACH(device, measure_sparse_rows, rows->count, .set = *sparse, .greatest = key);
    NF_COPY(device, &found, key, 1);
    *greatest = nf_key_double(found);
    set->source.rows = (nf_rows){rows->offsets, rows->type, rows->count, rows->width, 0, NULL};
    set->source.home = device;
    return NF_OK;
}

/* Refuses what it would among dense rows. */
static nf_status check_range(nf_call *call, nf_metric metric, double greatest) {
    double values[NF_BOX_ARRAYS] = {0, greatest};
    nf_bounding_box box = nf_box_over(values, 1);
    nf_scaling scaling;
    return nf_choose_scaling(call, &box, metric, &scaling);
}

nf_status nf_open_sparse_dataset(nf_call *call, const char *name, const nf_matrix *matrix, nf_metric metric,
                                 nf_dataset *set) {
    double greatest;
    NF_REQUIRE(call, matrix->columns <= NF_MAX_WIDTH, "%s has %lld columns, but the limit is %lld", name,
               (long long)matrix->columns, (long long)NF_MAX_WIDTH);
    *set = (nf_dataset){.source.name = name, .scaling.metric = metric, .problems = 1};
    NF_TRY(nf_open_sparse_rows(call, call->device, name, matrix, nf_sparse_value_type(matrix),
                               &set->sparse.rows));
    NF_TRY(measure_rows(call->device, set, &greatest));
    return check_range(call, metric, greatest);
}

static nf_status gather_picks(nf_device *device, nf_dataset *set) {
    nf_sparse_rows *rows = &set->sparse.rows;
    nf_picked_rows picked = {.from = *rows, .picks = set->source.rows.picks};
    char *values;
    double greatest;
    rows->count = set->source.rows.count;
    NF_NEW(device, picked.offsets, rows->count + 1);
    NF_DO(device, each, nf_step_picked_lengths, rows->count, &picked);
    NF_DO(device, scan, picked.offsets, rows->count);
    NF_COPY(device, &rows->entries, picked.offsets + rows->count, 1);
    NF_NEW(device, picked.columns, rows->entries);
    NF_NEW(device, values, rows->entries * nf_type_size(rows->type));
    rows->offsets = picked.offsets;
    rows->columns = picked.columns;
    rows->values = picked.values = values;
    NF_DO(device, each, nf_step_picked_entries, rows->count, &picked);
    return measure_rows(device, set, &greatest);
}

nf_status nf_load_sparse_dataset(nf_call *call, nf_dataset *set) {
    if (set->source.rows.picks) NF_TRY(gather_picks(call->device, set));
    set->resident = (nf_part){{set->source.rows, set->scaling, set->sparse.inverse_norms, NULL},
                              .starts = set->starts,
                              .weights = set->weights,
                              .resident = true};
    NF_NEW_FILLED(call->device, set->resident.labels, set->source.rows.count, 0xff);
    return NF_OK;
}

/* ---- Centres ---- */

nf_status nf_new_sparse_centres(nf_device *device, const nf_dataset *set, int64_t count, nf_type type,
                                nf_sparse_centres *centres) {
    int64_t width = set->source.rows.width, pitch = nf_round_up(count, NF_CENTRE_STRIP);
    *centres =
        (nf_sparse_centres){count, width, pitch, type, .normalised = nf_normalises(set->scaling.metric)};
    NF_NEW(device, centres->rounded, width * pitch);
    double *wide = NULL;
    if (type == NF_FLOAT64) NF_NEW(device, wide, width * pitch);
    centres->values = wide ? (void *)wide : centres->rounded;
    NF_NEW(device, centres->marks, width * pitch);
    NF_NEW(device, centres->totals, pitch);
    NF_NEW(device, centres->inverse_norms, pitch);
    NF_NEW(device, centres->halves, 2 * pitch);
    centres->factors = centres->halves + pitch;
    NF_NEW(device, centres->greatest, 2);
    return NF_OK;
}

static nf_status clear(nf_device *device, const nf_sparse_centres *centres) {
    int64_t values = centres->width * centres->pitch;
    if (centres->type == NF_FLOAT64)
        NF_DO(device, fill, centres->values, 0, values * (int64_t)sizeof(double));
    NF_DO(device, fill, centres->rounded, 0, values * (int64_t)sizeof(float));
    return device->table->fill(device, centres->marks, 0, values);
}

nf_status nf_import_sparse_centres(nf_device *device, const nf_rows *rows, const nf_sparse_centres *centres) {
    NF_TRY(clear(device, centres));
    NF_EACH(device, import_centres, centres->width * centres->pitch / NF_CENTRE_STRIP, .centres = *centres,
            .dense = *rows);
    return nf_measure_sparse_centres(device, centres);
}

nf_status nf_pick_sparse_centres(nf_device *device, const nf_dataset *set, const int32_t *picks,
                                 const nf_sparse_centres *centres) {
    NF_TRY(clear(device, centres));
    NF_EACH(device, scatter_centres, centres->count, .centres = *centres, .rows = set->sparse.rows,
            .picks = picks);
    return nf_measure_sparse_centres(device, centres);
}

nf_status nf_export_sparse_centres(nf_device *device, const nf_sparse_centres *centres,
                                   const nf_matrix *result) {
    int64_t mark = nf_mark(device);
    void *room;
    NF_TRY(nf_result_room(device, result, 0, centres->count, &room));
    nf_rows rows = nf_dense_rows(room, result->type, centres->count, centres->width);
    NF_DO(device, fill, room, 0, rows.count * rows.pitch);
    NF_EACH(device, export_centres, centres->width * centres->pitch / NF_CENTRE_STRIP, .centres = *centres,
            .dense = rows);
    NF_TRY(nf_deliver(device->call, result, 0, centres->count, room));
    nf_release(device, mark);
    return NF_OK;
}

/* ---- Rows against centres ---- */

static int64_t rows_per_chunk(const nf_device *device, int64_t rows, int64_t products_each) {
    int64_t products = device->number == NF_HOST ? PRODUCTS_PER_THREAD * device->threads : PRODUCTS_PER_GPU;
    return nf_clamp(nf_min(products, nf_spare(device) / 2 / (int64_t)sizeof(float)) / products_each, 1, rows);
}

nf_status nf_assign_sparse(nf_device *device, const nf_sparse_set *set, const nf_sparse_centres *centres,
                           int32_t *labels) {
    const nf_sparse_rows *rows = &set->rows;
    int64_t mark = nf_mark(device), pitch = centres->pitch, step = rows_per_chunk(device, rows->count, pitch);
    nf_label_sparse_rows_args chunk = {.set = *set, .centres = *centres};
    chunk.labels = labels;
    NF_NEW(device, chunk.products, step * pitch);
    for (; chunk.first < rows->count; chunk.first += step) {
        int64_t count = nf_min(step, rows->count - chunk.first);
        NF_DO(device, spmm,
              &(nf_spmm_job){{count, rows->offsets + chunk.first, rows->columns, set->rounded},
                             nf_dense_rows(centres->rounded, NF_FLOAT32, rows->width, pitch),
                             pitch,
                             .out = chunk.products,
                             .out_pitch = pitch,
                             .scale = 1});
        NF_DO(device, each, nf_step_label_sparse_rows, count, &chunk);
    }
    nf_release(device, mark);
    return NF_OK;
}

nf_status nf_sparse_rivals(nf_device *device, const nf_sparse_set *set, const int32_t *picks,
                           const nf_sparse_centres *centres, int64_t k, nf_neighbor *lists) {
    int64_t mark = nf_mark(device), count = centres->count, step = rows_per_chunk(device, count, count);
    nf_least_of_rows_args least = {.side = count, .k = k};
    float *distances;
    NF_NEW(device, distances, step * count);
    least.distances = distances;
    for (int64_t first = 0; first < count; first += step) {
        int64_t rows = nf_min(step, count - first);
        NF_EACH(device, centre_distances, rows * count, .distances = distances, .set = *set,
                .centres = *centres, .picks = picks + first);
        least.lists = lists + first * k;
        NF_DO(device, each, nf_step_least_of_rows, rows, &least);
    }
    nf_release(device, mark);
    return NF_OK;
}

bool nf_are_centres_for(const nf_matrix *data, const nf_matrix *queries, nf_metric metric) {
    return nf_is_sparse(queries) && !nf_is_sparse(data) && (metric == NF_EUCLIDEAN || metric == NF_COSINE);
}

nf_status nf_distances_to_centres(nf_call *call, const nf_matrix *data, const nf_matrix *queries,
                                  nf_metric metric, const nf_matrix *distances) {
    nf_device *device = call->device;
    nf_dataset set;
    nf_source given;
    nf_centres centres;
    NF_TRY(nf_open_source(call, "data", data, &given));
    NF_TRY(nf_open_sparse_dataset(call, "queries", queries, metric, &set));
    int64_t count = data->rows, rows = queries->rows;
    NF_REQUIRE(call, data->columns == queries->columns, "queries has %lld columns, but data has %lld",
               (long long)queries->columns, (long long)data->columns);
    NF_TRY(nf_check_result(call, "distances", distances, NF_FLOAT32, rows, count));
    NF_TRY(nf_stage(call, "distances"));
    NF_TRY(nf_check_given_centres(call, &given, metric));
    NF_TRY(nf_new_centres(call, &set, count, nf_centre_type(data->type), &centres));
    NF_TRY(nf_set_centres(call, &given, &centres));
    int64_t step = rows_per_chunk(device, rows, count);
    for (int64_t first = 0, mark = nf_mark(device); first < rows; first += step) {
        int64_t chunk = nf_min(step, rows - first);
        void *room;
        NF_TRY(nf_result_room(device, distances, first, chunk, &room));
        NF_EACH(device, centre_distances, chunk * count, .distances = room, .set = set.sparse,
                .centres = centres.sparse, .first = first);
        NF_TRY(nf_deliver(call, distances, first, chunk, room));
        nf_release(device, mark);
        nf_advance(call, (double)chunk / (double)rows);
        NF_TRY(nf_poll(call));
    }
    return NF_OK;
}
