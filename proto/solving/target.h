/* target.h: the msgpack form of a target, which docs/targets.md describes. */
#ifndef CAL_PROTO_TARGET_H
#define CAL_PROTO_TARGET_H

#include <msgpack.h>

#include "solver/base/arena.h"
#include "solver/targets/target.h"

/* Reads the name of a built-in target, or a table, whose parts go in `arena`. */
int cal_target_read(const msgpack_object *value, struct cal_arena *arena, struct cal_target *out,
                    struct cal_error *err);

/* Reads a floor in dB into a double. */
int cal_read_floor(const msgpack_object *value, void *out, struct cal_error *err);

#endif
