/* problem.h: all that a solve is given. */
#ifndef CAL_PROBLEM_H
#define CAL_PROBLEM_H

#include "solver/graph/graph.h"
#include "solver/methods/methods.h"
#include "solver/steps/window.h"
#include "solver/targets/target.h"

/* What a user forces on tensors and ops. It is honoured, or the solve fails. */
struct cal_override {
    /* One of the two, as a name or a glob. */
    struct cal_text match; /* tensors; with `in_float` also ops, by name */
    struct cal_text op;    /* ops, by name or kind; only with `in_float` */
    bool with_solve;       /* and not stored with the graph, whose overrides it beats */

    bool in_float;
    const struct cal_type *type; /* uniform: the whole type; any: the storage. Or NULL. */
    struct cal_range range;      /* or empty */
    struct cal_text range_of;    /* a tensor whose range to borrow */
    struct cal_text same_as;     /* a tensor whose type to share */
    bool has_scheme;
    enum cal_scheme scheme;
    bool has_axis; /* without one: the op's channels, or else those that were observed */
    int axis;
    int64_t block_size; /* 0 for the target's */
};

/* Whether it leaves nothing of a type to be solved. */
static inline bool cal_override_is_whole(const struct cal_override *o)
{
    return o->in_float || (o->type && o->type->kind != CAL_TYPE_ANY);
}

struct cal_overrides {
    struct cal_override *items;
    size_t n;
};

/* solver/apply has the methods. Each is used where it pays, and otherwise the one before it. */
enum cal_weight_rounding { CAL_WEIGHTS_EVEN, CAL_WEIGHTS_BALANCED, CAL_WEIGHTS_COMPENSATED };
#define CAL_ROUNDING_WORDS "even balanced compensated"

/* It borrows all that it points to. */
struct cal_problem {
    const struct cal_graph *graph;
    const struct cal_window *window; /* or NULL */
    const struct cal_target *target;
    struct cal_method method;
    struct cal_overrides overrides;
    enum cal_weight_rounding rounding;
    double correction_db; /* by which a written model was measured to be noisier than predicted */
    bool rescales;        /* the solution is to list them */
    uint32_t explained;   /* a tensor whose reasons the solution is to spell out, or CAL_NO_ID */
};

#endif
