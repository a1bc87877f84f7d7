/* cast.c: casts between storage, expressed and quantized types, and the check of a shape. */
#include <inttypes.h>

#include "solver/types/value_type.h"

enum role { STORAGE, EXPRESSED, QUANTIZED };

static int verify(const struct cal_type *type, const struct cal_value_type *value,
                  struct cal_error *err)
{
    int rc = cal_value_type_verify(value, err);
    if (rc)
        return rc;
    if (value->container == CAL_MEMREF)
        return CAL_FAIL(err, CAL_EINVALID, "a cast takes a scalar, tensor or vector, not a memref");
    if (!type)
        return CAL_FAIL(err, CAL_EINVALID, "this cast needs a quantized type");
    return cal_type_verify(type, err);
}

static int check_has(const struct cal_type *type, enum role role, struct cal_error *err)
{
    if (role == STORAGE && type->kind == CAL_TYPE_CALIBRATED)
        return CAL_FAIL(err, CAL_EINVALID, "a calibrated type has no storage type");
    if (role == EXPRESSED && !type->expressed)
        return CAL_FAIL(err, CAL_EINVALID, "this type has no expressed type");
    return 0;
}

static int check_element(const struct cal_type *type, enum role role,
                         const struct cal_value_type *value, struct cal_error *err)
{
    if (role == STORAGE && cal_storage_is_float(type->storage))
        return value->element == CAL_ELEMENT_FLOAT && value->real == type->storage.real
                   ? 0
                   : CAL_FAIL(err, CAL_EINVALID, "the element must be the storage type, %s",
                              cal_float_name(type->storage.real));
    if (role == STORAGE &&
        (value->element != CAL_ELEMENT_SIGNLESS || value->bits != type->storage.bits))
        return CAL_FAIL(err, CAL_EINVALID, "the element must be the storage type, the signless i%d",
                        type->storage.bits);
    if (role == EXPRESSED && !cal_type_is_compatible_expressed(type, value))
        return CAL_FAIL(err, CAL_EINVALID, "the element must be the expressed type, %s",
                        cal_float_name(type->expressed));
    return 0;
}

static int cast(const struct cal_type *type, enum role source, enum role target,
                const struct cal_value_type *from, struct cal_value_type *out,
                struct cal_error *err)
{
    int rc = verify(type, from, err);
    if (rc || (rc = check_has(type, source, err)) || (rc = check_has(type, target, err)) ||
        (rc = check_element(type, source, from, err)))
        return rc;
    static const enum cal_element elements[] = {CAL_ELEMENT_SIGNLESS, CAL_ELEMENT_FLOAT,
                                                CAL_ELEMENT_QUANTIZED};
    *out = *from;
    bool stores_float = target == STORAGE && cal_storage_is_float(type->storage);
    out->element = stores_float ? CAL_ELEMENT_FLOAT : elements[target];
    out->bits = out->element == CAL_ELEMENT_SIGNLESS ? type->storage.bits : 0;
    out->real = target == EXPRESSED ? type->expressed
                : stores_float      ? type->storage.real
                                    : CAL_FLOAT_NONE;
    out->quantized = target == QUANTIZED ? type : NULL;
    return 0;
}

int cal_cast_from_expressed(const struct cal_type *type, const struct cal_value_type *from,
                            struct cal_value_type *out, struct cal_error *err)
{
    return cast(type, EXPRESSED, QUANTIZED, from, out, err);
}

int cal_cast_from_storage(const struct cal_type *type, const struct cal_value_type *from,
                          struct cal_value_type *out, struct cal_error *err)
{
    return cast(type, STORAGE, QUANTIZED, from, out, err);
}

int cal_cast_expressed_to_storage(const struct cal_type *type, const struct cal_value_type *from,
                                  struct cal_value_type *out, struct cal_error *err)
{
    return cast(type, EXPRESSED, STORAGE, from, out, err);
}

int cal_cast_to_expressed(const struct cal_value_type *from, struct cal_value_type *out,
                          struct cal_error *err)
{
    return cast(cal_value_type_quantized(from), QUANTIZED, EXPRESSED, from, out, err);
}

int cal_cast_to_storage(const struct cal_value_type *from, struct cal_value_type *out,
                        struct cal_error *err)
{
    return cast(cal_value_type_quantized(from), QUANTIZED, STORAGE, from, out, err);
}

int cal_cast_from_float(const struct cal_type *type, const struct cal_value_type *from,
                        struct cal_value_type *out, struct cal_error *err)
{
    struct cal_value_type expressed = *from;
    if (from->container != CAL_SCALAR && type && type->expressed)
        expressed.real = type->expressed;
    return cal_cast_from_expressed(type, &expressed, out, err);
}

bool cal_type_is_compatible_expressed(const struct cal_type *type,
                                      const struct cal_value_type *value)
{
    return value->element == CAL_ELEMENT_FLOAT && value->real && value->real == type->expressed;
}

const struct cal_type *cal_value_type_quantized(const struct cal_value_type *value)
{
    bool found = value->element == CAL_ELEMENT_QUANTIZED && value->container != CAL_MEMREF;
    return found ? value->quantized : NULL;
}

static int check_axis(int32_t axis, const struct cal_value_type *value, struct cal_error *err)
{
    if (axis < value->rank)
        return 0;
    return CAL_FAIL(err, CAL_EINVALID, "the type has axis %" PRId32 ", and the tensor has rank %d",
                    axis, value->rank);
}

static int check_per_axis(const struct cal_type *type, const struct cal_value_type *value,
                          struct cal_error *err)
{
    if (value->container == CAL_UNRANKED_TENSOR)
        return 0;
    if (value->container != CAL_RANKED_TENSOR)
        return CAL_FAIL(err, CAL_EINVALID, "a per-axis type needs a tensor");
    int rc = check_axis(type->axis, value, err);
    if (rc || value->shape[type->axis] == CAL_DYNAMIC ||
        (size_t)value->shape[type->axis] == type->n)
        return rc;
    return CAL_FAIL(err, CAL_EINVALID,
                    "axis %" PRId32 " has size %" PRId64 ", and the type has %zu scale%s for it",
                    type->axis, value->shape[type->axis], type->n, type->n == 1 ? "" : "s");
}

/* A `block` of 0 is the whole axis. */
static int check_blocks_of(int axis, int64_t size, int64_t block, int64_t n_scales,
                           struct cal_error *err)
{
    if (size == 0)
        return CAL_FAIL(err, CAL_EINVALID, "axis %d has size 0, which no blocks can divide", axis);
    if (block && size == CAL_DYNAMIC)
        return 0;
    if (block && size % block)
        return CAL_FAIL(err, CAL_EINVALID,
                        "axis %d has size %" PRId64 ", which blocks of %" PRId64 " do not divide",
                        axis, size, block);
    int64_t n = block ? size / block : 1;
    if (n != n_scales)
        return CAL_FAIL(err, CAL_EINVALID,
                        "axis %d has %" PRId64 " block%s, and the scales have length %" PRId64
                        " along it",
                        axis, n, n == 1 ? "" : "s", n_scales);
    return 0;
}

static int check_sub_channel(const struct cal_type *type, const struct cal_value_type *value,
                             struct cal_error *err)
{
    if (value->container != CAL_RANKED_TENSOR)
        return CAL_FAIL(err, CAL_EINVALID, "a sub-channel type needs a ranked tensor");
    int64_t blocks[CAL_MAX_RANK] = {0};
    int rc = 0;
    for (size_t i = 0; i < type->n_blocks; i++) {
        if ((rc = check_axis(type->blocks[i].axis, value, err)))
            return rc;
        blocks[type->blocks[i].axis] = type->blocks[i].size;
    }
    if (type->rank != value->rank)
        return CAL_FAIL(err, CAL_EINVALID, "the scales nest %d deep, and the tensor has rank %d",
                        type->rank, value->rank);
    for (int d = 0; !rc && d < value->rank; d++)
        rc = check_blocks_of(d, value->shape[d], blocks[d], type->shape[d], err);
    return rc;
}

int cal_type_check_shape(const struct cal_type *type, const struct cal_value_type *value,
                         struct cal_error *err)
{
    int rc = cal_type_verify(type, err);
    if (rc || (rc = cal_value_type_verify_shape(value, err)))
        return rc;
    if (type->kind == CAL_TYPE_PER_AXIS)
        return check_per_axis(type, value, err);
    return type->kind == CAL_TYPE_SUB_CHANNEL ? check_sub_channel(type, value, err) : 0;
}
