#include "client/python/native/native.h"

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "calibrant._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddStringConstant(module, "version", cal_version()) ||
         cal_py_add_summary(module) || cal_py_add_client(module) || cal_py_add_solve(module) ||
         cal_py_add_types(module) || cal_py_add_conversions(module) || cal_py_add_apply(module) ||
         cal_py_add_blocks(module)))
        Py_CLEAR(module);
    return module;
}
