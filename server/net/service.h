/* service.h: what every way into the daemon shares. */
#ifndef CAL_SERVICE_H
#define CAL_SERVICE_H

#include "server/access/tokens.h"
#include "server/net/workers.h"

struct cal_service {
    const struct cal_settings *settings;
    struct cal_workers *workers;
    struct cal_tokens tokens;
    _Atomic bool draining;
    _Atomic uint64_t last_tick_ns; /* shows that the loop turns */
};

#endif
