/* The files that a source's paths stand for. */
#ifndef SW_DATA_FILE_LIST_H
#define SW_DATA_FILE_LIST_H

#include "data/records.h"

typedef enum sw_split {
    SW_SPLIT_NONE,
    SW_SPLIT_TRAIN,
    SW_SPLIT_VALIDATION,
    SW_SPLIT_TEST,
    SW_SPLIT_COUNT
} sw_split;

typedef struct sw_data_file {
    char *path;
    int64_t size; /* negative for what can be read only once, such as a pipe */
    uint64_t device, inode;
    bool is_from_folder; /* or from a pattern */
    sw_split split;
} sw_data_file;

typedef struct sw_file_list {
    sw_data_file *files;
    size_t count, capacity;
    int64_t total_bytes;   /* negative if one size is */
    size_t held_out_count; /* files that are not in the list for that reason */
} sw_file_list;

/* A folder gives the data files in and below it, in the order of their names' bytes, and a pattern
 * what it matches. Held-out files are left out, unless there are no others. Free `list` whatever
 * the outcome. */
sw_status sw_file_list_make(const sw_data_source *source, sw_file_list *list);
/* `info` is NULL for standard input. */
sw_status sw_file_list_add(sw_file_list *list, const char *path, const struct stat *info,
                           bool is_from_folder);
void sw_file_list_free(sw_file_list *list);

/* What a file that was converted from another format may be called. */
#define SW_CONVERTED_EXTENSIONS ".jsonl", ".json", ".csv", ".tsv", ".txt"

/* Whether the name ends so, in any case, and but for an ending such as .gz. */
bool sw_has_extension(const char *path, const char *extension);
/* The size of such an ending, or 0. */
size_t sw_packed_ending_size(const char *path);
/* SW_FORMAT_AUTO if the extension says nothing. */
sw_data_format sw_format_by_name(const char *path);
/* True of test.csv and test.parquet, and not of test.py. */
bool sw_is_named_as_data(const char *path);

/* What messages call a file, and all of a source. */
const char *sw_data_file_name(const char *path);
void sw_source_label(const sw_data_source *source, char *out, size_t capacity);

#endif
