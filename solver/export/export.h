/* export.h: a solution in the text formats of other tools. */
#ifndef CAL_EXPORT_H
#define CAL_EXPORT_H

#include "solver/base/buffer.h"
#include "solver/plan/solution.h"

/* Appends to `out`. The solution must be one that was solved from this graph. */
typedef void cal_exporter(const struct cal_graph *graph, const struct cal_solution *solution,
                          struct cal_buffer *out);

/* The constraint graph for Graphviz, with ranges, salience and selected types. */
cal_exporter cal_export_dot;

/* A module in which `quant.qcast` and `quant.dcast` stand wherever a value is quantized. Each op is
 * a call of a declared function, so that it verifies with MLIR's own dialects alone. */
cal_exporter cal_export_mlir;

#endif
