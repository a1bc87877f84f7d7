/* text.h: borrowed bytes with a length, as names arrive in a message: with no closing NUL. */
#ifndef CAL_TEXT_H
#define CAL_TEXT_H

#include <stdbool.h>
#include <string.h>

struct cal_text {
    const char *bytes; /* NULL for an absent text */
    size_t size;
};

/* The two arguments of printf's "%.*s". */
#define CAL_TEXT_ARG(text) (int)(text).size, (text).bytes

static inline struct cal_text cal_text_of(const char *string)
{
    return (struct cal_text){string, string ? strlen(string) : 0};
}

static inline bool cal_text_equal(struct cal_text a, struct cal_text b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0);
}

static inline bool cal_text_is(struct cal_text text, const char *string)
{
    return cal_text_equal(text, cal_text_of(string));
}

#endif
