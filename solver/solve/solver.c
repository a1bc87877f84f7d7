#include <stdlib.h>

#include "solver/base/buffer.h"
#include "solver/solve/steps.h"
#include "solver/types/type.h"

void cal_fault(struct cal_solver *s, uint32_t tensor, const char *why)
{
    if (!s->facts[tensor].fault)
        s->facts[tensor].fault = why;
}

void cal_refuse(struct cal_solver *s, uint32_t tensor, const char *why)
{
    if (!s->facts[tensor].refusal)
        s->facts[tensor].refusal = s->facts[tensor].fault = why;
}

static void bar(struct cal_solver *s, const char **barred, uint32_t tensor, const char *why)
{
    if (s->target->integer_only) {
        cal_refuse(s, tensor,
                   CAL_SAY(s,
                           "%s. The target is integer-only: override its range or type, lower the "
                           "floor, or leave it in float by an override",
                           why));
    } else if (!*barred) {
        *barred = why;
        s->unsettled = true;
    }
}

void cal_bar_tensor(struct cal_solver *s, uint32_t tensor, const char *why)
{
    if (!s->facts[tensor].barred)
        bar(s, &s->facts[tensor].barred, tensor, why);
}

void cal_bar_op(struct cal_solver *s, uint32_t op, const char *why)
{
    if (s->target->integer_only)
        why = CAL_SAY(s, "%s cannot be quantized, as %s", cal_op_label(s, op), why);
    bar(s, &s->plans[op].barred, s->graph->ops[op].outputs[0], why);
}

const char *cal_accent_hint(struct cal_text name)
{
    for (size_t i = 0; i < name.size; i++)
        if (name.bytes[i] & 0x80)
            return " (names that look alike may have their accents in another Unicode form, NFC or "
                   "NFD)";
    return "";
}

const char *cal_op_label(struct cal_solver *s, uint32_t op)
{
    return CAL_SAY(s, "%s \"%.*s\"", cal_graph_kind(s->graph, op),
                   CAL_TEXT_ARG(cal_graph_op_name(s->graph, op)));
}

const struct cal_choice *cal_use_choice(const struct cal_solver *solver, uint32_t use)
{
    const struct cal_choice *choice = cal_use_anchor(solver, use)->choice;
    if (!choice)
        return NULL;
    const struct cal_choice *own = cal_tensor_choice(solver, solver->graph->uses[use].tensor);
    return own && cal_type_equal(&own->type, &choice->type) ? NULL : choice;
}

bool cal_is_absorbed(const struct cal_solver *solver, uint32_t tensor)
{
    const struct cal_graph *graph = solver->graph;
    const struct cal_choice *choice = cal_tensor_choice(solver, tensor);
    if (!choice || !solver->facts[tensor].fused)
        return false;
    uint32_t op = graph->uses[graph->readers[graph->tensors[tensor].first_reader]].op;
    const struct cal_choice *after = cal_tensor_choice(solver, graph->ops[op].outputs[0]);
    struct cal_range bounds = cal_op_bounds(solver, op), reach = cal_type_reach(&choice->type);
    double slack = choice->type.scales[0] / 4;
    return after && cal_type_equal(&after->type, &choice->type) && choice->type.n == 1 &&
           reach.min >= bounds.min - slack && reach.max <= bounds.max + slack;
}

static void run(struct cal_solver *s, void (*step)(struct cal_solver *))
{
    if (!s->arena.failed)
        step(s);
}

static void start_round(struct cal_solver *s)
{
    s->unsettled = false;
    for (uint32_t t = 0; t < s->graph->n_tensors; t++)
        s->facts[t].fault = s->facts[t].refusal;
    for (uint32_t a = 0; a < s->n_anchors; a++)
        s->anchors[a] = (struct cal_anchor){.cut = s->anchors[a].cut, .bits = s->anchors[a].bits};
}

static int report_faults(const struct cal_solver *s, struct cal_error *err)
{
    /* What the list may take of a message, beside the ways out and the caller's places. */
    const size_t room = sizeof err->message * 3 / 4;
    struct cal_buffer list = {0};
    size_t n = 0, shown = 0;
    bool lacks_data = false;
    for (uint32_t t = 0; t < s->graph->n_tensors; t++) {
        const char *name = cal_graph_name(s->graph, t), *fault = s->facts[t].fault;
        if (!fault)
            continue;
        lacks_data |= fault == s->facts[t].lack && !s->facts[t].origin;
        if (n++ == shown && (!shown || list.size + strlen(name) + strlen(fault) < room))
            cal_buffer_printf(&list, "%stensor \"%s\": %s", shown++ ? "; " : "", name, fault);
    }
    if (n > shown)
        cal_buffer_printf(&list, "; and %zu more", n - shown);
    if (lacks_data)
        cal_buffer_puts(&list, ". A tensor without data needs more data, or an override that "
                               "leaves it in float, borrows another's range or pins its type");
    int rc = cal_buffer_check(&list, err);
    if (!rc && n)
        rc = CAL_FAIL(err, CAL_EUNSOLVABLE, "%.*s", (int)list.size, list.bytes);
    cal_buffer_fini(&list);
    return rc;
}

int cal_solver_prepare(struct cal_solver *solver, const struct cal_problem *problem,
                       struct cal_error *err)
{
    const struct cal_graph *graph = problem->graph;
    solver->problem = problem;
    solver->graph = graph;
    solver->target = problem->target;
    solver->n_anchors = graph->n_tensors + graph->n_uses;
    solver->facts = CAL_NEW(&solver->arena, struct cal_facts, graph->n_tensors);
    solver->plans = CAL_NEW(&solver->arena, struct cal_plan, graph->n_ops);
    solver->anchors = CAL_NEW(&solver->arena, struct cal_anchor, solver->n_anchors);
    solver->samples = CAL_NEW(&solver->arena, struct cal_sample, solver->n_anchors);
    run(solver, cal_find_rules);
    run(solver, cal_read_tensors);
    int rc = cal_check_spellings(solver, err);
    if (!rc && !solver->arena.failed)
        rc = cal_apply_overrides(solver, err);
    if (!rc)
        run(solver, cal_derive_facts);
    return solver->arena.failed ? CAL_FAIL_NOMEM(err) : rc;
}

int cal_solve(struct cal_solver *solver, const struct cal_problem *problem, struct cal_error *err)
{
    int rc = cal_solver_prepare(solver, problem, err);
    if (rc)
        return rc;
    cal_find_masks(solver);
    cal_find_poles(solver);
    cal_find_attention(solver);
    cal_find_decisive(solver);
    do {
        start_round(solver);
        run(solver, cal_place_ops);
        run(solver, cal_form_clusters);
        run(solver, cal_solve_activations);
        if (!solver->unsettled)
            run(solver, cal_match_widths);
        if (!solver->unsettled)
            run(solver, cal_solve_weights);
    } while (solver->unsettled && !solver->arena.failed);
    return solver->arena.failed ? CAL_FAIL_NOMEM(err) : report_faults(solver, err);
}

void cal_solver_fini(struct cal_solver *solver)
{
    for (uint32_t t = 0; solver->facts && t < solver->graph->n_tensors; t++)
        if (solver->facts[t].sliced)
            cal_summary_fini(solver->facts[t].sliced);
    cal_arena_fini(&solver->arena);
    *solver = (struct cal_solver){0};
}
