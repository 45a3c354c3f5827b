/* Jansson, with errors that name the file, line and key. All failures are SW_ERR_INPUT or
 * SW_ERR_MEMORY. `source` is what a message calls the text, usually its path. */
#ifndef SW_BASE_JSON_H
#define SW_BASE_JSON_H

#include <jansson.h>

#include "base/buffer.h"

#define SW_JSON_FILE_LIMIT_BYTES (256 << 20)

/* The text must be one object with no repeated key. Release `*out` with json_decref(). */
sw_status sw_json_parse(const char *text, size_t size, const char *source, json_t **out);
/* These two allow a byte-order mark. */
sw_status sw_json_parse_file(const sw_buffer *contents, const char *path, json_t **out);
sw_status sw_json_read(const char *path, json_t **out);

/* Appends the text of `value`. A NULL value, as from a failed json_pack(), is SW_ERR_MEMORY. */
sw_status sw_json_dump(const json_t *value, size_t jansson_flags, sw_buffer *out);
/* The same as a file holds it: indented, and with a final newline. */
sw_status sw_json_dump_file(const json_t *value, sw_buffer *out);
/* Writes such text, atomically and durably. */
sw_status sw_json_write(const char *path, const json_t *value);

/* The member, or NULL if it is absent or null, or if `object` is. */
json_t *sw_json_member(const json_t *object, const char *key);
sw_status sw_json_require(const json_t *object, const char *key, const char *source);

/* A member that is absent or null leaves `*out` as it was, so set the default first. One of another
 * type is an error. Strings, arrays and objects are borrowed from `object`. */
sw_status sw_json_get_int(const json_t *object, const char *key, const char *source, int64_t min,
                          int64_t max, int64_t *out);
sw_status sw_json_get_number(const json_t *object, const char *key, const char *source,
                             double *out);
sw_status sw_json_get_bool(const json_t *object, const char *key, const char *source, bool *out);
sw_status sw_json_get_string(const json_t *object, const char *key, const char *source,
                             const char **out);
sw_status sw_json_get_array(const json_t *object, const char *key, const char *source,
                            json_t **out);
sw_status sw_json_get_object(const json_t *object, const char *key, const char *source,
                             json_t **out);

#endif
