/* Files and folders. Messages name the path. A failed read is SW_ERR_INPUT, and a failed change is
 * SW_ERR_SYSTEM. Every change passes the seam in file_fault.h. Nothing here is collective. */
#ifndef SW_BASE_FILE_H
#define SW_BASE_FILE_H

#include "base/buffer.h"
#include "base/observer.h"

#define SW_PATH_CAPACITY 4096

typedef struct sw_path {
    char text[SW_PATH_CAPACITY];
} sw_path;

/* Fails rather than cut a path short. No argument may point into `out`. */
sw_status sw_path_format(sw_path *out, const char *format, ...) SW_PRINTF(2, 3);
/* The folder that holds `path`: "." for a bare name. */
sw_status sw_path_parent(const char *path, sw_path *out);
/* The last component, as a pointer into `path`. */
const char *sw_path_name(const char *path);
/* Whether a name that came from outside stays within the folder that it is joined to. */
bool sw_path_is_plain_name(const char *name);
/* `name` in $XDG_CACHE_HOME, or else in ~/.cache. */
sw_status sw_path_user_cache(const char *name, sw_path *out);

/* These follow symbolic links. */
bool sw_path_exists(const char *path);
bool sw_path_is_dir(const char *path);
bool sw_dir_has(const char *folder, const char *name);
bool sw_path_is_same(const char *left, const char *right);
/* Also if it is that folder. False if either is missing. */
bool sw_path_lies_within(const char *path, const char *folder);

/* Waits a few seconds if need be, since a network file system may take a moment to show what
 * another host has made. */
bool sw_path_appears(const char *path);

/* A network file system shows these alike on all hosts, and a copy or a changed file has others. */
typedef struct sw_file_identity {
    int64_t inode, size_bytes, modified_s, modified_ns, changed_s, changed_ns;
} sw_file_identity;

sw_status sw_path_identify(const char *path, sw_file_identity *out);

/* Makes a folder and its missing parents, durably. One that exists is fine. */
sw_status sw_dir_create(const char *path);
sw_status sw_dir_sync(const char *path);
/* Renames, then syncs the folder that holds `to`. */
sw_status sw_path_rename(const char *from, const char *to);
/* Moves the folder `from` to `to`, durably, and removes a folder that was there. Where the file
 * system can't swap the two, there is a moment in which the old one is `to` with this suffix. */
#define SW_REPLACED_SUFFIX ".replaced"
sw_status sw_dir_replace(const char *from, const char *to);
/* Calls `visit` with each name in a folder, in no fixed order, until it fails. */
sw_status sw_dir_visit(const char *path, sw_status (*visit)(void *context, const char *name),
                       void *context);
/* Removes a file or a whole tree, without following links. One that is missing is fine. */
sw_status sw_path_remove(const char *path);
/* Makes `path` a symbolic link to `target`, atomically replacing what was there. */
sw_status sw_path_link(const char *target, const char *path);

/* Takes over a descriptor, or -1, and gives a close-on-exec one that is none of the standard three,
 * or -1. A program that runs with those closed would otherwise print into the file. */
int sw_fd_above_standard(int fd);

typedef struct sw_file sw_file;

/* Release `*out` with sw_file_close(); it is NULL on failure. */
sw_status sw_file_open(const char *path, sw_file **out);
/* Opens for reading and writing. Makes the file if it is missing, and keeps what it holds. */
sw_status sw_file_open_writable(const char *path, sw_file **out);
/* Opens an empty temporary beside `path`, which takes its place at sw_file_commit(). */
sw_status sw_file_open_replacement(const char *path, sw_file **out);
/* Opens an empty file without a name in `folder`, or if that is NULL in $TMPDIR or /tmp. */
sw_status sw_file_open_scratch(const char *folder, sw_file **out);
/* Removes a replacement that was not committed, and drops a lock. Accepts NULL. */
void sw_file_close(sw_file *file);

const char *sw_file_path(const sw_file *file);
/* Where other processes of this host can open it for as long as it is open, name or no name. */
void sw_file_lend(const sw_file *file, sw_path *path);
/* Whether the disk has so much room for an empty file. */
bool sw_file_has_room(sw_file *file, int64_t size);
/* The size at opening, kept current by writes through this handle. */
int64_t sw_file_size(const sw_file *file);
sw_status sw_file_refresh_size(sw_file *file);
/* Says that what is read is needed only once. Where the kernel can, it then keeps none of it in the
 * page cache that wasn't there before, and so needs no fresh memory. */
void sw_file_read_once(sw_file *file);
/* All of the bytes, or a failure. Several threads may read at once. */
sw_status sw_file_read_at(const sw_file *file, int64_t offset, void *bytes, size_t size);
sw_status sw_file_write_at(sw_file *file, int64_t offset, const void *bytes, size_t size);
sw_status sw_file_append(sw_file *file, const void *bytes, size_t size);
sw_status sw_file_truncate(sw_file *file, int64_t size);
/* Lets page-aligned writes go straight to the disk where the file system can, which spares the
 * processor and the page cache a copy. The first write that is not aligned ends it. */
void sw_file_bypass_cache(sw_file *file);
/* Has the disk start on a range that was written, so that sw_file_commit() has less to wait for. */
void sw_file_start_flush(sw_file *file, int64_t offset, int64_t size);
/* Makes the contents durable, and moves a replacement to its place: a kill at any instant leaves
 * the old file or the new one. */
sw_status sw_file_commit(sw_file *file);
/* Tries for an exclusive flock(), which ends with the handle or the process. */
sw_status sw_file_try_lock(sw_file *file, bool *acquired);
/* Takes a shared flock() if it can be had at once. */
void sw_file_share_lock(sw_file *file);
/* Makes the file if need be, and waits for its lock. If another process is busy with `what`, the
 * observer is told so, and then hears of progress with a total of 0 as a sign of life. `*out` is
 * NULL, and that is no failure, where the file system has no locks. */
sw_status sw_file_wait_for_lock(const char *path, const sw_observer *observer, const char *what,
                                sw_file **out);
/* Maps the whole file read-only, until it is closed. An empty file gives NULL. */
sw_status sw_file_map(sw_file *file, const void **out);
/* Takes the pages at and around a part of the mapping out of this process's resident memory. They
 * stay readable, and the system may keep them cached. */
void sw_file_release_pages(const sw_file *file, const void *bytes, size_t size);

/* Puts the whole file in `out`, which the caller frees whatever the outcome. */
sw_status sw_file_read_all(const char *path, size_t limit_bytes, sw_buffer *out);
/* Writes a whole file, atomically and durably. */
sw_status sw_file_replace(const char *path, const void *bytes, size_t size);

#endif
