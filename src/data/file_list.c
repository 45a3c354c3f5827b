#include "data/file_list.h"

#include <fts.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/numbers.h"

static bool ends_with(const char *text, size_t size, const char *ending)
{
    size_t length = strlen(ending);
    return size >= length && strncasecmp(text + size - length, ending, length) == 0;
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
    size_t size = strlen(path);
    if (ends_with(path, size, ".gz")) size -= strlen(".gz");
    for (size_t i = 0; i < SW_COUNT_OF(formats); i++)
        if (ends_with(path, size, formats[i].extension)) return formats[i].format;
    return SW_FORMAT_AUTO;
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

static sw_status add_file(sw_file_list *list, const char *path, int64_t size, bool is_from_folder)
{
    SW_TRY(sw_reserve(&list->files, &list->capacity, list->count + 1, sizeof *list->files));
    char *copy = sw_strdup(path);
    if (!copy) return SW_ERR_MEMORY;
    list->files[list->count++] = (sw_data_file){copy, size, is_from_folder};
    list->total_bytes = size < 0 || list->total_bytes < 0 ? -1 : list->total_bytes + size;
    return SW_OK;
}

static int by_name(const FTSENT **left, const FTSENT **right)
{
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

static sw_status add_entries(const sw_data_source *source, const char *folder, FTS *walk,
                             sw_file_list *list)
{
    size_t count_before = list->count;
    int64_t other_count = 0;
    char example[256] = "";
    for (FTSENT *entry; errno = 0, (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        if (entry->fts_level > 0 &&
            (entry->fts_name[0] == '.' || strcmp(entry->fts_name, "__MACOSX") == 0)) {
            fts_set(walk, entry, FTS_SKIP);
        } else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) {
            errno = entry->fts_errno;
            return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", entry->fts_path);
        } else if (kind == FTS_F && (source->format || sw_format_by_name(entry->fts_name))) {
            SW_TRY(add_file(list, entry->fts_path, entry->fts_statp->st_size, true));
        } else if (kind != FTS_D && kind != FTS_DP && kind != FTS_DC && other_count++ == 0) {
            snprintf(example, sizeof example, "%s", entry->fts_name);
        }
    }
    if (errno != 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", folder);
    if (list->count == count_before)
        return SW_FAIL(SW_ERR_INPUT,
                       "the folder %s has no .txt, .jsonl, .json, .csv or .tsv files; "
                       "--data-format takes files of any name",
                       folder);
    if (other_count > 0)
        sw_observer_noticef(&source->observer,
                            "%s: left out %" PRId64 " file%s not named as data, such as %s", folder,
                            other_count, sw_plural(other_count), example);
    return SW_OK;
}

static sw_status add_path(const sw_data_source *source, const char *path, sw_file_list *list)
{
    struct stat info;
    if (strcmp(path, "-") == 0) return add_file(list, path, -1, false);
    if (stat(path, &info) != 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot open %s", path);
    if (!S_ISDIR(info.st_mode))
        return add_file(list, path, S_ISREG(info.st_mode) ? info.st_size : -1, false);
    FTS *walk = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!walk) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", path);
    sw_status status = add_entries(source, path, walk, list);
    fts_close(walk);
    return status;
}

sw_status sw_file_list_make(const sw_data_source *source, sw_file_list *list)
{
    *list = (sw_file_list){0};
    if (source->path_count == 0) return SW_FAIL(SW_ERR_INPUT, "no data file was given");
    for (size_t i = 0; i < source->path_count; i++)
        SW_TRY(add_path(source, source->paths[i], list));
    return SW_OK;
}

void sw_file_list_free(sw_file_list *list)
{
    for (size_t i = 0; i < list->count; i++) sw_free(list->files[i].path);
    sw_free(list->files);
    *list = (sw_file_list){0};
}
