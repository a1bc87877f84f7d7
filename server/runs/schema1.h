/* schema1.h: reads the runs of database schema 1 and of export 1. The next write converts one.
 * Such a run has its current attempt, and what that had not superseded of the earlier ones, all
 * together. The latter become one hidden attempt. The head keeps the current one's old number, by
 * which the catalog's pages tell the two apart. */
#ifndef CAL_SCHEMA1_H
#define CAL_SCHEMA1_H

#include "server/runs/head.h"

/* The slots, and the places in the list. */
enum { CAL_SCHEMA_1_EARLIER, CAL_SCHEMA_1_CURRENT };

int cal_schema_1_read_head(const msgpack_object *value, struct cal_head *head,
                           struct cal_error *err);

#endif
