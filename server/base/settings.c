#include "server/base/settings.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/address.h"
#include "solver/base/array.h"
#include "solver/base/text.h"

/* In the struct: a string, a bool, and for the rest an int64_t, in bytes or milliseconds. */
enum type { TEXT, SWITCH, COUNT, PERCENT, SIZE, DURATION };

#define AT(field) offsetof(struct cal_settings, field)

static const struct setting {
    const char *flag;
    size_t offset;
    enum type type;
    const char *fallback;
    const char *hint; /* of a text, its form; of a number, the least that it may be */
    const char *meaning;
} table[] = {
    {"db", AT(db), TEXT, "calibrant.db", "PATH|URL",
     "the SQLite file, made if it is missing; or postgresql://..."},
    {"db-timeout", AT(db_timeout_ms), DURATION, "10s", "100ms",
     "how long PostgreSQL may be silent before it counts as lost"},
    {"db-is-durable", AT(db_is_durable), SWITCH, "false", NULL,
     "PostgreSQL's storage keeps each commit, though it reports fsync as off"},
    {"listen", AT(listen), TEXT, CAL_DEFAULT_ADDRESS, "HOST:PORT",
     "where clients connect; port 0 picks a free one"},
    {"http", AT(http), TEXT, NULL, "HOST:PORT|off",
     "where HTTP is served (default 127.0.0.1:7342, or a free port if that is taken)"},
    {"tokens", AT(tokens), TEXT, NULL, "FILE", "admit only the tokens in this file"},
    {"tls-cert", AT(tls_cert), TEXT, NULL, "FILE", "speak TLS, with this PEM certificate chain"},
    {"tls-key", AT(tls_key), TEXT, NULL, "FILE", "the PEM key of that certificate"},
    {"external-tls", AT(external_tls), SWITCH, "false", NULL,
     "a mesh or proxy encrypts all traffic, so no address needs a certificate"},
    {"watch-files", AT(watch_files), SWITCH, "false", NULL,
     "reload the tokens and the certificate when they change, and not only on SIGHUP"},
    {"max-connections", AT(max_connections), COUNT, "10000", "1", "clients at one time"},
    {"memory-budget", AT(memory_budget_bytes), SIZE, "2GiB", "16MiB",
     "for requests, replies, solves and commits together"},
    {"idle-timeout", AT(idle_timeout_ms), DURATION, "10m", "100ms",
     "closes a connection on which nothing moves"},
    {"auth-timeout", AT(auth_timeout_ms), DURATION, "10s", "100ms",
     "for a new connection's TLS handshake and token, and for an HTTP request to arrive"},
    {"solve-threads", AT(solve_threads), COUNT, "4", "1", "solves that run at one time"},
    {"max-queued-solves", AT(max_queued_solves), COUNT, "256", "0",
     "solves that may wait for a thread"},
    {"max-runs", AT(max_runs), COUNT, "100000", "1", "runs in the database"},
    {"max-bytes", AT(max_bytes), SIZE, "0B", "0B",
     "of all runs; with tokens, 0B stands for the disk's room, or on PostgreSQL for 1TiB"},
    {"max-scratch", AT(max_scratch_bytes), SIZE, "16GiB", "1MiB",
     "for the files of exports and imports that are under way"},
    {"token-share", AT(token_share_percent), PERCENT, "50%", "1%",
     "how much a token may take of what the others leave of each limit"},
    {"retention", AT(retention_ms), DURATION, "0s", "0s",
     "deletes a run that nothing was written to for this long; 0s keeps all"},
    {"writer-expiry", AT(writer_expiry_ms), DURATION, "7d", "1s",
     "forgets an idle writer; a batch that it resends later is refused"},
};

enum { N_SETTINGS = CAL_COUNT(table), FIRST_CODE = 256, HELP = FIRST_CODE + N_SETTINGS, VERSION };

static const struct {
    const char *value_name, *advice;
} types[] = {
    [SWITCH] = {NULL, "true or false"},
    [COUNT] = {"N", "a whole number"},
    [PERCENT] = {"N%", "a whole number and %, up to 100%"},
    [SIZE] = {"SIZE", "a whole number and B, KiB, MiB, GiB or TiB"},
    [DURATION] = {"TIME", "a whole number and ms, s, m, h or d"},
};

/* The short sizes are as Kubernetes spells them. "MB" is refused: it has two meanings. */
static const struct {
    enum type type;
    const char *name;
    int64_t factor;
} units[] = {
    {COUNT, "", 1},          {SIZE, "B", 1},           {SIZE, "KiB", 1 << 10},
    {SIZE, "MiB", 1 << 20},  {SIZE, "GiB", 1 << 30},   {SIZE, "TiB", 1LL << 40},
    {SIZE, "Ki", 1 << 10},   {SIZE, "Mi", 1 << 20},    {SIZE, "Gi", 1 << 30},
    {SIZE, "Ti", 1LL << 40}, {DURATION, "ms", 1},      {DURATION, "s", 1000},
    {DURATION, "m", 60000},  {DURATION, "h", 3600000}, {DURATION, "d", 86400000},
    {PERCENT, "%", 1},
};

struct variable {
    char name[64];
};

static struct variable variable_of(const struct setting *setting)
{
    struct variable variable;
    (void)snprintf(variable.name, sizeof variable.name, "CALIBRANT_%s", setting->flag);
    for (char *c = variable.name; *c; c++)
        *c = *c == '-' ? '_' : (char)toupper(*c);
    return variable;
}

static void print_help(void)
{
    printf(
        "usage: calibrantd [OPTION...]\n\n"
        "Keeps the tensor statistics that training jobs stream, and solves quantized types.\n\n");
    for (const struct setting *row = table; row < table + N_SETTINGS; row++) {
        const char *value = row->type == TEXT ? row->hint : types[row->type].value_name;
        printf("  --%s%s%s, %s\n      %s", row->flag, value ? " " : "", value ? value : "",
               variable_of(row).name, row->meaning);
        if (row->fallback)
            printf(" (default %s)", row->fallback);
        putchar('\n');
    }
    printf("  --help\n  --version\n\nSIZE is %s. TIME is %s.\n", types[SIZE].advice,
           types[DURATION].advice);
}

/* Gives -1 for what is no number of this type, or one so large that sums of it could overflow. */
static int64_t number_of(enum type type, const char *text)
{
    if (!isdigit((unsigned char)*text))
        return -1;
    char *unit = NULL;
    int64_t number = strtoll(text, &unit, 10), most = type == PERCENT ? 100
                                                      : type == COUNT ? INT32_MAX
                                                                      : INT64_MAX / 16;
    unit += *unit == ' ';
    for (size_t i = 0; i < CAL_COUNT(units); i++)
        if (units[i].type == type && strcmp(unit, units[i].name) == 0)
            return number <= most / units[i].factor ? number * units[i].factor : -1;
    return number == 0 && !*unit ? 0 : -1;
}

int64_t cal_count_of(const char *text)
{
    return number_of(COUNT, text);
}

int64_t cal_size_of(const char *text)
{
    return number_of(SIZE, text);
}

static int set(struct cal_settings *settings, const struct setting *row, const char *text,
               struct cal_error *err)
{
    void *field = (char *)settings + row->offset;
    if (row->type == TEXT) {
        *(const char **)field = text;
        return text && !*text ? CAL_FAIL(err, CAL_EINVALID, "it is empty; give %s", row->hint) : 0;
    }
    if (row->type == SWITCH) {
        *(bool *)field = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
        if (*(bool *)field || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0)
            return 0;
        return CAL_FAIL(err, CAL_EINVALID, "it is \"%s\"; use %s", text, types[SWITCH].advice);
    }
    *(int64_t *)field = number_of(row->type, text);
    if (*(int64_t *)field < number_of(row->type, row->hint))
        return CAL_FAIL(err, CAL_EINVALID, "it is \"%s\"; use %s, at least %s", text,
                        types[row->type].advice, row->hint);
    return 0;
}

static int settle(struct cal_settings *settings, const struct setting *row, const char *given,
                  struct cal_error *err)
{
    struct variable variable = variable_of(row);
    const char *inherited = getenv(variable.name);
    int rc = set(settings, row,
                 given                     ? given
                 : inherited && *inherited ? inherited
                                           : row->fallback,
                 err);
    return rc ? CAL_FAIL_AT(err, rc, "%s%s", given ? "--" : "", given ? row->flag : variable.name)
              : 0;
}

/* A URL may hold a password. */
static struct cal_text before_url(const char *text)
{
    const char *mark = strstr(text, "://");
    return (struct cal_text){text, mark ? (size_t)(mark - text) + 3 : strlen(text)};
}

/* Any user can read a process's arguments. */
static int hide_url(struct cal_settings *settings, int argc, char **argv, struct cal_error *err)
{
    if (!(settings->db = strdup(settings->db)))
        return CAL_FAIL_NOMEM(err);
    for (int i = 1; i < argc; i++) {
        size_t shown = before_url(argv[i]).size;
        memset(argv[i] + shown, '*', strlen(argv[i]) - shown);
    }
    return 0;
}

void cal_settings_fini(struct cal_settings *settings)
{
    free((char *)settings->db);
}

int cal_settings_read(struct cal_settings *settings, int argc, char **argv, struct cal_error *err)
{
    struct option options[N_SETTINGS + 3] = {
        [N_SETTINGS] = {"help", no_argument, NULL, HELP},
        {"version", no_argument, NULL, VERSION},
    };
    for (int i = 0; i < N_SETTINGS; i++)
        options[i] = (struct option){
            table[i].flag, table[i].type == SWITCH ? optional_argument : required_argument, NULL,
            FIRST_CODE + i};
    const char *given[N_SETTINGS] = {0};
    for (int code; (code = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
        if (code == HELP)
            print_help();
        else if (code == VERSION)
            printf("calibrantd %s\n", cal_version());
        if (code == HELP || code == VERSION)
            return 1;
        if (code < FIRST_CODE)
            return CAL_FAIL(err, CAL_EINVALID, "option %.*s %s; see --help",
                            CAL_TEXT_ARG(before_url(argv[optind - 1])),
                            code == ':' ? "needs a value" : "is unknown");
        given[code - FIRST_CODE] = optarg ? optarg : "true";
    }
    if (optind < argc)
        return CAL_FAIL(err, CAL_EINVALID, "\"%.*s\" is no option; see --help",
                        CAL_TEXT_ARG(before_url(argv[optind])));
    int rc = 0;
    for (size_t i = 0; i < N_SETTINGS && !rc; i++)
        rc = settle(settings, &table[i], given[i], err);
    return rc ? rc : hide_url(settings, argc, argv, err);
}
