/* remedies.h: the changes that would lower the predicted noise, each with its price in time. */
#ifndef CAL_PASSES_GOAL_REMEDIES_H
#define CAL_PASSES_GOAL_REMEDIES_H

#include "solver/passes/parts/sites.h"

enum cal_remedy_kind {
    CAL_REWRITE,      /* of the site at a tensor */
    CAL_WIDEN,        /* a cluster, by its first anchor, takes a wider candidate */
    CAL_FLOAT_VALUES, /* a cluster stays in float, and so do the ops that need it */
    CAL_FLOAT_OP,     /* an op runs in float, and its weight is still stored as codes */
    CAL_WIDEN_WEIGHT, /* an op's weight or table takes a wider candidate, or else float */
};

struct cal_remedy {
    enum cal_remedy_kind kind;
    uint32_t at;
    const struct cal_rewrite *rewrite;
    double noise; /* that it removes */
    double time;  /* that it adds, which is less than 0 where a float kernel is faster */
    double worth; /* for the caller */
};

/* What the types of one round allow. A zeroed one is empty. */
struct cal_remedies {
    struct cal_remedy *items;
    size_t n;
    struct cal_cluster_ports *clusters; /* by first anchor */
    uint32_t *marks, mark;              /* by op: which are in the set that is being judged */
    bool *taken;                        /* by op: a remedy of this round has changed it */
};

/* After `cal_predict_noise`. */
void cal_list_remedies(struct cal_solver *s, struct cal_remedies *remedies);

/* Gives false, and does nothing, if an earlier remedy of this round has changed one of its ops. */
bool cal_take_remedy(struct cal_solver *s, struct cal_remedies *remedies,
                     const struct cal_remedy *remedy, const char *why);

#endif
