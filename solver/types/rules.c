#include "solver/types/rules.h"

#include <inttypes.h>

#include "solver/kernels/float_mode.h"
#include "solver/types/floats.h"

int cal_check_width(int64_t bits, struct cal_error *err)
{
    if (bits < 1 || bits > 32)
        return CAL_FAIL(err, CAL_EINVALID, "the storage width is %" PRId64 "; use 1 to 32 bits",
                        bits);
    return 0;
}

static int check_table(struct cal_storage storage, struct cal_error *err)
{
    if (!storage.real || !cal_float_name(storage.real) || storage.bits > CAL_MAX_TABLE_BITS)
        return CAL_FAIL(err, CAL_EINVALID, "a table holds floats, under indices of at most %d bits",
                        CAL_MAX_TABLE_BITS);
    for (size_t i = 0; i < cal_table_size(storage); i++)
        if (!isfinite(storage.table[i]))
            return CAL_FAIL(err, CAL_EINVALID, "item %zu of the table is not finite", i);
    return 0;
}

int cal_check_storage(struct cal_storage storage, struct cal_error *err)
{
    int rc = cal_check_width(storage.bits, err);
    if (rc)
        return rc;
    struct cal_storage full = cal_storage_whole(storage);
    if (!storage.table && !cal_storage_alike(storage, full))
        return CAL_FAIL(err, CAL_EINVALID,
                        "float storage is a signed f8E4M3FN, f8E5M2 or f4E2M1FN of its own width");
    if (storage.min < full.min || storage.max > full.max || storage.min >= storage.max)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the storage bounds are %" PRId64 ":%" PRId64 "; %s needs %" PRId64
                        " <= minimum < maximum <= %" PRId64,
                        storage.min, storage.max, cal_storage_name(storage).text, full.min,
                        full.max);
    return storage.table ? check_table(storage, err) : 0;
}

int cal_check_scale(double scale, enum cal_float expressed, struct cal_error *err)
{
    const struct cal_float_format *format = cal_float_format(expressed);
    if (scale >= format->least && scale <= format->greatest)
        return 0;
    return CAL_FAIL(err, CAL_EINVALID,
                    "the scale is %.17g; it must be positive and within the range of %s, "
                    "%.17g to %.17g",
                    scale, format->name, format->least, format->greatest);
}

int cal_check_zero_point(const struct cal_type *type, int64_t zero_point, struct cal_error *err)
{
    struct cal_storage storage = type->storage;
    if (type->kind != CAL_TYPE_SUB_CHANNEL || cal_storage_fits(storage, zero_point))
        return 0;
    return CAL_FAIL(err, CAL_EINVALID,
                    "the zero point is %" PRId64 "; in a sub-channel type it must fit %c%d, "
                    "or MLIR would wrap it to %" PRId64,
                    zero_point, storage.is_signed ? 'i' : 'u', storage.bits,
                    cal_storage_wrap(zero_point, storage.bits, storage.is_signed));
}

int cal_check_axis(int64_t axis, struct cal_error *err)
{
    if (axis < 0 || axis > INT32_MAX)
        return CAL_FAIL(err, CAL_EINVALID, "the axis is %" PRId64 "; use 0 to %d", axis, INT32_MAX);
    return 0;
}

int cal_check_block(const struct cal_block *blocks, size_t i, struct cal_error *err)
{
    if (i == CAL_MAX_RANK)
        return CAL_FAIL(err, CAL_ELIMIT, "there are block sizes for over %d axes", CAL_MAX_RANK);
    if (blocks[i].size < 1)
        return CAL_FAIL(err, CAL_EINVALID, "the block size is %" PRId64 "; it must be positive",
                        blocks[i].size);
    for (size_t earlier = 0; earlier < i; earlier++)
        if (blocks[earlier].axis == blocks[i].axis)
            return CAL_FAIL(err, CAL_EINVALID, "axis %" PRId32 " has two block sizes; give one",
                            blocks[i].axis);
    return cal_check_axis(blocks[i].axis, err);
}

int cal_check_calibration(double min, double max, struct cal_error *err)
{
    if (min < max)
        return 0;
    return CAL_FAIL(err, CAL_EINVALID,
                    "the range is %.17g:%.17g; the minimum must be below the maximum", min, max);
}

static const char *spare_field(const struct cal_type *type)
{
    bool calibrated = type->kind == CAL_TYPE_CALIBRATED;
    if (calibrated && !cal_storage_equal(type->storage, (struct cal_storage){0}))
        return "storage";
    if (!calibrated && (type->min != 0 || type->max != 0))
        return "min or max";
    if (!cal_type_is_uniform(type) && type->n)
        return "scales";
    if (type->kind != CAL_TYPE_PER_AXIS && type->axis)
        return "axis";
    if (type->kind != CAL_TYPE_SUB_CHANNEL && (type->rank || type->n_blocks))
        return "blocks or shape";
    return NULL;
}

static int check_blocks(const struct cal_type *type, struct cal_error *err)
{
    if (type->rank < 1 || type->rank > CAL_MAX_RANK)
        return CAL_FAIL(err, CAL_EINVALID, "the scales have rank %d; use 1 to %d", type->rank,
                        CAL_MAX_RANK);
    if (!type->shape || (type->n_blocks && !type->blocks))
        return CAL_FAIL(err, CAL_EINVALID, "the shape of the scales or the blocks are missing");
    size_t n = 1;
    for (int d = 0; d < type->rank; d++)
        if (type->shape[d] < 1 || __builtin_mul_overflow(n, type->shape[d], &n))
            n = 0;
    if (n != type->n)
        return CAL_FAIL(err, CAL_EINVALID, "there are %zu scales, and their shape holds %zu",
                        type->n, n);
    int rc = 0;
    for (size_t i = 0; !rc && i < type->n_blocks; i++)
        rc = cal_check_block(type->blocks, i, err);
    return rc;
}

/* How many pairs pass before the first that may not. Quantizing verifies its type at every call,
 * and calls for each pair would take longer than that. */
static size_t count_sound_pairs(const struct cal_type *type)
{
    const struct cal_float_format *format = cal_float_format(type->expressed);
    struct cal_storage full = cal_storage_of(type->storage.bits, type->storage.is_signed);
    size_t i = 0;
    while (i < type->n && type->scales[i] >= format->least && type->scales[i] <= format->greatest &&
           type->zero_points[i] >= full.min && type->zero_points[i] <= full.max)
        i++;
    return i;
}

static int check_pairs(const struct cal_type *type, struct cal_error *err)
{
    if (!type->n || !type->scales || !type->zero_points)
        return CAL_FAIL(err, CAL_EINVALID, "a uniform type needs scales and zero points");
    if (type->kind == CAL_TYPE_PER_LAYER && type->n != 1)
        return CAL_FAIL(err, CAL_EINVALID, "a per-layer type has one scale, not %zu", type->n);
    int rc = type->kind == CAL_TYPE_SUB_CHANNEL ? check_blocks(type, err)
                                                : cal_check_axis(type->axis, err);
    for (size_t i = count_sound_pairs(type); !rc && i < type->n; i++) {
        rc = cal_check_scale(type->scales[i], type->expressed, err);
        rc = rc ? rc : cal_check_zero_point(type, type->zero_points[i], err);
        if (rc && type->n > 1)
            cal_error_prefix(err, "pair %zu", i);
    }
    return rc;
}

static int check_type(const struct cal_type *type, struct cal_error *err)
{
    if ((unsigned)type->kind > CAL_TYPE_CALIBRATED)
        return CAL_FAIL(err, CAL_EINVALID, "%d is no kind of quantized type", type->kind);
    if (!cal_float_name(type->expressed) || (!type->expressed && type->kind != CAL_TYPE_ANY))
        return CAL_FAIL(err, CAL_EINVALID, "the expressed type must be a float, such as f32");
    const char *spare = spare_field(type);
    if (spare)
        return CAL_FAIL(err, CAL_EINVALID, "this kind of type takes no %s", spare);
    if (type->kind == CAL_TYPE_CALIBRATED)
        return cal_check_calibration(type->min, type->max, err);
    int rc = cal_check_storage(type->storage, err);
    return rc || type->kind == CAL_TYPE_ANY ? rc : check_pairs(type, err);
}

/* A host that flushes denormals would take the least scales for 0. */
int cal_type_verify(const struct cal_type *type, struct cal_error *err)
{
    cal_float_mode host = cal_float_mode_enter();
    int rc = check_type(type, err);
    cal_float_mode_leave(host);
    return rc;
}

int cal_type_verify_zero_points(const struct cal_type *type, struct cal_error *err)
{
    for (size_t i = 0; i < type->n; i++) {
        if (type->zero_points[i] >= type->storage.min && type->zero_points[i] <= type->storage.max)
            continue;
        cal_error_set(err, CAL_EINVALID,
                      "the zero point is %" PRId64 "; it must lie in the storage range, %" PRId64
                      " to %" PRId64,
                      type->zero_points[i], type->storage.min, type->storage.max);
        return type->n > 1 ? CAL_FAIL_AT(err, CAL_EINVALID, "pair %zu", i) : CAL_EINVALID;
    }
    return 0;
}
