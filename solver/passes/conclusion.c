/* conclusion.c: makes the solution of a solver whose types have settled. */
#include "solver/passes/facts/tensors.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/selected.h"
#include "solver/passes/parts/slices.h"
#include "solver/passes/parts/wording.h"
#include "solver/passes/passes.h"

static const char *keep(struct cal_solution *out, const char *text)
{
    return text ? CAL_COPY(&out->arena, text, strlen(text) + 1) : NULL;
}

static struct cal_location place_of_op(const struct cal_solver *s, uint32_t op,
                                       struct cal_solution *out)
{
    return (struct cal_location){.op = keep(out, cal_graph_op_name(s->graph, op).bytes),
                                 .output = out->tensors[s->graph->ops[op].outputs[0]].name};
}

struct cal_location cal_location_of(const struct cal_solver *s, uint32_t use,
                                    struct cal_solution *out)
{
    struct cal_use operand = s->graph->uses[use];
    struct cal_location place = place_of_op(s, operand.op, out);
    place.tensor = out->tensors[operand.tensor].name;
    place.input = use - s->graph->ops[operand.op].first_use;
    return place;
}

static struct cal_entry entry_of(const struct cal_choice *choice, const struct cal_anchor *anchor,
                                 struct cal_solution *out)
{
    if (!choice)
        return (struct cal_entry){0};
    return (struct cal_entry){cal_type_keep(&out->arena, &choice->type),
                              choice->scheme,
                              choice->salience,
                              cal_tenths(anchor->snr_db),
                              choice->rounding,
                              choice->pair_axes};
}

static void conclude_tensor(const struct cal_solver *s, uint32_t t, struct cal_solution *out)
{
    const struct cal_facts *facts = &s->facts[t];
    bool widened = facts->observed && facts->observed->widened;
    out->tensors[t] = (struct cal_tensor_entry){
        .name = keep(out, cal_graph_name(s->graph, t)),
        .entry = entry_of(cal_tensor_choice(s, t), &s->anchors[t], out),
        .range = facts->range,
        .nonfinite = cal_count_nonfinite(s, t),
        .widened = widened ? facts->observed->steps : CAL_SPAN_EMPTY,
        .reason = keep(out, facts->barred),
        .fused = cal_is_absorbed(s, t),
    };
    int64_t *shape = CAL_NEW(&out->arena, int64_t, CAL_MAX(facts->rank, 0));
    for (int axis = 0; shape && axis < facts->rank; axis++)
        shape[axis] = cal_tensor_size(s, t, axis);
    out->outline.tensors[t] = (struct cal_solved_tensor){
        facts->position ? s->graph->tensors[t].expressed : facts->expressed, facts->rank, shape,
        facts->constant, facts->forced ? facts->forced->leader : CAL_NO_ID};
}

static void conclude_op(struct cal_solver *s, uint32_t op, struct cal_solution *out)
{
    const struct cal_op *node = &s->graph->ops[op];
    struct cal_solved_op *shown = &out->outline.ops[op];
    *shown = (struct cal_solved_op){cal_op_ties(s, op), s->plans[op].state == CAL_OP_FLOAT};
    if (shown->in_float)
        out->float_ops[out->n_float_ops++] =
            (struct cal_float_op){place_of_op(s, op, out), keep(out, cal_graph_kind(s->graph, op)),
                                  keep(out, cal_float_reason(&s->plans[op]))};
    for (uint32_t use = node->first_use; use < node->first_use + node->n_inputs; use++) {
        const struct cal_choice *choice = cal_use_choice(s, use);
        out->outline.uses[use].tied = shown->ties && !choice && cal_use_anchor(s, use)->live;
        if (!choice)
            continue;
        out->uses[out->n_uses] = (struct cal_use_entry){
            cal_location_of(s, use, out), entry_of(choice, cal_use_anchor(s, use), out)};
        out->outline.uses[use].own = &out->uses[out->n_uses++].entry;
    }
}

void cal_conclude(struct cal_solver *s, struct cal_solution *out)
{
    const struct cal_problem *problem = s->problem;
    const struct cal_graph *graph = s->graph;
    struct cal_arena *arena = &out->arena;
    out->target = keep(out, s->target->name);
    out->method = cal_method_name(problem->method.kind);
    struct cal_fingerprint fingerprint = cal_graph_fingerprint(graph);
    out->graph = keep(out, fingerprint.text);
    out->steps = problem->window ? problem->window->steps : CAL_SPAN_EMPTY;
    out->tensors = CAL_NEW(arena, struct cal_tensor_entry, graph->n_tensors);
    out->uses = CAL_NEW(arena, struct cal_use_entry, graph->n_uses);
    out->float_ops = CAL_NEW(arena, struct cal_float_op, graph->n_ops);
    out->outline =
        (struct cal_solved_graph){CAL_NEW(arena, struct cal_solved_tensor, graph->n_tensors),
                                  CAL_NEW(arena, struct cal_solved_op, graph->n_ops),
                                  CAL_NEW(arena, struct cal_solved_use, graph->n_uses)};
    if (arena->failed)
        return;
    for (; out->n_tensors < graph->n_tensors; out->n_tensors++)
        conclude_tensor(s, (uint32_t)out->n_tensors, out);
    for (uint32_t op = 0; op < graph->n_ops; op++)
        conclude_op(s, op, out);
    if (problem->rescales)
        cal_list_rescales(s, out);
    if (problem->explained != CAL_NO_ID)
        cal_explain(s, problem->explained, out);
}
