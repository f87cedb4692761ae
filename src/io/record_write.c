/* Writing a record as JSON. */
#include "io/record.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Without `room`, the text is only measured. */
typedef struct text {
    char *room;
    int64_t length;
} text;

NF_PRINTF(2) static void put(text *self, const char *format, ...) {
    char piece[64];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    if (self->room) memcpy(self->room + self->length, piece, length);
    self->length += length;
}

static void put_string(text *self, const char *string) {
    put(self, "\"");
    for (const unsigned char *at = (const unsigned char *)string; *at; at++)
        if (*at == 0xc0) /* the two bytes of a null character */
            put(self, "\\u%04x", *++at & 0x3f);
        else
            put(self, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    put(self, "\"");
}

/* With enough digits to come back as the same bits, and as a float in Python. */
static void put_real(text *self, double value) {
    char digits[32];
    (void)snprintf(digits, sizeof digits, "%.15g", value);
    if (strtod(digits, NULL) != value) (void)snprintf(digits, sizeof digits, "%.17g", value);
    if (isfinite(value))
        put(self, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
    else
        put(self, "%s", isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

static void put_names(text *self, const nf_names *names) {
    put(self, "[");
    for (int64_t i = 0; i < names->count; i++) {
        if (i) put(self, ", ");
        put_string(self, names->items[i]);
    }
    put(self, "]");
}

static bool is_null(const nf_field *field) {
    switch (field->kind) {
    case NF_INTEGER_FIELD: return field->nullable && *(const int64_t *)field->value == field->none;
    case NF_REAL_FIELD: return field->nullable && *(const double *)field->value == field->none;
    case NF_CHOICE_FIELD: return field->nullable && *(const int *)field->value == field->none;
    case NF_SEED_FIELD: return ((const nf_seed *)field->value)->absent;
    case NF_NAMES_FIELD: return !((const nf_names *)field->value)->items;
    case NF_FLAG_FIELD: break;
    }
    return false;
}

static void put_value(text *self, const nf_field *field) {
    const void *value = field->value;
    switch (field->kind) {
    case NF_INTEGER_FIELD: put(self, "%lld", (long long)*(const int64_t *)value); break;
    case NF_REAL_FIELD: put_real(self, *(const double *)value); break;
    case NF_FLAG_FIELD: put(self, "%s", *(const int64_t *)value ? "true" : "false"); break;
    case NF_CHOICE_FIELD: put_string(self, field->choices[*(const int *)value]); break;
    case NF_SEED_FIELD: put(self, "%llu", (unsigned long long)((const nf_seed *)value)->value); break;
    case NF_NAMES_FIELD: put_names(self, value); break;
    }
}

static void put_record(text *self, const nf_field *fields, locale_t plain) {
    locale_t callers = uselocale(plain);
    for (const nf_field *field = fields; field->name; field++) {
        put(self, "%s\"%s\": ", field == fields ? "{" : ", ", field->name);
        if (is_null(field))
            put(self, "null");
        else
            put_value(self, field);
    }
    put(self, "}");
    uselocale(callers);
}

nf_status nf_write_record(nf_call *call, nf_record record, nf_named_matrix *array) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* the caller's may have a decimal comma */
    if (!plain) return NF_FAIL_ALLOCATION(call);
    text measured = {0};
    put_record(&measured, record.fields, plain);
    text written = {nf_allocate(call->host, measured.length), 0};
    if (written.room) put_record(&written, record.fields, plain);
    freelocale(plain);
    *array = (nf_named_matrix){record.name, {written.room, NF_UINT8, NF_HOST, 1, written.length, 0}};
    return written.room ? NF_OK : NF_NO_MEMORY;
}
