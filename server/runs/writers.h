/* writers.h: the cursors that the ledger has in memory. Zero it to start. */
#ifndef CAL_WRITERS_H
#define CAL_WRITERS_H

#include "server/runs/cursor.h"
#include "solver/base/names.h"

struct cal_open_cursor {
    struct cal_cursor cursor;
    bool in_use;
    uint32_t next_in_use;
};

struct cal_writers {
    struct cal_names names;
    struct cal_open_cursor *open; /* by the same ids */
    size_t capacity;
    uint32_t in_use; /* the first since the last save; a link is 1 + an id, or 0 at the end */
};

/* Forgets them all, saved or not. It can be used again. */
void cal_writers_fini(struct cal_writers *writers);

/* A writer's cursor, until the next call of this. It is loaded unless it is in memory. */
int cal_writers_use(struct cal_writers *writers, struct cal_store *store, struct cal_text name,
                    struct cal_cursor **out, struct cal_error *err);

/* Saves those that have been used since the last save, and have had a batch. */
int cal_writers_save(struct cal_writers *writers, struct cal_store *store, struct cal_error *err);

#endif
