/* values.c: quantizes and dequantizes tensors, in the kernels where their arithmetic gives the
 * type's own results, and else one element at a time. */
#include "solver/types/values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "solver/base/array.h"
#include "solver/kernels/float_mode.h"
#include "solver/types/element.h"
#include "solver/types/floats.h"
#include "solver/types/slabs.h"
#include "solver/types/tiling.h"

struct job {
    const struct cal_type *type;
    bool quantizes;
    void (*kernel)(const struct cal_conversion *conversion); /* or NULL */
    struct cal_conversion conversion; /* of the first panel, but for `from` */
    struct cal_tiling tiling;
};

static int verify(const struct cal_type *type, const struct cal_tensor *tensor, const void *out,
                  size_t n, struct cal_error *err)
{
    uint64_t n_elements;
    int rc = cal_tensor_verify(tensor, &n_elements, err);
    if (rc)
        return rc;
    struct cal_value_type shaped = {.container = CAL_RANKED_TENSOR, .rank = tensor->rank};
    for (int d = 0; d < tensor->rank; d++)
        shaped.shape[d] = tensor->shape[d];
    if ((rc = cal_type_check_shape(type, &shaped, err)))
        return rc;
    if (!cal_type_is_uniform(type))
        return CAL_FAIL(err, CAL_EINVALID, "this type has no scale; use a !quant.uniform type");
    if (type->expressed > CAL_FLOAT_F64)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the expressed type is %s; values need f16, bf16, f32 or f64",
                        cal_float_name(type->expressed));
    if (n != n_elements || (n && !out))
        return CAL_FAIL(err, CAL_EINVALID,
                        "the tensor has %" PRIu64 " elements, and the output has room for %zu",
                        n_elements, out ? n : 0);
    return 0;
}

static size_t pair_size(const struct cal_conversion *c)
{
    return c->wide ? sizeof(double) : sizeof(float);
}

/* The kernels need zero points that fit the storage's width. */
static bool zero_points_fit(const struct cal_type *type)
{
    uint64_t min = (uint64_t)cal_storage_of(type->storage.bits, type->storage.is_signed).min;
    uint64_t used = 0;
    for (size_t i = 0; i < type->n; i++)
        used |= (uint64_t)type->zero_points[i] - min;
    return used >> type->storage.bits == 0;
}

static void write_float_pairs(const struct cal_type *type, float *scales, float *zero_points)
{
    size_t n = type->n;
    for (size_t i = 0; i < n; i++) {
        zero_points[i] = (float)(int32_t)type->zero_points[i]; /* which vectorizes anywhere */
        scales[i] = (float)type->scales[i];
    }
    for (size_t i = 0; type->storage.bits == 32 && i < n; i++)
        zero_points[i] = (float)type->zero_points[i];
    for (size_t i = 0; type->expressed != CAL_FLOAT_F32 && i < n; i++)
        scales[i] = (float)cal_float_round(type->expressed, type->scales[i]);
    for (size_t i = n; i < n + CAL_MAX_LANES; i++)
        scales[i] = zero_points[i] = 1;
}

static void write_double_pairs(const struct cal_type *type, double *scales, double *zero_points)
{
    for (size_t i = 0; i < type->n + CAL_MAX_LANES; i++) {
        scales[i] = i < type->n ? cal_float_round(type->expressed, type->scales[i]) : 1;
        zero_points[i] = i < type->n ? (double)type->zero_points[i] : 0;
    }
}

static void skip(const struct job *job, size_t n, struct cal_conversion *c)
{
    c->from += n * (job->quantizes ? cal_dtype_size(c->dtype) : c->size);
    c->to += n * (job->quantizes ? c->size : cal_dtype_size(c->dtype));
}

/* Short rows with the same pairs, such as the pixels of an image, leave most lanes idle. So they
 * are joined into long ones, whose pairs repeat. */
static void run_kernel(const struct job *job, struct cal_conversion c)
{
    enum { JOINED = CAL_MAX_LANES, SHORT = 2 * CAL_MAX_LANES };
    if (!c.by_column || c.row_step || c.length >= SHORT || c.n_rows < 4 * JOINED) {
        job->kernel(&c);
        return;
    }
    _Alignas(double) char scales[sizeof(double) * JOINED * SHORT], zero_points[sizeof scales];
    struct cal_conversion joined = c;
    joined.length *= JOINED;
    joined.n_rows /= JOINED;
    joined.scales = scales;
    joined.zero_points = zero_points;
    for (size_t i = 0, size = c.length * pair_size(&c); i < JOINED; i++) {
        memcpy(scales + i * size, c.scales, size);
        memcpy(zero_points + i * size, c.zero_points, size);
    }
    job->kernel(&joined);
    skip(job, joined.length * joined.n_rows, &c);
    c.n_rows %= JOINED;
    job->kernel(&c);
}

/* A slab may begin and end anywhere, so it is split into parts of a row and whole rows of a panel.
 */
static void convert_slab(const struct job *job, const struct cal_slabs *slab)
{
    const struct cal_conversion *panel = &job->conversion;
    struct cal_conversion c = *panel;
    c.from = slab->data;
    c.to += slab->start * (job->quantizes ? c.size : cal_dtype_size(c.dtype));
    for (size_t at = slab->start, left = slab->n; left;) {
        size_t column = at % panel->length, row = at / panel->length % panel->n_rows;
        size_t first = cal_tiling_first_pair(&job->tiling, at / panel->length / panel->n_rows) +
                       row * c.row_step + (c.by_column ? column : 0);
        c.length = CAL_MIN(panel->length - column, left);
        c.n_rows = c.length < panel->length ? 1 : CAL_MIN(panel->n_rows - row, left / c.length);
        if (job->kernel) {
            c.scales = panel->scales + first * pair_size(&c);
            c.zero_points = panel->zero_points + first * pair_size(&c);
            run_kernel(job, c);
        } else {
            cal_elements_convert(job->type, first, job->quantizes, &c);
        }
        size_t n = c.length * c.n_rows;
        skip(job, n, &c);
        at += n;
        left -= n;
    }
}

static void plan(struct job *job, const struct cal_tensor *tensor, void *out,
                 enum cal_rounding rounding)
{
    const struct cal_type *type = job->type;
    cal_tiling_init(&job->tiling, type, tensor->rank, tensor->shape);
    const struct cal_pair_axis *axes = job->tiling.axes;
    job->conversion = (struct cal_conversion){.to = out,
                                              .length = axes[0].n,
                                              .n_rows = axes[1].n,
                                              .dtype = tensor->dtype,
                                              .expressed = cal_dtype_of(type->expressed),
                                              .size = cal_storage_size(type->storage),
                                              .is_signed = cal_codes_are_signed(type->storage),
                                              .row_step = axes[1].step,
                                              .by_column = axes[0].step,
                                              .wide = type->expressed == CAL_FLOAT_F64 ||
                                                      (job->quantizes && type->storage.bits > 16),
                                              .min = (double)type->storage.min,
                                              .max = (double)type->storage.max,
                                              .rounding = rounding};
}

/* Halves that are rounded twice, or added up, would differ from the type's own. */
static bool kernel_quantizes(const struct cal_conversion *c)
{
    return cal_dtype_size(c->expressed) > 2 ||
           (c->dtype != CAL_F64 && c->rounding != CAL_ROUND_TRUNC);
}

/* In a float, the difference and the product must both be exact before they become halves. */
static bool kernel_dequantizes(const struct cal_type *type, const struct cal_conversion *c)
{
    if (c->wide)
        return cal_dtype_size(c->dtype) > 2;
    return c->expressed == CAL_F32 ||
           type->storage.bits <= cal_float_format(type->expressed)->precision;
}

/* Quantizes the slabs' reals, or dequantizes their stored integers to the tensor's dtype. */
static int convert(const struct cal_type *type, bool quantizes, const struct cal_tensor *tensor,
                   struct cal_slabs *slabs, enum cal_rounding rounding, void *out,
                   struct cal_error *err)
{
    struct job job;
    job.type = type;
    job.quantizes = quantizes;
    plan(&job, tensor, out, rounding);
    struct cal_conversion *c = &job.conversion;
    bool served = cal_storage_is_integer(type->storage) &&
                  (quantizes ? kernel_quantizes(c) : kernel_dequantizes(type, c)) &&
                  zero_points_fit(type);
    job.kernel = !served ? NULL : quantizes ? slabs->kernels->quantize : slabs->kernels->dequantize;

    size_t room = type->n + CAL_MAX_LANES;
    void *pairs = served ? malloc(2 * room * pair_size(c)) : NULL;
    if (served && !pairs)
        return CAL_FAIL_NOMEM(err);
    cal_float_mode host = cal_float_mode_enter();
    if (served) {
        void *zero_points = (char *)pairs + room * pair_size(c);
        if (c->wide)
            write_double_pairs(type, pairs, zero_points);
        else
            write_float_pairs(type, pairs, zero_points);
        c->scales = pairs;
        c->zero_points = zero_points;
    }
    while (cal_slabs_next(slabs))
        convert_slab(&job, slabs);
    cal_float_mode_leave(host);
    free(pairs);
    return 0;
}

int cal_quantize_with(const struct cal_kernels *kernels, const struct cal_type *type,
                      const struct cal_tensor *tensor, enum cal_rounding rounding, void *out,
                      size_t n, struct cal_error *err)
{
    if ((unsigned)rounding > CAL_ROUND_TRUNC)
        return CAL_FAIL(err, CAL_EINVALID, "rounding %d is not even, away or trunc", rounding);
    struct cal_slabs slabs;
    int rc = verify(type, tensor, out, n, err);
    if (!rc && rounding != CAL_ROUND_EVEN && !cal_storage_is_integer(type->storage))
        return CAL_FAIL(err, CAL_EINVALID, "floats and tables are only rounded to even");
    if (rc || !n ||
        (rc = cal_slabs_init(&slabs, kernels, tensor, cal_dtype_size(tensor->dtype), n, err)))
        return rc;
    rc = convert(type, true, tensor, &slabs, rounding, out, err);
    cal_slabs_fini(&slabs);
    return rc;
}

int cal_quantize(const struct cal_type *type, const struct cal_tensor *tensor,
                 enum cal_rounding rounding, void *out, size_t n, struct cal_error *err)
{
    return cal_quantize_with(cal_kernels_get(0), type, tensor, rounding, out, n, err);
}

/* The integers that may stand for something. */
static struct cal_storage codes_of(struct cal_storage storage)
{
    struct cal_storage full = cal_storage_of(storage.bits, cal_codes_are_signed(storage));
    return storage.table ? cal_storage_within(full, storage.min, storage.max) : full;
}

/* Whether the integers surely are stored values as they stand. */
static bool are_stored(struct cal_storage storage, bool is_signed, struct cal_slabs *slabs)
{
    if (slabs->size != cal_storage_size(storage) || is_signed != cal_codes_are_signed(storage) ||
        storage.table)
        return false;
    if (storage.bits >= 8)
        return (size_t)storage.bits == 8 * slabs->size;
    uint8_t min = (uint8_t)codes_of(storage).min, used = 0;
    while (cal_slabs_next(slabs))
        for (size_t i = 0; i < slabs->n; i++)
            used |= (uint8_t)((uint8_t)slabs->data[i] - min);
    return used >> storage.bits == 0;
}

/* Copies the integers into the storage's own type. */
static int restore(struct cal_storage storage, bool is_signed, struct cal_slabs *slabs, void *out,
                   struct cal_error *err)
{
    size_t size = cal_storage_size(storage);
    struct cal_storage full = codes_of(storage);
    while (cal_slabs_next(slabs)) {
        for (size_t i = 0; i < slabs->n; i++) {
            int64_t value = cal_integer_load(slabs->size, is_signed, slabs->data, i);
            bool negative = value < 0 && is_signed;
            if ((value < 0 && !is_signed) || value < full.min || value > full.max)
                return CAL_FAIL(err, CAL_EINVALID,
                                "element %zu is %s%" PRIu64 "; %s holds %" PRId64 " to %" PRId64,
                                slabs->start + i, negative ? "-" : "",
                                negative ? -(uint64_t)value : (uint64_t)value,
                                cal_storage_name(storage).text, full.min, full.max);
            cal_integer_store(size, out, slabs->start + i, value);
        }
    }
    return 0;
}

static int dequantize_restored(const struct cal_type *type, struct cal_tensor view, bool is_signed,
                               struct cal_slabs *slabs, void *out, struct cal_error *err)
{
    size_t size = cal_storage_size(type->storage);
    void *stored = calloc(slabs->total, size);
    int rc = stored ? restore(type->storage, is_signed, slabs, stored, err) : CAL_FAIL_NOMEM(err);
    struct cal_slabs dense;
    view.data = stored;
    view.strides = NULL;
    if (!rc && !(rc = cal_slabs_init(&dense, slabs->kernels, &view, size, slabs->total, err))) {
        rc = convert(type, false, &view, &dense, CAL_ROUND_EVEN, out, err);
        cal_slabs_fini(&dense);
    }
    free(stored);
    return rc;
}

int cal_dequantize_with(const struct cal_kernels *kernels, const struct cal_type *type,
                        const struct cal_int_tensor *tensor, enum cal_dtype dtype, void *out,
                        size_t n, struct cal_error *err)
{
    if (tensor->size != 1 && tensor->size != 2 && tensor->size != 4 && tensor->size != 8)
        return CAL_FAIL(err, CAL_EINVALID, "integers have %d bytes; use 1, 2, 4 or 8",
                        tensor->size);
    struct cal_tensor view = {tensor->data, dtype, tensor->rank, tensor->shape, tensor->strides};
    struct cal_slabs slabs;
    int rc = verify(type, &view, out, n, err);
    if (rc || !n || (rc = cal_slabs_init(&slabs, kernels, &view, (size_t)tensor->size, n, err)))
        return rc;
    rc = are_stored(type->storage, tensor->is_signed, &slabs)
             ? convert(type, false, &view, &slabs, CAL_ROUND_EVEN, out, err)
             : dequantize_restored(type, view, tensor->is_signed, &slabs, out, err);
    cal_slabs_fini(&slabs);
    return rc;
}

int cal_dequantize(const struct cal_type *type, const struct cal_int_tensor *tensor,
                   enum cal_dtype dtype, void *out, size_t n, struct cal_error *err)
{
    return cal_dequantize_with(cal_kernels_get(0), type, tensor, dtype, out, n, err);
}
