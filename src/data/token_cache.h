/* Where tokenized data is kept between runs, as files IDENTITY-STAMP.tokens. The identity is a hash
 * of the paths, the options, the given labels, the chat template and the tokenizer, and the stamp
 * one of each file's name, size, inode and times of change. An entry is written under IDENTITY.lock
 * and renamed into place, and never changes. Whoever uses one holds a shared lock on it, which
 * keeps it from being removed. */
#ifndef SW_DATA_TOKEN_CACHE_H
#define SW_DATA_TOKEN_CACHE_H

#include "data/chat_template.h"
#include "data/file_list.h"
#include "data/token_store.h"

/* Less is tokenized in a moment, and not kept. */
#define SW_CACHE_MIN_BYTES (1 << 20)
#define SW_CACHE_IDLE_DAYS 30

/* Writes samples to a store, and finishes it. */
typedef sw_status (*sw_store_filler)(const sw_data_source *source, const sw_file_list *list,
                                     const sw_token_rules *rules, sw_chat_template *chat_template,
                                     sw_token_store *store);

/* Whether a file of this name is an entry, its temporary or its lock. */
bool sw_is_token_cache_name(const char *name);

/* Opens an entry, or leaves `store` as {0}. */
bool sw_token_cache_open(const char *entry, sw_token_store *store);

/* Opens the cached store, or else has it filled and keeps it. `entry` is its path. One that isn't
 * kept has a path only if the rules ask for its whereabouts, and only while it is open.
 * Free `store`, which starts as {0}, whatever the outcome. `chat_template` may be NULL. */
sw_status sw_token_cache_get(const sw_data_source *source, const sw_file_list *list,
                             const sw_token_rules *rules, sw_chat_template *chat_template,
                             sw_store_filler fill, sw_token_store *store, sw_path *entry);

#endif
