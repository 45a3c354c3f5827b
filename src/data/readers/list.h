/* A flat list of words or tags, in any of the ways that it comes to stand in a file: as JSON, as
 * Python or NumPy prints it, or with only white space between its items. */
#ifndef SW_DATA_READERS_LIST_H
#define SW_DATA_READERS_LIST_H

#include "data/readers/json_scan.h"

/* Whether the text is in brackets, and isn't just a word in them, such as [neutral]. */
bool sw_is_bracketed_list(sw_json_span text);

/* Appends each item of valid UTF-8 text, and a zero byte after it. A null is an empty item.
 * Messages call the list `name`. */
sw_status sw_list_read(sw_json_span text, const char *name, sw_buffer *out, size_t *count);

#endif
