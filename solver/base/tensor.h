/* tensor.h: checks of a caller's `cal_tensor`, and the size of its elements. */
#ifndef CAL_TENSOR_H
#define CAL_TENSOR_H

#include "solver/base/public.h"

static inline size_t cal_dtype_size(enum cal_dtype dtype)
{
    return dtype == CAL_F32 ? 4 : dtype == CAL_F64 ? 8 : 2;
}

/* Fails with CAL_EINVALID for a negative size, and with CAL_ELIMIT past 2^63 - 1 elements. */
int cal_shape_count(const int64_t *shape, int rank, uint64_t *out, struct cal_error *err);

/* Checks a tensor's own fields, and counts its elements. */
int cal_tensor_verify(const struct cal_tensor *tensor, uint64_t *n, struct cal_error *err);

#endif
