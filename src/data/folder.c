#include "data/folder.h"

#include <fts.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numbers.h"
#include "data/readers/binary.h"
#include "data/token_cache.h"

#define MAX_EXAMPLES 3

/* What was left out for one reason. */
typedef struct omission {
    int64_t count;
    char examples[256];
} omission;

typedef struct walk {
    const sw_data_source *source;
    const char *folder;
    sw_file_list *list;
    omission outputs, papers, others;
    const sw_binary_kind *binary_kind; /* of the first of the others that has one */
    sw_path binary_path;
} walk;

static void omit(omission *left, const FTSENT *entry)
{
    size_t used = strlen(left->examples);
    if (left->count++ < MAX_EXAMPLES)
        snprintf(left->examples + used, sizeof left->examples - used, "%s%.80s", used ? ", " : "",
                 entry->fts_name);
}

/* What comes with a data set, and is none of it. */
static bool is_paper(const char *name)
{
    static const char *const names[] = {
        "readme",           "license",           "licence",
        "copying",          "dataset_info.json", "dataset_infos.json",
        "dataset_dict.json"};
    const char *extension = name + strcspn(name, ".");
    bool is_prose = !strcasecmp(extension, ".txt") || !strcasecmp(extension, ".md") ||
                    !strcasecmp(extension, ".rst");
    size_t size = is_prose ? (size_t)(extension - name) : strlen(name);
    for (size_t i = 0; i < SW_COUNT_OF(names); i++)
        if (size == strlen(names[i]) && strncasecmp(name, names[i], size) == 0) return true;
    return false;
}

static sw_status refuse_binary(const walk *in)
{
    return SW_FAIL(SW_ERR_INPUT,
                   "%s is %s, which can't be read; %s, or in place of the folder name the files to "
                   "read",
                   in->binary_path.text, in->binary_kind->what, in->binary_kind->way_out);
}

/* Unpacking a.jsonl.zst leaves a.jsonl beside it, and so does converting a.parquet. */
static bool has_readable_copy(const char *path)
{
    static const char *const endings[] = {"", ".jsonl", ".json", ".csv", ".tsv", ".txt"};
    int stem_size = (int)(strrchr(path, '.') - path);
    sw_path copy;
    for (size_t i = 0; i < SW_COUNT_OF(endings); i++)
        if (sw_path_format(&copy, "%.*s%s", stem_size, path, endings[i]) == SW_OK &&
            sw_format_by_name(copy.text) && sw_path_exists(copy.text))
            return true;
    return false;
}

static sw_status add_file(walk *in, const FTSENT *entry)
{
    const sw_binary_kind *kind = sw_binary_by_name(entry->fts_name);
    bool must_be_read = kind && kind->holds_records;
    if (must_be_read && has_readable_copy(entry->fts_path)) {
        omit(&in->others, entry);
        return SW_OK;
    }
    if (must_be_read || (kind && !in->binary_kind)) {
        in->binary_kind = kind;
        SW_TRY(sw_path_format(&in->binary_path, "%s", entry->fts_path));
    }
    if (must_be_read) return refuse_binary(in);
    if (entry->fts_info != FTS_F || !(in->source->format || sw_format_by_name(entry->fts_name)))
        omit(&in->others, entry);
    else if (is_paper(entry->fts_name))
        omit(&in->papers, entry);
    else
        return sw_file_list_add(in->list, entry->fts_path, entry->fts_statp, true);
    return SW_OK;
}

static sw_status add_entry(walk *in, FTS *tree, FTSENT *entry)
{
    const sw_data_source *source = in->source;
    const char *name = entry->fts_name;
    int kind = entry->fts_info;
    bool is_inside = entry->fts_level > 0;
    if (kind == FTS_DP || kind == FTS_DC) return SW_OK;
    if (is_inside &&
        (name[0] == '.' || !strcmp(name, "__MACOSX") || sw_is_token_cache_name(name))) {
        fts_set(tree, entry, FTS_SKIP);
    } else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) {
        errno = entry->fts_errno;
        return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", entry->fts_path);
    } else if (is_inside && source->is_output &&
               source->is_output(source->output_context, entry->fts_path, entry->fts_statp)) {
        omit(&in->outputs, entry);
        fts_set(tree, entry, FTS_SKIP);
    } else if (kind != FTS_D) {
        return add_file(in, entry);
    }
    return SW_OK;
}

static void tell(const walk *in)
{
    const sw_observer *observer = &in->source->observer;
    if (in->outputs.count > 0)
        sw_observer_noticef(observer, "%s: left out what a run writes: %s%s", in->folder,
                            in->outputs.examples,
                            in->outputs.count > MAX_EXAMPLES ? " and more" : "");
    if (in->papers.count > 0)
        sw_observer_noticef(observer, "%s: left out what only describes data: %s%s", in->folder,
                            in->papers.examples,
                            in->papers.count > MAX_EXAMPLES ? " and more" : "");
    if (in->others.count > 0)
        sw_observer_noticef(
            observer, "%s: left out %" PRId64 " file%s not named as data, such as %s", in->folder,
            in->others.count, sw_plural(in->others.count), in->others.examples);
}

static sw_status add_entries(walk *in, FTS *tree)
{
    size_t count_before = in->list->count;
    for (FTSENT *entry; errno = 0, (entry = fts_read(tree));) SW_TRY(add_entry(in, tree, entry));
    if (errno != 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", in->folder);
    bool has_data = in->list->count > count_before;
    if (!has_data && in->binary_kind) return refuse_binary(in);
    if (!has_data)
        return SW_FAIL(SW_ERR_INPUT,
                       "the folder %s has no .txt, .jsonl, .json, .csv or .tsv files%s%s%s%s; "
                       "--data-format takes files of any name",
                       in->folder, in->papers.count ? " but " : "", in->papers.examples,
                       in->outputs.count ? " outside " : "", in->outputs.examples);
    tell(in);
    return SW_OK;
}

static int by_name(const FTSENT **left, const FTSENT **right)
{
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

sw_status sw_folder_list(const sw_data_source *source, const char *folder, sw_file_list *list)
{
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!tree) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", folder);
    walk in = {.source = source, .folder = folder, .list = list};
    sw_status status = add_entries(&in, tree);
    fts_close(tree);
    return status;
}
