/* rules.h: the msgpack form of a target's rules. */
#ifndef CAL_PROTO_RULES_H
#define CAL_PROTO_RULES_H

#include "proto/read.h"
#include "solver/base/arena.h"
#include "solver/targets/target.h"

/* Sets the rules of `out`, which go in `arena`. */
int cal_rules_read(msgpack_object_array list, struct cal_arena *arena, struct cal_target *out,
                   struct cal_error *err);

#endif
