/* Cluster tendency: whether rows have any structure to find, since Leiden divides a Gaussian as readily as it
 * divides text. As in Hopkins' test, real rows lie nearer to other rows than made-up ones do, unless they are
 * spread as those are. Rows are made up from two clouds: a uniform box, and a Gaussian of their covariance.
 */
#include "cluster/topics.h"
#include "neighbors/exact.h"
#include "ops/steps/basic.h"

enum { REAL, GAUSSIAN, UNIFORM, KINDS };
enum { NEIGHBORS = 4, LEAST_ROWS = 256 };

/* Real rows must be this many standard errors nearer than both other kinds. */
static const double SIGNIFICANT = 4;

/* The second trial runs only if the first shows nothing. */
static const struct trial { int64_t probes, searched; } TRIALS[] = {{128, 2048}, {1024, 32768}};

/* Fills in the made-up probes that follow the `count` real ones. Half the sum of four rows, less any one of
 * them, has their mean and covariance, and is a row like any other only if they are Gaussian. */
static void make_up_probes(double *probes, int64_t count, int64_t width, uint64_t seed) {
    double *gaussian = probes + GAUSSIAN * count * width, *uniform = probes + UNIFORM * count * width;
    for (int64_t j = 0; j < width; j++) {
        double low = INFINITY, high = -INFINITY;
        for (int64_t i = 0; i < count; i++) {
            const double *four = probes + i / 4 * 4 * width + j, own = probes[i * width + j];
            gaussian[i * width + j] = (four[0] + four[width] + four[2 * width] + four[3 * width]) / 2 - own;
            low = own < low ? own : low;
            high = own > high ? own : high;
        }
        double margin = (high - low) / (double)(count - 1);
        for (int64_t i = 0; i < count; i++)
            uniform[i * width + j] =
                low - margin + (high - low + 2 * margin) * nf_uniform(seed, i * width + j);
    }
}

/* Rows of one length are compared by angle, since made-up ones have other lengths. */
static bool on_a_sphere(const double *rows, int64_t count, int64_t width) {
    double least = INFINITY, most = 0;
    for (int64_t i = 0; i < count; i++) {
        double square = 0;
        for (int64_t j = 0; j < width; j++)
            square += rows[i * width + j] * rows[i * width + j];
        least = fmin(least, square);
        most = fmax(most, square);
    }
    return least > 0.98 * most && most < 1.02;
}

/* The Mann-Whitney statistic, in standard errors, for the `others` being greater. */
static double excess_of(const double *others, const double *own, int64_t count) {
    int64_t balance = 0;
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < count; j++)
            balance += (others[i] > own[j]) - (others[i] < own[j]);
    return (double)balance / (double)(2 * count * count) * sqrt(6 * (double)count);
}

/* The sum of each probe's distances to its nearest `rows`. Some of the probes may be beyond what float32 can
 * measure, and `*sums` is then NULL. */
static nf_status measure_probes(const nf_topic_input *input, const nf_source *rows, const nf_source *probes,
                                nf_metric metric, double **sums) {
    nf_call *call = input->call;
    int64_t count = probes->rows.count;
    nf_bounding_box box;
    nf_scaling scaling;
    nf_corpus corpus;
    nf_neighbor *lists;
    *sums = NULL;
    NF_TRY(nf_gather_statistics(call, probes, NULL, &box));
    nf_box_cover(&box, &input->dedup.box);
    if (!nf_is_in_range(&box, metric)) return NF_OK;
    NF_TRY(nf_choose_scaling(call, &box, metric, &scaling));
    NF_NEW(call->host, lists, count * NEIGHBORS);
    NF_TRY(nf_open_corpus(call, rows, &scaling, &corpus));
    NF_TRY(nf_search_into(call, &corpus, probes, NEIGHBORS, 0, call->host, lists));
    NF_NEW_FILLED(call->host, *sums, count, 0);
    for (int64_t i = 0; i < count * NEIGHBORS; i++)
        (*sums)[i / NEIGHBORS] += nf_neighbor_distance(lists[i]);
    return NF_OK;
}

static nf_status run_trial(const nf_topic_input *input, const nf_source *nodes, struct trial trial,
                           bool *clustered) {
    nf_call *call = input->call;
    int64_t count = nf_min(trial.probes, nodes->rows.count / 8 * 4), width = nodes->rows.width;
    int64_t searched = nf_min(trial.searched, nodes->rows.count - count);
    nf_source sample, real;
    int32_t *numbers;
    double *values, *sums;
    NF_TRY(nf_sample(call, nodes, count + searched, input->seed, &sample));
    NF_NEW(call->host, numbers, count);
    NF_NEW(call->host, values, KINDS * count * width);
    NF_EACH(call->host, iota, count, .values = numbers);
    NF_TRY(nf_mean_rows(call, &sample, numbers, 1, count, NF_FLOAT64, &real));
    memcpy(values, real.rows.data, (size_t)(count * width) * sizeof *values);
    make_up_probes(values, count, width, input->seed);

    nf_source probes = {nodes->name, nf_dense_rows(values, NF_FLOAT64, KINDS * count, width), call->host};
    nf_source rows = nf_source_slice(&sample, count, searched);
    nf_metric metric = on_a_sphere(values, count, width) ? NF_COSINE : input->dedup.scaling.metric;
    NF_TRY(measure_probes(input, &rows, &probes, metric, &sums));
    *clustered = !sums || (excess_of(sums + GAUSSIAN * count, sums, count) > SIGNIFICANT &&
                           excess_of(sums + UNIFORM * count, sums, count) > SIGNIFICANT);
    return NF_OK;
}

nf_status nf_is_clustered(const nf_topic_input *input, const nf_source *nodes, bool *clustered) {
    nf_call *call = input->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    *clustered = false;
    for (size_t t = 0; t < sizeof TRIALS / sizeof *TRIALS && !*clustered && nodes->rows.count >= LEAST_ROWS;
         t++) {
        NF_TRY(run_trial(input, nodes, TRIALS[t], clustered));
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
    }
    return NF_OK;
}
