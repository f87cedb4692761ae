/* Clumps of near-duplicates, whose pairs are too many to list.
 *
 * A sample shows where they are, and some of its rows, no two within the distance, become leaders. A
 * candidate within the distance of a leader is a member of the nearest. By the triangle inequality, only a
 * row near a leader can match one of its members, and in a self-join it need not look if it is linked to that
 * leader.
 *
 * Where both of two sets have many rows in a clump, a query first looks for a copy of itself among a few of
 * the members. No bound tells which other member is nearest, so the queries without one search them all. */
#include "cluster/duplicates.h"
#include "graph/steps/union_find.h"
#include "neighbors/dedup.h"
#include "ops/steps/basic.h"

/* A leader has this many others of the sample within the distance. So of n rows, clumps of over about
 * 2 sqrt(n) are found, and listing all the pairs of the smaller ones costs no more than the cells do. */
enum { SAMPLED_PER_ROOT_ROW = 4, LEAST_FOLLOWERS = 4 };

/* A query looks for its copy in a window of at least this many members. */
enum { LEAST_WINDOW = 128 };

/* Where clumps lie close together, they are taken in batches, in each of which a row is near about this many.
 * That bounds the memory, and a row that one batch has linked need not look in the next. */
enum { NEAR_CLUMPS = 8 };

/* Covers the rounding of three distances to float32. */
static const double SLACK = 1 + 0x1p-20;

typedef struct clump {
    int64_t first, size; /* among the sorted members */
    double reach;        /* the length from the leader beyond which no row matches a member */
    int64_t sure;        /* the queries within the distance of the leader */
    int64_t window;      /* window w begins at member w * window, and overlaps the next; one may hold all */
    int64_t bucket;      /* of its first window */
} clump;

typedef struct clumps {
    nf_matcher *matcher;
    nf_source leaders;
    int64_t count, member_count;
    int64_t skipped;   /* in a batch, the clumps before `each` */
    int32_t *clump_of; /* [candidates] of a leader; else not 0 for a sampled row that one is near */
    nf_neighbor *led;  /* [candidates] the nearest leader within the distance */
    uint64_t *members; /* (clump, row), and within a clump by the distance to its leader */
    clump *each;
} clumps;

static nf_radius_search keeping(const nf_matcher *matcher, float radius) {
    return (nf_radius_search){matcher->call, matcher->search.scaling, .radius = radius};
}

static int64_t sample_size(int64_t rows) {
    return nf_min(rows, (int64_t)(SAMPLED_PER_ROOT_ROW * sqrt((double)rows)));
}

static nf_status choose_leaders(clumps *self) {
    const nf_matcher *matcher = self->matcher;
    nf_call *call = matcher->call;
    int64_t rows = matcher->candidates.rows.count, count = 0, mark = nf_mark(call->device);
    int64_t sampled = sample_size(rows);
    nf_radius_search search = keeping(matcher, matcher->search.radius);
    nf_source sample;
    search.skips_self = true;
    NF_TRY(nf_sample(call, &matcher->candidates, sampled, nf_random(matcher->options.seed, 0), &sample));
    NF_TRY(nf_search_radius(&search, &sample, &sample, 0));
    nf_release(call->device, mark);
    if (search.count <= LEAST_FOLLOWERS) return NF_OK;

    uint64_t *edges;
    int32_t *leaders;
    NF_NEW(call->host, edges, search.count);
    NF_NEW(call->host, leaders, sampled);
    NF_NEW_FILLED(call->host, self->clump_of, rows, 0);
    for (const nf_pair_run *run = search.kept; run; run = run->next)
        for (int64_t i = 0; i < run->count; i++)
            edges[count++] = nf_pair((uint32_t)run->pairs[i].query, (uint32_t)run->pairs[i].id);
    NF_DO(call->host, sort, edges, count, 32, 32 + nf_bits_for(rows));
    for (int64_t first = 0, end = 0; first < count; first = end) {
        int32_t row = (int32_t)(edges[first] >> 32);
        while (end < count && (int32_t)(edges[end] >> 32) == row)
            end++;
        if (end - first < LEAST_FOLLOWERS || self->clump_of[row]) continue;
        for (int64_t e = first; e < end; e++)
            self->clump_of[(uint32_t)edges[e]] = -1;
        self->clump_of[row] = (int32_t)self->count;
        leaders[self->count++] = row;
    }
    return nf_pick_held(call, &matcher->candidates, call->host, leaders, self->count, &self->leaders);
}

static void note_leaders(void *argument, const nf_close_pair *pairs, int64_t count) {
    const clumps *self = argument;
    for (const nf_close_pair *pair = pairs; pair < pairs + count; pair++) {
        nf_neighbor leader = nf_neighbor_at(pair->distance, pair->id);
        if (leader < self->led[pair->query]) self->led[pair->query] = leader;
    }
}

static double length_of(const clumps *self, float distance) {
    return nf_length_of_distance(self->matcher->options.metric, distance);
}

/* Sorts the members, and lists the other candidates in `loose`. */
static nf_status gather_members(clumps *self, int32_t *loose) {
    const nf_matcher *matcher = self->matcher;
    nf_device *host = matcher->call->host;
    int64_t rows = matcher->candidates.rows.count, count = 0;
    nf_radius_search search = keeping(matcher, matcher->search.radius);
    search.nearest_only = true;
    search.visit = note_leaders;
    search.argument = self;
    NF_NEW_FILLED(host, self->led, rows, 0xff);
    NF_NEW(host, self->members, rows);
    NF_NEW_FILLED(host, self->each, self->count, 0);
    NF_TRY(nf_search_radius(&search, &matcher->candidates, &self->leaders, 0));
    for (int64_t row = 0; row < rows; row++)
        if (self->led[row] == UINT64_MAX)
            *loose++ = (int32_t)row;
        else
            self->members[count++] = nf_neighbor_as(self->led[row], (int32_t)row);
    self->member_count = count;
    NF_DO(host, sort, self->members, count, 32, 64);
    for (int64_t i = 0; i < count; i++) {
        int32_t row = nf_neighbor_id(self->members[i]),
                number = self->clump_of[nf_neighbor_id(self->led[row])];
        clump *own = &self->each[number];
        own->size++;
        own->reach =
            (length_of(self, nf_neighbor_distance(self->led[row])) + length_of(self, search.radius)) * SLACK;
        self->members[i] = nf_pair((uint32_t)number, (uint32_t)row);
    }
    for (int64_t c = 1; c < self->count; c++)
        self->each[c].first = self->each[c - 1].first + self->each[c - 1].size;
    return host->table->sort(host, self->members, count, 32, 32 + nf_bits_for(self->count));
}

/* A search that pairs queries with the leaders whose members they might match. */
static nf_radius_search within_reach(const clumps *self) {
    double reach = 0;
    for (int64_t c = 0; c < self->count; c++)
        reach = fmax(reach, self->each[c].reach);
    return keeping(self->matcher,
                   (float)(nf_distance_of_sum(self->matcher->options.metric, reach * reach) * SLACK));
}

static clump *led_by(const clumps *self, int32_t leader) {
    return &self->each[self->clump_of[leader] - self->skipped];
}

/* Also records the leaders that the queries do match. */
static nf_status find_near_rows(const clumps *self, nf_radius_search *near) {
    nf_matcher *matcher = self->matcher;
    *near = within_reach(self);
    NF_TRY(nf_search_radius(near, &matcher->queries, &self->leaders, 0));
    for (const nf_pair_run *run = near->kept; run; run = run->next)
        for (const nf_close_pair *pair = run->pairs; pair < run->pairs + run->count; pair++) {
            if (pair->distance > matcher->search.radius) continue;
            nf_record_matches(matcher, pair, 1);
            led_by(self, pair->id)->sure++;
        }
    return NF_OK;
}

/* Windows keep the pairs of a clump in proportion to its rows. Returns the number of them all. */
static int64_t cut_windows(const clumps *self) {
    int64_t buckets = 0;
    for (clump *c = self->each; c < self->each + self->count; c++) {
        int64_t window = c->sure ? LEAST_WINDOW * (c->size + c->sure) / c->sure : c->size;
        c->window = !self->matcher->self_join && 2 * window < c->size ? window : nf_max(c->size, 1);
        c->bucket = buckets;
        buckets += nf_div_up(c->size, c->window);
    }
    return buckets;
}

/* From (bucket, row) keys. A bucket's rows ascend, so the lowest wins a tie however the search is cut. */
static nf_status fill_buckets(nf_device *host, uint64_t *keys, int64_t count, int64_t buckets,
                              nf_bucketed_rows *made) {
    int64_t *starts;
    int32_t *rows;
    NF_NEW(host, starts, buckets + 1);
    NF_NEW(host, rows, count);
    NF_DO(host, sort, keys, count, 0, 32 + nf_bits_for(buckets));
    NF_EACH(host, label_starts, buckets + 1, .starts = starts, .sorted = keys, .count = count);
    NF_EACH(host, key_payloads, count, .payloads = rows, .keys = keys);
    *made = (nf_bucketed_rows){made->source, host, rows, starts};
    return NF_OK;
}

static nf_status bucket_members(const clumps *self, int64_t buckets, nf_bucketed_rows *made) {
    nf_device *host = self->matcher->call->host;
    int64_t count = 0;
    uint64_t *keys;
    NF_NEW(host, keys, 2 * self->member_count);
    for (const clump *c = self->each; c < self->each + self->count; c++)
        for (int64_t w = 0; w * c->window < c->size; w++)
            for (int64_t i = w * c->window; i < nf_min((w + 1) * c->window + c->window / 4, c->size); i++)
                keys[count++] = nf_pair((uint32_t)(c->bucket + w), (uint32_t)self->members[c->first + i]);
    made->source = self->matcher->candidates;
    return fill_buckets(host, keys, count, buckets, made);
}

/* These two give the bucket that a query within a clump's reach must search, or -1. */
typedef int64_t (*bucket_chooser)(const clumps *self, const clump *c, const nf_close_pair *pair);

/* The members that are as far from the leader as the query is, and so any copy of it. */
static int64_t window_for(const clumps *self, const clump *c, const nf_close_pair *pair) {
    const nf_matcher *matcher = self->matcher;
    if (matcher->self_join)
        return nf_root_of(matcher->matches, pair->query) == nf_root_of(matcher->matches, pair->id)
                   ? -1
                   : c->bucket;
    int64_t low = 0, high = c->size - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (nf_neighbor_distance(self->led[nf_neighbor_id(self->members[c->first + middle])]) <
            pair->distance)
            low = middle + 1;
        else
            high = middle;
    }
    return c->bucket + low / c->window;
}

/* The whole clump, where a window was only part of it and held no copy. */
static int64_t clump_for(const clumps *self, const clump *c, const nf_close_pair *pair) {
    bool has_copy = nf_is_close((nf_neighbor)self->matcher->matches[pair->query], 0);
    return c->window < c->size && !has_copy ? c - self->each : -1;
}

static nf_status bucket_queries(const clumps *self, const nf_radius_search *near, bucket_chooser choose,
                                int64_t buckets, nf_bucketed_rows *made) {
    nf_device *host = self->matcher->call->host;
    int64_t count = 0;
    uint64_t *keys;
    NF_NEW(host, keys, near->count);
    for (const nf_pair_run *run = near->kept; run; run = run->next)
        for (const nf_close_pair *pair = run->pairs; pair < run->pairs + run->count; pair++) {
            const clump *c = led_by(self, pair->id);
            int64_t bucket =
                c->size && length_of(self, pair->distance) <= c->reach ? choose(self, c, pair) : -1;
            if (bucket >= 0) keys[count++] = nf_pair((uint32_t)bucket, (uint32_t)pair->query);
        }
    made->source = self->matcher->queries;
    return fill_buckets(host, keys, count, buckets, made);
}

/* Rounded rows that tie are all measured directly, which is many times slower. So identical members count
 * once, and the rounding is centred on the clump. */
static nf_status distinct_members(const clumps *self, const clump *c, nf_source *distinct,
                                  nf_scaling *scaling) {
    const nf_matcher *matcher = self->matcher;
    nf_call *call = matcher->call;
    int32_t *rows, *firsts;
    nf_dedup dedup;
    NF_DO(call->host, sort, self->members + c->first, c->size, 0, 32);
    NF_NEW(call->host, rows, c->size);
    NF_EACH(call->host, key_payloads, c->size, .payloads = rows, .keys = self->members + c->first);
    NF_TRY(nf_pick_held(call, &matcher->candidates, call->host, rows, c->size, distinct));
    NF_TRY(nf_deduplicate(call, distinct, matcher->options.metric, &dedup));
    NF_TRY(nf_first_rows(call, &dedup, &firsts));
    if (firsts) NF_TRY(nf_pick(call, distinct, firsts, dedup.source.rows.count, distinct));
    nf_box_cover(&dedup.box, &matcher->box);
    return nf_choose_scaling(call, &dedup.box, matcher->options.metric, scaling);
}

static nf_status search_whole_clumps(const clumps *self, const nf_radius_search *near) {
    const nf_matcher *matcher = self->matcher;
    nf_call *call = matcher->call;
    nf_radius_search search = matcher->search;
    nf_bucketed_rows waiting;
    NF_TRY(bucket_queries(self, near, clump_for, self->count, &waiting));
    for (int64_t c = 0, mark = nf_mark(call->device), host_mark = nf_mark(call->host); c < self->count; c++) {
        int64_t first = waiting.starts[c], count = waiting.starts[c + 1] - first;
        if (!count) continue;
        nf_share own = nf_own_share(call, count, 1);
        nf_source queries, members;
        NF_TRY(distinct_members(self, &self->each[c], &members, &search.scaling));
        NF_TRY(nf_pick_held(call, &matcher->queries, call->host, waiting.members + first + own.first,
                            own.count, &queries));
        NF_TRY(nf_search_radius(&search, &queries, &members, 0));
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
    }
    return NF_OK;
}

/* Every rank ends with the same matches, from which they all plan the next search. */
static nf_status match_batch(const clumps *self) {
    nf_radius_search near, search = self->matcher->search;
    nf_bucketed_rows queries, members;
    NF_TRY(find_near_rows(self, &near));
    int64_t buckets = cut_windows(self);
    NF_TRY(bucket_members(self, buckets, &members));
    NF_TRY(bucket_queries(self, &near, window_for, buckets, &queries));
    search.nearest_only = true; /* the members are linked already */
    NF_TRY(nf_search_radius_in_buckets(&search, &queries, &members, buckets, 0));
    NF_TRY(nf_pool_matches(self->matcher));
    if (self->matcher->self_join) return NF_OK;
    NF_TRY(search_whole_clumps(self, &near));
    return nf_pool_matches(self->matcher);
}

static nf_status match_members(const clumps *self) {
    const nf_matcher *matcher = self->matcher;
    nf_call *call = matcher->call;
    int64_t sampled = sample_size(matcher->queries.rows.count);
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_radius_search near = within_reach(self);
    nf_source sample;
    NF_TRY(nf_sample(call, &matcher->queries, sampled, nf_random(matcher->options.seed, 0), &sample));
    NF_TRY(nf_search_radius(&near, &sample, &self->leaders, 0));
    int64_t step = nf_div_up(self->count, 1 + near.count / (sampled * NEAR_CLUMPS));
    for (clumps batch = *self; batch.skipped < self->count; batch.skipped += step) {
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
        batch.count = nf_min(step, self->count - batch.skipped);
        batch.each = self->each + batch.skipped;
        batch.leaders = nf_source_slice(&self->leaders, batch.skipped, batch.count);
        NF_TRY(match_batch(&batch));
    }
    return NF_OK;
}

/* ---- Zero rows ----
 *
 * Under cosine they match nothing nearer than 1, not even each other, but would fill a cell. */

typedef struct row_filter {
    const nf_matcher *matcher;
    int32_t *kept;
    int64_t count;
} row_filter;

static nf_status keep_nonzero(void *argument, const nf_rows *chunk, int64_t first) {
    row_filter *self = argument;
    nf_call *call = self->matcher->call;
    int64_t mark = nf_mark(call->host);
    nf_points points;
    const double *inverse_norms;
    NF_TRY(nf_measure(call, chunk, &self->matcher->search.scaling, &points));
    NF_BRING(call, call->device, call->host, points.inverse_norms, chunk->count, &inverse_norms);
    for (int64_t i = 0; i < chunk->count; i++)
        if (inverse_norms[i] != 0) self->kept[self->count++] = (int32_t)(first + i);
    nf_release(call->host, mark);
    return NF_OK;
}

/* Only where a sample shows a clump of them. */
static nf_status drop_zero_rows(const nf_matcher *matcher, nf_source *loose) {
    nf_call *call = matcher->call;
    int64_t rows = loose->rows.count, sampled = sample_size(rows), mark = nf_mark(call->device);
    if (!nf_normalises(matcher->options.metric) || matcher->search.radius >= 1 || !rows) return NF_OK;
    row_filter filter = {.matcher = matcher};
    nf_source sample;
    NF_NEW(call->host, filter.kept, rows);
    NF_TRY(nf_sample(call, loose, sampled, nf_random(matcher->options.seed, 0), &sample));
    NF_TRY(nf_stream(call, &sample, sizeof(double), keep_nonzero, &filter));
    nf_release(call->device, mark);
    if (sampled - filter.count <= LEAST_FOLLOWERS) return NF_OK;
    filter.count = 0;
    NF_TRY(nf_stream(call, loose, sizeof(double), keep_nonzero, &filter));
    return nf_pick_held(call, loose, call->host, filter.kept, filter.count, loose);
}

nf_status nf_match_clumps(nf_matcher *matcher, nf_source *loose) {
    nf_call *call = matcher->call;
    int64_t rows = matcher->candidates.rows.count;
    clumps self = {.matcher = matcher};
    int32_t *others;
    NF_NEW(call->host, others, rows);
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    NF_TRY(choose_leaders(&self));
    if (self.count) {
        NF_TRY(gather_members(&self, others));
        NF_TRY(match_members(&self));
    }
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    *loose = matcher->candidates;
    if (self.count) {
        NF_TRY(nf_tell(call, NF_NOTE, "%lld rows are in large clumps", (long long)self.member_count));
        NF_TRY(nf_pick_held(call, loose, call->host, others, rows - self.member_count, loose));
    }
    return drop_zero_rows(matcher, loose);
}
