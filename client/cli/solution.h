/* solution.h: prints the answers of `solve` and `explain` for people. */
#ifndef CAL_CLI_SOLUTION_H
#define CAL_CLI_SOLUTION_H

#include <msgpack.h>

#include "solver/base/error.h"

/* Tensors come by name or, if `ranked`, by predicted damage. */
int cal_print_solution(const msgpack_object *solution, bool ranked, struct cal_error *err);
int cal_print_explanation(const msgpack_object *answer, struct cal_error *err);

/* Prints the faults of a failed solve on standard error, and leaves their count in `err`. */
void cal_print_faults(msgpack_object_array faults, struct cal_error *err);

#endif
