/* solution.h: prints the answers of `solve` and `explain` for people. */
#ifndef CAL_CLI_SOLUTION_H
#define CAL_CLI_SOLUTION_H

#include <msgpack.h>

#include "solver/base/error.h"

enum cal_tensor_order {
    CAL_BY_NAME,
    CAL_BY_NOISE,  /* their share of the outputs' */
    CAL_BY_DAMAGE, /* their own signal-to-noise ratio */
};
#define CAL_ORDER_WORDS "name noise damage"

int cal_print_solution(const msgpack_object *solution, enum cal_tensor_order order,
                       struct cal_error *err);
int cal_print_explanation(const msgpack_object *answer, struct cal_error *err);

/* Prints the faults of a failed solve on standard error, and leaves their count in `err`. */
void cal_print_faults(msgpack_object_array faults, struct cal_error *err);

#endif
