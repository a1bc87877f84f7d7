#include "solver/base/array.h"

#include <stdlib.h>
#include <string.h>

bool cal_array_grow(void *items_pointer, size_t *capacity, size_t n, size_t item_size)
{
    size_t wanted = CAL_MAX(n, 2 * *capacity);
    void *items;
    memcpy(&items, items_pointer, sizeof items);
    items = reallocarray(items, wanted, item_size);
    if (!items)
        return false;
    memcpy(items_pointer, &items, sizeof items);
    *capacity = wanted;
    return true;
}
