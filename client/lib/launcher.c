#include "client/lib/launcher.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/wait.h"
#include "solver/base/array.h"
#include "solver/base/buffer.h"

/* The names of a launcher's variables. */
struct kind {
    const char *marker; /* which only this launcher sets */
    const char *rank, *n_ranks, *n_here;
    const char *restarts;
    const char *ids[4];     /* any of which no other job has */
    const char *commons[3]; /* which the ranks share, as other jobs may */
};

/* Innermost first, since srun may start any of the others. The last is for RANK and WORLD_SIZE as
 * scripts and operators set them. A batch script has Slurm's SLURM_NTASKS but is one process, so
 * only a step's count will do. */
static const struct kind kinds[] = {
    {"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RESTART_COUNT",
     .commons = {"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     .ids = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"}},
    {"PMI_SIZE", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", .ids = {"PMI_JOBID", "PMI_KVSNAME"},
     .commons = {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     .restarts = "SLURM_RESTART_COUNT", .ids = {"SLURM_JOB_ID"},
     .commons = {"SLURM_STEP_ID", "SLURM_CLUSTER_NAME"}},
    {"WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
     .commons = {"MASTER_ADDR", "MASTER_PORT"}},
};
static const struct kind *const torchrun = &kinds[0], *const by_hand = &kinds[CAL_COUNT(kinds) - 1];

/* Empty if it is not set. */
static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value ? value : "";
}

/* Gives -1 for anything but a whole number from 0. */
static int number(const char *name)
{
    const char *text = variable(name);
    char *end;
    long value = strtol(text, &end, 10);
    return *text && !*end && value >= 0 && value <= INT_MAX ? (int)value : -1;
}

static const struct kind *find_kind(void)
{
    const struct kind *kind = kinds;
    while (kind < by_hand && !*variable(kind->marker))
        kind++;
    /* Each task of the launcher may have started ranks of its own. */
    int n = number(by_hand->n_ranks);
    return n > 1 && n != number(kind->n_ranks) ? by_hand : kind;
}

struct process {
    long pid, parent;
    long long born_ticks;
};

static bool read_proc(long pid, const char *name, struct cal_buffer *out)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%ld/%s", pid, name);
    FILE *file = fopen(path, "rbe");
    char chunk[4096];
    for (size_t n; file && (n = fread(chunk, 1, sizeof chunk, file)) > 0;)
        cal_buffer_append(out, chunk, n);
    if (file)
        fclose(file);
    return file && cal_buffer_string(out);
}

/* Its pid is 0 if there is no such process in sight. */
static struct process find_process(long pid)
{
    struct process process = {0};
    struct cal_buffer stat = {0};
    /* The second field is a name in brackets, which may hold anything. */
    const char *at = read_proc(pid, "stat", &stat) ? strrchr(stat.bytes, ')') : NULL;
    for (int field = 3; at && (at = strchr(at + 1, ' ')); field++) {
        if (field == 4)
            process.parent = strtol(at, NULL, 10);
        if (field == 22)
            process = (struct process){pid, process.parent, strtoll(at, NULL, 10)};
    }
    cal_buffer_fini(&stat);
    return process;
}

static bool began_with(long pid, const char *name)
{
    struct cal_buffer all = {0};
    bool found = false;
    size_t size = read_proc(pid, "environ", &all) ? all.size : 0, n = strlen(name);
    for (size_t at = 0; at < size && !found; at += strlen(all.bytes + at) + 1)
        found = strncmp(all.bytes + at, name, n) == 0 && all.bytes[at + n] == '=' &&
                strcmp(all.bytes + at + n + 1, variable(name)) == 0;
    cal_buffer_fini(&all);
    return found;
}

/* The process that the launcher started, of which this one may be a child or a script's step. */
static struct process first_process(const struct kind *kind)
{
    struct process first = find_process(getpid());
    while (first.parent && began_with(first.parent, kind->rank) &&
           began_with(first.parent, kind->n_ranks) && began_with(first.parent, kind->marker))
        first = find_process(first.parent);
    return first;
}

/* Gives whether any of them is set. */
static bool add_variables(struct cal_buffer *key, const char *const *names, size_t n)
{
    bool any = false;
    for (size_t i = 0; i < n; i++) {
        cal_buffer_printf(key, "%s\n", variable(names[i]));
        any |= *variable(names[i]) != 0;
    }
    return any;
}

static int identify(const struct kind *kind, struct cal_launcher *out, struct cal_error *err)
{
    struct process first = first_process(kind);
    out->born_ms = first.pid ? first.born_ticks * 1000 / sysconf(_SC_CLK_TCK) : cal_boot_ms();
    struct cal_buffer key = {0};
    cal_buffer_printf(&key, "%s\n", kind->marker);
    out->is_unique = add_variables(&key, kind->ids, CAL_COUNT(kind->ids));
    bool has_common = add_variables(&key, kind->commons, CAL_COUNT(kind->commons));
    /* On one host, the ranks share the launcher's process and its count of restarts. */
    if (!out->is_unique && kind != by_hand && number(kind->n_here) == out->n_ranks) {
        struct process launcher = find_process(first.parent);
        if ((out->is_unique = launcher.pid))
            cal_buffer_printf(&key, "%ld %lld %s", launcher.pid, launcher.born_ticks,
                              cal_boot_id().text);
    }
    out->restarts = kind == torchrun && number("TORCHELASTIC_MAX_RESTARTS") > 0;
    if (kind != by_hand || has_common) {
        out->job = cal_id_of(cal_buffer_text(&key), 0);
        cal_buffer_puts(&key, out->is_unique ? variable(kind->restarts) : "");
        out->launch = cal_id_of(cal_buffer_text(&key), (uint64_t)out->n_ranks);
    }
    int rc = cal_buffer_check(&key, err);
    cal_buffer_fini(&key);
    return rc;
}

int cal_launcher_read(struct cal_launcher *out, struct cal_error *err)
{
    const struct kind *kind = find_kind();
    int rank = number(kind->rank), n_ranks = number(kind->n_ranks), n_here = number(kind->n_here);
    *out = (struct cal_launcher){0};
    if (n_here > 0 && n_here < n_ranks)
        out->spans_hosts = kind->n_here;
    else if (number("SLURM_STEP_NUM_NODES") > 1)
        out->spans_hosts = "SLURM_STEP_NUM_NODES";
    if (n_ranks <= 1 || !*variable(kind->rank))
        return 0;
    if (rank < 0 || rank >= n_ranks)
        return CAL_FAIL(err, CAL_EINVALID, "%s is \"%s\" and %s is %d; use 0 to %d", kind->rank,
                        variable(kind->rank), kind->n_ranks, n_ranks, n_ranks - 1);
    out->rank = rank;
    out->n_ranks = n_ranks;
    return identify(kind, out, err);
}
