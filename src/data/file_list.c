#include "data/file_list.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "data/folder.h"
#include "data/pattern.h"
#include "data/readers/binary.h"
#include "data/splits.h"

static bool ends_with(const char *text, size_t size, const char *ending)
{
    size_t length = strlen(ending);
    return size >= length && strncasecmp(text + size - length, ending, length) == 0;
}

static const char *const packings[] = {".gz", ".zst", ".zstd", ".xz", ""};

size_t sw_packed_ending_size(const char *path)
{
    for (size_t i = 0; i < SW_COUNT_OF(packings); i++)
        if (ends_with(path, strlen(path), packings[i])) return strlen(packings[i]);
    return 0;
}

bool sw_has_extension(const char *path, const char *extension)
{
    return ends_with(path, strlen(path) - sw_packed_ending_size(path), extension);
}

sw_data_format sw_format_by_name(const char *path)
{
    static const struct {
        const char *extension;
        sw_data_format format;
    } formats[] = {{".txt", SW_FORMAT_TEXT},    {".jsonl", SW_FORMAT_JSON},
                   {".ndjson", SW_FORMAT_JSON}, {".json", SW_FORMAT_JSON},
                   {".csv", SW_FORMAT_CSV},     {".tsv", SW_FORMAT_TSV},
                   {".tab", SW_FORMAT_TSV}};
    for (size_t i = 0; i < SW_COUNT_OF(formats); i++)
        if (sw_has_extension(path, formats[i].extension)) return formats[i].format;
    return SW_FORMAT_AUTO;
}

bool sw_is_named_as_data(const char *path)
{
    return sw_format_by_name(path) || sw_binary_by_name(path) || sw_packed_ending_size(path);
}

const char *sw_data_file_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

void sw_source_label(const sw_data_source *source, char *out, size_t capacity)
{
    snprintf(out, capacity, source->path_count > 1 ? "%s and %zu more" : "%s",
             sw_data_file_name(source->paths[0]), source->path_count - 1);
}

sw_status sw_file_list_add(sw_file_list *list, const char *path, const struct stat *info,
                           bool is_from_folder)
{
    SW_TRY(sw_reserve(&list->files, &list->capacity, list->count + 1, sizeof *list->files));
    sw_data_file file = {.path = sw_strdup(path), .size = -1, .is_from_folder = is_from_folder};
    if (!file.path) return SW_ERR_MEMORY;
    if (sw_is_named_as_data(path)) file.split = sw_split_by_name(sw_path_name(path));
    if (info && S_ISREG(info->st_mode)) {
        file.size = info->st_size;
        file.device = info->st_dev;
        file.inode = info->st_ino;
    }
    list->files[list->count++] = file;
    return SW_OK;
}

static sw_status add_paths(const sw_data_source *source, sw_file_list *list)
{
    for (size_t i = 0; i < source->path_count; i++) {
        const char *path = source->paths[i];
        struct stat info;
        if (strcmp(path, "-") == 0)
            SW_TRY(sw_file_list_add(list, path, NULL, false));
        else if (sw_is_pattern(path))
            SW_TRY(sw_folder_list_matches(source, path, list));
        else if (stat(path, &info) != 0)
            return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot open %s", path);
        else
            SW_TRY(S_ISDIR(info.st_mode) ? sw_folder_list(source, path, list)
                                         : sw_file_list_add(list, path, &info, false));
    }
    return SW_OK;
}

static int by_identity(const void *left_file, const void *right_file)
{
    const sw_data_file *left = left_file, *right = right_file;
    if (left->device != right->device) return left->device < right->device ? -1 : 1;
    return (left->inode > right->inode) - (left->inode < right->inode);
}

static bool is_among(const sw_data_file *file, const sw_file_list *sorted)
{
    return file->size >= 0 && sorted->count > 0 &&
           bsearch(file, sorted->files, sorted->count, sizeof *file, by_identity) != NULL;
}

typedef struct held_files {
    sw_file_list given, copies;
} held_files;

/* A copy is known by its name alone, so one that was asked for by name is trained on. */
static bool is_held_out(const sw_data_file *file, const held_files *sorted)
{
    return is_among(file, &sorted->given) ||
           (file->is_from_folder && is_among(file, &sorted->copies));
}

static void sort(sw_file_list *list)
{
    if (list->count > 0) qsort(list->files, list->count, sizeof *list->files, by_identity);
}

static void leave_out(const sw_data_source *source, held_files *held_out, sw_file_list *list)
{
    sort(&held_out->given);
    sort(&held_out->copies);
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (is_held_out(&list->files[i], held_out) && count++ == 0) first = list->files[i].path;
    if (count == 0) return;
    if (count == list->count) {
        sw_observer_noticef(&source->observer,
                            "%s: all of --data is also in --eval-data, so it is not held out",
                            first);
        return;
    }
    char more[48] = "";
    if (count > 1) snprintf(more, sizeof more, " and %zu more", count - 1);
    sw_observer_noticef(&source->observer, "%s%s: left out of --data, for being in --eval-data",
                        first, more);
    size_t kept_count = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (is_held_out(&list->files[i], held_out))
            sw_free(list->files[i].path);
        else
            list->files[kept_count++] = list->files[i];
    }
    list->count = kept_count;
    list->held_out_count = count;
}

static sw_status add_packings(const char *path, size_t size, const char *extension,
                              sw_file_list *list)
{
    for (size_t i = 0; i < SW_COUNT_OF(packings); i++) {
        sw_path copy;
        struct stat info;
        if (sw_path_format(&copy, "%.*s%s%s", (int)size, path, extension, packings[i]) == SW_OK &&
            stat(copy.text, &info) == 0)
            SW_TRY(sw_file_list_add(list, copy.text, &info, false));
    }
    return SW_OK;
}

/* What packing or unpacking a file leaves beside it, or converting one from Parquet or Arrow. */
static sw_status add_copies(const char *path, sw_file_list *list)
{
    static const char *const extensions[] = {SW_CONVERTED_EXTENSIONS};
    size_t size = strlen(path) - sw_packed_ending_size(path);
    if (sw_format_by_name(path)) return add_packings(path, size, "", list);
    if (sw_binary_by_name(path) != &sw_binary_columnar) return SW_OK;
    size = (size_t)((const char *)memrchr(path, '.', size) - path);
    for (size_t i = 0; i < SW_COUNT_OF(extensions); i++)
        SW_TRY(add_packings(path, size, extensions[i], list));
    return SW_OK;
}

/* Whoever gives the same files twice means to evaluate on the training data. With a folder, they
 * may count on its splits. */
static bool holds_out_itself(const sw_data_source *source, const sw_file_list *list)
{
    if (source->held_out_count != source->path_count || list->files[0].is_from_folder) return false;
    for (size_t i = 0; i < source->path_count; i++)
        if (strcmp(source->paths[i], source->held_out_paths[i]) != 0) return false;
    return true;
}

static sw_status hold_out(const sw_data_source *source, sw_file_list *list)
{
    if (holds_out_itself(source, list)) return SW_OK;
    sw_data_source other = *source;
    other.paths = source->held_out_paths;
    other.path_count = source->held_out_count;
    other.is_for_evaluation = true;
    other.observer = (sw_observer){0}; /* they are listed again when they are read */
    held_files held_out = {0};
    sw_status status = add_paths(&other, &held_out.given);
    for (size_t i = 0; status == SW_OK && i < held_out.given.count; i++)
        status = add_copies(held_out.given.files[i].path, &held_out.copies);
    if (status == SW_OK) leave_out(source, &held_out, list);
    sw_file_list_free(&held_out.given);
    sw_file_list_free(&held_out.copies);
    return status;
}

sw_status sw_file_list_make(const sw_data_source *source, sw_file_list *list)
{
    *list = (sw_file_list){0};
    if (source->path_count == 0) return SW_FAIL(SW_ERR_INPUT, "no data file was given");
    SW_TRY(add_paths(source, list));
    SW_TRY(hold_out(source, list));
    sw_splits_warn_of_mixing(source, list);
    for (size_t i = 0; i < list->count && list->total_bytes >= 0; i++)
        list->total_bytes = list->files[i].size < 0 ? -1 : list->total_bytes + list->files[i].size;
    return SW_OK;
}

void sw_file_list_free(sw_file_list *list)
{
    for (size_t i = 0; i < list->count; i++) sw_free(list->files[i].path);
    sw_free(list->files);
    *list = (sw_file_list){0};
}
