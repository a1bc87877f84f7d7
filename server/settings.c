#include "server/settings.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/address.h"
#include "solver/base/array.h"

static const struct setting {
    const char *flag, *variable, *value_name, *fallback, *meaning;
    size_t offset;
} table[] = {
    {"db", "CALIBRANT_DB", "PATH", "calibrant.db", "the SQLite file; made if it is missing",
     offsetof(struct cal_settings, db)},
    {"listen", "CALIBRANT_LISTEN", "HOST:PORT", CAL_DEFAULT_ADDRESS,
     "where clients connect; port 0 picks a free one", offsetof(struct cal_settings, listen)},
};

enum { N_SETTINGS = CAL_COUNT(table), HELP = N_SETTINGS, VERSION };

static void print_help(void)
{
    printf(
        "usage: calibrantd [OPTION...]\n\n"
        "Keeps the tensor statistics that training jobs stream, and solves quantized types.\n\n");
    for (size_t i = 0; i < N_SETTINGS; i++)
        printf("  --%s %s, %s\n      %s (default %s)\n", table[i].flag, table[i].value_name,
               table[i].variable, table[i].meaning, table[i].fallback);
    printf("  --help\n  --version\n");
}

static void set(struct cal_settings *settings, size_t which, const char *value)
{
    *(const char **)((char *)settings + table[which].offset) = value;
}

int cal_settings_read(struct cal_settings *settings, int argc, char **argv, struct cal_error *err)
{
    struct option options[N_SETTINGS + 3] = {
        [HELP] = {"help", no_argument, NULL, HELP},
        [VERSION] = {"version", no_argument, NULL, VERSION},
    };
    for (size_t i = 0; i < N_SETTINGS; i++) {
        const char *value = getenv(table[i].variable);
        set(settings, i, value && *value ? value : table[i].fallback);
        options[i] = (struct option){table[i].flag, required_argument, NULL, (int)i};
    }
    for (int which; (which = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
        if (which == HELP)
            print_help();
        else if (which == VERSION)
            printf("calibrantd %s\n", cal_version());
        if (which == HELP || which == VERSION)
            return 1;
        if (which >= N_SETTINGS)
            return CAL_FAIL(err, CAL_EINVALID, "option %s %s; see --help", argv[optind - 1],
                            which == ':' ? "needs a value" : "is unknown");
        set(settings, (size_t)which, optarg);
    }
    if (optind < argc)
        return CAL_FAIL(err, CAL_EINVALID, "\"%s\" is no option; see --help", argv[optind]);
    return 0;
}
