#include "train/reports/timeline.h"

#include <jansson.h>
#include <shardwright/trace.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define TRACED_STEPS 100
#define SPANS_A_STEP (1 << 17)
#define EMPTY_LIST                                                                                 \
    "[{\"ph\":\"M\",\"pid\":0,\"name\":\"process_sort_index\",\"args\":{\"sort_index\":0}}"
#define LIST_END "\n]\n"

static const char *const track_names[] = {"step",      "compute",      "waits",
                                          "reduction", "receive from", "send to"};

/* Releases `event`. */
static void add_event(sw_timeline *self, json_t *event)
{
    char *text = event ? json_dumps(event, JSON_COMPACT | JSON_REAL_PRECISION(14)) : NULL;
    if (self->status == SW_OK && !text) self->status = SW_FAIL(SW_ERR_MEMORY, "out of memory");
    if (self->status == SW_OK) self->status = sw_buffer_append_text(&self->events, ",\n");
    if (self->status == SW_OK) self->status = sw_buffer_append_text(&self->events, text);
    free(text);
    json_decref(event);
}

static void add_name(sw_timeline *self, const char *kind, int lane, const char *name, int number)
{
    json_t *text = number < 0 ? json_string(name) : json_sprintf("%s %d", name, number);
    add_event(self, json_pack("{ss si si ss s{so}}", "ph", "M", "pid", sw_comm_rank(self->comm) + 1,
                              "tid", lane, "name", kind, "args", "name", text));
}

static int lane_count(const sw_timeline *self)
{
    return SW_TRACK_RECEIVE + 2 * sw_comm_size(self->comm);
}

static void add_span(void *context, const sw_trace_span *span)
{
    sw_timeline *self = context;
    int rank = sw_comm_rank(self->comm);
    int lane = (int)span->track + (span->peer < 0 ? 0 : 2 * span->peer);
    /* Perfetto wants thread numbers that no other process has, and gives 0 a meaning. */
    int thread = sw_comm_size(self->comm) + 1 + rank * lane_count(self) + lane;
    if (!self->has_name[lane])
        add_name(self, "thread_name", thread, track_names[span->track], span->peer);
    self->has_name[lane] = true;
    json_t *event = json_pack("{ss si si ss sf sf}", "ph", "X", "pid", rank + 1, "tid", thread,
                              "name", span->name, "ts", 1e6 * span->start_s, "dur",
                              1e6 * (span->end_s - span->start_s));
    if (event && span->size_bytes > 0)
        json_object_set_new(event, "args",
                            json_pack("{sI}", "bytes", (json_int_t)span->size_bytes));
    add_event(self, event);
}

static sw_status create_file(sw_timeline *self, const char *path)
{
    sw_path folder;
    SW_TRY(sw_path_parent(path, &folder));
    SW_TRY(sw_dir_create(folder.text));
    SW_TRY(sw_file_open_writable(path, &self->file));
    char start[sizeof EMPTY_LIST] = "";
    if (sw_file_size(self->file) >= (int64_t)sizeof start)
        SW_TRY(sw_file_read_at(self->file, 0, start, sizeof start - 1));
    if (sw_file_size(self->file) > 0 && strcmp(start, EMPTY_LIST) != 0)
        return SW_FAIL(SW_ERR_INPUT, "%s exists and is no trace; name another file", path);
    SW_TRY(sw_file_truncate(self->file, 0));
    return sw_file_append(self->file, EMPTY_LIST LIST_END, strlen(EMPTY_LIST LIST_END));
}

sw_status sw_timeline_open(sw_timeline *self, sw_comm *comm, const char *path)
{
    if (!path) return SW_OK;
    *self = (sw_timeline){.comm = comm, .steps_left = TRACED_STEPS};
    self->has_name = sw_calloc((size_t)lane_count(self), sizeof(bool));
    sw_status status = self->has_name ? SW_OK : SW_ERR_MEMORY;
    if (status == SW_OK && sw_comm_rank(comm) == 0 && create_file(self, path) != SW_OK)
        status = SW_FAIL_WITHIN(SW_ERR_INPUT, "--trace");
    return sw_comm_agree(comm, status);
}

sw_status sw_timeline_start(sw_timeline *self)
{
    if (self->steps_left == 0) return SW_OK;
    add_name(self, "process_name", 0, "rank", sw_comm_rank(self->comm));
    return sw_trace_start(self->comm, SPANS_A_STEP);
}

static sw_status write_events_of(sw_timeline *self, int rank, sw_buffer *received)
{
    size_t size = self->events.size;
    SW_TRY(sw_comm_broadcast(self->comm, &size, sizeof size, rank));
    sw_buffer *events = rank == sw_comm_rank(self->comm) ? &self->events : received;
    SW_TRY(sw_comm_agree(self->comm, sw_buffer_resize(events, size)));
    SW_TRY(sw_comm_broadcast(self->comm, events->data, size, rank));
    sw_status status = self->file ? sw_buffer_append_text(events, LIST_END) : SW_OK;
    if (self->file && status == SW_OK)
        status = sw_file_write_at(self->file, sw_file_size(self->file) - (int64_t)strlen(LIST_END),
                                  events->data, events->size);
    return sw_comm_agree(self->comm, status);
}

sw_status sw_timeline_add_step(sw_timeline *self, const sw_observer *observer)
{
    if (self->steps_left == 0) return SW_OK;
    sw_trace_phase(self->comm, "writing the trace");
    double lost_count = (double)sw_trace_drain(self->comm, add_span, self);
    if (--self->steps_left == 0) sw_trace_stop(self->comm);
    SW_TRY(sw_comm_agree(self->comm, self->status));
    SW_TRY(sw_comm_sum(self->comm, &lost_count, 1));
    if (lost_count > 0)
        sw_observer_noticef(observer, "warning: --trace had no room for %.0f spans", lost_count);
    sw_buffer received = {0};
    sw_status status = SW_OK;
    for (int rank = 0; rank < sw_comm_size(self->comm) && status == SW_OK; rank++)
        status = write_events_of(self, rank, &received);
    sw_buffer_free(&received);
    sw_buffer_free(&self->events);
    return status;
}

void sw_timeline_close(sw_timeline *self)
{
    sw_trace_stop(self->comm);
    sw_file_close(self->file);
    sw_buffer_free(&self->events);
    sw_free(self->has_name);
}
