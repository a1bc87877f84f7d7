#include "client/lib/local.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int cal_local_path(const char *setting, const char *name, struct cal_path *out,
                   struct cal_error *err)
{
    const char *chosen = variable(setting), *data = variable("XDG_DATA_HOME");
    const char *home = data ? data : variable("HOME");
    if (!chosen && !home)
        return CAL_FAIL(err, CAL_EIO, "HOME is not set; set it, or %s", setting);
    int size = chosen ? snprintf(out->text, sizeof out->text, "%s", chosen)
                      : snprintf(out->text, sizeof out->text, "%s%s/calibrant/%s", home,
                                 data ? "" : "/.local/share", name);
    return size < PATH_MAX ? 0 : CAL_FAIL(err, CAL_EIO, "the path is too long; set %s", setting);
}

int cal_local_database(struct cal_path *out, struct cal_error *err)
{
    struct cal_path given;
    int rc = cal_local_path("CALIBRANT_DB", "calibrant.db", &given, err);
    if (!rc && !realpath(given.text, out->text))
        *out = given;
    return rc;
}

static bool read_record(int fd, struct cal_local *out)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || status.st_uid != geteuid() || flock(fd, LOCK_SH | LOCK_NB) == 0)
        return false;
    json_t *record = json_loadfd(fd, 0, NULL);
    const char *address, *page, *token;
    int has_tls;
    bool is_whole = record && json_unpack(record, "{ss ss ss sb}", "address", &address, "page",
                                          &page, "token", &token, "tls", &has_tls) == 0;
    if (is_whole) {
        (void)snprintf(out->address, sizeof out->address, "%s", address);
        (void)snprintf(out->page, sizeof out->page, "%s", page);
        (void)snprintf(out->token, sizeof out->token, "%s", token);
        out->has_tls = has_tls;
    }
    json_decref(record);
    return is_whole;
}

int cal_local_find(const char *database, struct cal_local *out, struct cal_error *err)
{
    char path[PATH_MAX + 8];
    (void)snprintf(path, sizeof path, "%s-local", database);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool found = fd >= 0 && read_record(fd, out);
    if (fd >= 0)
        close(fd);
    return found ? 0
                 : CAL_FAIL(err, CAL_EUNAVAILABLE,
                            "no local daemon serves %s; calibrant.connect() in Python starts one",
                            database);
}
