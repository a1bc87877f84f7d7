/* model.c: the public calls that solve in the caller's process. */
#include <stdlib.h>

#include "proto/frame.h"
#include "proto/json.h"
#include "proto/public.h"
#include "proto/read.h"
#include "proto/solving/graph.h"
#include "proto/solving/job.h"
#include "proto/solving/loan.h"
#include "solver/solve/parts/selected.h"

/* A msgpack value with the bytes that it points into. */
struct document {
    struct cal_buffer bytes;
    msgpack_unpacked unpacked;
};

struct cal_model {
    struct document document;
    struct cal_graph graph;
};

/* Once it is solved, only the job's graph and types are read. */
struct cal_typing {
    struct cal_job job;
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
    return 0;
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
    struct cal_solve_request request;
    struct cal_typing *typing = calloc(1, sizeof *typing);
    int rc = typing ? read_request(&options, options_json, &request, err) : CAL_FAIL_NOMEM(err);
    if (!rc)
        rc = lend(statistics, n, &loan, err);
    if (!rc)
        rc = cal_job_pose(&typing->job, &request, model ? &model->document.unpacked.data : NULL,
                          model ? &model->graph : NULL, cal_loan_window(&loan), err);
    if (!rc)
        rc = cal_solve(&typing->job.solver, &typing->job.problem, err);
    if (rc)
        cal_typing_free(typing);
    else
        *out = typing;
    cal_loan_fini(&loan);
    document_fini(&options);
    return rc;
}

void cal_typing_free(struct cal_typing *typing)
{
    if (typing)
        cal_job_fini(&typing->job);
    free(typing);
}

const char *cal_typing_name(const struct cal_typing *typing, size_t index)
{
    const struct cal_graph *graph = typing->job.problem.graph;
    return index < graph->n_tensors ? cal_graph_name(graph, (uint32_t)index) : NULL;
}

static const struct cal_type *type_of(const struct cal_choice *choice)
{
    return choice ? &choice->type : NULL;
}

const struct cal_type *cal_typing_tensor(const struct cal_typing *typing, const char *tensor)
{
    uint32_t t = cal_names_find(&typing->job.problem.graph->names, cal_text_of(tensor));
    return t == CAL_NO_ID ? NULL : type_of(cal_tensor_choice(&typing->job.solver, t));
}

const struct cal_type *cal_typing_use(const struct cal_typing *typing, const char *result,
                                      int input)
{
    const struct cal_graph *graph = typing->job.problem.graph;
    uint32_t t = cal_names_find(&graph->names, cal_text_of(result));
    uint32_t op = t == CAL_NO_ID ? CAL_NO_ID : graph->tensors[t].producer;
    if (op == CAL_NO_ID || cal_graph_input(graph, op, (uint32_t)input) == CAL_NO_ID)
        return NULL;
    return type_of(cal_use_choice(&typing->job.solver, graph->ops[op].first_use + (uint32_t)input));
}
