/* reading.h: how a product reads its input. Several layers may read one input in the same way. */
#ifndef CAL_APPLY_READING_H
#define CAL_APPLY_READING_H

#include "solver/types/format.h"

/* Each is empty where it is not given. */
struct cal_float_list {
    const float *values;
    size_t n;
};

struct cal_int_list {
    const int64_t *values;
    size_t n;
};

struct cal_reading {
    /* Of a convolution, as in ONNX: one for each axis of the kernel, and pads before and after. */
    struct cal_int_list strides, dilations, pads;
    bool transposed;

    /* The product reads x' = (x - shift) / scale, with one of each for every input channel. */
    struct cal_float_list scales, shifts;
    /* The integer product reads these channels as 0. A float product beside it reads their x'. */
    struct cal_int_list float_channels;
    const struct cal_type *type; /* of x', per-layer; NULL if it stays in float */
};

/* Checks a reading for a product of this size, whose kernel has `kernel_rank` axes. */
int cal_reading_verify(const struct cal_reading *reading, size_t n_channels, int64_t groups,
                       size_t kernel_rank, struct cal_error *err);

/* Checks that a list is empty or has `n` finite values, none of them 0 if they are `divisors`. */
int cal_float_list_verify(struct cal_float_list list, const char *name, size_t n, bool divisors,
                          struct cal_error *err);

static inline float cal_float_at(struct cal_float_list list, size_t i, float otherwise)
{
    return list.n ? list.values[i] : otherwise;
}

static inline int64_t cal_int_at(struct cal_int_list list, size_t i, int64_t otherwise)
{
    return list.n ? list.values[i] : otherwise;
}

/* One axis of a convolution, over an input of `size` places. */
struct cal_slide {
    int64_t size, n_outputs;
    int64_t stride, dilation, pad;
    bool transposed;
};

struct cal_slide cal_slide_of(const struct cal_reading *reading, struct cal_int_list kernel,
                              size_t axis, int64_t size);

/* The place that a tap reads for an output, or -1 where it reads 0. */
int64_t cal_slide_place(const struct cal_slide *slide, int64_t output, int64_t tap);

#endif
