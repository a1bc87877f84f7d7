#include "client/python/native/keywords.h"

PyObject *cal_py_keywords_keep(struct cal_py_keywords *keywords, PyObject *object)
{
    bool kept = object && !PyList_Append(keywords->kept, object);
    Py_XDECREF(object);
    return kept ? object : NULL;
}

static PyObject *copy(struct cal_py_keywords *keywords, PyObject *dict)
{
    return cal_py_keywords_keep(keywords,
                                PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, dict, NULL));
}

void cal_py_keywords_init(struct cal_py_keywords *keywords, PyObject *dict)
{
    keywords->kept = PyList_New(0);
    keywords->left = keywords->kept ? copy(keywords, dict) : NULL;
}

void cal_py_keywords_fini(struct cal_py_keywords *keywords)
{
    Py_XDECREF(keywords->kept);
}

bool cal_py_keywords_done(const struct cal_py_keywords *keywords)
{
    PyObject *key;
    Py_ssize_t at = 0;
    if (!PyErr_Occurred() && PyDict_Next(keywords->left, &at, &key, NULL))
        PyErr_Format(PyExc_TypeError, "unexpected keyword %R", key);
    return !PyErr_Occurred();
}

PyObject *cal_py_keywords_take(struct cal_py_keywords *keywords, const char *key)
{
    if (PyErr_Occurred())
        return NULL;
    PyObject *value = PyObject_CallMethod(keywords->left, "pop", "sO", key, Py_None);
    value = cal_py_keywords_keep(keywords, value);
    return value == Py_None ? NULL : value;
}

bool cal_py_keywords_read(struct cal_py_keywords *keywords, const char *key, const char *format,
                          void *out)
{
    PyObject *value = cal_py_keywords_take(keywords, key);
    return value && PyArg_Parse(value, format, out);
}

bool cal_py_keywords_open(struct cal_py_keywords *keywords, const char *key,
                          struct cal_py_keywords *out)
{
    PyObject *value = cal_py_keywords_take(keywords, key);
    *out = (struct cal_py_keywords){value ? copy(keywords, value) : NULL, keywords->kept};
    return out->left;
}

/* Calls a function of NumPy that makes a dense array, and lends that. */
static PyObject *make_array(struct cal_py_keywords *keywords, const char *function, PyObject *from,
                            const char *dtype, Py_buffer *memory)
{
    PyObject *numpy = from ? cal_py_keywords_keep(keywords, PyImport_ImportModule("numpy")) : NULL;
    PyObject *array = numpy ? PyObject_CallMethod(numpy, function, "Os", from, dtype) : NULL;
    if (!cal_py_keywords_keep(keywords, array) || PyObject_GetBuffer(array, memory, PyBUF_ND))
        return NULL;
    Py_buffer released = *memory;
    PyBuffer_Release(&released); /* no one else has the array */
    return array;
}

const void *cal_py_keywords_array(struct cal_py_keywords *keywords, const char *key,
                                  const char *dtype, size_t *n)
{
    Py_buffer memory;
    if (!make_array(keywords, "array", cal_py_keywords_take(keywords, key), dtype, &memory))
        return NULL;
    *n = (size_t)(memory.len / memory.itemsize);
    return memory.buf;
}

void *cal_py_keywords_new_array(struct cal_py_keywords *keywords, PyObject *dict, const char *key,
                                char kind, size_t size, int rank, const int64_t *shape)
{
    PyObject *sizes = PyErr_Occurred() ? NULL : cal_py_keywords_keep(keywords, PyList_New(rank));
    for (int d = 0; sizes && d < rank; d++) {
        PyObject *item = PyLong_FromLongLong(shape[d]);
        if (!item || PyList_SetItem(sizes, d, item))
            return NULL;
    }
    Py_buffer memory;
    char dtype[] = {kind, (char)('0' + size), 0};
    PyObject *array = make_array(keywords, "empty", sizes, dtype, &memory);
    return array && !PyDict_SetItemString(dict, key, array) ? memory.buf : NULL;
}
