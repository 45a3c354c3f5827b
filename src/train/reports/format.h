/* Numbers and text as people read them. */
#ifndef SW_TRAIN_REPORTS_FORMAT_H
#define SW_TRAIN_REPORTS_FORMAT_H

#include <stdio.h>

#include "base/numbers.h"

typedef struct sw_text {
    char text[32];
} sw_text;

sw_text sw_format_count(int64_t count);     /* 1,234,567; not negative */
sw_text sw_format_bytes(int64_t bytes);     /* 1.23 GB, in powers of 1000 */
sw_text sw_format_duration(double seconds); /* 1:02:03 or 2:03 */

/* Files, servers and names bring text that must not steer a terminal. This gives the size in bytes
 * of the character that `text` starts with, or 0 for a control character, a broken one or the end.
 */
size_t sw_printable_size(const char *text);
/* Writes `text` with a question mark for each byte that isn't printable or one of `kept`. */
void sw_put_printable(const char *text, const char *kept, FILE *to);

#endif
