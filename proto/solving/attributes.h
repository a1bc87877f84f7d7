/* attributes.h: the msgpack form of an op's attributes. */
#ifndef CAL_PROTO_ATTRIBUTES_H
#define CAL_PROTO_ATTRIBUTES_H

#include "proto/read.h"
#include "solver/graph/graph.h"

/* Gives an op of this kind those that are numbers, lists of numbers or texts. No rule reads one of
 * another type. They lie in `arena` and point into `attrs`. */
int cal_attributes_read(msgpack_object_map attrs, struct cal_text kind, struct cal_arena *arena,
                        struct cal_op *op, struct cal_error *err);

#endif
