/* Which columns of a table, or members of a JSON object, hold a record. */
#ifndef SW_DATA_READERS_COLUMNS_H
#define SW_DATA_READERS_COLUMNS_H

#include "data/readers/fields.h"
#include "data/records.h"

#define SW_NO_COLUMN SIZE_MAX

/* All but `text` may be SW_NO_COLUMN. */
typedef struct sw_columns {
    size_t prompt;
    size_t input;   /* what an "instruction" is about, as in Alpaca: the prompt's second half */
    size_t text;    /* the completion, if there is a prompt */
    size_t verdict; /* whether that is a good one, as in KTO */
    size_t second, label; /* a classifier's */
    bool is_by_name;
} sw_columns;

static inline sw_columns sw_no_columns(void)
{
    return (sw_columns){SW_NO_COLUMN, SW_NO_COLUMN, SW_NO_COLUMN, SW_NO_COLUMN,
                        SW_NO_COLUMN, SW_NO_COLUMN, true};
}

/* What a record that was put together from columns points to. Start from {0}. */
typedef struct sw_record_parts {
    sw_buffer text, label_text, column_list, scratch;
} sw_record_parts;

void sw_record_parts_free(sw_record_parts *parts);

/* For a language model. Names match whatever their case and the spaces around them, though an exact
 * match wins. The source may also give a column's number, from 1. */
sw_status sw_columns_choose(const sw_data_source *source, const char *const *names, size_t count,
                            sw_columns *out);

/* Whether a flag names a column. */
bool sw_columns_are_chosen(const sw_data_source *source);
/* Whether one of the names is among those that the choice looks for. */
bool sw_columns_are_mentioned(const sw_data_source *source, const char *const *names, size_t count);
/* Whether the names match, whatever the case of `name` and the spaces around it. */
bool sw_column_is_called(const char *name, const char *wanted);
/* The same for a list that ends with NULL. */
bool sw_column_is_among(const char *name, const char *const *wanted);
/* Or SW_NO_COLUMN. */
size_t sw_column_find(const char *const *names, size_t count, const char *wanted);
/* Finds the one column of that name or number, or refuses and points to `flag`. */
sw_status sw_column_settle(const char *const *names, size_t count, const char *wanted,
                           const char *flag, sw_columns *columns, size_t *out);

/* Puts a record's text, or its prompt and completion, together in `joined`. */
sw_status sw_columns_join(const sw_columns *columns, const sw_fields *fields, sw_buffer *joined,
                          sw_record *out);
/* Refuses a completion that is labelled false. Takes SW_NO_COLUMN. */
sw_status sw_columns_check_verdict(const sw_fields *fields, size_t column);

/* Makes the column list of sw_record_notes. A column without a name goes by its number. */
sw_status sw_columns_list(const sw_columns *columns, const char *const *names, size_t count,
                          sw_buffer *list);
sw_status sw_column_list_add(sw_buffer *list, sw_column_role role, const char *const *names,
                             size_t column);

#endif
