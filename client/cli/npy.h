/* npy.h: NumPy's .npy format, versions 1 to 3, from bytes to a tensor. It does no I/O. */
#ifndef CAL_CLI_NPY_H
#define CAL_CLI_NPY_H

#include "solver/base/error.h"
#include "solver/base/text.h"

struct cal_npy {
    enum cal_dtype dtype;
    int rank;
    int64_t shape[CAL_MAX_RANK], strides[CAL_MAX_RANK];
    const void *data; /* aligned and in this machine's byte order: in the file's bytes, or `copy` */
    void *copy;
};

/* Reads an array of float16, float32 or float64. `bytes` must outlive `out`. */
int cal_npy_read(struct cal_text bytes, struct cal_npy *out, struct cal_error *err);
void cal_npy_fini(struct cal_npy *array);

static inline struct cal_tensor cal_npy_tensor(const struct cal_npy *array)
{
    return (struct cal_tensor){array->data, array->dtype, array->rank, array->shape,
                               array->strides};
}

#endif
