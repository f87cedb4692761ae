/* beam_search, against the plain loops of beam_search_reference.c. */
#include "ops/beam_search_reference.h"

#include <stdio.h>

/* From this many queries on, no back end expands several nodes at once. */
enum { MANY = 600, TALLY_START = 1000 };

/* A case. What is left out of the first two lines gets the value in run_beam_search. */
typedef struct beam_search_case {
    int64_t queries, nodes, width, bits, centres;
    int64_t degree, effort, k, room, entries, recent;
    float slack; /* 0 is drawn at random, and one below that is 0 */
    data_kind kind;
    nf_scoring scoring;
    int64_t keep, steps, spare;
    int64_t stride;   /* the reference runs only every stride-th query */
    double forbidden; /* the share of nodes that are not allowed */
    bool portals;
    bool own, mapped; /* each query has its own entries; entries go through a map */
    bool at_random, spoiled;
    bool chain;          /* edges lead to the next and previous nodes, so that searches are long */
    bool as_large_batch; /* not run as a small batch, though the queries are few */
} beam_search_case;

/* ---- Judging ---- */

/* What a search wrote, on the host. */
typedef struct outcome {
    nf_neighbor *shortlists;
    uint8_t *crowded;
    int64_t *tally;
} outcome;

static int64_t count_within(const nf_neighbor *list, int64_t length, nf_neighbor last) {
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++)
        count += list[i] != NF_NO_NEIGHBOR && list[i] <= last;
    return count;
}

/* With right scores, a strict order also shows that the nodes are distinct. */
static void expect_well_formed(const reference *r, const nf_neighbor *got, uint8_t crowded) {
    const nf_beam_search_job *job = &r->job;
    long long query = r->query;
    float limit = INFINITY;
    for (int64_t i = 0; i < job->room; i++) {
        int32_t node = nf_neighbor_id(got[i]);
        if (got[i] == NF_NO_NEIGHBOR) continue;
        bool known = node >= 0 && node < job->scorer.nodes && is_allowed(r, node);
        EXPECT(known, "query %lld lists node %d, which is not allowed", query, node);
        if (!known) return;
        EXPECT(i == 0 || got[i - 1] < got[i], "query %lld is out of order at %lld", query, (long long)i);
        EXPECT(got[i] == scored(&job->scorer, query, node), "query %lld misjudges node %d", query, node);
        EXPECT(nf_neighbor_distance(got[i]) <= limit, "query %lld lists node %d past its limit", query, node);
        if (i == job->k - 1) limit = nf_rerank_limit(job, query, got[i]);
    }
    bool whole_beam = job->room == job->effort && got[job->room - 1] != NF_NO_NEIGHBOR;
    EXPECT(job->room == job->effort && !job->allowed ? crowded == whole_beam : crowded <= 1,
           "query %lld has %d for crowded", query, crowded);
}

static void expect_the_same(const reference *r, const nf_neighbor *got, uint8_t crowded) {
    for (int64_t i = 0; i < r->job.room; i++)
        EXPECT(got[i] == r->shortlist[i], "query %lld has %d at %.9g in place %lld, wanted %d at %.9g",
               (long long)r->query, nf_neighbor_id(got[i]), nf_neighbor_distance(got[i]), (long long)i,
               nf_neighbor_id(r->shortlist[i]), nf_neighbor_distance(r->shortlist[i]));
    EXPECT(crowded == r->crowded, "query %lld has %d for crowded", (long long)r->query, crowded);
}

static void judge(reference *r, const beam_search_case *c, bool exact, const outcome *found) {
    int64_t hits = 0, wanted_hits = 0;
    for (r->query = 0; r->query < c->queries; r->query += c->stride) {
        const nf_neighbor *got = found->shortlists + r->query * c->room;
        if (c->queries < MANY) expect_well_formed(r, got, found->crowded[r->query]);
        if (!exact) search_by_brute_force(r);
        nf_neighbor kth = r->shortlist[c->k - 1];
        search_by_beam(r);
        if (exact) expect_the_same(r, got, found->crowded[r->query]);
        hits += count_within(got, c->k, kth);
        wanted_hits += count_within(r->shortlist, c->k, kth);
    }
    EXPECT(hits >= wanted_hits - wanted_hits / 20 - 2,
           "%lld of the best nodes were found, but %lld by the reference", (long long)hits,
           (long long)wanted_hits);
    int64_t met = found->tally[0] - TALLY_START, expanded = found->tally[1] - TALLY_START;
    bool as_many = c->stride == 1 ? expanded == r->expanded : expanded >= r->expanded;
    EXPECT(met >= expanded && (exact ? met >= r->scored && as_many : expanded >= r->expanded / 2),
           "%lld were scored and %lld expanded, but %lld and %lld by the reference", (long long)met,
           (long long)expanded, (long long)r->scored, (long long)r->expanded);
    EXPECT(found->tally[2] - TALLY_START ==
               count_within(found->shortlists, c->queries * c->room, NF_NO_NEIGHBOR),
           "%lld are said to be shortlisted", (long long)found->tally[2] - TALLY_START);
}

/* ---- Making a job: `host` and `job` get the same arrays ---- */

static nf_status draw_graph(trial *t, const beam_search_case *c, nf_beam_search_job *host,
                            nf_beam_search_job *job) {
    int64_t words = host->scorer.book.dims / 32;
    int32_t *edges;
    ON_HOST(t, edges, c->nodes * c->degree);
    for (int64_t node = 0; node < c->nodes; node++)
        for (int64_t e = 0; e < c->degree; e++) {
            int64_t far = -1;
            if (c->chain)
                far = e % 2 ? node + 1 + e / 2 : node - 1 - e / 2;
            else if (e < c->nodes && draw_below(t, node % 5 ? 12 : 2))
                far = nf_shuffled(t->seed + node, e, c->nodes);
            edges[node * c->degree + e] = (int32_t)(far >= 0 && far < c->nodes ? far : -1);
        }
    host->edges = edges;
    TO_DEVICE(t, job->edges, edges, c->nodes * c->degree);
    if (!c->keep) return NF_OK;

    uint32_t *signs;
    ON_HOST(t, signs, c->nodes * words * c->degree);
    for (int64_t i = 0; i < c->nodes * words * c->degree; i++) {
        int64_t node = i / c->degree / words, far = edges[node * c->degree + i % c->degree];
        if (far >= 0) signs[i] = edge_direction(&host->scorer, node, far, i / c->degree % words);
    }
    host->guidance = job->guidance = (nf_guidance){signs, c->keep, c->steps, c->at_random};
    TO_DEVICE(t, job->guidance.signs, signs, c->nodes * words * c->degree);
    return NF_OK;
}

static nf_status draw_entries(trial *t, const beam_search_case *c, nf_beam_search_job *host,
                              nf_beam_search_job *job) {
    int64_t ids = c->mapped ? 2 * c->entries : c->nodes, stride = c->entries + 3;
    if (c->mapped) {
        int32_t *map;
        ON_HOST(t, map, ids);
        for (int64_t i = 0; i < ids; i++)
            map[i] = i % 9 == 5 ? -1 : i % 4 == 3 ? map[i - 2] : (int32_t)draw_below(t, c->nodes);
        host->entry_map = map;
        TO_DEVICE(t, job->entry_map, map, ids);
    }
    if (c->portals) {
        int32_t *portals;
        ON_HOST(t, portals, c->centres * NF_PORTALS);
        for (int64_t i = 0; i < c->centres * NF_PORTALS; i++)
            portals[i] = (int32_t)draw_below(t, ids);
        host->portals = portals;
        TO_DEVICE(t, job->portals, portals, c->centres * NF_PORTALS);
    }
    if (!c->own) return NF_OK;
    nf_neighbor *entries;
    ON_HOST(t, entries, c->queries * stride);
    for (int64_t i = 0; i < c->queries * stride; i++)
        if (i / stride == 3 || !draw_below(t, 8))
            entries[i] = NF_NO_NEIGHBOR;
        else if (i % stride && !draw_below(t, 4))
            entries[i] = entries[i - 1 - draw_below(t, i % stride)];
        else
            entries[i] = nf_neighbor_at((float)draw_normal(t), (int32_t)draw_below(t, ids));
    host->entries = entries;
    host->entry_stride = job->entry_stride = stride;
    TO_DEVICE(t, job->entries, entries, c->queries * stride);
    return NF_OK;
}

static nf_status draw_allowed(trial *t, const beam_search_case *c, nf_beam_search_job *host,
                              nf_beam_search_job *job) {
    uint32_t *allowed;
    ON_HOST(t, allowed, nf_div_up(c->nodes, 32));
    for (int64_t node = 0; node < c->nodes; node++)
        allowed[node / 32] |= (uint32_t)(draw_uniform(t) >= c->forbidden) << node % 32;
    host->allowed = allowed;
    TO_DEVICE(t, job->allowed, allowed, nf_div_up(c->nodes, 32));
    return NF_OK;
}

static nf_status make_job(trial *t, const beam_search_case *c, nf_beam_search_job *host,
                          nf_beam_search_job *job) {
    spec s = {c->kind, .metric = c->scoring == NF_BY_DISTANCE ? NF_EUCLIDEAN : NF_DOT, .rows = c->queries,
              .others = c->nodes, .width = c->width};
    samples data;
    encoding encoder;
    *host = *job =
        (nf_beam_search_job){.degree = c->degree,
                             .entry_count = c->entries + c->recent,
                             .recent_count = c->recent,
                             .recent_step = c->nodes / (c->recent + 1),
                             .k = c->k,
                             .room = c->room,
                             .effort = c->effort,
                             .slack = c->slack != 0 ? fmaxf(c->slack, 0) : 3 * (float)draw_uniform(t),
                             .small_batch = c->queries < MANY && !c->as_large_batch};
    NF_TRY(make_samples(t, &s, false, &data));
    NF_TRY(draw_encoder(t, &data, c->bits, c->centres, &encoder));
    if (c->spoiled) NF_TRY(spoil(t, data.rows));
    NF_TRY(make_scorer(t, &data, &encoder, c->scoring, &job->scorer, &host->scorer));
    NF_TRY(draw_graph(t, c, host, job));
    NF_TRY(draw_entries(t, c, host, job));
    return c->forbidden > 0 ? draw_allowed(t, c, host, job) : NF_OK;
}

static nf_status check_beam_search(trial *t, const void *argument) {
    const beam_search_case *c = argument;
    nf_beam_search_job job;
    reference r = {0};
    NF_TRY(make_job(t, c, &r.job, &job));
    ON_HOST(t, r.beam, c->effort + 1);
    ON_HOST(t, r.visited, c->nodes);
    ON_HOST(t, r.shortlist, c->room);

    int64_t listed = c->queries * c->room, initial[] = {TALLY_START, TALLY_START, TALLY_START};
    outcome found;
    POISONED(t, job.shortlists, listed);
    POISONED(t, job.crowded, c->queries);
    TO_DEVICE(t, job.tally, initial, 3);
    OPERATE(t, c->spare, beam_search, &job);
    TO_HOST(t, found.shortlists, job.shortlists, listed);
    TO_HOST(t, found.crowded, job.crowded, c->queries);
    TO_HOST(t, found.tally, job.tally, 3);
    judge(&r, c, !job.small_batch || t->device == t->call.host, &found);
    if (c->queries >= MANY) return NF_OK;

    nf_neighbor *again;
    job.tally = NULL;
    job.crowded = NULL;
    POISONED(t, job.shortlists, listed);
    OPERATE(t, c->spare, beam_search, &job);
    TO_HOST(t, again, job.shortlists, listed);
    EXPECT(memcmp(found.shortlists, again, (size_t)listed * sizeof *again) == 0,
           "a second search gave other shortlists");
    return NF_OK;
}

/* ---- Cases ---- */

static int64_t or_else(int64_t value, int64_t otherwise) {
    return value ? value : otherwise;
}

/* Runs the case on many queries and on a few, unless it says how many. */
static void run_beam_search(const char *topic, beam_search_case c) {
    c.nodes = or_else(c.nodes, 400);
    c.width = or_else(c.width, 24);
    c.bits = or_else(c.bits, 4);
    c.centres = or_else(c.centres, 6);
    c.degree = or_else(c.degree, 12);
    c.effort = or_else(c.effort, 16);
    c.k = or_else(c.k, nf_min(c.effort, 5));
    c.room = or_else(c.room, c.effort);
    c.entries = or_else(c.entries, 6);
    int64_t batches[] = {or_else(c.queries, MANY + 1), 97}, runs = c.queries ? 1 : 2;
    for (int64_t i = 0; i < runs; i++) {
        c.queries = batches[i];
        c.stride = c.queries < MANY ? 1 : or_else(c.stride, 1);
        char name[200];
        (void)snprintf(name, sizeof name,
                       "beam_search-%s queries=%lld scoring=%d bits=%lld width=%lld degree=%lld effort=%lld "
                       "k=%lld room=%lld entries=%lld",
                       topic, (long long)c.queries, c.scoring, (long long)c.bits, (long long)c.width,
                       (long long)c.degree, (long long)c.effort, (long long)c.k, (long long)c.room,
                       (long long)c.entries);
        run_trial(name, check_beam_search, &c);
    }
}

static void sweep_codes(void) {
    static const int64_t widths[] = {1, 100, 192, 256, 320, 576, 1025},
                         centres[] = {1, 3, 50, NF_MAX_CENTRES};
    for (int64_t bits = 1, turn = 0; bits <= 8; bits *= 2) {
        for (int64_t i = 0; i < COUNT(widths); i++, turn++) {
            beam_search_case c = {.nodes = 150,
                                  .width = widths[i],
                                  .bits = bits,
                                  .centres = centres[turn % COUNT(centres)],
                                  .effort = 8,
                                  .scoring = widths[i] == 1 ? NF_BY_DISTANCE : (nf_scoring)(turn % 3),
                                  .queries = 24};
            run_beam_search("width", c);
            c.as_large_batch = true;
            run_beam_search("width-as-large", c);
        }
        run_beam_search("guided", (beam_search_case){.width = 100,
                                                     .bits = bits,
                                                     .scoring = (nf_scoring)(turn % 3),
                                                     .degree = 32,
                                                     .keep = 12,
                                                     .steps = 9,
                                                     .stride = 5});
    }
    for (int form = 0; form < 2; form++)
        run_beam_search(
            form ? "widest-as-large" : "widest",
            (beam_search_case){
                .width = NF_MAX_CODE_WIDTH, .bits = 8, .queries = 2, .nodes = 20, .as_large_batch = form});
}

static void sweep_rows(void) {
    static const data_kind kinds[] = {LATTICE, ZERO_ROWS, OUTLIER};
    static const char *const topics[] = {"ties", "zeros", "outlier"};
    for (nf_scoring scoring = NF_BY_DISTANCE; scoring <= NF_BY_INVERSION; scoring++) {
        beam_search_case c = {.scoring = scoring, .bits = 2 << scoring, .stride = 3};
        for (int64_t i = 0; i < COUNT(kinds); i++) {
            c.kind = kinds[i];
            run_beam_search(topics[i], c);
        }
        c.kind = NORMAL;
        c.spoiled = true;
        run_beam_search("nan", c);
    }
    run_beam_search("equal", (beam_search_case){.kind = ALL_EQUAL});
    run_beam_search("duplicates", (beam_search_case){.kind = DUPLICATES, .effort = 40, .k = 33});
}

/* Shortlists that end at k, at their limit, at their room and at the end of the beam. */
static void sweep_shortlists(void) {
    static const struct {
        const char *topic;
        float slack;
    } slacks[] = {{"no-slack", -1}, {"slack", 2}, {"all-slack", 1e6f}};
    static const int64_t rooms[] = {31, 40, 70};
    for (int64_t i = 0; i < COUNT(slacks) * COUNT(rooms); i++)
        run_beam_search(slacks[i / 3].topic, (beam_search_case){.bits = 2,
                                                                .effort = 70,
                                                                .k = 31 + i % 3,
                                                                .room = rooms[i % 3],
                                                                .slack = slacks[i / 3].slack,
                                                                .forbidden = i % 2 ? 0.2 : 0,
                                                                .stride = 7});
}

static void sweep_sizes(void) {
    static const int64_t degrees[] = {2, 7, 32, 33, 64, 128}, efforts[] = {1, 2, 31, 32, 33, 64, 100, 257};
    for (int64_t i = 0; i < COUNT(degrees); i++) {
        beam_search_case c = {.degree = degrees[i], .nodes = 900, .stride = 3};
        run_beam_search("degree", c);
        c.keep = 1 + degrees[i] % 20;
        c.steps = 4 + 3 * i;
        c.stride = 11;
        run_beam_search("guided", c);
        c.at_random = true;
        if (i % 2) run_beam_search("at-random", c);
    }
    for (int64_t i = 0; i < COUNT(efforts); i++)
        run_beam_search("effort", (beam_search_case){.effort = efforts[i],
                                                     .k = i % 2 ? efforts[i] : 1,
                                                     .nodes = 1500,
                                                     .stride = 1 + efforts[i] / 8});
    run_beam_search(
        "effort",
        (beam_search_case){.effort = 1024, .k = 1024, .nodes = 1300, .degree = 4, .width = 8, .stride = 100});
    run_beam_search("effort", (beam_search_case){.effort = NF_MAX_EFFORT,
                                                 .k = 1024,
                                                 .room = 1500,
                                                 .nodes = 4200,
                                                 .degree = 4,
                                                 .width = 8,
                                                 .stride = 200,
                                                 .queries = MANY});
    run_beam_search("effort", (beam_search_case){.effort = NF_MAX_EFFORT,
                                                 .k = 1000,
                                                 .nodes = 9000,
                                                 .degree = 32,
                                                 .queries = 2,
                                                 .spare = ENOUGH_SPARE});
    run_beam_search("long", (beam_search_case){.kind = SORTED,
                                               .chain = true,
                                               .nodes = 3000,
                                               .degree = 64,
                                               .effort = 4,
                                               .entries = 1,
                                               .stride = 7});
    run_beam_search("small", (beam_search_case){.nodes = 1, .entries = 1});
    run_beam_search("small", (beam_search_case){.nodes = 9, .effort = 40, .k = 20});
    run_beam_search("batch", (beam_search_case){.queries = 1, .degree = 32, .effort = 64, .k = 10});
    run_beam_search("batch", (beam_search_case){.queries = 130, .degree = 32, .effort = 32, .k = 10});
    run_beam_search("batch", (beam_search_case){.queries = 9001, .stride = 9, .spare = ENOUGH_SPARE});
}

/* Large batches over many nodes, which the CPU takes in an order of its own. */
static void sweep_orders(void) {
    static const data_kind kinds[] = {BLOBS, ALL_EQUAL, NORMAL};
    for (nf_scoring scoring = NF_BY_DISTANCE; scoring <= NF_BY_INVERSION; scoring++)
        run_beam_search("reordered", (beam_search_case){.scoring = scoring,
                                                        .kind = kinds[scoring],
                                                        .queries = 1777,
                                                        .nodes = 33000,
                                                        .width = 9,
                                                        .effort = 8,
                                                        .own = true});
}

static void sweep_entries(void) {
    static const int64_t counts[] = {1, 33, 150};
    for (int64_t i = 0; i < COUNT(counts); i++) {
        run_beam_search("first", (beam_search_case){.entries = counts[i], .stride = 3});
        run_beam_search("mapped", (beam_search_case){.entries = counts[i], .mapped = true, .stride = 3});
        run_beam_search("own", (beam_search_case){.entries = counts[i], .own = true, .stride = 3});
        run_beam_search("own-mapped",
                        (beam_search_case){.entries = counts[i], .own = true, .mapped = true, .stride = 3});
    }
    beam_search_case portals = {
        .entries = (int64_t)NF_NEAREST_CENTRES * NF_PORTALS, .portals = true, .stride = 3};
    run_beam_search("portals", portals);
    portals.mapped = true;
    portals.centres = 2;
    run_beam_search("portals-mapped", portals);
    portals.recent = 32;
    run_beam_search("portals-recent", portals);
    run_beam_search("own-recent", (beam_search_case){.entries = 1, .own = true, .recent = 5, .stride = 3});
    run_beam_search("ordered", (beam_search_case){.queries = 4500, .nodes = 60, .effort = 4, .stride = 3});
    run_beam_search("allowed", (beam_search_case){.forbidden = 0.3, .effort = 70, .k = 35, .stride = 3});
    run_beam_search("allowed", (beam_search_case){.forbidden = 0.9, .effort = 40});
    run_beam_search("allowed-none", (beam_search_case){.forbidden = 1, .stride = 3});
}

void conform_beam_search(void) {
    sweep_codes();
    sweep_rows();
    sweep_shortlists();
    sweep_sizes();
    sweep_orders();
    sweep_entries();
    /* Each form of the GPU's kernel, on so few queries that racecheck is soon done. */
    run_beam_search("few", (beam_search_case){.queries = 3});
    run_beam_search("few-as-large", (beam_search_case){.queries = 3, .as_large_batch = true});
    run_beam_search("few-guided",
                    (beam_search_case){.queries = 3, .as_large_batch = true, .keep = 5, .steps = 9});
}
