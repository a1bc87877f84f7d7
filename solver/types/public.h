#ifndef CAL_TYPES_PUBLIC_H
#define CAL_TYPES_PUBLIC_H

#include "solver/base/public.h"

/* Quantized types, as MLIR's `quant` dialect has them: real = (stored - zero point) * scale. */
enum cal_type_kind {
    CAL_TYPE_ANY,
    CAL_TYPE_PER_LAYER,
    CAL_TYPE_PER_AXIS,
    CAL_TYPE_SUB_CHANNEL,
    CAL_TYPE_CALIBRATED,
};

/* The expressed type. Only `any` may have none. */
enum cal_float { CAL_FLOAT_NONE, CAL_FLOAT_F32, CAL_FLOAT_F16, CAL_FLOAT_BF16, CAL_FLOAT_F64 };

struct cal_storage {
    int bits; /* 1 to 32 */
    bool is_signed;
    int64_t min, max;
};

struct cal_block {
    int32_t axis;
    int64_t size;
};

/* Fields that a kind lacks are 0. The struct only points to its arrays. */
struct cal_type {
    enum cal_type_kind kind;
    enum cal_float expressed;
    struct cal_storage storage;
    size_t n; /* pairs of scale and zero point */
    const double *scales;
    const int64_t *zero_points;
    int32_t axis; /* per-axis */
    int rank;     /* sub-channel: the pairs have this rank and `shape`, last axis fastest */
    const int64_t *shape;
    size_t n_blocks; /* sub-channel */
    const struct cal_block *blocks;
    double min, max; /* calibrated */
};

/* Compares by value. */
CAL_API bool cal_type_equal(const struct cal_type *a, const struct cal_type *b);

#endif
