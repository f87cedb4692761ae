/* nf_index_load and nf_index_mmap. Checksums catch damage; the checks here catch wrong contents under valid
 * ones. */
#include "index/file.h"

#include <float.h>

#include "index/link.h"
#include "index/steps/change.h"
#include "index/texts.h"

typedef struct reader {
    nf_call *call;
    nf_index *whole;
    nf_contents *index;
    const char *path;
    nf_access access;
} reader;

static const char OUT_OF_RANGE[] = "holds a value that is out of range", TOO_LONG[] = "has too many rows";

static nf_status require_sound(const reader *self, bool sound, const char *name, const char *fault) {
    if (sound) return NF_OK;
    return NF_FAIL(self->call, NF_IO_ERROR, "%.400s is damaged: its array %s %s", self->path, name, fault);
}

static nf_matrix find(const reader *self, const char *name) {
    return nf_find_array(self->whole->file, name);
}

static nf_status take(const reader *self, const char *name, nf_type type, int64_t rows, int64_t columns,
                      void *pointer) {
    nf_matrix array = find(self, name);
    NF_TRY(require_sound(self, array.data, name, "is missing"));
    memcpy(pointer, (void *)&array.data, sizeof array.data);
    return require_sound(self, array.type == type && array.rows == rows && array.columns == columns, name,
                         "has a type or shape that does not suit the rest");
}

static nf_status take_field(const reader *self, const char *name, const nf_index_field *field) {
    nf_matrix array = find(self, name);
    if (!field->present) return NF_OK;
    NF_TRY(take(self, name, field->type, field->rows, field->columns, (void *)&array.data));
    return nf_borrow_array(self->call, self->index->store, &array, self->access == NF_MAPPED, field->array);
}

static bool within(double value, double least, double most) {
    return value >= least && value <= most;
}

static bool is_row_type(int64_t type) {
    return type >= NF_FLOAT32 && type <= NF_INT64;
}

/* ---- What every format has ---- */

static nf_status read_settings(const reader *self) {
    nf_contents *index = self->index;
    const int64_t *s;
    NF_TRY(take(self, "settings", NF_INT64, 1, NF_SAVED_SETTINGS, (void *)&s));
    bool sound = nf_is_native(s[NF_SAVED_METRIC]) && is_row_type(s[NF_SAVED_TYPE]) &&
                 within((double)s[NF_SAVED_WIDTH], 1, NF_MAX_CODE_WIDTH) &&
                 within((double)s[NF_SAVED_DEGREE], 2, NF_MAX_DEGREE) &&
                 within((double)s[NF_SAVED_SHARDS], 1, NF_MAX_SHARDS) && s[NF_SAVED_GREATEST_ID] >= -1 &&
                 within((double)s[NF_SAVED_UNTUNED], 0, INT32_MAX);
    NF_TRY(require_sound(self, sound, "settings", OUT_OF_RANGE));
    index->metric = (nf_metric)s[NF_SAVED_METRIC];
    index->type = (nf_type)s[NF_SAVED_TYPE];
    index->width = s[NF_SAVED_WIDTH];
    index->degree = s[NF_SAVED_DEGREE];
    index->shard_count = s[NF_SAVED_SHARDS];
    index->seed = (uint64_t)s[NF_SAVED_SEED];
    index->ids.greatest = s[NF_SAVED_GREATEST_ID];
    index->untuned = s[NF_SAVED_UNTUNED];
    return NF_OK;
}

static nf_status read_queries(const reader *self) {
    nf_matrix array = find(self, "tune_queries");
    nf_rows *queries = &self->index->tune_rows;
    if (!array.data) return NF_OK;
    NF_TRY(require_sound(self, is_row_type(array.type), "tune_queries", "has a type that no rows have"));
    NF_TRY(require_sound(self, array.rows <= NF_MAX_ROWS, "tune_queries", TOO_LONG));
    *queries = nf_dense_rows(NULL, array.type, array.rows, self->index->width);
    NF_TRY(take(self, "tune_queries", array.type, array.rows, queries->width, (void *)&queries->data));
    return array.rows
               ? nf_blame_file(self->call, self->path, nf_check_finite(self->call, "tune_queries", &array))
               : NF_OK;
}

static nf_status read_names(const reader *self) {
    nf_matrix text = find(self, "column_names");
    const char **names;
    if (!text.data) return NF_OK;
    NF_NEW(self->call->host, names, self->index->width);
    NF_TRY(require_sound(self, nf_split_names(&text, self->index->width, names), "column_names",
                         "is not a name for each column"));
    return nf_keep_names(self->call, self->whole, names);
}

/* Back ends round differently, and the more so where squares are denormal. */
static nf_status check_norms(const reader *self, const nf_shard *shard, const char *name) {
    const double *saved = nf_host_items(shard->inverse_norms);
    int64_t mark = nf_mark(self->call->device);
    nf_source rows;
    nf_points points;
    NF_TRY(nf_rows_of(self->call, self->index, shard, 0, shard->nodes, &rows));
    NF_TRY(nf_measure(self->call, &rows.rows, &(nf_scaling){.metric = NF_COSINE}, &points));
    bool sound = true;
    for (int64_t i = 0; i < shard->nodes; i++) {
        double own = points.inverse_norms[i], leeway = own < 1e150 ? 1e-5 : 1;
        sound &= fabs(saved[i] - own) <= leeway * own;
    }
    nf_release(self->call->device, mark);
    return require_sound(self, sound, name, "does not agree with the rows");
}

/* Takes each shard's first `count` fields, of which the rows and their norms are the first two. */
static nf_status read_shards(const reader *self, int count) {
    nf_contents *index = self->index;
    char name[NF_FIELD_NAME_BYTES];
    for (int64_t s = 0; s < index->shard_count; s++) {
        nf_shard *shard = &index->shards[s];
        nf_index_field fields[NF_SHARD_FIELDS];
        int64_t nodes = find(self, nf_name_in_shard(name, s, "rows")).rows;
        NF_TRY(require_sound(self, nodes <= NF_MAX_ROWS - nf_index_nodes(index), name, TOO_LONG));
        shard->nodes = nodes;
        shard->ghosts = nf_clamp(find(self, nf_name_in_shard(name, s, "ghost_nodes")).rows, nodes > 0, nodes);
        nf_list_shard_fields(index, shard, fields);
        for (int i = 0; i < count; i++)
            NF_TRY(take_field(self, nf_name_in_shard(name, s, fields[i].name), &fields[i]));
    }
    NF_TRY(nf_blame_file(self->call, self->path, nf_measure_box(self->call, index)));
    for (int64_t s = 0; s < index->shard_count; s++)
        if (index->shards[s].inverse_norms && index->shards[s].nodes)
            NF_TRY(check_norms(self, &index->shards[s], nf_name_in_shard(name, s, "inverse_norms")));
    return NF_OK;
}

static nf_status name_nodes(const reader *self, const nf_id_list *ids, const nf_place *places) {
    const nf_contents *index = self->index;
    for (int64_t i = 0; i < ids->count; i++) {
        int64_t id = ids->ids[i], before = i ? ids->ids[i - 1] : -1;
        if (i && id == before)
            return NF_FAIL(self->call, NF_IO_ERROR, "%.400s is damaged: two of its rows have the id %lld",
                           self->path, (long long)id);
        NF_TRY(require_sound(self, id > before && id <= index->ids.greatest, "ids",
                             "is out of order, or out of range"));
        bool exists = places[i].shard >= 0 && places[i].shard < index->shard_count && places[i].node >= 0 &&
                      places[i].node < index->shards[places[i].shard].nodes;
        NF_TRY(require_sound(self, exists, "places", "names a node that does not exist"));
    }
    return nf_set_ids(self->call, self->index, ids, places);
}

/* ---- Format 1, of which only the rows and their ids are kept ---- */

/* Appends a shard's ids. Node i has those from starts[i] up to starts[i + 1]. */
static nf_status read_old_ids(const reader *self, int32_t number, nf_id_list *all, nf_place *places) {
    char name[NF_FIELD_NAME_BYTES];
    int64_t nodes = self->index->shards[number].nodes,
            count = find(self, nf_name_in_shard(name, number, "ids")).rows;
    const int64_t *ids, *starts;
    NF_TRY(take(self, name, NF_INT64, count, 1, (void *)&ids));
    NF_TRY(take(self, nf_name_in_shard(name, number, "id_starts"), NF_INT64, nodes + 1, 1, (void *)&starts));
    NF_TRY(require_sound(self, starts[0] == 0 && starts[nodes] == count, name, OUT_OF_RANGE));
    for (int32_t node = 0; node < nodes; node++) {
        NF_TRY(require_sound(self, starts[node] <= starts[node + 1] && starts[node + 1] <= count, name,
                             OUT_OF_RANGE));
        for (int64_t i = starts[node]; i < starts[node + 1]; i++) {
            places[all->count] = (nf_place){number, node};
            all->ids[all->count++] = ids[i];
        }
    }
    return NF_OK;
}

static nf_status convert(const reader *self) {
    nf_call *call = self->call;
    char name[NF_FIELD_NAME_BYTES];
    nf_id_list ids = {0}, sorted;
    nf_place *places, *sorted_places;
    int32_t *order;
    int64_t count = 0;
    NF_TRY(read_shards(self, 2));
    for (int64_t s = 0; s < self->index->shard_count; s++) {
        nf_matrix own = find(self, nf_name_in_shard(name, s, "ids"));
        NF_TRY(require_sound(self, own.columns == 1 && own.rows <= NF_MAX_ROWS - count, name,
                             "is missing or too large"));
        count += own.rows;
    }
    NF_NEW(call->host, ids.ids, count);
    NF_NEW(call->host, places, count);
    NF_NEW(call->host, sorted_places, count);
    for (int32_t s = 0; s < self->index->shard_count; s++)
        NF_TRY(read_old_ids(self, s, &ids, places));
    NF_TRY(nf_sort_ids(call, &ids, &sorted, &order));
    for (int64_t i = 0; i < count; i++)
        sorted_places[i] = places[order ? order[i] : i];
    NF_TRY(name_nodes(self, &sorted, sorted_places));
    return nf_blame_file(call, self->path, nf_rebuild(call, self->index, true, NULL, 0));
}

/* ---- Format 2 ---- */

static nf_status read_quantiser(const reader *self) {
    nf_contents *index = self->index;
    nf_index_field fields[NF_QUANTISER_FIELDS];
    const int64_t *state;
    const double *scale;
    NF_TRY(take(self, "state", NF_INT64, 1, NF_SAVED_STATE, (void *)&state));
    bool sound = nf_is_code_size(state[NF_SAVED_BITS]) &&
                 (state[NF_SAVED_BITS_ASKED] == 0 || state[NF_SAVED_BITS_ASKED] == state[NF_SAVED_BITS]) &&
                 within((double)state[NF_SAVED_LINKED], 0, INT32_MAX) &&
                 within((double)state[NF_SAVED_UNREVIEWED], 0, INT32_MAX) &&
                 within((double)state[NF_SAVED_HUBS], 0, NF_MAX_EFFORT);
    NF_TRY(require_sound(self, sound, "state", OUT_OF_RANGE));
    NF_TRY(take(self, "scale", NF_FLOAT64, 1, 1, (void *)&scale));
    NF_TRY(require_sound(self, within(*scale, 0x1p-500, 0x1p500), "scale", OUT_OF_RANGE));
    index->bits = state[NF_SAVED_BITS_ASKED];
    index->linked = state[NF_SAVED_LINKED];
    index->unreviewed = state[NF_SAVED_UNREVIEWED];
    index->hubs = state[NF_SAVED_HUBS];
    nf_codebook book = {nf_round_up(index->width, NF_ROTATION_BLOCK), state[NF_SAVED_BITS],
                        nf_clamp(find(self, "centers").rows, 1, NF_MAX_CENTRES), NULL};
    index->quantiser = (nf_quantiser){book, .scale = *scale};
    nf_list_quantiser_fields(index, fields);
    for (int i = 0; i < NF_QUANTISER_FIELDS; i++)
        NF_TRY(take_field(self, fields[i].name, &fields[i]));
    const double *origin = nf_host_items(index->quantiser.origin);
    const uint8_t *centres = nf_host_items(index->quantiser.centres);
    for (int64_t j = 0; j < index->width; j++)
        NF_TRY(require_sound(self, isfinite(origin[j]), "origin", OUT_OF_RANGE));
    for (int64_t j = 0; j < book.centre_count * book.dims; j++)
        sound &= centres[j] < 2 * NF_CENTRE_ZERO;
    return require_sound(self, sound, "centers", OUT_OF_RANGE);
}

static nf_status read_rungs(const reader *self, const double *row, nf_ladder *ladder) {
    for (nf_setting *rung = ladder->rungs; rung < ladder->rungs + ladder->count;
         rung++, row += NF_RUNG_COLUMNS) {
        bool sound = within(row[0], 1, NF_MAX_SEARCH_K) &&
                     within(row[1], fmax(row[0], NF_BASE_K), NF_MAX_EFFORT) && within(row[2], -1, 1) &&
                     within(row[3], 0, INFINITY) && within(row[4], 0, 10) && within(row[5], 0, 10) &&
                     within(row[6], 0, 10);
        NF_TRY(require_sound(self, sound, "rungs", OUT_OF_RANGE));
        *rung = (nf_setting){(int64_t)row[0], (int64_t)row[1], row[2], row[3], {row[4], row[5], row[6]}};
    }
    return NF_OK;
}

static nf_status read_tuning(const reader *self) {
    nf_tuning *tuning = &self->index->tuning;
    const double *row, *rungs, *usual, *beyond;
    int64_t count = 0;
    NF_TRY(take(self, "ladders", NF_FLOAT64, NF_LADDERS, NF_LADDER_COLUMNS, (void *)&row));
    for (nf_ladder *ladder = tuning->ladders; ladder < tuning->ladders + NF_LADDERS;
         ladder++, row += NF_LADDER_COLUMNS) {
        bool sound = within(row[0], 0, UINT32_MAX) && within(row[1], 0, UINT32_MAX) && within(row[2], 0, 2) &&
                     within(row[3], 0, NF_MAX_RUNGS) && within(row[4], row[3] > 0, INT32_MAX);
        NF_TRY(require_sound(self, sound, "ladders", OUT_OF_RANGE));
        ladder->from = (uint32_t)row[0];
        ladder->to = (uint32_t)row[1];
        ladder->share = row[2];
        ladder->count = (int64_t)row[3];
        ladder->queries = (int64_t)row[4];
        count += ladder->count;
    }
    NF_TRY(take(self, "rungs", NF_FLOAT64, count, NF_RUNG_COLUMNS, (void *)&rungs));
    for (nf_ladder *ladder = tuning->ladders; ladder < tuning->ladders + NF_LADDERS; ladder++) {
        NF_TRY(read_rungs(self, rungs, ladder));
        rungs += ladder->count * NF_RUNG_COLUMNS;
    }
    NF_TRY(take(self, "usual", NF_FLOAT64, 1, NF_USUAL_COLUMNS, (void *)&usual));
    for (int i = 0; i < NF_USUAL_COLUMNS; i++)
        NF_TRY(require_sound(self, within(usual[i], 0, i ? FLT_MAX : (double)UINT32_MAX), "usual",
                             OUT_OF_RANGE));
    tuning->hardest = (uint32_t)usual[0];
    tuning->usual = (nf_usual){(float)usual[1], (float)usual[2], (float)usual[3],
                               (float)usual[4], (float)usual[5], {(float)usual[6], (float)usual[7]}};
    NF_TRY(take(self, "beyond_cells", NF_FLOAT64, 1, NF_MAX_CENTRES, (void *)&beyond));
    for (int i = 0; i < NF_MAX_CENTRES; i++)
        NF_TRY(require_sound(self, within(beyond[i], 0, 1), "beyond_cells", OUT_OF_RANGE));
    memcpy(tuning->beyond_cells, beyond, sizeof tuning->beyond_cells);
    return NF_OK;
}

static nf_status read_witnesses(const reader *self) {
    nf_contents *index = self->index;
    int64_t count = find(self, "witnesses").rows;
    const double *row;
    NF_TRY(take(self, "witnesses", NF_FLOAT64, count, NF_WITNESS_COLUMNS, (void *)&row));
    for (int64_t w = 0; w < count; w++, row += NF_WITNESS_COLUMNS) {
        NF_TRY(require_sound(self, within(row[0], NF_NO_SHARD, (double)index->shard_count - 1), "witnesses",
                             OUT_OF_RANGE));
        int64_t shard = (int64_t)row[0];
        int64_t rows = shard == NF_NO_SHARD ? index->tune_rows.count : index->shards[shard].nodes;
        nf_witnesses *own = &index->tuning.witnesses[shard == NF_NO_SHARD ? NF_USER_LADDER : NF_ROW_LADDER];
        bool sound = own->count < NF_WITNESSES && (!own->count || shard == own->shard) &&
                     within(row[1], 0, (double)rows - 1);
        for (int column = 2; column < NF_WITNESS_COLUMNS; column += 2)
            sound &= !isnan(row[column]) && within(row[column + 1], 0, NF_MAX_EFFORT);
        NF_TRY(require_sound(self, sound, "witnesses", OUT_OF_RANGE));
        own->shard = shard;
        own->all[own->count++] = (nf_witness){
            (int32_t)row[1], {{(float)row[2], (int32_t)row[3]}, {(float)row[4], (int32_t)row[5]}}};
    }
    return NF_OK;
}

static nf_status check_nodes(const reader *self, const char *name, const nf_array *lists, int64_t count,
                             int64_t length, int32_t least, int64_t end) {
    int64_t faults = 0;
    NF_EACH(self->call->device, check_node_lists, lists ? count : 0, &faults, nf_host_items(lists), length,
            least, (int32_t)end);
    return require_sound(self, !faults, name, "names a node that does not exist, or one twice in a row");
}

/* A search would never find a node that no beam search gets to. NULL `entries` are the first nodes. */
static nf_status check_reach(const reader *self, const char *name, const nf_array *edges, int64_t nodes,
                             int64_t degree, const nf_array *entries, int64_t entry_count) {
    nf_linking graph = {self->call, .nodes.rows.count = nodes, .home = self->call->device,
                        .edges = (int32_t *)nf_host_items(edges), .degree = degree};
    int64_t reached;
    NF_TRY(nf_count_reached(&graph, nf_host_items(entries), entry_count, &reached));
    return require_sound(self, reached == nodes, name, "leaves nodes that no search can reach");
}

/* Within these bounds, no score overflows. */
static nf_status check_records(const reader *self, const char *name, const nf_array *records, int64_t count) {
    const nf_codebook *book = &self->index->quantiser.book;
    bool sound = true;
    for (int64_t node = 0; node < count; node++) {
        const nf_record_terms *terms = nf_terms_at(book, nf_host_items(records), node);
        sound &= terms->centre < book->centre_count && fabsf(terms->bias) <= 0x1p82f &&
                 fabsf(terms->scale) <= 0x1p44f && fabsf(terms->weight) <= 0x1p44f &&
                 terms->noise <= nf_float_to_bfloat(0x1p44f);
    }
    return require_sound(self, sound, name, OUT_OF_RANGE);
}

static nf_status check_shard(const reader *self, int64_t s) {
    const nf_contents *index = self->index;
    const nf_shard *own = &index->shards[s];
    int64_t nodes = own->nodes, ghosts = own->ghosts,
            next = index->shards[(s + 1) % index->shard_count].nodes;
    char name[NF_FIELD_NAME_BYTES];
    NF_TRY(require_sound(self, !own->tombstones, "places", "leaves a node without an id"));
    NF_TRY(require_sound(self,
                         own->tuned >= 0 && own->tuned <= own->reviewed && own->reviewed <= nodes &&
                             own->islands >= 0 && own->islands <= ghosts,
                         "shards", OUT_OF_RANGE));
    NF_TRY(check_records(self, nf_name_in_shard(name, s, "records"), own->records, nodes));
    NF_TRY(check_records(self, nf_name_in_shard(name, s, "ghost_records"), own->ghost_records, ghosts));
    NF_TRY(
        check_nodes(self, nf_name_in_shard(name, s, "edges"), own->edges, nodes, index->degree, -1, nodes));
    NF_TRY(check_nodes(self, nf_name_in_shard(name, s, "links"), own->links, nodes, 1, -1, next));
    NF_TRY(
        check_nodes(self, nf_name_in_shard(name, s, "ghost_nodes"), own->ghost_nodes, ghosts, 1, 0, nodes));
    NF_TRY(check_nodes(self, nf_name_in_shard(name, s, "ghost_edges"), own->ghost_edges, ghosts,
                       NF_GHOST_DEGREE, -1, ghosts));
    NF_TRY(check_reach(self, name, own->ghost_edges, ghosts, NF_GHOST_DEGREE, NULL,
                       nf_min(ghosts, NF_GHOST_ENTRIES)));
    return check_reach(self, nf_name_in_shard(name, s, "edges"), own->edges, nodes, index->degree,
                       own->ghost_nodes, ghosts);
}

static nf_status read_index(const reader *self) {
    nf_contents *index = self->index;
    nf_id_list ids = {nf_min(find(self, "ids").rows, NF_MAX_ROWS), NULL};
    const nf_place *places;
    const int64_t *shards;
    NF_TRY(read_quantiser(self));
    NF_TRY(read_tuning(self));
    NF_TRY(read_shards(self, NF_SHARD_FIELDS));
    NF_TRY(read_witnesses(self));
    NF_TRY(take(self, "ids", NF_INT64, ids.count, 1, (void *)&ids.ids));
    NF_TRY(take(self, "places", NF_INT32, ids.count, 2, (void *)&places));
    NF_TRY(take(self, "shards", NF_INT64, index->shard_count, NF_SHARD_COLUMNS, (void *)&shards));
    NF_TRY(name_nodes(self, &ids, places));
    for (int64_t s = 0; s < index->shard_count; s++, shards += NF_SHARD_COLUMNS) {
        index->shards[s].reviewed = shards[NF_SAVED_REVIEWED];
        index->shards[s].tuned = shards[NF_SAVED_TUNED];
        index->shards[s].islands = shards[NF_SAVED_ISLANDS];
        NF_TRY(check_shard(self, s));
        NF_TRY(nf_choose_portals(self->call, index, &index->shards[s]));
    }
    return NF_OK;
}

static nf_status load(nf_call *call, const char *path, nf_access access, nf_index **made) {
    NF_TRY(nf_new_index(call, made));
    reader self = {call, *made, &(*made)->contents, path, access};
    nf_file **file = &self.whole->file;
    NF_TRY(nf_open_file(call, path, access, file));
    NF_REQUIRE(call, strcmp(nf_file_kind(*file), NF_INDEX_KIND) == 0, "%.400s holds a saved %s, not an index",
               path, nf_file_kind(*file));
    NF_TRY(nf_stage(call, "loading"));
    NF_TRY(read_settings(&self));
    NF_TRY(read_queries(&self));
    NF_TRY(read_names(&self));
    NF_TRY(nf_open_texts(call, self.whole, path));
    return find(&self, "shard0.id_starts").data ? convert(&self) : read_index(&self);
}

static nf_status load_as(nf_access access, const nf_context *context, const char *path, nf_index **index,
                         nf_error *error) {
    nf_call call;
    nf_index *made = NULL;
    nf_status status = nf_begin_on_host(&call, context);
    if (status == NF_OK && !index) status = NF_FAIL(&call, NF_INVALID, "index is NULL");
    if (status == NF_OK) status = load(&call, path, access, &made);
    return nf_hand_over(made, nf_end(&call, status, error), index);
}

nf_status nf_index_load(const nf_context *context, const char *path, nf_index **index, nf_error *error) {
    return load_as(NF_IN_MEMORY, context, path, index, error);
}

nf_status nf_index_mmap(const nf_context *context, const char *path, nf_index **index, nf_error *error) {
    return load_as(NF_MAPPED, context, path, index, error);
}
