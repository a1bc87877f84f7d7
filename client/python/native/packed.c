/* packed.c: the class `PackedType`, which stands in a solution for a type with many scales until
 * calibrant/_entry.py is asked for its text or its lists. Each of the three has an object. */
#include "client/python/native/native.h"

#include "solver/types/type.h"

enum { SCALES, ZERO_POINTS, SHAPE, BLOCKS, N_ARRAYS, TEXT };

struct packed_object {
    PyObject base;
    int field; /* that it stands for: SCALES, ZERO_POINTS or TEXT */
    struct cal_type type;
    PyObject *arrays[N_ARRAYS]; /* bytes, into which `type` points */
};

static PyTypeObject *packed_class;

static const void *keep(struct packed_object *self, int array, const void *items, size_t size)
{
    self->arrays[array] = PyBytes_FromStringAndSize(items, (Py_ssize_t)size);
    return self->arrays[array] ? PyBytes_AsString(self->arrays[array]) : NULL;
}

static struct packed_object *pack_text(const struct cal_type *type)
{
    struct packed_object *self = (struct packed_object *)PyType_GenericAlloc(packed_class, 0);
    if (!self)
        return NULL;
    struct cal_type *own = &self->type;
    *own = *type;
    self->field = TEXT;
    if ((own->scales = keep(self, SCALES, own->scales, own->n * sizeof *own->scales)) &&
        (own->zero_points =
             keep(self, ZERO_POINTS, own->zero_points, own->n * sizeof *own->zero_points)) &&
        (own->shape = keep(self, SHAPE, own->shape, (size_t)own->rank * sizeof *own->shape)) &&
        (own->blocks = keep(self, BLOCKS, own->blocks, own->n_blocks * sizeof *own->blocks)))
        return self;
    Py_DECREF(self);
    return NULL;
}

static int set_list(PyObject *entry, const char *key, const struct packed_object *text, int field)
{
    struct packed_object *self = (struct packed_object *)PyType_GenericAlloc(packed_class, 0);
    if (!self)
        return -1;
    self->field = field;
    self->type = text->type;
    for (int i = 0; i < N_ARRAYS; i++)
        self->arrays[i] = Py_NewRef(text->arrays[i]);
    int rc = PyDict_SetItemString(entry, key, &self->base);
    Py_DECREF(self);
    return rc;
}

int cal_py_set_packed(PyObject *entry, const struct cal_type *type)
{
    struct packed_object *text = pack_text(type);
    bool failed = !text || PyDict_SetItemString(entry, "type", &text->base) ||
                  set_list(entry, "scales", text, SCALES) ||
                  set_list(entry, "zero_points", text, ZERO_POINTS);
    Py_XDECREF((PyObject *)text);
    return failed ? -1 : 0;
}

static void packed_free(PyObject *self)
{
    for (int i = 0; i < N_ARRAYS; i++)
        Py_XDECREF(((struct packed_object *)self)->arrays[i]);
    cal_py_free(self);
}

static PyObject *unpack_text(const struct cal_type *type)
{
    struct cal_buffer text = {0};
    cal_type_write(type, &text);
    PyObject *string = text.failed ? PyErr_NoMemory()
                                   : PyUnicode_FromStringAndSize(text.bytes, (Py_ssize_t)text.size);
    cal_buffer_fini(&text);
    return string;
}

static PyObject *packed_unpack(PyObject *object, PyObject *Py_UNUSED(none))
{
    const struct packed_object *self = (struct packed_object *)object;
    if (self->field == TEXT)
        return unpack_text(&self->type);
    PyObject *list = PyList_New((Py_ssize_t)self->type.n);
    for (size_t i = 0; list && i < self->type.n; i++) {
        PyObject *item = self->field == SCALES ? PyFloat_FromDouble(self->type.scales[i])
                                               : PyLong_FromLongLong(self->type.zero_points[i]);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item))
            Py_CLEAR(list);
    }
    return list;
}

/* Another subclass of dict, on the left of `==`, compares an entry's values as they are stored. */
static PyObject *packed_compare(PyObject *self, PyObject *other, int op)
{
    PyObject *value = packed_unpack(self, NULL);
    PyObject *result = value ? PyObject_RichCompare(value, other, op) : NULL;
    Py_XDECREF(value);
    return result;
}

int cal_py_add_packed(PyObject *module)
{
    static PyMemberDef members[] = {
        {"scales", T_OBJECT, offsetof(struct packed_object, arrays[SCALES]), READONLY, NULL},
        {"zero_points", T_OBJECT, offsetof(struct packed_object, arrays[ZERO_POINTS]), READONLY,
         NULL},
        {0}};
    static PyMethodDef methods[] = {{"unpack", packed_unpack, METH_NOARGS, NULL}, {0}};
    static PyType_Slot slots[] = {{Py_tp_dealloc, packed_free},
                                  {Py_tp_richcompare, packed_compare},
                                  {Py_tp_methods, methods},
                                  {Py_tp_members, members},
                                  {0}};
    static PyType_Spec spec = {"calibrant._native.PackedType", sizeof(struct packed_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    packed_class = cal_py_add_class(module, &spec);
    return packed_class ? 0 : -1;
}
