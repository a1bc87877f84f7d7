#include "solver/export/rescale.h"

#include "solver/base/array.h"
#include "solver/solve/parts/op_rules.h"
#include "solver/solve/parts/selected.h"

enum { MAX_SHIFT = 62 };

struct cal_multiplier cal_multiplier_of(double factor)
{
    int twos = 0;
    (void)frexp(factor, &twos);
    int shift = CAL_MIN(31 - twos, MAX_SHIFT);
    double multiplier = rint(ldexp(factor, shift));
    if (multiplier == 0x1p31)
        return (struct cal_multiplier){1 << 30, shift - 1};
    return (struct cal_multiplier){(int32_t)multiplier, shift};
}

size_t cal_ratio_count(struct cal_ratio ratio)
{
    return CAL_MAX(CAL_MAX(ratio.first->n, ratio.to->n), ratio.second ? ratio.second->n : 1);
}

/* Runtimes hold scales in float32. */
static double scale_at(const struct cal_type *type, size_t i)
{
    return type ? (float)type->scales[i % type->n] : 1;
}

double cal_ratio_at(struct cal_ratio ratio, size_t i)
{
    return scale_at(ratio.first, i) * scale_at(ratio.second, i) / scale_at(ratio.to, i);
}

static const struct cal_type *type_of(const struct cal_choice *choice)
{
    return choice && choice->type.kind != CAL_TYPE_SUB_CHANNEL ? &choice->type : NULL;
}

bool cal_kernel_ratio(const struct cal_solver *solver, uint32_t use, struct cal_ratio *out)
{
    uint32_t op = solver->graph->uses[use].op;
    const struct cal_op *node = &solver->graph->ops[op];
    if (solver->plans[op].state != CAL_OP_QUANTIZED || cal_op_ties(solver, op))
        return false;
    enum cal_rescale rescale = solver->plans[op].rule->rescale;
    *out = (struct cal_ratio){type_of(cal_use_anchor(solver, use)->choice), NULL,
                              type_of(cal_tensor_choice(solver, node->outputs[0]))};
    if (rescale == CAL_RESCALE_PRODUCT && use == node->first_use && node->n_inputs > 1)
        out->second = type_of(cal_use_anchor(solver, use + 1)->choice);
    return out->first && out->to && (rescale == CAL_RESCALE_EACH || out->second);
}

bool cal_edge_ratio(const struct cal_solver *solver, uint32_t use, struct cal_ratio *out)
{
    const struct cal_type *to = type_of(cal_use_choice(solver, use));
    uint32_t t = solver->graph->uses[use].tensor;
    if (!to || solver->facts[t].constant)
        return false;
    *out = (struct cal_ratio){type_of(cal_tensor_choice(solver, t)), NULL, to};
    return out->first;
}
