#include "solver/stats/range.h"

#include <float.h>

#include "solver/base/error.h"

/* The nearest float, 0 for -0. Denormals are built by hand, as the host may flush them. */
static float narrow(double value)
{
    if (!(fabs(value) < FLT_MIN))
        return (float)value;
    uint32_t bits = value == 0 ? 0 : (uint32_t)lrint(fabs(value) * 0x1p149);
    if (bits && value < 0)
        bits |= 0x80000000U;
    float tiny;
    memcpy(&tiny, &bits, sizeof tiny);
    return tiny;
}

int cal_range_make(double min, double max, struct cal_range *out, struct cal_error *err)
{
    struct cal_range range = {narrow(min), narrow(max)};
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
