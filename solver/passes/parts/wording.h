/* wording.h: the phrases that reasons and explanations share. */
#ifndef CAL_PASSES_PARTS_WORDING_H
#define CAL_PASSES_PARTS_WORDING_H

#include "solver/passes/parts/state.h"

/* To follow a message that a name was not found; "" unless it is more than ASCII. */
const char *cal_accent_hint(struct cal_text name);

/* Such as `Conv "stem"`. */
const char *cal_op_label(struct cal_solver *s, uint32_t op);

/* A type in a few words, for a message. */
const char *cal_type_label(struct cal_solver *s, const struct cal_type *type);

/* Adds "<candidate> lost: <why>" to `notes`, which may be NULL. */
const char *cal_note_loss(struct cal_solver *s, const char *notes,
                          const struct cal_candidate *candidate, const char *why);

/* Says that a step leaves the tensor `db`, which is too little. */
const char *cal_under_floor(struct cal_solver *s, uint32_t tensor, double db, double step);

/* Why an op that is in float is so. */
const char *cal_float_reason(const struct cal_plan *plan);

#endif
