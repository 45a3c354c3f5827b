#include "data/tokenizer/string_map.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

#define MAX_ENTRIES (UINT32_C(1) << 30)

typedef struct sw_string_slot {
    uint32_t hash;
    uint32_t entry; /* its index plus one, or 0 in a free slot */
} slot;

/* The key's slot, or the free one where it belongs. */
static slot *probe(const sw_string_map *map, const char *key, size_t size, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        slot *candidate = &map->slots[at & (map->slot_count - 1)];
        if (candidate->entry == 0) return candidate;
        if (candidate->hash != hash) continue;
        const sw_string_entry *entry = &map->entries[candidate->entry - 1];
        if (entry->key_size == size && memcmp(sw_string_map_key(map, entry), key, size) == 0)
            return candidate;
    }
}

const sw_string_entry *sw_string_map_find(const sw_string_map *map, const char *key, size_t size)
{
    if (map->count == 0) return NULL;
    uint32_t entry = probe(map, key, size, (uint32_t)XXH3_64bits(key, size))->entry;
    return entry ? &map->entries[entry - 1] : NULL;
}

/* Keeps at least half of the slots free. */
static sw_status make_room(sw_string_map *map)
{
    if (map->count >= MAX_ENTRIES) return SW_FAIL(SW_ERR_MEMORY, "too many distinct strings");
    SW_TRY(sw_reserve(&map->entries, &map->capacity, map->count + 1, sizeof *map->entries));
    if (2 * map->count < map->slot_count) return SW_OK;
    size_t slot_count = map->slot_count ? 2 * map->slot_count : 16;
    slot *slots = sw_calloc(slot_count, sizeof *slots);
    if (!slots) return SW_ERR_MEMORY;
    for (size_t i = 0; i < map->slot_count; i++) {
        if (map->slots[i].entry == 0) continue;
        size_t at = map->slots[i].hash;
        while (slots[at & (slot_count - 1)].entry != 0) at++;
        slots[at & (slot_count - 1)] = map->slots[i];
    }
    sw_free(map->slots);
    map->slots = slots;
    map->slot_count = slot_count;
    return SW_OK;
}

sw_string_entry *sw_string_map_insert(sw_string_map *map, const char *key, size_t size)
{
    if (make_room(map) != SW_OK) return NULL;
    uint32_t hash = (uint32_t)XXH3_64bits(key, size);
    slot *place = probe(map, key, size, hash);
    if (place->entry == 0) {
        size_t offset = map->keys.size;
        if (sw_buffer_append(&map->keys, key, size) != SW_OK ||
            sw_buffer_append(&map->keys, "", 1) != SW_OK)
            return NULL;
        map->entries[map->count++] = (sw_string_entry){offset, size, 0};
        *place = (slot){hash, (uint32_t)map->count};
        if (size > map->longest_key) map->longest_key = size;
    }
    return &map->entries[place->entry - 1];
}

sw_status sw_string_map_set(sw_string_map *map, const char *key, size_t size, int64_t value)
{
    sw_string_entry *entry = sw_string_map_insert(map, key, size);
    if (!entry) return SW_ERR_MEMORY;
    entry->value = value;
    return SW_OK;
}

void sw_string_map_free(sw_string_map *map)
{
    sw_buffer_free(&map->keys);
    sw_free(map->entries);
    sw_free(map->slots);
    *map = (sw_string_map){0};
}
