/* npy.h: NumPy's .npy format, versions 1 to 3, from bytes to a tensor and back. It does no I/O. */
#ifndef CAL_CLI_NPY_H
#define CAL_CLI_NPY_H

#include "solver/base/buffer.h"
#include "solver/types/public.h"

enum cal_npy_numbers { CAL_NPY_FLOATS, CAL_NPY_INTEGERS };

struct cal_npy_element {
    char kind; /* NumPy's letter: f, i or u */
    size_t size;
};

struct cal_npy {
    struct cal_npy_element element;
    int rank;
    int64_t shape[CAL_MAX_RANK], strides[CAL_MAX_RANK];
    const void *data; /* aligned and in this machine's byte order: in the file's bytes, or `copy` */
    void *copy;
    size_t n;
};

/* Reads floats of 2 to 8 bytes or integers of 1 to 8. `bytes` must outlive `out`. */
int cal_npy_read(struct cal_text bytes, enum cal_npy_numbers numbers, struct cal_npy *out,
                 struct cal_error *err);
void cal_npy_fini(struct cal_npy *array);

static inline enum cal_dtype cal_npy_dtype(struct cal_npy_element element)
{
    return element.size == 2 ? CAL_F16 : element.size == 4 ? CAL_F32 : CAL_F64;
}

static inline struct cal_tensor cal_npy_tensor(const struct cal_npy *array)
{
    return (struct cal_tensor){array->data, cal_npy_dtype(array->element), array->rank,
                               array->shape, array->strides};
}

static inline struct cal_int_tensor cal_npy_int_tensor(const struct cal_npy *array)
{
    return (struct cal_int_tensor){array->data,
                                   (int)array->element.size,
                                   array->element.kind == 'i',
                                   array->rank,
                                   array->shape,
                                   array->strides};
}

/* Starts a file in an empty buffer. The values must follow, last axis fastest, in this machine's
 * byte order. */
void cal_npy_write_header(struct cal_npy_element element, int rank, const int64_t *shape,
                          struct cal_buffer *out);

#endif
