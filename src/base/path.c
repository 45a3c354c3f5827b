/* The part of file.h that works on names and folders. */
#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file_fault.h"

#define APPEARANCE_PATIENCE_S 3.0
#define RETRY_S 0.02

sw_status sw_path_format(sw_path *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(out->text, sizeof out->text, format, args);
    va_end(args);
    if (length < 0 || length >= SW_PATH_CAPACITY)
        return SW_FAIL(SW_ERR_INPUT, "the path %.80s... is longer than %d bytes", out->text,
                       SW_PATH_CAPACITY - 1);
    return SW_OK;
}

sw_status sw_path_parent(const char *path, sw_path *out)
{
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/') end--;
    while (end > 0 && path[end - 1] != '/') end--;
    while (end > 1 && path[end - 1] == '/') end--;
    return end == 0 ? sw_path_format(out, ".") : sw_path_format(out, "%.*s", (int)end, path);
}

const char *sw_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool sw_path_is_plain_name(const char *name)
{
    return name[0] != '\0' && !strchr(name, '/') && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0;
}

sw_status sw_path_user_cache(const char *name, sw_path *out)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache) return sw_path_format(out, "%s/%s", cache, name);
    if (home && *home) return sw_path_format(out, "%s/.cache/%s", home, name);
    return SW_FAIL(SW_ERR_INPUT, "there is no cache folder: HOME and XDG_CACHE_HOME are not set");
}

bool sw_path_exists(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0;
}

bool sw_path_appears(const char *path)
{
    double end_s = sw_now_s() + APPEARANCE_PATIENCE_S;
    while (!sw_path_exists(path) && sw_now_s() < end_s) sw_sleep_s(RETRY_S);
    return sw_path_exists(path);
}

sw_status sw_path_identify(const char *path, sw_file_identity *out)
{
    struct stat info;
    if (stat(path, &info) != 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot examine %s", path);
    *out = (sw_file_identity){(int64_t)info.st_ino, info.st_size,        info.st_mtim.tv_sec,
                              info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
    return SW_OK;
}

bool sw_path_is_dir(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool sw_path_lies_within(const char *path, const char *folder)
{
    sw_path inner, outer;
    if (!realpath(path, inner.text) || !realpath(folder, outer.text)) return false;
    size_t length = strlen(outer.text);
    return strncmp(inner.text, outer.text, length) == 0 && strchr("/", inner.text[length]);
}

bool sw_path_is_same(const char *left, const char *right)
{
    struct stat a, b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool sw_dir_has(const char *folder, const char *name)
{
    sw_path path;
    return sw_path_format(&path, "%s/%s", folder, name) == SW_OK && sw_path_exists(path.text);
}

sw_status sw_dir_sync(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    sw_status status = SW_OK;
    /* EINVAL: this file system has no way to sync a folder. */
    if (fd < 0 || !sw_file_may_change(NULL) || (fsync(fd) != 0 && errno != EINVAL))
        status = SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot sync the folder %s", path);
    if (fd >= 0) close(fd);
    return status;
}

static sw_status sync_parent(const char *path)
{
    sw_path parent;
    SW_TRY(sw_path_parent(path, &parent));
    return sw_dir_sync(parent.text);
}

static sw_status create_one_dir(const char *path)
{
    if (sw_path_is_dir(path)) return SW_OK;
    bool made = sw_file_may_change(NULL) && mkdir(path, 0777) == 0;
    /* Another process may have been first. */
    if (!made && !(errno == EEXIST && sw_path_is_dir(path)))
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot make the folder %s", path);
    return sync_parent(path);
}

sw_status sw_dir_create(const char *path)
{
    if (sw_path_is_dir(path)) return SW_OK;
    sw_path prefix;
    SW_TRY(sw_path_format(&prefix, "%s", path));
    for (char *at = prefix.text; *at; at++) {
        if (*at != '/' || at == prefix.text) continue;
        *at = '\0';
        SW_TRY(create_one_dir(prefix.text));
        *at = '/';
    }
    return create_one_dir(path);
}

sw_status sw_path_rename(const char *from, const char *to)
{
    if (!sw_file_may_change(NULL) || rename(from, to) != 0)
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot rename %s to %s", from, to);
    return sync_parent(to);
}

static sw_status replace_in_two_moves(const char *from, const char *to, const char *replaced)
{
    SW_TRY(sw_path_remove(replaced));
    SW_TRY(sw_path_rename(to, replaced));
    sw_status status = sw_path_rename(from, to);
    if (status != SW_OK) (void)rename(replaced, to);
    return status;
}

sw_status sw_dir_replace(const char *from, const char *to)
{
    sw_path replaced;
    SW_TRY(sw_path_format(&replaced, "%s" SW_REPLACED_SUFFIX, to));
    if (!sw_path_exists(to)) {
        SW_TRY(sw_path_rename(from, to));
    } else if (sw_file_may_change(NULL) &&
               renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE) == 0) {
        SW_TRY(sync_parent(to));
        SW_TRY(sw_path_remove(from));
    } else {
        SW_TRY(replace_in_two_moves(from, to, replaced.text));
    }
    return sw_path_remove(replaced.text);
}

sw_status sw_dir_visit(const char *path, sw_status (*visit)(void *context, const char *name),
                       void *context)
{
    DIR *folder = opendir(path);
    if (!folder) return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot list %s", path);
    sw_status status = SW_OK;
    while (status == SW_OK) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry && errno != 0) status = SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot list %s", path);
        if (!entry) break;
        if (sw_path_is_plain_name(entry->d_name)) status = visit(context, entry->d_name);
    }
    closedir(folder);
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    if (sw_file_may_remove() && (remove(path) == 0 || errno == ENOENT)) return SW_OK;
    return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot remove %s", path);
}

sw_status sw_path_remove(const char *path)
{
    enum {
        OPEN_FOLDER_LIMIT = 16
    };
    int result = nftw(path, remove_entry, OPEN_FOLDER_LIMIT, FTW_DEPTH | FTW_PHYS);
    if (result >= 0) return (sw_status)result;
    return errno == ENOENT ? SW_OK : SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot remove %s", path);
}

sw_status sw_path_link(const char *target, const char *path)
{
    sw_path temporary;
    SW_TRY(sw_path_format(&temporary, "%s.link-%ld", path, (long)gettid()));
    SW_TRY(sw_path_remove(temporary.text));
    if (!sw_file_may_change(NULL) || symlink(target, temporary.text) != 0)
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot make the link %s", path);
    sw_status status = sw_path_rename(temporary.text, path);
    if (status != SW_OK && sw_file_may_remove()) unlink(temporary.text);
    return status;
}
