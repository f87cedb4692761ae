/* An index as a container of kind "index", which docs/file-format.md specifies. */
#include "index/store.h"

#include "index/link.h"
#include "index/steps/diagnosis.h"
#include "index/steps/store.h"
#include "io/container.h"

#include <stdio.h>

static const char KIND[] = "index";

enum { METRIC, TYPE, WIDTH, DEGREE, SHARDS, SEED, GREATEST_ID, CHANGES, SETTINGS };
enum { SHARD_FIELDS = 11, INDEX_FIELDS = 11, NAME_BYTES = 28 };

enum { TUNING_COLUMNS = 7, RUNG_COLUMNS = 9, LADDER_COLUMNS = 5, DIFFICULTY_COLUMNS = 6 };

/* An array in the file, and the index's pointer to it. */
typedef struct field {
    const char *name;
    void *pointer;
    nf_type type;
    int64_t rows, columns;
    bool present;
} field;

typedef struct shard_fields {
    field items[SHARD_FIELDS];
} shard_fields;

static shard_fields fields_of(const nf_index *index, nf_shard *shard, bool has_signs) {
    nf_ghosts *ghosts = &shard->ghosts;
    int64_t nodes = shard->rows.count, bytes = nf_code_bytes(index->width);
    return (shard_fields){
        {{"rows", (void *)&shard->rows.data, index->type, nodes, index->width, true},
         {"inverse_norms", (void *)&shard->inverse_norms, NF_FLOAT64, nodes, 1, nf_normalises(index->metric)},
         {"codes", (void *)&shard->codes, NF_UINT8, nodes, bytes, true},
         {"edges", (void *)&shard->edges, NF_INT32, nodes, index->degree, true},
         {"signs", (void *)&shard->signs, NF_INT32, nodes, bytes / 32 * index->degree, has_signs},
         {"links", (void *)&shard->links, NF_INT32, nodes, 1, index->shard_count > 1},
         {"ghost_nodes", (void *)&ghosts->nodes, NF_INT32, ghosts->count, 1, true},
         {"ghost_codes", (void *)&ghosts->codes, NF_UINT8, ghosts->count, bytes, true},
         {"ghost_edges", (void *)&ghosts->edges, NF_INT32, ghosts->count, ghosts->degree, true},
         {"id_starts", (void *)&shard->id_starts, NF_INT64, nodes + 1, 1, true},
         {"ids", (void *)&shard->ids, NF_INT64, shard->id_count, 1, true}}};
}

static const char *in_shard(char *room, int64_t number, const char *name) {
    (void)snprintf(room, NAME_BYTES, "shard%d.%s", (int)number, name);
    return room;
}

/* ---- Saving ---- */

typedef struct listing {
    nf_named_matrix arrays[INDEX_FIELDS + NF_MAX_SHARDS * SHARD_FIELDS];
    char names[INDEX_FIELDS + NF_MAX_SHARDS * SHARD_FIELDS][NAME_BYTES];
    int64_t count, settings[SETTINGS];
    double ladders[NF_LADDERS][LADDER_COLUMNS], rungs[NF_LADDERS * NF_MAX_RUNGS][RUNG_COLUMNS],
        difficulty[DIFFICULTY_COLUMNS];
} listing;

static nf_matrix *list(listing *self, const char *name, const void *data, nf_type type, int64_t rows,
                       int64_t columns) {
    self->arrays[self->count] = (nf_named_matrix){name, {(void *)data, type, NF_HOST, rows, columns, 0}};
    return &self->arrays[self->count++].matrix;
}

static void list_shard(listing *self, nf_index *index, int64_t number) {
    nf_shard *shard = &index->store->contents.shards[number];
    shard_fields fields = fields_of(index, shard, shard->signs != NULL);
    for (const field *f = fields.items; f < fields.items + SHARD_FIELDS; f++) {
        if (!f->present) continue;
        const char *name = in_shard(self->names[self->count], number, f->name);
        nf_locate(index, f->pointer, list(self, name, NULL, f->type, f->rows, f->columns));
    }
}

static void list_tuning(listing *self, nf_index *index) {
    const nf_tuning *tuning = &index->tuning;
    int64_t rungs = 0;
    for (int number = 0; number < NF_LADDERS; number++) {
        const nf_ladder *ladder = &tuning->ladders[number];
        const double range[LADDER_COLUMNS] = {ladder->from, ladder->to, ladder->share, (double)ladder->count,
                                              (double)ladder->queries};
        memcpy(self->ladders[number], range, sizeof range);
        for (const nf_setting *s = ladder->rungs; s < ladder->rungs + ladder->count; s++) {
            const double row[RUNG_COLUMNS] = {(double)s->k,    (double)s->effort, (double)s->reranked,
                                              (double)s->keep, (double)s->steps,  s->recall,
                                              s->cost,         s->risk.mean,      s->risk.variance};
            memcpy(self->rungs[rungs++], row, sizeof row);
        }
    }
    self->difficulty[0] = tuning->hardest;
    self->difficulty[1] = tuning->variance;
    self->difficulty[2] = tuning->flat_steps;
    self->difficulty[3] = index->store->contents.widened_blindly;
    memcpy(self->difficulty + 4, tuning->slopes, sizeof tuning->slopes);
    list(self, "tuning", self->rungs, NF_FLOAT64, 0, TUNING_COLUMNS); /* format 1 requires it */
    list(self, "ladders", self->ladders, NF_FLOAT64, NF_LADDERS, LADDER_COLUMNS);
    list(self, "rungs", self->rungs, NF_FLOAT64, rungs, RUNG_COLUMNS);
    list(self, "difficulty", self->difficulty, NF_FLOAT64, 1, DIFFICULTY_COLUMNS);
    if (tuning->mean)
        nf_locate(index, (const void *)&tuning->mean,
                  list(self, "mean", NULL, NF_UINT8, 1, nf_code_bytes(index->width)));
}

static void list_index(listing *self, nf_index *index) {
    const nf_contents *contents = &index->store->contents;
    const nf_rows *queries = &contents->tune_queries;
    const int64_t settings[SETTINGS] = {index->metric,         index->type,        index->width,
                                        index->degree,         index->shard_count, (int64_t)index->seed,
                                        contents->greatest_id, contents->changes};
    memcpy(self->settings, settings, sizeof settings);
    self->count = 0;
    list(self, "settings", self->settings, NF_INT64, 1, SETTINGS);
    list(self, "extent", index->box.low, NF_FLOAT64, NF_BOX_ARRAYS, index->width);
    list(self, "origin", index->origin, NF_FLOAT64, 1, index->width);
    list(self, "scale", &index->scale, NF_FLOAT64, 1, 1);
    list_tuning(self, index);
    if (queries->count)
        list(self, "tune_queries", queries->data, queries->type, queries->count, index->width);
    for (int64_t s = 0; s < index->shard_count; s++)
        list_shard(self, index, s);
}

static nf_status write_index(nf_call *call, nf_index *index, const char *path) {
    const char *const *names = index->store->contents.column_names;
    listing *all;
    NF_NEW(call->host, all, 1);
    list_index(all, index);
    if (names)
        all->arrays[all->count++] = (nf_named_matrix){"column_names", nf_joined_names(names, index->width)};
    return nf_write_file(call, path, KIND, all->arrays, all->count);
}

/* Removed rows stay out of the file. A draft drops them, since other threads may be searching the index. */
static nf_status write_compacted(nf_call *call, nf_index *index, const char *path, nf_index **draft) {
    int64_t tombstones = 0;
    for (int64_t s = 0; s < index->shard_count; s++)
        tombstones += index->store->contents.shards[s].tombstones;
    if (!tombstones) return write_index(call, index, path);
    NF_TRY(nf_stage(call, "removing"));
    NF_TRY(nf_draft_index(call, index, draft));
    NF_TRY(nf_compact(call, *draft));
    return write_index(call, *draft, path);
}

static nf_status save(nf_call *call, nf_index *index, const char *path) {
    NF_REQUIRE(call, index, "index is NULL");
    nf_index *draft = NULL;
    pthread_rwlock_rdlock(&index->lock);
    nf_status status = write_compacted(call, index, path, &draft);
    nf_index_free(draft);
    pthread_rwlock_unlock(&index->lock);
    return status;
}

nf_status nf_index_save(const nf_context *context, nf_index *index, const char *path, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin_on_host(&call, context);
    if (status == NF_OK) status = save(&call, index, path);
    return nf_end(&call, status, error);
}

/* ---- Loading. Checksums catch damage; these checks catch wrong contents under valid ones. ---- */

typedef struct reader {
    nf_call *call;
    nf_index *index;
    const char *path;
} reader;

static nf_status require_sound(const reader *self, bool sound, const char *name, const char *fault) {
    if (sound) return NF_OK;
    return NF_FAIL(self->call, NF_IO_ERROR, "%.400s is damaged: its array %s %s", self->path, name, fault);
}

static const char OUT_OF_RANGE[] = "holds a value that is out of range", TOO_LONG[] = "has too many rows";

static nf_matrix find(const reader *self, const char *name) {
    return nf_find_array(self->index->store->file, name);
}

static nf_status take(const reader *self, const char *name, nf_type type, int64_t rows, int64_t columns,
                      void *pointer) {
    nf_matrix array = find(self, name);
    NF_TRY(require_sound(self, array.data, name, "is missing"));
    NF_TRY(require_sound(self, array.type == type && array.rows == rows && array.columns == columns, name,
                         "has a type or shape that does not suit the rest"));
    return nf_hold_from_file(self->call, self->index, &array, pointer);
}

static bool within(double value, double least, double most) {
    return value >= least && value <= most;
}

static bool is_row_type(int64_t type) {
    return type >= NF_FLOAT32 && type <= NF_INT64;
}

static nf_status read_settings(const reader *self) {
    nf_index *index = self->index;
    const int64_t *s;
    NF_TRY(take(self, "settings", NF_INT64, 1, SETTINGS, (void *)&s));
    bool sound = nf_is_native(s[METRIC]) && is_row_type(s[TYPE]) && s[WIDTH] >= 1 &&
                 s[WIDTH] <= NF_MAX_CODE_WIDTH && s[DEGREE] >= 2 && s[DEGREE] <= NF_MAX_DEGREE &&
                 s[SHARDS] >= 1 && s[SHARDS] <= NF_MAX_SHARDS && s[GREATEST_ID] >= -1 && s[CHANGES] >= 0 &&
                 s[CHANGES] <= NF_MAX_ROWS;
    NF_TRY(require_sound(self, sound, "settings", OUT_OF_RANGE));
    index->metric = (nf_metric)s[METRIC];
    index->type = (nf_type)s[TYPE];
    index->width = s[WIDTH];
    index->degree = s[DEGREE];
    index->shard_count = s[SHARDS];
    index->seed = (uint64_t)s[SEED];
    index->store->contents.greatest_id = s[GREATEST_ID];
    index->store->contents.changes = s[CHANGES];
    return NF_OK;
}

static nf_status read_quantiser(const reader *self) {
    nf_index *index = self->index;
    double *box, *scale;
    NF_TRY(take(self, "extent", NF_FLOAT64, NF_BOX_ARRAYS, index->width, (void *)&box));
    NF_TRY(take(self, "origin", NF_FLOAT64, 1, index->width, (void *)&index->origin));
    NF_TRY(take(self, "scale", NF_FLOAT64, 1, 1, (void *)&scale));
    index->box = nf_box_over(box, index->width);
    index->scale = *scale;
    const nf_bounding_box *e = &index->box;
    for (int64_t j = 0; j < index->width; j++) {
        double span = e->high[j] - e->low[j];
        bool sound = isfinite(span) && within(e->spread[j], 0, span) &&
                     within(e->middle[j], e->low[j] - span, e->high[j] + span);
        NF_TRY(require_sound(self, sound, "extent", OUT_OF_RANGE));
        NF_TRY(require_sound(self, isfinite(index->origin[j]), "origin", OUT_OF_RANGE));
    }
    nf_scaling unused;
    nf_status status = nf_choose_scaling(self->call, e, index->metric, &unused);
    if (status != NF_INVALID) NF_TRY(status);
    self->call->status = NF_OK; /* so that the failure is recorded as the file's, and not an argument's */
    NF_TRY(require_sound(self, status == NF_OK, "extent", "spans too much or too little for distances"));
    return require_sound(self, isfinite(*scale) && *scale > 0, "scale", OUT_OF_RANGE);
}

static nf_status read_rungs(const reader *self, const double *row, nf_ladder *ladder) {
    for (nf_setting *rung = ladder->rungs; rung < ladder->rungs + ladder->count;
         rung++, row += RUNG_COLUMNS) {
        bool sound = within(row[0], 1, NF_MAX_SEARCH_K) &&
                     within(row[1], fmax(row[0], NF_BASE_K), NF_MAX_EFFORT) &&
                     within(row[2], row[0], NF_MAX_EFFORT) && within(row[3], 0, 32) &&
                     within(row[4], 0, INT32_MAX) && within(row[5], -1, 1) && within(row[6], 0, INFINITY) &&
                     within(row[7], 0, 10) && within(row[8], 0, 10);
        NF_TRY(require_sound(self, sound, "rungs", OUT_OF_RANGE));
        *rung = (nf_setting){(int64_t)row[0], (int64_t)row[1], (int64_t)row[2], (int64_t)row[3],
                             (int64_t)row[4], row[5],          row[6],          {row[7], row[8]}};
    }
    return NF_OK;
}

static nf_status read_tuning(const reader *self) {
    nf_tuning *tuning = &self->index->tuning;
    const double *row, *rungs, *difficulty;
    int64_t count = 0;
    NF_TRY(take(self, "ladders", NF_FLOAT64, NF_LADDERS, LADDER_COLUMNS, (void *)&row));
    for (nf_ladder *ladder = tuning->ladders; ladder < tuning->ladders + NF_LADDERS;
         ladder++, row += LADDER_COLUMNS) {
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
    NF_TRY(take(self, "rungs", NF_FLOAT64, count, RUNG_COLUMNS, (void *)&rungs));
    for (nf_ladder *ladder = tuning->ladders; ladder < tuning->ladders + NF_LADDERS; ladder++) {
        NF_TRY(read_rungs(self, rungs, ladder));
        rungs += ladder->count * RUNG_COLUMNS;
    }
    NF_TRY(take(self, "difficulty", NF_FLOAT64, 1, DIFFICULTY_COLUMNS, (void *)&difficulty));
    NF_TRY(require_sound(self,
                         within(difficulty[0], 0, UINT32_MAX) && within(difficulty[1], 0, INT32_MAX) &&
                             within(difficulty[2], 0, INFINITY),
                         "difficulty", OUT_OF_RANGE));
    tuning->hardest = (uint32_t)difficulty[0];
    tuning->variance = difficulty[1];
    tuning->flat_steps = difficulty[2];
    memcpy(tuning->slopes, difficulty + 4, sizeof tuning->slopes);
    self->index->store->contents.widened_blindly = difficulty[3] != 0;
    if (!count && !find(self, "mean").data) return NF_OK;
    return take(self, "mean", NF_UINT8, 1, nf_code_bytes(self->index->width), (void *)&tuning->mean);
}

/* The rows must be finite, and lie within `box` unless that is NULL. */
static nf_status check_rows(const reader *self, const nf_rows *rows, const nf_bounding_box *box,
                            const char *name) {
    nf_device *device = self->call->device;
    int64_t bad_row = INT64_MAX, *low, *high;
    if (!rows->count) return NF_OK;
    NF_NEW_FILLED(device, low, rows->width, 0x7f);
    NF_NEW_FILLED(device, high, rows->width, 0x80);
    NF_DO(device, statistics, &(nf_statistics_job){*rows, .low = low, .high = high, .bad_row = &bad_row});
    NF_TRY(require_sound(self, bad_row == INT64_MAX, name, "holds NaN or infinity"));
    bool inside = true;
    for (int64_t j = 0; box && j < rows->width; j++)
        inside &= nf_key_double(low[j]) >= box->low[j] && nf_key_double(high[j]) <= box->high[j];
    return require_sound(self, inside, name, "holds a value outside the extent");
}

static nf_status read_queries(const reader *self) {
    nf_matrix array = find(self, "tune_queries");
    nf_rows *queries = &self->index->store->contents.tune_queries;
    if (!array.data) return NF_OK;
    NF_TRY(require_sound(self, is_row_type(array.type), "tune_queries", "has a type that no rows have"));
    NF_TRY(require_sound(self, array.rows <= NF_MAX_ROWS, "tune_queries", TOO_LONG));
    *queries = nf_dense_rows(NULL, array.type, array.rows, self->index->width);
    NF_TRY(take(self, "tune_queries", array.type, array.rows, queries->width, (void *)&queries->data));
    return check_rows(self, queries, NULL, "tune_queries");
}

static nf_status read_names(const reader *self) {
    nf_matrix text = find(self, "column_names");
    const char **names;
    if (!text.data) return NF_OK;
    NF_NEW(self->call->host, names, self->index->width);
    NF_TRY(require_sound(self, nf_split_names(&text, self->index->width, names), "column_names",
                         "is not a name for each column"));
    return nf_hold_names(self->call, self->index, names);
}

static nf_status read_shard(const reader *self, int64_t number) {
    nf_index *index = self->index;
    nf_shard *shard = &index->store->contents.shards[number];
    char name[NAME_BYTES];
    int64_t nodes = find(self, in_shard(name, number, "rows")).rows;
    NF_TRY(require_sound(self, nodes <= NF_MAX_ROWS - nf_index_nodes(index), name, TOO_LONG));
    shard->rows = nf_dense_rows(NULL, index->type, nodes, index->width);
    int64_t ids = find(self, in_shard(name, number, "ids")).rows;
    NF_TRY(require_sound(self, ids <= NF_MAX_ROWS - nf_index_rows(index), name, TOO_LONG));
    shard->id_count = ids;
    nf_matrix ghosts = find(self, in_shard(name, number, "ghost_edges"));
    bool leads_in = ghosts.rows >= 1 && ghosts.columns >= 1;
    NF_TRY(require_sound(self,
                         ghosts.rows <= nodes && ghosts.columns <= NF_MAX_DEGREE && (leads_in || !nodes),
                         name, "is missing, or has a shape that does not suit the nodes"));
    shard->ghosts = (nf_ghosts){ghosts.rows, .degree = ghosts.columns};

    shard_fields fields = fields_of(index, shard, find(self, "shard0.signs").data != NULL);
    for (const field *f = fields.items; f < fields.items + SHARD_FIELDS; f++)
        if (f->present)
            NF_TRY(take(self, in_shard(name, number, f->name), f->type, f->rows, f->columns, f->pointer));
    return NF_OK;
}

static nf_status check_nodes(const reader *self, const char *name, const int32_t *nodes, int64_t rows,
                             int64_t columns, int32_t least, int64_t end) {
    int64_t faults = 0;
    NF_EACH(self->call->device, check_node_lists, rows, .faults = &faults, .lists = nodes, .length = columns,
            .least = least, .end = (int32_t)end);
    return require_sound(self, !faults, name, "names a node that does not exist, or one twice in a row");
}

/* A search would never find a node that no beam search gets to. NULL `entries` are the first nodes. */
static nf_status check_reach(const reader *self, const char *name, int32_t *edges, int64_t nodes,
                             int64_t degree, const int32_t *entries, int64_t entry_count) {
    nf_linking graph = {self->call, .nodes.rows.count = nodes, .degree = degree};
    int64_t reached;
    graph.edges = edges;
    NF_TRY(nf_count_reached(&graph, entries, entry_count, &reached));
    return require_sound(self, reached == nodes, name, "leaves nodes that no search can reach");
}

/* Back ends round differently, and the more so where squares are denormal. */
static nf_status check_norms(const reader *self, const nf_shard *shard, const char *name) {
    int64_t mark = nf_mark(self->call->device);
    nf_points points;
    NF_TRY(nf_measure(self->call, &shard->rows, &(nf_scaling){.metric = NF_COSINE}, &points));
    bool sound = true;
    for (int64_t i = 0; i < shard->rows.count; i++) {
        double own = points.inverse_norms[i], leeway = own < 1e150 ? 1e-5 : 1;
        sound &= fabs(shard->inverse_norms[i] - own) <= leeway * own;
    }
    nf_release(self->call->device, mark);
    return require_sound(self, sound, name, "does not agree with the rows");
}

static nf_status check_shard(const reader *self, int64_t s) {
    nf_index *index = self->index;
    nf_contents *contents = &index->store->contents;
    nf_shard *shard = &contents->shards[s];
    const nf_ghosts *ghosts = &shard->ghosts;
    int64_t nodes = shard->rows.count, next = contents->shards[(s + 1) % index->shard_count].rows.count;
    char name[NAME_BYTES];
    NF_TRY(check_nodes(self, in_shard(name, s, "edges"), shard->edges, nodes, index->degree, -1, nodes));
    NF_TRY(
        check_nodes(self, in_shard(name, s, "links"), shard->links, shard->links ? nodes : 0, 1, -1, next));
    NF_TRY(check_nodes(self, in_shard(name, s, "ghost_nodes"), ghosts->nodes, ghosts->count, 1, 0, nodes));
    NF_TRY(check_nodes(self, in_shard(name, s, "ghost_edges"), ghosts->edges, ghosts->count, ghosts->degree,
                       -1, ghosts->count));
    NF_TRY(check_reach(self, name, ghosts->edges, ghosts->count, ghosts->degree, NULL,
                       nf_min(ghosts->count, NF_GHOST_ENTRIES)));
    NF_TRY(check_reach(self, in_shard(name, s, "edges"), shard->edges, nodes, index->degree, ghosts->nodes,
                       ghosts->count));
    int64_t faults = shard->id_starts[0] != 0 || shard->id_starts[nodes] != shard->id_count;
    NF_EACH(self->call->device, check_node_ids, nodes, .faults = &faults, .starts = shard->id_starts,
            .ids = shard->ids, .count = shard->id_count, .greatest = contents->greatest_id);
    NF_TRY(require_sound(self, !faults, in_shard(name, s, "ids or id_starts"),
                         "is out of order, or out of range"));
    NF_TRY(check_rows(self, &shard->rows, &index->box, in_shard(name, s, "rows")));
    if (shard->inverse_norms && nodes) NF_TRY(check_norms(self, shard, in_shard(name, s, "inverse_norms")));
    return nf_mark_live(self->call->device, index, shard);
}

static nf_status check_ids_differ(const reader *self) {
    nf_device *device = self->call->device;
    const nf_contents *contents = &self->index->store->contents;
    int64_t count = 0, *ids, fault = INT64_MAX;
    NF_NEW(device, ids, nf_index_rows(self->index));
    for (const nf_shard *shard = contents->shards; shard < contents->shards + self->index->shard_count;
         shard++) {
        NF_COPY(device, ids + count, shard->ids, shard->id_count);
        count += shard->id_count;
    }
    if (count < 2) return NF_OK;
    NF_DO(device, sort, (uint64_t *)ids, count, 0, 64 - __builtin_clzll((uint64_t)contents->greatest_id | 1));
    NF_EACH(device, check_ids, count, .fault = &fault, .sorted = ids);
    if (fault >= count) return NF_OK;
    return NF_FAIL(self->call, NF_IO_ERROR, "%.400s is damaged: two of its rows have the id %lld", self->path,
                   (long long)ids[fault]);
}

/* Release 1.0.0 measured no hard queries. Only an index of one shard took a graph. */
static nf_status migrate(nf_call *call, nf_index *index) {
    bool had_signs = index->store->contents.shards[0].signs;
    index->store->contents.widened_blindly = index->shard_count == 1;
    NF_TRY(nf_tune(call, index));
    return had_signs ? nf_keep_signs(call, index, true) : NF_OK;
}

static nf_status load(nf_call *call, const char *path, nf_access access, nf_index **made) {
    NF_TRY(nf_new_index(call, made));
    reader self = {call, *made, path};
    nf_file **file = &self.index->store->file;
    NF_TRY(nf_open_file(call, path, access, file));
    NF_REQUIRE(call, strcmp(nf_file_kind(*file), KIND) == 0, "%.400s holds a saved %s, not an index", path,
               nf_file_kind(*file));
    NF_TRY(nf_stage(call, "loading"));
    NF_TRY(read_settings(&self));
    NF_TRY(read_quantiser(&self));
    const double *unused;
    NF_TRY(take(&self, "tuning", NF_FLOAT64, find(&self, "tuning").rows, TUNING_COLUMNS, (void *)&unused));
    bool tuned = find(&self, "ladders").data;
    if (tuned) NF_TRY(read_tuning(&self));
    NF_TRY(read_queries(&self));
    NF_TRY(read_names(&self));
    for (int64_t s = 0; s < self.index->shard_count; s++)
        NF_TRY(read_shard(&self, s));
    for (int64_t s = 0; s < self.index->shard_count; s++)
        NF_TRY(check_shard(&self, s));
    NF_TRY(check_ids_differ(&self));
    return tuned ? NF_OK : migrate(call, self.index);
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
