#include "proto/solving/graph.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "proto/limits.h"
#include "proto/read.h"
#include "proto/solving/attributes.h"
#include "proto/solving/graph_tensor.h"

struct sections {
    msgpack_object_array inputs, outputs, ops;
    msgpack_object_map tensors;
};

struct op_fields {
    struct cal_text kind, name;
    msgpack_object_array inputs, outputs;
    msgpack_object_map attrs;
};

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
            rc = described[t] ? CAL_FAIL(err, CAL_EINVALID, "it is described twice")
                              : cal_graph_tensor_read(&in->tensors.ptr[i].val, &graph->arena,
                                                      &graph->tensors[t], err);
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
    char *name = CAL_NEW(&graph->arena, char, in->name.size + 1);
    if (!outputs || !name)
        return CAL_FAIL_NOMEM(err);
    if (in->name.size)
        op->name = (struct cal_text){memcpy(name, in->name.bytes, in->name.size), in->name.size};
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
    return rc ? rc : cal_attributes_read(in->attrs, in->kind, &graph->arena, op, err);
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
