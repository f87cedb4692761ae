/* Reading the ids and offsets of a sparse matrix as the caller holds it. */
#include "sparse/given.h"

#include "sparse/steps/entries.h"

nf_status nf_open_ids(nf_call *call, const char *name, const nf_matrix *given, nf_source *source) {
    NF_TRY(nf_open_any_source(call, name, given, source));
    NF_REQUIRE(call, source->rows.type == NF_INT32 || source->rows.type == NF_INT64,
               "%s is %s, but must be int32 or int64", name, nf_type_name(source->rows.type));
    NF_REQUIRE(call, source->rows.width == 1, "%s has %lld columns, but must have one", name,
               (long long)source->rows.width);
    return NF_OK;
}

nf_status nf_peek_id(const nf_source *source, int64_t i, long long *id) {
    union {
        int64_t int64;
        int32_t int32;
    } value = {0};
    NF_TRY(nf_copy_bytes(source->home, &value, nf_row(&source->rows, i), nf_row_bytes(&source->rows)));
    *id = source->rows.type == NF_INT32 ? value.int32 : value.int64;
    return NF_OK;
}

static nf_status refuse_offset(nf_call *call, const nf_source *offsets, long long i, long long entries) {
    long long offset, before;
    NF_TRY(nf_peek_id(offsets, i, &offset));
    NF_TRY(nf_peek_id(offsets, nf_max(i - 1, 0), &before));
    NF_REQUIRE(call, i > 0 || offset == 0, "%s[0] is %lld, but must be 0", offsets->name, offset);
    NF_REQUIRE(call, offset >= before, "%s[%lld] is %lld, but must not be less than the %lld before it",
               offsets->name, i, offset, before);
    return NF_FAIL(call, NF_INVALID, "%s ends at %lld, but there are %lld entries", offsets->name, offset,
                   entries);
}

nf_status nf_check_offsets(nf_device *device, const nf_source *given, int64_t entries, int64_t **offsets) {
    int64_t count = given->rows.count, *fault, first_fault;
    NF_NEW(device, *offsets, count);
    NF_NEW_FILLED(device, fault, 1, NF_UNTOUCHED);
    NF_EACH(device, read_offsets, count, .to = *offsets, .fault = fault, .from = given->rows,
            .entries = entries);
    NF_COPY(device, &first_fault, fault, 1);
    return first_fault < count ? refuse_offset(device->call, given, first_fault, entries) : NF_OK;
}
