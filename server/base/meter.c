#include "server/base/meter.h"

#include "proto/frame.h"
#include "solver/base/array.h"

/* The budget is shared, so it is told in steps. */
enum { STEP_BYTES = 2 * CAL_LARGE_BYTES };

static _Thread_local struct cal_meter *running;

void cal_meter_start(struct cal_meter *meter)
{
    running = meter;
}

int cal_meter_stop(struct cal_meter *meter, struct cal_error *err)
{
    running = NULL;
    cal_budget_hold(meter->budget, &meter->held, 0);
    if (meter->failure.code && err)
        *err = meter->failure;
    return meter->failure.code;
}

bool cal_meter_is_running(void)
{
    return running;
}

static size_t to_hold(const struct cal_meter *meter, size_t used)
{
    return (used - CAL_MIN(used, meter->allowance) + STEP_BYTES - 1) / STEP_BYTES * STEP_BYTES;
}

static int claim(struct cal_meter *meter, size_t size, struct cal_error *err)
{
    if (meter->abandoned && *meter->abandoned)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "the client has hung up");
    size_t wanted = to_hold(meter, meter->used + CAL_MIN(size, SIZE_MAX / 4));
    if (wanted <= meter->held)
        return 0;
    if (meter->most && wanted > meter->most)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "it needs much memory; try again");
    int rc = cal_budget_check(meter->budget, meter->held, wanted, err);
    if (!rc)
        cal_budget_hold(meter->budget, &meter->held, wanted);
    /* Others always hold a little, so work that can never fit is stopped just short of the limit.
     */
    if (rc && cal_budget_check(meter->budget, 0, wanted + wanted / 8, NULL) == CAL_ELIMIT)
        return CAL_FAIL(err, CAL_ELIMIT,
                        "it needs over %zu bytes of memory, which is more than it may take; raise "
                        "the daemon's --memory-budget%s",
                        meter->used, meter->budget->whole ? " or --token-share" : "");
    return rc;
}

bool cal_meter_take(size_t size)
{
    struct cal_meter *meter = running;
    if (!meter)
        return true;
    if (meter->failure.code || claim(meter, size, &meter->failure))
        return false;
    meter->used += size;
    meter->peak = CAL_MAX(meter->peak, meter->used);
    return true;
}

void cal_meter_note(size_t size)
{
    if (running)
        running->used += size;
}

void cal_meter_give(size_t size)
{
    struct cal_meter *meter = running;
    if (!meter)
        return;
    meter->used -= CAL_MIN(size, meter->used); /* it may be from before the start */
    if (to_hold(meter, meter->used) + STEP_BYTES < meter->held)
        cal_budget_hold(meter->budget, &meter->held, to_hold(meter, meter->used));
}

int cal_meter_unpack(struct cal_text bytes, msgpack_unpacked *out, struct cal_error *err)
{
    struct cal_frame frame = {0};
    *out = (msgpack_unpacked){0};
    if (cal_frame_scan(&frame, bytes, NULL) == 1 &&
        !cal_meter_take(frame.n_elements * sizeof(msgpack_object)))
        return CAL_FAIL_NOMEM(err);
    return cal_unpack(bytes, out, err);
}
