/* leftovers.h: the records of a run that has no head. Nobody reads those, so a large import can
 * put them, and a large deletion remove them, over many commits and still seem to take one.
 * A mark says that a name has some. The lock of the run's head guards it. */
#ifndef CAL_LEFTOVERS_H
#define CAL_LEFTOVERS_H

#include "server/store/store.h"

/* About the most that one commit moves of such a run. */
enum { CAL_PART_BYTES = 1 << 20 };

struct cal_mark {
    int64_t import;  /* random, for the import that is putting them; 0 if they are to go */
    int64_t updated; /* in seconds since 1970 */
};

/* Fails with CAL_ENOTFOUND if there is none. A damaged one is zeroed. */
int cal_mark_load(struct cal_store *store, struct cal_text run, struct cal_mark *mark,
                  struct cal_error *err);

/* NULL removes it. */
int cal_mark_save(struct cal_store *store, struct cal_text run, const struct cal_mark *mark,
                  struct cal_error *err);

/* Whether nobody is at work on them any more. */
bool cal_mark_is_stale(struct cal_mark mark, int64_t now);

/* Sets `run` to a name whose mark is stale, or leaves it empty. */
int cal_leftovers_find(struct cal_store *store, int64_t now, struct cal_buffer *run,
                       struct cal_error *err);

/* If the name has a mark, removes about `most_bytes` of its records. Gives 1 if more are left. */
int cal_leftovers_clear(struct cal_store *store, struct cal_text run, int64_t most_bytes,
                        struct cal_error *err);

#endif
