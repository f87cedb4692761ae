/* The layout's loop over epochs. ops/layout.h describes one epoch. Each rank of a group moves the rows
 * whose edges it holds, and they exchange positions after every epoch. */
#include "ops/layout.h"

#include "umap/densmap.h"
#include "umap/steps/layout.h"
#include "umap/umap.h"

_Static_assert((int)NF_NODE_BLOCK % NF_LAYOUT_BLOCK == 0, "no cut of the graph splits a block of the layout");

/* The device is waited for after about this many edges times components, so that a call can be cancelled. */
static const int64_t WORK_BETWEEN_WAITS = INT64_C(1) << 33;

/* The share of the repulsion with which a ramp begins. On sentence embeddings, distances in the map have a
 * rank correlation of 0.28 with the true ones, against 0.27 from 0.05 and 0.26 without a ramp. */
static const double FIRST_REPULSION = 0.001;

/* As many draws as umap-learn makes for a typical row. Its own k edges weigh log2(k + 1) in all, and the
 * union brings that to about 1.6 times as much. */
static int draws_for(int64_t k, int64_t negative_sample_rate) {
    return (int)fmin(ceil(1.6 * log2((double)k + 1) * (double)negative_sample_rate), NF_LAYOUT_BLOCK);
}

static float adam_step_size(int64_t epoch, const nf_umap_options *options) {
    double rate = options->learning_rate * (1 - (double)(epoch - 1) / (double)options->n_epochs);
    return (float)(rate * sqrt(1 - pow(NF_ADAM_BETA2, (double)epoch)) /
                   (1 - pow(NF_ADAM_BETA1, (double)epoch)));
}

/* Rises geometrically over the ramp. As in t-SNE's early exaggeration, clusters gather and pass each other
 * before they take up room. */
static float repulsion_at(int64_t epoch, double ramp, const nf_umap_options *options) {
    double full = 2 * options->b * options->repulsion_strength, epochs = ramp * (double)options->n_epochs;
    return (float)((double)epoch < epochs ? full * pow(FIRST_REPULSION, 1 - (double)epoch / epochs) : full);
}

static nf_status prepare(nf_device *device, const nf_fuzzy_graph *fuzzy, const nf_umap_options *options,
                         int64_t components, nf_layout_job *job) {
    int64_t rows = fuzzy->matrix.rows;
    int draws = draws_for(fuzzy->k, options->negative_sample_rate);
    float *masses, *moments;
    NF_NEW(device, masses, rows);
    NF_NEW_FILLED(device, moments, 2 * nf_round_up(rows, NF_LAYOUT_BLOCK) * components, 0);
    NF_EACH(device, negative_sample_masses, rows, .masses = masses, .degrees = fuzzy->degrees + fuzzy->first,
            .heaviest = fuzzy->heaviest,
            .samples_per_draw = draws ? (float)options->negative_sample_rate / (float)draws : 0);
    *job = (nf_layout_job){.all_rows = fuzzy->nodes,
                           .components = components,
                           .masses = masses,
                           .moments = moments,
                           .forces = {.log2_a = (float)log2(options->a), .b = (float)options->b},
                           .draws = draws};
    return NF_OK;
}

static nf_status tag_piece(const nf_edges *edges, const nf_sparse *piece, int64_t first, void *tags) {
    (void)first;
    NF_EACH(edges->device, tag_edges, piece->rows, .tags = tags, .matrix = *piece,
            .heaviest = edges->fuzzy->heaviest);
    return NF_OK;
}

typedef struct pass {
    const nf_layout_job *whole;
    const nf_densmap *densmap; /* NULL in an epoch without its force */
} pass;

static nf_status move_piece(const nf_edges *edges, const nf_sparse *piece, int64_t first, void *argument) {
    const pass *p = argument;
    nf_layout_job job = *p->whole;
    job.first = first;
    job.rows = piece->rows;
    job.offsets = piece->offsets;
    job.columns = piece->columns;
    job.tags = (const uint32_t *)piece->values;
    job.masses += first - edges->fuzzy->first;
    job.moments += 2 * (first - edges->fuzzy->first) * job.components;
    if (p->densmap) NF_TRY(nf_add_density_forces(p->densmap, edges, piece, &job));
    return edges->device->table->layout_epoch(edges->device, &job);
}

static nf_status move_rows(const nf_edges *edges, const nf_densmap *densmap, const nf_umap_options *o,
                           const nf_layout_job *job) {
    bool dense =
        o->densmap && o->dens_lambda > 0 && (double)job->epoch / (double)o->n_epochs > 1 - o->dens_frac;
    if (dense) NF_TRY(nf_measure_densities(densmap, edges, job));
    return nf_visit_edges(edges, move_piece, &(pass){job, dense ? densmap : NULL});
}

nf_status nf_optimize_layout(nf_device *device, const nf_fuzzy_graph *fuzzy, const nf_umap_options *options,
                             double ramp, int64_t components, float **positions) {
    if (fuzzy->heaviest == 0) return NF_OK;
    nf_layout_job job;
    NF_TRY(prepare(device, fuzzy, options, components, &job));
    NF_NEW(device, job.to, job.all_rows * components);
    nf_densmap densmap = {0};
    if (options->densmap) NF_TRY(nf_open_densmap(device, fuzzy, options, components, &densmap));
    nf_edges edges;
    NF_TRY(nf_open_edges(device, fuzzy, tag_piece, densmap.scratch_bytes, &edges));
    uint64_t seed = nf_random(options->seed, NF_SEED_LAYOUT);
    int64_t between_waits = nf_max(WORK_BETWEEN_WAITS / nf_max(fuzzy->entries, 1) / components, 1);
    for (int64_t epoch = 1; epoch <= options->n_epochs; epoch++) {
        float *from = *positions;
        job.from = from;
        job.epoch = (uint32_t)epoch;
        job.seed = nf_random(seed, (uint64_t)epoch);
        job.forces.repulsion = repulsion_at(epoch, ramp, options);
        job.step = adam_step_size(epoch, options);
        NF_TRY(move_rows(&edges, &densmap, options, &job));
        NF_TRY(nf_all_gather(device->call, device, job.to, components * (int64_t)sizeof *job.to, job.all_rows,
                             NF_NODE_BLOCK));
        *positions = job.to;
        job.to = from;
        if (epoch % between_waits == 0) NF_TRY(device->table->wait(device));
        nf_advance(device->call, 1 / (double)options->n_epochs);
        NF_TRY(nf_poll(device->call));
    }
    nf_close_edges(&edges);
    return NF_OK;
}
