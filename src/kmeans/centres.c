/* Making and placing sets of centres, and choosing the best few rows of each problem for them. */
#include "kmeans/sparse.h"
#include "kmeans/steps/seeding.h"
#include "ops/steps/basic.h"

nf_status nf_new_centres(nf_call *call, const nf_dataset *set, int64_t count, nf_type type,
                         nf_centres *centres) {
    nf_device *device = call->device;
    nf_rows rows = nf_dense_rows(NULL, type, count, set->source.rows.width);
    *centres = (nf_centres){.points = {.rows = rows, .scaling = set->scaling}};
    NF_TRY(nf_make_even_starts(device, set->problems, count / set->problems, &centres->starts));
    if (nf_has_sparse_rows(set)) return nf_new_sparse_centres(device, set, count, type, &centres->sparse);
    char *values, *packed;
    NF_NEW(device, values, count * rows.pitch);
    NF_NEW(device, packed, device->table->packed_bytes(count, rows.width));
    centres->points.rows.data = values;
    centres->points.packed = packed;
    if (nf_normalises(set->scaling.metric)) NF_NEW(device, centres->points.inverse_norms, count);
    return NF_OK;
}

nf_status nf_check_given_centres(nf_call *call, const nf_source *source, nf_metric metric) {
    nf_bounding_box box;
    nf_scaling scaling;
    NF_TRY(nf_gather_statistics(call, source, NULL, &box));
    for (int64_t j = 0; j < box.width; j++) {
        box.low[j] = fmin(box.low[j], 0);
        box.high[j] = fmax(box.high[j], 0);
    }
    return nf_is_too_small(&box, metric) ? NF_OK : nf_choose_scaling(call, &box, metric, &scaling);
}

nf_status nf_set_centres(nf_call *call, const nf_source *source, const nf_centres *centres) {
    nf_device *device = call->device;
    const nf_rows *rows = &centres->points.rows;
    int64_t mark = nf_mark(device);
    nf_source fetched = *source;
    NF_TRY(nf_fetch(call, &fetched));
    if (centres->sparse.count) {
        NF_TRY(nf_import_sparse_centres(device, &fetched.rows, &centres->sparse));
        nf_release(device, mark);
        return NF_OK;
    }
    NF_EACH(device, convert, rows->count * rows->width, .to = (void *)rows->data, .type = rows->type,
            .from = fetched.rows);
    nf_release(device, mark);
    return nf_refresh_centres(device, centres);
}

nf_status nf_pick_centres(nf_call *call, const nf_dataset *set, const int32_t *picks,
                          const nf_centres *centres) {
    if (nf_has_sparse_rows(set)) return nf_pick_sparse_centres(call->device, set, picks, &centres->sparse);
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_source picked;
    NF_TRY(nf_pick(call, &set->source, picks, centres->points.rows.count, &picked));
    NF_TRY(nf_set_centres(call, &picked, centres));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

nf_status nf_copy_centres(nf_device *device, const nf_centres *to, const nf_centres *from, int64_t problem,
                          int64_t count) {
    const nf_sparse_centres *sparse = &to->sparse;
    if (!sparse->count) {
        int64_t bytes = count * to->points.rows.pitch;
        return nf_copy_bytes(device, (char *)to->points.rows.data + problem * bytes,
                             (const char *)from->points.rows.data + problem * bytes, bytes);
    }
    int64_t values = sparse->width * sparse->pitch;
    if (sparse->type == NF_FLOAT64) NF_COPY(device, (double *)sparse->values, from->sparse.values, values);
    NF_COPY(device, sparse->rounded, from->sparse.rounded, values);
    NF_COPY(device, sparse->marks, from->sparse.marks, values);
    return NF_OK;
}

nf_status nf_refresh_centres(nf_device *device, const nf_centres *centres) {
    return centres->sparse.count ? nf_measure_sparse_centres(device, &centres->sparse)
                                 : device->table->pack(device, &centres->points);
}

nf_status nf_deliver_centres(nf_call *call, const nf_centres *centres, const nf_matrix *result) {
    return centres->sparse.count ? nf_export_sparse_centres(call->device, &centres->sparse, result)
                                 : nf_deliver(call, result, 0, result->rows, centres->points.rows.data);
}

nf_status nf_least_per_segment(nf_device *device, nf_neighbor *keys, int64_t count, const int64_t *starts,
                               int64_t segments, int64_t each, nf_neighbor *least) {
    int64_t mark = nf_mark(device);
    uint64_t *by_segment = NULL;
    NF_DO(device, sort, keys, count, 32, 64);
    if (segments > 1) {
        NF_NEW(device, by_segment, count);
        NF_EACH(device, rekey_by_segment, count, .by_segment = by_segment, .keys = keys, .starts = starts,
                .segments = segments);
        NF_DO(device, sort, by_segment, count, 32, 32 + nf_bits_for(segments));
    }
    NF_EACH(device, take_least, segments * each, .least = least, .keys = keys, .by_segment = by_segment,
            .starts = starts, .each = each);
    nf_release(device, mark);
    return NF_OK;
}
