#include <stdio.h>

#include "cli/commands.h"
#include "cli/ranks.h"
#include "cli/streams.h"
#include "train/predict.h"
#include "train/reports/format.h"

#define DEFAULT_NEW_TOKENS 50

static void show(const char *piece)
{
    sw_put_printable(piece, "\n\r\t", stdout);
    (void)cli_flush(); /* a failure is reported at the end */
}

static void finish_printing(const sw_prediction *prediction, bool with_candidates)
{
    putchar('\n');
    const sw_candidate *candidate = prediction->candidates;
    for (int64_t place = 0; with_candidates && place < prediction->place_count; place++) {
        if (place > 0) putchar('\n');
        for (int64_t i = 0; i < prediction->candidate_count; i++, candidate++) {
            cli_print("  %.4f  %s", candidate->probability, candidate->token);
            putchar('\n');
        }
    }
}

static sw_status predict_on_rank(sw_comm *comm, const cli_options *options, cli_console *console)
{
    sw_observer observer = cli_console_observer(console);
    sw_job job;
    sw_prediction prediction = {0};
    sw_predict_options wanted = {.candidate_count = options->top_count,
                                 .max_new_tokens = options->max_new_tokens ? options->max_new_tokens
                                                                           : DEFAULT_NEW_TOKENS,
                                 .show = sw_comm_rank(comm) == 0 ? show : NULL};
    sw_status status = sw_job_open_frozen(&job, comm, &options->settings, &observer);
    if (status == SW_OK)
        status =
            sw_comm_agree(comm, sw_predict(&job, options->operands.items[0], &wanted, &prediction));
    if (status == SW_OK && sw_comm_rank(comm) == 0)
        finish_printing(&prediction, options->top_count > 0);
    sw_prediction_free(&prediction);
    sw_job_close(&job);
    return status;
}

int cli_predict(const cli_options *options)
{
    return cli_run_on_ranks(options, predict_on_rank);
}
