#include "proto/json.h"

#include <float.h>
#include <jansson.h>
#include <math.h>

#include "proto/limits.h"
#include "proto/pack.h"

static int pack_json(json_t *json, int depth, struct cal_buffer *out, struct cal_error *err)
{
    if (depth > CAL_MAX_DEPTH)
        return CAL_FAIL(err, CAL_ELIMIT, "the JSON is nested past the limit of %d levels",
                        CAL_MAX_DEPTH);
    int rc = 0;
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        cal_pack_map(out, json_object_size(json));
        for (void *at = json_object_iter(json); at && !rc; at = json_object_iter_next(json, at)) {
            cal_pack_string(out, json_object_iter_key(at));
            rc = pack_json(json_object_iter_value(at), depth + 1, out, err);
        }
        break;
    case JSON_ARRAY:
        cal_pack_array(out, json_array_size(json));
        for (size_t i = 0; i < json_array_size(json) && !rc; i++)
            rc = pack_json(json_array_get(json, i), depth + 1, out, err);
        break;
    case JSON_STRING:
        cal_pack_string(out, json_string_value(json));
        break;
    case JSON_INTEGER:
        cal_pack_int(out, json_integer_value(json));
        break;
    case JSON_REAL:
        cal_pack_double(out, json_real_value(json));
        break;
    case JSON_TRUE:
    case JSON_FALSE:
        cal_pack_bool(out, json_is_true(json));
        break;
    case JSON_NULL:
        cal_pack_nil(out);
        break;
    }
    return rc;
}

int cal_json_read(struct cal_text json, struct cal_buffer *out, struct cal_error *err)
{
    static const char byte_order_mark[3] = "\xEF\xBB\xBF";
    size_t skip = json.size >= 3 && memcmp(json.bytes, byte_order_mark, 3) == 0 ? 3 : 0;
    json_error_t problem;
    json_t *root = json_loadb(json.size ? json.bytes + skip : "", json.size - skip,
                              JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);
    if (!root) {
        /* UTF-16 shows in the zero bytes between its ASCII characters. */
        bool misencoded = json_error_code(&problem) == json_error_invalid_utf8 ||
                          (json.size && memchr(json.bytes, 0, json.size));
        const char *cause = json_error_code(&problem) == json_error_null_character
                                ? "a string may not hold \\u0000"
                                : problem.text;
        return CAL_FAIL(err, CAL_EINVALID, "line %d, column %d: %s%s", problem.line, problem.column,
                        cause,
                        misencoded ? "; the text is not UTF-8, so save it in that encoding" : "");
    }
    int rc = pack_json(root, 0, out, err);
    json_decref(root);
    return rc ? rc : cal_buffer_check(out, err);
}

static int append(const char *bytes, size_t size, void *out)
{
    cal_buffer_append(out, bytes, size);
    return 0;
}

/* Takes over `json`, which may be NULL. */
static bool dump(json_t *json, size_t flags, struct cal_buffer *out)
{
    bool written = json && !json_dump_callback(json, append, out, JSON_ENCODE_ANY | flags);
    json_decref(json);
    return written;
}

/* jansson's 17 digits make 0.1 read 0.10000000000000001, so fewer come first. */
static bool write_real(double real, struct cal_buffer *out)
{
    if (!isfinite(real))
        return dump(json_string(isnan(real) ? "nan" : real > 0 ? "inf" : "-inf"), 0, out);
    char text[32];
    (void)snprintf(text, sizeof text, "%.*g", DBL_DIG, real);
    int digits = strtod(text, NULL) == real ? DBL_DIG : DBL_DECIMAL_DIG;
    return dump(json_real(real), JSON_REAL_PRECISION(digits), out);
}

static bool write_value(const msgpack_object *value, struct cal_buffer *out);

static bool write_array(msgpack_object_array array, struct cal_buffer *out)
{
    bool written = true;
    cal_buffer_puts(out, "[");
    for (uint32_t i = 0; i < array.size && written; i++) {
        cal_buffer_append(out, ", ", i ? 2 : 0);
        written = write_value(&array.ptr[i], out);
    }
    cal_buffer_puts(out, "]");
    return written;
}

static bool write_map(msgpack_object_map map, struct cal_buffer *out)
{
    bool written = true;
    cal_buffer_puts(out, "{");
    for (uint32_t i = 0; i < map.size && written; i++) {
        cal_buffer_append(out, ", ", i ? 2 : 0);
        written = map.ptr[i].key.type == MSGPACK_OBJECT_STR && write_value(&map.ptr[i].key, out);
        cal_buffer_puts(out, ": ");
        written = written && write_value(&map.ptr[i].val, out);
    }
    cal_buffer_puts(out, "}");
    return written;
}

/* jansson gets only single values: a tree of a whole solution would take gigabytes. */
static bool write_value(const msgpack_object *value, struct cal_buffer *out)
{
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return dump(json_null(), 0, out);
    case MSGPACK_OBJECT_BOOLEAN:
        return dump(json_boolean(value->via.boolean), 0, out);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return value->via.u64 <= INT64_MAX && dump(json_integer(value->via.i64), 0, out);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return dump(json_integer(value->via.i64), 0, out);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return write_real(value->via.f64, out);
    case MSGPACK_OBJECT_STR: /* msgpack-c gives an empty one no pointer */
        return dump(
            json_stringn(value->via.str.size ? value->via.str.ptr : "", value->via.str.size), 0,
            out);
    case MSGPACK_OBJECT_ARRAY:
        return write_array(value->via.array, out);
    case MSGPACK_OBJECT_MAP:
        return write_map(value->via.map, out);
    default:
        return false;
    }
}

int cal_json_write(const msgpack_object *value, struct cal_buffer *out, struct cal_error *err)
{
    size_t size = out->size;
    if (write_value(value, out))
        return cal_buffer_check(out, err);
    out->size = size;
    return CAL_FAIL(err, CAL_EINVALID, "the value has no JSON form, or memory ran out");
}
