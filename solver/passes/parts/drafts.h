/* drafts.h: makes selected types. */
#ifndef CAL_PASSES_PARTS_DRAFTS_H
#define CAL_PASSES_PARTS_DRAFTS_H

#include "solver/passes/parts/state.h"

/* A uniform type whose pairs are still being filled in. */
struct cal_draft {
    struct cal_choice choice;
    double *scales;
    const char *format; /* of its candidate */
    bool power_of_two;  /* its scales must stay so */
};

/* Its zero points are 0. Like the next two, it gives NULL without memory. */
struct cal_draft *cal_draft_new(struct cal_solver *s, struct cal_storage storage,
                                enum cal_float expressed, enum cal_scheme scheme, size_t n);

/* Gives a draft zero points of its own, to be filled in. */
int64_t *cal_draft_zero_points(struct cal_solver *s, struct cal_draft *draft);

/* A draft with a pair for each of `n` ranges. */
struct cal_draft *cal_draft_fit(struct cal_solver *s, const struct cal_grid *grid,
                                enum cal_scheme scheme, struct cal_ranges ranges, size_t n);

/* The same type for a tensor whose axis i was `perm[i]`. */
const struct cal_choice *cal_choice_transpose(struct cal_solver *s, const struct cal_choice *choice,
                                              const uint8_t *perm, int rank);

/* The least range that holds all values of a type. */
struct cal_range cal_type_reach(const struct cal_type *type);

#endif
