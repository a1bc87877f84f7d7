/* blocks.c: rounding into the block formats. calibrant/apply.py hands these calls dense float32
 * arrays of the right shapes. */
#include "client/python/native/keywords.h"

#include "solver/apply/blocks/round.h"
#include "solver/types/floats.h"

static const char capsule_name[] = "calibrant.factor";

static void free_factor(PyObject *capsule)
{
    cal_gram_factor_free(PyCapsule_GetPointer(capsule, capsule_name));
}

/* A converter for "O&". */
static int read_format(PyObject *name, void *out)
{
    struct cal_error err;
    const char *text = NULL;
    if (!PyArg_Parse(name, "s", &text))
        return 0;
    int rc = cal_format_find(cal_text_of(text), out, &err);
    if (rc)
        cal_py_raise(&err, NULL);
    return !rc;
}

static bool holds(const Py_buffer *buffer, Py_ssize_t n_rows, Py_ssize_t width)
{
    if (n_rows >= 0 && width >= 0 && width <= INT32_MAX && n_rows <= INT32_MAX &&
        (size_t)buffer->len == (size_t)n_rows * (size_t)width * sizeof(float))
        return true;
    PyErr_Format(PyExc_ValueError, "expected %zd rows of %zd float32 values", n_rows, width);
    return false;
}

static PyObject *format_block(PyObject *Py_UNUSED(module), PyObject *name)
{
    const struct cal_format *format = NULL;
    return read_format(name, (void *)&format) ? PyLong_FromLong(format->block) : NULL;
}

static PyObject *factor_new(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer gram;
    Py_ssize_t width;
    double tokens;
    int diagonal;
    const struct cal_format *format = NULL;
    if (!PyArg_ParseTuple(args, "y*pndO&", &gram, &diagonal, &width, &tokens, read_format, &format))
        return NULL;
    const struct cal_blas *blas =
        holds(&gram, diagonal ? 1 : width, width) ? cal_py_load_blas() : NULL;
    struct cal_gram_factor *factor = NULL;
    struct cal_error err;
    if (blas) {
        PyThreadState *thread = PyEval_SaveThread();
        int rc = cal_gram_factor_new(blas, gram.buf, diagonal, (size_t)width, tokens, format->block,
                                     &factor, &err);
        PyEval_RestoreThread(thread);
        if (rc)
            cal_py_raise(&err, NULL);
    }
    PyBuffer_Release(&gram);
    PyObject *capsule = factor ? PyCapsule_New(factor, capsule_name, free_factor) : NULL;
    if (!capsule)
        cal_gram_factor_free(factor);
    return capsule;
}

static PyObject *round_layer(const struct cal_block_layer *layer)
{
    const struct cal_blas *blas = cal_py_load_blas();
    if (!blas)
        return NULL;
    struct cal_py_keywords k;
    cal_py_keywords_init(&k, NULL);
    PyObject *result = PyErr_Occurred() ? NULL : PyDict_New();
    const struct cal_format *format = layer->format;
    int64_t shape[] = {(int64_t)layer->n_rows, (int64_t)layer->width};
    int64_t blocks[] = {shape[0], format->block ? shape[1] / format->block : 1};
    char kind = cal_codes_are_signed(format->storage) ? 'i' : 'u';
    struct cal_block_codes out = {0};
    out.codes = cal_py_keywords_new_array(&k, result, "codes", kind, 1, 2, shape);
    out.scales = cal_py_keywords_new_array(&k, result, "scales", 'f', 4, 2, blocks);
    if (format->zero_points)
        out.zero_points = cal_py_keywords_new_array(&k, result, "zero_points", 'i', 1, 2, blocks);
    out.weight = cal_py_keywords_new_array(&k, result, "weight", 'f', 4, 2, shape);
    struct cal_error err;
    if (out.weight) {
        PyThreadState *thread = PyEval_SaveThread();
        int rc = cal_round_blocks(blas, layer, &out, &err);
        PyEval_RestoreThread(thread);
        PyObject *noise = rc ? cal_py_raise(&err, NULL) : PyFloat_FromDouble(out.noise);
        if (cal_py_keywords_keep(&k, noise))
            PyDict_SetItemString(result, "noise", noise);
    }
    if (PyErr_Occurred())
        Py_CLEAR(result);
    cal_py_keywords_fini(&k);
    return result;
}

static PyObject *round_blocks(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer weight, drift, chance, fisher;
    Py_ssize_t n_rows, width, n_chance_rows;
    const char *expressed;
    PyObject *factor, *result = NULL;
    struct cal_block_layer layer = {0};
    if (!PyArg_ParseTuple(args, "y*nnO&sdOz*z*nz*", &weight, &n_rows, &width, read_format,
                          &layer.format, &expressed, &layer.global_scale, &factor, &drift, &chance,
                          &n_chance_rows, &fisher))
        return NULL;
    layer.weight = weight.buf;
    layer.drift = drift.buf;
    layer.chance = chance.buf;
    layer.n_chance_rows = (size_t)n_chance_rows;
    layer.fisher = fisher.buf;
    layer.n_rows = (size_t)n_rows;
    layer.width = (size_t)width;
    layer.expressed = cal_float_named(cal_text_of(expressed));
    if (holds(&weight, n_rows, width) && (!drift.buf || holds(&drift, n_rows, width)) &&
        holds(&chance, n_chance_rows, width) &&
        (!fisher.buf || holds(&fisher, n_rows, CAL_FISHER_BLOCK)) &&
        (factor == Py_None || (layer.factor = PyCapsule_GetPointer(factor, capsule_name))))
        result = round_layer(&layer);
    PyBuffer_Release(&fisher);
    PyBuffer_Release(&chance);
    PyBuffer_Release(&drift);
    PyBuffer_Release(&weight);
    return result;
}

/* In place. */
static PyObject *weigh_tokens(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer squares;
    if (!PyArg_ParseTuple(args, "w*", &squares))
        return NULL;
    struct cal_error err;
    int rc = cal_weigh_tokens(squares.buf, (size_t)squares.len / sizeof(float), squares.buf, &err);
    PyBuffer_Release(&squares);
    return cal_py_result(rc, &err);
}

int cal_py_add_blocks(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"format_block", format_block, METH_O, NULL},
        {"factor_new", factor_new, METH_VARARGS, NULL},
        {"round_blocks", round_blocks, METH_VARARGS, NULL},
        {"weigh_tokens", weigh_tokens, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddIntConstant(module, "FISHER_BLOCK", CAL_FISHER_BLOCK)
               ? -1
               : PyModule_AddFunctions(module, functions);
}
