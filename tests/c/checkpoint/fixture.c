#include "checkpoint/fixture.h"

#include <stdlib.h>

#include "base/memory.h"

static void keep_warning(void *warnings, const char *message)
{
    assert_ok(sw_buffer_append_text(warnings, message));
}

int fixture_set_up(void **state)
{
    fixture *self = *state = calloc(1, sizeof *self);
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.thread_count = 2;
    config.warn = keep_warning;
    config.user = &self->warnings;
    assert_ok(sw_buffer_resize(&self->warnings, 0));
    assert_ok(sw_comm_create(&config, &self->comm));
    self->toy = toy_chain(2, FIXTURE_ELEMS);
    self->run = run_open(&self->toy, self->comm, toy_config(SW_FSDP, 1), SW_ADAMW);
    self->folder = scratch_create(self->comm);
    self->path = path_in(&self->folder, "step-3");
    fixture_save(self, 3, 0);
    return 0;
}

int fixture_tear_down(void **state)
{
    fixture *self = *state;
    scratch_remove(self->comm, &self->folder);
    run_close(self->run);
    toy_free(&self->toy);
    assert_ok(sw_comm_destroy(self->comm));
    sw_buffer_free(&self->warnings);
    free(self);
    assert_int_equal(sw_memory_live_count(), 0);
    return 0;
}

void fixture_save(fixture *self, int step, int keep_count)
{
    sw_path path;
    assert_ok(sw_path_format(&path, "%s/step-%d", self->folder.text, step));
    run_until(self->run, step);
    assert_ok(sw_checkpoint_save(self->run->state, path.text, keep_count));
}

sw_status check_checkpoint(const sw_path *path)
{
    sw_checkpoint *checkpoint;
    sw_status status = sw_checkpoint_open(path->text, &checkpoint);
    if (status == SW_OK) status = sw_checkpoint_verify(checkpoint, NULL);
    sw_checkpoint_close(checkpoint);
    return status;
}

void write_text(const sw_path *folder, const char *name, const char *text)
{
    assert_ok(sw_file_replace(path_in(folder, name).text, text, strlen(text)));
}
