/* Carrying the rows' texts and string ids from the file that was loaded to the one that is saved.
 *
 * They stay in the loaded file. `lost_texts` has a byte for each of its ids, with a bit for each kind of
 * text that the id has lost, so that one which is removed and added again does not get its text back. */
#include "index/texts.h"

#include <stdlib.h>

#include "io/container.h"

enum { ROW_TEXT, STRING_ID, KINDS };

static const char *const TEXT_NAMES[KINDS] = {"text", "id_text"};
static const char *const START_NAMES[KINDS] = {"text_starts", "id_text_starts"};
static const char *const KEPT_WHOLE[] = {"text_model", "text_column", "id_column"};

/* Where an id stands among the file's, or -1. */
static int64_t entry_of(const nf_matrix *ids, int64_t id) {
    const int64_t *all = ids->data;
    int64_t entry = nf_segment_of(all, ids->rows, id);
    return ids->rows && all[entry] == id ? entry : -1;
}

static bool agree(const nf_matrix *text, const nf_matrix *starts, int64_t count) {
    if (text->type != NF_UINT8 || starts->type != NF_INT64 || starts->columns != 1 ||
        starts->rows != count + 1)
        return false;
    const int64_t *at = starts->data;
    bool sound = at[0] == 0 && at[count] == text->rows * text->columns;
    for (int64_t i = 0; i < count; i++)
        sound &= at[i] <= at[i + 1];
    return sound;
}

nf_status nf_open_texts(nf_call *call, nf_index *index, const char *path) {
    nf_matrix ids = nf_find_array(index->file, "ids");
    for (int kind = 0; kind < KINDS; kind++) {
        nf_matrix text = nf_find_array(index->file, TEXT_NAMES[kind]);
        nf_matrix starts = nf_find_array(index->file, START_NAMES[kind]);
        if (!text.data) continue;
        if (ids.type != NF_INT64 || ids.columns != 1 || !agree(&text, &starts, ids.rows))
            return NF_FAIL(call, NF_IO_ERROR, "%.400s is damaged: its %s and %s do not agree", path,
                           TEXT_NAMES[kind], START_NAMES[kind]);
        if (!index->lost_texts) index->lost_texts = calloc((size_t)ids.rows + 1, 1);
        if (!index->lost_texts) return NF_FAIL_ALLOCATION(call);
    }
    return NF_OK;
}

void nf_forget_texts(nf_index *index, const int32_t *slots, int64_t count, bool is_replaced) {
    if (!index->lost_texts) return;
    nf_matrix all = nf_find_array(index->file, "ids");
    uint8_t lost = is_replaced ? 1 << ROW_TEXT : 1 << ROW_TEXT | 1 << STRING_ID;
    for (int64_t i = 0; i < count; i++) {
        int64_t entry = entry_of(&all, nf_slots_of(&index->contents)[slots[i]].id);
        if (entry >= 0) index->lost_texts[entry] |= lost;
    }
}

static nf_status list_kind(nf_call *call, const nf_index *index, int kind, const nf_id_list *ids,
                           nf_named_matrix *arrays) {
    const char *old_text = nf_find_array(index->file, TEXT_NAMES[kind]).data;
    const int64_t *old_starts = nf_find_array(index->file, START_NAMES[kind]).data;
    nf_matrix all = nf_find_array(index->file, "ids");
    int64_t *starts, *sources;
    char *text;
    NF_NEW(call->host, starts, ids->count + 1);
    NF_NEW(call->host, sources, ids->count);
    starts[0] = 0;
    for (int64_t i = 0; i < ids->count; i++) {
        int64_t entry = entry_of(&all, ids->ids[i]);
        bool is_kept = entry >= 0 && !(index->lost_texts[entry] >> kind & 1);
        sources[i] = is_kept ? old_starts[entry] : 0;
        starts[i + 1] = starts[i] + (is_kept ? old_starts[entry + 1] - old_starts[entry] : 0);
    }
    NF_NEW(call->host, text, starts[ids->count] + 1);
    for (int64_t i = 0; i < ids->count; i++)
        memcpy(text + starts[i], old_text + sources[i], (size_t)(starts[i + 1] - starts[i]));
    arrays[0] = (nf_named_matrix){TEXT_NAMES[kind], {text, NF_UINT8, NF_HOST, starts[ids->count], 1, 0}};
    arrays[1] = (nf_named_matrix){START_NAMES[kind], {starts, NF_INT64, NF_HOST, ids->count + 1, 1, 0}};
    return NF_OK;
}

nf_status nf_list_texts(nf_call *call, const nf_index *index, const nf_id_list *ids, nf_named_matrix *arrays,
                        int64_t *count) {
    if (!index->file) return NF_OK;
    for (size_t i = 0; i < sizeof KEPT_WHOLE / sizeof *KEPT_WHOLE; i++) {
        nf_matrix name = nf_find_array(index->file, KEPT_WHOLE[i]);
        if (name.data) arrays[(*count)++] = (nf_named_matrix){KEPT_WHOLE[i], name};
    }
    for (int kind = 0; kind < KINDS; kind++) {
        if (!nf_find_array(index->file, TEXT_NAMES[kind]).data) continue;
        NF_TRY(list_kind(call, index, kind, ids, arrays + *count));
        *count += 2;
    }
    return NF_OK;
}
