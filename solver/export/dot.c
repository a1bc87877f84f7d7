#include <inttypes.h>

#include "solver/export/export.h"
#include "solver/solve/parts/op_rules.h"
#include "solver/solve/parts/selected.h"
#include "solver/solve/parts/wording.h"
#include "solver/types/type.h"

/* Graphviz reads backslashes and HTML entities inside a quoted label. */
static void write_escaped(const char *text, struct cal_buffer *out)
{
    for (; *text; text++) {
        if (*text == '&')
            cal_buffer_puts(out, "&amp;");
        else if (*text == '"' || *text == '\\')
            cal_buffer_printf(out, "\\%c", *text);
        else if ((unsigned char)*text < ' ' || *text == 0x7F)
            cal_buffer_printf(out, "\\\\x%02x", *text);
        else
            cal_buffer_append(out, text, 1);
    }
}

static void write_choice(const struct cal_choice *choice, double snr_db, struct cal_buffer *out)
{
    if (choice->type.kind == CAL_TYPE_PER_LAYER) {
        cal_type_write(&choice->type, out);
    } else {
        cal_storage_write(choice->type.storage, out);
        cal_buffer_printf(out, " %s, %zu scales", cal_scheme_name(choice->scheme), choice->type.n);
    }
    cal_buffer_printf(out, "\\nsalience: %s, %.1f dB",
                      choice->salience == CAL_SALIENCE_REQUIRED ? "required"
                      : choice->salience == CAL_SALIENCE_FORCED ? "forced"
                                                                : "default",
                      cal_tenths(snr_db));
}

static void write_tensor(const struct cal_solver *solver, uint32_t t, struct cal_buffer *out)
{
    const struct cal_facts *facts = &solver->facts[t];
    const struct cal_choice *choice = cal_tensor_choice(solver, t);
    cal_buffer_printf(out, "  t%" PRIu32 " [label=\"", t);
    write_escaped(cal_graph_name(solver->graph, t), out);
    if (!cal_range_is_empty(facts->range))
        cal_buffer_printf(out, "\\n[%g, %g]", facts->range.min, facts->range.max);
    cal_buffer_puts(out, "\\n");
    if (choice)
        write_choice(choice, solver->anchors[t].snr_db, out);
    else
        cal_buffer_puts(out, facts->expressed ? "float" : "integer");
    cal_buffer_printf(out, "\", fillcolor=%s];\n",
                      !choice                                    ? "white"
                      : choice->salience == CAL_SALIENCE_DEFAULT ? "lightblue"
                                                                 : "orange");
    if (facts->forced && facts->forced->leader != CAL_NO_ID)
        cal_buffer_printf(out, "  t%" PRIu32 " -> t%" PRIu32 " [dir=none, style=bold];\n",
                          facts->forced->leader, t);
}

static void write_op(const struct cal_solver *solver, uint32_t op, struct cal_buffer *out)
{
    const struct cal_graph *graph = solver->graph;
    const struct cal_op *node = &graph->ops[op];
    bool ties = cal_op_ties(solver, op);
    cal_buffer_printf(out, "  o%" PRIu32 " [shape=ellipse, fillcolor=white, label=\"", op);
    write_escaped(cal_graph_kind(graph, op), out);
    cal_buffer_puts(out, node->name.size ? "\\n" : "");
    write_escaped(node->name.size ? node->name.bytes : "", out);
    cal_buffer_puts(out, ties                                      ? "\\n(ties)\"];\n"
                         : solver->plans[op].state == CAL_OP_FLOAT ? "\\n(float)\"];\n"
                                                                   : "\"];\n");
    for (uint32_t use = node->first_use; use < node->first_use + node->n_inputs; use++) {
        const struct cal_choice *choice = cal_use_choice(solver, use);
        if (graph->uses[use].tensor == CAL_NO_ID)
            continue;
        cal_buffer_printf(out, "  t%" PRIu32 " -> o%" PRIu32, graph->uses[use].tensor, op);
        if (choice) {
            cal_buffer_puts(out, " [style=dashed, label=\"");
            write_choice(choice, cal_use_anchor(solver, use)->snr_db, out);
            cal_buffer_puts(out, "\"]");
        }
        bool tied = ties && !choice && cal_use_anchor(solver, use)->live;
        cal_buffer_puts(out, tied ? " [style=bold];\n" : ";\n");
    }
    for (uint32_t i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != CAL_NO_ID)
            cal_buffer_printf(out, "  o%" PRIu32 " -> t%" PRIu32 "%s;\n", op, node->outputs[i],
                              ties ? " [style=bold]" : "");
}

void cal_export_dot(const struct cal_solver *solver, struct cal_buffer *out)
{
    cal_buffer_puts(out, "digraph solution {\n  node [shape=box, style=filled];\n");
    for (uint32_t t = 0; t < solver->graph->n_tensors; t++)
        write_tensor(solver, t, out);
    for (uint32_t op = 0; op < solver->graph->n_ops; op++)
        write_op(solver, op, out);
    cal_buffer_puts(out, "}\n");
}
