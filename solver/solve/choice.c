/* choice.c: makes selected types, and predicts what a tensor loses in one. */
#include "solver/solve/steps.h"
#include "solver/summary/slices.h"
#include "solver/types/type.h"

struct cal_draft *cal_draft_new(struct cal_solver *s, struct cal_storage storage,
                                enum cal_float expressed, enum cal_scheme scheme, size_t n)
{
    struct cal_draft *draft = CAL_NEW(&s->arena, struct cal_draft, 1);
    double *scales = CAL_NEW(&s->arena, double, n);
    int64_t *zero_points = CAL_NEW(&s->arena, int64_t, n);
    if (!draft || !scales || !zero_points)
        return NULL;
    draft->scales = scales;
    draft->zero_points = zero_points;
    draft->choice.scheme = scheme;
    draft->choice.type = (struct cal_type){
        .kind = scheme == CAL_PER_AXIS      ? CAL_TYPE_PER_AXIS
                : scheme == CAL_SUB_CHANNEL ? CAL_TYPE_SUB_CHANNEL
                                            : CAL_TYPE_PER_LAYER,
        .expressed = expressed,
        .storage = storage,
        .n = n,
        .scales = scales,
        .zero_points = zero_points,
    };
    return draft;
}

const char *cal_type_label(struct cal_solver *s, const struct cal_type *type)
{
    if (type->kind != CAL_TYPE_PER_LAYER)
        return CAL_SAY(s, "a type of %zu scales", type->n);
    struct cal_buffer text = {0};
    cal_type_write(type, &text);
    s->arena.failed |= text.failed;
    const char *label = text.failed ? "" : CAL_SAY(s, "%.*s", (int)text.size, text.bytes);
    cal_buffer_fini(&text);
    return label;
}

struct cal_range cal_type_reach(const struct cal_type *type)
{
    struct cal_range reach = CAL_RANGE_EMPTY;
    for (size_t i = 0; i < type->n; i++) {
        double least = (double)(type->storage.min - type->zero_points[i]) * type->scales[i];
        double most = (double)(type->storage.max - type->zero_points[i]) * type->scales[i];
        reach = cal_range_hull(
            reach, (struct cal_range){(float)fmax(least, -0x1p127), (float)fmin(most, 0x1p127)});
    }
    return reach;
}

/* 0 if the type lists no blocks along the axis. */
static int64_t block_size_of(const struct cal_type *type, int axis)
{
    for (size_t i = 0; i < type->n_blocks; i++)
        if (type->blocks[i].axis == axis)
            return type->blocks[i].size;
    return 0;
}

static bool transpose_blocks(struct cal_solver *s, struct cal_draft *draft,
                             const struct cal_type *from, const uint8_t *perm)
{
    int rank = from->rank;
    int64_t *shape = CAL_NEW(&s->arena, int64_t, rank);
    struct cal_block *blocks = CAL_NEW(&s->arena, struct cal_block, from->n_blocks);
    if (!shape || !blocks)
        return false;
    size_t strides[CAL_MAX_RANK], n_blocks = 0;
    for (size_t i = (size_t)rank, stride = 1; i-- > 0; stride *= (size_t)from->shape[i])
        strides[i] = stride;
    for (int i = 0; i < rank; i++) {
        shape[i] = from->shape[perm[i]];
        if (block_size_of(from, perm[i]))
            blocks[n_blocks++] = (struct cal_block){i, block_size_of(from, perm[i])};
    }
    for (size_t to = 0; to < from->n; to++) {
        size_t at = 0;
        for (size_t i = (size_t)rank, rest = to; i-- > 0; rest /= (size_t)shape[i])
            at += rest % (size_t)shape[i] * strides[perm[i]];
        draft->scales[to] = from->scales[at];
        draft->zero_points[to] = from->zero_points[at];
    }
    struct cal_type *type = &draft->choice.type;
    type->scales = draft->scales;
    type->zero_points = draft->zero_points;
    type->shape = shape;
    type->blocks = blocks;
    type->n_blocks = n_blocks;
    return true;
}

const struct cal_choice *cal_choice_transpose(struct cal_solver *s, const struct cal_choice *choice,
                                              const uint8_t *perm, int rank)
{
    const struct cal_type *from = &choice->type;
    bool blocked = from->kind == CAL_TYPE_SUB_CHANNEL && from->rank == rank;
    struct cal_draft *draft =
        cal_draft_new(s, from->storage, from->expressed, choice->scheme, blocked ? from->n : 0);
    if (!draft)
        return NULL;
    draft->choice = *choice;
    for (int i = 0; from->kind == CAL_TYPE_PER_AXIS && i < rank; i++)
        if (perm[i] == from->axis)
            draft->choice.type.axis = i;
    return !blocked || transpose_blocks(s, draft, from, perm) ? &draft->choice : NULL;
}

/* The slices that a type's scales serve, if it has channels and at most one axis of blocks. */
static struct cal_cutting cutting_of(const struct cal_type *type)
{
    if (type->kind == CAL_TYPE_PER_AXIS)
        return (struct cal_cutting){.axis = type->axis};
    if (type->n_blocks != 2 || (type->blocks[0].size != 1 && type->blocks[1].size != 1))
        return (struct cal_cutting){.axis = CAL_UNKNOWN};
    int channels = type->blocks[0].size == 1 ? 0 : 1;
    struct cal_block block = type->blocks[1 - channels];
    return (struct cal_cutting){type->blocks[channels].axis, block.axis, block.size};
}

double cal_predict_db(struct cal_solver *s, uint32_t tensor, const struct cal_type *type)
{
    const struct cal_facts *facts = &s->facts[tensor];
    struct cal_cutting cutting = cutting_of(type);
    const struct cal_summary *slices = cal_tensor_slices(s, tensor, cutting);
    if (slices && cal_slicing_count(slices->slices->slicing) != type->n)
        slices = NULL;
    struct cal_noise total = {0, 0};
    for (size_t i = 0; i < type->n; i++) {
        struct cal_sample sample = {.range = slices ? cal_summary_slice(slices, i) : facts->range,
                                    .summary = type->n == 1 ? facts->summary : NULL};
        if (cal_range_is_empty(sample.range))
            continue;
        size_t pair = slices ? cal_slice_pair(slices, cutting, i) : i;
        struct cal_qparams qparams = {type->scales[pair], type->zero_points[pair]};
        struct cal_noise power = cal_noise_predict(&sample, type->storage, qparams);
        total.signal += power.signal;
        total.noise += power.noise;
    }
    return cal_noise_db(total);
}
