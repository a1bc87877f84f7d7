/* apply.c: one layer's weights to codes. The keywords are the fields of `struct cal_layer`. */
#include "client/python/native/native.h"

#include "solver/apply/apply.h"
#include "solver/base/array.h"

/* A call's keywords, and what keeps the fields that were read from them alive. After a failure,
 * which leaves an exception set, each reader does nothing. */
struct reader {
    PyObject *left; /* the keywords not yet read */
    PyObject *kept;
};

/* Takes over `object`, and lends it until the reader ends. */
static PyObject *keep(struct reader *reader, PyObject *object)
{
    bool kept = object && !PyList_Append(reader->kept, object);
    Py_XDECREF(object);
    return kept ? object : NULL;
}

static void reader_init(struct reader *reader, PyObject *keywords)
{
    reader->kept = PyList_New(0);
    reader->left =
        reader->kept ? keep(reader, keywords ? PyDict_Copy(keywords) : PyDict_New()) : NULL;
}

/* Whether all the keywords were read without a fault. */
static bool reader_is_done(const struct reader *reader)
{
    if (!PyErr_Occurred() && PyDict_Size(reader->left))
        PyErr_Format(PyExc_TypeError, "unexpected keywords: %R", reader->left);
    return !PyErr_Occurred();
}

/* NULL if the keyword is absent or None. */
static PyObject *take(struct reader *reader, const char *key)
{
    if (PyErr_Occurred())
        return NULL;
    PyObject *value = keep(reader, PyObject_CallMethod(reader->left, "pop", "sO", key, Py_None));
    return value == Py_None ? NULL : value;
}

/* `format` is that of `PyArg_Parse`, for one value. */
static void read_value(struct reader *reader, const char *key, const char *format, void *out)
{
    PyObject *value = take(reader, key);
    if (value)
        PyArg_Parse(value, format, out);
}

/* The memory of a dense array. Takes over `array`, which may be NULL. */
static void *memory_of(struct reader *reader, PyObject *array, size_t *n)
{
    Py_buffer buffer;
    if (!keep(reader, array) || PyObject_GetBuffer(array, &buffer, PyBUF_ND))
        return NULL;
    void *data = buffer.buf;
    *n = (size_t)(buffer.len / buffer.itemsize);
    PyBuffer_Release(&buffer); /* no one else has the array */
    return data;
}

static PyObject *numpy(struct reader *reader)
{
    return keep(reader, PyImport_ImportModule("numpy"));
}

/* A copy, in NumPy's `dtype`. */
static const void *read_vector(struct reader *reader, const char *key, const char *dtype, size_t *n)
{
    PyObject *value = take(reader, key), *module = value ? numpy(reader) : NULL;
    return memory_of(reader,
                     module ? PyObject_CallMethod(module, "array", "Os", value, dtype) : NULL, n);
}

static void read_axis(struct reader *reader, const char *key, int *out)
{
    PyObject *value = take(reader, key);
    *out = CAL_NO_AXIS;
    if (value && PyArg_Parse(value, "i", out) && *out < 0)
        PyErr_Format(PyExc_ValueError, "%s is %d; count axes from 0", key, *out);
}

static const struct cal_type *read_type(struct reader *reader, const char *key)
{
    PyObject *value = take(reader, key);
    PyObject *capsule = value ? keep(reader, PyObject_GetAttrString(value, "_handle")) : NULL;
    const struct cal_type *type = NULL;
    return capsule && cal_py_type_of(capsule, (void *)&type) ? type : NULL;
}

static enum cal_weight_rounding read_rounding(struct reader *reader)
{
    static const char *const names[] = {"even", "balanced"};
    const char *name = names[0];
    read_value(reader, "rounding", "s", (void *)&name);
    for (size_t i = 0; i < CAL_COUNT(names); i++)
        if (!strcmp(name, names[i]))
            return (enum cal_weight_rounding)i;
    PyErr_Format(PyExc_ValueError, "the rounding is '%s'; use 'even' or 'balanced'", name);
    return CAL_WEIGHTS_EVEN;
}

/* Puts a new array into `result`, and gives its memory. */
static void *add_array(struct reader *reader, PyObject *result, const char *key, char kind,
                       size_t size, int rank, const int64_t *shape)
{
    PyObject *sizes = PyErr_Occurred() ? NULL : keep(reader, PyList_New(0));
    for (int d = 0; sizes && d < rank; d++)
        if (!keep(reader, PyObject_CallMethod(sizes, "append", "L", (long long)shape[d])))
            return NULL;
    char dtype[] = {kind, (char)('0' + size), 0};
    PyObject *module = sizes ? numpy(reader) : NULL;
    PyObject *array = module ? PyObject_CallMethod(module, "empty", "Os", sizes, dtype) : NULL;
    void *data = memory_of(reader, array, &size);
    return data && !PyDict_SetItemString(result, key, array) ? data : NULL;
}

static PyObject *apply_layer(struct reader *reader, const struct cal_layer *layer)
{
    struct cal_storage storage = layer->type->storage;
    PyObject *result = keep(reader, PyDict_New());
    void *codes = add_array(reader, result, "codes", storage.is_signed ? 'i' : 'u',
                            cal_storage_size(storage), layer->weight.rank, layer->weight.shape);
    if (PyErr_Occurred())
        return NULL;
    struct cal_error err;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = cal_apply(layer, codes, &err);
    PyEval_RestoreThread(thread);
    return rc ? cal_py_raise(&err, NULL) : Py_NewRef(result);
}

static PyObject *apply(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    PyObject *object;
    struct cal_py_array weight;
    if (!PyArg_ParseTuple(args, "O", &object) || cal_py_array_init(&weight, object))
        return NULL;
    struct cal_layer layer = {.weight = weight.tensor, .groups = 1};
    struct reader reader;
    reader_init(&reader, keywords);
    read_axis(&reader, "out_axis", &layer.out_axis);
    read_axis(&reader, "in_axis", &layer.in_axis);
    read_value(&reader, "groups", "L", &layer.groups);
    layer.rounding = read_rounding(&reader);
    layer.pair_axes = read_vector(&reader, "pair_axes", "i8", &layer.n_pair_axes);
    if (!(layer.type = read_type(&reader, "type")) && !PyErr_Occurred())
        PyErr_SetString(PyExc_TypeError, "apply needs a type");
    PyObject *result = reader_is_done(&reader) && layer.type ? apply_layer(&reader, &layer) : NULL;
    Py_XDECREF(reader.kept);
    cal_py_array_fini(&weight);
    return result;
}

int cal_py_add_apply(PyObject *module)
{
    static PyMethodDef functions[] = {{"apply", CAL_PY_KEYWORDS(apply), NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
