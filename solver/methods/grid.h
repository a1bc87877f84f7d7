/* grid.h: from a range to a scale and a zero point. */
#ifndef CAL_GRID_H
#define CAL_GRID_H

#include "solver/stats/range.h"
#include "solver/types/format.h"

/* The scales and zero points that a type may take. */
struct cal_grid {
    struct cal_storage storage;
    enum cal_float expressed;
    bool symmetric;    /* the zero point is 0, or the middle code of unsigned storage */
    bool power_of_two; /* so is the scale */
};

struct cal_qparams {
    double scale;
    int64_t zero_point;
};

/* Several ranges, as two columns. */
struct cal_ranges {
    const float *min, *max;
};

/* Whether every zero point is 0. */
static inline bool cal_grid_is_fixed_point(const struct cal_grid *grid)
{
    return grid->symmetric && cal_storage_is_signed(grid->storage);
}

/* Whether a scale has fewer bits than a float32. */
static inline bool cal_grid_is_coarse(const struct cal_grid *grid)
{
    return grid->power_of_two || grid->expressed == CAL_FLOAT_F16 ||
           grid->expressed == CAL_FLOAT_BF16;
}

/* The scale of a tensor that held only zeros. Any would do for the zeros; a small one keeps the
 * bias of the next op, and this is the least that is a normal number in f16. */
#define CAL_ZEROS_SCALE 0x1p-14

/* Widens a range, which is not empty, to hold 0 and spreads it over the codes. */
struct cal_qparams cal_grid_fit(const struct cal_grid *grid, struct cal_range range);

/* The same for `n` ranges. For a fixed-point grid `zero_points` is not written. */
void cal_grid_fit_each(const struct cal_grid *grid, struct cal_ranges ranges, size_t n,
                       double *scales, int64_t *zero_points);

/* The scale that a runtime can store for a wanted one: the nearest float32, or the next f16, bf16
 * or power of two. It and its reciprocal are finite and positive in float32. */
double cal_grid_scale(const struct cal_grid *grid, double wanted);

/* The decimal of up to 6 digits that denotes `value`, if there is one, so that 0.01 is shown as
 * 0.01. Otherwise, and for a power of two, `value` itself. */
double cal_short_decimal(float value);

/* Rounds each value to float32, and then does the same. */
void cal_short_decimals(double *values, size_t n);

#endif
