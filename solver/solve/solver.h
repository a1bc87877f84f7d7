/* solver.h: selects a type for every anchor of a graph. An anchor is a tensor or one use of it.
 *
 *   facts.c        what each tensor must hold, from the graph and the statistics
 *   override.c     what the user forces, and masks.c and poles.c what must stay in float
 *   placement.c    which ops run on quantized values, and so which anchors need a type
 *   clusters.c     groups the anchors that must share a type
 *   activations.c  gives each cluster the first candidate that serves all of its members
 *   widths.c       requantizes around an op whose operands and results differ in width
 *   weights.c      gives each use of a weight a type, and bias.c the bias beside it
 *
 * A step that finds no type sends tensors or ops to float, or cuts an edge so that it is
 * requantized, and the round starts again. Neither is ever undone, so the rounds end. Each is
 * linear, and breaks up all failed clusters at once, so there are only a few. */
#ifndef CAL_SOLVER_H
#define CAL_SOLVER_H

#include "solver/graph/graph.h"
#include "solver/methods/methods.h"
#include "solver/solve/override.h"
#include "solver/steps/window.h"
#include "solver/targets/target.h"
#include "solver/targets/traits.h"

struct cal_problem {
    const struct cal_graph *graph;
    const struct cal_window *window; /* or NULL */
    const struct cal_target *target;
    struct cal_method method;
    struct cal_overrides overrides;
};

/* A fact of higher salience replaces one of lower, and equal ranges merge. */
enum cal_salience { CAL_SALIENCE_DEFAULT, CAL_SALIENCE_FORCED = 100, CAL_SALIENCE_REQUIRED = 200 };

/* A selected type. */
struct cal_choice {
    struct cal_type type;
    enum cal_scheme scheme;
    enum cal_salience salience;
    struct cal_range range; /* that it was made to hold */
    int accumulator_bits;
    const char *notes; /* sentences on why earlier candidates lost, or NULL */
};

/* Where a tensor's range came from. */
enum cal_origin {
    CAL_ORIGIN_NONE,
    CAL_ORIGIN_OBSERVED,
    CAL_ORIGIN_GRAPH,   /* its `range` or `values`, with any observations */
    CAL_ORIGIN_DERIVED, /* the other side of an op that only moves or cuts values */
    CAL_ORIGIN_OVERRIDE,
    CAL_ORIGIN_PIN, /* all that its pinned type can hold */
};

struct cal_facts {
    struct cal_range range; /* empty without data */
    enum cal_origin origin;
    enum cal_float expressed;            /* CAL_FLOAT_NONE for a tensor that is left alone */
    const struct cal_observed *observed; /* or NULL */
    const struct cal_summary *summary;   /* of its values, or NULL */
    const struct cal_choice *pin;        /* a type that is given and not solved, or NULL */
    struct cal_forced *forced;           /* or NULL */
    const char *barred;                  /* why it must stay in float, or NULL */
    const char *lack;                    /* once `checked`: what its data lacks, or NULL */
    const char *refusal;                 /* why it fails in every round, or NULL */
    const char *fault;                   /* why the solve fails here, or NULL */

    uint32_t faintest; /* of the tensors that were joined into it, or CAL_NO_ID */

    /* A transposed constant is a view: its axis i is `axes[i]` of `source`. */
    uint32_t source;
    int rank;
    const uint8_t *axes;
    struct cal_summary *sliced; /* the latest slices of its `values`, or NULL */

    bool constant, checked;
    bool fused;            /* its only reader cuts it, so it takes that op's result type */
    bool minus_inf;        /* some of its values are */
    bool masked;           /* its lowest values are those of an attention mask */
    bool logits;           /* a softmax reads it, or it masks what one reads */
    bool attention; /* it is a softmax's result, which the target multiplies only in float */
    bool near_pole;        /* it comes near 0, and reaches a divisor or a logarithm */
    bool decisive;         /* its values become logits or outputs, of which the greatest decide */
    bool probabilities;    /* it holds those, of which all but a few may well round to 0 */
    bool exceeds_operands; /* its derived range is wider than theirs */
    bool supplied;         /* its producer can give it only quantized */
    bool typed;            /* it is itself quantized, and not only where some ops read it */
};

enum cal_op_state {
    CAL_OP_FLOAT,
    CAL_OP_QUANTIZED,
    CAL_OP_VIEW, /* transposes a constant */
    CAL_OP_IDLE, /* computes on no float tensor */
};

struct cal_plan {
    const struct cal_rule *rule; /* or NULL */
    const struct cal_traits *traits;
    const char *barred; /* why it must stay in float, or NULL */
    enum cal_op_state state;
    bool overridden; /* an override leaves it in float */
};

/* Anchors are numbered: first the tensors, then the uses. */
struct cal_anchor {
    const struct cal_choice *choice; /* NULL in float */
    uint32_t cluster;                /* its least anchor; CAL_NO_ID outside any */
    uint32_t next;                   /* in the cluster, or CAL_NO_ID */
    float snr_db;
    int16_t axis; /* of the channels, in a cluster that has a scale for each */
    uint8_t bits; /* the width at which its op runs, once it was found to have another */
    bool live;    /* it needs a type */
    bool cut;     /* a use that does not share its tensor's type */
};

/* A cluster's members as a walk along its ties met them, each `from` another `via` an op, or via
 * CAL_NO_ID for an override. */
struct cal_walk {
    uint32_t *order, n;
    uint32_t *from, *via;                       /* by anchor */
    uint32_t *anchor_stamps, *op_stamps, stamp; /* what this walk has met */
};

/* Slices: one for each index of `axis` and, with a `block_size`, each block along `block_axis`. */
struct cal_cutting {
    int axis; /* CAL_UNKNOWN for none */
    int block_axis;
    int64_t block_size;
};

struct cal_solver {
    const struct cal_problem *problem;
    const struct cal_graph *graph;
    const struct cal_target *target;
    struct cal_arena arena;
    struct cal_facts *facts; /* by tensor */
    struct cal_plan *plans;  /* by op */
    struct cal_anchor *anchors;
    uint32_t n_anchors;
    struct cal_sample *samples; /* room for those of one cluster */
    struct cal_walk walk;
    const int64_t *zeros; /* the zero points of all types that have no others */
    size_t n_zeros;
    bool unsettled; /* this round changed what an earlier step relied on */
};

/* Solves into a zeroed `solver`, which borrows `problem` and is for `cal_solver_fini` whatever the
 * result. With CAL_EUNSOLVABLE, the facts of each tensor at fault say why. */
int cal_solve(struct cal_solver *solver, const struct cal_problem *problem, struct cal_error *err);
void cal_solver_fini(struct cal_solver *solver);

/* Only gathers the facts, which needs no statistics and is enough for `cal_wanted_slices`. */
int cal_solver_prepare(struct cal_solver *solver, const struct cal_problem *problem,
                       struct cal_error *err);

/* For each tensor, the slices that the target would use if it is a constant; NULL without memory.
 */
struct cal_cutting *cal_wanted_slices(struct cal_solver *solver);

static inline struct cal_anchor *cal_use_anchor(const struct cal_solver *solver, uint32_t use)
{
    return &solver->anchors[solver->graph->n_tensors + use];
}

#define CAL_EACH_MEMBER(solver, first, a) \
    for (uint32_t a = (first); (a) != CAL_NO_ID; (a) = (solver)->anchors[a].next)

/* The tensor of an anchor. */
static inline uint32_t cal_anchor_tensor(const struct cal_solver *solver, uint32_t anchor)
{
    uint32_t n = solver->graph->n_tensors;
    return anchor < n ? anchor : solver->graph->uses[anchor - n].tensor;
}

/* A tensor's own type, or NULL in float. */
static inline const struct cal_choice *cal_tensor_choice(const struct cal_solver *solver,
                                                         uint32_t tensor)
{
    return solver->facts[tensor].typed ? solver->anchors[tensor].choice : NULL;
}

/* The type of a use if it is quantized otherwise than its tensor, or else NULL. */
const struct cal_choice *cal_use_choice(const struct cal_solver *solver, uint32_t use);

/* Whether quantizing after the tensor's one reader, a Relu or a Clip, gives the same values, and
 * that op then changes nothing. */
bool cal_is_absorbed(const struct cal_solver *solver, uint32_t tensor);

/* Whether the op's data operands and results share a type in this round. */
bool cal_op_ties(const struct cal_solver *s, uint32_t op);

struct cal_nonfinite {
    uint64_t nan, pos_inf, neg_inf;
};

/* The values of a tensor that its range leaves out. */
struct cal_nonfinite cal_count_nonfinite(const struct cal_solver *s, uint32_t tensor);

/* A ratio in dB as it is shown. */
static inline double cal_tenths(double db)
{
    return rint(db * 10) / 10 + 0.0; /* never -0 */
}

/* The size of an axis, or CAL_UNKNOWN. */
int64_t cal_tensor_size(const struct cal_solver *s, uint32_t tensor, int axis);

#endif
