#include "client/lib/model.h"

#include <stdlib.h>

#include "proto/frame.h"
#include "proto/json.h"
#include "proto/read.h"
#include "proto/solving/graph.h"
#include "proto/solving/solve.h"

/* A msgpack value with the bytes that it points into. */
struct document {
    struct cal_buffer bytes;
    msgpack_unpacked unpacked;
};

struct cal_model {
    struct document document;
    struct cal_graph graph;
};

struct cal_typing {
    struct cal_solution solution;
};

static int document_parse(struct document *document, const char *json, struct cal_error *err)
{
    int rc = cal_json_read(cal_text_of(json), &document->bytes, err);
    return rc ? rc : cal_unpack_answer(cal_buffer_text(&document->bytes), &document->unpacked, err);
}

static void document_fini(struct document *document)
{
    msgpack_unpacked_destroy(&document->unpacked);
    cal_buffer_fini(&document->bytes);
}

int cal_model_parse(const char *graph_json, struct cal_model **out, struct cal_error *err)
{
    struct cal_model *model = calloc(1, sizeof *model);
    int rc = model ? document_parse(&model->document, graph_json, err) : CAL_FAIL_NOMEM(err);
    if (rc || (rc = cal_graph_read(&model->document.unpacked.data, &model->graph, err)))
        cal_model_free(model);
    else
        *out = model;
    return rc;
}

void cal_model_free(struct cal_model *model)
{
    if (!model)
        return;
    cal_graph_fini(&model->graph);
    document_fini(&model->document);
    free(model);
}

static int read_request(struct document *options, const char *json, struct cal_solve_request *out,
                        struct cal_error *err)
{
    int rc = document_parse(options, json ? json : "{}", err);
    if (rc || (rc = cal_local_request_read(&options->unpacked.data, out, err)))
        return CAL_FAIL_AT(err, rc, "the options");
    if (out->format != CAL_SOLVE_SOLUTION || out->tensor.size || out->rescales)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the options: a typing holds only types; for a format, an explanation or "
                        "rescales, ask a daemon");
    if (out->rewrites && out->rewrites->via.boolean)
        return CAL_FAIL(err, CAL_EINVALID,
                        "the options: a typing holds only types, and no rewrites");
    return 0;
}

void cal_loan_fini(struct cal_loan *loan)
{
    free(loan->window.tensors);
    cal_names_fini(&loan->names);
}

int cal_loan_add(struct cal_loan *loan, struct cal_text tensor, const struct cal_summary *summary,
                 bool weight, struct cal_error *err)
{
    size_t n = loan->names.n;
    uint32_t id = 0;
    if (!CAL_RESERVE(loan->window.tensors, loan->capacity, n + 1))
        return CAL_FAIL_NOMEM(err);
    int rc = cal_name_check(tensor, err);
    if (!rc && !(rc = cal_names_add(&loan->names, tensor, &id, err)) && id != n)
        rc = CAL_FAIL(err, CAL_EINVALID, "%s",
                      loan->window.tensors[id].weight == weight
                          ? "it is given twice"
                          : "it is in both summaries and weights");
    if (rc)
        return CAL_FAIL_AT(err, rc, "tensor \"%.*s\"", (int)tensor.size,
                           tensor.size ? tensor.bytes : "");
    loan->window.tensors[id] =
        (struct cal_observed){.summary = *summary, .steps = CAL_SPAN_EMPTY, .weight = weight};
    return 0;
}

const struct cal_window *cal_loan_window(struct cal_loan *loan)
{
    loan->window.names = &loan->names;
    loan->window.steps = CAL_SPAN_EMPTY;
    return loan->names.n ? &loan->window : NULL;
}

static int lend(const struct cal_statistic *statistics, size_t n, struct cal_loan *loan,
                struct cal_error *err)
{
    int rc = 0;
    for (const struct cal_statistic *at = statistics; n-- > 0 && !rc; at++)
        rc = cal_loan_add(loan, cal_text_of(at->tensor), at->summary, at->weight, err);
    return rc;
}

int cal_model_solve(const struct cal_model *model, const struct cal_statistic *statistics, size_t n,
                    const char *options_json, struct cal_typing **out, struct cal_error *err)
{
    struct document options = {0};
    struct cal_loan loan = {0};
    struct cal_question question = {0};
    struct cal_solve_request request;
    struct cal_typing *typing = calloc(1, sizeof *typing);
    int rc = typing ? read_request(&options, options_json, &request, err) : CAL_FAIL_NOMEM(err);
    if (!rc)
        rc = lend(statistics, n, &loan, err);
    if (!rc)
        rc = cal_question_read(&question, &request, model ? &model->document.unpacked.data : NULL,
                               model ? &model->graph : NULL, cal_loan_window(&loan), err);
    question.target.rewrites = false;
    if (!rc)
        rc = cal_solve(&question.problem, &typing->solution, err);
    if (rc)
        cal_typing_free(typing);
    else
        *out = typing;
    cal_question_fini(&question);
    cal_loan_fini(&loan);
    document_fini(&options);
    return rc;
}

void cal_typing_free(struct cal_typing *typing)
{
    if (typing)
        cal_solution_fini(&typing->solution);
    free(typing);
}

const char *cal_typing_name(const struct cal_typing *typing, size_t index)
{
    return cal_solution_name(&typing->solution, index);
}

const struct cal_type *cal_typing_tensor(const struct cal_typing *typing, const char *tensor)
{
    const struct cal_tensor_entry *found = cal_solution_find(&typing->solution, tensor);
    return found ? found->entry.type : NULL;
}

const struct cal_type *cal_typing_use(const struct cal_typing *typing, const char *result,
                                      int input)
{
    const struct cal_use_entry *found = cal_solution_find_use(&typing->solution, result, input);
    return found ? found->entry.type : NULL;
}
