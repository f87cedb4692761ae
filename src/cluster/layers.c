/* The layers of topics. The survey says how many topics each should have, and at what resolution. Each is
 * then found afresh within the topics of the one before: the survey's own coarse cuts are made of whole fine
 * topics, which costs them 0.03 in modularity on text. Only where the graph falls apart are they kept. */
#include "cluster/topics.h"

#include "ops/steps/basic.h"

/* The coarsest layer has about COARSEST topics, and each later one from LEAST_GROWTH to MOST_GROWTH times as
 * many. */
static const double COARSEST = 10, LEAST_GROWTH = 5, MOST_GROWTH = 8;

/* Topics of more nodes than this get a finer layer, if the survey could divide them. */
static const double BROAD_TOPIC = 100;

/* What COARSEST topics of usual sizes are worth in equal ones. */
static const double COARSEST_EFFECTIVE = 7.5;

/* Fewer distinct rows than this can show only the plainest clusters, so they are taken to have some. */
enum { TESTABLE_NODES = 500 };

/* Leiden's iterations for the coarsest layer. The others get one. */
enum { FIRST_ITERATIONS = 3 };

/* A number of topics counts as more than another from this many times as many. */
static const double CLEARLY_MORE = 1.5;

/* ---- The plan ----
 *
 * Its thresholds are heuristics. tests/cluster/test_topics.py has the kinds of data that they must serve. */

typedef struct layer_plan {
    int64_t count, default_layer;
    double topics[NF_MAX_LAYERS];
} layer_plan;

static double ratio_apart(double one, double other) {
    return one > other ? one / other : other / one;
}

/* The last of the cuts whose topics are nearest in number to `count`, and more than one if any are. */
static int64_t nearest_cut(const nf_survey *survey, double count) {
    int64_t best = 0;
    for (int64_t c = 1; c < survey->count && survey->cuts[c].count > 1; c++)
        if (ratio_apart((double)survey->cuts[c].count, count) <=
            ratio_apart((double)survey->cuts[best].count, count))
            best = c;
    return best;
}

/* Interpolates between the cuts, in logarithms. */
static double resolution_for(const nf_survey *survey, double count) {
    const nf_cut *cut = survey->cuts;
    if (count >= (double)cut->count) return cut->resolution * count / (double)cut->count;
    while (cut + 1 < survey->cuts + survey->count && cut[1].resolution > 0 && (double)cut[1].count > count)
        cut++;
    if (cut + 1 == survey->cuts + survey->count || cut[1].resolution == 0) return cut->resolution;
    return cut->resolution /
           exp2(log((double)cut->count / count) / log((double)cut->count / (double)cut[1].count));
}

/* A stable cut is natural if its largest topic has at most a quarter of the nodes, or no clusters of its own.
 */
static nf_status is_natural(const nf_topic_input *input, const nf_survey *survey, const nf_cut *cut,
                            bool *natural) {
    nf_call *call = input->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), nodes = input->level.graph.nodes;
    int64_t *sizes, largest = 0, count = 0;
    int32_t *members;
    NF_NEW_FILLED(call->host, sizes, cut->count, 0);
    for (int64_t node = 0; node < nodes; node++)
        sizes[cut->topic_of[survey->community_of[node]]]++;
    for (int64_t t = 0; t < cut->count; t++)
        if (sizes[t] > sizes[largest]) largest = t;
    NF_NEW(call->host, members, sizes[largest]);
    for (int32_t node = 0; node < nodes; node++)
        if (cut->topic_of[survey->community_of[node]] == largest) members[count++] = node;
    nf_source topic;
    bool clustered = false;
    NF_TRY(nf_pick_held(call, &input->dedup.source, call->host, members, count, &topic));
    if (4 * count > nodes) NF_TRY(nf_is_clustered(input, &topic, &clustered));
    *natural = !clustered;
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

/* Above a natural cut of many topics comes the one of few at the widest gap, if there is any: it has at most
 * MOST_AT_GAP topics, and the natural cut at most GROWTH_FROM_GAP times as many. Failing that, a natural cut
 * of up to MOST_NATURAL is itself the coarsest. */
static double coarsest_above(const nf_survey *survey, const nf_cut *natural) {
    enum { GROWTH_FROM_GAP = 12 };
    const double MOST_AT_GAP = 2 * COARSEST, MOST_NATURAL = 2.5 * COARSEST;
    double count = (double)natural->count, gap = NF_DISTANCE_GAP;
    if (count <= COARSEST) return count;
    if (count > MOST_NATURAL) count = COARSEST;
    for (const nf_cut *cut = natural + 1; cut < survey->cuts + survey->count; cut++) {
        if (cut->gap <= gap || (double)cut->count > MOST_AT_GAP ||
            GROWTH_FROM_GAP * cut->count < natural->count)
            continue;
        gap = cut->gap;
        count = (double)cut->count;
    }
    return count;
}

/* On a plateau, halving the resolution divides the effective number of topics by at most PLATEAU_FALL, and
 * leaves more than LEAST_PLATEAU. A steep fall divides it by more than STEEP_FALL in two halvings. */
static const double PLATEAU_FALL = 1.15, LEAST_PLATEAU = 2.5, STEEP_FALL = 3;

/* A plateau's number of topics is within this factor of COARSEST. */
static const double PLATEAU_REACH = 2, STEEP_PLATEAU_REACH = 3.5;

/* Whether the topics after `cut` are much as they were, and about COARSEST. They may be further from that if
 * their number fell steeply before. */
static bool is_plateau(const nf_survey *survey, const nf_cut *cut) {
    bool steep = cut < survey->cuts + 2 || cut[-2].effective > STEEP_FALL * cut->effective;
    return cut[1].resolution > 0 && cut->effective <= PLATEAU_FALL * cut[1].effective &&
           cut[1].effective > LEAST_PLATEAU &&
           ratio_apart((double)cut[1].count, COARSEST) <= (steep ? STEEP_PLATEAU_REACH : PLATEAU_REACH);
}

/* Without a natural cut, a plateau is taken. Failing that, there are the more topics the more uneven they
 * are, so that none is too broad to name. */
static double coarsest_of(const nf_survey *survey) {
    const nf_cut *first = survey->cuts, *last = first + survey->count - 1, *cut = first;
    for (; cut < last; cut++)
        if (is_plateau(survey, cut)) return (double)cut[1].count;
    if (first->effective <= COARSEST_EFFECTIVE) return fmin((double)first->count, COARSEST);
    for (cut = first; cut < last && cut[1].effective > COARSEST_EFFECTIVE;)
        cut++;
    if (cut == last) return COARSEST;
    double share = log(cut->effective / COARSEST_EFFECTIVE) / log(cut->effective / cut[1].effective);
    return fmin((double)cut->count * pow((double)cut[1].count / (double)cut->count, share),
                CLEARLY_MORE * COARSEST);
}

/* Adds evenly spaced layers, as far as one of about `count` topics, or of just so many if `exactly`. */
static void plan_as_far_as(layer_plan *plan, double count, bool exactly) {
    double growth = count / plan->topics[plan->count - 1];
    int64_t steps = nf_max(lround(2 * log(growth) / log(LEAST_GROWTH * MOST_GROWTH)), exactly && growth > 1);
    if (steps == 0) return;
    growth = pow(growth, 1 / (double)steps);
    if (!exactly) growth = fmin(fmax(growth, LEAST_GROWTH), MOST_GROWTH);
    for (; steps > 0; steps--, plan->count++)
        plan->topics[plan->count] = plan->topics[plan->count - 1] * growth;
}

static nf_status plan_layers(const nf_topic_input *input, const nf_survey *survey, layer_plan *plan) {
    const nf_cut *stable = &survey->cuts[survey->stable];
    double finest = (double)survey->cuts[0].count;
    bool natural = false;
    if (survey->stable < survey->count) NF_TRY(is_natural(input, survey, stable, &natural));
    *plan = (layer_plan){1, 0, {natural ? coarsest_above(survey, stable) : coarsest_of(survey)}};
    if (natural) plan_as_far_as(plan, (double)stable->count, true);
    plan->default_layer = plan->count - 1;
    double last = plan->topics[plan->count - 1];
    if (finest > CLEARLY_MORE * last && (double)input->level.graph.nodes > BROAD_TOPIC * last)
        finest = fmax(finest, LEAST_GROWTH * last);
    plan_as_far_as(plan, finest, false);
    return NF_OK;
}

/* ---- The layers ---- */

/* This and divide_topics make the layer after the last, and relabel the nodes. */
static nf_status keep_cut(const nf_topic_input *input, const nf_survey *survey, const nf_cut *cut,
                          nf_layers *layers) {
    int32_t *parents;
    NF_NEW(input->call->host, parents, cut->count);
    for (int64_t node = 0; node < input->level.graph.nodes; node++) {
        int32_t topic = cut->topic_of[survey->community_of[node]];
        parents[topic] = layers->labels[node];
        layers->labels[node] = topic;
    }
    layers->parents[layers->count] = parents;
    layers->topics[layers->count] = cut->count;
    return NF_OK;
}

static nf_status cut_edges(const nf_topic_input *input, const int32_t *labels) {
    nf_device *worker = input->level.worker;
    int64_t mark = nf_mark(worker), nodes = input->level.graph.nodes, *weights;
    NF_BRING(input->call, input->call->host, worker, labels, nodes, &labels);
    NF_NEW(worker, weights, nodes);
    NF_TRY(nf_weights_within(&input->level, labels, true, weights));
    nf_release(worker, mark);
    return NF_OK;
}

static nf_status divide_topics(const nf_topic_input *input, const nf_leiden_plan *plan, nf_layers *layers) {
    nf_call *call = input->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_grouping g;
    int32_t *parents;
    if (layers->count) NF_TRY(cut_edges(input, layers->labels));
    NF_TRY(nf_group_nodes(input, plan, layers->labels, layers->count ? layers->topics[layers->count - 1] : 1,
                          &g));
    NF_NEW(call->host, parents, nf_topic_count(&g));
    for (int64_t t = 0; t < nf_topic_count(&g); t++)
        parents[t] = nf_parent_of(&g, t);
    NF_EACH(call->host, gather_ids, input->level.graph.nodes, .to = layers->labels, .from = g.topic_of,
            .picks = g.community_of);
    layers->parents[layers->count] = parents;
    layers->topics[layers->count] = nf_topic_count(&g);
    nf_release(call->device, mark);
    nf_release_except(call->host, host_mark, (const void *[]){parents}, 1);
    return NF_OK;
}

/* A layer that divides no topic is dropped. */
static nf_status accept_layer(const nf_topic_input *input, nf_layers *layers) {
    int64_t last = layers->count;
    if (last == 0 || layers->topics[last] > layers->topics[last - 1])
        layers->count++;
    else
        NF_EACH(input->call->host, gather_ids, input->level.graph.nodes, .to = layers->labels,
                .from = layers->parents[last], .picks = layers->labels);
    return NF_OK;
}

nf_status nf_find_layers(const nf_topic_input *input, nf_layers *layers) {
    nf_call *call = input->call;
    int64_t nodes = input->level.graph.nodes;
    bool clustered = true;
    *layers = (nf_layers){.count = 1, .topics = {1}};
    NF_NEW_FILLED(call->host, layers->labels, nodes, 0);
    nf_survey survey;
    NF_TRY(nf_take_survey(input, &survey));
    if (nodes >= TESTABLE_NODES && survey.stable == survey.count)
        NF_TRY(nf_is_clustered(input, &input->dedup.source, &clustered));
    if (!clustered) return nf_tell(call, NF_NOTE, "the rows show no clusters, so they are one topic");

    layer_plan plan;
    NF_TRY(plan_layers(input, &survey, &plan));
    layers->count = 0;
    for (int64_t l = 0; l < plan.count; l++) {
        int64_t cut = nearest_cut(&survey, plan.topics[l]);
        bool kept = cut >= survey.stable && (double)survey.cuts[cut].count * CLEARLY_MORE > plan.topics[l];
        nf_leiden_plan leiden = {resolution_for(&survey, plan.topics[l]), l ? 1 : FIRST_ITERATIONS,
                                 nf_random(input->seed, l + 1),
                                 .share = (1 - NF_SURVEY_SHARE) / (double)plan.count};
        NF_TRY(kept ? keep_cut(input, &survey, &survey.cuts[cut], layers)
                    : divide_topics(input, &leiden, layers));
        NF_TRY(accept_layer(input, layers));
        if (l == plan.default_layer) layers->default_layer = layers->count - 1;
    }
    return NF_OK;
}
