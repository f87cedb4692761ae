/* Steps that describe topics: their centres, their examples, and each row's label. */
#ifndef NF_CLUSTER_STEPS_TOPICS_H
#define NF_CLUSTER_STEPS_TOPICS_H

#include "ops/step.h"

#define NF_TOPIC_STEPS(X)                                                                                    \
    X(average_rows, 4096)                                                                                    \
    X(next_examples, 32768)
NF_TOPIC_STEPS(NF_DECLARE_STEP)

#define NF_TOPIC_HOST_STEPS(X) X(label_rows, 65536)
NF_TOPIC_HOST_STEPS(NF_DECLARE_STEP)

/* The means of sets of rows; i counts values. */
typedef struct nf_average_rows_args {
    void *means;
    nf_type type; /* of the means */
    nf_rows rows;
    const int32_t *sets; /* [means][size] -1 for none, but not all */
    int64_t size;
} nf_average_rows_args;

NF_SCALAR void nf_average_rows(const nf_average_rows_args *a, int64_t i) {
    const int32_t *set = a->sets + i / a->rows.width * a->size;
    double sum = 0;
    int count = 0;
    for (int64_t j = 0, column = i % a->rows.width; j < a->size; j++) {
        if (set[j] < 0) continue;
        sum += nf_value(nf_row(&a->rows, set[j]), a->rows.type, column);
        count++;
    }
    nf_store(a->means, a->type, i, sum / count);
}

/* Finds each topic's node of greatest weight after those found so far, as a key whose low half is the
 * complement of the node. */
typedef struct nf_next_examples_args {
    int64_t *keys;       /* [topics] -1 at first */
    const int64_t *last; /* [topics] the keys before; NULL for none */
    const int64_t *weights;
    const int32_t *labels;
} nf_next_examples_args;

NF_SCALAR void nf_next_examples(const nf_next_examples_args *a, int64_t i) {
    int64_t key = (int64_t)nf_pair(nf_float_bits((float)a->weights[i]), ~(uint32_t)i);
    if (!a->last || key < a->last[a->labels[i]]) nf_atomic_max(&a->keys[a->labels[i]], key);
}

typedef struct nf_label_rows_args {
    int64_t *labels;
    const int32_t *node_of; /* NULL where rows are nodes */
    const int32_t *finest, *topic_of;
} nf_label_rows_args;

NF_SCALAR void nf_label_rows(const nf_label_rows_args *a, int64_t i) {
    a->labels[i] = a->topic_of[a->finest[a->node_of ? a->node_of[i] : i]];
}

#endif
