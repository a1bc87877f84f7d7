#include "solver/apply/apply.h"

#include <math.h>
#include <string.h>

#include "solver/apply/bias.h"
#include "solver/apply/compensate.h"
#include "solver/apply/factors.h"
#include "solver/apply/rewrite.h"
#include "solver/apply/round.h"
#include "solver/apply/scales.h"
#include "solver/base/array.h"
#include "solver/kernels/float_mode.h"
#include "solver/types/floats.h"

struct job {
    const struct cal_layer *layer;
    struct cal_layer_sizes sizes;
    struct cal_type type; /* the layer's, with the scales that are used */
    double *scales;
    struct cal_matrix matrix;
    struct cal_tile tile;
    float *errors; /* for a rounding to work in */
    struct cal_arena arena;
};

static int init_type(struct job *job, struct cal_error *err)
{
    const struct cal_type *given = job->layer->type;
    struct cal_type *type = &job->type;
    *type = *given;
    type->n = job->sizes.n_scales;
    type->shape = job->sizes.scale_shape;
    type->scales = job->scales = CAL_NEW(&job->arena, double, type->n);
    int64_t *zero_points = given->scales ? NULL : CAL_NEW(&job->arena, int64_t, type->n);
    if (job->arena.failed)
        return CAL_FAIL_NOMEM(err);
    type->zero_points = zero_points ? zero_points : given->zero_points;
    for (size_t i = 0; zero_points && i < type->n; i++)
        zero_points[i] = job->sizes.zero_point;
    /* A runtime holds the scales in the expressed type. */
    for (size_t i = 0; given->scales && i < type->n; i++) {
        job->scales[i] = (float)cal_float_round(type->expressed, given->scales[i]);
        if (job->scales[i] == 0 || isinf(job->scales[i]))
            return CAL_FAIL(err, CAL_EINVALID, "the scale %g is past the range of float32",
                            given->scales[i]);
    }
    return 0;
}

static int init(struct job *job, struct cal_error *err)
{
    const struct cal_layer *layer = job->layer;
    bool compensates = layer->type && layer->rounding == CAL_WEIGHTS_COMPENSATED;
    int rc = layer->type ? init_type(job, err) : 0;
    if (rc || (compensates && (rc = cal_inputs_factor(layer->inputs, err))))
        return rc;
    if (!cal_matrix_init(&job->matrix, layer, &job->sizes, &job->type, &job->arena) ||
        !cal_tile_init(&job->tile, &job->matrix, &job->arena))
        return CAL_FAIL_NOMEM(err);
    size_t width = compensates ? layer->inputs->factored->most_width : job->matrix.n_taps;
    job->errors =
        cal_tile_floats(&job->arena, CAL_MAX(job->tile.most * width, 2 * job->matrix.n_columns));
    return job->errors ? 0 : CAL_FAIL_NOMEM(err);
}

/* Quantizing would turn a diverged model into one that gives ordinary numbers. */
static int rewrite(struct job *job, struct cal_error *err)
{
    struct cal_tile *tile = &job->tile;
    if (!cal_tile_rewrite(tile) && job->layer->type)
        return CAL_FAIL(err, CAL_EINVALID, "it holds NaN or infinities, which no code stands for");
    for (size_t r = 0; job->sizes.has_integer_sums && r < tile->n; r++)
        if (!isfinite((float)tile->bias[r]))
            return CAL_FAIL(err, CAL_EINVALID, "its bias holds NaN or infinities");
    return 0;
}

static int round_tile(struct job *job, struct cal_error *err)
{
    struct cal_tile *tile = &job->tile;
    if (job->layer->rounding == CAL_WEIGHTS_COMPENSATED)
        cal_round_compensated(tile, job->errors);
    else
        cal_round_nearest(tile);
    if (job->layer->rounding == CAL_WEIGHTS_BALANCED)
        cal_round_balance(tile, job->errors);

    /* Scales are sure to leave room only for the nearest codes. */
    double room[CAL_TILE_ROWS];
    cal_bias_find_room(tile, room);
    bool changed = false;
    for (size_t r = 0; r < tile->n; r++) {
        if (fabs(tile->bias[r]) > room[r]) {
            cal_round_row_nearest(tile, r, job->errors);
            changed = true;
        }
    }
    if (changed)
        cal_bias_find_room(tile, room);
    for (size_t r = 0; r < tile->n; r++)
        if (fabs(tile->bias[r]) > room[r])
            return CAL_FAIL(err, CAL_EUNSOLVABLE,
                            "at the scale %g, the bias or the sums of channel %zu would overflow",
                            tile->scales[r], job->matrix.rows[tile->first + r].channel);
    for (size_t r = 0; job->sizes.n_bias_scales && r < tile->n; r++)
        if (!isnormal((float)job->layer->reading.type->scales[0] * tile->scales[r]))
            return CAL_FAIL(err, CAL_EUNSOLVABLE, "its bias's scale is past the range of float32");
    if (job->sizes.is_corrected)
        cal_bias_correct(tile, room);
    return 0;
}

static int find_scales(struct job *job, bool shared, struct cal_error *err)
{
    if (!shared) {
        cal_scales_widen(&job->tile, job->scales);
        cal_scales_search(&job->tile, job->scales);
    }
    if (!cal_scales_settle(&job->tile, job->scales))
        return CAL_FAIL(err, CAL_EUNSOLVABLE, "it needs a scale past the range of %s",
                        cal_float_name(job->type.expressed));
    return 0;
}

static void store(struct job *job, const struct cal_applied *out)
{
    const struct cal_layer *layer = job->layer;
    struct cal_tile *tile = &job->tile;
    if (layer->type)
        cal_tile_store_codes(tile, out->codes);
    cal_tile_store_side(tile, out->float_weights);
    if (job->sizes.n_bias_scales)
        cal_bias_quantize(tile, out->bias_codes, out->bias_scales);
    if (layer->effective)
        cal_tile_restore(tile);
    if (layer->effective || !layer->type)
        cal_tile_store_values(tile, out->weight);
    for (size_t r = 0; job->sizes.has_bias && r < tile->n; r++)
        out->bias[job->matrix.rows[tile->first + r].channel] = (float)tile->bias[r];
}

static int apply(struct job *job, const struct cal_applied *out, struct cal_error *err)
{
    const struct cal_type *type = job->layer->type;
    struct cal_tile *tile = &job->tile;
    int rc = init(job, err);
    if (rc)
        return rc;
    bool finds = type && !type->scales, shared = finds && cal_scales_are_shared(&job->matrix);
    while (shared && cal_tile_next(tile)) {
        if ((rc = rewrite(job, err)))
            return rc;
        cal_scales_widen(tile, job->scales);
    }
    while (cal_tile_next(tile)) {
        if ((rc = rewrite(job, err)) || (finds && (rc = find_scales(job, shared, err))) ||
            (type && (rc = round_tile(job, err))))
            return rc;
        store(job, out);
    }
    for (size_t i = 0; type && i < job->type.n; i++)
        out->scales[i] = (float)job->scales[i];
    return 0;
}

int cal_apply(const struct cal_layer *layer, const struct cal_applied *out, struct cal_error *err)
{
    struct job job = {.layer = layer};
    int rc = cal_layer_verify(layer, &job.sizes, err);
    if (rc)
        return rc;
    const struct cal_type *type = layer->type;
    if (!job.sizes.n_weights) {
        if (job.sizes.has_bias && job.sizes.n_outputs)
            return CAL_FAIL(err, CAL_EINVALID, "it is empty, so it can have no bias");
        for (size_t i = 0; type && i < job.sizes.n_scales; i++)
            out->scales[i] = type->scales ? (float)type->scales[i] : fmaxf(layer->least_scale, 1);
        return 0;
    }
    cal_float_mode host = cal_float_mode_enter();
    rc = apply(&job, out, err);
    cal_float_mode_leave(host);
    cal_arena_fini(&job.arena);
    return rc;
}
