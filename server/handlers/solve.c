/* `solve` and `explain`: hand a run's graph and window to the solver. */
#include "proto/solving/solve.h"

#include <uv.h>

#include "server/base/meter.h"
#include "server/base/metrics.h"
#include "server/handlers/answers.h"
#include "server/handlers/handlers.h"

struct question {
    struct cal_solve_request request;
    bool explains, has_graph;
    struct cal_buffer key; /* all that was asked */
    struct cal_moment asked;
};

static int recall(struct cal_store *store, struct question *question, struct cal_buffer *out,
                  bool *known, struct cal_error *err)
{
    int rc = cal_snapshot_peek(store, question->request.run, question->request.attempt,
                               &question->asked.stamp, &question->has_graph, err);
    if (rc)
        return rc;
    *known = cal_answers_recall(cal_buffer_text(&question->key), question->asked, out, err);
    return *known ? err->code : 0;
}

/* Without a graph each tensor is solved alone, so to explain one needs no other. Overrides do: each
 * must match something. */
static int load_snapshot(struct cal_store *store, const struct question *question,
                         struct cal_snapshot *snapshot, struct cal_error *err)
{
    const struct cal_solve_request *request = &question->request;
    struct cal_snapshot_request wanted = {.run = request->run,
                                          .attempt = request->attempt,
                                          .steps = request->steps,
                                          .purpose = CAL_TO_SOLVE};
    struct cal_names one = {0};
    if (question->explains && request->tensor.size && !question->has_graph && !request->overrides &&
        !cal_names_add(&one, request->tensor, &(uint32_t){0}, NULL))
        wanted.tensors = &one;
    int rc = cal_snapshot_load(snapshot, store, &wanted, err);
    if (!rc && wanted.tensors &&
        (snapshot->graph.size || !cal_window_has(&snapshot->window, request->tensor))) {
        cal_snapshot_fini(snapshot);
        wanted.tensors = NULL;
        rc = cal_snapshot_load(snapshot, store, &wanted, err);
    }
    cal_names_fini(&one);
    return rc;
}

static int solve(struct cal_store *store, struct question *question, struct cal_buffer *out,
                 struct cal_error *err)
{
    struct cal_solve_request request = question->request;
    struct cal_snapshot snapshot;
    msgpack_unpacked graph = {0}, target = {0};
    uint64_t began_ns = uv_hrtime();
    int rc = load_snapshot(store, question, &snapshot, err);
    if (!rc && snapshot.graph.size)
        rc = cal_meter_unpack(cal_buffer_text(&snapshot.graph), &graph, err);
    if (!rc && snapshot.target.size && !request.target) {
        rc = cal_meter_unpack(cal_buffer_text(&snapshot.target), &target, err);
        request.target = &target.data;
    }
    if (!rc) {
        cal_metric_add(CAL_METRIC_SOLVES, 1);
        rc = err->code = (question->explains ? cal_explain_answer : cal_solve_answer)(
            &request, snapshot.graph.size ? &graph.data : NULL, &snapshot.window, out, err);
        if (rc == CAL_EUNSOLVABLE && snapshot.attempt->batches == 0 &&
            snapshot.run.head.n_attempts > 1)
            cal_error_prefix(
                err, "attempt \"%s\" has had no batch, and `calibrant attempts` lists others",
                snapshot.attempt->id.bytes);
        /* The run may have changed since the answer was looked for. */
        if ((rc == 0 || rc == CAL_EUNSOLVABLE) && !out->failed)
            cal_answers_keep(cal_buffer_text(&question->key),
                             (struct cal_moment){snapshot.stamp, began_ns}, cal_buffer_text(out),
                             err);
    }
    msgpack_unpacked_destroy(&target);
    msgpack_unpacked_destroy(&graph);
    cal_snapshot_fini(&snapshot);
    return rc;
}

static int answer(struct cal_store *store, struct cal_text run, struct cal_text attempt,
                  const msgpack_object *options, bool explains, struct cal_call *call,
                  struct cal_error *err)
{
    struct question question = {.explains = explains, .asked.time_ns = call->asked_ns};
    struct cal_buffer *out = &call->result;
    int rc = cal_solve_request_read(options, &question.request, err);
    if (rc)
        return rc;
    if (run.bytes)
        question.request.run = run;
    if (attempt.bytes)
        question.request.attempt = attempt;
    if (!question.request.run.bytes)
        return CAL_FAIL(err, CAL_EINVALID, "key \"run\" is missing");
    cal_pack_bool(&question.key, explains);
    cal_pack_text(&question.key, question.request.run);
    cal_pack_text(&question.key, question.request.attempt);
    cal_pack_object(&question.key, options);
    bool known = false;
    if (!(rc = cal_buffer_check(&question.key, err)) &&
        !(rc = recall(store, &question, out, &known, err)) && !known)
        rc = solve(store, &question, out, err);
    cal_buffer_fini(&question.key);
    return rc;
}

int cal_solve_run(struct cal_store *store, struct cal_text run, struct cal_text attempt,
                  const msgpack_object *options, struct cal_call *call, struct cal_error *err)
{
    return answer(store, run, attempt, options, false, call, err);
}

int cal_query_solve(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    return answer(store, (struct cal_text){0}, (struct cal_text){0}, call->params, false, call,
                  err);
}

int cal_query_explain(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    return answer(store, (struct cal_text){0}, (struct cal_text){0}, call->params, true, call, err);
}
