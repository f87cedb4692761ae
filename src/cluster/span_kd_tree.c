/* The spanning tree of rows with few columns, by searches in a k-d tree. Where that does not fit the device,
 * the host runs the same steps, to the same bits. */
#include "cluster/spanning_tree.h"
#include "ops/steps/basic.h"

/* A leaf holds up to this many rows, and over half as many. */
enum { LEAF_ROWS = 24 };

/* A split sorts its rows by at most this many bits of their values. */
enum { VALUE_BITS = 11 };

/* Before the others, every so many rows search, and so give their components a bound. */
enum { PILOT_STRIDE = 64 };

/* A launch is for at most this many rows or heap entries, so that a GPU can be cancelled between. */
enum { LAUNCH_ROWS = 1 << 21, LAUNCH_ENTRIES = 1 << 25 };

/* Beside its values and its share of the boxes: its number, core, component, edge, and a round's arrays. */
enum { BYTES_PER_ROW = 96 };

/* Level by level, one sort splits every node at its median. */
static nf_status build_tree(nf_call *call, nf_device *home, nf_source source, nf_kd_tree *tree) {
    int64_t count = source.rows.count, width = source.rows.width;
    *tree = (nf_kd_tree){.count = count, (int)width, nf_bits_for(nf_div_up(count, LEAF_ROWS))};
    NF_NEW(home, tree->points, count * width);
    NF_NEW(home, tree->rows, count);
    NF_NEW(home, tree->boxes, (4 * width) << tree->depth);

    int64_t mark = nf_mark(home);
    NF_TRY(nf_fetch_to(call, home, &source));
    nf_level_args job = {.rows = source.rows};
    int64_t *numbers;
    NF_NEW(home, numbers, count);
    NF_NEW(home, job.splits, (int64_t)1 << tree->depth);
    NF_EACH(home, even_starts, count, .starts = numbers, .length = 1, .count = count);
    job.keys = (uint64_t *)numbers;
    for (; job.level < tree->depth; job.level++) {
        job.value_bits = (int)nf_min(VALUE_BITS, 64 - NF_KEY_ROW_BITS - job.level);
        NF_DO(home, each, nf_step_choose_splits, (int64_t)1 << job.level, &job);
        NF_DO(home, each, nf_step_split_keys, count, &job);
        NF_DO(home, sort, job.keys, count, NF_KEY_ROW_BITS, NF_KEY_ROW_BITS + job.value_bits + job.level);
    }
    for (int level = tree->depth; level >= 0; level--)
        NF_EACH(home, bound_nodes, (int64_t)1 << level, *tree, level, job.keys, source.rows);
    nf_release(home, mark);
    return NF_OK;
}

static nf_status pause_between(nf_device *home, bool more) {
    if (more) NF_TRY(home->table->wait(home));
    return nf_poll(home->call);
}

static nf_status find_cores(const nf_spanning_tree *self, nf_device *home, const nf_kd_tree *tree,
                            double *cores) {
    nf_call *call = self->call;
    nf_share own = nf_own_share(call, tree->count, 1);
    nf_find_cores_args job = {*tree, self->min_samples, .cores = cores};
    int64_t mark = nf_mark(home), step = LAUNCH_ROWS, end = own.first + own.count;
    if (job.k > NF_LOCAL_HEAP) {
        int64_t entries = nf_min(LAUNCH_ENTRIES, nf_spare(home) / 2 / (int64_t)sizeof *job.heaps);
        step = nf_max(nf_min(entries / job.k, own.count), 1);
        NF_NEW(home, job.heaps, step * job.k);
    }
    for (job.first = own.first; job.first < end; job.first += step) {
        int64_t count = nf_min(step, end - job.first);
        NF_DO(home, each, nf_step_find_cores, count, &job);
        nf_advance(call, 0.5 * (double)count / (double)own.count);
        NF_TRY(pause_between(home, job.first + step < end));
    }
    nf_release(home, mark);
    return nf_all_gather(call, home, cores, sizeof *cores, tree->count, 1);
}

/* Leaves each component's lightest edge in `job.edges`. Each rank searches from its share of the rows. */
static nf_status find_lightest(nf_call *call, nf_device *home, nf_round_args job, int64_t components) {
    nf_share own = nf_own_share(call, job.tree.count, 1);
    for (job.level = job.tree.depth; job.level >= 0; job.level--)
        NF_DO(home, each, nf_step_label_nodes, (int64_t)1 << job.level, &job);
    /* Bytes of 0x7f make a greater weight and a greater pair than any. */
    NF_DO(home, fill, job.bounds, 0x7f, components * (int64_t)sizeof *job.bounds);
    NF_DO(home, fill, job.choices, 0x7f, components * (int64_t)sizeof *job.choices);
    job.first = own.first;
    job.stride = PILOT_STRIDE;
    NF_DO(home, each, nf_step_reuse_edges, own.count, &job);
    if (components * PILOT_STRIDE < job.tree.count)
        NF_DO(home, each, nf_step_search_edges, nf_div_up(own.count, job.stride), &job);
    job.stride = 1;
    for (int64_t end = own.first + own.count; job.first < end; job.first += LAUNCH_ROWS) {
        NF_DO(home, each, nf_step_search_edges, nf_min(LAUNCH_ROWS, end - job.first), &job);
        NF_TRY(pause_between(home, job.first + LAUNCH_ROWS < end));
    }
    job.first = own.first;
    NF_TRY(nf_all_reduce(call, home, NF_MIN, job.bounds, components));
    NF_DO(home, each, nf_step_choose_edges, own.count, &job);
    NF_TRY(nf_all_reduce(call, home, NF_MIN, job.choices, components));
    return home->table->each(home, nf_step_export_edges, components, &job);
}

static nf_status run_rounds(nf_spanning_tree *self, nf_device *home, nf_round_args job) {
    nf_call *call = self->call;
    int64_t count = job.tree.count;
    int32_t *merged;
    NF_NEW(home, job.components, count);
    NF_NEW(home, job.nodes, (int64_t)2 << job.tree.depth);
    NF_NEW_FILLED(home, job.targets, count, 0xff);
    NF_NEW_FILLED(home, job.weights, count, 0);
    NF_NEW(home, job.bounds, count);
    NF_NEW(home, job.choices, count);
    NF_NEW(home, job.edges, count);
    NF_NEW(call->host, merged, count);
    NF_EACH(home, iota, count, .values = job.components);
    for (int64_t mark = nf_mark(home), host_mark = nf_mark(call->host); self->components > 1;) {
        int64_t components = self->components;
        const nf_edge *lightest;
        NF_TRY(find_lightest(call, home, job, components));
        NF_BRING(call, home, call->host, job.edges, components, &lightest);
        NF_TRY(nf_join_components(self, lightest, merged));
        nf_release(call->host, host_mark);
        nf_release(home, mark);
        NF_BRING(call, call->host, home, merged, components, &job.merged);
    }
    return NF_OK;
}

nf_status nf_span_by_kd_tree(nf_spanning_tree *self) {
    nf_call *call = self->call;
    int64_t count = self->source.rows.count, mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    int64_t bytes = 12 * self->source.rows.width + nf_fetched_bytes(call, &self->source) + BYTES_PER_ROW;
    nf_device *home = count * bytes <= nf_spare(call->device) / 4 * 3 ? call->device : call->host;
    nf_round_args job = {.scale = 1 / (self->alpha * self->alpha)};
    double *cores;
    NF_TRY(build_tree(call, home, self->source, &job.tree));
    NF_NEW(home, cores, count);
    NF_TRY(find_cores(self, home, &job.tree, cores));
    job.cores = cores;
    NF_TRY(run_rounds(self, home, job));

    NF_COPY(home, self->row_of, job.tree.rows, count);
    NF_BRING(call, home, call->host, cores, count, &cores);
    for (int64_t position = 0; position < count; position++)
        self->cores[self->row_of[position]] = sqrt(cores[position]);
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
