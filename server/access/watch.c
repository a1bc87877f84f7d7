#include "server/access/watch.h"

#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t state_of(const char *const *paths, size_t n)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < n; i++) {
        struct stat file = {0};
        if (paths[i])
            (void)stat(paths[i], &file);
        const int64_t marks[] = {(int64_t)file.st_ino, file.st_size, file.st_ctim.tv_sec,
                                 file.st_ctim.tv_nsec};
        digest = XXH3_64bits_withSeed(marks, sizeof marks, digest);
    }
    return digest;
}

void cal_watch_reset(struct cal_watch *watch, const char *const *paths, size_t n)
{
    watch->loaded = watch->seen = state_of(paths, n);
}

bool cal_watch_is_due(struct cal_watch *watch, const char *const *paths, size_t n)
{
    uint64_t before = watch->seen;
    watch->seen = state_of(paths, n);
    return watch->seen == before && watch->seen != watch->loaded;
}
