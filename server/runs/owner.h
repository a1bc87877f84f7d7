/* owner.h: who may write a run, and whether its owner has room. docs/security.md has the rules.
 * Each refusal is CAL_EDENIED, so a batch keeps its number and its job keeps the batch.
 * A NULL grant may write any run. */
#ifndef CAL_OWNER_H
#define CAL_OWNER_H

#include "server/runs/transaction.h"

/* Whether the token may change what the run holds. */
int cal_owner_check(const struct cal_head *head, struct cal_text run, const struct cal_grant *grant,
                    struct cal_error *err);

/* Whether it may then replace a saved solution too. A finished run from before there were owners
 * never gets one by itself, and is not anyone's to overwrite. */
int cal_owner_check_replace(const struct cal_head *head, struct cal_text run,
                            const struct cal_grant *grant, struct cal_error *err);

/* Who sends a batch or a graph. */
struct cal_author {
    const struct cal_grant *grant;
    struct cal_writer *writer; /* may be NULL */
    /* The job has ended, and its user's next client sends it unasked, under whatever token that
     * has. So an admin's rights do not count, nor does an admin become the owner. */
    bool is_replay;
};

/* Whether it may add a batch or a graph, which jobs that were there before it may too. */
int cal_owner_check_job(const struct cal_head *head, struct cal_text run, struct cal_author author,
                        int64_t now, struct cal_error *err);

/* Whether the run, which need not exist yet, may grow, by at least `more_bytes`. */
int cal_owner_check_room(struct cal_transaction *tx, const struct cal_open_run *run,
                         const struct cal_grant *grant, int64_t more_bytes, struct cal_error *err);

/* As `cal_transaction_run`, with both of those checks, for a batch or a graph. */
int cal_owner_open(struct cal_transaction *tx, struct cal_text name, struct cal_author author,
                   struct cal_open_run **out, struct cal_error *err);

/* Call it once that has been added. A run that had no owner then gets one. */
int cal_owner_note(struct cal_open_run *run, struct cal_author author, int64_t now,
                   struct cal_error *err);

/* Gives the run to the tokens of this name alone. */
void cal_owner_set(struct cal_head *head, struct cal_text name);

#endif
