/* op_rules.h: what the target's rule says of one op of this graph. */
#ifndef CAL_PASSES_PARTS_OP_RULES_H
#define CAL_PASSES_PARTS_OP_RULES_H

#include "solver/passes/parts/state.h"

/* Gives each op its plan. */
void cal_find_rules(struct cal_solver *s);

int cal_check_spellings(const struct cal_solver *s, struct cal_error *err);

/* What a use is to its op. A weight that is no constant is data, and so is a divisor. */
enum cal_operand cal_use_role(const struct cal_solver *s, uint32_t use);

/* The role as the op's rule gives it, whatever the operand is. */
enum cal_operand cal_stated_role(const struct cal_solver *s, uint32_t use);

/* The constant by which a product multiplies a float operand, or CAL_NO_ID. */
uint32_t cal_op_weight(const struct cal_solver *s, uint32_t op);

/* Whether the op is recurrent, and both its weights are constants of known shapes. */
bool cal_has_recurrent_weights(const struct cal_solver *s, uint32_t op);

/* The table whose rows an op looks up, or CAL_NO_ID. */
uint32_t cal_op_table_of(const struct cal_solver *s, uint32_t op);

/* The axes of a product's weight that a kernel sums over in pairs, slowest first; none if it does
 * not. */
struct cal_axes cal_pair_axes(const struct cal_solver *s, uint32_t op);

/* The use that is the op's bias, or CAL_NO_ID. */
uint32_t cal_op_bias(const struct cal_solver *s, uint32_t op);

/* The axis of a weight's output channels in one use, or CAL_UNKNOWN. */
int cal_channel_axis(const struct cal_solver *s, uint32_t use);

/* Result `i` if the op's rule quantizes it, or else CAL_NO_ID. */
uint32_t cal_op_result(const struct cal_solver *s, uint32_t op, uint32_t i);

/* The bounds at which an op cuts its operand; empty if it does not, or they are not constant. */
struct cal_range cal_op_bounds(const struct cal_solver *s, uint32_t op);

/* Those of the op that a tensor is fused with, or all numbers. */
struct cal_range cal_fused_bounds(const struct cal_solver *s, uint32_t tensor);

/* Whether the op's data operands and results share a type in this round. */
bool cal_op_ties(const struct cal_solver *s, uint32_t op);

#endif
