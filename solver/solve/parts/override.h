/* override.h: what a user forces on tensors and ops. It is honoured, or the solve fails. */
#ifndef CAL_OVERRIDE_H
#define CAL_OVERRIDE_H

#include "solver/targets/target.h"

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

/* The overrides that apply to one tensor, each NULL if there is none. */
struct cal_forced {
    const struct cal_override *type, *range, *scheme, *tie;
    /* The tensor of `same_as`, and the list of those that name this one; or CAL_NO_ID. */
    uint32_t leader, first_follower, next_follower;
};

#endif
