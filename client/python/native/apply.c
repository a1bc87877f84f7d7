/* apply.c: `apply` and `Inputs`, whose keywords are the fields of `struct cal_layer` and
 * `struct cal_inputs_options`. Types are given as a solution's entries. */
#include "client/python/native/keywords.h"

#include <pthread.h>

#include "solver/apply/apply.h"
#include "solver/base/array.h"
#include "solver/base/words.h"
#include "solver/types/floats.h"

static struct cal_float_list read_floats(struct cal_py_keywords *k, const char *key)
{
    struct cal_float_list list = {0};
    list.values = cal_py_keywords_array(k, key, "f4", &list.n);
    return list;
}

static struct cal_int_list read_ints(struct cal_py_keywords *k, const char *key)
{
    struct cal_int_list list = {0};
    list.values = cal_py_keywords_array(k, key, "i8", &list.n);
    return list;
}

static bool read_flag(struct cal_py_keywords *k, const char *key)
{
    int flag = 0;
    return cal_py_keywords_read(k, key, "p", &flag) && flag;
}

static int read_axis(struct cal_py_keywords *k, const char *key)
{
    int axis = CAL_NO_AXIS;
    if (cal_py_keywords_read(k, key, "i", &axis) && axis < 0)
        PyErr_Format(PyExc_ValueError, "%s is %d; count axes from 0", key, axis);
    return axis;
}

static struct cal_storage read_storage(struct cal_py_keywords *entry)
{
    const char *name = "";
    cal_py_keywords_read(entry, "storage", "s", (void *)&name);
    struct cal_int_list bounds = read_ints(entry, "bounds");
    char *end = NULL;
    long bits = *name == 'i' || *name == 'u' ? strtol(name + 1, &end, 10) : 0;
    if (bits >= 1 && bits <= 32 && !*end && bounds.n == 2)
        return cal_storage_within(cal_storage_of((int)bits, *name == 'i'), bounds.values[0],
                                  bounds.values[1]);
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "an entry needs a storage such as 'i8', and two bounds");
    return (struct cal_storage){0};
}

struct entry {
    struct cal_py_keywords keys;
    struct cal_type type;
    struct cal_block blocks[CAL_MAX_RANK];
};

/* NULL if there is no entry. An entry without scales gives a type without them. */
static const struct cal_type *read_entry(struct cal_py_keywords *k, const char *key,
                                         enum cal_float expressed, struct entry *entry)
{
    if (!cal_py_keywords_open(k, key, &entry->keys))
        return NULL;
    k = &entry->keys;
    struct cal_type *type = &entry->type;
    *type = (struct cal_type){CAL_TYPE_PER_LAYER, expressed, .storage = read_storage(k)};
    struct cal_int_list zero_points = read_ints(k, "zero_points"), blocks = read_ints(k, "blocks");
    struct cal_int_list shape = read_ints(k, "scales_shape");
    const double *scales = cal_py_keywords_array(k, "scales", "f8", &type->n);
    type->scales = type->n ? scales : NULL;
    type->zero_points = zero_points.values;
    if (blocks.n || shape.n > 1) {
        type->kind = CAL_TYPE_SUB_CHANNEL;
        type->rank = (int)shape.n;
        type->shape = shape.values;
        type->n_blocks = CAL_MIN(blocks.n / 2, CAL_MAX_RANK);
        type->blocks = entry->blocks;
        for (size_t i = 0; i < type->n_blocks; i++)
            entry->blocks[i] =
                (struct cal_block){(int32_t)blocks.values[2 * i], blocks.values[2 * i + 1]};
    } else if (cal_py_keywords_read(k, "axis", "i", &type->axis)) {
        type->kind = CAL_TYPE_PER_AXIS;
    }
    struct cal_error err;
    if (!PyErr_Occurred() && type->n && zero_points.n != type->n)
        PyErr_Format(PyExc_ValueError, "%s has %zu scales and %zu zero points", key, type->n,
                     zero_points.n);
    if (!PyErr_Occurred() && type->n && cal_type_verify(type, &err))
        cal_py_raise(&err, NULL);
    return type;
}

static enum cal_float read_expressed(struct cal_py_keywords *k)
{
    const char *name = "f32";
    cal_py_keywords_read(k, "expressed", "s", (void *)&name);
    enum cal_float expressed = cal_float_named(cal_text_of(name));
    if (expressed == CAL_FLOAT_NONE)
        PyErr_Format(PyExc_ValueError, "expressed is '%s'; use a float such as 'f32'", name);
    return expressed;
}

static enum cal_weight_rounding read_rounding(struct cal_py_keywords *entry)
{
    const char *name = "even";
    cal_py_keywords_read(entry, "rounding", "s", (void *)&name);
    int index = cal_word_index(CAL_ROUNDING_WORDS, cal_text_of(name));
    if (index >= 0)
        return (enum cal_weight_rounding)index;
    PyErr_Format(PyExc_ValueError, "the rounding is '%s'; use even, balanced or compensated", name);
    return CAL_WEIGHTS_EVEN;
}

static void read_reading(struct cal_py_keywords *k, struct cal_reading *out, struct entry *entry)
{
    out->strides = read_ints(k, "strides");
    out->dilations = read_ints(k, "dilations");
    out->pads = read_ints(k, "pads");
    out->transposed = read_flag(k, "transposed");
    out->scales = read_floats(k, "in_scales");
    out->shifts = read_floats(k, "in_shifts");
    out->float_channels = read_ints(k, "float_channels");
    out->type = read_entry(k, "input_type", CAL_FLOAT_F32, entry);
}

struct inputs {
    PyObject ob_base;
    struct cal_inputs *inputs;
    pthread_mutex_t lock; /* taken only without the GIL */
};

static PyTypeObject *inputs_class;

/* Gives up the GIL, and locks the inputs if there are any. */
static PyThreadState *enter(struct inputs *inputs)
{
    PyThreadState *thread = PyEval_SaveThread();
    if (inputs)
        pthread_mutex_lock(&inputs->lock);
    return thread;
}

static void leave(struct inputs *inputs, PyThreadState *thread)
{
    if (inputs)
        pthread_mutex_unlock(&inputs->lock);
    PyEval_RestoreThread(thread);
}

const struct cal_blas *cal_py_load_blas(void)
{
    PyObject *module = PyImport_ImportModule("calibrant._blas");
    PyObject *calls = module ? PyObject_GetAttrString(module, "calls") : NULL;
    const struct cal_blas *blas = calls ? PyCapsule_GetPointer(calls, "calibrant.blas") : NULL;
    Py_XDECREF(calls);
    Py_XDECREF(module);
    return blas;
}

static PyObject *inputs_new(PyTypeObject *class, PyObject *args, PyObject *keywords)
{
    struct cal_inputs_options options = {.groups = 1, .channel_axis = -1};
    if (!PyArg_ParseTuple(args, "L|i", &options.channels, &options.channel_axis))
        return NULL;
    struct cal_py_keywords k;
    struct entry entry;
    cal_py_keywords_init(&k, keywords);
    cal_py_keywords_read(&k, "channel_axis", "i", &options.channel_axis);
    cal_py_keywords_read(&k, "groups", "L", &options.groups);
    cal_py_keywords_read(&k, "max_rows", "L", &options.max_rows);
    cal_py_keywords_read(&k, "block", "L", &options.block);
    options.kernel = read_ints(&k, "kernel");
    read_reading(&k, &options.reading, &entry);
    options.blas = read_flag(&k, "gram") ? cal_py_load_blas() : NULL;
    struct inputs *self =
        cal_py_keywords_done(&k) ? (struct inputs *)PyType_GenericAlloc(class, 0) : NULL;
    if (self) {
        struct cal_error err;
        self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        if (cal_inputs_new(&options, &self->inputs, &err)) {
            Py_CLEAR(self);
            cal_py_raise(&err, NULL);
        }
    }
    cal_py_keywords_fini(&k);
    return (PyObject *)self;
}

static void inputs_free(struct inputs *self)
{
    cal_inputs_free(self->inputs);
    cal_py_free((PyObject *)self);
}

static PyObject *inputs_add(struct inputs *self, PyObject *object)
{
    struct cal_py_array batch;
    struct cal_error err;
    if (cal_py_array_init(&batch, object))
        return NULL;
    PyThreadState *thread = enter(self);
    int rc = cal_inputs_add(self->inputs, &batch.tensor, &err);
    leave(self, thread);
    cal_py_array_fini(&batch);
    return cal_py_result(rc, &err);
}

static PyObject *inputs_bytes(struct inputs *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(self->inputs->bytes);
}

/* Puts the arrays that this layer has into `result`, whose other keys are None. */
static struct cal_applied make_room(struct cal_py_keywords *k, const struct cal_layer *layer,
                                    const struct cal_layer_sizes *sizes, PyObject *result)
{
    const struct cal_tensor *weight = &layer->weight;
    struct cal_storage storage = layer->type ? layer->type->storage : (struct cal_storage){0};
    int64_t n_outputs = (int64_t)sizes->n_outputs, n_bias_scales = (int64_t)sizes->n_bias_scales;
    int64_t side_shape[CAL_MAX_RANK], n_side = (int64_t)layer->reading.float_channels.n;
    for (int d = 0; d < weight->rank; d++)
        side_shape[d] = d == layer->in_axis ? n_side : weight->shape[d];
    const struct {
        const char *key;
        bool wanted;
        char kind;
        size_t size;
        int rank;
        const int64_t *shape;
    } arrays[] = {
        {"codes", layer->type, cal_storage_is_signed(storage) ? 'i' : 'u',
         cal_storage_size(storage), weight->rank, weight->shape},
        {"scales", layer->type, 'f', 4, sizes->scale_rank, sizes->scale_shape},
        {"weight", !layer->type || layer->effective, 'f', 4, weight->rank, weight->shape},
        {"float_weights", n_side, 'f', 4, weight->rank, side_shape},
        {"bias", sizes->has_bias, 'f', 4, 1, &n_outputs},
        {"bias_codes", n_bias_scales, 'i', cal_storage_size(layer->bias_storage), 1, &n_outputs},
        {"bias_scales", n_bias_scales, 'f', 4, 1, &n_bias_scales},
    };
    void *memory[CAL_COUNT(arrays)] = {0};
    for (size_t i = 0; i < CAL_COUNT(arrays) && !PyErr_Occurred(); i++) {
        if (arrays[i].wanted)
            memory[i] = cal_py_keywords_new_array(k, result, arrays[i].key, arrays[i].kind,
                                                  arrays[i].size, arrays[i].rank, arrays[i].shape);
        else
            PyDict_SetItemString(result, arrays[i].key, Py_None);
    }
    return (struct cal_applied){memory[0], memory[1], memory[2], memory[3],
                                memory[4], memory[5], memory[6]};
}

static PyObject *apply_layer(struct cal_py_keywords *k, const struct cal_layer *layer,
                             struct inputs *inputs)
{
    struct cal_error err;
    struct cal_layer_sizes sizes;
    PyThreadState *thread = enter(inputs);
    int rc = cal_layer_verify(layer, &sizes, &err);
    leave(inputs, thread);
    if (rc)
        return cal_py_raise(&err, NULL);
    PyObject *result = layer->type && !layer->type->scales
                           ? Py_BuildValue("{sL}", "zero_point", (long long)sizes.zero_point)
                           : Py_BuildValue("{sO}", "zero_point", Py_None);
    struct cal_applied out = make_room(k, layer, &sizes, cal_py_keywords_keep(k, result));
    if (PyErr_Occurred())
        return NULL;
    thread = enter(inputs);
    rc = cal_apply(layer, &out, &err);
    leave(inputs, thread);
    return rc ? cal_py_raise(&err, NULL) : Py_NewRef(result);
}

static PyObject *apply(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    PyObject *object;
    struct cal_py_array weight;
    if (!PyArg_ParseTuple(args, "O", &object) || cal_py_array_init(&weight, object))
        return NULL;
    struct cal_layer layer = {.weight = weight.tensor, .groups = 1, .accumulator_bits = 32};
    struct cal_py_keywords k, bias_entry;
    struct entry entry, input_entry;
    cal_py_keywords_init(&k, keywords);
    layer.out_axis = read_axis(&k, "out_axis");
    layer.in_axis = read_axis(&k, "in_axis");
    cal_py_keywords_read(&k, "groups", "L", &layer.groups);
    layer.bias = read_floats(&k, "bias");
    read_reading(&k, &layer.reading, &input_entry);
    layer.out_scales = read_floats(&k, "out_scales");
    layer.out_shifts = read_floats(&k, "out_shifts");
    if ((layer.type = read_entry(&k, "type", read_expressed(&k), &entry))) {
        layer.rounding = read_rounding(&entry.keys);
        layer.pair_axes = read_ints(&entry.keys, "pair_axes");
    }
    cal_py_keywords_read(&k, "least_scale", "f", &layer.least_scale);
    cal_py_keywords_read(&k, "accumulator_bits", "i", &layer.accumulator_bits);
    layer.float_bias = read_flag(&k, "float_bias");
    if (cal_py_keywords_open(&k, "bias_type", &bias_entry))
        layer.bias_storage = read_storage(&bias_entry);
    layer.means = read_floats(&k, "means");
    layer.effective = read_flag(&k, "effective");
    struct inputs *inputs = (struct inputs *)cal_py_keywords_take(&k, "inputs");
    if (inputs && !Py_IS_TYPE((PyObject *)inputs, inputs_class))
        PyErr_SetString(PyExc_TypeError, "inputs must be an Inputs");
    else if (inputs)
        layer.inputs = inputs->inputs;
    PyObject *result = cal_py_keywords_done(&k) ? apply_layer(&k, &layer, inputs) : NULL;
    cal_py_keywords_fini(&k);
    cal_py_array_fini(&weight);
    return result;
}

int cal_py_add_apply(PyObject *module)
{
    static PyMethodDef methods[] = {{"add", (PyCFunction)inputs_add, METH_O, NULL}, {0}};
    static PyGetSetDef getters[] = {{"bytes", .get = (getter)inputs_bytes}, {0}};
    static PyType_Slot slots[] = {{Py_tp_new, inputs_new},
                                  {Py_tp_dealloc, inputs_free},
                                  {Py_tp_methods, methods},
                                  {Py_tp_getset, getters},
                                  {0}};
    static PyType_Spec spec = {"calibrant._native.Inputs", sizeof(struct inputs), 0,
                               Py_TPFLAGS_DEFAULT, slots};
    static PyMethodDef functions[] = {{"apply", CAL_PY_KEYWORDS(apply), NULL}, {0}};
    inputs_class = cal_py_add_class(module, &spec);
    return inputs_class ? PyModule_AddFunctions(module, functions) : -1;
}
