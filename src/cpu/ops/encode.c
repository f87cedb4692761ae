/* Turning rows into the codes that a beam search ranks by. */
#include "cpu/isa/isa.h"
#include "cpu/ops/packed.h"
#include "cpu/workers.h"

typedef struct encoding {
    const nf_encode_job *job;
    const nf_isa *isa;
    int64_t task_rows;
} encoding;

static void encode_task(void *argument, int64_t task, nf_scratch scratch) {
    const encoding *e = argument;
    const nf_encode_job *job = e->job;
    const nf_rows *rows = &job->rows;
    int64_t first = task * e->task_rows, end = nf_min(first + e->task_rows, rows->count);
    double *values = nf_carve(&scratch, job->book.dims * (int64_t)sizeof *values);
    float *room = nf_carve(&scratch, 0);
    for (int64_t i = first; i < end; i++) {
        const void *next = nf_row(rows, nf_min(i + 1, end - 1));
        double factor = 1;
        if (job->inverse_norms)
            factor = job->inverse_norms[i] = nf_inverse_norm(e->isa->dense, rows, i, values, next);
        e->isa->dense->widen(nf_row(rows, i), rows->type, rows->width, factor, values, next);
        e->isa->codes->encode(job, i, values, room);
    }
}

nf_status nf_cpu_encode(nf_device *device, const nf_encode_job *job) {
    int64_t mark = nf_mark(device), dims = job->book.dims;
    encoding e = {job, nf_cpu_isa(device), nf_rows_per_task(dims)};
    nf_workers workers;
    NF_TRY(nf_make_workers(device, dims * (int64_t)(sizeof(double) + 3 * sizeof(float)), &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(job->rows.count, e.task_rows), encode_task, &e));
    nf_release(device, mark);
    return NF_OK;
}
