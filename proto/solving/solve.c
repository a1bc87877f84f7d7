#include "proto/solving/solve.h"

#include "proto/read.h"
#include "proto/solving/graph.h"
#include "proto/solving/needs.h"
#include "proto/solving/override.h"
#include "proto/solving/solution.h"
#include "proto/solving/target.h"
#include "proto/solving/word.h"
#include "solver/base/words.h"
#include "solver/export/export.h"

static int read_percentile(const msgpack_object *value, void *out, struct cal_error *err)
{
    double percentile = 0;
    if (cal_read_real(value, &percentile, NULL) || !(percentile > 50 && percentile <= 100))
        return cal_read_mismatch(value, "a number over 50 and up to 100", err);
    *(double *)out = percentile;
    return 0;
}

static int read_correction(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (cal_read_real(value, out, NULL) || !(fabs(*(double *)out) <= 200))
        return cal_read_mismatch(value, "a number of dB from -200 to 200", err);
    return 0;
}

static int read_budget(const msgpack_object *value, void *out, struct cal_error *err)
{
    if (cal_read_real(value, out, NULL) || !(*(double *)out > 0 && *(double *)out <= 32))
        return cal_read_mismatch(value, "a number of bits over 0 and up to 32", err);
    return 0;
}

static int read_switch(const msgpack_object *value, void *out, struct cal_error *err)
{
    return cal_read_bool(value, &(bool){false}, err) ? CAL_EINVALID : cal_read_any(value, out, err);
}

int cal_solve_request_read(const msgpack_object *params, struct cal_solve_request *out,
                           struct cal_error *err)
{
    struct cal_solve_request request = {
        .steps = CAL_SPAN_EMPTY, .floor_db = NAN, .goal_db = NAN, .requantize = true};
    struct cal_text method = cal_text_of("auto");
    struct cal_word format = {CAL_FORMAT_WORDS, CAL_SOLVE_SOLUTION};
    struct cal_word rounding = {CAL_ROUNDING_WORDS, CAL_WEIGHTS_BALANCED};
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
        {"avx2_safe", read_switch, &request.avx2_safe, CAL_OPTIONAL},
        {"goal_db", cal_read_floor, &request.goal_db, CAL_OPTIONAL},
        {"correction_db", read_correction, &request.correction_db, CAL_OPTIONAL},
        {"bits_per_weight", read_budget, &request.bits_per_weight, CAL_OPTIONAL},
        {"kv_cache", cal_read_bool, &request.kv_cache, CAL_OPTIONAL},
        {"rewrites", read_switch, &request.rewrites, CAL_OPTIONAL},
        {"embeddings", read_switch, &request.embeddings, CAL_OPTIONAL},
        {"rounding", cal_read_word, &rounding, CAL_OPTIONAL},
        {"any_target", cal_read_bool, &request.any_target, CAL_OPTIONAL},
        {"format", cal_read_word, &format, CAL_OPTIONAL},
        {"tensor", cal_read_name, &request.tensor, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(params, fields, CAL_COUNT(fields), err);
    request.format = (enum cal_solve_format)format.index;
    request.rounding = (enum cal_weight_rounding)rounding.index;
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

static int set_serving(struct cal_target *target, const struct cal_solve_request *request,
                       struct cal_error *err)
{
    target->bits_per_weight = request->bits_per_weight;
    target->kv_cache = request->kv_cache;
    if (target->bits_per_weight && !target->mixes)
        return CAL_FAIL(err, CAL_EINVALID,
                        "bits_per_weight needs a target that mixes formats, such as w4a16 or q4_0");
    if (target->kv_cache && !target->cache)
        return CAL_FAIL(err, CAL_EINVALID, "kv_cache needs a target with one, such as fp8");
    if (target->formats && (!isnan(target->goal_db) || request->rescales || target->integer_only))
        return CAL_FAIL(err, CAL_EINVALID,
                        "a target with formats has no goal_db and no rescales; its size is set by "
                        "bits_per_weight");
    return 0;
}

static int read_target(struct cal_question *question, const struct cal_solve_request *request,
                       struct cal_error *err)
{
    struct cal_target *target = &question->target;
    *target = cal_targets[0];
    int rc = request->target ? cal_target_read(request->target, &question->arena, target, err) : 0;
    if (rc)
        return CAL_FAIL_AT(err, rc, "target");
    if (!isnan(request->floor_db))
        target->floor_db = request->floor_db;
    if (!isnan(request->goal_db))
        target->goal_db = request->goal_db;
    if (request->rewrites)
        target->rewrites = request->rewrites->via.boolean;
    if (request->avx2_safe)
        target->avx2_safe = request->avx2_safe->via.boolean;
    if (request->embeddings)
        target->embeddings = request->embeddings->via.boolean;
    target->requantizes &= request->requantize;
    if ((rc = set_serving(target, request, err)))
        return rc;
    /* Rescales and MLIR have no place for rewrites. An integer-only target has rescales, and its
     * explanations and other formats must be of the same solution. */
    if (request->format != CAL_SOLVE_MLIR && !request->rescales && !target->integer_only)
        return 0;
    if (request->rewrites && target->rewrites)
        return CAL_FAIL(err, CAL_EINVALID,
                        "rewrites do not go with mlir, rescales or an integer-only target");
    target->rewrites = false;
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

int cal_question_read(struct cal_question *question, const struct cal_solve_request *request,
                      const msgpack_object *graph, const struct cal_graph *read,
                      const struct cal_window *window, struct cal_error *err)
{
    struct cal_problem *problem = &question->problem;
    *problem = (struct cal_problem){.graph = read ? read : &question->graph,
                                    .window = window,
                                    .target = &question->target,
                                    .method = request->method,
                                    .rounding = request->rounding,
                                    .correction_db = request->correction_db};
    int rc = read_target(question, request, err);
    if (!rc && !read)
        rc = graph ? cal_graph_read(graph, &question->graph, err)
                   : list_tensors(window, &question->graph, err);
    if (rc || (rc = cal_overrides_read(cal_map_find(graph, "overrides"), request->overrides,
                                       &question->arena, &problem->overrides, err)))
        return rc;
    problem->rescales = request->format == CAL_SOLVE_SOLUTION && !request->tensor.size &&
                        (request->rescales || question->target.integer_only);
    problem->explained =
        request->tensor.size ? cal_names_find(&problem->graph->names, request->tensor) : CAL_NO_ID;
    if (request->tensor.size && problem->explained == CAL_NO_ID)
        return CAL_FAIL(err, CAL_ENOTFOUND, "the %s has no tensor \"%.*s\"",
                        graph ? "graph" : "run", CAL_TEXT_ARG(request->tensor));
    return 0;
}

void cal_question_fini(struct cal_question *question)
{
    cal_graph_fini(&question->graph);
    cal_arena_fini(&question->arena);
}

static void pack_words(struct cal_buffer *out, const char *words)
{
    struct cal_list list = cal_list_open(out);
    for (struct cal_text word = cal_next_word(&words); word.size; word = cal_next_word(&words))
        cal_pack_text(cal_list_item(&list), word);
}

void cal_choices_pack(struct cal_record *record)
{
    struct cal_list targets = cal_list_open(cal_record_key(record, "targets"));
    for (const struct cal_target *target = cal_targets; target->name; target++)
        cal_pack_string(cal_list_item(&targets), target->name);
    targets = cal_list_open(cal_record_key(record, "mixing_targets"));
    for (const struct cal_target *target = cal_targets; target->name; target++)
        if (target->mixes)
            cal_pack_string(cal_list_item(&targets), target->name);
    struct cal_list methods = cal_list_open(cal_record_key(record, "methods"));
    for (enum cal_method_kind kind = 0; kind <= CAL_METHOD_ENTROPY; kind++)
        cal_pack_string(cal_list_item(&methods), cal_method_name(kind));
    pack_words(cal_record_key(record, "formats"), CAL_FORMAT_WORDS);
}

static int answer_needs(const struct cal_solve_request *request, struct cal_question *question,
                        struct cal_buffer *out, struct cal_error *err)
{
    const struct cal_graph *graph = question->problem.graph;
    struct cal_need *needs = CAL_NEW(&question->arena, struct cal_need, graph->n_tensors);
    bool *quantized = CAL_NEW(&question->arena, bool, graph->n_uses);
    int rc = needs && quantized
                 ? cal_find_needs(&question->problem, request->any_target, needs, quantized, err)
                 : CAL_FAIL_NOMEM(err);
    if (!rc && out)
        cal_needs_pack(graph, needs, quantized, request->format == CAL_SOLVE_SLICES, out);
    return rc;
}

int cal_graph_check(const msgpack_object *graph, struct cal_error *err)
{
    static const struct cal_solve_request request = {.floor_db = NAN, .goal_db = NAN};
    struct cal_question question = {0};
    int rc = cal_question_read(&question, &request, graph, NULL, NULL, err);
    if (!rc && question.problem.overrides.n)
        rc = answer_needs(&request, &question, NULL, err);
    cal_question_fini(&question);
    return rc;
}

static int answer_solution(enum cal_solve_format format, const struct cal_problem *problem,
                           struct cal_buffer *out, struct cal_error *err)
{
    struct cal_solution solution = {0};
    struct cal_buffer text = {0};
    int rc = cal_solve(problem, &solution, err);
    if (rc == CAL_EUNSOLVABLE) {
        cal_faults_pack(&solution, out);
    } else if (!rc && problem->explained != CAL_NO_ID) {
        cal_explanation_pack(&solution, problem->explained, out);
    } else if (!rc && (format == CAL_SOLVE_MLIR || format == CAL_SOLVE_DOT)) {
        (format == CAL_SOLVE_DOT ? cal_export_dot : cal_export_mlir)(problem->graph, &solution,
                                                                     &text);
        cal_pack_text(out, cal_buffer_text(&text));
    } else if (!rc && format == CAL_SOLVE_PREDICTED) {
        if (problem->graph->n_ops)
            cal_prediction_pack(&solution.predicted, out);
        else
            rc = CAL_FAIL(err, CAL_EINVALID, "a prediction needs a graph with ops");
    } else if (!rc) {
        cal_solution_pack(&solution, format == CAL_SOLVE_BRIEF, out);
    }
    out->failed |= text.failed;
    cal_buffer_fini(&text);
    cal_solution_fini(&solution);
    return rc;
}

static int answer(const struct cal_solve_request *request, const msgpack_object *graph,
                  const struct cal_window *window, struct cal_buffer *out, struct cal_error *err)
{
    struct cal_question question = {0};
    size_t size = out->size;
    bool needs = request->format == CAL_SOLVE_NEEDS || request->format == CAL_SOLVE_SLICES;
    int rc = cal_question_read(&question, request, graph, NULL, window, err);
    if (!rc)
        rc = needs && !request->tensor.size
                 ? answer_needs(request, &question, out, err)
                 : answer_solution(request->format, &question.problem, out, err);
    cal_question_fini(&question);
    if (!out->failed)
        return rc;
    out->size = size;
    return CAL_FAIL_NOMEM(err);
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
