/* handlers.h: what the daemon can be asked. A handler sees values in and values out, and no socket.
 * A new method is a function and a row in handlers.c. */
#ifndef CAL_HANDLERS_H
#define CAL_HANDLERS_H

#include "server/access/grant.h"
#include "server/handlers/session.h"
#include "server/runs/snapshot.h"
#include "server/runs/transaction.h"

struct cal_call {
    const msgpack_object *params;
    struct cal_session *session; /* NULL over HTTP, which only reads */
    const struct cal_grant *grant;
    int64_t arrived_ms; /* since 1970 */
    uint64_t asked_ns;  /* by `uv_hrtime`: when all that came before it had taken effect */
    bool in_haste; /* a query may give CAL_TAKES_LONG, to be run again where it holds up no other */
    struct cal_buffer result; /* packed; after an error, the `faults` of `cal_error_pack` */
};

/* Runs on one of several threads, beside writes. */
typedef int cal_query(struct cal_store *store, struct cal_call *call, struct cal_error *err);

/* Runs on the writing thread, in a transaction that other calls share. It may refuse its input
 * only before it changes anything; any other failure undoes the whole transaction. It may give
 * CAL_GOES_ON, to be run again after the commit, but only if its method has a query too. */
enum { CAL_GOES_ON = 1 };
typedef int cal_write(struct cal_transaction *tx, struct cal_call *call, struct cal_error *err);

enum cal_trait {
    CAL_SLOW = 1,     /* its query runs on the solving threads, so that it holds up no quick one */
    CAL_NO_RUN = 2,   /* it has no "run", and itself keeps a token within its prefix */
    CAL_RPC_ONLY = 4, /* it needs the session, so HTTP cannot call it though it only reads */
    CAL_GROWS = 8,    /* it needs room on the disk */
    CAL_SHARES = 16,  /* a call that waits for an equal one can have its answer */
};

/* A method with both does its slow part as a query first, so that it holds up no other write. */
struct cal_handler {
    const char *name;
    unsigned scope; /* one CAL_MAY_*; 0 for `auth`, which the gateway answers */
    cal_query *query;
    cal_write *write;
    unsigned traits;
};

enum { CAL_MAX_HANDLERS = 32 };
extern const struct cal_handler cal_handlers[];
extern const size_t cal_n_handlers;

/* Not a method: the daemon calls it with `run` and `connection` when that has closed. */
extern const struct cal_handler cal_leave_handler;

/* Fails with CAL_EDENIED unless the call's grant has the method's scope and covers its "run". */
int cal_handler_permit(const struct cal_handler *handler, const struct cal_call *call,
                       struct cal_error *err);

/* Fails with CAL_ENOTFOUND and a list of the methods. */
int cal_handler_find(struct cal_text name, const struct cal_handler **out, struct cal_error *err);

/* Claims the "run" and the "writer" of a write, which may touch no others. */
int cal_call_claim(const struct cal_call *call, struct cal_transaction *tx, struct cal_error *err);

/* As `cal_writer_load`, for an id that the call gives. */
int cal_call_writer(const struct cal_call *call, struct cal_store *store, struct cal_text id,
                    struct cal_writer *out, struct cal_error *err);

/* Whether a write's error is its caller's fault or a damaged record's, and so leaves the
 * transaction sound. */
bool cal_is_refusal(int code);

/* Solves `run` with a map of options as `solve` takes them, into the call's result. An `attempt`
 * that is not absent replaces theirs. */
int cal_solve_run(struct cal_store *store, struct cal_text run, struct cal_text attempt,
                  const msgpack_object *options, struct cal_call *call, struct cal_error *err);

cal_query cal_query_explain, cal_query_save, cal_query_solution, cal_query_solutions,
    cal_query_diff;
cal_write cal_write_save, cal_write_delete_solution;
cal_query cal_query_ping, cal_query_runs, cal_query_stats, cal_query_solve, cal_query_graph;
cal_query cal_query_history, cal_query_backup, cal_query_export, cal_query_import,
    cal_query_attempts, cal_query_join;
cal_write cal_write_import, cal_write_owner;
cal_write cal_write_observe, cal_write_declare, cal_write_graph, cal_write_delete;

#endif
