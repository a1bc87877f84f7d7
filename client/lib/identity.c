#include "client/lib/identity.h"

#include <stdatomic.h>
#include <stdio.h>

#include "client/lib/wait.h"

enum { SHORT_DIGITS = 12 };

/* How long before its own birth a rank's fellows may have written for the last time. Where other
 * jobs can have the same launch, that must be less than it takes to start the job again. A rank
 * that is declared is safer, since it never joins an attempt that has its batches already. */
static int64_t leeway_ms(const struct cal_launcher *launcher, bool is_declared)
{
    if (launcher->is_unique)
        return 60000;
    return !is_declared ? 0 : launcher->restarts ? 250 : 5000;
}

/* The ranks of a job open their runs in the same order, so they count alike. */
static int make_name(struct cal_identity *identity, const struct cal_launcher *launcher,
                     struct cal_error *err)
{
    static _Atomic uint64_t n_made;
    struct cal_id id;
    int rc = 0;
    if (*launcher->job.text)
        id = cal_id_of(cal_text_of(launcher->job.text), n_made++);
    else if (identity->n_ranks > 1)
        return CAL_FAIL(err, CAL_EINVALID,
                        "no launcher tells these ranks of a name to share; give the run one");
    else if ((rc = cal_id_draw(&id, err)))
        return rc;
    (void)snprintf(identity->run, sizeof identity->run, "job-%.*s", SHORT_DIGITS, id.text);
    if (identity->rank == 0)
        (void)fprintf(stderr, "calibrant: this job's run is \"%s\"\n", identity->run);
    return 0;
}

static int find_attempt(struct cal_identity *identity, const struct cal_launcher *launcher,
                        struct cal_error *err)
{
    struct cal_id id;
    int rc = 0;
    if (*launcher->launch.text) {
        memcpy(identity->launch.text, launcher->launch.text, SHORT_DIGITS);
        identity->since_ms = launcher->born_ms - leeway_ms(launcher, identity->n_ranks > 0);
        identity->task = identity->n_ranks ? 0 : launcher->rank + 1;
    } else if (identity->n_ranks > 1) {
        rc = CAL_FAIL(err, CAL_EINVALID,
                      "no launcher tells these %d ranks of an attempt to share; give all the same "
                      "attempt, or open the run alone",
                      (int)identity->n_ranks);
    } else if (identity->has_own_attempt && !(rc = cal_id_draw(&id, err))) {
        memcpy(identity->attempt, id.text, SHORT_DIGITS);
    }
    return rc;
}

static int copy_name(const char *name, const char *place, char *out, struct cal_error *err)
{
    struct cal_text text = cal_text_of(name);
    int rc = name ? cal_name_check(text, err) : 0;
    if (!rc && name)
        memcpy(out, name, text.size + 1);
    return rc ? CAL_FAIL_AT(err, rc, "%s", place) : 0;
}

int cal_identity_init(struct cal_identity *identity, const char *name,
                      struct cal_run_options options, struct cal_error *err)
{
    bool takes_ranks = options.n_ranks == CAL_FROM_LAUNCHER || (!name && !options.n_ranks);
    struct cal_launcher launcher;
    int rc = cal_launcher_read(&launcher, err);
    if (rc && takes_ranks)
        return rc;
    *identity = (struct cal_identity){
        .has_own_attempt = !name || options.attempt || options.n_ranks,
        .rank = takes_ranks ? launcher.rank : options.rank,
        .n_ranks = takes_ranks ? launcher.n_ranks : options.n_ranks,
        .opened_ms = cal_boot_ms(),
    };
    /* The daemon tells a rerun under the same id by the steps of its ranks. */
    if (options.attempt && options.n_ranks == CAL_FROM_LAUNCHER && !identity->n_ranks)
        identity->n_ranks = 1;
    /* Ranks that are not the launcher's have nothing to do with it. */
    if (identity->n_ranks && identity->n_ranks != launcher.n_ranks)
        launcher = (struct cal_launcher){0};
    struct cal_source ranks = {.attempt = cal_text_of(""), identity->rank, identity->n_ranks};
    if ((rc = copy_name(name, "run", identity->run, err)) ||
        (rc = copy_name(options.attempt, "attempt", identity->attempt, err)) ||
        (rc = cal_source_check(&ranks, err)) ||
        (!options.attempt && (rc = find_attempt(identity, &launcher, err))))
        return rc;
    return name ? 0 : make_name(identity, &launcher, err);
}

static int64_t elapsed_ms(int64_t then_ms)
{
    int64_t ms = cal_boot_ms() - then_ms;
    return CAL_MAX(ms, 1);
}

struct cal_source cal_identity_source(const struct cal_identity *identity)
{
    int64_t ended_ms = identity->ended_ms ? elapsed_ms(identity->ended_ms) : 0;
    return (struct cal_source){cal_text_of(identity->run),
                               cal_text_of(*identity->attempt ? identity->attempt : NULL),
                               identity->rank,
                               identity->n_ranks,
                               .task = identity->task,
                               .age_ms = elapsed_ms(identity->opened_ms),
                               .ended_ms = ended_ms};
}

bool cal_identity_must_join(const struct cal_identity *identity)
{
    return *identity->launch.text && (!*identity->attempt || identity->ended_ms);
}

void cal_identity_pack_join(const struct cal_identity *identity, const struct cal_id *writer,
                            struct cal_buffer *out)
{
    struct cal_record record = cal_record_open(out);
    cal_pack_string(cal_record_key(&record, "run"), identity->run);
    cal_pack_string(cal_record_key(&record, "writer"), writer->text);
    if (!cal_identity_must_join(identity))
        return;
    cal_pack_string(cal_record_key(&record, "launch"), identity->launch.text);
    cal_pack_int(cal_record_key(&record, "age_ms"), elapsed_ms(identity->since_ms));
    if (identity->n_ranks)
        cal_pack_int(cal_record_key(&record, "rank"), identity->rank);
    if (!identity->ended_ms)
        return;
    cal_pack_int(cal_record_key(&record, "ended_ms"), elapsed_ms(identity->ended_ms));
    if (*identity->attempt)
        cal_pack_string(cal_record_key(&record, "attempt"), identity->attempt);
}

void cal_identity_pack_graph(const struct cal_identity *identity, struct cal_text graph,
                             struct cal_text target, int64_t revision, struct cal_buffer *out)
{
    struct cal_source source = cal_identity_source(identity);
    struct cal_record record = cal_record_open(out);
    cal_pack_text(cal_record_key(&record, "run"), source.run);
    if (source.attempt.bytes)
        cal_pack_text(cal_record_key(&record, "attempt"), source.attempt);
    cal_pack_int(cal_record_key(&record, "age_ms"), source.age_ms);
    if (source.ended_ms)
        cal_pack_int(cal_record_key(&record, "ended_ms"), source.ended_ms);
    cal_pack_int(cal_record_key(&record, "revision"), revision);
    cal_buffer_append(cal_record_key(&record, "graph"), graph.bytes, graph.size);
    if (target.size)
        cal_buffer_append(cal_record_key(&record, "target"), target.bytes, target.size);
}
