#ifndef CAL_PROTO_PUBLIC_H
#define CAL_PROTO_PUBLIC_H

#include "solver/stats/public.h"
#include "solver/types/public.h"

/* Solving in the caller's process, with no daemon. */

/* A model's graph, read once for any number of solves on any threads. */
struct cal_model;

CAL_API int cal_model_parse(const char *graph_json, struct cal_model **out, struct cal_error *err);
CAL_API void cal_model_free(struct cal_model *model);

/* What was observed of one tensor. */
struct cal_statistic {
    const char *tensor;
    const struct cal_summary *summary;
    bool weight;
};

/* The types that a solve selected. It borrows its model, and none of the statistics. */
struct cal_typing;

/* Selects the types that a daemon with these `n` statistics would. With a NULL model each tensor
 * is solved alone. `options_json` is NULL or a map of the `solve` method's keys. */
CAL_API int cal_model_solve(const struct cal_model *model, const struct cal_statistic *statistics,
                            size_t n, const char *options_json, struct cal_typing **out,
                            struct cal_error *err);
CAL_API void cal_typing_free(struct cal_typing *typing);

/* The name of tensor `index`, or NULL past the last. */
CAL_API const char *cal_typing_name(const struct cal_typing *typing, size_t index);

/* A tensor's type, which belongs to the typing; NULL if it stays in float or does not exist. */
CAL_API const struct cal_type *cal_typing_tensor(const struct cal_typing *typing,
                                                 const char *tensor);

/* The type in which the op that gives the tensor `result` takes its operand `input`, or NULL if
 * that is the operand's own. */
CAL_API const struct cal_type *cal_typing_use(const struct cal_typing *typing, const char *result,
                                              int input);

#endif
