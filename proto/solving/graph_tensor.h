/* graph_tensor.h: the msgpack form of what a graph says of one tensor. */
#ifndef CAL_PROTO_GRAPH_TENSOR_H
#define CAL_PROTO_GRAPH_TENSOR_H

#include "proto/read.h"
#include "solver/graph/graph.h"

/* Fills in the parts of `tensor` that the map gives. Its shape and values go in `arena`. */
int cal_graph_tensor_read(const msgpack_object *map, struct cal_arena *arena,
                          struct cal_graph_tensor *tensor, struct cal_error *err);

#endif
