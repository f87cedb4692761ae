/* The steps of densMAP's force, in the symbols of Narayan, Berger and Cho (2021). A node's radius is the
 * logarithm of its edges' mean squared length: in the data by their weights, and in the map by their
 * similarities phi. The force is the gradient of the correlation of the two radii. */
#ifndef NF_UMAP_STEPS_DENSMAP_H
#define NF_UMAP_STEPS_DENSMAP_H

#include "ops/bound.h"
#include "ops/layout.h"
#include "ops/sparse.h"
#include "ops/step.h"

#define NF_DENSMAP_STEPS(X) X(measure_density, 256) X(weigh_density, 8192) X(density_forces, 256)
NF_DENSMAP_STEPS(NF_DECLARE_STEP)

/* A node's row of the table of densities. It is all 0 for a node without a radius, so the table's Gram matrix
 * holds every sum that the correlation needs. */
enum { NF_COUNTED, NF_MAP_RADIUS, NF_DATA_RADIUS, NF_DEGREE, NF_PHI_SUM, NF_DENSITY_COLUMNS };

NF_SCALAR float nf_log_radius(double mean_square) {
    return (float)log(1e-8 + mean_square);
}

/* The positions, and the curve of similarity. */
typedef struct nf_map_state {
    const float *positions;
    int64_t components;
    nf_forces forces;
} nf_map_state;

/* Returns phi, and the squared distance in `*z`. */
NF_SCALAR float nf_similarity(const nf_map_state *map, int64_t node, int64_t other, float *z) {
    const float *x = map->positions + node * map->components, *y = map->positions + other * map->components;
    float sum = 1e-18f;
    for (int64_t c = 0; c < map->components; c++)
        sum += (x[c] - y[c]) * (x[c] - y[c]);
    *z = sum;
    return 1 / (1 + exp2f(nf_smaller(map->forces.b * log2f(sum) + map->forces.log2_a, 60)));
}

/* i counts the rows of `matrix`, which begins at node `first`. */
typedef struct nf_measure_density_args {
    float *densities;             /* [nodes][NF_DENSITY_COLUMNS] */
    const float *radii, *degrees; /* [nodes] the fuzzy graph's */
    nf_map_state map;
    nf_sparse matrix;
    int64_t first;
} nf_measure_density_args;

NF_SCALAR void nf_measure_density(const nf_measure_density_args *a, int64_t i) {
    int64_t node = a->first + i;
    float *row = a->densities + node * NF_DENSITY_COLUMNS, phis = 0, squares = 0, z;
    if (a->radii[node] < 0) return;
    for (int64_t e = a->matrix.offsets[i], end = a->matrix.offsets[i + 1]; e < end; e++) {
        float phi = nf_similarity(&a->map, node, a->matrix.columns[e], &z);
        phis += phi;
        squares += phi * z;
    }
    row[NF_COUNTED] = 1;
    row[NF_MAP_RADIUS] = nf_log_radius(squares / phis);
    row[NF_DATA_RADIUS] = nf_log_radius((double)a->radii[node] * a->radii[node]);
    row[NF_DEGREE] = a->degrees[node];
    row[NF_PHI_SUM] = 2 * phis; /* umap-learn counts an edge in each direction */
}

/* What a node adds to the force on each of its edges. */
typedef struct nf_density_term {
    float weight; /* the objective's derivative by the node's radius in the map */
    float inverse_phi_sum, inverse_square;
} nf_density_term;

typedef struct nf_weigh_density_args {
    nf_density_term *terms;
    const float *densities;
    const double *gram; /* of the densities */
    double lambda, variance_shift;
} nf_weigh_density_args;

NF_SCALAR double nf_mean_product(const double *gram, int64_t first, int64_t second) {
    return gram[first * NF_DENSITY_COLUMNS + second] / gram[0];
}

NF_SCALAR void nf_weigh_density(const nf_weigh_density_args *a, int64_t i) {
    const double rounding = 1e-10;
    const float *row = a->densities + i * NF_DENSITY_COLUMNS;
    nf_density_term *term = &a->terms[i];
    term->weight = term->inverse_phi_sum = term->inverse_square = 0;
    if (row[NF_COUNTED] == 0) return;
    double map = nf_mean_product(a->gram, NF_COUNTED, NF_MAP_RADIUS);
    double data = nf_mean_product(a->gram, NF_COUNTED, NF_DATA_RADIUS);
    double map_variance =
        nf_mean_product(a->gram, NF_MAP_RADIUS, NF_MAP_RADIUS) - map * map + a->variance_shift;
    double data_variance = nf_mean_product(a->gram, NF_DATA_RADIUS, NF_DATA_RADIUS) - data * data;
    double covariance = nf_mean_product(a->gram, NF_MAP_RADIUS, NF_DATA_RADIUS) - map * data;
    if (map_variance < rounding || data_variance < rounding) return;
    double residual = row[NF_DATA_RADIUS] - data - covariance / map_variance * (row[NF_MAP_RADIUS] - map);
    term->weight = (float)(a->lambda * nf_mean_product(a->gram, NF_COUNTED, NF_DEGREE) * residual /
                           sqrt(map_variance * data_variance));
    term->inverse_phi_sum = 1 / row[NF_PHI_SUM];
    term->inverse_square = expf(-row[NF_MAP_RADIUS]);
}

/* Sums the force over the edges that fire. i counts the rows of `matrix`, whose values are tags. */
typedef struct nf_density_forces_args {
    float *forces; /* [rows][components] */
    const nf_density_term *terms;
    nf_map_state map;
    nf_sparse matrix;
    int64_t first;
    uint32_t epoch;
    float heaviest;
} nf_density_forces_args;

NF_SCALAR double nf_density_slope(nf_density_term term, float b, float phi, float z) {
    return (double)term.weight * (phi * term.inverse_phi_sum) *
           ((1 - b * (1 - phi)) * term.inverse_square + b * (1 - phi) / z);
}

NF_SCALAR void nf_density_forces(const nf_density_forces_args *a, int64_t i) {
    const uint32_t *tags = (const uint32_t *)a->matrix.values;
    int64_t node = a->first + i, components = a->map.components;
    const float *x = a->map.positions + node * components;
    float *force = a->forces + i * components, b = a->map.forces.b, z;
    for (int64_t c = 0; c < components; c++)
        force[c] = 0;
    for (int64_t e = a->matrix.offsets[i], end = a->matrix.offsets[i + 1]; e < end; e++) {
        if (!NF_EDGE_FIRES(tags[e], a->epoch)) continue;
        int64_t other = a->matrix.columns[e];
        float phi = nf_similarity(&a->map, node, other, &z);
        double slope =
            nf_density_slope(a->terms[node], b, phi, z) + nf_density_slope(a->terms[other], b, phi, z);
        double factor = 2 * slope / (nf_edge_rate(tags[e]) * a->heaviest);
        for (int64_t c = 0; c < components; c++) {
            double part = factor * (x[c] - a->map.positions[other * components + c]);
            force[c] += (float)(part < -4 ? -4 : part > 4 ? 4 : part);
        }
    }
}

#endif
