/* budget.h: the one count of memory that all connections hold. Any thread may use it.
 * Nobody ever waits for another's memory, so it cannot deadlock: past half of it, connections take
 * one request at a time, and what does not fit is refused, which frees what it held. Large claims
 * leave the last quarter alone, so that they never shut out small ones. */
#ifndef CAL_BUDGET_H
#define CAL_BUDGET_H

#include <stdatomic.h>

#include "solver/base/error.h"

enum { CAL_LARGE_BYTES = 256 << 10 };

/* While memory is scarce, a client that sits on some must move so many bytes in so much time. */
enum { CAL_PROGRESS_BYTES = 64 << 10, CAL_STALL_MS = 5000 };

struct cal_budget {
    size_t limit;
    _Atomic size_t used;
};

bool cal_budget_is_tight(const struct cal_budget *budget);

/* Whether something of which `held` bytes are counted already may come to `wanted` bytes. Fails
 * with CAL_ELIMIT if it never could, and with CAL_EUNAVAILABLE if it cannot now. */
int cal_budget_check(const struct cal_budget *budget, size_t held, size_t wanted,
                     struct cal_error *err);

/* Counts `size` bytes in place of `*held`. */
void cal_budget_hold(struct cal_budget *budget, size_t *held, size_t size);

#endif
