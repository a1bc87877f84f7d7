#include "proto/solving/attributes.h"

#include "proto/solving/word.h"
#include "solver/graph/ops.h"

static int check_attribute(const msgpack_object_kv *given, const char *known, bool numeric,
                           struct cal_error *err)
{
    struct cal_word name = {known, 0};
    if (cal_read_word(&given->key, &name, err))
        return CAL_FAIL_AT(err, CAL_EINVALID, "attrs");
    if (numeric || given->val.type == MSGPACK_OBJECT_NIL)
        return 0;
    cal_read_mismatch(&given->val, "a number or a list of numbers", err);
    return CAL_FAIL_AT(err, CAL_EINVALID, "attrs: %.*s", (int)given->key.via.str.size,
                       given->key.via.str.ptr);
}

/* ONNX's Python package gives a text as bytes. */
static struct cal_text text_or_bytes(const msgpack_object *value)
{
    if (value->type == MSGPACK_OBJECT_BIN)
        return (struct cal_text){value->via.bin.ptr, value->via.bin.size};
    if (value->type == MSGPACK_OBJECT_STR)
        return (struct cal_text){value->via.str.ptr, value->via.str.size};
    return (struct cal_text){0};
}

int cal_attributes_read(msgpack_object_map attrs, struct cal_text kind, struct cal_arena *arena,
                        struct cal_op *op, struct cal_error *err)
{
    const char *known = attrs.size ? cal_traits_of(kind)->attributes : NULL;
    struct cal_attribute *attributes = CAL_NEW(arena, struct cal_attribute, attrs.size);
    if (!attributes)
        return CAL_FAIL_NOMEM(err);
    op->attributes = attributes;
    for (uint32_t i = 0; i < attrs.size; i++) {
        struct cal_attribute *attribute = &attributes[op->n_attributes];
        int rc = cal_read_name(&attrs.ptr[i].key, &attribute->name, err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "attrs");
        const msgpack_object *value = &attrs.ptr[i].val;
        bool listed = value->type == MSGPACK_OBJECT_ARRAY, numeric = true;
        const msgpack_object *items = listed ? value->via.array.ptr : value;
        attribute->n = listed ? value->via.array.size : 1;
        double *numbers = CAL_NEW(arena, double, attribute->n);
        if (!numbers)
            return CAL_FAIL_NOMEM(err);
        for (size_t k = 0; k < attribute->n && numeric; k++) {
            if (items[k].type == MSGPACK_OBJECT_BOOLEAN)
                numbers[k] = items[k].via.boolean;
            else
                numeric = !cal_read_real(&items[k], &numbers[k], NULL);
        }
        if (known && (rc = check_attribute(&attrs.ptr[i], known, numeric, err)))
            return rc;
        attribute->numbers = numbers;
        attribute->n = numeric ? attribute->n : 0;
        attribute->text = text_or_bytes(value);
        op->n_attributes += numeric || attribute->text.size;
    }
    return 0;
}
