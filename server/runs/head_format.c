/* The stored form of a head. */
#include "proto/limits.h"
#include "proto/pack.h"
#include "server/access/tokens.h"
#include "server/runs/head.h"
#include "server/runs/schema1.h"
#include "server/store/record.h"

/* An attempt's plain members, which one table both packs and reads. */
#define NUMBER(key, member)                                         \
    {                                                               \
        key, cal_read_natural, offsetof(struct cal_attempt, member) \
    }
#define SIGNED(key, member)                                     \
    {                                                           \
        key, cal_read_int, offsetof(struct cal_attempt, member) \
    }
#define FLAG(key, member)                                        \
    {                                                            \
        key, cal_read_bool, offsetof(struct cal_attempt, member) \
    }

static const struct {
    const char *key;
    cal_reader *read;
    size_t offset;
} members[] = {
    NUMBER("slot", slot),
    FLAG("hidden", is_hidden),
    SIGNED("began", began_ms),
    SIGNED("updated", updated_ms),
    FLAG("dated", is_dated),
    SIGNED("active", active_ms),
    NUMBER("turn", turn),
    NUMBER("first_step", first_step),
    SIGNED("parent", parent),
    FLAG("keeps_parent", keeps_parent),
    SIGNED("second_step", extent.second),
    FLAG("went_on", went_on),
    FLAG("has_job", has_job),
    FLAG("lost", lost),
    NUMBER("needed_revision", needed_revision),
    NUMBER("batches", batches),
    NUMBER("observations", observations),
    NUMBER("tensors", n_tensors),
};

static void pack_model(struct cal_buffer *out, const struct cal_model_note *model)
{
    cal_pack_array(out, 4);
    cal_pack_int(out, model->graph);
    cal_pack_bytes(out, model->target);
    cal_pack_int(out, model->revision);
    cal_pack_bool(out, model->is_own);
}

/* The target still lies in the message. */
static int read_model(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_model_note *model = out;
    msgpack_object_array v = {0};
    if (cal_read_array(value, &v, NULL) || v.size != 4 ||
        cal_read_bytes(&v.ptr[1], &model->target, NULL))
        return cal_read_mismatch(value, "a graph, a target, a revision and a flag", err);
    int rc = cal_read_int(&v.ptr[0], &model->graph, err);
    if (!rc)
        rc = cal_read_natural(&v.ptr[2], &model->revision, err);
    return rc ? rc : cal_read_bool(&v.ptr[3], &model->is_own, err);
}

/* A rank is false until it is seen, and then its steps, or nil. A lost one stands in an array. */
static void pack_ranks(struct cal_buffer *out, const struct cal_attempt *attempt)
{
    cal_pack_array(out, attempt->n_ranks);
    for (size_t i = 0; i < attempt->n_ranks; i++) {
        if (attempt->ranks[i].lost)
            cal_pack_array(out, 1);
        if (attempt->ranks[i].seen)
            cal_pack_span(out, attempt->ranks[i].steps);
        else
            cal_pack_bool(out, false);
    }
}

int cal_read_ranks(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_attempt *attempt = out;
    msgpack_object_array ranks = {0};
    int rc = cal_read_array(value, &ranks, err);
    if (!rc && ranks.size > CAL_MAX_RANKS)
        rc = CAL_FAIL(err, CAL_ELIMIT, "they are past the limit of %d", CAL_MAX_RANKS);
    if (!rc && ranks.size > 0)
        rc = cal_attempt_declare_ranks(attempt, ranks.size, err);
    for (uint32_t i = 0; i < ranks.size && !rc; i++) {
        const msgpack_object *item = &ranks.ptr[i];
        struct cal_rank *rank = &attempt->ranks[i];
        if ((rank->lost = item->type == MSGPACK_OBJECT_ARRAY && item->via.array.size == 1))
            item = item->via.array.ptr;
        rank->seen = item->type != MSGPACK_OBJECT_BOOLEAN;
        if (item->type == MSGPACK_OBJECT_ARRAY)
            rc = cal_read_span(item, &rank->steps, err);
    }
    return rc;
}

/* Reads any number of integers into an array that grows. */
static int read_row(const msgpack_object *value, int64_t **numbers, size_t *n, size_t *capacity,
                    struct cal_error *err)
{
    msgpack_object_array row = {0};
    int rc = cal_read_array(value, &row, err);
    if (!rc && !CAL_RESERVE(*numbers, *capacity, row.size))
        rc = CAL_FAIL_NOMEM(err);
    return rc ? rc : cal_read_ints(value, *numbers, *n = row.size, err);
}

static int read_tasks(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_attempt *attempt = out;
    return read_row(value, &attempt->task_steps, &attempt->n_tasks, &attempt->tasks_capacity, err);
}

static void pack_pieces(struct cal_buffer *out, const struct cal_pieces *pieces)
{
    cal_pack_array(out, pieces->n);
    for (size_t i = 0; i < pieces->n; i++) {
        const struct cal_piece *p = &pieces->items[i];
        int64_t v[] = {p->steps.first, p->steps.last, p->index,     p->n_records, p->bytes,
                       p->nan,         p->inf,        p->ids.first, p->ids.last};
        cal_pack_ints(out, v, CAL_COUNT(v));
    }
}

static int read_pieces(const msgpack_object *value, void *out, struct cal_error *err)
{
    msgpack_object_array pieces = {0};
    int rc = cal_read_array(value, &pieces, err);
    for (uint32_t i = 0; i < pieces.size && !rc; i++) {
        int64_t v[9];
        if (!(rc = cal_read_ints(&pieces.ptr[i], v, CAL_COUNT(v), err)))
            rc = cal_pieces_append(
                out,
                (struct cal_piece){{v[0], v[1]}, v[2], v[3], v[4], v[5], v[6], {v[7], v[8]}, NULL},
                err);
    }
    return rc;
}

static void pack_attempt(struct cal_buffer *out, const struct cal_attempt *attempt, int64_t now_ms)
{
    struct cal_record record = cal_record_open(out);
    for (size_t i = 0; i < CAL_COUNT(members); i++) {
        const void *member = (const char *)attempt + members[i].offset;
        if (members[i].read != cal_read_bool)
            cal_pack_int(cal_record_key(&record, members[i].key), *(const int64_t *)member);
        else if (*(const bool *)member)
            cal_pack_bool(cal_record_key(&record, members[i].key), true);
    }
    cal_pack_text(cal_record_key(&record, "id"), attempt->id);
    cal_pack_span(cal_record_key(&record, "steps"), attempt->extent.steps);
    cal_presence_pack(cal_record_key(&record, "writers"), &attempt->writers, now_ms);
    pack_ranks(cal_record_key(&record, "ranks"), attempt);
    if (attempt->n_tasks > 0)
        cal_pack_ints(cal_record_key(&record, "tasks"), attempt->task_steps, attempt->n_tasks);
    pack_model(cal_record_key(&record, "model"), &attempt->model);
    pack_model(cal_record_key(&record, "former"), &attempt->former);
    pack_pieces(cal_record_key(&record, "pieces"), &attempt->pieces);
}

static int read_attempt(const msgpack_object *value, struct cal_head *head, struct cal_error *err)
{
    int rc = cal_head_insert(head, head->n_attempts, (struct cal_text){0}, CAL_NO_SLOT, err);
    if (rc)
        return rc;
    struct cal_attempt *attempt = cal_head_current(head);
    struct cal_field fields[] = {
        [CAL_COUNT(members)] = {"id", cal_read_name, &attempt->id, CAL_REQUIRED},
        {"steps", cal_read_span, &attempt->extent.steps, CAL_OPTIONAL},
        {"writers", cal_read_presence, &attempt->writers, CAL_REQUIRED},
        {"ranks", cal_read_ranks, attempt, CAL_REQUIRED},
        {"tasks", read_tasks, attempt, CAL_OPTIONAL},
        {"model", read_model, &attempt->model, CAL_REQUIRED},
        {"former", read_model, &attempt->former, CAL_REQUIRED},
        {"pieces", read_pieces, &attempt->pieces, CAL_REQUIRED},
    };
    for (size_t i = 0; i < CAL_COUNT(members); i++)
        fields[i] =
            (struct cal_field){members[i].key, members[i].read, (char *)attempt + members[i].offset,
                               members[i].read == cal_read_bool ? CAL_OPTIONAL : CAL_REQUIRED};
    if ((rc = cal_read_fields(value, fields, CAL_COUNT(fields), err)) ||
        (rc = cal_head_hold(head, &attempt->id, err)) ||
        (rc = cal_head_hold(head, &attempt->model.target, err)) ||
        (rc = cal_head_hold(head, &attempt->former.target, err)))
        return rc;
    const struct cal_attempt *parent = cal_head_slot(head, attempt->parent);
    if (attempt->slot > CAL_MAX_ATTEMPTS || cal_head_slot(head, attempt->slot) != attempt ||
        parent == attempt || (!parent && attempt->parent != CAL_NO_SLOT))
        return CAL_FAIL(err, CAL_EINVALID, "an attempt has an impossible slot or parent");
    return 0;
}

static int read_attempts(const msgpack_object *value, void *head, struct cal_error *err)
{
    msgpack_object_array attempts = {0};
    int rc = cal_read_array(value, &attempts, err);
    if (!rc && (attempts.size == 0 || attempts.size > CAL_MAX_ATTEMPTS))
        rc = CAL_FAIL(err, CAL_ELIMIT, "there must be 1 to %d", CAL_MAX_ATTEMPTS);
    for (uint32_t i = 0; i < attempts.size && !rc; i++)
        rc = read_attempt(&attempts.ptr[i], head, err);
    return rc;
}

static int read_dropped(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_head *head = out;
    return read_row(value, &head->dropped, &head->n_dropped, &head->dropped_capacity, err);
}

int cal_read_owner(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_owner *owner = out;
    struct cal_text name;
    if (cal_read_text(value, &name, NULL) || !cal_token_name_is_sound(name))
        return cal_read_mismatch(value, "the name of a token", err);
    *owner = (struct cal_owner){.guests = owner->guests, .open_until = owner->open_until};
    memcpy(owner->name, name.bytes, name.size);
    return 0;
}

void cal_head_pack(struct cal_buffer *out, const struct cal_head *head)
{
    struct cal_record record = cal_record_open(out);
    cal_pack_int(cal_record_key(&record, "stamp"), head->stamp);
    cal_pack_int(cal_record_key(&record, "catalog_stamp"), head->catalog_stamp);
    cal_pack_int(cal_record_key(&record, "updated"), head->updated);
    cal_pack_int(cal_record_key(&record, "names"), head->n_names);
    cal_pack_int(cal_record_key(&record, "next_index"), head->next_index);
    cal_pack_int(cal_record_key(&record, "kept_bytes"), head->kept_bytes);
    cal_pack_int(cal_record_key(&record, "counted"), head->counted);
    if (*head->owner.name)
        cal_pack_string(cal_record_key(&record, "owner"), head->owner.name);
    if (head->owner.guests.size)
        cal_pack_text(cal_record_key(&record, "guests"), head->owner.guests);
    if (head->owner.open_until)
        cal_pack_int(cal_record_key(&record, "open_until"), head->owner.open_until);
    pack_model(cal_record_key(&record, "model"), &head->model);
    cal_pack_ints(cal_record_key(&record, "dropped"), head->dropped, head->n_dropped);
    cal_pack_array(cal_record_key(&record, "attempts"), head->n_attempts);
    for (size_t i = 0; i < head->n_attempts; i++)
        pack_attempt(out, &head->attempts[i], head->updated * 1000);
}

int cal_read_head(const msgpack_object *value, void *out, struct cal_error *err)
{
    struct cal_head *head = out;
    if (cal_map_find(value, "pieces")) {
        int rc = cal_schema_1_read_head(value, head, err);
        head->counted = cal_head_bytes(head);
        return rc;
    }
    const struct cal_field fields[] = {
        {"stamp", cal_read_int, &head->stamp, CAL_REQUIRED},
        {"catalog_stamp", cal_read_int, &head->catalog_stamp, CAL_REQUIRED},
        {"updated", cal_read_time, &head->updated, CAL_REQUIRED},
        {"names", cal_read_natural, &head->n_names, CAL_REQUIRED},
        {"next_index", cal_read_natural, &head->next_index, CAL_REQUIRED},
        {"kept_bytes", cal_read_natural, &head->kept_bytes, CAL_OPTIONAL},
        {"counted", cal_read_natural, &head->counted, CAL_OPTIONAL},
        {"owner", cal_read_owner, &head->owner, CAL_OPTIONAL},
        {"guests", cal_read_text, &head->owner.guests, CAL_OPTIONAL},
        {"open_until", cal_read_time, &head->owner.open_until, CAL_OPTIONAL},
        {"model", read_model, &head->model, CAL_REQUIRED},
        {"dropped", read_dropped, head, CAL_REQUIRED},
        {"attempts", read_attempts, head, CAL_REQUIRED},
    };
    int rc = cal_read_fields(value, fields, CAL_COUNT(fields), err);
    if (!rc)
        rc = cal_head_hold(head, &head->owner.guests, err);
    return rc ? rc : cal_head_hold(head, &head->model.target, err);
}
