/* The entry's path and the digest, or an empty path, a `list_head` and each file's `file_head` and
 * path. Paths end with a zero byte. */
#include "data/whereabouts.h"

#include <string.h>

typedef struct list_head {
    int64_t total_bytes, held_out_count;
} list_head;

typedef struct file_head {
    int64_t size, is_from_folder, split;
} file_head;

sw_status sw_whereabouts_write(const char *entry, uint64_t digest, const sw_file_list *list,
                               sw_buffer *out)
{
    SW_TRY(sw_buffer_append(out, entry, strlen(entry) + 1));
    if (entry[0]) return sw_buffer_append(out, &digest, sizeof digest);
    list_head head = {list->total_bytes, (int64_t)list->held_out_count};
    SW_TRY(sw_buffer_append(out, &head, sizeof head));
    for (const sw_data_file *file = list->files; file < list->files + list->count; file++) {
        file_head facts = {file->size, file->is_from_folder, file->split};
        SW_TRY(sw_buffer_append(out, &facts, sizeof facts));
        SW_TRY(sw_buffer_append(out, file->path, strlen(file->path) + 1));
    }
    return SW_OK;
}

sw_status sw_whereabouts_read(const sw_buffer *whereabouts, sw_path *entry, uint64_t *digest,
                              sw_file_list *list)
{
    SW_TRY(sw_path_format(entry, "%s", whereabouts->data));
    const char *at = whereabouts->data + 1, *end = whereabouts->data + whereabouts->size;
    if (entry->text[0]) {
        memcpy(digest, end - sizeof *digest, sizeof *digest);
        return SW_OK;
    }
    list_head head;
    memcpy(&head, at, sizeof head);
    list->total_bytes = head.total_bytes;
    list->held_out_count = (size_t)head.held_out_count;
    for (at += sizeof head; at < end; at += strlen(at) + 1) {
        file_head facts;
        memcpy(&facts, at, sizeof facts);
        at += sizeof facts;
        SW_TRY(sw_file_list_add(list, at, NULL, facts.is_from_folder));
        list->files[list->count - 1].size = facts.size;
        list->files[list->count - 1].split = (sw_split)facts.split;
    }
    return SW_OK;
}
