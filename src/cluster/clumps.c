/* Clumps of near-duplicates, whose pairs are too many to list.
 *
 * A sample shows where they are, and some of its rows, no two within the distance, become leaders. A
 * candidate within the distance of a leader is a member of the nearest. By the triangle inequality, only a
 * row near a leader can match one of its members, and in a self-join it need not look if it is linked to that
 * leader. */
#include "cluster/duplicates.h"
#include "graph/steps/union_find.h"
#include "ops/steps/basic.h"

/* A leader has this many others of the sample within the distance. So of n rows, clumps of over about
 * 2 sqrt(n) are found, and listing all the pairs of the smaller ones costs no more than the cells do. */
enum { SAMPLED_PER_ROOT_ROW = 4, LEAST_FOLLOWERS = 4 };

/* Where both sets have a clump, a query in it sees a window of at least this many members. */
enum { LEAST_WINDOW = 128 };

/* Covers the rounding of three distances to float32. */
static const double SLACK = 1 + 0x1p-20;

typedef struct clump {
    int64_t first, size; /* among the sorted members */
    double reach;        /* the length from the leader beyond which no row matches a member */
    int64_t sure;        /* the queries within the distance of the leader */
    int64_t window;      /* 0 for none; window w begins at member w * window, and overlaps the next */
    int64_t bucket;      /* of all the members; the windows' follow */
} clump;

typedef struct clumps {
    nf_matcher *matcher;
    nf_source leaders;
    int64_t count, member_count;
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

/* Pairs the queries with the leaders whose members they might match, and records the leaders that they do. */
static nf_status find_near_rows(const clumps *self, nf_radius_search *near) {
    nf_matcher *matcher = self->matcher;
    double reach = 0;
    for (int64_t c = 0; c < self->count; c++)
        reach = fmax(reach, self->each[c].reach);
    *near = keeping(matcher, (float)(nf_distance_of_sum(matcher->options.metric, reach * reach) * SLACK));
    NF_TRY(nf_search_radius(near, &matcher->queries, &self->leaders, 0));
    for (const nf_pair_run *run = near->kept; run; run = run->next)
        for (const nf_close_pair *pair = run->pairs; pair < run->pairs + run->count; pair++) {
            if (pair->distance > matcher->search.radius) continue;
            nf_record_matches(matcher, pair, 1);
            self->each[self->clump_of[pair->id]].sure++;
        }
    return NF_OK;
}

/* Windows keep the pairs of a clump in proportion to its rows. Returns the number of buckets. */
static int64_t cut_windows(const clumps *self) {
    int64_t buckets = 0;
    for (clump *c = self->each; c < self->each + self->count; c++) {
        int64_t window = c->sure ? LEAST_WINDOW * (c->size + c->sure) / c->sure : c->size;
        if (!self->matcher->self_join && self->matcher->options.recall < 1 && 2 * window < c->size)
            c->window = window;
        c->bucket = buckets;
        buckets += 1 + (c->window ? nf_div_up(c->size, c->window) : 0);
    }
    return buckets;
}

static nf_status bucket_members(const clumps *self, int64_t buckets, nf_bucketed_rows *made) {
    nf_device *host = self->matcher->call->host;
    int64_t *starts, count = 0, bucket = 0;
    int32_t *rows;
    NF_NEW(host, starts, buckets + 1);
    NF_NEW(host, rows, 3 * self->member_count);
    for (const clump *c = self->each; c < self->each + self->count; c++)
        for (int64_t w = -1; w < (c->window ? nf_div_up(c->size, c->window) : 0); w++) {
            int64_t end = w < 0 ? c->size : nf_min((w + 1) * c->window + c->window / 4, c->size);
            starts[bucket++] = count;
            for (int64_t i = nf_max(w, 0) * c->window; i < end; i++)
                rows[count++] = nf_neighbor_id(self->members[c->first + i]);
        }
    starts[buckets] = count;
    *made = (nf_bucketed_rows){self->matcher->candidates, host, rows, starts};
    return NF_OK;
}

/* The bucket that a query near a leader must search, or -1. Its window holds the members that are as far from
 * the leader as it is, and so any copy of it. */
static int64_t bucket_for(const clumps *self, const nf_close_pair *pair) {
    const nf_matcher *matcher = self->matcher;
    const clump *c = &self->each[self->clump_of[pair->id]];
    if (length_of(self, pair->distance) > c->reach) return -1;
    if (matcher->self_join &&
        nf_root_of(matcher->matches, pair->query) == nf_root_of(matcher->matches, pair->id))
        return -1;
    if (!c->window || pair->distance > matcher->search.radius) return c->bucket;
    int64_t low = 0, high = c->size - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (nf_neighbor_distance(self->led[nf_neighbor_id(self->members[c->first + middle])]) <
            pair->distance)
            low = middle + 1;
        else
            high = middle;
    }
    return c->bucket + 1 + low / c->window;
}

static nf_status bucket_queries(const clumps *self, const nf_radius_search *near, int64_t buckets,
                                nf_bucketed_rows *made) {
    nf_device *host = self->matcher->call->host;
    int64_t *starts, count = 0;
    uint64_t *keys;
    int32_t *rows;
    NF_NEW(host, keys, near->count);
    for (const nf_pair_run *run = near->kept; run; run = run->next)
        for (const nf_close_pair *pair = run->pairs; pair < run->pairs + run->count; pair++) {
            int64_t bucket = bucket_for(self, pair);
            if (bucket >= 0) keys[count++] = nf_pair((uint32_t)bucket, (uint32_t)pair->query);
        }
    NF_NEW(host, starts, buckets + 1);
    NF_NEW(host, rows, count);
    NF_DO(host, sort, keys, count, 32, 32 + nf_bits_for(buckets));
    NF_EACH(host, label_starts, buckets + 1, .starts = starts, .sorted = keys, .count = count);
    NF_EACH(host, key_payloads, count, .payloads = rows, .keys = keys);
    *made = (nf_bucketed_rows){self->matcher->queries, host, rows, starts};
    return NF_OK;
}

static nf_status match_members(const clumps *self) {
    nf_radius_search near, search = self->matcher->search;
    nf_bucketed_rows queries, members;
    NF_TRY(find_near_rows(self, &near));
    int64_t buckets = cut_windows(self);
    NF_TRY(bucket_members(self, buckets, &members));
    NF_TRY(bucket_queries(self, &near, buckets, &queries));
    search.nearest_only = true; /* the members are linked already */
    return nf_search_radius_in_buckets(&search, &queries, &members, buckets, 0);
}

/* ---- Zero rows. Under cosine they match nothing nearer than 1, not even each other, but would fill a cell.
 * ---- */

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
