/* catalog.h: a run's tensors: their names, ids and forms. Zero it to start.
 * A tensor keeps its role and slices throughout an attempt. A new attempt may change them, since
 * a rerun may be of another model; what earlier attempts stored in another form is then left out.
 */
#ifndef CAL_CATALOG_H
#define CAL_CATALOG_H

#include "proto/read.h"
#include "server/store/store.h"
#include "solver/base/names.h"
#include "solver/steps/sheet.h"

struct cal_form {
    int64_t attempt; /* the last to have observed the tensor */
    struct cal_outline outline;
    bool weight;
    unsigned inherited; /* a bit for each kind whose slicing is an earlier attempt's */
};

struct cal_form_change {
    uint32_t id;
    struct cal_form before;
};

struct cal_catalog {
    struct cal_names names;
    struct cal_form *forms; /* by id */
    size_t forms_capacity;
    struct cal_form_change *changes; /* since it was loaded or saved */
    size_t n_changes, changes_capacity;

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

enum { CAL_PAGE_TENSORS = 256 };

/* Appends a stored page to a `struct cal_catalog`. */
cal_reader cal_read_catalog_page;

/* Writes the pages that have changed. */
int cal_catalog_save(struct cal_catalog *catalog, struct cal_store *store, struct cal_text run,
                     struct cal_error *err);

/* Finds a name or adds it; a new one must then be admitted. */
int cal_catalog_add(struct cal_catalog *catalog, struct cal_text name, uint32_t *id,
                    struct cal_error *err);

enum { CAL_LATE = -1 };

/* Checks rows against their tensors' forms, and settles those. `attempt` is the number of the
 * current attempt, or CAL_LATE for rows of an earlier one. */
int cal_catalog_admit(struct cal_catalog *catalog, const struct cal_rows *rows, int64_t attempt,
                      struct cal_error *err);

/* Goes back to when the catalog had these numbers of names and changes. */
void cal_catalog_undo(struct cal_catalog *catalog, size_t n_names, size_t n_changes);

/* How many tensors the unsaved changes are the first to observe since `oldest_attempt` began. */
int64_t cal_catalog_count_gained(const struct cal_catalog *catalog, int64_t oldest_attempt);

/* For when nothing is left of the attempts before this one. Counts the tensors that it has
 * observed, and has the others count as new when they next come. */
int cal_catalog_start_over(struct cal_catalog *catalog, int64_t attempt, int64_t *n_observed,
                           struct cal_error *err);

/* Keeps those of the stored rows that have their tensor's present form, under its id. */
int cal_catalog_sift(const struct cal_catalog *catalog, struct cal_rows *rows,
                     struct cal_error *err);

#endif
