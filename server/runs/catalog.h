/* catalog.h: a run's tensors: their names, their ids, and their form in each attempt.
 * A tensor keeps its form throughout an attempt. Another attempt may give it another, since it may
 * be of another model. Attempts go by their slots. */
#ifndef CAL_CATALOG_H
#define CAL_CATALOG_H

#include "proto/limits.h"
#include "proto/read.h"
#include "server/store/store.h"
#include "solver/base/names.h"
#include "solver/stats/summary.h"
#include "solver/steps/sheet.h"

/* What a tensor's summaries must agree in to merge. */
struct cal_form {
    uint64_t slots; /* a bit for each attempt in which it has this form */
    bool weight;
    struct cal_outline outline;
    struct cal_form *next; /* of the same tensor; most have only one */
};

struct cal_forms {
    struct cal_form *first;
    uint64_t activations; /* the slots in which it is one; most rows need no other check */
};

struct cal_form_change {
    uint32_t id;
    struct cal_form *before; /* NULL if it had none */
};

enum { CAL_PAGE_TENSORS = 256, CAL_MAX_PAGES = CAL_MAX_TENSORS / CAL_PAGE_TENSORS };

/* Zero it to start. */
struct cal_catalog {
    struct cal_names names;
    struct cal_forms *forms; /* by id */
    size_t forms_capacity;
    struct cal_form_change *changes; /* by the last call of `cal_catalog_admit` */
    size_t n_changes, changes_capacity;
    uint64_t unsaved_pages[CAL_MAX_PAGES / 64];
    bool is_unsaved;
    int64_t schema_1_attempt; /* the head's; set it before loading */

    /* An excerpt is only for reading. It holds some of the tensors, in order, numbered anew. */
    bool is_excerpt;
    uint32_t *stored_ids; /* by id */
    size_t stored_ids_capacity;
};

void cal_catalog_fini(struct cal_catalog *catalog);
int cal_catalog_load(struct cal_catalog *catalog, struct cal_store *store, struct cal_text run,
                     size_t n_tensors, struct cal_error *err);

/* Loads those of `wanted` that the run has. */
int cal_catalog_load_excerpt(struct cal_catalog *catalog, struct cal_store *store,
                             struct cal_text run, size_t n_tensors, const struct cal_names *wanted,
                             struct cal_error *err);

/* The id of a stored row's tensor, or CAL_NO_ID if the catalog lacks it. */
uint32_t cal_catalog_id_of(const struct cal_catalog *catalog, uint32_t stored_id);

/* Appends a stored page to a `struct cal_catalog`. */
cal_reader cal_read_catalog_page;

/* Writes the pages that have changed. */
int cal_catalog_save(struct cal_catalog *catalog, struct cal_store *store, struct cal_text run,
                     struct cal_error *err);

/* Finds a name or adds it; a new one must then be admitted, or taken back. */
int cal_catalog_add(struct cal_catalog *catalog, struct cal_text name, uint32_t *id,
                    struct cal_error *err);
void cal_catalog_truncate(struct cal_catalog *catalog, size_t n_names);

/* NULL if the attempt has not observed the tensor. */
static inline struct cal_form *cal_catalog_form(const struct cal_catalog *catalog, uint32_t id,
                                                int64_t slot)
{
    struct cal_form *form = catalog->forms[id].first;
    while (form && !(form->slots >> slot & 1))
        form = form->next;
    return form;
}

/* Gives the tensor the role and outline of `form` in an attempt. */
int cal_catalog_set(struct cal_catalog *catalog, uint32_t id, int64_t slot,
                    const struct cal_form *form, struct cal_error *err);

/* Checks rows against their tensors' forms, and settles those. A failure changes nothing. */
int cal_catalog_admit(struct cal_catalog *catalog, const struct cal_rows *rows, int64_t slot,
                      struct cal_error *err);

/* Call it before a slot is used anew. */
void cal_catalog_clear(struct cal_catalog *catalog, int64_t slot);

/* Gives an attempt whatever another knows of forms and it does not. */
int cal_catalog_inherit(struct cal_catalog *catalog, int64_t slot, int64_t from,
                        struct cal_error *err);

/* How many tensors any of these slots has observed. */
int64_t cal_catalog_count(const struct cal_catalog *catalog, uint64_t slots);

/* Keeps those of the stored rows that have their tensor's form in an attempt, under its id. */
int cal_catalog_sift(const struct cal_catalog *catalog, int64_t slot, struct cal_rows *rows,
                     struct cal_error *err);

#endif
