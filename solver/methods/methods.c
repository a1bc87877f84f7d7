#include "solver/methods/methods.h"

#include "solver/base/array.h"

static const char *const names[] = {[CAL_METHOD_AUTO] = "auto", [CAL_METHOD_MINMAX] = "minmax"};

int cal_method_find(struct cal_text name, enum cal_method_kind *out, struct cal_error *err)
{
    for (size_t i = 0; i < CAL_COUNT(names); i++) {
        if (cal_text_is(name, names[i])) {
            *out = (enum cal_method_kind)i;
            return 0;
        }
    }
    return CAL_FAIL(err, CAL_EINVALID, "there is no method \"%.*s\"; use auto or minmax",
                    CAL_TEXT_ARG(name));
}

const char *cal_method_name(enum cal_method_kind kind)
{
    return names[kind];
}

int cal_method_range(const struct cal_method *method, const struct cal_grid *grid,
                     const struct cal_sample *samples, size_t n, struct cal_range *out,
                     struct cal_error *err)
{
    (void)method, (void)grid, (void)err;
    *out = CAL_RANGE_EMPTY;
    for (size_t i = 0; i < n; i++)
        *out = cal_range_hull(*out, samples[i].range);
    return 0;
}

/* The distance from `x` to the nearest of the codes from `least` to `most`, all in steps. */
static double error_at(double x, double least, double most)
{
    return x - fmin(fmax(rint(x), least), most);
}

/* The integral of that distance squared, from code 0 to `x`. */
static double error_up_to(double x, double least, double most)
{
    double error = error_at(x, least, most);
    return (x - error) / 12 + error * error * error / 3;
}

struct cal_noise cal_noise_predict(const struct cal_sample *sample, struct cal_storage storage,
                                   struct cal_qparams qparams)
{
    double min = sample->range.min, max = sample->range.max, step = qparams.scale;
    double least = (double)(storage.min - qparams.zero_point);
    double most = (double)(storage.max - qparams.zero_point);
    double low = min / step, high = max / step, noise = pow(error_at(low, least, most), 2);
    if (low < high)
        noise = (error_up_to(high, least, most) - error_up_to(low, least, most)) / (high - low);
    return (struct cal_noise){(min * min + min * max + max * max) / 3, noise * step * step};
}
