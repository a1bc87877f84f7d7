/* allocations.h: the linker sends a program's calls of malloc and calloc through these wrappers. */
#ifndef CAL_TESTS_ALLOCATIONS_H
#define CAL_TESTS_ALLOCATIONS_H

#include <stddef.h>

static _Thread_local int allocations_left = -1; /* before one fails; negative for none to fail */

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
void *__real_malloc(size_t size);
void *__real_calloc(size_t n, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t n, size_t size);

void *__wrap_malloc(size_t size)
{
    return allocations_left-- == 0 ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t n, size_t size)
{
    return allocations_left-- == 0 ? NULL : __real_calloc(n, size);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

#endif
