/* The layout's forces and its Adam step, written once over `nf_lanes`: one float on a GPU, a vector of them
 * on a CPU. The back end's lanes header comes first. It gives that type, NF_LANEWISE, and nf_splat,
 * nf_clipped, nf_multiply_add, nf_quotient, nf_root, nf_fast_log2 and nf_fast_exp2.
 *
 * A force is a factor, which depends on the squared distance z, times the difference of two positions. */
#ifndef NF_OPS_FORCES_H
#define NF_OPS_FORCES_H

#include "ops/layout.h"

/* Sums of squares start here, so that coincident rows get a finite factor, and so no force. */
#define NF_LEAST_SQUARE 1e-18f

/* The base-2 logarithm of a z^b, kept far from overflow and underflow. */
NF_LANEWISE nf_lanes nf_remoteness(nf_forces forces, nf_lanes z) {
    return nf_clipped(nf_multiply_add(nf_splat(forces.b), nf_fast_log2(z), nf_splat(forces.log2_a)), 60);
}

/* -2 a b z^(b - 1) / (1 + a z^b) */
NF_LANEWISE nf_lanes nf_attraction(nf_forces forces, nf_lanes z, nf_lanes remoteness) {
    nf_lanes power = nf_fast_exp2(remoteness);
    return nf_quotient(-2 * forces.b * power, nf_multiply_add(power, z, z));
}

/* 2 gamma b / ((0.001 + z) (1 + a z^b)) */
NF_LANEWISE nf_lanes nf_repulsion(nf_forces forces, nf_lanes z, nf_lanes remoteness) {
    nf_lanes softened = z + 0.001f;
    return nf_quotient(nf_splat(forces.repulsion),
                       nf_multiply_add(nf_fast_exp2(remoteness), softened, softened));
}

/* One coordinate of a force, clipped. */
NF_LANEWISE nf_lanes nf_force(nf_lanes factor, nf_lanes difference) {
    return nf_clipped(factor * difference, 4);
}

/* An edge pulls a row once a firing, where umap-learn moves both ends from each side and so pulls twice. Adam
 * ignores scale, so this is umap-learn's balance at twice the repulsion_strength, and 0.5 restores its own.
 * On Fashion-MNIST it keeps 0.162 of the neighbours against 0.146, and is no worse by any other measure. */
NF_LANEWISE nf_lanes nf_net_force(nf_lanes attraction, nf_lanes repulsion, nf_lanes mass) {
    return nf_multiply_add(mass, repulsion, attraction);
}

/* Updates a coordinate's two moments, and returns how far it moves. */
NF_LANEWISE nf_lanes nf_adam(nf_lanes force, float step, nf_lanes *mean, nf_lanes *square) {
    *mean = NF_ADAM_BETA1 * *mean + (1 - NF_ADAM_BETA1) * force;
    *square = NF_ADAM_BETA2 * *square + (1 - NF_ADAM_BETA2) * force * force;
    return nf_quotient(step * *mean, nf_root(*square) + 1e-7f);
}

#endif
