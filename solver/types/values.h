/* values.h: `cal_quantize` and `cal_dequantize` on a chosen variant of the kernels. */
#ifndef CAL_TYPES_VALUES_H
#define CAL_TYPES_VALUES_H

#include "solver/kernels/kernels.h"

int cal_quantize_with(const struct cal_kernels *kernels, const struct cal_type *type,
                      const struct cal_tensor *tensor, enum cal_rounding rounding, void *out,
                      size_t n, struct cal_error *err);
int cal_dequantize_with(const struct cal_kernels *kernels, const struct cal_type *type,
                        const struct cal_int_tensor *tensor, enum cal_dtype dtype, void *out,
                        size_t n, struct cal_error *err);

#endif
