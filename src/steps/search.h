#ifndef NF_STEPS_SEARCH_H
#define NF_STEPS_SEARCH_H

#define NF_SEARCH_STEPS(X)

#endif
