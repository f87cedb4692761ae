/* Finds the two nearest of five points to a query. */
#include <nearfield.h>
#include <stdio.h>

int main(void) {
    float points[5][2] = {{0, 0}, {1, 0}, {0, 3}, {4, 4}, {1, 1}}, query[2] = {1, 0.25f}, found[2];
    int64_t ids[2];
    nf_matrix data = {points, NF_FLOAT32, NF_HOST, .rows = 5, .columns = 2};
    nf_matrix queries = {query, NF_FLOAT32, NF_HOST, .rows = 1, .columns = 2};
    nf_matrix distances = {found, NF_FLOAT32, NF_HOST, .rows = 1, .columns = 2};
    nf_matrix indices = {ids, NF_INT64, NF_HOST, .rows = 1, .columns = 2};

    nf_error error;
    if (nf_knn(NULL, &data, &queries, NF_EUCLIDEAN, &distances, &indices, &error) != NF_OK) {
        (void)fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (int i = 0; i < 2; i++)
        printf("row %lld at %g\n", (long long)ids[i], found[i]);
    return 0;
}
