/* export.h: a solution in the text formats of other tools. Each appends to `out`. */
#ifndef CAL_EXPORT_H
#define CAL_EXPORT_H

#include "solver/base/buffer.h"
#include "solver/solve/solver.h"

/* The constraint graph for Graphviz, with ranges, salience and selected types. */
void cal_export_dot(const struct cal_solver *solver, struct cal_buffer *out);

/* A module in which `quant.qcast` and `quant.dcast` stand wherever a value is quantized. Each op is
 * a call of a declared function, so that it verifies with MLIR's own dialects alone. */
void cal_export_mlir(const struct cal_solver *solver, struct cal_buffer *out);

#endif
