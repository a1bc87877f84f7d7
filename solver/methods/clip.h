/* clip.h: the methods that clip. Each reads a filled pool and gives a range for `cal_grid_fit`,
 * which the caller widens to hold the pool's `kept`. */
#ifndef CAL_CLIP_H
#define CAL_CLIP_H

#include "solver/methods/pool.h"

struct cal_range cal_clip_mse(const struct cal_pool *pool, const struct cal_grid *grid);
struct cal_range cal_clip_auto(const struct cal_pool *pool, const struct cal_grid *grid);
struct cal_range cal_clip_percentile(const struct cal_pool *pool, const struct cal_grid *grid,
                                     double percentile);

/* Gives false without memory. */
bool cal_clip_entropy(const struct cal_pool *pool, const struct cal_grid *grid,
                      struct cal_range *out);

#endif
