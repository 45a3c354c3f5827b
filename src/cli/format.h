/* Numbers as people read them. */
#ifndef SW_CLI_FORMAT_H
#define SW_CLI_FORMAT_H

#include <stdint.h>

typedef struct cli_text {
    char text[32];
} cli_text;

cli_text cli_format_count(int64_t count);     /* 1,234,567; not negative */
cli_text cli_format_bytes(int64_t bytes);     /* 1.23 GB, in powers of 1000 */
cli_text cli_format_duration(double seconds); /* 1:02:03 or 2:03 */

static inline const char *cli_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
