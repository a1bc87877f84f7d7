#include "client/lib/solution.h"

#include <stdlib.h>

#include "proto/read.h"
#include "solver/base/arena.h"
#include "solver/base/names.h"

struct use {
    int64_t input;
    struct cal_selected selected;
    struct use *next; /* of the same op */
};

struct cal_solution {
    struct cal_arena arena;
    struct cal_names tensor_names, op_names;
    struct cal_selected *tensors; /* by id */
    struct use **uses;            /* by the op's id */
};

/* Keys are looked up and not read by a table, so that a newer daemon may add some. */
static int read_key(const msgpack_object *map, const char *key, cal_reader *read, void *out,
                    struct cal_error *err)
{
    const msgpack_object *value = cal_map_find(map, key);
    int rc = value ? read(value, out, err) : 0;
    return rc ? CAL_FAIL_AT(err, rc, "%s", key) : 0;
}

static const char *copy(struct cal_arena *arena, struct cal_text text)
{
    return text.bytes ? cal_arena_printf(arena, "%.*s", CAL_TEXT_ARG(text)) : NULL;
}

static int read_selected(struct cal_arena *arena, const msgpack_object *entry,
                         struct cal_selected *out, struct cal_error *err)
{
    struct cal_text type = {0}, scheme = {0};
    msgpack_object_array scale_list = {0}, zero_point_list = {0};
    int64_t axis = -1;
    int rc = read_key(entry, "type", cal_read_text, &type, err);
    if (rc || (rc = read_key(entry, "scheme", cal_read_text, &scheme, err)) ||
        (rc = read_key(entry, "axis", cal_read_int, &axis, err)) ||
        (rc = read_key(entry, "scales", cal_read_array, &scale_list, err)) ||
        (rc = read_key(entry, "zero_points", cal_read_array, &zero_point_list, err)))
        return rc;
    size_t n = CAL_MIN(scale_list.size, zero_point_list.size);
    double *scales = CAL_NEW(arena, double, n);
    int64_t *zero_points = CAL_NEW(arena, int64_t, n);
    *out = (struct cal_selected){copy(arena, type), copy(arena, scheme), (int)axis, n, scales,
                                 zero_points};
    if (arena->failed)
        return CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < n && !rc; i++)
        if (!(rc = cal_read_real(&scale_list.ptr[i], &scales[i], err)))
            rc = cal_read_int(&zero_point_list.ptr[i], &zero_points[i], err);
    return rc;
}

static int read_use(struct cal_solution *solution, const msgpack_object *entry,
                    struct cal_error *err)
{
    struct use *use = CAL_NEW(&solution->arena, struct use, 1);
    if (!use)
        return CAL_FAIL_NOMEM(err);
    struct cal_text op = cal_text_of("");
    uint32_t id = 0;
    int rc = read_key(entry, "op", cal_read_text, &op, err);
    if (rc || (rc = read_key(entry, "input", cal_read_int, &use->input, err)) ||
        (rc = cal_names_add(&solution->op_names, op, &id, err)))
        return rc;
    use->next = solution->uses[id];
    solution->uses[id] = use;
    return read_selected(&solution->arena, entry, &use->selected, err);
}

static int fill(struct cal_solution *solution, const msgpack_object *answer, struct cal_error *err)
{
    msgpack_object_map tensors = {0};
    msgpack_object_array uses = {0};
    int rc = read_key(answer, "tensors", cal_read_map, &tensors, err);
    if (rc || (rc = read_key(answer, "uses", cal_read_array, &uses, err)))
        return rc;
    solution->tensors = CAL_NEW(&solution->arena, struct cal_selected, tensors.size);
    solution->uses = CAL_NEW(&solution->arena, struct use *, uses.size);
    if (solution->arena.failed)
        return CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < tensors.size && !rc; i++) {
        struct cal_text name;
        uint32_t id = 0;
        if (!(rc = cal_read_name(&tensors.ptr[i].key, &name, err)) &&
            !(rc = cal_names_add(&solution->tensor_names, name, &id, err)))
            rc = read_selected(&solution->arena, &tensors.ptr[i].val, &solution->tensors[id], err);
    }
    for (uint32_t i = 0; i < uses.size && !rc; i++)
        rc = read_use(solution, &uses.ptr[i], err);
    return rc;
}

int cal_solution_read(const msgpack_object *answer, struct cal_solution **out,
                      struct cal_error *err)
{
    if (answer->type != MSGPACK_OBJECT_MAP)
        return CAL_FAIL(err, CAL_EINVALID, "this format is no solution; get it by cal_client_call");
    struct cal_solution *solution = calloc(1, sizeof *solution);
    int rc = solution ? fill(solution, answer, err) : CAL_FAIL_NOMEM(err);
    if (rc)
        cal_solution_free(solution);
    else
        *out = solution;
    return rc;
}

void cal_solution_free(struct cal_solution *solution)
{
    if (!solution)
        return;
    cal_names_fini(&solution->tensor_names);
    cal_names_fini(&solution->op_names);
    cal_arena_fini(&solution->arena);
    free(solution);
}

const char *cal_solution_name(const struct cal_solution *solution, size_t index)
{
    const struct cal_names *names = &solution->tensor_names;
    return index < names->n ? cal_names_text(names, (uint32_t)index).bytes : NULL;
}

const struct cal_selected *cal_solution_tensor(const struct cal_solution *solution,
                                               const char *tensor)
{
    uint32_t id = cal_names_find(&solution->tensor_names, cal_text_of(tensor));
    return id == CAL_NO_ID ? NULL : &solution->tensors[id];
}

const struct cal_selected *cal_solution_use(const struct cal_solution *solution, const char *op,
                                            int input)
{
    uint32_t id = cal_names_find(&solution->op_names, cal_text_of(op));
    for (const struct use *use = id == CAL_NO_ID ? NULL : solution->uses[id]; use; use = use->next)
        if (use->input == input)
            return &use->selected;
    return NULL;
}
