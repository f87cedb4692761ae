/* Several devices in one call. Each further device gets a thread and a call of its own, so the members of a
 * crew share nothing but host memory. */
#ifndef NF_CORE_CREW_H
#define NF_CORE_CREW_H

#include "core/entry.h"

typedef struct nf_member {
    nf_call *call;
    int64_t number, count; /* 0 leads, with the caller's own thread and call */
    struct nf_crew *crew;
} nf_member;

typedef nf_status (*nf_duty)(const nf_member *member, void *argument);

/* Runs `duty` on the first `count` devices that the call lists, after all that the call has given its own. */
NF_CHECKED nf_status nf_run_crew(nf_call *call, int64_t count, nf_duty duty, void *argument);

/* Waits until every member has come here and its device has caught up, or one has failed. */
NF_CHECKED nf_status nf_meet(const nf_member *member);

#endif
