#include "proto/solving/job.h"

#include "proto/pack.h"
#include "proto/read.h"
#include "proto/solving/explanation.h"
#include "proto/solving/graph.h"
#include "proto/solving/override.h"
#include "proto/solving/solution.h"
#include "proto/solving/target.h"
#include "solver/export/export.h"

void cal_job_fini(struct cal_job *job)
{
    cal_solver_fini(&job->solver);
    cal_graph_fini(&job->graph);
    cal_arena_fini(&job->arena);
}

static int read_target(struct cal_job *job, const struct cal_solve_request *request,
                       struct cal_error *err)
{
    static const msgpack_object int8 = {MSGPACK_OBJECT_STR, {.str = {4, "int8"}}};
    int rc =
        cal_target_read(request->target ? request->target : &int8, &job->arena, &job->target, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "target");
    if (!isnan(request->floor_db))
        job->target.floor_db = request->floor_db;
    job->target.requantizes &= request->requantize;
    return 0;
}

/* A graph of the window's tensors, with no ops. */
static int list_tensors(const struct cal_window *window, struct cal_graph *out,
                        struct cal_error *err)
{
    size_t n_known = window ? window->names->n : 0, n = 0;
    struct cal_text *names = CAL_NEW(&out->arena, struct cal_text, n_known);
    if (!names)
        return CAL_FAIL_NOMEM(err);
    for (uint32_t id = 0; id < n_known; id++)
        if (window->tensors[id].summary.batches > 0)
            names[n++] = cal_names_text(window->names, id);
    if (n == 0)
        return CAL_FAIL(err, CAL_EINVALID, "there is nothing to solve: no graph and no statistics");
    int rc = cal_graph_add_tensors(out, names, n, err);
    return rc ? rc : cal_graph_link(out, err);
}

int cal_job_pose(struct cal_job *job, const struct cal_solve_request *request,
                 const msgpack_object *graph, const struct cal_graph *read,
                 const struct cal_window *window, struct cal_error *err)
{
    job->problem = (struct cal_problem){.graph = read ? read : &job->graph,
                                        .window = window,
                                        .target = &job->target,
                                        .method = request->method};
    job->has_graph = graph;
    int rc = read_target(job, request, err);
    if (!rc && !read)
        rc = graph ? cal_graph_read(graph, &job->graph, err)
                   : list_tensors(window, &job->graph, err);
    return rc ? rc
              : cal_overrides_read(cal_map_find(graph, "overrides"), request->overrides,
                                   &job->arena, &job->problem.overrides, err);
}

static void pack_export(const struct cal_solver *solver,
                        void (*export)(const struct cal_solver *, struct cal_buffer *),
                        struct cal_buffer *out)
{
    struct cal_buffer text = {0};
    export(solver, &text);
    cal_pack_text(out, cal_buffer_text(&text));
    out->failed |= text.failed;
    cal_buffer_fini(&text);
}

static int solve(struct cal_job *job, const struct cal_solve_request *request,
                 struct cal_buffer *out, struct cal_error *err)
{
    struct cal_solver *solver = &job->solver;
    int rc = (request->format == CAL_SOLVE_SLICES ? cal_solver_prepare
                                                  : cal_solve)(solver, &job->problem, err);
    if (rc)
        return rc;
    switch (request->format) {
    case CAL_SOLVE_SOLUTION:
        cal_solution_pack(solver,
                          request->without_channels ? CAL_CHANNELS_NIL : CAL_CHANNELS_LISTED,
                          request->rescales || job->target.integer_only, out);
        break;
    case CAL_SOLVE_BRIEF:
        cal_solution_pack(solver, CAL_CHANNELS_COUNTED, false, out);
        break;
    case CAL_SOLVE_SLICES:
        cal_wanted_slices_pack(solver, out);
        break;
    case CAL_SOLVE_MLIR:
        pack_export(solver, cal_export_mlir, out);
        break;
    case CAL_SOLVE_DOT:
        pack_export(solver, cal_export_dot, out);
        break;
    }
    return 0;
}

static int explain(struct cal_job *job, struct cal_text name, struct cal_buffer *out,
                   struct cal_error *err)
{
    const struct cal_graph *graph = job->problem.graph;
    uint32_t tensor = cal_names_find(&graph->names, name);
    if (tensor == CAL_NO_ID)
        return CAL_FAIL(err, CAL_ENOTFOUND, "the %s has no tensor \"%.*s\"",
                        job->has_graph ? "graph" : "run", CAL_TEXT_ARG(name));
    int rc = cal_solve(&job->solver, &job->problem, err);
    if (!rc)
        cal_explanation_pack(&job->solver, tensor, out);
    return rc;
}

int cal_job_answer(struct cal_job *job, const struct cal_solve_request *request,
                   struct cal_buffer *out, struct cal_error *err)
{
    size_t size = out->size;
    int rc = request->tensor.size ? explain(job, request->tensor, out, err)
                                  : solve(job, request, out, err);
    if (rc == CAL_EUNSOLVABLE)
        cal_faults_pack(&job->solver, out);
    if (!out->failed)
        return rc;
    out->size = size;
    return CAL_FAIL_NOMEM(err);
}
