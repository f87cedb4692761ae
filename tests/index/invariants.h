/* What holds of every index, checked on its own arrays. Those of a GPU are brought to the host. */
#ifndef NF_TESTS_INDEX_INVARIANTS_H
#define NF_TESTS_INDEX_INVARIANTS_H

#include "index/index.h"
#include "support/harness.h"

/* Edges are distinct and lead to other nodes, the ghosts reach every node, and their entries every ghost. */
NF_CHECKED nf_status judge_graphs(trial *t, const nf_contents *index);

#endif
