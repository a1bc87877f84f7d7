/* packed.c: the class `PackedType`, which stands in a solution for a type with many scales until
 * calibrant/_entry.py is asked for its text or its lists. */
#include "client/python/native/native.h"

#include "solver/types/type.h"

enum { SCALES, ZERO_POINTS, SHAPE, BLOCKS, N_ARRAYS };

struct packed_object {
    PyObject base;
    struct cal_type type;
    PyObject *arrays[N_ARRAYS]; /* bytes, into which `type` points */
};

static PyTypeObject *packed_class;

static const void *keep(struct packed_object *self, int array, const void *items, size_t size)
{
    self->arrays[array] = PyBytes_FromStringAndSize(items, (Py_ssize_t)size);
    return self->arrays[array] ? PyBytes_AsString(self->arrays[array]) : NULL;
}

PyObject *cal_py_packed_new(const struct cal_type *type)
{
    struct packed_object *self = (struct packed_object *)PyType_GenericAlloc(packed_class, 0);
    if (!self)
        return NULL;
    struct cal_type *own = &self->type;
    *own = *type;
    if ((own->scales = keep(self, SCALES, own->scales, own->n * sizeof *own->scales)) &&
        (own->zero_points =
             keep(self, ZERO_POINTS, own->zero_points, own->n * sizeof *own->zero_points)) &&
        (own->shape = keep(self, SHAPE, own->shape, (size_t)own->rank * sizeof *own->shape)) &&
        (own->blocks = keep(self, BLOCKS, own->blocks, own->n_blocks * sizeof *own->blocks)))
        return &self->base;
    Py_DECREF(self);
    return NULL;
}

static void packed_free(PyObject *self)
{
    for (int i = 0; i < N_ARRAYS; i++)
        Py_XDECREF(((struct packed_object *)self)->arrays[i]);
    cal_py_free(self);
}

static PyObject *packed_text(PyObject *self)
{
    struct cal_buffer text = {0};
    cal_type_write(&((struct packed_object *)self)->type, &text);
    PyObject *string = text.failed ? PyErr_NoMemory()
                                   : PyUnicode_FromStringAndSize(text.bytes, (Py_ssize_t)text.size);
    cal_buffer_fini(&text);
    return string;
}

int cal_py_add_packed(PyObject *module)
{
    static PyMemberDef members[] = {
        {"scales", T_OBJECT, offsetof(struct packed_object, arrays[SCALES]), READONLY, NULL},
        {"zero_points", T_OBJECT, offsetof(struct packed_object, arrays[ZERO_POINTS]), READONLY,
         NULL},
        {0}};
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, packed_free}, {Py_tp_str, packed_text}, {Py_tp_members, members}, {0}};
    static PyType_Spec spec = {"calibrant._native.PackedType", sizeof(struct packed_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    packed_class = cal_py_add_class(module, &spec);
    return packed_class ? 0 : -1;
}
