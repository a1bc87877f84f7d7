#include "client/lib/solution.h"

#include <stdlib.h>

#include "proto/solving/solution.h"
#include "solver/types/type.h"

static struct cal_selected view_of(const struct cal_entry *entry, struct cal_arena *arena)
{
    const struct cal_type *type = entry->type;
    if (!type)
        return (struct cal_selected){.axis = -1};
    struct cal_buffer text = {0};
    cal_type_write(type, &text);
    const char *spelt =
        cal_buffer_string(&text) ? CAL_COPY(arena, text.bytes, text.size + 1) : NULL;
    arena->failed |= text.failed;
    cal_buffer_fini(&text);
    return (struct cal_selected){spelt,
                                 cal_scheme_name(entry->scheme),
                                 type->kind == CAL_TYPE_PER_AXIS ? type->axis : -1,
                                 type->n,
                                 type->scales,
                                 type->zero_points};
}

static int add_views(struct cal_solution *solution, struct cal_error *err)
{
    size_t n = solution->n_tensors;
    solution->selected = CAL_NEW(&solution->arena, struct cal_selected, n + solution->n_uses);
    for (size_t i = 0; solution->selected && i < n + solution->n_uses; i++)
        solution->selected[i] = view_of(
            i < n ? &solution->tensors[i].entry : &solution->uses[i - n].entry, &solution->arena);
    return solution->arena.failed ? CAL_FAIL_NOMEM(err) : 0;
}

int cal_solution_new(const msgpack_object *answer, struct cal_solution **out, struct cal_error *err)
{
    if (answer->type != MSGPACK_OBJECT_MAP)
        return CAL_FAIL(err, CAL_EINVALID, "this format is no solution; get it by cal_client_call");
    struct cal_solution *solution = calloc(1, sizeof *solution);
    int rc = solution ? cal_solution_read(answer, solution, err) : CAL_FAIL_NOMEM(err);
    if (rc || (rc = add_views(solution, err)))
        cal_solution_free(solution);
    else
        *out = solution;
    return rc;
}

void cal_solution_free(struct cal_solution *solution)
{
    if (solution)
        cal_solution_fini(solution);
    free(solution);
}

const char *cal_solution_name(const struct cal_solution *solution, size_t index)
{
    return index < solution->n_tensors ? solution->tensors[index].name : NULL;
}

const struct cal_selected *cal_solution_tensor(const struct cal_solution *solution,
                                               const char *tensor)
{
    const struct cal_tensor_entry *found = cal_solution_find(solution, tensor);
    return found ? &solution->selected[found - solution->tensors] : NULL;
}

const struct cal_selected *cal_solution_use(const struct cal_solution *solution, const char *op,
                                            int input)
{
    for (size_t i = solution->n_uses; op && i-- > 0;)
        if (solution->uses[i].place.input == input && strcmp(solution->uses[i].place.op, op) == 0)
            return &solution->selected[solution->n_tensors + i];
    return NULL;
}
