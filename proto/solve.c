#include "proto/solve.h"

#include "proto/graph.h"
#include "proto/override.h"
#include "proto/pack.h"
#include "proto/read.h"
#include "proto/solution.h"
#include "proto/target.h"
#include "solver/export/export.h"

/* A problem with all that it points to. A zeroed one is empty. */
struct job {
    struct cal_graph graph;
    struct cal_target target;
    struct cal_problem problem;
    struct cal_solver solver;
};

static void job_fini(struct job *job)
{
    cal_solver_fini(&job->solver);
    cal_graph_fini(&job->graph);
}

static int read_options(struct job *job, const struct cal_solve_request *request,
                        const msgpack_object *graph, struct cal_error *err)
{
    static const msgpack_object int8 = {MSGPACK_OBJECT_STR, {.str = {4, "int8"}}};
    struct cal_arena *arena = &job->graph.arena;
    int rc = cal_target_read(request->target ? request->target : &int8, arena, &job->target, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "target");
    if (!isnan(request->floor_db))
        job->target.floor_db = request->floor_db;
    job->target.requantizes &= request->requantize;
    job->problem = (struct cal_problem){
        .graph = &job->graph, .target = &job->target, .method = request->method};
    return cal_overrides_read(cal_map_find(graph, "overrides"), request->overrides, arena,
                              &job->problem.overrides, err);
}

static int read_percentile(const msgpack_object *value, void *out, struct cal_error *err)
{
    double percentile = 0;
    if (cal_read_real(value, &percentile, NULL) || !(percentile > 50 && percentile <= 100))
        return cal_read_mismatch(value, "a number over 50 and up to 100", err);
    *(double *)out = percentile;
    return 0;
}

int cal_solve_request_read(const msgpack_object *params, struct cal_solve_request *out,
                           struct cal_error *err)
{
    struct cal_solve_request request = {
        .steps = CAL_SPAN_EMPTY, .floor_db = NAN, .requantize = true};
    struct cal_text method = cal_text_of("auto");
    struct cal_word format = {"json mlir dot slices brief", CAL_SOLVE_SOLUTION};
    const struct cal_field fields[] = {
        {"run", cal_read_name, &request.run, CAL_OPTIONAL},
        {"steps", cal_read_span, &request.steps, CAL_OPTIONAL},
        {"target", cal_read_any, &request.target, CAL_OPTIONAL},
        {"method", cal_read_name, &method, CAL_OPTIONAL},
        {"percentile", read_percentile, &request.method.percentile, CAL_OPTIONAL},
        {"overrides", cal_read_any, &request.overrides, CAL_OPTIONAL},
        {"floor_db", cal_read_floor, &request.floor_db, CAL_OPTIONAL},
        {"requantize", cal_read_bool, &request.requantize, CAL_OPTIONAL},
        {"rescales", cal_read_bool, &request.rescales, CAL_OPTIONAL},
        {"format", cal_read_word, &format, CAL_OPTIONAL},
        {"tensor", cal_read_name, &request.tensor, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(params, fields, CAL_COUNT(fields), err);
    request.format = (enum cal_solve_format)format.index;
    if (!rc)
        rc = cal_method_find(method, &request.method.kind, err);
    if (!rc && request.method.percentile && request.method.kind != CAL_METHOD_PERCENTILE)
        rc = CAL_FAIL(err, CAL_EINVALID, "a percentile needs the method \"percentile\"");
    if (!rc)
        *out = request;
    return rc;
}

int cal_graph_check(const msgpack_object *graph, struct cal_error *err)
{
    struct job job = {0};
    int rc = cal_graph_read(graph, &job.graph, err);
    if (!rc)
        rc = read_options(&job, &(struct cal_solve_request){.floor_db = NAN}, graph, err);
    if (!rc && job.problem.overrides.n)
        rc = cal_solver_prepare(&job.solver, &job.problem, err);
    job_fini(&job);
    return rc;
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

static int pose(struct job *job, const struct cal_solve_request *request,
                const msgpack_object *graph, const struct cal_window *window, struct cal_error *err)
{
    int rc = read_options(job, request, graph, err);
    job->problem.window = window;
    if (rc)
        return rc;
    return graph ? cal_graph_read(graph, &job->graph, err) : list_tensors(window, &job->graph, err);
}

static int finish(struct job *job, int rc, struct cal_buffer *out, size_t size_before,
                  struct cal_error *err)
{
    if (rc == CAL_EUNSOLVABLE)
        cal_faults_pack(&job->solver, out);
    job_fini(job);
    if (!out->failed)
        return rc;
    out->size = size_before;
    return CAL_FAIL_NOMEM(err);
}

static void pack_answer(struct job *job, const struct cal_solve_request *request,
                        struct cal_buffer *out)
{
    if (request->format == CAL_SOLVE_SOLUTION) {
        bool rescales = request->rescales || job->target.integer_only;
        cal_solution_pack(&job->solver, rescales ? CAL_WITH_RESCALES : CAL_WHOLE, out);
    } else if (request->format == CAL_SOLVE_BRIEF) {
        cal_solution_pack(&job->solver, CAL_BRIEF, out);
    } else if (request->format == CAL_SOLVE_SLICES) {
        cal_wanted_slices_pack(&job->solver, out);
    } else {
        struct cal_buffer text = {0};
        (request->format == CAL_SOLVE_MLIR ? cal_export_mlir : cal_export_dot)(&job->solver, &text);
        cal_pack_text(out, cal_buffer_text(&text));
        out->failed |= text.failed;
        cal_buffer_fini(&text);
    }
}

int cal_solve_answer(const struct cal_solve_request *request, const msgpack_object *graph,
                     const struct cal_window *window, struct cal_buffer *out, struct cal_error *err)
{
    if (request->tensor.size)
        return CAL_FAIL(err, CAL_EINVALID, "the key \"tensor\" is for explain, not for solve");
    struct job job = {0};
    size_t size = out->size;
    int rc = pose(&job, request, graph, window, err);
    if (!rc)
        rc = (request->format == CAL_SOLVE_SLICES ? cal_solver_prepare
                                                  : cal_solve)(&job.solver, &job.problem, err);
    if (!rc)
        pack_answer(&job, request, out);
    return finish(&job, rc, out, size, err);
}

int cal_explain_answer(const struct cal_solve_request *request, const msgpack_object *graph,
                       const struct cal_window *window, struct cal_buffer *out,
                       struct cal_error *err)
{
    if (!request->tensor.size)
        return CAL_FAIL(err, CAL_EINVALID, "key \"tensor\" is missing");
    struct job job = {0};
    size_t size = out->size;
    int rc = pose(&job, request, graph, window, err);
    uint32_t tensor = cal_names_find(&job.graph.names, request->tensor);
    if (!rc && tensor == CAL_NO_ID)
        rc = CAL_FAIL(err, CAL_ENOTFOUND, "the %s has no tensor \"%.*s\"", graph ? "graph" : "run",
                      CAL_TEXT_ARG(request->tensor));
    if (!rc)
        rc = cal_solve(&job.solver, &job.problem, err);
    if (!rc)
        cal_explanation_pack(&job.solver, tensor, out);
    return finish(&job, rc, out, size, err);
}
