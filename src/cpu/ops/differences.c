/* Manhattan, Hamming and Jaccard distances. Rows are widened to float64 first, and where all meet the same
 * others, a tile of rows shares each of those. */
#include "ops/differences.h"
#include "cpu/isa/isa.h"
#include "cpu/workers.h"

/* A tile stays in L2, and a task takes well under a millisecond. */
enum { TILE_BYTES = 1 << 17, MOST_TILE_ROWS = 16, TASK_VALUES = 1 << 20 };

typedef struct measuring {
    const nf_differences_job *job;
    const nf_isa *isa;
    int64_t pitch, tile_rows;
    int64_t span, spans; /* a task takes one span of its rows' pairs */
} measuring;

static void widen(const measuring *m, const nf_rows *rows, int64_t i, int64_t next, double *values) {
    m->isa->dense->widen(nf_row(rows, i), rows->type, rows->width, 1, values, nf_row(rows, next));
}

static void differences_task(void *argument, int64_t task, nf_scratch scratch) {
    const measuring *m = argument;
    const nf_differences_job *job = m->job;
    int64_t first = task / m->spans * m->tile_rows, count = nf_min(m->tile_rows, job->rows.count - first);
    int64_t begin = task % m->spans * m->span, end = nf_min(begin + m->span, job->per_row);
    int64_t width = job->rows.width;
    double *tile = (double *)scratch.base, *other = tile + count * m->pitch;
    for (int64_t r = 0; r <= count; r++)
        memset(tile + r * m->pitch + width, 0, (size_t)(m->pitch - width) * sizeof *tile);
    for (int64_t r = 0; r < count; r++)
        widen(m, &job->rows, first + r, first + r, tile + r * m->pitch);

    const int32_t *ids = job->ids ? job->ids + first * job->per_row : NULL;
    for (int64_t j = begin; j < end; j++) {
        int64_t id = ids ? ids[j] : j, after = nf_min(j + 1, end - 1), next = ids ? ids[after] : after;
        if (id >= 0) widen(m, &job->others, id, next < 0 ? id : next, other);
        for (int64_t r = 0; r < count; r++)
            job->distances[(first + r) * job->per_row + j] =
                id < 0 ? INFINITY : (float)m->isa->differ(job->metric, tile + r * m->pitch, other, width);
    }
}

nf_status nf_cpu_differences(nf_device *device, const nf_differences_job *job) {
    int64_t mark = nf_mark(device), pitch = nf_round_up(job->rows.width, NF_PARTIAL_SUMS);
    int64_t row_bytes = pitch * (int64_t)sizeof(double), room = nf_min(TILE_BYTES, nf_spare(device) / 4);
    measuring m = {job, nf_cpu_isa(device), pitch,
                   .tile_rows = job->ids ? 1 : nf_clamp(room / row_bytes, 1, MOST_TILE_ROWS)};
    m.span = nf_max(TASK_VALUES / (m.tile_rows * pitch), MOST_TILE_ROWS);
    m.spans = nf_div_up(job->per_row, m.span);
    nf_workers workers;
    NF_TRY(nf_make_workers(device, (m.tile_rows + 1) * row_bytes, &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(job->rows.count, m.tile_rows) * m.spans, differences_task, &m));
    nf_release(device, mark);
    return NF_OK;
}
