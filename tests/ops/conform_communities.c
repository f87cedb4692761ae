/* Moves and contraction, against dense sums. */
#include "ops/communities.h"
#include "ops/samples.h"

#include <stdio.h>

typedef struct community_case {
    int64_t nodes, labels, longest, spare;
    bool bounded;
} community_case;

/* The same arrays, on the host and on the device. */
typedef struct test_graph {
    nf_adjacency host, device;
    int32_t *labels;
    int64_t total;
} test_graph;

/* Rows of every length up to the longest, with gaps between them, and with loops, repeats, zeros and ties. */
static nf_status draw_graph(trial *t, const community_case *c, test_graph *g) {
    int64_t *begins, *ends, *degrees, entries = 0;
    int32_t *columns;
    float *values;
    ON_HOST(t, begins, c->nodes);
    ON_HOST(t, ends, c->nodes);
    ON_HOST(t, degrees, c->nodes);
    ON_HOST(t, g->labels, c->nodes);
    for (int64_t i = 0; i < c->nodes; i++) {
        begins[i] = entries + draw_below(t, 3);
        ends[i] = entries = begins[i] + (i % 97 == 0 ? c->longest : i % nf_min(c->longest + 1, 140));
        g->labels[i] = (int32_t)(i < c->labels ? i : draw_below(t, c->labels));
    }
    ON_HOST(t, columns, entries);
    ON_HOST(t, values, entries);
    g->total = 1;
    for (int64_t i = 0; i < c->nodes; i++) {
        for (int64_t e = begins[i]; e < ends[i]; e++) {
            columns[e] = (int32_t)draw_below(t, c->nodes);
            values[e] = (float)(draw_below(t, 4) << 34);
            degrees[i] += (int64_t)values[e];
        }
        g->total += degrees[i];
    }
    g->host = g->device = (nf_adjacency){c->nodes, c->longest, begins, ends, columns, values, degrees};
    TO_DEVICE(t, g->device.begins, begins, c->nodes);
    TO_DEVICE(t, g->device.ends, ends, c->nodes);
    TO_DEVICE(t, g->device.degrees, degrees, c->nodes);
    TO_DEVICE(t, g->device.columns, columns, entries);
    TO_DEVICE(t, g->device.values, values, entries);
    return NF_OK;
}

/* ---- Moves ---- */

/* `job` is on the host, and `sums` is scratch. */
static int32_t true_target(const nf_moves_job *job, int32_t node, int64_t *sums) {
    const nf_adjacency *g = &job->graph;
    int32_t own = job->labels[node], best = NF_ALONE;
    memset(sums, 0, (size_t)job->label_count * sizeof *sums);
    for (int64_t e = g->begins[node]; e < g->ends[node]; e++) {
        int32_t other = g->columns[e];
        if (other != node && job->labels[other] >= 0 &&
            (!job->bounds || job->bounds[other] == job->bounds[node]))
            sums[job->labels[other]] += (int64_t)g->values[e];
    }
    double share = (double)g->degrees[node] * job->scale;
    int64_t most =
        own < 0 ? 0 : sums[own] - (int64_t)((double)(job->volumes[own] - g->degrees[node]) * share);
    if (most >= 0) best = own;
    most = nf_max(most, -1);
    for (int32_t label = 0; label < job->label_count; label++) {
        int64_t gain = sums[label] - (int64_t)((double)job->volumes[label] * share);
        if (label == own || sums[label] == 0 || gain <= most) continue;
        most = gain;
        best = label;
    }
    return best;
}

static nf_status check_moves(trial *t, const void *argument) {
    const community_case *c = argument;
    test_graph g;
    int64_t *volumes, *sums;
    int32_t *bounds, *chosen, *targets;
    uint8_t *active, *found_active;
    NF_TRY(draw_graph(t, c, &g));
    ON_HOST(t, volumes, c->labels);
    ON_HOST(t, sums, c->labels);
    ON_HOST(t, bounds, c->nodes);
    ON_HOST(t, chosen, c->nodes);
    ON_HOST(t, active, c->nodes);
    for (int32_t i = 0; i < c->nodes; i++) {
        volumes[g.labels[i]] += g.host.degrees[i];
        bounds[i] = (int32_t)draw_below(t, 2);
        chosen[i] = i % 5 == 4 ? -1 : i;
        if (c->bounded && i % 3 == 0) g.labels[i] = NF_ALONE;
    }
    double scale = (c->bounded ? 0 : 1.25) / (double)g.total;
    nf_moves_job host = {g.host, g.labels,         volumes, c->labels, c->bounded ? bounds : NULL,
                         scale,  .count = c->nodes};
    nf_moves_job job = host;
    job.graph = g.device;
    TO_DEVICE(t, job.labels, g.labels, c->nodes);
    TO_DEVICE(t, job.volumes, volumes, c->labels);
    if (c->bounded) TO_DEVICE(t, job.bounds, bounds, c->nodes);
    TO_DEVICE(t, job.chosen, chosen, c->nodes);
    TO_DEVICE(t, job.targets, bounds, c->nodes);
    TO_DEVICE(t, job.active, active, c->nodes);
    OPERATE(t, c->spare, best_moves, &job);
    TO_HOST(t, targets, job.targets, c->nodes);
    TO_HOST(t, found_active, job.active, c->nodes);
    for (int32_t i = 0; i < c->nodes; i++) {
        int32_t target = chosen[i] < 0 ? bounds[i] : true_target(&host, i, sums);
        EXPECT(targets[i] == target, "node %d goes to %d, not %d", i, targets[i], target);
        for (int64_t e = g.host.begins[i]; chosen[i] >= 0 && target != g.labels[i] && e < g.host.ends[i]; e++)
            active[g.host.columns[e]] |= g.labels[g.host.columns[e]] != target;
    }
    EXPECT(memcmp(active, found_active, (size_t)c->nodes) == 0, "other nodes were made active");
    return NF_OK;
}

/* ---- Contraction ---- */

static nf_status check_contract(trial *t, const void *argument) {
    const community_case *c = argument;
    test_graph g;
    int64_t *starts, *places, *ends, *sums, count = 0;
    int32_t *members, *columns;
    float *values;
    NF_TRY(draw_graph(t, c, &g));
    ON_HOST(t, starts, c->labels + 1);
    ON_HOST(t, places, c->nodes + 1);
    ON_HOST(t, members, c->nodes);
    ON_HOST(t, sums, c->labels);
    nf_contract_job job = {g.device, .count = c->labels};
    for (int64_t label = 0; label < c->labels; label++) {
        for (int32_t i = 0; i < c->nodes; i++) {
            if (g.labels[i] != label) continue;
            places[count + 1] = places[count] + g.host.ends[i] - g.host.begins[i];
            members[count++] = i;
        }
        starts[label + 1] = count;
        job.longest = nf_max(job.longest, places[count] - places[starts[label]]);
    }
    TO_DEVICE(t, job.labels, g.labels, c->nodes);
    TO_DEVICE(t, job.starts, starts, c->labels + 1);
    TO_DEVICE(t, job.members, members, c->nodes);
    TO_DEVICE(t, job.places, places, c->nodes + 1);
    POISONED(t, job.ends, c->labels);
    POISONED(t, job.columns, places[c->nodes]);
    POISONED(t, job.values, places[c->nodes]);
    OPERATE(t, c->spare, contract, &job);
    TO_HOST(t, ends, job.ends, c->labels);
    TO_HOST(t, columns, job.columns, places[c->nodes]);
    TO_HOST(t, values, job.values, places[c->nodes]);
    for (int64_t row = 0; row < c->labels; row++) {
        for (int64_t m = starts[row]; m < starts[row + 1]; m++)
            for (int64_t e = g.host.begins[members[m]]; e < g.host.ends[members[m]]; e++)
                sums[g.labels[g.host.columns[e]]] += (int64_t)g.host.values[e];
        sums[row] = 0;
        for (int64_t e = places[starts[row]]; e < ends[row]; e++) {
            EXPECT(values[e] > 0 && values[e] == (float)sums[columns[e]], "row %lld has %g in column %d",
                   (long long)row, values[e], columns[e]);
            sums[columns[e]] = 0;
        }
        for (int64_t label = 0; label < c->labels; label++)
            EXPECT(sums[label] == 0, "row %lld lacks column %lld", (long long)row, (long long)label);
    }
    return NF_OK;
}

void conform_communities(void) {
    static const community_case cases[] = {
        {1, 1, 0, 0, false},        {300, 300, 32, 0, false}, {300, 7, 128, 0, true},
        {1000, 400, 129, 0, false}, {700, 3, 3000, 0, false}, {1500, 1500, 5000, ENOUGH_SPARE, true},
    };
    char name[100];
    for (int64_t i = 0; i < 2 * COUNT(cases); i++) {
        const community_case *c = &cases[i / 2];
        (void)snprintf(name, sizeof name, "%s nodes=%lld labels=%lld longest=%lld",
                       i % 2 ? "contract" : "best_moves", (long long)c->nodes, (long long)c->labels,
                       (long long)c->longest);
        run_trial(name, i % 2 ? check_contract : check_moves, c);
    }
}
