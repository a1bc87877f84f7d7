/* word.h: reads one of a few fixed words. */
#ifndef CAL_PROTO_WORD_H
#define CAL_PROTO_WORD_H

#include "proto/read.h"

/* Reads one of `words`, which have a space between them, as its place among them. */
struct cal_word {
    const char *words;
    int index;
};

cal_reader cal_read_word; /* struct cal_word */

#define CAL_SCHEME_WORDS "per-layer per-axis sub-channel"

#endif
