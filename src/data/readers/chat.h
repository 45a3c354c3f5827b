/* Tells chats from texts, and gathers what the chat template needs of a record. */
#ifndef SW_DATA_READERS_CHAT_H
#define SW_DATA_READERS_CHAT_H

#include "data/readers/columns.h"

/* Whether the text is a list of turns, as JSON or as Python prints it. */
bool sw_is_chat(const char *text, size_t size);
/* Whether chats usually go by this name. */
bool sw_is_chat_name(const char *name);
/* Whether these are the columns of Alpaca or Dolly. */
bool sw_columns_are_instructions(const char *const *names, size_t count);

/* Whether the record has a chat in a string, where it would otherwise have its text. The first
 * record of a file decides that for all: a chat further down may be one document among others. */
sw_status sw_chat_strings_detect(const sw_data_source *source, const sw_fields *fields,
                                 bool *has_chat_strings);

/* Makes all of a record, with its column list, if it is a chat, and else leaves `out` as it is.
 * `plain` has the columns that it would have as a text or a pair, or is NULL if it can't be one. */
sw_status sw_chat_read(const sw_data_source *source, const sw_fields *fields,
                       const sw_columns *plain, bool has_chat_strings, sw_record_parts *parts,
                       sw_record *out);

#endif
