#include "solver/passes/parts/drafts.h"

#include "solver/base/array.h"

static const int64_t *zeros(struct cal_solver *s, size_t n)
{
    if (n > s->n_zeros || !s->zeros) {
        s->n_zeros = CAL_MAX(n, 2 * s->n_zeros);
        s->zeros = CAL_NEW(&s->arena, int64_t, s->n_zeros);
    }
    return s->zeros;
}

struct cal_draft *cal_draft_new(struct cal_solver *s, struct cal_storage storage,
                                enum cal_float expressed, enum cal_scheme scheme, size_t n)
{
    struct cal_draft *draft = CAL_NEW(&s->arena, struct cal_draft, 1);
    double *scales = CAL_NEW(&s->arena, double, n);
    const int64_t *zero_points = zeros(s, n);
    if (!draft || !scales || !zero_points)
        return NULL;
    draft->scales = scales;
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

int64_t *cal_draft_zero_points(struct cal_solver *s, struct cal_draft *draft)
{
    int64_t *own = CAL_NEW(&s->arena, int64_t, draft->choice.type.n);
    draft->choice.type.zero_points = own;
    return own;
}

struct cal_draft *cal_draft_fit(struct cal_solver *s, const struct cal_grid *grid,
                                enum cal_scheme scheme, struct cal_ranges ranges, size_t n)
{
    struct cal_draft *draft = cal_draft_new(s, grid->storage, grid->expressed, scheme, n);
    int64_t *zero_points = NULL;
    if (!draft ||
        (!cal_grid_is_fixed_point(grid) && !(zero_points = cal_draft_zero_points(s, draft))))
        return NULL;
    cal_grid_fit_each(grid, ranges, n, draft->scales, zero_points);
    draft->power_of_two = grid->power_of_two;
    return draft;
}

struct cal_range cal_type_reach(const struct cal_type *type)
{
    struct cal_range reach = CAL_RANGE_EMPTY;
    for (size_t i = 0; i < type->n; i++) {
        double least =
            (cal_storage_least(type->storage) - (double)type->zero_points[i]) * type->scales[i];
        double most =
            (cal_storage_greatest(type->storage) - (double)type->zero_points[i]) * type->scales[i];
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
    int64_t *zero_points = cal_draft_zero_points(s, draft);
    if (!shape || !blocks || !zero_points)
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
        zero_points[to] = from->zero_points[at];
    }
    struct cal_type *type = &draft->choice.type;
    type->scales = draft->scales;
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
