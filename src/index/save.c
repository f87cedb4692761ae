/* nf_index_save. */
#include "index/file.h"

#include "index/texts.h"

enum { INDEX_FIELDS = 17 + NF_TEXT_FIELDS, FIELDS = INDEX_FIELDS + NF_MAX_SHARDS * NF_SHARD_FIELDS };

typedef struct listing {
    nf_named_matrix arrays[FIELDS];
    char names[FIELDS][NF_FIELD_NAME_BYTES];
    int64_t count, settings[NF_SAVED_SETTINGS], state[NF_SAVED_STATE],
        shards[NF_MAX_SHARDS][NF_SHARD_COLUMNS];
    double ladders[NF_LADDERS][NF_LADDER_COLUMNS], rungs[NF_LADDERS * NF_MAX_RUNGS][NF_RUNG_COLUMNS],
        usual[NF_USUAL_COLUMNS], witnesses[NF_WITNESSED_LADDERS * NF_WITNESSES][NF_WITNESS_COLUMNS];
} listing;

static nf_matrix *list(listing *self, const char *name, const void *data, nf_type type, int64_t rows,
                       int64_t columns) {
    self->arrays[self->count] = (nf_named_matrix){name, {(void *)data, type, NF_HOST, rows, columns, 0}};
    return &self->arrays[self->count++].matrix;
}

static void list_field(listing *self, const char *name, const nf_index_field *field) {
    if (field->present)
        nf_locate(*field->array, list(self, name, NULL, field->type, field->rows, field->columns));
}

static void list_tuning(listing *self, const nf_tuning *tuning) {
    int64_t rungs = 0;
    for (int number = 0; number < NF_LADDERS; number++) {
        const nf_ladder *ladder = &tuning->ladders[number];
        const double range[NF_LADDER_COLUMNS] = {ladder->from, ladder->to, ladder->share,
                                                 (double)ladder->count, (double)ladder->queries};
        memcpy(self->ladders[number], range, sizeof range);
        for (const nf_setting *s = ladder->rungs; s < ladder->rungs + ladder->count; s++) {
            const double row[NF_RUNG_COLUMNS] = {(double)s->k, (double)s->effort, s->recall,         s->cost,
                                                 s->risk.mean, s->risk.variance,  s->risk.among_rows};
            memcpy(self->rungs[rungs++], row, sizeof row);
        }
    }
    const nf_usual *own = &tuning->usual;
    const double usual[NF_USUAL_COLUMNS] = {tuning->hardest, own->squares,  own->farthest,  own->error,
                                            own->radius,     own->flat_gap, own->slopes[0], own->slopes[1]};
    memcpy(self->usual, usual, sizeof usual);
    list(self, "ladders", self->ladders, NF_FLOAT64, NF_LADDERS, NF_LADDER_COLUMNS);
    list(self, "rungs", self->rungs, NF_FLOAT64, rungs, NF_RUNG_COLUMNS);
    list(self, "usual", self->usual, NF_FLOAT64, 1, NF_USUAL_COLUMNS);
    list(self, "beyond_cells", tuning->beyond_cells, NF_FLOAT64, 1, NF_MAX_CENTRES);
}

static void list_witnesses(listing *self, const nf_tuning *tuning) {
    int64_t count = 0;
    for (int ladder = 0; ladder < NF_WITNESSED_LADDERS; ladder++) {
        const nf_witnesses *own = &tuning->witnesses[ladder];
        for (const nf_witness *w = own->all; w < own->all + own->count; w++) {
            const double row[NF_WITNESS_COLUMNS] = {(double)own->shard,     w->row,
                                                    w->reaches[0].distance, w->reaches[0].taken,
                                                    w->reaches[1].distance, w->reaches[1].taken};
            memcpy(self->witnesses[count++], row, sizeof row);
        }
    }
    list(self, "witnesses", self->witnesses, NF_FLOAT64, count, NF_WITNESS_COLUMNS);
}

static void list_index(listing *self, nf_contents *index) {
    const int64_t settings[NF_SAVED_SETTINGS] = {
        index->metric,      index->type,          index->width,        index->degree,
        index->shard_count, (int64_t)index->seed, index->ids.greatest, index->untuned};
    const int64_t state[NF_SAVED_STATE] = {index->bits, index->quantiser.book.bits, index->linked,
                                           index->unreviewed, index->hubs};
    const nf_rows *queries = &index->tune_rows;
    nf_index_field fields[NF_SHARD_FIELDS];
    memcpy(self->settings, settings, sizeof settings);
    memcpy(self->state, state, sizeof state);
    self->count = 0;
    list(self, "settings", self->settings, NF_INT64, 1, NF_SAVED_SETTINGS);
    list(self, "state", self->state, NF_INT64, 1, NF_SAVED_STATE);
    list(self, "shards", self->shards, NF_INT64, index->shard_count, NF_SHARD_COLUMNS);
    list(self, "scale", &index->quantiser.scale, NF_FLOAT64, 1, 1);
    nf_list_quantiser_fields(index, fields);
    for (int i = 0; i < NF_QUANTISER_FIELDS; i++)
        list_field(self, fields[i].name, &fields[i]);
    list_tuning(self, &index->tuning);
    list_witnesses(self, &index->tuning);
    if (queries->count)
        list(self, "tune_queries", queries->data, queries->type, queries->count, index->width);
    for (int64_t s = 0; s < index->shard_count; s++) {
        self->shards[s][NF_SAVED_REVIEWED] = index->shards[s].reviewed;
        self->shards[s][NF_SAVED_TUNED] = index->shards[s].tuned;
        self->shards[s][NF_SAVED_ISLANDS] = index->shards[s].islands;
        nf_list_shard_fields(index, &index->shards[s], fields);
        for (int i = 0; i < NF_SHARD_FIELDS; i++)
            list_field(self, nf_name_in_shard(self->names[self->count], s, fields[i].name), &fields[i]);
    }
}

/* Removed rows stay out of the file. A draft drops them, since other threads may be searching the index. */
static nf_status save(nf_call *call, const nf_index *index, const char *path) {
    nf_contents *draft;
    listing *all;
    nf_id_list ids;
    nf_place *places;
    int64_t tombstones = 0;
    NF_NEW(call->host, draft, 1);
    NF_NEW(call->host, all, 1);
    *draft = index->contents;
    for (int64_t s = 0; s < draft->shard_count; s++)
        tombstones += draft->shards[s].tombstones;
    if (tombstones) NF_TRY(nf_rebuild(call, draft, false, NULL, 0));
    NF_TRY(nf_gather_live_ids(call, draft, &ids, &places));
    list_index(all, draft);
    list(all, "ids", ids.ids, NF_INT64, ids.count, 1);
    list(all, "places", places, NF_INT32, ids.count, 2);
    if (index->column_names)
        all->arrays[all->count++] =
            (nf_named_matrix){"column_names", nf_joined_names(index->column_names, draft->width)};
    NF_TRY(nf_list_texts(call, index, &ids, all->arrays, &all->count));
    return nf_write_file(call, path, NF_INDEX_KIND, all->arrays, all->count);
}

nf_status nf_index_save(const nf_context *context, nf_index *index, const char *path, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin_on_host(&call, context);
    if (status == NF_OK && !index) status = NF_FAIL(&call, NF_INVALID, "index is NULL");
    if (status != NF_OK) return nf_end(&call, status, error);
    pthread_mutex_lock(&index->changing);
    status = nf_end(&call, save(&call, index, path), error);
    nf_free_unused(index);
    pthread_mutex_unlock(&index->changing);
    return status;
}
