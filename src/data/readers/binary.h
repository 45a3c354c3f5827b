/* Tells files that aren't text, and says what they are. Messages leave out the file's name. */
#ifndef SW_DATA_READERS_BINARY_H
#define SW_DATA_READERS_BINARY_H

#include "base/buffer.h"

typedef struct sw_binary_kind {
    const char *what;    /* follows "the file is" */
    const char *way_out; /* an order, such as "unpack it" */
    bool holds_records;  /* nearly always, where an archive or an array may be anything */
} sw_binary_kind;

extern const sw_binary_kind sw_binary_token_ids, sw_binary_unknown, sw_binary_idx;
/* Parquet or Arrow, which have a reader of their own. */
extern const sw_binary_kind sw_binary_columnar;

/* These give NULL where they know none. An ending such as .zst is looked through. */
const sw_binary_kind *sw_binary_by_name(const char *path);
const sw_binary_kind *sw_binary_by_signature(const sw_buffer *start);

/* Whether UTF-8, valid or not, has more control characters than any text does. */
bool sw_has_many_controls(const char *text, size_t size);
bool sw_has_many_zeros(const char *text, size_t size);

sw_status sw_refuse_binary(const sw_binary_kind *kind);

#endif
