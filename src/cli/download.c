#include <stdio.h>

#include "base/memory.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "hub/hub.h"
#include "train/source/source.h"

static sw_status download(const char *model, cli_console *console)
{
    /* A script can then say `download M` for any M that it trains. */
    if (sw_names_preset(model) || sw_path_is_dir(model)) {
        cli_say(console, "%s is a %s, so there is nothing to download", model,
                sw_names_preset(model) ? "preset" : "folder");
        puts(model);
        return SW_OK;
    }
    sw_hub_options hub = {.check = sw_source_check, .observer = cli_console_observer(console)};
    char *folder;
    SW_TRY(sw_hub_resolve(model, &hub, &folder));
    /* The hub checks only what it has yet to download. */
    sw_status status = sw_source_check(NULL, folder, &hub.observer);
    if (status == SW_OK) puts(folder);
    sw_free(folder);
    return status;
}

int cli_download(const cli_options *options)
{
    cli_console console = cli_console_open();
    return cli_finish(&console, download(options->operands.items[0], &console));
}
