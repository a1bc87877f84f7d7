/* state.h: a problem, and all that the steps of its solve know of it. A step that runs out of
 * memory marks the arena as failed and returns; the caller checks before the next step. */
#ifndef CAL_PASSES_PARTS_STATE_H
#define CAL_PASSES_PARTS_STATE_H

#include "solver/plan/solution.h"

/* The overrides that apply to one tensor, each NULL if there is none. */
struct cal_forced {
    const struct cal_override *type, *range, *scheme, *tie;
    /* The tensor of `same_as`, and the list of those that name this one; or CAL_NO_ID. */
    uint32_t leader, first_follower, next_follower;
};

/* A selected type. */
struct cal_choice {
    struct cal_type type;
    enum cal_scheme scheme;
    enum cal_salience salience;
    struct cal_range range; /* that it was made to hold */
    int accumulator_bits;
    enum cal_weight_rounding rounding;
    struct cal_axes pair_axes;       /* of a weight whose scales leave room for its pairs */
    const char *notes;               /* sentences on why earlier candidates lost, or NULL */
    const struct cal_format *format; /* under a target that has them; or NULL */
    double global_scale;
    const struct cal_type *like; /* of an open type: one that has about its noise; or NULL */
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

    const struct cal_search *searches; /* for the clusters that it starts, the latest first */
    struct cal_loss *losses;           /* under the types that were tried, the latest first */

    /* Measured where the run has them, and otherwise estimated through the graph. */
    double elements, power; /* of one batch, and their mean square */
    double gain;        /* the outputs' noise-to-signal ratio for noise of unit variance in it */
    double offset_gain; /* the same for one offset to each of its channels, if that was measured */
    const struct cal_profile *profile; /* or NULL */
    struct cal_site *site;             /* where its channels may be rewritten, or NULL */
    uint8_t noisy_bits;                /* the goal needs a wider type than this */

    uint32_t faintest; /* of the tensors that were joined into it, or CAL_NO_ID */

    /* A transposed constant is a view: its axis i is `axes[i]` of `source`. */
    uint32_t source;
    int rank;
    const uint8_t *axes;
    struct cal_axes pair_axes;  /* of the first product that it is the weight of */
    struct cal_summary *sliced; /* the latest slices of its `values`, or NULL */

    bool constant, checked;
    bool fused;            /* its only reader cuts it, so it takes that op's result type */
    bool unexercised;      /* it never varied in calibration, so its range says nothing */
    bool resting;          /* it holds values of an input that never varied, but may in use */
    bool position;         /* it is a float that stands for a size or an angle, and is left alone */
    bool table;            /* it is a large constant whose rows are looked up */
    bool minus_inf;        /* some of its values are -inf */
    bool masked;           /* its lowest values are those of an attention mask */
    bool logits;           /* a softmax reads it, or it masks what one reads */
    bool attention;        /* it is a softmax's result, which the target multiplies only in float */
    bool near_pole;        /* it comes near 0, and reaches a divisor or a logarithm */
    bool decisive;         /* its values become logits or outputs, of which the greatest decide */
    bool probabilities;    /* it holds those, of which all but a few may well round to 0 */
    bool exceeds_operands; /* its op moves their values, and adds some of its own */
    bool supplied;         /* its producer can give it only quantized */
    bool typed;            /* it is itself quantized, and not only where some ops read it */
};

enum cal_op_state {
    CAL_OP_FLOAT,
    CAL_OP_QUANTIZED,
    CAL_OP_VIEW, /* transposes a constant */
    CAL_OP_IDLE, /* computes on no float tensor */
};

/* The axes and sizes of a layer: a product of an activation and a weight of known shape. */
struct cal_geometry {
    int channel_axis;      /* of the operand and the result: 1, or -1 for the last */
    int out_axis, in_axis; /* of the weight */
    int64_t n_in, n_out;   /* channels, over all groups; 0 for an op that is no layer */
    int64_t groups, taps;  /* the size of the kernel */
};

struct cal_plan {
    const struct cal_rule *rule; /* or NULL */
    const struct cal_traits *traits;
    const char *barred; /* why it must stay in float, or NULL */
    enum cal_op_state state;
    /* Of a layer that could be quantized. Rounding changes none of these. */
    struct cal_geometry geometry;
    double weight_noise; /* in the outputs, before any rewrite */
    int weight_bits;
    bool stores_codes; /* its weight is quantized even while the op is in float */
    bool overridden;   /* an override leaves it in float */
    bool excused; /* the user asked for what keeps it in float, so an integer-only target allows it
                   */
};

/* Anchors are numbered: first the tensors, then the uses. */
struct cal_anchor {
    const struct cal_choice *choice; /* NULL in float */
    uint32_t cluster;                /* its least anchor; CAL_NO_ID outside any */
    uint32_t next;                   /* in the cluster, or CAL_NO_ID */
    float snr_db;
    double noise;  /* that it causes in the outputs, over their signal */
    int16_t axis;  /* of the channels, in a cluster that has a scale for each */
    uint8_t bits;  /* the width at which its op runs, once it was found to have another */
    bool live;     /* it needs a type */
    bool detached; /* a use that does not share its tensor's type */
};

/* A cluster's members as a walk along its ties met them, each `from` another `via` an op, or via
 * CAL_NO_ID for an override. */
struct cal_walk {
    uint32_t *order, n;
    uint32_t *from, *via;                       /* by anchor */
    uint32_t *anchor_stamps, *op_stamps, stamp; /* what this walk has met */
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
    double noise;           /* the sum over the anchors */
    double bits_per_weight; /* in the formats that were selected, or 0 */
    bool measured;          /* some gains are */
    bool refines;           /* it buys accuracy past the goal, where that is nearly free */
    bool unsettled;         /* this round changed what an earlier step relied on */
};

static inline struct cal_anchor *cal_use_anchor(const struct cal_solver *solver, uint32_t use)
{
    return &solver->anchors[solver->graph->n_tensors + use];
}

#define CAL_EACH_MEMBER(solver, first, a) \
    for (uint32_t a = (first); (a) != CAL_NO_ID; (a) = (solver)->anchors[a].next)

#define CAL_EACH_USE(solver, op, use)                       \
    for (uint32_t use = (solver)->graph->ops[op].first_use; \
         (use) < (solver)->graph->ops[op].first_use + (solver)->graph->ops[op].n_inputs; (use)++)

/* Goes through the uses of a tensor. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `use` is declared here. */
#define CAL_EACH_READER(solver, t, use)                                                      \
    for (uint32_t nth_ = 0, use = 0;                                                         \
         nth_ < (solver)->graph->tensors[t].n_readers &&                                     \
         ((use) = (solver)->graph->readers[(solver)->graph->tensors[t].first_reader + nth_], \
         true);                                                                              \
         nth_++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The summary with a tensor's measured gain, or NULL. */
static inline const struct cal_summary *cal_measured_gain(const struct cal_facts *facts)
{
    return facts->observed && facts->observed->summary.gain ? &facts->observed->summary : NULL;
}

/* The tensor of an anchor. */
static inline uint32_t cal_anchor_tensor(const struct cal_solver *solver, uint32_t anchor)
{
    uint32_t n = solver->graph->n_tensors;
    return anchor < n ? anchor : solver->graph->uses[anchor - n].tensor;
}

/* A formatted string that lasts as long as the solver. */
#define CAL_SAY(s, ...) cal_arena_printf(&(s)->arena, __VA_ARGS__)

#endif
