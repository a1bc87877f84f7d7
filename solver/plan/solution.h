/* solution.h: what a solve gives. A solution owns all that it points to and never changes, so any
 * threads may read it. proto/solving/solution.h has its one encoding. */
#ifndef CAL_SOLUTION_H
#define CAL_SOLUTION_H

#include "solver/plan/problem.h"

/* A fact of higher salience replaces one of lower, and equal ranges merge. */
enum cal_salience { CAL_SALIENCE_DEFAULT, CAL_SALIENCE_FORCED, CAL_SALIENCE_REQUIRED };
#define CAL_SALIENCE_WORDS "default forced required"

/* Some axes of a tensor, in an order that matters. */
struct cal_axes {
    uint8_t n, items[7];
};

/* The type of a tensor, or of one use of it. */
struct cal_entry {
    /* NULL in float. A type of the kind `any` leaves its scales to `apply`, and has an axis. */
    const struct cal_type *type;
    enum cal_scheme scheme;
    enum cal_salience salience;
    double snr_db;
    double noise_share; /* of the outputs' predicted noise */
    enum cal_weight_rounding rounding;
    struct cal_axes pair_axes; /* along which a weight's codes must keep the pair limit */
    bool rewritten; /* the type is of the values that a rewrite makes, and not of those observed */
    const struct cal_format *format; /* whose blocks' scales are found later; or NULL */
    double global_scale;             /* of a format that has one */
    int container_bits; /* in which a bias's codes must be stored, if more than the type's; or 0 */
};

/* The values of a tensor that its range leaves out. */
struct cal_nonfinite {
    uint64_t nan, pos_inf, neg_inf;
};

struct cal_tensor_entry {
    const char *name;
    struct cal_entry entry;
    struct cal_range range;
    struct cal_range observed; /* of a constant whose range an override has replaced; or empty */
    struct cal_nonfinite nonfinite;
    struct cal_span widened; /* its steps, if those of the solution held too little; or empty */
    const char *reason;      /* why it stays in float, or NULL */
    bool fused;              /* the Relu or Clip after it changes nothing in this type */
};

/* An op by its name and its first result, which is unique; and one of its operands. */
struct cal_location {
    const char *op, *output;
    const char *tensor;
    int64_t input;
};

struct cal_use_entry {
    struct cal_location place;
    struct cal_entry entry;
};

struct cal_float_op {
    struct cal_location place;
    const char *kind, *reason;
};

/* Each factor is multiplier / 2^shift, as TOSA's RESCALE takes it. */
struct cal_rescale_entry {
    struct cal_location place;
    const char *of; /* "product", "quotient", "operand" or "edge" */
    size_t n;
    const int64_t *multipliers, *shifts;
};

struct cal_strings {
    const char **items;
    size_t n;
};

/* Some layers read x' = (x - shift) / scale in place of a tensor, and take both into their weights
 * and biases. Its float channels go through a float product beside them. */
struct cal_rewrite_entry {
    const char *tensor;
    int axis;
    size_t n, n_float;
    const float *scales, *shifts; /* each may be NULL */
    const uint32_t *float_channels;
    struct cal_strings layers; /* by their results */
    /* The constants that take the rewrite in, and the tensors that then hold x'. Without any, the
     * rewrite takes ops of its own. */
    struct cal_location folds[2];
    size_t n_folds;
    struct cal_strings through;
};

/* What `apply` must know of a product with a weight, beside the types. */
struct cal_layer_entry {
    struct cal_location place;
    int channel_axis, out_axis, in_axis;
    int64_t groups;
    size_t n_means; /* of its input's channels; 0 unless its bias is to be corrected */
    const float *means;
    struct cal_storage bias; /* in which its kernel takes one; 0 bits for float */
    int accumulator_bits;
    int container_bits; /* of the bias, as in an entry */
    bool dynamic;       /* its kernel rounds the input itself, no worse than its type would */
};

struct cal_prediction {
    double snr_db, goal_db; /* of the outputs; NaN without ops, and -infinity without a goal */
    double correction_db;   /* as in the problem; `snr_db` allows for it */
    double integer_share;   /* of the multiplications */
    double time;            /* over that of the float model */
    bool measured;          /* gains; otherwise they were estimated */
    double bits_per_weight; /* of the weights that have formats, or 0 */
    /* Of the float constants, as solved and as given. NaN if the shape of one is unknown. */
    double bytes, float_bytes;
};

/* What the solve made of the problem's graph, by that graph's numbers, for the exports. */
struct cal_solved_graph {
    struct cal_solved_tensor {
        enum cal_float expressed; /* CAL_FLOAT_NONE for one that is left alone */
        int rank;
        const int64_t *shape;
        bool constant;
        uint32_t leader; /* whose type an override makes it share, or CAL_NO_ID */
    } * tensors;
    struct cal_solved_op {
        bool ties, in_float;
    } * ops;
    struct cal_solved_use {
        const struct cal_entry *own; /* NULL if it has its tensor's type */
        bool tied;
    } * uses;
};

/* A zeroed solution is empty. */
struct cal_solution {
    struct cal_arena arena;
    const char *target, *method;
    const char *graph; /* its fingerprint; NULL in a solution from before there were any */
    struct cal_span steps;
    struct cal_tensor_entry *tensors; /* in the order of their names, as in a graph */
    struct cal_use_entry *uses;       /* those with a type of their own, by output and input */
    struct cal_float_op *float_ops;
    struct cal_rescale_entry *rescales; /* or NULL */
    struct cal_rewrite_entry *rewrites;
    struct cal_layer_entry *layers;
    size_t n_tensors, n_uses, n_float_ops, n_rescales, n_rewrites, n_layers;
    struct cal_prediction predicted;
    bool widens_halves; /* its types are of a model that computes f16 and bf16 in f32 */
    bool plain_qdq;     /* as its target says */
    struct cal_solved_graph outline;      /* empty in a solution that was decoded */
    struct cal_strings explanation, tied; /* of the problem's `explained` tensor */
    struct cal_selected *selected;        /* the C library's view of the tensors, then the uses */
    struct cal_strings faulty, faults;    /* after CAL_EUNSOLVABLE: tensors, and their causes */
};

/* Selects a type for every anchor. `out` starts empty, and is for `cal_solution_fini` whatever the
 * result. */
int cal_solve(const struct cal_problem *problem, struct cal_solution *out, struct cal_error *err);
void cal_solution_fini(struct cal_solution *solution);

/* Each gives NULL if there is none. */
const struct cal_tensor_entry *cal_solution_find(const struct cal_solution *solution,
                                                 const char *tensor);
const struct cal_use_entry *cal_solution_find_use(const struct cal_solution *solution,
                                                  const char *output, int64_t input);

/* Orders the tensors and uses of a solution that is being made. */
void cal_solution_sort(struct cal_solution *solution);

/* A copy of a type in an arena, or NULL without memory. */
const struct cal_type *cal_type_keep(struct cal_arena *arena, const struct cal_type *type);

/* Fails with CAL_EINVALID, and says what differs, unless the solution is of the problem's graph
 * and of the weights in its window. */
int cal_solution_fits(const struct cal_solution *solution, const struct cal_problem *problem,
                      struct cal_error *err);

/* A ratio in dB as it is shown. */
static inline double cal_tenths(double db)
{
    return rint(db * 10) / 10 + 0.0; /* never -0 */
}

#endif
