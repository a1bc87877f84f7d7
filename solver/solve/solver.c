#include <stdlib.h>

#include "solver/base/buffer.h"
#include "solver/solve/steps.h"
#include "solver/types/type.h"

void cal_bar_tensor(struct cal_solver *s, uint32_t tensor, const char *why)
{
    if (s->facts[tensor].barred)
        return;
    s->facts[tensor].barred = why;
    s->unsettled = true;
}

void cal_bar_op(struct cal_solver *s, uint32_t op, const char *why)
{
    if (s->plans[op].barred)
        return;
    s->plans[op].barred = why;
    s->unsettled = true;
}

void cal_fault(struct cal_solver *s, uint32_t tensor, const char *why)
{
    if (!s->facts[tensor].fault)
        s->facts[tensor].fault = why;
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

static void run_steps(struct cal_solver *s, void (*const *steps)(struct cal_solver *), size_t n)
{
    for (size_t i = 0; i < n && !s->arena.failed; i++)
        steps[i](s);
}

static void start_round(struct cal_solver *s)
{
    s->unsettled = false;
    for (uint32_t t = 0; t < s->graph->n_tensors; t++)
        s->facts[t].fault = NULL;
    for (uint32_t a = 0; a < s->n_anchors; a++)
        s->anchors[a] = (struct cal_anchor){.cut = s->anchors[a].cut};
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
        lacks_data |= s->facts[t].origin == CAL_ORIGIN_NONE;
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

int cal_solve(struct cal_solver *solver, const struct cal_problem *problem, struct cal_error *err)
{
    static void (*const once[])(struct cal_solver *) = {cal_find_rules, cal_gather_facts};
    static void (*const round[])(struct cal_solver *) = {start_round, cal_place_ops,
                                                         cal_form_clusters, cal_solve_activations};
    const struct cal_graph *graph = problem->graph;
    solver->problem = problem;
    solver->graph = graph;
    solver->target = problem->target;
    solver->n_anchors = graph->n_tensors + graph->n_uses;
    solver->facts = CAL_NEW(&solver->arena, struct cal_facts, graph->n_tensors);
    solver->plans = CAL_NEW(&solver->arena, struct cal_plan, graph->n_ops);
    solver->anchors = CAL_NEW(&solver->arena, struct cal_anchor, solver->n_anchors);
    solver->samples = CAL_NEW(&solver->arena, struct cal_sample, solver->n_anchors);
    run_steps(solver, once, CAL_COUNT(once));
    do {
        run_steps(solver, round, CAL_COUNT(round));
        if (!solver->unsettled && !solver->arena.failed)
            cal_solve_weights(solver);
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
