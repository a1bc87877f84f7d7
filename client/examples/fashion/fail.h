/* fail.h: this example ends at its first error. A real job would log it and train on. */
#ifndef FASHION_FAIL_H
#define FASHION_FAIL_H

#include <calibrant.h>
#include <err.h>

static inline void check(int rc, const struct cal_error *error)
{
    if (rc)
        errx(1, "%s", error->message);
}

static inline void *allocated(void *memory)
{
    if (!memory)
        errx(1, "out of memory");
    return memory;
}

#endif
