/* solve.c: the daemon's answer to `solve`, from summaries that the caller holds. */
#include "client/python/native/native.h"

#include "proto/frame.h"
#include "proto/read.h"
#include "proto/solve.h"

static int add_names(struct cal_names *names, PyObject *summaries)
{
    PyObject *key;
    for (Py_ssize_t at = 0; PyDict_Next(summaries, &at, &key, NULL);) {
        Py_ssize_t size = 0;
        const char *bytes = PyUnicode_AsUTF8AndSize(key, &size);
        if (!bytes)
            return -1;
        struct cal_text name = {bytes, (size_t)size};
        struct cal_error err;
        size_t n = names->n;
        uint32_t id = 0;
        int rc = cal_name_check(name, &err);
        if (!rc && !(rc = cal_names_add(names, name, &id, &err)) && id != n)
            rc = CAL_FAIL(&err, CAL_EINVALID, "it is in both summaries and weights");
        if (rc) {
            cal_error_prefix(&err, "tensor \"%s\"", bytes);
            cal_py_raise(&err, NULL);
            return -1;
        }
    }
    return 0;
}

/* The window holds copies, since other threads run while it is solved. */
static int fill_window(struct cal_window *window, struct cal_names *names, PyObject *summaries,
                       PyObject *weights)
{
    if (add_names(names, summaries) || add_names(names, weights))
        return -1;
    if (cal_window_init(window, names, NULL)) {
        PyErr_NoMemory();
        return -1;
    }
    struct cal_observed *tensor = window->tensors;
    for (int weight = 0; weight < 2; weight++) {
        PyObject *dict = weight ? weights : summaries, *value;
        for (Py_ssize_t at = 0; PyDict_Next(dict, &at, NULL, &value); tensor++) {
            tensor->weight = weight;
            if (cal_py_summary_copy(value, &tensor->summary))
                return -1;
        }
    }
    return 0;
}

static PyObject *answer(const msgpack_object *options, const msgpack_object *graph,
                        const struct cal_window *window)
{
    struct cal_solve_request request;
    struct cal_buffer out = {0};
    struct cal_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = cal_solve_request_read(options, &request, &err);
    if (!rc && (request.run.size || !cal_span_is_empty(request.steps)))
        rc = CAL_FAIL(&err, CAL_EINVALID, "a run and its steps need a daemon; use Run.solve");
    if (!rc)
        rc = (request.tensor.size ? cal_explain_answer : cal_solve_answer)(&request, graph, window,
                                                                           &out, &err);
    PyEval_RestoreThread(thread);
    msgpack_unpacked faults = {0};
    bool has_faults = rc && out.size && !cal_unpack_answer(cal_buffer_text(&out), &faults, NULL);
    PyObject *result = rc ? cal_py_raise(&err, has_faults ? &faults.data : NULL)
                          : cal_py_unpack_bytes(cal_buffer_text(&out));
    msgpack_unpacked_destroy(&faults);
    cal_buffer_fini(&out);
    return result;
}

/* The two dicts of summaries are the caller's own copies, which nothing else changes. */
static PyObject *solve(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *graph, *summaries, *weights, *options, *result = NULL;
    if (!PyArg_ParseTuple(args, "OO!O!O", &graph, &PyDict_Type, &summaries, &PyDict_Type, &weights,
                          &options))
        return NULL;
    struct cal_py_message graph_message = {0}, options_message = {0};
    struct cal_names names = {0};
    struct cal_window window = {0};
    if (!cal_py_message_init(&graph_message, graph) &&
        !cal_py_message_init(&options_message, options) &&
        !fill_window(&window, &names, summaries, weights))
        result = answer(&options_message.unpacked.data,
                        graph == Py_None ? NULL : &graph_message.unpacked.data,
                        names.n ? &window : NULL);
    cal_window_fini(&window);
    cal_names_fini(&names);
    cal_py_message_fini(&options_message);
    cal_py_message_fini(&graph_message);
    return result;
}

int cal_py_add_solve(PyObject *module)
{
    static PyMethodDef functions[] = {{"solve", solve, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
