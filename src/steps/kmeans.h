#ifndef NF_STEPS_KMEANS_H
#define NF_STEPS_KMEANS_H

#define NF_KMEANS_STEPS(X)

#endif
