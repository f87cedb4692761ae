/* Direct distances, one at a time and as an operation of the table. */
#include "cpu/ops/distances.h"

nf_distance_computer nf_make_distance_computer(const nf_dense_kernels *kernels, const nf_points *rows,
                                               const nf_points *others, nf_scratch *scratch) {
    nf_distance_computer computer = {kernels, rows, others, NULL, -1, 0};
    NF_CARVE(scratch, computer.values, rows->rows.width);
    return computer;
}

double nf_direct_distance(nf_distance_computer *computer, int64_t row, int64_t other, int64_t next) {
    const nf_rows *rows = &computer->rows->rows, *others = &computer->others->rows;
    nf_metric metric = computer->rows->scaling.metric;
    double row_factor = nf_normalises(metric) ? computer->rows->inverse_norms[row] : 1;
    double other_factor = nf_normalises(metric) ? computer->others->inverse_norms[other] : 1;
    if (row_factor == 0 || other_factor == 0) return 1;

    if (computer->held != row) {
        computer->kernels->widen(nf_row(rows, row), rows->type, rows->width, row_factor, computer->values,
                                 nf_row(rows, computer->upcoming));
        computer->held = row;
    }
    double sum = computer->kernels->compare(computer->values, nf_row(others, other), others->type,
                                            rows->width, metric, other_factor, nf_row(others, next));
    return nf_distance_of_sum(metric, sum);
}

typedef struct measuring {
    const nf_distances_job *job;
    const nf_dense_kernels *kernels;
    int64_t pairs, task_pairs;
} measuring;

static void distances_task(void *argument, int64_t task, nf_scratch scratch) {
    const measuring *m = argument;
    const nf_distances_job *job = m->job;
    nf_distance_computer computer = nf_make_distance_computer(m->kernels, job->rows, job->others, &scratch);
    int64_t first = task * m->task_pairs, end = nf_min(first + m->task_pairs, m->pairs);
    for (int64_t pair = first, row = first / job->per_row, j = first % job->per_row; pair < end; pair++) {
        int64_t other = job->ids ? job->ids[pair] : j;
        int64_t next = !job->ids                                   ? nf_min(j + 1, job->per_row - 1)
                       : pair + 1 < end && job->ids[pair + 1] >= 0 ? job->ids[pair + 1]
                                                                   : other;
        computer.upcoming = nf_min(row + 1, job->rows->rows.count - 1);
        nf_store(job->distances, job->type, pair,
                 other < 0 ? INFINITY : nf_direct_distance(&computer, row, other, next));
        if (++j == job->per_row) {
            row++;
            j = 0;
        }
    }
}

nf_status nf_cpu_distances(nf_device *device, const nf_distances_job *job) {
    int64_t mark = nf_mark(device), width = job->rows->rows.width;
    measuring m = {job, nf_cpu_isa(device)->dense, job->rows->rows.count * job->per_row,
                   4 * nf_rows_per_task(width)};
    nf_workers workers;
    NF_TRY(nf_make_workers(device, width * (int64_t)sizeof(double), &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(m.pairs, m.task_pairs), distances_task, &m));
    nf_release(device, mark);
    return NF_OK;
}
