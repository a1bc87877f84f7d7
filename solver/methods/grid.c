#include "solver/methods/grid.h"

#include <float.h>
#include <string.h>

#include "solver/base/array.h"
#include "solver/methods/lanes.h"

enum { MOST_SHIFT = 21 }; /* 10^22 is the greatest power that a double holds exactly */

/* From here up, a decimal's point must move left to leave 6 digits before it. */
#define LARGE 0x1p17F

static inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* 1233 / 4096 is the logarithm of 2, so this moves 6 or 7 digits before the point. */
static inline int shift_of(float value)
{
    return 5 + 39 - ((((int)(bits_of(value) >> 23 & 0xFF) - 127) * 1233 + 39 * 4096) >> 12);
}

/* By its bits, as a table would keep a loop from vectorizing. */
static inline double ten_to(int n)
{
    return (n & 1 ? 1e1 : 1) * (n & 2 ? 1e2 : 1) * ((n & 4 ? 1e4 : 1) * (n & 8 ? 1e8 : 1)) *
           (n & 16 ? 1e16 : 1);
}

static inline double if_it_denotes(double decimal, float value)
{
    return (((float)decimal == value) & (bits_of(value) << 9 != 0)) ? decimal : value;
}

/* Has no branch, so that a loop over it vectorizes. A large value stays as it is. */
static inline double shorten_small(float value)
{
    int shift = shift_of(value);
    double power = ten_to(shift - 1);
    power *= fabs(value * (power * 10)) >= 1e6 ? 1 : 10;
    double decimal = if_it_denotes(rint(value * power) / power, value);
    return ((shift >= 1) & (shift <= MOST_SHIFT)) ? decimal : value;
}

static double shorten_large(float value)
{
    int shift = -shift_of(value);
    if (shift > MOST_SHIFT)
        return value;
    double power = ten_to(shift + (fabs(value / ten_to(shift)) >= 1e6));
    return if_it_denotes(rint(value / power) * power, value);
}

double cal_short_decimal(float value)
{
    return fabsf(value) < LARGE ? shorten_small(value) : shorten_large(value);
}

/* Gives true if some are large. */
CAL_WIDE static bool shorten_each_small(double *values, size_t n)
{
    int any_large = 0;
    for (size_t i = 0; i < n; i++) {
        any_large |= fabsf((float)values[i]) >= LARGE;
        values[i] = shorten_small((float)values[i]);
    }
    return any_large;
}

void cal_short_decimals(double *values, size_t n)
{
    bool any_large = shorten_each_small(values, n);
    for (size_t i = 0; any_large && i < n; i++)
        values[i] = cal_short_decimal((float)values[i]);
}

/* The least number from `x` up that has `bits` significant bits and none below 2^least. */
static double round_up(double x, int bits, int least)
{
    int twos = 0;
    (void)frexp(x, &twos);
    double unit = ldexp(1, CAL_MAX(twos - bits, least));
    return ceil(x / unit) * unit;
}

static inline float storable(const struct cal_grid *grid, double wanted)
{
    double most = grid->expressed == CAL_FLOAT_F16 ? 0x1p15 : 0x1p126;
    return (float)CAL_MIN(CAL_MAX(wanted, FLT_MIN), most);
}

double cal_grid_scale(const struct cal_grid *grid, double wanted)
{
    float scale = storable(grid, wanted);
    if (!cal_grid_is_coarse(grid))
        return cal_short_decimal(scale);
    bool f16 = grid->expressed == CAL_FLOAT_F16;
    return round_up(scale, grid->power_of_two ? 1 : f16 ? 11 : 8, f16 ? -24 : -126);
}

/* The steps that a range is spread over: all of them, or those on one side of a symmetric grid.
 * Floats keep an octave for values past those that were seen, which costs them next to nothing. */
static inline double steps_of(const struct cal_grid *grid)
{
    double least = cal_storage_least(grid->storage), most = cal_storage_greatest(grid->storage);
    double zero = cal_storage_middle(grid->storage);
    if (cal_storage_is_float(grid->storage))
        return most / 2;
    return grid->symmetric ? CAL_MAX(CAL_MIN(most - zero, zero - least), 1) : most - least;
}

static inline double wanted_scale(struct cal_range range, bool symmetric, double steps)
{
    double low = CAL_MIN(range.min, 0), high = CAL_MAX(range.max, 0);
    double scale = (symmetric ? CAL_MAX(-low, high) : high - low) / steps;
    return low == high ? CAL_ZEROS_SCALE : scale;
}

struct cal_qparams cal_grid_fit(const struct cal_grid *grid, struct cal_range range)
{
    double scale = cal_grid_scale(grid, wanted_scale(range, grid->symmetric, steps_of(grid)));
    if (grid->symmetric)
        return (struct cal_qparams){scale, (int64_t)cal_storage_middle(grid->storage)};
    double zero =
        cal_storage_least(grid->storage) + rint(-(double)CAL_MIN(range.min, 0) / (float)scale);
    return (struct cal_qparams){scale, (int64_t)CAL_MIN(zero, cal_storage_greatest(grid->storage))};
}

CAL_WIDE static void fit_symmetric(struct cal_grid grid, struct cal_ranges ranges, size_t n,
                                   double *scales)
{
    const double steps = steps_of(&grid);
    for (size_t i = 0; i < n; i++) {
        struct cal_range range = {ranges.min[i], ranges.max[i]};
        scales[i] = storable(&grid, wanted_scale(range, true, steps));
    }
}

void cal_grid_fit_each(const struct cal_grid *grid, struct cal_ranges ranges, size_t n,
                       double *scales, int64_t *zero_points)
{
    if (cal_grid_is_fixed_point(grid) && !cal_grid_is_coarse(grid)) {
        fit_symmetric(*grid, ranges, n, scales);
        cal_short_decimals(scales, n);
        return;
    }
    for (size_t i = 0; i < n; i++) {
        struct cal_qparams pair =
            cal_grid_fit(grid, (struct cal_range){ranges.min[i], ranges.max[i]});
        scales[i] = pair.scale;
        if (!cal_grid_is_fixed_point(grid))
            zero_points[i] = pair.zero_point;
    }
}
