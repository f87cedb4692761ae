/* All-gather, all-reduce and their like, each made of one or two all-to-alls. */
#include "comm/group.h"

#include "ops/steps/basic.h"

static nf_message part_of(void *array, int64_t item_bytes, int64_t first, int64_t end) {
    return (nf_message){(char *)array + first * item_bytes, (end - first) * item_bytes};
}

nf_status nf_all_gather_v(nf_call *call, const nf_device *home, void *array, int64_t item_bytes,
                          const int64_t *cuts) {
    if (call->ranks == 1) return NF_OK;
    int64_t mark = nf_mark(call->host), ranks = call->ranks;
    nf_message *messages;
    NF_NEW(call->host, messages, 2 * ranks);
    for (int64_t r = 0; r < ranks; r++) {
        messages[r] = part_of(array, item_bytes, cuts[call->rank], cuts[call->rank + 1]);
        messages[ranks + r] = part_of(array, item_bytes, cuts[r], cuts[r + 1]);
    }
    NF_TRY(nf_all_to_all(call, home, messages, messages + ranks));
    nf_release(call->host, mark);
    return NF_OK;
}

nf_status nf_all_gather(nf_call *call, const nf_device *home, void *array, int64_t item_bytes, int64_t count,
                        int64_t granule) {
    if (call->ranks == 1) return NF_OK;
    int64_t mark = nf_mark(call->host), *cuts;
    NF_NEW(call->host, cuts, call->ranks + 1);
    for (int64_t r = 0; r <= call->ranks; r++)
        cuts[r] = nf_share_start(call, r, count, granule);
    NF_TRY(nf_all_gather_v(call, home, array, item_bytes, cuts));
    nf_release(call->host, mark);
    return NF_OK;
}

nf_status nf_broadcast(nf_call *call, const nf_device *home, void *array, int64_t bytes) {
    int64_t mark = nf_mark(call->host), *cuts;
    NF_NEW(call->host, cuts, call->ranks + 1);
    for (int64_t r = 0; r <= call->ranks; r++)
        cuts[r] = r ? bytes : 0;
    NF_TRY(nf_all_gather_v(call, home, array, 1, cuts));
    nf_release(call->host, mark);
    return NF_OK;
}

nf_status nf_complete_result(nf_call *call, const nf_matrix *result, int64_t granule) {
    if (!nf_across_processes(call)) return NF_OK;
    nf_rows rows;
    NF_TRY(nf_view(call, "a result", result, &rows));
    int64_t bytes = nf_row_bytes(&rows), mark = nf_mark(call->host);
    if (result->device == NF_HOST && rows.pitch == bytes)
        return nf_all_gather(call, call->host, result->data, bytes, rows.count, granule);

    nf_share own = nf_own_share(call, rows.count, granule);
    nf_rows delivered = nf_slice(&rows, own.first, own.count);
    nf_device *copier;
    char *whole;
    NF_TRY(nf_device_reaching(call, result->device, &copier));
    NF_NEW(call->host, whole, rows.count * bytes);
    NF_DO(copier, copy, whole + own.first * bytes, bytes, &delivered);
    NF_TRY(nf_all_gather(call, call->host, whole, bytes, rows.count, granule));
    NF_TRY(nf_deliver(call, result, 0, rows.count, whole));
    nf_release(call->host, mark);
    return NF_OK;
}

nf_status nf_scatter_versions(nf_call *call, const nf_device *home, void *array, int64_t item_bytes,
                              int64_t count, void *others) {
    int64_t mark = nf_mark(call->host), ranks = call->ranks;
    int64_t share_bytes = nf_own_share(call, count, 1).count * item_bytes;
    nf_message *messages;
    NF_NEW(call->host, messages, 2 * ranks);
    for (int64_t r = 0; r < ranks; r++) {
        int64_t place = r - (r > call->rank);
        messages[r] = part_of(array, item_bytes, nf_share_start(call, r, count, 1),
                              nf_share_start(call, r + 1, count, 1));
        messages[ranks + r] = part_of(others, share_bytes, place, place + 1);
    }
    NF_TRY(nf_all_to_all(call, home, messages, messages + ranks));
    nf_release(call->host, mark);
    return NF_OK;
}

/* Each rank reduces one share of the values, so that each receives about twice the array in all. */
nf_status nf_all_reduce(nf_call *call, nf_device *home, nf_reduction how, int64_t *values, int64_t count) {
    if (call->ranks == 1) return NF_OK;
    int64_t mark = nf_mark(home), ranks = call->ranks, *others;
    nf_share own = nf_own_share(call, count, 1);
    NF_NEW(home, others, (ranks - 1) * own.count);
    NF_TRY(nf_scatter_versions(call, home, values, sizeof *values, count, others));
    NF_EACH(home, reduce_copies, own.count, .values = values + own.first, .others = others,
            .count = own.count, .copies = ranks - 1,
            .sign = how == NF_SUM   ? 0
                    : how == NF_MIN ? -1
                                    : 1);
    nf_release(home, mark);
    return nf_all_gather(call, home, values, sizeof *values, count, 1);
}

nf_status nf_all_reduce_one(nf_call *call, nf_reduction how, int64_t *value) {
    if (call->ranks == 1) return NF_OK;
    int64_t mark = nf_mark(call->host), *copy;
    NF_NEW(call->host, copy, 1);
    *copy = *value;
    NF_TRY(nf_all_reduce(call, call->host, how, copy, 1));
    *value = *copy;
    nf_release(call->host, mark);
    return NF_OK;
}

nf_status nf_agree(nf_call *call, const char *name, const void *value, int64_t bytes) {
    if (!nf_across_processes(call)) return NF_OK;
    int64_t mark = nf_mark(call->host);
    uint64_t *hashes;
    NF_NEW_FILLED(call->host, hashes, call->ranks, 0);
    for (int64_t i = 0; i < bytes; i++)
        hashes[call->rank] = nf_random(hashes[call->rank], ((const uint8_t *)value)[i]);
    NF_TRY(nf_all_gather(call, call->host, hashes, sizeof *hashes, call->ranks, 1));
    for (int64_t r = 1; r < call->ranks; r++)
        NF_REQUIRE(call, hashes[r] == hashes[0],
                   "ranks 0 and %lld differ in %s, which must be the same on all", (long long)r, name);
    nf_release(call->host, mark);
    return NF_OK;
}
