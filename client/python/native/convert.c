/* convert.c: quantizing and dequantizing into new NumPy arrays. They are made here, since doing
 * that in Python takes longer than converting ten thousand values. */
#include "client/python/native/native.h"

#include "solver/base/array.h"
#include "solver/types/format.h"

enum element { U8, U16, U32, I8, I16, I32, F16, F32, F64, N_ELEMENTS };

/* Kept for as long as the process lives. */
static PyObject *numpy_empty, *numpy_dtypes[N_ELEMENTS];

static int find_numpy(void)
{
    static const char *const names[] = {"u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8"};
    PyObject *numpy = PyImport_ImportModule("numpy");
    bool found = numpy;
    for (size_t i = 0; found && i < N_ELEMENTS; i++)
        found = (numpy_dtypes[i] = PyObject_CallMethod(numpy, "dtype", "s", names[i])) != NULL;
    numpy_empty = found ? PyObject_GetAttrString(numpy, "empty") : NULL;
    Py_XDECREF(numpy);
    return numpy_empty ? 0 : -1;
}

static PyObject *tuple_of(const int64_t *values, int n)
{
    PyObject *tuple = PyTuple_New(n);
    for (int i = 0; tuple && i < n; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* A new array of the shape of `like`, and its memory. */
static PyObject *new_array(const struct cal_py_array *like, enum element element, void **data)
{
    PyObject *shape =
        numpy_empty || !find_numpy() ? tuple_of(like->shape, like->tensor.rank) : NULL;
    PyObject *array =
        shape ? PyObject_CallFunctionObjArgs(numpy_empty, shape, numpy_dtypes[element], NULL)
              : NULL;
    Py_XDECREF(shape);
    Py_buffer buffer;
    if (!array || PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE)) {
        Py_XDECREF(array);
        return NULL;
    }
    *data = buffer.buf;
    PyBuffer_Release(&buffer); /* no one else has the array yet */
    return array;
}

/* Quantizes with `option` as the rounding, or dequantizes integers with it as the dtype. */
static PyObject *convert(const struct cal_type *type, struct cal_py_array *in, bool quantizes,
                         int option, enum element element)
{
    void *data = NULL;
    PyObject *out = new_array(in, element, &data);
    if (out) {
        struct cal_error err;
        size_t n = (size_t)in->n;
        PyThreadState *thread = n < CAL_PY_FEW_VALUES ? NULL : PyEval_SaveThread();
        int rc = quantizes
                     ? cal_quantize(type, &in->tensor, (enum cal_rounding)option, data, n, &err)
                     : cal_dequantize(type, &in->integers, (enum cal_dtype)option, data, n, &err);
        if (thread)
            PyEval_RestoreThread(thread);
        if (rc) {
            Py_CLEAR(out);
            cal_py_raise(&err, NULL);
        }
    }
    cal_py_array_fini(in);
    return out;
}

static void swap(int64_t *values, int i, int j)
{
    int64_t value = values[i];
    values[i] = values[j];
    values[j] = value;
}

/* Puts the view's axes in the order of memory, and says whether any moved. Axis `d` is then the
 * one that was `origins[d]`. Those that have one index, or are broadcast, keep their places. */
static bool sort_axes(struct cal_py_array *array, int64_t *origins)
{
    int64_t *shape = array->shape, *strides = array->strides;
    bool moved = false;
    for (int j = 0; j < array->tensor.rank; j++) {
        origins[j] = j;
        for (int i = 0; i < j && shape[j] > 1; i++) {
            if (shape[i] > 1 && strides[i] && llabs(strides[i]) < llabs(strides[j])) {
                swap(shape, i, j);
                swap(strides, i, j);
                swap(origins, i, j);
                moved = true;
            }
        }
    }
    return moved;
}

/* Takes over `array`, which may be NULL, and gives a view of it with the axes back in place. */
static PyObject *restore_axes(PyObject *array, const int64_t *origins, int rank)
{
    int64_t places[CAL_MAX_RANK];
    for (int d = 0; d < rank; d++)
        places[origins[d]] = d;
    PyObject *axes = array ? tuple_of(places, rank) : NULL;
    PyObject *view = axes ? PyObject_CallMethod(array, "transpose", "(O)", axes) : NULL;
    Py_XDECREF(axes);
    Py_XDECREF(array);
    return view;
}

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *args)
{
    static const char *const roundings[] = {
        [CAL_ROUND_EVEN] = "even", [CAL_ROUND_AWAY] = "away", [CAL_ROUND_TRUNC] = "trunc"};
    const struct cal_type *type;
    PyObject *object, *name;
    if (!PyArg_ParseTuple(args, "O&OO", cal_py_type_of, &type, &object, &name))
        return NULL;
    size_t rounding = PyUnicode_Check(name) ? 0 : CAL_COUNT(roundings);
    while (rounding < CAL_COUNT(roundings) &&
           PyUnicode_CompareWithASCIIString(name, roundings[rounding]))
        rounding++;
    if (rounding == CAL_COUNT(roundings))
        return PyErr_Format(PyExc_ValueError, "rounding is %R; use one of even, away, trunc", name);
    enum element element =
        (cal_codes_are_signed(type->storage) ? I8 : U8) + cal_storage_size(type->storage) / 2;
    struct cal_py_array in;
    if (cal_py_array_init(&in, object))
        return NULL;
    /* With one scale the order does not matter, and transposing takes longer than quantizing. */
    int64_t origins[CAL_MAX_RANK];
    int rank = in.tensor.rank;
    bool moved = type->kind == CAL_TYPE_PER_LAYER && sort_axes(&in, origins);
    PyObject *out = convert(type, &in, true, (int)rounding, element);
    return moved ? restore_axes(out, origins, rank) : out;
}

/* The last argument is the size of a real, or 0 for that of the type's own. */
static PyObject *dequantize(PyObject *Py_UNUSED(module), PyObject *args)
{
    const struct cal_type *type;
    PyObject *object;
    int size;
    struct cal_py_array in;
    if (!PyArg_ParseTuple(args, "O&Oi", cal_py_type_of, &type, &object, &size) ||
        cal_py_array_init_integers(&in, object))
        return NULL;
    if (size ? size == 2 : type->expressed == CAL_FLOAT_F16)
        return convert(type, &in, false, CAL_F16, F16);
    if (size ? size == 8 : type->expressed == CAL_FLOAT_F64)
        return convert(type, &in, false, CAL_F64, F64);
    return convert(type, &in, false, CAL_F32, F32);
}

int cal_py_add_conversions(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"quantize", quantize, METH_VARARGS, NULL},
        {"dequantize", dequantize, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
