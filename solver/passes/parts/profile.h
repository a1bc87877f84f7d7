/* profile.h: an activation's statistics channel by channel, and the output noise of rounding one
 * channel. A tensor's own ratio is that of its large channels, while the outputs may hang on its
 * small ones. */
#ifndef CAL_PASSES_PARTS_PROFILE_H
#define CAL_PASSES_PARTS_PROFILE_H

#include "solver/passes/parts/state.h"

struct cal_channel_stats {
    double low, high, mean, variance;
    double low_tail, high_tail; /* how far past each end an unseen value is expected to lie */
    double gain, offset_gain;   /* of white noise, and of one offset to all its values */
};

struct cal_profile {
    size_t n;
    double rarity;  /* the chance that a new value lies past an end */
    bool rectified; /* its lower end is a bound */
    bool one_sided; /* its channels rest near their lower ends, and now and then fire */
    struct cal_channel_stats channels[];
};

/* The moments of `values`, with the gains of `rounded`, which is the same tensor or one that only
 * a Relu or a pool parts from it. NULL if the run lacks the moments. */
const struct cal_profile *cal_profile_new(struct cal_solver *s, uint32_t values, uint32_t rounded);

/* A tensor's own, made once. */
const struct cal_profile *cal_tensor_profile(struct cal_solver *s, uint32_t tensor);

/* The share of a channel's rounding errors that acts as one offset, as neighbouring values are
 * alike: much in an image, with its even areas, and little among tokens. */
double cal_coherence(const struct cal_facts *facts);

/* The codes of one channel: `origin` and whole steps from it, from `low` to `high`. */
struct cal_lattice {
    double step, origin, low, high;
};

/* From rounding, and from clipping values that lie further out than any that was seen. */
double cal_channel_noise(const struct cal_channel_stats *channel, double rarity,
                         struct cal_lattice lattice);

#endif
