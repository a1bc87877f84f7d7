#include "server/net/group.h"

#include <stdlib.h>
#include <utlist.h>

enum { APART_SECONDS = 60 };

static bool gain_tasks(struct cal_task *tasks, struct cal_linger *linger)
{
    struct cal_task *more = linger ? cal_linger_take(linger) : NULL;
    DL_CONCAT(tasks, more);
    return more;
}

static int commit(struct cal_ledger *ledger, struct cal_task *first, const struct cal_task *end,
                  struct cal_linger *linger, int64_t now, struct cal_error *err)
{
    /* A shared store takes all its locks at the start, so no task can join later. */
    while (cal_store_is_shared(ledger->store) && gain_tasks(first, linger)) {
    }
    int rc = cal_ledger_begin(ledger, now, err);
    for (struct cal_task *task = first; task != end && !rc; task = task->next)
        rc = cal_store_is_shared(ledger->store) ? cal_call_claim(&task->call, ledger, err) : 0;
    if (!rc)
        rc = cal_ledger_lock(ledger, err);
    for (struct cal_task *task = first; task != end && !rc; task = task->next) {
        task->error.code = task->handler->write(ledger, &task->call, &task->error);
        if (task->error.code && !cal_is_refusal(task->error.code)) {
            *err = task->error;
            rc = err->code;
        } else if (!task->next && !cal_store_is_shared(ledger->store)) {
            gain_tasks(first, linger);
        }
    }
    if (!rc && !(rc = cal_ledger_commit(ledger, err)))
        return 0;
    cal_ledger_rollback(ledger);
    for (struct cal_task *task = first; task != end; task = task->next) {
        if (rc == CAL_EIO && first->next == end)
            task->error = *err;
        else
            cal_error_set(&task->error, CAL_EUNAVAILABLE, "not acknowledged; send it again: %s",
                          err->message);
    }
    return rc;
}

/* Damage to the database's own structure spoils a transaction, and would spoil each resend of the
 * group too. So the writes then go one by one for a while, and only those that meet it fail. */
int cal_group_write(struct cal_ledger *ledger, struct cal_task *tasks, struct cal_linger *linger,
                    int64_t now, struct cal_error *err)
{
    bool apart = ledger->last_damage && llabs(now - ledger->last_damage) < APART_SECONDS;
    int failure = 0;
    for (struct cal_task *end; tasks; tasks = end) {
        struct cal_error error;
        end = apart ? tasks->next : NULL;
        int rc = commit(ledger, tasks, end, apart ? NULL : linger, now, &error);
        if (rc == CAL_EIO)
            ledger->last_damage = now;
        if (rc)
            failure = CAL_FAIL(err, rc, "%s", error.message);
    }
    return failure;
}
