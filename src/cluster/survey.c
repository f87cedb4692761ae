/* A quick survey of the topics at every scale, which tells what resolution gives how many, and where the data
 * has divisions of its own. It begins with communities of some tens of rows. Each later cut clusters the
 * topics of the one before at half the resolution, so all but the first are of small graphs. */
#include "cluster/topics.h"

/* At a resolution of 1 for every NODES_PER_RESOLUTION, communities of text or images have about 50 rows. A
 * cut is stable if it has 95% of the topics that there were STABLE_HALVINGS before. */
enum { NODES_PER_RESOLUTION = 900, STABLE_HALVINGS = 3 };

typedef struct surveyor {
    nf_survey *survey;
    nf_grouping grouping;
    int64_t mark, host_mark;
} surveyor;

/* Also frees all that the cut took to make. */
static nf_status record_cut(const surveyor *s, double resolution) {
    const nf_grouping *g = &s->grouping;
    nf_call *call = g->input->call;
    nf_cut *cut = &s->survey->cuts[s->survey->count++];
    *cut = (nf_cut){.count = nf_topic_count(g),
                    .effective = (double)g->input->level.graph.nodes / nf_typical_size(g),
                    .resolution = resolution};
    NF_NEW(call->host, cut->topic_of, g->communities);
    memcpy(cut->topic_of, g->topic_of, (size_t)g->communities * sizeof *cut->topic_of);

    enum { OWN = 9 };
    const nf_adjacency *graph = &g->level.graph;
    const void *kept[OWN + NF_MAX_CUTS] = {graph->begins, graph->ends,    graph->columns,
                                           graph->values, graph->degrees, g->community_of,
                                           g->topic_of,   g->topics,      g->merges};
    for (int64_t c = 0; c < s->survey->count; c++)
        kept[OWN + c] = s->survey->cuts[c].topic_of;
    nf_release_except(call->device, s->mark, kept, OWN + (int)s->survey->count);
    nf_release_except(call->host, s->host_mark, kept, OWN + (int)s->survey->count);
    return nf_poll(call);
}

/* Lowers the resolution until one topic is left, or it no longer matters. */
static nf_status cut_by_edges(surveyor *s, nf_leiden_plan plan) {
    nf_survey *survey = s->survey;
    bool stable = false;
    while (!stable && nf_topic_count(&s->grouping) > 1) {
        plan = (nf_leiden_plan){plan.resolution / 2, 1, .seed = nf_random(plan.seed, 0)};
        NF_TRY(nf_merge_by_edges(&s->grouping, &plan));
        NF_TRY(record_cut(s, plan.resolution));
        const nf_cut *last = &survey->cuts[survey->count - 1];
        stable = survey->count == NF_MAX_CUTS / 2 ||
                 (survey->count > STABLE_HALVINGS && 20 * last->count >= 19 * last[-STABLE_HALVINGS].count);
    }
    survey->stable = survey->count - stable;
    return NF_OK;
}

static nf_status cut_by_centres(surveyor *s) {
    nf_survey *survey = s->survey;
    double joined = INFINITY, lengths[2] = {0};
    while (nf_topic_count(&s->grouping) > 1 && survey->count < NF_MAX_CUTS) {
        NF_TRY(nf_merge_by_centres(&s->grouping, lengths));
        survey->cuts[survey->count - 1].gap = joined > 0 ? lengths[0] / joined : 0;
        joined = lengths[1];
        NF_TRY(record_cut(s, 0));
    }
    return NF_OK;
}

/* Where most nodes have enough copies to be topics by themselves, it is one that merges none. */
static nf_status finest_resolution(const nf_topic_input *input, double *resolution) {
    enum { ENOUGH_COPIES = 20 };
    int64_t nodes = input->level.graph.nodes, heavy = 0;
    int32_t *copies;
    *resolution = 1 + (double)nodes / NODES_PER_RESOLUTION;
    if (2 * input->dedup.rows < ENOUGH_COPIES * nodes) return NF_OK;
    NF_NEW_FILLED(input->call->host, copies, nodes, 0);
    for (int64_t row = 0; row < input->dedup.rows; row++)
        heavy += ++copies[input->node_of[row]] == ENOUGH_COPIES;
    if (2 * heavy > nodes) *resolution = (double)nodes;
    return NF_OK;
}

nf_status nf_take_survey(const nf_topic_input *input, nf_survey *survey) {
    nf_call *call = input->call;
    surveyor s = {survey, .mark = nf_mark(call->device), .host_mark = nf_mark(call->host)};
    nf_leiden_plan plan = {.iterations = 1, .seed = input->seed, .share = NF_SURVEY_SHARE};
    NF_TRY(finest_resolution(input, &plan.resolution));
    NF_TRY(nf_group_nodes(input, &plan, NULL, 1, &s.grouping));
    survey->community_of = s.grouping.community_of;
    survey->count = 0;
    NF_TRY(record_cut(&s, plan.resolution));
    NF_TRY(cut_by_edges(&s, plan));
    NF_TRY(cut_by_centres(&s));
    nf_release_except(call->device, s.mark, (const void *[]){survey->community_of}, 1);
    return NF_OK;
}
