/* solution.h: the public views of a solution that a daemon gave. */
#ifndef CAL_CLIENT_SOLUTION_H
#define CAL_CLIENT_SOLUTION_H

#include <msgpack.h>

#include "client/lib/public.h"

/* Copies what it needs of the daemon's `answer`. */
int cal_solution_new(const msgpack_object *answer, struct cal_solution **out,
                     struct cal_error *err);

#endif
