/* page.h: the files of server/web/, which the build puts into the executable. */
#ifndef CAL_PAGE_H
#define CAL_PAGE_H

#include <stddef.h>

struct cal_page_file {
    const char *name, *type;
    const unsigned char *bytes;
    size_t size;
};

/* Ends with one that has no name. */
extern const struct cal_page_file cal_page_files[];

#endif
