#include "solver/types/type.h"

struct cal_storage cal_storage_of(int bits, bool is_signed)
{
    int64_t levels = INT64_C(1) << bits;
    int64_t min = is_signed ? -levels / 2 : 0;
    return (struct cal_storage){bits, is_signed, min, min + levels - 1};
}

bool cal_storage_equal(struct cal_storage a, struct cal_storage b)
{
    return a.bits == b.bits && a.is_signed == b.is_signed && a.min == b.min && a.max == b.max;
}

const char *cal_float_name(enum cal_float expressed)
{
    static const char *const names[] = {"", "f32", "f16", "bf16", "f64"};
    return names[expressed];
}

bool cal_type_equal(const struct cal_type *a, const struct cal_type *b)
{
    if (a == b)
        return true;
    bool equal = a->kind == b->kind && a->expressed == b->expressed &&
                 cal_storage_equal(a->storage, b->storage) && a->n == b->n && a->axis == b->axis &&
                 a->rank == b->rank && a->n_blocks == b->n_blocks && a->min == b->min &&
                 a->max == b->max;
    for (size_t i = 0; equal && i < a->n; i++)
        equal = a->scales[i] == b->scales[i] && a->zero_points[i] == b->zero_points[i];
    for (int i = 0; equal && i < a->rank; i++)
        equal = a->shape[i] == b->shape[i];
    for (size_t i = 0; equal && i < a->n_blocks; i++)
        equal = a->blocks[i].axis == b->blocks[i].axis && a->blocks[i].size == b->blocks[i].size;
    return equal;
}
