#include "data/folder.h"

#include <ctype.h>
#include <fnmatch.h>
#include <fts.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/json.h"
#include "base/numbers.h"
#include "data/pattern.h"
#include "data/readers/binary.h"
#include "data/splits.h"
#include "data/token_cache.h"

#define MAX_EXAMPLES 3
/* An entry's fts_number is its sw_pattern_state, or this in and below a folder that is taken. */
#define WITHIN (-1)

/* What was left out for one reason. */
typedef struct omission {
    int64_t count;
    char examples[256];
} omission;

typedef struct walk {
    const sw_data_source *source;
    const char *folder; /* or the pattern, as it was given */
    const char *root;
    const sw_pattern *pattern; /* NULL for a folder */
    sw_file_list *list;
    bool takes_ids;       /* .bin files count only where there is no other data */
    bool has_splits;      /* its files are of kinds that come in splits */
    bool is_dataset_dict; /* each of its folders is a split */
    omission outputs, papers, copies, others;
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
    size_t size = strlen(name) - sw_packed_ending_size(name);
    if (sw_has_extension(name, ".txt") || sw_has_extension(name, ".rst")) size -= strlen(".txt");
    if (sw_has_extension(name, ".md")) size -= strlen(".md");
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
    static const char *const endings[] = {"", ".gz", SW_CONVERTED_EXTENSIONS};
    int stem_size = (int)(strrchr(path, '.') - path);
    sw_path copy;
    for (size_t i = 0; i < SW_COUNT_OF(endings); i++)
        if (sw_path_format(&copy, "%.*s%s", stem_size, path, endings[i]) == SW_OK &&
            (sw_format_by_name(copy.text) || sw_binary_by_name(copy.text)) &&
            strcmp(copy.text, path) != 0 && sw_path_exists(copy.text))
            return true;
    return false;
}

/* Unlike gzip, which packs anything, zstd and xz are a data set's unless the name says otherwise.
 * A shard's number says nothing. */
static bool is_packed_data(const char *name)
{
    size_t size = strlen(name) - sw_packed_ending_size(name);
    const char *dot = memrchr(name, '.', size);
    return name[size] && strcasecmp(name + size, ".gz") != 0 &&
           (sw_format_by_name(name) || !dot || isdigit((unsigned char)dot[1]));
}

/* The datasets library keeps what its map() made, and its own state, beside the data. */
static bool is_mapped_copy(const FTSENT *entry)
{
    return fnmatch("cache-*.arrow", entry->fts_name, 0) == 0;
}

static bool is_saved_state(const FTSENT *entry)
{
    sw_path folder;
    return strcmp(entry->fts_name, "state.json") == 0 &&
           sw_path_parent(entry->fts_path, &folder) == SW_OK &&
           sw_dir_has(folder.text, "dataset_info.json");
}

static sw_status take(walk *in, const char *path, const struct stat *info)
{
    SW_TRY(sw_file_list_add(in->list, path, info, true));
    if (sw_is_named_as_data(path))
        in->list->files[in->list->count - 1].split = sw_split_by_name(path + strlen(in->root));
    return SW_OK;
}

static sw_status add_file(walk *in, const FTSENT *entry)
{
    const char *name = entry->fts_name;
    const sw_binary_kind *kind = sw_binary_by_name(name);
    bool is_bulk = kind ? kind == &sw_binary_columnar : is_packed_data(name);
    bool is_unreadable = kind && kind->holds_records;
    if (is_mapped_copy(entry) ||
        ((is_bulk || is_unreadable) && has_readable_copy(entry->fts_path))) {
        omit(&in->copies, entry);
        return SW_OK;
    }
    if (is_unreadable || (kind && !is_bulk && (!in->binary_kind || kind == &sw_binary_token_ids))) {
        in->binary_kind = kind;
        SW_TRY(sw_path_format(&in->binary_path, "%s", entry->fts_path));
    }
    if (is_unreadable) return refuse_binary(in);
    is_bulk |= in->takes_ids && kind == &sw_binary_token_ids;
    in->has_splits |= is_bulk;
    if (entry->fts_info == FTS_SLNONE && is_bulk)
        return SW_FAIL(SW_ERR_INPUT, "%s is a link to a file that is missing", entry->fts_path);
    if (entry->fts_info != FTS_F || !(is_bulk || in->source->format || sw_format_by_name(name)))
        omit(&in->others, entry);
    else if (is_paper(name) || is_saved_state(entry))
        omit(&in->papers, entry);
    else
        return take(in, entry->fts_path, entry->fts_statp);
    return SW_OK;
}

static sw_status add_match(walk *in, const FTSENT *entry)
{
    if (is_mapped_copy(entry))
        omit(&in->copies, entry);
    else if (is_paper(entry->fts_name) || is_saved_state(entry))
        omit(&in->papers, entry);
    else if (entry->fts_info == FTS_DEFAULT)
        omit(&in->others, entry);
    else
        return take(in, entry->fts_path, entry->fts_statp);
    return SW_OK;
}

static sw_status add_shards(walk *in, const FTSENT *folder, const json_t *shards)
{
    const char *slash = folder->fts_path[folder->fts_pathlen - 1] == '/' ? "" : "/";
    for (size_t i = 0; i < json_array_size(shards); i++) {
        const char *name =
            json_string_value(json_object_get(json_array_get(shards, i), "filename"));
        if (!name || !sw_path_is_plain_name(name))
            return SW_FAIL(SW_ERR_INPUT,
                           "%s%sstate.json lists something that is no file of that folder",
                           folder->fts_path, slash);
        sw_path path;
        struct stat info;
        SW_TRY(sw_path_format(&path, "%s%s%s", folder->fts_path, slash, name));
        if (stat(path.text, &info) != 0)
            return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot open %s, which state.json lists", path.text);
        SW_TRY(take(in, path.text, &info));
    }
    return SW_OK;
}

/* A folder that save_to_disk() wrote lists its files. Others in it are left from earlier saves. */
static sw_status enter_folder(walk *in, FTS *tree, FTSENT *folder)
{
    in->is_dataset_dict |= sw_dir_has(folder->fts_path, "dataset_dict.json");
    if (!sw_dir_has(folder->fts_path, "state.json") ||
        !sw_dir_has(folder->fts_path, "dataset_info.json"))
        return SW_OK;
    sw_path path;
    json_t *state;
    SW_TRY(sw_path_format(&path, "%s/state.json", folder->fts_path));
    SW_TRY(sw_json_read(path.text, &state));
    const json_t *shards = json_object_get(state, "_data_files");
    if (shards) {
        in->has_splits = true;
        fts_set(tree, folder, FTS_SKIP);
    }
    sw_status status = add_shards(in, folder, shards);
    json_decref(state);
    return status;
}

/* Sets the entry's fts_number, and says whether it is of interest. */
static bool follow_pattern(const sw_pattern *pattern, FTSENT *entry)
{
    bool is_root = entry->fts_level == 0;
    if (!pattern || (!is_root && entry->fts_parent->fts_number == WITHIN)) {
        entry->fts_number = WITHIN;
        return is_root || entry->fts_name[0] != '.';
    }
    sw_pattern_state state =
        is_root ? sw_pattern_start(pattern)
                : sw_pattern_step(pattern, (sw_pattern_state)entry->fts_parent->fts_number,
                                  entry->fts_name);
    bool matches = sw_pattern_matches(pattern, state);
    if (entry->fts_info != FTS_D && entry->fts_info != FTS_DNR)
        return matches && !pattern->wants_folders;
    entry->fts_number = (long)state;
    /* A pattern with ** goes on matching below the folder, in place of taking it whole. */
    bool goes_on = state != UINT64_C(1) << pattern->part_count;
    if (matches && (!goes_on || pattern->wants_folders)) entry->fts_number = WITHIN;
    return state != 0;
}

static sw_status add_entry(walk *in, FTS *tree, FTSENT *entry)
{
    const sw_data_source *source = in->source;
    const char *name = entry->fts_name;
    int kind = entry->fts_info;
    bool is_inside = entry->fts_level > 0;
    if (kind == FTS_DP || kind == FTS_DC) return SW_OK;
    if (!follow_pattern(in->pattern, entry) ||
        (is_inside && (!strcmp(name, "__MACOSX") || sw_is_token_cache_name(name)))) {
        fts_set(tree, entry, FTS_SKIP);
    } else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) {
        errno = entry->fts_errno;
        return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", entry->fts_path);
    } else if (is_inside && source->is_output &&
               source->is_output(source->output_context, entry->fts_path, entry->fts_statp)) {
        omit(&in->outputs, entry);
        fts_set(tree, entry, FTS_SKIP);
    } else if (entry->fts_number == WITHIN) {
        return kind == FTS_D ? enter_folder(in, tree, entry) : add_file(in, entry);
    } else if (kind != FTS_D) {
        return add_match(in, entry);
    }
    return SW_OK;
}

static void tell_of(const walk *in, const omission *left, const char *what)
{
    if (left->count > 0)
        sw_observer_noticef(&in->source->observer, "%s: left out %s: %s%s", in->folder, what,
                            left->examples, left->count > MAX_EXAMPLES ? " and more" : "");
}

static void tell(const walk *in)
{
    const sw_observer *observer = &in->source->observer;
    tell_of(in, &in->outputs, "what a run writes");
    tell_of(in, &in->papers, "what only describes data");
    tell_of(in, &in->copies, "what is a copy of other files");
    if (in->others.count > 0)
        sw_observer_noticef(
            observer, "%s: left out %" PRId64 " file%s not named as data, such as %s", in->folder,
            in->others.count, sw_plural(in->others.count), in->others.examples);
}

static int by_name(const FTSENT **left, const FTSENT **right)
{
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

static sw_status add_entries(walk *in)
{
    FTS *tree = fts_open((char *[]){(char *)in->root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!tree) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", in->root);
    sw_status status = SW_OK;
    for (FTSENT *entry; status == SW_OK && (errno = 0, entry = fts_read(tree));)
        status = add_entry(in, tree, entry);
    if (status == SW_OK && errno != 0)
        status = SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", in->root);
    fts_close(tree);
    return status;
}

static sw_status refuse_nothing(const walk *in)
{
    if (in->binary_kind) return refuse_binary(in);
    char left_out[600];
    snprintf(left_out, sizeof left_out, "%s%s%s%s", in->papers.count ? " but " : "",
             in->papers.examples, in->outputs.count ? " outside " : "", in->outputs.examples);
    if (in->pattern)
        return SW_FAIL(SW_ERR_INPUT, "%s matches no data file%s", in->folder, left_out);
    return SW_FAIL(SW_ERR_INPUT,
                   "the folder %s has no .txt, .jsonl, .json, .csv, .tsv, .parquet, .arrow or .bin "
                   "files%s; --data-format takes files of any name",
                   in->folder, left_out);
}

static sw_status list_files(const walk *start)
{
    size_t first = start->list->count;
    walk in = *start;
    SW_TRY(add_entries(&in));
    if (in.list->count == first && in.binary_kind == &sw_binary_token_ids) {
        in = *start;
        in.takes_ids = true;
        SW_TRY(add_entries(&in));
    }
    if (in.list->count == first) return refuse_nothing(&in);
    tell(&in);
    sw_splits_heed_folders(in.root, in.list, first);
    if (!in.has_splits || in.pattern || in.source->format) return SW_OK;
    return sw_splits_choose(in.source, in.folder, in.is_dataset_dict, in.list, first);
}

sw_status sw_folder_list(const sw_data_source *source, const char *folder, sw_file_list *list)
{
    return list_files(&(walk){.source = source, .folder = folder, .root = folder, .list = list});
}

sw_status sw_folder_list_matches(const sw_data_source *source, const char *pattern,
                                 sw_file_list *list)
{
    sw_pattern parsed;
    SW_TRY(sw_pattern_parse(pattern, &parsed));
    walk start = {.source = source,
                  .folder = pattern,
                  .root = parsed.root.text,
                  .pattern = &parsed,
                  .list = list};
    return sw_path_is_dir(start.root) ? list_files(&start) : refuse_nothing(&start);
}
