/* Turning rows into the codes that a beam search ranks by. */
#include "cpu/isa/isa.h"
#include "cpu/ops/packed.h"
#include "cpu/workers.h"

/* The rows that are encoded together have at most this many values, or are one. */
enum { TOGETHER_VALUES = 8192 };

typedef struct encoding {
    const nf_encode_job *job;
    const nf_isa *isa;
    int64_t task_rows, together;
} encoding;

static void encode_task(void *argument, int64_t task, nf_scratch scratch) {
    const encoding *e = argument;
    const nf_encode_job *job = e->job;
    const nf_rows *rows = &job->rows;
    int64_t first = task * e->task_rows, end = nf_min(first + e->task_rows, rows->count);
    double *values = nf_carve(&scratch, job->book.dims * (int64_t)sizeof *values);
    float *rotated = nf_carve(&scratch, 0);
    for (int64_t i = first; i < end; i++) {
        const void *next = nf_row(rows, nf_min(i + 1, end - 1));
        double factor = 1;
        if (job->inverse_norms)
            factor = job->inverse_norms[i] = nf_inverse_norm(e->isa->dense, rows, i, values, next);
        e->isa->dense->widen(nf_row(rows, i), rows->type, rows->width, factor, values, next);
        int64_t place = (i - first) % e->together;
        e->isa->codes->code_row(job, i, values, rotated + place * job->book.dims);
        if (place == e->together - 1 || i == end - 1)
            e->isa->codes->finish_rows(job, i - place, place + 1, rotated);
    }
}

nf_status nf_cpu_encode(nf_device *device, const nf_encode_job *job) {
    int64_t mark = nf_mark(device), dims = job->book.dims;
    encoding e = {job, nf_cpu_isa(device), nf_rows_per_task(dims),
                  nf_clamp(TOGETHER_VALUES / dims, 1, NF_ENCODED_TOGETHER)};
    nf_workers workers;
    NF_TRY(nf_make_workers(
        device, dims * ((int64_t)sizeof(double) + (e.together + 2) * (int64_t)sizeof(float)), &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(job->rows.count, e.task_rows), encode_task, &e));
    nf_release(device, mark);
    return NF_OK;
}
