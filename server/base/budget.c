#include "server/base/budget.h"

bool cal_budget_is_tight(const struct cal_budget *budget)
{
    return budget->used > budget->limit / 2;
}

int cal_budget_check(const struct cal_budget *budget, size_t held, size_t wanted,
                     struct cal_error *err)
{
    size_t share = wanted > CAL_LARGE_BYTES ? budget->limit / 4 * 3 : budget->limit;
    if (wanted > share)
        return CAL_FAIL(err, CAL_ELIMIT,
                        "it needs %zu bytes in memory, over the limit of %zu; make it smaller, or "
                        "raise the daemon's --memory-budget",
                        wanted, share);
    if (wanted > held && budget->used - held + wanted > share)
        return CAL_FAIL(err, CAL_EUNAVAILABLE,
                        "the daemon's memory budget of %zu bytes has no room for %zu more now; try "
                        "again, or raise its --memory-budget",
                        budget->limit, wanted - held);
    return 0;
}

void cal_budget_hold(struct cal_budget *budget, size_t *held, size_t size)
{
    if (size != *held)
        budget->used += size - *held; /* wraps around to subtract */
    *held = size;
}
