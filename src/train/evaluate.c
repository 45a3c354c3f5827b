#include "train/evaluate.h"

#include <math.h>

#include "base/clock.h"
#include "base/exact_sum.h"
#include "base/memory.h"

#define ROLL_CALL_INTERVAL_S 0.5

typedef struct totals {
    sw_exact_sum loss;
    int64_t label_count, correct_count, token_count;
} totals;

static sw_status evaluate_microbatch(sw_job *job, sw_feed *feed, sw_stretch all, int64_t index,
                                     totals *mine)
{
    sw_batch batch = sw_feed_microbatch(feed, all, index);
    sw_batch_result result;
    sw_status status = sw_runner_evaluate(job->runner, &batch, &result);
    if (status != SW_OK) return sw_comm_abort(job->comm, status);
    sw_exact_sum_add(&mine->loss, result.loss_sum);
    mine->label_count += result.label_count;
    mine->correct_count += result.correct_count;
    mine->token_count += batch.offsets[batch.sample_count];
    return SW_OK;
}

/* Ranks work at their own pace, and meet now and then to ask who has work left and who is to stop.
 */
static sw_status evaluate_share(sw_job *job, sw_feed *feed, const sw_observer *observer,
                                const sw_stop_check *stop, totals *mine)
{
    sw_stretch all = {SW_EVAL_EPOCH, 0, sw_feed_info(feed)->sample_count};
    int64_t count = sw_feed_microbatch_count(feed, all), next = sw_comm_rank(job->comm);
    for (bool is_done = false; !is_done;) {
        double meet_at_s = stop ? sw_now_s() + ROLL_CALL_INTERVAL_S : INFINITY;
        for (; next < count && sw_now_s() < meet_at_s; next += sw_comm_size(job->comm)) {
            sw_observer_progress(observer, "evaluating", next, count);
            SW_TRY(evaluate_microbatch(job, feed, all, next, mine));
        }
        double busy_and_stopping[2] = {next < count, stop && stop->signal(stop->context)};
        SW_TRY(sw_comm_sum(job->comm, busy_and_stopping, 2));
        is_done = busy_and_stopping[0] == 0;
        if (!is_done && busy_and_stopping[1] > 0)
            return SW_FAIL(SW_ERR_INTERRUPTED, "the evaluation was interrupted");
    }
    sw_observer_progress(observer, "evaluating", count, count);
    return SW_OK;
}

static sw_status add_up(sw_comm *comm, const totals *mine, totals *sum)
{
    totals *all = sw_calloc((size_t)sw_comm_size(comm), sizeof *all);
    if (!all) return sw_comm_abort(comm, SW_ERR_MEMORY);
    sw_status status = sw_comm_allgather(comm, mine, sizeof *mine, all);
    for (int rank = 0; rank < sw_comm_size(comm); rank++) {
        sw_exact_sum_merge(&sum->loss, &all[rank].loss);
        sum->label_count += all[rank].label_count;
        sum->correct_count += all[rank].correct_count;
        sum->token_count += all[rank].token_count;
    }
    sw_free(all);
    return status;
}

sw_status sw_evaluate_feed(sw_job *job, sw_feed *feed, const sw_observer *observer,
                           const sw_stop_check *stop, sw_evaluation *out)
{
    totals mine = {0}, sum = {0};
    SW_TRY(evaluate_share(job, feed, observer, stop, &mine));
    SW_TRY(add_up(job->comm, &mine, &sum));

    double labels = sum.label_count ? (double)sum.label_count : NAN;
    *out = (sw_evaluation){.loss = sw_exact_sum_value(&sum.loss) / labels,
                           .accuracy = (double)sum.correct_count / labels,
                           .label_count = sum.label_count,
                           .token_count = sum.token_count,
                           .sample_count = sw_feed_info(feed)->sample_count};
    if (sum.label_count == 0)
        sw_observer_noticef(observer, "warning: no token of the evaluation data has a label");
    else if (!isfinite(out->loss))
        return SW_FAIL(SW_ERR_NUMERIC, "the evaluation loss is not finite (%g)", fabs(out->loss));
    return SW_OK;
}

sw_status sw_evaluate(sw_comm *comm, const sw_settings *settings, const sw_observer *observer,
                      sw_evaluation *out)
{
    sw_job job;
    sw_status status = sw_job_open_frozen(&job, comm, settings, observer);
    if (status == SW_OK) status = sw_evaluate_feed(&job, job.data, observer, NULL, out);
    sw_job_close(&job);
    return status;
}
