/* What saving and opening a file share: checksums, and the rules for names and sizes. */
#include "io/container.h"

/* ---- XXH64, from its specification ---- */

static const uint64_t PRIME_1 = 0x9e3779b185ebca87, PRIME_2 = 0xc2b2ae3d27d4eb4f,
                      PRIME_3 = 0x165667b19e3779f9, PRIME_4 = 0x85ebca77c2b2ae63;

static uint64_t rotate(uint64_t value, int bits) {
    return value << bits | value >> (64 - bits);
}

static uint64_t absorb(uint64_t lane, uint64_t word) {
    return rotate(lane + word * PRIME_2, 31) * PRIME_1;
}

uint64_t nf_checksum(const void *data, int64_t bytes, uint64_t seed) {
    uint64_t lanes[4] = {seed + PRIME_1 + PRIME_2, seed + PRIME_2, seed, seed - PRIME_1};
    for (int64_t at = 0; at < bytes; at += (int64_t)sizeof lanes) {
        uint64_t words[4];
        memcpy(words, (const char *)data + at, sizeof words);
        for (int i = 0; i < 4; i++)
            lanes[i] = absorb(lanes[i], words[i]);
    }
    uint64_t hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (int i = 0; i < 4; i++)
        hash = (hash ^ absorb(0, lanes[i])) * PRIME_1 + PRIME_4;
    hash += (uint64_t)bytes;
    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}

uint64_t nf_header_checksum(const nf_file_header *header) {
    int64_t skipped = offsetof(nf_file_header, kind);
    return nf_checksum((const char *)header + skipped, nf_header_bytes(header->count) - skipped, 0);
}

/* ---- Rules ---- */

int64_t nf_stored_bytes(const nf_file_entry *entry) {
    if (entry->type > NF_INT32 || entry->rows < 0 || entry->columns < 0) return -1;
    int64_t size = nf_type_size((nf_type)entry->type);
    if (nf_max(entry->rows, 1) > NF_MAX_ARRAY_BYTES / size / nf_max(entry->columns, 1)) return -1;
    return nf_round_up(entry->rows * entry->columns * size, NF_FILE_ALIGNMENT);
}

bool nf_is_stored_name(const char *name, size_t size) {
    size_t length = name ? strnlen(name, size) : 0;
    return length > 0 && length < size && strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_.") == length;
}

nf_status nf_begin_on_host(nf_call *call, const nf_context *context) {
    nf_context on_host = NF_CONTEXT_INIT;
    *call = (nf_call){0};
    NF_TRY(nf_read_options(call, "context", context, &on_host));
    on_host.device = "cpu";
    on_host.memory_limit = 0;
    return nf_begin(call, &on_host, NULL);
}
