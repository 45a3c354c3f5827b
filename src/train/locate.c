#include "train/locate.h"

#include "base/clock.h"
#include "base/memory.h"
#include "train/settings.h"

#define ROLL_CALL_INTERVAL_S 1.0

sw_status sw_locate_model(const char *model, const sw_hub_options *options, sw_path *folder)
{
    folder->text[0] = '\0';
    if (sw_names_preset(model)) return SW_OK;
    if (sw_path_is_dir(model)) return sw_path_format(folder, "%s", model);
    if (sw_path_exists(model))
        return SW_FAIL(SW_ERR_INPUT, "--model %s is a file; give the folder that holds config.json",
                       model);
    if (!sw_hub_is_name(model)) return SW_FAIL(SW_ERR_INPUT, "--model %s: no such folder", model);

    char *snapshot = NULL;
    sw_status status = sw_hub_resolve(model, options, &snapshot);
    if (status != SW_OK)
        return SW_FAIL_WITHIN(status, "--model is not a folder or preset, so the hub was asked");
    status = sw_path_format(folder, "%s", snapshot);
    sw_free(snapshot);
    return status;
}

/* A download may take longer than a rank is waited for. So while it makes progress, the ranks hold
 * a roll call every second, and stop once nobody answers that it is busy. */
typedef struct download {
    sw_comm *comm;
    const sw_observer *observer;
    double last_call_s;
} download;

static bool anyone_is_busy(sw_comm *comm, bool busy)
{
    double count = busy;
    /* After a failure the communicator fails again in the caller's next call. */
    return sw_comm_sum(comm, &count, 1) == SW_OK && count > 0;
}

static void on_progress(void *context, const char *name, int64_t done, int64_t total)
{
    download *state = context;
    sw_observer_progress(state->observer, name, done, total);
    if (sw_now_s() - state->last_call_s < ROLL_CALL_INTERVAL_S) return;
    anyone_is_busy(state->comm, true);
    state->last_call_s = sw_now_s();
}

static void on_notice(void *context, const char *message)
{
    const download *state = context;
    sw_observer_notice(state->observer, message);
}

sw_status sw_locate_model_together(sw_comm *comm, const char *model, const sw_hub_options *options,
                                   sw_path *folder)
{
    download state = {comm, &options->observer, sw_now_s()};
    sw_hub_options watched = *options;
    watched.observer = (sw_observer){on_progress, on_notice, &state};

    bool leads_host = sw_comm_local_rank(comm) == 0;
    sw_status status = leads_host ? sw_locate_model(model, &watched, folder) : SW_OK;
    while (anyone_is_busy(comm, false)) continue;
    SW_TRY(sw_comm_agree(comm, status));

    sw_path first = *folder;
    SW_TRY(sw_comm_broadcast(comm, &first, sizeof first, 0));
    if (sw_path_is_dir(first.text))
        *folder = first;
    else if (!leads_host)
        status = sw_locate_model(model, options, folder);
    return sw_comm_agree(comm, status);
}
