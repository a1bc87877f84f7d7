/* `join`: tells a rank which start of its launch it belongs to, and stores nothing. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/handlers/handlers.h"
#include "server/runs/attempt.h"
#include "server/runs/owner.h"
#include "server/store/record.h"

/* Starts that are sent after their end are numbered apart. A running job may have been given the
 * next number, and have written nothing yet. */
enum { START_DIGITS = 9, LATE_STARTS = 1000000 };

struct joiner {
    struct cal_text run, launch;
    int64_t rank, age_ms; /* -1 and 0 if they are not given */

    /* Of a job that has ended. */
    int64_t ended_ms;
    struct cal_text writer, attempt;
};

/* The n of an attempt named LAUNCH.n, or 0. */
static int64_t start_of(const struct cal_attempt *attempt, struct cal_text launch)
{
    struct cal_text id = attempt->id;
    if (id.size <= launch.size + 1 || id.size > launch.size + 1 + START_DIGITS ||
        memcmp(id.bytes, launch.bytes, launch.size) != 0 || id.bytes[launch.size] != '.')
        return 0;
    const char *digits = id.bytes + launch.size + 1;
    return digits[strspn(digits, "0123456789")] ? 0 : strtoll(digits, NULL, 10);
}

static bool began_too_late(const struct cal_attempt *attempt, const struct joiner *joiner,
                           int64_t now_ms)
{
    return joiner->ended_ms && attempt->began_ms > now_ms - joiner->ended_ms;
}

/* A start that has had no write in all the life of this process is another one. */
static int64_t start_to_join(const struct cal_head *head, const struct joiner *joiner,
                             int64_t now_ms)
{
    int64_t highest = joiner->ended_ms ? LATE_STARTS : 0, chosen = INT64_MAX;
    for (size_t i = 0; i < head->n_attempts; i++) {
        int64_t n = start_of(&head->attempts[i], joiner->launch);
        if (joiner->ended_ms || n < LATE_STARTS)
            highest = CAL_MAX(highest, n);
    }
    for (size_t i = 0; i < head->n_attempts; i++) {
        const struct cal_attempt *attempt = &head->attempts[i];
        int64_t n = attempt->is_hidden ? 0 : start_of(attempt, joiner->launch);
        bool has_rank = attempt->n_ranks ? (size_t)joiner->rank < attempt->n_ranks &&
                                               attempt->ranks[joiner->rank].seen
                                         : attempt->batches > 0;
        if (n && (joiner->rank < 0 || !has_rank) && !began_too_late(attempt, joiner, now_ms) &&
            (joiner->age_ms ? attempt->updated_ms >= now_ms - joiner->age_ms : n == highest))
            chosen = CAL_MIN(chosen, n);
    }
    return chosen < INT64_MAX ? chosen : highest + 1;
}

/* The attempt that the writer has already, or an absent text. One that it was given and never wrote
 * to may have gone to a later job since. */
static struct cal_text attempt_so_far(const struct cal_head *head, const struct joiner *joiner,
                                      const struct cal_writer *writer, int64_t now_ms)
{
    const struct cal_attempt *tied = cal_attempt_of_writer(head, joiner->run, writer),
                             *given = cal_head_find(head, joiner->attempt);
    if (tied)
        return tied->id;
    bool holds = writer->seq > 0 || (given && !began_too_late(given, joiner, now_ms));
    return holds ? joiner->attempt : (struct cal_text){0};
}

static void pack_attempt(struct cal_buffer *out, const struct cal_head *head,
                         const struct joiner *joiner, const struct cal_writer *writer,
                         int64_t now_ms)
{
    char made[CAL_MAX_NAME_BYTES + 32];
    struct cal_text id = attempt_so_far(head, joiner, writer, now_ms);
    for (int64_t n = start_to_join(head, joiner, now_ms); !id.bytes; n++) {
        (void)snprintf(made, sizeof made, "%.*s.%" PRId64, CAL_TEXT_ARG(joiner->launch), n);
        if (!cal_head_has_dropped(head, cal_store_hash(cal_text_of(made))))
            id = cal_text_of(made);
    }
    cal_pack_text(out, id);
}

int cal_query_join(struct cal_store *store, struct cal_call *call, struct cal_error *err)
{
    struct joiner joiner = {.rank = -1};
    const struct cal_field fields[] = {
        {"run", cal_read_name, &joiner.run, CAL_REQUIRED},
        {"launch", cal_read_name, &joiner.launch, CAL_OPTIONAL},
        {"rank", cal_read_natural, &joiner.rank, CAL_OPTIONAL},
        {"age_ms", cal_read_elapsed, &joiner.age_ms, CAL_OPTIONAL},
        {"ended_ms", cal_read_elapsed, &joiner.ended_ms, CAL_OPTIONAL},
        {"writer", cal_read_name, &joiner.writer, CAL_OPTIONAL},
        {"attempt", cal_read_name, &joiner.attempt, CAL_OPTIONAL},
    };
    int rc = cal_read_fields(call->params, fields, CAL_COUNT(fields), err);
    if (!rc && joiner.launch.size > CAL_MAX_NAME_BYTES - 1 - START_DIGITS)
        rc = CAL_FAIL(err, CAL_ELIMIT, "launch: it leaves an attempt's id no room for a number");
    if (rc)
        return rc;
    struct cal_record record = cal_record_open(&call->result);
    struct cal_writer writer = {0};
    if (joiner.writer.bytes && (rc = cal_call_writer(call, store, joiner.writer, &writer, err)))
        return rc;
    if (joiner.writer.bytes)
        cal_pack_int(cal_record_key(&record, "known"), writer.seq);
    struct cal_head head;
    if ((rc = cal_head_load(&head, store, joiner.run, err)) == CAL_ENOTFOUND ||
        (rc == CAL_EIO && !joiner.launch.bytes))
        rc = 0;
    const struct cal_author author = {call->grant, &writer, joiner.ended_ms > 0};
    if (!rc)
        rc = cal_owner_check_job(&head, joiner.run, author, call->arrived_ms / 1000, err);
    if (!rc && joiner.launch.bytes)
        pack_attempt(cal_record_key(&record, "attempt"), &head, &joiner, &writer, call->arrived_ms);
    cal_head_fini(&head);
    cal_writer_fini(&writer);
    return rc;
}
