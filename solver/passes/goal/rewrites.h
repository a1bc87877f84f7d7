/* rewrites.h: finds the sites, and the rewrites that each could have. */
#ifndef CAL_PASSES_GOAL_REWRITES_H
#define CAL_PASSES_GOAL_REWRITES_H

#include "solver/passes/parts/sites.h"

/* Once types and weights' noise are known. Chooses none. */
void cal_find_sites(struct cal_solver *s);

/* After ops are placed: gives up each rewrite whose layers are no longer all quantized. */
void cal_check_sites(struct cal_solver *s);

/* The noise of rounding a site's tensor and its layers' weights, with a rewrite or with NULL. */
double cal_site_noise(const struct cal_solver *s, const struct cal_site *site,
                      const struct cal_rewrite *rewrite);

#endif
