#include "proto/solving/graph_tensor.h"

#include <float.h>
#include <inttypes.h>

static int read_dtype(const msgpack_object *value, void *out, struct cal_error *err)
{
    static const struct {
        const char *name, *long_name;
        enum cal_float expressed;
        uint8_t integer_bits;
    } dtypes[] = {
        {"f32", "float32", CAL_FLOAT_F32, 0},    {"f16", "float16", CAL_FLOAT_F16, 0},
        {"bf16", "bfloat16", CAL_FLOAT_BF16, 0}, {"f64", "float64", CAL_FLOAT_F64, 0},
        {"i8", "int8", CAL_FLOAT_NONE, 8},       {"u8", "uint8", CAL_FLOAT_NONE, 8},
        {"i16", "int16", CAL_FLOAT_NONE, 16},    {"u16", "uint16", CAL_FLOAT_NONE, 16},
        {"i32", "int32", CAL_FLOAT_NONE, 32},    {"u32", "uint32", CAL_FLOAT_NONE, 32},
        {"i64", "int64", CAL_FLOAT_NONE, 64},    {"u64", "uint64", CAL_FLOAT_NONE, 64},
        {"i1", "bool", CAL_FLOAT_NONE, 1},
    };
    struct cal_graph_tensor *tensor = out;
    struct cal_text name;
    int rc = cal_read_name(value, &name, err);
    if (rc)
        return rc;
    for (size_t i = 0; i < CAL_COUNT(dtypes); i++) {
        if (cal_text_is(name, dtypes[i].name) || cal_text_is(name, dtypes[i].long_name)) {
            tensor->expressed = dtypes[i].expressed;
            tensor->integer_bits = dtypes[i].integer_bits;
            return 0;
        }
    }
    return CAL_FAIL(err, CAL_EINVALID,
                    "\"%.*s\" is unknown; use f32, f16, bf16, f64, bool, or an integer such as i64",
                    CAL_TEXT_ARG(name));
}

/* A size that is nil, negative or a name is dynamic. */
static int read_shape(const msgpack_object *value, struct cal_arena *arena,
                      struct cal_graph_tensor *tensor, struct cal_error *err)
{
    msgpack_object_array sizes;
    if (cal_read_array(value, &sizes, err))
        return CAL_EINVALID;
    if (sizes.size > CAL_MAX_RANK)
        return CAL_FAIL(err, CAL_ELIMIT, "the rank is %" PRIu32 "; the limit is %d", sizes.size,
                        CAL_MAX_RANK);
    int64_t *shape = CAL_NEW(arena, int64_t, sizes.size);
    if (!shape)
        return CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < sizes.size; i++) {
        const msgpack_object *size = &sizes.ptr[i];
        bool named = size->type == MSGPACK_OBJECT_NIL || size->type == MSGPACK_OBJECT_STR;
        if (!named && cal_read_int(size, &shape[i], err))
            return CAL_EINVALID;
        if (named || shape[i] < 0)
            shape[i] = CAL_UNKNOWN;
    }
    tensor->shape = shape;
    tensor->rank = (int)sizes.size;
    return 0;
}

/* Without a shape, values are a vector or a scalar. */
static int match_shape(bool listed, struct cal_arena *arena, struct cal_graph_tensor *tensor,
                       struct cal_error *err)
{
    if (tensor->rank == CAL_UNKNOWN) {
        int64_t *shape = CAL_NEW(arena, int64_t, 1);
        if (!shape)
            return CAL_FAIL_NOMEM(err);
        *shape = (int64_t)tensor->n_values;
        tensor->shape = shape;
        tensor->rank = listed;
    }
    double expected = 1;
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] == CAL_UNKNOWN)
            return CAL_FAIL(err, CAL_EINVALID, "they need a shape with no dynamic size");
        expected *= (double)tensor->shape[i];
    }
    if (expected != (double)tensor->n_values)
        return CAL_FAIL(err, CAL_EINVALID, "there are %zu, and the shape holds %.0f",
                        tensor->n_values, expected);
    return 0;
}

static int read_values(const msgpack_object *value, struct cal_arena *arena,
                       struct cal_graph_tensor *tensor, struct cal_error *err)
{
    bool listed = value->type == MSGPACK_OBJECT_ARRAY;
    const msgpack_object *items = listed ? value->via.array.ptr : value;
    tensor->n_values = listed ? value->via.array.size : 1;
    float *values = CAL_NEW(arena, float, tensor->n_values);
    if (!values)
        return CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < tensor->n_values; i++) {
        double real = 0;
        if (items[i].type == MSGPACK_OBJECT_BOOLEAN && tensor->integer_bits)
            real = items[i].via.boolean;
        else if (cal_read_real(&items[i], &real, err))
            return CAL_FAIL_AT(err, CAL_EINVALID, "item %zu of the flat list", i);
        values[i] = (float)(isfinite(real) ? fmin(fmax(real, -FLT_MAX), FLT_MAX) : real);
    }
    tensor->values = values;
    return match_shape(listed, arena, tensor, err);
}

int cal_graph_tensor_read(const msgpack_object *map, struct cal_arena *arena,
                          struct cal_graph_tensor *tensor, struct cal_error *err)
{
    const msgpack_object *shape = NULL, *values = NULL;
    const struct cal_field fields[] = {
        {"dtype", read_dtype, tensor, CAL_OPTIONAL},
        {"shape", cal_read_any, &shape, CAL_OPTIONAL},
        {"range", cal_read_range, &tensor->range, CAL_OPTIONAL},
        {"values", cal_read_any, &values, CAL_OPTIONAL},
        {"weight", cal_read_bool, &tensor->weight, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    if (rc)
        return rc;
    rc = shape ? read_shape(shape, arena, tensor, err) : 0;
    if (rc)
        return CAL_FAIL_AT(err, rc, "shape");
    rc = values ? read_values(values, arena, tensor, err) : 0;
    return rc ? CAL_FAIL_AT(err, rc, "values") : 0;
}
