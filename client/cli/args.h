/* args.h: the options of all subcommands, in one table, and the reading of their values. */
#ifndef CAL_CLI_ARGS_H
#define CAL_CLI_ARGS_H

#include "solver/base/buffer.h"

/* A mistake on the command line. Only the command knows this code. */
enum { CAL_EUSAGE = -100 };

enum cal_option {
    CAL_OPT_GRAPH,
    CAL_OPT_TARGET,
    CAL_OPT_METHOD,
    CAL_OPT_PERCENTILE,
    CAL_OPT_OVERRIDES,
    CAL_OPT_GOAL_DB,
    CAL_OPT_BITS_PER_WEIGHT,
    CAL_OPT_KV_CACHE,
    CAL_OPT_FLOOR_DB,
    CAL_OPT_NO_REWRITES,
    CAL_OPT_NO_REQUANTIZE,
    CAL_OPT_RESCALES,
    CAL_OPT_SORT,
    CAL_OPT_SAVE,
    CAL_OPT_REPLACE,
    CAL_OPT_SAVED,
    CAL_OPT_VERSUS,
    CAL_OPT_AS,
    CAL_OPT_ATTEMPT,
    CAL_OPT_STEPS,
    CAL_OPT_DETAIL,
    CAL_OPT_AXIS,
    CAL_OPT_STEP,
    CAL_OPT_WEIGHT,
    CAL_OPT_ROUNDING,
    CAL_OPT_FORMAT,
    CAL_OPT_ADDR,
    CAL_OPT_TIMEOUT_MS,
    CAL_OPT_TOKEN_FILE,
    CAL_OPT_TLS,
    CAL_OPT_TLS_CA,
    CAL_OPT_HELP,
    CAL_OPT_VERSION,
    CAL_N_OPTIONS
};

/* A member of a set of options. */
#define CAL_TAKES(option) (1ULL << CAL_OPT_##option)

/* Those that tell the solver how to solve, and not what. */
#define CAL_SOLVER_OPTIONS                                                                  \
    (CAL_TAKES(TARGET) | CAL_TAKES(METHOD) | CAL_TAKES(PERCENTILE) | CAL_TAKES(OVERRIDES) | \
     CAL_TAKES(GOAL_DB) | CAL_TAKES(BITS_PER_WEIGHT) | CAL_TAKES(KV_CACHE) |                \
     CAL_TAKES(NO_REWRITES) | CAL_TAKES(FLOOR_DB) | CAL_TAKES(NO_REQUANTIZE))

struct cal_args {
    const char *options[CAL_N_OPTIONS]; /* NULL if absent; "" for a flag that is set */
    const char *versus[CAL_N_OPTIONS];  /* those of them that follow --versus */
    const char *first[CAL_N_OPTIONS];   /* and those that do not */
    char **operands;
    int n_operands;
};

/* Options may stand anywhere before "--". Reorders `argv`, and `out` points into it. */
int cal_args_parse(int argc, char **argv, struct cal_args *out, struct cal_error *err);

/* Fails if an option outside the set `allowed` was given. */
int cal_args_allow(const struct cal_args *args, uint64_t allowed, struct cal_error *err);

/* Prints a line of help for each option of a set. */
void cal_args_print_help(uint64_t set);

/* Leaves `out` as it is if the option is absent. */
int cal_args_int(const struct cal_args *args, enum cal_option option, int64_t min, int64_t max,
                 int64_t *out, struct cal_error *err);

/* Packs an option, which must be present, as a real number. */
int cal_args_pack_real(const struct cal_args *args, enum cal_option option, struct cal_buffer *out,
                       struct cal_error *err);

/* Packs --steps, which must be present, as [first, last] with nil for an open end. */
int cal_args_pack_steps(const struct cal_args *args, struct cal_buffer *out, struct cal_error *err);

enum cal_listing { CAL_LISTING_TABLE, CAL_LISTING_JSON };

int cal_args_format(const struct cal_args *args, enum cal_listing *out, struct cal_error *err);

#endif
