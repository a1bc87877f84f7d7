#include "proto/solve.h"

#include <stdlib.h>

#include "proto/graph.h"
#include "proto/read.h"
#include "proto/solution.h"

int cal_solve_request_read(const msgpack_object *params, struct cal_solve_request *out,
                           struct cal_error *err)
{
    struct cal_solve_request request = {.steps = CAL_SPAN_EMPTY};
    struct cal_text target = cal_text_of("int8"), method = cal_text_of("auto");
    const struct cal_field fields[] = {
        {"run", cal_read_name, &request.run, CAL_OPTIONAL},
        {"steps", cal_read_span, &request.steps, CAL_OPTIONAL},
        {"target", cal_read_name, &target, CAL_OPTIONAL},
        {"method", cal_read_name, &method, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(params, fields, CAL_COUNT(fields), err);
    if (!rc)
        rc = cal_target_find(target, &request.target, err);
    if (!rc)
        rc = cal_method_find(method, &request.method.kind, err);
    if (!rc)
        *out = request;
    return rc;
}

int cal_graph_check(const msgpack_object *graph, struct cal_error *err)
{
    struct cal_graph read = {0};
    int rc = cal_graph_read(graph, &read, err);
    cal_graph_fini(&read);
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
    return cal_graph_add_tensors(out, names, n, err);
}

int cal_solve_answer(const struct cal_solve_request *request, const msgpack_object *graph,
                     const struct cal_window *window, struct cal_buffer *out, struct cal_error *err)
{
    struct cal_graph read = {0};
    struct cal_solver solver = {0};
    struct cal_problem problem = {&read, window, request->target, request->method};
    size_t size = out->size;
    int rc = graph ? cal_graph_read(graph, &read, err) : list_tensors(window, &read, err);
    if (!rc)
        rc = cal_solve(&solver, &problem, err);
    if (!rc)
        cal_solution_pack(&solver, out);
    else if (rc == CAL_EUNSOLVABLE)
        cal_faults_pack(&solver, out);
    if (out->failed) {
        out->size = size;
        rc = CAL_FAIL_NOMEM(err);
    }
    cal_solver_fini(&solver);
    cal_graph_fini(&read);
    return rc;
}
