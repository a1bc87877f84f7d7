#include "solver/base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 32 << 10, ALIGNMENT = 8 };

/* AddressSanitizer sees only the ends of what malloc gave, so there each item is a block. */
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { LEAST_ALONE = 1 };
#else
enum { LEAST_ALONE = BLOCK_BYTES / 4 };
#endif

struct cal_arena_block {
    struct cal_arena_block *previous;
    _Alignas(ALIGNMENT) char bytes[];
};

void cal_arena_fini(struct cal_arena *arena)
{
    while (arena->blocks) {
        struct cal_arena_block *block = arena->blocks;
        arena->blocks = block->previous;
        free(block);
    }
    *arena = (struct cal_arena){0};
}

static char *add_block(struct cal_arena *arena, size_t size)
{
    struct cal_arena_block *block = calloc(1, sizeof *block + size);
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    block->previous = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

void *cal_arena_alloc(struct cal_arena *arena, size_t n, size_t item_size)
{
    if (n > SIZE_MAX / 2 / item_size) {
        arena->failed = true;
        return NULL;
    }
    if (n * item_size >= LEAST_ALONE)
        return add_block(arena, n * item_size);
    size_t size = (n * item_size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!arena->next || size > arena->left) {
        arena->next = add_block(arena, BLOCK_BYTES);
        if (!arena->next)
            return NULL;
        arena->left = BLOCK_BYTES;
    }
    void *items = arena->next;
    arena->next += size;
    arena->left -= size;
    return items;
}

void *cal_arena_copy(struct cal_arena *arena, const void *items, size_t n, size_t item_size)
{
    void *room = n ? cal_arena_alloc(arena, n, item_size) : NULL;
    return room ? memcpy(room, items, n * item_size) : NULL;
}

const char *cal_arena_printf(struct cal_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *string = CAL_NEW(arena, char, (size_t)size + 1);
    if (!string)
        return "";
    va_start(args, format);
    (void)vsnprintf(string, (size_t)size + 1, format, args);
    va_end(args);
    return string;
}
