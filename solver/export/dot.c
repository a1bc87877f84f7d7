#include <inttypes.h>

#include "solver/base/hidden.h"
#include "solver/base/words.h"
#include "solver/export/export.h"
#include "solver/types/type.h"

/* Graphviz reads backslashes and HTML entities inside a quoted label. */
static void write_escaped(const char *text, struct cal_buffer *out)
{
    bool is_hidden = false;
    for (const char *next = text; *text; text++) {
        if (text == next)
            next += cal_next_character(text, &is_hidden);
        if (*text == '&')
            cal_buffer_puts(out, "&amp;");
        else if (*text == '"' || *text == '\\')
            cal_buffer_printf(out, "\\%c", *text);
        else if (is_hidden)
            cal_buffer_printf(out, "\\\\x%02x", (unsigned char)*text);
        else
            cal_buffer_append(out, text, 1);
    }
}

static void write_entry(const struct cal_entry *entry, struct cal_buffer *out)
{
    if (entry->type->kind == CAL_TYPE_PER_LAYER) {
        cal_type_write(entry->type, out);
    } else if (entry->format) {
        cal_buffer_printf(out, "%s %s", entry->format->name, cal_scheme_name(entry->scheme));
    } else {
        cal_storage_write(entry->type->storage, out);
        cal_buffer_printf(out, " %s", cal_scheme_name(entry->scheme));
        if (entry->type->n)
            cal_buffer_printf(out, ", %zu scales", entry->type->n);
    }
    if (entry->rewritten)
        cal_buffer_puts(out, entry->type->n ? "\\nonce its channels are rewritten"
                                            : "\\nscales are found once it is rewritten");
    struct cal_text salience = cal_word_at(CAL_SALIENCE_WORDS, (int)entry->salience);
    cal_buffer_printf(out, "\\nsalience: %.*s, %.1f dB", CAL_TEXT_ARG(salience), entry->snr_db);
}

static void write_tensor(const struct cal_solution *solution, uint32_t t, struct cal_buffer *out)
{
    const struct cal_tensor_entry *tensor = &solution->tensors[t];
    const struct cal_entry *entry = &tensor->entry;
    const struct cal_solved_tensor *outline = &solution->outline.tensors[t];
    cal_buffer_printf(out, "  t%" PRIu32 " [label=\"", t);
    write_escaped(tensor->name, out);
    if (!cal_range_is_empty(tensor->range))
        cal_buffer_printf(out, "\\n[%g, %g]", tensor->range.min, tensor->range.max);
    cal_buffer_puts(out, "\\n");
    if (entry->type)
        write_entry(entry, out);
    else
        cal_buffer_puts(out, outline->expressed ? "float" : "integer");
    cal_buffer_printf(out, "\", fillcolor=%s];\n",
                      !entry->type                              ? "white"
                      : entry->salience == CAL_SALIENCE_DEFAULT ? "lightblue"
                                                                : "orange");
    if (outline->leader != CAL_NO_ID)
        cal_buffer_printf(out, "  t%" PRIu32 " -> t%" PRIu32 " [dir=none, style=bold];\n",
                          outline->leader, t);
}

static void write_op(const struct cal_graph *graph, const struct cal_solved_graph *outline,
                     uint32_t op, struct cal_buffer *out)
{
    const struct cal_op *node = &graph->ops[op];
    bool ties = outline->ops[op].ties;
    cal_buffer_printf(out, "  o%" PRIu32 " [shape=ellipse, fillcolor=white, label=\"", op);
    write_escaped(cal_graph_kind(graph, op), out);
    cal_buffer_puts(out, node->name.size ? "\\n" : "");
    write_escaped(node->name.size ? node->name.bytes : "", out);
    cal_buffer_puts(out, ties                        ? "\\n(ties)\"];\n"
                         : outline->ops[op].in_float ? "\\n(float)\"];\n"
                                                     : "\"];\n");
    for (uint32_t use = node->first_use; use < node->first_use + node->n_inputs; use++) {
        const struct cal_entry *own = outline->uses[use].own;
        if (graph->uses[use].tensor == CAL_NO_ID)
            continue;
        cal_buffer_printf(out, "  t%" PRIu32 " -> o%" PRIu32, graph->uses[use].tensor, op);
        if (own) {
            cal_buffer_puts(out, " [style=dashed, label=\"");
            write_entry(own, out);
            cal_buffer_puts(out, "\"]");
        }
        cal_buffer_puts(out, outline->uses[use].tied ? " [style=bold];\n" : ";\n");
    }
    for (uint32_t i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != CAL_NO_ID)
            cal_buffer_printf(out, "  o%" PRIu32 " -> t%" PRIu32 "%s;\n", op, node->outputs[i],
                              ties ? " [style=bold]" : "");
}

void cal_export_dot(const struct cal_graph *graph, const struct cal_solution *solution,
                    struct cal_buffer *out)
{
    cal_buffer_puts(out, "digraph solution {\n  node [shape=box, style=filled];\n");
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        write_tensor(solution, t, out);
    for (uint32_t op = 0; op < graph->n_ops; op++)
        write_op(graph, &solution->outline, op, out);
    cal_buffer_puts(out, "}\n");
}
