/* mlir.c: tensor N is %tN as it is given or computed, and %dN once quantized and dequantized. A use
 * with a type of its own, anchor N, is %dN too. Names stand in attributes, as strings. */
#include <inttypes.h>

#include "solver/base/hidden.h"
#include "solver/export/export.h"
#include "solver/types/type.h"

static void write_string(const char *text, struct cal_buffer *out)
{
    cal_buffer_puts(out, "\"");
    bool is_hidden = false;
    for (const char *next = text; *text; text++) {
        if (text == next)
            next += cal_next_character(text, &is_hidden);
        unsigned char byte = (unsigned char)*text;
        if (is_hidden || byte == '"' || byte == '\\')
            cal_buffer_printf(out, "\\%02X", byte);
        else
            cal_buffer_append(out, text, 1);
    }
    cal_buffer_puts(out, "\"");
}

struct writer {
    const struct cal_graph *graph;
    const struct cal_solution *solution;
    const struct cal_solved_graph *outline;
    struct cal_buffer *out;
    struct cal_buffer ranks; /* a signed char for each tensor */
};

static const struct cal_type *type_of(const struct writer *w, uint32_t t)
{
    return w->solution->tensors[t].entry.type;
}

/* Blocks need a ranked tensor, so a sub-channel type gives its rank to one that has none. */
static int rank_of(const struct writer *w, uint32_t t)
{
    const struct cal_graph_tensor *tensor = &w->graph->tensors[t];
    int rank = w->outline->tensors[t].rank;
    for (uint32_t r = 0; rank == CAL_UNKNOWN && r <= tensor->n_readers; r++) {
        const struct cal_entry *entry =
            r ? w->outline->uses[w->graph->readers[tensor->first_reader + r - 1]].own
              : &w->solution->tensors[t].entry;
        if (entry && entry->type && entry->type->kind == CAL_TYPE_SUB_CHANNEL)
            rank = entry->type->rank;
    }
    return rank;
}

/* With a `quantized` type, that is the element. */
static void write_type(const struct writer *w, uint32_t t, const struct cal_type *quantized)
{
    const struct cal_solved_tensor *tensor = &w->outline->tensors[t];
    int rank = (int)(signed char)w->ranks.bytes[t];
    cal_buffer_puts(w->out, rank == CAL_UNKNOWN ? "tensor<*x" : "tensor<");
    for (int axis = 0; axis < rank; axis++) {
        int64_t size = axis < tensor->rank ? tensor->shape[axis] : CAL_UNKNOWN;
        if (size == CAL_UNKNOWN)
            cal_buffer_puts(w->out, "?x");
        else
            cal_buffer_printf(w->out, "%" PRId64 "x", size);
    }
    int bits = w->graph->tensors[t].integer_bits;
    if (quantized)
        cal_type_write(quantized, w->out);
    else if (tensor->expressed)
        cal_buffer_puts(w->out, cal_float_name(tensor->expressed));
    else
        cal_buffer_printf(w->out, "i%d", bits ? bits : 64);
    cal_buffer_puts(w->out, ">");
}

static void write_value(const struct writer *w, uint32_t t)
{
    cal_buffer_printf(w->out, "%%%c%" PRIu32, type_of(w, t) ? 'd' : 't', t);
}

static void write_casts(const struct writer *w, uint32_t anchor, uint32_t t, struct cal_type type)
{
    type.expressed = w->outline->tensors[t].expressed;
    cal_buffer_printf(w->out, "    %%q%" PRIu32 " = quant.qcast ", anchor);
    if (anchor == t || w->outline->tensors[t].constant)
        cal_buffer_printf(w->out, "%%t%" PRIu32, t);
    else
        write_value(w, t);
    cal_buffer_puts(w->out, " {calibrant.tensor = ");
    write_string(cal_graph_name(w->graph, t), w->out);
    cal_buffer_puts(w->out, "} : ");
    write_type(w, t, NULL);
    cal_buffer_puts(w->out, " to ");
    write_type(w, t, &type);
    cal_buffer_printf(w->out, "\n    %%d%" PRIu32 " = quant.dcast %%q%" PRIu32 " : ", anchor,
                      anchor);
    write_type(w, t, &type);
    cal_buffer_puts(w->out, " to ");
    write_type(w, t, NULL);
    cal_buffer_puts(w->out, "\n");
}

static void quantize(const struct writer *w, uint32_t t)
{
    if (t != CAL_NO_ID && type_of(w, t))
        write_casts(w, t, t, *type_of(w, t));
}

static void write_signature(const struct writer *w, uint32_t op)
{
    const struct cal_op *node = &w->graph->ops[op];
    cal_buffer_puts(w->out, "(");
    for (uint32_t i = 0, n = 0; i < node->n_inputs; i++) {
        if (cal_graph_input(w->graph, op, i) != CAL_NO_ID) {
            cal_buffer_puts(w->out, n++ ? ", " : "");
            write_type(w, cal_graph_input(w->graph, op, i), NULL);
        }
    }
    cal_buffer_puts(w->out, ") -> (");
    for (uint32_t i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i] != CAL_NO_ID) {
            cal_buffer_puts(w->out, i ? ", " : "");
            write_type(w, node->outputs[i], NULL);
        }
    }
    cal_buffer_puts(w->out, ")");
}

static void write_operands(const struct writer *w, const struct cal_op *node)
{
    for (uint32_t use = node->first_use, n = 0; use < node->first_use + node->n_inputs; use++) {
        if (w->graph->uses[use].tensor == CAL_NO_ID)
            continue;
        cal_buffer_puts(w->out, n++ ? ", " : "");
        if (w->outline->uses[use].own)
            cal_buffer_printf(w->out, "%%d%" PRIu32, w->graph->n_tensors + use);
        else
            write_value(w, w->graph->uses[use].tensor);
    }
}

static void write_op(const struct writer *w, uint32_t op)
{
    const struct cal_op *node = &w->graph->ops[op];
    for (uint32_t use = node->first_use; use < node->first_use + node->n_inputs; use++) {
        const struct cal_entry *own = w->outline->uses[use].own;
        if (own)
            write_casts(w, w->graph->n_tensors + use, w->graph->uses[use].tensor, *own->type);
    }
    for (uint32_t i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != CAL_NO_ID)
            cal_buffer_printf(w->out, "%s%%t%" PRIu32, i ? ", " : "    ", node->outputs[i]);
    cal_buffer_printf(w->out, " = func.call @op%" PRIu32 "(", op);
    write_operands(w, node);
    cal_buffer_puts(w->out, ") {calibrant.op = ");
    write_string(cal_graph_kind(w->graph, op), w->out);
    cal_buffer_puts(w->out, ", calibrant.name = ");
    write_string(cal_graph_op_name(w->graph, op).bytes, w->out);
    cal_buffer_puts(w->out, "} : ");
    write_signature(w, op);
    cal_buffer_puts(w->out, "\n");
    for (uint32_t i = 0; i < node->n_outputs; i++)
        quantize(w, node->outputs[i]);
}

/* What nothing reads is returned too, so that no pass drops its type as dead code. */
static void write_results(const struct writer *w, bool as_types)
{
    for (uint32_t t = 0, n = 0; t < w->graph->n_tensors; t++) {
        if (!w->graph->tensors[t].output && w->graph->tensors[t].n_readers)
            continue;
        cal_buffer_puts(w->out, n++ ? ", " : "");
        if (as_types)
            write_type(w, t, NULL);
        else
            write_value(w, t);
    }
}

static void write_main(const struct writer *w)
{
    const struct cal_graph *graph = w->graph;
    cal_buffer_puts(w->out, "  func.func @main(");
    for (uint32_t t = 0, n = 0; t < graph->n_tensors; t++) {
        if (graph->tensors[t].producer != CAL_NO_ID)
            continue;
        cal_buffer_printf(w->out, "%s\n      %%t%" PRIu32 ": ", n++ ? "," : "", t);
        write_type(w, t, NULL);
        cal_buffer_puts(w->out, " {calibrant.tensor = ");
        write_string(cal_graph_name(graph, t), w->out);
        cal_buffer_puts(w->out, "}");
    }
    cal_buffer_puts(w->out, ") -> (");
    write_results(w, true);
    cal_buffer_puts(w->out, ") {\n");
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        if (graph->tensors[t].producer == CAL_NO_ID)
            quantize(w, t);
    for (uint32_t i = 0; i < graph->n_ops; i++)
        write_op(w, graph->order[i]);
    cal_buffer_puts(w->out, "    return ");
    write_results(w, false);
    cal_buffer_puts(w->out, " : ");
    write_results(w, true);
    cal_buffer_puts(w->out, "\n  }\n");
}

void cal_export_mlir(const struct cal_graph *graph, const struct cal_solution *solution,
                     struct cal_buffer *out)
{
    struct writer w = {graph, solution, &solution->outline, out, {0}};
    if (!cal_buffer_extend(&w.ranks, w.graph->n_tensors)) {
        out->failed = true;
        return;
    }
    for (uint32_t t = 0; t < w.graph->n_tensors; t++)
        w.ranks.bytes[t] = (char)rank_of(&w, t);
    cal_buffer_puts(out, "// Solved without rewrites, so that each type holds for the ops as they "
                         "stand.\nmodule {\n");
    write_main(&w);
    for (uint32_t op = 0; op < w.graph->n_ops; op++) {
        cal_buffer_printf(out, "  func.func private @op%" PRIu32, op);
        write_signature(&w, op);
        cal_buffer_puts(out, "\n");
    }
    cal_buffer_puts(out, "}\n");
    cal_buffer_fini(&w.ranks);
}
