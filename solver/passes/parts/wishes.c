#include "solver/passes/parts/wishes.h"

bool cal_is_left_in_float(const struct cal_facts *facts)
{
    return facts->forced && facts->forced->type && facts->forced->type->in_float;
}

struct cal_wish cal_wish_of(const struct cal_facts *facts)
{
    const struct cal_forced *forced = facts->forced;
    if (!forced || (forced->type && cal_override_is_whole(forced->type)))
        return (struct cal_wish){0};
    return (struct cal_wish){forced->type ? &forced->type->type->storage : NULL, forced->scheme};
}

bool cal_is_demanded(const struct cal_facts *facts)
{
    const struct cal_forced *forced = facts->forced;
    return forced && facts->expressed && !cal_is_left_in_float(facts) &&
           (forced->type || forced->scheme || forced->leader != CAL_NO_ID ||
            forced->first_follower != CAL_NO_ID);
}
