/* nf_kmeans and nf_kmeans_predict: arguments, restarts, and the final labels. */
#include "kmeans/sparse.h"
#include "kmeans/steps/parts.h"
#include "ops/steps/basic.h"
#include "sparse/rows.h"

enum { RANDOM_RUNS = 10 };

/* The caller's arguments, which the ranks of a group share. */
typedef struct request {
    const nf_matrix *data;
    const nf_kmeans_options *options;
    const nf_matrix *centers, *labels; /* the last three may be NULL */
    double *inertia;
    int64_t *n_iter;
    bool fitting;
} request;

typedef struct task {
    nf_call *call;
    nf_kmeans_options options;
    nf_bounding_box box;
    nf_dataset set;
    nf_centres centres;
    nf_type centre_type;
    int64_t clusters;      /* per problem */
    double weight_unit;    /* the caller's weight that the set's weight of 1 stands for */
    double *total_weights; /* [problems] in the set's units, on the host */
} task;

/* ---- Arguments ---- */

/* The other fields are for a fit, and must not make a prediction fail. */
static nf_kmeans_options options_for_predicting(const nf_kmeans_options *given) {
    nf_kmeans_options options = NF_KMEANS_OPTIONS_INIT;
    options.metric = given->metric;
    options.weights = given->weights;
    options.n_problems = given->n_problems;
    return options;
}

static nf_status check_options(nf_call *call, nf_kmeans_options *options, bool sparse) {
    if (options->n_init == NF_AUTO_N_INIT)
        options->n_init = options->init == NF_KMEANS_RANDOM ? RANDOM_RUNS : 1;
    NF_TRY(nf_check_metric(call, options->metric, false));
    NF_REQUIRE(call, (unsigned)options->init <= NF_KMEANS_RANDOM, "init is %d, which is no nf_kmeans_init",
               (int)options->init);
    NF_REQUIRE(call, options->n_problems >= 1, "n_problems is %lld, but must be at least 1",
               (long long)options->n_problems);
    NF_REQUIRE(call, options->n_init >= 1, "n_init is %lld, but must be at least 1",
               (long long)options->n_init);
    NF_REQUIRE(call, options->max_iter >= 1, "max_iter is %lld, but must be at least 1",
               (long long)options->max_iter);
    NF_REQUIRE(call, options->tol >= 0 && isfinite(options->tol),
               "tol is %g, but must be finite and not negative", options->tol);
    NF_REQUIRE(call, !options->balanced || (options->n_problems == 1 && !options->start),
               "balanced k-means takes one problem and chooses its own initial centres");
    NF_REQUIRE(call, !sparse || !options->balanced, "data is sparse, but balanced k-means takes dense rows");
    NF_REQUIRE(call, options->n_problems == 1 || !(sparse || options->counts),
               "n_problems is %lld, but must be 1 with sparse rows or counts",
               (long long)options->n_problems);
    NF_REQUIRE(call, !options->partial || (options->start && options->counts),
               "partial needs start and counts");
    return NF_OK;
}

/* Weights are checked on the host, and scaled into [0, 1] by a power of two. */
static nf_status load_weights(task *self) {
    nf_call *call = self->call;
    int64_t rows = self->set.source.rows.count, each = rows / self->set.problems;
    NF_NEW(call->host, self->total_weights, self->set.problems);
    for (int64_t p = 0; p < self->set.problems; p++)
        self->total_weights[p] = self->options.weights ? 0 : (double)each;
    self->weight_unit = 1;
    if (!self->options.weights) return NF_OK;

    nf_source given;
    NF_TRY(nf_open_source(call, "weights", self->options.weights, &given));
    NF_REQUIRE(call, given.rows.count == rows && given.rows.width == 1,
               "weights has shape (%lld, %lld), but must have one value for each of the %lld rows",
               (long long)given.rows.count, (long long)given.rows.width, (long long)rows);
    char *raw;
    float *scaled, *on_device;
    NF_NEW(call->host, raw, rows * nf_row_bytes(&given.rows));
    NF_NEW(call->host, scaled, rows);
    NF_DO(given.home, copy, raw, nf_row_bytes(&given.rows), &given.rows);
    double largest = 0;
    for (int64_t i = 0; i < rows; i++) {
        double weight = nf_value(raw, given.rows.type, i);
        NF_REQUIRE(call, weight >= 0 && weight < 0x1p1000,
                   "the weight of row %lld is %g, but must be finite and not negative", (long long)i, weight);
        largest = fmax(largest, weight);
    }
    NF_REQUIRE(call, largest > 0, "the weights are all zero");
    self->weight_unit = ldexp(1, ilogb(largest) + 1);
    for (int64_t i = 0; i < rows; i++) {
        scaled[i] = (float)(nf_value(raw, given.rows.type, i) / self->weight_unit);
        self->total_weights[i / each] += scaled[i];
    }
    NF_NEW(call->device, on_device, rows);
    NF_COPY(call->device, on_device, scaled, rows);
    self->set.weights = on_device;
    return NF_OK;
}

static nf_status check_shapes(task *self, const nf_matrix *centers, const nf_matrix *labels, bool fitting) {
    nf_call *call = self->call;
    long long rows = self->set.source.rows.count, problems = self->options.n_problems;
    NF_REQUIRE(call, centers, "centers is NULL");
    NF_REQUIRE(call, centers->rows >= problems, "n_clusters is %lld, but must be at least 1",
               (long long)centers->rows / problems);
    NF_REQUIRE(call, rows % problems == 0 && centers->rows % problems == 0,
               "data has %lld rows and centers %lld, which do not both divide into %lld problems", rows,
               (long long)centers->rows, problems);
    self->set.problems = problems;
    self->clusters = centers->rows / problems;
    NF_REQUIRE(call, !fitting || self->options.partial || self->clusters <= rows / problems,
               "n_clusters is %lld, but must be at most the number of rows, %lld", (long long)self->clusters,
               rows / problems);
    self->centre_type = nf_centre_type(centers->type);
    return labels ? nf_check_result(call, "labels", labels, NF_INT64, rows, 1) : NF_OK;
}

/* Scales dense rows together with the `given` centres, which may be NULL. */
static nf_status choose_scaling(task *self, const nf_source *given) {
    nf_call *call = self->call;
    nf_dataset *set = &self->set;
    NF_TRY(nf_fetch_if_room(call, set, self->clusters * set->problems));
    nf_source own = nf_own_rows(call, set);
    NF_TRY(nf_all_reduce_statistics(call, &set->source, &own, NULL, &self->box));
    if (given) {
        nf_bounding_box box;
        NF_TRY(nf_gather_statistics(call, given, NULL, &box));
        nf_box_cover(&self->box, &box);
    }
    set->box = &self->box;
    return nf_choose_scaling(call, set->box, self->options.metric, &set->scaling);
}

/* Loads the data and makes the centres, at `start` if there is one. */
static nf_status load(task *self, const char *start_name, const nf_matrix *start) {
    nf_call *call = self->call;
    nf_dataset *set = &self->set;
    int64_t count = self->clusters * set->problems, width = set->source.rows.width;
    nf_source given;
    if (start) {
        NF_TRY(nf_open_source(call, start_name, start, &given));
        NF_REQUIRE(call, given.rows.count == count && given.rows.width == width,
                   "%s has shape (%lld, %lld), but must have shape (%lld, %lld) to match the data",
                   start_name, (long long)given.rows.count, (long long)given.rows.width, (long long)count,
                   (long long)width);
    }
    NF_TRY(load_weights(self));
    if (!nf_has_sparse_rows(set))
        NF_TRY(choose_scaling(self, start ? &given : NULL));
    else if (start)
        NF_TRY(nf_check_given_centres(call, &given, self->options.metric));
    NF_TRY(nf_new_centres(call, set, count, self->centre_type, &self->centres));
    if (start) NF_TRY(nf_set_centres(call, &given, &self->centres));
    return nf_load_dataset(call, set, count);
}

/* ---- Labels and inertia ---- */

typedef struct labelling {
    const task *task;
    const nf_centres *centres;
    const nf_matrix *labels; /* these four may be NULL */
    double *partials;
    int64_t *used, *weights;
} labelling;

static double weight_steps(const task *self) {
    return ldexp(1, 62 - nf_bits_for(self->set.source.rows.count));
}

static nf_status label_part(void *argument, const nf_part *part) {
    const labelling *self = argument;
    nf_call *call = self->task->call;
    int64_t count = part->points.rows.count;
    NF_TRY(nf_assign_part(call, &self->task->set, part, self->centres, NULL));
    if (self->used) NF_EACH(call->device, mark_used, count, .used = self->used, .labels = part->labels);
    if (self->weights)
        NF_EACH(call->device, cluster_weights, count, .sums = self->weights, .labels = part->labels,
                .weights = part->weights, .unit = weight_steps(self->task));
    if (self->partials) {
        nf_costs costs;
        NF_TRY(nf_cost_part(call, &self->task->set, part, self->centres, &costs));
        NF_EACH(call->device, block_inertia, nf_div_up(count, NF_BLOCK_ROWS), .partials = self->partials,
                .costs = costs);
    }
    if (!self->labels) return NF_OK;
    void *room;
    NF_TRY(nf_result_room(call->device, self->labels, part->first, count, &room));
    NF_EACH(call->device, widen_ids, count, .to = room, .from = part->labels,
            .period = (int32_t)self->task->clusters);
    return nf_deliver(call, self->labels, part->first, count, room);
}

/* `inertia` ([problems], on the host) may be NULL. */
static nf_status label(labelling job, double *inertia) {
    const task *self = job.task;
    nf_device *device = self->call->device;
    int64_t mark = nf_mark(device);
    if (inertia) NF_NEW_FILLED(device, job.partials, nf_partial_count(&self->set), 0);
    NF_TRY(nf_each_part(self->call, &self->set, label_part, &job));
    if (job.labels) NF_TRY(nf_complete_result(self->call, job.labels, NF_BLOCK_ROWS));
    if (inertia) NF_TRY(nf_add_partials(self->call, &self->set, job.partials, inertia));
    for (int64_t p = 0; inertia && p < self->set.problems; p++)
        inertia[p] *= self->weight_unit;
    nf_release(device, mark);
    return NF_OK;
}

/* The weight of the rows that are nearest to each centre, in the caller's units and on the host. */
static nf_status weigh_clusters(const task *self, double **found) {
    nf_call *call = self->call;
    int64_t *sums, *on_host;
    NF_NEW_FILLED(call->device, sums, 2 * self->clusters, 0);
    NF_NEW(call->host, on_host, 2 * self->clusters);
    NF_NEW(call->host, *found, self->clusters);
    NF_TRY(label((labelling){.task = self, .centres = &self->centres, .weights = sums}, NULL));
    NF_COPY(call->device, on_host, sums, 2 * self->clusters);
    NF_TRY(nf_all_reduce(call, call->host, NF_SUM, on_host, 2 * self->clusters));
    double unit = weight_steps(self);
    for (int64_t c = 0; c < self->clusters; c++)
        (*found)[c] = ((double)on_host[2 * c] + (double)on_host[2 * c + 1] / unit) / unit * self->weight_unit;
    return NF_OK;
}

typedef struct lost_row_search {
    const task *task;
    double *resolutions;
    int64_t *first_lost;
} lost_row_search;

static nf_status search_part(void *argument, const nf_part *part) {
    const lost_row_search *self = argument;
    const task *fitted = self->task;
    nf_costs costs;
    if (!part->resident) NF_TRY(nf_assign_part(fitted->call, &fitted->set, part, &fitted->centres, NULL));
    NF_TRY(nf_cost_part(fitted->call, &fitted->set, part, &fitted->centres, &costs));
    NF_EACH(fitted->call->device, find_lost_rows, costs.count, .first_lost = self->first_lost,
            .resolutions = self->resolutions, .rows = part->points.rows, .costs = costs);
    return NF_OK;
}

/* All problems share one fixed point, which the greatest values set. Where a problem's root-mean-square
 * distance is within the sums' resolution, either the rows lie at their centres or the sums have lost them,
 * and one more pass tells which. */
static nf_status refuse_lost_rows(const task *self, const double *inertia) {
    nf_call *call = self->call;
    if (nf_normalises(self->set.scaling.metric) || nf_has_sparse_rows(&self->set)) return NF_OK;
    double resolution = nf_sums_resolution(&self->set), *resolutions;
    bool doubtful = false;
    NF_NEW(call->host, resolutions, self->set.problems);
    for (int64_t p = 0; p < self->set.problems; p++) {
        bool unresolved = inertia[p] > 0 &&
                          inertia[p] / self->weight_unit < resolution * resolution * self->total_weights[p];
        resolutions[p] = unresolved ? resolution : 0;
        doubtful |= unresolved;
    }
    if (!doubtful) return NF_OK;

    lost_row_search job = {.task = self};
    int64_t lost;
    NF_NEW(call->device, job.resolutions, self->set.problems);
    NF_NEW_FILLED(call->device, job.first_lost, 1, 0x7f);
    NF_COPY(call->device, job.resolutions, resolutions, self->set.problems);
    NF_TRY(nf_each_part(call, &self->set, search_part, &job));
    NF_COPY(call->device, &lost, job.first_lost, 1);
    NF_TRY(nf_all_reduce_one(call, NF_MIN, &lost));
    NF_REQUIRE(call, lost >= self->set.source.rows.count,
               "row %lld of data is too small beside the greatest values to be averaged with them: %s",
               (long long)lost,
               self->set.problems > 1 ? "remove the outliers, or rescale the problems to similar sizes"
                                      : "remove the outliers");
    return NF_OK;
}

static nf_status label_and_warn(const task *self, const nf_matrix *labels, double *inertia) {
    nf_call *call = self->call;
    int64_t count = self->centres.points.rows.count, *used, *on_host, found = 0;
    NF_NEW_FILLED(call->device, used, count, 0);
    NF_NEW(call->host, on_host, count);
    NF_TRY(label((labelling){self, &self->centres, labels, .used = used}, inertia));
    NF_TRY(refuse_lost_rows(self, inertia));
    NF_COPY(call->device, on_host, used, count);
    NF_TRY(nf_all_reduce(call, call->host, NF_MAX, on_host, count));
    for (int64_t c = 0; c < count; c++)
        found += on_host[c];
    if (found == count) return NF_OK;
    return nf_tell(
        call, NF_WARNING,
        "only %lld of the %lld clusters have rows: the data may have fewer distinct rows than clusters",
        (long long)found, (long long)count);
}

/* ---- Fitting ---- */

/* tol times each problem's mean variance, which is its inertia with one centre, per unit of weight and
 * column. */
static nf_status allowed_shifts(const task *self, double *shifts) {
    nf_call *call = self->call;
    const nf_dataset *set = &self->set;
    int64_t mark = nf_mark(call->device);
    nf_centres means;
    NF_TRY(nf_new_centres(call, set, set->problems, self->centre_type, &means));
    NF_TRY(nf_init_random(call, set, 0, &means));
    NF_TRY(nf_lloyd(call, set, &means, &(nf_lloyd_plan){.max_iter = 1}));
    NF_TRY(label((labelling){.task = self, .centres = &means}, shifts));
    double factor =
        self->options.tol * (nf_normalises(set->scaling.metric) ? 2 : 1) / (double)set->source.rows.width;
    for (int64_t p = 0; p < set->problems; p++)
        if (shifts[p] > 0) shifts[p] *= factor / self->weight_unit / self->total_weights[p];
    nf_release(call->device, mark);
    return NF_OK;
}

/* The set is left with Elkan's bounds on these centres. Made after seeding, they take the room of its sample.
 */
static nf_status fit_once(task *self, int64_t run, const nf_centres *centres, const nf_lloyd_plan *plan) {
    nf_call *call = self->call;
    const nf_kmeans_options *options = &self->options;
    if (!options->start)
        NF_TRY((options->init == NF_KMEANS_RANDOM ? nf_init_random : nf_init_plus_plus)(
            call, &self->set, nf_random(options->seed, (uint64_t)run), centres));
    if (options->max_iter > 2) NF_TRY(nf_keep_elkan_bounds(call, &self->set, centres->points.rows.count));
    return nf_lloyd(call, &self->set, centres, plan);
}

/* One of several runs, which drops its bounds. */
static nf_status try_run(task *self, int64_t run, const nf_centres *centres, const nf_lloyd_plan *plan,
                         double *inertia) {
    int64_t mark = nf_mark(self->call->device);
    NF_TRY(fit_once(self, run, centres, plan));
    NF_TRY(label((labelling){.task = self, .centres = centres}, inertia));
    NF_TRY(nf_drop_elkan_bounds(self->call, &self->set));
    nf_release(self->call->device, mark);
    return NF_OK;
}

/* Fits from several seeds, keeping each problem's best centres. */
static nf_status run_restarts(task *self, int64_t runs, nf_lloyd_plan plan) {
    nf_call *call = self->call;
    const nf_rows *best = &self->centres.points.rows;
    int64_t problems = self->set.problems, *best_iterations = plan.iterations;
    double *least, *inertia;
    nf_centres trial;
    NF_NEW(call->host, least, problems);
    NF_NEW(call->host, inertia, problems);
    NF_TRY(try_run(self, 0, &self->centres, &plan, least));
    NF_NEW(call->host, plan.iterations, problems);
    NF_TRY(nf_new_centres(call, &self->set, best->count, best->type, &trial));
    for (int64_t run = 1; run < runs; run++) {
        NF_TRY(try_run(self, run, &trial, &plan, inertia));
        for (int64_t p = 0; p < problems; p++) {
            if (inertia[p] >= least[p]) continue;
            least[p] = inertia[p];
            if (best_iterations) best_iterations[p] = plan.iterations[p];
            NF_TRY(nf_copy_centres(call->device, &self->centres, &trial, p, self->clusters));
        }
    }
    return nf_refresh_centres(call->device, &self->centres);
}

static nf_status fit_plain(task *self, int64_t *n_iter) {
    nf_call *call = self->call;
    const nf_kmeans_options *options = &self->options;
    int64_t runs = options->start ? 1 : options->n_init;
    nf_lloyd_plan plan = {.max_iter = options->max_iter, .share = 1 / (double)runs};
    plan.iterations = n_iter;
    if (options->tol > 0) {
        double *shifts;
        NF_NEW(call->host, shifts, self->set.problems);
        NF_TRY(allowed_shifts(self, shifts));
        plan.allowed_shifts = shifts;
    }
    return runs > 1 ? run_restarts(self, runs, plan) : fit_once(self, 0, &self->centres, &plan);
}

/* One step of mini-batch k-means. Every rank has read the counts by the time that the first writes them. */
static nf_status fit_batch(const task *self, int64_t *n_iter) {
    nf_call *call = self->call;
    double *counts = self->options.counts, *priors, *on_device, *found;
    NF_NEW(call->host, priors, self->clusters);
    NF_NEW(call->device, on_device, self->clusters);
    for (int64_t c = 0; c < self->clusters; c++) {
        NF_REQUIRE(call, counts[c] >= 0 && isfinite(counts[c]),
                   "counts[%lld] is %g, but must be finite and not negative", (long long)c, counts[c]);
        priors[c] = fmin(counts[c] / self->weight_unit, 0x1p200);
    }
    NF_COPY(call->device, on_device, priors, self->clusters);
    NF_TRY(weigh_clusters(self, &found));
    nf_lloyd_plan plan = {.max_iter = 1, .share = 1, .priors = on_device};
    plan.iterations = n_iter;
    NF_TRY(nf_lloyd(call, &self->set, &self->centres, &plan));
    for (int64_t c = 0; nf_is_first(call) && c < self->clusters; c++)
        counts[c] += found[c];
    return NF_OK;
}

static nf_status fit(task *self, const nf_matrix *centers, const nf_matrix *labels, double *inertia,
                     int64_t *n_iter) {
    nf_call *call = self->call;
    const nf_kmeans_options *options = &self->options;
    const nf_rows *rows = &self->set.source.rows;
    NF_TRY(nf_check_result(call, "centers", centers, nf_centre_type(rows->type), centers->rows, rows->width));
    NF_TRY(nf_stage(call, "clusters"));
    NF_TRY(load(self, "init", options->start));
    NF_TRY(options->partial    ? fit_batch(self, n_iter)
           : options->balanced ? nf_equalise_clusters(call, &self->set, options, &self->centres, n_iter)
                               : fit_plain(self, n_iter));
    if (nf_is_first(call)) NF_TRY(nf_deliver_centres(call, &self->centres, centers));
    if (options->partial)
        return label((labelling){.task = self, .centres = &self->centres, .labels = labels}, inertia);
    if (options->counts) {
        double *found;
        NF_TRY(weigh_clusters(self, &found));
        if (nf_is_first(call)) memcpy(options->counts, found, (size_t)self->clusters * sizeof *found);
    }
    return label_and_warn(self, labels, inertia);
}

static nf_status predict(task *self, const nf_matrix *centers, const nf_matrix *labels, double *inertia) {
    NF_TRY(nf_stage(self->call, "labels"));
    NF_TRY(load(self, "centers", centers));
    return label((labelling){.task = self, .centres = &self->centres, .labels = labels}, inertia);
}

/* ---- The public functions ---- */

static nf_status agree(const task *self, const request *asked) {
    nf_call *call = self->call;
    const nf_kmeans_options *options = &self->options;
    int64_t centres[] = {asked->centers->rows, asked->centers->type};
    int64_t settings[] = {options->metric, options->n_problems, !options->weights};
    int64_t fitting[] = {options->init,      options->n_init, options->max_iter, nf_double_key(options->tol),
                         !options->balanced, !options->start, !options->counts,  !options->partial};
    bool wanted[] = {asked->fitting, asked->labels, asked->fitting || asked->inertia};
    NF_TRY(nf_agree(call, "the results asked for", wanted, sizeof wanted));
    NF_TRY(nf_agree_on_shape(call, "the shape or type of data", asked->data));
    NF_TRY(nf_agree(call, "n_clusters, or the type of centers", centres, sizeof centres));
    NF_TRY(nf_agree(call, "metric, n_problems, or having weights", settings, sizeof settings));
    if (!asked->fitting) return NF_OK;
    NF_TRY(nf_agree(call, "init, n_init, max_iter, tol or balanced", fitting, sizeof fitting));
    return nf_agree(call, "the seed", &options->seed, sizeof options->seed);
}

static nf_status cluster(nf_call *call, void *argument) {
    const request *asked = argument;
    task self = {.call = call, .options = NF_KMEANS_OPTIONS_INIT, .set.divided = true};
    NF_TRY(nf_read_options(call, "options", asked->options, &self.options));
    if (!asked->fitting) self.options = options_for_predicting(&self.options);
    NF_TRY(check_options(call, &self.options, nf_is_sparse(asked->data)));
    NF_TRY(nf_is_sparse(asked->data)
               ? nf_open_sparse_dataset(call, "data", asked->data, self.options.metric, &self.set)
               : nf_open_vectors(call, "data", asked->data, &self.set.source));
    NF_TRY(check_shapes(&self, asked->centers, asked->labels, asked->fitting));
    NF_TRY(agree(&self, asked));

    /* Every rank adds to the inertia, and needs it, but only the first writes to the caller's. */
    double *inertia = nf_is_first(call) ? asked->inertia : NULL;
    if (!inertia && (asked->fitting || asked->inertia)) NF_NEW(call->host, inertia, self.set.problems);
    if (!asked->fitting) return predict(&self, asked->centers, asked->labels, inertia);
    return fit(&self, asked->centers, asked->labels, inertia, nf_is_first(call) ? asked->n_iter : NULL);
}

/* Sparse rows are not divided: the first device, or each rank, does all the work. */
static nf_status run(const nf_context *context, request asked, nf_error *error) {
    if (!nf_is_sparse(asked.data)) return nf_run_call_in_group(context, asked.data, cluster, &asked, error);
    nf_call call;
    nf_status status = nf_begin(&call, context, asked.data);
    if (status == NF_OK) status = cluster(&call, &asked);
    return nf_end(&call, status, error);
}

nf_status nf_kmeans(const nf_context *context, const nf_matrix *data, const nf_kmeans_options *options,
                    const nf_matrix *centers, const nf_matrix *labels, double *inertia, int64_t *n_iter,
                    nf_error *error) {
    return run(context, (request){data, options, centers, labels, inertia, n_iter, .fitting = true}, error);
}

nf_status nf_kmeans_predict(const nf_context *context, const nf_matrix *data,
                            const nf_kmeans_options *options, const nf_matrix *centers,
                            const nf_matrix *labels, double *inertia, nf_error *error) {
    return run(context, (request){data, options, centers, labels, inertia, .fitting = false}, error);
}
