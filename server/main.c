#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "server/base/log.h"
#include "server/daemon.h"

enum { EXIT_USAGE = 2 };

int main(int argc, char **argv)
{
    /* A closed peer or a limit on file size is an error to handle, not a reason to die. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN); /* until the loop takes it */
    /* Each commit frees what the next one needs. Handing that back cost a fifth of the time. But
     * each thread keeps so much outside the memory budget. To have them share it instead would make
     * small requests wait while a large solve frees its memory. */
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    umask(S_IRWXG | S_IRWXO);
    struct cal_settings settings;
    struct cal_error err;
    int rc = cal_settings_read(&settings, argc, argv, &err);
    if (rc < 0)
        (void)fprintf(stderr, "calibrantd: %s\n", err.message);
    if (rc == 0) {
        if ((rc = cal_daemon_run(&settings, &err)))
            cal_log(CAL_ERROR, "cannot start", "error", err.message, NULL);
        cal_settings_fini(&settings);
    }
    if (rc == CAL_EINVALID || rc == CAL_EDENIED)
        return EXIT_USAGE;
    return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
