/* A Python process that does one job for us, such as reading Parquet. A job is a module in
 * shardwright_helper/ with a function `run(channel)`; see channel.py for that side.
 *
 * Any thread may use a helper, one at a time. It ends with this process, however that ends. After
 * a failure it can only be stopped. Nothing here is collective. */
#ifndef SW_DATA_HELPER_HELPER_H
#define SW_DATA_HELPER_HELPER_H

#include "base/buffer.h"

#define SW_HELPER_MAX_MESSAGE_BYTES (1 << 30)

typedef struct sw_helper sw_helper;

/* Returns once the module `job` is imported. `purpose`, such as "reading Parquet", starts messages.
 * If Python or a package is missing, that is SW_ERR_INPUT, with the command that installs it.
 * Borrows both strings. Release `*out` with sw_helper_stop(); it is NULL on failure. */
sw_status sw_helper_start(const char *job, const char *purpose, sw_helper **out);
/* Kills the process and waits for it. Accepts NULL. */
void sw_helper_stop(sw_helper *helper);

/* These two give SW_ERR_INPUT if the job raised InputError, with its text, or if the helper died or
 * was silent for `timeout_s`: what it was given is the likely cause. Take the answers to a message
 * before sending the next, or both sides may wait to write. */
sw_status sw_helper_send(sw_helper *helper, const void *bytes, size_t size, double timeout_s);
/* Replaces the contents of `message`. */
sw_status sw_helper_receive(sw_helper *helper, sw_buffer *message, double timeout_s);

#endif
