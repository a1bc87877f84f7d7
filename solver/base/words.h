/* words.h: lists of names as one string, with spaces between them. */
#ifndef CAL_WORDS_H
#define CAL_WORDS_H

#include "solver/base/text.h"

/* Takes the next word off a list, which may be NULL; of size 0 at the end. */
struct cal_text cal_next_word(const char **list);

/* The place of a word in a list, or -1; and the word at a place. */
int cal_word_index(const char *list, struct cal_text word);
struct cal_text cal_word_at(const char *list, int index);

#endif
