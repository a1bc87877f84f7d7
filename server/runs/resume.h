/* resume.h: what an attempt that starts from a checkpoint sees of the one that it continues.
 * Nothing is cut or copied when it starts. A query reads its parent's buckets that end before its
 * first step, and so on up. So the answer does not depend on the order in which batches came. */
#ifndef CAL_RESUME_H
#define CAL_RESUME_H

#include "server/runs/buckets.h"

/* The slot of the attempt that this one continues, to judge by their steps; or CAL_NO_SLOT. */
int64_t cal_resume_parent(const struct cal_head *head, const struct cal_attempt *attempt);

/* Sets the parent of each attempt that does not keep the one it has. */
void cal_resume_link(struct cal_head *head);

/* The step from which on all that an attempt sees is surely one job's. Before it, another job got
 * as far as the one that was taken for the parent, and the checkpoint may have been of either. */
int64_t cal_resume_sure_step(const struct cal_head *head, const struct cal_attempt *attempt);

/* The graph and target of an attempt: its own, else a parent's own, else the run's. */
const struct cal_model_note *cal_resume_model(const struct cal_head *head,
                                              const struct cal_attempt *attempt);

/* What an attempt has with its parents, as far as the head tells. */
struct cal_totals {
    struct cal_span steps;
    uint64_t slots; /* of those that add anything */
    uint64_t batches, nan, inf;
};

struct cal_totals cal_resume_totals(const struct cal_head *head, struct cal_attempt *attempt);

/* Moves the pieces that an attempt sees of its parent to it, in memory, and makes the parent's
 * parent its own. The others stay with the parent. A bucket that reaches the first step is left
 * whole, since later values cannot be taken out of it. But a frozen weight may have been sent only
 * once, so its weights of earlier steps go into the empty sheet `weights`. Only reading those can
 * fail with CAL_EIO, and all else is done then. */
int cal_resume_absorb(struct cal_stored_run *run, struct cal_attempt *attempt,
                      struct cal_sheet *weights, struct cal_error *err);

#endif
