/* binning.h: which bin of a histogram a float32 falls in: its exponent and 5 mantissa bits. */
#ifndef CAL_BINNING_H
#define CAL_BINNING_H

enum {
    CAL_BIN_SHIFT = 18,        /* the bits of |value|, shifted by this, are its bin */
    CAL_BINS_A_SIDE = 255 * 32 /* the finite ones */
};

#endif
