/* keywords.h: reads keywords, or any dict, into the fields of a struct. What the fields point to
 * lives until `cal_py_keywords_fini`. After a failure, which leaves an exception set, every call
 * does nothing and gives NULL, so a user checks once at the end. */
#ifndef CAL_PYTHON_KEYWORDS_H
#define CAL_PYTHON_KEYWORDS_H

#include "client/python/native/native.h"

struct cal_py_keywords {
    PyObject *left; /* those not yet read */
    PyObject *kept;
};

/* `dict` may be NULL. */
void cal_py_keywords_init(struct cal_py_keywords *keywords, PyObject *dict);
void cal_py_keywords_fini(struct cal_py_keywords *keywords);

/* Whether all were read without a fault. */
bool cal_py_keywords_done(const struct cal_py_keywords *keywords);

/* Takes over `object`, which may be NULL, and lends it. */
PyObject *cal_py_keywords_keep(struct cal_py_keywords *keywords, PyObject *object);

/* A value of None counts as absent, which leaves `out` as it is and gives NULL or false. */
PyObject *cal_py_keywords_take(struct cal_py_keywords *keywords, const char *key);
/* `format` is that of `PyArg_Parse`, for one value. */
bool cal_py_keywords_read(struct cal_py_keywords *keywords, const char *key, const char *format,
                          void *out);
/* Opens a dict among them, which needs no `fini` of its own. */
bool cal_py_keywords_open(struct cal_py_keywords *keywords, const char *key,
                          struct cal_py_keywords *out);
/* A dense copy of an array of any shape, in NumPy's `dtype`. */
const void *cal_py_keywords_array(struct cal_py_keywords *keywords, const char *key,
                                  const char *dtype, size_t *n);

/* Puts a new NumPy array into `dict`, and gives its memory. `kind` is NumPy's letter. */
void *cal_py_keywords_new_array(struct cal_py_keywords *keywords, PyObject *dict, const char *key,
                                char kind, size_t size, int rank, const int64_t *shape);

#endif
