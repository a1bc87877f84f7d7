#include "solver/base/tensor.h"

#include <inttypes.h>

#include "solver/base/error.h"

int cal_shape_count(const int64_t *shape, int rank, uint64_t *out, struct cal_error *err)
{
    int64_t n = 1;
    bool empty = false, overflow = false;
    for (int d = 0; d < rank; d++) {
        if (shape[d] < 0)
            return CAL_FAIL(err, CAL_EINVALID, "axis %d has the negative size %" PRId64, d,
                            shape[d]);
        empty |= shape[d] == 0;
        overflow |= __builtin_mul_overflow(n, shape[d], &n);
    }
    if (overflow && !empty)
        return CAL_FAIL(err, CAL_ELIMIT, "the shape has more than 2^63 - 1 elements");
    *out = (uint64_t)n;
    return 0;
}

int cal_tensor_verify(const struct cal_tensor *tensor, uint64_t *n, struct cal_error *err)
{
    if ((unsigned)tensor->dtype > CAL_F64)
        return CAL_FAIL(err, CAL_EINVALID, "element type %d is not f32, f16, bf16 or f64",
                        (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > CAL_MAX_RANK)
        return CAL_FAIL(err, CAL_EINVALID, "rank is %d; use 0 to %d", tensor->rank, CAL_MAX_RANK);
    if (tensor->rank && !tensor->shape)
        return CAL_FAIL(err, CAL_EINVALID, "rank is %d, but the shape is NULL", tensor->rank);
    int code = cal_shape_count(tensor->shape, tensor->rank, n, err);
    if (!code && *n && !tensor->data)
        return CAL_FAIL(err, CAL_EINVALID, "the data of %" PRIu64 " elements is NULL", *n);
    return code;
}
