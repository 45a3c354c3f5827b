#include "data/token_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"

#define HASH_DIGITS 16
#define HEX_DIGITS "0123456789abcdef"
#define EXTENSION ".tokens"
#define LOCK_EXTENSION ".lock"
#define DAY_S 86400
/* How long a file system may go on giving changes the same time. */
#define FINE_TICK_S 0.02
#define COARSE_TICK_S 2.0

typedef struct request {
    const sw_data_source *source;
    const sw_file_list *list;
    const sw_token_rules *rules;
    sw_chat_template *chat_template;
    sw_store_filler fill;
    char label[256];
    uint64_t identity, stamp;
    double unsettled_s; /* until a further change to a file is sure to show in the stamp */
    sw_path folder, entry;
} request;

static uint64_t hash_text(uint64_t hash, const char *text)
{
    return XXH3_64bits_withSeed(text ? text : "", text ? strlen(text) + 1 : 0, hash);
}

static uint64_t identity_of(const sw_data_source *source, const sw_file_list *list,
                            const sw_token_rules *rules, const sw_chat_template *chat_template)
{
    const sw_label_set *labels = rules->labels;
    uint64_t template_digest = chat_template ? sw_chat_template_digest(chat_template) : 0;
    const sw_tokenizer_info *info =
        rules->tokenizer ? sw_tokenizer_get_info(rules->tokenizer) : NULL;
    uint64_t tokenizer = info ? hash_text(info->digest, info->class_name) : 0;
    const int64_t numbers[] = {SW_TOKEN_STORE_VERSION,
                               rules->seq_len,
                               rules->vocab_size,
                               rules->kind,
                               rules->end_id,
                               source->format,
                               source->header_line,
                               source->has_no_header,
                               source->record_unit,
                               (int64_t)list->held_out_count,
                               source->train_on,
                               source->chat_template != NULL,
                               (int64_t)template_digest,
                               labels ? labels->count : -1,
                               labels && labels->is_regression};
    const char *const texts[] = {sw_version(),          source->encoding,
                                 source->delimiter,     source->text_column,
                                 source->prompt_column, source->completion_column,
                                 source->label_column,  source->pair_column};
    uint64_t hash = XXH3_64bits_withSeed(numbers, sizeof numbers, tokenizer);
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) hash = hash_text(hash, texts[i]);
    for (int64_t i = 0; labels && i < labels->count; i++) hash = hash_text(hash, labels->names[i]);
    for (size_t i = 0; i < source->path_count; i++) {
        sw_path whole;
        const char *path = source->paths[i]; /* a pattern has no real path */
        hash = hash_text(hash, realpath(path, whole.text) ? whole.text : path);
    }
    return hash + list->files[0].split; /* one folder may give several */
}

/* The inode's time of change also shows an edit that puts the time of modification back. */
static sw_status add_to_stamp(const char *path, uint64_t *stamp, double *unsettled_s)
{
    struct stat info;
    if (stat(path, &info) != 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot open %s", path);
    const int64_t facts[] = {info.st_size,         (int64_t)info.st_ino, info.st_mtim.tv_sec,
                             info.st_mtim.tv_nsec, info.st_ctim.tv_sec,  info.st_ctim.tv_nsec};
    *stamp = XXH3_64bits_withSeed(facts, sizeof facts, hash_text(*stamp, sw_path_name(path)));
    double tick_s = info.st_ctim.tv_nsec ? FINE_TICK_S : COARSE_TICK_S;
    double age_s =
        sw_unix_time_s() - (double)info.st_ctim.tv_sec - 1e-9 * (double)info.st_ctim.tv_nsec;
    *unsettled_s = fmax(*unsettled_s, tick_s - fmax(age_s, 0));
    return SW_OK;
}

static sw_status take_stamp(const sw_file_list *list, uint64_t *stamp, double *unsettled_s)
{
    *stamp = 0;
    *unsettled_s = 0;
    for (const sw_data_file *file = list->files; file < list->files + list->count; file++) {
        SW_TRY(add_to_stamp(file->path, stamp, unsettled_s));
        if (sw_format_by_name(file->path)) continue;
        /* Parquet and Arrow may take the names of their classes from there. */
        sw_path beside;
        int folder_size = (int)(sw_path_name(file->path) - file->path);
        SW_TRY(sw_path_format(&beside, "%.*sdataset_info.json", folder_size, file->path));
        if (sw_path_exists(beside.text)) SW_TRY(add_to_stamp(beside.text, stamp, unsettled_s));
    }
    return SW_OK;
}

bool sw_token_cache_open(const char *entry, sw_token_store *store)
{
    if (sw_file_open(entry, &store->bytes.file) == SW_OK) {
        sw_file_share_lock(store->bytes.file);
        if (sw_token_store_open(store) == SW_OK) return true;
    }
    sw_token_store_free(store);
    return false;
}

static bool open_entry(const request *job, sw_token_store *store)
{
    if (!sw_token_cache_open(job->entry.text, store)) return false;
    utimensat(AT_FDCWD, job->entry.text, NULL, 0); /* says when it was last used */
    return true;
}

/* Also true of an entry's temporary. */
static bool is_entry_name(const char *name)
{
    if (strspn(name, HEX_DIGITS) != HASH_DIGITS || name[HASH_DIGITS] != '-') return false;
    name += HASH_DIGITS + 1;
    return strspn(name, HEX_DIGITS) == HASH_DIGITS &&
           strncmp(name + HASH_DIGITS, EXTENSION, strlen(EXTENSION)) == 0;
}

bool sw_is_token_cache_name(const char *name)
{
    return is_entry_name(name) || (strspn(name, HEX_DIGITS) == HASH_DIGITS &&
                                   strcmp(name + HASH_DIGITS, LOCK_EXTENSION) == 0);
}

static void remove_if_unused(const char *path)
{
    sw_file *file;
    bool is_unused = false;
    /* NFS gives an exclusive lock only to a writer. */
    if (sw_file_open_writable(path, &file) == SW_OK) sw_file_try_lock(file, &is_unused);
    if (is_unused) sw_path_remove(path);
    sw_file_close(file);
}

/* Makes room: drops what this entry replaces, what a killed process left, and what is long idle. */
static void prune(const request *job)
{
    DIR *folder = opendir(job->folder.text);
    for (const struct dirent *item; folder && (item = readdir(folder));) {
        sw_path path;
        struct stat info;
        if (!is_entry_name(item->d_name) ||
            sw_path_format(&path, "%s/%s", job->folder.text, item->d_name) != SW_OK ||
            lstat(path.text, &info) != 0 || !S_ISREG(info.st_mode))
            continue;
        bool is_replaced = strncmp(item->d_name, sw_path_name(job->entry.text), HASH_DIGITS) == 0;
        if (is_replaced || sw_unix_time_s() - (double)info.st_mtime > SW_CACHE_IDLE_DAYS * DAY_S)
            remove_if_unused(path.text);
    }
    if (folder) closedir(folder);
}

static sw_status make_entry(const request *job, bool is_locked, sw_token_store *store)
{
    const sw_observer *observer = &job->source->observer;
    if (sw_path_exists(job->entry.text))
        sw_observer_noticef(observer, "%s is damaged; tokenizing again", job->entry.text);
    if (is_locked) prune(job);
    if (job->unsettled_s > 0) sw_sleep_s(job->unsettled_s);
    SW_TRY(sw_file_open_replacement(job->entry.text, &store->bytes.file));
    sw_file_share_lock(store->bytes.file);
    store->pending_index.folder = job->folder.text;
    SW_TRY(job->fill(job->source, job->list, job->rules, job->chat_template, store));

    uint64_t stamp;
    double unsettled_s;
    SW_TRY(take_stamp(job->list, &stamp, &unsettled_s));
    if (stamp != job->stamp)
        return SW_FAIL(SW_ERR_INPUT, "%s changed while it was being read", job->label);
    SW_TRY(sw_file_commit(store->bytes.file));
    sw_observer_noticef(observer, "%s: the tokens are kept in %s", job->label, job->entry.text);
    return SW_OK;
}

static sw_status fill_uncached(const request *job, sw_token_store *store, sw_path *entry)
{
    store->bytes.folder = store->pending_index.folder = job->rules->cache_folder;
    if (job->rules->cache_folder) SW_TRY(sw_dir_create(job->rules->cache_folder));
    const sw_buffer *whereabouts = job->rules->whereabouts;
    if (whereabouts && !whereabouts->size) sw_spool_lend(&store->bytes, entry);
    return job->fill(job->source, job->list, job->rules, job->chat_template, store);
}

static sw_status locate(request *job)
{
    const char *given = job->rules->cache_folder;
    SW_TRY(given ? sw_path_format(&job->folder, "%s", given)
                 : sw_path_user_cache("shardwright/tokens", &job->folder));
    return sw_path_format(&job->entry, "%s/%016" PRIx64 "-%016" PRIx64 EXTENSION, job->folder.text,
                          job->identity, job->stamp);
}

static sw_status lock_identity(const request *job, sw_path *path, sw_file **lock)
{
    SW_TRY(sw_dir_create(job->folder.text));
    SW_TRY(sw_path_format(path, "%s/%016" PRIx64 LOCK_EXTENSION, job->folder.text, job->identity));
    return sw_file_wait_for_lock(path->text, &job->source->observer, job->label, lock);
}

sw_status sw_token_cache_get(const sw_data_source *source, const sw_file_list *list,
                             const sw_token_rules *rules, sw_chat_template *chat_template,
                             sw_store_filler fill, sw_token_store *store, sw_path *entry)
{
    entry->text[0] = '\0';
    request job = {.source = source,
                   .list = list,
                   .rules = rules,
                   .chat_template = chat_template,
                   .fill = fill};
    if (list->total_bytes < SW_CACHE_MIN_BYTES) return fill_uncached(&job, store, entry);
    sw_source_label(source, job.label, sizeof job.label);
    job.identity = identity_of(source, list, rules, chat_template);
    SW_TRY(take_stamp(list, &job.stamp, &job.unsettled_s));
    sw_status status = locate(&job);
    if (status == SW_OK && open_entry(&job, store)) {
        *entry = job.entry;
        return SW_OK;
    }

    sw_path lock_path;
    sw_file *lock = NULL;
    if (status == SW_OK) status = lock_identity(&job, &lock_path, &lock);
    if (status == SW_ERR_MEMORY) return status;
    if (status != SW_OK && rules->cache_folder) return SW_FAIL_WITHIN(status, "--cache-dir");
    if (status != SW_OK) {
        sw_observer_noticef(&source->observer, "the tokens are not kept (see --cache-dir): %s",
                            sw_last_error());
        return fill_uncached(&job, store, entry);
    }
    status = open_entry(&job, store) ? SW_OK : make_entry(&job, lock != NULL, store);
    *entry = job.entry;
    if (lock) unlink(lock_path.text);
    sw_file_close(lock);
    return status;
}
