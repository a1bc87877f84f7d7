/* module.c: `calibrant._blas`, which hands `cal_openblas` to `calibrant._native`. It is a module of
 * its own so that only a program that compensates loads OpenBLAS. */
#include <Python.h>

#include "client/blas/openblas.h"

PyMODINIT_FUNC PyInit__blas(void);

PyMODINIT_FUNC PyInit__blas(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "calibrant._blas"};
    PyObject *module = PyModule_Create(&definition);
    PyObject *calls = module ? PyCapsule_New((void *)&cal_openblas, "calibrant.blas", NULL) : NULL;
    if (module && PyModule_AddObjectRef(module, "calls", calls))
        Py_CLEAR(module);
    Py_XDECREF(calls);
    return module;
}
