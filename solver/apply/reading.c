#include "solver/apply/reading.h"

#include <inttypes.h>
#include <math.h>

#include "solver/base/array.h"
#include "solver/base/error.h"

#define REFUSE(...) CAL_FAIL(err, CAL_EINVALID, __VA_ARGS__)

/* Of a stride, a dilation or a pad, so that no size overflows. */
enum { MOST_STEP = 1 << 20 };

int cal_float_list_verify(struct cal_float_list list, const char *name, size_t n, bool divisors,
                          struct cal_error *err)
{
    if (list.n && list.n != n)
        return REFUSE("%s has %zu values, for %zu channels", name, list.n, n);
    for (size_t i = 0; i < list.n; i++)
        if (divisors ? !isnormal(list.values[i]) : !isfinite(list.values[i]))
            return REFUSE("%s holds %g for channel %zu", name, list.values[i], i);
    return 0;
}

static int verify_steps(struct cal_int_list list, const char *name, size_t n, int least,
                        struct cal_error *err)
{
    if (list.n && list.n != n)
        return REFUSE("%s has %zu values, and the kernel needs %zu", name, list.n, n);
    for (size_t i = 0; i < list.n; i++)
        if (list.values[i] < least || list.values[i] > MOST_STEP)
            return REFUSE("%s holds %" PRId64 "; use %d to %d", name, list.values[i], least,
                          MOST_STEP);
    return 0;
}

static int verify_float_channels(struct cal_int_list list, size_t n_channels, int64_t groups,
                                 struct cal_error *err)
{
    if (list.n && groups > 1)
        return REFUSE("a product with groups cannot have float channels");
    for (size_t i = 0; i < list.n; i++) {
        bool bad = (uint64_t)list.values[i] >= n_channels;
        for (size_t j = 0; j < i; j++)
            bad |= list.values[j] == list.values[i];
        if (bad)
            return REFUSE("float_channels holds %" PRId64 "; use some of the %zu, each once",
                          list.values[i], n_channels);
    }
    return 0;
}

/* A zero that the convolution puts in is not shifted, so no one bias would make up for a shift. */
static bool shifts_zeros(const struct cal_reading *reading)
{
    bool zeros = reading->transposed, shifts = false;
    for (size_t i = 0; i < reading->pads.n; i++)
        zeros |= reading->pads.values[i] != 0;
    for (size_t i = 0; i < reading->shifts.n; i++)
        shifts |= reading->shifts.values[i] != 0;
    return zeros && shifts;
}

int cal_reading_verify(const struct cal_reading *reading, size_t n_channels, int64_t groups,
                       size_t kernel_rank, struct cal_error *err)
{
    int rc, least_pad = reading->transposed ? -MOST_STEP : 0;
    if ((rc = verify_steps(reading->strides, "strides", kernel_rank, 1, err)) ||
        (rc = verify_steps(reading->dilations, "dilations", kernel_rank, 1, err)) ||
        (rc = verify_steps(reading->pads, "pads", 2 * kernel_rank, least_pad, err)) ||
        (rc = cal_float_list_verify(reading->scales, "in_scales", n_channels, true, err)) ||
        (rc = cal_float_list_verify(reading->shifts, "in_shifts", n_channels, false, err)) ||
        (rc = verify_float_channels(reading->float_channels, n_channels, groups, err)))
        return rc;
    if (shifts_zeros(reading))
        return REFUSE("the input of a padded or transposed convolution cannot be shifted");
    const struct cal_type *type = reading->type;
    if (type &&
        (type->kind != CAL_TYPE_PER_LAYER || !type->scales || !isnormal((float)type->scales[0])))
        return REFUSE("the input's type must be per-layer, with a scale that float32 holds");
    return 0;
}

struct cal_slide cal_slide_of(const struct cal_reading *reading, struct cal_int_list kernel,
                              size_t axis, int64_t size)
{
    struct cal_slide slide = {.size = size,
                              .stride = cal_int_at(reading->strides, axis, 1),
                              .dilation = cal_int_at(reading->dilations, axis, 1),
                              .pad = cal_int_at(reading->pads, axis, 0),
                              .transposed = reading->transposed};
    int64_t pads = slide.pad + cal_int_at(reading->pads, kernel.n + axis, 0);
    int64_t reach = slide.dilation * (kernel.values[axis] - 1) + 1;
    int64_t n = slide.transposed ? (size - 1) * slide.stride + reach - pads
                                 : (size + pads - reach + slide.stride) / slide.stride;
    slide.n_outputs = CAL_MAX(n, 0);
    return slide;
}

int64_t cal_slide_place(const struct cal_slide *slide, int64_t output, int64_t tap)
{
    int64_t shift = tap * slide->dilation - slide->pad, place = output * slide->stride + shift;
    if (slide->transposed)
        place = (output - shift) % slide->stride ? -1 : (output - shift) / slide->stride;
    return place < 0 || place >= slide->size ? -1 : place;
}
