/* usable_type.h: reads the types that a target or an override may name. */
#ifndef CAL_PROTO_USABLE_TYPE_H
#define CAL_PROTO_USABLE_TYPE_H

#include "proto/read.h"
#include "solver/base/arena.h"
#include "solver/types/public.h"

/* Reads a type in MLIR's syntax that values can be stored in: a uniform one with its zero points
 * inside its storage, `any` or `calibrated`. Its arrays go in `arena`. */
int cal_usable_type_read(struct cal_text text, struct cal_arena *arena, struct cal_type *out,
                         struct cal_error *err);

/* A `struct cal_storage` as it stands in a type, such as i8<-127:127>. */
cal_reader cal_read_storage;

#endif
