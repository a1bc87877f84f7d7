/* solution_read.c: a saved solution comes from a file, which may have been cut down or edited. */
#include <stdio.h>

#include "proto/solving/solution.h"
#include "proto/solving/word.h"
#include "solver/base/words.h"
#include "solver/types/type.h"

static int read_key(const msgpack_object *map, const char *key, cal_reader *read, void *out,
                    struct cal_error *err)
{
    const msgpack_object *value = cal_map_find(map, key);
    int rc = value ? read(value, out, err) : 0;
    return rc ? CAL_FAIL_AT(err, rc, "%s", key) : 0;
}

/* `keys` have a space between them. */
static int require(const msgpack_object *map, const char *keys, struct cal_error *err)
{
    for (struct cal_text word = cal_next_word(&keys); word.size; word = cal_next_word(&keys)) {
        char key[32];
        snprintf(key, sizeof key, "%.*s", (int)word.size, word.bytes);
        if (!cal_map_find(map, key))
            return CAL_FAIL(err, CAL_EINVALID, "key \"%s\" is missing", key);
    }
    return 0;
}

/* For a list that only exporters read. Counts its items. */
static int require_of_each(const msgpack_object *map, const char *list, const char *keys, size_t *n,
                           struct cal_error *err)
{
    msgpack_object_array items = {0};
    int rc = read_key(map, list, cal_read_array, &items, err);
    for (*n = 0; !rc && *n < items.size; ++*n)
        if ((rc = require(&items.ptr[*n], keys, err)))
            return CAL_FAIL_AT(err, rc, "%s", list);
    return rc;
}

static const char *keep(struct cal_arena *arena, struct cal_text text)
{
    return cal_arena_printf(arena, "%.*s", (int)text.size, text.size ? text.bytes : "");
}

/* An entry gives its type as text and in parts, and readers take either. */
static bool parts_agree(const msgpack_object *map, const struct cal_type *type)
{
    msgpack_object_array scales = {0}, zero_points = {0};
    struct cal_text storage = {0};
    int64_t axis = -1, zero_point = 0;
    double scale = 0;
    bool agree =
        !read_key(map, "scales", cal_read_array, &scales, NULL) &&
        !read_key(map, "zero_points", cal_read_array, &zero_points, NULL) &&
        !read_key(map, "storage", cal_read_text, &storage, NULL) &&
        !read_key(map, "axis", cal_read_int, &axis, NULL) && scales.size == type->n &&
        zero_points.size == type->n && cal_text_is(storage, cal_storage_name(type->storage).text) &&
        (type->kind == CAL_TYPE_ANY || axis == (type->kind == CAL_TYPE_PER_AXIS ? type->axis : -1));
    for (size_t i = 0; agree && i < type->n; i++)
        agree = !cal_read_real(&scales.ptr[i], &scale, NULL) &&
                !cal_read_int(&zero_points.ptr[i], &zero_point, NULL) &&
                fabs(scale / type->scales[i] - 1) < 1e-6 && zero_point == type->zero_points[i];
    return agree;
}

static int read_entry(const msgpack_object *map, struct cal_solution *solution,
                      struct cal_entry *out, struct cal_error *err)
{
    struct cal_text text = {0};
    struct cal_word scheme = {CAL_SCHEME_WORDS " explicit-scale dynamic", 0},
                    salience = {CAL_SALIENCE_WORDS, 0};
    struct cal_type *type = NULL;
    if (!cal_map_find(map, "type") && !cal_map_find(map, "scheme"))
        return cal_read_map(map, &(msgpack_object_map){0}, err);
    int rc = require(map, "type scheme scales zero_points bounds", err);
    if (rc || (rc = read_key(map, "type", cal_read_text, &text, err)) ||
        (rc = read_key(map, "scheme", cal_read_word, &scheme, err)) ||
        (rc = read_key(map, "salience", cal_read_word, &salience, err)) ||
        (rc = read_key(map, "rewritten", cal_read_bool, &out->rewritten, err)))
        return rc;
    if ((rc = cal_type_parse(text.bytes, text.size, &type, err)))
        return CAL_FAIL_AT(err, rc, "type");
    if (!parts_agree(map, type))
        rc = CAL_FAIL(err, CAL_EINVALID,
                      "its type differs from its storage, axis, scales or zero points; to change a "
                      "type, solve with an override");
    else if ((out->rewritten || !cal_type_is_uniform(type)) && !solution->n_rewrites &&
             !cal_map_find(map, "format"))
        rc = CAL_FAIL(err, CAL_EINVALID, "its type needs a rewrite, and there are none");
    out->type = cal_type_keep(&solution->arena, type);
    out->scheme = (enum cal_scheme)scheme.index;
    out->salience = (enum cal_salience)salience.index;
    cal_type_free(type);
    return rc;
}

static int read_tensor(const msgpack_object_kv *pair, struct cal_solution *solution,
                       struct cal_error *err)
{
    struct cal_tensor_entry *out = &solution->tensors[solution->n_tensors++];
    struct cal_text name;
    int rc = cal_read_name(&pair->key, &name, err);
    if (rc)
        return rc;
    *out = (struct cal_tensor_entry){keep(&solution->arena, name), .range = CAL_RANGE_EMPTY,
                                     .observed = CAL_RANGE_EMPTY};
    if ((rc = read_entry(&pair->val, solution, &out->entry, err)) ||
        (rc = read_key(&pair->val, "range", cal_read_range, &out->range, err)) ||
        (rc = read_key(&pair->val, "observed_range", cal_read_range, &out->observed, err)))
        return CAL_FAIL_AT(err, rc, "tensor \"%.*s\"", CAL_TEXT_ARG(name));
    return 0;
}

static int read_use(const msgpack_object *map, struct cal_solution *solution, struct cal_error *err)
{
    struct cal_use_entry *out = &solution->uses[solution->n_uses++];
    struct cal_text op = {0}, output = {0};
    int rc = require(map, "op output input tensor type", err);
    if (rc || (rc = read_key(map, "op", cal_read_text, &op, err)) ||
        (rc = read_key(map, "output", cal_read_text, &output, err)) ||
        (rc = read_key(map, "input", cal_read_int, &out->place.input, err)) ||
        (rc = read_entry(map, solution, &out->entry, err)))
        return CAL_FAIL_AT(err, rc, "use %zu", solution->n_uses - 1);
    out->place.op = keep(&solution->arena, op);
    out->place.output = keep(&solution->arena, output);
    return 0;
}

int cal_solution_read(const msgpack_object *map, struct cal_solution *out, struct cal_error *err)
{
    msgpack_object_map tensors = {0};
    msgpack_object_array uses = {0};
    struct cal_text graph = {0};
    size_t n = 0;
    if (cal_map_find(map, "rewrites") && !cal_map_find(map, "layers"))
        return CAL_FAIL(err, CAL_EINVALID,
                        "a brief solution lacks its scales; solve with the format \"json\"");
    int rc = require(map, "tensors uses float_ops target", err);
    if (rc || (rc = read_key(map, "tensors", cal_read_map, &tensors, err)) ||
        (rc = read_key(map, "uses", cal_read_array, &uses, err)) ||
        (rc = read_key(map, "graph", cal_read_text, &graph, err)) ||
        (rc = require_of_each(map, "float_ops", "op output kind reason", &n, err)) ||
        (rc = require_of_each(map, "layers", "output channel_axis out_axis in_axis groups", &n,
                              err)) ||
        (rc = require_of_each(map, "rewrites", "layers folds through", &out->n_rewrites, err)))
        return CAL_FAIL_AT(err, rc, "this is no whole solution");
    out->graph = graph.size ? keep(&out->arena, graph) : NULL;
    out->tensors = CAL_NEW(&out->arena, struct cal_tensor_entry, tensors.size);
    out->uses = CAL_NEW(&out->arena, struct cal_use_entry, uses.size);
    while (!rc && !out->arena.failed && out->n_tensors < tensors.size)
        rc = read_tensor(&tensors.ptr[out->n_tensors], out, err);
    while (!rc && !out->arena.failed && out->n_uses < uses.size)
        rc = read_use(&uses.ptr[out->n_uses], out, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "the solution");
    if (out->arena.failed)
        return CAL_FAIL_NOMEM(err);
    cal_solution_sort(out);
    return 0;
}
