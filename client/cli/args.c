#include "client/cli/args.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/frame.h"
#include "proto/read.h"
#include "proto/solving/solve.h"

#define MORE "                      " /* indents a further line of help */

static const struct {
    const char *name, *value, *help;
} options[CAL_N_OPTIONS] = {
    [CAL_OPT_GRAPH] = {"graph", "FILE", "solve this graph from its own ranges, with no daemon"},
    [CAL_OPT_TARGET] = {"target", "NAME",
                        "a JSON file, or one of these; default the run's, or the first:"},
    [CAL_OPT_OVERRIDES] = {"overrides", "FILE", "a JSON list of overrides for this solve"},
    [CAL_OPT_GOAL_DB] = {"goal-db", "X",
                         "the outputs' least signal-to-noise ratio (default 20 for 8 bits)"},
    [CAL_OPT_BITS_PER_WEIGHT] = {"bits-per-weight", "X",
                                 "mix a language model's formats to this mean size"},
    [CAL_OPT_KV_CACHE] = {"kv-cache", NULL, "give a language model's keys and values FP8 scales"},
    [CAL_OPT_NO_REWRITES] = {"no-rewrites", NULL,
                             "never scale a layer's channels, or keep some in float"},
    [CAL_OPT_FLOOR_DB] = {"floor-db", "X",
                          "an activation's least signal-to-noise ratio (default 15)"},
    [CAL_OPT_NO_REQUANTIZE] = {"no-requantize", NULL, "fail rather than requantize on an edge"},
    [CAL_OPT_RESCALES] = {"rescales", NULL, "add each op's multipliers and shifts to the JSON"},
    [CAL_OPT_SORT] = {"sort", "KEY",
                      "name (default); noise: by share of the outputs' noise;\n" MORE
                      "or damage: by each tensor's own noise"},
    [CAL_OPT_SAVE] = {"save", "NAME", "keep the solution in the run under this name"},
    [CAL_OPT_REPLACE] = {"replace", NULL, "let --save replace a solution of that name"},
    [CAL_OPT_SAVED] = {"saved", "NAME", "compare this saved solution, and not a new solve"},
    [CAL_OPT_VERSUS] = {"versus", NULL,
                        "the options after it are for the second solution alone;\n" MORE
                        "--saved, --attempt and --steps before it are for the first"},
    [CAL_OPT_AS] = {"as", "NAME", "send the files of one RUN to the run of this name"},
    [CAL_OPT_METHOD] = {"method", "NAME", "how a range is taken; default the first of:"},
    [CAL_OPT_PERCENTILE] = {"percentile", "X",
                            "of the values that this method holds (default 99.99)"},
    [CAL_OPT_STEPS] = {"steps", "A:B", "use steps A to B; either may be left out"},
    [CAL_OPT_ATTEMPT] = {"attempt", "ID", "use this attempt of the run (default the current one)"},
    [CAL_OPT_DETAIL] = {"detail", NULL,
                        "stats: add slices and histograms to the JSON; diff: list all"},
    [CAL_OPT_AXIS] = {"axis", "N", "also keep a range for each index of axis N; -1 is the last"},
    [CAL_OPT_STEP] = {"step", "N", "the training step of the values (default none)"},
    [CAL_OPT_WEIGHT] = {"weight", NULL, "a weight: a later step replaces an earlier one"},
    [CAL_OPT_ROUNDING] = {"rounding", "NAME", "even, away or trunc (default even, as in ONNX)"},
    [CAL_OPT_FORMAT] = {"format", "NAME", "table (default) or json; for solve, table or one of:"},
    [CAL_OPT_ADDR] = {"addr", "HOST:PORT",
                      "the daemon (default CALIBRANT_ADDR, or the one that Python\n" MORE
                      "started, or 127.0.0.1:7341)"},
    [CAL_OPT_TIMEOUT_MS] = {"timeout-ms", "N", "how long to try to reach the daemon (default 500)"},
    [CAL_OPT_TOKEN_FILE] = {"token-file", "FILE",
                            "holds the token (default CALIBRANT_TOKEN_FILE, or CALIBRANT_TOKEN)"},
    [CAL_OPT_TLS] = {"tls", "MODE", "on, off or auto (default CALIBRANT_TLS, or auto)"},
    [CAL_OPT_TLS_CA] = {"tls-ca", "FILE",
                        "certificates to trust (default CALIBRANT_TLS_CA, or the system's)"},
    [CAL_OPT_HELP] = {"help", NULL, "print this help"},
    [CAL_OPT_VERSION] = {"version", NULL, "print the version"},
};

enum { FIRST_CODE = 256 }; /* getopt's codes for our options lie past all characters */

static int refuse_option(int code, const char *word, struct cal_error *err)
{
    if (optopt >= FIRST_CODE)
        return CAL_FAIL(err, CAL_EUSAGE, "--%s %s value", options[optopt - FIRST_CODE].name,
                        code == ':' ? "needs a" : "takes no");
    if (optopt)
        return CAL_FAIL(err, CAL_EUSAGE, "unknown option -%c", optopt);
    return CAL_FAIL(err, CAL_EUSAGE, "unknown option %s", word);
}

int cal_args_parse(int argc, char **argv, struct cal_args *out, struct cal_error *err)
{
    struct option table[CAL_N_OPTIONS + 1] = {0};
    for (int i = 0; i < CAL_N_OPTIONS; i++)
        table[i] =
            (struct option){options[i].name, options[i].value ? required_argument : no_argument,
                            NULL, FIRST_CODE + i};
    *out = (struct cal_args){0};
    for (int code; (code = getopt_long(argc, argv, ":h", table, NULL)) != -1;) {
        if (code == ':' || code == '?')
            return refuse_option(code, argv[optind - 1], err);
        int option = code == 'h' ? CAL_OPT_HELP : code - FIRST_CODE;
        out->options[option] = options[option].value ? optarg : "";
        (out->options[CAL_OPT_VERSUS] ? out->versus : out->first)[option] = out->options[option];
    }
    out->operands = argv + optind;
    out->n_operands = argc - optind;
    return 0;
}

int cal_args_allow(const struct cal_args *args, uint64_t allowed, struct cal_error *err)
{
    for (int i = 0; i < CAL_N_OPTIONS; i++)
        if (args->options[i] && !(allowed >> i & 1))
            return CAL_FAIL(err, CAL_EUSAGE, "this command has no option --%s", options[i].name);
    return 0;
}

static void print_choices(const char *key)
{
    struct cal_buffer bytes = {0};
    msgpack_unpacked choices = {0};
    struct cal_record record = cal_record_open(&bytes);
    cal_choices_pack(&record);
    const msgpack_object *list = cal_unpack(cal_buffer_text(&bytes), &choices, NULL)
                                     ? NULL
                                     : cal_map_find(&choices.data, key);
    for (uint32_t i = 0; list && i < list->via.array.size; i++) {
        msgpack_object_str name = list->via.array.ptr[i].via.str;
        printf("%s%.*s", i ? ", " : "\n" MORE, (int)name.size, name.ptr);
    }
    msgpack_unpacked_destroy(&choices);
    cal_buffer_fini(&bytes);
}

void cal_args_print_help(uint64_t set)
{
    /* The solver's lists of the values that these take. */
    static const char *const choices[CAL_N_OPTIONS] = {
        [CAL_OPT_TARGET] = "targets", [CAL_OPT_METHOD] = "methods", [CAL_OPT_FORMAT] = "formats"};
    for (int i = 0; i < CAL_N_OPTIONS; i++) {
        if (!(set >> i & 1))
            continue;
        printf("  --%s %-*s %s", options[i].name, 16 - (int)strlen(options[i].name),
               options[i].value ? options[i].value : "", options[i].help);
        if (choices[i])
            print_choices(choices[i]);
        putchar('\n');
    }
}

/* Reads a whole number that fills `start` up to `end`. */
static bool parse_int(const char *start, const char *end, int64_t *out)
{
    char *stop;
    errno = 0;
    *out = strtoimax(start, &stop, 10);
    return !errno && stop != start && stop == end && !isspace((unsigned char)*start);
}

int cal_args_int(const struct cal_args *args, enum cal_option option, int64_t min, int64_t max,
                 int64_t *out, struct cal_error *err)
{
    const char *text = args->options[option];
    if (!text)
        return 0;
    int64_t value;
    if (!parse_int(text, text + strlen(text), &value) || value < min || value > max)
        return CAL_FAIL(err, CAL_EUSAGE,
                        "--%s is \"%s\"; use a whole number from %" PRId64 " to %" PRId64,
                        options[option].name, text, min, max);
    *out = value;
    return 0;
}

int cal_args_pack_real(const struct cal_args *args, enum cal_option option, struct cal_buffer *out,
                       struct cal_error *err)
{
    const char *text = args->options[option];
    char *stop;
    cal_pack_double(out, strtod(text, &stop));
    if (stop == text || *stop)
        return CAL_FAIL(err, CAL_EUSAGE, "--%s is \"%s\"; use a number", options[option].name,
                        text);
    return 0;
}

static bool pack_step(const char *start, const char *end, struct cal_buffer *out)
{
    int64_t step;
    if (start == end)
        cal_pack_nil(out);
    else if (parse_int(start, end, &step) && step >= 0)
        cal_pack_int(out, step);
    else
        return false;
    return true;
}

int cal_args_pack_steps(const struct cal_args *args, struct cal_buffer *out, struct cal_error *err)
{
    const char *text = args->options[CAL_OPT_STEPS], *colon = strchr(text, ':');
    cal_pack_array(out, 2);
    if (!colon || !pack_step(text, colon, out) || !pack_step(colon + 1, text + strlen(text), out))
        return CAL_FAIL(err, CAL_EUSAGE,
                        "--steps is \"%s\"; use FIRST:LAST, as in 900:999 or 900:", text);
    return 0;
}

int cal_args_format(const struct cal_args *args, enum cal_listing *out, struct cal_error *err)
{
    const char *text = args->options[CAL_OPT_FORMAT];
    if (!text || strcmp(text, "table") == 0)
        *out = CAL_LISTING_TABLE;
    else if (strcmp(text, "json") == 0)
        *out = CAL_LISTING_JSON;
    else
        return CAL_FAIL(err, CAL_EUSAGE, "--format is \"%s\"; use table or json", text);
    return 0;
}
