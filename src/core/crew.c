/* A thread for each further device of a call, and their meetings. */
#include "core/crew.h"

#include <time.h>

/* A member that waits looks this often for a failure or a cancellation. */
enum { POLL_NANOSECONDS = 20000000 };

typedef struct nf_crew {
    nf_call *lead;
    nf_duty duty;
    void *argument;
    pthread_mutex_t lock;
    pthread_cond_t met;
    int64_t present, meetings;
} nf_crew;

/* Returns whether the meeting is over. */
static bool wait_a_while(nf_crew *crew, int64_t meeting) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + POLL_NANOSECONDS) / 1000000000;
    until.tv_nsec = (until.tv_nsec + POLL_NANOSECONDS) % 1000000000;
    pthread_mutex_lock(&crew->lock);
    if (crew->meetings == meeting) (void)pthread_cond_timedwait(&crew->met, &crew->lock, &until);
    bool over = crew->meetings != meeting;
    pthread_mutex_unlock(&crew->lock);
    return over;
}

nf_status nf_meet(const nf_member *member) {
    nf_crew *crew = member->crew;
    if (member->count == 1) return NF_OK;
    NF_TRY(member->call->device->table->wait(member->call->device));
    pthread_mutex_lock(&crew->lock);
    int64_t meeting = crew->meetings;
    if (++crew->present == member->count) {
        crew->present = 0;
        crew->meetings++;
        pthread_cond_broadcast(&crew->met);
    }
    pthread_mutex_unlock(&crew->lock);
    while (!wait_a_while(crew, meeting))
        NF_TRY(nf_poll(member->call));
    return NF_OK;
}

/* The last meeting keeps the lead polling, which it could not do while joining a thread. */
static nf_status serve(const nf_member *member) {
    NF_TRY(member->crew->duty(member, member->crew->argument));
    return nf_meet(member);
}

static void *follow(void *argument) {
    nf_member member = *(const nf_member *)argument;
    nf_call *lead = member.crew->lead, own;
    nf_error error;
    member.call = &own;
    nf_status status = nf_begin_following(&own, lead, member.number);
    if (status == NF_OK) status = serve(&member);
    status = nf_end(&own, status, &error);
    if (status != NF_OK) nf_record_failure(lead, status, "%s", error.message);
    return NULL;
}

nf_status nf_run_crew(nf_call *call, int64_t count, nf_duty duty, void *argument) {
    nf_crew crew = {call, duty, argument, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, 0};
    nf_member members[NF_MAX_DEVICES];
    pthread_t threads[NF_MAX_DEVICES];
    members[0] = (nf_member){call, 0, count, &crew};
    if (count == 1) return duty(members, argument);

    NF_TRY(call->device->table->wait(call->device));
    int64_t started = 1;
    for (; started < count; started++) {
        members[started] = (nf_member){NULL, started, count, &crew};
        if (pthread_create(&threads[started], NULL, follow, &members[started]) != 0) break;
    }
    nf_status status = started == count ? serve(members)
                                        : NF_FAIL(call, NF_NO_MEMORY, "the system refused a device's thread");
    while (--started > 0)
        pthread_join(threads[started], NULL);
    pthread_cond_destroy(&crew.met);
    pthread_mutex_destroy(&crew.lock);
    return status != NF_OK ? status : nf_poll(call);
}
