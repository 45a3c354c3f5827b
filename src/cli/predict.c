#include <stdio.h>

#include "base/numbers.h"
#include "cli/classify.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "cli/streams.h"
#include "train/chat_prompt.h"
#include "train/predict.h"
#include "train/reports/format.h"

#define DEFAULT_NEW_TOKENS 50
#define DEFAULT_ANSWER_TOKENS 512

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

static sw_status check_flags_fit(const cli_options *options, const sw_task *task)
{
    static const char *const of_chats[] = {"--system", "--chat-template"};
    static const char *const of_writers[] = {"--chat", "--temperature", "--top-p", "--top-k"};
    for (size_t i = 0; i < SW_COUNT_OF(of_chats); i++)
        if (!options->chats && cli_options_has(options, of_chats[i]))
            return SW_FAIL(SW_ERR_ARGUMENT, "%s needs --chat", of_chats[i]);
    for (size_t i = 0; i < SW_COUNT_OF(of_writers); i++)
        if (task->head != SW_HEAD_NEXT_TOKEN && cli_options_has(options, of_writers[i]))
            return SW_FAIL(SW_ERR_ARGUMENT, "%s is for --task causal-lm, and the task is %s",
                           of_writers[i], sw_task_names[task->head]);
    if (task->has_named_labels && options->max_new_tokens)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--max-new-tokens is for --task causal-lm, and the task is %s",
                       sw_task_names[task->head]);
    if (task->head != SW_HEAD_SEQUENCE && options->operands.count > 1)
        return SW_FAIL(
            SW_ERR_ARGUMENT,
            "unexpected argument '%s'; only a classifier of texts takes a second one, so "
            "put the text in quotes",
            options->operands.items[1]);
    return SW_OK;
}

static sw_drawing drawing_of(const cli_options *options)
{
    bool is_filtered = options->top_k > 0 || options->top_p > 0;
    return (sw_drawing){.temperature = cli_options_has(options, "--temperature")
                                           ? options->temperature
                                           : is_filtered,
                        .top_k = options->top_k,
                        .top_p = options->top_p,
                        .seed = (uint64_t)options->settings.seed};
}

static sw_status predict_tokens(sw_job *job, const cli_options *options,
                                const sw_observer *observer)
{
    int64_t usual_count = options->chats ? DEFAULT_ANSWER_TOKENS : DEFAULT_NEW_TOKENS;
    bool prints = sw_comm_rank(job->comm) == 0;
    sw_predict_options wanted = {.candidate_count = options->top_count,
                                 .max_new_tokens = options->max_new_tokens ? options->max_new_tokens
                                                                           : usual_count,
                                 .drawing = drawing_of(options),
                                 .show = prints ? show : NULL};
    if (wanted.drawing.temperature == 0 && job->has_trained_weights &&
        cli_options_has(options, "--seed"))
        sw_observer_noticef(observer, "warning: --seed changes nothing, since the likeliest token "
                                      "is taken; to sample, give a --temperature above 0");

    const char *text = options->operands.items[0];
    sw_chat_prompt prompt = {0};
    sw_prediction prediction = {0};
    sw_status status = SW_OK;
    if (options->chats) {
        status = sw_chat_prompt_make(job, &options->settings, options->system_text, text, observer,
                                     &prompt);
        text = prompt.text.data;
        wanted.turn_end = prompt.turn_end.size ? prompt.turn_end.data : "";
    }
    if (status == SW_OK)
        status = sw_comm_agree(job->comm, sw_predict(job, text, &wanted, &prediction));
    if (status == SW_OK && prints) finish_printing(&prediction, options->top_count > 0);
    sw_prediction_free(&prediction);
    sw_chat_prompt_free(&prompt);
    return status;
}

static sw_status predict_on_rank(sw_comm *comm, const cli_options *options, cli_console *console)
{
    sw_observer observer = cli_console_observer(console);
    sw_job job;
    sw_status status = sw_job_open_frozen(&job, comm, &options->settings, &observer);
    if (status == SW_OK) status = check_flags_fit(options, job.source.task);
    if (status == SW_OK)
        status = (job.source.labels ? cli_classify : predict_tokens)(&job, options, &observer);
    sw_job_close(&job);
    return status;
}

int cli_predict(const cli_options *options)
{
    return cli_run_on_ranks(options, predict_on_rank);
}
