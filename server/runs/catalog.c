#include "server/runs/catalog.h"

#include <stdlib.h>

#include "proto/pack.h"
#include "server/runs/schema1.h"
#include "server/store/record.h"

enum { NAMES_WORTH_A_SEARCH = 8 };

/* A stored form is its slots, its role, and then each kind's slicing, without trailing zeros. */
enum {
    SLICING_AT = 2,
    SLICING_NUMBERS = 5,
    FORM_NUMBERS = SLICING_AT + SLICING_NUMBERS * CAL_N_SLICED
};

void cal_catalog_truncate(struct cal_catalog *catalog, size_t n_names)
{
    for (size_t id = n_names; id < catalog->names.n; id++) {
        for (struct cal_form *form = catalog->forms[id].first, *next; form; form = next) {
            next = form->next;
            free(form);
        }
    }
    cal_names_truncate(&catalog->names, n_names);
}

void cal_catalog_fini(struct cal_catalog *catalog)
{
    cal_catalog_truncate(catalog, 0);
    cal_names_fini(&catalog->names);
    free(catalog->forms);
    free(catalog->changes);
    free(catalog->stored_ids);
    *catalog = (struct cal_catalog){0};
}

int cal_catalog_add(struct cal_catalog *catalog, struct cal_text name, uint32_t *id,
                    struct cal_error *err)
{
    size_t n = catalog->names.n;
    if (!CAL_RESERVE(catalog->forms, catalog->forms_capacity, n + 1))
        return CAL_FAIL_NOMEM(err);
    catalog->forms[n] = (struct cal_forms){0};
    int rc = cal_names_add(&catalog->names, name, id, err);
    if (!rc && *id == CAL_MAX_TENSORS)
        return CAL_FAIL(err, CAL_ELIMIT, "tensor \"%.*s\" is past the limit of %d tensors in a run",
                        CAL_TEXT_ARG(name), CAL_MAX_TENSORS);
    return rc;
}

/* Takes the slot from the tensor's present form, and gives it to `form` unless that is NULL. */
static void move_slot(struct cal_catalog *catalog, uint32_t id, int64_t slot, struct cal_form *form)
{
    struct cal_form *before = cal_catalog_form(catalog, id, slot);
    if (before == form)
        return;
    if (before)
        before->slots &= ~(UINT64_C(1) << slot);
    if (form)
        form->slots |= UINT64_C(1) << slot;
    uint64_t *activations = &catalog->forms[id].activations;
    *activations = (*activations & ~(UINT64_C(1) << slot)) | (uint64_t)(form && !form->weight)
                                                                 << slot;
    size_t page = id / CAL_PAGE_TENSORS;
    catalog->unsaved_pages[page / 64] |= UINT64_C(1) << page % 64;
    catalog->is_unsaved = true;
}

static bool is_same(const struct cal_form *a, const struct cal_form *b)
{
    return a->weight == b->weight && memcmp(&a->outline, &b->outline, sizeof a->outline) == 0;
}

/* Finds the tensor's equal of a form, or adds one that has no slot yet. NULL without memory. */
static struct cal_form *intern(struct cal_catalog *catalog, uint32_t id,
                               const struct cal_form *form)
{
    struct cal_form **at = &catalog->forms[id].first;
    while (*at && !is_same(*at, form))
        at = &(*at)->next;
    if (!*at && (*at = malloc(sizeof **at)))
        **at = (struct cal_form){.weight = form->weight, .outline = form->outline};
    return *at;
}

int cal_catalog_set(struct cal_catalog *catalog, uint32_t id, int64_t slot,
                    const struct cal_form *form, struct cal_error *err)
{
    struct cal_form *own = intern(catalog, id, form);
    if (!own)
        return CAL_FAIL_NOMEM(err);
    move_slot(catalog, id, slot, own);
    return 0;
}

static int read_form(const msgpack_object *value, struct cal_catalog *catalog, uint32_t id,
                     struct cal_error *err)
{
    int64_t v[FORM_NUMBERS] = {0};
    size_t n = value->type == MSGPACK_OBJECT_ARRAY ? value->via.array.size : 0;
    int rc = cal_read_ints(value, v, CAL_MIN(n, CAL_COUNT(v)), err);
    if (rc)
        return rc;
    struct cal_form form = {.weight = v[1]};
    for (size_t kind = 0; kind < CAL_N_SLICED; kind++) {
        const int64_t *s = &v[SLICING_AT + kind * SLICING_NUMBERS];
        form.outline.of[kind] = (struct cal_slicing){s[0], s[1], s[2], s[3], s[4]};
    }
    for (const struct cal_form *other = catalog->forms[id].first; other; other = other->next)
        if (!v[0] || other->slots & (uint64_t)v[0])
            return CAL_FAIL(err, CAL_EINVALID, "a tensor has two forms in one attempt");
    struct cal_form *own = intern(catalog, id, &form);
    if (!own)
        return CAL_FAIL_NOMEM(err);
    own->slots |= (uint64_t)v[0];
    catalog->forms[id].activations |= own->weight ? 0 : own->slots;
    return 0;
}

static void pack_form(struct cal_buffer *out, const struct cal_form *form)
{
    int64_t v[FORM_NUMBERS] = {(int64_t)form->slots, form->weight};
    for (size_t kind = 0; kind < CAL_N_SLICED; kind++) {
        struct cal_slicing s = form->outline.of[kind];
        const int64_t numbers[] = {s.n_channels, s.axis, s.n_blocks, s.block_axis, s.block_size};
        memcpy(&v[SLICING_AT + kind * SLICING_NUMBERS], numbers, sizeof numbers);
    }
    size_t n = CAL_COUNT(v);
    while (n > 1 && v[n - 1] == 0)
        n--;
    cal_pack_ints(out, v, n);
}

/* In schema 1 a tensor has the last attempt to observe it, its slicing, whether it is a weight, and
 * whether that slicing is an earlier attempt's. */
static int read_schema_1_forms(const msgpack_object *value, struct cal_catalog *catalog,
                               uint32_t id, struct cal_error *err)
{
    enum { UNOBSERVED = -2 };
    int64_t v[8];
    int rc = cal_read_ints(value, v, CAL_COUNT(v), err);
    if (rc || v[0] == UNOBSERVED)
        return rc;
    struct cal_form form = {.weight = v[6]}, bare = form;
    form.outline.of[CAL_SLICES] = (struct cal_slicing){v[1], v[2], v[3], v[4], v[5]};
    if ((rc = cal_catalog_set(catalog, id, CAL_SCHEMA_1_EARLIER, &form, err)) ||
        v[0] != catalog->schema_1_attempt)
        return rc;
    return cal_catalog_set(catalog, id, CAL_SCHEMA_1_CURRENT, v[7] ? &bare : &form, err);
}

static int read_tensor(const msgpack_object_kv *tensor, struct cal_catalog *catalog,
                       struct cal_error *err)
{
    struct cal_text name;
    msgpack_object_array forms = {0};
    uint32_t id = 0;
    int rc = cal_read_name(&tensor->key, &name, err);
    if (rc || (rc = cal_catalog_add(catalog, name, &id, err)))
        return rc;
    if (catalog->schema_1_attempt >= 0)
        return read_schema_1_forms(&tensor->val, catalog, id, err);
    rc = cal_read_array(&tensor->val, &forms, err);
    for (uint32_t i = 0; i < forms.size && !rc; i++)
        rc = read_form(&forms.ptr[i], catalog, id, err);
    return rc;
}

int cal_read_catalog_page(const msgpack_object *value, void *out, struct cal_error *err)
{
    msgpack_object_map tensors = {0};
    int rc = cal_read_map(value, &tensors, err);
    for (uint32_t i = 0; i < tensors.size && !rc; i++)
        rc = read_tensor(&tensors.ptr[i], out, err);
    return rc;
}

int cal_catalog_load(struct cal_catalog *catalog, struct cal_store *store, struct cal_text run,
                     size_t n_tensors, struct cal_error *err)
{
    int rc = 0;
    for (int64_t page = 0; !rc && catalog->names.n < n_tensors; page++)
        rc = cal_stored_load(store, (struct cal_key){CAL_KIND_CATALOG, run, page},
                             cal_read_catalog_page, catalog, err);
    if ((catalog->is_unsaved = catalog->schema_1_attempt >= 0))
        memset(catalog->unsaved_pages, 0xff, sizeof catalog->unsaved_pages);
    return rc;
}

struct excerpting {
    struct cal_catalog *catalog;
    const struct cal_names *wanted;
    int64_t page;
};

/* A search of the bytes is many times quicker than unpacking them. */
static bool may_hold(struct cal_text page, const struct cal_names *wanted)
{
    bool found = !page.bytes || wanted->n > NAMES_WORTH_A_SEARCH;
    for (uint32_t id = 0; id < wanted->n && !found; id++) {
        struct cal_text name = cal_names_text(wanted, id);
        found = memmem(page.bytes, page.size, name.bytes, name.size);
    }
    return found;
}

static int read_wanted(const msgpack_object *value, void *out, struct cal_error *err)
{
    const struct excerpting *excerpting = out;
    struct cal_catalog *catalog = excerpting->catalog;
    msgpack_object_map tensors = {0};
    int rc = cal_read_map(value, &tensors, err);
    for (uint32_t i = 0; i < tensors.size && !rc; i++) {
        struct cal_text name;
        if ((rc = cal_read_name(&tensors.ptr[i].key, &name, err)) ||
            cal_names_find(excerpting->wanted, name) == CAL_NO_ID)
            continue;
        if (!CAL_RESERVE(catalog->stored_ids, catalog->stored_ids_capacity, catalog->names.n + 1))
            return CAL_FAIL_NOMEM(err);
        catalog->stored_ids[catalog->names.n] = (uint32_t)excerpting->page * CAL_PAGE_TENSORS + i;
        rc = read_tensor(&tensors.ptr[i], catalog, err);
    }
    return rc;
}

/* Gives 1 to end the scan: all have been found, or a page is missing. */
static int visit_page(void *context, struct cal_key key, struct cal_text value,
                      struct cal_error *err)
{
    struct excerpting *excerpting = context;
    if (key.index != excerpting->page)
        return 1;
    int rc = may_hold(value, excerpting->wanted)
                 ? cal_stored_decode(key, value, read_wanted, excerpting, err)
                 : 0;
    excerpting->page++;
    return rc ? rc : excerpting->catalog->names.n == excerpting->wanted->n;
}

int cal_catalog_load_excerpt(struct cal_catalog *catalog, struct cal_store *store,
                             struct cal_text run, size_t n_tensors, const struct cal_names *wanted,
                             struct cal_error *err)
{
    catalog->is_excerpt = true;
    struct excerpting excerpting = {catalog, wanted, 0};
    const struct cal_key_range pages = {.kind = CAL_KIND_CATALOG, .only = run};
    int rc = cal_store_scan(store, pages, visit_page, &excerpting, err);
    if (rc < 0 || catalog->names.n == wanted->n ||
        (size_t)excerpting.page * CAL_PAGE_TENSORS >= n_tensors)
        return CAL_MIN(rc, 0);
    cal_error_set(err, CAL_EIO, "it is missing");
    return cal_store_fail_damaged((struct cal_key){CAL_KIND_CATALOG, run, excerpting.page}, err);
}

static int compare_ids(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

uint32_t cal_catalog_id_of(const struct cal_catalog *catalog, uint32_t stored_id)
{
    size_t n = catalog->names.n;
    if (!catalog->is_excerpt || n == 0)
        return stored_id < n ? stored_id : CAL_NO_ID;
    const uint32_t *found =
        bsearch(&stored_id, catalog->stored_ids, n, sizeof stored_id, compare_ids);
    return found ? (uint32_t)(found - catalog->stored_ids) : CAL_NO_ID;
}

static void pack_page(struct cal_buffer *out, const struct cal_catalog *catalog, size_t page)
{
    size_t first = page * CAL_PAGE_TENSORS,
           end = CAL_MIN(first + CAL_PAGE_TENSORS, catalog->names.n);
    cal_pack_map(out, end - first);
    for (size_t id = first; id < end; id++) {
        size_t n = 0;
        for (const struct cal_form *form = catalog->forms[id].first; form; form = form->next)
            n += form->slots != 0;
        cal_pack_text(out, cal_names_text(&catalog->names, (uint32_t)id));
        cal_pack_array(out, n);
        for (const struct cal_form *form = catalog->forms[id].first; form; form = form->next)
            if (form->slots)
                pack_form(out, form);
    }
}

int cal_catalog_save(struct cal_catalog *catalog, struct cal_store *store, struct cal_text run,
                     struct cal_error *err)
{
    struct cal_buffer value = {0};
    int rc = 0;
    for (size_t page = 0; page * CAL_PAGE_TENSORS < catalog->names.n && !rc; page++) {
        if (!(catalog->unsaved_pages[page / 64] >> page % 64 & 1))
            continue;
        value.size = 0;
        pack_page(&value, catalog, page);
        rc = cal_store_put(store, (struct cal_key){CAL_KIND_CATALOG, run, (int64_t)page}, &value,
                           err);
    }
    cal_buffer_fini(&value);
    memset(catalog->unsaved_pages, 0, sizeof catalog->unsaved_pages);
    catalog->is_unsaved = false;
    return rc;
}

static bool is_activation(const struct cal_catalog *catalog, uint32_t id, int64_t slot)
{
    return id < catalog->names.n && catalog->forms[id].activations >> slot & 1;
}

static int check(const struct cal_form *form, const struct cal_row *row, struct cal_error *err)
{
    if (form->weight == row->weight)
        return cal_outline_check(&form->outline, &row->summary, err);
    return CAL_FAIL(err, CAL_EINVALID, "it came as %s before, and now as %s",
                    form->weight ? "a weight" : "an activation",
                    row->weight ? "a weight" : "an activation");
}

static int admit(struct cal_catalog *catalog, const struct cal_row *row, int64_t slot,
                 struct cal_error *err)
{
    struct cal_form *before = cal_catalog_form(catalog, row->id, slot);
    struct cal_form form = before ? *before : (struct cal_form){.weight = row->weight};
    int rc = check(&form, row, err);
    if (rc)
        return CAL_FAIL_AT(err, rc, "tensor \"%s\"",
                           cal_names_text(&catalog->names, row->id).bytes);
    if (!cal_outline_add(&form.outline, &row->summary) && before)
        return 0;
    if (!CAL_RESERVE(catalog->changes, catalog->changes_capacity, catalog->n_changes + 1))
        return CAL_FAIL_NOMEM(err);
    catalog->changes[catalog->n_changes++] = (struct cal_form_change){row->id, before};
    return cal_catalog_set(catalog, row->id, slot, &form, err);
}

int cal_catalog_admit(struct cal_catalog *catalog, const struct cal_rows *rows, int64_t slot,
                      struct cal_error *err)
{
    int rc = 0;
    catalog->n_changes = 0;
    for (size_t i = 0; i < rows->columns.n && !rc; i++)
        if (!is_activation(catalog, rows->columns.ids[i], slot))
            rc = admit(catalog, &(struct cal_row){.id = rows->columns.ids[i]}, slot, err);
    for (size_t i = 0; i < rows->n && !rc; i++)
        rc = admit(catalog, &rows->items[i], slot, err);
    for (size_t i = catalog->n_changes; rc && i-- > 0;)
        move_slot(catalog, catalog->changes[i].id, slot, catalog->changes[i].before);
    return rc;
}

void cal_catalog_clear(struct cal_catalog *catalog, int64_t slot)
{
    for (uint32_t id = 0; id < catalog->names.n; id++) {
        move_slot(catalog, id, slot, NULL);
        for (struct cal_form **at = &catalog->forms[id].first, *form; (form = *at);) {
            if (form->slots) {
                at = &form->next;
            } else {
                *at = form->next;
                free(form);
            }
        }
    }
}

int cal_catalog_inherit(struct cal_catalog *catalog, int64_t slot, int64_t from,
                        struct cal_error *err)
{
    int rc = 0;
    for (uint32_t id = 0; id < catalog->names.n && !rc; id++) {
        const struct cal_form *own = cal_catalog_form(catalog, id, slot),
                              *other = cal_catalog_form(catalog, id, from);
        if (!other || own == other || (own && own->weight != other->weight))
            continue;
        struct cal_form form = *other;
        for (size_t kind = 0; kind < CAL_N_SLICED && own; kind++)
            if (own->outline.of[kind].n_channels)
                form.outline.of[kind] = own->outline.of[kind];
        rc = cal_catalog_set(catalog, id, slot, &form, err);
    }
    return rc;
}

int64_t cal_catalog_count(const struct cal_catalog *catalog, uint64_t slots)
{
    int64_t n = 0;
    for (size_t id = 0; id < catalog->names.n; id++) {
        const struct cal_form *form = catalog->forms[id].first;
        while (form && !(form->slots & slots))
            form = form->next;
        n += form != NULL;
    }
    return n;
}

/* Unlike a new row, a stored one may have no kind that its form lacks. */
static bool fits(const struct cal_form *form, const struct cal_row *row)
{
    if (!form || check(form, row, NULL) != 0)
        return false;
    struct cal_outline outline = form->outline;
    return !cal_outline_add(&outline, &row->summary);
}

int cal_catalog_sift(const struct cal_catalog *catalog, int64_t slot, struct cal_rows *rows,
                     struct cal_error *err)
{
    const struct cal_rows all = *rows;
    bool all_known = true;
    rows->columns.n = rows->n = 0;
    size_t n_kept = 0;
    while (!catalog->is_excerpt && n_kept < all.columns.n &&
           is_activation(catalog, all.columns.ids[n_kept], slot))
        n_kept++;
    rows->columns.n = n_kept;
    for (size_t i = n_kept; i < all.columns.n; i++) {
        const struct cal_columns *c = &all.columns;
        uint32_t id = cal_catalog_id_of(catalog, c->ids[i]);
        all_known &= id != CAL_NO_ID;
        if (is_activation(catalog, id, slot))
            cal_columns_append(&rows->columns, id, (struct cal_range){c->min[i], c->max[i]},
                               c->batches[i], c->count[i]);
    }
    for (size_t i = 0; i < all.n; i++) {
        struct cal_row *row = &all.items[i];
        row->id = cal_catalog_id_of(catalog, row->id);
        all_known &= row->id != CAL_NO_ID;
        if (row->id != CAL_NO_ID && fits(cal_catalog_form(catalog, row->id, slot), row))
            rows->items[rows->n++] = *row;
        else
            cal_summary_fini(&row->summary);
    }
    if (all_known || catalog->is_excerpt)
        return 0;
    return CAL_FAIL(err, CAL_EIO, "it has a tensor that the run lacks");
}
