#include "solver/passes/parts/candidates.h"

#include "solver/passes/parts/wishes.h"
#include "solver/types/type.h"

enum { DEFAULT_BLOCK_SIZE = 32 };

int cal_accumulator_bits(const struct cal_target *target, struct cal_storage storage)
{
    for (size_t i = 0; i < target->activations.n; i++)
        if (cal_storage_bits(target->activations.items[i].storage) >= cal_storage_bits(storage))
            return target->activations.items[i].accumulator_bits;
    return cal_storage_bits(storage) > 8 ? 64 : 32;
}

size_t cal_list_candidates(const struct cal_solver *s, struct cal_candidates offered,
                           struct cal_wish wish, struct cal_candidate out[CAL_MAX_CANDIDATES])
{
    static const struct cal_candidate plain = {{8, true, .min = -128, .max = 127},
                                               .scheme = CAL_PER_LAYER};
    if (offered.n == 0 && (wish.storage || wish.scheme))
        offered = (struct cal_candidates){&plain, 1};
    /* A storage that the target lacks is used in the manner of the target's first. */
    size_t model = 0, n = 0;
    for (size_t i = offered.n; wish.storage && i-- > 0;)
        model = cal_storage_alike(offered.items[i].storage, *wish.storage) ? i : model;
    for (size_t i = 0; i < offered.n; i++) {
        struct cal_candidate candidate = offered.items[i];
        if (wish.storage && !cal_storage_alike(candidate.storage, offered.items[model].storage))
            continue;
        if (wish.storage) {
            candidate.storage = *wish.storage;
            candidate.accumulator_bits = cal_accumulator_bits(s->target, *wish.storage);
        }
        if (wish.scheme) {
            candidate.scheme = wish.scheme->scheme;
            candidate.symmetric |= candidate.scheme != CAL_PER_LAYER;
            if (wish.scheme->block_size || !candidate.block_size)
                candidate.block_size =
                    wish.scheme->block_size ? wish.scheme->block_size : DEFAULT_BLOCK_SIZE;
        }
        if (!n || out[n - 1].scheme != candidate.scheme ||
            !cal_storage_equal(out[n - 1].storage, candidate.storage) ||
            out[n - 1].block_size != candidate.block_size)
            out[n++] = candidate;
    }
    return n;
}

struct cal_grid cal_candidate_grid(const struct cal_candidate *candidate, enum cal_float expressed)
{
    return (struct cal_grid){candidate->storage, expressed, candidate->symmetric,
                             candidate->power_of_two};
}
