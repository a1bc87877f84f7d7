#include "server/base/budget.h"

#include "solver/base/array.h"

static _Atomic unsigned share_percent = 100;

void cal_share_set(unsigned percent)
{
    share_percent = percent;
}

size_t cal_share_of(size_t limit, size_t others, size_t fixed)
{
    size_t left = limit - CAL_MIN(others, limit), percent = share_percent;
    return fixed ? CAL_MIN(fixed, left) : left / 100 * percent + (left % 100 * percent + 99) / 100;
}

size_t cal_budget_limit(const struct cal_budget *budget)
{
    if (!budget->whole)
        return budget->limit;
    size_t all = budget->whole->used, own = budget->used;
    return cal_share_of(budget->whole->limit, all - CAL_MIN(own, all), budget->limit);
}

void cal_budget_hold(struct cal_budget *budget, size_t *held, size_t size)
{
    for (; budget && size != *held; budget = budget->whole)
        budget->used += size - *held; /* wraps around to subtract */
    *held = size;
}

bool cal_budget_is_tight(const struct cal_budget *budget)
{
    return budget->used > cal_budget_limit(budget) / 2;
}

static size_t room_for(size_t wanted, size_t limit)
{
    return wanted > CAL_LARGE_BYTES ? limit / 4 * 3 : limit;
}

int cal_budget_check(const struct cal_budget *budget, size_t held, size_t wanted,
                     struct cal_error *err)
{
    const char *flags = budget->whole ? "--memory-budget or --token-share" : "--memory-budget";
    size_t limit = cal_budget_limit(budget);
    size_t most =
        room_for(wanted, budget->whole ? cal_share_of(budget->whole->limit, 0, 0) : limit);
    if (wanted > most)
        return CAL_FAIL(err, CAL_ELIMIT,
                        "it needs %zu bytes in memory, over the limit of %zu; make it smaller, or "
                        "raise the daemon's %s",
                        wanted, most, flags);
    if (wanted > held && budget->used - held + wanted > room_for(wanted, limit))
        return CAL_FAIL(err, CAL_EUNAVAILABLE,
                        "the daemon's memory budget of %zu bytes%s has no room for %zu more now; "
                        "try again, or raise its %s",
                        limit, budget->whole ? " for this token" : "", wanted - held, flags);
    return 0;
}
