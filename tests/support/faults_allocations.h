/* Allocations that fail on request, and a mock GPU. The linker puts them between the library and the system.
 */
#ifndef NF_TESTS_SUPPORT_FAULTS_ALLOCATIONS_H
#define NF_TESTS_SUPPORT_FAULTS_ALLOCATIONS_H

#include "support/harness.h"
#include "support/wrap.h"

/* An allocation of memory, a mapping or a thread. Threads are told apart by who started them, so these
 * repeat from run to run. */
typedef struct allocation {
    uint64_t thread, number;
} allocation;

typedef enum failure_mode { RECORD, FAIL_ONE, FAIL_FROM_ONE, FAIL_ALL } failure_mode;

/* Holds for every thread that is exposed to failures. RECORD forgets the allocations that were recorded
 * before. */
void set_failure_mode(failure_mode what, allocation which);
const allocation *recorded_allocations(int64_t *count);
/* Since set_failure_mode. */
int64_t refusals(void);

/* Exposes this thread, and those that it starts, under a name. 0 ends that. */
void expose(uint64_t name);

/* Blocks, mappings, threads and open GPUs that have not been given back. */
int64_t outstanding(void);
/* Of all the blocks and mappings so far. */
int64_t allocated_bytes(void);

/* start_tests, with the further back end "mock": the CPU's table posing as the plug-in, which takes the
 * algorithms down their paths for GPUs. Its cuda:2 is of another model. */
void start_tests_or_mock(int argc, char **argv);
bool mocking(void);

#endif
