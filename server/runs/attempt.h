/* attempt.h: which start of a job a batch comes from, and what that means for the run.
 * A new attempt supersedes the earlier ones from its first step on. Their late batches still count
 * where they lie before that step. A batch that names no attempt joins the current one. */
#ifndef CAL_ATTEMPT_H
#define CAL_ATTEMPT_H

#include "server/runs/transaction.h"

enum cal_standing { CAL_CURRENT, CAL_NEW, CAL_EARLIER, CAL_SUPERSEDED };

/* Changes nothing. Fails if the batch declares other ranks than its attempt has. */
int cal_attempt_judge(const struct cal_head *head, const struct cal_batch *batch,
                      enum cal_standing *out, struct cal_error *err);

/* Adds an admitted batch, whose ids are the catalog's. A failure spoils the transaction. */
int cal_attempt_add(struct cal_open_run *run, const struct cal_batch *batch,
                    enum cal_standing standing, struct cal_error *err);

#endif
