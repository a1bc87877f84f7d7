/* names.h: numbers distinct names from 0, in order of arrival. A zeroed table is empty.
 * Other data about a name then lives in plain arrays, indexed by that id. */
#ifndef CAL_NAMES_H
#define CAL_NAMES_H

#include "solver/base/error.h"
#include "solver/base/text.h"

#define CAL_NO_ID UINT32_MAX

struct cal_name;

struct cal_names {
    struct cal_name *index, **by_id;
    size_t n, capacity;
    uint64_t seed;
};

void cal_names_fini(struct cal_names *names);

/* The id of `name`, or CAL_NO_ID. */
uint32_t cal_names_find(const struct cal_names *names, struct cal_text name);

/* Finds `name` or adds a copy of it. Returns 0 or CAL_ENOMEM. */
int cal_names_add(struct cal_names *names, struct cal_text name, uint32_t *id,
                  struct cal_error *err);

/* The name of an id. It has a closing NUL and stays in place while the id exists. */
struct cal_text cal_names_text(const struct cal_names *names, uint32_t id);

/* Forgets all but the first `n` names. */
void cal_names_truncate(struct cal_names *names, size_t n);

/* All ids, ordered by the bytes of their names, for the caller to free; NULL without memory. */
uint32_t *cal_names_sorted(const struct cal_names *names);

#endif
