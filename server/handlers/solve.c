/* `solve`: hands a run's graph and window to the solver. */
#include "proto/solve.h"

#include "proto/frame.h"
#include "server/handlers/handlers.h"
#include "server/runs/view.h"

int cal_query_solve(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct cal_solve_request request;
    int rc = cal_solve_request_read(call->params, &request, err);
    if (rc)
        return rc;
    if (!request.run.bytes)
        return CAL_FAIL(err, CAL_EINVALID, "key \"run\" is missing");
    struct cal_view view;
    msgpack_unpacked graph = {0};
    rc = cal_view_load(&view, store, request.run, request.steps, CAL_TO_SOLVE, err);
    if (!rc && view.graph.size)
        rc = cal_unpack(cal_buffer_text(&view.graph), &graph, err);
    if (!rc)
        rc = cal_solve_answer(&request, view.graph.size ? &graph.data : NULL, &view.window,
                              &call->result, err);
    msgpack_unpacked_destroy(&graph);
    cal_view_fini(&view);
    return rc;
}
