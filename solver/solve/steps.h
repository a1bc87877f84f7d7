/* steps.h: the steps of a solve, and what they share. A step that runs out of memory marks the
 * solver's arena as failed and returns; the caller checks before the next step. */
#ifndef CAL_SOLVE_STEPS_H
#define CAL_SOLVE_STEPS_H

#include "solver/base/array.h"
#include "solver/solve/solver.h"

/* The steps, in order. */
int cal_check_spellings(const struct cal_solver *s, struct cal_error *err);
void cal_find_rules(struct cal_solver *s);
void cal_read_tensors(struct cal_solver *s);
int cal_apply_overrides(struct cal_solver *s, struct cal_error *err);
void cal_derive_facts(struct cal_solver *s);
void cal_find_masks(struct cal_solver *s);
void cal_find_poles(struct cal_solver *s);
void cal_find_attention(struct cal_solver *s);
void cal_find_decisive(struct cal_solver *s);
void cal_place_ops(struct cal_solver *s);
void cal_form_clusters(struct cal_solver *s);
void cal_solve_activations(struct cal_solver *s);
void cal_match_widths(struct cal_solver *s);
void cal_solve_weights(struct cal_solver *s);

/* solver.c: verdicts. Each keeps the first reason that it is given. */

#define CAL_SAY(s, ...) cal_arena_printf(&(s)->arena, __VA_ARGS__)

/* Each sends to float or, for an integer-only target, refuses. */
void cal_bar_tensor(struct cal_solver *s, uint32_t tensor, const char *why);
void cal_bar_op(struct cal_solver *s, uint32_t op, const char *why);

/* A fault fails the solve if it is found in the last round, and a refusal in any case. */
void cal_fault(struct cal_solver *s, uint32_t tensor, const char *why);
void cal_refuse(struct cal_solver *s, uint32_t tensor, const char *why);

/* To follow a message that a name was not found; "" unless it is more than ASCII. */
const char *cal_accent_hint(struct cal_text name);

/* Such as `Conv "stem"`. */
const char *cal_op_label(struct cal_solver *s, uint32_t op);

/* rules.c */

/* What a use is to its op. A weight that is no constant is data, and so is a divisor. */
enum cal_operand cal_use_role(const struct cal_solver *s, uint32_t use);

/* The use that is the op's bias, or CAL_NO_ID. */
uint32_t cal_op_bias(const struct cal_solver *s, uint32_t op);

/* The axis of a weight's output channels in one use, or CAL_UNKNOWN. */
int cal_channel_axis(const struct cal_solver *s, uint32_t use);

/* Result `i` if the op's rule quantizes it, or else CAL_NO_ID. */
uint32_t cal_op_result(const struct cal_solver *s, uint32_t op, uint32_t i);

/* The bounds at which an op cuts its operand; empty if it does not, or they are not constant. */
struct cal_range cal_op_bounds(const struct cal_solver *s, uint32_t op);

/* facts.c */

/* Faults the tensor, and gives false, if it lacks the data for a type. */
bool cal_require_data(struct cal_solver *s, uint32_t tensor);

/* override.c */

/* What overrides ask of a type that is still to be solved; each may be NULL. */
struct cal_wish {
    const struct cal_storage *storage;
    const struct cal_override *scheme;
};

struct cal_wish cal_wish_of(const struct cal_facts *facts);

/* Whether an override gives the tensor a type, even if no op needs one. */
bool cal_is_demanded(const struct cal_facts *facts);

/* candidates.c */

/* The offered candidates as a wish leaves them. Returns their number. */
size_t cal_list_candidates(const struct cal_solver *s, struct cal_candidates offered,
                           struct cal_wish wish, struct cal_candidate out[CAL_MAX_CANDIDATES]);
struct cal_grid cal_candidate_grid(const struct cal_candidate *candidate, enum cal_float expressed);
int cal_accumulator_bits(const struct cal_target *target, struct cal_storage storage);

/* Adds "<candidate> lost: <why>" to `notes`, which may be NULL. */
const char *cal_note_loss(struct cal_solver *s, const char *notes,
                          const struct cal_candidate *candidate, const char *why);

/* Says that a step leaves the tensor `db`, which is too little. */
const char *cal_under_floor(struct cal_solver *s, uint32_t tensor, double db, double step);

/* Pins the result of an op whose kernel dictates its type. */
void cal_pin_result(struct cal_solver *s, uint32_t op);

/* choice.c */

/* A uniform type whose pairs are still being filled in. */
struct cal_draft {
    struct cal_choice choice;
    double *scales;
    bool power_of_two; /* its scales must stay so */
};

/* Its zero points are 0. Like the next two, it gives NULL without memory. */
struct cal_draft *cal_draft_new(struct cal_solver *s, struct cal_storage storage,
                                enum cal_float expressed, enum cal_scheme scheme, size_t n);

/* Gives a draft zero points of its own, to be filled in. */
int64_t *cal_draft_zero_points(struct cal_solver *s, struct cal_draft *draft);

/* A draft with a pair for each of `n` ranges. */
struct cal_draft *cal_draft_fit(struct cal_solver *s, const struct cal_grid *grid,
                                enum cal_scheme scheme, struct cal_ranges ranges, size_t n);

/* The same type for a tensor whose axis i was `perm[i]`. */
const struct cal_choice *cal_choice_transpose(struct cal_solver *s, const struct cal_choice *choice,
                                              const uint8_t *perm, int rank);

/* A type in a few words, for a message. */
const char *cal_type_label(struct cal_solver *s, const struct cal_type *type);

/* The least range that holds all values of a type. */
struct cal_range cal_type_reach(const struct cal_type *type);

/* The predicted signal-to-noise ratio of a tensor in a type, or that of its values without their
 * outliers if it is lower. */
double cal_predict_db(struct cal_solver *s, uint32_t tensor, const struct cal_type *type);

/* The magnitude that a tensor's values stay under but for its outliers, or infinity. */
float cal_outlier_limit_of(const struct cal_facts *facts);

/* channels.c */

/* A summary of the tensor with these slices, or NULL if there is none. It lasts until that tensor
 * is asked for other slices. */
const struct cal_summary *cal_tensor_slices(struct cal_solver *s, uint32_t tensor,
                                            struct cal_cutting cutting);

/* The same slices in the axes of a view's source. */
struct cal_cutting cal_source_cutting(const struct cal_facts *view, struct cal_cutting cutting);

/* The number of slices if none is empty. */
size_t cal_first_empty_slice(const struct cal_summary *summary);

/* The range under each of a type's `n` pairs: that of its slice, or that of the tensor if there are
 * no such slices. Its columns are NULL without memory. */
struct cal_ranges cal_pair_ranges(struct cal_solver *s, uint32_t tensor, struct cal_cutting cutting,
                                  size_t n);

/* For each index of an axis, the sum of the magnitudes of a constant's values; NULL unless the
 * graph has them. All values make one sum if the axis is CAL_UNKNOWN. */
const double *cal_channel_sums(struct cal_solver *s, uint32_t tensor, int axis, size_t *n);

/* The size of an axis by the graph or else by the statistics, or CAL_UNKNOWN. */
int64_t cal_tensor_channels(struct cal_solver *s, uint32_t tensor, int axis);

/* clusters.c */

/* The anchor that stands for a live use in its cluster: its tensor, unless it is solved apart. */
uint32_t cal_use_home(const struct cal_solver *s, uint32_t use);

/* The type that a tensor is pinned to in this round, or NULL. */
const struct cal_choice *cal_tensor_pin(const struct cal_solver *s, uint32_t tensor);

/* Result `i` of an op that ties, if it is in the op's cluster, or else CAL_NO_ID. */
uint32_t cal_tied_result(const struct cal_solver *s, uint32_t op, uint32_t i);
bool cal_is_tied_result(const struct cal_solver *s, uint32_t anchor);

/* Whether other members of its cluster already bring this one's values. */
bool cal_is_redundant(const struct cal_solver *s, uint32_t anchor);

/* Whether its tensor's overrides apply to an anchor. They do not reach across a cut edge. */
bool cal_bears_overrides(const struct cal_solver *s, uint32_t anchor);
bool cal_has_forced_range(const struct cal_solver *s, uint32_t anchor);

/* walk.c */

/* Fills in the solver's `walk` for the cluster of `start`. Gives false without memory. */
bool cal_walk_ties(struct cal_solver *s, uint32_t start);

/* Names the ops that tie `a` to `b`, a member of its cluster. */
const char *cal_tie_chain(struct cal_solver *s, uint32_t a, uint32_t b);

/* The member that sets one end of a cluster's range, or CAL_NO_ID. */
uint32_t cal_find_extreme(const struct cal_solver *s, uint32_t first, bool greatest);

/* axes.c */

/* Gives each member of a cluster the axis of its `n` channels. Gives false if some tie cannot. */
bool cal_spread_axis(struct cal_solver *s, uint32_t seed, int axis, size_t n);

/* NULL with `why` set if the candidate loses, and without if the cluster must be formed anew. */
struct cal_draft *cal_fit_per_axis(struct cal_solver *s, uint32_t first,
                                   const struct cal_candidate *candidate, const char **why);

/* conflicts.c */

/* Cuts the edges at which a cluster's ties meet a tensor with given facts. Gives false if there
 * are none left, or the target does not allow it. */
bool cal_requantize(struct cal_solver *s, uint32_t first);

/* Faults a member for a demand that cannot hold beside that of another. */
void cal_fault_clash(struct cal_solver *s, uint32_t a, uint32_t b);

/* What the assigned type leaves of a member, or of a part of it that fares worse. */
struct cal_harm {
    uint32_t tensor;
    double db;
};

struct cal_harm cal_find_harm(struct cal_solver *s, uint32_t anchor);

/* Says how far the assigned type leaves a member under the floor, and which other is the cause. */
const char *cal_describe_harm(struct cal_solver *s, uint32_t first, uint32_t victim);

/* widths.c */

/* The quantized op that gave an anchor its `bits`, or CAL_NO_ID. */
uint32_t cal_width_setter(const struct cal_solver *s, uint32_t anchor);

/* bias.c */

/* Widens the scales of a weight, unless it is NULL, until neither the op's bias nor its sums can
 * overflow, and gives the bias its type. */
void cal_solve_bias(struct cal_solver *s, uint32_t op, struct cal_draft *weight);

#endif
