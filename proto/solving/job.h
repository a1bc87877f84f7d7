/* job.h: one solve, from a request's parameters to a solver that holds the types. */
#ifndef CAL_PROTO_JOB_H
#define CAL_PROTO_JOB_H

#include "proto/solving/solve.h"
#include "solver/solve/solver.h"

/* A problem with all that it points to. A zeroed one is empty, and it must not be moved. */
struct cal_job {
    struct cal_arena arena;
    struct cal_graph graph; /* unless the caller brings one */
    bool has_graph;         /* and not only the tensors of a window */
    struct cal_target target;
    struct cal_problem problem;
    struct cal_solver solver;
};

void cal_job_fini(struct cal_job *job);

/* Fills in `problem`, which borrows all the arguments. The last three may be NULL: without a
 * `graph` it lists the window's tensors, and `read` is `graph` if that was read before. */
int cal_job_pose(struct cal_job *job, const struct cal_solve_request *request,
                 const msgpack_object *graph, const struct cal_graph *read,
                 const struct cal_window *window, struct cal_error *err);

/* Solves a posed job and appends the answer to `solve`, or to `explain` if the request names a
 * tensor. Failures are as in `cal_solve_answer`. */
int cal_job_answer(struct cal_job *job, const struct cal_solve_request *request,
                   struct cal_buffer *out, struct cal_error *err);

#endif
