/* meter.h: counts what a thread allocates for one piece of work against a budget.
 * The daemon's linker sends its allocations through the meter (see server/allocator.c), so no
 * solve or commit needs an estimate of its size. Work is ended by failing its allocations, which
 * all code must survive anyway. That is also how work that nobody waits for is cut short. */
#ifndef CAL_METER_H
#define CAL_METER_H

#include <msgpack.h>

#include "server/base/budget.h"
#include "solver/base/text.h"

/* Of work that the daemon does one at a time, so much is outside the budget. It must go on though
 * connections hold all of that. */
enum { CAL_ALLOWANCE_BYTES = 64 << 20 };

struct cal_meter {
    /* Set these, and zero the rest. */
    struct cal_budget *budget;
    size_t allowance;              /* so much is not counted */
    size_t most;                   /* that it may count; 0 for all that the budget allows */
    const _Atomic bool *abandoned; /* may be NULL */

    size_t used, peak, held;
    struct cal_error failure; /* once it has a code, every allocation fails */
};

void cal_meter_start(struct cal_meter *meter);

/* Gives all back. Fails as `cal_budget_check` does if an allocation was refused. */
int cal_meter_stop(struct cal_meter *meter, struct cal_error *err);

/* For the calling thread's meter, if it has one. */
bool cal_meter_is_running(void);
bool cal_meter_take(size_t size);
void cal_meter_note(size_t size); /* takes what cannot be refused any more */
void cal_meter_give(size_t size);

/* As `cal_unpack`. The meter cannot see what msgpack-c allocates, so this tells it. */
int cal_meter_unpack(struct cal_text bytes, msgpack_unpacked *out, struct cal_error *err);

#endif
