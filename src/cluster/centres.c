/* The centroid and the medoid of each of HDBSCAN's clusters. */
#include "cluster/hierarchy.h"
#include "cluster/steps/hdbscan.h"
#include "neighbors/exact.h"
#include "ops/buckets.h"
#include "ops/steps/basic.h"

/* One thread sums a column of at most this many rows. */
enum { BLOCK_ROWS = 1024 };

typedef struct cluster {
    nf_call *call;
    const nf_scaling *scaling;
    nf_source members;
    const double *weights; /* on the host */
} cluster;

/* Sums the members, or with `others` their distances to each of those, into `sums` on the host. */
static nf_status sum_members(const cluster *self, const nf_points *others, double *sums) {
    nf_call *call = self->call;
    nf_device *device = call->device;
    int64_t total = self->members.rows.count, width = others ? others->rows.count : self->members.rows.width;
    int64_t start = nf_mark(device);
    nf_add_weighted_args job;
    NF_NEW_FILLED(device, job.sums, width, 0);
    int64_t step =
        nf_min(nf_rows_at_a_time(call, nf_fetched_bytes(call, &self->members) + 8 * width + 16), BLOCK_ROWS);
    for (int64_t first = 0, mark = nf_mark(device); first < total; first += step) {
        nf_source block = nf_source_slice(&self->members, first, nf_min(step, total - first));
        NF_TRY(nf_fetch(call, &block));
        NF_BRING(call, call->host, device, self->weights + first, block.rows.count, &job.weights);
        job.rows = block.rows;
        if (others) {
            nf_points points;
            double *distances;
            NF_TRY(nf_measure(call, &block.rows, self->scaling, &points));
            NF_NEW(device, distances, block.rows.count * width);
            NF_DO(device, distances,
                  &(nf_distances_job){&points, others, NULL, width, NF_FLOAT64, distances});
            job.rows = nf_dense_rows(distances, NF_FLOAT64, block.rows.count, width);
        }
        NF_DO(device, each, nf_step_add_weighted, width, &job);
        nf_release(device, mark);
        NF_TRY(nf_poll(call));
    }
    NF_COPY(device, sums, job.sums, width);
    nf_release(device, start);
    return NF_OK;
}

static nf_status find_centroid(const cluster *self, double *centroid) {
    double weight = 0;
    NF_TRY(sum_members(self, NULL, centroid));
    for (int64_t i = 0; i < self->members.rows.count; i++)
        weight += self->weights[i];
    for (int64_t j = 0; j < self->members.rows.width; j++)
        centroid[j] /= weight;
    return NF_OK;
}

static nf_status find_medoid(const cluster *self, double *medoid) {
    nf_call *call = self->call;
    int64_t total = self->members.rows.count, best = 0;
    int64_t step =
        nf_min(nf_rows_at_a_time(call, nf_fetched_bytes(call, &self->members) + 24), 4 * BLOCK_ROWS);
    double *sums;
    NF_NEW(call->host, sums, total);
    for (int64_t first = 0, mark = nf_mark(call->device); first < total; first += step) {
        nf_source block = nf_source_slice(&self->members, first, nf_min(step, total - first));
        nf_points others;
        NF_TRY(nf_fetch(call, &block));
        NF_TRY(nf_measure(call, &block.rows, self->scaling, &others));
        NF_TRY(sum_members(self, &others, sums + first));
        nf_release(call->device, mark);
    }
    for (int64_t i = 1; i < total; i++)
        if (sums[i] < sums[best]) best = i;
    cluster alone = {call, self->scaling, nf_source_slice(&self->members, best, 1), &(double){1}};
    return sum_members(&alone, NULL, medoid);
}

nf_status nf_find_centres(nf_call *call, const nf_source *source, const nf_scaling *scaling,
                          const nf_flat_clusters *clusters, double *centroids, double *medoids) {
    nf_device *host = call->host;
    int64_t rows = source->rows.count, width = source->rows.width;
    int32_t *labels;
    double *weights;
    nf_buckets buckets;
    NF_NEW(host, labels, rows);
    NF_NEW(host, weights, rows);
    for (int64_t row = 0; row < rows; row++)
        labels[row] = (int32_t)clusters->labels[row];
    NF_TRY(nf_bucket_rows(host, labels, rows, 1, 1, clusters->count, &buckets));
    for (int64_t i = 0; i < rows; i++)
        weights[i] = clusters->probabilities[buckets.members[i]];
    for (int64_t c = 0, mark = nf_mark(call->device), host_mark = nf_mark(host); c < clusters->count; c++) {
        int64_t first = buckets.starts[c];
        cluster own = {call, scaling, .weights = weights + first};
        NF_TRY(nf_pick_held(call, source, host, buckets.members + first, buckets.starts[c + 1] - first,
                            &own.members));
        if (centroids) NF_TRY(find_centroid(&own, centroids + c * width));
        if (medoids) NF_TRY(find_medoid(&own, medoids + c * width));
        nf_release(call->device, mark);
        nf_release(host, host_mark);
    }
    return NF_OK;
}
