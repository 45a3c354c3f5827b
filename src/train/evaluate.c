#include "train/evaluate.h"

#include <math.h>

#include "base/clock.h"
#include "base/exact_sum.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "comm/comm.h"

#define ROLL_CALL_INTERVAL_S 0.5
/* The first few samples may be far shorter than the rest. */
#define MAX_QUOTA_GROWTH 4

typedef struct totals {
    sw_exact_sum loss;
    int64_t label_count, token_count;
} totals;

static sw_status evaluate_microbatch(sw_job *job, sw_feed *feed, sw_stretch all, int64_t index,
                                     totals *mine, sw_tally *tally)
{
    sw_batch batch = sw_feed_microbatch(feed, all, index);
    sw_batch_result result;
    sw_status status = sw_runner_evaluate(job->runner, &batch, &result);
    if (status != SW_OK) return sw_comm_abort(job->comm, status);
    sw_exact_sum_add(&mine->loss, result.loss_sum);
    mine->label_count += result.label_count;
    sw_tally_add(tally, job->source.labels, &batch, &result);
    mine->token_count += batch.offsets[batch.sample_count];
    return SW_OK;
}

/* Ranks meet now and then to ask who has work left and who is to stop. They all do so after the
 * same number of micro-batches, or they would leave the regular schedule. */
typedef struct roll_call {
    totals totals; /* so far */
    int64_t quota; /* of micro-batches for each rank until the next one */
    int32_t signal, has_work;
} roll_call;

static void merge(void *into, const void *from, size_t size_bytes)
{
    (void)size_bytes;
    roll_call *call = into;
    const roll_call *other = from;
    sw_exact_sum_merge(&call->totals.loss, &other->totals.loss);
    call->totals.label_count += other->totals.label_count;
    call->totals.token_count += other->totals.token_count;
    call->quota = sw_min(call->quota, other->quota);
    call->signal = (int32_t)sw_max(call->signal, other->signal);
    call->has_work |= other->has_work;
}

static int64_t next_quota(int64_t quota, double took_s)
{
    double growth = fmin(ROLL_CALL_INTERVAL_S / fmax(took_s, 1e-9), MAX_QUOTA_GROWTH);
    return sw_max(1, (int64_t)((double)quota * growth));
}

static sw_status evaluate_together(sw_job *job, sw_feed *feed, const sw_observer *observer,
                                   sw_stop_check *stop, totals *sum, sw_tally *tally)
{
    sw_stretch all = {SW_EVAL_EPOCH, 0, sw_feed_info(feed)->sample_count};
    int64_t count = sw_feed_microbatch_count(feed, all);
    int64_t next = sw_comm_rank(job->comm);
    totals mine = {0};
    roll_call call = {.quota = stop ? 1 : count, .has_work = true};
    while (call.has_work && !call.signal) {
        double started_s = sw_now_s();
        for (int64_t left = call.quota; left > 0 && next < count; left--) {
            sw_observer_progress(observer, "evaluating", next, count);
            SW_TRY(evaluate_microbatch(job, feed, all, next, &mine, tally));
            next += sw_comm_size(job->comm);
        }
        call = (roll_call){mine, next_quota(call.quota, sw_now_s() - started_s),
                           stop ? stop->signal(stop->context) : 0, next < count};
        SW_TRY(sw_combine(job->comm, (sw_call){"the evaluation", 0}, &call, sizeof call, merge));
    }
    if (stop && call.has_work) {
        stop->agreed_signal = call.signal;
        return SW_FAIL(SW_ERR_INTERRUPTED, "the evaluation was interrupted");
    }
    sw_observer_progress(observer, "evaluating", count, count);
    *sum = call.totals;
    return sw_combine(job->comm, (sw_call){"the evaluation's scores", 0}, tally,
                      sw_tally_bytes(tally), sw_tally_merge);
}

sw_status sw_evaluate_feed(sw_job *job, sw_feed *feed, const sw_observer *observer,
                           sw_stop_check *stop, sw_evaluation *out)
{
    totals sum = {0};
    sw_tally *tally = NULL;
    sw_status status =
        sw_tally_create(sw_arch_get_facts(job->source.arch), job->source.labels, &tally);
    if (status != SW_OK) return sw_comm_abort(job->comm, status);
    status = evaluate_together(job, feed, observer, stop, &sum, tally);
    sw_scores scores = sw_tally_scores(tally);
    sw_free(tally);
    SW_TRY(status);

    double labels = sum.label_count ? (double)sum.label_count : NAN;
    *out = (sw_evaluation){.loss = sw_exact_sum_value(&sum.loss) / labels,
                           .accuracy = scores.accuracy,
                           .f1 = scores.f1,
                           .pearson = scores.pearson,
                           .has_named_labels = job->source.task->has_named_labels,
                           .has_values = job->source.task->has_values,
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
    sw_settings evaluating = *settings;
    evaluating.reading.is_for_evaluation = true;
    sw_status status = sw_job_open_frozen(&job, comm, &evaluating, observer);
    if (status == SW_OK) status = sw_evaluate_feed(&job, job.data, observer, NULL, out);
    sw_job_close(&job);
    return status;
}
