#include "solver/passes/parts/verdicts.h"

#include "solver/passes/parts/wording.h"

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
