/* solution.h: the answer of `solve`, as C values. */
#ifndef CAL_CLIENT_SOLUTION_H
#define CAL_CLIENT_SOLUTION_H

#include "client/lib/client.h"

/* Copies what it needs of `answer`. */
int cal_solution_read(const msgpack_object *answer, struct cal_solution **out,
                      struct cal_error *err);

#endif
