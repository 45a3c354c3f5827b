/* Which columns of a table, or members of a JSON object, hold a record. */
#ifndef SW_DATA_READERS_COLUMNS_H
#define SW_DATA_READERS_COLUMNS_H

#include "base/buffer.h"
#include "data/records.h"

#define SW_NO_COLUMN SIZE_MAX

/* All but `text` may be SW_NO_COLUMN. */
typedef struct sw_columns {
    size_t prompt;
    size_t input;   /* what an "instruction" is about, as in Alpaca: the prompt's second half */
    size_t text;    /* the completion, if there is a prompt */
    size_t verdict; /* whether that is a good one, as in KTO */
    bool is_by_name;
} sw_columns;

/* Names match whatever their case and the spaces around them, though an exact match wins. The
 * source may also give a column's number, from 1. */
sw_status sw_columns_choose(const sw_data_source *source, const char *const *names, size_t count,
                            sw_columns *out);

/* Whether a flag names a column. */
bool sw_columns_are_chosen(const sw_data_source *source);
/* Whether one of the names is among those that the choice looks for. */
bool sw_columns_are_mentioned(const sw_data_source *source, const char *const *names, size_t count);
/* Whether the names match, whatever the case of `name` and the spaces around it. */
bool sw_column_is_called(const char *name, const char *wanted);

/* Puts a record's text together in `joined`, which `append` adds a column's text to. */
sw_status sw_columns_join(const sw_columns *columns,
                          sw_status (*append)(void *context, size_t column, sw_buffer *out),
                          void *context, sw_buffer *joined, sw_record *out);
/* Refuses a completion that is labelled false. */
sw_status sw_columns_check_verdict(const char *value, size_t size);

/* Makes the column list of sw_record_notes. A column without a name goes by its number. */
sw_status sw_columns_list(const sw_columns *columns, const char *const *names, size_t count,
                          sw_buffer *list);
sw_status sw_column_list_add(sw_buffer *list, sw_column_role role, const char *name);

#endif
