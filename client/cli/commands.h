/* commands.h: the subcommands. main.c has checked their options and counted their operands. */
#ifndef CAL_CLI_COMMANDS_H
#define CAL_CLI_COMMANDS_H

#include "client/cli/args.h"

typedef int cal_command(const struct cal_args *args, struct cal_error *err);

cal_command cal_command_runs, cal_command_attempts, cal_command_stats, cal_command_solutions,
    cal_command_delete, cal_command_owner;          /* runs.c */
cal_command cal_command_graph, cal_command_observe; /* send.c */
cal_command cal_command_solve, cal_command_explain, cal_command_solution,
    cal_command_diff;                                                       /* solve.c */
cal_command cal_command_type, cal_command_quantize, cal_command_dequantize; /* types.c */
cal_command cal_command_backup, cal_command_export, cal_command_import;     /* transfer.c */
cal_command cal_command_sync, cal_command_page;                             /* sync.c */
cal_command cal_command_imatrix;                                            /* imatrix.c */

#endif
