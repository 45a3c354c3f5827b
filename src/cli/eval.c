#include <stdio.h>

#include "cli/commands.h"
#include "cli/ranks.h"
#include "cli/streams.h"
#include "train/reports/metrics.h"

static sw_status evaluate_on_rank(sw_comm *comm, const cli_options *options, cli_console *console)
{
    sw_observer observer = cli_console_observer(console);
    sw_evaluation evaluation;
    SW_TRY(sw_evaluate(comm, &options->settings, &observer, &evaluation));

    sw_buffer line = {0};
    json_t *figures = sw_metrics_of_evaluation(&evaluation);
    sw_status status = sw_metrics_format(figures, &line);
    json_decref(figures);
    if (status == SW_OK && sw_comm_rank(comm) == 0) fputs(line.data, stdout);
    sw_buffer_free(&line);
    return sw_comm_agree(comm, status == SW_OK ? cli_flush() : status);
}

int cli_eval(const cli_options *options)
{
    return cli_run_on_ranks(options, evaluate_on_rank);
}
