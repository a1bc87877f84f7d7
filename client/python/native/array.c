/* array.c: views of Python's arrays, by the buffer protocol or DLPack. */
#include "client/python/native/native.h"

#include "client/python/native/dlpack.h"

/* What each way of viewing returns. */
enum { VIEWED, UNREADABLE };

/* NumPy's letters, and one for bfloat16. */
enum { FLOAT = 'f', BFLOAT = 'b', SIGNED = 'i', UNSIGNED = 'u' };

static int finish_view(struct cal_py_array *array, const void *data, char kind, size_t size,
                       int rank)
{
    enum cal_dtype half = kind == BFLOAT ? CAL_BF16 : CAL_F16;
    enum cal_dtype dtype = size == 4 ? CAL_F32 : size == 8 ? CAL_F64 : half;
    array->tensor = (struct cal_tensor){data, dtype, rank, array->shape, array->strides};
    array->integers = (struct cal_int_tensor){data, (int)size,    kind == SIGNED,
                                              rank, array->shape, array->strides};
    array->is_integer = kind == SIGNED || kind == UNSIGNED;
    uint64_t n = 1;
    for (int d = 0; d < rank; d++)
        n *= (uint64_t)array->shape[d];
    array->n = (int64_t)n;
    bool known = size == 2 || (kind != BFLOAT && (size == 4 || size == 8)) ||
                 (size == 1 && array->is_integer);
    return kind && known ? VIEWED : UNREADABLE;
}

static char kind_of_format(const char *format)
{
    format += *format == '@' || *format == '=' || *format == '<';
    if (!format[0] || format[1])
        return 0;
    if (strchr("fed", *format))
        return FLOAT;
    if (strchr("bhilq", *format))
        return SIGNED;
    return strchr("BHILQ", *format) ? UNSIGNED : 0;
}

static int view_buffer(struct cal_py_array *array, PyObject *object)
{
    Py_buffer *buffer = &array->buffer;
    if (PyObject_GetBuffer(object, buffer, PyBUF_RECORDS_RO)) {
        buffer->obj = NULL;
        PyErr_Clear();
        return UNREADABLE;
    }
    char kind = kind_of_format(buffer->format ? buffer->format : "B");
    if (!kind || buffer->ndim > CAL_MAX_RANK)
        return UNREADABLE;
    for (int d = 0; d < buffer->ndim; d++) {
        if (!buffer->strides || buffer->strides[d] % buffer->itemsize)
            return UNREADABLE;
        array->shape[d] = buffer->shape[d];
        array->strides[d] = buffer->strides[d] / buffer->itemsize;
    }
    return finish_view(array, buffer->buf, kind, (size_t)buffer->itemsize, buffer->ndim);
}

static int view_dl_tensor(struct cal_py_array *array, const struct dl_tensor *tensor)
{
    static const char kinds[] = {
        [DL_INT] = SIGNED, [DL_UINT] = UNSIGNED, [DL_FLOAT] = FLOAT, [DL_BFLOAT] = BFLOAT};
    bool on_host = tensor->device_type == DL_CPU || tensor->device_type == DL_CUDA_HOST ||
                   tensor->device_type == DL_ROCM_HOST;
    if (!on_host || tensor->code >= sizeof kinds || tensor->bits % 8 || tensor->lanes != 1 ||
        tensor->rank > CAL_MAX_RANK)
        return UNREADABLE;
    int64_t dense = 1;
    for (int d = tensor->rank; d-- > 0; dense *= tensor->shape[d]) {
        array->shape[d] = tensor->shape[d];
        array->strides[d] = tensor->strides ? tensor->strides[d] : dense;
    }
    return finish_view(array, tensor->data ? tensor->data + tensor->byte_offset : NULL,
                       kinds[tensor->code], tensor->bits / 8, tensor->rank);
}

static const struct dl_exchange *exchange_of(PyObject *object)
{
    static PyObject *name;
    if (!name)
        name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
    PyObject *capsule = name ? PyObject_GetAttr((PyObject *)Py_TYPE(object), name) : NULL;
    const struct dl_exchange *exchange =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    return exchange && exchange->major == DL_MAJOR ? exchange : NULL;
}

static int view_dlpack(struct cal_py_array *array, PyObject *object)
{
    const struct dl_exchange *exchange = exchange_of(object);
    struct dl_managed *managed = NULL;
    if (exchange && exchange->export(object, &managed) == 0) {
        array->managed = managed;
        return view_dl_tensor(array, &managed->tensor);
    }
    /* A capsule that keeps its name frees the tensor, which is its first member, by itself. */
    array->capsule = exchange ? NULL : PyObject_CallMethod(object, "__dlpack__", NULL);
    const struct dl_tensor *tensor =
        array->capsule ? PyCapsule_GetPointer(array->capsule, "dltensor") : NULL;
    PyErr_Clear();
    return tensor ? view_dl_tensor(array, tensor) : UNREADABLE;
}

static bool is_negated_view(PyObject *object)
{
    static PyObject *name;
    if (!name)
        name = PyUnicode_InternFromString("is_neg");
    PyObject *answer = name ? PyObject_CallMethodObjArgs(object, name, NULL) : NULL;
    bool is_negated = answer == Py_True;
    Py_XDECREF(answer);
    PyErr_Clear();
    return is_negated;
}

/* Gives 0 if the call fails. */
static uintptr_t size_from(PyObject *object, PyObject **name, const char *method)
{
    *name = *name ? *name : PyUnicode_InternFromString(method);
    PyObject *answer = object && *name ? PyObject_CallMethodObjArgs(object, *name, NULL) : NULL;
    size_t size = answer ? PyLong_AsSize_t(answer) : 0;
    Py_XDECREF(answer);
    bool has_failed = PyErr_Occurred();
    PyErr_Clear();
    return has_failed ? 0 : size;
}

/* PyTorch exports a tensor that only wraps others, or whose storage has been freed or shrunk, with
 * an address that is not its own. Its strides are never negative. */
static bool lies_outside_storage(const struct cal_py_array *array, PyObject *object)
{
    static PyObject *name, *data_ptr, *nbytes;
    name = name ? name : PyUnicode_InternFromString("untyped_storage");
    PyObject *method = name && array->n ? PyObject_GetAttr(object, name) : NULL;
    PyObject *storage = method ? PyObject_CallNoArgs(method) : NULL;
    PyErr_Clear();
    uintptr_t start = size_from(storage, &data_ptr, "data_ptr");
    uintptr_t end = start + size_from(storage, &nbytes, "nbytes");
    uintptr_t first = (uintptr_t)array->tensor.data, n = 1;
    for (int d = 0; d < array->tensor.rank; d++)
        n += (uintptr_t)((array->shape[d] - 1) * array->strides[d]);
    bool is_outside =
        method && (!start || first < start || first + n * (uintptr_t)array->integers.size > end);
    Py_XDECREF(storage);
    Py_XDECREF(method);
    return is_outside;
}

/* NumPy's masked arrays are a class written in Python, so plain ones are spared the lookup. */
static bool has_mask(PyObject *object)
{
    return PyType_GetFlags(Py_TYPE(object)) & Py_TPFLAGS_HEAPTYPE &&
           PyObject_HasAttrString(object, "mask");
}

/* Neither protocol tells of a mask, or of the sign that PyTorch leaves to be applied later. */
static int view(struct cal_py_array *array, PyObject *object)
{
    array->buffer.obj = array->capsule = NULL;
    array->managed = NULL;
    if (PyObject_CheckBuffer(object))
        return has_mask(object) ? UNREADABLE : view_buffer(array, object);
    if (view_dlpack(array, object) != VIEWED || lies_outside_storage(array, object))
        return UNREADABLE;
    return !array->is_integer && is_negated_view(object) ? UNREADABLE : VIEWED;
}

static PyObject *call_helper(const char *name, PyObject *array, PyObject *keep, PyObject *axis)
{
    PyObject *helpers = PyImport_ImportModule("calibrant._arrays");
    PyObject *helper = helpers ? PyObject_GetAttrString(helpers, name) : NULL;
    PyObject *result =
        helper ? PyObject_CallFunctionObjArgs(helper, array, keep, axis, NULL) : NULL;
    Py_XDECREF(helper);
    Py_XDECREF(helpers);
    return result;
}

static int init(struct cal_py_array *array, PyObject *object, bool integers)
{
    if (view(array, object) == VIEWED && array->is_integer == integers)
        return 0;
    cal_py_array_fini(array);
    PyObject *readable =
        call_helper(integers ? "readable_integers" : "readable", object, NULL, NULL);
    if (!readable)
        return -1;
    int rc = view(array, readable);
    Py_DECREF(readable);
    if (rc) {
        cal_py_array_fini(array);
        PyErr_Format(PyExc_ValueError, "an array may have at most %d axes", CAL_MAX_RANK);
        return -1;
    }
    if (array->is_integer && !integers) /* as the helper hands bfloat16 over */
        array->tensor.dtype = CAL_BF16;
    return 0;
}

int cal_py_array_init(struct cal_py_array *array, PyObject *object)
{
    return init(array, object, false);
}

int cal_py_array_init_integers(struct cal_py_array *array, PyObject *object)
{
    return init(array, object, true);
}

void cal_py_array_fini(struct cal_py_array *array)
{
    struct dl_managed *managed = array->managed;
    if (managed && managed->deleter)
        managed->deleter(managed);
    if (array->buffer.obj)
        PyBuffer_Release(&array->buffer);
    Py_XDECREF(array->capsule);
}

int cal_py_options_slice(struct cal_observe_options *options, PyObject *axis, PyObject *block_axis)
{
    if ((block_axis != Py_None) != (options->block_size != 0)) {
        PyErr_SetString(PyExc_ValueError, "blocks need both block_axis and block_size");
        return -1;
    }
    options->per_axis = axis != Py_None;
    bool parsed = (axis == Py_None || PyArg_Parse(axis, "i", &options->axis)) &&
                  (block_axis == Py_None || PyArg_Parse(block_axis, "i", &options->block_axis));
    return parsed ? 0 : -1;
}

int cal_py_options_channels(struct cal_observe_options *options, PyObject *moments_axis,
                            PyObject *pair_axes)
{
    options->moments = moments_axis != Py_None;
    if (options->moments && !PyArg_Parse(moments_axis, "i", &options->moments_axis))
        return -1;
    Py_ssize_t n = pair_axes == Py_None ? 0 : PySequence_Size(pair_axes);
    if (n > CAL_MAX_PAIR_AXES)
        PyErr_Format(PyExc_ValueError, "there are %zd pair axes; give at most %d", n,
                     CAL_MAX_PAIR_AXES);
    for (; !PyErr_Occurred() && options->n_pair_axes < n; options->n_pair_axes++) {
        PyObject *item = PySequence_GetItem(pair_axes, options->n_pair_axes);
        if (item)
            PyArg_Parse(item, "i", &options->pair_axes[options->n_pair_axes]);
        Py_XDECREF(item);
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int read_indices(PyObject *sequence, const char *name, int rank, int64_t *values,
                        const int64_t **out)
{
    if (sequence == Py_None)
        return 0;
    Py_ssize_t n = PySequence_Size(sequence);
    if (n >= 0 && n != rank)
        PyErr_Format(PyExc_ValueError, "%s has %zd entries, and the array has %d axes", name, n,
                     rank);
    for (int d = 0; !PyErr_Occurred() && d < rank; d++) {
        PyObject *item = PySequence_GetItem(sequence, d);
        values[d] = item ? PyLong_AsLongLong(item) : 0;
        Py_XDECREF(item);
    }
    *out = values;
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *select_kept(PyObject *array, PyObject *keep,
                             const struct cal_observe_options *options, PyObject *whole_shape)
{
    if (whole_shape != Py_None || options->block_size || options->n_pair_axes)
        return PyErr_Format(PyExc_ValueError,
                            "keep cannot be combined with shards, blocks or pairs");
    PyObject *axes = Py_BuildValue(
        "NN", options->per_axis ? PyLong_FromLong(options->axis) : Py_NewRef(Py_None),
        options->moments ? PyLong_FromLong(options->moments_axis) : Py_NewRef(Py_None));
    PyObject *kept = axes ? call_helper("kept", array, keep, axes) : NULL;
    Py_XDECREF(axes);
    return kept;
}

int cal_py_observation_init(struct cal_py_observation *observation, PyObject *array, PyObject *keep,
                            PyObject *whole_shape, PyObject *offset)
{
    struct cal_observe_options *options = &observation->options;
    array = keep == Py_None ? Py_NewRef(array) : select_kept(array, keep, options, whole_shape);
    int rc = array ? cal_py_array_init(&observation->array, array) : -1;
    Py_XDECREF(array);
    if (rc)
        return rc;
    int rank = observation->array.tensor.rank;
    if ((rc = read_indices(whole_shape, "whole_shape", rank, observation->whole_shape,
                           &options->whole_shape)) ||
        (rc = read_indices(offset, "offset", rank, observation->offset, &options->offset)))
        cal_py_array_fini(&observation->array);
    return rc;
}
