#include "server/runs/tally.h"

#include "proto/pack.h"
#include "server/store/record.h"

static int count(void *n, struct cal_key key, struct cal_text value, struct cal_error *err)
{
    (void)key, (void)value, (void)err;
    ++*(int64_t *)n;
    return 0;
}

int cal_tally_runs(struct cal_store *store, int64_t *n, struct cal_error *err)
{
    int rc = cal_store_lock(store, &CAL_TALLY_RUNS, 1, err);
    if (!rc)
        rc = cal_stored_find(store, CAL_TALLY_RUNS, cal_read_natural, n, err);
    if (rc != CAL_ENOTFOUND && rc != CAL_EIO)
        return rc;
    *n = 0;
    return cal_store_scan(store, (struct cal_key_range){.kind = CAL_KIND_HEAD}, count, n, err);
}

int cal_tally_horizon(struct cal_store *store, int64_t if_damaged, int64_t *horizon,
                      struct cal_error *err)
{
    int rc = cal_stored_find(store, CAL_TALLY_HORIZON, cal_read_int, horizon, err);
    if (rc != CAL_ENOTFOUND && rc != CAL_EIO)
        return rc;
    *horizon = rc == CAL_EIO ? if_damaged : -1;
    return 0;
}

int cal_tally_save(struct cal_store *store, struct cal_key key, int64_t value,
                   struct cal_error *err)
{
    struct cal_buffer packed = {0};
    cal_pack_int(&packed, value);
    int rc = cal_store_put(store, key, &packed, err);
    cal_buffer_fini(&packed);
    return rc;
}
