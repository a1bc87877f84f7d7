/* groups.h: the layers of a target with formats, in groups that must share one. A server fuses the
 * layers that read one tensor, and `same_as` ties others, such as the experts of one stack. */
#ifndef CAL_PASSES_FORMATS_GROUPS_H
#define CAL_PASSES_FORMATS_GROUPS_H

#include "solver/passes/parts/state.h"

struct cal_group {
    uint32_t first; /* op; `next` lists the others */
    /* The formats that fit all its layers, in order of preference. There is at least one. */
    const struct cal_format *options[CAL_MAX_CANDIDATES];
    size_t n_options, chosen;
    double size, rows; /* of its weights together; the size is 0 once it stays in float */
    double gain;       /* the outputs' noise, were its weights' noise as strong as they are */
    enum cal_float expressed; /* of its first weight */
    bool fell_back;           /* an earlier format does not fit */
};

struct cal_groups {
    struct cal_group *items;
    size_t n;
    uint32_t *next; /* by op */
};

/* Gives the other layers a reason to stay in float. Empty without memory. */
struct cal_groups cal_form_groups(struct cal_solver *s);

/* Whether the target would give this op's weight a format. */
bool cal_takes_format(const struct cal_solver *s, uint32_t op);

/* The tensor that holds the values of a layer's weight, which the layer may read transposed. */
static inline uint32_t cal_stored_weight(const struct cal_solver *s, uint32_t op)
{
    return s->facts[cal_graph_input(s->graph, op, 1)].source;
}

#define CAL_EACH_LAYER(groups, group, op) \
    for (uint32_t op = (group)->first; (op) != CAL_NO_ID; (op) = (groups)->next[op])

#endif
