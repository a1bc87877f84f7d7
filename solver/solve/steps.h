/* steps.h: the steps of a solve, and what they share. A step that runs out of memory marks the
 * solver's arena as failed and returns; the caller checks before the next step. */
#ifndef CAL_SOLVE_STEPS_H
#define CAL_SOLVE_STEPS_H

#include "solver/base/array.h"
#include "solver/solve/solver.h"

void cal_find_rules(struct cal_solver *s);
void cal_gather_facts(struct cal_solver *s);
void cal_place_ops(struct cal_solver *s);
void cal_form_clusters(struct cal_solver *s);
void cal_solve_activations(struct cal_solver *s);
void cal_solve_weights(struct cal_solver *s);

#define CAL_SAY(s, ...) cal_arena_printf(&(s)->arena, __VA_ARGS__)

/* Each keeps the first reason that it is given. */
void cal_bar_tensor(struct cal_solver *s, uint32_t tensor, const char *why);
void cal_bar_op(struct cal_solver *s, uint32_t op, const char *why);
void cal_fault(struct cal_solver *s, uint32_t tensor, const char *why);

/* Faults the tensor, and gives false, if it lacks the data for a type. */
bool cal_require_data(struct cal_solver *s, uint32_t tensor);

/* Pins the result of an op whose kernel dictates its type. */
void cal_pin_result(struct cal_solver *s, uint32_t op);

/* Such as `Conv "stem"`. */
const char *cal_op_label(struct cal_solver *s, uint32_t op);

/* What a use is to its op. A weight that is no constant is data. */
enum cal_operand cal_use_role(const struct cal_solver *s, uint32_t use);

/* Whether the op's data operands and results share a type in this round. */
bool cal_op_ties(const struct cal_solver *s, uint32_t op);

/* Result `i` if the op's rule quantizes it, or else CAL_NO_ID. */
uint32_t cal_op_result(const struct cal_solver *s, uint32_t op, uint32_t i);

/* The bounds at which an op cuts its operand; empty if it does not, or they are not constant. */
struct cal_range cal_op_bounds(const struct cal_solver *s, uint32_t op);

/* The type that a tensor is pinned to in this round, or NULL. */
const struct cal_choice *cal_tensor_pin(const struct cal_solver *s, uint32_t tensor);

/* The anchor that stands for a live use in its cluster: its tensor, unless it is solved apart. */
uint32_t cal_use_home(const struct cal_solver *s, uint32_t use);

/* A uniform type with room for `n` pairs, or NULL. */
struct cal_draft {
    struct cal_choice choice;
    double *scales;
    int64_t *zero_points;
    bool power_of_two; /* its scales must stay so */
};

struct cal_draft *cal_draft_new(struct cal_solver *s, struct cal_storage storage,
                                enum cal_float expressed, enum cal_scheme scheme, size_t n);

struct cal_grid cal_candidate_grid(const struct cal_candidate *candidate, enum cal_float expressed);

/* Adds "<candidate> lost: <why>" to `notes`, which may be NULL. */
const char *cal_note_loss(struct cal_solver *s, const char *notes,
                          const struct cal_candidate *candidate, const char *why);

/* The least range that holds all values of a type. */
struct cal_range cal_type_reach(const struct cal_type *type);

/* The predicted signal-to-noise ratio of a tensor in a type. */
double cal_predict_db(struct cal_solver *s, uint32_t tensor, const struct cal_type *type);

/* Says that a step leaves the tensor `db`, which is too little. */
const char *cal_under_floor(struct cal_solver *s, uint32_t tensor, double db, double step);

/* A summary of the tensor with a slice for each index of `axis`, or NULL if there is none. It
 * lasts until the next call for that tensor. */
const struct cal_summary *cal_tensor_slices(struct cal_solver *s, uint32_t tensor, int axis);

/* The size of an axis, or CAL_UNKNOWN. */
int64_t cal_tensor_size(const struct cal_solver *s, uint32_t tensor, int axis);

/* Widens the scales of a weight, unless it is NULL, until neither the op's bias nor its sums can
 * overflow, and gives the bias its type. */
void cal_solve_bias(struct cal_solver *s, uint32_t op, struct cal_draft *weight);

/* The axis of a weight's output channels in one use, or CAL_UNKNOWN. */
int cal_channel_axis(const struct cal_solver *s, uint32_t use);

/* The use that is the op's bias, or CAL_NO_ID. */
uint32_t cal_op_bias(const struct cal_solver *s, uint32_t op);

#endif
