/* Starting a group, serving it from the caller's thread, and the barrier between its threads. */
#include "comm/group_state.h"

#include "runtime/budget.h"

static nf_status status_of(const nf_group *group) {
    return (nf_status)nf_atomic_load(&group->lead->status);
}

/* ---- Between the ranks of one process ---- */

nf_status nf_local_barrier(nf_call *call) {
    nf_group *group = call->group;
    NF_TRY(call->device->table->wait(call->device));
    double start = nf_seconds();
    pthread_mutex_lock(&group->lock);
    int64_t barrier = group->barriers;
    if (++group->arrived == group->local_count) {
        group->arrived = 0;
        group->barriers++;
        pthread_cond_broadcast(&group->ranks_condition);
    }
    while (group->barriers == barrier && status_of(group) == NF_OK)
        if (group->working == group->local_count)
            nf_await_condition(&group->ranks_condition, &group->lock);
        else /* one has finished, and will never come */
            nf_record_failure(group->lead, NF_DEVICE_ERROR, NF_OUT_OF_STEP);
    pthread_mutex_unlock(&group->lock);
    call->waited += nf_seconds() - start;
    return status_of(group);
}

/* The caller's thread may be using the messages until it clears the request, even after a failure. */
nf_status nf_request_exchange(nf_call *call, nf_exchange request) {
    nf_group *group = call->group;
    double start = nf_seconds();
    pthread_mutex_lock(&group->lock);
    group->request = request;
    pthread_cond_signal(&group->lead_condition);
    while (group->request.sent)
        nf_await_condition(&group->ranks_condition, &group->lock);
    pthread_mutex_unlock(&group->lock);
    call->waited += nf_seconds() - start;
    return status_of(group);
}

nf_status nf_broadcast_pointer(nf_call *call, void *pointer) {
    if (call->ranks == 1 || nf_across_processes(call)) return NF_OK;
    nf_local_rank *first = call->group->locals;
    if (call->rank == 0) memcpy((void *)&first->posted, pointer, sizeof first->posted);
    NF_TRY(nf_local_barrier(call));
    if (call->rank != 0) memcpy(pointer, (void *)&first->posted, sizeof first->posted);
    return nf_local_barrier(call);
}

void nf_lock_group(const nf_call *call) {
    if (call->group) pthread_mutex_lock(&call->group->shared_lock);
}

void nf_unlock_group(const nf_call *call) {
    if (call->group) pthread_mutex_unlock(&call->group->shared_lock);
}

/* ---- A rank's thread ---- */

/* The first rank's callback. */
static int forward_event(void *argument, nf_event_kind kind, const char *text, double fraction) {
    nf_group *group = argument;
    if (fraction != 0) return 0; /* the lead ends a stage when the next starts */
    pthread_mutex_lock(&group->lock);
    group->kind = kind;
    group->text = text;
    pthread_cond_signal(&group->lead_condition);
    while (group->text)
        nf_await_condition(&group->ranks_condition, &group->lock);
    pthread_mutex_unlock(&group->lock);
    return status_of(group) == NF_CANCELLED;
}

/* A failure is recorded under the lock, so that the caller's thread never reads half a message. */
static void report(nf_group *group, nf_status status, const nf_error *error, int64_t *remaining) {
    pthread_mutex_lock(&group->lock);
    if (status != NF_OK) nf_record_failure(group->lead, status, "%s", error->message);
    --*remaining;
    pthread_cond_broadcast(&group->ranks_condition);
    pthread_cond_signal(&group->lead_condition);
    pthread_mutex_unlock(&group->lock);
}

static nf_status run_rank(nf_call *call, nf_rank_main rank_main, void *argument) {
    double start = nf_seconds();
    NF_TRY(rank_main(call, argument));
    if (!call->internal.group_tally) return NF_OK;
    NF_TRY(call->device->table->wait(call->device));
    int64_t *tally = call->internal.group_tally + 4 * call->rank;
    tally[0] = (int64_t)((nf_seconds() - start - call->waited) * 1e9);
    tally[1] = call->device->peak;
    tally[2] = call->host->peak;
    tally[3] = call->received;
    return NF_OK;
}

static bool lists_several_cards(const nf_call *lead) {
    for (int64_t i = 1; i < lead->listed_count; i++)
        if (lead->listed[i] != lead->listed[0]) return true;
    return false;
}

/* Ranks rely on each other to repeat work to the same bits, which cards of different models do not. */
static nf_status compare_models(nf_call *call) {
    nf_group *group = call->group;
    nf_device_info info = NF_DEVICE_INFO_INIT;
    NF_DO(call->device, describe, &info);
    pthread_mutex_lock(&group->lock);
    if (!group->model[0]) {
        memcpy(group->model, info.model, sizeof group->model);
        group->card = call->device->number;
    }
    pthread_mutex_unlock(&group->lock);
    NF_REQUIRE(call, strcmp(group->model, info.model) == 0,
               "device takes in cuda:%d (%.100s) and cuda:%d (%.100s), but GPUs that share a call must be of "
               "one model: list only those",
               group->card, group->model, call->device->number, info.model);
    return NF_OK;
}

static nf_status start_rank(nf_call *call) {
    NF_TRY(nf_open_rank(call));
    /* A search repeats nothing, and is too brief to spend time on asking. */
    if (!call->brief && lists_several_cards(call->lead)) NF_TRY(compare_models(call));
    if (nf_across_processes(call)) {
        nf_device_info info = NF_DEVICE_INFO_INIT;
        NF_DO(call->device, describe, &info);
        NF_TRY(nf_agree(call, "the version of nearfield", NF_VERSION, sizeof NF_VERSION));
        NF_TRY(nf_agree(call, "the device's model, or instruction set", info.model,
                        (int64_t)strlen(info.model)));
        int64_t on_one_machine = call->lead->communicator.local_rank + 1;
        NF_TRY(nf_all_reduce_one(call, NF_MAX, &on_one_machine));
        nf_budget_open(call, on_one_machine);
    }
    return run_rank(call, call->group->rank_main, call->group->argument);
}

static void *rank_thread(void *argument) {
    nf_call *call = argument;
    nf_group *group = call->group;
    call->caller = pthread_self();
    nf_status status = start_rank(call);
    if (status != NF_OK) nf_record_failure(call, status, "another rank failed");
    if (call->device) {
        nf_status waited = call->device->table->wait(call->device);
        if (status == NF_OK) status = waited;
    }
    /* After a failure, another rank may still be reading this one's memory. */
    report(group, status, &call->error, &group->working);
    pthread_mutex_lock(&group->lock);
    while (group->working > 0)
        nf_await_condition(&group->ranks_condition, &group->lock);
    pthread_mutex_unlock(&group->lock);
    nf_error error;
    status = nf_end(call, status, &error);
    report(group, status, &error, &group->running);
    return NULL;
}

/* ---- The caller's thread ---- */

/* These hold the group's lock, except while they call the user's functions. A cancellation is the lead's
 * status. */
static void run_callback(nf_group *group) {
    nf_call *lead = group->lead;
    const nf_call *first = &group->locals[0].call;
    const char *text = group->text;
    nf_event_kind kind = group->kind;
    pthread_mutex_unlock(&group->lock);
    if (!text && group->staged) nf_atomic_store(&lead->progress, nf_atomic_load(&first->progress));
    nf_status status = !text                 ? nf_poll(lead)
                       : kind == NF_PROGRESS ? nf_stage(lead, text)
                                             : nf_tell(lead, kind, "%s", text);
    (void)status;
    pthread_mutex_lock(&group->lock);
    if (!text) return;
    group->staged |= kind == NF_PROGRESS;
    group->text = NULL;
    pthread_cond_broadcast(&group->ranks_condition);
}

/* The callback can cancel at the end too, which the other processes must still hear of. */
static void end_last_stage(nf_group *group) {
    pthread_mutex_unlock(&group->lock);
    nf_status status = nf_stage(group->lead, NULL);
    (void)status;
    pthread_mutex_lock(&group->lock);
}

/* Returns whether the processes have agreed that the call is over. */
static bool send_heartbeat(nf_group *group) {
    if (!group->running && status_of(group) == NF_OK) end_last_stage(group);
    nf_exchange request = group->request;
    nf_process_state state = status_of(group) != NF_OK ? NF_FAILED
                             : request.sent            ? NF_EXCHANGING
                             : group->running          ? NF_BUSY
                                                       : NF_DONE;
    pthread_mutex_unlock(&group->lock);
    state = nf_heartbeat(group->lead, state, request);
    pthread_mutex_lock(&group->lock);
    if (state == NF_EXCHANGING) {
        group->request.sent = NULL;
        pthread_cond_broadcast(&group->ranks_condition);
    }
    return state == NF_DONE || state == NF_FAILED;
}

static void serve_group(nf_group *group) {
    bool beating = group->lead->context.communicator;
    pthread_mutex_lock(&group->lock);
    while (group->running || beating) {
        bool urgent = beating && (group->request.sent || !group->running || status_of(group) != NF_OK);
        if (!urgent && !group->text) urgent = !nf_await_condition(&group->lead_condition, &group->lock);
        run_callback(group);
        if (beating && urgent) beating = !send_heartbeat(group);
        if (!beating && group->request.sent) {
            group->request.sent = NULL;
            pthread_cond_broadcast(&group->ranks_condition);
        }
    }
    pthread_mutex_unlock(&group->lock);
}

static void init_local_rank(nf_group *group, int64_t local) {
    nf_call *lead = group->lead, *call = &group->locals[local].call;
    const nf_communicator *communicator = lead->context.communicator;
    *call = (nf_call){.context = lead->context,
                      .internal = lead->internal,
                      .brief = lead->brief,
                      .lead = lead,
                      .group = group,
                      .listed_count = 1,
                      .listed = {lead->listed[local]},
                      .rank = communicator ? communicator->rank : local,
                      .ranks = communicator ? communicator->ranks : group->local_count};
    call->context.callback = local == 0 && lead->context.callback ? forward_event : NULL;
    call->context.user = group;
    call->context.threads = nf_div_up(lead->context.threads, group->local_count);
    if (local > 0) call->internal.peak_bytes = NULL;
}

/* Even a process that has failed already must send heartbeats, to tell the others. */
static nf_status run(nf_call *lead, int64_t count, nf_rank_main rank_main, void *argument) {
    nf_group group = {lead,
                      rank_main,
                      argument,
                      count,
                      .shared_lock = PTHREAD_MUTEX_INITIALIZER,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    nf_system_open_condition(&group.ranks_condition);
    nf_system_open_condition(&group.lead_condition);
    nf_local_rank locals[NF_MAX_DEVICES];
    group.locals = locals;
    for (int64_t local = 0; local < count; local++)
        init_local_rank(&group, local);
    int64_t started = 0;
    if (status_of(&group) == NF_OK && lead->device->table->wait(lead->device) == NF_OK) {
        pthread_mutex_lock(&group.lock);
        while (started < count &&
               pthread_create(&locals[started].thread, NULL, rank_thread, &locals[started].call) == 0)
            started++;
        if (started < count) nf_record_failure(lead, NF_NO_MEMORY, "the system refused a device's thread");
        group.working = group.running = started;
        pthread_mutex_unlock(&group.lock);
    }
    serve_group(&group);
    while (started > 0)
        pthread_join(locals[--started].thread, NULL);
    pthread_cond_destroy(&group.ranks_condition);
    pthread_cond_destroy(&group.lead_condition);
    pthread_mutex_destroy(&group.lock);
    pthread_mutex_destroy(&group.shared_lock);
    lead->internal.peak_bytes = NULL; /* the first rank has answered */
    return status_of(&group);
}

nf_status nf_run_group(nf_call *call, int64_t count, nf_rank_main rank_main, void *argument) {
    return count == 1 ? rank_main(call, argument) : run(call, count, rank_main, argument);
}

nf_status nf_run_call_in_group(const nf_context *context, const nf_matrix *data, nf_rank_main rank_main,
                               void *argument, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin_as(&call, context, data, NF_WITH_RANKS);
    if (call.context.communicator)
        status = run(&call, 1, rank_main, argument);
    else if (status == NF_OK)
        status = call.listed_count > 1 ? run(&call, call.listed_count, rank_main, argument)
                                       : run_rank(&call, rank_main, argument);
    return nf_end(&call, status, error);
}
