#include "train/locate.h"

#include "base/memory.h"
#include "train/lead.h"
#include "train/settings.h"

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
        return SW_FAIL_WITHIN(status,
                              "--model is not a folder, bert-tiny or mlp, so the hub was asked");
    status = sw_path_format(folder, "%s", snapshot);
    sw_free(snapshot);
    return status;
}

typedef struct search {
    const char *model;
    sw_hub_options options;
    sw_path *folder;
} search;

static sw_status locate_for_host(void *context, const sw_observer *observer)
{
    search *wanted = context;
    wanted->options.observer = *observer;
    return sw_locate_model(wanted->model, &wanted->options, wanted->folder);
}

sw_status sw_locate_model_together(sw_comm *comm, const char *model, const sw_hub_options *options,
                                   sw_path *folder)
{
    SW_TRY(sw_lead(comm, locate_for_host, &(search){model, *options, folder}, &options->observer));

    sw_status status = SW_OK;
    sw_path first = *folder;
    SW_TRY(sw_comm_broadcast(comm, &first, sizeof first, 0));
    if (sw_path_is_dir(first.text))
        *folder = first;
    else if (sw_comm_local_rank(comm) != 0)
        status = sw_locate_model(model, options, folder);
    return sw_comm_agree(comm, status);
}
