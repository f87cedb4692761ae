/* Label spreading (Zhou, Bousquet, Lal, Weston and Schoelkopf, 2003). With weights W, their row sums D and a
 * 1 in Y for each known label, the scores solve G = alpha P G + D^-1/2 Y, where P = D^-1 W. For a symmetric W
 * those are the paper's, but for a factor in each row.
 *
 * Scores shrink at every hop, and soon leave float32. So each row's total, its mass t, is found first, with
 * an exponent of its own. The votes H = G / t, which add up to 1 in every row, then solve
 *     H = Q H + D^-1/2 Y / t,   where Q_ij = alpha P_ij t_j / t_i.
 * The masses also settle the number of passes, the same for any slab of classes. */
#include "propagate/steps/propagate.h"
#include "graph/fuzzy.h"
#include "graph/precomputed.h"
#include "ops/points.h"
#include "ops/steps/basic.h"
#include "sparse/matrix.h"
#include "sparse/steps/order.h"

/* Wider slabs would only take more memory, and more of the cache. */
enum { MAX_SLAB = 64 };

typedef struct request {
    const nf_matrix *known;
    const nf_propagate_options *options;
    const nf_matrix *labels, *confidence;
} request;

typedef struct propagation {
    nf_call *call;
    nf_propagate_options options;
    int64_t rows, class_count, labelled_count, passes;
    nf_given_neighbors neighbors; /* if the graph comes as those */
    nf_spreading spreading;
    float *shares; /* the spreading's weights, which become Q */
    float *own_shares;
    int32_t *labelled;     /* the labelled rows */
    int64_t *class_labels; /* each class's label, ascending */
    int32_t *order;        /* the caller's number for each row; NULL unless they were renumbered */
} propagation;

/* ---- Weights ---- */

static nf_status weights_of_matrix(propagation *self, const nf_sparse_matrix *matrix) {
    nf_device *device = self->call->device;
    nf_pattern pattern = {0};
    int64_t *fault, *no_offsets, negative = 0;
    if (!matrix->entries) {
        NF_NEW_FILLED(device, no_offsets, self->rows + 1, 0);
        self->spreading.weights = (nf_sparse){.rows = self->rows, .offsets = no_offsets};
        return NF_OK;
    }
    NF_TRY(nf_pattern_of(device, matrix, &pattern));
    NF_NEW(device, self->shares, matrix->entries);
    NF_NEW_FILLED(device, fault, 1, 0x7f);
    NF_EACH(device, copy_weights, matrix->entries, .to = self->shares, .from = matrix->values,
            .numbers = pattern.numbers, .row_ids = matrix->row_ids, .column_ids = matrix->column_ids,
            .fault = fault);
    self->spreading.weights = (nf_sparse){self->rows, pattern.offsets, pattern.column_ids, self->shares};
    NF_COPY(device, &negative, fault, 1);
    return nf_refuse_negative(device, matrix, negative);
}

/* A GPU must hold the whole graph. A CPU reads it wherever it is. */
static nf_status fetch_weights(nf_device *device, const nf_fuzzy_graph *fuzzy, nf_sparse *weights) {
    nf_call *call = device->call;
    *weights = fuzzy->matrix;
    NF_BRING(call, fuzzy->home, device, weights->offsets, weights->rows + 1, &weights->offsets);
    NF_BRING(call, fuzzy->home, device, weights->columns, fuzzy->entries, &weights->columns);
    NF_BRING(call, fuzzy->home, device, weights->values, fuzzy->entries, &weights->values);
    return NF_OK;
}

/* The weights are those of the fuzzy graph. */
static nf_status weights_of_neighbors(propagation *self) {
    nf_call *call = self->call;
    nf_dedup dedup = {.source.rows.count = self->rows, .rows = self->rows};
    nf_graph graph;
    nf_fuzzy_options options = {.local_connectivity = 1, .set_op_mix_ratio = 1};
    nf_fuzzy_graph fuzzy;
    NF_TRY(nf_graph_of_all_neighbors(call, &dedup, &self->neighbors, &graph));
    NF_TRY(nf_build_fuzzy_graph(call->device, &graph, self->rows, &options, NULL, 0, &fuzzy));
    NF_TRY(fetch_weights(call->device, &fuzzy, &self->spreading.weights));
    self->shares = (float *)self->spreading.weights.values;
    return NF_OK;
}

/* ---- Classes ---- */

/* Numbers the distinct labels, on the host. */
static nf_status find_classes(propagation *self, const nf_matrix *given) {
    nf_call *call = self->call;
    nf_source source;
    int64_t *known, *class_labels;
    int32_t *labelled, *classes, *placed;
    NF_TRY(nf_open_source(call, "known", given, &source));
    NF_NEW(call->host, known, self->rows);
    NF_NEW(call->host, class_labels, self->rows);
    NF_NEW(call->host, labelled, self->rows);
    NF_NEW_FILLED(call->host, classes, self->rows, 0xff);
    NF_DO(source.home, copy, known, sizeof *known, &source.rows);
    for (int64_t row = 0; row < self->rows; row++) {
        NF_REQUIRE(call, known[row] >= -1,
                   "row %lld has the label %lld, but labels must not be negative, except -1 for unknown",
                   (long long)row, (long long)known[row]);
        if (known[row] < 0) continue;
        class_labels[self->labelled_count] = known[row];
        labelled[self->labelled_count++] = (int32_t)row;
    }
    NF_REQUIRE(call, self->labelled_count, "every label is unknown, so there is none to spread");
    NF_DO(call->host, sort, (uint64_t *)class_labels, self->labelled_count, 0, 63);
    for (int64_t i = 0; i < self->labelled_count; i++)
        if (i == 0 || class_labels[i] != class_labels[self->class_count - 1])
            class_labels[self->class_count++] = class_labels[i];
    for (int64_t i = 0; i < self->labelled_count; i++)
        classes[labelled[i]] = (int32_t)nf_segment_of(class_labels, self->class_count, known[labelled[i]]);

    NF_NEW(call->device, placed, self->rows);
    NF_NEW(call->device, self->labelled, self->labelled_count);
    NF_NEW(call->device, self->class_labels, self->class_count);
    NF_COPY(call->device, placed, classes, self->rows);
    NF_COPY(call->device, self->labelled, labelled, self->labelled_count);
    NF_COPY(call->device, self->class_labels, class_labels, self->class_count);
    self->spreading.classes = placed;
    return NF_OK;
}

/* ---- Renumbering ----
 *
 * Every pass reads each row's neighbours. In the caller's order nearly every such read misses the cache, once
 * the scores outgrow it, so neighbours are given near numbers. A row's entries keep their order, and its sums
 * their bits. */

enum {
    CACHED_ROWS = 50000, /* at 40,000, renumbering only just repays its cost */
    GUIDING_ENTRIES = 8  /* of each row, by which the order is found */
};

/* Only a sample of the weights is made where `places` is NULL: no values, and the rows' first entries. */
static nf_status copy_rows(const propagation *self, const int32_t *places, nf_sparse *copy,
                           int64_t *entries) {
    nf_device *device = self->call->device;
    nf_renumber_rows_args job = {.from = self->spreading.weights, .order = self->order, .places = places};
    int64_t *offsets;
    NF_NEW(device, offsets, self->rows + 1);
    NF_EACH(device, row_lengths, self->rows, .lengths = offsets, .offsets = job.from.offsets,
            .order = self->order, .most = places ? INT64_MAX : GUIDING_ENTRIES);
    NF_DO(device, scan, offsets, self->rows);
    NF_COPY(device, entries, offsets + self->rows, 1);
    NF_NEW(device, job.columns, *entries);
    if (places) NF_NEW(device, job.values, *entries);
    job.offsets = offsets;
    *copy = (nf_sparse){self->rows, offsets, job.columns, job.values};
    return device->table->each(device, nf_step_renumber_rows, self->rows, &job);
}

static nf_status find_order(propagation *self) {
    nf_device *device = self->call->device;
    int64_t mark = nf_mark(device);
    nf_sparse sample;
    nf_pattern pattern = {.rows = self->rows, .columns = self->rows};
    NF_TRY(copy_rows(self, NULL, &sample, &pattern.entries));
    pattern.offsets = sample.offsets;
    pattern.column_ids = sample.columns;
    NF_TRY(nf_reorder(device, &pattern, &self->order));
    nf_release_except(device, mark, (const void *[]){self->order}, 1);
    return NF_OK;
}

/* Frees all that was allocated since `mark`, but for the weights and their order. */
static void keep_weights(const propagation *self, int64_t mark) {
    const nf_sparse *weights = &self->spreading.weights;
    const void *kept[] = {weights->offsets, weights->columns, weights->values, self->order};
    nf_release_except(self->call->device, mark, kept, sizeof kept / sizeof *kept);
}

/* The copy takes the place of weights that were allocated since `mark`. A caller's matrix is left in its
 * order, since a copy of its columns would raise the peak of memory by a fifth. */
static nf_status renumber(propagation *self, int64_t mark) {
    nf_device *device = self->call->device;
    bool pays = device->number == NF_HOST && self->rows > CACHED_ROWS;
    if (!pays && self->call->internal.reorder <= 0) return NF_OK;
    int64_t entries;
    NF_COPY(device, &entries, self->spreading.weights.offsets + self->rows, 1);
    keep_weights(self, mark);
    if (8 * entries + 32 * self->rows * GUIDING_ENTRIES > nf_spare(device) / 2) return NF_OK;
    NF_TRY(find_order(self));
    if (!self->order) return NF_OK;

    int32_t *places, *classes;
    nf_sparse renumbered;
    NF_NEW(device, places, self->rows);
    NF_NEW(device, classes, self->rows);
    NF_EACH(device, order_places, self->rows, .places = places, .order = self->order);
    NF_EACH(device, gather_ids, self->rows, .to = classes, .from = self->spreading.classes,
            .picks = self->order);
    NF_COPY(device, (int32_t *)self->spreading.classes, classes, self->rows);
    NF_EACH(device, gather_ids, self->labelled_count, .to = self->labelled, .from = places,
            .picks = self->labelled);
    NF_TRY(copy_rows(self, places, &renumbered, &entries));
    self->spreading.weights = renumbered;
    self->shares = (float *)renumbered.values;
    keep_weights(self, mark);
    return NF_OK;
}

/* ---- Spreading ---- */

/* Growth that shrinks by alpha in each pass has at most 1 / (1 - alpha) times as much still to come. */
static nf_status find_masses(propagation *self) {
    nf_device *device = self->call->device;
    const nf_propagate_options *o = &self->options;
    NF_NEW(device, self->own_shares, self->rows);
    int64_t mark = nf_mark(device), *unsettled, last_unsettled = 0;
    nf_spreading spreading = self->spreading;
    nf_mass *masses[2];
    double *degrees;
    NF_NEW(device, degrees, self->rows);
    NF_NEW(device, masses[0], self->rows);
    NF_NEW(device, masses[1], self->rows);
    NF_NEW_FILLED(device, unsettled, 1, 0);
    NF_EACH(device, row_degrees, self->rows, .degrees = degrees, .weights = spreading.weights,
            .masses = masses[0]);
    spreading.degrees = degrees;
    for (; last_unsettled == self->passes && (o->max_iter == 0 || self->passes < o->max_iter);
         self->passes++) {
        NF_EACH(device, spread_mass, self->rows, .to = masses[~self->passes & 1],
                .from = masses[self->passes & 1], .spreading = spreading, .growth = o->tol * (1 - o->alpha),
                .pass = self->passes + 1, .unsettled = unsettled);
        NF_COPY(device, &last_unsettled, unsettled, 1);
        NF_TRY(nf_poll(self->call));
    }
    NF_EACH(device, share_mass, self->rows, .shares = self->shares, .own_shares = self->own_shares,
            .masses = masses[self->passes & 1], .spreading = spreading);
    nf_release(device, mark);
    if (last_unsettled < self->passes) return NF_OK;
    return nf_tell(self->call, NF_WARNING, "the labels were still spreading after max_iter=%lld passes",
                   (long long)o->max_iter);
}

static nf_status vote(const propagation *self, nf_votes votes, float *spare, nf_vote_count *tallies) {
    nf_device *device = self->call->device;
    int64_t pitch = votes.pitch * (int64_t)sizeof(float);
    nf_spmm_job job = {.matrix = self->spreading.weights,
                       .dense = {NULL, NF_FLOAT32, self->rows, votes.width, pitch, NULL},
                       .whole_width = nf_min(self->class_count, MAX_SLAB),
                       .out_pitch = votes.pitch,
                       .scale = 1};
    NF_DO(device, fill, votes.values, 0, self->rows * pitch);
    for (int64_t pass = 0; pass < self->passes; pass++) {
        if (pass > 0 && self->shares) {
            float *before = votes.values;
            job.dense.data = before;
            job.out = votes.values = spare;
            spare = before;
            NF_DO(device, spmm, &job);
        }
        NF_EACH(device, inject_labels, self->labelled_count, .votes = votes, .labelled = self->labelled,
                .classes = self->spreading.classes, .own_shares = self->own_shares);
        nf_advance(self->call, (double)votes.width / (double)self->class_count / (double)self->passes);
        NF_TRY(nf_poll(self->call));
    }
    NF_EACH(device, tally_votes, self->rows, .tallies = tallies, .votes = votes);
    return NF_OK;
}

static nf_status vote_in_slabs(const propagation *self, nf_vote_count *tallies) {
    nf_device *device = self->call->device;
    int64_t mark = nf_mark(device), room = nf_spare(device) / 2 / (2 * self->rows * (int64_t)sizeof(float));
    int64_t slab = nf_clamp(room / NF_OPERAND_COLUMNS * NF_OPERAND_COLUMNS, NF_OPERAND_COLUMNS, MAX_SLAB);
    nf_votes votes = {.pitch =
                          nf_round_up(nf_min(slab, self->class_count), NF_DENSE_ALIGNMENT / sizeof(float))};
    float *spare;
    NF_NEW(device, votes.values, self->rows * votes.pitch);
    NF_NEW(device, spare, self->rows * votes.pitch);
    for (; votes.first_class < self->class_count; votes.first_class += slab) {
        votes.width = nf_min(slab, self->class_count - votes.first_class);
        NF_TRY(vote(self, votes, spare, tallies));
    }
    nf_release(device, mark);
    return NF_OK;
}

static nf_status deliver(const propagation *self, const nf_vote_count *tallies, const request *given) {
    nf_device *device = self->call->device;
    void *labels, *confidence;
    NF_TRY(nf_result_room(device, given->labels, 0, self->rows, &labels));
    NF_TRY(nf_result_room(device, given->confidence, 0, self->rows, &confidence));
    NF_EACH(device, pick_winners, self->rows, .labels = labels, .confidence = confidence, .tallies = tallies,
            .classes = self->spreading.classes, .class_labels = self->class_labels, .order = self->order);
    NF_TRY(nf_deliver(self->call, given->labels, 0, self->rows, labels));
    return nf_deliver(self->call, given->confidence, 0, self->rows, confidence);
}

/* ---- The call ---- */

static nf_status read_arguments(propagation *self, const nf_sparse_matrix *weights, const request *given) {
    nf_call *call = self->call;
    nf_propagate_options *o = &self->options;
    NF_TRY(nf_read_options(call, "options", given->options, o));
    NF_REQUIRE(call, o->alpha > 0 && o->alpha < 1, "alpha is %g, but must be above 0 and below 1", o->alpha);
    NF_REQUIRE(call, o->tol > 0 && o->tol < 1, "tol is %g, but must be above 0 and below 1", o->tol);
    NF_REQUIRE(call, o->max_iter >= 0, "max_iter is %lld, but must not be negative", (long long)o->max_iter);
    NF_TRY(
        nf_open_given_graph(call, weights, o->knn_distances, o->knn_indices, &self->neighbors, &self->rows));
    self->spreading.alpha = o->alpha;
    NF_TRY(nf_check_result(call, "known", given->known, NF_INT64, self->rows, 1));
    NF_TRY(nf_check_result(call, "labels", given->labels, NF_INT64, self->rows, 1));
    return nf_check_result(call, "confidence", given->confidence, NF_FLOAT32, self->rows, 1);
}

static nf_status propagate(nf_call *call, const nf_sparse_matrix *weights, void *argument) {
    const request *given = argument;
    propagation self = {call, NF_PROPAGATE_OPTIONS_INIT, .passes = 0};
    nf_vote_count *tallies;
    NF_TRY(read_arguments(&self, weights, given));
    NF_TRY(nf_stage(call, "weights"));
    NF_TRY(find_classes(&self, given->known));
    int64_t mark = nf_mark(call->device);
    NF_TRY(weights ? weights_of_matrix(&self, weights) : weights_of_neighbors(&self));
    if (!weights) NF_TRY(renumber(&self, mark));
    NF_TRY(find_masses(&self));
    NF_TRY(nf_stage(call, "spreading"));
    NF_NEW_FILLED(call->device, tallies, self.rows, 0);
    NF_TRY(vote_in_slabs(&self, tallies));
    return deliver(&self, tallies, given);
}

nf_status nf_propagate(const nf_context *context, const nf_sparse_matrix *weights, const nf_matrix *known,
                       const nf_propagate_options *options, const nf_matrix *labels,
                       const nf_matrix *confidence, nf_error *error) {
    request given = {known, options, labels, confidence};
    if (weights) return nf_call_on(context, weights, false, propagate, &given, error);
    nf_call call;
    bool on_gpu = known && known->device != NF_HOST,
         readable = options && options->size >= offsetof(nf_propagate_options, knn_indices) + sizeof(void *);
    nf_status status = nf_begin(&call, context, on_gpu || !readable ? known : options->knn_indices);
    if (status == NF_OK) status = propagate(&call, NULL, &given);
    return nf_end(&call, status, error);
}
