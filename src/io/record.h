/* A model's settings in its file: one JSON object, as Python's json module writes and reads it. */
#ifndef NF_IO_RECORD_H
#define NF_IO_RECORD_H

#include <locale.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "io/container.h"

typedef enum nf_field_kind {
    NF_INTEGER_FIELD, /* int64_t */
    NF_REAL_FIELD,    /* double */
    NF_FLAG_FIELD,    /* int64_t, as true or false */
    NF_CHOICE_FIELD,  /* an enum, as its name among `choices` */
    NF_SEED_FIELD,    /* nf_seed */
    NF_NAMES_FIELD    /* nf_names */
} nf_field_kind;

/* These two are null in a record where `absent` is set, and where `items` is NULL. */
typedef struct nf_seed {
    uint64_t value;
    bool absent;
} nf_seed;

typedef struct nf_names {
    const char *const *items;
    int64_t count;
} nf_names;

typedef struct nf_field {
    const char *name; /* NULL ends the record */
    nf_field_kind kind;
    void *value;
    bool nullable; /* for a number or a choice: the value `none` is then null */
    int none;
    const char *const *choices; /* ends with NULL */
    bool optional;              /* earlier releases did not write it, and the value then stays as it is */
} nf_field;

enum { NF_MAX_FIELDS = 32 };

typedef struct nf_record {
    const char *name; /* of its array */
    nf_field fields[NF_MAX_FIELDS + 1];
} nf_record;

/* The text lies in the host's arena. */
NF_CHECKED nf_status nf_write_record(nf_call *call, nf_record record, nf_named_matrix *array);

/* Sets every field's value, or fails with NF_INVALID. Other fields are from a later release, and are ignored.
 * Names lie in the host's arena. */
NF_CHECKED nf_status nf_read_record(nf_call *call, const nf_file *file, nf_record record);

#endif
