#include "solver/plan/solution.h"

#include <stdlib.h>

void cal_solution_fini(struct cal_solution *solution)
{
    cal_arena_fini(&solution->arena);
    *solution = (struct cal_solution){0};
}

static int by_name(const void *left, const void *right)
{
    const struct cal_tensor_entry *a = left, *b = right;
    return strcmp(a->name, b->name);
}

static int by_place(const void *left, const void *right)
{
    const struct cal_location *a = left, *b = right;
    int order = strcmp(a->output, b->output);
    return order ? order : (a->input > b->input) - (a->input < b->input);
}

void cal_solution_sort(struct cal_solution *solution)
{
    qsort(solution->tensors, solution->n_tensors, sizeof *solution->tensors, by_name);
    qsort(solution->uses, solution->n_uses, sizeof *solution->uses, by_place);
}

const struct cal_tensor_entry *cal_solution_find(const struct cal_solution *solution,
                                                 const char *tensor)
{
    return bsearch(&(struct cal_tensor_entry){.name = tensor ? tensor : ""}, solution->tensors,
                   solution->n_tensors, sizeof *solution->tensors, by_name);
}

const struct cal_use_entry *cal_solution_find_use(const struct cal_solution *solution,
                                                  const char *output, int64_t input)
{
    return bsearch(&(struct cal_location){.output = output ? output : "", .input = input},
                   solution->uses, solution->n_uses, sizeof *solution->uses, by_place);
}

const struct cal_type *cal_type_keep(struct cal_arena *arena, const struct cal_type *type)
{
    struct cal_type *own = CAL_COPY(arena, type, 1);
    if (!own)
        return NULL;
    own->scales = CAL_COPY(arena, type->scales, type->n);
    own->zero_points = CAL_COPY(arena, type->zero_points, type->n);
    own->shape = CAL_COPY(arena, type->shape, (size_t)type->rank);
    own->blocks = CAL_COPY(arena, type->blocks, type->n_blocks);
    if (type->storage.table)
        own->storage.table = CAL_COPY(arena, type->storage.table, cal_table_size(type->storage));
    return arena->failed ? NULL : own;
}

/* Folding a BatchNorm on another device moves a weight's last bits. */
static bool is_near(struct cal_range a, struct cal_range b)
{
    double slack = 1e-4 * fmaxf(fabsf(a.min), fabsf(a.max));
    return fabsf(a.min - b.min) <= slack && fabsf(a.max - b.max) <= slack;
}

/* Whether scales that were solved for a weight's channels would clip one of them. */
static bool clips(const struct cal_entry *entry, const struct cal_summary *weight)
{
    const struct cal_type *type = entry->type;
    struct cal_slicing slicing = cal_summary_slicing(weight);
    if (!type || type->kind != CAL_TYPE_PER_AXIS || entry->salience != CAL_SALIENCE_DEFAULT ||
        slicing.n_blocks != 1 || slicing.n_channels != type->n)
        return false;
    for (size_t i = 0; i < type->n; i++) {
        struct cal_range range = cal_summary_slice(weight, i);
        double zero = (double)type->zero_points[i];
        if (range.max / type->scales[i] + zero > cal_storage_greatest(type->storage) + 1 ||
            range.min / type->scales[i] + zero < cal_storage_least(type->storage) - 1)
            return true;
    }
    return false;
}

/* A graph holds the value of a scalar, and the window the summaries of other constants. */
static int weight_fits(const struct cal_tensor_entry *solved, const struct cal_problem *problem,
                       uint32_t t, struct cal_error *err)
{
    const struct cal_graph_tensor *tensor = &problem->graph->tensors[t];
    const struct cal_window *window = problem->window;
    uint32_t id = window ? cal_names_find(window->names, cal_text_of(solved->name)) : CAL_NO_ID;
    const struct cal_summary *weight = id == CAL_NO_ID ? NULL : &window->tensors[id].summary;
    struct cal_range was = cal_range_is_empty(solved->observed) ? solved->range : solved->observed;
    if ((!weight && tensor->n_values != 1) || cal_range_is_empty(was) ||
        solved->entry.salience == CAL_SALIENCE_FORCED)
        return 0;
    struct cal_range is =
        weight ? weight->range : (struct cal_range){*tensor->values, *tensor->values};
    if (is_near(was, is) && !(weight && clips(&solved->entry, weight)))
        return 0;
    return CAL_FAIL(err, CAL_EINVALID,
                    "the solution is of other weights: \"%s\" has changed. It lies in "
                    "[%g, %g], and was solved for [%g, %g]",
                    solved->name, is.min, is.max, was.min, was.max);
}

int cal_solution_fits(const struct cal_solution *solution, const struct cal_problem *problem,
                      struct cal_error *err)
{
    const struct cal_graph *graph = problem->graph;
    for (uint32_t t = 0; t < graph->n_tensors; t++)
        if (!cal_solution_find(solution, cal_graph_name(graph, t)))
            return CAL_FAIL(err, CAL_EINVALID,
                            "the solution is of another graph: it has no tensor \"%s\"",
                            cal_graph_name(graph, t));
    if (solution->n_tensors != graph->n_tensors ||
        (solution->graph && strcmp(solution->graph, cal_graph_fingerprint(graph).text) != 0))
        return CAL_FAIL(err, CAL_EINVALID,
                        "the solution is of another graph: ops or shapes of weights differ");
    int rc = 0;
    for (uint32_t t = 0; !rc && t < graph->n_tensors; t++)
        rc = weight_fits(&solution->tensors[t], problem, t, err);
    return rc;
}
