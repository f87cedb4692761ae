/* FlashAssign. Each row keeps one leading centre. A rival replaces it outright when the bound rules the
 * leader out; only when both stay in the running are their direct distances computed. */
#include "cpu/direct.h"
#include "cpu/panels.h"

/* Interleaving a block costs about as much as multiplying it by eight rows. */
enum { MIN_TASK_ROWS = 96, MAX_TASK_ROWS = 960 };

typedef struct assignment {
    const nf_assign_job *job;
    const nf_kernels *kernels;
    nf_call *call;
    nf_bound bound;
    int64_t capacity, task_rows;
} assignment;

typedef struct leader {
    int32_t id;
    float score;     /* of `id` */
    float best;      /* of any centre so far */
    float limit;     /* the least score that the nearest centre can have */
    double distance; /* negative until it is needed */
} leader;

typedef struct workspace {
    nf_panels panels;
    nf_ruler ruler;
    leader *leaders; /* [task_rows] */
} workspace;

static workspace make_workspace(const assignment *a, nf_scratch *scratch) {
    workspace w = {.panels = nf_make_panels(a->kernels, a->job->rows->rows.width, a->capacity, scratch)};
    w.ruler = nf_make_ruler(a->kernels, a->job->rows, a->job->centres, scratch);
    NF_CARVE(scratch, w.leaders, a->task_rows);
    return w;
}

/* Rivals come in ascending order, so the leader keeps a tie. */
static void challenge(nf_ruler *ruler, int64_t row, leader *lead, int32_t rival, float score) {
    double distance = -1;
    if (lead->id >= 0 && lead->score >= lead->limit) {
        if (lead->distance < 0) lead->distance = nf_direct_distance(ruler, row, lead->id, rival);
        if (lead->distance == 0) return;
        distance = nf_direct_distance(ruler, row, rival, rival);
        if (distance >= lead->distance) return;
    }
    lead->id = rival;
    lead->score = score;
    lead->distance = distance;
}

static void scan_products(const assignment *a, workspace *w, int64_t row, const float *products,
                          leader *lead) {
    const nf_panels *panels = &w->panels;
    float maxima[NF_RUN];
    a->kernels->maxima(products, panels->halves, panels->padded, NF_RUN, maxima);
    for (int half = NF_RUN / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            maxima[i] = nf_larger(maxima[i], maxima[i + half]);
    if (maxima[0] < lead->limit) return;
    if (maxima[0] > lead->best) {
        const nf_coded *coded = nf_coded_row(a->job->rows, row);
        lead->best = maxima[0];
        lead->limit = nf_score_limit(&a->bound, coded->square, coded->residual, lead->best);
    }
    int64_t found = a->kernels->passing(products, panels->halves, lead->limit, panels->padded, panels->hits);
    for (int64_t i = 0; i < found; i++) {
        int32_t c = panels->hits[i];
        challenge(&w->ruler, row, lead, panels->ids[c], products[c] - panels->halves[c]);
    }
}

static void scan_block(const assignment *a, workspace *w, nf_span rows, nf_span block) {
    nf_load_panels(&w->panels, a->job->centres, block);
    for (int64_t first = 0; first < rows.count; first += a->kernels->strip_rows) {
        nf_multiply_strip(&w->panels, a->job->rows, rows, first, 0);
        for (int64_t i = first; i < nf_min(first + a->kernels->strip_rows, rows.count); i++)
            scan_products(a, w, nf_span_id(rows, i), w->panels.products + (i - first) * a->capacity,
                          &w->leaders[i]);
    }
}

static void measure_block(workspace *w, nf_span rows, nf_span block) {
    for (int64_t i = 0; i < rows.count; i++)
        for (int64_t c = 0; c < block.count; c++)
            challenge(&w->ruler, nf_span_id(rows, i), &w->leaders[i], nf_span_id(block, c), 0);
}

static void assign_rows(const assignment *a, workspace *w, nf_span rows, nf_span centres) {
    for (int64_t i = 0; i < rows.count; i++)
        w->leaders[i] = (leader){.id = -1, .best = -INFINITY, .limit = -INFINITY};
    int64_t length = nf_block_length(a->kernels, a->capacity, centres.count);
    for (int64_t b = 0; b * length < centres.count; b++) {
        if (b > 0 && nf_poll(a->call) != NF_OK) return;
        if (a->call->internal.direct)
            measure_block(w, rows, nf_span_part(centres, b, length));
        else
            scan_block(a, w, rows, nf_span_part(centres, b, length));
    }
    for (int64_t i = 0; i < rows.count; i++)
        a->job->labels[nf_span_id(rows, i)] = w->leaders[i].id;
}

/* A task is a run of rows, which may cross from one problem into the next. */
static void assign_task(void *argument, int64_t task, nf_scratch scratch) {
    const assignment *a = argument;
    const nf_assign_job *job = a->job;
    workspace w = make_workspace(a, &scratch);
    int64_t row = job->row_starts[0] + task * a->task_rows;
    int64_t end = nf_min(row + a->task_rows, job->row_starts[job->problems]);
    for (int64_t p = nf_segment_of(job->row_starts, job->problems, row); row < end; p++) {
        nf_span rows = {NULL, row, nf_min(job->row_starts[p + 1], end) - row};
        nf_span centres = {NULL, job->centre_starts[p], job->centre_starts[p + 1] - job->centre_starts[p]};
        if (rows.count > 0 && !(job->halted && job->halted[p])) assign_rows(a, &w, rows, centres);
        row += rows.count;
    }
}

nf_status nf_cpu_assign(nf_device *device, const nf_assign_job *job) {
    int64_t mark = nf_mark(device), rows = job->row_starts[job->problems] - job->row_starts[0], most = 0;
    for (int64_t p = 0; p < job->problems; p++)
        most = nf_max(most, job->centre_starts[p + 1] - job->centre_starts[p]);
    int64_t task_rows = nf_min(rows / 4, nf_spare(device) / 8 / (int64_t)sizeof(leader)) / device->threads;
    assignment a = {.job = job,
                    .kernels = nf_cpu_kernels(device),
                    .call = device->call,
                    .bound = nf_packed_bound(job->centres),
                    .capacity = nf_block_capacity(device, job->rows->rows.width, most),
                    .task_rows =
                        nf_clamp(nf_round_up(task_rows, MIN_TASK_ROWS), MIN_TASK_ROWS, MAX_TASK_ROWS)};
    nf_scratch size = {0};
    make_workspace(&a, &size);
    nf_team team;
    NF_TRY(nf_form_team(device, size.used, &team));
    NF_TRY(nf_team_run(&team, nf_div_up(rows, a.task_rows), assign_task, &a));
    nf_release(device, mark);
    return NF_OK;
}
