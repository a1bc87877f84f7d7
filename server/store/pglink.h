/* pglink.h: a connection to PostgreSQL. Statements are queued, and travel together.
 * Close it after any failure. No message holds the URL, which may hold a password. */
#ifndef CAL_PGLINK_H
#define CAL_PGLINK_H

#include <libpq-fe.h>

#include "solver/base/error.h"
#include "solver/base/text.h"

struct cal_pglink {
    PGconn *connection; /* NULL while closed */
    int timeout_ms;     /* of silence, after which the database counts as lost */
    size_t n_queued, queued_bytes;
    bool warned;
};

int cal_pglink_check_url(const char *url, struct cal_error *err);

/* Finds the primary among the URL's hosts. */
int cal_pglink_open(struct cal_pglink *link, const char *url, struct cal_error *err);
void cal_pglink_close(struct cal_pglink *link);

/* Whether an idle link is open and has not been hung up on. */
bool cal_pglink_is_alive(struct cal_pglink *link);

int cal_pglink_queue_sql(struct cal_pglink *link, const char *sql, struct cal_error *err);
int cal_pglink_queue_prepare(struct cal_pglink *link, const char *name, const char *sql,
                             struct cal_error *err);

enum { CAL_PG_MOST_PARAMS = 5 };

/* Parameters and results are binary. */
int cal_pglink_queue(struct cal_pglink *link, const char *name, const struct cal_text *params,
                     int n, struct cal_error *err);

typedef void cal_pgrow_taker(void *context, const PGresult *rows, int row);

/* Runs all that is queued, and hands each row to `take`. A warning counts as a failure. */
int cal_pglink_run(struct cal_pglink *link, cal_pgrow_taker *take, void *context,
                   struct cal_error *err);

struct cal_text cal_pgrow_text(const PGresult *rows, int row, int column);
int64_t cal_pgrow_int(const PGresult *rows, int row, int column); /* of a bigint */

#endif
