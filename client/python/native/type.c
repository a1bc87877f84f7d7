/* type.c: quantized types as capsules, which the classes of calibrant/types.py hold. */
#include "client/python/native/native.h"

#include "solver/base/array.h"
#include "solver/types/format.h"

static const char capsule_name[] = "calibrant.type";

static void free_capsule(PyObject *capsule)
{
    cal_type_free(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *wrap(int rc, struct cal_type *type, const struct cal_error *err)
{
    PyObject *capsule =
        rc ? cal_py_raise(err, NULL) : PyCapsule_New(type, capsule_name, free_capsule);
    if (!rc && !capsule)
        cal_type_free(type);
    return capsule;
}

int cal_py_type_of(PyObject *capsule, void *out)
{
    return (*(struct cal_type **)out = PyCapsule_GetPointer(capsule, capsule_name)) != NULL;
}

static PyObject *give_text(int rc, char *text, const struct cal_error *err)
{
    PyObject *string = rc ? cal_py_raise(err, NULL) : PyUnicode_FromString(text);
    free(text);
    return string;
}

static PyObject *type_parse(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "s#", &text, &size))
        return NULL;
    struct cal_type *type = NULL;
    struct cal_error err;
    int rc = cal_type_parse(text, (size_t)size, &type, &err);
    return wrap(rc, type, &err);
}

static int read_float_name(PyObject *name, void *out)
{
    for (enum cal_float real = CAL_FLOAT_NONE; cal_float_name(real); real++)
        if (PyUnicode_Check(name) &&
            !PyUnicode_CompareWithASCIIString(name, cal_float_name(real))) {
            *(enum cal_float *)out = real;
            return 1;
        }
    PyErr_Format(PyExc_ValueError, "the expressed type is %R; use a float such as 'f32'", name);
    return 0;
}

/* A type's fields as a tuple, with its arrays as bytes. */
static PyObject *type_new(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct cal_type fields = {0}, *type = NULL;
    int bits, is_signed;
    long long min, max;
    Py_ssize_t scales, zero_points, shape, blocks, table_size;
    enum cal_float real = CAL_FLOAT_NONE;
    const double *table = NULL;
    if (!PyArg_ParseTuple(args, "iO&ipLLy#y#iy#y#ddO&y#", &fields.kind, read_float_name,
                          &fields.expressed, &bits, &is_signed, &min, &max, &fields.scales, &scales,
                          &fields.zero_points, &zero_points, &fields.axis, &fields.shape, &shape,
                          &fields.blocks, &blocks, &fields.min, &fields.max, read_float_name, &real,
                          &table, &table_size))
        return NULL;
    if (scales != zero_points)
        return PyErr_Format(PyExc_ValueError, "there are %zd scales and %zd zero points",
                            scales / 8, zero_points / 8);
    fields.storage = cal_storage_within(cal_storage_of(bits, is_signed), min, max);
    fields.storage.real = real;
    fields.storage.table = table_size ? table : NULL;
    if ((size_t)table_size != cal_table_size(fields.storage) * sizeof *table)
        return PyErr_Format(PyExc_ValueError, "a table needs an item for each index");
    fields.n = (size_t)scales / sizeof *fields.scales;
    fields.rank = (int)((size_t)shape / sizeof *fields.shape);
    fields.n_blocks = (size_t)blocks / sizeof *fields.blocks;
    struct cal_error err;
    int rc = cal_type_new(&fields, &type, &err);
    return wrap(rc, type, &err);
}

static PyObject *bytes_of(const void *items, size_t n, size_t size)
{
    return PyBytes_FromStringAndSize(items, (Py_ssize_t)(n * size));
}

static PyObject *type_fields(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const struct cal_type *t;
    if (!cal_py_type_of(capsule, (void *)&t))
        return NULL;
    return Py_BuildValue(
        "isiNLLNNiNNddsN", t->kind, cal_float_name(t->expressed), cal_storage_bits(t->storage),
        PyBool_FromLong(cal_storage_is_signed(t->storage)),
        (long long)cal_storage_least(t->storage), (long long)cal_storage_greatest(t->storage),
        bytes_of(t->scales, t->n, sizeof *t->scales),
        bytes_of(t->zero_points, t->n, sizeof *t->zero_points), t->axis,
        bytes_of(t->shape, (size_t)t->rank, sizeof *t->shape),
        bytes_of(t->blocks, t->n_blocks, sizeof *t->blocks), t->min, t->max,
        cal_float_name(t->storage.real),
        bytes_of(t->storage.table, cal_table_size(t->storage), sizeof *t->storage.table));
}

static PyObject *type_print(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const struct cal_type *type;
    if (!cal_py_type_of(capsule, (void *)&type))
        return NULL;
    char *text = NULL;
    struct cal_error err;
    int rc = cal_type_print(type, &text, &err);
    return give_text(rc, text, &err);
}

static PyObject *type_equal(PyObject *Py_UNUSED(module), PyObject *args)
{
    const struct cal_type *a, *b;
    return PyArg_ParseTuple(args, "O&O&", cal_py_type_of, &a, cal_py_type_of, &b)
               ? PyBool_FromLong(cal_type_equal(a, b))
               : NULL;
}

static PyObject *type_is_fixed_point(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const struct cal_type *type;
    return cal_py_type_of(capsule, (void *)&type) ? PyBool_FromLong(cal_type_is_fixed_point(type))
                                                  : NULL;
}

static PyObject *storage_bounds(PyObject *Py_UNUSED(module), PyObject *args)
{
    int is_signed, bits;
    if (!PyArg_ParseTuple(args, "pi", &is_signed, &bits))
        return NULL;
    struct cal_storage storage = cal_storage_of(bits, is_signed);
    if (cal_storage_least(storage) == cal_storage_greatest(storage))
        return PyErr_Format(PyExc_ValueError, "the width is %d; use 1 to 32", bits);
    return Py_BuildValue("LL", (long long)cal_storage_least(storage),
                         (long long)cal_storage_greatest(storage));
}

static int take_element(const struct cal_value_type *from, struct cal_value_type *out,
                        struct cal_error *err)
{
    const struct cal_type *type = cal_value_type_quantized(from);
    *out = (struct cal_value_type){.element = CAL_ELEMENT_QUANTIZED, .quantized = type};
    return type ? 0 : CAL_FAIL(err, CAL_EINVALID, "the type has no quantized element");
}

static int check_shape(const struct cal_type *type, const struct cal_value_type *from,
                       struct cal_value_type *out, struct cal_error *err)
{
    *out = *from;
    return cal_type_check_shape(type, from, err);
}

static int check_expressed(const struct cal_type *type, const struct cal_value_type *from,
                           struct cal_value_type *out, struct cal_error *err)
{
    *out = *from;
    return cal_type_is_compatible_expressed(type, from)
               ? 0
               : CAL_FAIL(err, CAL_EINVALID, "its element is not the expressed type");
}

static const struct cast {
    const char *name;
    int (*with_type)(const struct cal_type *, const struct cal_value_type *,
                     struct cal_value_type *, struct cal_error *);
    int (*alone)(const struct cal_value_type *, struct cal_value_type *, struct cal_error *);
} casts[] = {
    {"from_expressed", .with_type = cal_cast_from_expressed},
    {"from_storage", .with_type = cal_cast_from_storage},
    {"from_float", .with_type = cal_cast_from_float},
    {"expressed_to_storage", .with_type = cal_cast_expressed_to_storage},
    {"check_shape", .with_type = check_shape},
    {"check_expressed", .with_type = check_expressed},
    {"to_expressed", .alone = cal_cast_to_expressed},
    {"to_storage", .alone = cal_cast_to_storage},
    {"element", .alone = take_element},
};

/* Casts the text of a value's type. A cast that is refused raises TypeError, as in MLIR. */
static PyObject *type_cast(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name, *text;
    Py_ssize_t size;
    const struct cal_type *type = NULL;
    if (!PyArg_ParseTuple(args, "ss#|O&", &name, &text, &size, cal_py_type_of, &type))
        return NULL;
    const struct cast *cast = casts;
    while (cast < casts + CAL_COUNT(casts) && strcmp(cast->name, name) != 0)
        cast++;
    if (cast == casts + CAL_COUNT(casts) || !cast->with_type != !type)
        return PyErr_Format(PyExc_ValueError, "there is no such cast as %s", name);
    struct cal_value_type from, to;
    struct cal_type *owned = NULL;
    struct cal_error err;
    if (cal_value_type_parse(text, (size_t)size, &from, &owned, &err))
        return cal_py_raise(&err, NULL);
    char *printed = NULL;
    bool refused = type ? cast->with_type(type, &from, &to, &err) : cast->alone(&from, &to, &err);
    int rc = refused ? 0 : cal_value_type_print(&to, &printed, &err);
    cal_type_free(owned);
    return refused ? PyErr_Format(PyExc_TypeError, "%s", err.message)
                   : give_text(rc, printed, &err);
}

int cal_py_add_types(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"type_parse", type_parse, METH_VARARGS, NULL},
        {"type_new", type_new, METH_VARARGS, NULL},
        {"type_fields", type_fields, METH_O, NULL},
        {"type_print", type_print, METH_O, NULL},
        {"type_equal", type_equal, METH_VARARGS, NULL},
        {"type_is_fixed_point", type_is_fixed_point, METH_O, NULL},
        {"type_cast", type_cast, METH_VARARGS, NULL},
        {"storage_bounds", storage_bounds, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
