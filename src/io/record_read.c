/* Reading a record from JSON. Each function takes what it names from the text, or returns false. */
#include "io/record.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_DEPTH = 32 };

typedef struct parser {
    char *at;           /* in a terminated copy of the text, where strings are decoded in place */
    const char **names; /* room for as many strings as the text can hold */
} parser;

static void skip_space(parser *self) {
    self->at += strspn(self->at, " \t\r\n");
}

static bool take(parser *self, const char *token) {
    skip_space(self);
    if (strncmp(self->at, token, strlen(token)) != 0) return false;
    self->at += strlen(token);
    return true;
}

/* ---- Strings ---- */

/* The UTF-16 unit of an escape such as \u00e9, or -1. */
static long unit_at(const char *at) {
    char digits[5] = "";
    if (at[0] != '\\' || at[1] != 'u') return -1;
    memcpy(digits, at + 2, strnlen(at + 2, 4));
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* UTF-8, with two bytes for the null character. */
static char *put_character(char *to, long code) {
    int more = code > 0 && code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    *to++ = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
    while (more--)
        *to++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return to;
}

static bool take_escape(parser *self, char **to) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    long code = unit_at(self->at);
    if (code < 0) {
        const char *letter = memchr(letters, self->at[1], sizeof letters - 1);
        if (!letter) return false;
        *(*to)++ = meanings[letter - letters];
        self->at += 2;
        return true;
    }
    self->at += 6;
    long low = unit_at(self->at);
    if ((code & ~0x3ff) == 0xd800 && (low & ~0x3ff) == 0xdc00) {
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
        self->at += 6;
    }
    *to = put_character(*to, code);
    return true;
}

static bool take_string(parser *self, const char **string) {
    if (!take(self, "\"")) return false;
    char *to = self->at;
    *string = to;
    while (*self->at != '"') {
        if ((unsigned char)*self->at < ' ') return false;
        if (*self->at != '\\')
            *to++ = *self->at++;
        else if (!take_escape(self, &to))
            return false;
    }
    self->at++;
    *to = '\0';
    return true;
}

static bool take_names(parser *self, nf_names *names) {
    *names = (nf_names){self->names, 0};
    if (!take(self, "[")) return false;
    if (take(self, "]")) return true;
    do {
        if (!take_string(self, self->names++)) return false;
        names->count++;
    } while (take(self, ","));
    return take(self, "]");
}

static bool take_choice(parser *self, const char *const *choices, int *choice) {
    const char *name;
    if (!take_string(self, &name)) return false;
    for (*choice = 0; choices[*choice]; ++*choice)
        if (strcmp(choices[*choice], name) == 0) return true;
    return false;
}

/* ---- Numbers. Python counts true and false among them. ---- */

static bool take_flag(parser *self, int64_t *flag) {
    *flag = take(self, "true");
    return *flag || take(self, "false");
}

static bool take_integer(parser *self, int64_t *value) {
    if (take_flag(self, value)) return true;
    const char *start = self->at;
    errno = 0;
    *value = strtoll(start, &self->at, 10);
    return self->at > start && !errno;
}

static bool take_seed(parser *self, nf_seed *seed) {
    skip_space(self);
    const char *start = self->at;
    errno = 0;
    *seed = (nf_seed){strtoull(start, &self->at, 10), false};
    return self->at > start && *start != '-' && !errno;
}

static bool take_real(parser *self, double *value) {
    int64_t flag;
    bool is_flag = take_flag(self, &flag);
    const char *start = self->at;
    *value = is_flag ? (double)flag : strtod(start, &self->at);
    return is_flag || self->at > start;
}

/* ---- Fields ---- */

static bool skip_value(parser *self, int depth) {
    const char *string;
    double number;
    bool is_object = take(self, "{");
    if (!is_object && !take(self, "["))
        return *self->at == '"' ? take_string(self, &string) : take(self, "null") || take_real(self, &number);
    const char *end = is_object ? "}" : "]";
    if (take(self, end)) return true;
    do {
        if (is_object && !(take_string(self, &string) && take(self, ":"))) return false;
        if (depth == MAX_DEPTH || !skip_value(self, depth + 1)) return false;
    } while (take(self, ","));
    return take(self, end);
}

static bool set_to_null(const nf_field *field) {
    switch (field->kind) {
    case NF_INTEGER_FIELD: *(int64_t *)field->value = field->none; break;
    case NF_REAL_FIELD: *(double *)field->value = field->none; break;
    case NF_CHOICE_FIELD: *(int *)field->value = field->none; break;
    case NF_SEED_FIELD: *(nf_seed *)field->value = (nf_seed){.absent = true}; return true;
    case NF_NAMES_FIELD: *(nf_names *)field->value = (nf_names){0}; return true;
    case NF_FLAG_FIELD: break;
    }
    return field->nullable;
}

static bool take_value(parser *self, const nf_field *field) {
    if (take(self, "null")) return set_to_null(field);
    switch (field->kind) {
    case NF_INTEGER_FIELD: return take_integer(self, field->value);
    case NF_REAL_FIELD: return take_real(self, field->value);
    case NF_FLAG_FIELD: return take_flag(self, field->value);
    case NF_CHOICE_FIELD: return take_choice(self, field->choices, field->value);
    case NF_SEED_FIELD: return take_seed(self, field->value);
    case NF_NAMES_FIELD: return take_names(self, field->value);
    }
    return false;
}

static nf_status take_record(nf_call *call, parser *self, const nf_record *record, const char *end) {
    const nf_field *fields = record->fields;
    bool seen[NF_MAX_FIELDS + 1] = {false};
    NF_REQUIRE(call, take(self, "{"), "%s is not a JSON object", record->name);
    do {
        const char *name;
        int i = 0;
        NF_REQUIRE(call, take_string(self, &name) && take(self, ":"), "%s is not valid JSON", record->name);
        while (fields[i].name && strcmp(fields[i].name, name) != 0)
            i++;
        seen[i] = fields[i].name ? take_value(self, &fields[i]) : skip_value(self, 0);
        skip_space(self);
        NF_REQUIRE(call, seen[i] && (*self->at == ',' || *self->at == '}'), "%s has no valid value for %.64s",
                   record->name, name);
    } while (*self->at++ == ',');
    skip_space(self);
    NF_REQUIRE(call, self->at == end, "%s is not valid JSON", record->name);
    for (int i = 0; fields[i].name; i++)
        NF_REQUIRE(call, seen[i] || fields[i].optional, "%s lacks %s", record->name, fields[i].name);
    return NF_OK;
}

nf_status nf_read_record(nf_call *call, const nf_file *file, nf_record record) {
    nf_matrix text;
    parser self;
    NF_TRY(nf_require_array(call, file, record.name, &text));
    NF_TRY(nf_check_result(call, record.name, &text, NF_UINT8, 1, text.columns));
    NF_NEW(call->host, self.at, text.columns + 1);
    NF_NEW(call->host, self.names, text.columns / 2 + 1);
    memcpy(self.at, text.data, text.columns);
    self.at[text.columns] = '\0';
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* the caller's may have a decimal comma */
    if (!plain) return NF_FAIL_ALLOCATION(call);
    locale_t callers = uselocale(plain);
    nf_status status = take_record(call, &self, &record, self.at + text.columns);
    uselocale(callers);
    freelocale(plain);
    return status;
}
