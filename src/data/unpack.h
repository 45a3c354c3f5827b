/* Unpacks gzip, zstd and xz, also several packed pieces in a row. Messages leave out the file's
 * name. */
#ifndef SW_DATA_UNPACK_H
#define SW_DATA_UNPACK_H

#include "base/error.h"

/* How far back packed data may refer, and so the memory that unpacking takes. */
#define SW_MAX_WINDOW_LOG2 28

typedef struct sw_unpacker sw_unpacker;

/* What is left of some bytes, or of the room for them. */
typedef struct sw_byte_range {
    uint8_t *at;
    size_t size;
} sw_byte_range;

/* `*out` is NULL if data that starts so is not packed. Release it with sw_unpacker_destroy(). */
sw_status sw_unpacker_create(sw_byte_range start, sw_unpacker **out);
/* Accepts NULL. */
void sw_unpacker_destroy(sw_unpacker *unpacker);

/* Advances both ranges. `out` has room, and `in` is empty only once the input has ended. */
sw_status sw_unpacker_run(sw_unpacker *unpacker, sw_byte_range *in, sw_byte_range *out,
                          bool *ended);
/* Whether it has ended at other bytes that follow gzip data, as the gzip command does. */
bool sw_unpacker_has_surplus(const sw_unpacker *unpacker);

#endif
