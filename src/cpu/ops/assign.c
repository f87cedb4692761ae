/* FlashAssign. Each row keeps one leading centre. A rival replaces it outright when the bound rules the
 * leader out; only when both stay in the running are their direct distances computed.
 *
 * Without Elkan's bounds, a task's rows all pass by each block of centres. With them, each group of centres
 * is passed only by the rows that have it within reach. */
#include "cpu/heuristics.h"
#include "cpu/ops/distances.h"
#include "cpu/ops/elkan.h"

/* Interleaving a block costs about as much as multiplying it by eight rows. */
enum { MIN_TASK_ROWS = 96, MAX_TASK_ROWS = 960 };

/* A task's coarse rows stay in the second-level cache while the groups pass. */
enum { TASK_BYTES = 384 << 10 };

/* Codes are requested this many rows before they are multiplied. */
enum { LOOKAHEAD = 4 };

typedef struct assignment {
    const nf_assign_job *job;
    const nf_dense_kernels *kernels;
    nf_call *call;
    nf_bound bound;
    nf_elkan_bounds bounds;
    int64_t capacity, task_rows;
    bool coarse;
} assignment;

typedef struct leader {
    int32_t id;
    float score;                  /* of `id` */
    float best;                   /* that some centre is known to reach */
    float limit;                  /* the least score that the nearest centre can have */
    double distance;              /* negative until it is needed */
    float square, norm, residual; /* of the row */
} leader;

typedef struct workspace {
    nf_panels panels;
    nf_distance_computer computer;
    leader *leaders;            /* [task_rows] */
    float *reaches;             /* [task_rows] the rounded distances that the limits stand for */
    int32_t *wanted;            /* [task_rows] rows, by their number in the job */
    float *clearance;           /* [task_rows] the least of each row's lower bounds */
    char *coarse;               /* [task_rows] nf_coarse_row */
    int64_t estimated, refined; /* pairs */

    int64_t problem;
    nf_span rows, centres;
    const nf_elkan_group *groups; /* NULL if the problem goes without bounds */
} workspace;

static workspace make_workspace(const assignment *a, nf_scratch *scratch) {
    int64_t width = a->job->rows->rows.width;
    workspace w = {.panels = nf_make_panels(a->kernels, width, a->capacity, scratch)};
    if (a->coarse) nf_make_coarse(&w.panels, scratch);
    w.computer = nf_make_distance_computer(a->kernels, a->job->rows, a->job->centres, scratch);
    NF_CARVE(scratch, w.leaders, a->task_rows);
    NF_CARVE(scratch, w.reaches, a->task_rows);
    if (!a->bounds.columns) return w;
    NF_CARVE(scratch, w.wanted, a->task_rows);
    NF_CARVE(scratch, w.clearance, a->task_rows);
    if (a->bounds.panels.coarse) NF_CARVE(scratch, w.coarse, a->task_rows * nf_coarse_row_bytes(width));
    return w;
}

/* ---- Leaders ---- */

static leader *leader_of(const workspace *w, int64_t row) {
    return &w->leaders[row - w->rows.first];
}

static leader *open_leader(const assignment *a, const workspace *w, int64_t row) {
    const nf_coded *coded = nf_coded_row(a->job->rows, row);
    leader *lead = leader_of(w, row);
    *lead = (leader){
        -1, -INFINITY, -INFINITY, -INFINITY, -1, coded->square, sqrtf(coded->square), coded->residual};
    w->reaches[row - w->rows.first] = INFINITY;
    return lead;
}

NF_INLINE void raise_limit(const assignment *a, const workspace *w, leader *lead, float score) {
    if (score <= lead->best) return;
    float reach = nf_elkan_reach(&a->bound, lead->norm, lead->residual, nf_elkan_upper(lead->square, score));
    w->reaches[lead - w->leaders] = reach;
    lead->best = score;
    lead->limit = (lead->square - reach * reach) / 2 - nf_score_error(&a->bound, lead->norm, reach);
}

/* Notes that a centre of the group, other than the row's leader, may have this score. */
NF_INLINE void lower_bound(const assignment *a, const workspace *w, int64_t group, int64_t row, float score) {
    float *lower = &a->bounds.lowers[group * a->bounds.pitch + row];
    *lower = nf_smaller(*lower, nf_elkan_lower(leader_of(w, row)->square, score) + w->groups[group].drift);
}

/* Returns whether the rival takes the lead. The lower id wins a tie. */
static bool challenge(const assignment *a, workspace *w, int64_t row, int32_t rival, float score) {
    leader *lead = leader_of(w, row);
    double distance = -1;
    if (lead->id >= 0 && lead->score >= lead->limit) {
        if (lead->distance < 0) lead->distance = nf_direct_distance(&w->computer, row, lead->id, rival);
        if (lead->distance == 0 && rival > lead->id) return false;
        distance = nf_direct_distance(&w->computer, row, rival, rival);
        if (distance > lead->distance || (distance == lead->distance && rival > lead->id)) return false;
    }
    if (w->groups && lead->id >= 0) lower_bound(a, w, a->bounds.centres[lead->id].group, row, lead->score);
    lead->id = rival;
    lead->score = score;
    lead->distance = distance;
    return true;
}

/* Tries the columns that reach the row's limit. Leaves their products refined, and any leader's at minus
 * infinity. */
static void try_columns(const assignment *a, workspace *w, const nf_panels *panels, int64_t row,
                        float *products) {
    leader *lead = leader_of(w, row);
    int64_t found = a->kernels->passing(products, panels->halves, lead->limit, panels->padded, panels->hits);
    for (int64_t i = 0; i < found; i++) {
        int32_t c = panels->hits[i], id = panels->ids[c];
        if (id != lead->id) {
            if (products[c] - panels->halves[c] < lead->limit) continue;
            products[c] = nf_refine(panels, nf_coded_row(a->job->rows, row), a->job->centres, c, products[c]);
            w->refined++;
            float score = products[c] - panels->halves[c];
            raise_limit(a, w, lead, score);
            if (score < lead->limit || !challenge(a, w, row, id, score)) continue;
        }
        products[c] = -INFINITY;
    }
}

/* Takes in the products of a strip of rows. The columns are of `group`, if there are groups. A limit is a
 * long chain of operations, so those of the whole strip are raised before any is used. */
static void scan_strip(const assignment *a, workspace *w, const nf_panels *panels, nf_span strip,
                       int64_t group) {
    float tops[NF_MAX_STRIP_ROWS];
    for (int64_t r = 0; r < strip.count; r++)
        tops[r] = a->kernels->best_score(panels->products + r * a->capacity, panels->halves, panels->padded);
    for (int64_t r = 0; r < strip.count; r++) {
        int64_t row = nf_span_id(strip, r);
        leader *lead = leader_of(w, row);
        if (tops[r] > lead->best)
            raise_limit(a, w, lead, tops[r] - nf_excess(panels, nf_coded_row(a->job->rows, row)));
    }
    for (int64_t r = 0; r < strip.count; r++) {
        int64_t row = nf_span_id(strip, r);
        if (tops[r] >= leader_of(w, row)->limit) {
            float *products = panels->products + r * a->capacity;
            try_columns(a, w, panels, row, products);
            if (w->groups) tops[r] = a->kernels->best_score(products, panels->halves, panels->padded);
        }
        if (w->groups) lower_bound(a, w, group, row, tops[r]);
    }
    w->estimated += strip.count * panels->count;
}

/* ---- Every centre ---- */

static void scan_block(const assignment *a, workspace *w, nf_span block) {
    int64_t length = a->kernels->strip_rows;
    nf_load_panels(&w->panels, a->job->centres, block);
    for (int64_t i = 0; i * length < w->rows.count; i++) {
        if (w->panels.coarse && !nf_estimates_pay(w->refined, w->estimated, block.count)) {
            w->panels.coarse = false;
            nf_fill_panels(&w->panels, a->job->centres);
        }
        nf_multiply_strip(&w->panels, a->job->rows, w->rows, i * length, (i + 1) * length, 0);
        scan_strip(a, w, &w->panels, nf_span_part(w->rows, i, length), 0);
    }
}

static void measure_block(const assignment *a, workspace *w, nf_span block) {
    for (int64_t i = 0; i < w->rows.count; i++)
        for (int64_t c = 0; c < block.count; c++)
            challenge(a, w, w->rows.first + i, nf_span_id(block, c), 0);
}

static void assign_without_bounds(const assignment *a, workspace *w) {
    for (int64_t i = 0; i < w->rows.count; i++)
        open_leader(a, w, w->rows.first + i);
    int64_t length = nf_block_length(a->kernels, a->capacity, w->centres.count);
    for (int64_t b = 0; b * length < w->centres.count; b++) {
        if (b > 0 && nf_poll(a->call) != NF_OK) return;
        (a->call->internal.direct ? measure_block : scan_block)(a, w, nf_span_part(w->centres, b, length));
    }
    for (int64_t i = 0; i < w->rows.count; i++)
        a->job->labels[w->rows.first + i] = w->leaders[i].id;
}

/* ---- The groups within reach ---- */

static nf_coarse_row *coarse_row(const workspace *w, int64_t row) {
    return (nf_coarse_row *)(w->coarse + (row - w->rows.first) * nf_coarse_row_bytes(w->panels.width));
}

static void find_clearances(const assignment *a, const workspace *w, int64_t groups) {
    float *restrict clearance = w->clearance;
    for (int64_t i = 0; i < w->rows.count; i++)
        clearance[i] = INFINITY;
    for (int64_t g = 0; g < groups; g++) {
        const float *lowers = a->bounds.lowers + g * a->bounds.pitch + w->rows.first;
        float aging = nf_elkan_aging(w->groups[g].drift);
        for (int64_t i = 0; i < w->rows.count; i++)
            clearance[i] = nf_smaller(clearance[i], lowers[i] - aging);
    }
}

/* Lists the rows whose last label may have a rival, by the bounds alone. The others reach nothing. */
static int64_t list_doubtful_rows(const assignment *a, const workspace *w) {
    int64_t count = 0;
    for (int64_t i = 0; i < w->rows.count; i++) {
        nf_elkan_row state = a->bounds.rows[w->rows.first + i];
        float upper =
            state.leader ? state.upper + nf_elkan_aging(a->bounds.centres[state.leader - 1].drift) : INFINITY;
        w->leaders[i].id = -1;
        w->reaches[i] = -INFINITY;
        w->wanted[count] = (int32_t)(w->rows.first + i);
        count += nf_elkan_reach(&a->bound, state.norm, state.residual, upper) >= w->clearance[i];
    }
    return count;
}

/* Starts each of those rows from its last label's score. Returns whether any still has a group in reach. */
static bool open_doubtful_rows(const assignment *a, const workspace *w, int64_t count) {
    const nf_assign_job *job = a->job;
    bool contested = false;
    for (int64_t n = 0; n < count; n++) {
        nf_prefetch_coded(job->rows, w->wanted[nf_min(n + LOOKAHEAD, count - 1)]);
        int64_t row = w->wanted[n], i = row - w->rows.first;
        const nf_coded *coded = nf_coded_row(job->rows, row);
        leader *lead = open_leader(a, w, row);
        lead->id = a->bounds.rows[row].leader - 1;
        if (lead->id >= 0) {
            const nf_coded *centre = nf_coded_row(job->centres, lead->id);
            lead->score = nf_coded_product(a->kernels, coded, centre, w->panels.width) - centre->half;
            raise_limit(a, w, lead, lead->score);
        }
        if (w->reaches[i] < w->clearance[i]) continue;
        contested = true;
        if (w->coarse) a->kernels->coarse->coarsen(coded, w->panels.width, coarse_row(w, row));
    }
    return contested;
}

/* Lists the rows that have the group within reach, and clears their bounds on it. */
static nf_span list_rows_in_reach(const assignment *a, const workspace *w, int64_t group) {
    float *lowers = a->bounds.lowers + group * a->bounds.pitch + w->rows.first;
    float aging = nf_elkan_aging(w->groups[group].drift);
    int64_t whole = w->rows.count / NF_RUN * NF_RUN;
    int64_t count = a->kernels->passing(w->reaches, lowers, -aging, whole, w->wanted);
    for (int64_t i = whole; i < w->rows.count; i++)
        if (w->reaches[i] >= lowers[i] - aging) w->wanted[count++] = (int32_t)i;
    for (int64_t n = 0; n < count; n++) {
        lowers[w->wanted[n]] = INFINITY;
        w->wanted[n] += (int32_t)w->rows.first;
    }
    return (nf_span){w->wanted, 0, count, NULL};
}

static void scan_group(const assignment *a, workspace *w, int64_t group) {
    nf_span rows = list_rows_in_reach(a, w, group);
    nf_span columns = nf_span_part((nf_span){NULL, 0, w->centres.count, NULL}, group, a->bounds.group_size);
    int64_t length = a->kernels->strip_rows;
    for (int64_t b = 0; rows.count && b * a->capacity < columns.count; b++) {
        nf_span block = nf_span_part(columns, b, a->capacity);
        nf_panels panels = nf_elkan_panels(&a->bounds, &w->panels, w->problem, block.first, block.count);
        for (int64_t i = 0; i * length < rows.count; i++) {
            nf_span strip = nf_span_part(rows, i, length);
            if (panels.coarse) {
                const nf_coarse_row *coarse[NF_MAX_STRIP_ROWS];
                for (int64_t r = 0; r < NF_MAX_STRIP_ROWS; r++)
                    coarse[r] = coarse_row(w, nf_span_id(strip, nf_min(r, strip.count - 1)));
                nf_estimate_strip(&panels, coarse);
            } else {
                nf_multiply_strip(&panels, a->job->rows, rows, i * length, (i + 1) * length, 0);
            }
            scan_strip(a, w, &panels, strip, group);
        }
    }
}

static void assign_with_bounds(const assignment *a, workspace *w) {
    const nf_elkan_bounds *bounds = &a->bounds;
    int64_t groups = nf_div_up(w->centres.count, bounds->group_size);
    find_clearances(a, w, groups);
    bool contested = open_doubtful_rows(a, w, list_doubtful_rows(a, w));
    for (int64_t g = 0; contested && g < groups; g++) {
        if (g > 0 && nf_poll(a->call) != NF_OK) return;
        scan_group(a, w, g);
    }
    for (int64_t row = w->rows.first; row < w->rows.first + w->rows.count; row++) {
        const leader *lead = leader_of(w, row);
        if (lead->id >= 0) {
            float upper = nf_elkan_upper(lead->square, lead->score) - bounds->centres[lead->id].drift;
            bounds->rows[row] = (nf_elkan_row){lead->id + 1, upper, lead->norm, lead->residual};
        }
        a->job->labels[row] = bounds->rows[row].leader - 1;
    }
}

/* ---- Tasks ---- */

/* A task is a run of rows, which may cross from one problem into the next. */
static void assign_task(void *argument, int64_t task, nf_scratch scratch) {
    const assignment *a = argument;
    const nf_assign_job *job = a->job;
    const nf_elkan_bounds *bounds = &a->bounds;
    workspace w = make_workspace(a, &scratch);
    int64_t row = job->row_starts[0] + task * a->task_rows;
    int64_t end = nf_min(row + a->task_rows, job->row_starts[job->problems]);
    for (int64_t p = nf_segment_of(job->row_starts, job->problems, row); row < end; p++) {
        w.rows = (nf_span){NULL, row, nf_min(job->row_starts[p + 1], end) - row, NULL};
        row += w.rows.count;
        if (w.rows.count == 0 || (job->halted && job->halted[p])) continue;
        w.problem = p;
        w.centres =
            (nf_span){NULL, job->centre_starts[p], job->centre_starts[p + 1] - job->centre_starts[p], NULL};
        w.groups = w.centres.count <= bounds->columns ? bounds->groups + p * bounds->group_count : NULL;
        (w.groups ? assign_with_bounds : assign_without_bounds)(a, &w);
    }
    if (!bounds->panels.coarse) return;
    nf_atomic_add(&bounds->header->estimated, w.estimated);
    nf_atomic_add(&bounds->header->refined, w.refined);
}

static int64_t rows_per_task(const nf_device *device, const assignment *a, int64_t rows) {
    int64_t codes = a->bounds.columns ? nf_coarse_row_bytes(a->job->rows->rows.width) : 1;
    int64_t fitting = nf_spare(device) / 8 / ((int64_t)sizeof(leader) + 12 + codes);
    int64_t even = nf_round_up(nf_min(rows / 4, fitting) / device->threads, MIN_TASK_ROWS);
    return nf_clamp(nf_min(even, TASK_BYTES / codes / MIN_TASK_ROWS * MIN_TASK_ROWS), MIN_TASK_ROWS,
                    MAX_TASK_ROWS);
}

nf_status nf_cpu_assign(nf_device *device, const nf_assign_job *job) {
    int64_t mark = nf_mark(device), rows = job->row_starts[job->problems] - job->row_starts[0], most = 0;
    for (int64_t p = 0; p < job->problems; p++)
        most = nf_max(most, job->centre_starts[p + 1] - job->centre_starts[p]);
    assignment a = {.job = job,
                    .kernels = nf_cpu_isa(device)->dense,
                    .call = device->call,
                    .bound = nf_packed_bound(job->centres),
                    .capacity = nf_block_capacity(device, job->rows->rows.width, most)};
    a.coarse = nf_coarse_panels_pay(device, job->rows->rows.width, most);
    NF_TRY(nf_open_elkan_bounds(device, job, a.coarse, &a.bounds));
    a.task_rows = rows_per_task(device, &a, rows);
    nf_scratch size = {0};
    make_workspace(&a, &size);
    nf_workers workers;
    NF_TRY(nf_make_workers(device, size.used, &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(rows, a.task_rows), assign_task, &a));
    nf_release(device, mark);
    return NF_OK;
}
