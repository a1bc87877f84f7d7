#include "solver/base/words.h"

struct cal_text cal_next_word(const char **list)
{
    if (!*list)
        return (struct cal_text){0};
    const char *start = *list + strspn(*list, " ");
    size_t size = strcspn(start, " ");
    *list = start + size;
    return (struct cal_text){start, size};
}

int cal_word_index(const char *list, struct cal_text word)
{
    int index = 0;
    for (struct cal_text next = cal_next_word(&list); next.size; next = cal_next_word(&list)) {
        if (cal_text_equal(next, word))
            return index;
        index++;
    }
    return -1;
}

struct cal_text cal_word_at(const char *list, int index)
{
    while (index-- > 0)
        cal_next_word(&list);
    return cal_next_word(&list);
}
