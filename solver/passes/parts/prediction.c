#include "solver/passes/parts/prediction.h"

#include "solver/methods/noise.h"
#include "solver/methods/outliers.h"
#include "solver/passes/parts/slices.h"
#include "solver/stats/histogram.h"

/* The slices that a type's scales serve, if it has channels and at most one axis of blocks. */
static struct cal_slicing slicing_of(const struct cal_type *type)
{
    if (type->kind == CAL_TYPE_PER_AXIS)
        return cal_slicing_along(type->axis, 0, 0);
    if (type->n_blocks != 2 || (type->blocks[0].size != 1 && type->blocks[1].size != 1))
        return cal_slicing_along(CAL_UNKNOWN, 0, 0);
    int channels = type->blocks[0].size == 1 ? 0 : 1;
    struct cal_block block = type->blocks[1 - channels];
    return cal_slicing_along(type->blocks[channels].axis, block.axis, block.size);
}

static double predict_one_pair(const struct cal_facts *facts, const struct cal_type *type)
{
    struct cal_sample sample = {facts->range, facts->summary, false};
    struct cal_qparams qparams = {type->scales[0], type->zero_points[0]};
    if (cal_range_is_empty(sample.range))
        return CAL_EXACT_DB;
    double db = cal_noise_db(cal_noise_predict(&sample, type->storage, qparams));
    float limit = cal_outlier_limit_of(facts);
    if (isinf(limit))
        return db;
    return fmin(db, cal_noise_db(cal_noise_predict_within(&sample, limit, type->storage, qparams)));
}

float cal_outlier_limit_of(const struct cal_facts *facts)
{
    /* A measured gain tells what the other values' noise does to the outputs. */
    if (facts->probabilities || cal_measured_gain(facts))
        return INFINITY;
    return cal_outliers_limit(&(struct cal_sample){facts->range, facts->summary, false});
}

double cal_predict_db(struct cal_solver *s, uint32_t tensor, const struct cal_type *type)
{
    if (type->n == 1)
        return predict_one_pair(&s->facts[tensor], type);
    struct cal_ranges ranges = cal_pair_ranges(s, tensor, slicing_of(type), type->n);
    return ranges.min ? cal_noise_db(cal_noise_predict_pairs(type, ranges)) : CAL_EXACT_DB;
}

static bool same_bins(const struct cal_bins *a, const struct cal_bins *b)
{
    return a->first == b->first && a->n == b->n &&
           (!a->n || memcmp(a->counts, b->counts, a->n * sizeof *a->counts) == 0);
}

static bool same_range(struct cal_range a, struct cal_range b)
{
    return a.min == b.min && a.max == b.max;
}

bool cal_hold_same_values(const struct cal_facts *a, const struct cal_facts *b)
{
    const struct cal_histogram *left = a->summary ? a->summary->histogram : NULL;
    const struct cal_histogram *right = b->summary ? b->summary->histogram : NULL;
    return left && right && same_range(a->range, b->range) &&
           same_range(a->summary->range, b->summary->range) &&
           cal_outlier_limit_of(a) == cal_outlier_limit_of(b) &&
           cal_range_is_empty(left->unbinned) && cal_range_is_empty(right->unbinned) &&
           left->zeros == right->zeros && same_bins(&left->negative, &right->negative) &&
           same_bins(&left->positive, &right->positive);
}
