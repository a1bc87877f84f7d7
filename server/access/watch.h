/* watch.h: notices that files have changed, as when Kubernetes swaps a mounted secret. */
#ifndef CAL_WATCH_H
#define CAL_WATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cal_watch {
    uint64_t loaded, seen; /* digests of the files' states */
};

/* Paths may be NULL. Call it before the files are read. */
void cal_watch_reset(struct cal_watch *watch, const char *const *paths, size_t n);

/* Whether the files differ from the last reset, but not from the last call: half a token's line
 * could grant more than the whole, so a file must have come to rest. */
bool cal_watch_is_due(struct cal_watch *watch, const char *const *paths, size_t n);

#endif
