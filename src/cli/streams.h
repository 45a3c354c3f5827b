/* The process's standard streams. */
#ifndef SW_CLI_STREAMS_H
#define SW_CLI_STREAMS_H

#include "base/error.h"

/* Keeps a stream that was closed from lending its number to the next file that is opened, where
 * messages would then land. It still fails when used. */
sw_status cli_streams_reserve(void);

/* Prints text that came from a file or a name to standard output, with no control characters. */
void cli_print(const char *format, ...) SW_PRINTF(1, 2);

/* Fails if anything written to standard output so far was lost, with the first cause. */
sw_status cli_flush(void);

#endif
