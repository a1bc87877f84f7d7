/* prune.h: keeps the number of a run's attempts within CAL_LISTED_ATTEMPTS.
 * The current one and those last written to always stay. Of the others, the shortest goes that a
 * later one of at least half its length follows; failing that, the shortest. So the restarts of a
 * crash loop push out each other, and not the long attempt before them.
 * One that another resumes is only hidden, and a hidden parent merges into a hidden only child.
 * So there are at most two hidden ones for each that is listed. */
#ifndef CAL_PRUNE_H
#define CAL_PRUNE_H

#include "server/runs/resume.h"

/* Call it after adding an attempt. It moves the others in memory. A failure spoils the transaction.
 */
int cal_prune(struct cal_stored_run *run, struct cal_error *err);

/* Removes a graph's record unless something still uses it. */
int cal_prune_graph(struct cal_stored_run *run, int64_t graph, struct cal_error *err);

#endif
