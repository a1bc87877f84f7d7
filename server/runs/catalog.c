#include "server/runs/catalog.h"

#include <stdlib.h>

#include "proto/limits.h"
#include "proto/pack.h"
#include "server/store/record.h"

enum {
    N_PAGES = CAL_MAX_TENSORS / CAL_PAGE_TENSORS,
    UNOBSERVED = -2, /* by any attempt of which something is left */
    NAMES_WORTH_A_SEARCH = 8
};

void cal_catalog_fini(struct cal_catalog *catalog)
{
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
    int rc = cal_names_add(&catalog->names, name, id, err);
    if (rc || *id < n)
        return rc;
    catalog->forms[n] = (struct cal_form){.attempt = UNOBSERVED};
    if (n == CAL_MAX_TENSORS)
        return CAL_FAIL(err, CAL_ELIMIT, "tensor \"%.*s\" is past the limit of %d tensors in a run",
                        CAL_TEXT_ARG(name), CAL_MAX_TENSORS);
    return 0;
}

/* A stored form has 8 integers. Where the tensor has kinds beyond slices, the number of channels
 * and the axis of each follow. */
enum { SHORT_FORM = 8, LONG_FORM = SHORT_FORM + 2 * (CAL_N_SLICED - 1) };

static int read_tensor(const msgpack_object_kv *tensor, struct cal_catalog *catalog,
                       struct cal_error *err)
{
    struct cal_text name;
    uint32_t id = 0;
    int64_t v[LONG_FORM] = {0};
    bool is_long =
        tensor->val.type == MSGPACK_OBJECT_ARRAY && tensor->val.via.array.size == LONG_FORM;
    int rc = cal_read_name(&tensor->key, &name, err);
    if (rc || (rc = cal_read_ints(&tensor->val, v, is_long ? LONG_FORM : SHORT_FORM, err)) ||
        (rc = cal_catalog_add(catalog, name, &id, err)))
        return rc;
    catalog->forms[id] = (struct cal_form){v[0], {{{v[1], v[2], v[3], v[4], v[5]}}}, v[6], v[7]};
    for (int kind = 1, at = SHORT_FORM; kind < CAL_N_SLICED; kind++, at += 2)
        catalog->forms[id].outline.of[kind] =
            (struct cal_slicing){v[at], v[at + 1], v[at] > 0, 0, 0};
    return 0;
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
        const struct cal_form *form = &catalog->forms[id];
        struct cal_slicing s = form->outline.of[0];
        int64_t v[LONG_FORM] = {form->attempt, s.n_channels, s.axis,       s.n_blocks,
                                s.block_axis,  s.block_size, form->weight, form->inherited};
        bool is_long = false;
        for (int kind = 1, at = SHORT_FORM; kind < CAL_N_SLICED; kind++, at += 2) {
            is_long |= (v[at] = form->outline.of[kind].n_channels) > 0;
            v[at + 1] = form->outline.of[kind].axis;
        }
        cal_pack_text(out, cal_names_text(&catalog->names, (uint32_t)id));
        cal_pack_ints(out, v, is_long ? LONG_FORM : SHORT_FORM);
    }
}

int cal_catalog_save(struct cal_catalog *catalog, struct cal_store *store, struct cal_text run,
                     struct cal_error *err)
{
    bool saved[N_PAGES] = {0};
    struct cal_buffer value = {0};
    int rc = 0;
    for (size_t i = 0; i < catalog->n_changes && !rc; i++) {
        size_t page = catalog->changes[i].id / CAL_PAGE_TENSORS;
        if (saved[page])
            continue;
        saved[page] = true;
        value.size = 0;
        pack_page(&value, catalog, page);
        rc = cal_store_put(store, (struct cal_key){CAL_KIND_CATALOG, run, (int64_t)page}, &value,
                           err);
    }
    cal_buffer_fini(&value);
    free(catalog->changes);
    catalog->changes = NULL;
    catalog->n_changes = catalog->changes_capacity = 0;
    return rc;
}

/* Gives 1 if the form changed, 0 if it did not, or an error. */
static int settle(struct cal_form *form, const struct cal_row *row, int64_t attempt,
                  struct cal_error *err)
{
    bool is_first = attempt == CAL_LATE ? form->attempt == UNOBSERVED : form->attempt != attempt;
    if (is_first)
        *form = (struct cal_form){attempt, form->outline, row->weight, (1U << CAL_N_SLICED) - 1};
    if (form->weight != row->weight)
        return CAL_FAIL(err, CAL_EINVALID, "it came as %s before, and now as %s",
                        form->weight ? "a weight" : "an activation",
                        row->weight ? "a weight" : "an activation");
    unsigned replaced = 0;
    for (int kind = 0; kind < CAL_N_SLICED && attempt != CAL_LATE; kind++) {
        if (form->inherited >> kind & 1 && cal_summary_get(&row->summary, kind)) {
            replaced |= 1U << kind;
            form->outline.of[kind] = (struct cal_slicing){0};
        }
    }
    form->inherited &= ~replaced;
    int rc = cal_outline_check(&form->outline, &row->summary, err);
    return rc ? rc : cal_outline_add(&form->outline, &row->summary) || is_first;
}

static int change_form(struct cal_catalog *catalog, uint32_t id, struct cal_form form,
                       struct cal_error *err)
{
    if (!CAL_RESERVE(catalog->changes, catalog->changes_capacity, catalog->n_changes + 1))
        return CAL_FAIL_NOMEM(err);
    catalog->changes[catalog->n_changes++] = (struct cal_form_change){id, catalog->forms[id]};
    catalog->forms[id] = form;
    return 0;
}

static int admit(struct cal_catalog *catalog, const struct cal_row *row, int64_t attempt,
                 struct cal_error *err)
{
    struct cal_form settled = catalog->forms[row->id];
    int changed = settle(&settled, row, attempt, err);
    if (changed < 0)
        return CAL_FAIL_AT(err, changed, "tensor \"%s\"",
                           cal_names_text(&catalog->names, row->id).bytes);
    return changed ? change_form(catalog, row->id, settled, err) : 0;
}

int cal_catalog_admit(struct cal_catalog *catalog, const struct cal_rows *rows, int64_t attempt,
                      struct cal_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < rows->columns.n && !rc; i++) {
        const struct cal_form *form = &catalog->forms[rows->columns.ids[i]];
        if (form->attempt != attempt || form->weight)
            rc = admit(catalog, &(struct cal_row){.id = rows->columns.ids[i]}, attempt, err);
    }
    for (size_t i = 0; i < rows->n && !rc; i++)
        rc = admit(catalog, &rows->items[i], attempt, err);
    return rc;
}

void cal_catalog_undo(struct cal_catalog *catalog, size_t n_names, size_t n_changes)
{
    while (catalog->n_changes > n_changes) {
        const struct cal_form_change *change = &catalog->changes[--catalog->n_changes];
        catalog->forms[change->id] = change->before;
    }
    cal_names_truncate(&catalog->names, n_names);
}

int64_t cal_catalog_count_gained(const struct cal_catalog *catalog, int64_t oldest_attempt)
{
    int64_t n = 0;
    for (size_t i = 0; i < catalog->n_changes; i++) {
        int64_t attempt = catalog->changes[i].before.attempt;
        n += attempt < oldest_attempt && attempt != CAL_LATE;
    }
    return n;
}

int cal_catalog_start_over(struct cal_catalog *catalog, int64_t attempt, int64_t *n_observed,
                           struct cal_error *err)
{
    int rc = 0;
    *n_observed = 0;
    for (uint32_t id = 0; id < catalog->names.n && !rc; id++) {
        struct cal_form form = catalog->forms[id];
        if (form.attempt == attempt) {
            ++*n_observed;
        } else if (form.attempt != UNOBSERVED) {
            form.attempt = UNOBSERVED;
            rc = change_form(catalog, id, form, err);
        }
    }
    return rc;
}

static bool fits(const struct cal_form *form, const struct cal_row *row)
{
    return form->weight == row->weight &&
           cal_outline_check(&form->outline, &row->summary, NULL) == 0;
}

int cal_catalog_sift(const struct cal_catalog *catalog, struct cal_rows *rows,
                     struct cal_error *err)
{
    const struct cal_rows all = *rows;
    bool all_known = true;
    rows->columns.n = rows->n = 0;
    size_t n_kept = 0;
    while (!catalog->is_excerpt && n_kept < all.columns.n &&
           all.columns.ids[n_kept] < catalog->names.n &&
           !catalog->forms[all.columns.ids[n_kept]].weight)
        n_kept++;
    rows->columns.n = n_kept;
    for (size_t i = n_kept; i < all.columns.n; i++) {
        const struct cal_columns *c = &all.columns;
        uint32_t id = cal_catalog_id_of(catalog, c->ids[i]);
        all_known &= id != CAL_NO_ID;
        if (id != CAL_NO_ID && !catalog->forms[id].weight)
            cal_columns_append(&rows->columns, id, (struct cal_range){c->min[i], c->max[i]},
                               c->batches[i], c->count[i]);
    }
    for (size_t i = 0; i < all.n; i++) {
        struct cal_row *row = &all.items[i];
        row->id = cal_catalog_id_of(catalog, row->id);
        all_known &= row->id != CAL_NO_ID;
        if (row->id != CAL_NO_ID && fits(&catalog->forms[row->id], row))
            rows->items[rows->n++] = *row;
        else
            cal_summary_fini(&row->summary);
    }
    if (all_known || catalog->is_excerpt)
        return 0;
    return CAL_FAIL(err, CAL_EIO, "it has a tensor that the run lacks");
}
