#include "solver/steps/places.h"

#include <stdlib.h>

#include "solver/base/array.h"

void cal_places_fini(struct cal_places *places)
{
    for (size_t page = 0; page < places->capacity; page++)
        free(places->pages[page]);
    free(places->pages);
    *places = (struct cal_places){0};
}

static bool add_page(struct cal_places *places, size_t page)
{
    size_t had = places->capacity;
    if (!CAL_RESERVE(places->pages, places->capacity, page + 1))
        return false;
    while (had < places->capacity)
        places->pages[had++] = NULL;
    if (!(places->pages[page] = calloc(CAL_PAGE_PLACES, sizeof(struct cal_place))))
        return false;
    places->n += CAL_PAGE_PLACES;
    return true;
}

bool cal_places_reserve(struct cal_places *places, const uint32_t *ids, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        size_t page = ids[i] / CAL_PAGE_PLACES;
        if ((page >= places->capacity || !places->pages[page]) && !add_page(places, page))
            return false;
    }
    return true;
}
