/* The `calibrant` command: finds the subcommand, and turns its result into an exit status. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "client/cli/commands.h"
#include "client/cli/print.h"
#include "solver/base/array.h"

#define EVERYWHERE (CAL_TAKES(HELP) | CAL_TAKES(VERSION))
#define DAEMON                                                                          \
    (CAL_TAKES(ADDR) | CAL_TAKES(TIMEOUT_MS) | CAL_TAKES(TOKEN_FILE) | CAL_TAKES(TLS) | \
     CAL_TAKES(TLS_CA))
#define SOLVING \
    (DAEMON | CAL_SOLVER_OPTIONS | CAL_TAKES(FORMAT) | CAL_TAKES(STEPS) | CAL_TAKES(ATTEMPT))

static const struct command {
    const char *name, *operands, *summary;
    int min_operands, max_operands;
    uint64_t options;
    cal_command *run;
} commands[] = {
    {"runs", "", "List the runs", 0, 0, DAEMON | CAL_TAKES(FORMAT), cal_command_runs},
    {"attempts", "RUN", "List the attempts of a run, the current one first", 1, 1,
     DAEMON | CAL_TAKES(FORMAT), cal_command_attempts},
    {"stats", "RUN [TENSOR...]", "Show the ranges and counts of a run", 1, INT_MAX,
     DAEMON | CAL_TAKES(FORMAT) | CAL_TAKES(STEPS) | CAL_TAKES(DETAIL) | CAL_TAKES(ATTEMPT),
     cal_command_stats},
    {"graph", "RUN GRAPH.json", "Store the graph of a run", 2, 2,
     DAEMON | CAL_TAKES(TARGET) | CAL_TAKES(ATTEMPT), cal_command_graph},
    {"observe", "RUN TENSOR FILE.npy", "Add an array to the statistics of a tensor", 3, 3,
     DAEMON | CAL_TAKES(AXIS) | CAL_TAKES(STEP) | CAL_TAKES(WEIGHT) | CAL_TAKES(ATTEMPT),
     cal_command_observe},
    {"solve", "RUN | --graph FILE", "Select a quantized type for each tensor", 0, 1,
     SOLVING | CAL_TAKES(GRAPH) | CAL_TAKES(RESCALES) | CAL_TAKES(SORT) | CAL_TAKES(SAVE) |
         CAL_TAKES(REPLACE),
     cal_command_solve},
    {"solutions", "RUN", "List the saved solutions of a run", 1, 1, DAEMON | CAL_TAKES(FORMAT),
     cal_command_solutions},
    {"solution", "RUN NAME", "Show a saved solution", 2, 2,
     DAEMON | CAL_TAKES(FORMAT) | CAL_TAKES(SORT), cal_command_solution},
    {"explain", "RUN TENSOR", "Say why a tensor has its type", 1, 2, SOLVING | CAL_TAKES(GRAPH),
     cal_command_explain},
    {"diff", "RUN [OTHER_RUN]", "Compare two runs, attempts or saved solutions", 1, 2,
     SOLVING | CAL_TAKES(SAVED) | CAL_TAKES(VERSUS) | CAL_TAKES(DETAIL), cal_command_diff},
    {"delete", "RUN [SOLUTION]", "Delete a whole run, or one of its saved solutions", 1, 2, DAEMON,
     cal_command_delete},
    {"owner", "RUN TOKEN", "Hand a run over to the token of that name", 2, 2, DAEMON,
     cal_command_owner},
    {"export", "RUN FILE", "Write a run to a file", 2, 2, DAEMON | CAL_TAKES(ATTEMPT),
     cal_command_export},
    {"imatrix", "RUN OUT.gguf", "Write llama.cpp's importance matrix", 2, 2,
     (DAEMON & ~CAL_TAKES(TIMEOUT_MS)) | CAL_TAKES(ATTEMPT), cal_command_imatrix},
    {"import", "RUN FILE", "Make a new run from an exported one", 2, 2, DAEMON, cal_command_import},
    {"backup", "FILE", "Copy the whole database while it is in use", 1, 1, DAEMON,
     cal_command_backup},
    {"sync", "[RUN...]", "Send what this user's jobs could not", 0, INT_MAX, DAEMON | CAL_TAKES(AS),
     cal_command_sync},
    {"page", "", "Print the link to the page of this user's local daemon", 0, 0, 0,
     cal_command_page},
    {"type", "TEXT", "Check a quantized type and print it as MLIR does", 1, 1, 0, cal_command_type},
    {"quantize", "TYPE IN.npy OUT.npy", "Turn floats into the integers of a type", 3, 3,
     CAL_TAKES(ROUNDING), cal_command_quantize},
    {"dequantize", "TYPE IN.npy OUT.npy", "Turn the integers of a type into floats", 3, 3, 0,
     cal_command_dequantize},
};

static int exit_status(int code)
{
    switch (code) {
    case 0:
        return 0;
    case CAL_EUSAGE:
        return 2;
    case CAL_EINVALID:
    case CAL_ELIMIT:
        return 3;
    case CAL_ENOTFOUND:
        return 4;
    case CAL_EUNSOLVABLE:
        return 5;
    case CAL_EUNAVAILABLE:
        return 6;
    case CAL_EUNAUTHENTICATED:
    case CAL_EDENIED:
        return 7;
    default:
        return 1;
    }
}

#define MODELS "To quantize a model, use `calibrant-onnx quantize` or `calibrant-llm quantize`."

static void print_overview(void)
{
    puts("Usage: calibrant COMMAND [OPTION...]\n"
         "Sends tensor statistics to calibrantd, and solves quantized types from them.\n" MODELS
         "\n\n"
         "Commands:");
    for (size_t i = 0; i < CAL_COUNT(commands); i++)
        printf("  %-10s %-22s %s\n", commands[i].name, commands[i].operands, commands[i].summary);
    puts("\nOptions (`calibrant COMMAND --help` has the rest):");
    cal_args_print_help(DAEMON | EVERYWHERE);
    puts("\nExit status: 0 done, 1 a file or the system failed, 2 wrong usage, 3 input refused,\n"
         "4 not found, 5 no solution, 6 daemon unavailable, 7 token or certificate refused.");
}

static void print_help(const struct command *command)
{
    printf("Usage: calibrant %s [OPTION...] %s\n%s.\n\nOptions:\n", command->name,
           command->operands, command->summary);
    cal_args_print_help(command->options | CAL_TAKES(HELP));
}

/* Takes the command's name off the operands. Leaves `out` as it is if there is none. */
static int take_command(struct cal_args *args, const struct command **out, struct cal_error *err)
{
    if (args->n_operands == 0)
        return 0;
    args->n_operands--;
    const char *name = *args->operands++;
    if (strcmp(name, "help") == 0) {
        args->options[CAL_OPT_HELP] = "";
        return take_command(args, out, err);
    }
    for (size_t i = 0; i < CAL_COUNT(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            *out = &commands[i];
            return 0;
        }
    }
    return CAL_FAIL(err, CAL_EUSAGE, "unknown command \"%s\"", name);
}

static int run(const struct command *command, const struct cal_args *args, struct cal_error *err)
{
    if (!command)
        return CAL_FAIL(err, CAL_EUSAGE, "name a command");
    if (args->n_operands < command->min_operands || args->n_operands > command->max_operands)
        return CAL_FAIL(err, CAL_EUSAGE, "%s takes %s", command->name,
                        command->max_operands ? command->operands : "no operands");
    int rc = cal_args_allow(args, command->options, err);
    return rc ? rc : command->run(args, err);
}

int main(int argc, char **argv)
{
    struct cal_error err = {0};
    struct cal_args args;
    const struct command *command = NULL;
    /* The options of a model's command fail the parse, before the command is known. */
    bool is_quantize = argc > 1 && strcmp(argv[1], "quantize") == 0;
    int rc = cal_args_parse(argc, argv, &args, &err);
    if (!rc)
        rc = take_command(&args, &command, &err);
    if (!rc) {
        if (args.options[CAL_OPT_VERSION])
            printf("calibrant %s\n", cal_version());
        else if (!args.options[CAL_OPT_HELP])
            rc = run(command, &args, &err);
        else if (command)
            print_help(command);
        else
            print_overview();
    }
    if (!rc && (fflush(stdout) || ferror(stdout)))
        rc = CAL_FAIL(&err, CAL_EIO, "cannot write the output: %s", strerror(errno));

    if (rc)
        cal_print_error(err.message);
    if (rc == CAL_EUSAGE)
        fprintf(stderr, "Try `calibrant %s%s--help`.\n", command ? command->name : "",
                command ? " " : "");
    if (rc == CAL_EUSAGE && is_quantize)
        fputs(MODELS "\n", stderr);
    return exit_status(rc);
}
