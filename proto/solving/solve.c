#include "proto/solving/solve.h"

#include "proto/read.h"
#include "proto/solving/job.h"
#include "proto/solving/target.h"
#include "proto/solving/word.h"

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
        {"attempt", cal_read_name, &request.attempt, CAL_OPTIONAL},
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

int cal_local_request_read(const msgpack_object *params, struct cal_solve_request *out,
                           struct cal_error *err)
{
    int rc = cal_solve_request_read(params, out, err);
    if (!rc && (out->run.size || out->attempt.size || !cal_span_is_empty(out->steps)))
        return CAL_FAIL(err, CAL_EINVALID,
                        "a run and its steps need a daemon; solve the run there");
    return rc;
}

int cal_graph_check(const msgpack_object *graph, struct cal_error *err)
{
    struct cal_job job = {0};
    int rc =
        cal_job_pose(&job, &(struct cal_solve_request){.floor_db = NAN}, graph, NULL, NULL, err);
    if (!rc && job.problem.overrides.n)
        rc = cal_solver_prepare(&job.solver, &job.problem, err);
    cal_job_fini(&job);
    return rc;
}

static int answer(const struct cal_solve_request *request, const msgpack_object *graph,
                  const struct cal_window *window, struct cal_buffer *out, struct cal_error *err)
{
    struct cal_job job = {0};
    int rc = cal_job_pose(&job, request, graph, NULL, window, err);
    if (!rc)
        rc = cal_job_answer(&job, request, out, err);
    cal_job_fini(&job);
    return rc;
}

int cal_solve_answer(const struct cal_solve_request *request, const msgpack_object *graph,
                     const struct cal_window *window, struct cal_buffer *out, struct cal_error *err)
{
    if (request->tensor.size)
        return CAL_FAIL(err, CAL_EINVALID, "the key \"tensor\" is for explain, not for solve");
    return answer(request, graph, window, out, err);
}

int cal_explain_answer(const struct cal_solve_request *request, const msgpack_object *graph,
                       const struct cal_window *window, struct cal_buffer *out,
                       struct cal_error *err)
{
    if (!request->tensor.size)
        return CAL_FAIL(err, CAL_EINVALID, "key \"tensor\" is missing");
    return answer(request, graph, window, out, err);
}
