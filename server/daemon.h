/* daemon.h: the daemon's life, from opening the store to the last commit. */
#ifndef CAL_DAEMON_H
#define CAL_DAEMON_H

#include "server/base/settings.h"

/* Serves until SIGTERM or SIGINT, then answers what has come and returns 0. */
int cal_daemon_run(const struct cal_settings *settings, struct cal_error *err);

#endif
