/* client.c: handles of the library's clients and runs, which calibrant/client.py wraps. */
#include "client/python/native/native.h"

#include "client/lib/local.h"
#include "client/lib/run.h"
#include "proto/read.h"
#include "solver/base/array.h"

struct client_object {
    PyObject base;
    struct cal_client *client;
};

struct run_object {
    PyObject base;
    PyObject *client;    /* must outlive the run */
    struct cal_run *run; /* NULL once it is closed */
    PyObject *attempt;   /* as it was at the close */
    int n_users;         /* calls that are using `run` without the GIL */
};

static PyTypeObject *client_class;

static PyObject *client_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    struct cal_client_options options = {0};
    struct cal_error err;
    if (!PyArg_ParseTuple(args, "ziizzzz", &options.address, &options.timeout_ms,
                          &options.answer_timeout_ms, &options.token, &options.token_file,
                          &options.tls_ca, &options.tls))
        return NULL;
    struct client_object *self = (struct client_object *)PyType_GenericAlloc(type, 0);
    if (self && cal_client_open(&options, &self->client, &err)) {
        Py_DECREF(self);
        return cal_py_raise(&err, NULL);
    }
    return (PyObject *)self;
}

static void client_dealloc(PyObject *self)
{
    cal_client_close(((struct client_object *)self)->client);
    cal_py_free(self);
}

static PyObject *client_call(PyObject *self, PyObject *args)
{
    const char *method;
    PyObject *params, *result = NULL;
    struct cal_buffer packed = {0};
    if (PyArg_ParseTuple(args, "sO", &method, &params) && !cal_py_pack(params, &packed)) {
        struct cal_answer answer;
        struct cal_error err;
        PyThreadState *thread = PyEval_SaveThread();
        int rc = cal_call(((struct client_object *)self)->client, method, &packed, &answer, &err);
        PyEval_RestoreThread(thread);
        result = rc || PyErr_Occurred() ? cal_py_raise(&err, cal_map_find(answer.value, "faults"))
                                        : cal_py_unpack(answer.value);
        cal_answer_fini(&answer);
    }
    cal_buffer_fini(&packed);
    return result;
}

static PyObject *run_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    struct cal_run_options options = {0};
    struct client_object *client;
    struct cal_error err;
    const char *name;
    if (!PyArg_ParseTuple(args, "O!zzii", client_class, &client, &name, &options.attempt,
                          &options.rank, &options.n_ranks))
        return NULL;
    struct run_object *self = (struct run_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->client = Py_NewRef((PyObject *)client);
    if (cal_run_open(client->client, name, &options, &self->run, &err)) {
        Py_DECREF(self);
        return cal_py_raise(&err, NULL);
    }
    return (PyObject *)self;
}

static int close_run(struct run_object *self, struct cal_error *err)
{
    struct cal_run *run = self->run;
    if (!run)
        return 0;
    self->run = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = cal_run_end(run, err);
    char attempt[sizeof run->queue.identity.attempt];
    const char *own = cal_run_attempt(run);
    (void)snprintf(attempt, sizeof attempt, "%s", own ? own : "");
    cal_run_free(run);
    PyEval_RestoreThread(thread);
    self->attempt = *attempt ? PyUnicode_FromString(attempt) : NULL;
    return rc;
}

static void run_dealloc(PyObject *object)
{
    struct run_object *self = (struct run_object *)object;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    (void)close_run(self, NULL);
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(NULL);
    PyErr_Restore(type, value, traceback);
    Py_XDECREF(self->attempt);
    Py_XDECREF(self->client);
    cal_py_free(object);
}

static struct cal_run *open_run(PyObject *self)
{
    struct cal_run *run = ((struct run_object *)self)->run;
    if (!run)
        PyErr_SetString(PyExc_ValueError, "the run is closed");
    return run;
}

static PyThreadState *release_gil(PyObject *self)
{
    ((struct run_object *)self)->n_users++;
    return PyEval_SaveThread();
}

static void regain_gil(PyObject *self, PyThreadState *thread)
{
    PyEval_RestoreThread(thread);
    ((struct run_object *)self)->n_users--;
}

static PyObject *wait_for(PyObject *self, int (*call)(struct cal_run *, struct cal_error *))
{
    struct cal_run *run = open_run(self);
    struct cal_error err;
    if (!run)
        return NULL;
    PyThreadState *thread = release_gil(self);
    int rc = call(run, &err);
    regain_gil(self, thread);
    return cal_py_result(rc || PyErr_Occurred(), &err);
}

static PyObject *run_flush(PyObject *self, PyObject *Py_UNUSED(args))
{
    return wait_for(self, cal_run_flush);
}

static PyObject *run_finish(PyObject *self, PyObject *Py_UNUSED(args))
{
    return wait_for(self, cal_run_finish);
}

static PyObject *run_check(PyObject *self, PyObject *Py_UNUSED(args))
{
    return wait_for(self, cal_run_check);
}

static PyObject *run_attempt(PyObject *object, PyObject *waits)
{
    struct run_object *self = (struct run_object *)object;
    if (!self->run)
        return Py_NewRef(self->attempt ? self->attempt : Py_None);
    PyObject *done =
        waits == Py_True ? wait_for(object, cal_run_await_attempt) : Py_NewRef(Py_None);
    Py_XDECREF(done);
    return done ? Py_BuildValue("z", cal_run_attempt(self->run)) : NULL;
}

static PyObject *run_is_stored(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct cal_run *run = open_run(self);
    return run ? PyBool_FromLong(cal_run_is_stored(run)) : NULL;
}

static PyObject *run_identity(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct cal_run *run = open_run(self);
    return run ? Py_BuildValue("si", cal_run_name(run), (int)run->queue.identity.rank) : NULL;
}

static PyObject *run_put_graph(PyObject *self, PyObject *args)
{
    PyObject *graph, *target, *result = NULL;
    struct cal_buffer packed = {0}, packed_target = {0};
    struct cal_run *run;
    int waits;
    if (PyArg_ParseTuple(args, "OOp", &graph, &target, &waits) && !cal_py_pack(graph, &packed) &&
        (target == Py_None || !cal_py_pack(target, &packed_target)) && (run = open_run(self))) {
        struct cal_error err;
        PyThreadState *thread = release_gil(self);
        int rc = cal_run_put_graph(run, cal_buffer_text(&packed), cal_buffer_text(&packed_target),
                                   waits, &err);
        regain_gil(self, thread);
        result = cal_py_result(rc || PyErr_Occurred(), &err);
    }
    cal_buffer_fini(&packed_target);
    cal_buffer_fini(&packed);
    return result;
}

/* A run that another thread is using is only flushed here, and closed with its last reference. */
static PyObject *run_close(PyObject *object, PyObject *Py_UNUSED(args))
{
    struct run_object *self = (struct run_object *)object;
    struct cal_error err;
    return self->n_users ? run_flush(object, NULL)
                         : cal_py_result(close_run(self, &err) || PyErr_Occurred(), &err);
}

static PyObject *run_tensor(PyObject *self, PyObject *args)
{
    const char *name;
    int weight;
    struct cal_run *run;
    if (!PyArg_ParseTuple(args, "sp", &name, &weight) || !(run = open_run(self)))
        return NULL;
    struct cal_error err;
    uint32_t id;
    return cal_run_tensor(run, name, weight ? CAL_WEIGHT : CAL_ACTIVATION, &id, &err)
               ? cal_py_raise(&err, NULL)
               : PyLong_FromUnsignedLong(id);
}

static int read_step(PyObject *object, void *out)
{
    int64_t *step = out;
    *step = object == Py_None ? CAL_NO_STEP : PyLong_AsLongLong(object);
    if (object != Py_None && *step < 0 && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "step is %R; use 0 or more, or None", object);
    return !PyErr_Occurred();
}

static PyObject *run_observe(PyObject *self, PyObject *args)
{
    PyObject *array, *axis, *block_axis, *keep, *whole_shape, *offset, *moments_axis, *pair_axes;
    unsigned id;
    int64_t step;
    int histogram;
    long long block_size;
    if (!PyArg_ParseTuple(args, "IOO&OpOLOOOOO", &id, &array, read_step, &step, &axis, &histogram,
                          &block_axis, &block_size, &keep, &whole_shape, &offset, &moments_axis,
                          &pair_axes))
        return NULL;
    struct cal_py_observation seen;
    seen.options = (struct cal_observe_options){.histogram = histogram, .block_size = block_size};
    if (cal_py_options_slice(&seen.options, axis, block_axis) ||
        cal_py_options_channels(&seen.options, moments_axis, pair_axes) ||
        cal_py_observation_init(&seen, array, keep, whole_shape, offset))
        return NULL;
    struct cal_run *run = open_run(self);
    struct cal_error err;
    PyThreadState *thread = run && seen.array.n >= CAL_PY_FEW_VALUES ? release_gil(self) : NULL;
    int rc = run ? cal_run_observe(run, id, step, &seen.array.tensor, &seen.options, &err) : 0;
    if (thread)
        regain_gil(self, thread);
    cal_py_array_fini(&seen.array);
    return run ? cal_py_result(rc, &err) : NULL;
}

static PyObject *run_add(PyObject *self, PyObject *args)
{
    PyObject *object;
    unsigned id;
    int64_t step;
    struct cal_summary summary;
    if (!PyArg_ParseTuple(args, "IOO&", &id, &object, read_step, &step) ||
        cal_py_summary_copy(object, &summary))
        return NULL;
    struct cal_run *run = open_run(self);
    struct cal_error err;
    int rc = run ? cal_run_add_summary(run, id, step, &summary, &err) : 0;
    cal_summary_fini(&summary);
    return run ? cal_py_result(rc, &err) : NULL;
}

/* Takes the memory of two dense arrays: the ids, and a pair of float32 for each. */
static PyObject *run_add_ranges(PyObject *self, PyObject *args)
{
    Py_buffer ids, ranges;
    int64_t step;
    if (!PyArg_ParseTuple(args, "y*y*O&", &ids, &ranges, read_step, &step))
        return NULL;
    size_t n =
        CAL_MIN((size_t)ids.len / sizeof(uint32_t), (size_t)ranges.len / sizeof(struct cal_range));
    struct cal_run *run = open_run(self);
    struct cal_error err;
    int rc = run ? cal_run_add_ranges(run, ids.buf, step, ranges.buf, n, &err) : 0;
    PyBuffer_Release(&ranges);
    PyBuffer_Release(&ids);
    return run ? cal_py_result(rc, &err) : NULL;
}

static PyObject *run_progress(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct cal_run *run = open_run(self);
    if (!run)
        return NULL;
    struct cal_progress progress = cal_run_progress(run);
    return Py_BuildValue("KKK", (unsigned long long)progress.queued,
                         (unsigned long long)progress.stored, (unsigned long long)progress.refused);
}

static PyObject *launcher(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    struct cal_launcher found;
    (void)cal_launcher_read(&found, NULL);
    return Py_BuildValue("iNz", found.n_ranks, PyBool_FromLong(*found.launch.text),
                         found.spans_hosts);
}

static PyObject *local_daemon(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    struct cal_path database;
    struct cal_local local;
    struct cal_error err;
    if (cal_local_database(&database, &err))
        return cal_py_raise(&err, NULL);
    return Py_BuildValue("Nz", PyUnicode_DecodeFSDefault(database.text),
                         cal_local_find(database.text, &local, NULL) ? NULL : local.address);
}

static PyObject *reads_statistics(PyObject *Py_UNUSED(module), PyObject *method)
{
    const char *name = PyUnicode_AsUTF8AndSize(method, NULL);
    return name ? PyBool_FromLong(cal_method_reads_statistics(name)) : NULL;
}

static PyObject *end_runs(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    PyThreadState *thread = PyEval_SaveThread();
    cal_runs_end();
    PyEval_RestoreThread(thread);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"launcher", launcher, METH_NOARGS, NULL},
    {"local_daemon", local_daemon, METH_NOARGS, NULL},
    {"reads_statistics", reads_statistics, METH_O, NULL},
    {"end_runs", end_runs, METH_NOARGS, NULL},
    {0},
};

static PyMethodDef client_methods[] = {{"call", client_call, METH_VARARGS, NULL}, {0}};

static PyMethodDef run_methods[] = {
    {"tensor", run_tensor, METH_VARARGS, NULL},
    {"observe", run_observe, METH_VARARGS, NULL},
    {"add", run_add, METH_VARARGS, NULL},
    {"add_ranges", run_add_ranges, METH_VARARGS, NULL},
    {"progress", run_progress, METH_NOARGS, NULL},
    {"identity", run_identity, METH_NOARGS, NULL},
    {"attempt", run_attempt, METH_O, NULL},
    {"put_graph", run_put_graph, METH_VARARGS, NULL},
    {"is_stored", run_is_stored, METH_NOARGS, NULL},
    {"check", run_check, METH_NOARGS, NULL},
    {"finish", run_finish, METH_NOARGS, NULL},
    {"flush", run_flush, METH_NOARGS, NULL},
    {"close", run_close, METH_NOARGS, NULL},
    {0},
};

/* Runs Python's signal handlers. What one raises stays set, and becomes the call's exception. */
static bool is_interrupted(void)
{
    if (!Py_IsInitialized() || !PyGILState_GetThisThreadState())
        return false;
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_raised = PyErr_Occurred() || PyErr_CheckSignals();
    PyGILState_Release(state);
    return has_raised;
}

int cal_py_add_client(PyObject *module)
{
    cal_is_interrupted = is_interrupted;
    static PyType_Slot client_slots[] = {
        {Py_tp_new, client_new},
        {Py_tp_dealloc, client_dealloc},
        {Py_tp_methods, client_methods},
        {0},
    };
    static PyType_Slot run_slots[] = {
        {Py_tp_new, run_new},
        {Py_tp_dealloc, run_dealloc},
        {Py_tp_methods, run_methods},
        {0},
    };
    static PyType_Spec client = {"calibrant._native.Client", sizeof(struct client_object), 0,
                                 Py_TPFLAGS_DEFAULT, client_slots};
    static PyType_Spec run = {"calibrant._native.Run", sizeof(struct run_object), 0,
                              Py_TPFLAGS_DEFAULT, run_slots};
    client_class = cal_py_add_class(module, &client);
    return client_class && cal_py_add_class(module, &run) ? PyModule_AddFunctions(module, functions)
                                                          : -1;
}
