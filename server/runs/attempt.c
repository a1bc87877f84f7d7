#include "server/runs/attempt.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/runs/prune.h"
#include "server/store/record.h"
#include "solver/stats/sums.h"

/* Clients round their ages, and `sent` is in whole seconds. */
enum { AGE_ERROR_MS = 2, SENT_ERROR_MS = 2000 };

/* A batch's time on its way makes its writer seem younger, and so later than its forked child. */
enum { TRANSIT_MS = 25 };

/* When a writer began and ended by the daemon's clock, which is the only one that is compared. */
struct life {
    int64_t began_ms, ended_ms;
    bool is_dated;
};

static struct life life_of(const struct cal_arrival *arrival)
{
    const struct cal_source *source = arrival->source;
    int64_t now = arrival->time_ms, began = now + 1;
    if (source->age_ms) {
        began = CAL_MIN(now - source->age_ms + AGE_ERROR_MS, now);
    } else if (source->started_ms) {
        int64_t ahead = arrival->sent ? CAL_MIN(arrival->sent, CAL_LATEST_TIME) * 1000 - now : 0;
        bool is_off = ahead > SENT_ERROR_MS || ahead < -SENT_ERROR_MS;
        began = CAL_MIN(source->started_ms, CAL_LATEST_TIME * 1000) - (is_off ? ahead : 0);
    }
    return (struct life){CAL_MIN(began, now), now - source->ended_ms, began <= now};
}

/* It only holds the graph of a run that has had no batch. */
static bool is_placeholder(const struct cal_attempt *attempt)
{
    return attempt->batches == 0 && cal_attempt_is_unnamed(attempt);
}

/* After an outage, a dead job's first write may come after those of the job that replaced it. But
 * a time that cannot be right must keep no job from becoming the current one. */
static size_t place_of_new(const struct cal_head *head, const struct cal_arrival *arrival)
{
    struct life life = life_of(arrival);
    size_t place = head->n_attempts;
    for (; place > 0 && life.is_dated; place--) {
        const struct cal_attempt *other = &head->attempts[place - 1];
        if (life.began_ms >= other->began_ms || other->began_ms > arrival->time_ms ||
            !(other->is_dated || arrival->source->age_ms) || is_placeholder(other))
            break;
    }
    return place;
}

static int64_t free_slot(struct cal_stored_run *run)
{
    int64_t slot = 0;
    while (cal_head_slot(&run->head, slot))
        slot++;
    cal_catalog_clear(&run->catalog, slot);
    return slot;
}

/* When a job was last at work. A replay is older than its arrival, and a clock may be set back. */
static int64_t later(int64_t time_ms, const struct cal_arrival *arrival)
{
    return CAL_MAX(CAL_MIN(time_ms, arrival->time_ms), life_of(arrival).ended_ms);
}

static void touch(struct cal_open_run *run, struct cal_attempt *attempt,
                  const struct cal_arrival *arrival)
{
    const struct cal_head *head = &run->stored.head;
    int64_t turn = 0;
    for (size_t i = 0; i < head->n_attempts; i++)
        if (&head->attempts[i] != attempt)
            turn = CAL_MAX(turn, head->attempts[i].turn);
    attempt->turn = (int64_t)cal_count_sum((uint64_t)turn, 1);
    attempt->updated_ms = later(attempt->updated_ms, arrival);
    run->exists = run->changed = attempt->changed = true;
}

static int start(struct cal_open_run *run, const struct cal_arrival *arrival, int64_t slot,
                 struct cal_attempt **out, struct cal_error *err)
{
    struct cal_head *head = &run->stored.head;
    struct cal_text id = arrival->source->attempt;
    char made[sizeof CAL_UNNAMED + 8];
    int64_t random = 0;
    int rc = id.bytes ? 0 : cal_random(&random, err);
    (void)snprintf(made, sizeof made, CAL_UNNAMED "%08" PRIx32, (uint32_t)random);
    size_t place = place_of_new(head, arrival);
    if (rc || (rc = cal_head_insert(head, place, id.bytes ? id : cal_text_of(made), slot, err)))
        return rc;
    struct cal_attempt *attempt = &head->attempts[place], *before = place ? attempt - 1 : NULL;
    struct life life = life_of(arrival);
    attempt->began_ms = life.began_ms;
    attempt->is_dated = life.is_dated;
    attempt->has_moved = true;
    /* The run's graph may be a later job's, and must not pass for this one's. */
    if (attempt->model.revision != arrival->source->revision)
        attempt->model.revision = 0;
    touch(run, attempt, arrival);
    int64_t replaced = CAL_NO_GRAPH;
    if (before && is_placeholder(before) && before->model.graph == head->model.graph)
        before->is_hidden = true;
    /* A graph that came after the last batch of the attempt before was meant for this one. */
    if (before && before->former.graph != CAL_NO_GRAPH) {
        replaced = before->model.graph;
        before->model = before->former;
        before->former = (struct cal_model_note){.graph = CAL_NO_GRAPH};
    }
    if (!(rc = cal_prune_graph(&run->stored, replaced, err)))
        rc = cal_prune(&run->stored, err);
    *out = cal_head_slot(head, slot);
    return rc;
}

/* What a batch does to the run. */
struct verdict {
    enum { JOINS, STARTS, STARTS_APART, IS_DROPPED, IS_REFUSED } kind;
    struct cal_attempt *attempt; /* that it joins, or whose steps it goes back over */
    int64_t floor;               /* see `struct cal_tie` */
};

static struct verdict judge_named(const struct cal_head *head, struct cal_text id)
{
    struct cal_attempt *attempt = cal_head_find(head, id);
    if (attempt)
        return (struct verdict){JOINS, attempt, 0};
    return (struct verdict){cal_head_has_dropped(head, cal_store_hash(id)) ? IS_DROPPED : STARTS,
                            NULL, 0};
}

/* The attempt that was the current one when the writer ended; or NULL. */
static struct cal_attempt *current_for(const struct cal_head *head,
                                       const struct cal_arrival *arrival)
{
    int64_t ended_ms = life_of(arrival).ended_ms;
    for (size_t i = head->n_attempts; i-- > 0;) {
        struct cal_attempt *attempt = &head->attempts[i];
        if (!attempt->is_hidden && (!arrival->source->ended_ms || attempt->began_ms <= ended_ms ||
                                    is_placeholder(attempt)))
            return attempt;
    }
    return NULL;
}

static bool knows_any(const struct cal_catalog *catalog, int64_t slot, const struct cal_rows *rows)
{
    bool knows = false;
    for (size_t i = 0; i < rows->columns.n && !knows; i++)
        knows = cal_catalog_form(catalog, rows->columns.ids[i], slot);
    for (size_t i = 0; i < rows->n && !knows; i++)
        knows = cal_catalog_form(catalog, rows->items[i].id, slot);
    return knows;
}

/* Such a writer has had batches stored, but no tie was kept for it. */
static bool is_from_schema_1(const struct cal_arrival *arrival)
{
    const struct cal_writer *writer = arrival->writer;
    return writer->seq > 0 && !writer->n_ties && !writer->n_refused && !arrival->source->age_ms;
}

static struct verdict judge_newcomer(const struct cal_transaction *tx,
                                     const struct cal_stored_run *run,
                                     const struct cal_arrival *arrival,
                                     const struct cal_batch *batch)
{
    struct cal_attempt *attempt = current_for(&run->head, arrival);
    if (!attempt) {
        struct cal_attempt *first = run->head.attempts;
        bool adds_up = run->head.n_attempts > 0 && cal_span_is_empty(batch->steps) &&
                       !first->is_hidden && cal_attempt_is_unnamed(first);
        return adds_up ? (struct verdict){JOINS, first, 0} : (struct verdict){STARTS, NULL, 0};
    }
    enum cal_liveness liveness =
        arrival->source->ended_ms
            ? CAL_ENDED
            : cal_presence_liveness(&attempt->writers, arrival->time_ms, tx->up_since_ms);
    int64_t reached = cal_attempt_reached(attempt);
    if ((reached < 0 && !attempt->lost) || liveness == CAL_RUNNING ||
        life_of(arrival).began_ms < attempt->active_ms || is_from_schema_1(arrival))
        return (struct verdict){JOINS, attempt, 0};
    /* After a restore the steps of one of the two are gone, and tell nothing. */
    if (arrival->source->lost || attempt->lost)
        return (struct verdict){STARTS, NULL, 0};
    if (batch->steps.first >= reached)
        return (struct verdict){JOINS, attempt, reached};
    if (liveness == CAL_ENDED && batch->steps.first == attempt->extent.steps.first &&
        knows_any(&run->catalog, attempt->slot, &batch->rows))
        return (struct verdict){STARTS, NULL, 0};
    /* Commands that each bring one step are no job that could have ended, and come in any order. */
    if (!attempt->has_job && batch->steps.first == batch->steps.last)
        return (struct verdict){JOINS, attempt, reached};
    /* A job that has ended cannot take a way out, and a refusal would be the end of its data. */
    if (arrival->source->ended_ms)
        return (struct verdict){STARTS_APART, NULL, 0};
    return (struct verdict){IS_REFUSED, attempt, INT64_MAX};
}

/* Whether the writer has had a step other than the batch's. */
static bool moves_on(const struct cal_tie *tie, struct cal_span steps)
{
    return !cal_span_is_empty(steps) &&
           (steps.first != steps.last || (tie && tie->step >= 0 && tie->step != steps.last));
}

static struct cal_attempt *attempt_of_tie(const struct cal_head *head, const struct cal_tie *tie)
{
    for (size_t i = head->n_attempts; tie && i-- > 0;)
        if (!head->attempts[i].is_hidden && cal_store_hash(head->attempts[i].id) == tie->attempt)
            return &head->attempts[i];
    return NULL;
}

struct cal_attempt *cal_attempt_of_writer(const struct cal_head *head, struct cal_text run,
                                          const struct cal_writer *writer)
{
    return attempt_of_tie(head, cal_writer_tie(writer, run));
}

/* Whether the batch says which of a job's processes sends it, and since when. */
static bool tells_process(const struct cal_source *source)
{
    return source->age_ms && source->attempt.bytes && (source->n_ranks || source->task);
}

static bool goes_back(const struct cal_attempt *attempt, const struct cal_batch *batch)
{
    const struct cal_source *source = &batch->source;
    int64_t step = batch->steps.first;
    if (!source->n_ranks)
        return (size_t)source->task <= attempt->n_tasks &&
               step < attempt->task_steps[source->task - 1];
    if ((size_t)source->rank >= attempt->n_ranks)
        return false;
    struct cal_span before = attempt->ranks[source->rank].steps;
    return step < before.last || step == before.first;
}

/* A rerun may be given the id of the job before it. It shows by a rank's first step. */
static bool is_rerun(const struct cal_transaction *tx, const struct cal_stored_run *run,
                     const struct cal_attempt *attempt, const struct cal_arrival *arrival,
                     const struct cal_batch *batch)
{
    const struct cal_tie *tie = cal_writer_tie(arrival->writer, run->name);
    if (attempt_of_tie(&run->head, tie) == attempt && tie->step >= 0)
        return tie->floor == INT64_MAX;
    return !cal_span_is_empty(batch->steps) && !batch->source.lost && goes_back(attempt, batch) &&
           life_of(arrival).began_ms >= attempt->active_ms + TRANSIT_MS &&
           (batch->source.ended_ms || cal_presence_liveness(&attempt->writers, arrival->time_ms,
                                                            tx->up_since_ms) != CAL_RUNNING) &&
           knows_any(&run->catalog, attempt->slot, &batch->rows);
}

static struct verdict judge(const struct cal_transaction *tx, const struct cal_stored_run *run,
                            const struct cal_arrival *arrival, const struct cal_batch *batch)
{
    if (batch->source.attempt.bytes) {
        struct verdict named = judge_named(&run->head, batch->source.attempt);
        if (named.attempt && tells_process(&batch->source) &&
            is_rerun(tx, run, named.attempt, arrival, batch))
            return (struct verdict){IS_REFUSED, named.attempt, INT64_MAX};
        return named;
    }
    const struct cal_tie *tie = cal_writer_tie(arrival->writer, run->name);
    struct cal_attempt *attempt = attempt_of_tie(&run->head, tie);
    if (attempt && (tie->floor == INT64_MAX || (batch->steps.first < tie->floor &&
                                                (tie->step < 0 || moves_on(tie, batch->steps)))))
        return (struct verdict){IS_REFUSED, attempt, INT64_MAX};
    if (attempt)
        return (struct verdict){JOINS, attempt, tie->floor};
    if (tie && cal_head_has_dropped(&run->head, tie->attempt))
        return (struct verdict){IS_DROPPED, NULL, 0};
    return judge_newcomer(tx, run, arrival, batch);
}

static int check(const struct cal_source *source, struct verdict verdict, struct cal_error *err)
{
    const struct cal_attempt *attempt = verdict.attempt;
    if (verdict.kind == IS_REFUSED && source->attempt.bytes)
        return CAL_FAIL(err, CAL_EINVALID,
                        "this rank has gone back over the steps that it had in attempt \"%s\", as "
                        "a rerun does; to start over or to resume, give a new attempt id, or none "
                        "and ranks=\"launcher\"; to add to that job, give its id and no ranks",
                        attempt->id.bytes);
    if (verdict.kind == IS_REFUSED)
        return CAL_FAIL(err, CAL_EINVALID,
                        "this writer names no attempt, and has gone back over the steps of a job "
                        "that seems to have ended at step %" PRId64 "; give a new attempt id to "
                        "start over or to resume, or attempt \"%s\" to add to that job",
                        cal_attempt_reached(attempt), attempt->id.bytes);
    if (attempt && source->n_ranks && attempt->n_ranks &&
        (size_t)source->n_ranks != attempt->n_ranks)
        return CAL_FAIL(err, CAL_EINVALID,
                        "ranks is %" PRId64 ", but attempt \"%s\" declared %zu; a job of another "
                        "size needs a new attempt id",
                        source->n_ranks, attempt->id.bytes, attempt->n_ranks);
    return 0;
}

/* What one rank has lost, all have. Each shows with its next batch whether it still lacks any. */
static int note_rank(struct cal_attempt *attempt, const struct cal_batch *batch,
                     struct cal_error *err)
{
    const struct cal_source *source = &batch->source;
    int rc = source->n_ranks && !attempt->n_ranks
                 ? cal_attempt_declare_ranks(attempt, (size_t)source->n_ranks, err)
                 : 0;
    if (rc)
        return rc;
    struct cal_rank whole = {.lost = attempt->lost, .steps = attempt->extent.steps};
    struct cal_rank *rank = source->n_ranks ? &attempt->ranks[source->rank] : &whole;
    for (size_t i = 0; i < attempt->n_ranks && source->lost && !rank->lost; i++)
        attempt->ranks[i].lost |= &attempt->ranks[i] != rank && rank != &whole;
    /* Its first steps are gone, so it would pass for a resume of whichever job came before. */
    if (source->lost && cal_span_is_empty(rank->steps)) {
        attempt->parent = CAL_NO_SLOT;
        attempt->keeps_parent = attempt->has_moved = true;
    }
    *rank = (struct cal_rank){true, source->lost, cal_span_hull(rank->steps, batch->steps)};
    attempt->lost = whole.lost;
    return 0;
}

static int note_task(struct cal_attempt *attempt, const struct cal_batch *batch,
                     struct cal_error *err)
{
    size_t task = (size_t)batch->source.task;
    if (!task)
        return 0;
    if (!CAL_RESERVE(attempt->task_steps, attempt->tasks_capacity, task))
        return CAL_FAIL_NOMEM(err);
    while (attempt->n_tasks < task)
        attempt->task_steps[attempt->n_tasks++] = 0;
    attempt->task_steps[task - 1] = CAL_MAX(attempt->task_steps[task - 1], batch->steps.last);
    return 0;
}

static void note_steps(struct cal_attempt *attempt, const struct cal_batch *batch)
{
    int64_t last = attempt->extent.steps.last;
    if (batch->steps.last >= last || batch->steps.last > attempt->extent.second)
        attempt->went_on = batch->steps.last < last;
    /* A writer that only adds to a named attempt cannot move the point at which that resumed. */
    if (batch->steps.first < attempt->first_step &&
        (batch->source.attempt.bytes || last < 0 || cal_attempt_is_unnamed(attempt))) {
        attempt->first_step = batch->steps.first;
        attempt->has_moved = true;
    }
    cal_extent_add(&attempt->extent, batch->steps);
}

/* A batch may hold many merged observations, of each tensor about as many. */
static uint64_t observations_of(const struct cal_rows *rows)
{
    uint64_t n = rows->columns.n ? rows->columns.batches[0] : 0;
    for (size_t i = 0; i < rows->n; i++)
        n = CAL_MAX(n, rows->items[i].summary.batches);
    return n;
}

static int add(struct cal_open_run *run, struct cal_attempt *attempt,
               const struct cal_arrival *arrival, const struct cal_batch *batch,
               struct cal_error *err)
{
    const struct cal_source *source = &batch->source;
    bool has_steps = !cal_span_is_empty(batch->steps);
    int64_t former = attempt->former.graph;
    attempt->former = (struct cal_model_note){.graph = CAL_NO_GRAPH};
    int rc = cal_prune_graph(&run->stored, former, err);
    if (rc || (rc = note_rank(attempt, batch, err)) || (rc = note_task(attempt, batch, err)))
        return rc;
    touch(run, attempt, arrival);
    if (has_steps) {
        note_steps(attempt, batch);
        attempt->active_ms = later(attempt->active_ms, arrival);
    }
    int64_t connection = source->ended_ms ? 0 : arrival->connection;
    cal_presence_note(&attempt->writers,
                      (struct cal_sighting){arrival->writer_hash, arrival->time_ms, connection},
                      has_steps);
    attempt->needed_revision = CAL_MAX(attempt->needed_revision, source->revision);
    attempt->batches = (int64_t)cal_count_sum((uint64_t)attempt->batches, 1);
    attempt->observations =
        (int64_t)cal_count_sum((uint64_t)attempt->observations, observations_of(&batch->rows));
    return cal_timeline_add(&attempt->waiting, batch->steps, &batch->rows, err);
}

int cal_attempt_add_batch(struct cal_transaction *tx, struct cal_open_run *run,
                          const struct cal_arrival *arrival, const struct cal_batch *batch,
                          struct cal_attempt **out, struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    struct verdict verdict = judge(tx, stored, arrival, batch);
    *out = verdict.attempt;
    if (verdict.kind == IS_DROPPED)
        return 0;
    int rc = check(&batch->source, verdict, err);
    if (!rc) {
        int64_t slot = *out ? (*out)->slot : free_slot(stored);
        if (!(rc = cal_catalog_admit(&stored->catalog, &batch->rows, slot, err)) &&
            (*out || !(rc = start(run, arrival, slot, out, err))))
            rc = add(run, *out, arrival, batch, err);
    }
    if (rc && verdict.kind != IS_REFUSED)
        return rc;
    const struct cal_tie *tie = cal_writer_tie(arrival->writer, stored->name);
    if (!rc) {
        (*out)->has_job |= batch->source.attempt.bytes || moves_on(tie, batch->steps);
        (*out)->keeps_parent |= verdict.kind == STARTS_APART;
    }
    if (tie || !batch->source.attempt.bytes || batch->source.ended_ms ||
        tells_process(&batch->source)) {
        int64_t step = tie && cal_span_is_empty(batch->steps) ? tie->step : batch->steps.last;
        cal_writer_set_tie(arrival->writer,
                           (struct cal_tie){cal_store_hash(stored->name),
                                            cal_store_hash((*out)->id), verdict.floor, step});
    }
    return rc;
}

static int find_for_model(struct cal_open_run *run, const struct cal_arrival *arrival,
                          struct cal_attempt **out, struct cal_error *err)
{
    const struct cal_head *head = &run->stored.head;
    struct cal_text id = arrival->source->attempt;
    struct verdict verdict =
        id.bytes ? judge_named(head, id) : (struct verdict){.attempt = current_for(head, arrival)};
    *out = verdict.attempt;
    return *out || verdict.kind == IS_DROPPED
               ? 0
               : start(run, arrival, free_slot(&run->stored), out, err);
}

int cal_attempt_set_model(struct cal_open_run *run, const struct cal_arrival *arrival,
                          const struct cal_buffer *graph, struct cal_text target,
                          struct cal_attempt **out, struct cal_error *err)
{
    struct cal_stored_run *stored = &run->stored;
    struct cal_head *head = &stored->head;
    int rc = cal_buffer_check(graph, err);
    if (rc || (rc = find_for_model(run, arrival, out, err)) || !*out ||
        (rc = cal_head_hold(head, &target, err)))
        return rc;
    struct cal_attempt *attempt = *out;
    /* That is another job's. The late one's batches will find its own, and ask for this again. */
    if (!arrival->source->attempt.bytes && arrival->source->revision && attempt->batches > 0 &&
        attempt != cal_head_current(head))
        return 0;
    const int64_t replaced[] = {attempt->model.graph, attempt->former.graph, head->model.graph};
    if (arrival->source->attempt.bytes) {
        attempt->former = (struct cal_model_note){.graph = CAL_NO_GRAPH};
        target = target.size ? target : attempt->model.target;
    }
    /* A graph with no revision is a person's, and stands in for any that is missing. */
    int64_t revision = arrival->source->revision;
    struct cal_model_note model = {
        graph->size ? cal_store_hash(cal_buffer_text(graph)) : CAL_NO_GRAPH, target,
        CAL_MAX(attempt->model.revision, revision ? revision : attempt->needed_revision), false};
    if (!arrival->source->attempt.bytes && attempt == cal_head_current(head)) {
        head->model = model;
        if (attempt->former.graph == CAL_NO_GRAPH && attempt->batches > 0)
            attempt->former = attempt->model;
    }
    attempt->model = model;
    attempt->model.is_own = true;
    touch(run, attempt, arrival);
    if (graph->size)
        rc = cal_stored_run_keep(stored, CAL_KIND_GRAPH, model.graph, graph, err);
    for (size_t i = 0; i < CAL_COUNT(replaced) && !rc; i++)
        rc = cal_prune_graph(stored, replaced[i], err);
    return rc;
}
