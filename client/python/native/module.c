#include "client/python/native/native.h"

PyObject *cal_py_raise(const struct cal_error *err, const msgpack_object *faults)
{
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

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "calibrant._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddStringConstant(module, "version", cal_version()) ||
         cal_py_add_summary(module) || cal_py_add_client(module) || cal_py_add_solve(module) ||
         cal_py_add_types(module) || cal_py_add_conversions(module) || cal_py_add_apply(module)))
        Py_CLEAR(module);
    return module;
}
