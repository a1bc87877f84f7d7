/* diff.h: how two solutions differ, tensor by tensor. docs/command.md describes the answer.
 * It reads their encodings, since either may have been saved by an earlier release. */
#ifndef CAL_PROTO_DIFF_H
#define CAL_PROTO_DIFF_H

#include "proto/pack.h"

/* Appends the comparison of two whole solutions. A key that is missing or malformed counts as
 * absent, so it fails only for lack of memory. */
int cal_diff_pack(const msgpack_object *before, const msgpack_object *after, struct cal_buffer *out,
                  struct cal_error *err);

#endif
