/* Numbers as people read them. */
#ifndef SW_TRAIN_FORMAT_H
#define SW_TRAIN_FORMAT_H

#include "base/numbers.h"

typedef struct sw_text {
    char text[32];
} sw_text;

sw_text sw_format_count(int64_t count);     /* 1,234,567; not negative */
sw_text sw_format_bytes(int64_t bytes);     /* 1.23 GB, in powers of 1000 */
sw_text sw_format_duration(double seconds); /* 1:02:03 or 2:03 */

#endif
