/* override.h: the msgpack form of overrides, which docs/overrides.md describes. */
#ifndef CAL_PROTO_OVERRIDE_H
#define CAL_PROTO_OVERRIDE_H

#include <msgpack.h>

#include "solver/base/arena.h"
#include "solver/plan/problem.h"

/* Reads the graph's list and the solve's into one, which lies in `arena` and points into them.
 * Either may be NULL. */
int cal_overrides_read(const msgpack_object *stored, const msgpack_object *with_solve,
                       struct cal_arena *arena, struct cal_overrides *out, struct cal_error *err);

#endif
