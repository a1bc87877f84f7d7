/* value.c: Python's values, errors and objects, to and from ours. It knows no message. */
#include "client/python/native/native.h"

#include "proto/limits.h"
#include "proto/summary.h"

PyTypeObject *cal_py_summary_class;

const struct cal_summary *cal_py_summary_of(PyObject *object)
{
    bool is_one = PyObject_TypeCheck(object, cal_py_summary_class);
    return is_one ? &((struct cal_py_summary *)object)->summary : NULL;
}

static int pack(PyObject *value, struct cal_buffer *out, int depth);

/* Takes over `value`, which may be NULL from a call that failed. */
static int pack_new(PyObject *value, struct cal_buffer *out, int depth)
{
    int rc = value ? pack(value, out, depth) : -1;
    Py_XDECREF(value);
    return rc;
}

static int pack_string(PyObject *value, struct cal_buffer *out)
{
    Py_ssize_t size = 0;
    const char *bytes = PyUnicode_AsUTF8AndSize(value, &size);
    if (!bytes)
        return -1;
    cal_pack_text(out, (struct cal_text){bytes, (size_t)size});
    return 0;
}

static int pack_int(PyObject *value, struct cal_buffer *out)
{
    int64_t number = PyLong_AsLongLong(value);
    if (number == -1 && PyErr_Occurred())
        return -1;
    cal_pack_int(out, number);
    return 0;
}

static int pack_sequence(PyObject *sequence, struct cal_buffer *out, int depth)
{
    Py_ssize_t n = PySequence_Size(sequence);
    if (n < 0)
        return -1;
    cal_pack_array(out, (size_t)n);
    for (Py_ssize_t i = 0; i < n; i++)
        if (pack_new(PySequence_GetItem(sequence, i), out, depth + 1))
            return -1;
    return 0;
}

static int pack_dict(PyObject *dict, struct cal_buffer *out, int depth)
{
    PyObject *key, *value;
    cal_pack_map(out, (size_t)PyDict_Size(dict));
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);)
        if (pack(key, out, depth + 1) || pack_new(Py_NewRef(value), out, depth + 1))
            return -1;
    return 0;
}

static int pack_other(PyObject *value, struct cal_buffer *out, int depth)
{
    if (PyUnicode_Check(value))
        return pack_string(value, out);
    if (PyLong_Check(value))
        return pack_int(value, out);
    const struct cal_summary *summary = cal_py_summary_of(value);
    if (summary) {
        struct cal_record record = cal_record_open(out);
        cal_summary_pack_totals(&record, summary);
        cal_summary_pack_detail(&record, summary, CAL_BINS);
        return 0;
    }
    /* Arrays, tensors and their scalars. */
    if (PyObject_HasAttrString(value, "tolist"))
        return pack_new(PyObject_CallMethod(value, "tolist", NULL), out, depth + 1);
    /* Any other mapping. */
    if (PyObject_HasAttrString(value, "keys"))
        return pack_new(PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, value, NULL), out,
                        depth);
    /* A quantized type. */
    if (PyObject_HasAttrString(value, "storage_type_min"))
        return pack_new(PyObject_Str(value), out, depth);
    PyErr_Format(PyExc_TypeError,
                 "%R cannot be sent; use None, numbers, str, bytes, lists, dicts and arrays",
                 (PyObject *)Py_TYPE(value));
    return -1;
}

static int pack(PyObject *value, struct cal_buffer *out, int depth)
{
    if (depth > CAL_MAX_DEPTH) {
        struct cal_error err;
        cal_error_set(&err, CAL_ELIMIT, "a value is nested deeper than %d levels", CAL_MAX_DEPTH);
        cal_py_raise(&err, NULL);
        return -1;
    }
    /* The limited API tests only an exact type without a call, so the commonest come first. */
    if (PyUnicode_CheckExact(value))
        return pack_string(value, out);
    if (PyLong_CheckExact(value))
        return pack_int(value, out);
    if (PyDict_CheckExact(value))
        return pack_dict(value, out, depth);
    if (PyList_Check(value) || PyTuple_Check(value))
        return pack_sequence(value, out, depth);
    if (value == Py_None) {
        cal_pack_nil(out);
    } else if (PyBool_Check(value)) {
        cal_pack_bool(out, value == Py_True);
    } else if (PyFloat_Check(value)) {
        cal_pack_double(out, PyFloat_AsDouble(value));
    } else if (PyBytes_Check(value)) {
        cal_pack_bytes(out,
                       (struct cal_text){PyBytes_AsString(value), (size_t)PyBytes_Size(value)});
    } else {
        return pack_other(value, out, depth);
    }
    return 0;
}

int cal_py_pack(PyObject *value, struct cal_buffer *out)
{
    int rc = pack(value, out, 0);
    if (!rc && out->failed) {
        PyErr_NoMemory();
        return -1;
    }
    return rc;
}

/* The keys and words of a message repeat, so the latest short strings are shared. */
enum { SHARED_STRINGS = 256, MOST_SHARED_BYTES = 64 };

struct strings {
    struct cal_text texts[SHARED_STRINGS];
    PyObject *objects[SHARED_STRINGS];
};

static PyObject *unpack(const msgpack_object *value, struct strings *strings);

static PyObject *unpack_string(struct cal_text text, struct strings *strings)
{
    if (text.size == 0 || text.size > MOST_SHARED_BYTES)
        return PyUnicode_DecodeUTF8(text.bytes, (Py_ssize_t)text.size, "replace");
    const unsigned char *bytes = (const unsigned char *)text.bytes;
    size_t slot = (text.size * 31 + bytes[0] * (size_t)7 + bytes[text.size / 2] * (size_t)3 +
                   bytes[text.size - 1]) %
                  SHARED_STRINGS;
    if (!strings->objects[slot] || !cal_text_equal(strings->texts[slot], text)) {
        Py_XDECREF(strings->objects[slot]);
        strings->objects[slot] = PyUnicode_DecodeUTF8(text.bytes, (Py_ssize_t)text.size, "replace");
        strings->texts[slot] = text;
    }
    return Py_XNewRef(strings->objects[slot]);
}

static PyObject *unpack_array(msgpack_object_array array, struct strings *strings)
{
    PyObject *list = PyList_New(array.size);
    for (uint32_t i = 0; list && i < array.size; i++) {
        PyObject *item = unpack(&array.ptr[i], strings);
        if (!item || PyList_SetItem(list, i, item))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *unpack_map(msgpack_object_map map, struct strings *strings)
{
    PyObject *dict = PyDict_New();
    for (uint32_t i = 0; dict && i < map.size; i++) {
        PyObject *key = unpack(&map.ptr[i].key, strings);
        PyObject *value = key ? unpack(&map.ptr[i].val, strings) : NULL;
        if (!value || PyDict_SetItem(dict, key, value))
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *unpack(const msgpack_object *value, struct strings *strings)
{
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return Py_NewRef(Py_None);
    case MSGPACK_OBJECT_BOOLEAN:
        return PyBool_FromLong(value->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return PyLong_FromUnsignedLongLong(value->via.u64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return PyLong_FromLongLong(value->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return PyFloat_FromDouble(value->via.f64);
    case MSGPACK_OBJECT_STR:
        return unpack_string((struct cal_text){value->via.str.ptr, value->via.str.size}, strings);
    case MSGPACK_OBJECT_BIN:
        return PyBytes_FromStringAndSize(value->via.bin.ptr, value->via.bin.size);
    case MSGPACK_OBJECT_ARRAY:
        return unpack_array(value->via.array, strings);
    case MSGPACK_OBJECT_MAP:
        return unpack_map(value->via.map, strings);
    default:
        return PyErr_Format(PyExc_ValueError, "a msgpack extension has no Python value");
    }
}

PyObject *cal_py_unpack(const msgpack_object *value)
{
    struct strings strings;
    memset(strings.objects, 0, sizeof strings.objects);
    PyObject *object = unpack(value, &strings);
    for (size_t i = 0; i < SHARED_STRINGS; i++)
        Py_XDECREF(strings.objects[i]);
    return object;
}

/* What this process packed needs none of the checks of a message from outside. */
static int unpack_own(struct cal_text bytes, msgpack_unpacked *out)
{
    if (msgpack_unpack_next(out, bytes.bytes, bytes.size, NULL) == MSGPACK_UNPACK_SUCCESS)
        return 0;
    PyErr_NoMemory();
    return -1;
}

PyObject *cal_py_unpack_bytes(struct cal_text bytes)
{
    msgpack_unpacked unpacked = {0};
    PyObject *value = unpack_own(bytes, &unpacked) ? NULL : cal_py_unpack(&unpacked.data);
    msgpack_unpacked_destroy(&unpacked);
    return value;
}

int cal_py_message_init(struct cal_py_message *message, PyObject *value)
{
    if (cal_py_pack(value, &message->bytes))
        return -1;
    return unpack_own(cal_buffer_text(&message->bytes), &message->unpacked);
}

void cal_py_message_fini(struct cal_py_message *message)
{
    msgpack_unpacked_destroy(&message->unpacked);
    cal_buffer_fini(&message->bytes);
}

PyObject *cal_py_raise(const struct cal_error *err, const msgpack_object *faults)
{
    if (PyErr_Occurred()) /* a signal's handler raised it, and so ended the call */
        return NULL;
    PyObject *errors = PyImport_ImportModule("calibrant.errors");
    PyObject *list = !errors ? NULL : faults ? cal_py_unpack(faults) : PyList_New(0);
    PyObject *error =
        list ? PyObject_CallMethod(errors, "from_c", "iyO", err->code, err->message, list) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(list);
    Py_XDECREF(errors);
    return NULL;
}

PyObject *cal_py_result(int rc, const struct cal_error *err)
{
    return rc ? cal_py_raise(err, NULL) : Py_NewRef(Py_None);
}

void cal_py_free(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

PyTypeObject *cal_py_add_class(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type))
        Py_CLEAR(type);
    return type;
}
