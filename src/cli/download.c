#include <stdio.h>

#include "base/memory.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "hub/hub.h"
#include "train/source/locate.h"
#include "train/source/source.h"

static sw_status check(const char *folder, const sw_hub_options *hub)
{
    sw_path name, base;
    bool is_adapter = sw_adapter_in_folder(folder);
    if (is_adapter) SW_TRY(sw_locate_base(folder, hub, &name, &base));
    /* The hub checks only what it has yet to download. */
    SW_TRY(sw_source_check(NULL, is_adapter ? base.text : folder, &hub->observer));
    puts(folder);
    return SW_OK;
}

static sw_status download(const char *model, cli_console *console)
{
    sw_hub_options hub = {.check = sw_source_check, .observer = cli_console_observer(console)};
    if (sw_path_is_dir(model) && sw_adapter_in_folder(model)) return check(model, &hub);
    /* A script can then say `download M` for any M that it trains. */
    if (sw_names_preset(model) || sw_path_is_dir(model)) {
        cli_say(console, "%s is a %s, so there is nothing to download", model,
                sw_names_preset(model) ? "preset" : "folder");
        puts(model);
        return SW_OK;
    }
    char *folder;
    SW_TRY(sw_hub_resolve(model, &hub, &folder));
    sw_status status = check(folder, &hub);
    sw_free(folder);
    return status;
}

int cli_download(const cli_options *options)
{
    cli_console console = cli_console_open();
    return cli_finish(&console, download(options->operands.items[0], &console));
}
