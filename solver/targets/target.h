/* target.h: what a runtime can execute, as data: candidate types in order of preference, and a
 * rule for each op. The solver knows the kinds of constraint here, and no op by name. */
#ifndef CAL_TARGET_H
#define CAL_TARGET_H

#include "solver/base/error.h"
#include "solver/graph/ops.h"
#include "solver/methods/grid.h"
#include "solver/targets/formats.h"

enum cal_scheme {
    CAL_PER_LAYER,
    CAL_PER_AXIS,
    CAL_SUB_CHANNEL,
    CAL_EXPLICIT_SCALE,
    CAL_DYNAMIC_SCALE
};

/* NULL past the last. */
const char *cal_scheme_name(enum cal_scheme scheme);

struct cal_candidate {
    struct cal_storage storage;
    enum cal_scheme scheme;
    bool symmetric, power_of_two;
    int accumulator_bits; /* of a dot product that reads an activation of this type */
    int64_t block_size;   /* sub-channel */
    const char *format;   /* that takes its place in a weight whose rounding is compensated */
};

enum { CAL_MAX_CANDIDATES = 8 };

struct cal_candidates {
    const struct cal_candidate *items;
    size_t n;
};

enum cal_operand {
    CAL_OPERAND_OTHER,   /* a shape, an index or a setting: it is read as it is */
    CAL_OPERAND_DATA,    /* takes an activation's candidates */
    CAL_OPERAND_WEIGHT,  /* the same, unless it is a constant */
    CAL_OPERAND_BIAS,    /* a constant, at the scale of operand 0 times that of operand 1 */
    CAL_OPERAND_DIVISOR, /* data, but the op stays in float unless it is one constant number */
    CAL_OPERAND_SLOPE, /* a weight with one scale; the op stays in float unless it is a constant */
};

enum cal_result {
    CAL_RESULT_QUANTIZED,
    CAL_RESULT_OPTIONAL, /* quantized only if all of its readers want that */
    CAL_RESULT_INTEGER,  /* or boolean, so it is left alone */
};

/* When an op that could run on quantized values does so. */
enum cal_placement {
    CAL_PLACE_ALWAYS,
    CAL_PLACE_BETWEEN, /* if its operands come quantized and a reader wants its result so */
    CAL_PLACE_EARLY,   /* then, and also if every reader wants its result so: that loses nothing */
    CAL_PLACE_BESIDE,  /* never, but it takes operands that are quantized for others, and a skip */
    CAL_PLACE_NEVER,
};

/* What an op does to the values of its data operands. Only with CAL_EFFECT_COMPUTES must its
 * result have been observed. */
enum cal_effect {
    CAL_EFFECT_COMPUTES,
    CAL_EFFECT_MOVES,      /* moves, picks or averages them, so they stay within their range */
    CAL_EFFECT_JOINS,      /* moves all of each, so that the type of the result must serve each */
    CAL_EFFECT_RESHAPES,   /* as moves, but the result has other axes */
    CAL_EFFECT_TRANSPOSES, /* permutes their axes by the attribute `perm` */
    CAL_EFFECT_RECTIFIES,  /* cuts them at 0 */
    CAL_EFFECT_CLIPS,      /* cuts them at operands 1 and 2, or the attributes `min` and `max` */
};

/* A result type that the runtime's kernel dictates, for the candidate of this storage. */
struct cal_fixed {
    struct cal_storage storage;
    struct cal_qparams qparams;
};

/* What an integer kernel multiplies by to reach the scale of its result. */
enum cal_rescale {
    CAL_RESCALE_NONE,     /* it copies, or looks values up */
    CAL_RESCALE_EACH,     /* each operand's scale over the result's */
    CAL_RESCALE_PRODUCT,  /* the scales of operands 0 and 1 over the result's */
    CAL_RESCALE_QUOTIENT, /* the scale of operand 0 over those of operand 1 and the result */
    CAL_RESCALE_SLOPED,   /* as a product for negative values, and as operand 0 alone for others */
};

/* Where a weight has its output channels. */
struct cal_channel_rule {
    int axis;
    int rank;               /* if not 0, only a weight of this rank has channels */
    const char *flipped_by; /* an attribute that swaps the two axes of a matrix, or NULL */
};

/* The runtime's kernel for activations of one width. */
struct cal_kernel {
    int bits;
    /* It is right only if its operands' scales are at least the one, and less than the other. */
    double least_scale, scale_limit;
};

enum { CAL_RULE_OPERANDS = 3, CAL_RULE_FIXED = 2, CAL_RULE_KERNELS = 2 };

struct cal_rule {
    const char *ops;                            /* names, with a space between them */
    enum cal_operand inputs[CAL_RULE_OPERANDS]; /* the last stands for all further ones */
    enum cal_result result;
    enum cal_effect effect;
    enum cal_placement placement;
    enum cal_rescale rescale;
    bool reads_logits;    /* its operand may carry an attention mask */
    bool float_attention; /* a product of its result and another activation stays in float */
    bool float_patches;   /* it stays in float where it only cuts an input into tokens */
    bool own_matrix;      /* it stays in float unless its weight is a matrix that few ops share */
    bool dynamic;         /* its kernel reads floats, and finds a scale for each row as it runs */
    bool tied;            /* its data operands and results share one type */
    bool all_results;     /* not only the first is data */
    struct cal_fixed fixed[CAL_RULE_FIXED];
    struct cal_kernel kernels[CAL_RULE_KERNELS]; /* without any, it runs on every type */
    struct cal_channel_rule channels;
    const char *unit_attributes; /* the kernel exists only where these are 1 or absent */
};

/* Nanoseconds on one core. Only their ratios matter, but for what counts as too little to see. */
struct cal_costs {
    double float_product, integer_product; /* one multiplication of a sum */
    double float_depthwise, integer_depthwise;
    double float_grouped; /* a multiplication in a group too narrow for the fast kernel */
    double integer_tap;   /* gathering one tap of one group, where the kernel needs a copy */
    double element;       /* one pass over one value */
    /* They were timed on the runtime. Only then is an op left in float for its speed, or time spent
     * on accuracy beyond the goal. */
    bool timed;
};

struct cal_target {
    const char *name;
    struct cal_candidates activations, weights;
    struct cal_storage bias;
    double floor_db; /* the least signal-to-noise ratio that an activation may have */
    double goal_db;  /* the same for the outputs; NaN for the default, which the widths decide */
    const struct cal_costs *costs;
    const struct cal_rule *rules;
    size_t n_rules;
    const struct cal_target *base; /* has the rules for other ops; or NULL */
    bool requantizes;              /* an operand may take another type than its tensor has */
    bool one_width;                /* an op's activations all have the same number of bits */
    bool wide_biases;              /* beside over 8 bits, a bias is stored as wide as its sums */
    bool integer_only;             /* a solve fails rather than fall back to float */
    bool avx2_safe;                /* two neighbouring weights add up to at most 128 codes */
    bool rewrites;                 /* a layer's channels may be scaled, shifted or kept in float */
    bool widens_halves;            /* it computes f16 and bf16 in f32 */
    bool plain_qdq;                /* its ONNX files have nothing that is meant for ONNX Runtime */
    bool embeddings;               /* large lookup tables get a scale for each row */

    /* A language model's server has formats in place of candidates; each of these may be NULL. A
     * list has at most CAL_MAX_CANDIDATES names, with a space between them. */
    const char *formats;    /* for weights, in order of preference */
    const char *mixes;      /* those among which a budget chooses */
    const char *inputs;     /* the format in which layers read their inputs */
    const char *cache;      /* the one in which it can keep keys and values */
    double bits_per_weight; /* the budget, or 0 */
    bool kv_cache;          /* it is to keep them so */
    bool fuses;             /* layers that read one tensor share a format and a global scale */
};

/* The built-in targets, of which the first is the default and the last has no name. */
extern const struct cal_target cal_targets[];

/* A built-in target. Fails with CAL_EINVALID, naming those that exist. */
int cal_target_find(struct cal_text name, const struct cal_target **out, struct cal_error *err);

/* Quantizes nothing, and has what holds of ONNX's ops for any target. */
extern const struct cal_target cal_float_target;

/* The rule for an op, or NULL. */
const struct cal_rule *cal_target_rule(const struct cal_target *target, struct cal_text op);

/* The name with a rule that `op` may be a misspelling of; of size 0 if there is none. */
struct cal_text cal_target_spelling(const struct cal_target *target, struct cal_text op);

#endif
