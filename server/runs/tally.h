/* tally.h: the numbers that are kept about the whole store. */
#ifndef CAL_TALLY_H
#define CAL_TALLY_H

#include "server/store/store.h"

#define CAL_TALLY_KEY(name) ((struct cal_key){CAL_KIND_TALLY, cal_text_of(name), 0})

/* How many runs there are. */
#define CAL_TALLY_RUNS CAL_TALLY_KEY("runs")

/* The latest `sent` of any batch whose writer has been forgotten. */
#define CAL_TALLY_HORIZON CAL_TALLY_KEY("horizon")

/* Each gives a safe value in place of a missing or a damaged one. Counting takes the lock. */
int cal_tally_runs(struct cal_store *store, int64_t *n, struct cal_error *err);
int cal_tally_horizon(struct cal_store *store, int64_t if_damaged, int64_t *horizon,
                      struct cal_error *err);

int cal_tally_save(struct cal_store *store, struct cal_key key, int64_t value,
                   struct cal_error *err);

#endif
