/* solve.c: the daemon's answer to `solve`, from summaries that the caller holds. */
#include "client/python/native/native.h"

#include "proto/frame.h"
#include "proto/solving/job.h"
#include "proto/solving/loan.h"
#include "solver/solve/parts/selected.h"
#include "solver/stats/slices.h"

/* A solve of about this many values takes a few milliseconds, which is less than it can take to
 * win the GIL back. It keeps the GIL, and so needs no copies of the summaries. */
enum { FEW_VALUES = 1 << 21, VALUES_A_TENSOR = 1 << 10, VALUES_A_GRAPH_BYTE = 8 };

struct call {
    PyObject *summaries[2]; /* activations and weights: dicts that nothing else changes */
    PyObject *entry_class;
    struct cal_py_message graph, options;
    bool has_graph, keeps_gil;
    struct cal_summary *copies;
    size_t n_copies;
    struct cal_loan loan;
    struct cal_job job;
};

static void call_fini(struct call *call)
{
    cal_job_fini(&call->job);
    cal_loan_fini(&call->loan);
    for (size_t i = 0; i < call->n_copies; i++)
        cal_summary_fini(&call->copies[i]);
    free(call->copies);
    cal_py_message_fini(&call->options);
    cal_py_message_fini(&call->graph);
}

/* Converting anything but a `Summary` may run Python code, and so let another thread in. */
static bool may_keep_gil(const struct call *call)
{
    size_t values = call->graph.bytes.size * VALUES_A_GRAPH_BYTE;
    PyObject *value;
    for (int weight = 0; weight < 2; weight++) {
        for (Py_ssize_t at = 0; PyDict_Next(call->summaries[weight], &at, NULL, &value);) {
            const struct cal_summary *summary = cal_py_summary_of(value);
            if (!summary)
                return false;
            values += VALUES_A_TENSOR + cal_slicing_count(cal_summary_slicing(summary));
        }
    }
    return values < FEW_VALUES;
}

static int lend_one(struct call *call, PyObject *key, PyObject *value, bool weight)
{
    Py_ssize_t size = 0;
    const char *name = PyUnicode_AsUTF8AndSize(key, &size);
    if (!name || (!call->keeps_gil && cal_py_summary_copy(value, &call->copies[call->n_copies])))
        return -1;
    const struct cal_summary *summary =
        call->keeps_gil ? cal_py_summary_of(value) : &call->copies[call->n_copies++];
    struct cal_error err;
    if (!cal_loan_add(&call->loan, (struct cal_text){name, (size_t)size}, summary, weight, &err))
        return 0;
    cal_py_raise(&err, NULL);
    return -1;
}

static int lend(struct call *call)
{
    Py_ssize_t n = PyDict_Size(call->summaries[0]) + PyDict_Size(call->summaries[1]);
    call->keeps_gil = may_keep_gil(call);
    if (!call->keeps_gil && !(call->copies = calloc((size_t)n + 1, sizeof *call->copies))) {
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

static bool is_left_out(const struct cal_choice *choice)
{
    return choice && choice->type.n > 1;
}

/* A copy of an entry with its type packed into the fields that were left out. */
static PyObject *complete(const struct call *call, PyObject *entry, const struct cal_choice *choice)
{
    PyObject *copy = PyObject_CallFunctionObjArgs(call->entry_class, entry, NULL);
    if (copy && cal_py_set_packed(copy, &choice->type))
        Py_CLEAR(copy);
    return copy;
}

/* Entries stand in the order of the graph's tensors and uses. */
static int complete_entries(const struct call *call, PyObject *solution)
{
    const struct cal_solver *solver = &call->job.solver;
    PyObject *tensors = PyDict_GetItemString(solution, "tensors"), *name, *entry;
    PyObject *uses = PyDict_GetItemString(solution, "uses");
    int rc = tensors && uses ? 0 : (PyErr_NoMemory(), -1);
    Py_ssize_t at = 0;
    for (uint32_t t = 0; !rc && PyDict_Next(tensors, &at, &name, &entry); t++) {
        const struct cal_choice *choice = cal_tensor_choice(solver, t);
        if (!is_left_out(choice))
            continue;
        entry = complete(call, entry, choice);
        rc = entry ? PyDict_SetItem(tensors, name, entry) : -1;
        Py_XDECREF(entry);
    }
    at = 0;
    for (uint32_t use = 0; !rc && use < solver->graph->n_uses; use++) {
        const struct cal_choice *choice = cal_use_choice(solver, use);
        if (is_left_out(choice)) {
            entry = complete(call, PyList_GetItem(uses, at), choice);
            rc = entry ? PyList_SetItem(uses, at, entry) : -1;
        }
        at += choice != NULL;
    }
    return rc;
}

static int run(struct call *call, struct cal_solve_request *request, struct cal_buffer *out,
               struct cal_error *err)
{
    int rc = cal_local_request_read(&call->options.unpacked.data, request, err);
    if (rc)
        return rc;
    request->without_channels = request->format == CAL_SOLVE_SOLUTION && !request->tensor.size;
    rc = cal_job_pose(&call->job, request, call->has_graph ? &call->graph.unpacked.data : NULL,
                      NULL, cal_loan_window(&call->loan), err);
    return rc ? rc : cal_job_answer(&call->job, request, out, err);
}

static PyObject *answer(struct call *call)
{
    struct cal_solve_request request;
    struct cal_buffer out = {0};
    struct cal_error err;
    PyThreadState *thread = call->keeps_gil ? NULL : PyEval_SaveThread();
    int rc = run(call, &request, &out, &err);
    if (thread)
        PyEval_RestoreThread(thread);
    msgpack_unpacked faults = {0};
    bool has_faults = rc && out.size && !cal_unpack_answer(cal_buffer_text(&out), &faults, NULL);
    PyObject *result = rc ? cal_py_raise(&err, has_faults ? &faults.data : NULL)
                          : cal_py_unpack_bytes(cal_buffer_text(&out));
    if (!rc && result && request.without_channels && complete_entries(call, result))
        Py_CLEAR(result);
    msgpack_unpacked_destroy(&faults);
    cal_buffer_fini(&out);
    return result;
}

static PyObject *solve(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct call call = {0};
    PyObject *graph, *options, *result = NULL;
    if (!PyArg_ParseTuple(args, "OO!O!OO", &graph, &PyDict_Type, &call.summaries[0], &PyDict_Type,
                          &call.summaries[1], &options, &call.entry_class))
        return NULL;
    call.has_graph = graph != Py_None;
    if (!cal_py_message_init(&call.graph, graph) && !cal_py_message_init(&call.options, options) &&
        !lend(&call))
        result = answer(&call);
    call_fini(&call);
    return result;
}

int cal_py_add_solve(PyObject *module)
{
    static PyMethodDef functions[] = {{"solve", solve, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions) ? -1 : cal_py_add_packed(module);
}
