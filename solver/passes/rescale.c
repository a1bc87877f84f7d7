/* rescale.c: the factors by which integer kernels reach the scales of their results. */
#include "solver/passes/parts/op_rules.h"
#include "solver/passes/parts/selected.h"
#include "solver/passes/passes.h"

enum { MAX_SHIFT = 62 };

/* The factors `first` times `second` over `to`, one for each scale of the longest. */
struct ratio {
    const struct cal_type *first, *second, *to; /* `second` may be NULL */
    bool divides;                               /* by `second`, rather than multiply */
};

/* The multiplier is from 2^30 to 2^31 - 1, or less where the shift would pass its limit. */
static void split(double factor, int64_t *multiplier, int64_t *shift)
{
    int twos = 0;
    (void)frexp(factor, &twos);
    *shift = CAL_MIN(31 - twos, MAX_SHIFT);
    *multiplier = (int64_t)rint(ldexp(factor, (int)*shift));
    if (*multiplier == INT64_C(1) << 31) {
        *multiplier /= 2;
        --*shift;
    }
}

/* Runtimes hold scales in float32. */
static double scale_at(const struct cal_type *type, size_t i)
{
    return type ? (float)type->scales[i % type->n] : 1;
}

static const struct cal_type *type_of(const struct cal_choice *choice)
{
    return choice && choice->type.kind != CAL_TYPE_SUB_CHANNEL ? &choice->type : NULL;
}

/* Whether a tensor is requantized to the type of this use, and by what. */
static bool edge_ratio(const struct cal_solver *solver, uint32_t use, struct ratio *out)
{
    const struct cal_type *to = type_of(cal_use_choice(solver, use));
    uint32_t t = solver->graph->uses[use].tensor;
    if (!to || solver->facts[t].constant)
        return false;
    *out = (struct ratio){type_of(cal_tensor_choice(solver, t)), NULL, to, false};
    return out->first;
}

static void add(const struct cal_solver *s, uint32_t use, const char *of, struct ratio ratio,
                struct cal_solution *out)
{
    size_t n = CAL_MAX(CAL_MAX(ratio.first->n, ratio.to->n), ratio.second ? ratio.second->n : 1);
    int64_t *multipliers = CAL_NEW(&out->arena, int64_t, 2 * n);
    if (!multipliers)
        return;
    for (size_t i = 0; i < n; i++) {
        double first = scale_at(ratio.first, i), second = scale_at(ratio.second, i);
        split((ratio.divides ? first / second : first * second) / scale_at(ratio.to, i),
              &multipliers[i], &multipliers[n + i]);
    }
    out->rescales[out->n_rescales++] = (struct cal_rescale_entry){cal_location_of(s, use, out), of,
                                                                  n, multipliers, multipliers + n};
}

/* What a kernel does to two operands together is listed at operand 0. */
static void add_kernel(const struct cal_solver *s, uint32_t use, struct cal_solution *out)
{
    uint32_t op = s->graph->uses[use].op;
    const struct cal_op *node = &s->graph->ops[op];
    if (s->plans[op].state != CAL_OP_QUANTIZED || cal_op_ties(s, op))
        return;
    enum cal_rescale rescale = s->plans[op].rule->rescale;
    struct ratio ratio = {type_of(cal_use_anchor(s, use)->choice), NULL,
                          type_of(cal_tensor_choice(s, node->outputs[0])),
                          rescale == CAL_RESCALE_QUOTIENT};
    if (!ratio.first || !ratio.to || rescale == CAL_RESCALE_NONE ||
        (rescale != CAL_RESCALE_EACH && use != node->first_use))
        return;
    if (rescale == CAL_RESCALE_EACH || rescale == CAL_RESCALE_SLOPED)
        add(s, use, "operand", ratio, out);
    if (rescale != CAL_RESCALE_EACH && node->n_inputs > 1 &&
        (ratio.second = type_of(cal_use_anchor(s, use + 1)->choice)))
        add(s, use, ratio.divides ? "quotient" : "product", ratio, out);
}

void cal_list_rescales(const struct cal_solver *s, struct cal_solution *out)
{
    out->rescales = CAL_NEW(&out->arena, struct cal_rescale_entry, 2 * (size_t)s->graph->n_uses);
    struct ratio ratio;
    for (uint32_t use = 0; out->rescales && use < s->graph->n_uses; use++) {
        if (edge_ratio(s, use, &ratio))
            add(s, use, "edge", ratio, out);
        add_kernel(s, use, out);
    }
}
