/* The beam search over a search graph. A thread takes turns among a few queries, so that the records and
 * edges of each arrive from memory while the others are scored. */
#include "cpu/heuristics.h"
#include "cpu/workers.h"

enum { SEARCHERS = 2, LEAST_VISITED_BITS = 10, MOST_VISITED_BITS = 16, GUIDED_RUN = 32 };

/* A task reads about this many bytes of records, which takes longer than starting a thread. */
enum { TASK_BYTES = 2 << 20 };

/* Ordered queries run in longer tasks, so that neighbours share a core's cache. */
enum { MOST_MERGED_TASKS = 16 };

/* A key of the beam sorts by (score, node). Its lowest bit is set once the node is expanded. */
typedef uint64_t beam_key;

static int32_t node_at(beam_key key) {
    return (int32_t)((uint32_t)key >> 1);
}

typedef struct batch {
    const nf_beam_search_job *job;
    const nf_code_kernels *kernels;
    int64_t task_queries;
    int visited_bits;
    uint64_t *order; /* the queries are in its low halves; NULL takes them as they come */
} batch;

typedef struct searcher {
    const nf_beam_search_job *job;
    int64_t query; /* -1 while it has none */
    int8_t *planes;

    beam_key *beam;     /* [effort] ascending, with room for a merge */
    int64_t size, open; /* every key before `open` is expanded */

    /* The last node met with each hash. One that is forgotten is scored again, and the beam refuses it. */
    int32_t *visited;
    int visited_bits;

    int64_t entered, steps;
    int32_t fresh[NF_MAX_DEGREE]; /* to be scored next */
    int64_t fresh_count;
    int64_t scored, expanded, shortlisted;
} searcher;

static void lay_out(const batch *all, nf_scratch *scratch, searcher *s) {
    const nf_beam_search_job *job = all->job;
    *s = (searcher){job, -1, .visited_bits = all->visited_bits};
    NF_CARVE(scratch, s->planes, nf_planes_bytes(&job->scorer.book));
    NF_CARVE(scratch, s->beam, job->effort + NF_MAX_DEGREE);
    NF_CARVE(scratch, s->visited, (int64_t)1 << s->visited_bits);
}

/* ---- Direction-guided selection ---- */

/* The bits in which the direction of each of a node's edges differs from the query's. */
static void count_disagreements(const searcher *s, int32_t node, int32_t *differing) {
    const nf_beam_search_job *job = s->job;
    int64_t words = job->scorer.book.dims / 32;
    for (int64_t e = 0; e < job->degree; e++)
        differing[e] = job->guidance.at_random ? (int32_t)(nf_random(node, e) % 1024) : 0;
    for (int32_t w = 0; !job->guidance.at_random && w < words; w++) {
        const uint32_t *signs = job->guidance.signs + (node * words + w) * job->degree;
        uint32_t wanted = 0;
        for (int32_t j = 0; j < 32; j++)
            wanted |= (uint32_t)nf_query_is_above(&job->scorer, s->query, node, 32 * w + j) << j;
        for (int64_t e = 0; e < job->degree; e++)
            differing[e] += __builtin_popcount(signs[e] ^ wanted);
    }
}

/* Copies the node's edges, with -1 for those that the guidance leaves out. */
static void guide(const searcher *s, int32_t node, int32_t *chosen) {
    const nf_beam_search_job *job = s->job;
    const int32_t *edges = job->edges + node * job->degree;
    int32_t keys[NF_MAX_DEGREE];
    count_disagreements(s, node, keys);
    for (int32_t e = 0; e < job->degree; e++)
        keys[e] = edges[e] < 0 ? INT32_MAX : keys[e] * GUIDED_RUN + e % GUIDED_RUN;
    for (int64_t e = 0; e < job->degree; e++) {
        int64_t first = e / GUIDED_RUN * GUIDED_RUN;
        int32_t rank = 0;
        for (int64_t other = first; other < nf_min(first + GUIDED_RUN, job->degree); other++)
            rank += keys[other] < keys[e];
        chosen[e] = rank < job->guidance.keep ? edges[e] : -1;
    }
}

/* ---- A turn ---- */

/* Keeps those of at most NF_MAX_DEGREE nodes that are new, and asks for their records. */
static void meet(searcher *s, const int32_t *nodes, int64_t count) {
    const nf_scorer *scorer = &s->job->scorer;
    int32_t *visited = s->visited;
    int64_t fresh = 0, bytes = nf_record_bytes(&scorer->book);
    int shift = 32 - s->visited_bits;
    for (int64_t i = 0; i < count; i++) {
        int32_t node = nodes[i], *slot = &visited[(uint32_t)node * 0x9e3779b1u >> shift];
        s->fresh[fresh] = node;
        fresh += (*slot != node) & (node >= 0);
        *slot = node;
    }
    const uint8_t *records = scorer->records;
    for (int64_t i = 0; i < fresh; i++) {
        const uint8_t *record = records + s->fresh[i] * bytes;
        for (int64_t at = 0; at < bytes; at += NF_CACHE_LINE)
            __builtin_prefetch(record + at);
    }
    s->fresh_count = fresh;
}

static void meet_entries(searcher *s) {
    const nf_beam_search_job *job = s->job;
    int32_t nodes[NF_MAX_DEGREE];
    int64_t count = nf_min(NF_MAX_DEGREE, job->entry_count - s->entered);
    for (int64_t i = 0; i < count; i++, s->entered++) {
        nodes[i] = nf_entry_of(job, s->query, s->entered);
        int32_t copies = 0;
        for (int64_t before = 0; before < i; before++)
            copies += nodes[before] == nodes[i];
        if (copies) nodes[i] = -1;
    }
    meet(s, nodes, count);
}

static void expand_next(searcher *s) {
    const nf_beam_search_job *job = s->job;
    int32_t node = node_at(s->beam[s->open]), chosen[NF_MAX_DEGREE];
    bool guided = job->guidance.signs && s->steps < job->guidance.steps;
    s->beam[s->open] |= 1;
    s->steps++;
    if (guided) guide(s, node, chosen);
    meet(s, guided ? chosen : job->edges + node * job->degree, job->degree);
}

/* The candidates' binary searches take their steps together, so that none waits for its own last load. */
static void find_places(const searcher *s, const beam_key *candidates, int64_t count, int64_t *places) {
    const beam_key *beam = s->beam;
    memset(places, 0, (size_t)count * sizeof *places);
    for (int64_t span = s->size; span > 1; span -= span / 2)
        for (int64_t i = 0; i < count; i++)
            places[i] += span / 2 & -(int64_t)(beam[places[i] + span / 2] < candidates[i]);
    for (int64_t i = 0; s->size && i < count; i++)
        places[i] += beam[places[i]] < candidates[i];
}

/* Merges distinct candidates into the beam, from the last, but for those that it holds. */
static void merge_candidates(searcher *s, beam_key *candidates, int64_t count) {
    const nf_beam_search_job *job = s->job;
    int64_t places[NF_MAX_DEGREE], kept = 0, end = s->size;
    uint8_t order[NF_MAX_DEGREE];
    beam_key *beam = s->beam;
    find_places(s, candidates, count, places);
    beam[s->size] = UINT64_MAX;
    for (int64_t i = 0; i < count; i++) {
        int64_t place = places[kept] = places[i];
        candidates[kept] = candidates[i];
        kept += beam[place] >> 1 != candidates[i] >> 1;
    }
    // NOLINTBEGIN(clang-analyzer-core.*): it cannot tell that kept <= count, nor that the ranks are distinct
    for (int64_t i = 0; i < kept; i++) {
        int64_t rank = 0;
        for (int64_t other = 0; other < kept; other++)
            rank += candidates[other] < candidates[i];
        order[rank] = (uint8_t)i;
        __builtin_prefetch(job->edges + node_at(candidates[i]) * job->degree);
        __builtin_prefetch(job->edges + (node_at(candidates[i]) + 1) * job->degree - 1);
    }
    for (int64_t rank = kept - 1; rank >= 0; rank--) {
        int64_t place = places[order[rank]];
        memmove(beam + place + rank + 1, beam + place, (size_t)(end - place) * sizeof *beam);
        beam[place + rank] = candidates[order[rank]];
        end = place;
    }
    // NOLINTEND(clang-analyzer-core.*)
    s->size = nf_min(s->size + kept, job->effort);
    s->open = nf_min(s->open, end);
}

static void score_fresh(const batch *all, searcher *s) {
    float scores[NF_MAX_DEGREE];
    all->kernels->score(&s->job->scorer, s->query, s->planes, s->fresh, s->fresh_count, scores);
    s->scored += s->fresh_count;

    /* Most fall short of a full beam, unpredictably, so they are sifted out without a branch. */
    beam_key candidates[NF_MAX_DEGREE],
        threshold = s->size == s->job->effort ? s->beam[s->size - 1] : UINT64_MAX;
    int64_t kept = 0;
    for (int64_t i = 0; i < s->fresh_count; i++) {
        candidates[kept] = nf_neighbor_at(scores[i], (int32_t)((uint32_t)s->fresh[i] << 1));
        kept += candidates[kept] < threshold;
    }
    if (kept) merge_candidates(s, candidates, kept);
    while (s->open < s->size && s->beam[s->open] & 1)
        s->open++;
}

/* ---- One query ---- */

static void begin_query(searcher *s, int64_t query) {
    const nf_scorer *scorer = &s->job->scorer;
    s->query = query;
    s->size = s->open = s->entered = s->steps = 0;
    memset(s->visited, 0xff, sizeof *s->visited << s->visited_bits);
    nf_cut_planes(scorer, query, s->planes);
    nf_prefetch(scorer->queries.products + query * scorer->book.centre_count,
                scorer->book.centre_count * (int64_t)sizeof(float));
}

static void end_query(searcher *s) {
    const nf_beam_search_job *job = s->job;
    nf_neighbor *list = job->shortlists + s->query * job->room;
    int64_t count = 0;
    float limit = INFINITY;
    for (int64_t i = 0; i < s->size && count < job->room; i++) {
        int32_t node = node_at(s->beam[i]);
        if (nf_neighbor_distance(s->beam[i]) > limit) break;
        if (job->allowed && !nf_has_bit(job->allowed, node)) continue;
        list[count++] = nf_neighbor_as(s->beam[i], node);
        if (count == job->k) limit = nf_rerank_limit(job, s->query, list[count - 1]);
    }
    if (job->crowded)
        job->crowded[s->query] =
            s->size == job->effort && nf_neighbor_distance(s->beam[s->size - 1]) <= limit;
    s->expanded += s->steps;
    s->shortlisted += count;
    while (count < job->room)
        list[count++] = NF_NO_NEIGHBOR;
    s->query = -1;
}

static void search_task(void *argument, int64_t task, nf_scratch scratch) {
    const batch *all = argument;
    const nf_beam_search_job *job = all->job;
    int64_t next = task * all->task_queries,
            end = nf_min(next + all->task_queries, job->scorer.queries.count);
    searcher searchers[SEARCHERS];
    for (int i = 0; i < SEARCHERS; i++)
        lay_out(all, &scratch, &searchers[i]);
    for (int64_t left = end - next; left;) {
        for (searcher *s = searchers; s < searchers + SEARCHERS; s++) {
            if (s->query < 0 && next == end) continue;
            if (s->query < 0) {
                begin_query(s, all->order ? (uint32_t)all->order[next] : next);
                next++;
            } else {
                score_fresh(all, s);
            }
            if (s->entered < job->entry_count) {
                meet_entries(s);
            } else if (s->open < s->size) {
                expand_next(s);
            } else {
                end_query(s);
                left--;
            }
        }
    }
    for (const searcher *s = searchers; job->tally && s < searchers + SEARCHERS; s++) {
        nf_atomic_add(&job->tally[0], s->scored);
        nf_atomic_add(&job->tally[1], s->expanded);
        nf_atomic_add(&job->tally[2], s->shortlisted);
    }
}

/* ---- The batch ---- */

/* Like queries become neighbours, so that each finds nodes that the ones before it left in the cache. */
static nf_status order_by_centre(nf_device *device, const nf_scorer *scorer, uint64_t *order) {
    for (int64_t i = 0; i < scorer->queries.count; i++) {
        const uint8_t *nearest = scorer->queries.fits[i].nearest;
        order[i] = nf_pair((uint32_t)nearest[0] << 8 | nearest[1], (uint32_t)i);
    }
    return device->table->sort(device, order, scorer->queries.count, 32, 48);
}

nf_status nf_cpu_beam_search(nf_device *device, const nf_beam_search_job *job) {
    int64_t mark = nf_mark(device), count = job->scorer.queries.count;
    int64_t met = job->effort * job->degree + job->entry_count;
    batch all = {job, nf_cpu_isa(device)->codes,
                 nf_max(TASK_BYTES / (met * (nf_record_bytes(&job->scorer.book) + NF_CACHE_LINE)), SEARCHERS),
                 (int)nf_clamp(nf_bits_for(2 * met), LEAST_VISITED_BITS, MOST_VISITED_BITS), NULL};
    nf_scratch measured = {0};
    lay_out(&all, &measured, &(searcher){0});
    nf_workers workers;
    NF_TRY(nf_make_workers(device, SEARCHERS * measured.used, &workers));
    if (nf_query_order_pays(device, job)) {
        NF_NEW(device, all.order, count);
        NF_TRY(order_by_centre(device, &job->scorer, all.order));
        all.task_queries *= nf_clamp(count / (all.task_queries * workers.size * 8), 1, MOST_MERGED_TASKS);
    }
    NF_TRY(nf_run_workers(&workers, nf_div_up(count, all.task_queries), search_task, &all));
    nf_release(device, mark);
    return NF_OK;
}
