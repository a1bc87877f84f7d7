#include "proto/rpc.h"

#include "proto/pack.h"
#include "proto/read.h"

enum { REQUEST = 0, REPLY = 1 };

static const char *const code_names[] = {
    [-CAL_EINVALID] = "invalid",
    [-CAL_ENOTFOUND] = "not_found",
    [-CAL_ELIMIT] = "limit",
    [-CAL_EUNSOLVABLE] = "unsolvable",
    [-CAL_EUNAVAILABLE] = "unavailable",
    [-CAL_ENOMEM] = "no_memory",
    [-CAL_ESEQUENCE] = "sequence",
    [-CAL_ECONFLICT] = "conflict",
    [-CAL_EIO] = "damaged",
    [-CAL_EUNAUTHENTICATED] = "unauthenticated",
    [-CAL_EDENIED] = "denied",
};

const char *cal_code_name(int code)
{
    return code_names[-code];
}

/* The four items of an envelope of this kind, or NULL. */
static const msgpack_object *items_of(const msgpack_object *message, uint64_t kind)
{
    if (message->type != MSGPACK_OBJECT_ARRAY || message->via.array.size != 4)
        return NULL;
    const msgpack_object *items = message->via.array.ptr;
    return items[0].type == MSGPACK_OBJECT_POSITIVE_INTEGER && items[0].via.u64 == kind ? items
                                                                                        : NULL;
}

int cal_request_read(const msgpack_object *message, struct cal_request *out, struct cal_error *err)
{
    static const msgpack_object no_params = {MSGPACK_OBJECT_MAP, {.map = {0, NULL}}};
    *out = (struct cal_request){.id = -1, .params = &no_params};
    const msgpack_object *items = items_of(message, REQUEST);
    if (!items)
        return cal_read_mismatch(message, "a request [0, id, method, [params]]", err);
    int rc = cal_read_natural(&items[1], &out->id, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "the request's id");
    if ((rc = cal_read_name(&items[2], &out->method, err)))
        return CAL_FAIL_AT(err, rc, "the request's method");
    if (items[3].type != MSGPACK_OBJECT_ARRAY || items[3].via.array.size > 1)
        return cal_read_mismatch(&items[3], "the params as an array of one map", err);
    if (items[3].via.array.size == 1)
        out->params = items[3].via.array.ptr;
    return 0;
}

static void pack_start(struct cal_buffer *out, int kind, int64_t id)
{
    cal_pack_array(out, 4);
    cal_pack_int(out, kind);
    if (id < 0)
        cal_pack_nil(out);
    else
        cal_pack_int(out, id);
}

void cal_request_pack(struct cal_buffer *out, uint32_t id, const char *method)
{
    pack_start(out, REQUEST, id);
    cal_pack_string(out, method);
    cal_pack_array(out, 1);
}

void cal_reply_pack_start(struct cal_buffer *out, int64_t id)
{
    pack_start(out, REPLY, id);
    cal_pack_nil(out);
}

void cal_reply_pack(struct cal_buffer *out, int64_t id, struct cal_text result)
{
    cal_reply_pack_start(out, id);
    if (result.size)
        cal_buffer_append(out, result.bytes, result.size);
    else
        cal_pack_nil(out);
}

void cal_error_pack(struct cal_buffer *out, const struct cal_error *error, struct cal_text faults)
{
    struct cal_record record = cal_record_open(out);
    cal_pack_string(cal_record_key(&record, "code"), code_names[-error->code]);
    cal_pack_string(cal_record_key(&record, "message"), error->message);
    const char *key = error->code == CAL_ESEQUENCE ? "known" : "faults";
    if (faults.size)
        cal_buffer_append(cal_record_key(&record, key), faults.bytes, faults.size);
}

void cal_refusal_pack(struct cal_buffer *out, int64_t id, const struct cal_error *error,
                      struct cal_text faults)
{
    pack_start(out, REPLY, id);
    cal_error_pack(out, error, faults);
    cal_pack_nil(out);
}

int cal_reply_read(const msgpack_object *message, const msgpack_object **value,
                   struct cal_error *err)
{
    const msgpack_object *items = items_of(message, REPLY);
    if (items && items[2].type == MSGPACK_OBJECT_NIL) {
        *value = &items[3];
        return 0;
    }
    const msgpack_object *code = items ? cal_map_find(&items[2], "code") : NULL;
    const msgpack_object *words = items ? cal_map_find(&items[2], "message") : NULL;
    struct cal_text name, text;
    *value = NULL;
    if (!code || !words || cal_read_text(code, &name, NULL) || cal_read_text(words, &text, NULL))
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "the answer is not a calibrant daemon's");
    *value = &items[2];
    int rc = CAL_EINVALID;
    for (int i = 1; i < (int)CAL_COUNT(code_names); i++)
        if (cal_text_is(name, code_names[i]))
            rc = -i;
    return CAL_FAIL(err, rc, "%.*s", CAL_TEXT_ARG(text));
}
