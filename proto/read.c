#include "proto/read.h"

#include <inttypes.h>
#include <math.h>
#include <utf8proc.h>

#include "proto/limits.h"
#include "solver/base/buffer.h"
#include "solver/base/names.h"
#include "solver/stats/range.h"

static struct cal_text text_of(const msgpack_object *string)
{
    return (struct cal_text){string->via.str.ptr, string->via.str.size};
}

static bool is_float(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64;
}

/* Whether eight bytes all lie from 1 to 127. */
static bool is_plain_ascii(const void *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return ((word | (word - 0x0101010101010101)) & 0x8080808080808080) == 0;
}

static int check_utf8(struct cal_text text, struct cal_error *err)
{
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text.bytes;
    size_t at = 0;
    while (at + sizeof(uint64_t) <= text.size && is_plain_ascii(bytes + at))
        at += sizeof(uint64_t);
    while (at < text.size) {
        utf8proc_int32_t point = bytes[at];
        utf8proc_ssize_t size =
            point < 0x80 ? 1
                         : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(text.size - at), &point);
        if (size < 0 || point == 0)
            return CAL_FAIL(err, CAL_EINVALID, "text %s at byte %zu",
                            size < 0 ? "is not UTF-8" : "holds a NUL", at);
        at += (size_t)size;
    }
    return 0;
}

int cal_read_mismatch(const msgpack_object *value, const char *wanted, struct cal_error *err)
{
    static const char *const kinds[] = {
        [MSGPACK_OBJECT_NIL] = "nil",       [MSGPACK_OBJECT_BOOLEAN] = "a boolean",
        [MSGPACK_OBJECT_STR] = "a string",  [MSGPACK_OBJECT_MAP] = "a map",
        [MSGPACK_OBJECT_BIN] = "raw bytes", [MSGPACK_OBJECT_EXT] = "an extension value",
    };
    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        cal_error_set(err, CAL_EINVALID, "expected %s, found %" PRIu64, wanted, value->via.u64);
    else if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        cal_error_set(err, CAL_EINVALID, "expected %s, found %" PRId64, wanted, value->via.i64);
    else if (is_float(value))
        cal_error_set(err, CAL_EINVALID, "expected %s, found %g", wanted, value->via.f64);
    else if (value->type == MSGPACK_OBJECT_ARRAY)
        cal_error_set(err, CAL_EINVALID, "expected %s, found an array of %" PRIu32, wanted,
                      value->via.array.size);
    else
        cal_error_set(err, CAL_EINVALID, "expected %s, found %s", wanted, kinds[value->type]);
    return CAL_EINVALID;
}

int cal_read_any(const msgpack_object *value, void *out, struct cal_error *err)
{
    (void)err;
    *(const msgpack_object **)out = value;
    return 0;
}

int cal_read_map(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_MAP)
        return cal_read_mismatch(value, "a map", err);
    *(msgpack_object_map *)out = value->via.map;
    return 0;
}

int cal_read_array(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_ARRAY)
        return cal_read_mismatch(value, "an array", err);
    *(msgpack_object_array *)out = value->via.array;
    return 0;
}

int cal_read_bool(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_BOOLEAN)
        return cal_read_mismatch(value, "true or false", err);
    *(bool *)out = value->via.boolean;
    return 0;
}

int cal_read_int(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
        (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 <= INT64_MAX))
        *(int64_t *)out = value->via.i64;
    else if (is_float(value) && fabs(value->via.f64) <= 0x1p53 &&
             value->via.f64 == floor(value->via.f64))
        *(int64_t *)out = (int64_t)value->via.f64;
    else
        return cal_read_mismatch(value, "an integer below 2^63", err);
    return 0;
}

int cal_read_natural(const msgpack_object *value, void *out, struct cal_error *err)
{
    int64_t number = 0;
    if (cal_read_int(value, &number, NULL) || number < 0)
        return cal_read_mismatch(value, "an integer from 0 to 2^63 - 1", err);
    *(int64_t *)out = number;
    return 0;
}

int cal_read_real(const msgpack_object *value, void *out, struct cal_error *err)
{
    double *real = out;
    bool is_string = value->type == MSGPACK_OBJECT_STR;
    if (is_float(value))
        *real = value->via.f64;
    else if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *real = (double)value->via.u64;
    else if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        *real = (double)value->via.i64;
    else if (is_string && cal_text_is(text_of(value), "inf"))
        *real = INFINITY;
    else if (is_string && cal_text_is(text_of(value), "-inf"))
        *real = -INFINITY;
    else if (is_string && cal_text_is(text_of(value), "nan"))
        *real = NAN;
    else
        return cal_read_mismatch(value, "a number", err);
    return 0;
}

int cal_read_text(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_STR)
        return cal_read_mismatch(value, "a string", err);
    int rc = check_utf8(text_of(value), err);
    if (!rc)
        *(struct cal_text *)out = text_of(value);
    return rc;
}

int cal_name_check(struct cal_text name, struct cal_error *err)
{
    if (name.size == 0)
        return CAL_FAIL(err, CAL_EINVALID, "a name cannot be empty");
    if (name.size > CAL_MAX_NAME_BYTES)
        return CAL_FAIL(err, CAL_ELIMIT, "a name has %zu bytes; the limit is %d", name.size,
                        CAL_MAX_NAME_BYTES);
    return check_utf8(name, err);
}

int cal_read_name(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_STR)
        return cal_read_mismatch(value, "a string", err);
    int rc = cal_name_check(text_of(value), err);
    if (!rc)
        *(struct cal_text *)out = text_of(value);
    return rc;
}

int cal_read_names(const msgpack_object *value, void *out, struct cal_error *err)
{
    msgpack_object_array list = {0};
    int rc = cal_read_array(value, &list, err);
    if (!rc && list.size > CAL_MAX_TENSORS)
        rc = CAL_FAIL(err, CAL_ELIMIT, "they are past the limit of %d", CAL_MAX_TENSORS);
    for (uint32_t i = 0; i < list.size && !rc; i++) {
        struct cal_text name = {0};
        if (!(rc = cal_read_name(&list.ptr[i], &name, err)))
            rc = cal_names_add(out, name, &(uint32_t){0}, err);
    }
    return rc;
}

int cal_read_bytes(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_BIN)
        return cal_read_mismatch(value, "bin", err);
    *(struct cal_text *)out = (struct cal_text){value->via.bin.ptr, value->via.bin.size};
    return 0;
}

int cal_read_ints(const msgpack_object *value, int64_t *numbers, size_t n, struct cal_error *err)
{
    if (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size != n)
        return cal_read_mismatch(value, "a row of integers", err);
    int rc = 0;
    for (size_t i = 0; i < n && !rc; i++)
        rc = cal_read_int(&value->via.array.ptr[i], &numbers[i], err);
    return rc;
}

static const msgpack_object *pair_of(const msgpack_object *value)
{
    bool is_pair = value->type == MSGPACK_OBJECT_ARRAY && value->via.array.size == 2;
    return is_pair ? value->via.array.ptr : NULL;
}

int cal_read_range(const msgpack_object *value, void *out, struct cal_error *err)
{
    const msgpack_object *pair = pair_of(value);
    if (!pair)
        return cal_read_mismatch(value, "[min, max]", err);
    double min = 0, max = 0;
    if (cal_read_real(&pair[0], &min, err) || cal_read_real(&pair[1], &max, err))
        return CAL_EINVALID;
    return cal_range_make(min, max, out, err);
}

int cal_read_span(const msgpack_object *value, void *out, struct cal_error *err)
{
    const msgpack_object *pair = pair_of(value);
    if (!pair)
        return cal_read_mismatch(value, "[first, last]", err);
    struct cal_span span = {0, INT64_MAX};
    if ((pair[0].type != MSGPACK_OBJECT_NIL && cal_read_natural(&pair[0], &span.first, err)) ||
        (pair[1].type != MSGPACK_OBJECT_NIL && cal_read_natural(&pair[1], &span.last, err)))
        return CAL_EINVALID;
    if (cal_span_is_empty(span))
        return CAL_FAIL(err, CAL_EINVALID,
                        "the first step, %" PRId64 ", is after the last, %" PRId64, span.first,
                        span.last);
    *(struct cal_span *)out = span;
    return 0;
}

static int refuse_key(const msgpack_object *key, const struct cal_field *fields, size_t n,
                      struct cal_error *err)
{
    struct cal_text name = {0};
    int rc = cal_read_name(key, &name, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "a key");
    struct cal_buffer known = {0};
    for (size_t i = 0; i < n; i++)
        cal_buffer_printf(&known, "%s%s", i ? ", " : "", fields[i].key);
    cal_error_set(err, CAL_EINVALID, "unknown key \"%.*s\"; %s%.*s", CAL_TEXT_ARG(name),
                  n ? "the keys here are " : "there are no keys here", (int)known.size,
                  known.bytes ? known.bytes : "");
    cal_buffer_fini(&known);
    return CAL_EINVALID;
}

static bool is_key(const msgpack_object *key, const char *name)
{
    /* Most keys differ in their first byte, which saves measuring the name. */
    return key->type == MSGPACK_OBJECT_STR &&
           (key->via.str.size == 0 || *key->via.str.ptr == *name) &&
           cal_text_is(text_of(key), name);
}

int cal_read_fields(const msgpack_object *map, const struct cal_field *fields, size_t n,
                    struct cal_error *err)
{
    if (map->type != MSGPACK_OBJECT_MAP)
        return cal_read_mismatch(map, "a map", err);
    uint64_t seen = 0, given = 0;
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        size_t f = 0;
        while (f < n && !is_key(&pair->key, fields[f].key))
            f++;
        if (f == n)
            return refuse_key(&pair->key, fields, n, err);
        if (seen >> f & 1)
            return CAL_FAIL(err, CAL_EINVALID, "key \"%s\" is given twice", fields[f].key);
        seen |= UINT64_C(1) << f;
        if (pair->val.type == MSGPACK_OBJECT_NIL)
            continue;
        given |= UINT64_C(1) << f;
        int rc = fields[f].read(&pair->val, fields[f].out, err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "%s", fields[f].key);
    }
    for (size_t f = 0; f < n; f++)
        if (fields[f].need == CAL_REQUIRED && !(given >> f & 1))
            return CAL_FAIL(err, CAL_EINVALID, "key \"%s\" is missing", fields[f].key);
    return 0;
}

const msgpack_object *cal_map_find(const msgpack_object *map, const char *key)
{
    if (!map || map->type != MSGPACK_OBJECT_MAP)
        return NULL;
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        if (is_key(&pair->key, key))
            return pair->val.type == MSGPACK_OBJECT_NIL ? NULL : &pair->val;
    }
    return NULL;
}

msgpack_object_array cal_array_at(const msgpack_object *map, const char *key)
{
    const msgpack_object *value = cal_map_find(map, key);
    return value && value->type == MSGPACK_OBJECT_ARRAY ? value->via.array
                                                        : (msgpack_object_array){0};
}

msgpack_object_map cal_map_at(const msgpack_object *map, const char *key)
{
    const msgpack_object *value = cal_map_find(map, key);
    return value && value->type == MSGPACK_OBJECT_MAP ? value->via.map : (msgpack_object_map){0};
}

double cal_real_at(const msgpack_object *map, const char *key)
{
    double real = 0;
    const msgpack_object *value = cal_map_find(map, key);
    return value && !cal_read_real(value, &real, NULL) ? real : NAN;
}

struct cal_text cal_name_at(const msgpack_object *map, const char *key)
{
    struct cal_text name = {0};
    const msgpack_object *value = cal_map_find(map, key);
    return value && !cal_read_name(value, &name, NULL) ? name : (struct cal_text){0};
}
