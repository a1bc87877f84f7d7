/* drift.c: the factor turns the inputs into directions that are unrelated. In each, the drift has
 * the power of what is real plus that of chance, and we follow the real share of it, as a Wiener
 * filter would. */
#include "solver/apply/blocks/drift.h"

#include <math.h>
#include <stdlib.h>

#include "solver/base/array.h"

/* The weak directions are damped by so many times the factor's own damping, for other text. */
enum { DAMPING = 2 };
enum { NEIGHBOURS = 7 }; /* on each side, over which a direction's powers are summed */

static double square(double x)
{
    return x * x;
}

struct power {
    double all, chance;
};

/* `lanes` is room for a row of each direction, with the sample of the drift and then its chance.
 * Each row of the layer adds a sum of 1, or a few large ones would speak for all. */
static void add_powers(const struct cal_blas *blas, const struct cal_block_layer *layer,
                       float *lanes, struct power *powers)
{
    const struct cal_gram_factor *factor = layer->factor;
    const size_t n = layer->n_chance_rows, width = layer->width;
    for (size_t k = 0; k < width; k++) {
        for (size_t r = 0; r < n; r++) {
            lanes[2 * (k * n + r)] = layer->drift[r * width + factor->order[k]];
            lanes[2 * (k * n + r) + 1] = layer->chance[r * width + factor->order[k]];
        }
    }
    if (factor->v)
        blas->solve((int)width, 2 * (int)n, factor->v, lanes);
    for (const float *row = lanes; row < lanes + 2 * n; row += 2) {
        double sum = 0;
        for (size_t k = 0; k < width; k++)
            sum += (square(row[2 * k * n]) + square(row[2 * k * n + 1])) / factor->costs[k];
        for (size_t k = 0; sum > 0 && k < width; k++) {
            powers[k].all += square(row[2 * k * n]) / (factor->costs[k] * sum);
            powers[k].chance += square(row[2 * k * n + 1]) / (factor->costs[k] * sum);
        }
    }
}

static double real_share(const struct power *powers, size_t width, size_t k)
{
    struct power near = {0};
    for (size_t j = k - CAL_MIN(k, NEIGHBOURS); j <= k + NEIGHBOURS && j < width; j++) {
        near.all += powers[j].all;
        near.chance += powers[j].chance;
    }
    return near.chance > 0 ? fmax(1 - near.chance / near.all, 0) : 1;
}

int cal_weigh_drift(const struct cal_blas *blas, const struct cal_block_layer *layer,
                    double *weights, struct cal_error *err)
{
    const struct cal_gram_factor *factor = layer->factor;
    const size_t n = layer->n_chance_rows;
    struct power *powers = calloc(layer->width, sizeof *powers + 2 * n * sizeof(float));
    if (!powers)
        return CAL_FAIL_NOMEM(err);
    if (n)
        add_powers(blas, layer, (float *)(powers + layer->width), powers);
    for (size_t k = 0; k < layer->width; k++)
        weights[k] = real_share(powers, layer->width, k) /
                     ((factor->costs[k] + DAMPING * factor->damping) * factor->unit);
    free(powers);
    return 0;
}
