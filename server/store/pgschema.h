/* pgschema.h: the tables on PostgreSQL, and the statements that postgres.c runs by these names.
 * Every number is a bigint. A record is read as its value, checksum, name and number. */
#ifndef CAL_PGSCHEMA_H
#define CAL_PGSCHEMA_H

#include "server/store/pglink.h"
#include "server/store/store.h"

#define CAL_PG_GET "get"               /* kind, name, number */
#define CAL_PG_PUT "put"               /* kind, name, number, checksum, value */
#define CAL_PG_REMOVE "remove"         /* kind, name, first, last */
#define CAL_PG_SCAN_NAME "scan_name"   /* kind, name, number after which, limit */
#define CAL_PG_SCAN_AFTER "scan_after" /* kind, name, number after which, limit */
#define CAL_PG_LOCK "lock" /* keys, parted by commas: a kind's digit and a name in hex */
#define CAL_PG_GET_LOCKED "get_locked" /* the same; a value and a checksum for each, in order */
#define CAL_PG_CONFIRM "confirm" /* a row if there are synchronous standbys, once one has it */

/* Sets a new link up, and checks the database. The writer's creates the tables if need be. */
int cal_pgschema_prepare(struct cal_pglink *link, const struct cal_store *store,
                         struct cal_error *err);

#endif
