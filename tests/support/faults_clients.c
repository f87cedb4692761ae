/* The callers that run jobs: what each holds, and hashes of what it got. */
#include "support/faults.h"

#include <stdio.h>
#include <unistd.h>

void open_client(client *c, int64_t number, int devices) {
    memset(c, 0, sizeof *c);
    c->context = test_context(&c->internal);
    c->context.threads = 2 * (int64_t)devices;
    if (devices == 2) c->context.device = strcmp(c->context.device, "cpu") == 0 ? "cpu,cpu" : "cuda,cuda";
    (void)snprintf(c->path, sizeof c->path, "%s/%d.nf", fixture_folder(), (int)number);
}

void clear_client(client *c) {
    nf_index_free(c->index);
    nf_filter_free(c->filter);
    nf_sparse_free(c->matrix);
    nf_sparse_free(c->derived);
    nf_arrays_free(c->arrays);
    nf_file_close(c->file);
    nf_pca_free(c->pca);
    nf_kmeans_free(c->kmeans);
    nf_umap_free(c->umap);
    (void)unlink(c->path);
}

static uint64_t hash_of(uint64_t hash, const void *data, size_t bytes) {
    for (size_t at = 0; at + sizeof hash <= bytes; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)data + at, sizeof word);
        hash += nf_random(word, at);
    }
    return hash;
}

uint64_t hash_of_results(const client *c) {
    return hash_of(0, &c->out, sizeof c->out);
}

uint64_t hash_of_file(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return 0;
    char block[4096];
    uint64_t hash = 1;
    for (size_t bytes = sizeof block; bytes == sizeof block;) {
        bytes = fread(block, 1, sizeof block, file);
        hash = hash_of(nf_random(hash, bytes), block, bytes);
    }
    (void)fclose(file);
    return hash;
}

uint64_t must(action *work, client *c) {
    if (!work) return 0;
    memset(&c->out, 0, sizeof c->out);
    nf_status status = work(c);
    EXPECT(status == NF_OK, "a sound call failed with status %d: %s", status, c->error.message);
    return hash_of_results(c);
}
