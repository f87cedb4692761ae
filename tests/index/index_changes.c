/* Runs of random changes to an index that starts empty, against a table of which row each id has. */
#include "index/filter.h"
#include "index/index_tests.h"

#include <stdio.h>
#include <stdlib.h>

/* The first NAMED ids are chosen by the test, and the others by the index. */
enum { WIDTH = 7, POOL = 800, NAMED = 600, IDS = 700, STEPS = 70, FILTERS = 3, BATCH = 40, K = 10 };

typedef struct changes_case {
    nf_metric metric;
    int64_t shards, degree, bits;
    bool ascending; /* the named ids, or else they are out of order, and in both halves of the word */
} changes_case;

typedef struct model {
    trial *t;
    const changes_case *c;
    float pool[POOL][WIDTH];
    int64_t ids[IDS], known, greatest;
    int row_of[IDS]; /* in the pool; -1 for an id that is not in the index */
    nf_index *index;
    nf_filter *filters[FILTERS];
} model;

/* Small whole numbers, so that distances tie. Some rows are zero, and some are twice another. */
static void draw_pool(model *m) {
    for (int i = 0; i < POOL; i++)
        for (int j = 0; j < WIDTH; j++)
            m->pool[i][j] = i % 300 == 0  ? 0
                            : i % 50 == 2 ? 2 * m->pool[i - 1][j]
                                          : (float)(draw_below(m->t, 7) - 2);
}

/* ---- Filters: one allows, one denies, and one does both. The last is no filter. ---- */

static bool is_allowed(int64_t entry) {
    return entry < NAMED && entry % 3;
}

static bool is_denied(int64_t entry) {
    return entry < NAMED && entry % 5 == 0;
}

static bool passes(const model *m, int filter, int64_t entry) {
    bool allows = filter == 0 || filter == 2, denies = filter == 1 || filter == 2;
    return m->row_of[entry] >= 0 && (!allows || is_allowed(entry)) && !(denies && is_denied(entry));
}

static nf_filter *new_filter(const model *m, int filter) {
    int64_t allowed[NAMED], denied[NAMED];
    nf_matrix allow = integers(allowed, 0, 1), deny = integers(denied, 0, 1);
    nf_filter *made;
    for (int64_t entry = NAMED - 1; entry >= 0; entry--) {
        if (is_allowed(entry)) allowed[allow.rows++] = m->ids[entry];
        if (is_denied(entry)) denied[deny.rows++] = m->ids[entry];
    }
    MUST(nf_index_filter(&context, m->index, filter != 1 ? &allow : NULL, filter != 0 ? &deny : NULL, &made,
                         &error));
    return made;
}

static void renew_filters(model *m) {
    for (int filter = 0; filter < FILTERS; filter++) {
        nf_filter_free(m->filters[filter]);
        m->filters[filter] = m->index ? new_filter(m, filter) : NULL;
    }
}

static bool same_bits(const nf_array *a, const nf_array *b, int64_t count) {
    return !memcmp(nf_host_items(a), nf_host_items(b), (size_t)nf_div_up(count, 32) * sizeof(uint32_t));
}

static void expect_up_to_date(const model *m, int filter) {
    const nf_contents *index = &m->index->contents;
    nf_filter *kept = m->filters[filter], *fresh = new_filter(m, filter);
    bool same = same_bits(kept->slots, fresh->slots, index->ids.count);
    for (int64_t s = 0; s < index->shard_count; s++)
        same &= kept->allowed_counts[s] == fresh->allowed_counts[s] &&
                same_bits(kept->nodes[s], fresh->nodes[s], index->shards[s].nodes);
    EXPECT(same, "filter %d differs from a new one", filter);
    nf_filter_free(fresh);
}

/* ---- Judging ---- */

static int64_t entry_of(const model *m, int64_t id) {
    for (int64_t entry = 0; entry < m->known; entry++)
        if (m->ids[entry] == id) return entry;
    return -1;
}

static void expect_lookups(const model *m) {
    static float rows[IDS][WIDTH];
    uint8_t found[IDS];
    int64_t live[IDS];
    nf_matrix all = integers((void *)m->ids, m->known, 1), flags = {found, NF_UINT8, NF_HOST, m->known, 1, 0},
              named = integers(live, 0, 1);
    MUST(nf_index_contains(&context, m->index, &all, &flags, &error));
    for (int64_t entry = 0; entry < m->known; entry++) {
        EXPECT(found[entry] == (m->row_of[entry] >= 0), "contains is wrong of %lld",
               (long long)m->ids[entry]);
        if (m->row_of[entry] >= 0) live[named.rows++] = m->ids[entry];
    }
    nf_matrix got = floats(rows, named.rows, WIDTH);
    MUST(nf_index_get(&context, m->index, &named, &got, &error));
    for (int64_t entry = 0, i = 0; entry < m->known; entry++)
        for (int j = 0; m->row_of[entry] >= 0 && j < WIDTH; j++, i++)
            EXPECT(rows[i / WIDTH][j] == m->pool[m->row_of[entry]][j], "id %lld has the wrong row",
                   (long long)m->ids[entry]);

    nf_index_info info = NF_INDEX_INFO_INIT;
    nf_arrays *listed;
    nf_index_describe(m->index, &info);
    MUST(nf_index_ids(&context, m->index, &listed, &error));
    const int64_t *ids = listed->items[0].matrix.data, count = listed->items[0].matrix.rows;
    EXPECT(info.rows == named.rows && count == named.rows, "%lld rows and %lld ids, wanted %lld",
           (long long)info.rows, (long long)count, (long long)named.rows);
    EXPECT(info.greatest_id == m->greatest, "the greatest id is %lld, wanted %lld",
           (long long)info.greatest_id, (long long)m->greatest);
    for (int64_t i = 0; i < count; i++) {
        int64_t entry = entry_of(m, ids[i]);
        EXPECT(entry >= 0 && m->row_of[entry] >= 0 && (!i || ids[i - 1] < ids[i]), "%lld is listed wrongly",
               (long long)ids[i]);
    }
    nf_arrays_free(listed);
}

static double distance_between(nf_metric metric, const float *a, const float *b) {
    double ab = 0, aa = 0, bb = 0;
    for (int j = 0; j < WIDTH; j++) {
        ab += a[j] * b[j];
        aa += a[j] * a[j];
        bb += b[j] * b[j];
    }
    return metric == NF_DOT         ? -ab
           : metric == NF_EUCLIDEAN ? sqrt(aa + bb - 2 * ab)
                                    : 1 - ab / fmax(sqrt(aa * bb), 1);
}

typedef struct answers {
    float distances[IDS];
    int64_t ids[IDS];
} answers;

static void search(const model *m, const float *query, int64_t count, int64_t k, nf_search_options options,
                   answers *found) {
    float copies[BATCH][WIDTH];
    for (int64_t i = 0; i < count; i++)
        memcpy(copies[i], query, sizeof *copies);
    nf_matrix queries = floats(copies, count, WIDTH), distances = floats(found->distances, count, k),
              indices = integers(found->ids, count, k);
    MUST(nf_index_search(&context, m->index, &queries, &options, &distances, &indices, &error));
}

/* Every id that passes, once, at its distance, by (distance, id). */
static void expect_everything(const model *m, int filter, const float *query, const answers *all) {
    int64_t count = 0;
    for (int64_t entry = 0; entry < m->known; entry++)
        count += passes(m, filter, entry);
    for (int64_t n = 0; n < IDS; n++) {
        int64_t entry = n < count ? entry_of(m, all->ids[n]) : -1;
        bool listed = entry >= 0 && passes(m, filter, entry);
        EXPECT(n < count ? listed : all->ids[n] == -1, "place %lld of %lld has the id %lld", (long long)n,
               (long long)count, (long long)all->ids[n]);
        if (!listed) continue;
        const float *distance = &all->distances[n];
        EXPECT(fabs(*distance - distance_between(m->c->metric, query, m->pool[m->row_of[entry]])) < 1e-5,
               "id %lld is at the wrong distance", (long long)all->ids[n]);
        EXPECT(!n || *distance > distance[-1] || (*distance == distance[-1] && all->ids[n] > all->ids[n - 1]),
               "place %lld is out of order", (long long)n);
    }
}

/* The other filters fall behind by several changes. */
static void expect_searches(const model *m) {
    static answers all, other;
    int filter = (int)draw_below(m->t, FILTERS + 1);
    const float *query = m->pool[draw_below(m->t, POOL)];
    nf_filter *const own = filter < FILTERS ? m->filters[filter] : NULL;
    nf_search_options exact = {sizeof exact, .recall = 1, .filters = &own, .filter_count = 1}, wide = exact;
    wide.effort = POOL + IDS;
    search(m, query, 1, IDS, exact, &all);
    expect_everything(m, filter, query, &all);
    if (own) expect_up_to_date(m, filter);
    search(m, query, 1, IDS, wide, &other);
    expect_everything(m, filter, query, &other);
    for (int64_t count = 1; count <= BATCH; count += BATCH - 1) {
        search(m, query, count, K, exact, &other);
        for (int64_t i = 0; i < count * K; i++)
            EXPECT(other.ids[i] == all.ids[i % K], "a scan for %lld has %lld in place %lld, wanted %lld",
                   (long long)count, (long long)other.ids[i], (long long)i, (long long)all.ids[i % K]);
    }
}

/* ---- Changes ---- */

typedef enum change_kind { ADD, REPLACE, NUMBER, REMOVE } change_kind;

typedef struct change {
    change_kind kind;
    int64_t count, entries[IDS], ids[IDS], added[IDS];
    int rows[IDS];
    float values[IDS][WIDTH];
} change;

/* Most are small, so that graphs are patched for a while between the times that they are made afresh. */
static void draw_change(const model *m, int step, change *made) {
    static const change_kind kinds[] = {ADD, ADD, ADD, REPLACE, REPLACE, NUMBER, REMOVE, REMOVE};
    static const int64_t sizes[] = {0, 1, 1, 1, 2, 3, 5, 8, 8, 20, 40, 150};
    made->kind = step == 8 || step == STEPS - 5 ? ADD
                 : step == STEPS - 8            ? REMOVE
                                                : kinds[draw_below(m->t, COUNT(kinds))];
    int64_t size = step == 8           ? NAMED * 2 / 3
                   : step == STEPS - 8 ? IDS
                                       : sizes[draw_below(m->t, COUNT(sizes))];
    bool in_order = m->c->ascending && made->kind == ADD, alike = !draw_below(m->t, 6) && size < 100;
    made->count = 0;
    for (int64_t i = 0; i < m->known && made->count < size; i++) {
        int64_t at = made->count, entry = in_order ? i : nf_shuffled(m->t->seed + step, i, m->known);
        if (made->kind == NUMBER) entry = m->known + i;
        if (entry == IDS) break;
        if (made->kind == (m->row_of[entry] < 0 ? REMOVE : ADD)) continue;
        made->entries[made->count++] = entry;
        made->ids[at] = made->kind == NUMBER ? m->greatest + 1 + i : m->ids[entry];
        made->rows[at] = alike && at ? made->rows[0] : (int)draw_below(m->t, POOL);
        memcpy(made->values[at], m->pool[made->rows[at]], sizeof *m->pool);
    }
    if (made->kind == REMOVE && made->count > 2 && size < IDS) {
        made->entries[2] = made->entries[0];
        made->ids[2] = made->ids[0];
    }
}

static nf_status attempt(const model *m, change *c) {
    nf_matrix data = floats(c->values, c->count, WIDTH), ids = integers(c->ids, c->count, 1),
              added = integers(c->added, c->count, 1);
    nf_insert_options options = {sizeof options, c->kind == NUMBER ? NULL : &ids, c->kind == REPLACE, &added};
    return c->kind == REMOVE ? nf_index_remove(&context, m->index, &ids, &error)
                             : nf_index_insert(&context, m->index, &data, &options, &error);
}

/* Every third change first meets a failed allocation, and is then given up. */
static void make_change(model *m, int step) {
    static change c;
    draw_change(m, step, &c);
    bool may_fail = c.count < 100 && !draw_below(m->t, 3);
    fail_allocation(&internal, may_fail ? 1 + draw_below(m->t, 1 << draw_below(m->t, 9)) : 0);
    nf_status status = attempt(m, &c);
    fail_allocation(&internal, 0);
    EXPECT(status == NF_OK || (may_fail && status == NF_NO_MEMORY), "step %d: %s", step, error.message);
    for (int64_t i = 0; status == NF_OK && i < c.count; i++) {
        EXPECT(c.kind == REMOVE || c.added[i] == c.ids[i], "row %lld got the id %lld, wanted %lld",
               (long long)i, (long long)c.added[i], (long long)c.ids[i]);
        m->row_of[c.entries[i]] = c.kind == REMOVE ? -1 : c.rows[i];
        m->ids[c.entries[i]] = c.ids[i];
        m->greatest = nf_max(m->greatest, c.ids[i]);
        m->known += c.kind == NUMBER;
    }
}

static void save_and_load(model *m) {
    MUST(nf_index_save(&context, m->index, path, &error));
    if (!draw_below(m->t, 3)) return;
    nf_index_free(m->index);
    MUST((draw_below(m->t, 2) ? nf_index_load : nf_index_mmap)(&context, path, &m->index, &error));
    renew_filters(m);
}

/* The index has had the greatest named id, so those that it chooses are new. */
static void start(model *m) {
    const changes_case *c = m->c;
    nf_index_options options = {sizeof options, c->degree, c->shards, .metric = c->metric, .bits = c->bits};
    nf_matrix none = floats(NULL, 0, WIDTH), one = floats(m->pool, 1, WIDTH),
              greatest = integers(&m->greatest, 1, 1);
    draw_pool(m);
    memset(m->row_of, 0xff, sizeof m->row_of);
    for (; m->known < NAMED; m->known++)
        m->ids[m->known] = c->ascending ? m->known + m->known / 100 : m->known % 7 << 40 | (NAMED - m->known);
    m->greatest = INT64_C(7) << 40;
    MUST(nf_index_build(&context, &none, &options, &m->index, &error));
    renew_filters(m);
    MUST(nf_index_add(&context, m->index, &one, &greatest, &error));
    MUST(nf_index_remove(&context, m->index, &greatest, &error));
}

/* What a GPU holds must follow changes that were made elsewhere. */
static void choose_device(trial *t) {
    const char *const devices[] = {"cuda", "cuda", "cuda", "cpu", mocking() ? "cuda:1" : "cuda"};
    if (on_gpu()) context.device = devices[draw_below(t, COUNT(devices))];
}

static nf_status change_at_random(trial *t, const void *argument) {
    model m = {.t = t, .c = argument};
    const char *device = context.device;
    nf_status status = NF_OK;
    start(&m);
    /* An array takes two blocks on the host, and two for each GPU. */
    int64_t most_held = outstanding() + (on_gpu() ? 6 : 2) * (16 * m.c->shards + 16);
    for (int step = 0; m.index && status == NF_OK && step < STEPS; step++) {
        choose_device(t);
        make_change(&m, step);
        choose_device(t);
        if (!draw_below(t, 12) || step == STEPS - 8) save_and_load(&m);
        if (!m.index) break;
        expect_searches(&m);
        expect_lookups(&m);
        if (draw_below(t, 2)) status = judge_graphs(t, &m.index->contents);
        EXPECT(outstanding() <= most_held, "arrays that are not in use are kept");
    }
    nf_index_free(m.index);
    m.index = NULL;
    renew_filters(&m);
    context.device = device;
    return status;
}

void check_changes(void) {
    static const changes_case cases[] = {
        {NF_EUCLIDEAN, 1, 6, 0, true}, {NF_EUCLIDEAN, 3, 2, 1, false}, {NF_COSINE, 1, 3, 4, false},
        {NF_COSINE, 2, 32, 0, true},   {NF_DOT, 1, 8, 2, false},       {NF_DOT, 2, 4, 8, true},
    };
    for (const changes_case *c = cases; c < cases + COUNT(cases); c++)
        for (internal.rows_on_host = 0; internal.rows_on_host <= on_gpu(); internal.rows_on_host++) {
            char name[80];
            (void)snprintf(name, sizeof name, "changes/metric=%d/shards=%d/rows-on-host=%d", c->metric,
                           (int)c->shards, (int)internal.rows_on_host);
            int64_t held = outstanding();
            run_trial(name, change_at_random, c);
            EXPECT(outstanding() == held, "%lld things leaked", (long long)(outstanding() - held));
        }
    internal.rows_on_host = 0;
}
