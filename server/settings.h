/* settings.h: how the daemon is set up. Each setting is a flag and a CALIBRANT_* variable. */
#ifndef CAL_SETTINGS_H
#define CAL_SETTINGS_H

#include "solver/base/error.h"

struct cal_settings {
    const char *db, *listen;
};

/* Returns 1 if it has printed the help or the version, and there is nothing more to do. */
int cal_settings_read(struct cal_settings *settings, int argc, char **argv, struct cal_error *err);

#endif
