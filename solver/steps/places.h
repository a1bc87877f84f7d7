/* places.h: where each tensor stands among a sheet's rows. Zero it to start.
 * The table is in pages, so that a few tensors of a large run take little memory and time. */
#ifndef CAL_PLACES_H
#define CAL_PLACES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each is 1 + the index, or 0 for nowhere. */
struct cal_place {
    uint32_t column, item;
};

enum { CAL_PAGE_PLACES = 128 };

struct cal_places {
    struct cal_place **pages; /* by id / CAL_PAGE_PLACES; NULL until one is needed */
    size_t capacity;
    size_t n; /* places in the pages that there are */
};

void cal_places_fini(struct cal_places *places);

/* Makes a place for each id that lacks one. Gives false when memory runs out. */
bool cal_places_reserve(struct cal_places *places, const uint32_t *ids, size_t n);

/* Of an id that has been reserved. */
static inline struct cal_place *cal_places_at(const struct cal_places *places, uint32_t id)
{
    return &places->pages[id / CAL_PAGE_PLACES][id % CAL_PAGE_PLACES];
}

static inline size_t cal_places_bytes(const struct cal_places *places)
{
    return places->capacity * sizeof(void *) + places->n * sizeof(struct cal_place);
}

#endif
