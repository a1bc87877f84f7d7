/* values.c: quantizes and dequantizes tensors, in the kernels where float arithmetic gives the
 * type's own results, and else one element at a time. */
#include "solver/types/values.h"

#include <inttypes.h>
#include <stdlib.h>

#include "solver/kernels/float_mode.h"
#include "solver/summary/placement.h"
#include "solver/types/element.h"
#include "solver/types/floats.h"
#include "solver/types/layout.h"

struct job {
    const struct cal_type *type;
    const struct cal_tensor *tensor; /* only its shape is read */
    size_t n;
    bool quantizes;
    void (*kernel)(const struct cal_conversion *conversion); /* or NULL */
    struct cal_conversion conversion;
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

/* Gives false if a zero point does not fit the storage's width, which the kernels need. */
static bool narrow_pairs(const struct cal_type *type, float *scales, float *zero_points)
{
    size_t n = type->n;
    uint64_t min = (uint64_t)cal_storage_of(type->storage.bits, type->storage.is_signed).min;
    uint64_t used = 0;
    for (size_t i = 0; i < n; i++) {
        used |= (uint64_t)type->zero_points[i] - min;
        zero_points[i] = (float)(int32_t)type->zero_points[i];
        scales[i] = (float)type->scales[i];
    }
    for (size_t i = 0; type->expressed != CAL_FLOAT_F32 && i < n; i++)
        scales[i] = (float)cal_float_round(type->expressed, type->scales[i]);
    for (size_t i = n; i < n + CAL_MAX_LANES; i++)
        scales[i] = zero_points[i] = 1;
    return used >> type->storage.bits == 0;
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
    float scales[JOINED * SHORT], zero_points[JOINED * SHORT];
    struct cal_conversion joined = c;
    joined.length *= JOINED;
    joined.n_rows /= JOINED;
    joined.scales = scales;
    joined.zero_points = zero_points;
    for (size_t i = 0; i < joined.length; i += c.length) {
        memcpy(scales + i, c.scales, c.length * sizeof *scales);
        memcpy(zero_points + i, c.zero_points, c.length * sizeof *zero_points);
    }
    job->kernel(&joined);
    skip(job, joined.length * joined.n_rows, &c);
    c.n_rows %= JOINED;
    job->kernel(&c);
}

static int run(const struct job *job, struct cal_error *err)
{
    size_t room = job->type->n + CAL_MAX_LANES;
    float *pairs = job->kernel ? malloc(2 * room * sizeof *pairs) : NULL;
    if (job->kernel && !pairs)
        return CAL_FAIL_NOMEM(err);
    cal_float_mode host = cal_float_mode_enter();
    bool in_kernel = job->kernel && narrow_pairs(job->type, pairs, pairs + room);

    struct cal_layout layout;
    cal_layout_init(&layout, job->type, job->tensor->rank, job->tensor->shape);
    struct cal_conversion c = job->conversion;
    c.size = cal_storage_size(job->type->storage);
    c.is_signed = job->type->storage.is_signed;
    c.min = (float)job->type->storage.min;
    c.max = (float)job->type->storage.max;
    c.length = layout.axes[0].n;
    c.by_column = layout.axes[0].step;
    c.n_rows = layout.axes[1].n;
    c.row_step = layout.axes[1].step;
    size_t n = c.length * c.n_rows;
    for (size_t panel = 0; panel * n < job->n; panel++) {
        size_t first = cal_layout_first_pair(&layout, panel);
        if (in_kernel) {
            c.scales = pairs + first;
            c.zero_points = pairs + room + first;
            run_kernel(job, c);
        } else {
            cal_elements_convert(job->type, first, job->quantizes, &c);
        }
        skip(job, n, &c);
    }
    cal_float_mode_leave(host);
    free(pairs);
    return 0;
}

static bool kernel_quantizes(const struct cal_type *type, enum cal_dtype dtype,
                             enum cal_rounding rounding)
{
    bool own_halves = cal_dtype_size(dtype) == 2 && type->expressed == cal_float_of(dtype);
    return type->storage.bits <= 16 &&
           (type->expressed == CAL_FLOAT_F32 || (own_halves && rounding != CAL_ROUND_TRUNC));
}

int cal_quantize_with(const struct cal_kernels *kernels, const struct cal_type *type,
                      const struct cal_tensor *tensor, enum cal_rounding rounding, void *out,
                      size_t n, struct cal_error *err)
{
    if ((unsigned)rounding > CAL_ROUND_TRUNC)
        return CAL_FAIL(err, CAL_EINVALID, "rounding %d is not even, away or trunc", rounding);
    void *copy;
    int rc = verify(type, tensor, out, n, err);
    if (rc || !n || (rc = cal_dense_copy(tensor, cal_dtype_size(tensor->dtype), n, &copy, err)))
        return rc;
    struct job job = {
        .type = type,
        .tensor = tensor,
        .n = n,
        .quantizes = true,
        .kernel = kernel_quantizes(type, tensor->dtype, rounding) ? kernels->quantize : NULL,
        .conversion = {.from = copy ? copy : tensor->data,
                       .to = out,
                       .dtype = tensor->dtype,
                       .rounding = rounding},
    };
    rc = run(&job, err);
    free(copy);
    return rc;
}

int cal_quantize(const struct cal_type *type, const struct cal_tensor *tensor,
                 enum cal_rounding rounding, void *out, size_t n, struct cal_error *err)
{
    return cal_quantize_with(cal_kernels_get(0), type, tensor, rounding, out, n, err);
}

/* Whether the integers surely are stored values as they stand. */
static bool are_stored(struct cal_storage storage, const struct cal_int_tensor *tensor,
                       const uint8_t *dense, size_t n)
{
    if ((size_t)tensor->size != cal_storage_size(storage) || tensor->is_signed != storage.is_signed)
        return false;
    if (storage.bits >= 8)
        return storage.bits == 8 * tensor->size;
    uint8_t min = (uint8_t)cal_storage_of(storage.bits, storage.is_signed).min, used = 0;
    for (size_t i = 0; i < n; i++)
        used |= (uint8_t)(dense[i] - min);
    return used >> storage.bits == 0;
}

/* Copies the integers into the storage's own type. */
static int restore(struct cal_storage storage, const struct cal_int_tensor *tensor,
                   const void *dense, size_t n, void **out, struct cal_error *err)
{
    size_t size = cal_storage_size(storage);
    struct cal_storage full = cal_storage_of(storage.bits, storage.is_signed);
    if (!(*out = calloc(n, size)))
        return CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < n; i++) {
        int64_t value = cal_integer_load((size_t)tensor->size, tensor->is_signed, dense, i);
        bool negative = value < 0 && tensor->is_signed;
        if (negative ? value < full.min : (uint64_t)value > (uint64_t)full.max)
            return CAL_FAIL(err, CAL_EINVALID,
                            "element %zu is %s%" PRIu64 "; %c%d holds %" PRId64 " to %" PRId64, i,
                            negative ? "-" : "", negative ? -(uint64_t)value : (uint64_t)value,
                            full.is_signed ? 'i' : 'u', full.bits, full.min, full.max);
        cal_integer_store(size, *out, i, value);
    }
    return 0;
}

/* In a float, the difference and the product must both be exact before they become halves. */
static bool kernel_dequantizes(const struct cal_type *type, enum cal_dtype dtype)
{
    return type->expressed == cal_float_of(dtype) && dtype != CAL_F64 && type->storage.bits <= 16 &&
           type->storage.bits <= cal_float_format(type->expressed)->precision;
}

int cal_dequantize_with(const struct cal_kernels *kernels, const struct cal_type *type,
                        const struct cal_int_tensor *tensor, enum cal_dtype dtype, void *out,
                        size_t n, struct cal_error *err)
{
    if (tensor->size != 1 && tensor->size != 2 && tensor->size != 4 && tensor->size != 8)
        return CAL_FAIL(err, CAL_EINVALID, "integers have %d bytes; use 1, 2, 4 or 8",
                        tensor->size);
    struct cal_tensor view = {tensor->data, dtype, tensor->rank, tensor->shape, tensor->strides};
    void *copy, *stored = NULL;
    int rc = verify(type, &view, out, n, err);
    if (rc || !n || (rc = cal_dense_copy(&view, (size_t)tensor->size, n, &copy, err)))
        return rc;
    const void *dense = copy ? copy : tensor->data;
    if (!are_stored(type->storage, tensor, dense, n))
        rc = restore(type->storage, tensor, dense, n, &stored, err);
    struct job job = {
        .type = type,
        .tensor = &view,
        .n = n,
        .kernel = kernel_dequantizes(type, dtype) ? kernels->dequantize : NULL,
        .conversion = {.from = stored ? stored : dense, .to = out, .dtype = dtype},
    };
    rc = rc ? rc : run(&job, err);
    free(stored);
    free(copy);
    return rc;
}

int cal_dequantize(const struct cal_type *type, const struct cal_int_tensor *tensor,
                   enum cal_dtype dtype, void *out, size_t n, struct cal_error *err)
{
    return cal_dequantize_with(cal_kernels_get(0), type, tensor, dtype, out, n, err);
}
