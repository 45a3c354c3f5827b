#include "hub/partial.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"

#define OWN_MARK ".shardwright-"
#define SUFFIX ".incomplete" /* by which huggingface_hub's tools find what can be pruned */
#define COPY_CHUNK_BYTES (1 << 20)
#define ABANDONED_AFTER_S 3600 /* far more than the longest pause between tries */

sw_status sw_partial_create(const char *blob_path, sw_file **out)
{
    *out = NULL;
    sw_path path;
    uint64_t nonce; /* hosts and containers repeat process ids */
    if (getrandom(&nonce, sizeof nonce, 0) != sizeof nonce)
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot draw a name for the download");
    SW_TRY(sw_path_format(&path, "%s" OWN_MARK "%016" PRIx64 SUFFIX, blob_path, nonce));
    return sw_file_open_writable(path.text, out);
}

typedef struct survey {
    const char *blob_path;
    const char *spared;    /* the caller's own, or NULL */
    double removes_from_s; /* ours go if they have been left alone this long */
    int64_t max_size, longest_size;
    sw_path longest;
} survey;

static sw_status survey_entry(void *context, const char *name)
{
    survey *self = context;
    const char *blob = sw_path_name(self->blob_path);
    if (strncmp(name, blob, strlen(blob)) != 0) return SW_OK;
    const char *rest = name + strlen(blob), *suffix = strrchr(rest, '.');
    if (rest[0] != '.' || strcmp(suffix, SUFFIX) != 0) return SW_OK;

    sw_path path;
    struct stat info;
    SW_TRY(sw_path_format(&path, "%s%s", self->blob_path, rest));
    if (stat(path.text, &info) != 0 || (self->spared && strcmp(path.text, self->spared) == 0))
        return SW_OK;
    bool is_ours = strncmp(rest, OWN_MARK, strlen(OWN_MARK)) == 0;
    if (is_ours && sw_unix_time_s() - (double)info.st_mtime >= self->removes_from_s) {
        (void)sw_path_remove(path.text);
    } else if (info.st_size > self->longest_size && info.st_size <= self->max_size) {
        self->longest = path;
        self->longest_size = info.st_size;
    }
    return SW_OK;
}

/* A failure costs no more than time or disk space. */
static void run_survey(survey *self)
{
    sw_path folder;
    if (sw_path_parent(self->blob_path, &folder) == SW_OK)
        (void)sw_dir_visit(folder.text, survey_entry, self);
}

static void remove_others(const char *blob_path, const char *spared, double from_s)
{
    run_survey(&(survey){.blob_path = blob_path, .spared = spared, .removes_from_s = from_s});
}

sw_status sw_partial_catch_up(sw_file *partial, const char *blob_path, int64_t size,
                              const sw_observer *observer, const char *name)
{
    const char *own = sw_file_path(partial);
    survey found = {blob_path, own, .removes_from_s = INFINITY, .max_size = size};
    run_survey(&found);
    sw_file *other;
    if (found.longest_size == 0 || sw_file_open(found.longest.text, &other) != SW_OK) return SW_OK;

    char *chunk = sw_calloc(COPY_CHUNK_BYTES, 1);
    sw_status written = SW_OK;
    for (int64_t at = 0; chunk && written == SW_OK && at < found.longest_size;) {
        size_t count = (size_t)sw_min(found.longest_size - at, COPY_CHUNK_BYTES);
        if (sw_file_read_at(other, at, chunk, count) != SW_OK) break; /* its writer started over */
        written = sw_file_append(partial, chunk, count);
        at = sw_file_size(partial);
        sw_observer_progress(observer, name, at, size);
    }
    sw_file_close(other);
    if (!chunk) return SW_ERR_MEMORY;
    sw_free(chunk);
    /* A disk with no room for the copy has none for the download either, until the others go. */
    remove_others(blob_path, own, written == SW_OK ? ABANDONED_AFTER_S : -INFINITY);
    return SW_OK;
}

void sw_partial_remove_all(const char *blob_path)
{
    remove_others(blob_path, NULL, -INFINITY);
}
