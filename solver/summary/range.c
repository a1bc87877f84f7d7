#include "solver/summary/range.h"

#include "solver/base/error.h"

int cal_range_make(double min, double max, struct cal_range *out, struct cal_error *err)
{
    /* Adding 0 turns -0 into 0. */
    struct cal_range range = {(float)min + 0.0F, (float)max + 0.0F};
    if (isnan(min) || isnan(max))
        return CAL_FAIL(err, CAL_EINVALID,
                        "range [%g, %g] holds NaN; give the least and greatest finite value", min,
                        max);
    if (isinf(range.min) || isinf(range.max))
        return CAL_FAIL(err, CAL_EINVALID,
                        "range [%g, %g] is not finite in float32; give the least and greatest "
                        "finite value",
                        min, max);
    if (min > max)
        return CAL_FAIL(err, CAL_EINVALID, "min %.9g is greater than max %.9g", min, max);
    *out = range;
    return 0;
}
