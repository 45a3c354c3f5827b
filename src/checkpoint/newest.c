/* Finding the newest good checkpoint of a series. Rank 0's view of the folder counts. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "checkpoint/reader.h"
#include "checkpoint/series.h"

typedef struct search {
    sw_comm *comm;
    sw_call call;
    const char *folder;
    sw_series series;  /* empty except on rank 0 */
    sw_buffer reasons; /* a string for each member that was damaged */
} search;

/* `path` is empty past the last member. Collective. */
static sw_status share_member(search *self, size_t index, sw_path *path)
{
    sw_series_member member = {0};
    if (index < self->series.count) member = self->series.members[index];
    SW_TRY(sw_comm_broadcast(self->comm, member.name, sizeof member.name, 0));
    const char *name = member.name;
    path->text[0] = '\0';
    return sw_agree(self->comm, self->call,
                    *name ? sw_path_format(path, "%s/%s", self->folder, name) : SW_OK);
}

/* A rank that doesn't see the folder at all says nothing about what is in it. Collective. */
static sw_status open_verified(search *self, const char *path, sw_checkpoint **out)
{
    sw_status status = SW_OK;
    if (sw_comm_rank(self->comm) > 0 && !sw_path_exists(path))
        status = SW_FAIL(SW_ERR_SYSTEM, "%s is not there; all ranks must share the folder", path);
    SW_TRY(sw_agree(self->comm, self->call, status));
    status = sw_checkpoint_open_on(self->comm, self->call, path, out);
    if (status == SW_OK) status = sw_checkpoint_verify(*out, self->comm);
    if (status != SW_OK) {
        sw_checkpoint_close(*out);
        *out = NULL;
    }
    return status;
}

static sw_status set_damaged_aside(const search *self, size_t count)
{
    const char *reason = self->reasons.data;
    for (size_t i = 0; i < count && i < self->series.count; i++, reason += strlen(reason) + 1) {
        sw_path path, aside;
        char message[SW_ERROR_CAPACITY];
        SW_TRY(sw_path_format(&path, "%s/%s", self->folder, self->series.members[i].name));
        SW_TRY(sw_series_set_aside(path.text, &aside));
        snprintf(message, sizeof message, "%s; that checkpoint is kept as %s and not used", reason,
                 aside.text);
        sw_comm_warn(self->comm, message);
    }
    return SW_OK;
}

static sw_status refuse_if_damaged(const search *self)
{
    if (self->series.count > 0)
        return SW_FAIL(SW_ERR_INPUT, "every checkpoint in %s is damaged; the newest: %s",
                       self->folder, self->reasons.data);
    if (!self->series.has_damaged) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "%s has only checkpoints that were set aside as damaged",
                   self->folder);
}

static sw_status find(search *self, sw_checkpoint **out)
{
    sw_comm *comm = self->comm;
    SW_TRY(sw_agree(comm, self->call,
                    sw_comm_rank(comm) == 0 ? sw_series_list(self->folder, &self->series) : SW_OK));
    for (size_t index = 0;; index++) {
        sw_path path;
        SW_TRY(share_member(self, index, &path));
        if (!path.text[0]) return sw_agree(comm, self->call, refuse_if_damaged(self));
        sw_status status = open_verified(self, path.text, out);
        if (status == SW_OK) return sw_agree(comm, self->call, set_damaged_aside(self, index));
        if (status != SW_ERR_INPUT) return status;
        status = sw_buffer_append(&self->reasons, sw_last_error(), strlen(sw_last_error()) + 1);
        SW_TRY(sw_agree(comm, self->call, status));
    }
}

sw_status sw_checkpoint_open_newest(sw_comm *comm, const char *folder, sw_checkpoint **out)
{
    if (out) *out = NULL;
    if (!comm || !folder || !out)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    search self = {.comm = comm, .call = {__func__, 0}, .folder = folder};
    sw_status status = find(&self, out);
    if (status != SW_OK) {
        sw_checkpoint_close(*out);
        *out = NULL;
    }
    sw_series_free(&self.series);
    sw_buffer_free(&self.reasons);
    return status;
}
