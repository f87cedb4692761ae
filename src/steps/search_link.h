#ifndef NF_STEPS_SEARCH_LINK_H
#define NF_STEPS_SEARCH_LINK_H

#define NF_LINK_STEPS(X)

#endif
