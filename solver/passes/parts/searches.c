#include "solver/passes/parts/searches.h"

#include "solver/types/type.h"

enum { MOST_TRIED = 2 * CAL_MAX_CANDIDATES }; /* of a tensor, which many clusters may start with */

struct cal_search {
    const struct cal_search *earlier;
    struct cal_grid grid;
    struct cal_range range;
    size_t n;
    struct cal_sample samples[];
};

static bool is_of(const struct cal_search *search, const struct cal_grid *grid,
                  const struct cal_sample *samples, size_t n)
{
    bool same = search->n == n && cal_storage_equal(search->grid.storage, grid->storage) &&
                search->grid.symmetric == grid->symmetric &&
                search->grid.power_of_two == grid->power_of_two;
    for (size_t i = 0; same && i < n; i++) {
        const struct cal_sample *a = &search->samples[i], *b = &samples[i];
        same = a->summary == b->summary && a->whole == b->whole && a->range.min == b->range.min &&
               a->range.max == b->range.max;
    }
    return same;
}

static bool has_histogram(const struct cal_sample *samples, size_t n)
{
    while (n > 0 && !cal_sample_histogram(&samples[n - 1]))
        n--;
    return n > 0;
}

bool cal_search_range(struct cal_solver *s, uint32_t tensor, const struct cal_grid *grid, size_t n,
                      struct cal_range *out)
{
    const struct cal_search *known = s->facts[tensor].searches;
    for (int i = 0; known && i < MOST_TRIED; i++, known = known->earlier) {
        if (is_of(known, grid, s->samples, n)) {
            *out = known->range;
            return true;
        }
    }
    s->arena.failed |= cal_method_range(&s->problem->method, grid, s->samples, n, out, NULL) != 0;
    size_t size = n * sizeof *s->samples;
    struct cal_search *search =
        has_histogram(s->samples, n) ? cal_arena_alloc(&s->arena, 1, sizeof *search + size) : NULL;
    if (search && !s->arena.failed) {
        *search = (struct cal_search){s->facts[tensor].searches, *grid, *out, n};
        memcpy(search->samples, s->samples, size);
        s->facts[tensor].searches = search;
    }
    return !s->arena.failed;
}
