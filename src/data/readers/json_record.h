/* Makes a record of a raw one, which for JSON means parsing it. */
#ifndef SW_DATA_READERS_JSON_RECORD_H
#define SW_DATA_READERS_JSON_RECORD_H

#include "base/json.h"
#include "data/ids.h"
#include "data/readers/readers.h"

/* Holds what the last record points to. One for each thread; start from {0}. */
typedef struct sw_json_record_store {
    json_t *object;
    sw_ids ids, labels, scratch;
    const char **keys;
    size_t key_capacity;
    sw_buffer joined;
} sw_json_record_store;

sw_status sw_raw_record_parse(sw_json_record_store *store, const sw_data_source *source,
                              const sw_raw_record *raw, sw_record *out);
void sw_json_record_store_free(sw_json_record_store *store);

/* Sees a file's records in order, so that one that has lost its text doesn't pass off the only
 * other field as that. Start from {0}. */
typedef struct sw_key_watch {
    const char *file;
    int64_t line;
    uint64_t implied_key;
} sw_key_watch;

sw_status sw_key_watch_check(sw_key_watch *watch, const sw_raw_record *raw, uint64_t implied_key);

#endif
