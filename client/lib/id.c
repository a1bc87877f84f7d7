#include "client/lib/id.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct cal_id cal_id_of(struct cal_text text, uint64_t number)
{
    XXH128_hash_t hash = XXH3_128bits_withSeed(text.bytes, text.size, number);
    struct cal_id id;
    (void)snprintf(id.text, sizeof id.text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return id;
}

int cal_id_draw(struct cal_id *out, struct cal_error *err)
{
    char bytes[16];
    if (getentropy(bytes, sizeof bytes) != 0)
        return CAL_FAIL(err, CAL_EUNAVAILABLE, "no random numbers: %s", strerror(errno));
    *out = cal_id_of((struct cal_text){bytes, sizeof bytes}, 0);
    return 0;
}
