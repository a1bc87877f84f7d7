/* solver.h: selects a type for every anchor of a graph. An anchor is a tensor or one use of it.
 *
 *   facts/   once: what each tensor must hold, what the user forces, and what must stay in float
 *   rounds/  until nothing changes: which ops are quantized, the clusters of anchors that share a
 *            type, and the types of activations, weights and biases
 *   parts/   the state and the helpers that those steps share
 *
 * A step that finds no type sends tensors or ops to float, or cuts an edge so that it is
 * requantized, and the round starts again. Neither is ever undone, so the rounds end. Each is
 * linear, and breaks up all failed clusters at once, so there are only a few. */
#ifndef CAL_SOLVE_SOLVER_H
#define CAL_SOLVE_SOLVER_H

#include "solver/solve/parts/state.h"

/* Solves into a zeroed `solver`, which borrows `problem` and is for `cal_solver_fini` whatever the
 * result. With CAL_EUNSOLVABLE, the facts of each tensor at fault say why. */
int cal_solve(struct cal_solver *solver, const struct cal_problem *problem, struct cal_error *err);
void cal_solver_fini(struct cal_solver *solver);

/* Only gathers the facts, which needs no statistics and is enough for `cal_wanted_slices`. */
int cal_solver_prepare(struct cal_solver *solver, const struct cal_problem *problem,
                       struct cal_error *err);

#endif
