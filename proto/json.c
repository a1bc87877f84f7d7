#include "proto/json.h"

#include <jansson.h>
#include <math.h>

#include "proto/limits.h"
#include "proto/pack.h"
#include "proto/read.h"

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
        return CAL_FAIL(err, CAL_EINVALID, "line %d, column %d: %s%s", problem.line, problem.column,
                        problem.text,
                        misencoded ? "; the text is not UTF-8, so save it in that encoding" : "");
    }
    int rc = pack_json(root, 0, out, err);
    json_decref(root);
    return rc ? rc : cal_buffer_check(out, err);
}

static json_t *json_of_real(double real)
{
    if (isfinite(real))
        return json_real(real);
    return json_string(isnan(real) ? "nan" : real > 0 ? "inf" : "-inf");
}

static json_t *json_of(const msgpack_object *value);

static json_t *json_of_array(msgpack_object_array array)
{
    json_t *json = json_array();
    for (uint32_t i = 0; i < array.size; i++) {
        if (json_array_append_new(json, json_of(&array.ptr[i]))) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

static json_t *json_of_map(msgpack_object_map map)
{
    json_t *json = json_object();
    for (uint32_t i = 0; i < map.size; i++) {
        struct cal_text key;
        if (cal_read_text(&map.ptr[i].key, &key, NULL) ||
            json_object_setn_new(json, key.bytes, key.size, json_of(&map.ptr[i].val))) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

static json_t *json_of(const msgpack_object *value)
{
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return json_null();
    case MSGPACK_OBJECT_BOOLEAN:
        return json_boolean(value->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return value->via.u64 <= INT64_MAX ? json_integer(value->via.i64) : NULL;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_integer(value->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return json_of_real(value->via.f64);
    case MSGPACK_OBJECT_STR:
        return json_stringn(value->via.str.size ? value->via.str.ptr : "", value->via.str.size);
    case MSGPACK_OBJECT_ARRAY:
        return json_of_array(value->via.array);
    case MSGPACK_OBJECT_MAP:
        return json_of_map(value->via.map);
    default:
        return NULL;
    }
}

static int append(const char *bytes, size_t size, void *out)
{
    cal_buffer_append(out, bytes, size);
    return 0;
}

/* The outer levels are written piece by piece: a tree of a whole solution takes gigabytes. */
static bool write_value(const msgpack_object *value, int levels, struct cal_buffer *out)
{
    bool written = true;
    if (levels && value->type == MSGPACK_OBJECT_MAP) {
        cal_buffer_puts(out, "{");
        for (uint32_t i = 0; i < value->via.map.size && written; i++) {
            const msgpack_object_kv *pair = &value->via.map.ptr[i];
            cal_buffer_puts(out, i ? ", " : "");
            written = pair->key.type == MSGPACK_OBJECT_STR && write_value(&pair->key, 0, out);
            cal_buffer_puts(out, ": ");
            written = written && write_value(&pair->val, levels - 1, out);
        }
        cal_buffer_puts(out, "}");
        return written;
    }
    json_t *json = json_of(value);
    written = json && !json_dump_callback(json, append, out, JSON_ENCODE_ANY);
    json_decref(json);
    return written;
}

int cal_json_write(const msgpack_object *value, struct cal_buffer *out, struct cal_error *err)
{
    size_t size = out->size;
    if (write_value(value, 2, out))
        return cal_buffer_check(out, err);
    out->size = size;
    return CAL_FAIL(err, CAL_EINVALID, "the value has no JSON form, or memory ran out");
}
