/* round.c: with H = transpose(V) D V, a row's errors e cost the sum of D[k] (V e)[k]^2. V is upper
 * triangular, so going from the last column to the first, each term has one new unknown, which
 * takes the level that makes it least. That is Babai's nearest plane, and GPTQ (Frantar et al.,
 * 2022) without its inverse.
 *
 * We depart from GPTQ in two ways. A block is rounded at each of several scales, compensation
 * included, and keeps the cheapest; a scale that is chosen beforehand is chosen for values that
 * compensation then moves. And with a drift the target is no longer W, but the ridge regression of
 * the float model's results on the quantized model's inputs.
 *
 * A thread takes a tile of rows, transposed, so that a row is a lane. Only rows of one tile make up
 * for each other. */
#include "solver/apply/blocks/round.h"

#include <float.h>
#include <stdlib.h>

#include "solver/apply/blocks/drift.h"
#include "solver/apply/blocks/rows.h"
#include "solver/kernels/float_mode.h"
#include "solver/kernels/kernels.h"

/* Columns whose compensation by all later ones is one product, and the most rows of a tile. */
enum { PANEL = 2 * CAL_MAX_BLOCK, TILE = 8 * CAL_STRIP };

struct job {
    const struct cal_blas *blas;
    const struct cal_block_layer *layer;
    const struct cal_block_codes *out;
    struct cal_levels levels;
    enum cal_float scale_type;
    float global_scale;
    size_t tile_rows, block, n_blocks;
    double *drift_weights;
    struct outcome {
        double noise; /* infinite if it overflowed */
        int rc;
        struct cal_error err;
    } * outcomes; /* by tile */
};

/* Both matrices have a row of `n` lanes for each column, in the factor's order. */
struct tile {
    const struct job *job;
    size_t first, n_rows, n;
    float *errors; /* the weights, less their levels once they are rounded */
    /* What each would best be, given the errors that are known. Once it is rounded, by how much it
     * misses what would be best for its own row. */
    float *targets;
    float *shares;       /* of `cal_plan_rows`; NULL without a Fisher matrix */
    uint32_t rows[TILE]; /* by lane, from `first` */
    float scales[TILE], zeros[TILE];
};

/* Some columns of a strip of rows. They share a scale. */
struct part {
    size_t lane, begin, end;
    _Alignas(CAL_CACHE_LINE) float levels[CAL_MAX_BLOCK][CAL_STRIP];
    float errors[CAL_MAX_BLOCK][CAL_STRIP];
    float misses[CAL_MAX_BLOCK][CAL_STRIP];
    float asked[CAL_MAX_BLOCK][CAL_STRIP]; /* the part of the targets that is for other rows */
};

static size_t divide_up(size_t n, size_t by)
{
    return (n + by - 1) / by;
}

static size_t column_at(const struct cal_block_layer *layer, size_t k)
{
    return layer->factor ? layer->factor->order[k] : k;
}

static size_t lanes_in_use(const struct tile *tile, size_t lane)
{
    return CAL_MIN(tile->n_rows - lane, CAL_STRIP);
}

static void load(const struct tile *tile, const float *matrix, float *to)
{
    const struct cal_block_layer *layer = tile->job->layer;
    for (size_t lane = 0; lane < tile->n; lane += CAL_STRIP)
        for (size_t k = 0, n = lanes_in_use(tile, lane); k < layer->width; k++)
            for (size_t r = lane, column = column_at(layer, k); r < lane + n; r++)
                to[k * tile->n + r] = matrix[(tile->first + tile->rows[r]) * layer->width + column];
}

/* The regression moves the weights by inverse(H) drift, and the targets need V times that. */
static void aim(const struct tile *tile)
{
    const struct cal_block_layer *layer = tile->job->layer;
    if (layer->drift) {
        load(tile, layer->drift, tile->targets);
        if (layer->factor->v)
            tile->job->blas->solve((int)layer->width, (int)tile->n, layer->factor->v,
                                   tile->targets);
    }
    for (size_t k = 0; k < layer->width; k++) {
        const double weight = tile->job->drift_weights[k];
        for (size_t i = k * tile->n; i < (k + 1) * tile->n; i++)
            tile->targets[i] = (float)(tile->errors[i] + weight * tile->targets[i]);
    }
}

/* Adds to the targets of the columns from `begin` to `end` what those up to `last` ask of them. */
static void compensate(const struct tile *tile, size_t begin, size_t end, size_t last)
{
    const struct cal_gram_factor *factor = tile->job->layer->factor;
    if (factor && factor->v && end < last)
        tile->job->blas->multiply_add((int)(end - begin), (int)tile->n, (int)(last - end),
                                      factor->v + begin * factor->width + end, (int)factor->width,
                                      tile->errors + end * tile->n,
                                      tile->targets + begin * tile->n);
}

/* Adds to the part's targets what the rows that are rounded ask of them. */
CAL_WIDE static void take_on_rows(const struct tile *tile, struct part *part)
{
    size_t done = part->lane + CAL_STRIP, n = part->end - part->begin;
    float *targets = tile->targets + part->begin * tile->n;
    memset(part->asked, 0, n * sizeof part->asked[0]);
    if (done < tile->n_rows)
        tile->job->blas->multiply_add(
            (int)n, CAL_STRIP, (int)(tile->n_rows - done), targets + done, (int)tile->n,
            tile->shares + part->lane * tile->n_rows + done * CAL_STRIP, &part->asked[0][0]);
    for (size_t i = 0; i < n; i++) {
        CAL_EACH_LANE(r)
        targets[i * tile->n + part->lane + r] += part->asked[i][r];
    }
}

/* Adds `n` rows of a strip, each times its share. Four at a time, a sum is stored less often. */
static void add_rows(float *restrict sums, const float *shares, float (*rows)[CAL_STRIP], size_t n)
{
    for (; n % 4; n--, shares++, rows++) {
        CAL_EACH_LANE(r)
        sums[r] += shares[0] * rows[0][r];
    }
    for (; n; n -= 4, shares += 4, rows += 4) {
        CAL_EACH_LANE(r)
        sums[r] += (shares[0] * rows[0][r] + shares[1] * rows[1][r]) +
                   (shares[2] * rows[2][r] + shares[3] * rows[3][r]);
    }
}

/* Rounds the part at these stored scales and zero points, and gives each row's cost. */
CAL_WIDE static void try_scales(const struct tile *tile, struct part *part, const float *scales,
                                const float *zeros, float *restrict costs)
{
    const struct cal_gram_factor *factor = tile->job->layer->factor;
    float steps[CAL_STRIP], inverses[CAL_STRIP];
    CAL_EACH_LANE(r)
    {
        steps[r] = scales[r] / tile->job->global_scale;
        inverses[r] = 1 / steps[r];
        costs[r] = 0;
    }
    for (size_t n = part->end - part->begin, i = n; i-- > 0;) {
        size_t k = part->begin + i, at = k * tile->n + part->lane;
        float targets[CAL_STRIP], exact[CAL_STRIP];
        memcpy(targets, tile->targets + at, sizeof targets);
        if (factor && factor->v)
            add_rows(targets, factor->v + k * factor->width + k + 1, part->errors + i + 1,
                     n - i - 1);
        CAL_EACH_LANE(r)
        exact[r] = targets[r] * inverses[r] + zeros[r];
        cal_levels_nearest(&tile->job->levels, exact, part->levels[i]);
        const float cost = factor ? factor->costs[k] : 1;
        CAL_EACH_LANE(r)
        {
            float value = (part->levels[i][r] - zeros[r]) * steps[r], miss = targets[r] - value;
            costs[r] += cost * miss * miss;
            part->misses[i][r] = miss;
            part->errors[i][r] = tile->errors[at + r] - value;
        }
    }
}

static float stored_scale(const struct job *job, double scale)
{
    const struct cal_float_format *format = cal_float_format(job->scale_type);
    double least = CAL_MAX(format->least, (double)FLT_MIN * CAL_MAX(job->global_scale, 1));
    double size = CAL_MIN(CAL_MAX(fabs(scale) * job->global_scale, least), format->greatest);
    return (float)copysign(cal_float_round(job->scale_type, size), scale);
}

/* The stored scales and the zero points of try `i`, for a strip of blocks with these ends. */
static void propose(const struct job *job, int i, const float *lows, const float *highs,
                    float *scales, float *zeros)
{
    const struct cal_levels *levels = &job->levels;
    const struct cal_reaches reaches = job->layer->format->reaches;
    double reach =
        reaches.first + (reaches.last - reaches.first) * (double)i / CAL_MAX(reaches.n - 1, 1);
    if (levels->n && i % 2)
        reach *= levels->greatest / levels->least;
    for (size_t r = 0; r < CAL_STRIP; r++) {
        const float low = lows[r], high = highs[r];
        if (job->layer->format->zero_points) {
            scales[r] = stored_scale(job, (high - low) / reach);
            float centred = (levels->least + levels->greatest - (low + high) / scales[r]) / 2;
            zeros[r] =
                fminf(fmaxf(floorf(centred) + (float)(i % 2), levels->least), levels->greatest);
        } else {
            float peak = -low > high ? low : high;
            scales[r] = stored_scale(job, (reaches.first < 0 ? peak : fabsf(peak)) / reach);
            zeros[r] = 0;
        }
    }
}

/* For the block that ends with this part. Where that is a whole row, the part has the columns that
 * matter most, and they choose. */
CAL_WIDE static void search(struct tile *tile, struct part *part)
{
    const struct job *job = tile->job;
    float lows[CAL_STRIP] = {0}, highs[CAL_STRIP] = {0}, best[CAL_STRIP] = {0};
    for (size_t k = part->end - job->block; k < part->end; k++) {
        const float *targets = tile->targets + k * tile->n + part->lane;
        CAL_EACH_LANE(r)
        {
            lows[r] = CAL_MIN(lows[r], targets[r]);
            highs[r] = CAL_MAX(highs[r], targets[r]);
        }
    }
    for (int i = 0; i < job->layer->format->reaches.n; i++) {
        float scales[CAL_STRIP], zeros[CAL_STRIP], costs[CAL_STRIP];
        propose(job, i, lows, highs, scales, zeros);
        try_scales(tile, part, scales, zeros, costs);
        CAL_EACH_LANE(r)
        {
            bool wins = (i == 0) | (costs[r] < best[r]);
            tile->scales[part->lane + r] = wins ? scales[r] : tile->scales[part->lane + r];
            tile->zeros[part->lane + r] = wins ? zeros[r] : tile->zeros[part->lane + r];
            best[r] = wins ? costs[r] : best[r];
        }
    }
}

/* Gives the cost. */
CAL_WIDE static double settle(struct tile *tile, struct part *part)
{
    const struct job *job = tile->job;
    const struct cal_block_layer *layer = job->layer;
    const float *scales = tile->scales + part->lane, *zeros = tile->zeros + part->lane;
    float costs[CAL_STRIP], noises[CAL_STRIP] = {0};
    int32_t codes[CAL_MAX_BLOCK][CAL_STRIP];
    size_t columns[CAL_MAX_BLOCK];
    try_scales(tile, part, scales, zeros, costs);
    const size_t size = part->end - part->begin;
    for (size_t i = 0, k = part->begin; i < size; i++, k++) {
        columns[i] = column_at(layer, k);
        memcpy(tile->errors + k * tile->n + part->lane, part->errors[i], sizeof part->errors[i]);
        cal_levels_encode(&job->levels, part->levels[i], codes[i]);
        const float cost = layer->factor ? layer->factor->costs[k] : 1;
        CAL_EACH_LANE(r)
        {
            float miss = part->misses[i][r] - part->asked[i][r];
            tile->targets[k * tile->n + part->lane + r] = miss;
            noises[r] += cost * miss * miss;
        }
    }
    double noise = 0;
    for (size_t r = 0, n = lanes_in_use(tile, part->lane); r < n; r++) {
        const size_t row = tile->first + tile->rows[part->lane + r];
        const float step = scales[r] / job->global_scale;
        uint8_t *row_codes = job->out->codes + row * layer->width;
        float *values = job->out->weight + row * layer->width;
        for (size_t i = 0; i < size; i++) {
            row_codes[columns[i]] = (uint8_t)codes[i][r];
            values[columns[i]] = (part->levels[i][r] - zeros[r]) * step;
        }
        size_t block = row * job->n_blocks + column_at(layer, part->begin) / job->block;
        job->out->scales[block] = scales[r];
        if (layer->format->zero_points)
            job->out->zero_points[block] = (int8_t)zeros[r];
        noise += noises[r];
    }
    return noise;
}

static double round_tile(struct tile *tile, struct part *part)
{
    const struct job *job = tile->job;
    const size_t width = job->layer->width, size = CAL_MIN(job->block, CAL_MAX_BLOCK);
    load(tile, job->layer->weight, tile->errors);
    aim(tile);
    double noise = 0;
    for (size_t last = width, first; last > 0; last = first) {
        first = last - CAL_MIN(last, PANEL);
        compensate(tile, first, last, width);
        for (part->end = last; part->end > first; part->end = part->begin) {
            part->begin = part->end - CAL_MIN(part->end - first, size);
            compensate(tile, part->begin, part->end, last);
            for (part->lane = tile->n; part->lane > 0;) {
                part->lane -= CAL_STRIP;
                if (tile->shares)
                    take_on_rows(tile, part);
                if (part->end % job->block == 0)
                    search(tile, part);
                noise += settle(tile, part);
            }
        }
    }
    return noise;
}

static void run_tile(void *context, size_t index)
{
    const struct job *job = context;
    const struct cal_block_layer *layer = job->layer;
    struct outcome *outcome = &job->outcomes[index];
    struct tile tile = {job, .first = index * job->tile_rows};
    tile.n_rows = CAL_MIN(layer->n_rows - tile.first, job->tile_rows);
    tile.n = divide_up(tile.n_rows, CAL_STRIP) * CAL_STRIP;
    size_t size = layer->width * tile.n, n_shares = layer->fisher ? tile.n * tile.n_rows : 0;
    char *room =
        calloc(1, CAL_CACHE_LINE + sizeof(struct part) + (2 * size + n_shares) * sizeof(float));
    if (!room) {
        outcome->rc = CAL_FAIL_NOMEM(&outcome->err);
        return;
    }
    struct part *part = (void *)(room + -(uintptr_t)room % CAL_CACHE_LINE);
    tile.errors = (float *)(part + 1);
    tile.targets = tile.errors + size;
    for (uint32_t r = 0; r < tile.n; r++)
        tile.rows[r] = r;
    cal_float_mode host = cal_float_mode_enter();
    if (layer->fisher) {
        tile.shares = tile.targets + size;
        outcome->rc = cal_plan_rows(job->blas, layer->fisher + tile.first * CAL_FISHER_BLOCK,
                                    tile.n_rows, tile.rows, tile.shares, &outcome->err);
    }
    if (!outcome->rc)
        outcome->noise = fmin(round_tile(&tile, part), INFINITY);
    cal_float_mode_leave(host);
    free(room);
}

/* Infinite if a value is not finite. */
CAL_WIDE static double peak_of(const float *values, size_t n)
{
    int32_t peak = 0;
    for (size_t i = 0; i < n; i++)
        peak = CAL_MAX(peak, cal_float_bits(values[i]) & INT32_MAX);
    float value;
    memcpy(&value, &peak, sizeof value);
    return isfinite(value) ? value : INFINITY;
}

static int verify(const struct job *job, struct cal_error *err)
{
    const struct cal_block_layer *layer = job->layer;
    const struct cal_format *format = layer->format;
    size_t n = layer->n_rows * layer->width;
    if (!n || layer->width > INT32_MAX || !cal_format_fits(format, (int64_t)layer->width))
        return CAL_FAIL(err, CAL_EINVALID, "%s cannot hold %zu rows of %zu values", format->name,
                        layer->n_rows, layer->width);
    if (layer->factor
            ? layer->factor->width != layer->width || layer->factor->block != format->block
            : layer->drift != NULL)
        return CAL_FAIL(err, CAL_EINVALID, "it needs a Gram matrix of width %zu", layer->width);
    if (!format->scale && (!layer->expressed || layer->expressed > CAL_FLOAT_BF16))
        return CAL_FAIL(err, CAL_EINVALID, "scales are stored in f32, f16 or bf16");
    if (!(job->global_scale >= FLT_MIN && job->global_scale <= FLT_MAX))
        return CAL_FAIL(err, CAL_EINVALID, "%s needs a positive global scale", format->name);
    if (layer->n_chance_rows > (layer->drift ? layer->n_rows : 0))
        return CAL_FAIL(err, CAL_EINVALID, "its chance has more rows than its drift");
    double peak = peak_of(layer->weight, n);
    if (isinf(peak + peak_of(layer->drift, layer->drift ? n : 0) +
              peak_of(layer->chance, layer->n_chance_rows * layer->width)))
        return CAL_FAIL(err, CAL_EINVALID, "%s a value that is not finite",
                        isinf(peak) ? "it has" : "its drift has");
    /* Past 1e15 the squared errors overflow. */
    double most = fmin(1e15, cal_float_format(job->scale_type)->greatest * job->levels.greatest /
                                 job->global_scale * (1 + 1e-6));
    if (peak > most)
        return CAL_FAIL(err, CAL_EINVALID, "it reaches %g, and %s holds at most %g here", peak,
                        format->name, most);
    return 0;
}

int cal_round_blocks(const struct cal_blas *blas, const struct cal_block_layer *layer,
                     struct cal_block_codes *out, struct cal_error *err)
{
    const struct cal_format *format = layer->format;
    struct job job = {blas,
                      layer,
                      out,
                      cal_levels_of(format->storage),
                      format->scale ? format->scale : layer->expressed,
                      format->global_scale ? (float)layer->global_scale : 1,
                      .block = format->block ? (size_t)format->block : layer->width};
    int rc = verify(&job, err);
    if (rc)
        return rc;
    job.n_blocks = layer->width / job.block;
    /* A larger tile reads the factor less often, and a smaller one leaves no thread idle. With a
     * Fisher matrix its size bears on the result, so the threads have no say. */
    size_t least = layer->fisher ? 1 : CAL_MAX(blas->threads(), 4);
    size_t n_tiles = CAL_MAX(divide_up(layer->n_rows, layer->fisher ? TILE : TILE / 2), least);
    job.tile_rows = divide_up(layer->n_rows, n_tiles * CAL_STRIP) * CAL_STRIP;
    n_tiles = divide_up(layer->n_rows, job.tile_rows);
    job.outcomes = calloc(n_tiles, sizeof *job.outcomes);
    job.drift_weights = calloc(layer->width, sizeof *job.drift_weights);
    if (!job.outcomes || !job.drift_weights)
        rc = CAL_FAIL_NOMEM(err);
    else if (layer->drift)
        rc = cal_weigh_drift(blas, layer, job.drift_weights, err);
    if (!rc)
        blas->each(n_tiles, run_tile, &job);
    out->noise = 0;
    for (size_t i = 0; !rc && i < n_tiles; i++) {
        out->noise += job.outcomes[i].noise * (layer->factor ? layer->factor->unit : 1);
        if (job.outcomes[i].rc)
            rc = CAL_FAIL(err, job.outcomes[i].rc, "%s", job.outcomes[i].err.message);
    }
    free(job.drift_weights);
    free(job.outcomes);
    if (!rc && isinf(out->noise))
        return CAL_FAIL(err, CAL_EINVALID,
                        "its errors overflow; its Gram matrix or its drift is out of scale");
    return rc;
}
