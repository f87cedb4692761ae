/* densMAP's passes over the edges. Each rank measures the nodes whose edges it holds, and all sum the same
 * table. */
#include "umap/densmap.h"

enum { GRAM_VALUES = NF_DENSITY_COLUMNS * NF_DENSITY_COLUMNS };

nf_status nf_open_densmap(nf_device *device, const nf_fuzzy_graph *fuzzy, const nf_umap_options *options,
                          int64_t components, nf_densmap *densmap) {
    densmap->options = options;
    densmap->scratch_bytes =
        (nf_div_up(fuzzy->nodes, NF_GRAM_BLOCK) + 1) * GRAM_VALUES * (int64_t)sizeof(double);
    NF_NEW_FILLED(device, densmap->densities, fuzzy->nodes * NF_DENSITY_COLUMNS, 0);
    NF_NEW(device, densmap->gram, GRAM_VALUES);
    NF_NEW(device, densmap->terms, fuzzy->nodes);
    NF_NEW(device, densmap->forces, fuzzy->matrix.rows * components);
    return NF_OK;
}

static nf_map_state state_of(const nf_layout_job *job) {
    return (nf_map_state){job->from, job->components, job->forces};
}

static nf_status measure_piece(const nf_edges *edges, const nf_sparse *piece, int64_t first, void *whole) {
    const nf_measure_density_args *all = whole;
    NF_EACH(edges->device, measure_density, piece->rows, .densities = all->densities,
            .radii = edges->fuzzy->radii, .degrees = edges->fuzzy->degrees, .map = all->map, .matrix = *piece,
            .first = first);
    return NF_OK;
}

nf_status nf_measure_densities(const nf_densmap *densmap, const nf_edges *edges, const nf_layout_job *epoch) {
    nf_device *device = edges->device;
    int64_t nodes = edges->fuzzy->nodes;
    float *table = densmap->densities;
    NF_TRY(nf_visit_edges(edges, measure_piece,
                          &(nf_measure_density_args){.densities = table, .map = state_of(epoch)}));
    NF_TRY(
        nf_all_gather(device->call, device, table, NF_DENSITY_COLUMNS * sizeof *table, nodes, NF_NODE_BLOCK));
    NF_DO(device, gram,
          &(nf_gram_job){nodes, table, table, NF_DENSITY_COLUMNS, NF_DENSITY_COLUMNS, densmap->gram});
    NF_EACH(device, weigh_density, nodes, .terms = densmap->terms, .densities = table, .gram = densmap->gram,
            .lambda = densmap->options->dens_lambda, .variance_shift = densmap->options->dens_var_shift);
    return NF_OK;
}

nf_status nf_add_density_forces(const nf_densmap *densmap, const nf_edges *edges, const nf_sparse *piece,
                                nf_layout_job *job) {
    NF_EACH(edges->device, density_forces, piece->rows, .forces = densmap->forces, .terms = densmap->terms,
            .map = state_of(job), .matrix = *piece, .first = job->first, .epoch = job->epoch,
            .heaviest = edges->fuzzy->heaviest);
    job->further = densmap->forces;
    return NF_OK;
}
