#include "solver/graph/graph.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "solver/base/array.h"

void cal_graph_fini(struct cal_graph *graph)
{
    cal_names_fini(&graph->names);
    cal_names_fini(&graph->kinds);
    cal_arena_fini(&graph->arena);
    *graph = (struct cal_graph){0};
}

static int by_bytes(const void *left, const void *right)
{
    const struct cal_text *a = left, *b = right;
    int order = memcmp(a->bytes, b->bytes, CAL_MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

int cal_graph_add_tensors(struct cal_graph *graph, struct cal_text *names, size_t n,
                          struct cal_error *err)
{
    qsort(names, n, sizeof *names, by_bytes);
    for (size_t i = 0; i < n; i++) {
        uint32_t id;
        if ((i == 0 || !cal_text_equal(names[i], names[i - 1])) &&
            cal_names_add(&graph->names, names[i], &id, err))
            return CAL_ENOMEM;
    }
    graph->n_tensors = (uint32_t)graph->names.n;
    graph->tensors = CAL_NEW(&graph->arena, struct cal_graph_tensor, graph->n_tensors);
    if (!graph->tensors)
        return CAL_FAIL_NOMEM(err);
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        graph->tensors[t] = (struct cal_graph_tensor){
            .range = CAL_RANGE_EMPTY, .rank = CAL_UNKNOWN, .producer = CAL_NO_ID};
    return 0;
}

static int find_producers(struct cal_graph *graph, struct cal_error *err)
{
    for (uint32_t op = 0; op < graph->n_ops; op++) {
        for (uint32_t i = 0; i < graph->ops[op].n_outputs; i++) {
            uint32_t t = graph->ops[op].outputs[i];
            if (t == CAL_NO_ID)
                continue;
            struct cal_graph_tensor *tensor = &graph->tensors[t];
            if (tensor->producer != CAL_NO_ID || tensor->input)
                return CAL_FAIL(err, CAL_EINVALID,
                                "tensor \"%s\" is a result of %s \"%.*s\" and also %s; give each "
                                "result its own name",
                                cal_graph_name(graph, t), cal_graph_kind(graph, op),
                                CAL_TEXT_ARG(cal_graph_op_name(graph, op)),
                                tensor->input ? "an input of the graph" : "an earlier result");
            tensor->producer = op;
        }
    }
    return 0;
}

static bool renumber_ops(struct cal_graph *graph)
{
    struct cal_op *ops = CAL_NEW(&graph->arena, struct cal_op, graph->n_ops);
    struct cal_use *uses = CAL_NEW(&graph->arena, struct cal_use, graph->n_uses);
    if (!ops || !uses)
        return false;
    uint32_t n_ops = 0, n_uses = 0;
    for (uint32_t t = 0; t < graph->n_tensors; t++) {
        uint32_t old = graph->tensors[t].producer;
        if (old == CAL_NO_ID || graph->ops[old].outputs[0] != t)
            continue;
        ops[n_ops] = graph->ops[old];
        ops[n_ops].first_use = n_uses;
        for (uint32_t i = 0; i < ops[n_ops].n_inputs; i++)
            uses[n_uses++] = (struct cal_use){cal_graph_input(graph, old, i), n_ops};
        n_ops++;
    }
    graph->ops = ops;
    graph->uses = uses;
    for (uint32_t op = 0; op < n_ops; op++)
        for (uint32_t i = 0; i < ops[op].n_outputs; i++)
            if (ops[op].outputs[i] != CAL_NO_ID)
                graph->tensors[ops[op].outputs[i]].producer = op;
    return true;
}

static void group_readers(struct cal_graph *graph)
{
    for (uint32_t use = 0; use < graph->n_uses; use++)
        if (graph->uses[use].tensor != CAL_NO_ID)
            graph->tensors[graph->uses[use].tensor].n_readers++;
    for (uint32_t t = 0, at = 0; t < graph->n_tensors; t++) {
        graph->tensors[t].first_reader = at;
        at += graph->tensors[t].n_readers;
        graph->tensors[t].n_readers = 0;
    }
    for (uint32_t use = 0; use < graph->n_uses; use++) {
        if (graph->uses[use].tensor == CAL_NO_ID)
            continue;
        struct cal_graph_tensor *tensor = &graph->tensors[graph->uses[use].tensor];
        graph->readers[tensor->first_reader + tensor->n_readers++] = use;
    }
}

static uint32_t producer_of(const struct cal_graph *graph, uint32_t op, uint32_t input)
{
    uint32_t t = cal_graph_input(graph, op, input);
    return t == CAL_NO_ID ? CAL_NO_ID : graph->tensors[t].producer;
}

/* Each op that still waits reads from another such op, so a walk along them meets itself. */
static int refuse_cycle(const struct cal_graph *graph, uint32_t *waiting, struct cal_error *err)
{
    uint32_t op = 0;
    while (!waiting[op])
        op++;
    while (waiting[op] != CAL_NO_ID) {
        waiting[op] = CAL_NO_ID;
        uint32_t i = 0;
        while (producer_of(graph, op, i) == CAL_NO_ID || !waiting[producer_of(graph, op, i)])
            i++;
        op = producer_of(graph, op, i);
    }
    return CAL_FAIL(err, CAL_EINVALID, "%s \"%.*s\" depends on its own result; unroll the cycle",
                    cal_graph_kind(graph, op), CAL_TEXT_ARG(cal_graph_op_name(graph, op)));
}

static int order_ops(struct cal_graph *graph, uint32_t *waiting, struct cal_error *err)
{
    uint32_t n = 0;
    for (uint32_t op = 0; op < graph->n_ops; op++) {
        for (uint32_t i = 0; i < graph->ops[op].n_inputs; i++)
            waiting[op] += producer_of(graph, op, i) != CAL_NO_ID;
        if (!waiting[op])
            graph->order[n++] = op;
    }
    for (uint32_t done = 0; done < n; done++) {
        const struct cal_op *op = &graph->ops[graph->order[done]];
        for (uint32_t i = 0; i < op->n_outputs; i++) {
            if (op->outputs[i] == CAL_NO_ID)
                continue;
            const struct cal_graph_tensor *tensor = &graph->tensors[op->outputs[i]];
            for (uint32_t r = 0; r < tensor->n_readers; r++) {
                uint32_t reader = graph->uses[graph->readers[tensor->first_reader + r]].op;
                if (--waiting[reader] == 0)
                    graph->order[n++] = reader;
            }
        }
    }
    return n < graph->n_ops ? refuse_cycle(graph, waiting, err) : 0;
}

int cal_graph_link(struct cal_graph *graph, struct cal_error *err)
{
    int rc = find_producers(graph, err);
    if (rc)
        return rc;
    graph->readers = CAL_NEW(&graph->arena, uint32_t, graph->n_uses);
    graph->order = CAL_NEW(&graph->arena, uint32_t, graph->n_ops);
    uint32_t *waiting = CAL_NEW(&graph->arena, uint32_t, graph->n_ops);
    if (!graph->readers || !graph->order || !waiting || !renumber_ops(graph))
        return CAL_FAIL_NOMEM(err);
    group_readers(graph);
    return order_ops(graph, waiting, err);
}

struct cal_text cal_graph_op_name(const struct cal_graph *graph, uint32_t op)
{
    const struct cal_op *node = &graph->ops[op];
    return node->name.size ? node->name : cal_names_text(&graph->names, node->outputs[0]);
}

const struct cal_attribute *cal_op_attribute(const struct cal_op *op, const char *name)
{
    for (uint32_t i = 0; i < op->n_attributes; i++)
        if (cal_text_is(op->attributes[i].name, name))
            return &op->attributes[i];
    return NULL;
}

int cal_op_permutation(const struct cal_op *op, int rank, uint8_t perm[CAL_MAX_RANK])
{
    const struct cal_attribute *given = cal_op_attribute(op, "perm");
    if (given && (given->n > CAL_MAX_RANK || (rank != CAL_UNKNOWN && (size_t)rank != given->n)))
        return CAL_UNKNOWN;
    rank = given ? (int)given->n : rank;
    uint64_t seen = 0;
    for (int i = 0; i < rank; i++) {
        double axis = given ? given->numbers[i] : rank - 1 - i;
        if (!(axis >= 0 && axis < rank) || seen >> (int)axis & 1)
            return CAL_UNKNOWN;
        seen |= UINT64_C(1) << (int)axis;
        perm[i] = (uint8_t)axis;
    }
    return rank;
}

double cal_op_number(const struct cal_op *op, const char *name, double otherwise)
{
    const struct cal_attribute *attribute = cal_op_attribute(op, name);
    return attribute && attribute->n == 1 ? attribute->numbers[0] : otherwise;
}

/* Attributes are left out, as raising the opset spells them otherwise. */
struct cal_fingerprint cal_graph_fingerprint(const struct cal_graph *graph)
{
    uint64_t hash = 0;
    for (uint32_t op = 0; op < graph->n_ops; op++) {
        const struct cal_op *node = &graph->ops[op];
        struct cal_text kind = cal_names_text(&graph->kinds, node->kind);
        hash = XXH3_64bits_withSeed(kind.bytes, kind.size, hash);
        hash = XXH3_64bits_withSeed(node->outputs, node->n_outputs * sizeof *node->outputs, hash);
    }
    hash = XXH3_64bits_withSeed(graph->uses, graph->n_uses * sizeof *graph->uses, hash);
    for (const struct cal_graph_tensor *t = graph->tensors; t < graph->tensors + graph->n_tensors;
         t++)
        if ((t->weight || t->values) && t->rank > 0)
            hash = XXH3_64bits_withSeed(t->shape, (size_t)t->rank * sizeof *t->shape, hash);
    struct cal_fingerprint fingerprint;
    snprintf(fingerprint.text, sizeof fingerprint.text, "%016" PRIx64, hash);
    return fingerprint;
}
