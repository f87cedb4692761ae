/* The condensed tree, and the clusters chosen from it (Campello, Moulavi and Sander, 2013). Going down the
 * hierarchy, a cluster splits where both sides are large enough, and otherwise sheds the rows of a small
 * side. Density is lambda = 1 / distance. Clusters are numbered breadth first, as scikit-learn does. */
#include "cluster/hierarchy.h"

typedef struct cluster {
    int64_t parent, size;
    int64_t children; /* the first of two, or 0 for a leaf */
    double distance;  /* at which it is born */
    double death,
        stability; /* lambda where its last rows leave; and the sum over its rows of lambda - birth */
    bool selected;
    int64_t owner, label; /* the selected cluster that it is within, or -1; and that one's number */
} cluster;

/* Where a node's rows leave the condensed tree. */
typedef struct departure {
    int64_t cluster;
    double lambda; /* negative while the node is still all of that cluster */
} departure;

typedef struct condensed {
    const nf_hdbscan_options *options;
    int64_t rows, count;
    cluster *clusters; /* a parent comes before its children */
    departure *nodes;
} condensed;

static double lambda_at(double distance) {
    return distance > 0 ? 1 / distance : INFINITY;
}

static nf_status condense(nf_call *call, const nf_merge_row *merges, condensed *self) {
    int64_t rows = self->rows, least = self->options->min_cluster_size, root = 2 * rows - 2;
    int64_t *queue;
    NF_NEW(call->host, queue, rows);
    self->clusters[self->count++] = (cluster){.parent = -1, .distance = INFINITY};
    self->nodes[root] = (departure){0, -1};
    queue[0] = root;
    for (int64_t head = 0, tail = 1; head < tail; head++) {
        const nf_merge_row *merge = &merges[queue[head] - rows];
        int64_t number = self->nodes[queue[head]].cluster,
                sides[] = {(int64_t)merge->left, (int64_t)merge->right};
        int64_t sizes[2];
        for (int s = 0; s < 2; s++)
            sizes[s] = sides[s] < rows ? 1 : (int64_t)merges[sides[s] - rows].size;
        cluster *own = &self->clusters[number];
        bool splits = sizes[0] >= least && sizes[1] >= least;
        own->death = lambda_at(merge->distance);
        if (splits) own->children = self->count;
        for (int s = 0; s < 2; s++) {
            if (splits || sizes[s] < least)
                own->stability += (own->death - lambda_at(own->distance)) * (double)sizes[s];
            self->nodes[sides[s]] =
                (departure){splits ? self->count : number, sizes[s] < least ? own->death : -1};
            if (splits)
                self->clusters[self->count++] = (cluster){number, sizes[s], .distance = merge->distance};
            if (sizes[s] >= least) queue[tail++] = sides[s];
        }
        if (splits && !number) own->size = sizes[0] + sizes[1];
        if (head % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(call));
    }
    for (int64_t node = root; node >= rows; node--) {
        const nf_merge_row *merge = &merges[node - rows];
        if (self->nodes[node].lambda >= 0)
            self->nodes[(int64_t)merge->left] = self->nodes[(int64_t)merge->right] = self->nodes[node];
        if (node % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(call));
    }
    return NF_OK;
}

/* Excess of mass: a cluster is selected unless those selected within it are together more stable. */
static void select_by_stability(const condensed *self) {
    int64_t most = self->options->max_cluster_size ? self->options->max_cluster_size : self->rows;
    for (int64_t c = self->count - 1; c >= !self->options->allow_single_cluster; c--) {
        cluster *own = &self->clusters[c], *children = &self->clusters[own->children];
        double within = own->children ? children[0].stability + children[1].stability : 0;
        own->selected = !(within > own->stability) && own->size <= most;
        if (!own->selected) own->stability = within;
    }
}

/* The outermost of nested selections stands. Returns how many do. */
static int64_t find_owners(const condensed *self) {
    int64_t count = 0;
    for (int64_t c = 0; c < self->count; c++) {
        cluster *own = &self->clusters[c];
        own->owner = c ? self->clusters[own->parent].owner : -1;
        own->selected = own->selected && own->owner < 0;
        if (own->selected) own->owner = c;
        if (own->selected) own->label = count++;
    }
    return count;
}

/* A cluster born below epsilon gives way to its nearest ancestor that was born above it. */
static void merge_below_epsilon(const condensed *self) {
    double epsilon = self->options->cluster_selection_epsilon;
    for (int64_t c = self->count - 1; c > 0; c--) {
        cluster *own = &self->clusters[c];
        bool climbs = own->owner == c ? own->distance < epsilon : own->selected && own->distance <= epsilon;
        if (climbs && (own->parent || self->options->allow_single_cluster))
            self->clusters[own->parent].selected = true;
    }
}

static void label_rows(const condensed *self, const nf_flat_clusters *flat) {
    double epsilon = self->options->cluster_selection_epsilon;
    /* Every row is within the root, which therefore keeps only those that stay to the end. */
    double root_lambda = epsilon > 0 ? 1 / epsilon : self->clusters[0].death;
    for (const cluster *own = self->clusters; own < self->clusters + self->count; own++)
        if (own->selected)
            flat->limits[own->label] =
                own == self->clusters ? nextafter(1 / root_lambda, INFINITY) : own->distance;
    for (int64_t row = 0; row < self->rows; row++) {
        double lambda = self->nodes[row].lambda;
        int64_t owner = self->clusters[self->nodes[row].cluster].owner;
        bool noise = owner < 0 || (owner == 0 && lambda < root_lambda);
        double death = noise ? 0 : self->clusters[owner].death;
        flat->labels[row] = noise ? -1 : self->clusters[owner].label;
        flat->probabilities[row] = noise ? 0 : lambda >= death ? 1 : lambda / death;
    }
}

nf_status nf_select_clusters(nf_call *call, const nf_merge_row *merges, int64_t rows,
                             const nf_hdbscan_options *options, nf_flat_clusters *clusters) {
    nf_device *host = call->host;
    int64_t most = rows / options->min_cluster_size + 1; /* leaves */
    condensed self = {options, .rows = rows};
    NF_NEW(host, clusters->labels, rows);
    NF_NEW(host, clusters->probabilities, rows);
    NF_NEW(host, clusters->limits, most);
    int64_t mark = nf_mark(host);
    NF_NEW(host, self.clusters, 2 * most);
    NF_NEW(host, self.nodes, 2 * rows - 1);
    NF_TRY(condense(call, merges, &self));
    if (options->selection == NF_EXCESS_OF_MASS) select_by_stability(&self);
    for (int64_t c = 1; options->selection == NF_LEAVES && c < self.count; c++)
        self.clusters[c].selected = !self.clusters[c].children;
    find_owners(&self);
    if (options->cluster_selection_epsilon > 0) merge_below_epsilon(&self);
    clusters->count = find_owners(&self);
    label_rows(&self, clusters);
    nf_release(host, mark);
    return NF_OK;
}
