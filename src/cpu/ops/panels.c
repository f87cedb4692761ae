/* Filling panels, and passing strips by them. */
#include "cpu/ops/panels.h"

int64_t nf_block_length(const nf_dense_kernels *kernels, int64_t capacity, int64_t candidates) {
    return nf_round_up(nf_div_up(candidates, nf_div_up(candidates, capacity)), kernels->panel_columns);
}

nf_panels nf_make_panels(const nf_dense_kernels *kernels, int64_t width, int64_t capacity,
                         nf_scratch *scratch) {
    nf_panels panels = {.kernels = kernels, .width = width, .capacity = capacity};
    NF_CARVE(scratch, panels.codes, capacity * nf_round_up(width, NF_RUN));
    NF_CARVE(scratch, panels.ids, capacity);
    NF_CARVE(scratch, panels.steps, capacity);
    NF_CARVE(scratch, panels.halves, capacity);
    NF_CARVE(scratch, panels.marks, nf_div_up(capacity, kernels->panel_columns));
    NF_CARVE(scratch, panels.products, kernels->strip_rows * capacity);
    NF_CARVE(scratch, panels.hits, capacity);
    return panels;
}

void nf_make_coarse(nf_panels *panels, nf_scratch *scratch) {
    panels->coarse = true;
    NF_CARVE(scratch, panels->errors, panels->capacity);
    NF_CARVE(scratch, panels->norms, panels->capacity);
    NF_CARVE(scratch, panels->strip, panels->kernels->strip_rows * nf_coarse_row_bytes(panels->width));
}

void nf_list_columns(nf_panels *panels, const nf_points *candidates, nf_span block) {
    int64_t panel_columns = panels->kernels->panel_columns;
    panels->count = block.count;
    panels->padded = nf_round_up(block.count, panel_columns);
    for (int64_t first = 0; first < block.count; first += panel_columns) {
        uint32_t mark = UINT32_MAX;
        for (int64_t c = first; c < first + panel_columns; c++) {
            panels->ids[c] = nf_span_id(block, nf_min(c, block.count - 1));
            mark &= nf_span_mark(block, nf_min(c, block.count - 1));
            panels->halves[c] = c < block.count ? nf_coded_row(candidates, panels->ids[c])->half : INFINITY;
        }
        panels->marks[first / panel_columns] = mark;
    }
}

static void note_column(nf_panels *panels, int64_t c, const nf_coded *row) {
    panels->steps[c] = panels->coarse ? row->coarsening.step : row->step;
    if (!panels->coarse) return;
    panels->errors[c] = row->coarsening.error;
    panels->norms[c] = row->coarsening.norm;
    panels->worst_error = nf_larger(panels->worst_error, panels->errors[c]);
    panels->worst_norm = nf_larger(panels->worst_norm, panels->norms[c]);
}

void nf_fill_panels(nf_panels *panels, const nf_points *candidates) {
    const nf_dense_kernels *kernels = panels->kernels;
    panels->worst_error = panels->worst_norm = 0;
    for (int64_t first = 0; first < panels->count; first += kernels->panel_columns) {
        const nf_coded *rows[NF_MAX_PANEL_COLUMNS];
        for (int64_t c = 0; c < kernels->panel_columns; c++) {
            rows[c] = nf_coded_row(candidates, panels->ids[first + c]);
            note_column(panels, first + c, rows[c]);
        }
        int16_t *panel = panels->codes + first * nf_round_up(panels->width, NF_RUN);
        if (panels->coarse)
            kernels->coarse->interleave(rows, panels->width, panel);
        else
            kernels->interleave(rows, panels->width, panel);
    }
}

void nf_load_panels(nf_panels *panels, const nf_points *candidates, nf_span block) {
    nf_list_columns(panels, candidates, block);
    nf_fill_panels(panels, candidates);
}

/* `strip` has its rows and their mark. */
static void pass_strip(const nf_panels *panels, nf_strip *strip, int64_t column) {
    const nf_dense_kernels *kernels = panels->kernels;
    strip->panels = panels->codes + column * nf_round_up(panels->width, NF_RUN);
    strip->steps = panels->steps + column;
    strip->marks = strip->mark ? panels->marks + column / kernels->panel_columns : NULL;
    strip->columns = panels->padded - column;
    strip->width = panels->width;
    strip->products = panels->products + column;
    strip->pitch = panels->capacity;
    if (panels->coarse) {
        strip->errors = panels->errors + column;
        strip->norms = panels->norms + column;
    }
    (panels->coarse ? kernels->coarse->estimate : kernels->multiply)(strip);
}

void nf_multiply_strip(const nf_panels *panels, const nf_points *queries, nf_span rows, int64_t first,
                       int64_t next, int64_t column) {
    int64_t strip_rows = panels->kernels->strip_rows, last = rows.count - 1;
    nf_strip strip;
    strip.mark = UINT32_MAX;
    for (int64_t r = 0; r < strip_rows; r++) {
        strip.mark &= nf_span_mark(rows, nf_min(first + r, last));
        strip.rows[r] = nf_coded_row(queries, nf_span_id(rows, nf_min(first + r, last)));
        strip.next[r] = nf_coded_row(queries, nf_span_id(rows, nf_clamp(next + r, 0, last)));
    }
    for (int64_t r = 0; panels->coarse && r < strip_rows; r++) {
        nf_coarse_row *coarse = (nf_coarse_row *)(panels->strip + r * nf_coarse_row_bytes(panels->width));
        panels->kernels->coarse->coarsen(strip.rows[r], panels->width, coarse);
        strip.coarse_rows[r] = coarse;
    }
    pass_strip(panels, &strip, column);
}

void nf_estimate_strip(const nf_panels *panels, const nf_coarse_row *const *rows) {
    nf_strip strip;
    memcpy(strip.coarse_rows, rows, sizeof strip.coarse_rows);
    strip.next[0] = NULL;
    strip.mark = 0;
    pass_strip(panels, &strip, 0);
}
