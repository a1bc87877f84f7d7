#include "solver/passes/parts/selected.h"

#include "solver/passes/parts/drafts.h"
#include "solver/passes/parts/op_rules.h"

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
