/* diff.h: prints the answer of `diff` for people. */
#ifndef CAL_CLI_DIFF_H
#define CAL_CLI_DIFF_H

#include <msgpack.h>

#include "solver/base/error.h"

/* Unless `whole`, it lists only the tensors that changed most. */
int cal_print_diff(const msgpack_object *answer, bool whole, struct cal_error *err);

#endif
