/* A graph's progress, kept as a container of kind "checkpoint" that each save replaces whole.
 *
 * It holds its plan too, so that any release and device can carry on from it.
 *
 * Each process saves its own nodes' lists in a file of its own, whenever that is due. Lists that are ahead of
 * the others do no harm, so all resume from the least progress that any file records. That does not hold of
 * rounds of refinement, which read other nodes' lists: all save after each, and resume only if all got as
 * far. */
#include "io/container.h"
#include "kmeans/kmeans.h"
#include "neighbors/refine.h"
#include "ops/steps/lists.h"

#include <errno.h>
#include <float.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static const char KIND[] = "checkpoint";

/* Work goes on for this many times as long as the last save took before there is another. */
static const double WORK_PER_SAVE = 10;

/* The guess for the first save. */
static const double BYTES_PER_SECOND = 1e9;

enum { FINGERPRINT, DONE, RANKS, RANK, DESCENDS, STATE_WORDS };
enum { STATE, LISTS, CELLS, CENTERS, MARGIN, PLACES, ROUNDS, SPREAD, ARRAYS };

static const char *const NAMES[ARRAYS] = {"state",  "lists",  "cells",  "centers",
                                          "margin", "places", "rounds", "spread"};

static int64_t process_count(const nf_call *call) {
    return nf_across_processes(call) ? call->ranks : 1;
}

/* Saved files hold it, so it never changes. */
static uint64_t fingerprint_of(const nf_builder *self) {
    const nf_graph_options *options = self->options;
    const nf_rows *rows = &self->corpus.source.rows;
    const int64_t settings[] = {self->dedup->rows, rows->width,     rows->type,
                                self->k,           options->metric, options->n_cells,
                                options->overlap,  options->local,  nf_double_key(options->recall)};
    uint64_t fingerprint = nf_random(self->dedup->fingerprint, options->seed);
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        fingerprint = nf_random(fingerprint, (uint64_t)settings[i]);
    return fingerprint;
}

/* An exact graph has only its state and its lists. */
static bool has_array(const nf_builder *self, int part) {
    if (part == PLACES) return self->checkpoint.places;
    if (part == ROUNDS) return nf_refines(self);
    if (part == SPREAD) return self->checkpoint.plan.rule.spread;
    return part < CELLS || self->checkpoint.plan.centres.count;
}

static void describe_arrays(nf_builder *self, int64_t *state, nf_named_matrix *arrays) {
    nf_saved_plan *plan = &self->checkpoint.plan;
    const nf_rows *centres = &plan->centres;
    const nf_graph *graph = self->graph;
    const nf_matrix matrices[ARRAYS] = {
        [STATE] = {state, NF_INT64, NF_HOST, 1, STATE_WORDS, 0},
        [LISTS] = {graph->lists, NF_INT64, NF_HOST, graph->held.count, self->k, 0},
        [CELLS] = {graph->cells.probes, NF_INT32, NF_HOST, graph->held.count, plan->rule.overlap, 0},
        [CENTERS] = {(void *)centres->data, centres->type, NF_HOST, centres->count, centres->width, 0},
        [MARGIN] = {&plan->rule.margin, NF_FLOAT32, NF_HOST, 1, 1, 0},
        [PLACES] = {self->checkpoint.places, NF_INT32, NF_HOST, centres->count, 1, 0},
        [ROUNDS] = {&self->rounds, NF_INT64, NF_HOST, 1, 1, 0},
        [SPREAD] = {&plan->rule.spread, NF_UINT8, NF_HOST, 1, 1, 0}};
    for (int i = 0; i < ARRAYS; i++)
        arrays[i] = (nf_named_matrix){NAMES[i], matrices[i]};
}

static nf_matrix find(const nf_file *file, int part) {
    return nf_find_array(file, NAMES[part]);
}

static bool is_shaped(nf_matrix matrix, nf_type type, int64_t rows, int64_t columns) {
    return matrix.type == type && matrix.rows == rows && matrix.columns == columns;
}

static int64_t bytes_of(const nf_matrix *matrix) {
    return matrix->rows * matrix->columns * nf_type_size(matrix->type);
}

/* The file's own call reports no stages, but passes a cancellation on. */
static int poll_outer_call(void *call, nf_event_kind kind, const char *text, double fraction) {
    (void)kind, (void)text, (void)fraction;
    return nf_poll(call) != NF_OK;
}

static nf_context file_context(nf_call *call) {
    return (nf_context){sizeof(nf_context), .threads = call->context.threads, .callback = poll_outer_call,
                        .user = call};
}

static const char MISSHAPEN[] = "is missing, or has a type or shape that does not suit the rest";

static nf_status damaged(const nf_builder *self, int part, const char *fault) {
    return NF_FAIL(self->call, NF_IO_ERROR, "checkpoint %s is damaged: its array %s %s",
                   self->checkpoint.path, NAMES[part], fault);
}

/* At least `least` distinct nodes at rising distances, then none. `seen_by` is the last list to name each. */
static bool is_list(const nf_builder *self, int64_t i, int64_t least, int32_t *seen_by) {
    const nf_neighbor *list = self->graph->lists + i * self->k;
    float nearest = nf_is_shift_invariant(self->dedup->scaling.metric) ? 0 : -FLT_MAX;
    int64_t j = 0;
    for (; j < self->k && list[j] < NF_NO_NEIGHBOR; j++) {
        uint32_t node = (uint32_t)list[j];
        bool in_order = j > 0 ? list[j] > list[j - 1] : nf_neighbor_distance(list[j]) >= nearest;
        if (!in_order || node >= self->count || seen_by[node] == i) return false;
        seen_by[node] = (int32_t)i;
    }
    while (j >= least && j < self->k && list[j] == NF_NO_NEIGHBOR)
        j++;
    return j == self->k;
}

/* Checksums catch damage; this catches wrong contents under valid ones. */
static nf_status check_contents(const nf_builder *self) {
    nf_call *call = self->call;
    const nf_cells *cells = &self->graph->cells;
    int64_t held = self->graph->held.count, mark = nf_mark(call->host), fault = -1;
    if (self->done < 0 || self->done > (cells->probes ? cells->centres.rows.count : held))
        return damaged(self, STATE, "counts work that does not exist");
    if (self->rounds < 0 || self->rounds > INT16_MAX ||
        (self->rounds && self->done < cells->centres.rows.count))
        return damaged(self, ROUNDS, "counts work that does not exist");
    int32_t *seen_by;
    NF_NEW_FILLED(call->host, seen_by, self->count, 0xff);
    for (int64_t i = 0; i < held; i++) {
        if (!is_list(self, i, !cells->probes && i < self->done ? nf_min(self->k, self->count) : 0, seen_by))
            return damaged(self, LISTS, "has a row that is not distinct nodes at rising distances");
        if (i % 65536 == 0) NF_TRY(nf_poll(call));
    }
    nf_release(call->host, mark);
    if (cells->probes) NF_TRY(nf_find_bad_probe(call, cells, held, &fault));
    return fault < 0 ? NF_OK : damaged(self, CELLS, "has a row that is not distinct cells");
}

/* Rank 0's file decides whether the work is the same. Another rank's file that is left over from other work
 * is `stale`, and gets replaced. */
static nf_status check_identity(nf_builder *self, const nf_file *file, int64_t *state, bool *stale) {
    const char *path = self->checkpoint.path;
    nf_matrix saved = find(file, STATE);
    NF_REQUIRE(self->call, strcmp(nf_file_kind(file), KIND) == 0,
               "checkpoint %s holds a saved %s, not a checkpoint", path, nf_file_kind(file));
    if (!is_shaped(saved, NF_INT64, 1, STATE_WORDS)) return damaged(self, STATE, MISSHAPEN);
    memcpy(state, saved.data, STATE_WORDS * sizeof *state);
    long long ranks = process_count(self->call);
    bool same_work = (uint64_t)state[FINGERPRINT] == self->checkpoint.fingerprint;
    *stale = !same_work || state[RANKS] != ranks || state[RANK] != self->call->rank;
    if (self->call->rank > 0) return NF_OK;
    NF_REQUIRE(self->call, same_work,
               "checkpoint %s is from other data or other settings: remove it, or name another file", path);
    NF_REQUIRE(
        self->call, !*stale,
        "checkpoint %s is from rank %lld of %lld, but this is rank 0 of %lld: resume with as many ranks, "
        "remove it, or name another file",
        path, (long long)state[RANK], (long long)state[RANKS], ranks);
    return NF_OK;
}

/* ---- The plan ---- */

static int64_t centre_words(const nf_rows *centres) {
    return nf_div_up(centres->count * centres->pitch, sizeof(int64_t));
}

static nf_status new_centres(nf_builder *self, int64_t count, int64_t **words) {
    const nf_rows *rows = &self->corpus.source.rows;
    nf_rows *centres = &self->checkpoint.plan.centres;
    *centres = nf_dense_rows(NULL, nf_centre_type(rows->type), count, rows->width);
    NF_NEW_FILLED(self->call->host, *words, centre_words(centres), 0);
    centres->data = *words;
    return NF_OK;
}

/* Centres are packed in the rows' scaling, so must lie about them. They are means of rows, or of directions.
 */
static bool could_be_centres(const nf_builder *self, const nf_matrix *centres) {
    const nf_bounding_box *box = &self->dedup->box;
    double widest = 0;
    for (int64_t j = 0; j < box->width; j++)
        widest = fmax(widest, box->high[j] - box->low[j]);
    bool near_rows = true;
    for (int64_t i = 0; i < centres->rows; i++)
        for (int64_t j = 0; j < box->width; j++) {
            double value = nf_value(centres->data, centres->type, i * box->width + j);
            double size = fabs(box->middle[j]), offset = fabs(value - box->middle[j]);
            near_rows &=
                offset <= 2 * widest + (nf_is_shift_invariant(self->dedup->scaling.metric) ? 1e-5 * size
                                                                                           : 2 * size + 2);
        }
    return near_rows;
}

static nf_status read_plan(nf_builder *self, const nf_file *file) {
    nf_saved_plan *plan = &self->checkpoint.plan;
    const nf_rows *rows = &self->corpus.source.rows;
    nf_matrix cells = find(file, CELLS), centres = find(file, CENTERS), margin = find(file, MARGIN);
    if (!cells.data && !centres.data && !margin.data) return NF_OK;
    if (!is_shaped(centres, nf_centre_type(rows->type), centres.rows, rows->width) || centres.rows < 1 ||
        centres.rows > self->count || self->count <= self->k)
        return damaged(self, CENTERS, MISSHAPEN);
    if (cells.columns < 1 || cells.columns > centres.rows) return damaged(self, CELLS, MISSHAPEN);
    if (!is_shaped(margin, NF_FLOAT32, 1, 1)) return damaged(self, MARGIN, MISSHAPEN);
    bool refined = find(file, ROUNDS).data;
    plan->length = refined ? find(file, LISTS).columns : self->k;
    if (refined &&
        (plan->length < nf_max(self->k + 1, NF_SHORTEST_REFINED) || plan->length > NF_LONGEST_REFINED))
        return damaged(self, LISTS, MISSHAPEN);
    plan->rule = (nf_spill_rule){cells.columns, *(const float *)margin.data, find(file, SPREAD).data != NULL};
    if (!(plan->rule.margin >= 0)) return damaged(self, MARGIN, "is negative or NaN");
    if (!could_be_centres(self, &centres))
        return damaged(self, CENTERS, "holds NaN, or a value far from every row");
    int64_t *words;
    NF_TRY(new_centres(self, centres.rows, &words));
    return nf_copy_bytes(self->call->host, words, centres.data, bytes_of(&centres));
}

static nf_status restore_plan(nf_builder *self, const nf_file *file) {
    int64_t state[STATE_WORDS] = {0};
    bool stale;
    NF_TRY(check_identity(self, file, state, &stale));
    if (self->call->rank > 0) return NF_OK;
    self->checkpoint.resumed = true;
    self->descends = state[DESCENDS] != 0;
    return read_plan(self, file);
}

/* Rank 0 has read the plan, and the others hold zeros. This is a barrier too, so no rank saves if any has
 * refused its file. */
static nf_status broadcast_plan(nf_builder *self) {
    nf_call *call = self->call;
    nf_saved_plan *plan = &self->checkpoint.plan;
    struct {
        int64_t resumed, descends, cells, overlap, spread, length;
        double margin;
    } * header;
    NF_NEW(call->host, header, 1);
    header->resumed = self->checkpoint.resumed;
    header->descends = self->descends;
    header->cells = plan->centres.count;
    header->overlap = plan->rule.overlap;
    header->spread = plan->rule.spread;
    header->length = plan->length;
    header->margin = plan->rule.margin;
    NF_TRY(nf_all_reduce(call, call->host, NF_SUM, (int64_t *)header, sizeof *header / sizeof(int64_t)));
    self->checkpoint.resumed = header->resumed;
    self->descends = header->descends;
    plan->rule = (nf_spill_rule){header->overlap, (float)header->margin, header->spread != 0};
    plan->length = header->length;
    if (!header->cells) return NF_OK;
    int64_t *words = (int64_t *)plan->centres.data;
    if (call->rank > 0) NF_TRY(new_centres(self, header->cells, &words));
    return nf_all_reduce(call, call->host, NF_SUM, words, centre_words(&plan->centres));
}

static nf_status record_plan(nf_builder *self) {
    const nf_cells *cells = &self->graph->cells;
    const nf_rows *centres = &cells->centres.rows;
    if (self->checkpoint.resumed || !centres->count) return NF_OK;
    int64_t *words;
    self->checkpoint.plan.rule = cells->rule;
    NF_TRY(new_centres(self, centres->count, &words));
    NF_DO(cells->centres.home, copy, words, nf_row_bytes(centres), centres);
    return NF_OK;
}

static bool is_of_this_plan(const nf_builder *self, const nf_file *file, const nf_named_matrix *wanted) {
    if (!has_array(self, CELLS)) return !find(file, CELLS).data;
    bool same = find(file, CELLS).columns == wanted[CELLS].matrix.columns &&
                (find(file, ROUNDS).data != NULL) == nf_refines(self) &&
                (find(file, SPREAD).data != NULL) == has_array(self, SPREAD);
    for (int i = CENTERS; i <= MARGIN; i++) {
        nf_matrix saved = find(file, i), own = wanted[i].matrix;
        same = same && is_shaped(saved, own.type, own.rows, own.columns) &&
               memcmp(saved.data, own.data, (size_t)bytes_of(&own)) == 0;
    }
    return same;
}

/* ---- The progress ---- */

static nf_status restore_progress(nf_builder *self, const nf_file *file) {
    int64_t state[STATE_WORDS] = {0};
    nf_named_matrix wanted[ARRAYS];
    describe_arrays(self, state, wanted);
    bool stale;
    NF_TRY(check_identity(self, file, state, &stale));
    if (stale || (state[DESCENDS] != 0) != self->descends || !is_of_this_plan(self, file, wanted))
        return NF_OK;
    for (int i = LISTS; i <= ROUNDS; i++) {
        if (i == CENTERS || i == MARGIN || !has_array(self, i)) continue;
        nf_matrix saved = find(file, i), own = wanted[i].matrix;
        if (!is_shaped(saved, own.type, own.rows, own.columns)) return damaged(self, i, MISSHAPEN);
        NF_TRY(nf_copy_bytes(self->call->host, own.data, saved.data, bytes_of(&own)));
    }
    self->done = self->checkpoint.done = state[DONE];
    self->checkpoint.rounds = self->rounds;
    return check_contents(self);
}

static nf_status read_if_there(nf_builder *self, nf_status (*reader)(nf_builder *, const nf_file *)) {
    const char *path = self->checkpoint.path;
    if (!nf_is_first(self->call) || access(path, F_OK) != 0) return NF_OK;
    nf_context context = file_context(self->call);
    nf_file *file;
    nf_error error;
    nf_status status = nf_file_mmap(&context, path, &file, &error);
    if (status != NF_OK) return NF_FAIL(self->call, status, "%s", error.message);
    status = reader(self, file);
    nf_file_close(file);
    return status;
}

nf_status nf_check_checkpoint_path(nf_call *call, const char *path) {
    NF_REQUIRE(call, *path, "checkpoint is empty, but must name a file");
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    bool nameable = access(path, F_OK) == 0 || errno == ENOENT;
    if (nameable && access(folder, W_OK | X_OK) == 0) return NF_OK;
    return NF_FAIL(call, NF_IO_ERROR, "cannot write checkpoint %.400s: %s", path, strerror(errno));
}

nf_status nf_open_checkpoint(nf_builder *self) {
    nf_call *call = self->call;
    const char *path = self->options->checkpoint;
    NF_TRY(nf_agree(call, "having a checkpoint", &(bool){path != NULL}, sizeof(bool)));
    if (!path) return NF_OK;
    if (nf_across_processes(call) && call->rank > 0) {
        size_t bytes = strlen(path) + sizeof ".rank65536";
        char *own;
        NF_NEW(call->host, own, (int64_t)bytes);
        (void)snprintf(own, bytes, "%s.rank%d", path, (int)call->rank);
        path = own;
        NF_TRY(nf_check_checkpoint_path(call, path));
    }
    int64_t bytes = nf_div_up(self->count, process_count(call)) * self->k * (int64_t)sizeof(nf_neighbor);
    self->checkpoint = (nf_checkpoint){path, fingerprint_of(self), nf_seconds(),
                                       .seconds_to_save = (double)bytes / BYTES_PER_SECOND};
    NF_TRY(read_if_there(self, restore_plan));
    return broadcast_plan(self);
}

/* Where a kill came between two processes' saves of a round, the lists from before it are gone. Those of an
 * earlier run cannot stand in for them and give the same bits, so all start again. */
static nf_status agree_on_rounds(nf_builder *self) {
    nf_call *call = self->call;
    int64_t least = self->rounds;
    NF_TRY(nf_all_reduce_one(call, NF_MAX, &self->rounds));
    if (!nf_across_processes(call)) return NF_OK;
    NF_TRY(nf_all_reduce_one(call, NF_MIN, &least));
    if (least == self->rounds) return NF_OK;
    self->done = self->rounds = self->checkpoint.done = self->checkpoint.rounds = 0;
    NF_EACH(call->host, clear_lists, self->graph->held.count * self->k, .lists = self->graph->lists);
    return NF_OK;
}

nf_status nf_resume(nf_builder *self) {
    nf_call *call = self->call;
    bool by_cells = self->graph->cells.probes;
    if (!self->checkpoint.path) return NF_OK;
    if (nf_is_first(call)) NF_TRY(record_plan(self));
    if (nf_across_processes(call) && by_cells)
        NF_NEW_FILLED(call->host, self->checkpoint.places, self->cell_count, 0);
    NF_TRY(read_if_there(self, restore_progress));
    if (nf_refines(self)) NF_TRY(agree_on_rounds(self));
    if (!nf_across_processes(call))
        NF_TRY(nf_all_reduce_one(call, NF_MAX, &self->done));
    else if (by_cells)
        NF_TRY(nf_all_reduce_one(call, NF_MIN, &self->done));
    if (!self->done && !self->checkpoint.done) return NF_OK;
    return nf_tell(call, NF_NOTE, "resuming from %s, with %lld %s done", self->checkpoint.path,
                   (long long)self->done, by_cells ? "cells" : "rows");
}

nf_status nf_recount_progress(nf_builder *self, const int32_t *places) {
    nf_checkpoint *checkpoint = &self->checkpoint;
    if (!checkpoint->path) return NF_OK;
    int64_t done = self->cell_count;
    for (int64_t cell = 0; cell < self->cell_count; cell++) {
        if ((uint32_t)checkpoint->places[cell] >= checkpoint->done) done = nf_min(done, places[cell]);
        checkpoint->places[cell] = places[cell];
    }
    self->done = checkpoint->done = done;
    return nf_all_reduce_one(self->call, NF_MIN, &self->done);
}

nf_status nf_save_progress(nf_builder *self, bool complete) {
    nf_checkpoint *checkpoint = &self->checkpoint;
    double start = nf_seconds();
    bool due = complete || start - checkpoint->saved_at >= WORK_PER_SAVE * checkpoint->seconds_to_save;
    bool advanced = self->done > checkpoint->done || self->rounds > checkpoint->rounds;
    if (!self->checkpoint.path || !nf_is_first(self->call) || !due || !advanced) return NF_OK;
    int64_t state[STATE_WORDS] = {[FINGERPRINT] = (int64_t)checkpoint->fingerprint,
                                  [DONE] = self->done,
                                  [RANKS] = process_count(self->call),
                                  [RANK] = self->call->rank,
                                  [DESCENDS] = self->descends};
    nf_named_matrix arrays[ARRAYS];
    nf_context context = file_context(self->call);
    nf_error error;
    int count = 0;
    describe_arrays(self, state, arrays);
    for (int i = 0; i < ARRAYS; i++)
        if (has_array(self, i)) arrays[count++] = arrays[i];
    nf_status status = nf_file_save(&context, self->checkpoint.path, KIND, arrays, count, &error);
    if (status != NF_OK) return NF_FAIL(self->call, status, "%s", error.message);
    checkpoint->done = self->done;
    checkpoint->rounds = self->rounds;
    checkpoint->saved_at = nf_seconds();
    checkpoint->seconds_to_save = checkpoint->saved_at - start;
    return NF_OK;
}
