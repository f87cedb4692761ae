/* The spanning tree of any rows, from their exact neighbours. A component's lightest edge is usually in its
 * rows' lists. A row whose list ends too soon to prove that searches the rows outside its component. */
#include "cluster/spanning_tree.h"
#include "neighbors/exact.h"
#include "neighbors/steps/lists.h"
#include "ops/buckets.h"

/* Lists go this far beyond the core distance. A search outside takes a few rows, and more each time that
 * their cores are too great to settle it. */
enum { FURTHER_NEIGHBORS = 16, FIRST_K = 4, K_GROWTH = 4 };

/* For each level of buckets: a row's label, its sort key twice, and its place. */
enum { BYTES_PER_LEVEL = 24 };

/* The arrays are on the host. */
typedef struct boruvka {
    nf_spanning_tree *tree;
    int64_t rows, k;
    nf_neighbor *lists; /* [rows][k] */
    nf_edge *searched;  /* [rows] the lightest edge that the row's searches have found */
    double *floors;     /* [rows] no edge out of its component is lighter, other than those known */
    nf_edge *lightest;  /* [components] so far */
    int32_t *group_of;  /* [components] */
    int32_t *doubtful;  /* the rows that must search */
    int32_t *groups;    /* [rows] */
    int levels;
} boruvka;

static const nf_edge NO_EDGE = {-1, -1, INFINITY};

static nf_edge edge_to(const boruvka *self, int32_t row, nf_neighbor neighbor) {
    const double *cores = self->tree->cores;
    int32_t other = nf_neighbor_id(neighbor);
    double distance = nf_neighbor_distance(neighbor) / self->tree->alpha;
    return (nf_edge){row, other, nf_greater(distance, nf_greater(cores[row], cores[other]))};
}

/* Offers an edge to the components at both its ends. */
static void offer(const boruvka *self, nf_edge edge) {
    nf_edge *own = &self->lightest[self->tree->component_of[edge.from]];
    nf_edge *other = &self->lightest[self->tree->component_of[edge.to]];
    if (own == other) return;
    if (edge.weight < own->weight) *own = edge;
    if (edge.weight < other->weight) *other = (nf_edge){edge.to, edge.from, edge.weight};
}

static nf_status find_lists(boruvka *self) {
    nf_spanning_tree *tree = self->tree;
    nf_call *call = tree->call;
    int64_t mark = nf_mark(call->device), k = self->k;
    nf_share own = nf_own_share(call, self->rows, 1);
    nf_corpus corpus;
    NF_TRY(nf_open_corpus(call, &tree->source, &tree->scaling, &corpus));
    nf_source part = nf_source_slice(&corpus.source, own.first, own.count);
    if (call->ranks == 1 && self->rows <= nf_rows_at_a_time(call, k * (int64_t)sizeof *self->lists)) {
        nf_neighbor *lists; /* on the device, where each pair is scored once */
        NF_NEW(call->device, lists, self->rows * k);
        NF_TRY(nf_search_exactly(call, &corpus, NULL, k, 0.5, lists));
        NF_COPY(call->device, self->lists, lists, self->rows * k);
    } else if (own.count) {
        NF_TRY(nf_search_into(call, &corpus, &part, k, 0.5, call->host, self->lists + own.first * k));
    }
    nf_release(call->device, mark);
    NF_TRY(nf_all_gather(call, call->host, self->lists, k * (int64_t)sizeof *self->lists, self->rows, 1));
    for (int64_t row = 0; row < self->rows; row++) {
        const nf_neighbor *list = self->lists + row * k;
        tree->cores[row] = tree->min_samples > 1 ? nf_neighbor_distance(list[tree->min_samples - 1]) : 0;
        self->floors[row] = nf_greater(tree->cores[row], nf_neighbor_distance(list[k - 1]) / tree->alpha);
        self->searched[row] = NO_EDGE;
    }
    return NF_OK;
}

/* ---- Searching outside a component ---- */

typedef struct outside {
    const boruvka *self;
    nf_nearest_job job;
} outside;

static nf_status label_rows(const boruvka *self, const int32_t *groups, int64_t count, bool siblings,
                            int32_t **labels) {
    nf_call *call = self->tree->call;
    NF_BRING(call, call->host, call->device, groups, count, &groups);
    NF_NEW(call->device, *labels, count * self->levels);
    NF_EACH(call->device, sibling_labels, count * self->levels, *labels, groups, self->levels, siblings);
    return NF_OK;
}

static nf_status search_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const outside *search = argument;
    const boruvka *self = search->self;
    nf_call *call = self->tree->call;
    nf_nearest_job job = search->job;
    nf_points candidates;
    nf_buckets buckets;
    int32_t *labels;
    NF_TRY(nf_pack(call, chunk, &self->tree->scaling, &candidates));
    NF_TRY(label_rows(self, self->groups + first, chunk->count, false, &labels));
    NF_TRY(nf_bucket_rows(call->device, labels, chunk->count, self->levels, self->levels, job.buckets,
                          &buckets));
    job.candidates = &candidates;
    job.starts = buckets.starts;
    job.members = buckets.members;
    return nf_search_next_chunk(call->device, job, first);
}

/* Writes the k nearest outside their groups, for some of the doubtful rows, to `lists` on the host. */
static nf_status search_block(const boruvka *self, const int32_t *rows, int64_t count, int64_t k,
                              nf_neighbor *lists) {
    const nf_spanning_tree *tree = self->tree;
    nf_call *call = tree->call;
    nf_source queries;
    nf_points points;
    int32_t *groups, *probes;
    NF_NEW(call->host, groups, count);
    for (int64_t i = 0; i < count; i++)
        groups[i] = self->groups[rows[i]];
    NF_TRY(label_rows(self, groups, count, true, &probes));
    NF_TRY(nf_pick_held(call, &tree->source, call->host, rows, count, &queries));
    NF_TRY(nf_fetch(call, &queries));
    NF_TRY(nf_pack(call, &queries.rows, &tree->scaling, &points));
    outside search = {self,
                      {&points, .k = k, .buckets = (int64_t)2 << self->levels, .probes = probes,
                       .probe_count = self->levels}};
    NF_NEW(call->device, search.job.lists, count * k);
    NF_TRY(nf_stream(call, &tree->source,
                     nf_packed_bytes(call, &tree->source) + BYTES_PER_LEVEL * self->levels, search_chunk,
                     &search));
    NF_COPY(call->device, lists, search.job.lists, count * k);
    return NF_OK;
}

static void note_search(const boruvka *self, int32_t row, const nf_neighbor *list, int64_t k) {
    nf_edge best = NO_EDGE;
    for (int64_t j = 0; j < k && list[j] != NF_NO_NEIGHBOR; j++) {
        nf_edge edge = edge_to(self, row, list[j]);
        if (edge.weight < best.weight) best = edge;
    }
    double beyond = nf_neighbor_distance(list[k - 1]) / self->tree->alpha;
    self->floors[row] = nf_greater(self->floors[row], nf_lesser(beyond, best.weight));
    self->searched[row] = best;
    offer(self, best);
}

static nf_status search_outside(const boruvka *self, int64_t count, int64_t k) {
    nf_call *call = self->tree->call;
    const nf_source *source = &self->tree->source;
    int64_t start = nf_mark(call->host), mark = nf_mark(call->device);
    nf_share own = nf_own_share(call, count, 1);
    nf_neighbor *lists;
    NF_NEW(call->host, lists, count * k);
    int64_t step = nf_rows_at_a_time(call, nf_fetched_bytes(call, source) + nf_packed_bytes(call, source) +
                                               16 * k + 4 * self->levels + 16);
    for (int64_t first = own.first, end = first + own.count, host_mark = nf_mark(call->host); first < end;
         first += step) {
        NF_TRY(search_block(self, self->doubtful + first, nf_min(step, end - first), k, lists + first * k));
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
    }
    NF_TRY(nf_all_gather(call, call->host, lists, k * (int64_t)sizeof *lists, count, 1));
    for (int64_t i = 0; i < count; i++)
        note_search(self, self->doubtful[i], lists + i * k, k);
    nf_release(call->host, start);
    return NF_OK;
}

/* ---- Rounds ---- */

/* Lists the rows that might have a lighter edge than their component knows of, and gives each such component
 * a group. The other rows alternate between the first group and the last, so that either half has many. */
static int64_t find_doubtful(boruvka *self, int32_t resting) {
    const int32_t *component_of = self->tree->component_of;
    int32_t count = 0, groups = 0;
    memset(self->group_of, 0, (size_t)self->tree->components * sizeof *self->group_of);
    for (int32_t row = 0; row < self->rows; row++) {
        int32_t own = component_of[row];
        if (own == resting || self->floors[row] >= self->lightest[own].weight) continue;
        self->doubtful[count++] = row;
        if (!self->group_of[own]) self->group_of[own] = ++groups;
    }
    if (!groups) return 0;
    self->levels = nf_bits_for(groups + 2);
    for (int64_t row = 0, slots = ((int64_t)1 << self->levels) - 2; row < self->rows; row++) {
        int64_t group = self->group_of[component_of[row]];
        self->groups[row] = (int32_t)(group ? 1 + (group - 1) * slots / groups : row % 2 * (slots + 1));
    }
    return count;
}

/* The largest component need not look for an edge, since another will find one into it. */
static int32_t find_largest(const boruvka *self) {
    int32_t *sizes = self->group_of, largest = 0;
    memset(sizes, 0, (size_t)self->tree->components * sizeof *sizes);
    for (int64_t row = 0; row < self->rows; row++)
        if (++sizes[self->tree->component_of[row]] > sizes[largest]) largest = self->tree->component_of[row];
    return largest;
}

static nf_status find_lightest(boruvka *self) {
    for (int64_t c = 0; c < self->tree->components; c++)
        self->lightest[c] = NO_EDGE;
    for (int32_t row = 0; row < self->rows; row++) {
        for (const nf_neighbor *entry = self->lists + row * self->k;
             entry < self->lists + (row + 1) * self->k; entry++)
            if (self->tree->component_of[nf_neighbor_id(*entry)] != self->tree->component_of[row])
                offer(self, edge_to(self, row, *entry));
        if (self->searched[row].to >= 0) offer(self, self->searched[row]);
        if (row % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(self->tree->call));
    }
    int32_t resting = find_largest(self);
    for (int64_t k = FIRST_K, count; (count = find_doubtful(self, resting)); k *= K_GROWTH)
        NF_TRY(search_outside(self, count, nf_min(k, self->rows)));
    self->lightest[resting] = NO_EDGE;
    return NF_OK;
}

nf_status nf_span_by_lists(nf_spanning_tree *tree) {
    nf_device *host = tree->call->host;
    int64_t rows = tree->source.rows.count, mark = nf_mark(host);
    boruvka self = {tree, rows, .k = nf_min(tree->min_samples + FURTHER_NEIGHBORS, rows)};
    NF_NEW(host, self.lists, rows * self.k);
    NF_NEW(host, self.searched, rows);
    NF_NEW(host, self.floors, rows);
    NF_NEW(host, self.lightest, rows);
    NF_NEW(host, self.group_of, rows);
    NF_NEW(host, self.doubtful, rows);
    NF_NEW(host, self.groups, rows);
    NF_TRY(find_lists(&self));
    while (tree->components > 1) {
        NF_TRY(find_lightest(&self));
        NF_TRY(nf_join_components(tree, self.lightest, self.group_of));
    }
    nf_release(host, mark);
    return NF_OK;
}
