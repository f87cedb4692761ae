/* assign: every label is the nearest centre of the row's own problem, and the lowest of any that tie. */
#include "ops/samples.h"

typedef struct labelling {
    samples data;
    int64_t problems, *row_starts, *centre_starts, *halted;
    int32_t *before, *labels;
} labelling;

/* Problems of unequal size. Every fifth has no rows, and every other one of those no centres either. */
static nf_status cut_problems(trial *t, labelling *l) {
    const spec *s = &l->data.spec;
    int64_t problems = l->problems = nf_max(s->problems, 1);
    ON_HOST(t, l->row_starts, problems + 1);
    ON_HOST(t, l->centre_starts, problems + 1);
    ON_HOST(t, l->halted, problems);
    for (int64_t p = 0; p < problems; p++) {
        l->row_starts[p + 1] = l->row_starts[p] + (p % 5 == 2 ? 0 : 1 + draw_below(t, p % 4 ? 100 : 1000));
        l->centre_starts[p + 1] = l->centre_starts[p] + (p % 10 == 2 ? 0 : 1 + draw_below(t, 100));
        l->halted[p] = s->halted && p % 3 == 1 ? 1 + p : 0;
    }
    for (int64_t p = 1, filled = 0, previous = 0; p <= problems; p++) {
        filled += l->centre_starts[p] > previous;
        previous = l->centre_starts[p];
        l->row_starts[p] = l->row_starts[p] * s->rows / l->row_starts[problems];
        l->centre_starts[p] = filled + previous * (s->others - problems) / l->centre_starts[problems];
    }
    l->centre_starts[problems] = s->others;
    return NF_OK;
}

static void check_label(const void *argument, int64_t row) {
    const labelling *l = argument;
    int64_t p = nf_segment_of(l->row_starts, l->problems, row), width = l->data.spec.width;
    int64_t first = l->centre_starts[p], end = l->centre_starts[p + 1];
    int32_t label = l->labels[row];
    if (l->halted[p]) {
        EXPECT(label == l->before[row], "row %lld is halted, but got %d", (long long)row, label);
        return;
    }
    if (label < first || label >= end) {
        fail("row %lld got %d, but problem %lld has centres [%lld, %lld)", (long long)row, label,
             (long long)p, (long long)first, (long long)end);
        return;
    }
    if (!worth_brute_force(&l->data.spec, row, end - first)) return;
    interval got = true_distance(&l->data, row, label);
    const double *centres = l->data.others->values;
    for (int64_t c = first; c < end; c++) {
        interval rival = true_distance(&l->data, row, c);
        bool ties = c < label && (rival.high == got.low ||
                                  !memcmp(centres + c * width, centres + label * width, (size_t)width * 8));
        if (rival.high >= got.low && !ties) continue;
        fail("row %lld got %d at %.12g, but %lld is at %.12g", (long long)row, label, got.low, (long long)c,
             rival.low);
        return;
    }
}

static nf_status prepare(trial *t, const spec *s, labelling *l, nf_assign_job *job) {
    NF_TRY(make_samples(t, s, true, &l->data));
    NF_TRY(cut_problems(t, l));
    *job = (nf_assign_job){
        .rows = &l->data.rows->points, .centres = &l->data.others->points, .problems = l->problems};
    TO_DEVICE(t, job->row_starts, l->row_starts, l->problems + 1);
    TO_DEVICE(t, job->centre_starts, l->centre_starts, l->problems + 1);
    POISONED(t, job->labels, s->rows);
    return NF_OK;
}

static nf_status assign_and_check(trial *t, labelling *l, nf_assign_job *job) {
    const spec *s = &l->data.spec;
    if (s->halted) TO_DEVICE(t, job->halted, l->halted, l->problems);
    if (!job->elkan_bounds) NF_DO(t->device, fill, job->labels, POISON, s->rows * (int64_t)sizeof(int32_t));
    TO_HOST(t, l->before, job->labels, s->rows);
    OPERATE(t, s->spare, assign, job);
    TO_HOST(t, l->labels, job->labels, s->rows);
    return for_rows(t, s->rows, check_label, l);
}

static nf_status check_assign(trial *t, const void *argument) {
    labelling l;
    nf_assign_job job;
    NF_TRY(prepare(t, argument, &l, &job));
    return assign_and_check(t, &l, &job);
}

/* Most centres go part of the way to a row, some straight at it; the rest stay or, in long strides, jump. */
static void move_centres(trial *t, const samples *data, double stride) {
    const spec *s = &data->spec;
    for (int64_t c = 0; c < s->others; c++) {
        double *centre = data->others->values + c * s->width;
        const double *target = data->rows->values + (c % 2 ? c % s->rows : draw_below(t, s->rows)) * s->width;
        int64_t fate = draw_below(t, 30) + (stride < 0.01 ? 2 : 0);
        if (fate == 0) target = data->others->values + draw_below(t, s->others) * s->width;
        double part = fate < 2 ? 1 : fate < 10 ? 0 : stride * draw_uniform(t);
        for (int64_t j = 0; j < s->width; j++)
            centre[j] = (1 - part) * centre[j] + part * target[j];
    }
}

/* The centres move between calls, which share Elkan's bounds where the back end keeps them. */
static nf_status check_moving(trial *t, const void *argument) {
    const spec *s = argument;
    labelling l;
    nf_assign_job job;
    NF_TRY(prepare(t, s, &l, &job));
    t->call.internal.coarse = s->coarse;
    const nf_device_table *table = t->device->table;
    int64_t bytes =
        table->elkan_bytes ? table->elkan_bytes(t->device, s->rows, s->others, l.problems, s->width) : 0;
    if (bytes) {
        NF_TRY(guarded(t, NULL, bytes, &job.elkan_bounds));
        NF_DO(t->device, fill, job.elkan_bounds, 0, bytes);
    }
    /* In two more rounds a GPU gives up int8, whose codes have replaced its others, and takes it up again. */
    static const double strides[] = {0, 1e-4, 1e-4, 0.5, 0.1, 0.02, 1e-6, 0, 0.1, 0.1};
    for (int64_t round = 0, usual = COUNT(strides) - 2; round < usual + 2 * s->coarse; round++) {
        if (round >= usual) t->call.internal.coarse = round == usual ? -1 : 1;
        for (int64_t p = 0; p < l.problems; p++)
            l.halted[p] = s->halted && (p + round) % 3 == 1;
        move_centres(t, &l.data, strides[round]);
        NF_TRY(update_others(t, &l.data));
        NF_TRY(assign_and_check(t, &l, &job));
    }
    return NF_OK;
}

void conform_assign(void) {
    sweep_data("assign", check_assign, (spec){.rows = 300, .others = 150, .width = 40}, 2);
    static const int64_t edges[] = {1, 2, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513};
    for (int64_t i = 0; i < COUNT(edges); i++) {
        run_spec("assign", check_assign, (spec){.rows = edges[i], .others = edges[i], .width = 24});
        run_spec("assign", check_assign,
                 (spec){.rows = edges[i], .others = edges[COUNT(edges) - 1 - i], .width = 128});
    }
    static const spec cases[] = {
        {.rows = 40003, .others = 300, .width = 32, .kind = BLOBS},
        {.rows = 3001, .others = 1025, .width = 128, .type = NF_FLOAT16, .mixed = true},
        {.rows = 1000, .others = 600, .width = 768, .kind = BLOBS, .metric = NF_COSINE},
        {.rows = 130, .others = 300, .width = 320},
        {.rows = 20000, .others = 300, .width = 384, .kind = BLOBS},
        {.rows = 5, .others = 20001, .width = 16},
        {.rows = 600, .others = 1500, .width = 128, .kind = SHELLS},
        {.rows = 300, .others = 700, .width = 784, .kind = SHELLS},
        {.rows = 300, .others = 700, .width = 784, .kind = ALIGNED},
        {.rows = 700, .others = 1300, .width = 8, .kind = LATTICE},
        {.rows = 3000, .others = 1100, .width = 20, .kind = FAR_BLOBS},
        {.rows = 900, .others = 200, .width = 17, .problems = 7},
        {.rows = 900, .others = 200, .width = 65, .problems = 7, .halted = true, .metric = NF_COSINE},
        {.rows = 2000, .others = 1900, .width = 128, .problems = 4, .halted = true, .layout = PICKED},
        {.rows = 5000, .others = 900, .width = 200, .problems = 61, .kind = DUPLICATES},
        {.rows = 3000, .others = 1500, .width = 3, .problems = 700, .kind = LATTICE, .halted = true},
        {.rows = 30000, .others = 200, .width = 20, .kind = FAR_BLOBS, .spare = ENOUGH_SPARE},
        {.rows = 500, .others = 300, .width = 64, .spare = 20000},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        run_spec("assign", check_assign, cases[i]);
    for (int i = 0; i < 2 * DATA_KINDS; i++)
        run_spec("assign-moving", check_moving,
                 (spec){.kind = (data_kind)(i / 2),
                        .metric = (nf_metric)(i % 2),
                        .rows = 200,
                        .others = 50,
                        .width = 70});
    /* Wide enough, and with enough centres, for the CPU's coarse panels. */
    for (int i = 0; i < 2 * DATA_KINDS; i++) {
        spec wide = {.kind = (data_kind)(i / 2),
                     .metric = (nf_metric)(i % 2),
                     .rows = 100,
                     .others = 130,
                     .width = 99};
        run_spec("assign", check_assign, wide);
        run_spec("assign-moving", check_moving, wide);
    }
    run_spec("assign-moving", check_moving, (spec){.kind = BLOBS, .rows = 500, .others = 400, .width = 3});
    run_spec("assign-moving", check_moving,
             (spec){.kind = BLOBS, .rows = 500, .others = 400, .width = 100, .problems = 4});
    for (int i = 0; i < 2 * DATA_KINDS; i++)
        run_spec("assign-moving", check_moving,
                 (spec){.kind = (data_kind)(i / 2),
                        .metric = (nf_metric)(i % 2),
                        .rows = 140,
                        .others = 300,
                        .width = 20,
                        .coarse = true});
    static const spec coarse[] = {
        {.rows = 1, .others = 1, .width = 1},
        {.rows = 400, .others = 1100, .width = 129, .kind = BLOBS, .halted = true},
        {.rows = 130, .others = 700, .width = 784, .type = NF_FLOAT16, .mixed = true},
        {.rows = 3000, .others = 600, .width = 12, .spare = 100000},
        {.rows = 3000, .others = 600, .width = 12, .spare = 170000},
        {.rows = 20000, .others = 300, .width = 200, .kind = BLOBS, .metric = NF_COSINE, .layout = PICKED},
        {.rows = 3000, .others = 400, .width = 257, .kind = FAR_BLOBS, .layout = PICKED},
    };
    for (int64_t i = 0; i < COUNT(coarse); i++) {
        spec s = coarse[i];
        s.coarse = true;
        run_spec("assign-moving", check_moving, s);
    }
    run_spec("assign-moving", check_moving, (spec){.kind = BLOBS, .rows = 120, .others = 600, .width = 64});
    run_spec("assign-moving", check_moving,
             (spec){.kind = BLOBS, .rows = 700, .others = 300, .width = 64, .problems = 7, .halted = true});
}
