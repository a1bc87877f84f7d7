/* summary.c: the class `Summary`. Its state changes only under the GIL, so threads may share it. */
#include "client/python/native/native.h"

#include "proto/summary.h"
#include "solver/stats/summary.h"

static struct cal_py_summary *cast(PyObject *object)
{
    return (struct cal_py_summary *)object;
}

int cal_py_summary_copy(PyObject *object, struct cal_summary *out)
{
    const struct cal_summary *summary = cal_py_summary_of(object);
    struct cal_py_message message = {0};
    struct cal_error err;
    cal_summary_init(out);
    int rc = summary ? 0 : cal_py_message_init(&message, object);
    if (!rc && (summary ? cal_summary_merge(out, summary, &err)
                        : cal_read_summary(&message.unpacked.data, out, &err))) {
        cal_summary_init(out);
        cal_py_raise(&err, NULL);
        rc = -1;
    }
    cal_py_message_fini(&message);
    return rc;
}

static PyObject *make(PyTypeObject *type, struct cal_observe_options options)
{
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self) {
        cal_summary_init(&cast(self)->summary);
        cast(self)->options = options;
    }
    return self;
}

static PyObject *summary_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"axis",         "histogram", "block_axis", "block_size",
                            "moments_axis", "pair_axes", NULL};
    PyObject *axis = Py_None, *block_axis = Py_None, *moments_axis = Py_None, *pair_axes = Py_None;
    int histogram = 1;
    long long block_size = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OpOLOO:Summary", names, &axis, &histogram,
                                     &block_axis, &block_size, &moments_axis, &pair_axes))
        return NULL;
    struct cal_observe_options options = {.histogram = histogram, .block_size = block_size};
    if (cal_py_options_slice(&options, axis, block_axis) ||
        cal_py_options_channels(&options, moments_axis, pair_axes))
        return NULL;
    return make(type, options);
}

static void summary_dealloc(PyObject *self)
{
    cal_summary_fini(&cast(self)->summary);
    cal_py_free(self);
}

/* Merges what was made without the GIL, unless making it failed, and frees it. */
static int take_part(struct cal_summary *summary, struct cal_summary *part, int rc,
                     struct cal_error *err)
{
    if (!rc && cal_summary_is_empty(summary)) {
        *summary = *part;
        return 0;
    }
    if (!rc)
        rc = cal_summary_merge(summary, part, err);
    cal_summary_fini(part);
    return rc;
}

static int add_without_gil(struct cal_summary *summary, const struct cal_py_observation *seen,
                           struct cal_error *err)
{
    struct cal_summary part;
    cal_summary_init(&part);
    PyThreadState *thread = PyEval_SaveThread();
    int rc = cal_summary_add(&part, &seen->array.tensor, &seen->options, err);
    PyEval_RestoreThread(thread);
    return take_part(summary, &part, rc, err);
}

/* Without the GIL the values go into new slices, which are then merged with it. Where a slice has
 * few values, that merge holds the GIL about as long as adding them in place does. */
static bool is_worth_releasing_gil(const struct cal_py_summary *self, int64_t n, enum cal_kind kind)
{
    enum { VALUES_PER_SLICE = 256 };
    size_t n_slices = cal_slicing_count(cal_summary_slicing_of(&self->summary, kind));
    return n >= CAL_PY_FEW_VALUES + VALUES_PER_SLICE * (int64_t)n_slices;
}

static PyObject *summary_add(PyObject *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"array", "keep", "whole_shape", "offset", NULL};
    PyObject *array, *keep = Py_None, *whole_shape = Py_None, *offset = Py_None;
    struct cal_py_observation seen;
    seen.options = cast(self)->options;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|$OOO:add", names, &array, &keep,
                                     &whole_shape, &offset) ||
        cal_py_observation_init(&seen, array, keep, whole_shape, offset))
        return NULL;
    struct cal_summary *summary = &cast(self)->summary;
    struct cal_error err;
    enum cal_kind in_place = seen.options.moments     ? CAL_MOMENTS
                             : seen.options.histogram ? CAL_HISTOGRAM
                                                      : CAL_SLICES;
    int rc = is_worth_releasing_gil(cast(self), seen.array.n, in_place)
                 ? add_without_gil(summary, &seen, &err)
                 : cal_summary_add(summary, &seen.array.tensor, &seen.options, &err);
    cal_py_array_fini(&seen.array);
    return cal_py_result(rc, &err);
}

static PyObject *summary_add_gain(PyObject *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"gradient", "axis", NULL};
    PyObject *object, *axis = Py_None;
    struct cal_observe_options along = {0};
    struct cal_py_array gradient;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O:add_gain", names, &object, &axis) ||
        cal_py_options_slice(&along, axis, Py_None) || cal_py_array_init(&gradient, object))
        return NULL;
    struct cal_summary part, *summary = &cast(self)->summary;
    struct cal_error err;
    cal_summary_init(&part);
    PyThreadState *thread =
        is_worth_releasing_gil(cast(self), gradient.n, CAL_GAIN) ? PyEval_SaveThread() : NULL;
    int rc = cal_summary_add_gain(thread ? &part : summary, &gradient.tensor, along.per_axis,
                                  along.axis, &err);
    if (thread) {
        PyEval_RestoreThread(thread);
        rc = take_part(summary, &part, rc, &err);
    }
    cal_py_array_fini(&gradient);
    return cal_py_result(rc, &err);
}

static PyObject *summary_merge(PyObject *self, PyObject *other)
{
    struct cal_summary copy;
    struct cal_error err;
    if (cal_py_summary_copy(other, &copy))
        return NULL;
    int rc = cal_summary_merge(&cast(self)->summary, &copy, &err);
    cal_summary_fini(&copy);
    return cal_py_result(rc, &err);
}

static PyObject *summary_to_dict(PyObject *self, PyObject *Py_UNUSED(args))
{
    struct cal_buffer bytes = {0};
    struct cal_record record = cal_record_open(&bytes);
    cal_summary_pack_totals(&record, &cast(self)->summary);
    cal_summary_pack_detail(&record, &cast(self)->summary, CAL_ARRAYS);
    PyObject *dict = bytes.failed ? PyErr_NoMemory() : cal_py_unpack_bytes(cal_buffer_text(&bytes));
    cal_buffer_fini(&bytes);
    return dict;
}

static PyObject *summary_from_dict(PyObject *type, PyObject *dict)
{
    PyObject *self = make((PyTypeObject *)type, (struct cal_observe_options){0});
    if (!self || cal_py_summary_copy(dict, &cast(self)->summary)) {
        Py_XDECREF(self);
        return NULL;
    }
    const struct cal_summary *summary = &cast(self)->summary;
    struct cal_slicing slicing = cal_summary_slicing(summary);
    cast(self)->options = (struct cal_observe_options){
        .histogram = summary->histogram || !summary->batches,
        .per_axis = slicing.n_channels,
        .axis = (int)slicing.axis,
        .block_axis = (int)slicing.block_axis,
        .block_size = slicing.block_size,
        .moments = summary->moments,
        .moments_axis = (int)cal_summary_slicing_of(summary, CAL_MOMENTS).axis};
    return self;
}

static PyObject *optional_int(bool present, int value)
{
    return present ? PyLong_FromLong(value) : Py_NewRef(Py_None);
}

static PyObject *summary_reduce(PyObject *self, PyObject *Py_UNUSED(args))
{
    const struct cal_observe_options *options = &cast(self)->options;
    PyObject *pair_axes = PyList_New(options->n_pair_axes);
    for (int i = 0; pair_axes && i < options->n_pair_axes; i++) {
        PyObject *axis = PyLong_FromLong(options->pair_axes[i]);
        if (!axis || PyList_SetItem(pair_axes, i, axis))
            Py_CLEAR(pair_axes);
    }
    return Py_BuildValue("O(NiNLNN)N", Py_TYPE(self),
                         optional_int(options->per_axis, options->axis), options->histogram,
                         optional_int(options->block_size, options->block_axis),
                         (long long)options->block_size,
                         optional_int(options->moments, options->moments_axis), pair_axes,
                         cal_summary_is_empty(&cast(self)->summary) ? Py_NewRef(Py_None)
                                                                    : summary_to_dict(self, NULL));
}

static PyObject *get_end(PyObject *self, void *is_max)
{
    struct cal_range range = cast(self)->summary.range;
    return cal_range_is_empty(range) ? Py_NewRef(Py_None)
                                     : PyFloat_FromDouble(is_max ? range.max : range.min);
}

static PyObject *get_slices(PyObject *self, void *Py_UNUSED(closure))
{
    const struct cal_summary *summary = &cast(self)->summary;
    struct cal_slicing slicing = cal_summary_slicing(summary);
    Py_ssize_t n = (Py_ssize_t)slicing.n_channels * slicing.n_blocks;
    PyObject *list = PyList_New(n);
    for (Py_ssize_t i = 0; list && i < n; i++) {
        struct cal_range range = cal_summary_slice(summary, (size_t)i);
        PyObject *pair = Py_BuildValue("dd", range.min, range.max);
        if (!pair || PyList_SetItem(list, i, pair))
            Py_CLEAR(list);
    }
    return list;
}

/* Has a function of `calibrant._arrays` make NumPy arrays of what is read for each channel. */
static PyObject *get_channels(PyObject *self, void *closure)
{
    enum cal_kind kind = (enum cal_kind)((const struct cal_sliced_kind *)closure - cal_kinds);
    const struct cal_summary *summary = &cast(self)->summary;
    struct cal_slicing slicing = cal_summary_slicing_of(summary, kind);
    if (!slicing.n_channels)
        return Py_NewRef(Py_None);
    struct cal_buffer bytes = {0};
    for (size_t i = 0; i < slicing.n_channels; i++) {
        if (kind == CAL_MOMENTS)
            cal_buffer_append(&bytes, (struct cal_moments[]){cal_summary_moments(summary, i)},
                              sizeof(struct cal_moments));
        else if (kind == CAL_GAIN)
            cal_buffer_append(&bytes, (struct cal_gain[]){cal_summary_gain(summary, i)},
                              sizeof(struct cal_gain));
        else
            cal_buffer_append(&bytes, &(double){cal_summary_pair_peak(summary, i)}, sizeof(double));
    }
    PyObject *helpers =
        bytes.failed ? PyErr_NoMemory() : PyImport_ImportModule("calibrant._arrays");
    PyObject *result =
        helpers
            ? PyObject_CallMethod(helpers, "channels", "sy#N", cal_kinds[kind].name, bytes.bytes,
                                  (Py_ssize_t)bytes.size,
                                  optional_int(slicing.axis != CAL_AXIS_NONE, (int)slicing.axis))
            : NULL;
    Py_XDECREF(helpers);
    cal_buffer_fini(&bytes);
    return result;
}

static PyObject *summary_repr(PyObject *self)
{
    const struct cal_summary *summary = &cast(self)->summary;
    char text[128] = "<Summary of no finite values>";
    if (!cal_range_is_empty(summary->range))
        (void)snprintf(text, sizeof text, "<Summary of %llu values in [%g, %g]>",
                       (unsigned long long)summary->count, summary->range.min, summary->range.max);
    return PyUnicode_FromString(text);
}

#define COUNT(field, doc)                                                                  \
    {                                                                                      \
#field, T_ULONGLONG, offsetof(struct cal_py_summary, summary.field), READONLY, doc \
    }

static PyMemberDef members[] = {
    COUNT(batches, "Observations, empty ones too."),
    COUNT(count, "Finite values."),
    COUNT(nan, "Values that were NaN."),
    COUNT(pos_inf, "Values that were +inf."),
    COUNT(neg_inf, "Values that were -inf."),
    {0},
};

static PyGetSetDef properties[] = {
    {"min", get_end, NULL, "The least finite value, or None.", NULL},
    {"max", get_end, NULL, "The greatest finite value, or None.", "max"},
    {"slices", get_slices, NULL, "(min, max) of each channel, or of each channel's blocks.", NULL},
    {"moments", get_channels, NULL,
     "Each channel's min, max, count, mean and mean_square, or None.",
     (void *)&cal_kinds[CAL_MOMENTS]},
    {"gain", get_channels, NULL,
     "Each channel's noise and offset, as means over the passes, or None.",
     (void *)&cal_kinds[CAL_GAIN]},
    {"pairs", get_channels, NULL, "Each channel's greatest magnitude of a pair's sum, or None.",
     (void *)&cal_kinds[CAL_PAIRS]},
    {0},
};

static PyMethodDef methods[] = {
    {"add", CAL_PY_KEYWORDS(summary_add),
     "add($self, array, *, keep=None, whole_shape=None, offset=None)\n--\n\n"
     "Adds one observation. `keep` masks the leading axes; the other two place a shard."},
    {"add_gain", CAL_PY_KEYWORDS(summary_add_gain),
     "add_gain($self, gradient, axis=None)\n--\n\n"
     "Adds one backward pass of a random vector to the gain."},
    {"merge", summary_merge, METH_O, "Adds all of a Summary, a (min, max) or a summary's dict."},
    {"to_dict", summary_to_dict, METH_NOARGS, "The summary as the protocol spells it."},
    {"from_dict", summary_from_dict, METH_O | METH_CLASS, "The inverse of `to_dict`."},
    {"__reduce__", summary_reduce, METH_NOARGS, NULL},
    {"__setstate__", summary_merge, METH_O, NULL},
    {0},
};

int cal_py_add_summary(PyObject *module)
{
    static PyType_Slot slots[] = {
        {Py_tp_doc, "Summary(axis=None, histogram=True, block_axis=None, block_size=0, "
                    "moments_axis=None, pair_axes=None)\n--\n\n"
                    "What is kept of the values that a tensor took. Merging is exact."},
        {Py_tp_new, summary_new},
        {Py_tp_dealloc, summary_dealloc},
        {Py_tp_repr, summary_repr},
        {Py_tp_methods, methods},
        {Py_tp_members, members},
        {Py_tp_getset, properties},
        {0},
    };
    static PyType_Spec spec = {"calibrant.Summary", sizeof(struct cal_py_summary), 0,
                               Py_TPFLAGS_DEFAULT, slots};
    return (cal_py_summary_class = cal_py_add_class(module, &spec)) ? 0 : -1;
}
