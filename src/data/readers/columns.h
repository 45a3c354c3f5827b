/* Which columns of a table, or members of a JSON object, hold a record. */
#ifndef SW_DATA_READERS_COLUMNS_H
#define SW_DATA_READERS_COLUMNS_H

#include "data/records.h"

#define SW_NO_COLUMN SIZE_MAX

typedef struct sw_columns {
    size_t prompt; /* or SW_NO_COLUMN */
    size_t text;   /* the completion, if there is a prompt */
    bool is_by_name;
} sw_columns;

/* Names match whatever their case and the spaces around them, though an exact match wins. The
 * source may also give a column's number, from 1. */
sw_status sw_columns_choose(const sw_data_source *source, const char *const *names, size_t count,
                            sw_columns *out);

/* Whether one of the names is among those that the choice looks for. */
bool sw_columns_are_mentioned(const sw_data_source *source, const char *const *names, size_t count);

#endif
