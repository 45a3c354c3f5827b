/* One line of JSON Lines as a record. */
#ifndef SW_DATA_JSON_RECORD_H
#define SW_DATA_JSON_RECORD_H

#include "base/json.h"
#include "data/ids.h"
#include "data/records.h"

/* Holds what the last record points to. Start from {0}. */
typedef struct sw_json_record_store {
    json_t *object;
    sw_ids ids, labels, scratch;
} sw_json_record_store;

sw_status sw_json_record_parse(sw_json_record_store *store, const char *line, size_t size,
                               const char *text_column, sw_record *out);
void sw_json_record_store_free(sw_json_record_store *store);

#endif
