#include "server/runs/head.h"

#include <stdlib.h>

#include "proto/limits.h"
#include "proto/pack.h"
#include "server/store/record.h"

/* An attempt is listed so that its late batches are not taken for a new attempt's. */
enum { ATTEMPTS_LISTED = 256 };

void cal_head_init(struct cal_head *head)
{
    *head = (struct cal_head){.steps = CAL_SPAN_EMPTY};
}

void cal_head_fini(struct cal_head *head)
{
    cal_names_fini(&head->attempt_ids);
    free(head->first_steps);
    cal_presence_fini(&head->writers);
    free(head->ranks);
    free(head->pieces);
    cal_head_init(head);
}

int cal_head_list_attempt(struct cal_head *head, struct cal_text id, int64_t first_step,
                          struct cal_error *err)
{
    if (!CAL_RESERVE(head->first_steps, head->first_steps_capacity, head->attempt_ids.n + 1))
        return CAL_FAIL_NOMEM(err);
    uint32_t place = 0;
    int rc = cal_names_add(&head->attempt_ids, id, &place, err);
    if (!rc)
        head->first_steps[place] = first_step;
    return rc;
}

int cal_head_declare_ranks(struct cal_head *head, size_t n, struct cal_error *err)
{
    struct cal_rank *ranks = calloc(n + 1, sizeof *ranks);
    if (!ranks)
        return CAL_FAIL_NOMEM(err);
    for (size_t i = 0; i < n; i++)
        ranks[i].steps = CAL_SPAN_EMPTY;
    free(head->ranks);
    head->ranks = ranks;
    head->n_ranks = n;
    return 0;
}

struct cal_span cal_head_stored_steps(const struct cal_head *head)
{
    struct cal_span steps = CAL_SPAN_EMPTY;
    for (size_t i = 0; i < head->n_pieces && !cal_span_is_empty(head->steps); i++)
        steps = cal_span_hull(steps, head->pieces[i].steps);
    return steps;
}

static int read_attempts(const msgpack_object *value, void *head, struct cal_error *err)
{
    msgpack_object_map attempts = {0};
    int rc = cal_read_map(value, &attempts, err);
    for (uint32_t i = 0; i < attempts.size && !rc; i++) {
        struct cal_text id;
        int64_t first_step = 0;
        if (!(rc = cal_read_name(&attempts.ptr[i].key, &id, err)) &&
            !(rc = cal_read_natural(&attempts.ptr[i].val, &first_step, err)))
            rc = cal_head_list_attempt(head, id, first_step, err);
    }
    return rc;
}

/* A rank is false until it is seen, and then its steps, or nil. */
static int read_ranks(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_head *head = out;
    msgpack_object_array ranks = {0};
    int rc = cal_read_array(value, &ranks, err);
    if (!rc && ranks.size > CAL_MAX_RANKS)
        rc = CAL_FAIL(err, CAL_ELIMIT, "they are past the limit of %d", CAL_MAX_RANKS);
    if (!rc)
        rc = cal_head_declare_ranks(head, ranks.size, err);
    for (uint32_t i = 0; i < ranks.size && !rc; i++) {
        head->ranks[i].seen = ranks.ptr[i].type != MSGPACK_OBJECT_BOOLEAN;
        if (ranks.ptr[i].type == MSGPACK_OBJECT_ARRAY)
            rc = cal_read_span(&ranks.ptr[i], &head->ranks[i].steps, err);
    }
    return rc;
}

/* Its ids, the last two numbers, may be left out. */
static int read_piece(const msgpack_object *value, struct cal_piece *piece, struct cal_error *err)
{
    int64_t v[10] = {[8] = CAL_SPAN_EMPTY.first, CAL_SPAN_EMPTY.last};
    bool lacks_ids = value->type == MSGPACK_OBJECT_ARRAY && value->via.array.size == 8;
    int rc = cal_read_ints(value, v, lacks_ids ? 8 : CAL_COUNT(v), err);
    *piece = (struct cal_piece){{v[0], v[1]}, v[2], v[3], v[4], v[5], v[6], v[7], {v[8], v[9]}};
    return rc;
}

static int read_pieces(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_head *head = out;
    msgpack_object_array pieces = {0};
    int rc = cal_read_array(value, &pieces, err);
    if (!rc && !CAL_RESERVE(head->pieces, head->pieces_capacity, pieces.size))
        rc = CAL_FAIL_NOMEM(err);
    for (uint32_t i = 0; i < pieces.size && !rc; i++)
        rc = read_piece(&pieces.ptr[i], &head->pieces[head->n_pieces++], err);
    return rc;
}

int cal_read_head(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_head *head = out;
    const struct cal_field fields[] = {
        {"stamp", cal_read_int, &head->stamp, CAL_REQUIRED},
        {"catalog_stamp", cal_read_int, &head->catalog_stamp, CAL_REQUIRED},
        {"updated", cal_read_int, &head->updated, CAL_REQUIRED},
        {"batches", cal_read_natural, &head->batches, CAL_REQUIRED},
        {"tensors", cal_read_natural, &head->n_tensors, CAL_REQUIRED},
        {"live_tensors", cal_read_natural, &head->n_live_tensors, CAL_REQUIRED},
        {"oldest_attempt", cal_read_natural, &head->oldest_attempt, CAL_REQUIRED},
        {"attempt_batches", cal_read_natural, &head->attempt_batches, CAL_REQUIRED},
        {"has_graph", cal_read_bool, &head->has_graph, CAL_REQUIRED},
        {"writers", cal_read_presence, &head->writers, CAL_REQUIRED},
        {"attempts", read_attempts, head, CAL_REQUIRED},
        {"attempt", cal_read_natural, &head->attempt, CAL_REQUIRED},
        {"started_ms", cal_read_natural, &head->started_ms, CAL_REQUIRED},
        {"steps", cal_read_span, &head->steps, CAL_OPTIONAL},
        {"ranks", read_ranks, head, CAL_REQUIRED},
        {"pieces", read_pieces, head, CAL_REQUIRED},
        {"next_index", cal_read_natural, &head->next_index, CAL_REQUIRED},
    };
    return cal_read_fields(value, fields, CAL_COUNT(fields), err);
}

int cal_fail_no_run(struct cal_text run, struct cal_error *err)
{
    return CAL_FAIL(err, CAL_ENOTFOUND, "there is no run \"%.*s\"", CAL_TEXT_ARG(run));
}

int cal_head_load(struct cal_head *head, struct cal_store *store, struct cal_text run,
                  struct cal_error *err)
{
    cal_head_init(head);
    int rc =
        cal_stored_find(store, (struct cal_key){CAL_KIND_HEAD, run, 0}, cal_read_head, head, err);
    if (rc)
        cal_head_fini(head);
    return rc == CAL_ENOTFOUND ? cal_fail_no_run(run, err) : rc;
}

static void pack_lists(struct cal_record *record, const struct cal_head *head)
{
    struct cal_buffer *out = record->out;
    size_t n_attempts = head->attempt_ids.n, listed = CAL_MIN(n_attempts, (size_t)ATTEMPTS_LISTED);
    cal_pack_map(cal_record_key(record, "attempts"), listed);
    for (size_t i = n_attempts - listed; i < n_attempts; i++) {
        cal_pack_text(out, cal_names_text(&head->attempt_ids, (uint32_t)i));
        cal_pack_int(out, head->first_steps[i]);
    }
    cal_pack_array(cal_record_key(record, "ranks"), head->n_ranks);
    for (size_t i = 0; i < head->n_ranks; i++) {
        if (head->ranks[i].seen)
            cal_pack_span(out, head->ranks[i].steps);
        else
            cal_pack_bool(out, false);
    }
    cal_pack_array(cal_record_key(record, "pieces"), head->n_pieces);
    for (size_t i = 0; i < head->n_pieces; i++) {
        const struct cal_piece *p = &head->pieces[i];
        int64_t v[] = {p->steps.first, p->steps.last, p->index, p->n_records, p->bytes,
                       p->earlier,     p->nan,        p->inf,   p->ids.first, p->ids.last};
        cal_pack_ints(out, v, CAL_COUNT(v));
    }
}

int cal_head_save(const struct cal_head *head, struct cal_store *store, struct cal_text run,
                  struct cal_error *err)
{
    struct cal_buffer value = {0};
    struct cal_record record = cal_record_open(&value);
    cal_pack_int(cal_record_key(&record, "stamp"), head->stamp);
    cal_pack_int(cal_record_key(&record, "catalog_stamp"), head->catalog_stamp);
    cal_pack_int(cal_record_key(&record, "updated"), head->updated);
    cal_pack_int(cal_record_key(&record, "batches"), head->batches);
    cal_pack_int(cal_record_key(&record, "tensors"), head->n_tensors);
    cal_pack_int(cal_record_key(&record, "live_tensors"), head->n_live_tensors);
    cal_pack_int(cal_record_key(&record, "oldest_attempt"), head->oldest_attempt);
    cal_pack_int(cal_record_key(&record, "attempt_batches"), head->attempt_batches);
    cal_pack_bool(cal_record_key(&record, "has_graph"), head->has_graph);
    cal_pack_int(cal_record_key(&record, "attempt"), head->attempt);
    cal_pack_int(cal_record_key(&record, "started_ms"), head->started_ms);
    cal_pack_span(cal_record_key(&record, "steps"), head->steps);
    cal_pack_int(cal_record_key(&record, "next_index"), head->next_index);
    cal_presence_pack(cal_record_key(&record, "writers"), &head->writers, head->updated);
    pack_lists(&record, head);
    int rc = cal_store_put(store, (struct cal_key){CAL_KIND_HEAD, run, 0}, &value, err);
    cal_buffer_fini(&value);
    return rc;
}
