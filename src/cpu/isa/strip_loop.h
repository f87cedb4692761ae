/* Passing a strip by its panels, with the includer's STRIP_ROWS, PANEL_COLUMNS and multiply_tile. */

NF_INLINE void leave_out_tile(const nf_strip *strip, int64_t column) {
    for (int r = 0; r < STRIP_ROWS; r++)
        for (int c = 0; c < PANEL_COLUMNS; c++)
            strip->products[r * strip->pitch + column + c] = -INFINITY;
}

static void multiply(const nf_strip *restrict strip) {
    int64_t padded = nf_round_up(strip->width, NF_RUN), fetched = 0;
    int64_t bytes = strip->next[0] ? (int64_t)sizeof(nf_coded) + 2 * padded : 0;
    int64_t share = bytes ? nf_div_up(bytes * PANEL_COLUMNS, strip->columns) : 0;
    for (int64_t column = 0, due = share; column < strip->columns; column += PANEL_COLUMNS, due += share) {
        for (; fetched < nf_min(due, bytes); fetched += NF_CACHE_LINE)
            for (int r = 0; r < STRIP_ROWS; r++)
                __builtin_prefetch((const char *)strip->next[r] + fetched, 0, 2);
        if (strip->mark && strip->mark & strip->marks[column / PANEL_COLUMNS])
            leave_out_tile(strip, column);
        else
            multiply_tile(strip, strip->panels + column * padded, column);
    }
}
