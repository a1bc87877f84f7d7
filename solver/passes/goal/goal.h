/* goal.h: lowers the predicted noise of the outputs to the goal, at the least cost in time.
 *
 * Each round lists the remedies, and takes those that remove the most noise for their time, down
 * to half the best one's worth. The activations are then solved again, as one change alters what
 * the next would save. Past the goal it goes on while accuracy is nearly free. */
#ifndef CAL_PASSES_GOAL_GOAL_H
#define CAL_PASSES_GOAL_GOAL_H

#include "solver/passes/parts/state.h"

/* Once all types have settled. `settle` solves the activations again. Gives false if it changed
 * nothing. */
bool cal_meet_goal(struct cal_solver *s, void (*settle)(struct cal_solver *));

/* Once the gains are known: whether accuracy past the goal can be bought. */
bool cal_may_refine(const struct cal_solver *s);

/* The least signal-to-noise ratio of the outputs, or -infinity without a goal. */
double cal_goal_db(const struct cal_target *target);

#endif
