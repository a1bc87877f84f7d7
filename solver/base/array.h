/* array.h: growing a plain C array, with a failed allocation left to the caller. */
#ifndef CAL_ARRAY_H
#define CAL_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

#define CAL_COUNT(array) (sizeof(array) / sizeof *(array))
#define CAL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define CAL_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Compiles a static function once for each instruction set; GCC would export any other. The
 * loader picks one, which is before ThreadSanitizer is ready to be called. */
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 12 && !defined(__SANITIZE_THREAD__)
#define CAL_WIDE \
    __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define CAL_WIDE
#endif

/* Makes room for `n` items in `items`, whose `capacity` is a size_t. New items are not cleared.
 * Gives false, with both unchanged, when memory runs out. */
#define CAL_RESERVE(items, capacity, n) \
    ((size_t)(n) <= (capacity) || cal_array_grow(&(items), &(capacity), n, sizeof *(items)))

bool cal_array_grow(void *items_pointer, size_t *capacity, size_t n, size_t item_size);

#endif
