/* solves.c: solves as a C program makes them, for solving.py to time. */
#include <calibrant.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TENSORS = 4096 };

struct problem {
    struct cal_model *model;
    size_t n;
    struct cal_statistic statistics[MOST_TENSORS];
    struct cal_summary summaries[MOST_TENSORS];
    char *names[MOST_TENSORS];
};

CAL_API struct problem *problem_new(void);
CAL_API void problem_free(struct problem *problem);
CAL_API int problem_set_graph(struct problem *problem, const char *json);
CAL_API int problem_observe(struct problem *problem, const char *name, const float *values,
                            int rank, const int64_t *shape, int weight, int axis);
CAL_API int problem_solve(const struct problem *problem, const char *options, int with_text);

struct problem *problem_new(void)
{
    return calloc(1, sizeof(struct problem));
}

void problem_free(struct problem *problem)
{
    for (size_t i = 0; i < problem->n; i++) {
        cal_summary_fini(&problem->summaries[i]);
        free(problem->names[i]);
    }
    cal_model_free(problem->model);
    free(problem);
}

int problem_set_graph(struct problem *problem, const char *json)
{
    cal_model_free(problem->model);
    problem->model = NULL;
    return cal_model_parse(json, &problem->model, NULL);
}

/* A negative axis is none. */
int problem_observe(struct problem *problem, const char *name, const float *values, int rank,
                    const int64_t *shape, int weight, int axis)
{
    if (problem->n == MOST_TENSORS)
        return CAL_ELIMIT;
    size_t i = problem->n++;
    problem->names[i] = strdup(name);
    problem->statistics[i] =
        (struct cal_statistic){problem->names[i], &problem->summaries[i], weight};
    cal_summary_init(&problem->summaries[i]);
    struct cal_tensor tensor = {values, CAL_F32, rank, shape, NULL};
    struct cal_observe_options options = {
        .histogram = !weight, .per_axis = axis >= 0, .axis = axis};
    return cal_summary_add(&problem->summaries[i], &tensor, &options, NULL);
}

static int take(const struct cal_type *type, bool with_text)
{
    char *text = NULL;
    int rc = type && with_text ? cal_type_print(type, &text, NULL) : 0;
    free(text);
    return rc || !type ? 0 : (int)type->n;
}

/* Solves and looks up every type. Gives the number of scales, or a code. */
int problem_solve(const struct problem *problem, const char *options, int with_text)
{
    struct cal_typing *typing = NULL;
    int n =
        cal_model_solve(problem->model, problem->statistics, problem->n, options, &typing, NULL);
    const char *name;
    for (size_t i = 0; typing && (name = cal_typing_name(typing, i)); i++) {
        n += take(cal_typing_tensor(typing, name), with_text);
        for (int input = 0; problem->model && input < 3; input++)
            n += take(cal_typing_use(typing, name, input), with_text);
    }
    cal_typing_free(typing);
    return n;
}
