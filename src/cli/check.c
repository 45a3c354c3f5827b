#include "check/check.h"

#include <stdio.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "cli/streams.h"
#include "train/reports/format.h"

static void print_finding(const sw_finding *finding)
{
    printf("%-21s%-8s", finding->subject, finding->passed ? "ok" : "FAILED");
    sw_put_printable(finding->details, "", stdout);
    putchar('\n');
    fflush(stdout); /* so that a trial which hangs is the one after the last line */
}

static void ignore_finding(const sw_finding *finding)
{
    (void)finding;
}

static sw_status check_on_rank(sw_comm *comm, const cli_options *options, cli_console *console)
{
    (void)console;
    bool leads = sw_comm_rank(comm) == 0;
    int ranks = sw_comm_size(comm), hosts = sw_comm_host_count(comm);
    if (leads)
        printf("%d rank%s on %d host%s, over %s\n", ranks, sw_plural(ranks), hosts,
               sw_plural(hosts), sw_comm_carrier(comm));
    sw_check_config config = {options->settings.out, leads ? print_finding : ignore_finding};
    SW_TRY(sw_check_cluster(comm, &config));
    return sw_comm_agree(comm, cli_flush());
}

int cli_check(const cli_options *options)
{
    return cli_run_on_ranks(options, check_on_rank);
}
