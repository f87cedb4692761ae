/* The arrays that a fit hands over for later transforms, and the checks on them when they come back. */
#include "umap/model.h"

#include "io/container.h"
#include "umap/steps/transform.h"

enum { FINGERPRINT, CENTERS, CELLS, MARGIN, CELL_FINGERPRINTS, FIRST_ROWS, PARTS };
_Static_assert((int)PARTS == NF_MODEL_PARTS, "model.h counts the parts");

static const char *const NAMES[PARTS] = {"fingerprint", "centers",           "cells",
                                         "margin",      "cell_fingerprints", "first_rows"};

/* Fills in the arrays by which a transform reads some cells alone. */
static nf_status export_fingerprints(nf_call *call, const nf_dedup *dedup, const nf_cells *cells,
                                     const nf_named_matrix *items) {
    const nf_matrix *probes = &items[CELLS].matrix, *fingerprints = &items[CELL_FINGERPRINTS].matrix;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    const uint64_t *hashes;
    int64_t *sums;
    int32_t *firsts;
    NF_TRY(nf_hash_rows(call, &dedup->source, &hashes));
    NF_BRING(call, call->device, cells->home, hashes, probes->rows, &hashes);
    NF_NEW_FILLED(cells->home, sums, fingerprints->rows, 0);
    NF_EACH(cells->home, add_fingerprints, probes->rows, sums, cells->probes, probes->columns, hashes, NULL);
    NF_COPY(cells->home, (int64_t *)fingerprints->data, sums, fingerprints->rows);
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    NF_TRY(nf_first_rows(call, dedup, &firsts));
    if (firsts) NF_COPY(call->device, (int32_t *)items[FIRST_ROWS].matrix.data, firsts, probes->rows);
    nf_release(call->device, mark);
    return NF_OK;
}

nf_status nf_export_model(nf_call *call, const nf_dedup *dedup, const nf_cells *cells, nf_arrays **model) {
    const nf_rows *centres = &cells->centres.rows;
    int64_t count = dedup->source.rows.count, overlap = cells->rule.overlap;
    const nf_named_matrix shapes[PARTS] = {
        {NAMES[FINGERPRINT], {.type = NF_INT64, .rows = 1, .columns = 1}},
        {NAMES[CENTERS], {.type = centres->type, .rows = centres->count, .columns = centres->width}},
        {NAMES[CELLS], {.type = NF_INT32, .rows = count, .columns = overlap}},
        {NAMES[MARGIN], {.type = NF_FLOAT32, .rows = 1, .columns = 1}},
        {NAMES[CELL_FINGERPRINTS], {.type = NF_INT64, .rows = centres->count, .columns = 1}},
        {NAMES[FIRST_ROWS], {.type = NF_INT32, .rows = count, .columns = 1}},
    };
    NF_TRY(nf_new_arrays(call, shapes, !centres->count ? 1 : dedup->node_of ? PARTS : FIRST_ROWS, model));
    const nf_named_matrix *items = (*model)->items;
    *(uint64_t *)items[FINGERPRINT].matrix.data = dedup->fingerprint;
    if (!centres->count) return NF_OK;
    *(float *)items[MARGIN].matrix.data = cells->rule.margin;
    NF_DO(cells->centres.home, copy, items[CENTERS].matrix.data, nf_row_bytes(centres), centres);
    /* A copy from a GPU would fault the new pages in one at a time. The host's threads do so together. */
    if (cells->home->number != NF_HOST)
        NF_DO(call->host, fill, items[CELLS].matrix.data, 0,
              count * overlap * (int64_t)sizeof *cells->probes);
    NF_COPY(cells->home, (int32_t *)items[CELLS].matrix.data, cells->probes, count * overlap);
    return export_fingerprints(call, dedup, cells, items);
}

static const nf_matrix *find(const nf_arrays *model, int part) {
    return nf_array_named(model, NAMES[part]);
}

/* `columns` is 0 for any number. */
static nf_status read_part(nf_call *call, const nf_arrays *model, int part, nf_type type, int64_t rows,
                           int64_t columns, const nf_matrix **found) {
    const nf_matrix *matrix = *found = find(model, part);
    NF_REQUIRE(call, matrix, "model lacks the array %s", NAMES[part]);
    NF_TRY(nf_check_result(call, NAMES[part], matrix, type, rows, columns ? columns : matrix->columns));
    NF_REQUIRE(call, matrix->device == NF_HOST && (matrix->stride == 0 || matrix->stride == matrix->columns),
               "the model's array %s must be dense, and on the host", NAMES[part]);
    return NF_OK;
}

static bool has_cells(const nf_arrays *model) {
    return find(model, CENTERS) || find(model, CELLS);
}

/* Of `rows`, the distinct ones, only the shape is read. */
static nf_status open_cells(nf_call *call, const nf_arrays *model, const nf_rows *rows, nf_cells *cells) {
    const nf_matrix *probes, *margin;
    const nf_rows *centres = &cells->centres.rows;
    NF_TRY(nf_open_source(call, NAMES[CENTERS], find(model, CENTERS), &cells->centres));
    NF_REQUIRE(call,
               centres->width == rows->width && (centres->type == NF_FLOAT32 || centres->type == NF_FLOAT64),
               "centers must be float32 or float64, with the %lld columns of data", (long long)rows->width);
    NF_TRY(read_part(call, model, CELLS, NF_INT32, rows->count, 0, &probes));
    NF_TRY(read_part(call, model, MARGIN, NF_FLOAT32, 1, 1, &margin));
    cells->rule = (nf_spill_rule){probes->columns, .margin = *(const float *)margin->data};
    cells->probes = probes->data;
    if (call->device->number == NF_HOST) cells->home = call->device;
    NF_REQUIRE(call, cells->rule.overlap <= centres->count,
               "cells has %lld columns, but there are %lld centers", (long long)cells->rule.overlap,
               (long long)centres->count);
    NF_REQUIRE(call, cells->rule.margin >= 0, "margin is %g, but must not be negative or NaN",
               (double)cells->rule.margin);
    return NF_OK;
}

static nf_status read_cells(nf_call *call, const nf_arrays *model, const nf_rows *rows, nf_cells *cells) {
    const nf_rows *centres = &cells->centres.rows;
    NF_TRY(open_cells(call, model, rows, cells));
    int64_t fault;
    NF_TRY(nf_find_bad_probe(call, cells, rows->count, &fault));
    NF_REQUIRE(call, fault < 0,
               "cells has %d in row %lld, but a row must list distinct centers of the %lld, and then -1",
               cells->probes[fault], (long long)(fault / cells->rule.overlap), (long long)centres->count);
    return NF_OK;
}

static nf_status read_first_rows(nf_call *call, const nf_arrays *model, int64_t rows, nf_kept_cells *kept) {
    const nf_matrix *matrix;
    NF_TRY(read_part(call, model, FIRST_ROWS, NF_INT32, kept->nodes, 1, &matrix));
    const int32_t *firsts = kept->firsts = matrix->data;
    bool ascends = firsts[0] == 0 && firsts[kept->nodes - 1] < rows;
    for (int64_t i = 1; i < kept->nodes; i++)
        ascends &= firsts[i] > firsts[i - 1];
    NF_REQUIRE(call, ascends, "first_rows must ascend from 0, within the %lld rows of data", (long long)rows);
    return NF_OK;
}

nf_status nf_open_kept_cells(nf_call *call, const nf_arrays *model, const nf_rows *data,
                             nf_kept_cells *kept) {
    *kept = (nf_kept_cells){.cells.home = call->host};
    NF_REQUIRE(call, model && model->items, "model is NULL");
    const nf_matrix *probes = find(model, CELLS), *fingerprints;
    if (!probes || !find(model, CELL_FINGERPRINTS)) return NF_OK;
    NF_TRY(read_part(call, model, FINGERPRINT, NF_INT64, 1, 1, &fingerprints));

    /* Rows of another shape have changed, which their own fingerprint will show. */
    const nf_matrix *centres = find(model, CENTERS);
    bool distinct = !find(model, FIRST_ROWS);
    if (centres && centres->columns != data->width) return NF_OK;
    if (probes->rows < 1 || (distinct ? probes->rows != data->count : probes->rows >= data->count))
        return NF_OK;
    kept->nodes = probes->rows;
    NF_TRY(open_cells(call, model, &(nf_rows){.count = kept->nodes, .width = data->width}, &kept->cells));
    int64_t listed = find(model, CELL_FINGERPRINTS)->rows;
    NF_REQUIRE(call, listed == kept->cells.centres.rows.count,
               "cell_fingerprints has %lld rows, but there are %lld centers", (long long)listed,
               (long long)kept->cells.centres.rows.count);
    NF_TRY(read_part(call, model, CELL_FINGERPRINTS, NF_INT64, listed, 1, &fingerprints));
    kept->fingerprints = fingerprints->data;
    return distinct ? NF_OK : read_first_rows(call, model, data->count, kept);
}

nf_status nf_import_model(nf_call *call, const nf_arrays *model, const nf_dedup *dedup, nf_cells *cells) {
    const nf_matrix *fingerprint;
    *cells = (nf_cells){.home = call->host};
    NF_REQUIRE(call, model && model->items, "model is NULL");
    NF_TRY(read_part(call, model, FINGERPRINT, NF_INT64, 1, 1, &fingerprint));
    NF_REQUIRE(call, *(const uint64_t *)fingerprint->data == dedup->fingerprint,
               "the training rows have changed since the fit: restore them, or fit again");
    return has_cells(model) ? read_cells(call, model, &dedup->source.rows, cells) : NF_OK;
}

nf_status nf_list_model(nf_call *call, const nf_arrays *model, const nf_matrix *data, nf_named_matrix *parts,
                        int64_t *count) {
    const nf_matrix *fingerprint;
    NF_REQUIRE(call, model && model->items, "arrays is NULL, but must be the fit's where data is given");
    NF_TRY(read_part(call, model, FINGERPRINT, NF_INT64, 1, 1, &fingerprint));
    if (has_cells(model)) {
        const nf_matrix *probes = find(model, CELLS);
        nf_rows distinct = {.count = nf_min(probes ? probes->rows : 0, data->rows), .width = data->columns};
        NF_TRY(read_cells(call, model, &distinct, &(nf_cells){.home = call->host}));
        NF_TRY(nf_check_finite(call, NAMES[CENTERS], find(model, CENTERS)));
    }
    nf_kept_cells kept;
    NF_TRY(nf_open_kept_cells(call, model, &(nf_rows){.count = data->rows, .width = data->columns}, &kept));
    *count = kept.firsts ? PARTS : kept.fingerprints ? FIRST_ROWS : has_cells(model) ? CELL_FINGERPRINTS : 1;
    for (int part = 0; part < *count; part++)
        parts[part] = (nf_named_matrix){NAMES[part], *find(model, part)};
    return NF_OK;
}
