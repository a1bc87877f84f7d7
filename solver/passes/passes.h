/* passes.h: selects a type for every anchor of a graph. An anchor is a tensor or one use of it.
 * Nothing outside this folder includes from it: solver/plan is its interface.
 *
 *   facts/   once: what each tensor must hold, what the user forces, and what must stay in float
 *   rounds/  until nothing changes: which ops are quantized, the clusters of anchors that share a
 *            type, and the types of activations, weights and biases
 *   goal/    then: predicts the outputs' noise, and buys it down to the goal by further rounds
 *   formats/ in place of those two, for a language model's server: a format for each layer
 *   parts/   the state and the helpers that those steps share
 *
 * A step that finds no type sends tensors or ops to float, or detaches a use so that it is
 * requantized, and the round starts again. Neither is ever undone, so the rounds end. Each is
 * linear, and breaks up all failed clusters at once, so there are only a few. */
#ifndef CAL_PASSES_H
#define CAL_PASSES_H

#include "solver/passes/parts/state.h"

/* Gathers the facts that need no statistics. `solver` starts zeroed, borrows `problem`, and is for
 * `cal_solver_fini` whatever the result. */
int cal_solver_prepare(struct cal_solver *solver, const struct cal_problem *problem,
                       struct cal_error *err);
void cal_solver_fini(struct cal_solver *solver);

/* Each copies a part of what a finished solve knows into the solution. */
void cal_conclude(struct cal_solver *s, struct cal_solution *out);
void cal_list_rescales(const struct cal_solver *s, struct cal_solution *out);
void cal_predict_size(struct cal_solver *s, struct cal_prediction *out);
void cal_explain(struct cal_solver *s, uint32_t tensor, struct cal_solution *out);

/* The op and operand of a use, under the solution's own names. */
struct cal_location cal_location_of(const struct cal_solver *s, uint32_t use,
                                    struct cal_solution *out);

#endif
