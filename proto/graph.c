#include "proto/graph.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "proto/limits.h"
#include "proto/read.h"
#include "proto/target.h"

struct sections {
    msgpack_object_array inputs, outputs, ops;
    msgpack_object_map tensors;
};

struct op_fields {
    struct cal_text kind, name;
    msgpack_object_array inputs, outputs;
    msgpack_object_map attrs;
};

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

static int read_tensor(const msgpack_object *map, struct cal_arena *arena,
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

static int read_op_fields(const msgpack_object *map, struct op_fields *out, struct cal_error *err)
{
    *out = (struct op_fields){0};
    const struct cal_field fields[] = {
        {"op", cal_read_name, &out->kind, CAL_REQUIRED},
        {"inputs", cal_read_array, &out->inputs, CAL_OPTIONAL},
        {"outputs", cal_read_array, &out->outputs, CAL_REQUIRED},
        {"name", cal_read_text, &out->name, CAL_OPTIONAL},
        {"attrs", cal_read_map, &out->attrs, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    if (!rc && out->name.size && (rc = cal_name_check(out->name, err)))
        return CAL_FAIL_AT(err, rc, "name");
    return rc;
}

static int fail_at_op(uint32_t index, const struct op_fields *op, int rc, struct cal_error *err)
{
    if (op->name.size && op->name.size <= CAL_MAX_NAME_BYTES)
        return CAL_FAIL_AT(err, rc, "op %" PRIu32 " (\"%.*s\")", index, CAL_TEXT_ARG(op->name));
    return CAL_FAIL_AT(err, rc, "op %" PRIu32, index);
}

/* ONNX leaves an optional operand or result out by an empty name. */
static bool is_left_out(const msgpack_object *name)
{
    return name->type == MSGPACK_OBJECT_NIL ||
           (name->type == MSGPACK_OBJECT_STR && name->via.str.size == 0);
}

struct name_list {
    struct cal_text *items;
    size_t n, capacity;
};

static int add_name(const msgpack_object *name, struct name_list *list, struct cal_error *err)
{
    if (!CAL_RESERVE(list->items, list->capacity, list->n + 1))
        return CAL_FAIL_NOMEM(err);
    return cal_read_name(name, &list->items[list->n++], err);
}

/* A tensor exists if it is described, is an input of the graph, or is the result of an op. */
static int list_names(const struct sections *in, struct name_list *list, uint32_t *n_uses,
                      struct cal_error *err)
{
    int rc = 0;
    for (uint32_t i = 0; i < in->tensors.size; i++)
        if ((rc = add_name(&in->tensors.ptr[i].key, list, err)))
            return CAL_FAIL_AT(err, rc, "tensors");
    for (uint32_t i = 0; i < in->inputs.size; i++)
        if ((rc = add_name(&in->inputs.ptr[i], list, err)))
            return CAL_FAIL_AT(err, rc, "inputs");
    for (uint32_t i = 0; i < in->ops.size; i++) {
        struct op_fields op;
        if ((rc = read_op_fields(&in->ops.ptr[i], &op, err)))
            return fail_at_op(i, &op, rc, err);
        if (op.outputs.size == 0)
            rc = CAL_FAIL(err, CAL_EINVALID, "an op needs at least one");
        for (uint32_t o = 0; o < op.outputs.size && !rc; o++)
            if (o == 0 || !is_left_out(&op.outputs.ptr[o]))
                rc = add_name(&op.outputs.ptr[o], list, err);
        if (rc)
            return fail_at_op(i, &op, CAL_FAIL_AT(err, rc, "outputs"), err);
        *n_uses += op.inputs.size;
    }
    return 0;
}

static int declare_tensors(const struct sections *in, struct cal_graph *graph,
                           struct cal_error *err)
{
    struct name_list list = {0};
    int rc = list_names(in, &list, &graph->n_uses, err);
    if (!rc && list.n == 0)
        rc = CAL_FAIL(err, CAL_EINVALID, "it has no tensors");
    if (!rc)
        rc = cal_graph_add_tensors(graph, list.items, list.n, err);
    free(list.items);
    if (!rc && graph->n_tensors > CAL_MAX_TENSORS)
        return CAL_FAIL(err, CAL_ELIMIT, "it has %" PRIu32 " tensors; the limit is %d",
                        graph->n_tensors, CAL_MAX_TENSORS);
    return rc;
}

/* Editors differ in whether an accent is a character of its own, and the two look alike. */
static bool exists_with_other_accents(const struct cal_graph *graph, struct cal_text name)
{
    static const utf8proc_option_t forms[] = {UTF8PROC_COMPOSE, UTF8PROC_DECOMPOSE};
    bool exists = false;
    for (size_t i = 0; i < CAL_COUNT(forms); i++) {
        utf8proc_uint8_t *other = NULL;
        if (utf8proc_map((const utf8proc_uint8_t *)name.bytes, (utf8proc_ssize_t)name.size, &other,
                         forms[i] | UTF8PROC_STABLE) > 0)
            exists |= cal_names_find(&graph->names, cal_text_of((char *)other)) != CAL_NO_ID;
        free(other);
    }
    return exists;
}

static int find_tensor(const struct cal_graph *graph, const msgpack_object *value, uint32_t *id,
                       struct cal_error *err)
{
    struct cal_text name;
    int rc = cal_read_name(value, &name, err);
    if (rc)
        return rc;
    *id = cal_names_find(&graph->names, name);
    if (*id == CAL_NO_ID)
        return CAL_FAIL(
            err, CAL_EINVALID,
            "tensor \"%.*s\" is missing: it is not in \"tensors\" or \"inputs\", and "
            "no op gives it%s",
            CAL_TEXT_ARG(name),
            exists_with_other_accents(graph, name)
                ? "; one that looks the same has its accents in another Unicode form (NFC or NFD)"
                : "");
    return 0;
}

static int describe_tensors(const struct sections *in, struct cal_graph *graph,
                            struct cal_error *err)
{
    bool *described = CAL_NEW(&graph->arena, bool, graph->n_tensors);
    if (!described)
        return CAL_FAIL_NOMEM(err);
    uint32_t t = 0;
    for (uint32_t i = 0; i < in->tensors.size; i++) {
        int rc = find_tensor(graph, &in->tensors.ptr[i].key, &t, err);
        if (!rc)
            rc = described[t]
                     ? CAL_FAIL(err, CAL_EINVALID, "it is described twice")
                     : read_tensor(&in->tensors.ptr[i].val, &graph->arena, &graph->tensors[t], err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "tensor \"%s\"", cal_graph_name(graph, t));
        described[t] = true;
    }
    for (uint32_t i = 0; i < in->inputs.size; i++)
        if (!find_tensor(graph, &in->inputs.ptr[i], &t, err))
            graph->tensors[t].input = true;
    for (uint32_t i = 0; i < in->outputs.size; i++) {
        int rc = find_tensor(graph, &in->outputs.ptr[i], &t, err);
        if (rc)
            return CAL_FAIL_AT(err, rc, "outputs");
        graph->tensors[t].output = true;
    }
    return 0;
}

/* All of ONNX's attributes for an op whose types depend on them, as a misspelt one would pass for
 * its default; NULL for any other op. */
static const char *known_attributes(struct cal_text kind)
{
    static const char *const lists[][2] = {
        {"Gemm", "alpha beta transA transB broadcast"},
        {"Transpose", "perm"},
        {"Clip", "min max consumed_inputs"},
        {"Concat", "axis"},
        {"Split", "axis split num_outputs"},
    };
    for (size_t i = 0; i < CAL_COUNT(lists); i++)
        if (cal_text_is(kind, lists[i][0]))
            return lists[i][1];
    return NULL;
}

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

/* Keeps numbers, lists of numbers and texts. No rule reads an attribute of another type. */
static int read_attributes(const struct op_fields *in, struct cal_arena *arena, struct cal_op *op,
                           struct cal_error *err)
{
    msgpack_object_map attrs = in->attrs;
    const char *known = attrs.size ? known_attributes(in->kind) : NULL;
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

static int find_operand(const struct cal_graph *graph, const msgpack_object *name, uint32_t *id,
                        struct cal_error *err)
{
    *id = CAL_NO_ID;
    return is_left_out(name) ? 0 : find_tensor(graph, name, id, err);
}

static int read_op(const struct op_fields *in, struct cal_graph *graph, struct cal_op *op,
                   struct cal_error *err)
{
    uint32_t *outputs = CAL_NEW(&graph->arena, uint32_t, in->outputs.size);
    if (!outputs)
        return CAL_FAIL_NOMEM(err);
    if (in->name.size)
        op->name = cal_text_of(cal_arena_printf(&graph->arena, "%.*s", CAL_TEXT_ARG(in->name)));
    op->n_inputs = in->inputs.size;
    op->outputs = outputs;
    op->n_outputs = in->outputs.size;
    int rc = cal_names_add(&graph->kinds, in->kind, &op->kind, err);
    for (uint32_t i = 0; i < op->n_outputs && !rc; i++)
        rc = find_operand(graph, &in->outputs.ptr[i], &outputs[i], err);
    for (uint32_t i = 0; i < op->n_inputs && !rc; i++)
        if ((rc = find_operand(graph, &in->inputs.ptr[i], &graph->uses[op->first_use + i].tensor,
                               err)))
            return CAL_FAIL_AT(err, rc, "input %" PRIu32, i);
    return rc ? rc : read_attributes(in, &graph->arena, op, err);
}

static int read_ops(msgpack_object_array ops, struct cal_graph *graph, struct cal_error *err)
{
    graph->n_ops = ops.size;
    graph->ops = CAL_NEW(&graph->arena, struct cal_op, graph->n_ops);
    graph->uses = CAL_NEW(&graph->arena, struct cal_use, graph->n_uses);
    if (!graph->ops || !graph->uses)
        return CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0, n_uses = 0; i < ops.size; i++) {
        struct op_fields op;
        graph->ops[i].first_use = n_uses;
        int rc = read_op_fields(&ops.ptr[i], &op, err);
        if (rc || (rc = read_op(&op, graph, &graph->ops[i], err)))
            return fail_at_op(i, &op, rc, err);
        n_uses += op.inputs.size;
    }
    return 0;
}

int cal_graph_read(const msgpack_object *map, struct cal_graph *out, struct cal_error *err)
{
    struct sections in = {0};
    msgpack_object_array overrides;
    const struct cal_field fields[] = {
        {"inputs", cal_read_array, &in.inputs, CAL_OPTIONAL},
        {"outputs", cal_read_array, &in.outputs, CAL_OPTIONAL},
        {"tensors", cal_read_map, &in.tensors, CAL_OPTIONAL},
        {"ops", cal_read_array, &in.ops, CAL_OPTIONAL},
        {"overrides", cal_read_array, &overrides, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(map, fields, CAL_COUNT(fields), err);
    if (!rc)
        rc = declare_tensors(&in, out, err);
    if (!rc)
        rc = describe_tensors(&in, out, err);
    if (!rc)
        rc = read_ops(in.ops, out, err);
    if (!rc)
        rc = out->arena.failed ? CAL_FAIL_NOMEM(err) : cal_graph_link(out, err);
    return rc ? CAL_FAIL_AT(err, rc, "graph") : 0;
}
