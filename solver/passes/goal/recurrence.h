/* recurrence.h: LSTM, GRU and RNN. Operands 1 and 2 are weights of [directions, gates, inputs], for
 * the input and for the state. */
#ifndef CAL_PASSES_GOAL_RECURRENCE_H
#define CAL_PASSES_GOAL_RECURRENCE_H

#include "solver/passes/parts/state.h"

double cal_recurrent_multiplications(const struct cal_solver *s, uint32_t op);
double cal_recurrent_time(const struct cal_solver *s, uint32_t op, bool quantized);

/* Whether it has an integer kernel, which rounds its input and its state as it runs. */
bool cal_recurs_in_integers(const struct cal_solver *s, uint32_t op);

/* What all its roundings add to the outputs' noise. */
double cal_recurrent_noise(const struct cal_solver *s, uint32_t op);

#endif
