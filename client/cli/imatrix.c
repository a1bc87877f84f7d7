/* `calibrant imatrix` hands over to calibrant-llm, since GGUF's library for names is in Python. */
#include <stdlib.h>
#include <unistd.h>

#include "client/cli/commands.h"
#include "client/cli/file.h"
#include "solver/base/array.h"

#define PROGRAM "calibrant-llm"

int cal_command_imatrix(const struct cal_args *args, struct cal_error *err)
{
    static const char *const variables[CAL_N_OPTIONS] = {
        [CAL_OPT_ADDR] = "CALIBRANT_ADDR",
        [CAL_OPT_TOKEN_FILE] = "CALIBRANT_TOKEN_FILE",
        [CAL_OPT_TLS] = "CALIBRANT_TLS",
        [CAL_OPT_TLS_CA] = "CALIBRANT_TLS_CA",
    };
    for (size_t i = 0; i < CAL_COUNT(variables); i++) {
        if (variables[i] && args->options[i] && setenv(variables[i], args->options[i], 1))
            return cal_file_fail(variables[i], err);
    }
    if (args->options[CAL_OPT_TOKEN_FILE])
        unsetenv("CALIBRANT_TOKEN");

    char *words[8] = {PROGRAM, "imatrix"}, **next = words + 2;
    if (args->options[CAL_OPT_ATTEMPT]) {
        *next++ = "--attempt";
        *next++ = (char *)args->options[CAL_OPT_ATTEMPT];
    }
    *next++ = "--";
    *next++ = args->operands[0];
    *next = args->operands[1];
    execvp(PROGRAM, words);
    return CAL_FAIL(err, CAL_EIO,
                    "cannot start " PROGRAM ": %s. It comes with the Python package's extra llm",
                    strerror(errno));
}
