/* Makes a record of a raw one, which for JSON means parsing it. */
#ifndef SW_DATA_READERS_JSON_RECORD_H
#define SW_DATA_READERS_JSON_RECORD_H

#include "data/readers/columns.h"
#include "data/readers/json_tokens.h"
#include "data/readers/readers.h"

/* Holds what the last record points to. One for each thread; start from {0}. */
typedef struct sw_json_record_store {
    sw_json_object object;
    sw_json_tokens tokens;
    sw_record_parts parts;
} sw_json_record_store;

/* What the first record of a file has shown. Start from {0}. */
typedef struct sw_file_probe {
    const char *file;
    bool has_chat_strings; /* see sw_chat_strings_detect() */
} sw_file_probe;

/* Must see every record, in order. */
sw_status sw_file_probe_add(sw_file_probe *probe, sw_json_record_store *store,
                            const sw_data_source *source, const sw_raw_record *raw);

sw_status sw_raw_record_parse(sw_json_record_store *store, const sw_data_source *source,
                              const sw_raw_record *raw, bool has_chat_strings, sw_record *out);
void sw_json_record_store_free(sw_json_record_store *store);

#endif
