/* native.h: what the files of `calibrant._native` share. Unless its comment says otherwise, a call
 * needs the GIL, and returns NULL or -1 with a Python exception set. */
#ifndef CAL_PYTHON_NATIVE_H
#define CAL_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <msgpack.h>
#include <structmember.h>

#include "solver/base/buffer.h"
#include "solver/stats/public.h"
#include "solver/types/public.h"

#define CAL_PY_KEYWORDS(function) \
    (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS

/* Raises the class of `calibrant.errors` for `err`. `faults` may be NULL. */
PyObject *cal_py_raise(const struct cal_error *err, const msgpack_object *faults);

/* None, or the exception for `err`. */
PyObject *cal_py_result(int rc, const struct cal_error *err);

/* Python values to msgpack and back. */
int cal_py_pack(PyObject *value, struct cal_buffer *out);
PyObject *cal_py_unpack(const msgpack_object *value);
PyObject *cal_py_unpack_bytes(struct cal_text bytes);

/* Packs a value and unpacks it, as a message that came over the wire. Start with zeros, and call
 * `cal_py_message_fini` whatever the result. */
struct cal_py_message {
    struct cal_buffer bytes;
    msgpack_unpacked unpacked;
};

int cal_py_message_init(struct cal_py_message *message, PyObject *value);
void cal_py_message_fini(struct cal_py_message *message);

/* A view of an array's memory, which stays valid without the GIL until `cal_py_array_fini`. */
struct cal_py_array {
    struct cal_tensor tensor;
    struct cal_int_tensor integers; /* in its place, after `cal_py_array_init_integers` */
    bool is_integer;
    int64_t n; /* elements */
    int64_t shape[CAL_MAX_RANK], strides[CAL_MAX_RANK];
    Py_buffer buffer;
    PyObject *capsule;
    void *managed;
};

/* Each copies only what the kernels cannot read in place, such as a list. */
int cal_py_array_init(struct cal_py_array *array, PyObject *object);
int cal_py_array_init_integers(struct cal_py_array *array, PyObject *object);
void cal_py_array_fini(struct cal_py_array *array);

/* An array, and how it is to be observed. */
struct cal_py_observation {
    struct cal_py_array array;
    struct cal_observe_options options;
    int64_t whole_shape[CAL_MAX_RANK], offset[CAL_MAX_RANK];
};

/* Sets the slices from two arguments that are each None or an axis. */
int cal_py_options_slice(struct cal_observe_options *options, PyObject *axis, PyObject *block_axis);

/* Asks for moments and for pairs, from two arguments that may each be None. */
int cal_py_options_channels(struct cal_observe_options *options, PyObject *moments_axis,
                            PyObject *pair_axes);

/* `options` is set already; the last three arguments may be None. Finish `array` on success. */
int cal_py_observation_init(struct cal_py_observation *observation, PyObject *array, PyObject *keep,
                            PyObject *whole_shape, PyObject *offset);

/* Winning the GIL back can take milliseconds, which work on a few values is not worth. */
enum { CAL_PY_FEW_VALUES = 16384 };

struct cal_py_summary {
    PyObject base;
    struct cal_summary summary;
    struct cal_observe_options options;
};

extern PyTypeObject *cal_py_summary_class;

/* The summary within a `Summary`, or NULL without an exception for any other object. */
const struct cal_summary *cal_py_summary_of(PyObject *object);

/* Reads a `Summary`, a range or a summary's dict into a copy, for `cal_summary_fini`. */
int cal_py_summary_copy(PyObject *object, struct cal_summary *out);

/* A converter for "O&": the `cal_type` that a capsule holds, borrowed. Gives 0 on failure. */
int cal_py_type_of(PyObject *capsule, void *out);

/* Imports `calibrant._blas`. What it gives lasts as long as the process. */
const struct cal_blas *cal_py_load_blas(void);

/* Frees an instance of one of our classes. */
void cal_py_free(PyObject *object);

/* Makes a class and adds it to the module, which keeps it alive. */
PyTypeObject *cal_py_add_class(PyObject *module, PyType_Spec *spec);

/* Each adds its file's classes and functions to the module. */
int cal_py_add_summary(PyObject *module);
int cal_py_add_client(PyObject *module);
int cal_py_add_solve(PyObject *module);
int cal_py_add_types(PyObject *module);
int cal_py_add_conversions(PyObject *module);
int cal_py_add_apply(PyObject *module);
int cal_py_add_blocks(PyObject *module);

#endif
