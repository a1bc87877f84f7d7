/* needs.h: the msgpack form of needs, which docs/solver.md describes. */
#ifndef CAL_PROTO_NEEDS_H
#define CAL_PROTO_NEEDS_H

#include "solver/base/buffer.h"
#include "solver/plan/needs.h"

/* `needs` and `quantized` are from `cal_find_needs`. */
void cal_needs_pack(const struct cal_graph *graph, const struct cal_need *needs,
                    const bool *quantized, bool only_slices, struct cal_buffer *out);

#endif
