/* tokenize --labels */
#ifndef SW_CLI_SAMPLES_H
#define SW_CLI_SAMPLES_H

#include "base/file.h"
#include "cli/options.h"

/* Writes a comma after each number, in at most CLI_ID_BYTES in all, and returns the end. */
#define CLI_ID_BYTES (sizeof "-2147483648," - 1)
char *cli_write_ids(char *out, const int32_t *ids, size_t count);

/* Prints, in the files' order, the samples of a first epoch of the model in `folder`. */
sw_status cli_print_samples(const cli_options *options, const sw_path *folder,
                            const sw_paths *paths, int thread_count, const sw_observer *observer);

#endif
