#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "cli/same_flags.h"
#include "cli/signals.h"
#include "cli/supervise.h"
#include "comm/comm.h"
#include "train/reports/format.h"
#include "train/trainer.h"

/* Speed follows about this many recent seconds. */
#define SPEED_MEMORY_S 20.0

typedef struct display {
    sw_comm *comm;
    cli_console *console;
    const cli_options *options;
    const char *unit; /* what the speed counts */
    int64_t total_steps;
    double started_s;
    double recent_steps, recent_tokens, recent_s; /* sums in which old steps fade */
    double loss_sum, label_count;                 /* since progress was last shown */
} display;

static void warn_of_unused_flags(const display *view, const sw_summary *summary)
{
    const sw_settings *settings = &view->options->settings;
    const struct {
        const char *flag, *needs;
        bool applies;
    } rules[] = {
        {"--momentum", "--optimizer sgd or muon",
         settings->algorithm == SW_SGD || settings->algorithm == SW_MUON},
        {"--betas", "--optimizer adamw, lamb or muon", settings->algorithm != SW_SGD},
        {"--eps", "--optimizer adamw, lamb or muon", settings->algorithm != SW_SGD},
        {"--optimizer-state", "--momentum or another --optimizer",
         settings->algorithm != SW_SGD || settings->momentum != 0},
        {"--power", "--schedule polynomial", settings->schedule == SW_SCHEDULE_POLYNOMIAL},
        {"--decay-steps", "--schedule wsd", settings->schedule == SW_SCHEDULE_WSD},
        {"--min-lr", "a --schedule that falls", settings->schedule != SW_SCHEDULE_CONSTANT},
        {"--loss-scale", "--precision fp16", summary->dtype == SW_F16},
        {"--offload-optimizer", "--device cuda", settings->device == SW_DEVICE_CUDA},
        {"--allow-changes", "--resume", settings->resume},
        {"--max-restarts", "shardwright's own launcher, -n",
         !sw_launcher_name() || strcmp(sw_launcher_name(), "shardwright") == 0},
        {"--vocab-size", "a preset", sw_names_preset(settings->model)},
    };
    for (size_t i = 0; i < SW_COUNT_OF(rules); i++)
        if (!rules[i].applies && cli_options_has(view->options, rules[i].flag))
            cli_say(view->console, "warning: %s has no effect without %s", rules[i].flag,
                    rules[i].needs);
}

static void show_new_ranks(const display *view, const sw_summary *summary)
{
    for (int i = 0; i < summary->line_count; i++) {
        const sw_summary_line *line = &summary->lines[i];
        if (strcmp(line->title, "Ranks") == 0 || strcmp(line->title, "Mesh") == 0)
            cli_say(view->console, "%-7s %s", line->title, line->text);
    }
}

static void show_summary(void *context, const sw_summary *summary)
{
    display *view = context;
    if (view->unit) {
        show_new_ranks(view, summary);
        return;
    }
    view->unit = summary->unit;
    view->total_steps = summary->total_steps;
    view->started_s = sw_now_s();
    for (int i = 0; i < summary->line_count; i++)
        cli_say(view->console, "%-7s %s", summary->lines[i].title, summary->lines[i].text);
    if (summary->memory_warning[0]) cli_say(view->console, "warning: %s", summary->memory_warning);
    warn_of_unused_flags(view, summary);
    if (view->console->is_terminal) cli_show_progress(view->console, "starting", 0, "");
}

static void show_step(void *context, const sw_step_report *report)
{
    display *view = context;
    const sw_step_result *result = &report->result;
    double kept = exp(-report->seconds / SPEED_MEMORY_S);
    view->recent_steps = kept * view->recent_steps + 1;
    view->recent_tokens = kept * view->recent_tokens + (double)report->token_count;
    view->recent_s = kept * view->recent_s + report->seconds;
    view->loss_sum += result->loss * (double)result->label_count;
    view->label_count += (double)result->label_count;

    if (result->overflow)
        cli_say(view->console, "step %" PRId64 " skipped: gradients overflowed at loss scale %g",
                result->step, result->loss_scale);
    int64_t steps_left = view->total_steps - result->step;
    if (result->step > 1 && steps_left > 0 && !cli_progress_is_due(view->console)) return;

    char label[64], loss[32] = "-", details[128];
    double seconds = steps_left ? (double)steps_left * view->recent_s / view->recent_steps
                                : sw_now_s() - view->started_s;
    int digits = snprintf(NULL, 0, "%" PRId64, view->total_steps);
    snprintf(label, sizeof label, "step %*" PRId64 "/%" PRId64,
             view->console->is_terminal ? digits : 0, result->step, view->total_steps);
    if (view->label_count > 0)
        snprintf(loss, sizeof loss, "%#.4g", view->loss_sum / view->label_count);
    snprintf(details, sizeof details, "loss %s  %s %s/s  %s %s", loss,
             sw_format_count(llround(view->recent_tokens / view->recent_s)).text, view->unit,
             sw_format_duration(seconds).text, steps_left ? "left" : "in all");
    cli_show_progress(view->console, label, (double)result->step / (double)view->total_steps,
                      details);
    view->loss_sum = view->label_count = 0;
}

static void show_figures(cli_console *console, const char *title, int64_t step,
                         const sw_evaluation *figures)
{
    if (figures->label_count == 0) return;
    char scores[80];
    if (figures->has_values)
        snprintf(scores, sizeof scores, "correlation %.4f", figures->pearson);
    else if (figures->has_named_labels)
        snprintf(scores, sizeof scores, "accuracy %.2f%%, F1 %.2f%%", 100 * figures->accuracy,
                 100 * figures->f1);
    else
        snprintf(scores, sizeof scores, "perplexity %.5g, accuracy %.2f%%", exp(figures->loss),
                 100 * figures->accuracy);
    cli_say(console, "%s at step %" PRId64 ": loss %.4f, %s", title, step, figures->loss, scores);
}

static void show_evaluation(void *context, const sw_eval_report *report)
{
    const display *view = context;
    show_figures(view->console, "eval", report->step, &report->model);
    if (report->has_ema) show_figures(view->console, "eval of the EMA", report->step, &report->ema);
}

static void defer_signals(void *context)
{
    const display *view = context;
    cli_signals_defer(view->console->is_quiet);
}

static int pending_signal(void *context)
{
    (void)context;
    return cli_signals_pending();
}

static void adopt_signal(void *context, int signal)
{
    (void)context;
    cli_signals_adopt(signal);
}

static void take_new_place(void *context)
{
    const display *view = context;
    view->console->is_quiet = sw_comm_rank(view->comm) != 0;
    sw_comm_watch_for_end(view->comm, cli_signals_terminated);
}

static sw_status compare_flags(void *context)
{
    const display *view = context;
    return cli_check_same_flags(view->comm, view->options);
}

static sw_status train_on_rank(sw_comm *comm, const cli_options *options, cli_console *console)
{
    sw_comm_watch_for_end(comm, cli_signals_terminated);
    display view = {.comm = comm, .console = console, .options = options};
    sw_reporter reporter = {.observer = cli_console_observer(console),
                            .planned = show_summary,
                            .stepped = show_step,
                            .evaluated = show_evaluation,
                            .became_stoppable = defer_signals,
                            .stop_signal = pending_signal,
                            .stopped = adopt_signal,
                            .regrouped = take_new_place,
                            .compare_flags = compare_flags,
                            .context = &view};
    return sw_train(comm, &options->settings, &reporter);
}

int cli_train(const cli_options *options)
{
    cli_signals_catch();
    if (!sw_launcher_name() && (cli_options_rank_count(options) > 1 || options->max_restarts > 0))
        return cli_supervise(options);
    /* The others are under way, and from the moment that it joins can't save without it. */
    if (sw_is_replacement() && !options->settings.no_checkpoints) cli_signals_defer(true);
    return cli_run_on_ranks(options, train_on_rank);
}
