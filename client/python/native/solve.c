/* solve.c: the daemon's answer to `solve`, from summaries that the caller holds. */
#include "client/python/native/native.h"

#include "client/lib/model.h"
#include "proto/frame.h"
#include "proto/solving/solution.h"
#include "proto/solving/solve.h"
#include "solver/base/words.h"
#include "solver/methods/outliers.h"

struct call {
    PyObject *summaries[2]; /* activations and weights: dicts that nothing else changes */
    struct cal_py_message graph, options, solution;
    const msgpack_object *given_graph; /* or NULL */
    struct cal_summary *copies;        /* so that the solve needs no GIL */
    size_t n_copies;
    struct cal_loan loan;
};

static void call_fini(struct call *call)
{
    cal_loan_fini(&call->loan);
    for (size_t i = 0; i < call->n_copies; i++)
        cal_summary_fini(&call->copies[i]);
    free(call->copies);
    cal_py_message_fini(&call->solution);
    cal_py_message_fini(&call->options);
    cal_py_message_fini(&call->graph);
}

static int lend_one(struct call *call, PyObject *key, PyObject *value, bool weight)
{
    Py_ssize_t size = 0;
    const char *name = PyUnicode_AsUTF8AndSize(key, &size);
    if (!name || cal_py_summary_copy(value, &call->copies[call->n_copies]))
        return -1;
    struct cal_error err;
    if (!cal_loan_add(&call->loan, (struct cal_text){name, (size_t)size},
                      &call->copies[call->n_copies++], weight, &err))
        return 0;
    cal_py_raise(&err, NULL);
    return -1;
}

static int lend(struct call *call)
{
    Py_ssize_t n = PyDict_Size(call->summaries[0]) + PyDict_Size(call->summaries[1]);
    if (!(call->copies = calloc((size_t)n + 1, sizeof *call->copies))) {
        PyErr_NoMemory();
        return -1;
    }
    PyObject *key, *value;
    for (int weight = 0; weight < 2; weight++)
        for (Py_ssize_t at = 0; PyDict_Next(call->summaries[weight], &at, &key, &value);)
            if (lend_one(call, key, value, weight))
                return -1;
    return 0;
}

static int check(struct call *call, const struct cal_solve_request *request, struct cal_error *err)
{
    struct cal_question question = {0};
    struct cal_solution solution = {0};
    int rc = cal_solution_read(&call->solution.unpacked.data, &solution, err);
    if (!rc && !(rc = cal_question_read(&question, request, call->given_graph, NULL,
                                        cal_loan_window(&call->loan), err)))
        rc = cal_solution_fits(&solution, &question.problem, err);
    cal_question_fini(&question);
    cal_solution_fini(&solution);
    return rc;
}

static PyObject *answer(struct call *call, bool checks)
{
    struct cal_solve_request request;
    struct cal_buffer out = {0};
    struct cal_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = cal_local_request_read(&call->options.unpacked.data, &request, &err);
    if (!rc && checks)
        rc = check(call, &request, &err);
    else if (!rc)
        rc = (request.tensor.size ? cal_explain_answer : cal_solve_answer)(
            &request, call->given_graph, cal_loan_window(&call->loan), &out, &err);
    PyEval_RestoreThread(thread);
    msgpack_unpacked faults = {0};
    bool has_faults = rc && out.size && !cal_unpack_answer(cal_buffer_text(&out), &faults, NULL);
    PyObject *result = rc       ? cal_py_raise(&err, has_faults ? &faults.data : NULL)
                       : checks ? Py_NewRef(Py_None)
                                : cal_py_unpack_bytes(cal_buffer_text(&out));
    msgpack_unpacked_destroy(&faults);
    cal_buffer_fini(&out);
    return result;
}

/* Given a solution too, it only checks that this fits the graph and the weights. */
static PyObject *solve(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct call call = {0};
    PyObject *graph, *options, *solution = Py_None, *result = NULL;
    if (!PyArg_ParseTuple(args, "OO!O!O|O", &graph, &PyDict_Type, &call.summaries[0], &PyDict_Type,
                          &call.summaries[1], &options, &solution))
        return NULL;
    call.given_graph = graph == Py_None ? NULL : &call.graph.unpacked.data;
    if (!cal_py_message_init(&call.graph, graph) && !cal_py_message_init(&call.options, options) &&
        !cal_py_message_init(&call.solution, solution) && !lend(&call))
        result = answer(&call, solution != Py_None);
    call_fini(&call);
    return result;
}

/* The solver's lists of names: its choices, and the ops of some traits. */
static PyObject *list_names(void)
{
    struct cal_buffer out = {0};
    struct cal_record record = cal_record_open(&out);
    cal_choices_pack(&record);
    const char *const keys[] = {"views", "products", "recurrent"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        struct cal_list list = cal_list_open(cal_record_key(&record, keys[i]));
        for (const struct cal_traits *row = cal_op_table; row->ops; row++) {
            const bool has[] = {row->view, row->product, row->recurrent};
            const char *ops = has[i] ? row->ops : NULL;
            for (struct cal_text op = cal_next_word(&ops); op.size; op = cal_next_word(&ops))
                cal_pack_text(cal_list_item(&list), op);
        }
    }
    PyObject *names = out.failed ? PyErr_NoMemory() : cal_py_unpack_bytes(cal_buffer_text(&out));
    cal_buffer_fini(&out);
    return names;
}

int cal_py_add_solve(PyObject *module)
{
    static PyMethodDef functions[] = {{"solve", solve, METH_VARARGS, NULL}, {0}};
    PyObject *names = list_names();
    int rc = PyModule_AddObjectRef(module, "names", names);
    Py_XDECREF(names);
    return rc || PyModule_AddIntConstant(module, "SURE_MASK", (long)CAL_SURE_MASK)
               ? -1
               : PyModule_AddFunctions(module, functions);
}
