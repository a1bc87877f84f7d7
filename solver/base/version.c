#include "solver/base/public.h"

const char *cal_version(void)
{
    return CAL_VERSION_TEXT;
}
