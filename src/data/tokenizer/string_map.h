/* A hash table from byte strings to numbers, listed in the order of insertion. Start from {0}. */
#ifndef SW_DATA_TOKENIZER_STRING_MAP_H
#define SW_DATA_TOKENIZER_STRING_MAP_H

#include "base/buffer.h"

typedef struct sw_string_entry {
    size_t key_offset, key_size;
    int64_t value;
} sw_string_entry;

typedef struct sw_string_map {
    sw_buffer keys;
    sw_string_entry *entries;
    size_t count, capacity;
    size_t longest_key;
    struct sw_string_slot *slots;
    size_t slot_count;
} sw_string_map;

/* Or NULL. An entry and its key stay in place until the next insertion. */
const sw_string_entry *sw_string_map_find(const sw_string_map *map, const char *key, size_t size);
/* Finds the key, or adds a copy of it with the value 0. NULL if memory ran out. */
sw_string_entry *sw_string_map_insert(sw_string_map *map, const char *key, size_t size);
sw_status sw_string_map_set(sw_string_map *map, const char *key, size_t size, int64_t value);
void sw_string_map_free(sw_string_map *map);

/* Ends with a zero byte. */
static inline const char *sw_string_map_key(const sw_string_map *map, const sw_string_entry *entry)
{
    return map->keys.data + entry->key_offset;
}

#endif
