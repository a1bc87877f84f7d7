#include "solver/apply/apply.h"

#include <float.h>
#include <math.h>

#include "solver/apply/round.h"
#include "solver/apply/verify.h"
#include "solver/kernels/float_mode.h"
#include "solver/methods/lanes.h"
#include "solver/types/floats.h"

CAL_WIDE static bool are_finite(const float *values, size_t n)
{
    int finite = 1;
    for (size_t i = 0; i < n; i++)
        finite &= fabsf(values[i]) <= FLT_MAX;
    return finite;
}

/* A runtime holds the scales in the expressed type. */
static int round_scales(struct cal_type *type, struct cal_arena *arena, struct cal_error *err)
{
    double *scales = CAL_NEW(arena, double, type->n);
    if (!scales)
        return CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < type->n; i++) {
        scales[i] = (float)cal_float_round(type->expressed, type->scales[i]);
        if (scales[i] == 0 || isinf(scales[i]))
            return CAL_FAIL(err, CAL_EINVALID, "the scale %g is past the range of float32",
                            type->scales[i]);
    }
    type->scales = scales;
    return 0;
}

static int apply(const struct cal_layer *layer, void *codes, struct cal_arena *arena,
                 struct cal_error *err)
{
    struct cal_type type = *layer->type;
    struct cal_matrix matrix;
    struct cal_tile tile;
    int rc = round_scales(&type, arena, err);
    if (rc)
        return rc;
    if (!cal_matrix_init(&matrix, layer, &type, arena) || !cal_tile_init(&tile, &matrix, arena))
        return CAL_FAIL_NOMEM(err);
    float *errors = CAL_NEW(arena, float, tile.most *matrix.n_taps);
    if (!errors)
        return CAL_FAIL_NOMEM(err);
    while (cal_tile_next(&tile)) {
        /* Quantizing would turn a diverged model into one that gives ordinary numbers. */
        if (!are_finite(tile.values, tile.n * matrix.n_columns))
            return CAL_FAIL(err, CAL_EINVALID,
                            "it holds NaN or infinities, which no code stands for");
        cal_round_nearest(&tile);
        if (layer->rounding == CAL_WEIGHTS_BALANCED)
            cal_round_balance(&tile, errors);
        cal_tile_store_codes(&tile, codes);
    }
    return 0;
}

int cal_apply(const struct cal_layer *layer, void *codes, struct cal_error *err)
{
    uint64_t n;
    int rc = cal_layer_verify(layer, &n, err);
    if (rc || !n)
        return rc;
    struct cal_arena arena = {0};
    cal_float_mode host = cal_float_mode_enter();
    rc = apply(layer, codes, &arena, err);
    cal_float_mode_leave(host);
    cal_arena_fini(&arena);
    return rc;
}
