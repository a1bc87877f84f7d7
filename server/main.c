#include <malloc.h>
#include <signal.h>
#include <stdlib.h>

#include "server/daemon.h"
#include "server/log.h"

enum { EXIT_USAGE = 2 };

int main(int argc, char **argv)
{
    /* A closed peer or a limit on file size is an error to handle, not a reason to die. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    /* Each commit frees what the next one needs. Handing that back cost a fifth of the time. */
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    struct cal_settings settings;
    struct cal_error err;
    int rc = cal_settings_read(&settings, argc, argv, &err);
    if (rc == 0)
        rc = cal_daemon_run(&settings, &err);
    if (rc >= 0)
        return EXIT_SUCCESS;
    cal_log("%s", err.message);
    return rc == CAL_EINVALID ? EXIT_USAGE : EXIT_FAILURE;
}
