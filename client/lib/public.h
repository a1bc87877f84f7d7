#ifndef CAL_CLIENT_PUBLIC_H
#define CAL_CLIENT_PUBLIC_H

#include "solver/stats/public.h"
#include "solver/types/public.h"

/* The client. Any thread may use a client and its runs, and so may a forked child, which starts
 * with nothing unsent. Calls that observe never wait for the network: a thread of the run sends,
 * reconnects and resends, and while the daemon is away summaries merge in bounded memory. */
struct cal_client;
struct cal_run;

struct cal_client_options {
    /* HOST:PORT, or several with commas. NULL for CALIBRANT_ADDR, or else the daemon that Python
     * has started for this user, or else 127.0.0.1:7341. */
    const char *address;
    /* How long a call that waits bears an unreachable daemon. With 0 that is 10 s, and 120 s for
     * flushing a run that the daemon has answered before. */
    int timeout_ms;
    int answer_timeout_ms; /* how long a query waits for its answer; 0 for 600,000 */

    /* For each of these, NULL stands for the variable named. */
    const char *token;      /* CALIBRANT_TOKEN: the secret */
    const char *token_file; /* CALIBRANT_TOKEN_FILE: holds it instead; read at each connection */
    const char *tls_ca; /* CALIBRANT_TLS_CA: PEM certificates to trust in place of the system's */
    const char *tls; /* CALIBRANT_TLS: "on", "off", or "auto": with `tls_ca` or beyond loopback */
};

/* Does not connect yet, so the daemon may start later. `options` may be NULL. */
CAL_API int cal_client_open(const struct cal_client_options *options, struct cal_client **out,
                            struct cal_error *err);

/* Close the client's runs first. */
CAL_API void cal_client_close(struct cal_client *client);

/* Calls any method of the protocol with a JSON map (NULL for an empty one), and waits. `*result`
 * is JSON for the caller to free(): the answer, or the daemon's whole error, or else NULL. */
CAL_API int cal_client_call(struct cal_client *client, const char *method, const char *params_json,
                            char **result, struct cal_error *err);

/* Who writes.
 *
 *     attempt  n_ranks            The handle
 *     NULL     0                  joins the writers that run with it, but no earlier job
 *     NULL     CAL_FROM_LAUNCHER  starts an attempt, as the rank that the launcher says it is
 *     NULL     1                  starts an attempt alone, under any launcher
 *     given    any                writes to that attempt, and reads it */
struct cal_run_options {
    const char *attempt; /* shared by the ranks of one start of a job */
    int rank, n_ranks;   /* both 0 if ranks are not declared, and so no solve waits for one */
};

/* torchrun, Slurm, Open MPI or PMI. Under none of them the process is alone. */
enum { CAL_FROM_LAUNCHER = -1 };

/* `options` may be NULL. The daemon creates the run when it first gets something for it. A NULL
 * `name` gives the job one of its own, which is common to its ranks and goes to standard error. */
CAL_API int cal_run_open(struct cal_client *client, const char *name,
                         const struct cal_run_options *options, struct cal_run **out,
                         struct cal_error *err);

/* These last until the run is closed. The attempt is the one that the handle's queries read. It is
 * NULL until the daemon has told it, and for a handle that only reads, which gets the current one.
 */
CAL_API const char *cal_run_name(const struct cal_run *run);
CAL_API const char *cal_run_attempt(struct cal_run *run);

/* Tries the daemon once, for 5 s at most, and fails unless it would take this run's batches. After
 * CAL_EUNAVAILABLE a job may go on: what it observes waits for the daemon. */
CAL_API int cal_run_check(struct cal_run *run, struct cal_error *err);

/* Flushes, and frees the run whatever the result. It fails if anything was not stored, and says
 * how much: in `err`, or on standard error if `err` is NULL. What is unsent then goes to a private
 * file, which the next client sends. Runs that are still open at exit() are treated alike. */
CAL_API int cal_run_close(struct cal_run *run, struct cal_error *err);

/* Sends a graph, given as JSON, and waits for the daemon's verdict. The second also names the
 * target that solves default to: a name, a table as JSON, or NULL. */
CAL_API int cal_run_set_graph(struct cal_run *run, const char *graph_json, struct cal_error *err);
CAL_API int cal_run_set_graph_for(struct cal_run *run, const char *graph_json, const char *target,
                                  struct cal_error *err);

/* An activation's summaries add up. Of a weight's, those of the highest step count. */
enum cal_role { CAL_ACTIVATION, CAL_WEIGHT };
enum { CAL_NO_STEP = -1 };

/* Gives the id by which the calls below know a tensor: the same one for the same name. */
CAL_API int cal_run_tensor(struct cal_run *run, const char *name, enum cal_role role, uint32_t *id,
                           struct cal_error *err);

/* Summarizes `tensor` as `cal_summary_add` does, and queues the summary. */
CAL_API int cal_run_observe(struct cal_run *run, uint32_t id, int64_t step,
                            const struct cal_tensor *tensor,
                            const struct cal_observe_options *options, struct cal_error *err);

/* Queues a copy of a summary. */
CAL_API int cal_run_add_summary(struct cal_run *run, uint32_t id, int64_t step,
                                const struct cal_summary *summary, struct cal_error *err);

/* Queues `ranges[i]` for tensor `ids[i]`. */
CAL_API int cal_run_add_ranges(struct cal_run *run, const uint32_t *ids, int64_t step,
                               const struct cal_range *ranges, size_t n, struct cal_error *err);

/* Waits until the daemon has answered for all that was queued before the call. Fails with
 * CAL_EUNAVAILABLE after the client's timeout without progress, or at once with
 * CAL_EUNAUTHENTICATED or CAL_EDENIED, and keeps what is unsent; or with
 * the daemon's error if it refused a batch since the last flush. */
CAL_API int cal_run_flush(struct cal_run *run, struct cal_error *err);

/* Counts of observations, and of the merged summaries that carried the stored ones. What is
 * neither stored nor refused is still unsent. */
struct cal_progress {
    uint64_t queued, stored, refused;
    uint64_t summaries_stored;
};

CAL_API struct cal_progress cal_run_progress(struct cal_run *run);

/* Flushes, then gets a tensor's summary over all steps. `out` is for `cal_summary_fini`. */
CAL_API int cal_run_stats(struct cal_run *run, const char *tensor, struct cal_summary *out,
                          struct cal_error *err);

/* The type that a solve selected. All of it belongs to the solution. */
struct cal_selected {
    const char *type;   /* in MLIR's syntax; NULL for a tensor left in float */
    const char *scheme; /* such as "per-layer"; NULL in float */
    int axis;           /* -1 without one */
    size_t n;           /* scales and zero points */
    const double *scales;
    const int64_t *zero_points;
};

struct cal_solution;

/* Flushes, then solves. It fails if any of this handle's observations were refused, as the scales
 * could be wrong. `options_json` is NULL or a map of the `solve` method's other keys.
 * It allows no rewrites, so the types hold for the graph as it is. */
CAL_API int cal_run_solve(struct cal_run *run, const char *options_json, struct cal_solution **out,
                          struct cal_error *err);
CAL_API void cal_solution_free(struct cal_solution *solution);

/* The name of tensor `index`, or NULL past the last. */
CAL_API const char *cal_solution_name(const struct cal_solution *solution, size_t index);

/* A tensor's type, or NULL if the solution has no such tensor. */
CAL_API const struct cal_selected *cal_solution_tensor(const struct cal_solution *solution,
                                                       const char *tensor);

/* The type in which op `op` takes its operand `input`, or NULL if that is the tensor's own. */
CAL_API const struct cal_selected *cal_solution_use(const struct cal_solution *solution,
                                                    const char *op, int input);

/* Solving in the caller's process, with no daemon. */

/* A model's graph, read once for any number of solves on any threads. */
struct cal_model;

CAL_API int cal_model_parse(const char *graph_json, struct cal_model **out, struct cal_error *err);
CAL_API void cal_model_free(struct cal_model *model);

/* What was observed of one tensor. */
struct cal_statistic {
    const char *tensor;
    const struct cal_summary *summary;
    bool weight;
};

/* The types that a solve selected. It borrows nothing. */
struct cal_typing;

/* Selects the types that a daemon with these `n` statistics would. With a NULL model each tensor
 * is solved alone. `options_json` is NULL or a map of the `solve` method's keys. Like
 * `cal_run_solve`, it allows no rewrites. */
CAL_API int cal_model_solve(const struct cal_model *model, const struct cal_statistic *statistics,
                            size_t n, const char *options_json, struct cal_typing **out,
                            struct cal_error *err);
CAL_API void cal_typing_free(struct cal_typing *typing);

/* The name of tensor `index`, or NULL past the last. */
CAL_API const char *cal_typing_name(const struct cal_typing *typing, size_t index);

/* A tensor's type, which belongs to the typing; NULL if it stays in float or does not exist. */
CAL_API const struct cal_type *cal_typing_tensor(const struct cal_typing *typing,
                                                 const char *tensor);

/* The type in which the op that gives the tensor `result` takes its operand `input`, or NULL if
 * that is the operand's own. */
CAL_API const struct cal_type *cal_typing_use(const struct cal_typing *typing, const char *result,
                                              int input);

#endif
