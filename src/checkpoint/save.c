/* A save has two stages: every rank writes its share, and then rank 0 publishes the draft. Either
 * may run on a thread of its own, which never communicates; the ranks meet between the stages in
 * the caller's collective calls. */
#include "checkpoint/save.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/thread.h"
#include "checkpoint/draft.h"
#include "checkpoint/series.h"

typedef enum stage {
    WRITING,
    PUBLISHING,
    ENDED
} stage;

struct sw_save {
    sw_comm *comm;
    int keep_count;
    sw_share share;
    sw_draft draft;
    sw_path share_path;
    stage stage;
    pthread_t thread;
    bool has_thread;
    /* The thread's, until it sets `is_idle`. */
    sw_status status;
    char message[SW_ERROR_CAPACITY], warning[SW_ERROR_CAPACITY];
    atomic_bool is_idle;
};

static bool is_leader(const sw_save *self)
{
    return sw_comm_rank(self->comm) == 0;
}

static void keep_outcome(sw_save *self, sw_status status)
{
    self->status = status;
    if (status != SW_OK) snprintf(self->message, sizeof self->message, "%s", sw_last_error());
}

static sw_status outcome(const sw_save *self)
{
    return self->status == SW_OK ? SW_OK : sw_set_error(self->status, self->message);
}

static sw_status publish(sw_save *self)
{
    SW_TRY(sw_draft_publish(&self->draft));
    if (sw_series_prune(self->draft.path.text, self->keep_count) != SW_OK)
        snprintf(self->warning, sizeof self->warning, "an old checkpoint stays: %s",
                 sw_last_error());
    return SW_OK;
}

static void *run_stage(void *context)
{
    sw_save *self = context;
    keep_outcome(self, self->stage == WRITING ? sw_share_write(&self->share, self->share_path.text)
                                              : publish(self));
    self->is_idle = true;
    return NULL;
}

static void start_stage(sw_save *self, bool in_background)
{
    self->is_idle = false;
    self->has_thread =
        in_background && sw_thread_start(&self->thread, "sw-save", run_stage, self) == SW_OK;
    if (!self->has_thread) run_stage(self);
}

static void join(sw_save *self)
{
    if (self->has_thread) pthread_join(self->thread, NULL);
    self->has_thread = false;
}

static sw_status keep_receipts(sw_save *self)
{
    for (int rank = 0; rank < self->draft.rank_count; rank++) {
        sw_bytes receipt = sw_exchanged(self->comm, rank);
        SW_TRY(sw_buffer_append(&self->draft.receipts[rank], receipt.data, receipt.size));
    }
    return SW_OK;
}

static void end_stages(sw_save *self, sw_status status)
{
    if (status != SW_OK && is_leader(self)) sw_draft_discard(&self->draft);
    if (status != SW_OK) sw_error_prefix("cannot save %s", self->draft.path.text);
    if (self->warning[0]) sw_comm_warn(self->comm, self->warning);
    keep_outcome(self, status);
    self->stage = ENDED;
}

/* Collective. */
static void next_stage(sw_save *self, sw_call call, bool in_background)
{
    join(self);
    sw_status status = sw_agree(self->comm, call, outcome(self));
    if (status == SW_OK && self->stage == WRITING)
        status =
            sw_gather(self->comm, call, (sw_bytes){self->share.receipt, self->share.receipt_bytes});
    if (status != SW_OK || self->stage == PUBLISHING) {
        end_stages(self, status);
        return;
    }
    self->stage = PUBLISHING;
    if (!is_leader(self)) return;
    keep_outcome(self, keep_receipts(self));
    if (self->status == SW_OK) start_stage(self, in_background);
}

static void destroy(sw_save *self)
{
    if (!self) return;
    sw_share_free(&self->share);
    sw_draft_free(&self->draft);
    sw_free(self);
}

static sw_status locate(sw_save *self, const char *path)
{
    SW_TRY(sw_draft_locate(&self->draft, path));
    if (self->keep_count > 0 && !sw_series_includes(self->draft.path.text))
        return SW_FAIL(SW_ERR_ARGUMENT, "to keep only the newest, name it like step-000100");
    sw_share_name name = sw_share_name_of(sw_comm_rank(self->comm), sw_comm_size(self->comm));
    return sw_path_format(&self->share_path, "%s/%s", self->draft.folder.text, name.text);
}

static sw_status plan(sw_save *self, const sw_state *state, const sw_entries *entries)
{
    SW_TRY(sw_share_plan(&self->share, entries, sw_comm_rank(self->comm)));
    return is_leader(self) ? sw_draft_open(&self->draft, state, entries) : SW_OK;
}

/* Collective. */
static sw_status prepare(const sw_state *state, const sw_entries *entries, const char *path,
                         int keep_count, sw_call call, sw_save **out)
{
    sw_save *self = sw_calloc(1, sizeof *self);
    if (self) {
        self->comm = state->comm;
        self->keep_count = keep_count;
        self->share = SW_SHARE_INIT;
    }
    sw_status status = sw_agree(state->comm, call, self ? locate(self, path) : SW_ERR_MEMORY);
    if (status == SW_OK && self) {
        status = sw_agree(self->comm, call, plan(self, state, entries));
        if (status != SW_OK && is_leader(self)) sw_draft_discard(&self->draft);
    }
    if (status == SW_OK)
        *out = self;
    else
        destroy(self);
    return status;
}

sw_status sw_save_begin(const sw_state *state, const char *path, int keep_count, unsigned flags,
                        sw_save **out)
{
    if (out) *out = NULL;
    if (!state || !path || !out)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    if (keep_count < 0 || (flags & ~(unsigned)(SW_SAVE_BACKGROUND | SW_SAVE_LAZY)))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: keep_count is negative, or a flag is unknown",
                       __func__);
    sw_call call = {__func__, 0};
    sw_save *self = NULL;
    sw_entries entries;
    sw_status status = sw_entries_list(state, call, SW_OK, &entries);
    if (status == SW_OK) status = prepare(state, &entries, path, keep_count, call, &self);
    sw_entries_free(&entries);
    if (!self) return SW_FAIL_WITHIN(status, "cannot save %s", path);
    start_stage(self, flags != 0);
    if (!(flags & SW_SAVE_LAZY)) sw_save_detach(self);
    *out = self;
    return SW_OK;
}

void sw_save_detach(sw_save *save)
{
    if (save) sw_share_detach(&save->share, save->comm);
}

bool sw_save_is_busy(const sw_save *save)
{
    return !save->is_idle;
}

sw_status sw_save_poll(sw_save *save, bool *is_done)
{
    if (!save || !is_done) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    sw_call call = {__func__, 0};
    *is_done = save->stage == ENDED;
    if (*is_done) return SW_OK;
    bool is_busy = sw_save_is_busy(save);
    SW_TRY(sw_any(save->comm, call, &is_busy));
    if (!is_busy) next_stage(save, call, true);
    *is_done = save->stage == ENDED;
    return SW_OK;
}

sw_status sw_save_end(sw_save *save)
{
    if (!save) return SW_OK;
    sw_comm_lock(save->comm);
    sw_status comm_status = sw_comm_status(save->comm, __func__);
    sw_comm_unlock(save->comm);
    if (comm_status != SW_OK && save->stage == WRITING) {
        /* The receipts can't reach rank 0 any more, so the rest would be written in vain. */
        save->share.is_cancelled = true;
        join(save);
        end_stages(save, comm_status);
    }
    while (save->stage != ENDED) next_stage(save, (sw_call){__func__, 0}, false);
    sw_status status = outcome(save);
    destroy(save);
    return status;
}

sw_status sw_checkpoint_save(const sw_state *state, const char *path, int keep_count)
{
    sw_save *save;
    SW_TRY(sw_save_begin(state, path, keep_count, 0, &save));
    return sw_save_end(save);
}

sw_status sw_save_entries(const sw_state *state, const sw_entries *entries, const char *path,
                          int keep_count, sw_call call)
{
    sw_save *self = NULL;
    sw_status status = prepare(state, entries, path, keep_count, call, &self);
    if (!self) return SW_FAIL_WITHIN(status, "cannot save %s", path);
    start_stage(self, false);
    return sw_save_end(self);
}
