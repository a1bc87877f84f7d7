/* sites.h: the places where the channels that layers read may be rewritten.
 * The layers then read x' = (x - shift) / scale, and take both into their weights and biases, so
 * that the function stays the same. A few channels may go through a float product beside them. */
#ifndef CAL_PASSES_PARTS_SITES_H
#define CAL_PASSES_PARTS_SITES_H

#include "solver/passes/parts/state.h"

struct cal_rewrite {
    float *scales, *shifts;   /* each may be NULL */
    uint32_t *float_channels; /* in rising order */
    uint32_t n_float;
    const struct cal_choice *choice; /* of x' */
    double input_noise;              /* from rounding x' */
    double weight_factor;            /* on the noise of the layers' weights */
    double time, snr_db;             /* that it adds; of x' */
};

struct cal_site {
    uint32_t tensor; /* that the layers read */
    /* The first of the tensors that lead to it and would hold rewritten values too. */
    uint32_t head;
    /* The uses of the constants that make those values, or CAL_NO_ID: a `weight` that can take the
     * scales in, an `addend` that must follow it, and a `bias` that can take the shifts. Without
     * the first, the rewrite takes ops of its own. */
    uint32_t weight, addend, bias;
    uint32_t n_layers;
    double plain_noise; /* from rounding the tensor as it is */
    const struct cal_rewrite *options;
    size_t n_options;
    const struct cal_rewrite *chosen; /* or NULL */
};

/* The tensor before one on the way from a site's head. */
static inline uint32_t cal_site_before(const struct cal_solver *s, uint32_t tensor)
{
    uint32_t op = s->graph->tensors[tensor].producer, first = cal_graph_input(s->graph, op, 0);
    return s->facts[first].constant ? cal_graph_input(s->graph, op, 1) : first;
}

static inline const struct cal_rewrite *cal_rewrite_of(const struct cal_facts *facts)
{
    return facts->site ? facts->site->chosen : NULL;
}

/* Whether ops of its own, or a float product, must read the site's tensor before it is rounded. */
static inline bool cal_rewrite_reads_float(const struct cal_facts *facts)
{
    const struct cal_rewrite *rewrite = cal_rewrite_of(facts);
    return rewrite && (rewrite->n_float || facts->site->weight == CAL_NO_ID);
}

/* The rewrite of a quantized layer's input, or NULL. */
static inline const struct cal_rewrite *cal_layer_rewrite(const struct cal_solver *s, uint32_t op)
{
    const struct cal_plan *plan = &s->plans[op];
    return plan->geometry.n_in && plan->state == CAL_OP_QUANTIZED
               ? cal_rewrite_of(&s->facts[cal_graph_input(s->graph, op, 0)])
               : NULL;
}

/* The rewrite that is folded into a layer's result, or NULL. */
static inline const struct cal_rewrite *cal_result_rewrite(const struct cal_solver *s, uint32_t op)
{
    const struct cal_facts *result = &s->facts[s->graph->ops[op].outputs[0]];
    const struct cal_rewrite *rewrite = cal_rewrite_of(result);
    bool folded = rewrite && result->site->weight == s->graph->ops[op].first_use + 1;
    return folded && rewrite->scales ? rewrite : NULL;
}

#endif
