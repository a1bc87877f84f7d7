/* The linker sends the daemon's own allocations through these, on their way to the C library. */
#include <malloc.h>
#include <stdint.h>

#include "server/base/meter.h"

static size_t metered_size(void *block)
{
    return block && cal_meter_is_running() ? malloc_usable_size(block) : 0;
}

/* A block is counted by its real size, since that is all that is known when it is freed. */
static void *settle(void *block, size_t asked)
{
    if (block && cal_meter_is_running())
        cal_meter_note(malloc_usable_size(block) - asked);
    else
        cal_meter_give(asked);
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t n, size_t size), *__wrap_calloc(size_t n, size_t size);
void *__real_realloc(void *block, size_t size), *__wrap_realloc(void *block, size_t size);
void __real_free(void *block), __wrap_free(void *block);

void *__wrap_malloc(size_t size)
{
    return cal_meter_take(size) ? settle(__real_malloc(size), size) : NULL;
}

void *__wrap_calloc(size_t n, size_t size)
{
    size_t total = 0;
    if (__builtin_mul_overflow(n, size, &total) || !cal_meter_take(total))
        return NULL;
    return settle(__real_calloc(n, size), total);
}

void *__wrap_realloc(void *block, size_t size)
{
    size_t before = metered_size(block);
    cal_meter_give(before);
    void *moved = cal_meter_take(size) ? settle(__real_realloc(block, size), size) : NULL;
    if (!moved)
        cal_meter_note(before);
    return moved;
}

void __wrap_free(void *block)
{
    cal_meter_give(metered_size(block));
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
