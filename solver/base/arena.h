/* arena.h: many small allocations that are freed as one. A zeroed arena is empty. */
#ifndef CAL_ARENA_H
#define CAL_ARENA_H

#include "solver/base/error.h"

struct cal_arena {
    struct cal_arena_block *blocks;
    char *next;
    size_t left;
    bool failed; /* an allocation has failed, so a user may check once at the end */
};

void cal_arena_fini(struct cal_arena *arena);

/* `n` zeroed items, or NULL without memory. */
void *cal_arena_alloc(struct cal_arena *arena, size_t n, size_t item_size);
#define CAL_NEW(arena, type, n) ((type *)cal_arena_alloc(arena, n, sizeof(type)))

/* A copy of `n` items; NULL if there are none, or without memory. */
void *cal_arena_copy(struct cal_arena *arena, const void *items, size_t n, size_t item_size);
#define CAL_COPY(arena, items, n) cal_arena_copy(arena, items, n, sizeof *(items))

/* A formatted string. Without memory it is empty and the arena has failed. */
const char *cal_arena_printf(struct cal_arena *arena, const char *format, ...) CAL_PRINTF(2);

#endif
