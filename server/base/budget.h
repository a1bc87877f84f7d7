/* budget.h: a count of something scarce, with its limit. Any thread may use it.
 * A token's budget is part of the whole daemon's, and its limit is a share of what the other parts
 * leave. So however many tokens take all that they may, some is left for the next. */
#ifndef CAL_BUDGET_H
#define CAL_BUDGET_H

#include <stdatomic.h>

#include "solver/base/error.h"

struct cal_budget {
    _Atomic size_t limit; /* of a part, 0 unless it is fixed */
    _Atomic size_t used;
    struct cal_budget *whole; /* NULL for the whole itself */
};

/* It is 100 until it is set. */
void cal_share_set(unsigned percent);

/* The limit of a part, where the others use so much of the whole's limit. `fixed` stands in for
 * the share unless it is 0. */
size_t cal_share_of(size_t limit, size_t others, size_t fixed);

/* As it is now. */
size_t cal_budget_limit(const struct cal_budget *budget);

/* Counts `size` in place of `*held`, whatever the limit. */
void cal_budget_hold(struct cal_budget *budget, size_t *held, size_t size);

/* The rest is for memory. Nobody ever waits for another's, so it cannot deadlock: past half of a
 * budget, connections take one request at a time, and what does not fit is refused, which frees
 * what it held. Large claims leave the last quarter alone, and so never shut out small ones. */
enum { CAL_LARGE_BYTES = 256 << 10 };

/* While memory is scarce, a client that sits on some must move so many bytes in so much time. */
enum { CAL_PROGRESS_BYTES = 64 << 10, CAL_STALL_MS = 5000 };

bool cal_budget_is_tight(const struct cal_budget *budget);

/* Whether something of which `held` bytes are counted already may come to `wanted` bytes. Fails
 * with CAL_ELIMIT if it never could, and with CAL_EUNAVAILABLE if it cannot now. */
int cal_budget_check(const struct cal_budget *budget, size_t held, size_t wanted,
                     struct cal_error *err);

#endif
