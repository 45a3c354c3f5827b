/* What a run asks of --out, tried in a subfolder that is removed afterwards. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "check/trials.h"

/* As far apart as the writers of a model's files are. */
#define PAGE_BYTES ((int64_t)64 << 10)

typedef struct visit {
    const sw_roll *roster;
    const char *out;
    sw_path folder;
    sw_file *lock, *joint; /* all ranks write into the second */
} visit;

static sw_status path_of(const visit *self, int rank, sw_path *path)
{
    return sw_path_format(path, "%s/rank-%d", self->folder.text, rank);
}

static sw_status try_lock(visit *self, bool *is_acquired)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/lock", self->folder.text));
    SW_TRY(sw_file_open_writable(path.text, &self->lock));
    return sw_file_try_lock(self->lock, is_acquired);
}

static sw_status create(visit *self)
{
    return self->roster->rank == 0 ? sw_dir_create(self->folder.text) : SW_OK;
}

static sw_status write_own(visit *self)
{
    int rank = self->roster->rank;
    if (!sw_path_appears(self->folder.text))
        return SW_FAIL(SW_ERR_SYSTEM,
                       "%s is not the folder that rank 0 sees; it must be on a shared file system",
                       self->out);
    sw_path path;
    SW_TRY(path_of(self, rank, &path));
    return sw_file_replace(path.text, &rank, sizeof rank); /* which syncs and renames */
}

static sw_status read_one(const visit *self, int rank)
{
    sw_path path;
    SW_TRY(path_of(self, rank, &path));
    sw_buffer text = {0};
    bool is_right = sw_path_appears(path.text) && sw_file_read_all(path.text, 64, &text) == SW_OK &&
                    text.size == sizeof rank && memcmp(text.data, &rank, sizeof rank) == 0;
    sw_buffer_free(&text);
    if (is_right) return SW_OK;
    return SW_FAIL(SW_ERR_SYSTEM, "it can't read back what rank %d on %s wrote to %s", rank,
                   sw_roll_host(self->roster, rank)->name, self->out);
}

static sw_status read_all(visit *self)
{
    for (int rank = 0; self->roster->rank == 0 && rank < self->roster->rank_count; rank++)
        SW_TRY(read_one(self, rank));
    return SW_OK;
}

static sw_status open_joint(visit *self, sw_status (*open)(const char *, sw_file **))
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/joint", self->folder.text));
    return open(path.text, &self->joint);
}

static sw_status close_joint(visit *self, sw_status status)
{
    if (status == SW_OK) status = sw_file_commit(self->joint);
    sw_file_close(self->joint);
    self->joint = NULL;
    return status;
}

static sw_status make_joint(visit *self)
{
    if (self->roster->rank != 0) return SW_OK;
    SW_TRY(open_joint(self, sw_file_open_writable));
    return close_joint(self, sw_file_truncate(self->joint, self->roster->rank_count * PAGE_BYTES));
}

/* A stage of its own, so that no rank opens the file after another has closed it. */
static sw_status join(visit *self)
{
    return open_joint(self, sw_file_open_writable);
}

static sw_status write_page(visit *self)
{
    int rank = self->roster->rank, mark = rank + 1;
    return close_joint(self, sw_file_write_at(self->joint, rank * PAGE_BYTES, &mark, sizeof mark));
}

static sw_status read_page(visit *self)
{
    int rank = self->roster->rank, mark = 0;
    SW_TRY(open_joint(self, sw_file_open));
    if (sw_file_read_at(self->joint, rank * PAGE_BYTES, &mark, sizeof mark) == SW_OK &&
        mark == rank + 1)
        return SW_OK;
    return SW_FAIL(SW_ERR_SYSTEM,
                   "its part of a file that all ranks wrote in %s was lost, so rank 0 would have "
                   "to write a model alone",
                   self->out);
}

static sw_status take_lock(visit *self)
{
    bool is_acquired = true;
    if (self->roster->rank == 0) SW_TRY(try_lock(self, &is_acquired));
    return is_acquired ? SW_OK
                       : SW_FAIL(SW_ERR_SYSTEM, "a new file in %s can't be locked", self->out);
}

static sw_status contest_lock(visit *self)
{
    bool is_acquired = false;
    if (self->roster->rank != 0) SW_TRY(try_lock(self, &is_acquired));
    if (!is_acquired) return SW_OK;
    return SW_FAIL(SW_ERR_SYSTEM,
                   "it got a lock that rank 0 holds, so nothing keeps two runs out of %s",
                   self->out);
}

static sw_status clean_up(visit *self)
{
    return self->roster->rank == 0 ? sw_path_remove(self->folder.text) : SW_OK;
}

sw_status sw_try_folder(sw_trial *trial)
{
    static sw_status (*const stages[])(visit *) = {create,       write_own,  read_all, take_lock,
                                                   contest_lock, make_joint, join,     write_page,
                                                   read_page,    NULL};
    const sw_roll *roster = trial->roster;
    visit self = {.roster = roster, .out = trial->out};
    uint64_t token = (uint64_t)(sw_unix_time_s() * 1e6) ^ (uint64_t)getpid() << 40;
    SW_TRY(sw_comm_broadcast(roster->comm, &token, sizeof token, 0));
    sw_status status = sw_path_format(&self.folder, "%s/.check-%016" PRIx64, self.out, token);
    SW_TRY(sw_roll_agree(roster, status));
    for (int i = 0; status == SW_OK && stages[i]; i++)
        status = sw_roll_agree(roster, stages[i](&self));

    /* NFS can't remove a folder in which a file is open. */
    sw_file_close(self.lock);
    sw_file_close(self.joint);
    sw_comm_barrier(roster->comm);
    if (status == SW_OK) {
        snprintf(trial->details, sizeof trial->details,
                 "all ranks see it, and can write, sync, rename, lock and share a file");
        return sw_roll_agree(roster, clean_up(&self));
    }
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", sw_last_error());
    clean_up(&self);
    return sw_set_error(status, message);
}
