/* What one label says, however it is written. */
#ifndef SW_DATA_LABELS_SPELLING_H
#define SW_DATA_LABELS_SPELLING_H

#include "base/error.h"

#define SW_MAX_LABEL_BYTES 256

typedef struct sw_spelling {
    char name[SW_MAX_LABEL_BYTES + 1]; /* without the spaces around it */
    /* The same for 1, 1.0 and "01", and for names that differ in case or Unicode form. A single
     * letter keeps its case, since it may be what a class is about. */
    char key[4 * SW_MAX_LABEL_BYTES + 1];
    bool is_number, is_whole;
    bool has_point; /* or an exponent */
    double number;
} sw_spelling;

/* `text` is valid UTF-8. One that is too long for a label is refused. */
sw_status sw_spelling_read(const char *text, sw_spelling *out);

/* Whether it is one of the ways to write that a number is missing, such as NA. */
bool sw_name_means_no_number(const char *name);
/* Whether it is digits with commas or spaces, as a decimal number, a large one or a list is. */
bool sw_name_is_broken_number(const char *name);

#endif
