/* variant.h: every kernel, compiled with the vocabulary of the file that includes this one. */
#ifndef CAL_VARIANT_H
#define CAL_VARIANT_H

#include "solver/kernels/bins.h"
#include "solver/kernels/columns.h"
#include "solver/kernels/convert.h"
#include "solver/kernels/copy.h"
#include "solver/kernels/powers.h"
#include "solver/kernels/rows.h"

#define CAL_VARIANT(isa)                                                          \
    const struct cal_kernels cal_kernels_##isa = {.name = #isa,                   \
                                                  .range_rows = range_rows,       \
                                                  .range_columns = range_columns, \
                                                  .sum_rows = sum_rows,           \
                                                  .sum_columns = sum_columns,     \
                                                  .add_pairs = add_pairs,         \
                                                  .count_bins = count_bins,       \
                                                  .copy = copy,                   \
                                                  .quantize = quantize,           \
                                                  .dequantize = dequantize}

#endif
