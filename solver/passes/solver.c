#include "solver/passes/passes.h"

#include "solver/base/buffer.h"
#include "solver/passes/facts/attention.h"
#include "solver/passes/facts/decisive.h"
#include "solver/passes/facts/derived.h"
#include "solver/passes/facts/embeddings.h"
#include "solver/passes/facts/gains.h"
#include "solver/passes/facts/masks.h"
#include "solver/passes/facts/overrides.h"
#include "solver/passes/facts/poles.h"
#include "solver/passes/facts/positions.h"
#include "solver/passes/facts/stored_weights.h"
#include "solver/passes/facts/tensors.h"
#include "solver/passes/facts/unexercised.h"
#include "solver/passes/formats/formats.h"
#include "solver/passes/goal/goal.h"
#include "solver/passes/goal/noise.h"
#include "solver/passes/goal/rewrites.h"
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/rounds/activations.h"
#include "solver/passes/rounds/clusters.h"
#include "solver/passes/rounds/placement.h"
#include "solver/passes/rounds/weights.h"
#include "solver/passes/rounds/widths.h"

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
        s->anchors[a] =
            (struct cal_anchor){.detached = s->anchors[a].detached, .bits = s->anchors[a].bits};
}

static int report_faults(const struct cal_solver *s, struct cal_solution *out,
                         struct cal_error *err)
{
    /* What the list may take of a message, beside the ways out and the caller's places. */
    const size_t room = sizeof err->message * 3 / 4;
    struct cal_buffer list = {0};
    size_t n = 0, shown = 0;
    for (uint32_t t = 0; t < s->graph->n_tensors; t++)
        out->faults.n += s->facts[t].fault != NULL;
    out->faulty =
        (struct cal_strings){CAL_NEW(&out->arena, const char *, out->faults.n), out->faults.n};
    out->faults.items = CAL_NEW(&out->arena, const char *, out->faults.n);
    bool lacks_data = false;
    for (uint32_t t = 0; t < s->graph->n_tensors && !out->arena.failed; t++) {
        const char *name = cal_graph_name(s->graph, t), *fault = s->facts[t].fault;
        if (!fault)
            continue;
        out->faulty.items[n] = cal_arena_printf(&out->arena, "%s", name);
        out->faults.items[n] = cal_arena_printf(&out->arena, "%s", fault);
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
    run(solver, cal_find_positions);
    int rc = cal_check_spellings(solver, err);
    if (!rc && !solver->arena.failed)
        rc = cal_apply_overrides(solver, err);
    if (!rc) {
        run(solver, cal_find_embeddings);
        run(solver, cal_derive_facts);
        run(solver, cal_find_attention);
    }
    return solver->arena.failed ? CAL_FAIL_NOMEM(err) : rc;
}

static void settle(struct cal_solver *solver, bool with_weights)
{
    do {
        start_round(solver);
        run(solver, cal_place_ops);
        run(solver, cal_check_sites);
        run(solver, cal_form_clusters);
        run(solver, cal_solve_activations);
        if (!solver->unsettled)
            run(solver, cal_match_widths);
        if (!solver->unsettled && with_weights)
            run(solver, cal_solve_weights);
    } while (solver->unsettled && !solver->arena.failed);
}

static void settle_activations(struct cal_solver *solver)
{
    settle(solver, false);
}

static bool is_sound(const struct cal_solver *s)
{
    for (uint32_t t = 0; t < s->graph->n_tensors; t++)
        if (s->facts[t].fault)
            return false;
    return !s->arena.failed;
}

static void select_types(struct cal_solver *solver)
{
    cal_find_masks(solver);
    cal_find_poles(solver);
    cal_find_decisive(solver);
    cal_find_unexercised(solver);
    cal_find_stored_weights(solver);
    if (solver->graph->n_ops)
        cal_find_gains(solver);
    solver->refines = cal_may_refine(solver);
    settle(solver, true);
    /* Tensors that are solved alone have no outputs to predict the noise of. */
    if (!solver->graph->n_ops || !is_sound(solver))
        return;
    if (cal_meet_goal(solver, settle_activations))
        settle(solver, true);
    if (is_sound(solver))
        cal_predict_noise(solver);
}

int cal_solve(const struct cal_problem *problem, struct cal_solution *out, struct cal_error *err)
{
    struct cal_solver solver = {0};
    int rc = cal_solver_prepare(&solver, problem, err);
    if (!rc && problem->target->formats)
        rc = cal_select_formats(&solver, err);
    else if (!rc)
        select_types(&solver);
    if (!rc && !solver.arena.failed && !(rc = report_faults(&solver, out, err)))
        cal_conclude(&solver, out);
    if (solver.arena.failed || out->arena.failed)
        rc = CAL_FAIL_NOMEM(err);
    cal_solver_fini(&solver);
    return rc;
}

void cal_solver_fini(struct cal_solver *solver)
{
    for (uint32_t t = 0; solver->facts && t < solver->graph->n_tensors; t++)
        if (solver->facts[t].sliced)
            cal_summary_fini(solver->facts[t].sliced);
    cal_arena_fini(&solver->arena);
    *solver = (struct cal_solver){0};
}
