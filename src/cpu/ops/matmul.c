/* Dense products on the CPU. A task sums one block of the result over one span, from panels that it packs.
 * Vectors run along the left factor, which in a projection is the longer. */
#include "cpu/isa/isa.h"
#include "cpu/workers.h"

/* The most rows and columns in a block. Packing then takes about a tenth of the time. */
enum { BLOCK = 384, LEAST_BLOCK = 48 };

/* With fewer blocks than this for each thread, several spans are summed at once. */
enum { TASKS_PER_THREAD = 8 };

/* A row is fetched into the cache this many rows before it is packed. */
enum { ROWS_AHEAD = 8 };

typedef struct product {
    const nf_matmul_job *job;
    const nf_isa *isa;
    const nf_matmul_kernels *kernels;
    int64_t size;          /* of a packed value */
    int64_t height, width; /* of the result */
    int64_t block_height, block_width, blocks_across, blocks;
    int64_t first_span, spans; /* under way */
    double *partials;          /* [spans][height][width], or NULL for one span at a time */
} product;

/* Outer indices of one factor. */
typedef struct range {
    int64_t first, count;
} range;

typedef struct block_scratch {
    double *values; /* a row on its way into a panel */
    char *left, *right;
    char *sums; /* [left panels][block_width][panel] */
} block_scratch;

static block_scratch carve(const product *p, nf_scratch *scratch) {
    block_scratch s;
    int64_t depth = nf_min(nf_inner_size(p->job), NF_PANEL_DEPTH);
    NF_CARVE(scratch, s.values, BLOCK);
    NF_CARVE(scratch, s.left, p->block_height * depth * p->size);
    NF_CARVE(scratch, s.right, p->block_width * depth * p->size);
    NF_CARVE(scratch, s.sums, p->block_height * p->block_width * p->size);
    return s;
}

/* Returns the values where they lie, if they need no change, or else in `room`. */
static const double *read_row(const product *p, const nf_factor *factor, int64_t row, range columns,
                              double *room) {
    const nf_rows *rows = &factor->rows;
    int64_t size = nf_type_size(rows->type);
    const char *from = (const char *)rows->data + row * rows->pitch + columns.first * size;
    const char *later = from + nf_min(ROWS_AHEAD, rows->count - 1 - row) * rows->pitch;
    bool centred = factor->origin || factor->scales;
    if (rows->type == NF_FLOAT64 && !centred) {
        for (int64_t byte = 0; byte < columns.count * size; byte += NF_CACHE_LINE)
            __builtin_prefetch(later + byte);
        return (const double *)from;
    }
    p->isa->dense->widen(from, rows->type, columns.count, 1, room, later);
    if (centred)
        p->isa->linalg->centre(room, factor->origin ? factor->origin + columns.first : NULL,
                               factor->scales ? factor->scales + columns.first : NULL, columns.count);
    return room;
}

static void pack(const product *p, const nf_factor *factor, range outer, range inner, double *values,
                 char *panels) {
    int64_t panel = p->kernels->panel, pitch = inner.count * panel;
    if (p->job->inner == NF_OVER_ROWS) {
        for (int64_t k = 0; k < inner.count; k++)
            p->kernels->pack_across(read_row(p, factor, inner.first + k, outer, values), outer.count, pitch,
                                    panels + k * panel * p->size);
        return;
    }
    if (outer.count % panel)
        memset(panels + outer.count / panel * pitch * p->size, 0, (size_t)(pitch * p->size));
    for (int64_t first = 0; first < outer.count; first += panel, panels += pitch * p->size)
        for (int64_t i = 0; i < nf_min(panel, outer.count - first); i++)
            p->kernels->pack_down(read_row(p, factor, outer.first + first + i, inner, values), inner.count,
                                  panels + i * p->size);
}

static void multiply_panels(const product *p, range rows, range columns, int64_t depth, const char *right,
                            const block_scratch *s) {
    int64_t panel = p->kernels->panel;
    for (int64_t i = 0; i < rows.count; i += panel) {
        int64_t end =
            p->job->lower ? nf_min(columns.count, rows.first + i + panel - columns.first) : columns.count;
        for (int64_t first = 0; first < end; first += panel)
            for (int64_t j = 0; j < nf_min(panel, end - first); j += NF_TILE_HEIGHT)
                p->kernels->multiply(right + (first * depth + j) * p->size, s->left + i * depth * p->size,
                                     depth, s->sums + (i * p->block_width + (first + j) * panel) * p->size);
    }
}

static void store_block(const product *p, int64_t span, range rows, range columns, const char *sums) {
    const nf_matmul_job job = *p->job; /* a copy that no store can alias */
    int64_t panel = p->kernels->panel;
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t row = rows.first + i, at = (i - i % panel) * p->block_width + i % panel;
        int64_t end = nf_min(columns.first + columns.count, job.lower ? row + 1 : p->width);
        for (int64_t column = columns.first; column < end; column++, at += panel) {
            double sum = job.precise ? ((const double *)sums)[at] : ((const float *)sums)[at];
            if (p->partials)
                p->partials[(span * p->height + row) * p->width + column] = sum;
            else
                nf_matmul_store(&job, p->first_span, row, column, sum);
        }
    }
}

static bool same_factors(const nf_factor *a, const nf_factor *b) {
    return a->rows.data == b->rows.data && a->rows.type == b->rows.type && a->rows.pitch == b->rows.pitch &&
           a->origin == b->origin && a->scales == b->scales;
}

static void block_task(void *argument, int64_t task, nf_scratch scratch) {
    const product *p = argument;
    const nf_matmul_job *job = p->job;
    int64_t span = task / p->blocks, top = task % p->blocks / p->blocks_across * p->block_height,
            left = task % p->blocks_across * p->block_width;
    range rows = {top, nf_min(p->block_height, p->height - top)},
          columns = {left, nf_min(p->block_width, p->width - left)};
    if (job->lower && left >= top + rows.count) return;
    bool shared = same_factors(&job->left, &job->right) && top == left && rows.count == columns.count;
    block_scratch s = carve(p, &scratch);
    memset(s.sums, 0, (size_t)(p->block_height * p->block_width * p->size));
    int64_t first = (p->first_span + span) * NF_MATMUL_SPAN,
            end = nf_min(first + NF_MATMUL_SPAN, nf_inner_size(job));
    for (; first < end; first += NF_PANEL_DEPTH) {
        range inner = {first, nf_min(NF_PANEL_DEPTH, end - first)};
        pack(p, &job->left, rows, inner, s.values, s.left);
        if (!shared) pack(p, &job->right, columns, inner, s.values, s.right);
        multiply_panels(p, rows, columns, inner.count, shared ? s.left : s.right, &s);
    }
    store_block(p, span, rows, columns, s.sums);
}

static void add_partials_task(void *argument, int64_t row, int worker) {
    (void)worker;
    const product *p = argument;
    const nf_matmul_job job = *p->job;
    for (int64_t span = 0; span < p->spans; span++)
        for (int64_t column = 0; column < (job.lower ? nf_min(row + 1, p->width) : p->width); column++)
            nf_matmul_store(&job, p->first_span + span, row, column,
                            p->partials[(span * p->height + row) * p->width + column]);
}

/* Blocks of about equal size, in whole panels. Returns the scratch that a task needs. */
static int64_t cut_blocks(product *p, int64_t most) {
    p->block_height = nf_round_up(nf_div_up(p->height, nf_div_up(p->height, most)), p->kernels->panel);
    p->block_width = nf_round_up(nf_div_up(p->width, nf_div_up(p->width, most)), p->kernels->panel);
    p->blocks_across = nf_div_up(p->width, p->block_width);
    p->blocks = nf_div_up(p->height, p->block_height) * p->blocks_across;
    nf_scratch scratch = {0};
    carve(p, &scratch);
    return scratch.used;
}

nf_status nf_cpu_matmul(nf_device *device, const nf_matmul_job *job) {
    const nf_isa *isa = nf_cpu_isa(device);
    product p = {job,
                 isa,
                 &isa->linalg->matmul[job->precise],
                 job->precise ? 8 : 4,
                 .height = nf_outer_size(job, &job->left),
                 .width = nf_outer_size(job, &job->right)};
    int64_t mark = nf_mark(device), spans = nf_div_up(nf_inner_size(job), NF_MATMUL_SPAN), most = BLOCK,
            bytes;
    while ((bytes = cut_blocks(&p, most)) > nf_spare(device) / 2 && most > LEAST_BLOCK)
        most /= 2;
    nf_workers workers;
    NF_TRY(nf_make_workers(device, bytes, &workers));
    int64_t batch = nf_min(nf_min(spans, nf_div_up(TASKS_PER_THREAD * workers.size, p.blocks)),
                           nf_spare(device) / 2 / (p.height * p.width * (int64_t)sizeof(double)));
    if (workers.size == 1 || batch < 1) batch = 1;
    if (batch > 1) NF_NEW(device, p.partials, batch * p.height * p.width);
    for (; p.first_span < spans; p.first_span += batch) {
        p.spans = nf_min(batch, spans - p.first_span);
        NF_TRY(nf_run_workers(&workers, p.spans * p.blocks, block_task, &p));
        if (p.partials) NF_TRY(nf_parallel(device, p.height, add_partials_task, &p));
    }
    nf_release(device, mark);
    return NF_OK;
}
