#include "solver/methods/methods.h"

#include "solver/base/array.h"
#include "solver/methods/pool.h"

static const char *const names[] = {[CAL_METHOD_AUTO] = "auto",
                                    [CAL_METHOD_MINMAX] = "minmax",
                                    [CAL_METHOD_MSE] = "mse",
                                    [CAL_METHOD_PERCENTILE] = "percentile",
                                    [CAL_METHOD_ENTROPY] = "entropy"};

int cal_method_find(struct cal_text name, enum cal_method_kind *out, struct cal_error *err)
{
    for (size_t i = 0; i < CAL_COUNT(names); i++) {
        if (cal_text_is(name, names[i])) {
            *out = (enum cal_method_kind)i;
            return 0;
        }
    }
    return CAL_FAIL(err, CAL_EINVALID,
                    "there is no method \"%.*s\"; use auto, minmax, mse, percentile or entropy",
                    CAL_TEXT_ARG(name));
}

const char *cal_method_name(enum cal_method_kind kind)
{
    return names[kind];
}

/* Gives false without memory. */
static bool clip(const struct cal_method *method, const struct cal_grid *grid,
                 const struct cal_pool *pool, struct cal_range *out)
{
    double percentile = method->percentile > 0 ? method->percentile : CAL_DEFAULT_PERCENTILE;
    if (method->kind == CAL_METHOD_ENTROPY)
        return cal_clip_entropy(pool, grid, out);
    *out = method->kind == CAL_METHOD_PERCENTILE ? cal_clip_percentile(pool, grid, percentile)
           : method->kind == CAL_METHOD_MSE      ? cal_clip_mse(pool, grid)
                                                 : cal_clip_auto(pool, grid);
    return true;
}

int cal_method_range(const struct cal_method *method, const struct cal_grid *grid,
                     const struct cal_sample *samples, size_t n, struct cal_range *out,
                     struct cal_error *err)
{
    struct cal_pool pool;
    cal_pool_init(&pool, samples, n);
    struct cal_range range = pool.hull;
    /* A float's errors are relative, so clipping some values does not help the others. */
    bool done = method->kind == CAL_METHOD_MINMAX || cal_storage_is_float(grid->storage) ||
                !cal_pool_can_clip(&pool) ||
                (cal_pool_fill(&pool, samples, n) && clip(method, grid, &pool, &range));
    if (done)
        *out = cal_range_hull(range, pool.kept);
    cal_pool_fini(&pool);
    return done ? 0 : CAL_FAIL_NOMEM(err);
}
