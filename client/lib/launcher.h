/* launcher.h: what torchrun, Open MPI, a PMI launcher or Slurm tells a process of its job.
 * None of them gives an id that is both common to the ranks and new at each start: torchrun's
 * restart counts differ from node to node, and MPICH has no id at all. So this gives what the ranks
 * do have in common, and the daemon's `join` tells the starts apart by their ages. */
#ifndef CAL_LAUNCHER_H
#define CAL_LAUNCHER_H

#include "client/lib/id.h"

struct cal_launcher {
    int rank, n_ranks;       /* both 0 for a process that is on its own */
    const char *spans_hosts; /* the variable which shows that the job does, or NULL */
    struct cal_id job;       /* common to the ranks; empty if they have nothing but their number */
    struct cal_id launch;    /* the same, but new at a restart where the ranks can all tell one */
    bool is_unique;          /* no other job has this `launch` */
    bool restarts;           /* the launcher may start the ranks again within a moment */
    int64_t born_ms;         /* when this rank's first process began, by `cal_boot_ms` */
};

/* Fails if the variables make no sense, and then gives a process that is on its own. */
int cal_launcher_read(struct cal_launcher *out, struct cal_error *err);

#endif
