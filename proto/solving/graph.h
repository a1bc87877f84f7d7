/* graph.h: the msgpack form of a graph, which docs/graph.md describes. */
#ifndef CAL_PROTO_GRAPH_H
#define CAL_PROTO_GRAPH_H

#include <msgpack.h>

#include "solver/graph/graph.h"

/* Verifies a graph, but for its overrides, and reads it into an empty `out`, which points into
 * `map` and is for `cal_graph_fini` whatever the result. */
int cal_graph_read(const msgpack_object *map, struct cal_graph *out, struct cal_error *err);

#endif
